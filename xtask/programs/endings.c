/* Ends the job badly, in the way that its argument names. Rank 1 is to blame. */
#include <mpi.h>
#include <stdio.h>
#include <string.h>

int MPIX_Stream_free(void *stream);

int main(int argc, char **argv) {
    int rank;
    if (!strcmp(argv[1], "early")) MPI_Barrier(MPI_COMM_WORLD);
    MPI_Init(&argc, &argv);
    MPI_Comm_rank(MPI_COMM_WORLD, &rank);
    if (rank == 1) {
        printf("last words");
        if (!strcmp(argv[1], "abort")) MPI_Abort(MPI_COMM_WORLD, 42);
        if (!strcmp(argv[1], "argument")) MPI_Send(&rank, 1, MPI_INT, 9, 0, MPI_COMM_WORLD);
        if (!strcmp(argv[1], "unheard")) MPI_Ssend(&rank, 1, MPI_INT, 0, 0, MPI_COMM_WORLD);
        if (!strcmp(argv[1], "missing")) MPIX_Stream_free(NULL);
    }
    MPI_Finalize();
    if (rank == 1) MPI_Barrier(MPI_COMM_WORLD);
    return 0;
}
