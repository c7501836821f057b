//! There is one test, since it closes the standard input of the whole process.

use std::fs::File;
use std::io;
use std::os::fd::AsRawFd;
use std::sync::Barrier;

fn null() -> File {
    File::open("/dev/null").unwrap()
}

fn use_stdin() -> [Option<i32>; 2] {
    let error = |count: isize| (count < 0).then(|| io::Error::last_os_error().raw_os_error())?;
    let mut byte = 0u8;
    // SAFETY: both calls touch one byte, at `byte`.
    unsafe {
        [
            error(libc::read(0, (&raw mut byte).cast(), 1)),
            error(libc::write(0, (&raw const byte).cast(), 1)),
        ]
    }
}

#[test]
fn a_closed_stream_is_never_taken_and_stays_closed() {
    // SAFETY: nothing in this process uses its standard input.
    unsafe { libc::close(0) };
    unobtrusive::open(|| {
        assert!(unobtrusive::open(null).as_raw_fd() > 2);
        assert!(null().as_raw_fd() > 2, "the inner call ended the outer");
        assert_eq!(use_stdin(), [Some(libc::EBADF); 2]);
    });
    assert_eq!(null().as_raw_fd(), 0);

    // The thread that placed the placeholder leaves while another still needs it.
    let step = Barrier::new(2);
    let late = std::thread::scope(|scope| {
        scope.spawn(|| {
            unobtrusive::open(|| (step.wait(), step.wait()));
            step.wait();
        });
        step.wait();
        unobtrusive::open(|| {
            step.wait();
            step.wait();
            null()
        })
    });
    assert!(late.as_raw_fd() > 2);

    // SAFETY: as above.
    unobtrusive::open(|| unsafe { libc::dup2(late.as_raw_fd(), 0) });
    assert_eq!(use_stdin()[0], None, "the program's own stream was closed");
}
