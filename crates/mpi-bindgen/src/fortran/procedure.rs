//! The table's functions as Fortran has them, by the rules in `api/fortran/differences.txt`.

use crate::Api;
use crate::function::{Function, Parameter};

pub(super) struct Procedure<'a> {
    pub(super) function: &'a Function,
    /// The C function that does the work.
    pub(super) callee: String,
    /// One for each parameter in C, even those that are absent in Fortran.
    pub(super) arguments: Vec<Argument>,
}

pub(super) struct Argument {
    pub(super) c: Parameter,
    pub(super) name: String,
    /// The table's kind, unless Fortran has its own.
    pub(super) kind: &'static str,
}

struct Difference {
    functions: &'static str,
    parameters: &'static str,
    verb: &'static str,
    object: &'static str,
}

const ABSENT: &str = "absent";

impl Api {
    pub(super) fn procedures(&self) -> Vec<Procedure<'_>> {
        let lines = crate::entries(include_str!("../../api/fortran/differences.txt"));
        let differences: Vec<_> = lines.map(Difference::parse).collect();
        let declared = self.table.functions().filter(|function| function.declared);
        declared
            .filter_map(|function| Procedure::new(function, &differences))
            .collect()
    }
}

impl Difference {
    fn parse(line: &'static str) -> Self {
        match line.split_whitespace().collect::<Vec<_>>()[..] {
            [
                functions,
                parameters,
                verb @ ("is" | "named" | "calls"),
                object,
            ] => Self {
                functions,
                parameters,
                verb,
                object,
            },
            _ => panic!("malformed difference: {line}"),
        }
    }
}

fn matches(patterns: &str, name: &str) -> bool {
    patterns
        .split(',')
        .any(|pattern| match pattern.split_once('*') {
            Some((start, end)) => name.starts_with(start) && name.ends_with(end),
            None => name == pattern,
        })
}

impl<'a> Procedure<'a> {
    fn new(function: &'a Function, differences: &[Difference]) -> Option<Self> {
        let short = function.name.strip_prefix("MPI_")?;
        // The last line that applies wins.
        let find = |parameter, verb| {
            differences.iter().rev().find_map(|line| {
                let applies = line.verb == verb
                    && matches(line.functions, short)
                    && matches(line.parameters, parameter);
                applies.then_some(line.object)
            })
        };
        let argument = |&c: &Parameter| Argument {
            c,
            name: find(c.name, "named").unwrap_or("$").replace('$', c.name),
            kind: find(c.name, "is").unwrap_or(c.kind.name),
        };
        (find("-", "is") != Some(ABSENT)).then(|| Self {
            function,
            callee: find("-", "calls").unwrap_or("MPI_$").replace('$', short),
            arguments: function.parameters.iter().map(argument).collect(),
        })
    }

    pub(super) fn name(&self) -> String {
        self.function.name.to_uppercase()
    }

    /// The arguments that a Fortran program passes, but for `ierror`.
    pub(super) fn dummies(&self) -> impl Iterator<Item = &Argument> {
        let arguments = self.arguments.iter();
        arguments.filter(|argument| argument.kind != ABSENT)
    }

    /// Only functions and `MPI_PCONTROL` have none.
    pub(super) fn has_ierror(&self) -> bool {
        self.function.returns.is_none() && !self.function.variadic
    }

    /// The name of the form that gives its memory as a `TYPE(C_PTR)`, if it has one.
    pub(super) fn pointer_form(&self) -> Option<String> {
        let allocates = self.dummies().any(|argument| argument.name == BASEPTR);
        allocates.then(|| self.name() + "_CPTR")
    }
}

pub(super) const BASEPTR: &str = "baseptr";

impl Argument {
    /// Whether it is of type `CHARACTER`, so that the compiler also passes its length.
    pub(super) fn is_text(&self) -> bool {
        matches!(
            self.kind,
            "string" | "label" | "char" | "argv" | "argvs" | "commands"
        )
    }
}

/// The types in Fortran and in C of a number or handle of this kind.
pub(super) fn number_types(kind: &str) -> (&'static str, &'static str) {
    match kind {
        "double" => ("REAL(KIND=8)", "double"),
        "logical" | "any_logical" => ("LOGICAL", "MPI_Fint"),
        "aint" | "extent" | "pointer" | "variable" => {
            ("INTEGER(KIND=MPI_ADDRESS_KIND)", "MPI_Aint")
        }
        "large" => ("INTEGER(KIND=MPI_COUNT_KIND)", "MPI_Count"),
        "offset" => ("INTEGER(KIND=MPI_OFFSET_KIND)", "MPI_Offset"),
        _ => ("INTEGER", "MPI_Fint"),
    }
}
