//! Paths that lead to another file in each process, such as `/dev/fd/3` or `/proc/self/cwd/a.h`.

use bstr::ByteSlice;

const DESCRIPTORS: &[&str] = &[
    "/dev/fd/",
    "/dev/stdin",
    "/proc/self/fd/",
    "/proc/thread-self/fd/",
];
const PROCESS_DIRECTORIES: &[&str] = &["/proc/self/", "/proc/thread-self/"];

/// Whether the text names a descriptor. It may be a pipe, which only one program can read.
pub fn names_descriptor(text: &[u8]) -> bool {
    DESCRIPTORS.iter().any(|path| text.contains_str(path))
}

/// Whether the text names a path that means something else in the server than in the caller.
pub fn is_named_in(text: &[u8]) -> bool {
    names_descriptor(text)
        || PROCESS_DIRECTORIES
            .iter()
            .any(|path| text.contains_str(path))
}
