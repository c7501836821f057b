program hello
  use mpi
  implicit none
  character(len=MPI_MAX_LIBRARY_VERSION_STRING) :: library
  integer :: rank, ranks, length, error

  call MPI_Init(error)
  call MPI_Comm_rank(MPI_COMM_WORLD, rank, error)
  call MPI_Comm_size(MPI_COMM_WORLD, ranks, error)
  call MPI_Get_library_version(library, length, error)
  print '(a, i0, a, i0, 2a)', 'rank ', rank, ' of ', ranks, ' on ', library(:length)
  call MPI_Finalize(error)
end program
