/* Over a network, short sends wait to go as a batch. None may be left waiting once its request is
 * gone, since the sender need not call MPI again. */
#include "test.h"

#include <signal.h>
#include <unistd.h>

enum { BURST = 8 };
static int numbers[BURST];
static MPI_Request requests[BURST];
static sigset_t receipt;

static void wait_for_them(void) { MPI_Waitall(BURST, requests, MPI_STATUSES_IGNORE); }

static void test_them(void) {
    for (int complete = 0; !complete;) MPI_Testall(BURST, requests, &complete, MPI_STATUSES_IGNORE);
}

static void look_at_the_last(void) {
    for (int complete = 0; !complete;)
        MPI_Request_get_status(requests[BURST - 1], &complete, MPI_STATUS_IGNORE);
}

static void free_them(void) { EACH(i, BURST) MPI_Request_free(&requests[i]); }

static void send_behind_them(void) { MPI_Send(NULL, 0, MPI_INT, 1, 1, WORLD); }

static void burst(void (*end)(void), int is_persistent) {
    int sender = getpid(), number;
    MPI_Bcast(&sender, 1, MPI_INT, 0, WORLD);
    MPI_Barrier(WORLD);
    if (rank == 0) {
        EACH(i, BURST) (is_persistent ? MPI_Send_init : MPI_Isend)(&numbers[i], 1, MPI_INT, 1, 0, WORLD, &requests[i]);
        if (is_persistent) MPI_Startall(BURST, requests);
        end();
        CHECK(sigtimedwait(&receipt, NULL, &(struct timespec){.tv_sec = 60}) == SIGUSR1);
        EACH(i, BURST) if (requests[i] != MPI_REQUEST_NULL) MPI_Request_free(&requests[i]);
    } else if (rank == 1) {
        EACH(i, BURST) {
            MPI_Recv(&number, 1, MPI_INT, 0, MPI_ANY_TAG, WORLD, MPI_STATUS_IGNORE);
            CHECK(number == i);
        }
        if (end == send_behind_them) MPI_Recv(NULL, 0, MPI_INT, 0, 1, WORLD, MPI_STATUS_IGNORE);
        CHECK(!kill(sender, SIGUSR1));
    }
}

int main(void) {
    void (*ends[])(void) = {wait_for_them, test_them, look_at_the_last, free_them, send_behind_them};
    sigemptyset(&receipt);
    sigaddset(&receipt, SIGUSR1);
    sigprocmask(SIG_BLOCK, &receipt, NULL);
    setenv("TENON_TRANSPORTS", "tcp", 1);
    start(MPI_THREAD_SINGLE);
    EACH(i, BURST) numbers[i] = i;
    EACH(i, size > 1 ? 2 * LENGTH(ends) : 0) burst(ends[i / 2], i % 2);
    return MPI_Finalize();
}
