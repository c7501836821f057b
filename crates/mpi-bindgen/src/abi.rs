//! The two ABIs, and their table of types and constants.

/// A binary interface of MPI in C.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Abi {
    /// That of MPICH, MVAPICH and Intel MPI.
    Mpich,
    /// That of the MPI 5 standard.
    Standard,
}

/// What MPI 3 removed, and the MPICH ABI keeps.
const REMOVED: [&str; 11] = [
    "MPI_Address",
    "MPI_Errhandler_create",
    "MPI_Errhandler_get",
    "MPI_Errhandler_set",
    "MPI_Handler_function",
    "MPI_Type_extent",
    "MPI_Type_hindexed",
    "MPI_Type_hvector",
    "MPI_Type_lb",
    "MPI_Type_struct",
    "MPI_Type_ub",
];

impl Abi {
    /// Both.
    pub const ALL: [Self; 2] = [Self::Mpich, Self::Standard];

    /// The name under which programs load the library.
    pub const fn soname(self) -> &'static str {
        match self {
            Self::Mpich => "libmpi.so.12",
            Self::Standard => "libmpi_abi.so.1",
        }
    }

    /// The name of the header. `mpi.h` stands for the other one where `MPI_ABI` is defined.
    pub fn header_name(self) -> &'static str {
        self.choose("mpi.h", "mpi_abi.h")
    }

    pub(crate) fn choose<T>(self, mpich: T, standard: T) -> T {
        match self {
            Self::Mpich => mpich,
            Self::Standard => standard,
        }
    }

    /// Whether a function or callback of the table is part of this ABI.
    pub(crate) fn has(self, function: &str) -> bool {
        // The standard ABI leaves Fortran's types out, and converts handles to `int` instead.
        let converts = ["_c2f", "_f2c", "_f082", "_f2f08"]
            .iter()
            .any(|part| function.contains(part));
        let standard = function.starts_with("MPI_") && !converts && !REMOVED.contains(&function);
        self.choose(true, standard)
    }
}

/// A C type and its constants.
pub(crate) struct Type {
    pub(crate) name: &'static str,
    pub(crate) definition: Definition,
    pub(crate) constants: Vec<Constant>,
    /// Whether the header has it.
    pub(crate) public: bool,
}

pub(crate) enum Definition {
    /// Another name for this C integer type.
    Integer(&'static str),
    /// An opaque value, held in this C type.
    Handle(&'static str),
    Elsewhere,
}

pub(crate) struct Constant {
    pub(crate) name: &'static str,
    pub(crate) value: &'static str,
    /// Whether the header has it.
    pub(crate) public: bool,
}

pub(crate) fn parse(abi: Abi) -> Vec<Type> {
    let mut types = Vec::new();
    for line in crate::entries(include_str!("../api/constants.txt")) {
        add(&mut types, abi, line).unwrap_or_else(|| panic!("malformed line in the ABI: {line}"));
    }
    types
}

fn add(types: &mut Vec<Type>, abi: Abi, line: &'static str) -> Option<()> {
    let column = |columns: &'static str, separator| {
        let (mpich, standard) = columns.trim().split_once(separator)?;
        let text = abi.choose(mpich, standard).trim();
        Some((text.trim_matches(['(', ')']), !text.starts_with('(')))
    };
    let (first, rest) = line.trim_start().split_once(' ')?;
    let (name, definition, public) = match (first, rest.split_once(" = ")) {
        ("type" | "handle", Some((name, columns))) => {
            let (c, public) = column(columns, '|')?;
            match first {
                "type" => (name, Definition::Integer(c), public),
                _ => (name, Definition::Handle(c), public),
            }
        }
        ("constants", None) => (rest, Definition::Elsewhere, true),
        (name, None) if line.starts_with(' ') => {
            let (value, public) = column(rest, ' ')?;
            let constant = Constant {
                name,
                value,
                public,
            };
            let constants = &mut types.last_mut()?.constants;
            constants.extend((value != "-").then_some(constant));
            return Some(());
        }
        _ => return None,
    };
    types.push(Type {
        name,
        definition,
        constants: Vec::new(),
        public,
    });
    Some(())
}
