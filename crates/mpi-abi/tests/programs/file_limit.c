/* A job runs under `ulimit -f 64`, far below the size of its shared segment.
 *
 * run: ranks=2,16 transports=shm,tcp
 */
#include "test.h"

#include <sys/resource.h>

int main(void) {
    CHECK(setrlimit(RLIMIT_FSIZE, &(struct rlimit){64 << 10, 64 << 10}) == 0);
    start(MPI_THREAD_SINGLE);

    enum { COUNT = 100000 };
    int *values;
    MPI_Win window;
    MPI_Win_allocate(COUNT * sizeof(int), sizeof(int), MPI_INFO_NULL, MPI_COMM_WORLD, &values, &window);
    for (int i = 0; i < COUNT; i++) values[i] = i;
    MPI_Allreduce(MPI_IN_PLACE, values, COUNT, MPI_INT, MPI_SUM, MPI_COMM_WORLD);
    for (int i = 0; i < COUNT; i++) CHECK(values[i] == i * size);

    MPI_Win_fence(0, window);
    MPI_Put(&rank, 1, MPI_INT, (rank + 1) % size, COUNT - 1, 1, MPI_INT, window);
    MPI_Win_fence(0, window);
    CHECK(values[COUNT - 1] == (rank + size - 1) % size);
    MPI_Win_free(&window);
    return MPI_Finalize();
}
