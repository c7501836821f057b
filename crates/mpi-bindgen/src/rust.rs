//! Writes the Rust that `mpi-abi` includes: the ABI's types, and the entry points.

use crate::abi::{Definition, Type};
use crate::function::{Direction, Function, Parameter, Shape};
use crate::kind::Kind;
use crate::{Api, comma_separated};

impl Api {
    /// The types, constants and callback types, under their C names.
    pub fn rust_types(&self) -> String {
        let mut text: String = self.types.iter().map(type_and_constants).collect();
        for callback in &self.table.callbacks {
            let (name, signature) = (&callback.name, signature(callback, callback.variadic));
            text += &format!(
                "/// A callback.\npub type {name} = unsafe extern \"C-unwind\" fn{signature};\n"
            );
        }
        text
    }

    /// A `PMPI_` function for each in the table, and its `MPI_` name as a weak alias. They call
    /// into the modules `entry` and `arg` of `mpi-abi`, and into those that the bindings name.
    pub fn rust_entry_points(&self) -> String {
        let mut text = String::new();
        let mut aliases = String::new();
        for function in self.table.functions() {
            // Rust cannot define a variadic function, and none here reads its extra arguments.
            let (name, signature) = (&function.name, signature(function, false));
            let (body, convention) = (body(function), convention(function));
            text += &format!(
                "#[unsafe(no_mangle)]\nunsafe extern \"{convention}\" fn P{name}{signature} {{\n    {body}\n}}\n"
            );
            aliases += &format!("    \".weak {name}\", \".set {name}, P{name}\",\n");
        }
        text + &format!("std::arch::global_asm!(\n{aliases});\n")
    }
}

fn type_and_constants(ty: &Type) -> String {
    let name = ty.name;
    let mut text = match ty.definition {
        Definition::Integer(c) => format!("/// An integer.\npub type {name} = {};\n", rust_type(c)),
        Definition::Handle(c) => format!(
            "/// A handle.\n#[derive(Clone, Copy, PartialEq, Eq)]\n#[repr(transparent)]\n\
             pub struct {name}(pub {});\n",
            if c == "int" { "u32" } else { "usize" }
        ),
        Definition::Elsewhere => String::new(),
    };
    for constant in &ty.constants {
        let value = constant.value;
        let (ty, value) = match ty.definition {
            Definition::Handle(_) => (name, format!("{name}({value})")),
            _ if name.ends_with('*') => ("isize", value.to_owned()),
            _ => (rust_type(name), value.to_owned()),
        };
        text += &format!(
            "/// As in `mpi.h`.\npub const {}: {ty} = {value};\n",
            constant.name
        );
    }
    if name == "int" && ty.constants[0].name == "MPI_SUCCESS" {
        let classes = ty
            .constants
            .iter()
            .map(|class| format!("({0}, \"{0}\")", class.name));
        text += &format!(
            "/// Each error class and its name.\npub const ERROR_CLASSES: &[(c_int, &str)] = &[{}];\n",
            comma_separated(classes)
        );
    }
    text
}

fn rust_type(c: &str) -> &str {
    match c {
        "int" => "c_int",
        "int[3]" => "[c_int; 3]",
        "long" | "intptr_t" => "isize",
        "long long" | "int64_t" => "i64",
        "double" => "f64",
        "char" => "u8",
        "void" => "c_void",
        "MPIX_Async_thing" => "*mut c_void",
        _ if c.ends_with('*') => "*mut c_void",
        _ => c,
    }
}

fn signature(function: &Function, variadic: bool) -> String {
    let parameters = function.parameters.iter().map(|parameter| {
        let c = parameter.kind.c_type();
        let (name, ty) = (parameter.name, rust_type(&c));
        match (parameter.is_address(), parameter.direction) {
            (true, Direction::In) => format!("{name}: *const {ty}"),
            (true, _) => format!("{name}: *mut {ty}"),
            _ if parameter.kind.is_callback() => format!("{name}: Option<{ty}>"),
            _ => format!("{name}: {ty}"),
        }
    });
    let list = comma_separated(parameters.chain(variadic.then(|| "...".into())));
    match function.returns.map(Kind::c_type).as_deref() {
        Some("void") => format!("({list})"),
        returns => format!("({list}) -> {}", rust_type(returns.unwrap_or("int"))),
    }
}

/// Only `entry::call` lets anything unwind, and that is the exception of a callback.
fn convention(function: &Function) -> &str {
    match function.returns.is_some() || function.name.starts_with("MPI_T_") {
        true => "C",
        false => "C-unwind",
    }
}

