//! The dynamic loader's auditor, which gives a program Tenon's libraries in place of another MPI's.
//! The manual page `rtld-audit(7)` describes the functions.

use std::ffi::{CStr, CString, OsStr, c_char, c_uint, c_void};
use std::os::unix::ffi::{OsStrExt, OsStringExt};
use std::path::Path;

/// A search begins, with the name as the program gave it.
const LA_SER_ORIG: c_uint = 1;

/// The start of the loader's record of an object.
#[repr(C)]
struct LinkMap {
    address: usize,
    name: *const c_char,
}

/// The stem and major version of a library, as `libmpi` and `12` of `/opt/libmpi-1a2b3c.so.12.5`, whose hash
/// comes of being put in a Python wheel.
fn parse(path: &CStr) -> Option<(&str, Option<&str>)> {
    let name = Path::new(OsStr::from_bytes(path.to_bytes()))
        .file_name()?
        .to_str()?;
    let (stem, version) = name.split_once(".so")?;
    Some((stem.split('-').next()?, version.split('.').nth(1)))
}

fn substitute(path: &CStr) -> Option<&'static str> {
    let (stem, version) = parse(path)?;
    // Cray's names end in the compiler's.
    let compilers = ["_cray", "_gnu", "_intel", "_aocc", "_amd", "_nvidia"];
    let stem = compilers
        .iter()
        .find_map(|end| stem.split_once(end))
        .map_or(stem, |(stem, _)| stem);
    match (stem, version) {
        ("libmpi_abi", _) => Some("libmpi_abi.so.1"),
        (_, Some(version)) if version != "12" && version != "0" => None,
        ("libmpi" | "libmpich", _) => Some("libmpi.so.12"),
        ("libmpifort" | "libmpichfort", _) => Some("libmpifort.so.12"),
        ("libmpicxx" | "libmpichcxx", _) => Some("libmpicxx.so.12"),
        _ => None,
    }
}

/// The path of a library that is installed beside this one.
fn beside_us(name: &str) -> Option<CString> {
    // SAFETY: the record may be all zeros. On success its file name is a C string that lasts as long as we do.
    let own = unsafe {
        let mut found: libc::Dl_info = std::mem::zeroed();
        (libc::dladdr(la_version as *const c_void, &mut found) != 0)
            .then(|| CStr::from_ptr(found.dli_fname))?
    };
    let path = Path::new(OsStr::from_bytes(own.to_bytes())).with_file_name(name);
    CString::new(path.into_os_string().into_vec()).ok()
}

#[unsafe(no_mangle)]
extern "C" fn la_version(_newest: c_uint) -> c_uint {
    1
}

#[unsafe(no_mangle)]
unsafe extern "C" fn la_objsearch(
    name: *const c_char,
    _cookie: *mut usize,
    stage: c_uint,
) -> *const c_char {
    // SAFETY: the loader passes a C string.
    let ours = substitute(unsafe { CStr::from_ptr(name) }).filter(|_| stage == LA_SER_ORIG);
    // The loader goes on using the path, so it is never freed.
    ours.and_then(beside_us)
        .map_or(name, |path| path.into_raw())
}

/// A program may look for several MPIs in turn, so only one that is found is refused.
#[unsafe(no_mangle)]
unsafe extern "C" fn la_objopen(
    object: *const LinkMap,
    _namespace: isize,
    _cookie: *mut usize,
) -> c_uint {
    // SAFETY: the loader passes its record, whose name is a C string.
    let path = unsafe { CStr::from_ptr((*object).name) };
    if matches!(parse(path), Some(("libmpi", Some(_)))) && substitute(path).is_none() {
        eprintln!(
            "tenon-run: the program loads {}, which does not have MPICH's binary interface. \
             Open MPI's is libmpi.so.40. Use a build for MPICH, or rebuild it with Tenon's mpicc",
            path.to_string_lossy()
        );
        // SAFETY: it has no preconditions.
        unsafe { libc::_exit(126) }
    }
    0
}
