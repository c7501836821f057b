/* Collectives between the even ranks and the odd. */
#include "forms.h"

enum { N = 2 * MAX_RANKS };

static MPI_Comm inter;
static int odd, me, ours, theirs, out[N * MAX_RANKS], in[N * MAX_RANKS], counts[MAX_RANKS], displs[MAX_RANKS];

/* The rank in the world of a rank of the other side. */
static int remote(int r) { return 2 * r + !odd; }

static int remote_sum(void) { return theirs * (theirs - 1) + theirs * !odd; }

/* The root is the last rank of the side `from_odd`. The rest of its side pass nothing. */
static void rooted(int from_odd) {
    int members = odd != from_odd, is_root = !members && me == ours - 1;
    int root = members ? theirs - 1 : is_root ? MPI_ROOT : MPI_PROC_NULL, word = is_root ? 42 : 0;
    void *own = members ? &word : NULL, *all = is_root ? in : NULL;
    RUN(Bcast, Ibcast, &word, 1, MPI_INT, root, inter);
    CHECK(word == (root == MPI_PROC_NULL ? 0 : 42));

    word = rank;
    RUN(Reduce, Ireduce, own, all, 1, MPI_INT, MPI_SUM, root, inter);
    if (is_root) CHECK(in[0] == remote_sum());
    EACH(r, theirs) counts[r] = 1, displs[r] = theirs - r;
    EACH(v, 2) {
        if (v) RUN(Gatherv, Igatherv, own, members, MPI_INT, all, counts, displs, MPI_INT, root, inter);
        else RUN(Gather, Igather, own, members, MPI_INT, all, is_root, MPI_INT, root, inter);
        if (is_root) EACH(r, theirs) CHECK(in[v ? displs[r] : r] == remote(r));
        word = -1;
        if (v) RUN(Scatterv, Iscatterv, all, counts, displs, MPI_INT, own, members, MPI_INT, root, inter);
        else RUN(Scatter, Iscatter, all, is_root, MPI_INT, own, members, MPI_INT, root, inter);
        CHECK(word == (members ? rank : -1));
    }
}

/* The odd side sends blocks of 2, and the even side blocks of 1. */
static void exchanges(void) {
    int sent = 1 + odd, received = 2 - odd, sent_counts[MAX_RANKS], sent_at[MAX_RANKS];
    EACH(i, sent * theirs) out[i] = 100 * rank + i;
    EACH(r, theirs) counts[r] = received, displs[r] = r * received, sent_counts[r] = sent, sent_at[r] = r * sent;
    EACH(kind, 4) {
        memset(in, -1, sizeof in);
        if (kind == 0) RUN(Allgather, Iallgather, out, sent, MPI_INT, in, received, MPI_INT, inter);
        if (kind == 1) RUN(Allgatherv, Iallgatherv, out, sent, MPI_INT, in, counts, displs, MPI_INT, inter);
        if (kind == 2) RUN(Alltoall, Ialltoall, out, sent, MPI_INT, in, received, MPI_INT, inter);
        if (kind == 3) RUN(Alltoallv, Ialltoallv, out, sent_counts, sent_at, MPI_INT, in, counts, displs, MPI_INT, inter);
        EACH(r, theirs) EACH(i, received) CHECK(in[r * received + i] == 100 * remote(r) + i + (kind > 1) * me * received);
    }
}

static void reductions(void) {
    EACH(i, ours * theirs) out[i] = rank + i;
    EACH(r, ours) counts[r] = theirs;
    EACH(kind, 3) {
        memset(in, -1, sizeof in);
        if (kind == 0) RUN(Allreduce, Iallreduce, out, in, ours * theirs, MPI_INT, MPI_SUM, inter);
        if (kind == 1) RUN(Reduce_scatter, Ireduce_scatter, out, in, counts, MPI_INT, MPI_SUM, inter);
        if (kind == 2) RUN(Reduce_scatter_block, Ireduce_scatter_block, out, in, theirs, MPI_INT, MPI_SUM, inter);
        EACH(i, theirs) CHECK(in[i] == remote_sum() + theirs * (i + (kind > 0) * me * theirs));
    }
}

int main(void) {
    MPI_Comm side, first;
    start(MPI_THREAD_SINGLE);
    if (size == 1) return MPI_Finalize();
    odd = rank % 2, me = rank / 2, theirs = (size + odd) / 2, ours = size - theirs;
    MPI_Comm_split(WORLD, odd, 0, &side);
    /* The program's own messages on the bridge are none of the leaders' business. */
    MPI_Irecv(in, 4, MPI_INT, MPI_ANY_SOURCE, MPI_ANY_TAG, WORLD, &request);
    MPI_Intercomm_create(side, 0, WORLD, !odd, 1, &first);
    MPI_Send(&rank, 1, MPI_INT, rank, 1, WORLD);
    MPI_Wait(&request, MPI_STATUS_IGNORE);
    CHECK(in[0] == rank);
    MPI_Comm_idup(first, &inter, &request);
    MPI_Wait(&request, MPI_STATUS_IGNORE);
    for (form = 0; form < FORMS; form++) {
        RUN(Barrier, Ibarrier, inter);
        EACH(from_odd, 2) rooted(from_odd);
        exchanges();
        reductions();
    }

    MPI_Comm_set_errhandler(inter, MPI_ERRORS_RETURN);
    FAILS(MPI_ERR_COMM, "is an inter-communicator", MPI_Scan(out, in, 1, MPI_INT, MPI_SUM, inter));
    FAILS(MPI_ERR_BUFFER, "in place", MPI_Allreduce(MPI_IN_PLACE, in, 1, MPI_INT, MPI_SUM, inter));
    FAILS(MPI_ERR_ROOT, "`root`", MPI_Bcast(in, 1, MPI_INT, theirs, inter));
    return MPI_Finalize();
}
