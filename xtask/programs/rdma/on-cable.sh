#!/bin/sh
# Runs a command in the VM with two more devices, rxe_a and rxe_b, on the ends a0 and b0 of a cable.
set -eu
ip link add a0 type veth peer name b0
host=1
for end in a b; do
    ip address add "192.168.78.$host/24" dev "${end}0"
    ip link set "${end}0" up
    rdma link add "rxe_$end" type rxe netdev "${end}0"
    host=$((host + 1))
done
until [ "$(rdma link show | grep -c 'state ACTIVE')" = 3 ]; do sleep 0.1; done
exec "$@"
