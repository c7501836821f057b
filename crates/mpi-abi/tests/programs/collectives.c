#include "forms.h"

static int in_place, n;
static int *out, *in;

/* Element i of the block that goes from one rank to another. */
static int value(int from, int to, int i) { return (from * MAX_RANKS + to) * 100000 + i; }

static void put(int *block, int count, int from, int to) { EACH(i, count) block[i] = value(from, to, i); }

static void expect(const int *block, int count, int from, int to) {
    EACH(i, count) CHECK(block[i] == value(from, to, i));
}

/* The v forms get uneven blocks in reverse order, on both sides of the buffer's address. */
static int counts[MAX_RANKS], displs[MAX_RANKS];

static void lay_out(int uneven, int shift) {
    memset(in - size * n, -1, 2 * size * n * sizeof *in);
    EACH(r, size) {
        counts[r] = uneven ? n * ((r + shift) % 3) / 2 : n;
        displs[r] = uneven ? (size / 2 - r) * n : r * n;
    }
}

static void rooted(int root, int uneven) {
    int here = in_place && rank == root, is_root = rank == root;
    MPI_Datatype root_type = is_root ? MPI_INT : MPI_DATATYPE_NULL;
    lay_out(uneven, 1);
    put(here ? in + displs[rank] : out, counts[rank], rank, root);
    void *own = here ? MPI_IN_PLACE : out, *all = is_root ? in : NULL;
    if (uneven) RUN(Gatherv, Igatherv, own, counts[rank], MPI_INT, all, counts, displs, root_type, root, WORLD);
    else RUN(Gather, Igather, own, n, MPI_INT, all, is_root ? n : -1, root_type, root, WORLD);
    if (is_root) EACH(r, size) expect(in + displs[r], counts[r], r, root);

    memset(out, -1, n * sizeof *out);
    if (uneven) RUN(Scatterv, Iscatterv, all, counts, displs, root_type, own, counts[rank], MPI_INT, root, WORLD);
    else RUN(Scatter, Iscatter, all, is_root ? n : -1, root_type, own, n, MPI_INT, root, WORLD);
    if (!here) expect(out, counts[rank], rank, root);

    put(out, n, rank, 0);
    RUN(Bcast, Ibcast, out, n, MPI_INT, root, WORLD);
    expect(out, n, root, 0);
}

static void allgather(int uneven) {
    lay_out(uneven, 2);
    put(in_place ? in + displs[rank] : out, counts[rank], rank, 0);
    void *own = in_place ? MPI_IN_PLACE : out;
    int bytes = counts[rank] * sizeof(int);
    if (uneven) RUN(Allgatherv, Iallgatherv, own, bytes, MPI_BYTE, in, counts, displs, MPI_INT, WORLD);
    else RUN(Allgather, Iallgather, own, n, MPI_INT, in, n, MPI_INT, WORLD);
    EACH(r, size) expect(in + displs[r], counts[r], r, 0);
}

static void alltoall(int kind) {
    MPI_Datatype types[MAX_RANKS];
    MPI_Count wide_counts[MAX_RANKS];
    MPI_Aint bytes[MAX_RANKS];
    lay_out(kind, rank);
    EACH(r, size) {
        put((in_place ? in : out) + displs[r], counts[r], rank, r);
        types[r] = MPI_INT, wide_counts[r] = counts[r], bytes[r] = displs[r] * (MPI_Aint)sizeof(int);
    }
    void *own = in_place ? MPI_IN_PLACE : out;
    if (kind == 0) RUN(Alltoall, Ialltoall, own, n, MPI_INT, in, n, MPI_INT, WORLD);
    if (kind == 1) RUN(Alltoallv, Ialltoallv, own, counts, displs, MPI_INT, in, counts, displs, MPI_INT, WORLD);
    if (kind == 2) RUN_AS(Alltoallw_c, Ialltoallw_c, Alltoallw_init_c, own, wide_counts, bytes, types, in, wide_counts, bytes, types, WORLD);
    EACH(r, size) expect(in + displs[r], counts[r], r, rank);
}

