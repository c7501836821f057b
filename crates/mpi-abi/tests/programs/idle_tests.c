/* A target serves its window even in tests and probes that have nothing to look for. */
#include "test.h"

enum { TEST, TESTANY, TESTSOME, IPROBE, IMPROBE, KINDS };

static void look_for_nothing(int kind) {
    MPI_Request none = MPI_REQUEST_NULL;
    MPI_Message message;
    int flag, index;
    if (kind == TEST) MPI_Test(&none, &flag, MPI_STATUS_IGNORE);
    if (kind == TESTANY) MPI_Testany(1, &none, &index, &flag, MPI_STATUS_IGNORE);
    if (kind == TESTSOME) MPI_Testsome(1, &none, &flag, &index, MPI_STATUSES_IGNORE);
    if (kind == IPROBE) MPI_Iprobe(MPI_PROC_NULL, 0, WORLD, &flag, MPI_STATUS_IGNORE);
    if (kind == IMPROBE) MPI_Improbe(MPI_PROC_NULL, 0, WORLD, &flag, &message, MPI_STATUS_IGNORE);
}

int main(void) {
    start(MPI_THREAD_SINGLE);
#ifdef TENON_MPI
    volatile long done = 0;
    MPI_Win win;
    MPI_Win_create((void *)&done, sizeof done, 1, MPI_INFO_NULL, WORLD, &win);
    EACH(kind, KINDS) {
        long next = kind + 1, before = -1;
        MPI_Barrier(WORLD);
        while (rank > 0 && done < next) look_for_nothing(kind);
        /* The round trip first, so that the target has left the barrier before the put. */
        MPI_Win_lock(MPI_LOCK_SHARED, right, 0, win);
        MPI_Get(&before, 1, MPI_LONG, right, 0, 1, MPI_LONG, win);
        MPI_Win_flush(right, win);
        MPI_Put(&next, 1, MPI_LONG, right, 0, 1, MPI_LONG, win);
        MPI_Win_unlock(right, win);
        CHECK(before == kind);
    }
    MPI_Win_free(&win);
#endif
    return MPI_Finalize();
}
