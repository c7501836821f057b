#include "test.h"

static int topology_of(MPI_Comm comm) {
    int kind;
    MPI_Topo_test(comm, &kind);
    return kind;
}

static void grid(void) {
    int dims[2] = {0, 0}, periods[2] = {1, 0}, coords[2], lengths[2], wraps[2], found, sides[4];
    MPI_Comm comm, row;
    MPI_Dims_create(size, 2, dims);
    CHECK(dims[0] * dims[1] == size && dims[0] >= dims[1]);
    MPI_Cart_create(WORLD, 2, dims, periods, 0, &comm);
    MPI_Cart_get(comm, 2, lengths, wraps, coords);
    CHECK(topology_of(comm) == MPI_CART && lengths[0] == dims[0] && wraps[0] && !wraps[1]);
    CHECK(coords[0] == rank / dims[1] && coords[1] == rank % dims[1]);
    coords[0] -= dims[0];
    MPI_Cart_rank(comm, coords, &found);
    CHECK(found == rank);
    EACH(axis, 2) MPI_Cart_shift(comm, axis, 1, &sides[2 * axis], &sides[2 * axis + 1]);
    CHECK(sides[1] == (rank + dims[1]) % size && sides[2] == (coords[1] ? rank - 1 : MPI_PROC_NULL));

    /* What a rank sends one way arrives from the other. */
    int out[4], in[4] = {-1, -1, -1, -1};
    EACH(i, 4) out[i] = 4 * rank + i;
    MPI_Neighbor_alltoall(out, 1, MPI_INT, in, 1, MPI_INT, comm);
    EACH(i, 4) CHECK(in[i] == (sides[i] == MPI_PROC_NULL ? -1 : 4 * sides[i] + (i ^ 1)));

    MPI_Cart_sub(comm, (int[]){0, 1}, &row);
    MPI_Cartdim_get(row, &found);
    CHECK(found == 1);
    MPI_Comm_rank(row, &found);
    CHECK(found == coords[1]);
}

static void graph(void) {
    int index[MAX_RANKS], edges[2 * MAX_RANKS], back[2 * MAX_RANKS], nodes, count, in[2];
    MPI_Comm comm;
    MPI_Request request;
    EACH(r, size) index[r] = 2 * r + 2, edges[2 * r] = (r + size - 1) % size, edges[2 * r + 1] = (r + 1) % size;
    MPI_Graph_create(WORLD, size, index, edges, 0, &comm);
    MPI_Graphdims_get(comm, &nodes, &count);
    MPI_Graph_get(comm, nodes, count, index, back);
    CHECK(topology_of(comm) == MPI_GRAPH && count == 2 * size && !memcmp(back, edges, count * sizeof *back));
    MPI_Graph_neighbors_count(comm, rank, &count);
    MPI_Graph_neighbors(comm, rank, count, back);
    CHECK(count == 2 && back[0] == left && back[1] == right);
    MPI_Ineighbor_allgather(&rank, 1, MPI_INT, in, 1, MPI_INT, comm, &request);
    MPI_Wait(&request, MPI_STATUS_IGNORE);
    CHECK(in[0] == left && in[1] == right);
}

static void directed_ring(int weighted) {
    int five = 5, one = 1, zero = 0, from, to, weights[2] = {0, 0}, in, out, flag, got[2];
    const int *given = weighted ? &five : MPI_UNWEIGHTED;
    MPI_Comm comm;
    MPI_Dist_graph_create_adjacent(WORLD, 1, &left, given, 1, &right, given, MPI_INFO_NULL, 0, &comm);
    MPI_Dist_graph_neighbors_count(comm, &in, &out, &flag);
    CHECK(topology_of(comm) == MPI_DIST_GRAPH && in == 1 && out == 1 && flag == weighted);
    MPI_Dist_graph_neighbors(comm, 1, &from, &weights[0], 1, &to, &weights[1]);
    CHECK(from == left && to == right && weights[1] == 5 * weighted);
    MPI_Neighbor_allgatherv(&rank, 1, MPI_INT, got, &one, &one, MPI_INT, comm);
    MPI_Neighbor_alltoallv(&right, &one, &zero, MPI_INT, got, &one, &zero, MPI_INT, comm);
    CHECK(got[1] == left && got[0] == rank);
}

/* Rank 0 names every edge of the ring, and each rank a loop of its own. */
static void named_by_others(void) {
    int sources[MAX_RANKS + 1], degrees[MAX_RANKS + 1], to[MAX_RANKS + 1], weights[MAX_RANKS + 1], n = 0;
    int from[2], onward[2], in_weights[2], out_weights[2], in, out, weighted;
    MPI_Comm comm;
    if (!rank) EACH(r, size) sources[n] = r, degrees[n] = 1, to[n] = (r + 1) % size, weights[n++] = 10 + r;
    sources[n] = to[n] = rank, degrees[n] = 1, weights[n++] = 1;
    MPI_Dist_graph_create(WORLD, n, sources, degrees, to, weights, MPI_INFO_NULL, 0, &comm);
    MPI_Dist_graph_neighbors_count(comm, &in, &out, &weighted);
    CHECK(in == 2 && out == 2 && weighted);
    MPI_Dist_graph_neighbors(comm, 2, from, in_weights, 2, onward, out_weights);
    EACH(i, 2) {
        CHECK(from[i] == (in_weights[i] == 1 ? rank : left) && onward[i] == (out_weights[i] == 1 ? rank : right));
    }
    CHECK(in_weights[0] + in_weights[1] == 11 + left && out_weights[0] + out_weights[1] == 11 + rank);
}

static void maps(void) {
    int in_grid, in_graph;
    MPI_Cart_map(WORLD, 1, (int[]){1}, (int[]){0}, &in_grid);
    MPI_Graph_map(WORLD, 1, (int[]){1}, (int[]){0}, &in_graph);
    CHECK(in_grid == (rank ? MPI_UNDEFINED : 0) && in_graph == in_grid);
}

int main(void) {
    start(MPI_THREAD_SINGLE);
    CHECK(topology_of(WORLD) == MPI_UNDEFINED);
    grid();
    graph();
    EACH(weighted, 2) directed_ring(weighted);
    named_by_others();
    maps();
    return MPI_Finalize();
}
