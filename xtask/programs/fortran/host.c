/* Loads the builds of `extension.F90` in DIRECTORY as Python would, so that none sees another. */
#include <dlfcn.h>
#include <mpi.h>
#include <stdio.h>

int main(void) {
    const char *paths[] = {DIRECTORY "/MODULE.so", DIRECTORY "/second_MODULE.so", DIRECTORY "/HEADER.so",
                           DIRECTORY "/second_HEADER.so", DIRECTORY "/MODULE.so"};
    int rank;
    MPI_Init(NULL, NULL);
    MPI_Comm_rank(MPI_COMM_WORLD, &rank);
    for (size_t i = 0; i < sizeof paths / sizeof *paths; i++) {
        void *extension = dlopen(paths[i], RTLD_NOW | RTLD_LOCAL);
        if (!extension) return fprintf(stderr, "%s\n", dlerror()), 1;
        ((void (*)(void))dlsym(extension, "run"))();
    }
    if (rank == 0) puts("passed");
    return MPI_Finalize();
}
