#!/bin/sh
# Docker, Podman with and without root, two images in each, and another host at 10.9.0.2.
set -eu

# What the packages' own scripts and udev would have done.
rm -rf /var/run
ln -s /run /var/run
for tool in iptables ip6tables; do
    for verb in '' -save -restore; do
        ln -sf "$tool-nft$verb" "/usr/sbin/$tool$verb"
    done
done
chmod 666 /dev/net/tun
install -d -o alice -g alice /home/alice /run/user/1000
install -d -o bob -g bob /home/bob
cat >/etc/containers/containers.conf <<EOF
[containers]
log_driver = "none"
[engine]
events_logger = "none"
EOF
# alice has no session, so her containers get no cgroup of their own.
install -d -o alice -g alice /home/alice/.config /home/alice/.config/containers
printf '[engine]\ncgroup_manager = "cgroupfs"\n' >/home/alice/.config/containers/containers.conf
# With live restore, containers outlast dockerd. Its folder is not the usual one.
echo '{"live-restore": true, "data-root": "/srv/docker"}' >/etc/docker/daemon.json
systemctl start docker
# Docker drops what is forwarded to anyone else, such as to a port that Podman publishes.
iptables -I DOCKER-USER -o podman0 -j ACCEPT

image=$(mktemp -d)
mkdir -p "$image/srv" "$image/bin" "$image/data" "$image/tmp"
cp /opt/checks/mcpfence-vm "$image/srv/echo"
cp /bin/dash "$image/bin/sh"
cp /bin/sleep /bin/tee /bin/curl "$image/bin"
for library in $(ldd /opt/checks/mcpfence-vm /bin/curl | grep -o '/[^ ]*lib[^ ]*'); do
    cp --parents "$library" "$image"
done
chmod 755 "$image"
cd /
for name in echo other; do
    echo "The $name image's tool" >"$image/description"
    tar -C "$image" -cf /tmp/image.tar .
    docker import /tmp/image.tar $name
    podman import --quiet /tmp/image.tar $name
    setpriv --reuid alice --regid alice --init-groups env HOME=/home/alice \
        XDG_RUNTIME_DIR=/run/user/1000 podman import --quiet /tmp/image.tar $name
done
rm -r "$image" /tmp/image.tar

ip netns add remote
ip link add remote type veth peer name eth0 netns remote
ip address add 10.9.0.1/24 dev remote
ip link set remote up
printf 'link set lo up\naddress add 10.9.0.2/24 dev eth0\nlink set eth0 up\n' |
    ip -netns remote -batch -
# It shares this kernel, which would know its callers by their ports.
ip netns exec remote nft -f - <<EOF
table ip hide { chain out { type nat hook postrouting priority 100; oif eth0 masquerade random; }; }
EOF
