/* What the test programs share. Each exits 0 if all is well. One without `run:` lines, which
 * ../c_programs.rs describes, runs on any number of ranks.
 * What only Tenon promises is under TENON_MPI; the rest holds for any MPI. */
#include <mpi.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#define WORLD MPI_COMM_WORLD
#define LENGTH(array) ((int)(sizeof(array) / sizeof *(array)))
#define EACH(i, n) for (int i = 0; i < (n); i++)
#define MODE(name) (argc > 1 && !strcmp(argv[1], name))
#define CHECK(condition) check(condition, #condition, __FILE__, __LINE__)
/* The call must fail with an error of this class, whose message has these words. */
#define FAILS(class, words, call) CHECK(is_error(call, class, words))

enum { MAX_RANKS = 32 };

static int rank, size, left, right;

static inline void check(int holds, const char *text, const char *file, int line) {
    if (holds) return;
    fprintf(stderr, "%s:%d: rank %d of %d: %s\n", file, line, rank, size, text);
    MPI_Abort(WORLD, 1);
}

static inline int is_error(int code, int kind, const char *words) {
    char message[MPI_MAX_ERROR_STRING];
    int found, length;
    MPI_Error_class(code, &found);
    MPI_Error_string(code, message, &length);
#ifndef TENON_MPI
    words = "";
#endif
    if (found == kind && strstr(message, words)) return 1;
    fprintf(stderr, "class %d: %s\n", found, message);
    return 0;
}

static inline void start(int thread_level) {
    int provided;
    MPI_Init_thread(NULL, NULL, thread_level, &provided);
    MPI_Comm_rank(WORLD, &rank);
    MPI_Comm_size(WORLD, &size);
    CHECK(provided == thread_level && size <= MAX_RANKS);
    left = (rank + size - 1) % size;
    right = (rank + 1) % size;
}

static inline void errors_go(MPI_Errhandler handler) {
    MPI_Comm_set_errhandler(WORLD, handler);
    MPI_Comm_set_errhandler(MPI_COMM_SELF, handler);
}

static inline int count_of(const MPI_Status *status, MPI_Datatype type) {
    int count;
    MPI_Get_count(status, type, &count);
    return count;
}
