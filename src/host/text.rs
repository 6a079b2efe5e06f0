//! This file searches preprocessed text for signs of inputs that the preprocessor does not report:
//! the clock, and files that the assembler reads.

use std::collections::HashSet;
use std::ops::RangeInclusive;
use std::time::{SystemTime, UNIX_EPOCH};

use bstr::{BString, ByteSlice};
use memchr::memchr_iter;

use super::markers::{self, Marker};
use crate::base::words::is_identifier_byte;

/// Every time zone is a whole number of quarter hours away from UTC.
const QUARTER_HOUR_SECONDS: u64 = 900;

// The shapes of what the clock's macros expand to. `has_shape` explains the letters.
const DATE_SHAPE: &[u8] = b"Aaa _9 9999";
const TIMESTAMP_SHAPE: &[u8] = b"Aaa Aaa _9 99:99:99 9999";
const TIME_SHAPE: &[u8] = b"99:99:99";

/// Whether `__DATE__`, `__TIMESTAMP__` or `__TIME__` seems to have been expanded. `seconds` is when
/// the preprocessor ran, counted from 1970.
///
/// Looking for the result instead of the macro also finds a macro that was pasted together or
/// passed in a flag.
pub fn has_clock_reading(text: &[u8], seconds: RangeInclusive<u64>) -> bool {
    memchr_iter(b'"', text).any(|quote| {
        let literal = &text[quote + 1..];
        has_shape(literal, DATE_SHAPE)
            || has_shape(literal, TIMESTAMP_SHAPE)
            || (has_shape(literal, TIME_SHAPE) && is_time_within(literal, &seconds))
    })
}

/// The same for a message, in which the reading can stand anywhere. `#pragma message` expands
/// macros that the preprocessed text leaves alone.
pub fn mentions_clock(message: &[u8], seconds: RangeInclusive<u64>) -> bool {
    (0..message.len())
        .map(|start| &message[start..])
        .any(|rest| {
            starts_with_shape(rest, DATE_SHAPE)
                || starts_with_shape(rest, TIMESTAMP_SHAPE)
                || (starts_with_shape(rest, TIME_SHAPE) && is_time_within(rest, &seconds))
        })
}

/// The seconds from `start` until now, as the functions above take them. A compiler's clock can lag
/// behind this one by a tick.
pub fn seconds_since(start: SystemTime) -> RangeInclusive<u64> {
    let seconds = |time: SystemTime| {
        time.duration_since(UNIX_EPOCH)
            .map_or(0, |age| age.as_secs())
    };
    seconds(start).saturating_sub(1)..=seconds(SystemTime::now()) + 1
}

/// Whether one of the macros is named in a `#pragma`. The preprocessed text can leave a macro
/// unexpanded there, and the compiler expands it later.
pub fn pragma_names_any(text: &[u8], macros: &[BString]) -> bool {
    let macros: HashSet<&[u8]> = macros.iter().map(|name| &name[..]).collect();
    let mut rest = text;
    while let Some(start) = rest.find("#pragma") {
        let pragma = rest[start..].lines().next().unwrap_or_default();
        let mut words = pragma.split(|byte| !is_identifier_byte(byte));
        if words.any(|word| macros.contains(word)) {
            return true;
        }
        rest = &rest[start + pragma.len()..];
    }
    false
}

/// Whether a pragma changes the macros that describe the target or the optimisation, which `gcc -E`
/// does not follow. gcc's own headers for intrinsics do so, but include nothing because of it.
pub fn changes_target_macros(text: &[u8]) -> bool {
    let is_gccs_own_header = |marker: Marker| {
        let name = marker.name;
        marker.is_system && (name.ends_with(b"intrin.h") || name.contains_str("/include/arm_"))
    };
    let is_outside_those_headers = |pragma: &str| {
        let mut is_in_own_header = false;
        let mut previous = 0;
        text.find_iter(pragma).any(|start| {
            // Without a marker since the previous pragma, the file is still the same.
            if let Some(at) = text[previous..start].rfind("\n# ") {
                let marker = markers::at(text, previous + at + 1);
                is_in_own_header = marker.is_some_and(is_gccs_own_header);
            }
            previous = start;
            !is_in_own_header
        })
    };
    is_outside_those_headers("#pragma GCC target")
        || is_outside_those_headers("#pragma GCC optimize")
}

