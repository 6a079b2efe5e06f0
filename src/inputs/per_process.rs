//! This file recognises paths that lead to another file in each process, such as `/dev/fd/3`.

use bstr::ByteSlice;

const DESCRIPTORS: &[&str] = &[
    "/dev/fd/",
    "/dev/stdin",
    "/proc/self/fd/",
    "/proc/thread-self/fd/",
];

/// Whether the text names a descriptor. It may be a pipe, which only one program can read.
pub fn names_descriptor(text: &[u8]) -> bool {
    DESCRIPTORS.iter().any(|path| text.contains_str(path))
}

/// Whether the text names a path that means something else in the server than in the caller.
pub fn is_named_in(text: &[u8]) -> bool {
    names_descriptor(text)
        || text.contains_str("/proc/self/")
        || text.contains_str("/proc/thread-self/")
}
