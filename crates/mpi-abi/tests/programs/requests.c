#include "test.h"

enum { LONG = 100000 };
static int out[LONG], in[LONG];

static void both_ways_at_once(void) {
    MPI_Request request;
    MPI_Status status;
    EACH(round, 2) {
        int count = round ? LONG : 1;
        EACH(i, count) out[i] = rank + i;
        MPI_Isendrecv(out, count, MPI_INT, right, 1, in, LONG, MPI_INT, left, MPI_ANY_TAG, WORLD, &request);
        MPI_Wait(&request, &status);
        CHECK(in[count - 1] == left + count - 1);
#ifdef TENON_MPI
        CHECK(status.MPI_SOURCE == left && status.MPI_TAG == 1 && count_of(&status, MPI_INT) == count);
#endif
        MPI_Isendrecv_replace(in, count, MPI_INT, left, 2, right, 2, WORLD, &request);
        MPI_Wait(&request, &status);
        CHECK(!memcmp(in, out, count * sizeof *in));
    }
#ifdef TENON_MPI
    MPI_Isendrecv_replace(in, 1, MPI_INT, MPI_PROC_NULL, 0, MPI_PROC_NULL, 0, WORLD, &request);
    MPI_Wait(&request, &status);
    CHECK(status.MPI_SOURCE == MPI_PROC_NULL);
#endif
}

static void looking_frees_nothing(void) {
    MPI_Request requests[3] = {MPI_REQUEST_NULL};
    MPI_Status statuses[3];
    int flag, index, count = 0, indices[3];
    for (int i = 1; i < 3; i++) MPI_Irecv(&in[i], 1, MPI_INT, left, 10 + i, WORLD, &requests[i]);
    MPI_Request_get_status_any(3, requests, &index, &flag, statuses);
    CHECK(!flag && index == MPI_UNDEFINED);
    MPI_Barrier(WORLD);

    MPI_Send(out, 1, MPI_INT, right, 12, WORLD);
    while (!count) MPI_Request_get_status_some(3, requests, &count, indices, statuses);
    CHECK(count == 1 && indices[0] == 2 && statuses[0].MPI_TAG == 12);
    MPI_Request_get_status_any(3, requests, &index, &flag, &statuses[1]);
    CHECK(flag && index == 2 && statuses[1].MPI_TAG == 12);
    MPI_Request_get_status_all(3, requests, &flag, statuses);
    CHECK(!flag);
    MPI_Barrier(WORLD);

    MPI_Send(out, 0, MPI_INT, right, 11, WORLD);
    while (!flag) MPI_Request_get_status_all(3, requests, &flag, MPI_STATUSES_IGNORE);
    statuses[0].MPI_ERROR = MPI_ERR_OTHER;
    MPI_Waitall(3, requests, statuses);
    CHECK(statuses[0].MPI_ERROR == MPI_SUCCESS && statuses[0].MPI_TAG == MPI_ANY_TAG);
    CHECK(count_of(&statuses[1], MPI_INT) == 0 && count_of(&statuses[2], MPI_INT) == 1);
}

typedef struct {
    int queried, freed, cancelled, result;
} Calls;

static int query(void *state, MPI_Status *status) {
    Calls *calls = state;
    calls->queried++;
    MPI_Status_set_elements(status, MPI_INT, 5);
    MPI_Status_set_cancelled(status, calls->cancelled);
    return calls->result;
}

static int release(void *state) { return ((Calls *)state)->freed++; }

static int cancel(void *state, int complete) {
    ((Calls *)state)->cancelled = !complete;
    return MPI_SUCCESS;
}

