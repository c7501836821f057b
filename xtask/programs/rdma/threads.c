/* Checked all-to-all exchanges by several threads at once, each on its own communicator. */

#include <err.h>
#include <mpi.h>
#include <pthread.h>
#include <stdlib.h>

#include "pattern.h"

enum { THREADS = 4, ROUNDS = 3, LONGEST = 200000 };

static int rank, ranks;
static MPI_Comm comms[THREADS];

static uint64_t seed(int thread, int step, int from, int to)
{
    return (((uint64_t)step * THREADS + thread) * ranks + from) * ranks + to;
}

static void *exchange(void *comm)
{
    static const size_t sizes[] = {8, 12000, LONGEST};
    int thread = (MPI_Comm *)comm - comms;
    char *out = calloc(ranks, LONGEST), *in = calloc(ranks, LONGEST);
    if (!out || !in)
        err(1, "calloc");
    for (int step = 0; step < 3 * ROUNDS; step++) {
        size_t size = sizes[step % 3];
        for (int peer = 0; peer < ranks; peer++)
            fill(out + peer * size, size, seed(thread, step, rank, peer));
        MPI_Alltoall(out, size, MPI_BYTE, in, size, MPI_BYTE, comms[thread]);
        for (int peer = 0; peer < ranks; peer++)
            if (!holds(in + peer * size, size, seed(thread, step, peer, rank)))
                errx(1, "thread %d of rank %d got wrong data from rank %d", thread, rank, peer);
    }
    free(out);
    free(in);
    return NULL;
}

int main(int argc, char **argv)
{
    int provided;
    pthread_t threads[THREADS];
    MPI_Init_thread(&argc, &argv, MPI_THREAD_MULTIPLE, &provided);
    if (provided != MPI_THREAD_MULTIPLE)
        errx(1, "threads are not allowed");
    MPI_Comm_rank(MPI_COMM_WORLD, &rank);
    MPI_Comm_size(MPI_COMM_WORLD, &ranks);
    for (int n = 0; n < THREADS; n++)
        MPI_Comm_dup(MPI_COMM_WORLD, &comms[n]);
    for (int n = 0; n < THREADS; n++)
        if (pthread_create(&threads[n], NULL, exchange, &comms[n]) != 0)
            errx(1, "cannot start a thread");
    for (int n = 0; n < THREADS; n++) {
        pthread_join(threads[n], NULL);
        MPI_Comm_free(&comms[n]);
    }
    MPI_Finalize();
}
