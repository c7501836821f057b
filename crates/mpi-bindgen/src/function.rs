//! Reads the table of functions. Its syntax is described in `api/functions/syntax.txt`.

use crate::kind::Kind;

#[derive(Default)]
pub(crate) struct Table {
    pub(crate) callbacks: Vec<Function>,
    pub(crate) chapters: Vec<Chapter>,
}

pub(crate) struct Chapter {
    pub(crate) title: &'static str,
    pub(crate) functions: Vec<Function>,
}

#[derive(Clone, Default)]
pub(crate) struct Function {
    pub(crate) name: String,
    /// Whether the table gives its parameters, so that the header can declare it.
    pub(crate) declared: bool,
    pub(crate) parameters: Vec<Parameter>,
    pub(crate) variadic: bool,
    /// What it returns in place of an error code.
    pub(crate) returns: Option<Kind>,
    pub(crate) binding: Option<&'static str>,
    /// What keeps the ranks of a collective call in step if the binding fails.
    pub(crate) refusal: Option<&'static str>,
}

#[derive(Clone, Copy)]
pub(crate) struct Parameter {
    pub(crate) name: &'static str,
    pub(crate) kind: Kind,
    pub(crate) direction: Direction,
    pub(crate) shape: Shape,
}

#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Direction {
    In,
    Out,
    InOut,
}

#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Shape {
    Single,
    /// As long as this parameter or constant says.
    Array(&'static str),
    /// Its length follows from other objects, such as the size of a communicator.
    OpenArray,
}

impl Table {
    pub(crate) fn parse(text: &'static str) -> Self {
        let mut table = Self::default();
        for line in crate::entries(text) {
            table
                .add(text, line)
                .unwrap_or_else(|| panic!("malformed function: {line}"));
        }
        table
    }

    pub(crate) fn functions(&self) -> impl Iterator<Item = &Function> {
        self.chapters.iter().flat_map(|chapter| &chapter.functions)
    }

    fn add(&mut self, text: &'static str, line: &'static str) -> Option<()> {
        if let Some(title) = line.strip_prefix('[') {
            let title = title.strip_suffix(']')?;
            self.chapters.push(Chapter {
                title,
                functions: Vec::new(),
            });
            return Some(());
        }
        let function = Function::parse(text, line)?;
        let list = match line.starts_with(CALLBACK) {
            true => &mut self.callbacks,
            false => &mut self.chapters.last_mut()?.functions,
        };
        let large = function.large_form();
        list.push(function);
        list.extend(large);
        Some(())
    }
}

const CALLBACK: &str = "callback ";

impl Function {
    fn parse(table: &'static str, line: &'static str) -> Option<Self> {
        let (line, refusal) = split_tail(line.trim_start_matches(CALLBACK), " else ");
        let (line, binding) = split_tail(line, " = ");
        let (line, returns) = split_tail(line, " -> ");
        let (name, list) = split_tail(line, "(");
        let mut function = Self {
            name: name.to_owned(),
            declared: list.is_some(),
            returns: returns.map(Kind::new),
            binding,
            refusal,
            ..Self::default()
        };
        for item in list
            .unwrap_or(")")
            .strip_suffix(')')?
            .split_terminator(", ")
        {
            match item.strip_prefix("..") {
                Some(".") => function.variadic = true,
                Some(other) => {
                    let start = format!("{other}(");
                    let mut lines = table.lines().map(|line| line.trim_start_matches(CALLBACK));
                    let other = Self::parse(table, lines.find(|line| line.starts_with(&start))?)?;
                    function.parameters.extend(other.parameters);
                    function.variadic = other.variadic;
                }
                None => function.parameters.push(Parameter::parse(item)?),
            }
        }
        Some(function)
    }

    /// Whether only Tenon's Fortran library calls it.
    pub(crate) fn is_private(&self) -> bool {
        self.name.starts_with("MPIF_")
    }

    fn large_form(&self) -> Option<Self> {
        let kinds = || self.parameters.iter().map(|parameter| parameter.kind);
        kinds().any(Kind::has_large_form).then(|| {
            let mut large = self.clone();
            large.name += "_c";
            large
                .parameters
                .iter_mut()
                .for_each(|parameter| parameter.kind.large = true);
            large
        })
    }
}

impl Parameter {
    fn parse(item: &'static str) -> Option<Self> {
        let (direction, item) = match item.split_once(' ') {
            Some(("out", rest)) => (Direction::Out, rest),
            Some(("inout", rest)) => (Direction::InOut, rest),
            _ => (Direction::In, item),
        };
        let (item, length) = split_tail(item, "[");
        let shape = match length {
            None => Shape::Single,
            Some("]") => Shape::OpenArray,
            Some(length) => Shape::Array(length.strip_suffix(']')?),
        };
        let (name, kind) = item.split_once(": ").unwrap_or((item, item));
        Some(Self {
            name,
            kind: Kind::new(kind),
            direction,
            shape,
        })
    }

    /// Whether C passes the address of the value.
    pub(crate) fn is_address(&self) -> bool {
        self.direction != Direction::In || self.shape != Shape::Single || self.kind.is_indirect()
    }
}

fn split_tail<'a>(text: &'a str, separator: &str) -> (&'a str, Option<&'a str>) {
    text.split_once(separator)
        .map_or((text, None), |(head, tail)| (head, Some(tail)))
}
