//! This library is preloaded into a tool that is to be forked. It is a crate of its own, which
//! `build.rs` compiles and the program carries inside.
//!
//! It answers the `fopen` of the tool's input with a stream of its own. So it is called whenever the
//! tool has used up the text that it was given, and can fork there.

mod parser;
#[path = "../protocol.rs"]
mod protocol;
mod stand_ins;
mod system;

use std::ffi::{CStr, c_char, c_int, c_void};
use std::io::SeekFrom;
use std::os::unix::ffi::OsStrExt;
use std::sync::Mutex;
use std::{env, io, ptr, slice};

use parser::Parser;
use system::StreamFunctions;

static PARSER: Mutex<Option<Parser>> = Mutex::new(None);

/// The loader calls this before the tool's own code.
#[used]
#[unsafe(link_section = ".init_array")]
static ON_LOAD: extern "C" fn() = take_first_order;

extern "C" fn take_first_order() {
    let Some(directory) = env::var_os(protocol::DIRECTORY_VARIABLE) else {
        return;
    };
    for variable in ["LD_PRELOAD", protocol::DIRECTORY_VARIABLE] {
        // SAFETY: The process has one thread until the tool's code runs.
        unsafe { env::remove_var(variable) };
    }
    let parser = or_give_up(Parser::new(directory.as_bytes()));
    *PARSER.lock().unwrap() = Some(parser);
}

/// The server then runs the tool without this library.
fn or_give_up<T>(result: io::Result<T>) -> T {
    result.unwrap_or_else(|_| system::exit(protocol::GAVE_UP))
}

fn with_parser<T>(work: impl FnOnce(&mut Parser) -> io::Result<T>) -> Option<T> {
    let mut parser = PARSER.lock().unwrap();
    parser.as_mut().map(|parser| or_give_up(work(parser)))
}

/// Takes the place of the C library's function.
///
/// # Safety
///
/// Both arguments must be C strings.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn fopen(path: *const c_char, mode: *const c_char) -> *mut c_void {
    // SAFETY: The path is a C string. The reference ends before the parser can overwrite that.
    let stand_in = stand_ins::index_of(unsafe { CStr::from_ptr(path) }.to_bytes());
    match with_parser(|parser| parser.before_opening(stand_in)).flatten() {
        Some(stream) => system::open_stream(stream, FUNCTIONS),
        // SAFETY: The caller vouches for the arguments.
        None => unsafe { system::fopen64(path, mode) },
    }
}

const FUNCTIONS: StreamFunctions = StreamFunctions {
    read,
    write: ptr::null(),
    seek,
    close: ptr::null(),
};

unsafe extern "C" fn read(stream: usize, buffer: *mut u8, size: usize) -> isize {
    // SAFETY: The C library hands over a buffer of this size.
    let buffer = unsafe { slice::from_raw_parts_mut(buffer, size) };
    with_parser(|parser| parser.read(stream, buffer)).map_or(-1, |count| count as isize)
}

unsafe extern "C" fn seek(stream: usize, offset: *mut i64, whence: c_int) -> c_int {
    // SAFETY: The C library hands over the address of a number.
    let offset = unsafe { &mut *offset };
    let target = match whence {
        0 => SeekFrom::Start(*offset as u64),
        1 => SeekFrom::Current(*offset),
        _ => SeekFrom::End(*offset),
    };
    *offset = with_parser(|parser| parser.seek(stream, target)).unwrap_or_default() as i64;
    0
}
