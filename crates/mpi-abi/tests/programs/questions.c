/* What programs that were built for MPICH ask and pass, beyond the standard. */
#include "test.h"

#define NO_TYPE MPI_DATATYPE_NULL

static void extensions(void) {
#ifndef MPI_ABI_VERSION
    int flag = 1, value;
    MPI_Request request;
    CHECK(MPIX_Query_cuda_support() == 0 && MPIX_Query_hip_support() == 0 && MPIX_Query_ze_support() == 0);
    CHECK(MPIX_GPU_query_support(0, &flag) == MPI_SUCCESS && !flag);
    flag = 1;
    CHECK(MPIX_Comm_test_threadcomm(WORLD, &flag) == MPI_SUCCESS && !flag);
    CHECK(MPIX_Async_get_state(NULL) == NULL);
    MPI_Irecv(&value, 1, MPI_INT, rank, 0, WORLD, &request);
    CHECK(MPIX_Request_is_complete(request) == 0);
    MPI_Ssend(&rank, 1, MPI_INT, rank, 0, WORLD);
    while (!MPIX_Request_is_complete(request)) {}
    CHECK(value == rank);
    MPI_Wait(&request, MPI_STATUS_IGNORE);
#endif
}

static void no_data_needs_no_datatype(void) {
    MPI_Request requests[2];
    MPI_Comm line;
    MPI_Irecv(NULL, 0, NO_TYPE, left, 0, WORLD, &requests[0]);
    MPI_Send(NULL, 0, NO_TYPE, right, 0, WORLD);
    MPI_Ibcast(NULL, 0, NO_TYPE, 0, WORLD, &requests[1]);
    MPI_Waitall(2, requests, MPI_STATUSES_IGNORE);
    MPI_Sendrecv(NULL, 0, NO_TYPE, right, 0, NULL, 0, NO_TYPE, left, 0, WORLD, MPI_STATUS_IGNORE);
    MPI_Bcast(NULL, 0, NO_TYPE, 0, WORLD);
    MPI_Cart_create(WORLD, 1, &size, (int[]){0}, 0, &line);
    MPI_Neighbor_alltoall(NULL, 0, NO_TYPE, NULL, 0, NO_TYPE, line);
    MPI_Neighbor_allgather(NULL, 0, NO_TYPE, NULL, 0, NO_TYPE, line);
    errors_go(MPI_ERRORS_RETURN);
    FAILS(MPI_ERR_TYPE, "null datatype", MPI_Send(&rank, 1, NO_TYPE, right, 0, WORLD));
}

int main(void) {
    start(MPI_THREAD_SINGLE);
    extensions();
    no_data_needs_no_datatype();
    return MPI_Finalize();
}
