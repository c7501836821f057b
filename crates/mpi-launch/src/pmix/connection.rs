//! The one connection that a process has to its PMIx server. The library's own thread serves it.

use std::ffi::{CStr, OsStr, c_void};
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::ptr::{null, null_mut};
use std::sync::OnceLock;
use std::sync::atomic::Ordering::{AcqRel, Acquire, Release};
use std::sync::atomic::{AtomicBool, AtomicI32, AtomicU32};
use std::{io, slice};

use rustix::event::{EventfdFlags, eventfd};

use super::abi::{self, Bytes, Data, Functions, Handled, Info, Proc, Status, Value};
use crate::Error;

static CONNECTION: OnceLock<Connection> = OnceLock::new();

/// No status has this value.
const PENDING: Status = Status::MAX;

pub(crate) struct Connection {
    call: Functions,
    me: Proc,
    /// The library's thread rings it when a fence ends or the server is lost.
    bell: OwnedFd,
    /// The outcome of the latest fence.
    fence: AtomicI32,
    is_lost: AtomicBool,
    /// The process that has yet to finalize, or 0. A forked child is not that process.
    unfinalized: AtomicU32,
}

/// What a key holds.
pub(super) enum Found {
    Number(u32),
    Bytes(Vec<u8>),
    Nothing,
}

