/* A wait that can never end is an error that names the cause, and a wait for a slow rank is none.
 *
 * run: ranks=2,3 transports=shm,tcp -- receive
 * run: ranks=2,3 transports=shm,tcp -- any
 * run: ranks=2,3 transports=shm,tcp -- probe
 * run: ranks=2,3 transports=shm,tcp -- send
 * run: ranks=2,3 transports=shm,tcp -- collective
 * run: ranks=2 transports=shm,tcp -- threads
 * run: ranks=2 transports=shm,tcp -- roots
 * run: ranks=3 transports=shm,tcp -- slow */
#include "test.h"

#include <unistd.h>

static void is_refused(int code, const char *words) {
    char message[MPI_MAX_ERROR_STRING];
    int length;
    MPI_Error_string(code, message, &length);
    if (!strstr(message, words)) fprintf(stderr, "%s\n", message);
    CHECK(code != MPI_SUCCESS && strstr(message, words));
}

int main(int argc, char **argv) {
    int value = 0;
    start(MODE("threads") ? MPI_THREAD_MULTIPLE : MPI_THREAD_SINGLE);
    errors_go(MPI_ERRORS_RETURN);
    if (MODE("roots")) {
        is_refused(MPI_Bcast(&value, 1, MPI_INT, right, WORLD), "root");
    } else if (MODE("slow")) {
        /* Rank 2 is in finalize all the while, but nobody needs it. */
        if (rank == 1) sleep(4), MPI_Ssend(&rank, 1, MPI_INT, 0, 0, WORLD);
        if (rank == 0) CHECK(!MPI_Recv(&value, 1, MPI_INT, MPI_ANY_SOURCE, 0, WORLD, MPI_STATUS_IGNORE) && value == 1);
        return MPI_Finalize();
    } else if (MODE("threads") && rank == 0) {
        is_refused(MPI_Sendrecv(&rank, 1, MPI_INT, 0, 0, &value, 1, MPI_INT, 1, 0, WORLD, MPI_STATUS_IGNORE), "finalize");
    } else if (rank == 0) {
        int code = MODE("receive") ? MPI_Recv(&value, 1, MPI_INT, 1, 0, WORLD, MPI_STATUS_IGNORE)
                   : MODE("any")   ? MPI_Recv(&value, 1, MPI_INT, MPI_ANY_SOURCE, 0, WORLD, MPI_STATUS_IGNORE)
                   : MODE("probe") ? MPI_Probe(1, 0, WORLD, MPI_STATUS_IGNORE)
                   : MODE("send")  ? MPI_Ssend(&value, 1, MPI_INT, 1, 0, WORLD)
                                   : MPI_Barrier(WORLD);
        is_refused(code, "finalize");
    }
    /* It may report what the failed call left behind, but must return. */
    MPI_Finalize();
    return 0;
}
