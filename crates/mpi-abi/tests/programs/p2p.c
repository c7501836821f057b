#include "test.h"

typedef int start_send(const void *, int, MPI_Datatype, int, int, MPI_Comm, MPI_Request *);
typedef int blocking_send(const void *, int, MPI_Datatype, int, int, MPI_Comm);

enum { MOST = 300000 };
static int out[MOST], in[MOST + 1];

static void every_mode_and_size(void) {
    start_send *starts[] = {MPI_Isend, MPI_Issend, MPI_Irsend};
    blocking_send *sends[] = {MPI_Send, MPI_Ssend, MPI_Rsend};
    int counts[] = {0, 1, 1000, MOST};
    EACH(mode, 6) EACH(c, LENGTH(counts)) {
        int count = counts[c];
        MPI_Request requests[2] = {MPI_REQUEST_NULL, MPI_REQUEST_NULL};
        MPI_Status statuses[2];
        EACH(i, count) out[i] = rank + i + mode;
        in[count] = -1;
        MPI_Irecv(in, count + 1, MPI_INT, c % 2 ? left : MPI_ANY_SOURCE, MPI_ANY_TAG, WORLD, &requests[0]);
        MPI_Barrier(WORLD);
        if (mode < 3) starts[mode](out, count, MPI_INT, right, mode, WORLD, &requests[1]);
        else sends[mode - 3](out, count, MPI_INT, right, mode, WORLD);
        MPI_Waitall(2, requests, statuses);
        CHECK(requests[0] == MPI_REQUEST_NULL && requests[1] == MPI_REQUEST_NULL);
        CHECK(statuses[0].MPI_SOURCE == left && statuses[0].MPI_TAG == mode);
        CHECK(count_of(statuses, MPI_INT) == count && in[count] == -1);
        EACH(i, count) CHECK(in[i] == left + i + mode);
    }
}

static void synchronous_sends_wait_for_the_receive(void) {
    MPI_Request request;
    int done;
    MPI_Issend(out, 1, MPI_INT, right, 0, WORLD, &request);
    MPI_Test(&request, &done, MPI_STATUS_IGNORE);
    CHECK(!done);
    MPI_Barrier(WORLD);
    MPI_Recv(in, 1, MPI_INT, left, 0, WORLD, MPI_STATUS_IGNORE);
    while (!done) MPI_Test(&request, &done, MPI_STATUS_IGNORE);
    CHECK(request == MPI_REQUEST_NULL);
}

static void exchanges(void) {
    MPI_Status status = {.MPI_ERROR = 77};
    EACH(i, MOST) out[i] = rank ^ i;
    MPI_Sendrecv_replace(out, MOST, MPI_INT, right, 3, left, 3, WORLD, &status);
    EACH(i, MOST) CHECK(out[i] == (left ^ i));
#ifdef TENON_MPI
    CHECK(status.MPI_ERROR == 77); /* as the standard says, though MPICH sets it */
#endif

    int to = rank + 1 < size ? right : MPI_PROC_NULL, from = rank ? left : MPI_PROC_NULL, got = -1;
    MPI_Sendrecv_c(&rank, 1, MPI_INT, to, 0, &got, 1, MPI_INT, from, 0, WORLD, &status);
    CHECK(got == rank - 1 && status.MPI_SOURCE == from && count_of(&status, MPI_INT) == (rank > 0));
}

static void nobody(void) {
    MPI_Request request;
    MPI_Message message;
    MPI_Status statuses[4];
    MPI_Send(out, 1, MPI_INT, MPI_PROC_NULL, 0, WORLD);
    MPI_Irecv(in, 1, MPI_INT, MPI_PROC_NULL, 0, WORLD, &request);
    MPI_Wait(&request, &statuses[0]);
    MPI_Probe(MPI_PROC_NULL, 0, WORLD, &statuses[1]);
    MPI_Mprobe(MPI_PROC_NULL, 0, WORLD, &message, &statuses[2]);
    CHECK(message == MPI_MESSAGE_NO_PROC);
    MPI_Mrecv(in, 1, MPI_INT, &message, &statuses[3]);
    EACH(i, 4) CHECK(statuses[i].MPI_SOURCE == MPI_PROC_NULL && statuses[i].MPI_TAG == MPI_ANY_TAG);
    EACH(i, 4) CHECK(count_of(&statuses[i], MPI_INT) == 0);
}

static void probes(void) {
    MPI_Request requests[2];
    MPI_Message message;
    MPI_Status status;
    int found;
    MPI_Iprobe(MPI_ANY_SOURCE, 9, WORLD, &found, &status);
    CHECK(!found);
    MPI_Barrier(WORLD);
    MPI_Isend("first", 6, MPI_CHAR, right, 9, WORLD, &requests[0]);
    MPI_Isend("two", 4, MPI_CHAR, right, 9, WORLD, &requests[1]);
    MPI_Probe(left, MPI_ANY_TAG, WORLD, &status);
    CHECK(status.MPI_TAG == 9 && count_of(&status, MPI_SHORT) == 3 && count_of(&status, MPI_INT) == MPI_UNDEFINED);
    while (!found) MPI_Improbe(left, 9, WORLD, &found, &message, &status);
    char text[8];
    MPI_Recv(text, 8, MPI_CHAR, left, 9, WORLD, &status);
    CHECK(!strcmp(text, "two"));
    MPI_Mrecv(text, 8, MPI_CHAR, &message, &status);
    CHECK(!strcmp(text, "first") && message == MPI_MESSAGE_NULL && status.MPI_SOURCE == left);
    MPI_Waitall(2, requests, MPI_STATUSES_IGNORE);
}

