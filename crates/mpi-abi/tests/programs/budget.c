/* A send that only the receiver's budget holds up says so, and goes on once the receiver does.
 *
 * run: ranks=2 transports=shm,tcp TENON_BUDGET=64K */
#include "test.h"

#include <unistd.h>

enum { COUNT = 1000 };

static int names_the_setting(const char *path) {
    char text[1024] = "";
    FILE *log = fopen(path, "r");
    CHECK(log && fread(text, 1, sizeof text - 1, log) < sizeof text);
    fclose(log);
    return strstr(text, "TENON_BUDGET") != NULL;
}

int main(void) {
    char path[] = "/tmp/tenon-budget-XXXXXX";
    int message[64] = {0}, flag, error_stream = dup(2);
    start(MPI_THREAD_SINGLE);
    if (rank == 1) CHECK(dup2(mkstemp(path), 2) == 2);
    MPI_Bcast(path, sizeof path, MPI_CHAR, 1, WORLD);
    if (rank == 1) {
        for (; *message < COUNT; ++*message) MPI_Send(message, LENGTH(message), MPI_INT, 0, 0, WORLD);
        dup2(error_stream, 2);
    } else {
        while (!names_the_setting(path)) MPI_Iprobe(1, 1, WORLD, &flag, MPI_STATUS_IGNORE), usleep(10000);
        unlink(path);
        EACH(i, COUNT) {
            MPI_Recv(message, LENGTH(message), MPI_INT, 1, 0, WORLD, MPI_STATUS_IGNORE);
            CHECK(*message == i);
        }
    }
    return MPI_Finalize();
}
