/* What the library says of its ABI, and what differs between the two. */
#include "test.h"

static int has(MPI_Info info, const char *key, const char *expected) {
    char value[16];
    int room = sizeof value, found;
    MPI_Info_get_string(info, key, &room, value, &found);
    return found && !strcmp(value, expected);
}

static void version(void) {
    int major, minor;
    MPI_Info info;
    MPI_Abi_get_version(&major, &minor);
    MPI_Abi_get_info(&info);
#ifdef MPI_ABI_VERSION
    CHECK(major == MPI_ABI_VERSION && minor == MPI_ABI_SUBVERSION);
#else
    CHECK(major == -1 && minor == -1);
#endif
    CHECK(has(info, "mpi_aint_size", "8") && has(info, "mpi_count_size", "8"));
    CHECK(has(info, "mpi_offset_size", "8"));
    MPI_Info_free(&info);
}

static void fortran(void) {
    MPI_Info info;
    MPI_Abi_get_fortran_info(&info);
    CHECK(has(info, "mpi_integer_size", "4") && has(info, "mpi_real8_supported", "true"));
    FAILS(MPI_ERR_ABI, "already set", MPI_Abi_set_fortran_info(info));
    MPI_Info_free(&info);

    short yes[2] = {-1, -1}, no = -1;
    int is_set;
    MPI_Abi_get_fortran_booleans(sizeof no, yes, &no, &is_set);
    CHECK(is_set && yes[0] == 1 && yes[1] == -1 && no == 0);
    FAILS(MPI_ERR_ARG, "no LOGICAL", MPI_Abi_get_fortran_booleans(3, yes, &no, &is_set));
    FAILS(MPI_ERR_ABI, "already set", MPI_Abi_set_fortran_booleans(sizeof no, yes, &no));
}

static void keep(void *in, void *inout, int *count, MPI_Datatype *type) {
    (void)in, (void)inout, (void)count, (void)type;
}

/* A handle survives the trip through an integer, and is refused as one of another kind. */
static void integers(void) {
    MPI_Comm comm;
    MPI_Group group;
    MPI_Op op;
    int n;
    MPI_Comm_dup(WORLD, &comm);
    MPI_Comm_group(comm, &group);
    MPI_Op_create(keep, 1, &op);
    CHECK(MPI_Comm_fromint(MPI_Comm_toint(comm)) == comm);
#ifndef MPI_ABI_VERSION
    CHECK(MPI_Comm_f2c(MPI_Comm_c2f(comm)) == comm);
#endif
    CHECK(MPI_Comm_fromint(MPI_Comm_toint(WORLD)) == WORLD);
    CHECK(MPI_Type_fromint(MPI_Type_toint(MPI_FLOAT_INT)) == MPI_FLOAT_INT);
    CHECK(MPI_File_fromint(MPI_File_toint(MPI_FILE_NULL)) == MPI_FILE_NULL);
    FAILS(MPI_ERR_COMM, "`comm`", MPI_Comm_size(MPI_Comm_fromint(MPI_Group_toint(group)), &n));
    FAILS(MPI_ERR_COMM, "`comm`", MPI_Comm_size(MPI_Comm_fromint(MPI_Type_toint(MPI_CHAR)), &n));
    FAILS(MPI_ERR_TYPE, "`datatype`", MPI_Type_size(MPI_Type_fromint(MPI_Op_toint(op)), &n));
    MPI_Op_free(&op);
    MPI_Group_free(&group);
    MPI_Comm_free(&comm);
}

static void predefined_callbacks(void) {
    MPI_Comm copy;
    int copied, dropped, found, *value;
    MPI_Comm_create_keyval(MPI_COMM_DUP_FN, MPI_COMM_NULL_DELETE_FN, &copied, NULL);
    MPI_Comm_create_keyval(MPI_COMM_NULL_COPY_FN, MPI_COMM_NULL_DELETE_FN, &dropped, NULL);
    MPI_Comm_set_attr(WORLD, copied, &rank);
    MPI_Comm_set_attr(WORLD, dropped, &rank);
    MPI_Comm_dup(WORLD, &copy);
    MPI_Comm_get_attr(copy, copied, &value, &found);
    CHECK(found && value == &rank);
    MPI_Comm_get_attr(copy, dropped, &value, &found);
    CHECK(!found);
    MPI_Comm_free(&copy);
}

int main(void) {
    start(MPI_THREAD_SERIALIZED);
    errors_go(MPI_ERRORS_RETURN);
    version();
    fortran();
    integers();
    predefined_callbacks();
    return MPI_Finalize();
}
