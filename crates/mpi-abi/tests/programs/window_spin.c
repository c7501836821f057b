/* A token goes round a ring by accumulates that nobody flushes, as in queue locks. Over TCP they
 * wait in batches, which a rank must send however it waits. */
#include "test.h"
#include <pthread.h>

enum { LAPS = 5 };

static volatile int *token;
static MPI_Win window;
static int lap = 1;

static void take_and_pass(void) {
    static int next[4 * LAPS];
    while (*token < lap) MPI_Win_sync(window);
    CHECK(*token == lap);
    next[lap] = lap + (right == 0);
    MPI_Accumulate(&next[lap], 1, MPI_INT, right, 0, 1, MPI_INT, MPI_REPLACE, window);
    lap++;
}

static void *park(void *unused) {
    MPI_Recv(NULL, 0, MPI_INT, rank, 0, WORLD, MPI_STATUS_IGNORE);
    return unused;
}

int main(void) {
    pthread_t parked;
    setenv("TENON_TRANSPORTS", "tcp", 1);
    start(MPI_THREAD_MULTIPLE);
    MPI_Win_allocate(sizeof(int), sizeof(int), MPI_INFO_NULL, WORLD, (void *)&token, &window);
    *token = rank == 0;
    MPI_Barrier(WORLD);
    MPI_Win_lock_all(0, window);
    EACH(i, LAPS) take_and_pass();

    /* In a call that blocks. */
    take_and_pass();
    MPI_Barrier(WORLD);

    /* Beside a thread that has had the time to fall asleep on the sockets. */
    pthread_create(&parked, NULL, park, NULL);
    for (double begun = MPI_Wtime(); MPI_Wtime() < begun + 0.05;) MPI_Win_sync(window);
    EACH(i, LAPS) take_and_pass();
    MPI_Send(NULL, 0, MPI_INT, rank, 0, WORLD);
    pthread_join(parked, NULL);

    MPI_Win_unlock_all(window);
    MPI_Win_free(&window);
    return MPI_Finalize();
}
