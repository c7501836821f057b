/* A ring of ranks, of which the last but one has three times the work. */
#include <mpi.h>
#include <time.h>

static void work(long microseconds) {
    struct timespec time = {0, 1000 * microseconds};
    nanosleep(&time, NULL);
}

__attribute__((noinline)) static double converge(double residual) {
    double sum;
    MPI_Allreduce(&residual, &sum, 1, MPI_DOUBLE, MPI_SUM, MPI_COMM_WORLD); /* the slow rank comes late here */
    return sum;
}

int main(int argc, char **argv) {
    static double edge[4096], halo[4096];
    int rank, size;
    MPI_Init(&argc, &argv);
    MPI_Comm_rank(MPI_COMM_WORLD, &rank);
    MPI_Comm_size(MPI_COMM_WORLD, &size);
    for (int step = 0; step < 20; step++) {
        MPI_Sendrecv(edge, 4096, MPI_DOUBLE, (rank + 1) % size, 0, halo, 4096, MPI_DOUBLE,
                     (rank + size - 1) % size, 0, MPI_COMM_WORLD, MPI_STATUS_IGNORE);
        work(rank == size - 2 ? 60000 : 20000);
        edge[0] = converge(halo[0]);
    }
    return MPI_Finalize();
}
