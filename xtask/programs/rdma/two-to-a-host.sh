#!/bin/sh
# Runs a rank in the VM as if each two ranks had a host of their own. A rank knows its host by the
# kernel's boot ID, so it gets a mount namespace in which that file has other contents.
set -eu
id=$(mktemp)
echo "host $((PMI_RANK / 2))" >"$id"
# shellcheck disable=SC2016 # The inner shell expands these.
exec unshare --mount sh -c 'mount --bind "$0" /proc/sys/kernel/random/boot_id && exec "$@"' "$id" "$@"
