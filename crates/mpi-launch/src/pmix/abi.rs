//! The little of PMIx's C interface that a client needs. Only from version 4 on does registering a handler return a
//! status, so that is left out.

use std::ffi::{CStr, OsStr, c_char, c_int, c_void};

use libloading::os::unix::{Library, RTLD_GLOBAL, RTLD_NOW};

pub(super) type Status = c_int;
pub(super) const SUCCESS: Status = 0;
pub(super) const NOT_FOUND: Status = -46;
/// A nonblocking call has ended at once, and calls nobody back.
pub(super) const OPERATION_SUCCEEDED: Status = -157;
/// The server is gone, as versions from 4 and before 4 say it.
pub(super) const LOST_CONNECTION: [Status; 2] = [-61, -101];

pub(super) const ANY_RANK: u32 = u32::MAX;
pub(super) const WHOLE_JOB: u32 = u32::MAX - 1;
pub(super) const GLOBAL_SCOPE: u8 = 3;
pub(super) const LONGEST_KEY: usize = 511;

pub(super) const BOOL: u16 = 1;
pub(super) const UINT32: u16 = 14;
pub(super) const BYTES: u16 = 27;

#[derive(Clone, Copy)]
#[repr(C)]
pub(super) struct Proc {
    pub(super) namespace: [c_char; 256],
    pub(super) rank: u32,
}

#[repr(C)]
pub(super) struct Value {
    pub(super) kind: u16,
    pub(super) data: Data,
}

#[repr(C)]
pub(super) union Data {
    pub(super) number: u32,
    pub(super) bytes: Bytes,
    /// As large as the largest of C's members.
    pub(super) raw: [u8; 24],
}

#[derive(Clone, Copy)]
#[repr(C)]
pub(super) struct Bytes(pub(super) *const u8, pub(super) usize);

#[repr(C)]
pub(super) struct Info {
    key: [u8; LONGEST_KEY + 1],
    flags: u32,
    value: Value,
}

// SAFETY: the only constructor stores no pointer.
unsafe impl Sync for Info {}

impl Info {
    /// A directive that is set to true.
    pub(super) const fn flag(name: &CStr) -> Self {
        let (mut key, mut raw) = ([0; _], [0; _]);
        key.split_at_mut(name.count_bytes())
            .0
            .copy_from_slice(name.to_bytes());
        raw[0] = 1;
        Self {
            key,
            flags: 0,
            value: Value {
                kind: BOOL,
                data: Data { raw },
            },
        }
    }
}

type Opaque = *mut c_void;
pub(super) type Done = extern "C" fn(Status, Opaque);
pub(super) type Handled =
    unsafe extern "C" fn(Status, *const Info, usize, Option<Done>, Opaque, Opaque);
type Handler = unsafe extern "C" fn(
    usize,
    Status,
    *const Proc,
    *const Info,
    usize,
    *const Info,
    usize,
    Option<Handled>,
    Opaque,
);

macro_rules! functions {
    ($($field:ident = $name:literal($($parameter:ty),*) -> $result:ty;)+) => {
        pub(super) struct Functions {
            $(pub(super) $field: unsafe extern "C" fn($($parameter),*) -> $result,)+
        }

        impl Functions {
            /// Loads the library for good. Its plugins look for its symbols in the global scope.
            pub(super) fn load(path: &OsStr) -> Result<Self, libloading::Error> {
                // SAFETY: it is a PMIx library, whose functions have these types, and it is never unloaded.
                unsafe {
                    let library = std::mem::ManuallyDrop::new(Library::open(Some(path), RTLD_NOW | RTLD_GLOBAL)?);
                    Ok(Self { $($field: *library.get($name.as_bytes())?,)+ })
                }
            }
        }
    };
}

functions! {
    init = "PMIx_Init"(*mut Proc, *const Info, usize) -> Status;
    finalize = "PMIx_Finalize"(*const Info, usize) -> Status;
    abort = "PMIx_Abort"(c_int, *const c_char, *const Proc, usize) -> Status;
    put = "PMIx_Put"(u8, *const c_char, *const Value) -> Status;
    commit = "PMIx_Commit"() -> Status;
    fence = "PMIx_Fence_nb"(*const Proc, usize, *const Info, usize, Done, Opaque) -> Status;
    get = "PMIx_Get"(*const Proc, *const c_char, *const Info, usize, *mut *mut Value) -> Status;
    register = "PMIx_Register_event_handler"(*const Status, usize, *const Info, usize, Handler, Opaque, Opaque) -> ();
    error_string = "PMIx_Error_string"(Status) -> *const c_char;
}
