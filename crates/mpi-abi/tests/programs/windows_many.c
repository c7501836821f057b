/* Windows take few mappings and no descriptors, cost an idle poll nothing, and reuse their memory.
 * The word after `many` is how many there are.
 * run: ranks=4 transports=shm,tcp -- many 900
 * run: ranks=32 transports=shm,tcp -- many 30
 * run: ranks=2 transports=shm,tcp -- idle
 * run: ranks=3 transports=shm,tcp -- limit */
#include "test.h"
#include <dirent.h>
#include <signal.h>
#include <sys/resource.h>

static int mappings(void) {
    FILE *maps = fopen("/proc/self/maps", "r");
    int lines = 0;
    for (int c; (c = getc(maps)) != EOF;) lines += c == '\n';
    fclose(maps);
    return lines;
}

static int descriptors(void) {
    DIR *all = opendir("/proc/self/fd");
    int count = 0;
    while (readdir(all)) count++;
    closedir(all);
    return count;
}

/* A window of one of three kinds, in which each rank has written to its right neighbour. */
static MPI_Win used_window(int number, long **mine) {
    const long value = number * size + rank;
    MPI_Win win;
    if (number % 3 == 0) MPI_Win_allocate(64, 1, MPI_INFO_NULL, WORLD, mine, &win);
    if (number % 3 == 1) MPI_Win_allocate_shared(64, 1, MPI_INFO_NULL, WORLD, mine, &win);
    if (number % 3 == 2) MPI_Win_create(*mine = malloc(64), 64, 1, MPI_INFO_NULL, WORLD, &win);
    MPI_Win_lock(MPI_LOCK_EXCLUSIVE, right, 0, win);
    MPI_Put(&value, 1, MPI_LONG, right, 0, 1, MPI_LONG, win);
    MPI_Win_unlock(right, win);
    return win;
}

static void many(int count) {
    MPI_Win *windows = calloc(count, sizeof *windows);
    long **parts = calloc(count, sizeof *parts);
    int mappings_before = 0, descriptors_before = 0;
    EACH(i, count) {
        windows[i] = used_window(i, &parts[i]);
        if (i == 5) mappings_before = mappings(), descriptors_before = descriptors();
    }
    MPI_Barrier(WORLD);
    CHECK(mappings() < mappings_before + 12 * size);
    CHECK(descriptors() < descriptors_before + 12);
    EACH(i, count) CHECK(*parts[i] == i * size + left);
    EACH(i, count) MPI_Win_free(&windows[i]);
}

enum { SAMPLES = 4 };
static volatile long steps;
static void count_step(int signal) { steps++; }

static int ascending(const void *a, const void *b) { return *(const long *)a - *(const long *)b; }

/* The instructions of an empty probe, after each of which the trap flag raises a signal. A probe that
 * finds a message or looks after the launcher differs, so this is the `nth` fewest of several. */
static long idle_poll(int nth) {
    long counts[SAMPLES];
    MPI_Barrier(WORLD);
    EACH(i, LENGTH(counts)) {
        int found;
        steps = 0;
#ifdef __x86_64__
        __asm__ volatile("pushf; orl $0x100, (%%rsp); popf" ::: "memory", "cc");
        MPI_Iprobe(MPI_ANY_SOURCE, 0, WORLD, &found, MPI_STATUS_IGNORE);
        __asm__ volatile("pushf; andl $~0x100, (%%rsp); popf" ::: "memory", "cc");
        CHECK(steps > 0);
#else
        puts("instructions are counted only on x86-64");
#endif
        counts[i] = steps;
        EACH(j, 10) MPI_Iprobe(MPI_ANY_SOURCE, 0, WORLD, &found, MPI_STATUS_IGNORE);
    }
    MPI_Barrier(WORLD);
    qsort(counts, LENGTH(counts), sizeof *counts, ascending);
    return counts[nth];
}

static void idle(void) {
    enum { FEW = 3, MANY = 600 };
    long *part;
    signal(SIGTRAP, count_step);
    EACH(i, FEW) used_window(i, &part);
    const long with_few = idle_poll(SAMPLES - 1);
    EACH(i, MANY) used_window(i, &part);
    const long with_many = idle_poll(0);
    printf("an idle poll takes up to %ld instructions, and from %ld with %d more windows\n", with_few, with_many, MANY);
    CHECK(with_many < with_few + MANY);
}

/* Under a limit on the size of files, space is reused, and what does not fit goes by messages. */
static void limited(void) {
    const MPI_Aint limit = 128 << 20;
    const char one = 1;
    char *base;
    MPI_Win win;
    setrlimit(RLIMIT_FSIZE, &(struct rlimit){limit, limit});
    errors_go(MPI_ERRORS_RETURN);
    EACH(i, 100) {
        const MPI_Aint len = 1000000 + 10001 * i;
        CHECK(MPI_Win_allocate_shared(len, 1, MPI_INFO_NULL, WORLD, &base, &win) == MPI_SUCCESS);
        for (MPI_Aint at = 0; at < len; at += len / 7) CHECK(base[at]++ == 0);
        MPI_Win_free(&win);
    }
    FAILS(MPI_ERR_NO_MEM, rank ? "rank 0" : "ulimit -f", MPI_Win_allocate_shared(limit, 1, MPI_INFO_NULL, WORLD, &base, &win));
    CHECK(MPI_Win_allocate(2 * limit, 1, MPI_INFO_NULL, WORLD, &base, &win) == MPI_SUCCESS);
    MPI_Win_fence(0, win);
    MPI_Put(&one, 1, MPI_CHAR, right, 2 * limit - 1, 1, MPI_CHAR, win);
    MPI_Win_fence(0, win);
    CHECK(base[2 * limit - 1] == one);
    MPI_Win_free(&win);
    CHECK(MPI_Win_allocate_shared(1 << 23, 1, MPI_INFO_NULL, WORLD, &base, &win) == MPI_SUCCESS);
    MPI_Win_free(&win);
}

int main(int argc, char **argv) {
    start(MPI_THREAD_SINGLE);
    if (MODE("many")) many(atoi(argv[2]));
    if (MODE("idle")) idle();
    if (MODE("limit")) limited();
    return MPI_Finalize();
}
