/* A collective call on a window that one rank gets wrong fails on all, and leaves them in step.
 * run: ranks=2,3 transports=shm,tcp */
#include "test.h"

static MPI_Win win;
static int *mine;

static void still_in_step(void) {
    static int round;
    const int value = ++round;
    CHECK(MPI_Win_fence(0, win) == MPI_SUCCESS);
    MPI_Put(&value, 1, MPI_INT, right, 0, 1, MPI_INT, win);
    CHECK(MPI_Win_fence(MPI_MODE_NOSUCCEED, win) == MPI_SUCCESS && *mine == value);
}

int main(void) {
    start(MPI_THREAD_SINGLE);
    errors_go(MPI_ERRORS_RETURN);
    EACH(culprit, size) {
        const int errs = rank == culprit;
        CHECK(MPI_Win_allocate(errs ? -1 : 4, 1, MPI_INFO_NULL, WORLD, &mine, &win) != MPI_SUCCESS);
        CHECK(MPI_Win_allocate_shared(4, errs ? 0 : 1, MPI_INFO_NULL, WORLD, &mine, &win) != MPI_SUCCESS);
        CHECK(MPI_Win_allocate(4, 1, MPI_INFO_NULL, WORLD, &mine, &win) == MPI_SUCCESS);
        MPI_Win_set_errhandler(win, MPI_ERRORS_RETURN);
        still_in_step();

        CHECK(MPI_Win_fence(errs ? -1 : 0, win) != MPI_SUCCESS);
        still_in_step();

        if (errs) MPI_Win_lock(MPI_LOCK_SHARED, rank, 0, win);
        CHECK(MPI_Win_fence(0, win) != MPI_SUCCESS);
        CHECK(MPI_Win_free(&win) != MPI_SUCCESS);
        if (errs) MPI_Win_unlock(rank, win);
        still_in_step();
        CHECK(MPI_Win_free(&win) == MPI_SUCCESS);
    }
    return MPI_Finalize();
}
