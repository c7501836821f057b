//! Builds the MPI and lays it out under a prefix.

mod fortran;

use std::fs::{self, Permissions};
use std::io::Write;
use std::os::unix::fs::{PermissionsExt, symlink};
use std::path::{self, Path, PathBuf};
use std::process::Command;

use anyhow::{Context, Result, ensure};
use mpi_bindgen::Api;
use tempfile::{Builder, NamedTempFile};

use crate::command::{Run, cargo};
use crate::paths;

const SONAME: &str = "libmpi.so.12";

/// Each link, and the file beside it that it points to.
const LINKS: &[(&str, &str)] = &[
    ("bin/mpirun", "mpiexec"),
    ("bin/mpicxx", "mpicc"),
    ("bin/mpic++", "mpicc"),
    ("lib/libmpi.so", SONAME),
    // What programs built on Debian's MPICH and on MVAPICH look for.
    ("lib/libmpich.so", SONAME),
    ("lib/libmpich.so.12", SONAME),
    ("lib/libmpi.so.0", SONAME),
    // Some C++ programs need this to exist, though they use none of the removed C++ bindings.
    ("lib/libmpicxx.so.12", SONAME),
    ("lib/pkgconfig/mpi-c.pc", "mpi.pc"),
    ("lib/pkgconfig/mpi-cxx.pc", "mpi.pc"),
    ("lib/pkgconfig/mpich.pc", "mpi.pc"),
];

#[derive(clap::Args)]
pub(crate) struct Args {
    /// Where bin/, include/ and lib/ go. The directory can be moved afterwards
    #[arg(long, value_name = "DIR")]
    prefix: PathBuf,
    /// Leave RDMA out even if it could be built
    #[arg(long)]
    no_verbs: bool,
    /// Build without optimisation and with every assertion
    #[arg(long)]
    debug: bool,
}

pub(crate) fn run(args: &Args) -> Result<()> {
    Installation::build(args).map(drop)
}

/// An installed Tenon.
pub(crate) struct Installation {
    pub(crate) prefix: PathBuf,
}

impl Installation {
    /// The one that is already at `prefix`, or else this checkout's default build.
    pub(crate) fn find_or_build(prefix: Option<&Path>) -> Result<Self> {
        let Some(prefix) = prefix else {
            let prefix = paths::scratch("prefix")?;
            return Self::build(&Args {
                prefix,
                no_verbs: false,
                debug: false,
            });
        };
        let found = Self {
            prefix: path::absolute(prefix)?,
        };
        ensure!(
            found.library().exists(),
            "{} does not exist",
            found.library().display()
        );
        Ok(found)
    }

    pub(crate) fn library(&self) -> PathBuf {
        self.prefix.join("lib").join(SONAME)
    }

    pub(crate) fn program(&self, name: &str) -> PathBuf {
        self.prefix.join("bin").join(name)
    }

    fn build(args: &Args) -> Result<Self> {
        let this = Self {
            prefix: path::absolute(&args.prefix)?,
        };
        for directory in ["bin", "include", "lib/pkgconfig"] {
            paths::created(this.prefix.join(directory))?;
        }
        let without_verbs = match args.no_verbs {
            true => Some("as asked".to_owned()),
            false => missing_for_verbs().map(|missing| format!("which needs {missing}")),
        };
        let (profile, directory) = if args.debug {
            ("dev", "debug")
        } else {
            ("release", "release")
        };
        let built = paths::target()?.join(directory);

        let features = without_verbs.is_none().then_some("--features=ibverbs");
        cargo("rustc")
            .args([
                "--package=mpi-abi",
                "--lib",
                "--crate-type=staticlib",
                "--profile",
                profile,
            ])
            .args(features)
            .run()?;
        cargo("build")
            .args([
                "--package=mpi-facade",
                "--bin=tenon-info",
                "--profile",
                profile,
            ])
            .args(features)
            .run()?;
        cargo("build")
            .args([
                "--package=mpi-launch",
                "--bin=mpiexec",
                "--profile",
                profile,
            ])
            .run()?;

        let api = Api::mpich();
        let library = link(&built.join("libmpi_abi.a"), &api)?;
        this.write(&format!("lib/{SONAME}"), 0o755, &library)?;
        for program in ["mpiexec", "tenon-info"] {
            this.write(
                &format!("bin/{program}"),
                0o755,
                &fs::read(built.join(program))?,
            )?;
        }
        this.write("bin/mpicc", 0o755, include_bytes!("../templates/mpicc"))?;
        this.write("include/mpi.h", 0o644, api.header().as_bytes())?;
        this.write(
            "lib/pkgconfig/mpi.pc",
            0o644,
            include_bytes!("../templates/mpi.pc"),
        )?;
        let fortran = fortran::install(&this, &api, args.debug)?;
        for (link, target) in LINKS.iter().chain(fortran::LINKS) {
            let made = Builder::new().make_in(&this.prefix, |path| symlink(target, path))?;
            made.persist(this.prefix.join(link))?;
        }

        eprintln!("{fortran}");
        let verbs = without_verbs.map_or("with RDMA".into(), |why| format!("without RDMA, {why}"));
        eprintln!("installed Tenon in {} {verbs}", this.prefix.display());
        Ok(this)
    }

    /// Replaces a file in one step, so that a job that is running from it is unharmed.
    fn write(&self, relative: &str, mode: u32, contents: &[u8]) -> Result<()> {
        let mut file = NamedTempFile::new_in(&self.prefix)
            .with_context(|| format!("cannot write in {}", self.prefix.display()))?;
        file.write_all(contents)?;
        file.as_file()
            .set_permissions(Permissions::from_mode(mode))?;
        file.persist(self.prefix.join(relative))?;
        Ok(())
    }
}

/// Makes the shared library. A cdylib from rustc would not export the weak `MPI_` aliases.
fn link(archive: &Path, api: &Api) -> Result<Vec<u8>> {
    let work = tempfile::tempdir()?;
    fs::write(work.path().join("exports"), api.version_script())?;
    Command::new("cc")
        .current_dir(&work)
        .args(["-shared", "-o", SONAME, &format!("-Wl,-soname,{SONAME}")])
        .arg("-Wl,--version-script=exports,--gc-sections,--as-needed,-z,defs,-z,nodelete")
        .arg("-Wl,--undefined=PMPI_Init,--undefined=MPIR_Dup_fn,--undefined=MPI_UNWEIGHTED")
        .arg(archive)
        .args(["-lpthread", "-ldl", "-lm"])
        .run()?;
    Ok(fs::read(work.path().join(SONAME))?)
}

/// The Debian packages that `ibverbs-sys` needs in order to build, if any are absent.
fn missing_for_verbs() -> Option<String> {
    let ask = |program, argument| Command::new(program).arg(argument).read().ok();
    let has_library = |name| ask("pkg-config", name).is_some();
    let libraries = ask("/sbin/ldconfig", "--print-cache");
    let needs = [
        ("cmake", ask("cmake", "--version").is_some()),
        ("pkg-config", has_library("--version")),
        (
            "libclang-dev",
            libraries.is_some_and(|list| list.stdout.contains("libclang")),
        ),
        ("libibverbs-dev", has_library("libibverbs")),
        ("libnl-3-dev", has_library("libnl-3.0")),
        ("libnl-route-3-dev", has_library("libnl-route-3.0")),
    ];
    let missing: Vec<_> = needs
        .iter()
        .filter(|(_, found)| !found)
        .map(|(name, _)| *name)
        .collect();
    (!missing.is_empty()).then(|| missing.join(" "))
}
