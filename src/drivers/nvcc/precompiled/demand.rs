//! This file decides when headers are worth precompiling, from what this process has compiled so far.
//!
//! Precompiling takes two to three times as long as the parsing that each use then spares.

use std::sync::{LazyLock, Mutex};

use crate::base::digest::Digest;
use crate::base::os::lock;
use crate::cpp::outline::Border;
use crate::inputs::memo::Memo;
use crate::plan::Decision;

/// Headers that parse more quickly than this are not worth a file of some tens of megabytes.
const LEAST_PARSING_MILLIS: u64 = 600;
/// Headers that take this long are precompiled on an idle CPU, on the mere chance of an edit.
const HEAVY_PARSING_MILLIS: u64 = 5000;
/// So many compiles must have parsed all of a source's headers, or its first ones alone.
const COMPILES_FOR_ALL: u32 = 2;
const COMPILES_FOR_A_PART: u32 = 4;
/// A header must spare one part in this many of the text, beyond the one that there is.
const PARTS_FOR_LEAST_GAIN: usize = 4;
const MAX_REMEMBERED_BORDERS: usize = 100_000;

/// What has become of the text up to each border.
static DEMANDS: LazyLock<Mutex<Memo<Digest, Demand>>> =
    LazyLock::new(|| Memo::new(MAX_REMEMBERED_BORDERS).into());

#[derive(Clone, Copy, PartialEq)]
enum Demand {
    /// So many compiles have parsed it, with no precompiled header.
    Parsed(u32),
    /// It is being precompiled, or that has failed.
    Attempted,
}

#[derive(Clone, Copy, PartialEq, Debug)]
pub enum Urgency {
    OnlyIfIdle,
    /// If no CPU is idle, the call itself is to precompile.
    Now,
}

/// The end of the text that is worth precompiling.
#[derive(Clone, Copy)]
pub struct Wanted {
    pub border: Border,
    pub urgency: Urgency,
}

/// Counts a compile that has to parse its text from the offset `covered_bytes` on. Returns the border up to
/// which that is now worth precompiling. No later compile is told the same, until [`reset`] is called.
pub fn count_compile(
    borders: &[Border],
    covered_bytes: usize,
    front_end_millis: u64,
    is_forced: bool,
) -> Decision<Wanted> {
    let demands = lock(&DEMANDS);
    let end = borders.last().ok_or("the source has no headers")?.offset;
    let least_gain = if is_forced {
        1
    } else {
        end / PARTS_FOR_LEAST_GAIN
    };
    let mut wanted = None;
    for &border in borders
        .iter()
        .filter(|border| border.offset >= covered_bytes + least_gain)
    {
        let Demand::Parsed(earlier) = demands.get(&border.name).unwrap_or(Demand::Parsed(0)) else {
            // What is being made will serve this text too. If it has failed, a longer text would as well.
            return Err("the headers are being precompiled, or that has failed".into());
        };
        demands.insert(border.name, Demand::Parsed(earlier + 1), 1);
        let is_nearly_all = border.offset >= end / 10 * 9;
        let needed = if is_nearly_all {
            COMPILES_FOR_ALL
        } else {
            COMPILES_FOR_A_PART
        };
        if is_forced || earlier + 1 >= needed {
            wanted = Some((border, Urgency::Now));
        } else if border.offset == end && front_end_millis >= HEAVY_PARSING_MILLIS {
            wanted = wanted.or(Some((border, Urgency::OnlyIfIdle)));
        }
    }
    if !is_forced && front_end_millis < LEAST_PARSING_MILLIS {
        return Err("these headers are quick to parse".into());
    }
    let (border, urgency) = wanted.ok_or("these headers have not been needed often enough")?;
    demands.insert(border.name, Demand::Attempted, 1);
    Ok(Wanted { border, urgency })
}

/// Says that the text up to the last of these borders is precompiled, so the counts start again.
pub fn reset(borders: &[Border]) {
    let demands = lock(&DEMANDS);
    for border in borders {
        demands.insert(border.name, Demand::Parsed(0), 1);
    }
}

/// Says that nothing has been attempted for this border after all.
pub fn withdraw(wanted: Wanted) {
    lock(&DEMANDS).insert(wanted.border.name, Demand::Parsed(1), 1);
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The borders of a text with a header of 100 bytes for each name.
    fn borders(headers: &[&str]) -> Vec<Border> {
        let border = |count: usize| Border {
            offset: count * 100,
            name: Digest::of_parts(&headers[..count]),
        };
        (1..=headers.len()).map(border).collect()
    }

    fn compile(headers: &[&str], millis: u64) -> Option<(usize, Urgency)> {
        let wanted = count_compile(&borders(headers), 0, millis, false);
        wanted.ok().map(|it| (it.border.offset, it.urgency))
    }

    #[test]
    fn all_headers_are_precompiled_for_the_second_compile_and_only_once() {
        let told = [(); 3].map(|()| compile(&["all", "same"], 1000));
        assert_eq!(told, [None, Some((200, Urgency::Now)), None]);
    }

    #[test]
    fn the_first_headers_alone_need_more_compiles() {
        let told = ["a", "b", "c", "d"].map(|own| compile(&["first", own], 1000));
        assert_eq!(told, [None, None, None, Some((100, Urgency::Now))]);
    }

    #[test]
    fn light_headers_never_pay_and_heavy_ones_are_worth_an_idle_cpu_at_once() {
        assert_eq!([(); 3].map(|()| compile(&["light"], 100)), [None; 3]);
        assert_eq!(compile(&["heavy"], 9000), Some((100, Urgency::OnlyIfIdle)));
    }
}
