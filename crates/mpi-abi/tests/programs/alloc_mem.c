/* Memory from MPI_Alloc_mem is no more surprising than malloc's.
 * run: ranks=2 transports=shm,tcp -- fork
 * run: ranks=2 transports=shm,tcp -- late
 * run: ranks=2 -- reuse
 * run: ranks=2 -- limits */
#include "test.h"
#include <stdint.h>
#include <sys/resource.h>
#include <sys/wait.h>
#include <unistd.h>

enum { MEGABYTE = 1000000 };

/* The child keeps what was there at the fork, and its writes are its own, in a window too. */
static void forked(void) {
    int *block, ends[2], status;
    MPI_Win win;
    MPI_Alloc_mem(64, MPI_INFO_NULL, &block);
    MPI_Win_create(block, 64, 1, MPI_INFO_NULL, WORLD, &win);
    block[0] = block[1] = 1;
    CHECK(pipe(ends) == 0);
    if (fork() == 0) {
        block[0] = 2;
        _exit(read(ends[0], &status, 1) != 1 || block[1] != 1);
    }
    block[1] = 3;
    CHECK(write(ends[1], "", 1) == 1 && wait(&status) > 0);
    CHECK(status == 0 && block[0] == 1);
    MPI_Win_free(&win);
    MPI_Free_mem(block);
}

static long page_faults(void) {
    struct rusage usage;
    getrusage(RUSAGE_SELF, &usage);
    return usage.ru_minflt;
}

/* Fresh pages are what makes a block slow to fill. */
static void reused(void) {
    enum { WARM = 100, ROUNDS = 100 };
    long before = 0;
    EACH(i, WARM + ROUNDS) {
        char *block;
        if (i == WARM) before = page_faults();
        MPI_Alloc_mem(MEGABYTE, MPI_INFO_NULL, &block);
        memset(block, i, MEGABYTE);
        MPI_Free_mem(block);
    }
    CHECK(page_faults() - before < ROUNDS * (MEGABYTE / sysconf(_SC_PAGESIZE)) / 10);
}

static void without_files(void) {
    struct rlimit sizes, descriptors;
    MPI_Info info;
    char *block;
    getrlimit(RLIMIT_FSIZE, &sizes);
    getrlimit(RLIMIT_NOFILE, &descriptors);
    setrlimit(RLIMIT_FSIZE, &(struct rlimit){0, sizes.rlim_max});
    setrlimit(RLIMIT_NOFILE, &(struct rlimit){0, descriptors.rlim_max});
    MPI_Info_create(&info);
    MPI_Info_set(info, "mpi_minimum_memory_alignment", "65536");
    MPI_Alloc_mem(50 * MEGABYTE, info, &block);
    block[0] = block[50 * MEGABYTE - 1] = 1;
    setrlimit(RLIMIT_FSIZE, &sizes);
    setrlimit(RLIMIT_NOFILE, &descriptors);
    CHECK((uintptr_t)block % 65536 == 0);
    MPI_Free_mem(block);
    MPI_Info_free(&info);
}

int main(int argc, char **argv) {
    int *block;
    start(MPI_THREAD_SINGLE);
    if (MODE("fork")) forked();
    if (MODE("reuse")) reused();
    if (MODE("limits")) without_files();
    if (!MODE("late")) return MPI_Finalize();
    MPI_Alloc_mem(64, MPI_INFO_NULL, &block);
    *block = 1;
    MPI_Finalize();
    return *block != 1 || MPI_Free_mem(block) != MPI_SUCCESS;
}
