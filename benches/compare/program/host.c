/* The clock, the cores, and how far apart they are. */
#define _GNU_SOURCE
#include "race.h"
#include <fcntl.h>
#include <pthread.h>
#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <time.h>
#include <unistd.h>

static int cpus[CPU_SETSIZE], cpu_count;

double now(void) {
    struct timespec t;
    clock_gettime(CLOCK_MONOTONIC, &t);
    return t.tv_sec + t.tv_nsec * 1e-9;
}

void choose_cpus(char *list) {
    for (char *cpu; cpu_count < CPU_SETSIZE && (cpu = strsep(&list, ","));) cpus[cpu_count++] = atoi(cpu);
}

/* The CPUs are dealt to the ranks' first threads, and then to their second. */
void pin_thread(int thread) {
    cpu_set_t set;
    CPU_ZERO(&set);
    CPU_SET(cpus[(rank + thread * ranks) % cpu_count], &set);
    if (sched_setaffinity(0, sizeof set, &set)) fail("cannot pin to the CPU");
}

/* Zeroed memory that all ranks map, or NULL if they are on several hosts. */
void *shared_memory(size_t bytes) {
    char name[64] = "";
    int file = -1;
    if (rank == 0) {
        snprintf(name, sizeof name, "/race-%d-%f", getpid(), now());
        file = shm_open(name, O_RDWR | O_CREAT | O_EXCL, 0600);
        if (file < 0 || ftruncate(file, bytes)) fail("cannot make shared memory");
    }
    MPI_Bcast(name, sizeof name, MPI_CHAR, 0, WORLD);
    if (rank != 0) file = shm_open(name, O_RDWR, 0);
    int everywhere = file >= 0;
    MPI_Allreduce(MPI_IN_PLACE, &everywhere, 1, MPI_INT, MPI_LAND, WORLD);
    if (rank == 0) shm_unlink(name);
    void *memory = everywhere ? mmap(NULL, bytes, PROT_READ | PROT_WRITE, MAP_SHARED, file, 0) : NULL;
    if (memory == MAP_FAILED) fail("cannot map shared memory");
    if (file >= 0) close(file);
    return memory;
}

static struct {
    _Alignas(2 * LINE) atomic_long ball;
    _Alignas(2 * LINE) pthread_barrier_t stands; /* where a crowd sleeps while two ranks play */
} *court;

void prepare_crossing(void) {
    court = shared_memory(sizeof *court);
    if (court && rank == 0) {
        pthread_barrierattr_t shared;
        pthread_barrierattr_init(&shared);
        pthread_barrierattr_setpshared(&shared, PTHREAD_PROCESS_SHARED);
        pthread_barrier_init(&court->stands, &shared, ranks);
    }
    MPI_Barrier(WORLD);
}

static double best_rally(void) {
    enum { RALLIES = 4, HITS = 100 };
    static long hits;
    double best = 1;
    for (int rally = 0; rally < RALLIES; rally++) {
        double start = now();
        for (int i = 0; i < HITS; i++, hits++) {
            if (hits % 2 == rank) atomic_store_explicit(&court->ball, hits + 1, memory_order_release);
            else while (atomic_load_explicit(&court->ball, memory_order_acquire) <= hits) {}
        }
        double each = (now() - start) / HITS;
        if (each < best) best = each;
    }
    return best;
}

/* Seconds for a bare cache line to cross between ranks 0 and 1; 0 on other ranks and between
 * hosts. All ranks leave together. */
double crossing(void) {
    if (ranks == 2 || !court) {
        MPI_Barrier(WORLD);
        return court ? best_rally() : 0;
    }
    pthread_barrier_wait(&court->stands);
    double seconds = rank < 2 ? best_rally() : 0;
    pthread_barrier_wait(&court->stands);
    return seconds;
}