/// Lets a profile time a function that may communicate. The body is a function of its own, so the test for that
/// costs it no register.
fn timed(function: &Function, body: String) -> String {
    let objects = ["comm", "win", "file", "request", "message"];
    let has_object = (function.parameters.iter()).any(|p| objects.contains(&p.kind.name));
    if !has_object || convention(function) == "C" || function.binding.is_none() {
        return body;
    }
    let (name, signature) = (&function.name, signature(function, false));
    let arguments = comma_separated(function.parameters.iter().map(|p| p.name.into()));
    format!(
        "#[inline(never)]\n    unsafe extern \"C-unwind\" fn plain{signature} {{ {body} }}\n    \
         #[cold] #[inline(never)]\n    unsafe extern \"C-unwind\" fn timed{signature} \
         {{ entry::profiled(\"{name}\", &|| unsafe {{ plain({arguments}) }}) }}\n    \
         unsafe {{ if is_profiled() {{ timed({arguments}) }} else {{ plain({arguments}) }} }}"
    )
}

fn body(function: &Function) -> String {
    let Some((fast, general)) = function.binding.and_then(|both| both.split_once(" or ")) else {
        return timed(function, general_body(function, function.binding));
    };
    let (name, object) = (&function.name, handler_owner(function));
    let (signature, general) = (
        signature(function, false),
        timed(function, general_body(function, Some(general))),
    );
    let arguments = comma_separated(function.parameters.iter().map(|p| p.name.into()));
    format!(
        "#[inline(never)]\n    unsafe extern \"C-unwind\" fn general{signature} {{ {general} }}\n    \
         match unsafe {{ api::{fast}({arguments}) }} {{\n        \
         Some(work) => entry::call(\"{name}\", {object}, work),\n        \
         None => unsafe {{ general({arguments}) }},\n    }}"
    )
}

fn general_body(function: &Function, binding: Option<&str>) -> String {
    let name = &function.name;
    let call = match binding {
        Some(binding) => format!("unsafe {{ api::{} }}", call(function, binding)),
        None => "entry::missing()".to_owned(),
    };
    if function.returns.is_some() {
        call
    } else if name.starts_with("MPI_T_") {
        format!("entry::tool(|| {call})")
    } else {
        let object = handler_owner(function);
        let mut work = format!("#[inline(always)] || {call}");
        if let Some(refusal) = function.refusal {
            let refusal = match refusal.contains('(') {
                true => self::call(function, refusal),
                false => format!("{refusal}(error, Arg::new(\"comm\", {object}))"),
            };
            work = format!(
                "entry::or_else({work}, move |error| unsafe {{ api::refusal::{refusal} }})"
            );
        }
        format!("entry::call(\"{name}\", {object}, {work})")
    }
}

/// The object whose error handler gets the function's errors.
fn handler_owner(function: &Function) -> &str {
    let input = |kind| {
        let mut parameters = function.parameters.iter();
        let found = parameters.find(|p| p.kind.name == kind && p.direction == Direction::In);
        found.map(|parameter| parameter.name)
    };
    let of_files = ["MPI_File_", "MPI_Register_datarep"];
    if of_files
        .iter()
        .any(|start| function.name.starts_with(start))
    {
        return input("file").unwrap_or("MPI_FILE_NULL");
    }
    input("comm")
        .or(input("win"))
        .or(input("session"))
        .unwrap_or("MPI_COMM_NULL")
}

fn call(function: &Function, binding: &str) -> String {
    let parameters = &function.parameters;
    let is_length = |name| {
        parameters
            .iter()
            .any(|other| other.shape == Shape::Array(name))
    };
    let arguments = parameters
        .iter()
        .filter(|parameter| !is_length(parameter.name));
    let arguments = comma_separated(arguments.map(argument));
    if binding.ends_with(')') {
        let one = |call: String, p: &Parameter| call.replace(&format!("${}", p.name), &argument(p));
        parameters
            .iter()
            .fold(binding.replace("..", &arguments), one)
    } else {
        format!("{binding}({arguments})")
    }
}

/// The expression that checks a C argument and gives it its Rust type.
fn argument(parameter: &Parameter) -> String {
    let name = parameter.name;
    let named = format!("Arg::new(\"{name}\", {name})");
    let length = |length| format!("Arg::new(\"{length}\", ({length}) as i64)");
    match (parameter.kind.name, parameter.direction, parameter.shape) {
        ("buffer", ..) => format!("{named}.buffer()"),
        (kind, ..) if kind.contains("copy_") => format!("Arg::new(\"{name}\", callable({name}))"),
        ("string", ..) => format!("{named}.string()?"),
        ("status", Direction::Out, Shape::Single) => format!("{named}.status()?"),
        ("status", Direction::Out, Shape::Array(n)) => format!("{named}.statuses({})?", length(n)),
        (_, _, Shape::OpenArray) => named,
        (_, Direction::In, Shape::Array(n)) => format!("{named}.slice({})?", length(n)),
        (_, _, Shape::Array(n)) => format!("{named}.cells({})?", length(n)),
        (_, Direction::In, _) if parameter.is_address() => format!("{named}.read()?"),
        ("count" | "displ" | "extent", Direction::In, _) => length(name),
        (_, Direction::In, _) => named,
        (_, Direction::Out | Direction::InOut, _) => format!("{named}.cell()?"),
    }
}
