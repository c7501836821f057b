//! Where in the program a call came from.

use std::ffi::{CStr, c_void};
use std::path::Path;

/// Enough to get out of the library, even where it is not optimised.
const DEPTH: usize = 32;
/// C++ templates can make a name as long as a page.
const LONGEST_NAME: usize = 120;

/// The Rust crates whose frames lie between a program and the taking of a backtrace.
const INSIDE: [&str; 7] = [
    "mpi-profile",
    "mpi-runtime",
    "mpi-facade",
    "mpi-abi",
    "backtrace",
    "core",
    "std",
];

/// The return addresses that led to a call.
///
/// ```
/// println!("called from {}", mpi_profile::Stack::capture().describe(3).join(", from "));
/// ```
#[derive(Clone, Copy, Default, PartialEq, Eq, Hash)]
pub struct Stack([usize; DEPTH]);

impl Stack {
    /// The calling thread's.
    pub fn capture() -> Self {
        let mut this = Self::default();
        let mut places = this.0.iter_mut();
        backtrace::trace(|frame| {
            places
                .next()
                .map(|place| *place = frame.ip().addr())
                .is_some()
        });
        this
    }

    /// Up to `most` of the program's own frames, innermost first, as `solve (solver.c:42)`. Without debug
    /// information a frame has its file and offset. It takes the dynamic loader's lock, and much stack.
    pub fn describe(&self, most: usize) -> Vec<String> {
        let addresses = self.0.iter().take_while(|&&address| address != 0);
        let located = addresses.map(|&address| (address, module(address)));
        // The C library's debug information is slow to read, and says nothing of the program.
        let own = located.skip_while(|(_, (file, _))| file.starts_with("libmpi"));
        let own = own.take_while(|(_, (file, _))| !file.starts_with("libc.so"));
        let frames = own
            .flat_map(|(address, module)| resolve(address, module))
            .take(most);
        let show = |(name, place): (String, String)| {
            format!(
                "{} ({place})",
                &name[..name.floor_char_boundary(LONGEST_NAME)]
            )
            .replace(char::is_control, " ")
        };
        frames.map(show).collect()
    }
}

/// The name of the file that is mapped at `address`, and the offset from its start.
fn module(address: usize) -> (String, usize) {
    // SAFETY: the record may be all zeros, and any address may be asked about. A name is a C string, which is
    // copied at once.
    unsafe {
        let mut found: libc::Dl_info = std::mem::zeroed();
        if libc::dladdr(address as *const c_void, &mut found) == 0 || found.dli_fname.is_null() {
            return ("?".into(), address);
        }
        let path = CStr::from_ptr(found.dli_fname).to_string_lossy();
        (
            path.rsplit('/').next().unwrap_or_default().into(),
            address - found.dli_fbase.addr(),
        )
    }
}

/// Whether a function is of one of those crates. Depending on the debug information, only its name or only its
/// source may tell.
fn is_inside(name: &str, source: Option<&Path>) -> bool {
    if source.is_some_and(|path| path.extension().is_none_or(|it| it != "rs")) {
        return false;
    }
    let name = name.trim_start_matches('<');
    let in_src = source.and_then(|path| path.ancestors().find(|it| it.ends_with("src")));
    let package = in_src.and_then(|src| src.parent()?.file_name()?.to_str());
    // A package from a registry has its version in its directory's name.
    let package = package.map(|it| it.trim_end_matches(|c: char| !c.is_alphabetic()).to_owned());
    let mut owners = [
        package,
        name.split_once("::")
            .map(|(owner, _)| owner.replace('_', "-")),
    ]
    .into_iter();
    name.starts_with("PMPI_")
        || name.starts_with("__rust")
        || owners.any(|it| it.is_some_and(|it| INSIDE.contains(&&*it)))
}

/// The name and place of the program's function at `address`, after those that were inlined into it.
fn resolve(address: usize, (file, offset): (String, usize)) -> Vec<(String, String)> {
    let (mut frames, mut is_known, in_module) = (Vec::new(), false, format!("{file}+{offset:#x}"));
    backtrace::resolve(address as *mut c_void, |symbol| {
        let name = symbol.name().map_or("?".into(), |name| format!("{name:#}"));
        let line = symbol
            .filename()
            .and_then(Path::file_name)
            .zip(symbol.lineno());
        let place = line.map_or(in_module.clone(), |(file, line)| {
            format!("{}:{line}", file.display())
        });
        frames.extend((!is_inside(&name, symbol.filename())).then_some((name, place)));
        is_known = true;
    });
    frames.extend((!is_known).then(|| ("?".into(), in_module)));
    frames
}
