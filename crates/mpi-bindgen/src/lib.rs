#![doc = include_str!("../README.md")]
#![forbid(unsafe_code)]

mod abi;
mod c;
mod fortran;
mod function;
mod kind;
mod rust;
mod status_page;

pub use abi::Abi;
use abi::Type;
use function::Table;

macro_rules! chapters {
    ($($name:literal)+) => {
        concat!($(include_str!(concat!("../api/functions/", $name, ".txt"))),+)
    };
}

const FUNCTIONS: &str = chapters!(
    "callbacks" "environment" "p2p" "requests" "collectives" "reductions" "groups" "communicators" "attributes"
    "topologies" "errors" "info" "conversions" "datatypes" "windows" "partitioned" "sessions" "files"
    "tools" "extensions"
);

/// The function table, together with one ABI's types and constants.
pub struct Api {
    table: Table,
    types: Vec<Type>,
    abi: Abi,
}

impl Api {
    /// The API with one ABI.
    ///
    /// # Panics
    ///
    /// If a table in this crate is malformed, naming the line.
    pub fn new(abi: Abi) -> Self {
        Self {
            table: Table::parse(FUNCTIONS),
            types: abi::parse(abi),
            abi,
        }
    }

    /// The API with the MPICH ABI, which has every function of the table.
    pub fn mpich() -> Self {
        Self::new(Abi::Mpich)
    }
}

/// A table's lines without comments and blank lines.
fn entries(table: &str) -> impl Iterator<Item = &str> {
    let lines = table.lines().filter_map(|line| line.split('#').next());
    lines.map(str::trim_end).filter(|line| !line.is_empty())
}

/// Joins the items as a list of parameters or arguments.
fn comma_separated(items: impl IntoIterator<Item = String>) -> String {
    items.into_iter().collect::<Vec<_>>().join(", ")
}
