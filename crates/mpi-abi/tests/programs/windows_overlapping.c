/* Accumulates through different windows over the same memory are atomic against each other.
 * run: ranks=1,2,3 transports=shm,tcp */
#include "test.h"
#include <pthread.h>

/* A long accumulate is likely to be interrupted in the middle, even on one core. */
enum { COUNTERS = 4000, ADDS = 100 };
enum { FIRST, CREATED, DYNAMIC, WINDOWS };

static MPI_Win windows[WINDOWS];
static MPI_Aint address;
static long ones[COUNTERS];

static void *add(void *argument) {
    const MPI_Win *window = argument;
    const MPI_Aint at = window == &windows[DYNAMIC] ? address : 0;
    MPI_Win_lock_all(0, *window);
    EACH(i, ADDS) {
        MPI_Accumulate(ones, COUNTERS, MPI_LONG, 0, at, COUNTERS, MPI_LONG, MPI_SUM, *window);
        EACH(j, 20) MPI_Accumulate(ones, 1, MPI_LONG, 0, at, 1, MPI_LONG, MPI_SUM, *window);
    }
    MPI_Win_unlock_all(*window);
    return NULL;
}

int main(void) {
    enum { ALLOCATED, SHARED, PRIVATE, KINDS };
    pthread_t threads[WINDOWS];
    MPI_Win alone;
    long *counters;
    start(MPI_THREAD_MULTIPLE);
    EACH(i, COUNTERS) ones[i] = 1;
    /* A first window without neighbours must not keep later ones from being mapped. */
    MPI_Win_create_dynamic(MPI_INFO_NULL, MPI_COMM_SELF, &alone);
    EACH(kind, KINDS) {
        if (kind == ALLOCATED) MPI_Win_allocate(sizeof ones, 1, MPI_INFO_NULL, WORLD, &counters, &windows[FIRST]);
        if (kind == SHARED) MPI_Win_allocate_shared(sizeof ones, 1, MPI_INFO_NULL, WORLD, &counters, &windows[FIRST]);
        if (kind == PRIVATE) MPI_Win_create(counters = malloc(sizeof ones), sizeof ones, 1, MPI_INFO_NULL, WORLD, &windows[FIRST]);
        MPI_Win_create(counters, sizeof ones, 1, MPI_INFO_NULL, WORLD, &windows[CREATED]);
        MPI_Win_create_dynamic(MPI_INFO_NULL, WORLD, &windows[DYNAMIC]);
        MPI_Win_attach(windows[DYNAMIC], counters, sizeof ones);
        memset(counters, 0, sizeof ones);
        MPI_Get_address(counters, &address);
        MPI_Bcast(&address, 1, MPI_AINT, 0, WORLD);
        EACH(i, WINDOWS) pthread_create(&threads[i], NULL, add, &windows[i]);
        EACH(i, WINDOWS) pthread_join(threads[i], NULL);
        MPI_Win_free(&windows[DYNAMIC]);
        MPI_Win_free(&windows[CREATED]);
        EACH(i, COUNTERS) CHECK(rank || counters[i] == (long)size * WINDOWS * ADDS * (i ? 1 : 21));
        MPI_Win_free(&windows[FIRST]);
    }
    MPI_Win_free(&alone);
    return MPI_Finalize();
}