static void any_and_some(void) {
    enum { N = 20 };
    EACH(family, 4) {
        MPI_Request requests[N];
        MPI_Status statuses[N];
        int indices[N], count = 1, flag, seen = 0;
        EACH(i, N) MPI_Irecv(&in[i], 1, MPI_INT, left, i, WORLD, &requests[i]);
        MPI_Testall(N, requests, &flag, statuses);
        CHECK(!flag);
        MPI_Testany(N, requests, indices, &flag, statuses);
        CHECK(!flag && *indices == MPI_UNDEFINED);
        MPI_Barrier(WORLD);
        for (int i = N; i--;) MPI_Send(&i, 1, MPI_INT, right, i, WORLD);
        for (;;) {
            flag = 1;
            if (family == 0) MPI_Waitany(N, requests, indices, statuses);
            if (family == 1) MPI_Testany(N, requests, indices, &flag, statuses);
            if (family == 2) MPI_Waitsome(N, requests, &count, indices, statuses);
            if (family == 3) MPI_Testsome(N, requests, &count, indices, statuses);
            if (!flag) continue;
            if (family < 2 ? *indices == MPI_UNDEFINED : count == MPI_UNDEFINED) break;
            EACH(i, count) CHECK(statuses[i].MPI_TAG == indices[i] && in[indices[i]] == indices[i]);
            seen += count;
        }
        CHECK(seen == N);
    }
}

static void cancel_inspect_and_free(void) {
    MPI_Request request;
    MPI_Status status;
    int flag = 0;
    MPI_Irecv(in, 1, MPI_INT, left, 99, WORLD, &request);
    MPI_Cancel(&request);
    MPI_Wait(&request, &status);
    MPI_Test_cancelled(&status, &flag);
    CHECK(flag);

    MPI_Issend(out, MOST, MPI_INT, right, 5, WORLD, &request);
    MPI_Request_free(&request);
    CHECK(request == MPI_REQUEST_NULL);
    MPI_Irecv(in, MOST, MPI_INT, left, 5, WORLD, &request);
    for (flag = 0; !flag;) MPI_Request_get_status(request, &flag, &status);
    CHECK(request != MPI_REQUEST_NULL && status.MPI_TAG == 5);
    memset(&status, 0, sizeof status);
    MPI_Wait(&request, &status);
    MPI_Test_cancelled(&status, &flag);
    CHECK(!flag && count_of(&status, MPI_INT) == MOST);
    MPI_Barrier(WORLD);
}

static void persistent(void) {
    MPI_Request requests[2];
    MPI_Status statuses[2];
    int index;
    MPI_Recv_init(in, 1, MPI_INT, left, 0, WORLD, &requests[0]);
    MPI_Ssend_init(out, 1, MPI_INT, right, 0, WORLD, &requests[1]);
    EACH(round, 50) {
        *out = rank + round;
        MPI_Startall(2, requests);
        MPI_Waitall(2, requests, statuses);
        CHECK(*in == left + round && statuses[0].MPI_SOURCE == left && requests[0] != MPI_REQUEST_NULL);
    }
    MPI_Waitany(2, requests, &index, statuses);
    CHECK(index == MPI_UNDEFINED && statuses[0].MPI_TAG == MPI_ANY_TAG);
    EACH(i, 2) MPI_Request_free(&requests[i]);
}

static void statuses_hold_large_counts(void) {
    MPI_Status status, back;
    int fortran[MPI_F_STATUS_SIZE];
    MPI_Count count, huge = 5LL << 30;
    int cancelled;
    MPI_Status_set_cancelled(&status, 1);
    MPI_Status_set_elements_x(&status, MPI_SHORT, huge);
    MPI_Status_set_tag(&status, 4);
#ifdef MPI_ABI_VERSION
    memcpy(fortran, &status, sizeof fortran);
    memcpy(&back, fortran, sizeof back);
#else
    MPI_Status_c2f(&status, fortran);
    MPI_Status_f2c(fortran, &back);
#endif
    MPI_Get_count_c(&back, MPI_SHORT, &count);
    MPI_Test_cancelled(&back, &cancelled);
    CHECK(count == huge && cancelled && fortran[MPI_F_TAG] == 4 && count_of(&back, MPI_SHORT) == MPI_UNDEFINED);
}

int main(void) {
    start(MPI_THREAD_SINGLE);
    every_mode_and_size();
    synchronous_sends_wait_for_the_receive();
    exchanges();
    nobody();
    probes();
    any_and_some();
    cancel_inspect_and_free();
    persistent();
    statuses_hold_large_counts();
    return MPI_Finalize();
}
