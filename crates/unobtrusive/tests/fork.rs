//! There is one test, since it closes the standard input of the whole process.

use std::fs::File;
use std::os::fd::AsRawFd;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

/// The wait status of a child that opens a file. It is 0 if the file kept off the streams.
fn open_in_a_child() -> i32 {
    let mut status = -1;
    // SAFETY: the child neither allocates nor returns, and `status` is a valid place to write.
    unsafe {
        let child = libc::fork();
        if child == 0 {
            // This ends a child that hangs.
            libc::alarm(30);
            let file = unobtrusive::open(|| File::open("/dev/null"));
            libc::_exit(file.map_or(2, |file| (file.as_raw_fd() <= 2).into()));
        }
        libc::waitpid(child, &mut status, 0);
    }
    status
}

#[test]
fn a_child_may_be_forked_while_another_thread_opens() {
    // SAFETY: nothing in this process uses its standard input.
    unsafe { libc::close(0) };
    let done = AtomicBool::new(false);
    let failure = std::thread::scope(|scope| {
        scope.spawn(|| {
            while !done.load(Relaxed) {
                unobtrusive::open(|| ());
            }
        });
        let failure = (0..50)
            .map(|_| open_in_a_child())
            .find(|&status| status != 0);
        done.store(true, Relaxed);
        failure
    });
    assert_eq!(failure, None);
}
