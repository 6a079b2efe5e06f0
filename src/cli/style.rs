//! This file holds the colours, number formats and progress bars that all reports share. Reports print
//! through `anstream`, which drops the colours in a pipe and under `NO_COLOR`.

use std::fmt::Display;

use anstyle::{AnsiColor, Style};
use indicatif::{ProgressBar, ProgressFinish};

use crate::config::Limit;
use crate::report;

pub const PLAIN: Style = Style::new();
pub const BOLD: Style = Style::new().bold();
pub const DIM: Style = Style::new().dimmed();
pub const GOOD: Style = AnsiColor::Green.on_default();
pub const NOTABLE: Style = AnsiColor::Yellow.on_default();
pub const BAD: Style = AnsiColor::Red.on_default();

/// Returns the text in a style, made [`printable`].
pub fn paint(style: Style, text: impl Display) -> String {
    format!("{style}{}{style:#}", printable(text))
}

/// Replaces control characters. Paths and flags come from anywhere, and must not steer the
/// terminal.
pub fn printable(text: impl Display) -> String {
    text.to_string().replace(char::is_control, "?")
}

pub fn millis(millis: u64) -> String {
    let seconds = millis / 1000;
    let minutes = seconds / 60;
    match seconds {
        0 => format!("{millis} ms"),
        1..60 => format!("{:.1} s", millis as f64 / 1000.0),
        60..3600 => format!("{minutes} min {} s", seconds % 60),
        _ => format!("{} h {} min", minutes / 60, minutes % 60),
    }
}

pub fn micros(micros: u64) -> String {
    millis(micros / 1000)
}

/// Formats the time since `start`, which is in microseconds since 1970.
pub fn time_since(start: u64) -> String {
    micros(report::now().saturating_sub(start))
}

pub fn size(bytes: u64) -> String {
    bytesize::ByteSize(bytes).display().si().to_string()
}

pub fn percent(part: u64, whole: u64) -> String {
    match (part * 100).checked_div(whole) {
        Some(percent) => format!("{percent}%"),
        None => "-".into(),
    }
}

pub fn count(number: u64, singular: &str, plural: &str) -> String {
    let noun = if number == 1 { singular } else { plural };
    format!("{number} {noun}")
}

pub fn limit(limit: Limit) -> String {
    limit.bytes().map_or("an unknown limit".into(), size)
}

/// Makes a bar that shows only on a terminal, and disappears when it is dropped.
pub fn progress_bar() -> ProgressBar {
    ProgressBar::no_length().with_finish(ProgressFinish::AndClear)
}

pub fn progress_callback() -> impl Fn(u64, u64) {
    let bar = progress_bar();
    move |done, total| {
        bar.set_length(total);
        bar.set_position(done);
    }
}
