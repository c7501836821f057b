//! A kernel that judges the kind of memory before it looks for unread reports, played by this
//! program's own `ioctl`.

use std::ffi::{c_int, c_ulong, c_void};
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::SeqCst;

static CARELESS: AtomicBool = AtomicBool::new(false);

#[unsafe(no_mangle)]
unsafe extern "C" fn ioctl(fd: c_int, request: c_ulong, argument: *mut c_void) -> c_int {
    // SAFETY: the arguments go to the kernel as they came, and `errno` is this thread's.
    unsafe {
        let status = libc::syscall(libc::SYS_ioctl, fd, request, argument);
        let errno = libc::__errno_location();
        if status < 0 && *errno == libc::EAGAIN && CARELESS.load(SeqCst) {
            *errno = libc::EINVAL;
        }
        status as c_int
    }
}

#[test]
fn memory_is_not_watched_unless_the_kernel_tells_of_unread_reports() {
    let expected = match regcache::check_watching() {
        Ok(()) => "userfaultfd cannot tell when a report is unread".into(),
        Err(denied) => denied.to_string(),
    };
    CARELESS.store(true, SeqCst);
    let error = regcache::check_watching().unwrap_err();
    assert_eq!(error.to_string(), expected);
}
