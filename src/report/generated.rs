//! This file tells a file that a program writes anew in each build from one that a person keeps
//! editing. Both miss every time, but only the first is a fault of the build.

use std::fs::File;
use std::io::Read;
use std::os::unix::fs::MetadataExt;
use std::path::Path;

use bstr::ByteSlice;

use crate::base::digest::Digest;
use crate::base::os::as_bytes;

const MAX_BYTES: u64 = 16 << 20;
/// A generator signs its work within this many bytes of the start.
const HEAD_BYTES: usize = 1024;
const SIGNATURES: &[&str] = &["generated", "do not edit"];
/// A build directory has one of these at its top.
const BUILD_MARKERS: &[&str] = &["CMakeCache.txt", "meson-private", "CACHEDIR.TAG"];

/// What a changed file says of its author.
pub struct Traits {
    pub looks_generated: bool,
    /// This stays the same if the file's parts only change places.
    pub unordered_content: Digest,
}

/// `None` if the file cannot be read.
pub fn examine(path: &Path) -> Option<Traits> {
    let metadata = path.metadata().ok().filter(|found| found.is_file())?;
    let mut text = Vec::new();
    let mut bounded = File::open(path).ok()?.take(MAX_BYTES);
    bounded.read_to_end(&mut text).ok()?;

    let mut counts = [0u64; 256];
    for &byte in &text {
        counts[usize::from(byte)] += 1;
    }
    Some(Traits {
        looks_generated: is_signed(path, &text)
            || is_in_build_directory(path)
            || tells_the_time(&text, metadata.mtime()),
        unordered_content: Digest::of_parts(counts.map(u64::to_le_bytes)),
    })
}

fn is_signed(path: &Path, text: &[u8]) -> bool {
    let name = as_bytes(path.file_name().unwrap_or_default());
    let head = &text[..text.len().min(HEAD_BYTES)];
    let words = [name, head].concat().to_ascii_lowercase();
    SIGNATURES.iter().any(|it| words.contains_str(it))
}

/// A build in the source directory has people's files in it too.
fn is_in_build_directory(path: &Path) -> bool {
    path.ancestors().skip(1).any(|directory| {
        let has = |name: &str| directory.join(name).exists();
        BUILD_MARKERS.iter().any(|marker| has(marker)) && !has("CMakeLists.txt")
    })
}

/// Whether the text holds the time at which it was written, as seconds since 1970 or as a clock
/// shows it. The hour depends on the time zone, so only the minute and the second are compared.
fn tells_the_time(text: &[u8], written: i64) -> bool {
    const LONGEST_RUN: i64 = 3;
    (written - LONGEST_RUN..=written + 1).any(|moment| {
        let on_clock = format!(":{:02}:{:02}", moment / 60 % 60, moment % 60);
        text.contains_str(moment.to_string()) || text.contains_str(on_clock)
    })
}

#[cfg(test)]
mod tests {
    use std::fs;

    use super::*;

    fn traits_of(name: &str, text: &str) -> Traits {
        let directory = tempfile::tempdir().unwrap();
        fs::create_dir_all(directory.path().join("out/meson-private")).unwrap();
        fs::write(directory.path().join(name), text).unwrap();
        examine(&directory.path().join(name)).unwrap()
    }

    #[test]
    fn a_generator_shows_in_the_name_the_text_or_the_place() {
        assert!(!traits_of("a.h", "int a; // Since 1700000000.").looks_generated);
        assert!(traits_of("a.generated.h", "int a;").looks_generated);
        assert!(traits_of("a.h", "// DO NOT EDIT\nint a;").looks_generated);
        assert!(traits_of("out/a.h", "int a;").looks_generated);
        assert!(tells_the_time(b"at 14:13:20", 1_700_000_001));
        assert!(tells_the_time(b"#define NOW 1700000000123", 1_700_000_001));
    }

    #[test]
    fn shuffling_keeps_the_unordered_content() {
        let [before, shuffled, edited] = ["int a, b;", "int b, a;", "int a, c;"]
            .map(|it| traits_of("a.h", it).unordered_content);
        assert_eq!(before, shuffled);
        assert_ne!(before, edited);
    }
}
