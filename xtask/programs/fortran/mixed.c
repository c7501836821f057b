/* The C half of mixed.f90. */
#include <assert.h>
#include <mpi.h>
#include <string.h>

#define IS(text, expected) (strcmp(text, expected) == 0)

void start_in_c_(void) { MPI_Init(NULL, NULL); }

void statuses_in_c_(MPI_Fint *status, MPI_Fint *ignore, MPI_Fint *ignore_all) {
    MPI_Status converted;
    int count;
    MPI_Status_f2c(status, &converted);
    MPI_Get_count(&converted, MPI_INT, &count);
    assert(converted.MPI_TAG == 8 && count == 1);
    assert(ignore == MPI_F_STATUS_IGNORE && ignore_all == MPI_F_STATUSES_IGNORE);
}

void attributes_in_c_(MPI_Fint *comm, MPI_Fint *key, MPI_Fint *result) {
    MPI_Comm copy;
    MPI_Aint *value;
    int flag;
    MPI_Comm_dup(MPI_Comm_f2c(*comm), &copy);
    MPI_Comm_get_attr(copy, *key, &value, &flag);
    assert(flag && *value == -42);
    MPI_Comm_set_attr(copy, *key, (void *)4096);
    *result = MPI_Comm_c2f(copy);
}

/* These take the library's place, as a profiler's would. Their codes show that they ran. */

int MPI_Comm_spawn(const char *command, char **argv, int maxprocs, MPI_Info info, int root,
                   MPI_Comm comm, MPI_Comm *intercomm, int *errcodes) {
    assert(IS(command, "one"));
    if (argv == MPI_ARGV_NULL && errcodes == MPI_ERRCODES_IGNORE) return 2;
    return IS(argv[0], "a b") && IS(argv[1], "c") && !argv[2];
}

int MPI_Comm_spawn_multiple(int count, char **commands, char ***argvs, const int *maxprocs,
                            const MPI_Info *info, int root, MPI_Comm comm, MPI_Comm *intercomm,
                            int *errcodes) {
    assert(count == 2 && IS(commands[0], "one") && IS(commands[1], "two"));
    if (argvs == MPI_ARGVS_NULL) return 2;
    char **one = argvs[0], **two = argvs[1];
    return IS(one[0], "a") && IS(one[1], "b") && !one[2] && IS(two[0], "c") && !two[1];
}

int MPI_Register_datarep(const char *name, MPI_Datarep_conversion_function *read,
                         MPI_Datarep_conversion_function *write,
                         MPI_Datarep_extent_function *extent, void *state) {
    int user, file = 1000;
    MPI_Aint bytes;
    assert(read(&user, MPI_INTEGER, 200, &file, 30, state) == MPI_SUCCESS);
    assert(extent(MPI_REAL, &bytes, state) == MPI_ERR_TYPE);
    return IS(name, "mine") && write == MPI_CONVERSION_FN_NULL && user == 1235 && bytes == 5;
}
