/* Rank 0 works on rank 1's window, with a flush after each operation. Rank 1 waits in a barrier,
 * where it serves a library that needs its help. */
#include "payload.h"
#include <string.h>

enum { TARGET = 1 };

static MPI_Win window;
static char *exposed;
static size_t slot; /* a window has two */

static void allocate(size_t bytes) {
    slot = round_up(bytes, LINE);
    MPI_Win_allocate(2 * slot, 1, MPI_INFO_NULL, WORLD, &exposed, &window);
    MPI_Win_lock_all(0, window);
}

/* Over the program's own memory, which the other rank cannot map. */
static void create(size_t bytes) {
    slot = round_up(bytes, LINE);
    exposed = incoming + slot;
    MPI_Win_create(exposed, 2 * slot, 1, MPI_INFO_NULL, WORLD, &window);
    MPI_Win_lock_all(0, window);
}

static void release(void) {
    MPI_Win_unlock_all(window);
    MPI_Win_free(&window);
}

/* Hands the window from one rank to the other. */
static void hand_over(void) {
    MPI_Win_sync(window);
    MPI_Barrier(WORLD);
    MPI_Win_sync(window);
}

static long put(size_t bytes, long repeats) {
    hand_over();
    for (long i = 1; rank != TARGET && i <= repeats; i++) {
        fill(outgoing, bytes, serial + i);
        MPI_Put(outgoing, bytes, MPI_BYTE, TARGET, 0, bytes, MPI_BYTE, window);
        MPI_Win_flush(TARGET, window);
    }
    hand_over();
    serial += repeats;
    if (rank == TARGET) check(exposed, bytes, serial);
    return repeats;
}

/* Reads the slots in turn, so that each result differs from the last. */
static long get(size_t bytes, long repeats) {
    serial += 2;
    for (int i = 0; rank == TARGET && i < 2; i++) fill(exposed + i * slot, bytes, serial + i);
    hand_over();
    for (long i = 0; rank != TARGET && i < repeats; i++) {
        MPI_Get(incoming, bytes, MPI_BYTE, TARGET, (i & 1) * slot, bytes, MPI_BYTE, window);
        MPI_Win_flush(TARGET, window);
        check(incoming, bytes, serial + (i & 1));
    }
    hand_over();
    return repeats;
}

static long accumulate(size_t bytes, long repeats) {
    int count = round_up(bytes, sizeof(double)) / sizeof(double);
    if (rank == TARGET) memset(exposed, 0, slot);
    hand_over();
    for (long i = 0; rank != TARGET && i < repeats; i++) {
        fill_terms(outgoing, bytes, i);
        MPI_Accumulate(outgoing, count, MPI_DOUBLE, TARGET, 0, count, MPI_DOUBLE, MPI_SUM, window);
        MPI_Win_flush(TARGET, window);
    }
    hand_over();
    if (rank == TARGET) check_sums(exposed, bytes, 0, repeats);
    return repeats;
}

static inline long count_up(long repeats, bool by_swapping) {
    if (rank == TARGET) *(long *)exposed = 0;
    hand_over();
    for (long i = 0; rank != TARGET && i < repeats; i++) {
        long one = 1, next = i + 1, expected = i, old;
        if (by_swapping) MPI_Compare_and_swap(&next, &expected, &old, MPI_LONG, TARGET, 0, window);
        else MPI_Fetch_and_op(&one, &old, MPI_LONG, TARGET, 0, MPI_SUM, window);
        MPI_Win_flush(TARGET, window);
        expect(old == i);
    }
    hand_over();
    return repeats;
}

static long fetch_add(size_t bytes, long repeats) { return (void)bytes, count_up(repeats, false); }
static long compare_swap(size_t bytes, long repeats) { return (void)bytes, count_up(repeats, true); }

const struct workload one_sided[] = {
    {"put", put, allocate, release},
    {"get", get, allocate, release},
    {"accumulate", accumulate, allocate, release},
    {"fetch-add", fetch_add, allocate, release},
    {"compare-swap", compare_swap, allocate, release},
    {"put-created", put, create, release},
    {"get-created", get, create, release},
    {"fetch-add-created", fetch_add, create, release},
    {0},
};
