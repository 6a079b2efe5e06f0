//! This file wraps the functions of the C library that the standard library lacks. The crate is
//! compiled without Cargo, so it cannot take them from another.

use std::ffi::{c_char, c_int, c_long, c_ulong, c_void};
use std::fs::{File, OpenOptions};
use std::io;
use std::os::fd::{AsRawFd, IntoRawFd};
use std::os::unix::fs::OpenOptionsExt;
use std::os::unix::process::parent_id;
use std::path::Path;

// NVIDIA's tools exist for two architectures, and these numbers are the same on both.
const CLONE_PARENT: c_int = 0x8000;
const SIGCHLD: c_int = 17;
const SIGKILL: c_ulong = 9;
const PR_SET_PDEATHSIG: c_int = 1;
const O_NOCTTY: c_int = 0o400;
const FSETLOCKING_BYCALLER: c_int = 2;
const CLOCKS_PER_MILLISECOND: u64 = 1000;

/// This is the C library's `cookie_io_functions_t`.
#[repr(C)]
pub struct StreamFunctions {
    pub read: unsafe extern "C" fn(usize, *mut u8, usize) -> isize,
    pub write: *const c_void,
    pub seek: unsafe extern "C" fn(usize, *mut i64, c_int) -> c_int,
    pub close: *const c_void,
}

/// This has room for the C library's `jmp_buf`.
type JumpBuffer = [u64; 64];

unsafe extern "C" {
    /// This is the C library's `fopen` under its other name.
    pub fn fopen64(path: *const c_char, mode: *const c_char) -> *mut c_void;
    fn fopencookie(cookie: usize, mode: *const c_char, it: StreamFunctions) -> *mut c_void;
    fn __fsetlocking(stream: *mut c_void, kind: c_int) -> c_int;
    fn clone(
        start: unsafe extern "C" fn(*mut JumpBuffer) -> c_int,
        stack_end: *mut u128,
        flags: c_int,
        argument: *mut JumpBuffer,
        ...
    ) -> c_int;
    fn _setjmp(place: *mut JumpBuffer) -> c_int;
    fn _longjmp(place: *mut JumpBuffer, value: c_int) -> !;
    fn prctl(option: c_int, ...) -> c_int;
    fn dup2(old: c_int, new: c_int) -> c_int;
    safe fn clock() -> c_long;
    safe fn _exit(status: c_int) -> !;
}

#[derive(PartialEq)]
pub enum Forked {
    Old,
    New,
}

/// Copies this process, which must have only this thread. The copy is a child of the server too, so
/// the server collects its status and its costs, and no process is ever left without a parent.
pub fn fork_sibling() -> io::Result<Forked> {
    let server = parent_id();
    let id = clone_on_this_stack(CLONE_PARENT | SIGCHLD);
    if id != 0 {
        return if id > 0 {
            Ok(Forked::Old)
        } else {
            Err(io::Error::last_os_error())
        };
    }
    // SAFETY: The call takes a number, and touches no memory.
    let dies_with_server = unsafe { prctl(PR_SET_PDEATHSIG, SIGKILL) } == 0;
    // No signal comes for a parent that has died already.
    if !dies_with_server || parent_id() != server {
        exit(crate::protocol::GAVE_UP);
    }
    Ok(Forked::New)
}

/// Returns as `fork` does, but takes the flags of `clone`.
///
/// The bare system call would do that, but glibc before 2.25 remembers the id of the process. The copy
/// would then give the old id as its own, and send its own signals there. glibc's `clone` corrects the
/// id, but starts the copy on a new stack, so the copy jumps back to this one.
#[inline(never)]
fn clone_on_this_stack(flags: c_int) -> c_int {
    unsafe extern "C" fn jump_back(place: *mut JumpBuffer) -> c_int {
        // SAFETY: The copy has the frame that filled the buffer, and leaves none with a destructor.
        unsafe { _longjmp(place, 1) }
    }

    let mut place: JumpBuffer = [0; _];
    // The loader may need this much to look `_longjmp` up, since it saves all registers.
    let mut stack = [0u128; 2048];
    // SAFETY: Rust does not know that `_setjmp` returns twice, so this function is never inlined, and
    // reads no variable after the second return. With one thread, no lock can be left held.
    unsafe {
        if _setjmp(&raw mut place) != 0 {
            return 0;
        }
        clone(
            jump_back,
            stack.as_mut_ptr_range().end,
            flags,
            &raw mut place,
        )
    }
}

/// The functions get `stream` as their first argument.
pub fn open_stream(stream: usize, functions: StreamFunctions) -> *mut c_void {
    // SAFETY: The functions have the types that the C library expects.
    unsafe {
        let stream = fopencookie(stream, c"r".as_ptr(), functions);
        if !stream.is_null() {
            // The tool reads a byte at a time, and such a stream would take a lock for each.
            __fsetlocking(stream, FSETLOCKING_BYCALLER);
        }
        stream
    }
}

pub fn point_streams_at(paths: [&Path; 2]) -> io::Result<()> {
    for (descriptor, path) in [1, 2].into_iter().zip(paths) {
        let mut options = OpenOptions::new();
        move_to(
            descriptor,
            options.write(true).custom_flags(O_NOCTTY).open(path)?,
        )?;
    }
    Ok(())
}

pub fn point_descriptor_at(descriptor: c_int, path: &Path) -> io::Result<()> {
    move_to(descriptor, File::open(path)?)
}

fn move_to(descriptor: c_int, file: File) -> io::Result<()> {
    if file.as_raw_fd() == descriptor {
        let _ = file.into_raw_fd();
        return Ok(());
    }
    // SAFETY: Nothing in this library owns the descriptor that is replaced.
    if unsafe { dup2(file.as_raw_fd(), descriptor) } < 0 {
        return Err(io::Error::last_os_error());
    }
    Ok(())
}

pub fn cpu_millis() -> u64 {
    clock().max(0) as u64 / CLOCKS_PER_MILLISECOND
}

/// Ends the process without running any of the tool's code.
pub fn exit(status: c_int) -> ! {
    _exit(status)
}
