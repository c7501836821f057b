/* A token goes round a ring by accumulates that nobody flushes, as in queue locks. Over TCP they
 * wait in batches, which a rank that spins on its own memory must send. */
#include "test.h"

int main(void) {
    setenv("TENON_TRANSPORTS", "tcp", 1);
    start(MPI_THREAD_SINGLE);
    volatile int *token;
    MPI_Win window;
    MPI_Win_allocate(sizeof(int), sizeof(int), MPI_INFO_NULL, WORLD, (void *)&token, &window);
    *token = rank == 0;
    MPI_Barrier(WORLD);

    MPI_Win_lock_all(0, window);
    static const int laps[] = {1, 2, 3, 4, 5, 6};
    EACH(lap, LENGTH(laps) - 1) {
        while (*token < laps[lap]) MPI_Win_sync(window);
        CHECK(*token == laps[lap]);
        MPI_Accumulate(&laps[lap + (right == 0)], 1, MPI_INT, right, 0, 1, MPI_INT, MPI_REPLACE, window);
    }
    MPI_Win_unlock_all(window);
    MPI_Win_free(&window);
    return MPI_Finalize();
}
