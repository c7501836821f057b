/* Linked into a program, this closes its standard input and output, and checks at finalize that
 * nothing has taken their numbers: neither we nor libibverbs. */

#include <err.h>
#include <fcntl.h>
#include <mpi.h>
#include <unistd.h>

int MPI_Init(int *argc, char ***argv)
{
    close(0);
    close(1);
    return PMPI_Init(argc, argv);
}

int MPI_Finalize(void)
{
    for (int fd = 0; fd < 2; fd++)
        if (fcntl(fd, F_GETFD) != -1)
            errx(1, "descriptor %d is in use", fd);
    return PMPI_Finalize();
}
