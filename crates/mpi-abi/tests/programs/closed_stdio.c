/* A program prints although its standard input and output are closed, as under some daemons.
 *
 * run: ranks=3 transports=shm,tcp */
#include "test.h"

#include <unistd.h>

int main(void) {
    close(0), close(1);
    start(MPI_THREAD_SINGLE);
    for (long step = 0, sum; step < 2000; step++) {
        printf("step %ld\n", step);
        MPI_Allreduce(&step, &sum, 1, MPI_LONG, MPI_SUM, WORLD);
        CHECK(sum == step * size);
    }
    return MPI_Finalize();
}
