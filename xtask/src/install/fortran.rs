//! Installs the Fortran interface. Only the module needs a Fortran compiler.

use std::fs;
use std::process::Command;

use anyhow::Result;
use mpi_bindgen::Api;

use super::Installation;
use crate::command::Run;

const SONAME: &str = "libmpifort.so.12";

/// Each link, and the file beside it that it points to.
pub(super) const LINKS: &[(&str, &str)] = &[
    ("bin/mpifort", "mpicc"),
    ("bin/mpif90", "mpicc"),
    ("bin/mpif77", "mpicc"),
    ("lib/libmpifort.so", SONAME),
    // What programs built on Debian's MPICH and on MVAPICH look for.
    ("lib/libmpichfort.so", SONAME),
    ("lib/libmpichfort.so.12", SONAME),
    ("lib/libmpifort.so.0", SONAME),
];

/// Adds Fortran to an installation that has `mpi.h`, `libmpi` and `mpicc`, and says what it added.
pub(super) fn install(tenon: &Installation, api: &Api, debug: bool) -> Result<String> {
    let work = tempfile::tempdir()?;
    fs::write(work.path().join("mpifort.c"), api.fortran_library())?;
    Command::new("cc")
        .current_dir(&work)
        .args(["-shared", "-fPIC", if debug { "-O0" } else { "-O2" }, "-I"])
        .arg(tenon.prefix.join("include"))
        .args(["mpifort.c", "-o", SONAME, &format!("-Wl,-soname,{SONAME}")])
        .arg("-Wl,-rpath,$ORIGIN,--enable-new-dtags,-z,defs,-z,nodelete")
        .arg(tenon.library())
        .args(["-Wl,--as-needed", "-ldl"])
        .run()?;
    let library = fs::read(work.path().join(SONAME))?;
    tenon.write(&format!("lib/{SONAME}"), 0o755, &library)?;
    tenon.write("include/mpif.h", 0o644, api.fortran_header().as_bytes())?;
    tenon.write("include/mpi.f90", 0o644, api.fortran_module().as_bytes())?;
    let package = include_bytes!("../../templates/mpi-fort.pc");
    tenon.write("lib/pkgconfig/mpi-fort.pc", 0o644, package)?;

    let compiler = std::env::var("TENON_FC")
        .ok()
        .filter(|name| !name.is_empty());
    let compiler = compiler.as_deref().unwrap_or("gfortran");
    let mut words = compiler.split_whitespace();
    let compiled = Command::new(words.next().unwrap_or_default())
        .current_dir(&work)
        .args(words)
        .arg("-c")
        .arg(tenon.prefix.join("include/mpi.f90"))
        .read();
    Ok(match compiled {
        Ok(_) => {
            let module = fs::read(work.path().join("mpi.mod"))?;
            tenon.write("include/mpi.mod", 0o644, &module)?;
            format!("installed Fortran's mpif.h, and the module mpi for {compiler}")
        }
        Err(error) => format!(
            "installed Fortran's mpif.h, but not the module mpi (TENON_FC chooses its compiler): {error:#}"
        ),
    })
}
