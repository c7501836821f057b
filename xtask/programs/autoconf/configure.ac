# Finds the MPI as packages do: with the compiler that the user names, or else with AX_MPI.
AC_INIT([hello], [1])
AC_ARG_WITH([search], [AS_HELP_STRING([--with-search], [look for the wrappers])])
AC_PROG_CC
AC_PROG_CXX
AC_PROG_FC
AS_IF([test "$with_search" = yes], [
  AC_LANG_PUSH([C++])
  AX_MPI([], [AC_MSG_ERROR([no MPI for C++])])
  AC_LANG_POP([C++])
  AC_LANG_PUSH([Fortran])
  AX_MPI([], [AC_MSG_ERROR([no MPI for Fortran])])
  AC_LANG_POP([Fortran])
  AX_MPI([CC=$MPICC LIBS="$MPILIBS $LIBS"], [AC_MSG_ERROR([no MPI for C])])
])
AC_CHECK_HEADER([mpi.h], [], [AC_MSG_ERROR([no mpi.h])])
AC_CHECK_FUNC([MPI_Init], [], [AC_MSG_ERROR([no MPI_Init])])
AC_CHECK_SIZEOF([MPI_Aint], [], [[#include <mpi.h>]])
AS_IF([test "$ac_cv_sizeof_MPI_Aint" != 8], [AC_MSG_ERROR([MPI_Aint has the wrong size])])
AC_CONFIG_FILES([Makefile])
AC_OUTPUT
