//! Runs each C program in `programs/` as a job, with the ABI that the features select.
//!
//! This binary exports the library's symbols, so it stands in for `libmpi.so`: each rank is a copy
//! of it that loads the program as a shared object and calls its `main`.

use std::ffi::c_int;
use std::path::Path;
use std::process::{Command, exit};
use std::time::Duration;
use std::{env, fs};

use libtest_mimic::{Arguments, Trial};
use mpi_abi as _;
use mpi_bindgen::{Abi, Api};
use mpi_launch::{Job, Program};

const LOAD: &str = "MPI_ABI_TEST_PROGRAM";
const ABI: Abi = match cfg!(feature = "standard-abi") {
    true => Abi::Standard,
    false => Abi::Mpich,
};

fn run(name: &str) {
    let work = tempfile::tempdir().unwrap();
    fs::write(work.path().join("mpi.h"), Api::new(ABI).header()).unwrap();
    let compiled = Command::new("cc")
        .args([
            "-Wall",
            "-Werror=implicit-function-declaration",
            "-fPIC",
            "-shared",
            "-Wl,-Bsymbolic",
            "-I.",
            "-o",
            name,
        ])
        .arg(Path::new(env!("CARGO_MANIFEST_DIR")).join(format!("tests/programs/{name}.c")))
        .current_dir(&work)
        .status();
    assert!(compiled.unwrap().success());

    for ranks in [1, 2, 3] {
        let rank = Program::new(env::current_exe().unwrap()).env(LOAD, work.path().join(name));
        let job = Job::new(rank.ranks(ranks)).timeout(Duration::from_secs(300));
        job.run()
            .unwrap_or_else(|failure| panic!("on {ranks} ranks: {failure}"));
    }
}

fn the_list_of_built_functions_is_current() {
    let page = Path::new(env!("CARGO_MANIFEST_DIR")).join("../../docs/mpi-functions.md");
    let current = fs::read_to_string(page).unwrap() == Api::mpich().status_page();
    assert!(current, "run `cargo xtask docs`");
}

fn main() {
    if let Some(program) = env::var_os(LOAD) {
        // SAFETY: it is our own program, and that is the type of its `main`.
        unsafe {
            let program = libloading::Library::new(program).unwrap();
            exit(program.get::<extern "C" fn() -> c_int>(b"main").unwrap()());
        }
    }

    let trial = |name: String, test: fn(&str)| {
        Trial::test(name.clone(), move || {
            test(&name);
            Ok(())
        })
    };
    let mut trials = vec![trial("functions_page".into(), |_| {
        the_list_of_built_functions_is_current()
    })];
    for file in fs::read_dir(concat!(env!("CARGO_MANIFEST_DIR"), "/tests/programs")).unwrap() {
        let name = file.unwrap().file_name().into_string().unwrap();
        trials.extend(name.strip_suffix(".c").map(|name| trial(name.into(), run)));
    }
    libtest_mimic::run(&Arguments::from_args(), trials).exit();
}
