/* Tenon's MPI, with the standard ABI of MPI 5. Generated from the tables in mpi-bindgen. */
#ifndef MPI_H_ABI
#define MPI_H_ABI

#include <stdint.h>

#ifdef __cplusplus
extern "C" {
#endif

#define TENON_MPI 1

@TYPES@
typedef struct {
    int MPI_SOURCE;
    int MPI_TAG;
    int MPI_ERROR;
    int MPI_internal[5];
} MPI_Status;

@CALLBACKS@
#define MPI_UNWEIGHTED ((int *)10)
#define MPI_WEIGHTS_EMPTY ((int *)11)

@FUNCTIONS@
#ifdef __cplusplus
}
#endif

#endif
