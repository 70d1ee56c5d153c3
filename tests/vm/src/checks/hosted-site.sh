#!/bin/sh
# A company's host, and https://mcp.vendor.test 40 ms away, with a container behind this host's NAT.
set -eu

mkdir -p /usr/local/share/ca-certificates /etc/profile.d
cp /usr/share/base-files/profile /etc/profile
openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -subj /CN=vendor \
    -keyout /run/key.pem -out /etc/corp.pem -addext basicConstraints=CA:FALSE \
    -addext subjectAltName=DNS:mcp.vendor.test
(cd /usr/share/ca-certificates && printf '%s\n' mozilla/ISRG_*) >/etc/ca-certificates.conf
update-ca-certificates --fresh
# Only this variable leads to the site's root, as behind a company's own proxy.
printf 'NODE_EXTRA_CA_CERTS="/etc/corp.pem"' >/etc/environment

echo '10.1.0.2 mcp.vendor.test' >>/etc/hosts
net=1
for name in vendor container; do
    ip netns add $name
    ip link add $name type veth peer name eth0 netns $name
    ip address add 10.$net.0.1/24 dev $name
    ip link set $name up
    printf 'link set lo up\naddress add 10.%s.0.2/24 dev eth0\nlink set eth0 up\n' $net |
        ip -netns $name -batch -
    net=2
done
ip -netns container route add default via 10.2.0.1
tc qdisc add dev vendor root netem delay 40ms
echo 1 >/proc/sys/net/ipv4/ip_forward
nft -f - <<EOF
table ip site {
    chain out { type nat hook postrouting priority 100; oifname "vendor" masquerade random; }
    chain strict { type filter hook postrouting priority 0; ct state invalid drop; }
}
EOF
