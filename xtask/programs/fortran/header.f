! Each way in which an argument differs from C's, through mpif.h in
! fixed form.
      program header
      implicit none
      include 'mpif.h'
      integer rank, n, ierr
      logical flag
      call mpi_initialized(flag, ierr)
      call check(.not. flag, 'initialized early')
      call mpi_init(ierr)
      call mpi_comm_rank(MPI_COMM_WORLD, rank, ierr)
      call mpi_comm_size(MPI_COMM_WORLD, n, ierr)
      call check(abs(mpi_wtime() - pmpi_wtime()) .lt. 100, 'wtime')
      call mpi_pcontrol(1)
      call buffers(rank, n)
      call indices
      call logicals(rank, n)
      call strings
      call addresses
      call attributes
      call callbacks(rank, n)
      call mpi_finalize(ierr)
      if (rank .eq. 0) print '(a)', 'passed'
      end

      subroutine buffers(rank, n)
      implicit none
      include 'mpif.h'
      integer rank, n, total, got, type, count, ierr, space(100)
      integer status(MPI_STATUS_SIZE)
      integer(kind=MPI_ADDRESS_KIND) address(1)
      double precision x(2)
      volatile got
      total = rank + 1
      call mpi_allreduce(MPI_IN_PLACE, total, 1, MPI_INTEGER, MPI_SUM,
     &     MPI_COMM_WORLD, ierr)
      call check(total .eq. n * (n + 1) / 2, 'in place')

      x = rank
      call mpi_sendrecv_replace(x, 2, MPI_DOUBLE_PRECISION,
     &     mod(rank + 1, n), 7, MPI_ANY_SOURCE, MPI_ANY_TAG,
     &     MPI_COMM_WORLD, status, ierr)
      call mpi_get_count(status, MPI_DOUBLE_PRECISION, count, ierr)
      call check(status(MPI_SOURCE) .eq. mod(rank + n - 1, n) .and.
     &     status(MPI_TAG) .eq. 7 .and. count .eq. 2 .and.
     &     nint(x(2)) .eq. status(MPI_SOURCE), 'status')

      call mpi_get_address(got, address(1), ierr)
      call mpi_type_create_hindexed(1, [1], address, MPI_INTEGER, type,
     &     ierr)
      call mpi_type_commit(type, ierr)
      call mpi_sendrecv(total, 1, MPI_INTEGER, 0, 9, MPI_BOTTOM, 1,
     &     type, 0, 9, MPI_COMM_SELF, MPI_STATUS_IGNORE, ierr)
      call check(got .eq. total, 'bottom')
      call check(all(MPI_STATUS_IGNORE .eq. 0), 'status ignored')
      call mpi_type_free(type, ierr)

      space = 5
      call mpi_buffer_attach(space, 400, ierr)
      call mpi_buffer_detach(got, count, ierr)
      call check(got .eq. total .and. count .eq. 400, 'detach')
      end

      subroutine indices
      implicit none
      include 'mpif.h'
      integer requests(3), which(3), count, got(3), i, comm, ierr
      logical flag
      requests = MPI_REQUEST_NULL
      call mpi_waitany(3, requests, i, MPI_STATUS_IGNORE, ierr)
      call check(i .eq. MPI_UNDEFINED, 'no index')
      call mpi_testsome(3, requests, count, which, MPI_STATUSES_IGNORE,
     &     ierr)
      call check(count .eq. MPI_UNDEFINED, 'no indices')
      do i = 1, 3
         call mpi_irecv(got(i), 1, MPI_INTEGER, 0, i, MPI_COMM_SELF,
     &        requests(i), ierr)
      end do
      call mpi_testany(3, requests, i, flag, MPI_STATUS_IGNORE, ierr)
      call check(.not. flag .and. i .eq. MPI_UNDEFINED, 'none done')
      call mpi_ssend(0, 1, MPI_INTEGER, 0, 1, MPI_COMM_SELF, ierr)
      call mpi_waitany(3, requests, i, MPI_STATUS_IGNORE, ierr)
      call check(i .eq. 1, 'index')
      call mpi_ssend(0, 1, MPI_INTEGER, 0, 3, MPI_COMM_SELF, ierr)
      which = 0
      call mpi_waitsome(3, requests, count, which, MPI_STATUSES_IGNORE,
     &     ierr)
      call check(count .eq. 1 .and. all(which .eq. [3,0,0]), 'indices')
      call mpi_send(0, 1, MPI_INTEGER, 0, 2, MPI_COMM_SELF, ierr)
      call mpi_waitall(3, requests, MPI_STATUSES_IGNORE, ierr)
      call check(all(MPI_STATUSES_IGNORE .eq. 0), 'statuses ignored')
      call mpi_comm_dup(MPI_COMM_SELF, comm, ierr)
      call mpi_comm_set_errhandler(comm, MPI_ERRORS_RETURN, ierr)
      call mpi_irecv(got(1), 0, MPI_INTEGER, 0, 4, comm, requests(2),
     &     ierr)
      call mpi_send(0, 1, MPI_INTEGER, 0, 4, comm, ierr)
      call mpi_waitany(3, requests, i, MPI_STATUS_IGNORE, ierr)
      call check(ierr .ne. MPI_SUCCESS .and. i .eq. 2, 'failed index')
      call mpi_comm_free(comm, ierr)
      end

      subroutine logicals(rank, n)
      implicit none
      include 'mpif.h'
      integer rank, n, comm, dims(2), coords(2), in, out, ierr
      logical periods(2), flag
      call mpi_cart_create(MPI_COMM_WORLD, 2, [n, 1], [.false., .true.],
     &     .false., comm, ierr)
      call mpi_cart_get(comm, 2, dims, periods, coords, ierr)
      call check(all(periods .eqv. [.false., .true.]), 'periods')
      call mpi_comm_free(comm, ierr)
      call mpi_allreduce(rank .eq. 0, flag, 1, MPI_LOGICAL, MPI_LOR,
     &     MPI_COMM_WORLD, ierr)
      call check(flag .eqv. .true., 'or')

      call mpi_dist_graph_create_adjacent(MPI_COMM_SELF, 1, [0],
     &     MPI_UNWEIGHTED, 1, [0], MPI_UNWEIGHTED, MPI_INFO_NULL,
     &     .false., comm, ierr)
      call mpi_dist_graph_neighbors_count(comm, in, out, flag, ierr)
      call check(.not. flag, 'unweighted')
      call mpi_comm_free(comm, ierr)
      call mpi_dist_graph_create_adjacent(MPI_COMM_SELF, 0, [0],
     &     MPI_WEIGHTS_EMPTY, 0, [0], MPI_WEIGHTS_EMPTY, MPI_INFO_NULL,
     &     .false., comm, ierr)
      call mpi_dist_graph_neighbors_count(comm, in, out, flag, ierr)
      call check(flag, 'weights empty')
      call mpi_comm_free(comm, ierr)
      end

      subroutine strings
      implicit none
      include 'mpif.h'
      character(len=MPI_MAX_OBJECT_NAME) name
      character(len=4) short(2)
      integer info, length, ierr
      logical flag
      call mpi_comm_set_name(MPI_COMM_SELF, ' my own  ', ierr)
      name = repeat('x', len(name))
      call mpi_comm_get_name(MPI_COMM_SELF, name, length, ierr)
      call check(name .eq. ' my own' .and. length .eq. 7, 'name')
      short = 'keep'
      call mpi_comm_get_name(MPI_COMM_SELF, short(1), length, ierr)
      call check(all(short .eq. [' my ', 'keep']) .and. length .eq. 4,
     &     'short name')

      call mpi_info_create(info, ierr)
      call mpi_info_set(info, '  key ', ' a value ', ierr)
      call mpi_info_get_nthkey(info, 0, name, ierr)
      call check(name .eq. 'key', 'key')
      call mpi_info_get(info, 'key', huge(0), name, flag, ierr)
      call check(flag .and. name .eq. 'a value', 'value')
      call mpi_info_get(info, 'key', 3, name, flag, ierr)
      call check(flag .and. name .eq. 'a v', 'start of a value')
      call mpi_info_get(info, 'other', 9, name, flag, ierr)
      call check(.not. flag .and. name .eq. 'a v', 'no value')
      length = 0
      call mpi_info_get_string(info, 'key', length, name, flag, ierr)
      call check(length .eq. 7 .and. name .eq. 'a v', 'length alone')
      call mpi_info_get_string(info, 'key', length, name, flag, ierr)
      call check(length .eq. 7 .and. name .eq. 'a value', 'string')
      call mpi_info_get_string(info, 'other', length, name, flag, ierr)
      call check(length .eq. 7 .and. .not. flag, 'no string')
      call mpi_info_free(info, ierr)
      end

