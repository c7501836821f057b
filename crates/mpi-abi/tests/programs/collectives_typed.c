/* Collectives on derived datatypes. Senders keep their integers 2 apart, and receivers 3. */
#include "forms.h"

#include <stddef.h>
#include <sys/mman.h>
#include <unistd.h>

enum { N = 3000, GAP = -7, ROOM = 3 * N * MAX_RANKS };

static int out[ROOM], in[ROOM], in_place, n;
static int counts[MAX_RANKS], displs[MAX_RANKS];
/* One integer with the receivers' spacing; a whole block with the senders'. */
static MPI_Datatype spaced, block;

static MPI_Datatype resized(MPI_Datatype type, MPI_Aint extent) {
    MPI_Type_create_resized(type, 0, extent, &type);
    MPI_Type_commit(&type);
    return type;
}

static int value(int from, int to, int i) { return (from * MAX_RANKS + to) * N + i; }

static void clear(void) { EACH(i, 3 * n * size + 3) out[i] = in[i] = GAP; }

static void put(int *buffer, int step, int at, int from, int to) { EACH(i, n) buffer[step * (at + i)] = value(from, to, i); }

static void expect(const int *buffer, int step, int at, int from, int to) {
    EACH(i, n) CHECK(buffer[step * (at + i)] == value(from, to, i) && buffer[step * (at + i) + 1] == GAP);
}

/* The v forms put the blocks in reverse order. */
static int place(int r, int varied) { return varied ? displs[r] : r * n; }

static void rooted(int v) {
    int root = size / 2, here = in_place && rank == root;
    void *own = here ? MPI_IN_PLACE : out;
    clear();
    here ? put(in, 3, place(rank, v), rank, 0) : put(out, 2, 0, rank, 0);
    if (v) RUN(Gatherv, Igatherv, own, 1, block, in, counts, displs, spaced, root, WORLD);
    else RUN(Gather, Igather, own, 1, block, in, n, spaced, root, WORLD);
    if (rank == root) EACH(r, size) expect(in, 3, place(r, v), r, 0);

    EACH(i, 2 * n) out[i] = GAP;
    if (v) RUN(Scatterv, Iscatterv, in, counts, displs, spaced, own, 1, block, root, WORLD);
    else RUN(Scatter, Iscatter, in, n, spaced, own, 1, block, root, WORLD);
    if (!here) expect(out, 2, 0, rank, 0);
}

static void allgather(int v) {
    void *own = in_place ? MPI_IN_PLACE : out;
    clear();
    in_place ? put(in, 3, place(rank, v), rank, 0) : put(out, 2, 0, rank, 0);
    if (v) RUN(Allgatherv, Iallgatherv, own, 1, block, in, counts, displs, spaced, WORLD);
    else RUN(Allgather, Iallgather, own, 1, block, in, n, spaced, WORLD);
    EACH(r, size) expect(in, 3, place(r, v), r, 0);
}

static void alltoall(int kind) {
    int ones[MAX_RANKS], steps[MAX_RANKS], sent_at[MAX_RANKS], received_at[MAX_RANKS];
    MPI_Datatype sent[MAX_RANKS], received[MAX_RANKS];
    void *own = in_place ? MPI_IN_PLACE : out;
    clear();
    EACH(r, size) {
        in_place ? put(in, 3, place(r, kind), rank, r) : put(out, 2, r * n, rank, r);
        ones[r] = 1, steps[r] = r, sent[r] = block, received[r] = spaced;
        sent_at[r] = 2 * r * n * sizeof(int), received_at[r] = 3 * displs[r] * sizeof(int);
    }
    if (kind == 0) RUN(Alltoall, Ialltoall, own, 1, block, in, n, spaced, WORLD);
    if (kind == 1) RUN(Alltoallv, Ialltoallv, own, ones, steps, block, in, counts, displs, spaced, WORLD);
    if (kind == 2) RUN(Alltoallw, Ialltoallw, own, ones, sent_at, sent, in, counts, received_at, received, WORLD);
    EACH(r, size) expect(in, 3, place(r, kind), r, rank);
}

/* `type` at the address of `buffer`, for use with MPI_BOTTOM. */
static MPI_Datatype absolute(void *buffer, int count, MPI_Datatype type) {
    MPI_Aint address;
    MPI_Get_address(buffer, &address);
    MPI_Type_create_hindexed(1, &count, &address, type, &type);
    MPI_Type_commit(&type);
    return type;
}

