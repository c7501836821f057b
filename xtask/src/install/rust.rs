//! Builds the parts of the MPI that are written in Rust.

use std::fs;
use std::path::PathBuf;
use std::process::Command;

use anyhow::Result;
use mpi_bindgen::{Abi, Api};

use crate::command::{Run, cargo};
use crate::paths;

/// How much to optimise.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Profile {
    Debug,
    /// The release profile, with whatever the environment changes in it.
    Release,
    /// The release profile as users get it, even where the environment saves time on optimisation.
    Shipped,
}

/// One configuration. Each of its products is returned as the contents of its file.
pub(super) struct Build {
    pub(super) profile: Profile,
    pub(super) verbs: bool,
}

impl Build {
    /// The shared library. A cdylib from rustc would not export the weak `MPI_` aliases, so it is
    /// linked here. Both ABIs share every crate below `mpi-abi`, which is built only once.
    pub(super) fn library(&self, abi: Abi) -> Result<Vec<u8>> {
        self.cargo("rustc")
            .args(["--package=mpi-abi", "--lib", "--crate-type=staticlib"])
            .args((abi == Abi::Standard).then_some("--features=standard-abi"))
            .args(self.verbs_feature())
            .run()?;
        let (work, soname) = (tempfile::tempdir()?, abi.soname());
        fs::write(work.path().join("exports"), Api::new(abi).version_script())?;
        Command::new("cc")
            .current_dir(&work)
            .args(["-shared", "-o", soname, &format!("-Wl,-soname,{soname}")])
            .arg("-Wl,--version-script=exports,--gc-sections,--as-needed,-z,defs,-z,nodelete")
            .arg("-Wl,--undefined=PMPI_Init,--undefined=MPIR_Dup_fn,--undefined=MPI_UNWEIGHTED")
            .arg(self.product("libmpi_abi.a")?)
            .args(["-lpthread", "-ldl", "-lm"])
            .run()?;
        Ok(fs::read(work.path().join(soname))?)
    }

    /// The programs beside the launcher, and the library of `tenon-run`, each with its path under the prefix.
    pub(super) fn tools(&self) -> Result<Vec<(&'static str, Vec<u8>)>> {
        const TOOLS: [&str; 2] = ["tenon-info", "tenon-check"];
        // Naming mpi-abi gives the dependencies its features, so that they are not built again.
        self.cargo("build")
            .args(["mpi-abi", "mpi-facade", "tenon-check"].map(|name| format!("--package={name}")))
            .args(TOOLS.map(|name| format!("--bin={name}")))
            .args(self.verbs_feature())
            .run()?;
        self.cargo("build").arg("--package=tenon-run").run()?;
        let paths = [
            "bin/tenon-info",
            "bin/tenon-check",
            "bin/tenon-run",
            "lib/libtenon_audit.so",
        ];
        let read = |path: &'static str| Ok((path, fs::read(self.product(&path["bin/".len()..])?)?));
        paths.into_iter().map(read).collect()
    }

    /// A program of the package `benches`.
    pub(super) fn benchmark(&self, name: &str) -> Result<Vec<u8>> {
        // Naming mpi-abi gives the dependencies its features, so that they are not built again.
        self.cargo("build")
            .args(["--package=mpi-abi", "--package=benches", "--bin", name])
            .run()?;
        Ok(fs::read(self.product(name)?)?)
    }

    pub(super) fn mpiexec(&self) -> Result<Vec<u8>> {
        self.cargo("build")
            .args(["--package=mpi-launch", "--bin=mpiexec"])
            .run()?;
        Ok(fs::read(self.product("mpiexec")?)?)
    }

    fn cargo(&self, subcommand: &str) -> Command {
        let mut command = cargo(subcommand);
        command.args((self.profile != Profile::Debug).then_some("--release"));
        if self.profile == Profile::Shipped {
            command.env_remove("CARGO_PROFILE_RELEASE_LTO");
            command.env_remove("CARGO_PROFILE_RELEASE_CODEGEN_UNITS");
        }
        command
    }

    fn verbs_feature(&self) -> Option<&str> {
        self.verbs.then_some("--features=ibverbs")
    }

    fn product(&self, name: &str) -> Result<PathBuf> {
        let profile = match self.profile {
            Profile::Debug => "debug",
            Profile::Release | Profile::Shipped => "release",
        };
        Ok(paths::target()?.join(profile).join(name))
    }
}

/// The Debian packages that `ibverbs-sys` needs in order to build, if any are absent.
pub(super) fn missing_for_verbs() -> Option<String> {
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