/// Whether a clock in some time zone showed `time`, which is `hh:mm:ss`, during `seconds`. Code
/// often holds fixed times such as "00:00:00", and those should not prevent caching.
fn is_time_within(time: &[u8], seconds: &RangeInclusive<u64>) -> bool {
    let two_digits = |at: usize| u64::from(time[at] - b'0') * 10 + u64::from(time[at + 1] - b'0');
    let minute = two_digits(3);
    let second = two_digits(6);
    let shown = (minute * 60 + second) % QUARTER_HOUR_SECONDS;
    let start = seconds.start() % QUARTER_HOUR_SECONDS;
    let since_start = (shown + QUARTER_HOUR_SECONDS - start) % QUARTER_HOUR_SECONDS;
    since_start <= seconds.end().saturating_sub(*seconds.start())
}

/// Whether a string literal has this shape and then ends. One that a macro has turned into a string
/// ends in `\"`.
fn has_shape(literal: &[u8], shape: &[u8]) -> bool {
    matches!(literal.get(shape.len()), Some(b'"' | b'\\')) && starts_with_shape(literal, shape)
}

/// In a shape, `A` is a capital letter, `a` a small one, `9` a digit, and `_` a digit or a space.
fn starts_with_shape(text: &[u8], shape: &[u8]) -> bool {
    let fits = |(&byte, &class): (&u8, &u8)| match class {
        b'A' => byte.is_ascii_uppercase(),
        b'a' => byte.is_ascii_lowercase(),
        b'9' => byte.is_ascii_digit(),
        b'_' => byte.is_ascii_digit() || byte == b' ',
        _ => byte == class,
    };
    text.len() >= shape.len() && text.iter().zip(shape).all(fits)
}

/// Whether the assembler may be told to read a file, with `.incbin` or `.include`.
pub fn has_assembler_input(text: &[u8]) -> bool {
    // Macros build these directives from adjacent literals, so all literals are searched as one.
    let in_literals = contains_any(
        &joined_literals(text),
        &[".incbin", ".include ", ".include\t"],
    );
    // A raw string can span lines, which hides it from that search.
    in_literals
        || contains_any(
            text,
            &[".incbin", ".INCBIN", ".include \"", ".include \\\""],
        )
}

fn contains_any(text: &[u8], needles: &[&str]) -> bool {
    needles.iter().any(|needle| text.contains_str(needle))
}

/// Joins the contents of all string literals, in lower case, with a space for each escape.
fn joined_literals(text: &[u8]) -> Vec<u8> {
    let mut joined = Vec::new();
    for line in text.lines() {
        let is_line_marker = line.starts_with(b"# ");
        if is_line_marker || !line.contains(&b'"') {
            continue;
        }
        let mut in_literal = false;
        let mut bytes = line.iter();
        while let Some(&byte) = bytes.next() {
            if byte == b'"' {
                in_literal = !in_literal;
            } else if in_literal && byte != b'\\' {
                joined.push(byte.to_ascii_lowercase());
            } else if in_literal && let Some(_escaped) = bytes.next() {
                joined.push(b' ');
            }
        }
    }
    joined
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

    #[test]
    fn many_pragmas_are_searched_for_many_macros() {
        let macros: Vec<BString> = (0..50_000).map(|n| format!("M{n}").into()).collect();
        for separator in ["\n", " "] {
            let pragmas = format!("#pragma unroll N{separator}").repeat(50_000);
            let names_any = |end| pragma_names_any(format!("{pragmas}{end}").as_bytes(), &macros);
            assert!(!names_any("\nM7"));
            assert!(names_any("#pragma unroll M7"));
        }
    }

    #[test]
    fn each_of_many_target_pragmas_is_judged_by_its_own_file() {
        let pragma = "#pragma GCC target(\"avx\")\n";
        let header = format!("\n# 1 \"/gcc/avxintrin.h\" 1 3\n{}", pragma.repeat(100_000));
        assert!(!changes_target_macros(header.as_bytes()));
        let followed = format!("{header}# 2 \"a.c\" 2\n{pragma}");
        assert!(changes_target_macros(followed.as_bytes()));
        assert!(changes_target_macros(
            format!("{pragma}{header}").as_bytes()
        ));
    }
}
