//! Writes the Fortran interface of the MPICH ABI: `mpif.h`, the module `mpi`, and the C source of
//! `libmpifort`, whose procedures convert their arguments and call `libmpi`.

mod constants;
mod library;
mod module;
mod procedure;

/// The predefined callbacks, and the function in `library.c` that each is.
const CALLBACKS: &[(&str, &str)] = &[
    ("MPI_DUP_FN", "copy_integer"),
    ("MPI_NULL_COPY_FN", "copy_nothing"),
    ("MPI_NULL_DELETE_FN", "delete_nothing"),
    ("MPI_COMM_DUP_FN", "copy_address"),
    ("MPI_COMM_NULL_COPY_FN", "copy_nothing"),
    ("MPI_COMM_NULL_DELETE_FN", "delete_nothing"),
    ("MPI_TYPE_DUP_FN", "copy_address"),
    ("MPI_TYPE_NULL_COPY_FN", "copy_nothing"),
    ("MPI_TYPE_NULL_DELETE_FN", "delete_nothing"),
    ("MPI_WIN_DUP_FN", "copy_address"),
    ("MPI_WIN_NULL_COPY_FN", "copy_nothing"),
    ("MPI_WIN_NULL_DELETE_FN", "delete_nothing"),
    ("MPI_CONVERSION_FN_NULL", "do_nothing"),
];

/// The types that `MPI_SIZEOF` takes: the end of the specific procedure's name, type and size.
const SIZES: &[(&str, &str, usize)] = &[
    ("ch1", "CHARACTER(LEN=*)", 1),
    ("l4", "LOGICAL(KIND=4)", 4),
    ("i1", "INTEGER(KIND=1)", 1),
    ("i2", "INTEGER(KIND=2)", 2),
    ("i4", "INTEGER(KIND=4)", 4),
    ("i8", "INTEGER(KIND=8)", 8),
    ("r4", "REAL(KIND=4)", 4),
    ("r8", "REAL(KIND=8)", 8),
    ("r16", "REAL(KIND=16)", 16),
    ("cx8", "COMPLEX(KIND=4)", 8),
    ("cx16", "COMPLEX(KIND=8)", 16),
    ("cx32", "COMPLEX(KIND=16)", 32),
];
