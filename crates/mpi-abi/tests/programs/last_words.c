/* What a stream still buffers reaches its file when the job is ended, even if a thread waits for input.
 *
 * run: ranks=1 -- abort
 * run: ranks=1 -- error
 * run: ranks=1 -- reader */
#include "test.h"

#include <pthread.h>
#include <sys/wait.h>
#include <unistd.h>

static void *read_for_ever(void *stream) { return fgetc(stream), NULL; }

static void block_a_reader(void) {
    int silent[2];
    pthread_t reader;
    CHECK(!pipe(silent) && dup2(silent[0], 0) == 0);
    pthread_create(&reader, NULL, read_for_ever, stdin);
    while (!ftrylockfile(stdin)) funlockfile(stdin), usleep(1000);
}

int main(int argc, char **argv) {
    char words[16] = "";
    int status;
    FILE *file = tmpfile();
    if (fork() == 0) {
        /* The child is a job of its own, which ends without taking this process along. */
        clearenv();
        start(MPI_THREAD_FUNNELED);
        if (MODE("reader")) block_a_reader();
        fputs("last words", file);
        if (MODE("error")) MPI_Send(NULL, 0, MPI_INT, size, 0, WORLD);
        MPI_Abort(WORLD, MPI_ERR_RANK);
    }
    wait(&status);
    start(MPI_THREAD_SINGLE);
    rewind(file);
    CHECK(WIFEXITED(status) && WEXITSTATUS(status) == MPI_ERR_RANK);
    CHECK(fgets(words, sizeof words, file) && !strcmp(words, "last words"));
    return MPI_Finalize();
}
