//! Writes the C source of `libmpifort`: `api/fortran/library.c`, and a function for each procedure.

use super::procedure::{Argument, Procedure, number_types};
use super::{CALLBACKS, SIZES};
use crate::function::{Direction, Shape};
use crate::{Api, comma_separated};

impl Api {
    /// The C source of `libmpifort`, which includes `mpi.h`.
    pub fn fortran_library(&self) -> String {
        let keyvals = comma_separated(self.predefined_keyvals().map(String::from));
        let mut text = include_str!("../../api/fortran/library.c").replace("@KEYVALS@", &keyvals);
        for procedure in self.procedures() {
            let name = procedure.name();
            let function = format!("fortran_{name}");
            if procedure.callee.starts_with("PMPIF_") {
                // `mpi.h` leaves out what only this library calls.
                text += &format!(
                    "__typeof({}) {};\n",
                    procedure.function.name, procedure.callee
                );
            }
            text += &definition(&function, &procedure);
            for name in procedure.pointer_form().into_iter().chain([name]) {
                text += &export(&function, manglings(&name));
            }
        }
        for (name, function) in CALLBACKS.iter().chain([&("MPI_F_SYNC_REG", "do_nothing")]) {
            text += &export(function, manglings(name));
        }
        for (suffix, _, size) in SIZES {
            let function = format!("size_of_{suffix}");
            text += &format!(
                "PROCEDURE void {function}(void *x, MPI_Fint *size, MPI_Fint *ierror) {{\n    \
                 *size = {size}, *ierror = MPI_SUCCESS;\n}}\n"
            );
            text += &export(&function, manglings(&format!("mpi_sizeof_{suffix}")));
            text += &export(&function, in_mpich_module(suffix));
        }
        text
    }
}

/// The symbols that compilers make of a procedure's name and of its name for profiling.
fn manglings(name: &str) -> impl Iterator<Item = String> {
    [name.to_owned(), format!("P{name}")]
        .into_iter()
        .flat_map(|name| {
            let lower = name.to_lowercase();
            [
                format!("{lower}_"),
                format!("{lower}__"),
                lower,
                name.to_uppercase(),
            ]
        })
}

/// What a program that was compiled with MPICH's module calls for `MPI_SIZEOF`.
fn in_mpich_module(suffix: &str) -> impl Iterator<Item = String> {
    let in_version_4 = match suffix {
        "ch1" | "l4" | "i4" | "r4" | "cx8" => Some(&suffix[..suffix.len() - 1]),
        "r8" => Some("d"),
        _ => None,
    };
    // Scalars and vectors each have a procedure.
    let suffixes = in_version_4.into_iter().chain([suffix]);
    suffixes
        .flat_map(|suffix| ["", "v"].map(|v| format!("__mpi_sizeofs_MOD_mpi_sizeof_{suffix}{v}")))
}

/// In assembly, since `mpi.h` has macros under some of these names.
fn export(function: &str, symbols: impl IntoIterator<Item = String>) -> String {
    let alias = |symbol| format!("__asm__(\".weak {symbol}\\n.set {symbol}, {function}\");\n");
    symbols.into_iter().map(alias).collect()
}

/// How an argument gets to C and back. Statements may use `scratch`, and `after` also `code`.
#[derive(Default)]
struct Conversion {
    before: Option<String>,
    value: String,
    after: Option<String>,
}

fn definition(function: &str, procedure: &Procedure) -> String {
    let mut parameters: Vec<_> = procedure.dummies().map(parameter).collect();
    parameters.extend(procedure.has_ierror().then(|| "MPI_Fint *ierror".into()));
    let strings = procedure.dummies().filter(|argument| argument.is_text());
    parameters.extend(strings.map(|argument| format!("Length {}_length", argument.c.name)));
    let parameters = comma_separated(parameters);

    let arguments = procedure.arguments.iter();
    let conversions: Vec<_> = arguments
        .map(|argument| convert(procedure, argument))
        .collect();
    let values = comma_separated(conversions.iter().map(|c| c.value.clone()));
    let call = format!("{}({values})", procedure.callee);

    let mut lines: Vec<_> = conversions
        .iter()
        .filter_map(|c| c.before.clone())
        .collect();
    if call.contains("&scratch") || lines.iter().any(|line| line.contains("&scratch")) {
        lines.insert(0, "SCRATCH".into());
    }
    let returns = procedure.function.returns;
    if procedure.has_ierror() {
        lines.push(format!("int code = {call}"));
        lines.extend(conversions.into_iter().filter_map(|c| c.after));
        lines.push("*ierror = code".into());
    } else {
        lines.push(returns.map_or(call.clone(), |_| format!("return {call}")));
    }
    format!(
        "\nPROCEDURE {} {function}({parameters}) {{\n    {};\n}}\n",
        returns.map_or("void", |kind| number_types(kind.name).1),
        lines.join(";\n    ")
    )
}

