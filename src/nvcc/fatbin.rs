//! Separates `.fatbin.c` into its C, which the host compiler needs, and its data, which only the assembler does.

use bstr::{ByteSlice, ByteVec};

const PLACEHOLDER: &str = ".nvcache_fatbin_data";

pub struct Split {
    /// The source with a placeholder for the data, and no length on the array.
    pub hollow: Vec<u8>,
    /// The data, as assembly.
    pub data: Vec<u8>,
}

/// `None` unless the source has exactly one run of data.
pub fn split(source: &[u8]) -> Option<Split> {
    let (mut hollow, mut data, mut runs, mut in_run) = (Vec::new(), Vec::new(), 0, false);
    for line in source.lines_with_terminator() {
        let directive = line
            .strip_prefix(b"\"")
            .and_then(|line| line.strip_suffix(b"\\n\"\n"))
            .filter(|line| line.starts_with(b".quad "));
        match directive {
            Some(directive) => data.extend([directive, b"\n"].concat()),
            None if line.starts_with(b"extern const unsigned long long ") => {
                hollow.push_str([line.split_once_str("[")?.0, b"[];\n"].concat())
            }
            None => hollow.push_str(line),
        }
        if directive.is_some() && !in_run {
            hollow.push_str(format!("\"{PLACEHOLDER}\\n\"\n"));
            runs += 1;
        }
        in_run = directive.is_some();
    }
    (runs == 1).then_some(Split { hollow, data })
}

/// Puts the data into the assembly that a hollow source compiled to.
pub fn fill(assembly: &[u8], data: &[u8]) -> Option<Vec<u8>> {
    let (before, after) = assembly.split_once_str(&format!("{PLACEHOLDER}\n"))?;
    (!after.contains_str(PLACEHOLDER)).then(|| [before, data, after].concat())
}
