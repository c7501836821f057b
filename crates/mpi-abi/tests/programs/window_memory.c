/* Windows on memory that is not there: at a wild address, protected, or too large for one rank to map.
 * run: ranks=1,2,3 transports=shm,tcp */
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
/* A target refuses what its pages do not allow, and carries out the rest of the same batch. */
static void protected_pages(void) {
    const long page = sysconf(_SC_PAGESIZE), bytes = 4 * page;
    const int lengths[] = {1, 100, bytes / sizeof(long)};
    char *mine = mmap(NULL, 3 * bytes, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    long *data = calloc(1, bytes), *found = calloc(1, bytes), sevens;
    MPI_Aint ours, writable;
    MPI_Datatype strided;
    MPI_Win win;
    memset(mine, 7, 3 * bytes);
    memset(&sevens, 7, sizeof sevens);
    mprotect(mine + bytes, bytes, PROT_READ);
    mprotect(mine + 2 * bytes, bytes, PROT_NONE);
    MPI_Get_address(mine, &ours);
    MPI_Sendrecv(&ours, 1, MPI_AINT, left, 0, &writable, 1, MPI_AINT, right, 0, WORLD, MPI_STATUS_IGNORE);
    const MPI_Aint read_only = writable + bytes, closed = read_only + bytes;
    MPI_Win_create(MPI_BOTTOM, INTPTR_MAX, 1, MPI_INFO_NULL, WORLD, &win);
    MPI_Win_set_errhandler(win, MPI_ERRORS_RETURN);
    MPI_Win_lock_all(0, win);
#define REFUSED(access) access, FAILS(MPI_ERR_RMA_RANGE, "protected", MPI_Win_flush(right, win))
#define READS(access, n) \
    memset(found, 0, bytes), access, CHECK(!MPI_Win_flush(right, win) && found[0] == sevens && found[n - 1] == sevens)
    EACH(i, LENGTH(lengths)) {
        const int n = lengths[i];
        REFUSED(MPI_Put(data, n, MPI_LONG, right, read_only, n, MPI_LONG, win));
        REFUSED(MPI_Put(data, n, MPI_LONG, right, read_only - 4, n, MPI_LONG, win));
        REFUSED(MPI_Accumulate(data, n, MPI_LONG, right, read_only, n, MPI_LONG, MPI_SUM, win));
        REFUSED(MPI_Put(data, n, MPI_LONG, right, closed, n, MPI_LONG, win));
        REFUSED(MPI_Get(found, n, MPI_LONG, right, closed - 4, n, MPI_LONG, win));
        READS(MPI_Get(found, n, MPI_LONG, right, read_only, n, MPI_LONG, win), n);
        READS(MPI_Get_accumulate(NULL, 0, MPI_LONG, found, n, MPI_LONG, right, read_only, n, MPI_LONG, MPI_NO_OP, win), n);
    }
    REFUSED(MPI_Compare_and_swap(data, &sevens, found, MPI_LONG, right, read_only, win));
    MPI_Type_create_hvector(2, 1, bytes, MPI_LONG, &strided);
    MPI_Type_commit(&strided);
    REFUSED(MPI_Put(data, 2, MPI_LONG, right, writable, 1, strided, win));
    READS(MPI_Get(found, 2, MPI_LONG, right, writable, 1, strided, win), 2);
    REFUSED(MPI_Get(found, 2, MPI_LONG, right, read_only, 1, strided, win));
    MPI_Type_free(&strided);

    memset(found, 0, bytes);
    EACH(i, 5) MPI_Get(found + i, 1, MPI_LONG, right, i == 2 ? closed : writable, 1, MPI_LONG, win);
    FAILS(MPI_ERR_RMA_RANGE, "protected", MPI_Win_flush(right, win));
    EACH(i, 5) CHECK(i == 2 || found[i] == sevens);
    MPI_Win_unlock_all(win);
    MPI_Win_free(&win);
    EACH(i, 2 * bytes) CHECK(mine[i] == 7);
}

/* The same holds for memory that is given or attached, of which a part may be opened later. */
static void read_only_memory(void) {
    const long page = sysconf(_SC_PAGESIZE), sizes[] = {4 * page, 64 * page};
    EACH(i, LENGTH(sizes)) EACH(is_dynamic, 2) {
        const long half = sizes[i], counts[] = {1, half};
        char *mine = mmap(NULL, 2 * half, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
        char *data = memset(malloc(half), 1, half), found;
        MPI_Aint ours = 0, theirs;
        MPI_Win win;
        memset(mine, 7, 2 * half);
        mprotect(mine + half, half, PROT_READ);
        if (is_dynamic) {
            MPI_Win_create_dynamic(MPI_INFO_NULL, WORLD, &win);
            MPI_Win_attach(win, mine, 2 * half);
            MPI_Get_address(mine, &ours);
        } else {
            MPI_Win_create(mine, 2 * half, 1, MPI_INFO_NULL, WORLD, &win);
        }
        MPI_Sendrecv(&ours, 1, MPI_AINT, left, 0, &theirs, 1, MPI_AINT, right, 0, WORLD, MPI_STATUS_IGNORE);
        MPI_Win_set_errhandler(win, MPI_ERRORS_RETURN);
        MPI_Win_lock_all(0, win);
        EACH(j, LENGTH(counts)) {
            const int n = counts[j];
            REFUSED(MPI_Put(data, n, MPI_BYTE, right, theirs + half, n, MPI_BYTE, win));
            REFUSED(MPI_Accumulate(data, n, MPI_BYTE, right, theirs + half, n, MPI_BYTE, MPI_BXOR, win));
        }
        MPI_Put(data, half, MPI_BYTE, right, theirs, half, MPI_BYTE, win);
        MPI_Get(&found, 1, MPI_BYTE, right, theirs + half, 1, MPI_BYTE, win);
        CHECK(MPI_Win_flush(right, win) == MPI_SUCCESS && found == 7);
        MPI_Barrier(WORLD);
        mprotect(mine + half, half, PROT_READ | PROT_WRITE);
        MPI_Barrier(WORLD);
        MPI_Put(data, half, MPI_BYTE, right, theirs + half, half, MPI_BYTE, win);
        CHECK(MPI_Win_unlock_all(win) == MPI_SUCCESS);
        MPI_Win_free(&win);
        EACH(j, 2 * half) CHECK(mine[j] == 1);
        munmap(mine, 2 * half);
        free(data);
    }
}

static int read_own_part(MPI_Win win, int keyval, void *part, void *found) {
    (void)win, (void)keyval;
    /* Gives rank 0 the time to free the memory, if nothing holds it back. */
    if (rank != 0) usleep(50000);
    *(int *)found = *(int *)part;
    return MPI_SUCCESS;
}

/* A shared window's memory lasts until the attributes of every rank are deleted. */
static void shared_during_callbacks(void) {
    int *mine, keyval, found = 0;
    MPI_Win win;
    MPI_Win_allocate_shared(sizeof *mine, 1, MPI_INFO_NULL, WORLD, &mine, &win);
    *mine = rank + 1;
    MPI_Win_create_keyval(MPI_WIN_NULL_COPY_FN, read_own_part, &keyval, &found);
    MPI_Win_set_attr(win, keyval, mine);
    MPI_Win_free(&win);
    MPI_Win_free_keyval(&keyval);
    CHECK(found == rank + 1);
}

/* Every rank sees a shared window's parts aligned as it asked: all of them, or without gaps the first. */
static void aligned_beyond_a_page(void) {
    EACH(has_gaps, 2) {
        MPI_Aint len;
        MPI_Info info;
        MPI_Win win;
        char *base;
        int unit;
        MPI_Info_create(&info);
        MPI_Info_set(info, "mpi_minimum_memory_alignment", "4194304");
        MPI_Info_set(info, "alloc_shared_noncontig", has_gaps ? "true" : "false");
        CHECK(MPI_Win_allocate_shared(8, 1, info, WORLD, &base, &win) == MPI_SUCCESS);
        EACH(owner, size) {
            MPI_Win_shared_query(win, owner, &len, &unit, &base);
            CHECK((uintptr_t)base % 4194304 == (has_gaps ? 0 : 8 * owner));
        }
        MPI_Win_free(&win);
        MPI_Info_free(&info);
    }
}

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

/* MPI_PROC_NULL names the lowest rank that has memory, even one that the caller cannot reach. */
static void lowest_with_memory(void) {
    char mine[64], *base;
    MPI_Aint len;
    int unit;
    MPI_Win win;
    MPI_Win_create(mine, 8 + rank, 1, MPI_INFO_NULL, WORLD, &win);
    MPI_Win_shared_query(win, MPI_PROC_NULL, &len, &unit, &base);
    CHECK(rank == 0 ? len == 8 && base == mine : len == 0);
    MPI_Win_free(&win);
}

int main(void) {
    start(MPI_THREAD_SINGLE);
    errors_go(MPI_ERRORS_RETURN);
    from_the_bottom();
#ifdef TENON_MPI
    MPI_Win win;
    FAILS(MPI_ERR_BUFFER, "MPI_IN_PLACE", MPI_Win_create(MPI_IN_PLACE, 8, 1, MPI_INFO_NULL, WORLD, &win));
    lowest_with_memory();
    protected_pages();
    if (size > 1) read_only_memory();
    shared_during_callbacks();
    aligned_beyond_a_page();
    if (size > 1) too_large_for_one();
#endif
    return MPI_Finalize();
}