fn parameter(argument: &Argument) -> String {
    let ty = match argument.kind {
        "buffer" | "unused" | "range" => "void",
        _ if argument.c.kind.is_callback() => "void",
        _ if argument.is_text() => "char",
        kind => number_types(kind).1,
    };
    format!("{ty} *{}", argument.c.name)
}

fn convert(procedure: &Procedure, argument: &Argument) -> Conversion {
    use Direction::{In, InOut, Out};
    let Argument { c, kind, .. } = argument;
    let name = c.name;
    let value = |value| Conversion {
        value,
        ..Conversion::default()
    };
    let then = |after| Conversion {
        after: Some(after),
        ..value(name.into())
    };
    // C writes to a variable of its own type.
    let through = |ty: &str, start: &str, after: Option<String>| Conversion {
        before: Some(format!("{ty} c_{name} = {start}")),
        value: format!("&c_{name}"),
        after,
    };
    let output = procedure.dummies().find(|other| other.kind == "char");
    let fits = format!(
        "at_most(*{name}, {}_length)",
        output.map_or("", |output| output.c.name)
    );
    let text = format!("&scratch, {name}, {name}_length");

    match (*kind, c.direction, c.shape) {
        ("absent", ..) => value("0".into()),
        ("buffer" | "status" | "weight" | "errcodes" | "keyval", ..) => {
            value(format!("c_{kind}({name})"))
        }
        ("unused", ..) => through("void *", "NULL", None),
        ("file", In, _) => value(format!("PMPI_File_f2c(*{name})")),
        ("file", direction, _) => through(
            "MPI_File",
            &if direction == Out {
                "MPI_FILE_NULL".into()
            } else {
                format!("PMPI_File_f2c(*{name})")
            },
            Some(format!("*{name} = PMPI_File_c2f(c_{name})")),
        ),

        // A call that fails with the error of a request has set its index too.
        ("index", _, Shape::Single) => Conversion {
            before: Some(format!("*{name} = MPI_UNDEFINED")),
            ..then(format!("count_from_one({name}, 1)"))
        },
        ("index", ..) => then(format!(
            "if (code == MPI_SUCCESS || code == MPI_ERR_IN_STATUS) count_from_one({name}, *outcount)"
        )),
        ("narrow", _, Shape::Array(n)) => value(format!("c_addresses(&scratch, {name}, *{n})")),
        ("narrow", Out, _) => through(
            "MPI_Aint",
            &format!("*{name}"),
            Some(format!("*{name} = c_{name}")),
        ),
        ("narrow" | "pointer", In, _) => value(format!("({})(MPI_Aint)*{name}", c.kind.c_type())),

        ("string" | "label", ..) => value(format!("c_{kind}({text})")),
        ("argv", ..) => value(format!("c_argv({text}, 1)")),
        ("argvs", ..) => value(format!("c_argvs({text}, *count)")),
        ("commands", ..) => value(format!("c_strings({text}, *count, 1)")),
        ("char", _, shape) => {
            // No string of unstated length is longer than a port's name, unless `room` says so.
            let most = if let Shape::Array(most) = shape {
                most
            } else {
                "MPI_MAX_PORT_NAME"
            };
            Conversion {
                before: Some(format!(
                    "char *c_{name} = c_output(&scratch, {name}_length, {most})"
                )),
                value: format!("c_{name}"),
                after: Some(format!(
                    "put_output({name}, {name}_length, c_{name}, {most})"
                )),
            }
        }
        ("room", In, _) => value(fits),
        ("room", Out, _) => then(format!("if (code == MPI_SUCCESS) *{name} = {fits}")),
        // C counts the NUL, and says how long the whole string is.
        ("room", InOut, _) => {
            let found = if procedure.dummies().any(|other| other.name == "flag") {
                " && *flag"
            } else {
                ""
            };
            let after = format!("if (code == MPI_SUCCESS{found}) *{name} = c_{name} - 1");
            through("int", &format!("{fits} + (*{name} > 0)"), Some(after))
        }

        ("any_logical" | "variable", ..) => value(name.into()),
        _ if c.is_address() || c.kind.is_callback() => value(name.into()),
        _ => value(format!("*{name}")),
    }
}
