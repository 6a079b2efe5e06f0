//! This file separates a `.fatbin.c` into its C and its data.
//!
//! fatbinary writes the device code as `.quad` lines inside an `asm` statement. The host compiler
//! only copies those lines to the assembler, so it can compile the C before the data exists.

use bstr::{ByteSlice, ByteVec};

/// The line of assembly that stands where the data belongs.
const PLACEHOLDER: &str = ".nvcache_fatbin_data";
const ARRAY_DECLARATION: &[u8] = b"extern const unsigned long long ";
const DIRECTIVE: &str = ".quad ";
const ZERO: &str = "0x0000000000000000";

/// The symbol at the start of the data.
pub const LABEL: &str = "fatbinData";

pub struct Split {
    /// The source with a placeholder for the data, and no length on the array.
    pub hollow: Vec<u8>,
    /// The data, as assembly.
    pub data: Vec<u8>,
}

/// Takes the data out of the source. Returns `None` unless the data is one unbroken run of lines.
pub fn split(source: &[u8]) -> Option<Split> {
    let mut hollow = Vec::new();
    let mut data = Vec::new();
    let mut data_runs = 0;
    let mut follows_data = false;
    for line in source.lines_with_terminator() {
        let directive = data_directive(line);
        if let Some(directive) = directive {
            if !follows_data {
                hollow.push_str(format!("\"{PLACEHOLDER}\\n\"\n"));
                data_runs += 1;
            }
            data.push_str(directive);
            data.push(b'\n');
        } else if line.starts_with(ARRAY_DECLARATION) {
            let (before_length, _) = line.split_once_str("[")?;
            hollow.push_str(before_length);
            hollow.push_str("[];\n");
        } else {
            hollow.push_str(line);
        }
        follows_data = directive.is_some();
    }
    (data_runs == 1).then_some(Split { hollow, data })
}

/// Returns the assembly in a line of C such as `".quad 0x01,0x02\n"`.
fn data_directive(line: &[u8]) -> Option<&[u8]> {
    let literal = line.strip_prefix(b"\"")?.strip_suffix(b"\\n\"\n")?;
    literal.starts_with_str(DIRECTIVE).then_some(literal)
}

/// Puts the data into the assembly that a hollow source compiled to. Returns `None` unless the
/// assembly has exactly one place for it.
pub fn fill(assembly: &[u8], data: &[u8]) -> Option<Vec<u8>> {
    let (before, after) = assembly.split_once_str(&format!("{PLACEHOLDER}\n"))?;
    if after.contains_str(PLACEHOLDER) {
        return None;
    }
    Some([before, data, after].concat())
}

/// Returns `text`, which is `source` or includes it, with a zero for each digit of that source's
/// data. Similar lines elsewhere in the text stay as they are.
pub fn zeroed_in(text: &[u8], source: &[u8]) -> Vec<u8> {
    let lines = source.lines_with_terminator();
    let data_lines = lines.filter(|line| data_directive(line).is_some());
    let data = bstr::concat(data_lines);
    let mut zeroed = text.to_vec();
    if let Some(start) = text.find(&data) {
        let words = zeroed[start..start + data.len()].split_mut(|&byte| byte == b'x');
        for word in words.skip(1) {
            let digits = word.iter_mut().take_while(|byte| byte.is_ascii_hexdigit());
            digits.for_each(|digit| *digit = b'0');
        }
    }
    zeroed
}

/// Returns a hollow source with `words` zeros for its data.
pub fn with_zeros(hollow: &[u8], words: usize) -> Vec<u8> {
    let zeros = vec![ZERO; words].join(",");
    hollow.replace(PLACEHOLDER, format!("{DIRECTIVE}{zeros}"))
}

/// Returns the bytes that the data of a source assembles to on a little-endian machine.
pub fn assembled_data(source: &[u8]) -> Option<Vec<u8>> {
    let mut bytes = Vec::new();
    for line in split(source)?.data.to_str().ok()?.lines() {
        for word in line.strip_prefix(DIRECTIVE)?.split(',') {
            let digits = word.trim().strip_prefix("0x")?;
            bytes.extend(u64::from_str_radix(digits, 16).ok()?.to_le_bytes());
        }
    }
    Some(bytes)
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    fn source_with(words: &[u64]) -> String {
        let mut source = String::from("asm(\n\"fatbinData:\\n\"\n");
        for word in words {
            source += &format!("\".quad {word:#018x}\\n\"\n");
        }
        source += "\".text\\n\"\n);\n";
        source
            + &format!(
                "extern const unsigned long long fatbinData[{}];\n",
                words.len()
            )
    }

    /// Does what a compiler does with the `asm` statement: copies out its string literals.
    fn assembly_of(source: &[u8]) -> Vec<u8> {
        let literals = source.lines().filter_map(|line| line.strip_prefix(b"\""));
        literals
            .flat_map(|literal| literal.replace("\\n\"", "\n"))
            .collect()
    }

    #[test]
    fn only_one_run_of_data_can_be_split() {
        assert!(split(source_with(&[]).as_bytes()).is_none());
        assert!(split(source_with(&[1]).repeat(2).as_bytes()).is_none());
    }

    #[test]
    fn only_one_placeholder_can_be_filled() {
        let twice = format!("{PLACEHOLDER}\n").repeat(2);
        assert_eq!(fill(twice.as_bytes(), b"data"), None);
        assert_eq!(fill(b".text\n", b"data"), None);
    }

    #[test]
    fn a_line_can_hold_several_words_but_no_expression() {
        let data_of = |words: &str| assembled_data(format!("\".quad {words}\\n\"\n").as_bytes());
        let expected = [1_u64, 0xab, 3].map(u64::to_le_bytes).concat();
        assert_eq!(data_of("0x01,0xab, 0x03"), Some(expected));
        assert_eq!(data_of("0x01+0x02"), None);
    }

    proptest! {
        #[test]
        fn zeros_stand_in_for_any_data(words in prop::collection::vec(any::<u64>(), 1..20)) {
            let source = source_with(&words).into_bytes();
            let bytes: Vec<u8> = words.iter().flat_map(|word| word.to_le_bytes()).collect();
            prop_assert_eq!(assembled_data(&source), Some(bytes));
            let users = b"asm(\n\".quad 0x12\\n\"\n);\n".as_slice();
            let zeroed = source_with(&vec![0; words.len()]).into_bytes();
            let text = [users, &source].concat();
            prop_assert_eq!(zeroed_in(&text, &source), [users, &zeroed].concat());
            let three_zeros = with_zeros(&split(&source).unwrap().hollow, 3);
            prop_assert_eq!(assembled_data(&three_zeros), Some(vec![0; 24]));
        }

        #[test]
        fn any_data_fills_the_same_hollow_source(
            words in prop::collection::vec(any::<u64>(), 1..20),
        ) {
            let source = source_with(&words);
            let data = split(source.as_bytes()).unwrap().data;
            let other_hollow = split(source_with(&[0]).as_bytes()).unwrap().hollow;
            prop_assert_eq!(&split(source.as_bytes()).unwrap().hollow, &other_hollow);
            let filled = fill(&assembly_of(&other_hollow), &data);
            prop_assert_eq!(filled, Some(assembly_of(source.as_bytes())));
        }
    }
}