static void from_the_bottom(void) {
    MPI_Datatype sent = absolute(out, 1, block), received = absolute(in, n, spaced);
    clear();
    put(out, 2, 0, rank, 0);
    RUN(Bcast, Ibcast, MPI_BOTTOM, 1, rank ? received : sent, 0, WORLD);
    if (rank) expect(in, 3, 0, 0, 0);
    RUN(Allgather, Iallgather, MPI_BOTTOM, 1, sent, MPI_BOTTOM, 1, received, WORLD);
    EACH(r, size) expect(in, 3, r * n, r, 0);
}

/* The ends of a line have no neighbour, and those blocks keep their contents. */
static void along_a_line(void) {
    MPI_Comm line;
    MPI_Cart_create(WORLD, 1, &size, (int[]){0}, 0, &line);
    EACH(v, 2) {
        EACH(i, 6 * n) out[i] = in[i] = GAP;
        EACH(side, 2) put(out, 2, side * n, rank, side);
        if (v) RUN(Neighbor_allgatherv, Ineighbor_allgatherv, out, 1, block, in, ((int[]){n, n}), ((int[]){0, n}), spaced, line);
        else RUN(Neighbor_alltoall, Ineighbor_alltoall, out, 1, block, in, n, spaced, line);
        rank ? expect(in, 3, 0, left, !v) : CHECK(in[0] == GAP);
        right ? expect(in, 3, n, right, 0) : CHECK(in[3 * n] == GAP);
    }
    /* So the program may set its boundary there while the exchange runs. */
    MPI_Ineighbor_allgather(out, 1, block, in, n, spaced, line, &request);
    if (!rank) in[0] = 42;
    MPI_Wait(&request, MPI_STATUS_IGNORE);
    if (!rank) CHECK(in[0] == 42);
    MPI_Comm_free(&line);
}

/* Keeps the left operand's first digit and the right one's last, so order shows. */
static void ends(void *left, void *right, int *count, MPI_Datatype *type) {
    int *a = left, *b = right;
    MPI_Aint bound, extent;
    MPI_Type_get_extent(*type, &bound, &extent);
    CHECK(*type == spaced && extent == 3 * sizeof(int));
    EACH(i, *count) b[3 * i] = a[3 * i] / 100 * 100 + b[3 * i] % 100;
}

static const void *operands(int count, int here) {
    clear();
    EACH(i, count) (here ? in : out)[3 * i] = 10000 * i + 101 * (rank + 1);
    return here ? MPI_IN_PLACE : out;
}

static void reductions(MPI_Op op) {
#define EXPECT(ranks, first)                                                                                          \
    EACH(i, n) CHECK(in[3 * i + 1] == GAP && in[3 * i] == (op == MPI_SUM ? (ranks) * (10000 * (first + i)) + 101 * (ranks) * ((ranks) + 1) / 2 \
                                                                         : 10000 * (first + i) + 100 + (ranks)))
    if (op == MPI_SUM && n * size * size > 200000) return; /* It would overflow. */
    RUN(Allreduce, Iallreduce, operands(n, in_place), in, n, spaced, op, WORLD);
    EXPECT(size, 0);
    RUN(Reduce, Ireduce, operands(n, in_place && !rank), in, n, spaced, op, 0, WORLD);
    if (!rank) EXPECT(size, 0);
    RUN(Scan, Iscan, operands(n, in_place), in, n, spaced, op, WORLD);
    EXPECT(rank + 1, 0);
    RUN(Exscan, Iexscan, operands(n, in_place), in, n, spaced, op, WORLD);
    if (rank) EXPECT(rank, 0);
    RUN(Reduce_scatter, Ireduce_scatter, operands(size * n, in_place), in, counts, spaced, op, WORLD);
    EXPECT(size, rank * n);
    RUN(Reduce_scatter_block, Ireduce_scatter_block, operands(size * n, in_place), in, n, spaced, op, WORLD);
    EXPECT(size, rank * n);
}

static void add_downwards(void *left, void *right, int *count, MPI_Datatype *type) {
    EACH(i, *count) ((int *)right)[-2 * i] += ((int *)left)[-2 * i];
}

