#!/bin/sh
# isolate.sh TARBALL PREFIX UID GID
# In a mount namespace of its own and an empty directory, hides libibverbs and the installation
# that TARBALL was made from, and runs use.sh without privileges.
set -eu
programs=$(dirname -- "$0")/..
cp -R "$programs/cmake" project
cp "$programs/dist/use.sh" "$programs/hello.c" "$programs/hello.f90" project
chmod -R a+rX project "$1"

mount -t tmpfs hidden "$2"
/sbin/ldconfig --print-cache | sed -n 's/^\tlibibverbs\.so\.1 .* => //p' | while read -r library; do
    mount --bind /dev/null "$library"
done
if ! LD_PRELOAD=libibverbs.so.1 env true 2>&1 | grep -q 'cannot be preloaded'; then
    echo 'libibverbs can still be loaded' >&2
    exit 1
fi

groups=--keep-groups
[ "$(id -u)" != 0 ] || groups=--clear-groups
exec setpriv --reuid="$3" --regid="$4" "$groups" --inh-caps=-all --ambient-caps=-all \
    env -i PATH=/usr/local/bin:/usr/bin:/bin HOME="$PWD" sh project/use.sh "$1"
