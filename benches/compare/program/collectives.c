/* Collectives, and making communicators. Roots take turns, so that no rank runs ahead. */
#include "payload.h"
#include <string.h>

static int doubles_in(size_t bytes) { return round_up(bytes, sizeof(double)) / sizeof(double); }

static int next_root(void) {
    static int root;
    return root = root + 1 < ranks ? root + 1 : 0;
}

static long barrier(size_t size, long repeats) {
    (void)size;
    for (long i = 0; i < repeats; i++) MPI_Barrier(WORLD);
    return repeats;
}

static long ibarrier(size_t size, long repeats) {
    (void)size;
    for (long i = 0; i < repeats; i++) {
        MPI_Request request;
        MPI_Ibarrier(WORLD, &request);
        MPI_Wait(&request, MPI_STATUS_IGNORE);
    }
    return repeats;
}

static long bcast(size_t bytes, long repeats) {
    for (long i = 0; i < repeats; i++) {
        int root = next_root();
        serial++;
        if (rank == root) fill(outgoing, bytes, serial);
        if (ring_chunk) ring_exchange(outgoing, rank == root ? bytes : 0, incoming, rank == root ? 0 : bytes);
        else MPI_Bcast(rank == root ? outgoing : incoming, bytes, MPI_BYTE, root, WORLD);
        if (rank != root) check(incoming, bytes, serial);
    }
    return repeats;
}

/* The size is that of each block. */
static long alltoall(size_t bytes, long repeats) {
    bytes = round_up(bytes, sizeof(long));
    for (long i = 0; i < repeats; i++) {
        serial++;
        for (int to = 0; to < ranks; to++) fill(outgoing + to * bytes, bytes, serial + rank * ranks + to);
        if (ring_chunk) {
            ring_exchange(outgoing + peer * bytes, bytes, incoming + peer * bytes, bytes);
            memcpy(incoming + rank * bytes, outgoing + rank * bytes, bytes);
        } else {
            MPI_Alltoall(outgoing, bytes, MPI_BYTE, incoming, bytes, MPI_BYTE, WORLD);
        }
        for (int from = 0; from < ranks; from++) check(incoming + from * bytes, bytes, serial + from * ranks + rank);
    }
    return repeats;
}

static inline void sum_on(MPI_Comm comm, size_t bytes, bool blocking) {
    fill_terms(outgoing, bytes, ++serial + rank);
    if (blocking) {
        MPI_Allreduce(outgoing, incoming, doubles_in(bytes), MPI_DOUBLE, MPI_SUM, comm);
    } else {
        MPI_Request request;
        MPI_Iallreduce(outgoing, incoming, doubles_in(bytes), MPI_DOUBLE, MPI_SUM, comm, &request);
        MPI_Wait(&request, MPI_STATUS_IGNORE);
    }
    check_sums(incoming, bytes, serial, ranks);
}

static long allreduce(size_t bytes, long repeats) {
    for (long i = 0; i < repeats; i++) sum_on(WORLD, bytes, true);
    return repeats;
}

static long iallreduce(size_t bytes, long repeats) {
    for (long i = 0; i < repeats; i++) sum_on(WORLD, bytes, false);
    return repeats;
}

static long reduce(size_t bytes, long repeats) {
    for (long i = 0; i < repeats; i++) {
        int root = next_root();
        fill_terms(outgoing, bytes, ++serial + rank);
        MPI_Reduce(outgoing, incoming, doubles_in(bytes), MPI_DOUBLE, MPI_SUM, root, WORLD);
        if (rank == root) check_sums(incoming, bytes, serial, ranks);
    }
    return repeats;
}

/* The size is that of the whole vector. */
static long reduce_scatter(size_t bytes, long repeats) {
    int count = doubles_in(round_up(bytes, ranks) / ranks);
    size_t block = count * sizeof(double);
    for (long i = 0; i < repeats; i++) {
        serial++;
        for (int to = 0; to < ranks; to++) fill_terms(outgoing + to * block, block, serial + to + rank);
        MPI_Reduce_scatter_block(outgoing, incoming, count, MPI_DOUBLE, MPI_SUM, WORLD);
        check_sums(incoming, block, serial + rank, ranks);
    }
    return repeats;
}

/* A library may put work off until a communicator's first use or its end, so both are timed. */
static void use_and_free(MPI_Comm comm, size_t bytes) {
    sum_on(comm, bytes, true);
    MPI_Comm_free(&comm);
}

static long duplicate(size_t bytes, long repeats) {
    for (long i = 0; i < repeats; i++) {
        MPI_Comm comm;
        MPI_Comm_dup(WORLD, &comm);
        use_and_free(comm, bytes);
    }
    return repeats;
}

/* One colour, so that the first use communicates, with the ranks' order reversed every other time. */
static long split(size_t bytes, long repeats) {
    for (long i = 0; i < repeats; i++) {
        MPI_Comm comm;
        MPI_Comm_split(WORLD, 0, i % 2 ? rank : ranks - rank, &comm);
        use_and_free(comm, bytes);
    }
    return repeats;
}

const struct workload collectives[] = {
    {"barrier", .run = barrier},
    {"ibarrier", .run = ibarrier},
    {"bcast", .run = bcast},
    {"alltoall", .run = alltoall},
    {"allreduce", .run = allreduce},
    {"iallreduce", .run = iallreduce},
    {"reduce", .run = reduce},
    {"reduce-scatter", .run = reduce_scatter},
    {"dup", .run = duplicate},
    {"split", .run = split},
    {0},
};
