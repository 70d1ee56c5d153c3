#!/usr/bin/env bash
# Runs the demo's agent under mcpfence, beside a mock of a hosted server. `cargo xtask demo` starts
# this as root in new network and mount namespaces, in a folder that holds the two scripts.
# Usage: isolated.sh MCPFENCE NODE PRIVATE_DIR
set -euo pipefail
mcpfence=$1 node=$2 private=$3
host=mcp.vendor.test

if [[ $(readlink /proc/self/ns/mnt) == "$(readlink "/proc/$PPID/ns/mnt")" ]]; then
  echo "This replaces /etc/hosts, so it needs a mount namespace of its own: cargo xtask demo" >&2
  exit 2
fi
umask 022
ip link set lo up
echo "127.0.0.1 localhost $host" >hosts
mount --bind hosts /etc/hosts

openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -subj "/CN=$host" \
  -addext "subjectAltName=DNS:$host" -addext basicConstraints=CA:FALSE \
  -keyout "$private/key.pem" -out cert.pem 2>/dev/null
exec {mock_output}< <(exec env -i "$node" hosted.mjs cert.pem "$private/key.pem")
mock=$!
trap 'kill "$mock"' EXIT
read -r -t 30 -u "$mock_output"

printf '[hosted]\ninspect = ["%s"]\n' "$host" >"$private/config.toml"
env -i PATH="$PATH" SUDO_UID="${SUDO_UID:-0}" SSL_CERT_FILE="$PWD/cert.pem" \
  "$mcpfence" run --config "$private/config.toml" --policy "$private/policy" \
  --state-dir "$private/state" -- env HOME="$PWD/home" "$node" agent.mjs
