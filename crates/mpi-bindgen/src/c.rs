//! Writes the C header and the linker's version script.

use std::path::Path;
use std::process::Command;
use std::{env, fs, io};

use crate::abi::{Definition, Type};
use crate::function::{Direction, Function, Parameter};
use crate::{Api, comma_separated};

impl Api {
    fn frame(&self) -> &'static str {
        let mpich = include_str!("../api/mpich.h");
        self.abi.choose(mpich, include_str!("../api/standard.h"))
    }

    /// The text of the ABI's header.
    pub fn header(&self) -> String {
        let types = self.types.iter().filter(|ty| ty.public);
        let types: String = types.map(type_and_constants).collect();
        let declared = |function: &&Function| {
            function.declared && !function.is_private() && self.abi.has(&function.name)
        };
        let callbacks = self.table.callbacks.iter().filter(declared);
        let callbacks: String = callbacks.map(callback).collect();

        let mut functions = String::new();
        for (prefix, note) in [("", ""), ("P", ", for profiling")] {
            for chapter in &self.table.chapters {
                let prototypes = chapter.functions.iter().filter(declared);
                let prototypes: String = prototypes.map(|f| prototype(prefix, f)).collect();
                if !prototypes.is_empty() {
                    functions += &format!("/* {}{note} */\n{prototypes}\n", chapter.title);
                }
            }
        }
        self.frame()
            .replace("@TYPES@", &types)
            .replace("@CALLBACKS@", &callbacks)
            .replace("@FUNCTIONS@", &functions)
    }

    /// For the build script of a `cdylib` that holds `mpi_abi::library!`: has cargo link it under the
    /// ABI's soname, with the `MPI_` names that rustc alone would hide.
    ///
    /// Only LLD accepts a second version script, so this selects it: Rust's own copy, if it has one.
    pub fn link_cdylib(&self) -> io::Result<()> {
        let variable = |name| {
            env::var(name).map_err(|_| io::Error::other(format!("cargo did not set {name}")))
        };
        let script = Path::new(&variable("OUT_DIR")?).join("exports");
        fs::write(&script, self.version_script())?;
        let sysroot = Command::new(variable("RUSTC")?)
            .arg("--print=sysroot")
            .output()?;
        let (sysroot, host) = (String::from_utf8_lossy(&sysroot.stdout), variable("HOST")?);
        for argument in [
            format!("-B{}/lib/rustlib/{host}/bin/gcc-ld", sysroot.trim_end()),
            "-fuse-ld=lld".into(),
            format!("-Wl,--version-script={}", script.display()),
            format!("-Wl,-soname,{},-z,nodelete", self.abi.soname()),
        ] {
            println!("cargo::rustc-link-arg-cdylib={argument}");
        }
        Ok(())
    }

    /// A version script that exports the interface, without versions, and hides everything else.
    pub fn version_script(&self) -> String {
        let variables = self.frame().lines().filter_map(|line| {
            line.strip_prefix("extern ")?
                .strip_suffix(';')?
                .rsplit([' ', '*'])
                .next()
        });
        let mut script = String::from("{\n  global:\n");
        let dup = self.abi.choose(Some("MPIR_Dup_fn"), None);
        script.extend(variables.chain(dup).map(|name| format!("    {name};\n")));
        let functions = self.table.functions().filter(|f| self.abi.has(&f.name));
        script.extend(functions.map(|f| format!("    {0}; P{0};\n", f.name)));
        script + "  local: *;\n};\n"
    }
}

fn type_and_constants(ty: &Type) -> String {
    let mut text = match ty.definition {
        Definition::Integer(c) | Definition::Handle(c) => {
            format!("typedef {};\n", declaration(c, ty.name))
        }
        Definition::Elsewhere => String::new(),
    };
    // Plain integers stay usable in `#if`.
    let cast = if ty.name == "int" {
        String::new()
    } else {
        format!("({})", ty.name)
    };
    for constant in ty.constants.iter().filter(|constant| constant.public) {
        text += &format!("#define {} ({cast}{})\n", constant.name, constant.value);
    }
    text + "\n"
}

fn callback(function: &Function) -> String {
    let mut text = format!("typedef {}", prototype("", function));
    // The name that MPI 2.0 gave it.
    if let Some(object) = function.name.strip_suffix("_errhandler_function") {
        text += &format!("typedef {} {object}_errhandler_fn;\n", function.name);
    }
    text
}

fn prototype(prefix: &str, function: &Function) -> String {
    let parameters = function.parameters.iter().map(parameter);
    let list = comma_separated(parameters.chain(function.variadic.then(|| "...".into())));
    format!(
        "{} {prefix}{}({});\n",
        function.returns.map_or("int".into(), |kind| kind.c_type()),
        function.name,
        if list.is_empty() { "void" } else { &list },
    )
}

fn parameter(parameter: &Parameter) -> String {
    let (ty, name) = (parameter.kind.c_type(), parameter.name);
    let constant = if parameter.direction == Direction::In {
        "const "
    } else {
        ""
    };
    match parameter.kind.name {
        "range" => format!("int {name}[][3]"),
        // The standard spells the address of a pointer as `void *`, to spare callers a cast.
        "pointer" => declaration(&ty, name),
        // Arrays are declared as pointers, since compilers object to a sentinel for an array.
        _ if parameter.is_address() => {
            format!("{constant}{}", declaration(&ty, &format!("*{name}")))
        }
        _ if parameter.kind.is_callback() => format!("{ty} *{name}"),
        _ => declaration(&ty, name),
    }
}

fn declaration(ty: &str, name: &str) -> String {
    let space = if ty.ends_with('*') { "" } else { " " };
    format!("{ty}{space}{name}")
}
