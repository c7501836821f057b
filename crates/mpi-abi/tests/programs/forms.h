/* Runs a collective in each of its forms. */
#include "test.h"

enum { BLOCKING, NONBLOCKING, PERSISTENT, FORMS };

static int form;
static MPI_Request request;

static inline void complete(void) {
    if (form == PERSISTENT) MPI_Start(&request);
    MPI_Wait(&request, MPI_STATUS_IGNORE);
    if (form == PERSISTENT) MPI_Request_free(&request);
}

#define RUN_AS(Name, Iname, Init, ...)                                          \
    (form == BLOCKING      ? (void)MPI_##Name(__VA_ARGS__)                      \
     : form == NONBLOCKING ? (MPI_##Iname(__VA_ARGS__, &request), complete())   \
                           : (MPI_##Init(__VA_ARGS__, MPI_INFO_NULL, &request), complete()))
#define RUN(Name, Iname, ...) RUN_AS(Name, Iname, Name##_init, __VA_ARGS__)
