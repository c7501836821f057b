/* Replaces the pages of a message buffer in every way, between transfers at the same address.
 *
 * Runs on two ranks. Prints one line for each way, thread and role of the buffer, which ends in
 * "fresh" if the next message was right and in "stale" if it used the old pages. */

#define _GNU_SOURCE
#include <err.h>
#include <errno.h>
#include <fcntl.h>
#include <malloc.h>
#include <mpi.h>
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <sys/shm.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "pattern.h"

/* Long enough to go by RDMA, and whole pages. */
#define BYTES (128 << 10)
#define RIGHTS (PROT_READ | PROT_WRITE)
#define ANONYMOUS (MAP_PRIVATE | MAP_ANONYMOUS)
#define MUST(holds) ((holds) ? (void)0 : err(1, "%s", #holds))

static int rank, file;

static char *map(char *at, int flags, int fd)
{
    char *start = mmap(at, BYTES, RIGHTS, flags, fd, 0);
    MUST(start != MAP_FAILED);
    return start;
}

/* Far from other mappings, so that nothing else takes the address while it is unmapped. */
static char *anonymous(void)
{
    static char *next = (char *)(1ul << 36);
    return map(next += 2 * BYTES, ANONYMOUS | MAP_FIXED_NOREPLACE, -1);
}

static char *heap_top(void)
{
    MUST(sbrk(-(uintptr_t)sbrk(0) % BYTES) != (void *)-1);
    char *start = sbrk(BYTES);
    MUST(start != (void *)-1);
    return start;
}

static char *allocated(void)
{
    char *start = malloc(64 << 20);
    MUST(start);
    return start;
}

static char *shared_file(void)
{
    MUST((file = memfd_create("buffer", 0)) >= 0 && ftruncate(file, BYTES) == 0);
    return map(anonymous(), MAP_SHARED | MAP_FIXED, file);
}

static void attach(char *at, int flags)
{
    int segment = shmget(IPC_PRIVATE, BYTES, 0600);
    MUST(shmat(segment, at, flags) == at && shmctl(segment, IPC_RMID, NULL) == 0);
}

static char *segment(void)
{
    char *start = anonymous();
    attach(start, SHM_REMAP);
    return start;
}

static void map_again(char *at)
{
    map(at, ANONYMOUS | MAP_FIXED_NOREPLACE, -1);
}

static void by_munmap(char *at)
{
    MUST(munmap(at, BYTES) == 0);
    map_again(at);
}

static void by_partial_munmap(char *at)
{
    size_t page = getpagesize();
    MUST(munmap(at + page, page) == 0);
    MUST(mmap(at + page, page, RIGHTS, ANONYMOUS | MAP_FIXED_NOREPLACE, -1, 0) == at + page);
}

static void by_system_calls(char *at)
{
    MUST(syscall(SYS_munmap, at, BYTES) == 0);
    MUST(syscall(SYS_mmap, at, BYTES, RIGHTS, ANONYMOUS | MAP_FIXED_NOREPLACE, -1, 0) == (long)at);
}

static void by_map_fixed(char *at)
{
    map(at, ANONYMOUS | MAP_FIXED, -1);
}

static void move(char *from, char *to)
{
    MUST(mremap(from, BYTES, BYTES, MREMAP_MAYMOVE | MREMAP_FIXED, to) == to);
}

static void by_moving_away(char *at)
{
    move(at, anonymous());
    map_again(at);
}

static void by_moving_over(char *at)
{
    move(anonymous(), at);
}

static void by_dontneed(char *at)
{
    MUST(madvise(at, BYTES, MADV_DONTNEED) == 0);
}

static void by_madv_free(char *at)
{
    MUST(madvise(at, BYTES, MADV_FREE) == 0 && madvise(at, BYTES, MADV_PAGEOUT) == 0);
}

static void by_brk(char *at)
{
    MUST(sbrk(0) == at + BYTES && brk(at) == 0 && brk(at + BYTES) == 0);
}

static void by_free(char *at)
{
    uintptr_t old = (uintptr_t)at;
    free(at);
    MUST((uintptr_t)allocated() == old);
}

static void by_attaching_over(char *at)
{
    attach(at, SHM_REMAP);
}

static void by_detaching(char *at)
{
    MUST(shmdt(at) == 0);
    attach(at, 0);
}

