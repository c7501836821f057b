/* Some of mpi4py's test modules try these two functions to learn whether the MPI has sessions and
   files, and take only mpi4py's private code for "no". Preloaded, this file gives that code where
   Tenon gives MPI_ERR_UNSUPPORTED_OPERATION, so that the other tests of those modules can run. */

enum { NOT_IMPLEMENTED = -1431655766 };

int MPI_Session_init(void) { return NOT_IMPLEMENTED; }

int MPI_File_open(void) { return NOT_IMPLEMENTED; }
