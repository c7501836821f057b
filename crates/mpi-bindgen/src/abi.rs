//! Reads an ABI's table of types and constants.

/// A C type and its constants.
pub(crate) struct Type {
    pub(crate) name: &'static str,
    pub(crate) definition: Definition,
    pub(crate) constants: Vec<Constant>,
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
}

pub(crate) fn parse(table: &'static str) -> Vec<Type> {
    let mut types = Vec::new();
    for line in crate::entries(table) {
        add(&mut types, line).unwrap_or_else(|| panic!("malformed line in the ABI: {line}"));
    }
    types
}

fn add(types: &mut Vec<Type>, line: &'static str) -> Option<()> {
    let (first, rest) = line.trim_start().split_once(' ')?;
    let (name, definition) = match (first, rest.split_once(" = ")) {
        ("type", Some((name, c))) => (name, Definition::Integer(c)),
        ("handle", Some((name, c))) => (name, Definition::Handle(c)),
        ("constants", None) => (rest, Definition::Elsewhere),
        (name, None) if line.starts_with(' ') => {
            let value = rest.trim_start();
            types.last_mut()?.constants.push(Constant { name, value });
            return Some(());
        }
        _ => return None,
    };
    types.push(Type {
        name,
        definition,
        constants: Vec::new(),
    });
    Some(())
}
