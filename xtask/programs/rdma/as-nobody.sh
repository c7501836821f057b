#!/bin/sh
# as-nobody.sh MPIEXEC -n RANKS PROGRAM [ARGUMENT...]
# Runs a job in the VM without privileges, and with 8 MiB of lockable memory.
set -eu
# The originals may be in a home directory that others cannot enter.
mkdir /run/job
cp -R "${1%/bin/*}" /run/job/tenon
cp "$4" /run/job/program
chmod -R a+rX /run/job
ranks=$3
shift 4
cd /run/job
export LD_LIBRARY_PATH=/run/job/tenon/lib
exec prlimit --memlock=8388608 setpriv --reuid=65534 --regid=65534 --clear-groups \
    tenon/bin/mpiexec -n "$ranks" ./program "$@"
