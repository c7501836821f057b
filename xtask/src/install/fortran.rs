//! Installs the Fortran interface. Only the modules need a Fortran compiler.

use std::ffi::OsStr;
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
    ("bin/mpifc", "mpicc"),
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
    let modern = api.fortran_2008_module();
    tenon.write("include/mpi_f08.f90", 0o644, modern.as_bytes())?;
    let package = include_bytes!("../../templates/mpi-fort.pc");
    tenon.write("lib/pkgconfig/mpi-fort.pc", 0o644, package)?;

    let compiler = std::env::var("TENON_FC")
        .ok()
        .filter(|name| !name.is_empty());
    let compiler = compiler.as_deref().unwrap_or("gfortran");
    let run = |arguments: &[&OsStr]| {
        let mut words = compiler.split_whitespace();
        let mut command = Command::new(words.next().unwrap_or_default());
        command
            .current_dir(&work)
            .args(words)
            .args(arguments)
            .read()
    };
    let add = |module: &str| {
        let source = tenon.prefix.join(format!("include/{module}.f90"));
        run(&["-c".as_ref(), source.as_ref()])?;
        for entry in fs::read_dir(&work)? {
            let name = entry?.file_name().to_string_lossy().into_owned();
            if name.ends_with(".mod") {
                let compiled = fs::read(work.path().join(&name))?;
                tenon.write(&format!("include/{name}"), 0o644, &compiled)?;
            }
        }
        anyhow::Ok(())
    };
    if let Err(error) = add("mpi") {
        return Ok(format!(
            "installed Fortran's mpif.h, but not the module mpi (TENON_FC chooses its compiler): {error:#}"
        ));
    }
    // The library reads array sections as gfortran describes them.
    if !run(&["--version".as_ref()]).is_ok_and(|said| said.stdout.starts_with("GNU Fortran")) {
        return Ok(format!(
            "installed Fortran's mpif.h and the module mpi for {compiler}, but not mpi_f08, which needs gfortran"
        ));
    }
    add("mpi_f08")?;
    Ok(format!(
        "installed Fortran's mpif.h, and the modules mpi and mpi_f08 for {compiler}"
    ))
}