static void by_punching(char *at)
{
    MUST(fallocate(file, FALLOC_FL_PUNCH_HOLE | FALLOC_FL_KEEP_SIZE, 0, BYTES) == 0);
}

static void by_truncating(char *at)
{
    MUST(ftruncate(file, 0) == 0 && ftruncate(file, BYTES) == 0);
}

static void *unmap(void *at)
{
    MUST(munmap(at, BYTES) == 0);
    return NULL;
}

/* Takes the address back as soon as it is free, while the other thread may still be in munmap. */
static void by_racing(char *at)
{
    pthread_t thread;
    MUST(pthread_create(&thread, NULL, unmap, at) == 0 && pthread_detach(thread) == 0);
    while (mmap(at, BYTES, RIGHTS, ANONYMOUS | MAP_FIXED_NOREPLACE, -1, 0) != at)
        MUST(errno == EEXIST);
}

static const struct way {
    const char *name;
    char *(*make)(void);
    void (*replace)(char *);
} ways[] = {
    {"munmap", anonymous, by_munmap},
    {"munmap of one page", anonymous, by_partial_munmap},
    {"munmap racing with mmap", anonymous, by_racing},
    {"raw system calls", anonymous, by_system_calls},
    {"MAP_FIXED", anonymous, by_map_fixed},
    {"mremap away", anonymous, by_moving_away},
    {"mremap over", anonymous, by_moving_over},
    {"MADV_DONTNEED", anonymous, by_dontneed},
    {"MADV_FREE", anonymous, by_madv_free},
    {"brk", heap_top, by_brk},
    {"free and malloc", allocated, by_free},
    {"shmat over", anonymous, by_attaching_over},
    {"shmdt", segment, by_detaching},
    {"memfd hole", shared_file, by_punching},
    {"memfd truncation", shared_file, by_truncating},
};

struct change {
    const struct way *way;
    char *buffer;
};

static void *apply(void *argument)
{
    struct change *change = argument;
    change->way->replace(change->buffer);
    return NULL;
}

/* Sends new data from `sender` to the other rank. Both learn whether it arrived. */
static bool transfer(char *buffer, int sender)
{
    static uint64_t seed;
    int arrived = true;
    seed++;
    if (rank == sender) {
        fill(buffer, BYTES, seed);
        MPI_Send(buffer, BYTES, MPI_BYTE, !rank, 0, MPI_COMM_WORLD);
    } else {
        MPI_Recv(buffer, BYTES, MPI_BYTE, !rank, 0, MPI_COMM_WORLD, MPI_STATUS_IGNORE);
        arrived = holds(buffer, BYTES, seed);
    }
    MPI_Bcast(&arrived, 1, MPI_INT, !sender, MPI_COMM_WORLD);
    return arrived;
}

/* Only rank 0's buffer changes. */
static bool survives(const struct way *way, bool threaded, int sender)
{
    struct change change = {way, rank == 0 ? way->make() : anonymous()};
    /* The second transfer finds the registration cached. */
    if (!transfer(change.buffer, sender) || !transfer(change.buffer, sender))
        errx(1, "wrong data before %s", way->name);
    if (rank == 0 && threaded) {
        pthread_t thread;
        MUST(pthread_create(&thread, NULL, apply, &change) == 0 && pthread_join(thread, NULL) == 0);
    } else if (rank == 0) {
        apply(&change);
    }
    return transfer(change.buffer, sender);
}

int main(int argc, char **argv)
{
    /* Gives malloc room to spare, so that it leaves the break to by_brk. */
    mallopt(M_TOP_PAD, 32 << 20);
    mallopt(M_TRIM_THRESHOLD, -1);
    int provided;
    MPI_Init_thread(&argc, &argv, MPI_THREAD_FUNNELED, &provided);
    MPI_Comm_rank(MPI_COMM_WORLD, &rank);
    for (const struct way *way = ways; way < ways + sizeof ways / sizeof *ways; way++)
        for (int threaded = 0; threaded < 2; threaded++)
            for (int sender = 0; sender < 2; sender++) {
                bool fresh = survives(way, threaded, sender);
                if (rank == 0)
                    printf("%s, %s thread, %s: %s\n", way->name, threaded ? "second" : "main",
                           sender == 0 ? "sending" : "receiving", fresh ? "fresh" : "stale");
            }
    MPI_Finalize();
}
