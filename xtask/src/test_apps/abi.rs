//! Compares our header and library with MPICH's installed ones.

use std::collections::BTreeSet;
use std::fs;
use std::path::Path;
use std::process::Command;

use anyhow::{Result, ensure};
use mpi_bindgen::Api;

use crate::command::Run;
use crate::install::Installation;
use crate::peers;
use crate::suite::Suite;

const STATUS_FIELDS: [&str; 5] = [
    "count_lo",
    "count_hi_and_cancelled",
    "MPI_SOURCE",
    "MPI_TAG",
    "MPI_ERROR",
];

pub(super) fn cases(suite: &mut Suite, tenon: &Installation) {
    suite.case("abi/constants and layouts", || {
        let source = facts_program(&fs::read_to_string(tenon.prefix.join("include/mpi.h"))?);
        let ours = facts(&tenon.prefix, &source)?;
        let theirs = facts(&peers::MPICH.prefix()?, &source)?;
        let differences: Vec<_> = ours
            .lines()
            .zip(theirs.lines())
            .filter(|(a, b)| a != b)
            .collect();
        ensure!(
            differences.is_empty(),
            "ours and MPICH's differ: {differences:#?}"
        );
        Ok(())
    });
    suite.case("abi/signatures", || {
        // C rejects a second declaration of a function, callback or variable with another type.
        let header = fs::read_to_string(tenon.prefix.join("include/mpi.h"))?;
        let declarations = header.lines().filter(|line| {
            line.ends_with(");") && !line.starts_with('#') || line.starts_with("extern int")
        });
        let source = declarations.fold("#include <mpi.h>\n".to_owned(), |source, line| {
            // The parentheses keep MPICH's macros from replacing the conversions.
            let (head, list) = line.split_at(line.find('(').unwrap_or(line.len() - 1));
            let (ty, name) = head.rsplit_once(' ').unwrap_or_default();
            source + &format!("{ty} ({name}){list}\n")
        });
        compile(
            &peers::MPICH.prefix()?,
            &(source + "int main(void) { return 0; }\n"),
        )
        .map(drop)
    });
    suite.case("abi/exports", || {
        let ours = exports(&tenon.library())?;
        let theirs = exports(&peers::MPICH.prefix()?.join("lib/libmpi.so.12"))?;
        let interface = |name: &&String| {
            ["MPI_", "PMPI_", "MPIX_", "PMPIX_"]
                .iter()
                .any(|p| name.starts_with(p))
        };
        let lacking: Vec<_> = theirs.difference(&ours).filter(interface).collect();
        ensure!(lacking.is_empty(), "MPICH also exports {lacking:?}");
        let extra: Vec<_> = ours.difference(&theirs).collect();
        ensure!(extra.is_empty(), "MPICH does not export {extra:?}");
        Ok(())
    });
    suite.case("abi/no libibverbs needed", || {
        let dynamic = Command::new("readelf")
            .arg("--dynamic")
            .arg(tenon.library())
            .read()?
            .stdout;
        ensure!(
            dynamic.contains("[libmpi.so.12]") && !dynamic.contains("libibverbs"),
            "{dynamic}"
        );
        Ok(())
    });
}

/// A program that prints the value and size of each constant, and the layout of each type.
fn facts_program(header: &str) -> String {
    let mut expressions = Vec::new();
    // The version of the standard is a property of the library, not of the ABI.
    for name in Api::mpich()
        .constants()
        .filter(|name| !name.ends_with("VERSION"))
    {
        expressions.extend([name.to_owned(), format!("sizeof({name})")]);
    }
    let typedefs = header
        .lines()
        .filter(|line| line.starts_with("typedef") || line.starts_with("} "));
    let names = typedefs.filter_map(|line| line.strip_suffix(';')?.rsplit([' ', '*']).next());
    for name in names.filter(|name| name.starts_with("MPI_") && !name.ends_with("_fn")) {
        expressions.extend([format!("sizeof({name})"), format!("_Alignof({name})")]);
    }
    for status in ["MPI_Status", "MPI_F08_status"] {
        expressions.extend(STATUS_FIELDS.map(|field| format!("offsetof({status}, {field})")));
    }
    let prints: String = expressions
        .iter()
        .map(|e| format!("printf(\"{e} = %lld\\n\", (long long)({e}));\n"))
        .collect();
    format!(
        "#include <mpi.h>\n#include <stddef.h>\n#include <stdio.h>\nint main(void) {{\n{prints}}}\n"
    )
}

fn facts(prefix: &Path, source: &str) -> Result<String> {
    let work = compile(prefix, source)?;
    Ok(Command::new(work.path().join("a.out")).read()?.stdout)
}

/// Builds `a.out` in a new directory, against the header under `prefix`.
fn compile(prefix: &Path, source: &str) -> Result<tempfile::TempDir> {
    let work = tempfile::tempdir()?;
    fs::write(work.path().join("a.c"), source)?;
    Command::new("cc")
        .current_dir(&work)
        .args(["a.c", "-I"])
        .arg(prefix.join("include"))
        .read()?;
    Ok(work)
}

fn exports(library: &Path) -> Result<BTreeSet<String>> {
    let options = ["--dynamic", "--defined-only", "--format=just-symbols"];
    let names = Command::new("nm").args(options).arg(library).read()?.stdout;
    Ok(names.lines().map(str::to_owned).collect())
}
