/* Counts on buffering, which the standard does not promise and other MPIs give. The arguments are the
 * number of messages and the bytes in each.
 *
 * run: ranks=2 transports=shm,tcp -- 100000 8
 * run: ranks=8 transports=shm,tcp -- 4000 1024 */
#include "test.h"

int main(int argc, char **argv) {
    int count = atoi(argv[argc - 2]), bytes = atoi(argv[argc - 1]), *buffer = calloc(bytes, 1);
    start(MPI_THREAD_SINGLE);
    if (rank == 1) EACH(i, count) {
        *buffer = i;
        MPI_Send(buffer, bytes, MPI_BYTE, 0, 0, WORLD);
    }
    MPI_Barrier(WORLD);
    if (rank == 0) EACH(i, count) {
        MPI_Recv(buffer, bytes, MPI_BYTE, 1, 0, WORLD, MPI_STATUS_IGNORE);
        CHECK(*buffer == i);
    }
    return MPI_Finalize();
}
