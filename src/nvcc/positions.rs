//! When line numbers cannot reach a stage's outputs, and what is left of a text without them.

use std::ops::Range;

use bstr::{ByteSlice, ByteVec};
use memchr::memmem;

use super::plan::{Stage, Tool};
use crate::host::markers;

/// Whether the flags of a toolkit stage put positions, or the working directory, into its outputs.
pub fn flags_use_positions(stage: &Stage) -> bool {
    const TELLTALES: &[&str] = &[
        "line", "debug", "lto", "optix", "-src", "sanitiz", "tile", "prof", "remark", "cover",
    ];
    let mut flags = stage.texts().filter(|text| text.starts_with(b"-"));
    matches!(stage.tool, Tool::Cudafe | Tool::Cicc)
        && flags.any(|flag| {
            flag == "-g" || TELLTALES.iter().any(|telltale| flag.contains_str(telltale))
        })
}

/// Whether the code can ask for its own position.
pub fn text_uses_positions(text: &[u8]) -> bool {
    const BUILTINS: &[&str] = &["LINE", "COLUMN", "FILE", "source_location"];
    memmem::find_iter(text, "__builtin_").any(|at| {
        BUILTINS
            .iter()
            .any(|name| text[at + 10..].starts_with_str(name))
    })
}

/// A last check on what a toolkit stage wrote: line tables, and names that older front ends made from positions.
pub fn output_has_positions(output: &[u8]) -> bool {
    ["\t.loc\t", "\t.loc ", "__cuda_local_var_"]
        .iter()
        .any(|sign| output.contains_str(sign))
}

#[derive(Clone, Copy, PartialEq)]
pub enum LineBreaks {
    Kept,
    /// For a compiler that has no warning about the layout of code behind line markers.
    Dropped,
}

/// The text less its line numbers and blank lines. Which file each line is from, and whether that is a system
/// header, stays, because warnings depend on it.
pub fn without_line_numbers(text: &[u8], breaks: LineBreaks) -> Vec<u8> {
    let mut kept = Vec::with_capacity(text.len());
    let mut raw_strings = possible_raw_strings(text).peekable();
    let (mut start, mut verbatim_until) = (0, 0);
    let (mut file, mut last_file) = (None, None);
    for line in text.lines_with_terminator() {
        let (is_code, end) = (start >= verbatim_until, start + line.len());
        while let Some(range) = raw_strings.next_if(|range| range.start < end) {
            verbatim_until = verbatim_until.max(range.end);
        }
        if let Some(marker) = markers::at(text, start).filter(|_| is_code) {
            file = Some((marker.name, marker.is_system));
        } else if !(is_code && is_blank_or_number(line)) {
            if let Some((name, is_system)) = file.filter(|_| file != last_file) {
                kept.extend(
                    [
                        &b"\n# 0 \""[..],
                        name,
                        if is_system { b"\" 3\n" } else { b"\"\n" },
                    ]
                    .concat(),
                );
                last_file = file;
            }
            let code = line.trim_ascii();
            if breaks == LineBreaks::Dropped
                && is_code
                && end >= verbatim_until
                && !code.starts_with(b"#")
            {
                kept.push_str(code);
                kept.push(b' ');
            } else {
                kept.extend(is_code.then_some(b'\n'));
                kept.push_str(line);
            }
        }
        start = end;
    }
    kept
}

fn is_blank_or_number(line: &[u8]) -> bool {
    match line.strip_prefix(b"# ") {
        Some(number) => number.trim_ascii_end().iter().all(u8::is_ascii_digit),
        None => line.iter().all(|byte| b" \t\n".contains(byte)),
    }
}

/// Every stretch that might be a raw string. Too many only keeps more of the text.
fn possible_raw_strings(text: &[u8]) -> impl Iterator<Item = Range<usize>> {
    memmem::find_iter(text, "R\"").filter_map(|start| {
        let rest = &text[start + 2..];
        let delimiter = &rest[..rest.iter().take(17).position(|&byte| byte == b'(')?];
        if delimiter
            .iter()
            .any(|byte| byte.is_ascii_whitespace() || b")\\".contains(byte))
        {
            return None;
        }
        Some(start..start + 2 + memmem::find(rest, &[b")", delimiter, b"\""].concat())? + 1)
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    fn same(a: &str, b: &str) -> bool {
        let [a, b] = [a, b].map(|text| without_line_numbers(text.as_bytes(), LineBreaks::Dropped));
        a == b
    }

    #[test]
    fn moved_lines_are_the_same() {
        assert!(same(
            "# 1 \"a\"\nint x;\nint y;\n",
            "# 1 \"a\"\n\n\nint x;\n# 40 \"a\"\n# 41\nint y;\n"
        ));
    }

    #[test]
    fn files_system_headers_and_raw_strings_count() {
        assert!(!same("#pragma a\nb\n", "#pragma a b\n"));
        assert!(!same("s = R\"(\n)\";\n", "s = R\"( \n)\";\n"));
        assert!(!same("# 1 \"a\"\nint x;\n", "# 1 \"b\"\nint x;\n"));
        assert!(!same("# 1 \"a\"\nint x;\n", "# 1 \"a\" 3\nint x;\n"));
        assert!(!same("s = R\"(\n\n)\";\n", "s = R\"(\n)\";\n"));
        assert!(!same(
            "s = R\"x()\"\n# 1 \"a\"\n)x\";\n",
            "s = R\"x()\"\n# 2 \"a\"\n)x\";\n"
        ));
        assert!(!same(
            "f(\"R\",(0)), R\"q(\n\n)q\";\n",
            "f(\"R\",(0)), R\"q(\n)q\";\n"
        ));
    }
}
