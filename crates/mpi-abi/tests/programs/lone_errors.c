/* A bad argument on one rank of a collective call leaves no other rank waiting, or out of step. */
#include "test.h"

static MPI_Comm made;
static int is_culprit;

#define BAD(bad, good) (is_culprit ? (bad) : (good))
/* The culprit learns the cause, and the rest who it was. */
#define ALL_FAIL(class, words, call) (is_culprit ? FAILS(class, words, call) : CHECK(blames_another(call)), in_step())
/* The same where a rank need not have heard from the culprit. */
#define CULPRIT_FAILS(class, words, call) (is_culprit ? FAILS(class, words, call) : (void)(call), in_step())

static int blames_another(int code) {
    int class;
    MPI_Error_class(code, &class);
    return is_error(code, class == MPI_ERR_ARG ? class : MPI_ERR_OTHER, "a bad argument");
}

/* The next call must not be taken for the one that failed. */
static void in_step(void) {
    static int calls;
    int own = ++calls * MAX_RANKS + rank, all[MAX_RANKS];
    CHECK(MPI_Allgather(&own, 1, MPI_INT, all, 1, MPI_INT, WORLD) == MPI_SUCCESS);
    EACH(i, size) CHECK(all[i] == calls * MAX_RANKS + i);
}

static int completed(int code, MPI_Request *request) { return code ? code : MPI_Wait(request, MPI_STATUS_IGNORE); }

static int run_once(int code, MPI_Request *request) {
    if (code) return code;
    code = completed(MPI_Start(request), request);
    MPI_Request_free(request);
    return code;
}

static void collectives(void) {
    int all[MAX_RANKS], ones[MAX_RANKS], places[MAX_RANKS], sum, last = size - 1;
    MPI_Request request;
    EACH(i, size) ones[i] = 1, places[i] = i;
    ALL_FAIL(MPI_ERR_COUNT, "`count`", MPI_Allreduce(&rank, &sum, BAD(-1, 1), MPI_INT, MPI_SUM, WORLD));
    ALL_FAIL(MPI_ERR_OP, "`op`", MPI_Allreduce(&rank, &sum, 1, MPI_INT, BAD(MPI_OP_NULL, MPI_SUM), WORLD));
    ALL_FAIL(MPI_ERR_ROOT, "`root`", MPI_Bcast(&sum, 1, MPI_INT, BAD(size, last), WORLD));
    ALL_FAIL(MPI_ERR_BUFFER, "`recvbuf`", MPI_Allgather(&rank, 1, MPI_INT, BAD(NULL, all), 1, MPI_INT, WORLD));
    ALL_FAIL(MPI_ERR_ARG, "`recvcounts`",
             MPI_Allgatherv(&rank, 1, MPI_INT, all, BAD(NULL, ones), places, MPI_INT, WORLD));
    ALL_FAIL(MPI_ERR_ARG, "`request`", completed(MPI_Ibarrier(WORLD, BAD(NULL, &request)), &request));
    ALL_FAIL(MPI_ERR_ARG, "`request`",
             run_once(MPI_Barrier_init(WORLD, MPI_INFO_NULL, BAD(NULL, &request)), &request));
    CHECK(run_once(MPI_Barrier_init(WORLD, MPI_INFO_NULL, &request), &request) == MPI_SUCCESS);

    /* What was sent to a root that refused must not reach its next gather. */
    CULPRIT_FAILS(MPI_ERR_BUFFER, "`recvbuf`", MPI_Gather(&size, 1, MPI_INT, NULL, 1, MPI_INT, last, WORLD));
    CHECK(MPI_Gather(&rank, 1, MPI_INT, all, 1, MPI_INT, last, WORLD) == MPI_SUCCESS);
    if (is_culprit) EACH(i, size) CHECK(all[i] == i);
}

/* The ranks must still agree on the communicators that they make next. */
static void next_duplicate_works(void) {
    CHECK(MPI_Comm_dup(WORLD, &made) == MPI_SUCCESS && MPI_Barrier(made) == MPI_SUCCESS);
    MPI_Comm_free(&made);
}