/* Items that go down in memory, and items without data. */
static void odd_extents(void) {
    MPI_Datatype down = resized(MPI_INT, -2 * (MPI_Aint)sizeof(int)), nothing;
    MPI_Op op;
    int *top = in + 2 * n * size;
    MPI_Op_create(add_downwards, 1, &op);
    MPI_Type_contiguous(0, MPI_INT, &nothing);
    nothing = resized(nothing, sizeof(int));
    clear();
    put(out, 1, 0, rank, 0);
    RUN(Allgatherv, Iallgatherv, out, n, MPI_INT, top, counts, displs, down, WORLD);
    RUN(Allgather, Iallgather, out, 0, MPI_INT, top, n, nothing, WORLD);
    RUN(Allreduce, Iallreduce, MPI_IN_PLACE, top, n, nothing, op, WORLD);
    EACH(r, size) expect(top, -2, displs[r], r, 0);
    RUN(Allreduce, Iallreduce, MPI_IN_PLACE, top, n * size, down, op, WORLD);
    EACH(i, n) CHECK(top[-2 * i] == size * value(size - 1, 0, i) && top[1 - 2 * i] == GAP);
    MPI_Op_free(&op);
}

/* The padding of the last pair is on a page that cannot be touched, and the first one's holds data. */
static void pairs_at_a_guard(void) {
    struct pair { double value; int index, other; } *pairs;
    long page = sysconf(_SC_PAGESIZE);
    char *memory = mmap(NULL, 2 * page, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    CHECK(memory != MAP_FAILED && !mprotect(memory + page, page, PROT_NONE));
    struct pair mine[2] = {{rank, rank, rank}, {-rank, rank, rank}}, result[2];
    size_t bytes = sizeof *pairs + offsetof(struct pair, other);
    void *start = memcpy(memory + page - bytes, mine, bytes);
    MPI_Allreduce(MPI_IN_PLACE, start, 2, MPI_DOUBLE_INT, MPI_MAXLOC, WORLD);
    memcpy(result, start, bytes);
    CHECK(result[0].index == size - 1 && result[0].other == rank && result[1].index == 0);
}

/* Each start reads the buffers afresh, and the ranks start in opposite orders. */
static void restarts(void) {
    MPI_Request requests[2];
    MPI_Datatype type = resized(MPI_INT, 2 * sizeof(int));
    MPI_Comm comm;
    int mine, sum, shared[4] = {0, GAP, 0, GAP};
    MPI_Comm_dup(WORLD, &comm);
    MPI_Allreduce_init(&mine, &sum, 1, MPI_INT, MPI_SUM, comm, MPI_INFO_NULL, &requests[0]);
    MPI_Bcast_init(shared, 2, type, 0, comm, MPI_INFO_NULL, &requests[1]);
    MPI_Type_free(&type);
    EACH(run, 10) {
        mine = run, shared[2] = rank + run;
        MPI_Start(&requests[rank % 2]);
        MPI_Barrier(comm);
        MPI_Start(&requests[1 - rank % 2]);
        MPI_Waitall(2, requests, MPI_STATUSES_IGNORE);
        CHECK(sum == run * size && shared[2] == run && shared[1] == GAP);
    }
    MPI_Comm_free(&comm);
    EACH(i, 2) MPI_Request_free(&requests[i]);
}

/* The callback still asks about a datatype that the program has freed. */
static void outlives_its_type(MPI_Op op) {
    MPI_Datatype handle = spaced;
    MPI_Allreduce_init(operands(1, 0), in, 1, spaced, op, WORLD, MPI_INFO_NULL, &request);
    MPI_Type_free(&handle);
    form = PERSISTENT;
    complete();
    CHECK(in[0] == 100 + size);
}

int main(void) {
    MPI_Op op;
    start(MPI_THREAD_SINGLE);
    MPI_Op_create(ends, 0, &op);
    spaced = resized(MPI_INT, 3 * sizeof(int));
    EACH(large, 2) {
        n = large ? N : 2;
        MPI_Type_vector(n, 1, 2, MPI_INT, &block);
        block = resized(block, 2 * n * sizeof(int));
        EACH(r, size) counts[r] = n, displs[r] = (size - 1 - r) * n;
        EACH(variant, 2 * FORMS) {
            form = variant / 2, in_place = variant % 2;
            EACH(v, 2) rooted(v), allgather(v);
            EACH(kind, 3) alltoall(kind);
            along_a_line();
            reductions(op);
#ifdef TENON_MPI
            reductions(MPI_SUM);
#endif
        }
    }
    EACH(f, FORMS) {
        form = f;
        from_the_bottom();
        odd_extents();
    }
    pairs_at_a_guard();
    restarts();
    outlives_its_type(op);
    return MPI_Finalize();
}
