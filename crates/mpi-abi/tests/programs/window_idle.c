/* A target serves its window in a loop of calls that each have nothing to wait for. */
#include "test.h"

enum { WAYS = 7 };

static void idle(int way) {
    MPI_Request request = MPI_REQUEST_NULL;
    MPI_Message message;
    int flag, index;
    if (way == 0) MPI_Test(&request, &flag, MPI_STATUS_IGNORE);
    if (way == 1) MPI_Testall(1, &request, &flag, MPI_STATUSES_IGNORE);
    if (way == 2) MPI_Testany(1, &request, &index, &flag, MPI_STATUS_IGNORE);
    if (way == 3) MPI_Testsome(1, &request, &flag, &index, MPI_STATUSES_IGNORE);
    if (way == 4) MPI_Iprobe(MPI_PROC_NULL, 0, WORLD, &flag, MPI_STATUS_IGNORE);
    if (way == 5) MPI_Barrier(MPI_COMM_SELF);
    if (way == 6) MPI_Improbe(MPI_PROC_NULL, 0, WORLD, &flag, &message, MPI_STATUS_IGNORE);
}

int main(void) {
    volatile int passed = 0;
    MPI_Win win;
    start(MPI_THREAD_SINGLE);
    MPI_Win_create((void *)&passed, sizeof passed, 1, MPI_INFO_NULL, WORLD, &win);
    MPI_Win_lock_all(MPI_MODE_NOCHECK, win);
#ifdef TENON_MPI
    EACH(way, WAYS) {
        /* Rank 0 puts to a rank only once that has nothing else to call. */
        int next = way + 1;
        if (rank > 0) MPI_Send(NULL, 0, MPI_INT, 0, 0, WORLD);
        while (rank > 0 && passed < next) idle(way);
        for (int other = 1; rank == 0 && other < size; other++) {
            MPI_Recv(NULL, 0, MPI_INT, other, 0, WORLD, MPI_STATUS_IGNORE);
            MPI_Put(&next, 1, MPI_INT, other, 0, 1, MPI_INT, win);
            MPI_Win_flush(other, win);
        }
    }
    CHECK(rank == 0 || passed == WAYS);
#endif
    MPI_Win_unlock_all(win);
    MPI_Win_free(&win);
    return MPI_Finalize();
}
