/* A target that only probes serves its window, even while a message waits to be received. */
#include "test.h"

int main(void) {
    volatile long flag = 0;
    long one = 1;
    int found;
    MPI_Win win;
    start(MPI_THREAD_SINGLE);
    MPI_Win_create((void *)&flag, sizeof flag, 1, MPI_INFO_NULL, WORLD, &win);
    MPI_Send(NULL, 0, MPI_INT, right, 0, WORLD);
    MPI_Probe(left, 0, WORLD, MPI_STATUS_IGNORE);
    MPI_Win_lock_all(0, win);
    MPI_Barrier(WORLD);
    while (rank > 0 && !flag) MPI_Iprobe(left, 0, WORLD, &found, MPI_STATUS_IGNORE);
    /* Each round trip is served by a later call than the one before. */
    EACH(i, 10) {
        MPI_Get(&one, 1, MPI_LONG, right, 0, 1, MPI_LONG, win);
        MPI_Win_flush(right, win);
    }
    one = 1;
    MPI_Put(&one, 1, MPI_LONG, right, 0, 1, MPI_LONG, win);
    MPI_Win_unlock_all(win);
    MPI_Recv(NULL, 0, MPI_INT, left, 0, WORLD, MPI_STATUS_IGNORE);
    MPI_Win_free(&win);
    CHECK(flag == 1);
    return MPI_Finalize();
}
