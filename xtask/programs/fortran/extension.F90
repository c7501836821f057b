! A library such as Python loads. `host.c` runs several, each of which may have its own sentinels.
subroutine run() bind(C)
#ifdef MODULE
  use mpi
  implicit none
#else
  implicit none
  include 'mpif.h'
#endif
  integer :: ierror, size, rank, total, datatype, graph, requests(2), none(1), edges_in, edges_out, length
  integer, save :: static
  integer, volatile :: far
  integer(kind=MPI_ADDRESS_KIND) :: address(1)
  logical :: weighted

  call mpi_comm_size(MPI_COMM_WORLD, size, ierror)
  call mpi_comm_rank(MPI_COMM_WORLD, rank, ierror)
  total = 1
  call mpi_allreduce(MPI_IN_PLACE, total, 1, MPI_INTEGER, MPI_SUM, MPI_COMM_WORLD, ierror)
  if (total /= size) error stop 'MPI_IN_PLACE'
  static = 2
  call mpi_allreduce(static, total, 1, MPI_INTEGER, MPI_SUM, MPI_COMM_WORLD, ierror)
  if (total /= 2 * size) error stop 'a variable beside the sentinels'

  far = rank + 7
  call mpi_get_address(far, address(1), ierror)
  call mpi_type_create_hindexed(1, [1], address, MPI_INTEGER, datatype, ierror)
  call mpi_type_commit(datatype, ierror)
  call mpi_bcast(MPI_BOTTOM, 1, datatype, 0, MPI_COMM_WORLD, ierror)
  if (far /= 7) error stop 'MPI_BOTTOM'

  call mpi_buffer_attach(MPI_BUFFER_AUTOMATIC, 0, ierror)
  call mpi_bsend(rank, 1, MPI_INTEGER, rank, 5, MPI_COMM_WORLD, ierror)
  call mpi_recv(total, 1, MPI_INTEGER, rank, 5, MPI_COMM_WORLD, MPI_STATUS_IGNORE, ierror)
  if (any(MPI_STATUS_IGNORE /= 0)) error stop 'MPI_STATUS_IGNORE'
  call mpi_buffer_detach(address, length, ierror)

  call mpi_irecv(total, 1, MPI_INTEGER, rank, 5, MPI_COMM_WORLD, requests(1), ierror)
  call mpi_isend(rank, 1, MPI_INTEGER, rank, 5, MPI_COMM_WORLD, requests(2), ierror)
  call mpi_waitall(2, requests, MPI_STATUSES_IGNORE, ierror)
  if (any(MPI_STATUSES_IGNORE /= 0)) error stop 'MPI_STATUSES_IGNORE'

  call mpi_dist_graph_create_adjacent(MPI_COMM_WORLD, 0, none, MPI_UNWEIGHTED, 0, none, MPI_UNWEIGHTED, &
                                      MPI_INFO_NULL, .false., graph, ierror)
  call mpi_dist_graph_neighbors_count(graph, edges_in, edges_out, weighted, ierror)
  if (weighted) error stop 'MPI_UNWEIGHTED'
end subroutine
