//! This file finds what `__DATE__`, `__TIME__` and `__TIMESTAMP__` have left in a text or a message.
//! The preprocessor does not report that it has read the clock.

use std::ops::RangeInclusive;
use std::time::{SystemTime, UNIX_EPOCH};

use memchr::memchr_iter;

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
}
