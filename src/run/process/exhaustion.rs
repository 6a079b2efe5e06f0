//! This file recognises a tool that failed because a resource ran out.
//!
//! Such a failure says nothing about the source. The plain compiler has fewer processes and files in
//! flight than nvcache, so it may still succeed. If a source merely quotes one of these phrases in
//! an error, the cost is one more compile.

use bstr::ByteSlice;

/// These are in lower case. Most are the C library's words for an error number.
const PHRASES: &[&str] = &[
    // Processes and threads.
    "resource temporarily unavailable",
    "cannot fork",
    "can't fork",
    "cannot execute",
    "unable to execute command",
    "pthread_create failed",
    // Descriptors.
    "too many open files",
    // The loader gives only the error's number when it lacks descriptors.
    "error while loading shared libraries",
    // Memory and address space.
    "cannot allocate memory",
    "out of memory",
    "memory exhausted",
    "memory allocation",
    "bad_alloc",
    "failed to map segment",
    // Disk space and file size.
    "no space left on device",
    "quota exceeded",
    "file too large",
    "file size limit exceeded",
    // Tokens of the build's jobserver.
    "jobserver requested, but an error occurred",
];

/// The statuses with which a shell or the loader says that a program could not be started.
const NOT_STARTED: [i32; 2] = [126, 127];

/// Returns whether a tool's exit status or its messages blame a lack of some resource.
pub fn is_reported(status: Option<i32>, stdout: &[u8], stderr: &[u8]) -> bool {
    let text = [stdout, stderr].concat().to_ascii_lowercase();
    status.is_some_and(|status| NOT_STARTED.contains(&status))
        || PHRASES.iter().any(|phrase| text.contains_str(phrase))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_lack_of_resources_is_told_apart_from_a_compile_error() {
        for message in [
            "gcc: fatal error: cannot execute 'cc1plus': vfork: Resource temporarily unavailable",
            "/bin/sh: 1: Cannot fork",
            "a.h:1:10: fatal error: b.h: Too many open files",
            "cc1plus: out of memory allocating 65536 bytes after a total of 1 bytes",
            "virtual memory exhausted: Cannot allocate memory",
            "ptxas fatal   : Memory allocation failure",
            "Catastrophic error: out of memory",
            "a.o: Disk quota exceeded",
        ] {
            assert!(is_reported(Some(1), b"", message.as_bytes()), "{message}");
        }
        assert!(is_reported(Some(127), b"", b""));
        let error = b"a.cu(1): error: identifier \"memory\" is undefined";
        assert!(!is_reported(Some(1), b"", error));
    }
}
