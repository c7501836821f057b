! Shares objects with mixed.c, which also shows what some calls pass to C.
program mixed
  implicit none
  include 'mpif.h'
  integer(MPI_ADDRESS_KIND) :: value
  integer :: rank, key, comm, ierr, status(MPI_STATUS_SIZE), codes(2)
  character(len=6) :: arguments(2, 3)
  logical :: flag
  external :: convert, extent

  call start_in_c
  call mpi_comm_rank(MPI_COMM_WORLD, rank, ierr)
  call mpi_sendrecv(rank, 1, MPI_INTEGER, 0, 8, key, 1, MPI_INTEGER, 0, 8, MPI_COMM_SELF, status, ierr)
  call statuses_in_c(status, MPI_STATUS_IGNORE, MPI_STATUSES_IGNORE)

  call mpi_comm_create_keyval(MPI_COMM_DUP_FN, MPI_COMM_NULL_DELETE_FN, key, 0_MPI_ADDRESS_KIND, ierr)
  call mpi_comm_set_attr(MPI_COMM_WORLD, key, -42_MPI_ADDRESS_KIND, ierr)
  call attributes_in_c(MPI_COMM_WORLD, key, comm)
  call mpi_comm_get_attr(comm, key, value, flag, ierr)
  call check(flag .and. value == 4096, 'an attribute from C')
  call mpi_comm_free(comm, ierr)

  call mpi_comm_spawn(' one ', ['a b', ' c ', '   '], 1, MPI_INFO_NULL, 0, MPI_COMM_SELF, comm, codes, ierr)
  call check(ierr == 1, 'arguments of a command')
  call mpi_comm_spawn('one', MPI_ARGV_NULL, 1, MPI_INFO_NULL, 0, MPI_COMM_SELF, comm, &
                      MPI_ERRCODES_IGNORE, ierr)
  call check(ierr == 2, 'no arguments')
  arguments = ' '
  arguments(1, :2) = ['a', 'b']
  arguments(2, 1) = 'c'
  call mpi_comm_spawn_multiple(2, ['one', 'two'], arguments, [1, 1], [MPI_INFO_NULL, MPI_INFO_NULL], &
                               0, MPI_COMM_SELF, comm, codes, ierr)
  call check(ierr == 1, 'arguments of several commands')
  call mpi_comm_spawn_multiple(2, ['one', 'two'], MPI_ARGVS_NULL, [1, 1], [MPI_INFO_NULL, MPI_INFO_NULL], &
                               0, MPI_COMM_SELF, comm, codes, ierr)
  call check(ierr == 2, 'no arguments of several commands')
  call mpi_register_datarep('mine', convert, MPI_CONVERSION_FN_NULL, extent, 5_MPI_ADDRESS_KIND, ierr)
  call check(ierr == 1, 'a data representation')

  call mpi_finalize(ierr)
  if (rank == 0) print '(a)', 'passed'
end program

subroutine convert(userbuf, datatype, count, filebuf, position, state, ierr)
  implicit none
  include 'mpif.h'
  integer :: userbuf, datatype, count, filebuf, ierr
  integer(MPI_OFFSET_KIND) :: position
  integer(MPI_ADDRESS_KIND) :: state
  userbuf = filebuf + count + int(position + state)
  ierr = merge(MPI_SUCCESS, MPI_ERR_TYPE, datatype == MPI_INTEGER)
end subroutine

subroutine extent(datatype, bytes, state, ierr)
  implicit none
  include 'mpif.h'
  integer :: datatype, ierr
  integer(MPI_ADDRESS_KIND) :: bytes, state
  bytes = state
  ierr = merge(MPI_SUCCESS, MPI_ERR_TYPE, datatype == MPI_INTEGER)
end subroutine
