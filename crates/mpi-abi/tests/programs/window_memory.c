/* Windows on memory that is not there: at a wild address, or too large for one rank to map. */
#include "test.h"
#include <stdint.h>
#include <sys/mman.h>
#include <sys/resource.h>
#include <unistd.h>

/* Displacements from MPI_BOTTOM are addresses, of which the target refuses those that it lacks. */
static void from_the_bottom(void) {
    const long page = sysconf(_SC_PAGESIZE);
    long *mine = mmap(NULL, 3 * page, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    long values[2] = {rank + 1, rank + 1}, found;
    MPI_Aint ours, theirs;
    MPI_Group all;
    MPI_Win win;
    MPI_Get_address(mine, &ours);
    MPI_Sendrecv(&ours, 1, MPI_AINT, left, 0, &theirs, 1, MPI_AINT, right, 0, WORLD, MPI_STATUS_IGNORE);
    MPI_Win_create(MPI_BOTTOM, INTPTR_MAX, 1, MPI_INFO_NULL, WORLD, &win);
    MPI_Win_set_errhandler(win, MPI_ERRORS_RETURN);
    munmap((char *)mine + page, page);
    MPI_Barrier(WORLD);

    MPI_Win_lock_all(0, win);
    MPI_Put(values, 1, MPI_LONG, right, theirs, 1, MPI_LONG, win);
    CHECK(MPI_Win_flush(right, win) == MPI_SUCCESS);
#ifdef TENON_MPI
    MPI_Put(values, 2, MPI_LONG, right, theirs + page - sizeof(long), 2, MPI_LONG, win);
    FAILS(MPI_ERR_RMA_RANGE, "does not have", MPI_Win_flush(right, win));
    MPI_Fetch_and_op(values, &found, MPI_LONG, right, 0, MPI_SUM, win);
    FAILS(MPI_ERR_RMA_RANGE, "does not have", MPI_Win_flush(right, win));
#endif
    MPI_Win_unlock_all(win);

#ifdef TENON_MPI
    MPI_Win_get_group(win, &all);
    MPI_Win_post(all, 0, win);
    MPI_Win_start(all, 0, win);
    MPI_Put(values, 1, MPI_LONG, right, 8, 1, MPI_LONG, win);
    FAILS(MPI_ERR_RMA_RANGE, "does not have", MPI_Win_complete(win));
    MPI_Win_wait(win);
    MPI_Group_free(&all);
#endif
    MPI_Win_free(&win);
    CHECK(mine[0] == left + 1 && mine[page / sizeof(long) - 1] == 0);
}

#ifdef TENON_MPI
/* The last rank has too little address space for rank 0's part, and every rank must learn that. */
static void too_large_for_one(void) {
    const MPI_Aint large = (MPI_Aint)256 << 20;
    struct rlimit before, tight;
    long pages;
    void *base;
    MPI_Win win;
    FILE *sizes = fopen("/proc/self/statm", "r");
    CHECK(sizes && fscanf(sizes, "%ld", &pages) == 1 && getrlimit(RLIMIT_AS, &before) == 0);
    fclose(sizes);
    tight = (struct rlimit){pages * sysconf(_SC_PAGESIZE) + large / 2, before.rlim_max};
    CHECK(rank < size - 1 || setrlimit(RLIMIT_AS, &tight) == 0);
    FAILS(MPI_ERR_RMA_SHARED, rank < size - 1 ? "could not map" : "cannot map",
          MPI_Win_allocate_shared(rank ? 0 : large, 1, MPI_INFO_NULL, WORLD, &base, &win));
    CHECK(setrlimit(RLIMIT_AS, &before) == 0);
    CHECK(MPI_Win_allocate_shared(8, 1, MPI_INFO_NULL, WORLD, &base, &win) == MPI_SUCCESS);
    MPI_Win_free(&win);
}
#endif

int main(void) {
    start(MPI_THREAD_SINGLE);
    errors_go(MPI_ERRORS_RETURN);
    from_the_bottom();
#ifdef TENON_MPI
    MPI_Win win;
    FAILS(MPI_ERR_BUFFER, "MPI_IN_PLACE", MPI_Win_create(MPI_IN_PLACE, 8, 1, MPI_INFO_NULL, WORLD, &win));
    if (size > 1) too_large_for_one();
#endif
    return MPI_Finalize();
}
