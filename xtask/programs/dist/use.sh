#!/bin/sh
# use.sh TARBALL
# Unpacks the MPI, moves it, and builds and runs the CMake project in project/ with it.
set -eux
[ "$(id -u)" != 0 ]
tar -xzf "$1"
mv tenon-*/ elsewhere
cmake -S project -B build -DMPI_HOME="$PWD/elsewhere"
cmake --build build
cd build
ctest --output-on-failure --no-tests=error
# Past shared memory the job tries RDMA first, and must get by without it.
TENON_TRANSPORTS=rdma,tcp ctest --output-on-failure
