/* A bad argument on one rank of a call that makes a communicator leaves no other rank waiting. */
#include "test.h"

static MPI_Comm made;
static int is_culprit;

/* The culprit learns the cause, and the rest who it was. */
#define ALL_FAIL(class, words, call) \
    FAILS(is_culprit ? class : MPI_ERR_ARG, is_culprit ? words : "gave a bad argument", call)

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

/* The others get a communicator without the culprit. */
static void left_out(int code, int class, const char *words) {
    int members;
    if (is_culprit) {
        FAILS(class, words, code);
        return;
    }
    CHECK(code == MPI_SUCCESS);
    MPI_Comm_size(made, &members);
    CHECK(members < size);
    MPI_Comm_free(&made);
}

static void parts(void) {
    MPI_Group all, rest;
    MPI_Comm_group(WORLD, &all);
    MPI_Group_excl(all, 1, (int[]){size - 1}, &rest);
    left_out(MPI_Comm_split(WORLD, is_culprit ? -5 : 0, 0, &made), MPI_ERR_ARG, "`color`");
    left_out(MPI_Comm_split_type(WORLD, is_culprit ? -5 : MPI_COMM_TYPE_SHARED, 0, MPI_INFO_NULL, &made), MPI_ERR_ARG,
             "MPI_COMM_TYPE_");
    left_out(MPI_Comm_create(WORLD, is_culprit ? MPI_GROUP_NULL : rest, &made), MPI_ERR_GROUP, "null group");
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
    graphs();
    parts();
    if (size > 1) two_sides();
#endif
    return MPI_Finalize();
}
