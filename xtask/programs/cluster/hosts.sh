#!/usr/bin/env bash
# Makes the hosts node1 to node4 around this one, `head`, and starts their sshd.
# It is run in an empty directory, inside fresh network, mount, UTS and PID namespaces.
set -euo pipefail

mount -t tmpfs tmpfs /run
mount -t tmpfs tmpfs /dev/shm
mkdir /run/sshd
hostname head
ip link set lo up
ip link add switch type bridge
ip address add 10.77.0.254/24 dev switch
ip link set switch up

printf '127.0.0.1 localhost\n10.77.0.254 head\n' >hosts
for n in 1 2 3 4; do echo "10.77.0.$n node$n"; done >>hosts
echo 'nameserver 127.0.0.1' >resolv.conf
mount --bind hosts /etc/hosts
[[ ! -e /etc/resolv.conf ]] || mount --bind resolv.conf /etc/resolv.conf

ssh-keygen -q -t ed25519 -N '' -f host_key
ssh-keygen -q -t ed25519 -N '' -f user_key
echo "node? $(<host_key.pub)" >known_hosts
cat >sshd_config <<END
HostKey "$PWD/host_key"
AuthorizedKeysFile "$PWD/user_key.pub"
# Keeps out the login scripts of whoever runs this.
SetEnv "HOME=$PWD"
StrictModes no
PidFile none
END
cat >ssh_config <<END
IdentityFile "$PWD/user_key"
IdentitiesOnly yes
IdentityAgent none
UserKnownHostsFile "$PWD/known_hosts"
KexAlgorithms curve25519-sha256
END
mkdir bin
printf '#!/bin/sh\nexec %q -F %q "$@"\n' "$(command -v ssh)" "$PWD/ssh_config" >bin/ssh
chmod +x bin/ssh

for n in 1 2 3 4; do
    ip netns add "node$n"
    ip -n "node$n" link set lo up
    # The trap of every host having the same bridge address, listed before the real one.
    ip -n "node$n" link add docker0 type bridge
    ip -n "node$n" address add 172.17.0.1/16 dev docker0
    ip -n "node$n" link add container master docker0 up type veth peer inside
    ip -n "node$n" link set inside up
    ip -n "node$n" link set docker0 up
    ip link add "node$n" master switch up type veth peer eth0 netns "node$n"
    ip -n "node$n" address add "10.77.0.$n/24" dev eth0
    ip -n "node$n" link set eth0 up
    touch "/run/node$n.uts"
    unshare --uts="/run/node$n.uts" hostname "node$n"
    nsenter --net="/run/netns/node$n" --uts="/run/node$n.uts" /usr/sbin/sshd -f "$PWD/sshd_config" -E "$PWD/sshd.log"
done
for n in 1 2 3 4; do bin/ssh -n -o BatchMode=yes -o ConnectionAttempts=10 "node$n" true; done

# The kernel takes up to a second to mark a new link as running, and ranks listen only on those.
is_running() { [[ $(ip -n "$1" -brief link show "$2") == *' UP '* ]]; }
for n in 1 2 3 4; do
    until is_running "node$n" eth0 && is_running "node$n" docker0; do sleep 0.1; done
done
