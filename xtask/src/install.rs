//! Builds the MPI and lays it out under a prefix.

mod fortran;
mod manual;
mod rust;

use std::fs::Permissions;
use std::io::Write;
use std::os::unix::fs::{PermissionsExt, symlink};
use std::path::{self, Path, PathBuf};
use std::process::Command;

use anyhow::{Context, Result, ensure};
use mpi_bindgen::{Abi, Api};
use tempfile::{Builder, NamedTempFile};

use self::rust::{Build, Profile};
use crate::command::Run;
use crate::paths;

const MPICH: &str = Abi::Mpich.soname();

/// Some C++ programs need this to exist, though they use none of the removed C++ bindings. It is empty,
/// and has a name of its own so that it can be preloaded.
const CXX: &str = "libmpicxx.so.12";

/// It leaves out verbs, which takes minutes to build and which a job on one host never opens.
const SHIPPED: Build = Build {
    profile: Profile::Shipped,
    verbs: false,
};

/// Each link, and the file beside it that it points to.
const LINKS: &[(&str, &str)] = &[
    ("bin/mpirun", "mpiexec"),
    ("bin/mpiexec.hydra", "mpiexec"),
    ("bin/mpigcc", "mpicc"),
    ("bin/mpigxx", "mpicc"),
    ("bin/mpiCC", "mpicc"),
    ("bin/mpicxx", "mpicc"),
    ("bin/mpic++", "mpicc"),
    ("lib/libmpi.so", MPICH),
    // What programs built on Debian's MPICH and on MVAPICH look for.
    ("lib/libmpich.so", MPICH),
    ("lib/libmpich.so.12", MPICH),
    ("lib/libmpi.so.0", MPICH),
    ("lib/libmpichcxx.so.12", CXX),
    ("lib/libmpicxx.so.0", CXX),
    ("lib/pkgconfig/mpi-c.pc", "mpi.pc"),
    ("lib/pkgconfig/mpi-cxx.pc", "mpi.pc"),
    ("lib/pkgconfig/mpich.pc", "mpi.pc"),
];

const STANDARD_LINKS: &[(&str, &str)] = &[
    ("bin/mpicc_abi", "mpicc"),
    ("bin/mpicxx_abi", "mpicc"),
    ("lib/libmpi_abi.so", Abi::Standard.soname()),
];

#[derive(clap::Args)]
pub(crate) struct Args {
    /// Where bin/, include/, lib/ and share/ go. The directory can be moved afterwards
    #[arg(long, value_name = "DIR")]
    prefix: PathBuf,
    #[command(flatten)]
    options: Options,
}

/// What to build.
#[derive(clap::Args, Default)]
pub(crate) struct Options {
    /// Leave RDMA out even if it could be built
    #[arg(long)]
    no_verbs: bool,
    /// Leave out libmpi_abi.so.1, the library with the standard ABI of MPI 5
    #[arg(long)]
    no_standard_abi: bool,
    /// Build without optimisation and with every assertion
    #[arg(long)]
    debug: bool,
}

pub(crate) fn run(args: &Args) -> Result<()> {
    Installation::build(&args.prefix, &args.options).map(drop)
}

/// An installed Tenon.
pub(crate) struct Installation {
    pub(crate) prefix: PathBuf,
}

