/* The program that `cargo xtask compare` builds for every MPI and runs on two ranks.
 *
 *   race PAGE CPU0 CPU1 SAMPLES WORKLOAD:BYTES...
 *
 * PAGE is a zeroed file that both ranks map. Each sample prints one line:
 *
 *   sample WORKLOAD BYTES SECONDS_PER_OPERATION CROSSING_BEFORE CROSSING_AFTER
 *
 * A sender rewrites one word in every cache line of a message and the receiver checks it. So each
 * line really moves between the cores, as in an application, for an eighth of a full pass's
 * instructions. One untimed pass per row writes and checks every word.
 */
#define _GNU_SOURCE
#include <fcntl.h>
#include <mpi.h>
#include <sched.h>
#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <time.h>

enum { LINE = 64, PAGE = 4096, MAX_WINDOW = 64, WINDOW_BYTES = 16 << 20 };
static const double SAMPLE_SECONDS = 0.003;

static int rank, peer;
static char *outgoing, *incoming;
static size_t stride; /* between the words that are rewritten and checked */
static long serial;   /* of the next message; both ranks count alike */

static void fail(const char *why) {
    fprintf(stderr, "race: rank %d: %s\n", rank, why);
    MPI_Abort(MPI_COMM_WORLD, 1);
}

static double now(void) {
    struct timespec t;
    clock_gettime(CLOCK_MONOTONIC, &t);
    return t.tv_sec + t.tv_nsec * 1e-9;
}

static size_t round_up(size_t n, size_t unit) { return (n + unit - 1) / unit * unit; }

static inline void fill(char *buffer, size_t bytes, long value) {
    if (bytes < sizeof(double))
        for (size_t at = 0; at < bytes; at++) buffer[at] = (char)value;
    for (size_t at = 0; at + sizeof(double) <= bytes; at += stride) *(double *)(buffer + at) = value;
}

static inline void check(const char *buffer, size_t bytes, long value) {
    double word = value;
    unsigned long expected, seen, wrong = 0;
    memcpy(&expected, &word, sizeof word);
    if (bytes < sizeof word)
        for (size_t at = 0; at < bytes; at++) wrong |= buffer[at] != (char)value;
    for (size_t at = 0; at + sizeof word <= bytes; at += stride) {
        memcpy(&seen, buffer + at, sizeof seen);
        wrong |= seen ^ expected;
    }
    if (wrong) fail("received wrong data");
}

static inline void pass_message(int sender, size_t bytes) {
    if (rank == sender) {
        fill(outgoing, bytes, ++serial);
        MPI_Send(outgoing, bytes, MPI_BYTE, peer, 0, MPI_COMM_WORLD);
    } else {
        MPI_Recv(incoming, bytes, MPI_BYTE, peer, 0, MPI_COMM_WORLD, MPI_STATUS_IGNORE);
        check(incoming, bytes, ++serial);
    }
}

/* Each workload repeats its pattern and returns how many operations that made. */

static long latency(size_t bytes, long repeats) {
    for (long i = 0; i < repeats; i++) {
        pass_message(0, bytes);
        pass_message(1, bytes);
    }
    return 2 * repeats;
}

static long bandwidth(size_t bytes, long repeats) {
    for (long i = 0; i < repeats; i++) pass_message(0, bytes);
    pass_message(1, 0);
    return repeats;
}

static long rate(size_t bytes, long repeats) {
    size_t slot = round_up(bytes, LINE);
    int window = MAX_WINDOW;
    while (window > 1 && window * slot > WINDOW_BYTES) window /= 2;
    MPI_Request requests[MAX_WINDOW];
    for (long i = 0; i < repeats; i++) {
        for (int m = 0; m < window; m++) {
            if (rank == 0) {
                fill(outgoing + m * slot, bytes, ++serial);
                MPI_Isend(outgoing + m * slot, bytes, MPI_BYTE, peer, 0, MPI_COMM_WORLD, &requests[m]);
            } else {
                MPI_Irecv(incoming + m * slot, bytes, MPI_BYTE, peer, 0, MPI_COMM_WORLD, &requests[m]);
            }
        }
        MPI_Waitall(window, requests, MPI_STATUSES_IGNORE);
        if (rank == 1)
            for (int m = 0; m < window; m++) check(incoming + m * slot, bytes, ++serial);
        pass_message(1, 0);
    }
    return window * repeats;
}

