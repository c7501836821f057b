/* Matching in deep queues. A row's size is the depth; messages have 8 bytes and a tag each. */
#include "payload.h"
#include <stdint.h>

enum { MAX_DEPTH = 32767 }; /* the tags that every MPI has, less the signal's */

static int shuffled[MAX_DEPTH];
static MPI_Request requests[MAX_DEPTH];

static void shuffle(size_t depth) {
    if (depth > MAX_DEPTH) fail("a queue is at most 32767 deep");
    uint64_t state = 1;
    for (size_t i = 0; i < depth; i++) {
        state = state * 6364136223846793005u + 1;
        size_t other = (state >> 33) % (i + 1);
        shuffled[i] = shuffled[other];
        shuffled[other] = i;
    }
}

static void check_all(size_t depth) {
    for (size_t tag = 0; tag < depth; tag++) expect(((long *)incoming)[tag] == serial + (long)tag);
}

/* All receives are posted, and then the messages come in another order. */
static long posted(int source, size_t depth, long repeats) {
    for (long i = 0; i < repeats; i++) {
        serial++;
        if (rank == 0) {
            signal_from(1, WORLD);
            for (size_t m = 0; m < depth; m++) {
                long value = serial + shuffled[m];
                MPI_Send(&value, 1, MPI_LONG, 1, shuffled[m], WORLD);
            }
        } else {
            for (size_t tag = 0; tag < depth; tag++)
                MPI_Irecv((long *)incoming + tag, 1, MPI_LONG, source, tag, WORLD, &requests[tag]);
            signal_from(1, WORLD);
            MPI_Waitall(depth, requests, MPI_STATUSES_IGNORE);
            check_all(depth);
        }
    }
    return depth * repeats;
}

/* All messages have come, and then they are received in another order. */
static long unexpected(int source, size_t depth, long repeats) {
    long *values = (long *)outgoing;
    for (long i = 0; i < repeats; i++) {
        serial++;
        if (rank == 0) {
            for (size_t tag = 0; tag < depth; tag++) {
                values[tag] = serial + tag;
                MPI_Isend(&values[tag], 1, MPI_LONG, 1, tag, WORLD, &requests[tag]);
            }
            signal_from(0, WORLD);
            MPI_Waitall(depth, requests, MPI_STATUSES_IGNORE);
        } else {
            signal_from(0, WORLD);
            for (size_t m = 0; m < depth; m++)
                MPI_Recv((long *)incoming + shuffled[m], 1, MPI_LONG, source, shuffled[m], WORLD, MPI_STATUS_IGNORE);
            check_all(depth);
        }
        signal_from(1, WORLD);
    }
    return depth * repeats;
}

static long posted_exact(size_t depth, long repeats) { return posted(0, depth, repeats); }
static long posted_any(size_t depth, long repeats) { return posted(MPI_ANY_SOURCE, depth, repeats); }
static long unexpected_exact(size_t depth, long repeats) { return unexpected(0, depth, repeats); }
static long unexpected_any(size_t depth, long repeats) { return unexpected(MPI_ANY_SOURCE, depth, repeats); }

const struct workload matching[] = {
    {"posted", posted_exact, .prepare = shuffle},
    {"posted-any", posted_any, .prepare = shuffle},
    {"unexpected", unexpected_exact, .prepare = shuffle},
    {"unexpected-any", unexpected_any, .prepare = shuffle},
    {0},
};
