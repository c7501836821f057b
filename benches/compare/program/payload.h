/* Writing and checking what is sent.
 *
 * A sender rewrites one word in every cache line of a message and the receiver checks it. So each
 * line really moves between the cores, as in an application, for an eighth of a full pass's
 * instructions. A row's first pass is thorough: it is not timed, and covers every byte.
 */
#pragma once
#include "race.h"

extern bool thorough;
extern long serial; /* makes each message differ from the last; all ranks count alike */

static inline size_t word_step(void) { return thorough ? sizeof(long) : LINE; }

static inline void expect(bool right) {
    if (!right) fail("received wrong data");
}

static inline void fill(char *buffer, size_t bytes, long value) {
    size_t words = bytes & -sizeof(long), step = word_step();
    for (size_t at = 0; at < words; at += step) *(long *)(buffer + at) = value + at;
    for (size_t at = words; at < bytes; at++) buffer[at] = (char)(value + at);
}

static inline void check(const char *buffer, size_t bytes, long value) {
    size_t words = bytes & -sizeof(long), step = word_step(), wrong = 0;
    for (size_t at = 0; at < words; at += step) wrong |= *(const long *)(buffer + at) ^ (value + at);
    for (size_t at = words; at < bytes; at++) wrong |= buffer[at] ^ (char)(value + at);
    expect(!wrong);
}

/* A rank's terms of a sum of doubles. */
static inline void fill_terms(char *buffer, size_t bytes, long value) {
    for (size_t at = 0, step = word_step(); at < bytes; at += step) *(double *)(buffer + at) = value + (long)at;
}

/* The sum of `terms` buffers, which were filled with `value`, `value + 1` and so on. */
static inline void check_sums(const char *buffer, size_t bytes, long value, long terms) {
    long first = terms * value + terms * (terms - 1) / 2, wrong = 0;
    for (size_t at = 0, step = word_step(); at < bytes; at += step)
        wrong |= (long)*(const double *)(buffer + at) ^ (first + terms * (long)at);
    expect(!wrong);
}

/* An empty message, which tells the other rank of a pair to go on. */
static inline void signal_from(int sender, MPI_Comm comm) {
    enum { TAG = 32767 };
    if (rank == sender) MPI_Send(NULL, 0, MPI_BYTE, peer, TAG, comm);
    else MPI_Recv(NULL, 0, MPI_BYTE, peer, TAG, comm, MPI_STATUS_IGNORE);
}
