//! Generates the types and entry points, and compiles what Rust cannot express.

use std::path::PathBuf;
use std::{env, fs, io};

use mpi_bindgen::{Abi, Api};

fn main() -> io::Result<()> {
    let out = PathBuf::from(env::var_os("OUT_DIR").expect("cargo sets OUT_DIR"));
    let api = Api::new(match env::var_os("CARGO_FEATURE_STANDARD_ABI") {
        Some(_) => Abi::Standard,
        None => Abi::Mpich,
    });
    fs::write(out.join("types.rs"), api.rust_types())?;
    fs::write(out.join("exports.rs"), api.rust_entry_points())?;

    // The C programs that the tests load find the library in the test binary.
    println!("cargo::rustc-link-arg-tests=-rdynamic");

    let sources = ["src/exception.c", "src/wide.c"];
    for source in sources {
        println!("cargo::rerun-if-changed={source}");
    }
    cc::Build::new()
        .files(sources)
        .flag("-fasynchronous-unwind-tables")
        .compile("parts_in_c");
    Ok(())
}