/* Each rank gives rank + i, so these are the sums over the first ranks. */
static void expect_sums(int count, int ranks, int first) {
    EACH(i, count) CHECK(in[i] == ranks * (ranks - 1) / 2 + ranks * (first + i));
}

static const void *operands(int count, int here) {
    lay_out(1, 0);
    EACH(i, count) (here ? in : out)[i] = rank + i;
    return here ? MPI_IN_PLACE : out;
}

static void reductions(void) {
    int root = size - 1, before = 0;
    RUN(Allreduce, Iallreduce, operands(n, in_place), in, n, MPI_INT, MPI_SUM, WORLD);
    expect_sums(n, size, 0);
    RUN(Reduce, Ireduce, operands(n, in_place && rank == root), rank == root ? in : NULL, n, MPI_INT, MPI_SUM, root, WORLD);
    if (rank == root) expect_sums(n, size, 0);
    RUN(Scan, Iscan, operands(n, in_place), in, n, MPI_INT, MPI_SUM, WORLD);
    expect_sums(n, rank + 1, 0);
    RUN(Exscan, Iexscan, operands(n, in_place), in, n, MPI_INT, MPI_SUM, WORLD);
    if (rank) expect_sums(n, rank, 0);
    RUN(Reduce_scatter_block, Ireduce_scatter_block, operands(size * n, in_place), in, n, MPI_INT, MPI_SUM, WORLD);
    expect_sums(n, size, rank * n);
    RUN(Reduce_scatter, Ireduce_scatter, operands(size * n, in_place), in, counts, MPI_INT, MPI_SUM, WORLD);
    EACH(r, rank) before += counts[r];
    expect_sums(counts[rank], size, before);
}

#ifdef TENON_MPI
/* The standard forbids it, but programs pass their own block where they mean MPI_IN_PLACE. */
static void aliased(int v) {
    int root = size - 1;
    lay_out(v, 1);
    int *own = in + displs[rank], count = counts[rank];
    put(own, count, rank, 0);
    if (v) RUN(Gatherv, Igatherv, own, count, MPI_INT, in, counts, displs, MPI_INT, root, WORLD);
    else RUN(Gather, Igather, own, n, MPI_INT, in, n, MPI_INT, root, WORLD);
    if (rank != root) lay_out(v, 1);
    if (v) RUN(Scatterv, Iscatterv, in, counts, displs, MPI_INT, own, count, MPI_INT, root, WORLD);
    else RUN(Scatter, Iscatter, in, n, MPI_INT, own, n, MPI_INT, root, WORLD);
    if (v) RUN(Allgatherv, Iallgatherv, own, count, MPI_INT, in, counts, displs, MPI_INT, WORLD);
    else RUN(Allgather, Iallgather, own, n, MPI_INT, in, n, MPI_INT, WORLD);
    EACH(r, size) expect(in + displs[r], counts[r], r, 0);
}
#endif

int main(void) {
    enum { MOST = 20001 };
    static int space[2][2 * MAX_RANKS * MOST];
    int lengths[] = {0, 3, MOST};
    start(MPI_THREAD_FUNNELED);
    out = space[0] + MAX_RANKS * MOST;
    in = space[1] + MAX_RANKS * MOST;
    EACH(variant, 2 * FORMS) EACH(l, LENGTH(lengths)) {
        form = variant / 2, in_place = variant % 2, n = lengths[l];
        RUN(Barrier, Ibarrier, WORLD);
        EACH(uneven, 2) {
            rooted(uneven ? 0 : size / 2, uneven);
            allgather(uneven);
#ifdef TENON_MPI
            aliased(uneven);
#endif
        }
        EACH(kind, 3) alltoall(kind);
        reductions();
    }
    return MPI_Finalize();
}
