/* The C rows of `cargo xtask count`. README.md says how the two ranks take turns.
 * Usage: count single|threads|threads-dup CALLS PIPE-TO-RANK-0 PIPE-TO-RANK-1 */
#include <fcntl.h>
#include <mpi.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

enum { WARM_UP = 5000 };

static MPI_Comm comm;
static MPI_Win window;
static int rank, pipe_to[2];
static double mine = 1, theirs;

static void check(int holds, const char *what)
{
    if (!holds) {
        fprintf(stderr, "rank %d: %s\n", rank, what);
        exit(1);
    }
}

static void pass_turn(void) { check(write(pipe_to[1 - rank], "", 1) == 1, "cannot pass the turn"); }

static void await_turn(void) { check(read(pipe_to[rank], &(char){0}, 1) == 1, "no turn came"); }

/* Callgrind counts what runs inside this function. */
__attribute__((noipa)) void counted(void (*call)(void)) { call(); }

static void measure(const char *name, void (*call)(void), double expected)
{
    await_turn();
    theirs = 0;
    counted(call);
    check(theirs == expected, name);
    puts(name);
    pass_turn();
}

static void receive(void) { MPI_Recv(&theirs, 1, MPI_DOUBLE, 1 - rank, 0, comm, MPI_STATUS_IGNORE); }

static void send(void) { MPI_Send(&mine, 1, MPI_DOUBLE, 1 - rank, 0, comm); }

static void exchange(void)
{
    MPI_Request requests[2];
    MPI_Irecv(&theirs, 1, MPI_DOUBLE, 1, 0, comm, &requests[0]);
    MPI_Isend(&mine, 1, MPI_DOUBLE, 1, 0, comm, &requests[1]);
    MPI_Waitall(2, requests, MPI_STATUSES_IGNORE);
}

static void barrier(void) { MPI_Barrier(comm); }

static void allreduce(void) { MPI_Allreduce(&mine, &theirs, 1, MPI_DOUBLE, MPI_SUM, comm); }

static void put(void)
{
    MPI_Put(&mine, 1, MPI_DOUBLE, 1, 0, 1, MPI_DOUBLE, window);
    MPI_Win_flush(1, window);
}

static void let_rank_0_call(void)
{
    pass_turn();
    await_turn();
}

static void let_rank_0_join(MPI_Request *collective)
{
    int has_ended;
    MPI_Test(collective, &has_ended, MPI_STATUS_IGNORE);
    let_rank_0_call();
    MPI_Wait(collective, MPI_STATUS_IGNORE);
}

static void count_messages(int calls)
{
    for (int i = 0; i < WARM_UP; i++)
        MPI_Sendrecv(&mine, 1, MPI_DOUBLE, 0, 0, &theirs, 1, MPI_DOUBLE, 0, 0, comm, MPI_STATUS_IGNORE);
    for (int i = 0; i < calls; i++) {
        measure("recv", receive, 1);
        measure("send", send, 0);
    }
    for (int i = 0; i < calls; i++)
        measure("exchange", exchange, 1);
    for (int i = 0; i < calls; i++)
        measure("barrier", barrier, 0);
    for (int i = 0; i < calls; i++)
        measure("allreduce", allreduce, 2);
}

static void count_puts(int calls)
{
    MPI_Win_lock(MPI_LOCK_EXCLUSIVE, 1, 0, window);
    for (int i = 0; i < WARM_UP; i++)
        put();
    for (int i = 0; i < calls; i++)
        measure("put", put, 0);
    MPI_Win_unlock(1, window);
}

static void answer_messages(int calls)
{
    MPI_Request request;
    for (int i = 0; i < calls; i++) {
        send();
        let_rank_0_call();
        let_rank_0_call();
        receive();
    }
    for (int i = 0; i < calls; i++) {
        send();
        let_rank_0_call();
        receive();
    }
    for (int i = 0; i < calls; i++) {
        MPI_Ibarrier(comm, &request);
        let_rank_0_join(&request);
    }
    for (int i = 0; i < calls; i++) {
        MPI_Iallreduce(&mine, &theirs, 1, MPI_DOUBLE, MPI_SUM, comm, &request);
        let_rank_0_join(&request);
    }
}

static void allow_puts(int calls)
{
    for (int i = 0; i < calls; i++)
        let_rank_0_call();
}

int main(int argc, char **argv)
{
    check(argc == 5, "run this through `cargo xtask count`");
    int level = strcmp(argv[1], "single") ? MPI_THREAD_MULTIPLE : MPI_THREAD_SINGLE, provided;
    MPI_Init_thread(NULL, NULL, level, &provided);
    check(provided >= level, "no threads");
    comm = MPI_COMM_WORLD;
    if (!strcmp(argv[1], "threads-dup"))
        MPI_Comm_dup(MPI_COMM_WORLD, &comm);
    MPI_Comm_rank(comm, &rank);
    for (int to = 0; to < 2; to++)
        pipe_to[to] = open(argv[3 + to], O_RDWR);
    int calls = atoi(argv[2]);
    (rank == 0 ? count_messages : answer_messages)(calls);

    double *exposed;
    MPI_Win_allocate(sizeof *exposed, sizeof *exposed, MPI_INFO_NULL, comm, &exposed, &window);
    (rank == 0 ? count_puts : allow_puts)(calls);
    MPI_Win_free(&window);
    return MPI_Finalize();
}
