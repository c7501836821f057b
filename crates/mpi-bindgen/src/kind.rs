//! What a parameter means, apart from how an ABI or a language spells it.

/// Kinds that are not simply a type of the ABI: name, C type, and C type in a large-count function.
const KINDS: &[(&str, &str, &str)] = &[
    ("int", "int", "int"),
    ("double", "double", "double"),
    ("char", "char", "char"),
    ("void", "void", "void"),
    // Numbers of elements, displacements in elements, and distances in bytes.
    ("count", "int", "MPI_Count"),
    ("displ", "int", "MPI_Aint"),
    ("extent", "MPI_Aint", "MPI_Count"),
    // A count that is wide in every function.
    ("large", "MPI_Count", "MPI_Count"),
    // Message data, which a count and a datatype describe.
    ("buffer", "void", "void"),
    // An address that MPI keeps or hands on, but does not read through.
    ("pointer", "void *", "void *"),
    // The argument of an asynchronous task of MPICH's.
    ("async_thing", "MPIX_Async_thing", "MPIX_Async_thing"),
    ("string", "char", "char"),
    ("argv", "char **", "char **"),
    ("argvs", "char ***", "char ***"),
    // A first rank, a last rank and a stride.
    ("range", "int[3]", "int[3]"),
    // The weight of a graph's edge; an array of them may be MPI_UNWEIGHTED.
    ("weight", "int", "int"),
    ("user_function", "MPI_User_function", "MPI_User_function_c"),
    (
        "datarep_conversion_function",
        "MPI_Datarep_conversion_function",
        "MPI_Datarep_conversion_function_c",
    ),
];

#[derive(Clone, Copy)]
pub(crate) struct Kind {
    pub(crate) name: &'static str,
    pub(crate) large: bool,
}

impl Kind {
    pub(crate) fn new(name: &'static str) -> Self {
        Self { name, large: false }
    }

    pub(crate) fn has_large_form(self) -> bool {
        KINDS
            .iter()
            .any(|&(name, small, large)| name == self.name && small != large)
    }

    pub(crate) fn is_callback(self) -> bool {
        self.name.ends_with("_function")
    }

    /// Whether C takes even an input of this kind by address.
    pub(crate) fn is_indirect(self) -> bool {
        matches!(self.name, "buffer" | "string" | "status" | "f08_status")
    }

    pub(crate) fn c_type(self) -> String {
        match KINDS.iter().find(|(name, ..)| *name == self.name) {
            Some((_, small, large)) => if self.large { large } else { small }.to_string(),
            None => format!("MPI_{}{}", self.name[..1].to_uppercase(), &self.name[1..]),
        }
    }
}
