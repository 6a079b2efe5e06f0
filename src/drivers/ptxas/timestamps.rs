//! This file makes an entry depend on the timestamps that its cubin holds. ptxas looks up the
//! sources that the PTX names, and may write their timestamps into the cubin.

use std::collections::{BTreeSet, HashMap, HashSet};

use bstr::BString;
use memchr::memmem;

use crate::base::words::Needles;
use crate::cpp::markers;
use crate::inputs::condition::Timestamp;
use crate::plan::{NewEntry, Proviso};

/// The timestamps of the sources, as they were before the run.
pub struct SourceTimestamps(pub Vec<Timestamp>);

impl Proviso for SourceTimestamps {
    fn complete(&self, entry: &mut NewEntry) -> Result<(), String> {
        let found = self.0.iter().filter_map(|timestamp| timestamp.found);
        let recorded = recorded_timestamps(entry.outcome.windows(), found);
        for timestamp in BTreeSet::from_iter(&self.0) {
            if *timestamp != entry.view.timestamp(&timestamp.path) {
                return Err(format!("{} changed during the compile", timestamp.path));
            }
            // A source that is absent now would be recorded if it appeared.
            if timestamp
                .found
                .is_none_or(|found| recorded.contains(&found))
            {
                entry.condition.timestamps.push(timestamp.clone());
            }
        }
        Ok(())
    }
}

/// Returns the path in each directive of the form `.file 1 "path"`.
pub fn source_files(ptx: &[u8]) -> Vec<BString> {
    const DIRECTIVE: &str = ".file";
    memmem::find_iter(ptx, DIRECTIVE)
        .filter_map(|at| path_after_file_number(&ptx[at + DIRECTIVE.len()..]))
        .collect()
}

fn path_after_file_number(text: &[u8]) -> Option<BString> {
    let is_in_number = |byte: &u8| byte.is_ascii_digit() || b" \t\r\x0c".contains(byte);
    let number_length = text.iter().position(|byte| !is_in_number(byte))?;
    let quoted = text[number_length..].strip_prefix(b"\"")?;
    let mut length = 0;
    loop {
        match quoted.get(length)? {
            b'"' => return Some(markers::unescape(&quoted[..length])),
            b'\n' => return None,
            b'\\' => length += 2,
            _ => length += 1,
        }
    }
}

/// Those pairs of a file's timestamp and size that a line table in one of the cubins holds, as
/// ptxas 12 writes them.
fn recorded_timestamps<'a>(
    cubins: impl IntoIterator<Item = &'a [u8]>,
    timestamps: impl IntoIterator<Item = (u64, u64)>,
) -> HashSet<(u64, u64)> {
    let with_entry = |(mtime, size)| ([leb128(mtime), leb128(size)].concat(), (mtime, size));
    let by_table_entry: HashMap<_, _> = timestamps.into_iter().map(with_entry).collect();
    let table_entries = Needles::new(by_table_entry.keys());
    let found = table_entries.found_in(cubins).into_iter();
    found.map(|&entry| by_table_entry[entry]).collect()
}

/// Encodes a number as DWARF does: seven bits to a byte, with the top bit set if more follow.
fn leb128(mut value: u64) -> Vec<u8> {
    let mut bytes = Vec::new();
    while value >= 0x80 {
        bytes.push(value as u8 | 0x80);
        value >>= 7;
    }
    bytes.push(value as u8);
    bytes
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    #[test]
    fn file_directives_give_their_paths() {
        let ptx = b"\t.file\t1 \"/a b.cu\"\n.file 2 \"c\\\\d.h\", 17, 4\n// x.file is \"no\"\n";
        assert_eq!(source_files(ptx), ["/a b.cu", "c\\d.h"]);
    }

    #[test]
    fn a_timestamp_is_found_beside_its_size() {
        let cubin = b"a.cu\0\xe5\x8e\x26\x80\x01\0";
        let large = [&b"\xe5\x8e\x26\0".repeat(500_000), &cubin[..]].concat();
        let sizes = (1..50_000).map(|size| (624_485, size));
        let recorded = recorded_timestamps([&large[..]], sizes.chain([(624_486, 128)]));
        assert_eq!(recorded, [(624_485, 128)].into());
    }

    #[test]
    fn one_line_may_hold_many_directives() {
        let line = ".file 1 \"a\\\".cu\" ld x.file; ".repeat(100_000);
        assert!(source_files(line.as_bytes()) == ["a\".cu"; 100_000]);
    }

    proptest! {
        #[test]
        fn any_path_is_read_from_its_directive(path in "[a \\\\\"é1]{0,8}", end in "(, 17, 4)?") {
            let ptx = format!("\t.file\t12 {path:?}{end}\n");
            prop_assert_eq!(source_files(ptx.as_bytes()), [path]);
        }
    }
}
