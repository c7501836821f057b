#define _GNU_SOURCE
#include "test.h"

#include <pthread.h>
#include <sched.h>
#include <unistd.h>

static int barriers;

/* A profiling layer. */
int MPI_Barrier(MPI_Comm comm) {
    barriers++;
    return PMPI_Barrier(comm);
}

static int phase(void) {
    int initialized, finalized;
    MPI_Initialized(&initialized);
    MPI_Finalized(&finalized);
    return initialized + finalized;
}

static void host(void) {
    char name[MPI_MAX_PROCESSOR_NAME], expected[MPI_MAX_PROCESSOR_NAME], *memory;
    int length, level, is_main;
    MPI_Get_processor_name(name, &length);
    gethostname(expected, sizeof expected);
    CHECK(!strcmp(name, expected) && length == (int)strlen(name));
    MPI_Query_thread(&level);
    MPI_Is_thread_main(&is_main);
    CHECK(level == MPI_THREAD_SERIALIZED && is_main);
    double before = MPI_Wtime();
    usleep(2000);
    CHECK(MPI_Wtime() - before >= 0.001 && MPI_Wtick() > 0);

    MPI_Aint first, last;
    MPI_Alloc_mem(1000, MPI_INFO_NULL, &memory);
    memset(memory, 1, 1000);
    MPI_Get_address(memory, &first);
    MPI_Get_address(memory + 999, &last);
    CHECK(MPI_Aint_diff(last, first) == 999 && MPI_Aint_add(first, 999) == last);
    MPI_Free_mem(memory);
    MPI_Type_get_name(MPI_UNSIGNED_LONG, name, &length);
    CHECK(!strcmp(name, "MPI_UNSIGNED_LONG") && MPI_Comm_fromint(MPI_Comm_toint(WORLD)) == WORLD);
}

static void info(void) {
    MPI_Info first, copy;
    char text[MPI_MAX_INFO_KEY + 1];
    int count, flag, room = 3;
    MPI_Info_create(&first);
    MPI_Info_set(first, "gone", "soon");
    MPI_Info_set(first, "colour", "red");
    MPI_Info_set(first, "colour", "green");
    MPI_Info_dup(first, &copy);
    MPI_Info_free(&first);
    MPI_Info_delete(copy, "gone");
    MPI_Info_get_nkeys(copy, &count);
    MPI_Info_get_nthkey(copy, 0, text);
    CHECK(count == 1 && !strcmp(text, "colour") && first == MPI_INFO_NULL);
    MPI_Info_get(copy, "colour", 5, text, &flag);
    CHECK(flag && !strcmp(text, "green"));
    MPI_Info_get_string(copy, "colour", &room, text, &flag);
    CHECK(room == 6 && !strcmp(text, "gr"));
    MPI_Info_get_valuelen(copy, "gone", &count, &flag);
    CHECK(!flag);
    MPI_Info_free(&copy);
}

static int has(MPI_Info info, const char *key, const char *expected) {
    char text[MPI_MAX_INFO_VAL];
    int flag, room = sizeof text;
    MPI_Info_get_string(info, key, &room, text, &flag);
    return flag && !strcmp(text, expected);
}

/* These calls are legal at any time. */
static void without_a_job(void) {
    MPI_Info made;
    int class;
    info();
    MPI_Error_class(MPI_ERR_TAG, &class);
    MPI_Info_create_env(3, (char *[]){"solve", "-n", "5", NULL}, &made);
    CHECK(class == MPI_ERR_TAG && has(made, "command", "solve") && has(made, "argv", "-n 5"));
    MPI_Info_free(&made);
}

static void surroundings(void) {
    char text[16];
    int *number, flag;
    sprintf(text, "%d", size);
    CHECK(has(MPI_INFO_ENV, "maxprocs", text));
    MPI_Comm_get_attr(WORLD, MPI_APPNUM, &number, &flag);
    CHECK(flag && *number == 0);
#ifdef TENON_MPI
    MPI_Info hardware;
    cpu_set_t allowed;
    CHECK(has(MPI_INFO_ENV, "thread_level", "MPI_THREAD_SERIALIZED"));
    sched_getaffinity(0, sizeof allowed, &allowed);
    MPI_Get_hw_resource_info(&hardware);
    CHECK(has(hardware, "linux://cpu", CPU_COUNT(&allowed) == 1 ? "true" : "false"));
    MPI_Info_free(&hardware);
#endif
}

static void tool_sessions(void) {
    MPI_T_pvar_session session, freed;
    MPI_T_pvar_handle handle;
    int count;
    CHECK(MPI_T_pvar_session_create(&session) == MPI_SUCCESS);
    CHECK(MPI_T_pvar_start(session, MPI_T_PVAR_ALL_HANDLES) == MPI_SUCCESS);
    CHECK(MPI_T_pvar_handle_alloc(session, 1 << 30, NULL, &handle, &count) == MPI_T_ERR_INVALID_INDEX);
    freed = session;
    CHECK(MPI_T_pvar_session_free(&session) == MPI_SUCCESS && session == MPI_T_PVAR_SESSION_NULL);
#ifdef TENON_MPI
    CHECK(MPI_T_pvar_stop(freed, MPI_T_PVAR_ALL_HANDLES) == MPI_T_ERR_INVALID_SESSION);
#endif
}

static void tools(void) {
    int provided, count = -1;
    CHECK(MPI_T_cvar_get_num(&count) == MPI_T_ERR_NOT_INITIALIZED);
    MPI_T_init_thread(MPI_THREAD_SINGLE, &provided);
    CHECK(MPI_T_cvar_get_num(&count) == MPI_SUCCESS && count >= 0);
    CHECK(MPI_T_cvar_get_index("no such variable", &count) == MPI_T_ERR_INVALID_NAME);
    tool_sessions();
    CHECK(MPI_T_finalize() == MPI_SUCCESS && MPI_T_finalize() == MPI_T_ERR_NOT_INITIALIZED);
}

static void *use_info(void *unused) {
    EACH(i, 500) info();
    return unused;
}

static void info_needs_no_thread_level(void) {
    pthread_t other;
    CHECK(!pthread_create(&other, NULL, use_info, NULL));
    use_info(NULL);
    pthread_join(other, NULL);
}

static _Atomic int has_failed_enough;

static void *fail_with_info(void *unused) {
    MPI_Info empty;
    MPI_Info_create(&empty);
    EACH(i, 5000) CHECK(MPI_Info_delete(empty, "absent") != MPI_SUCCESS);
    MPI_Info_free(&empty);
    has_failed_enough = 1;
    return unused;
}

static void nor_do_its_errors(void) {
    pthread_t other;
    int size;
    errors_go(MPI_ERRORS_RETURN);
    CHECK(!pthread_create(&other, NULL, fail_with_info, NULL));
    while (!has_failed_enough) MPI_Comm_size(MPI_COMM_SELF, &size);
    pthread_join(other, NULL);
}

int main(void) {
    int version, subversion;
    MPI_Get_version(&version, &subversion);
    CHECK(phase() == 0 && version == MPI_VERSION && subversion == MPI_SUBVERSION);
    tools();
    without_a_job();
    start(MPI_THREAD_SERIALIZED);
    MPI_Barrier(WORLD);
    CHECK(phase() == 1 && barriers == 1);
    host();
    surroundings();
    info_needs_no_thread_level();
    nor_do_its_errors();
    CHECK(MPI_Finalize() == MPI_SUCCESS && phase() == 2);
    without_a_job();
    return 0;
}
