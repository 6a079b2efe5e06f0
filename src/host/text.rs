//! Signs, in preprocessed text, of inputs that are no files that the preprocessor read.

use std::ops::RangeInclusive;

use bstr::ByteSlice;
use memchr::memchr_iter;

/// Every time zone is a whole number of these away from UTC.
const QUARTER_HOUR: u64 = 900;

/// Whether `__DATE__`, `__TIMESTAMP__` or, at a time in `seconds` since 1970, `__TIME__` seems to have been expanded.
/// Looking at the result, not for the macro, also finds one that was pasted together or passed in a flag.
pub fn has_clock_reading(text: &[u8], seconds: RangeInclusive<u64>) -> bool {
    memchr_iter(b'"', text).any(|quote| {
        let literal = &text[quote + 1..];
        let number =
            |at: usize| u64::from(literal[at] - b'0') * 10 + u64::from(literal[at + 1] - b'0');
        let is_now = || {
            let read = (number(3) * 60 + number(6)) % QUARTER_HOUR;
            (read + QUARTER_HOUR - seconds.start() % QUARTER_HOUR) % QUARTER_HOUR
                <= seconds.end().saturating_sub(*seconds.start())
        };
        has_shape(literal, b"Aaa _9 9999")
            || has_shape(literal, b"Aaa Aaa _9 99:99:99 9999")
            || (has_shape(literal, b"99:99:99") && is_now())
    })
}

fn has_shape(literal: &[u8], shape: &[u8]) -> bool {
    let fits = |(&byte, &class): (&u8, &u8)| match class {
        b'A' => byte.is_ascii_uppercase(),
        b'a' => byte.is_ascii_lowercase(),
        b'9' => byte.is_ascii_digit(),
        b'_' => byte.is_ascii_digit() || byte == b' ',
        _ => byte == class,
    };
    matches!(literal.get(shape.len()), Some(b'"' | b'\\')) && literal.iter().zip(shape).all(fits)
}

/// Whether the assembler may be told to read a file, with `.incbin` or `.include`.
pub fn has_assembler_input(text: &[u8]) -> bool {
    // Macros build these directives from adjacent literals, so all literals are searched as one.
    let mut literals = Vec::new();
    for line in text
        .lines()
        .filter(|line| !line.starts_with(b"# ") && line.contains(&b'"'))
    {
        let (mut inside, mut bytes) = (false, line.iter());
        while let Some(&byte) = bytes.next() {
            match byte {
                b'"' => inside = !inside,
                b'\\' if inside => literals.extend(bytes.next().map(|_| b' ')),
                _ if inside => literals.push(byte.to_ascii_lowercase()),
                _ => {}
            }
        }
    }
    let found = |text: &[u8], directives: &[&str]| {
        directives
            .iter()
            .any(|directive| text.contains_str(directive))
    };
    found(&literals, &[".incbin", ".include ", ".include\t"])
        || found(
            text,
            &[".incbin", ".INCBIN", ".include \"", ".include \\\""],
        )
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn clock_readings_are_told_from_other_times() {
        let at_12_34_56 = 12 * 3600 + 34 * 60 + 56;
        let now = || at_12_34_56 - 1..=at_12_34_56 + 1;
        for reading in [
            "\"12:34:56\"",
            "\"18:04:56\"",
            "\"Jan  5 2027\"",
            "\"Sun Sep 16 01:03:52 1973\"",
            "\"\\\"12:34:56\\\"\"",
        ] {
            assert!(has_clock_reading(reading.as_bytes(), now()), "{reading}");
        }
        assert!(!has_clock_reading(b"\"00:00:00\" \"12:34\" \"", now()));
    }

    #[test]
    fn assembler_inputs_are_found_across_literals() {
        assert!(has_assembler_input(br#"asm(".inc" "BIN \"x\"");"#));
        assert!(has_assembler_input(b"asm(R\"(\n.include \"x.s\"\n)\");"));
        assert!(!has_assembler_input(
            b"set.include(x); puts(\"a.includes\");"
        ));
    }
}