static void generalized(void) {
    MPI_Request request, copy;
    MPI_Status status;
    Calls calls = {0};
    int flag;
    MPI_Grequest_start(query, release, cancel, &calls, &request);
    MPI_Cancel(&request);
    MPI_Test(&request, &flag, &status);
    CHECK(!flag && calls.cancelled && !calls.queried);
    MPI_Grequest_complete(request);
    MPI_Request_get_status(request, &flag, &status);
    CHECK(flag && calls.queried == 1 && !calls.freed && count_of(&status, MPI_INT) == 5);
    MPI_Waitany(1, &request, &flag, &status);
    MPI_Test_cancelled(&status, &flag);
    CHECK(flag && calls.queried == 2 && calls.freed == 1 && request == MPI_REQUEST_NULL);

    calls = (Calls){.result = MPI_ERR_IO};
    MPI_Grequest_start(query, release, cancel, &calls, &request);
    MPI_Grequest_complete(request);
    FAILS(MPI_ERR_IO, "query callback", MPI_Wait(&request, MPI_STATUS_IGNORE));

#ifdef TENON_MPI
    /* The state is freed by the later of the two calls. */
    calls = (Calls){0};
    MPI_Grequest_start(query, release, cancel, &calls, &request);
    copy = request;
    MPI_Request_free(&request);
    CHECK(!calls.freed);
    MPI_Grequest_complete(copy);
    CHECK(calls.freed == 1 && !calls.queried);
    FAILS(MPI_ERR_REQUEST, "freed", MPI_Grequest_complete(copy));
#endif
}

#ifdef TENON_MPI
static void a_send_to_oneself_is_cancelled_by_the_next_test(void) {
    MPI_Request request;
    MPI_Status status;
    int complete, cancelled;
    MPI_Issend(out, 1, MPI_INT, rank, 30, WORLD, &request);
    MPI_Probe(rank, 30, WORLD, &status);
    MPI_Cancel(&request);
    MPI_Test(&request, &complete, &status);
    MPI_Test_cancelled(&status, &cancelled);
    CHECK(complete && cancelled);
}

static void a_matched_receive_from_oneself_is_completed_by_the_next_test(void) {
    MPI_Request sending, receiving;
    MPI_Message message;
    int complete;
    out[0] = 31, in[0] = 0;
    MPI_Issend(out, 1, MPI_INT, rank, 31, WORLD, &sending);
    MPI_Mprobe(rank, 31, WORLD, &message, MPI_STATUS_IGNORE);
    MPI_Imrecv(in, 1, MPI_INT, &message, &receiving);
    MPI_Test(&receiving, &complete, MPI_STATUS_IGNORE);
    CHECK(complete && in[0] == 31);
    MPI_Wait(&sending, MPI_STATUS_IGNORE);
}
#endif

static void freed_requests_run_on(void) {
    MPI_Request request;
    MPI_Comm comm;
    MPI_Comm_dup(WORLD, &comm);
    EACH(i, 20) {
        out[i] = i;
        MPI_Isendrecv(&out[i], 1, MPI_INT, right, 20, NULL, 0, MPI_INT, MPI_PROC_NULL, 0, comm, &request);
        MPI_Request_free(&request);
    }
    EACH(i, 20) {
        MPI_Recv(in, 1, MPI_INT, left, 20, comm, MPI_STATUS_IGNORE);
        CHECK(in[0] == i);
    }
    CHECK(MPI_Comm_disconnect(&comm) == MPI_SUCCESS && comm == MPI_COMM_NULL);
}

/* One request is complete from the start each time, and must not keep the other from its turn. */
static void some_is_fair(int (*some)(int, MPI_Request *, int *, int *, MPI_Status *)) {
    MPI_Request requests[2], sending;
    int count, indices[2];
    double deadline = MPI_Wtime() + 60;
    MPI_Irecv(in, 1, MPI_INT, rank, 40, WORLD, &requests[1]);
    MPI_Issend(out, 1, MPI_INT, rank, 40, WORLD, &sending);
    while (requests[1] != MPI_REQUEST_NULL) {
        CHECK(MPI_Wtime() < deadline);
        MPI_Isend(out, 1, MPI_INT, MPI_PROC_NULL, 0, WORLD, &requests[0]);
        some(2, requests, &count, indices, MPI_STATUSES_IGNORE);
    }
    MPI_Wait(&sending, MPI_STATUS_IGNORE);
}

int main(void) {
    start(MPI_THREAD_SINGLE);
    errors_go(MPI_ERRORS_RETURN);
    both_ways_at_once();
    looking_frees_nothing();
    generalized();
#ifdef TENON_MPI
    a_send_to_oneself_is_cancelled_by_the_next_test();
    a_matched_receive_from_oneself_is_completed_by_the_next_test();
#endif
    some_is_fair(MPI_Testsome);
    some_is_fair(MPI_Waitsome);
    freed_requests_run_on();
    return MPI_Finalize();
}