static void null_outputs(void) {
    MPI_Group all;
    MPI_Request request;
    MPI_Win window;
    void *base;
    MPI_Comm_group(WORLD, &all);
    /* Enough that some need no message, and some do. */
    EACH(i, 40) {
        CULPRIT_FAILS(MPI_ERR_ARG, "`newcomm`", MPI_Comm_dup(WORLD, BAD(NULL, &made)));
        CULPRIT_FAILS(MPI_ERR_ARG, "`newcomm`", completed(MPI_Comm_idup(WORLD, BAD(NULL, &made), &request), &request));
        next_duplicate_works();
    }
    ALL_FAIL(MPI_ERR_ARG, "`newcomm`", MPI_Comm_split(WORLD, 0, 0, BAD(NULL, &made)));
    CULPRIT_FAILS(MPI_ERR_ARG, "`newcomm`", MPI_Comm_create_group(WORLD, all, 0, BAD(NULL, &made)));
    CULPRIT_FAILS(MPI_ERR_ARG, "`newcomm`",
                  MPI_Comm_create_from_group(all, "tag", MPI_INFO_NULL, MPI_ERRORS_RETURN, BAD(NULL, &made)));
    ALL_FAIL(MPI_ERR_COUNT, "`ndims`", MPI_Cart_create(WORLD, BAD(-1, 1), &size, (int[]){0}, 0, &made));
    ALL_FAIL(MPI_ERR_ARG, "`win`", MPI_Win_create_dynamic(MPI_INFO_NULL, WORLD, BAD(NULL, &window)));
    ALL_FAIL(MPI_ERR_SIZE, "`size`", MPI_Win_allocate(BAD(-1, 8), 1, MPI_INFO_NULL, WORLD, &base, &window));
    CHECK(MPI_Win_allocate(8, 1, MPI_INFO_NULL, WORLD, &base, &window) == MPI_SUCCESS);
    CHECK(MPI_Win_free(&window) == MPI_SUCCESS);
    next_duplicate_works();
}

static void graphs(void) {
    int one = 1, negative = is_culprit ? -1 : 1, below = is_culprit ? -1 : right, above = is_culprit ? size : right;
    ALL_FAIL(MPI_ERR_RANK, "`destinations`",
             MPI_Dist_graph_create(WORLD, 1, &rank, &one, &below, &one, MPI_INFO_NULL, 0, &made));
    ALL_FAIL(MPI_ERR_RANK, "", MPI_Dist_graph_create(WORLD, 1, &rank, &one, &above, &one, MPI_INFO_NULL, 0, &made));
    ALL_FAIL(MPI_ERR_ARG, "`weights`",
             MPI_Dist_graph_create(WORLD, 1, &rank, &one, &right, &negative, MPI_INFO_NULL, 0, &made));
    ALL_FAIL(MPI_ERR_RANK, "",
             MPI_Dist_graph_create_adjacent(WORLD, 1, &left, &one, 1, &above, &one, MPI_INFO_NULL, 0, &made));
}

static void parts(void) {
    MPI_Group all;
    MPI_Comm_group(WORLD, &all);
    ALL_FAIL(MPI_ERR_ARG, "`color`", MPI_Comm_split(WORLD, BAD(-5, 0), 0, &made));
    ALL_FAIL(MPI_ERR_ARG, "MPI_COMM_TYPE_",
             MPI_Comm_split_type(WORLD, BAD(-5, MPI_COMM_TYPE_SHARED), 0, MPI_INFO_NULL, &made));
    ALL_FAIL(MPI_ERR_GROUP, "null group", MPI_Comm_create(WORLD, BAD(MPI_GROUP_NULL, all), &made));
    next_duplicate_works();
}

/* Rank 0 is one side, and rank 1 leads the other. */
static void two_sides(void) {
    MPI_Comm side;
    int other = !rank;
    MPI_Comm_split(WORLD, rank > 0, 0, &side);
    if (size > 2) {
        ALL_FAIL(MPI_ERR_TAG, "`tag`", MPI_Intercomm_create(side, 0, WORLD, other, is_culprit ? -1 : 0, &made));
        ALL_FAIL(MPI_ERR_RANK, "`local_leader`", MPI_Intercomm_create(side, is_culprit * size, WORLD, other, 0, &made));
    }
    ALL_FAIL(MPI_ERR_ARG, "`newintercomm`", MPI_Intercomm_create(side, 0, WORLD, other, 0, BAD(NULL, &made)));
    /* Leaders that cannot reach each other still tell their own sides. */
    is_culprit = rank < 2;
    ALL_FAIL(MPI_ERR_RANK, "`remote_leader`", MPI_Intercomm_create(side, 0, WORLD, size, 0, &made));
    ALL_FAIL(MPI_ERR_COMM, "`peer_comm`", MPI_Intercomm_create(side, 0, MPI_COMM_NULL, other, 0, &made));
    CHECK(MPI_Intercomm_create(side, 0, WORLD, other, 0, &made) == MPI_SUCCESS);
    CHECK(MPI_Barrier(made) == MPI_SUCCESS);
}

int main(void) {
    start(MPI_THREAD_SINGLE);
#ifdef TENON_MPI
    errors_go(MPI_ERRORS_RETURN);
    is_culprit = rank == size - 1;
    collectives();
    null_outputs();
    graphs();
    parts();
    if (size > 1) two_sides();
#endif
    return MPI_Finalize();
}
