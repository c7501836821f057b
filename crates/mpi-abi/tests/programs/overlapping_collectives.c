/* Two threads call a collective on one communicator at once. One gets an error, and the other its sum.
 *
 * run: ranks=2 transports=shm,tcp */
#include "test.h"

#include <pthread.h>

static _Atomic int refused;

static void *add(void *unused) {
    int one = 1, sum = 0, code = MPI_Allreduce(&one, &sum, 1, MPI_INT, MPI_SUM, WORLD);
    if (code == MPI_SUCCESS) {
        CHECK(sum == 2);
    } else {
        FAILS(MPI_ERR_ARG, "thread", code);
        refused++;
        /* Only now does the other rank join, so the calls overlap however the threads are scheduled. */
        MPI_Send(NULL, 0, MPI_INT, 1, 0, WORLD);
    }
    return NULL;
}

int main(void) {
    pthread_t other;
    start(MPI_THREAD_MULTIPLE);
    errors_go(MPI_ERRORS_RETURN);
    if (rank == 0) CHECK(!pthread_create(&other, NULL, add, NULL));
    if (rank == 1) MPI_Recv(NULL, 0, MPI_INT, 0, 0, WORLD, MPI_STATUS_IGNORE);
    add(NULL);
    if (rank == 0) pthread_join(other, NULL);
    CHECK(refused == (rank == 0) && MPI_Barrier(WORLD) == MPI_SUCCESS);
    return MPI_Finalize();
}