impl Installation {
    /// The one that is already at `prefix`, or else this checkout's default build.
    pub(crate) fn find_or_build(prefix: Option<&Path>) -> Result<Self> {
        let Some(prefix) = prefix else {
            return Self::build(&paths::scratch("prefix")?, &Options::default());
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
        self.library_of(Abi::Mpich)
    }

    pub(crate) fn library_of(&self, abi: Abi) -> PathBuf {
        self.prefix.join("lib").join(abi.soname())
    }

    pub(crate) fn program(&self, name: &str) -> PathBuf {
        self.prefix.join("bin").join(name)
    }

    pub(crate) fn build(prefix: &Path, options: &Options) -> Result<Self> {
        let this = Self::empty(prefix)?;
        let without_verbs = match options.no_verbs {
            true => Some("as asked".to_owned()),
            false => rust::missing_for_verbs().map(|missing| format!("which needs {missing}")),
        };
        let build = Build {
            profile: match options.debug {
                true => Profile::Debug,
                false => Profile::Release,
            },
            verbs: without_verbs.is_none(),
        };

        this.add_library(&build, Abi::Mpich)?;
        this.write("bin/mpiexec", 0o755, &build.mpiexec()?)?;
        for (path, contents) in build.tools()? {
            this.write(path, 0o755, &contents)?;
        }
        this.write("bin/mpicc", 0o755, include_bytes!("../templates/mpicc"))?;
        let package = include_bytes!("../templates/mpi.pc");
        this.write("lib/pkgconfig/mpi.pc", 0o644, package)?;
        this.add_empty_library(CXX)?;
        this.link(LINKS)?;
        if !options.no_standard_abi {
            this.add_library(&build, Abi::Standard)?;
            let package = include_bytes!("../templates/mpi_abi.pc");
            this.write("lib/pkgconfig/mpi_abi.pc", 0o644, package)?;
            this.link(STANDARD_LINKS)?;
        }
        let fortran = fortran::install(&this, &Api::mpich(), options.debug)?;
        this.link(fortran::LINKS)?;
        manual::install(&this)?;

        eprintln!("{fortran}");
        let verbs = without_verbs.map_or("with RDMA".into(), |why| format!("without RDMA, {why}"));
        eprintln!("installed Tenon in {} {verbs}", this.prefix.display());
        Ok(this)
    }

    /// Only the C library and its header, for tasks that look at the machine code that users get.
    pub(crate) fn shipped_library() -> Result<Self> {
        let this = Self::empty(&paths::scratch("shipped")?)?;
        this.add_library(&SHIPPED, Abi::Mpich)?;
        Ok(this)
    }

    /// Adds a program of the package `benches`, optimised as users' programs are, and a launcher.
    pub(crate) fn add_benchmark(&self, name: &str) -> Result<()> {
        self.write(&format!("bin/{name}"), 0o755, &SHIPPED.benchmark(name)?)?;
        let quickest = Build {
            profile: Profile::Debug,
            verbs: false,
        };
        self.write("bin/mpiexec", 0o755, &quickest.mpiexec()?)
    }

    fn empty(prefix: &Path) -> Result<Self> {
        let prefix = path::absolute(prefix)?;
        for directory in ["bin", "include", "lib/pkgconfig"] {
            paths::created(prefix.join(directory))?;
        }
        Ok(Self { prefix })
    }

    fn add_library(&self, build: &Build, abi: Abi) -> Result<()> {
        let library = build.library(abi)?;
        self.write(&format!("lib/{}", abi.soname()), 0o755, &library)?;
        let header = format!("include/{}", abi.header_name());
        self.write(&header, 0o644, Api::new(abi).header().as_bytes())
    }

    /// A library that only loads `libmpi`.
    fn add_empty_library(&self, soname: &str) -> Result<()> {
        let work = tempfile::tempdir()?;
        Command::new("cc")
            .current_dir(&work)
            .args(["-shared", "-o", soname, &format!("-Wl,-soname,{soname}")])
            .arg("-Wl,-rpath,$ORIGIN,--enable-new-dtags,--no-as-needed")
            .arg(self.library())
            .run()?;
        let library = std::fs::read(work.path().join(soname))?;
        self.write(&format!("lib/{soname}"), 0o755, &library)
    }

    fn link(&self, links: &[(&str, &str)]) -> Result<()> {
        for (link, target) in links {
            let made = Builder::new().make_in(&self.prefix, |path| symlink(target, path))?;
            made.persist(self.prefix.join(link))?;
        }
        Ok(())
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
