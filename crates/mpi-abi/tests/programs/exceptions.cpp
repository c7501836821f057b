/* An exception from any callback reaches the caller, and leaves the library usable.
 *
 * run: ranks=1,2,3 transports=shm,tcp
 * run: ranks=2 -- threads */
#include "test.h"

#include <exception>
#include <vector>

static int alive;
static bool throws = true;

struct Thrown {
    Thrown() { alive++; }
    Thrown(const Thrown &) { alive++; }
    ~Thrown() { alive--; }
};

static int maybe_throw() { return throws ? throw Thrown() : MPI_SUCCESS; }

#define THROWS(call)                                          \
    do {                                                      \
        try {                                                 \
            call;                                             \
            CHECK(!"an exception");                           \
        } catch (const Thrown &) {                            \
        }                                                     \
        CHECK(alive == 0 && std::uncaught_exceptions() == 0); \
    } while (0)

static void still_works() {
    int one = 1, sum;
    CHECK(MPI_Allreduce(&one, &sum, 1, MPI_INT, MPI_SUM, WORLD) == MPI_SUCCESS && sum == size);
}

static void handle(MPI_Comm *, int *, ...) { maybe_throw(); }

static void handlers() {
    MPI_Errhandler handler;
    MPI_Comm_create_errhandler(handle, &handler);
    errors_go(handler);
    MPI_Errhandler_free(&handler);
    THROWS(MPI_Send(&rank, 1, MPI_INT, size, 0, WORLD));
    THROWS(MPI_Comm_call_errhandler(WORLD, MPI_ERR_OTHER));
    THROWS(MPI_Type_size(MPI_DATATYPE_NULL, &left));
    THROWS(MPI_Bcast(&rank, -1, MPI_INT, 0, WORLD));

    int two[2] = {0};
    MPI_Request request;
    MPI_Irecv(two, 1, MPI_INT, rank, 0, WORLD, &request);
    MPI_Send(two, 2, MPI_INT, rank, 0, WORLD);
    THROWS(MPI_Wait(&request, MPI_STATUS_IGNORE));
    CHECK(request == MPI_REQUEST_NULL);
    errors_go(MPI_ERRORS_RETURN);
}

static void attributes() {
    int key, flag;
    void *value;
    MPI_Comm comm, copy;
    MPI_Comm_create_keyval([](MPI_Comm, int, void *, void *, void *, int *) { return maybe_throw(); },
                           [](MPI_Comm, int, void *, void *) { return maybe_throw(); }, &key, NULL);
    MPI_Comm_dup(WORLD, &comm);
    MPI_Comm_set_attr(comm, key, &key);
    THROWS(MPI_Comm_dup(comm, &copy));
    CHECK(copy == MPI_COMM_NULL);
    THROWS(MPI_Comm_delete_attr(comm, key));
    THROWS(MPI_Comm_set_attr(comm, key, &flag));
    THROWS(MPI_Comm_free(&comm));
    MPI_Comm_get_attr(comm, key, &value, &flag);
    CHECK(flag && value == &key && MPI_Barrier(comm) == MPI_SUCCESS);
    throws = false;
    CHECK(MPI_Comm_free(&comm) == MPI_SUCCESS);
    throws = true;
}

static void generalized() {
    MPI_Request requests[2];
    auto query = [](void *, MPI_Status *) { return maybe_throw(); };
    auto release = [](void *) { return maybe_throw(); };
    auto cancel = [](void *, int) { return maybe_throw(); };
    MPI_Grequest_start(query, NULL, cancel, NULL, &requests[0]);
    THROWS(MPI_Cancel(&requests[0]));
    MPI_Grequest_complete(requests[0]);
    THROWS(MPI_Wait(&requests[0], MPI_STATUS_IGNORE));

    /* An error in one request does not hide the exception of the next. */
    MPI_Grequest_start([](void *, MPI_Status *) { return MPI_ERR_OTHER; }, NULL, NULL, NULL, &requests[0]);
    MPI_Grequest_start(NULL, release, NULL, NULL, &requests[1]);
    EACH(i, 2) MPI_Grequest_complete(requests[i]);
    THROWS(MPI_Waitall(2, requests, MPI_STATUSES_IGNORE));
    CHECK(requests[0] == MPI_REQUEST_NULL && requests[1] == MPI_REQUEST_NULL);
}

/* No rank can have a result. Each gets its own exception, or an error if it never ran the function. */
template <typename Call> static void nobody_succeeds(Call call) {
    int threw = 0;
    try {
        CHECK(call() != MPI_SUCCESS);
    } catch (const Thrown &) {
        threw = 1;
    }
    CHECK(MPI_Allreduce(MPI_IN_PLACE, &threw, 1, MPI_INT, MPI_SUM, WORLD) == MPI_SUCCESS && threw > 0);
}

static void reductions() {
    MPI_Op op;
    MPI_Request request;
    MPI_Op_create([](void *, void *, int *, MPI_Datatype *) { maybe_throw(); }, 1, &op);
    THROWS(MPI_Reduce_local(&rank, &left, 1, MPI_INT, op));
    for (int count : {1, 100000}) {
        if (size == 1) break;
        std::vector<int> in(count), out(count);
        nobody_succeeds([&] { return MPI_Allreduce(in.data(), out.data(), count, MPI_INT, op, WORLD); });

        /* The exception waits for the call that completes its own request. */
        MPI_Iallreduce(in.data(), out.data(), count, MPI_INT, op, WORLD, &request);
        EACH(i, 10) still_works();
        nobody_succeeds([&] { return MPI_Wait(&request, MPI_STATUS_IGNORE); });
    }
    MPI_Op_free(&op);
}

int main(int argc, char **argv) {
    start(MODE("threads") ? MPI_THREAD_MULTIPLE : MPI_THREAD_SINGLE);
    for (auto part : {handlers, attributes, generalized, reductions}) {
        part();
        still_works();
    }
    CHECK(alive == 0);
    return MPI_Finalize();
}
