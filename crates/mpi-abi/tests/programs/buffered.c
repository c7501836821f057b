#include "test.h"

/* Too long to leave before it is received. */
enum { LONG = 1 << 20, ROOM = LONG + MPI_BSEND_OVERHEAD };
static char out[LONG], in[LONG], attached[3 * ROOM + 1];

static void send_filled(int count, int tag, MPI_Comm comm) {
    memset(out, tag, count);
    CHECK(MPI_Bsend(out, count, MPI_CHAR, right, tag, comm) == MPI_SUCCESS);
    memset(out, -1, count);
}

static void receive_filled(int count, int tag, MPI_Comm comm) {
    MPI_Status status;
    MPI_Recv(in, LONG, MPI_CHAR, left, tag, comm, &status);
    CHECK(count_of(&status, MPI_CHAR) == count && in[0] == tag && !memcmp(in, in + 1, count - 1));
}

static void detach(void *expected, int expected_size) {
    void *found;
    int found_size;
    MPI_Buffer_detach(&found, &found_size);
    CHECK(found == expected && found_size == expected_size);
}

static void an_exact_buffer_is_enough(void) {
    MPI_Buffer_attach(attached + 1, 3 * ROOM);
    EACH(round, 3) {
        EACH(tag, 3) send_filled(LONG, tag, WORLD);
#ifdef TENON_MPI
        FAILS(MPI_ERR_BUFFER, "earlier messages", MPI_Bsend(out, 1, MPI_CHAR, right, 0, WORLD));
        MPI_Barrier(WORLD);
#endif
        EACH(tag, 3) receive_filled(LONG, 2 - tag, WORLD);
        MPI_Buffer_flush();
    }
    FAILS(MPI_ERR_BUFFER, "already", MPI_Buffer_attach(in, LONG));
    detach(attached + 1, 3 * ROOM);
    FAILS(MPI_ERR_BUFFER, "no buffer", MPI_Bsend(out, 1, MPI_CHAR, right, 0, WORLD));
    CHECK(MPI_Bsend(out, 1, MPI_CHAR, MPI_PROC_NULL, 0, WORLD) == MPI_SUCCESS);
}

/* One message stays while others come and go. */
static void room_is_reused(void) {
    MPI_Buffer_attach(attached, 3 * ROOM);
    send_filled(LONG, 100, WORLD);
    EACH(tag, 8) {
        send_filled(LONG - tag, tag, WORLD);
        receive_filled(LONG - tag, tag, WORLD);
        MPI_Sendrecv(NULL, 0, MPI_INT, left, 101, NULL, 0, MPI_INT, right, 101, WORLD, MPI_STATUS_IGNORE);
    }
    receive_filled(LONG, 100, WORLD);
    detach(attached, 3 * ROOM);
}

static void requests_do_not_wait_for_the_receiver(void) {
    MPI_Request request;
    MPI_Buffer_attach(MPI_BUFFER_AUTOMATIC, 0);
    memset(out, 1, LONG);
    MPI_Ibsend(out, LONG, MPI_CHAR, right, 1, WORLD, &request);
    MPI_Wait(&request, MPI_STATUS_IGNORE);
    MPI_Bsend_init(out, LONG, MPI_CHAR, right, 2, WORLD, &request);
    EACH(i, 4) {
        memset(out, 2, LONG);
        MPI_Start(&request);
        MPI_Wait(&request, MPI_STATUS_IGNORE);
        memset(out, -1, LONG);
    }
    MPI_Request_free(&request);
    MPI_Buffer_iflush(&request);
#ifdef TENON_MPI
    int flushed;
    MPI_Test(&request, &flushed, MPI_STATUS_IGNORE);
    CHECK(!flushed);
    MPI_Barrier(WORLD);
#endif
    EACH(i, 4) receive_filled(LONG, 2, WORLD);
    receive_filled(LONG, 1, WORLD);
    MPI_Wait(&request, MPI_STATUS_IGNORE);
    detach(MPI_BUFFER_AUTOMATIC, 0);
}

#ifdef TENON_MPI
static void cancelling_frees_the_room(void) {
    MPI_Buffer_attach(attached, ROOM);
    EACH(round, 2) {
        MPI_Request request;
        MPI_Status status;
        int cancelled;
        CHECK(MPI_Ibsend(out, LONG, MPI_CHAR, right, 50, WORLD, &request) == MPI_SUCCESS);
        MPI_Cancel(&request);
        MPI_Wait(&request, &status);
        MPI_Test_cancelled(&status, &cancelled);
        CHECK(cancelled);
    }
    detach(attached, ROOM);
}
#endif

static void a_communicator_has_its_own(void) {
    MPI_Comm comm;
    MPI_Comm_dup(WORLD, &comm);
    MPI_Comm_attach_buffer(comm, attached, ROOM);
    send_filled(LONG, 3, comm);
    FAILS(MPI_ERR_BUFFER, "no buffer", MPI_Bsend(out, 1, MPI_CHAR, right, 0, WORLD));
    receive_filled(LONG, 3, comm);
    MPI_Comm_flush_buffer(comm);
    if (rank == 0) send_filled(LONG, 4, comm);
    if (left == 0) receive_filled(LONG, 4, comm);
    /* Freeing it gives the buffer back. */
    MPI_Comm_free(&comm);
    memset(attached, -1, ROOM);
}

int main(void) {
    start(MPI_THREAD_SINGLE);
    errors_go(MPI_ERRORS_RETURN);
    an_exact_buffer_is_enough();
    room_is_reused();
    requests_do_not_wait_for_the_receiver();
#ifdef TENON_MPI
    cancelling_frees_the_room();
#endif
    a_communicator_has_its_own();
    /* MPI_Finalize sends what is left. */
    MPI_Buffer_attach(attached, ROOM);
    if (rank == 0) send_filled(LONG, 5, WORLD);
    if (left == 0) receive_filled(LONG, 5, WORLD);
    return MPI_Finalize();
}