! MPI-1's INTEGER addresses. The second element shows a wide write.
      subroutine addresses
      implicit none
      include 'mpif.h'
      integer type, a(2), b(2), x(9), ierr
      a = 77
      b = 77
      call mpi_address(x(1), a, ierr)
      call mpi_address(x(9), b, ierr)
      call check(all(b - a .eq. [32, 0]) .and. a(2) .eq. 77, 'address')
      call mpi_type_struct(2, [1, 1], [-8, 12],
     &     [MPI_INTEGER, MPI_REAL], type, ierr)
      call mpi_type_lb(type, a, ierr)
      call mpi_type_ub(type, b, ierr)
      call check(all([a, b] .eq. [-8, 77, 16, 77]), 'bounds')
      call mpi_type_free(type, ierr)
      call mpi_type_hvector(2, 1, -20, MPI_INTEGER, type, ierr)
      call mpi_type_extent(type, a, ierr)
      call check(all(a .eq. [24, 77]), 'extent')
      call mpi_type_free(type, ierr)
      end

      subroutine attributes
      implicit none
      include 'mpif.h'
      integer(kind=MPI_ADDRESS_KIND) wide, big
      parameter (big = 2_MPI_ADDRESS_KIND**40)
      integer keys(4), comm, narrow(2), i, ierr
      logical flag
      external add_state
      call mpi_comm_get_attr(MPI_COMM_WORLD, MPI_TAG_UB, wide, flag,
     &     ierr)
      call check(flag .and. wide .eq. huge(0), 'tag bound')
      narrow = 77
      call mpi_attr_get(MPI_COMM_WORLD, MPI_HOST, narrow, flag, ierr)
      call check(all(narrow .eq. [MPI_PROC_NULL, 77]), 'host')

      call mpi_comm_create_keyval(add_state, MPI_COMM_NULL_DELETE_FN,
     &     keys(1), big, ierr)
      call mpi_comm_create_keyval(MPI_COMM_DUP_FN,
     &     MPI_COMM_NULL_DELETE_FN, keys(2), big, ierr)
      call mpi_keyval_create(MPI_DUP_FN, MPI_NULL_DELETE_FN, keys(3), 0,
     &     ierr)
      call mpi_keyval_create(MPI_NULL_COPY_FN, MPI_NULL_DELETE_FN,
     &     keys(4), 0, ierr)
      do i = 1, 2
         call mpi_comm_set_attr(MPI_COMM_SELF, keys(i), big + 1, ierr)
         call mpi_attr_put(MPI_COMM_SELF, keys(i + 2), -3, ierr)
      end do
      call mpi_comm_dup(MPI_COMM_SELF, comm, ierr)
      call mpi_comm_get_attr(comm, keys(1), wide, flag, ierr)
      call check(flag .and. wide .eq. 2 * big + 1, 'copy callback')
      call mpi_comm_get_attr(comm, keys(2), wide, flag, ierr)
      call check(flag .and. wide .eq. big + 1, 'wide copy')
      call mpi_comm_get_attr(comm, keys(3), wide, flag, ierr)
      call check(flag .and. wide .eq. -3, 'narrow copy')
      call mpi_attr_get(comm, keys(4), narrow, flag, ierr)
      call check(.not. flag, 'no copy')
      call mpi_comm_free(comm, ierr)
      end

      subroutine add_state(comm, key, state, old, new, flag, ierr)
      implicit none
      include 'mpif.h'
      integer comm, key, ierr
      integer(kind=MPI_ADDRESS_KIND) state, old, new
      logical flag
      new = old + state
      flag = comm .eq. MPI_COMM_SELF .and. key .ne. MPI_KEYVAL_INVALID
      ierr = MPI_SUCCESS
      end

      subroutine callbacks(rank, n)
      implicit none
      include 'mpif.h'
      integer rank, n, op, last, handler, request, code, ierr, raised
      integer status(MPI_STATUS_SIZE)
      integer(kind=MPI_ADDRESS_KIND) state
      volatile state
      common /errors/ raised
      external keep_last, note_error, query, release, cancel
      call mpi_op_create(keep_last, .false., op, ierr)
      call mpi_allreduce(rank, last, 1, MPI_INTEGER, op, MPI_COMM_WORLD,
     &     ierr)
      call check(last .eq. n - 1, 'operation')
      call mpi_op_free(op, ierr)

      call mpi_comm_create_errhandler(note_error, handler, ierr)
      call mpi_comm_set_errhandler(MPI_COMM_WORLD, handler, ierr)
      call mpi_send(0, 1, MPI_INTEGER, n, 0, MPI_COMM_WORLD, code)
      call check(code .eq. raised, 'error handler')
      call mpi_error_class(raised, code, ierr)
      call check(code .eq. MPI_ERR_RANK, 'error class')
      call mpi_errhandler_free(handler, ierr)

      state = 10
      call mpi_grequest_start(query, release, cancel, state, request,
     &     ierr)
      call mpi_cancel(request, ierr)
      call mpi_grequest_complete(request, ierr)
      call mpi_wait(request, status, ierr)
      call check(status(MPI_TAG) .eq. 11 .and. state .eq. 22, 'request')
      end

      subroutine keep_last(in, inout, n, type)
      implicit none
      include 'mpif.h'
      integer n, type, in(n), inout(n)
      call check(type .eq. MPI_INTEGER, 'type of an operation')
      call check(all(in .lt. inout), 'order of an operation')
      end

      subroutine note_error(comm, code)
      implicit none
      include 'mpif.h'
      integer comm, code, raised
      common /errors/ raised
      call check(comm .eq. MPI_COMM_WORLD, 'communicator of an error')
      raised = code
      end

      subroutine cancel(state, complete, ierr)
      implicit none
      include 'mpif.h'
      integer(kind=MPI_ADDRESS_KIND) state
      logical complete
      integer ierr
      if (.not. complete) state = state + 1
      ierr = MPI_SUCCESS
      end

      subroutine query(state, status, ierr)
      implicit none
      include 'mpif.h'
      integer(kind=MPI_ADDRESS_KIND) state
      integer status(MPI_STATUS_SIZE), ierr
      status(MPI_TAG) = int(state)
      call mpi_status_set_cancelled(status, .false., ierr)
      end

      subroutine release(state, ierr)
      implicit none
      include 'mpif.h'
      integer(kind=MPI_ADDRESS_KIND) state
      integer ierr
      state = 2 * state
      ierr = MPI_SUCCESS
      end