static long allreduce(size_t bytes, long repeats) {
    bytes = round_up(bytes, sizeof(double));
    for (long i = 0; i < repeats; i++) {
        fill(outgoing, bytes, ++serial + rank);
        MPI_Allreduce(outgoing, incoming, bytes / sizeof(double), MPI_DOUBLE, MPI_SUM, MPI_COMM_WORLD);
        check(incoming, bytes, 2 * serial + 1);
    }
    return repeats;
}

typedef long workload(size_t bytes, long repeats);

static workload *find_workload(const char *name) {
    if (!strcmp(name, "latency")) return latency;
    if (!strcmp(name, "rate")) return rate;
    if (!strcmp(name, "bandwidth")) return bandwidth;
    if (!strcmp(name, "allreduce")) return allreduce;
    fail("unknown workload");
    return NULL;
}

static atomic_long *ball;

/* Seconds for a bare cache line to cross between the ranks: the best of a few short rallies. */
static double crossing(void) {
    enum { RALLIES = 4, HITS = 100 };
    static long hits;
    double best = 1;
    MPI_Barrier(MPI_COMM_WORLD);
    for (int rally = 0; rally < RALLIES; rally++) {
        double start = now();
        for (int i = 0; i < HITS; i++, hits++) {
            if (hits % 2 == rank) atomic_store_explicit(ball, hits + 1, memory_order_release);
            else while (atomic_load_explicit(ball, memory_order_acquire) <= hits) {}
        }
        double each = (now() - start) / HITS;
        if (each < best) best = each;
    }
    return best;
}

/* Warms the library up and finds how many repeats fill a sample, by rank 0's clock. */
static long calibrate(workload *run, size_t bytes) {
    for (long repeats = 2;; repeats *= 2) {
        double start = now();
        run(bytes, repeats);
        double seconds = now() - start;
        MPI_Bcast(&seconds, 1, MPI_DOUBLE, 0, MPI_COMM_WORLD);
        if (seconds > SAMPLE_SECONDS / 1.5) return repeats;
    }
}

static void measure(const char *name, size_t bytes, int samples) {
    workload *run = find_workload(name);
    stride = sizeof(double);
    run(bytes, 2);
    stride = LINE;
    calibrate(run, bytes); /* lazy set-up in the library may cut the first one short */
    long repeats = calibrate(run, bytes);
    double before = crossing();
    for (int i = 0; i < samples; i++) {
        double start = now();
        long operations = run(bytes, repeats);
        double each = (now() - start) / operations;
        double after = crossing();
        if (rank == 0) printf("sample %s %zu %g %g %g\n", name, bytes, each, before, after);
        before = after;
    }
}

int main(int argc, char **argv) {
    MPI_Init(&argc, &argv);
    int size;
    MPI_Comm_rank(MPI_COMM_WORLD, &rank);
    MPI_Comm_size(MPI_COMM_WORLD, &size);
    if (size != 2 || argc < 6) fail("usage, on 2 ranks: race PAGE CPU0 CPU1 SAMPLES WORKLOAD:BYTES...");
    peer = 1 - rank;
    setvbuf(stdout, NULL, _IOFBF, 1 << 20); /* keeps the launcher asleep until the end */

    cpu_set_t cpu;
    CPU_ZERO(&cpu);
    CPU_SET(atoi(argv[2 + rank]), &cpu);
    if (sched_setaffinity(0, sizeof cpu, &cpu)) fail("cannot pin to the CPU");
    ball = mmap(NULL, PAGE, PROT_READ | PROT_WRITE, MAP_SHARED, open(argv[1], O_RDWR), 0);
    if (ball == MAP_FAILED) fail("cannot map the shared page");

    for (int row = 5; row < argc; row++) {
        char name[32];
        size_t bytes;
        if (sscanf(argv[row], "%31[^:]:%zu", name, &bytes) != 2) fail("a row is WORKLOAD:BYTES");
        size_t room = round_up(bytes > WINDOW_BYTES ? bytes : WINDOW_BYTES, PAGE);
        outgoing = aligned_alloc(PAGE, room);
        incoming = aligned_alloc(PAGE, room);
        if (!outgoing || !incoming) fail("out of memory");
        measure(name, bytes, atoi(argv[4]));
        free(outgoing);
        free(incoming);
    }
    fflush(stdout);
    MPI_Finalize();
    return 0;
}