impl Connection {
    pub(crate) fn get() -> Option<&'static Self> {
        CONNECTION.get()
    }

    /// Connects through the library at `path`. Only a process's first call does.
    pub(super) fn open(path: &OsStr) -> Result<&'static Self, Error> {
        static IS_TAKEN: AtomicBool = AtomicBool::new(false);
        if IS_TAKEN.swap(true, AcqRel) {
            return Err(Error::AlreadyConnected);
        }
        let mut this = Self {
            call: Functions::load(path).map_err(|error| Error::NoPmix(error.to_string()))?,
            me: Proc {
                namespace: [0; _],
                rank: 0,
            },
            bell: eventfd(0, EventfdFlags::CLOEXEC | EventfdFlags::NONBLOCK)
                .map_err(io::Error::from)?,
            fence: abi::SUCCESS.into(),
            is_lost: false.into(),
            unfinalized: std::process::id().into(),
        };
        // SAFETY: it writes one `Proc`, and has no directives.
        let status = unobtrusive::with_signals_blocked(|| unsafe {
            (this.call.init)(&raw mut this.me, null(), 0)
        });
        this.check("PMIx_Init", status)?;
        let this = CONNECTION.get_or_init(|| this);
        let codes = &abi::LOST_CONNECTION;
        // SAFETY: the codes and the handler are static, and the rest is optional.
        unsafe {
            (this.call.register)(
                codes.as_ptr(),
                codes.len(),
                null(),
                0,
                on_loss,
                null_mut(),
                null_mut(),
            )
        };
        Ok(this)
    }

    pub(crate) fn rank(&self) -> u32 {
        self.me.rank
    }

    pub(super) fn bell(&self) -> BorrowedFd<'_> {
        self.bell.as_fd()
    }

    pub(super) fn put(&self, key: &CStr, bytes: &[u8]) -> Result<(), Error> {
        let value = Value {
            kind: abi::BYTES,
            data: Data {
                bytes: Bytes(bytes.as_ptr(), bytes.len()),
            },
        };
        // SAFETY: it only reads the key and the value, and copies them before it returns.
        self.check("PMIx_Put", unsafe {
            (self.call.put)(abi::GLOBAL_SCOPE, key.as_ptr(), &value)
        })
    }

    pub(super) fn find(&self, rank: u32, key: &CStr) -> Result<Found, Error> {
        let (owner, mut value) = (Proc { rank, ..self.me }, null_mut());
        // SAFETY: it reads the owner and the key, and writes one pointer.
        match unsafe { (self.call.get)(&owner, key.as_ptr(), null(), 0, &mut value) } {
            abi::NOT_FOUND => return Ok(Found::Nothing),
            status => self.check("PMIx_Get", status)?,
        }
        // SAFETY: on success the value is ours, and its kind says which member it has. It and its bytes
        // come from `malloc`.
        unsafe {
            let found = match ((*value).kind, &(*value).data) {
                (abi::UINT32, data) => Found::Number(data.number),
                (abi::BYTES, data) if data.bytes.0.is_null() => Found::Bytes(Vec::new()),
                (
                    abi::BYTES,
                    &Data {
                        bytes: Bytes(start, len),
                    },
                ) => {
                    let copy = slice::from_raw_parts(start, len).to_vec();
                    libc::free(start.cast_mut().cast());
                    Found::Bytes(copy)
                }
                _ => Found::Nothing,
            };
            libc::free(value.cast());
            Ok(found)
        }
    }

    /// Publishes what has been put, and enters a fence of the whole job, unless it is in one.
    pub(super) fn enter_fence(&self) -> Result<(), Error> {
        static COLLECT: Info = Info::flag(c"pmix.collect");
        if self.fence.swap(PENDING, AcqRel) == PENDING {
            return Ok(());
        }
        // SAFETY: it has no arguments.
        self.check("PMIx_Commit", unsafe { (self.call.commit)() })?;
        // SAFETY: no processes means all of the job's. The directive and the callback are static.
        match unsafe { (self.call.fence)(null(), 0, &COLLECT, 1, on_fence, null_mut()) } {
            abi::SUCCESS => {}
            abi::OPERATION_SUCCEEDED => on_fence(abi::SUCCESS, null_mut()),
            failure => on_fence(failure, null_mut()),
        }
        Ok(())
    }

    /// Whether no fence is under way. It fails once the server is lost.
    pub(super) fn poll(&self) -> Result<bool, Error> {
        // Silenced first, so that no news is missed. It fails only if the bell has not rung.
        _ = rustix::io::read(&self.bell, &mut [0; 8]);
        match self.fence.load(Acquire) {
            _ if self.is_lost.load(Acquire) => {
                Err(io::Error::from(io::ErrorKind::UnexpectedEof).into())
            }
            PENDING => Ok(false),
            status => self.check("PMIx_Fence_nb", status).map(|()| true),
        }
    }

    pub(crate) fn is_unfinalized(&self) -> bool {
        self.unfinalized.load(Acquire) == std::process::id()
    }

    pub(super) fn finalize(&self) -> Result<(), Error> {
        self.unfinalized.store(0, Release);
        // SAFETY: it has no directives. The library refuses later calls.
        self.check("PMIx_Finalize", unsafe { (self.call.finalize)(null(), 0) })
    }

    /// Has the launcher end the job. It may return before that.
    pub(crate) fn abort(&self, status: i32) {
        // SAFETY: the message is a C string, and no processes means all of the job's.
        unsafe { (self.call.abort)(status, c"aborted".as_ptr(), null(), 0) };
    }

    fn check(&self, function: &'static str, status: Status) -> Result<(), Error> {
        // SAFETY: for any number it returns a static C string.
        let name = || unsafe { CStr::from_ptr((self.call.error_string)(status)) };
        (status == abi::SUCCESS)
            .then_some(())
            .ok_or_else(|| Error::Pmix(function, name().to_string_lossy().into()))
    }
}

/// Makes a change from the library's thread, and rings the bell.
fn announce(change: impl FnOnce(&Connection)) {
    if let Some(this) = Connection::get() {
        change(this);
        // It fails only if the bell is ringing already.
        _ = rustix::io::write(&this.bell, &1u64.to_ne_bytes());
    }
}

extern "C" fn on_fence(status: Status, _: *mut c_void) {
    announce(|this| this.fence.store(status, Release));
}

unsafe extern "C" fn on_loss(
    _handler: usize,
    _status: Status,
    _source: *const Proc,
    _info: *const Info,
    _info_len: usize,
    _results: *const Info,
    _results_len: usize,
    handled: Option<Handled>,
    state: *mut c_void,
) {
    announce(|this| this.is_lost.store(true, Release));
    // SAFETY: a handler must call this once, with the state that came with it.
    handled.inspect(|handled| unsafe { handled(abi::SUCCESS, null(), 0, None, null_mut(), state) });
}
