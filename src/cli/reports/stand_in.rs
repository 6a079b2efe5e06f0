//! This file answers when a build script asks a stand-in for the statistics of ccache or sccache. The
//! real cache knows nothing of the calls that nvcache has answered in its place, so those are added to
//! what it prints.

use std::collections::BTreeMap;
use std::io::{self, Write};
use std::path::Path;
use std::process::{Command, ExitCode, Stdio};

use bstr::{BString, ByteSlice};
use serde_json::{Value, json};

use crate::base::locate;
use crate::base::os::{Env, as_os_str, file_name, shell_status};
use crate::config::Config;
use crate::report::Tally;
use crate::report::stats::{Calls, Stats, StatsChange};

/// sccache's statistics end with its server, and it prints them then.
const STOPPING: &str = "--stop-server";
const SHOWING: &[&str] = &[
    "--show-stats",
    "--show-adv-stats",
    "--print-stats",
    STOPPING,
];
const ZEROING: &[&str] = &["--zero-stats", STOPPING];

type CallsByLanguage = BTreeMap<String, Calls>;

/// `words` start with the stand-in's name. `None` if the real cache can answer alone.
pub fn answer_for_statistics(words: &[BString]) -> Option<ExitCode> {
    let (cache, args) = words.split_first()?;
    let shows = has_option(args, b's', SHOWING);
    let zeroes = has_option(args, b'z', ZEROING);
    if !shows && !zeroes {
        return None;
    }
    let config = Config::of_this_process();
    let name = file_name(cache).to_string();
    let ours = Stats::read(&config.dir).stand_ins.remove(&name)?;
    if zeroes {
        let _ = Stats::update(&config.dir, StatsChange::ZeroStandIn(name.clone()));
    }
    if !shows {
        return None;
    }

    let real = locate::which(cache, &Env::of_this_process(), Path::new(""))?;
    let mut command = Command::new(real);
    command.args(args.iter().map(|arg| as_os_str(arg)));
    let answer = command.stderr(Stdio::inherit()).output().ok()?;
    let mut text = answer.stdout;
    if answer.status.success() {
        text = with_calls(&name, &text.to_str_lossy(), &ours).into();
    }
    let _ = io::stdout().write_all(&text);
    Some(shell_status(answer.status).into())
}

/// The words of a compile start with the compiler, and its flags are not the cache's.
fn has_option(args: &[BString], letter: u8, long_names: &[&str]) -> bool {
    let is_option = |arg: &BString| match &arg[..] {
        [b'-', letters @ ..] if letters.iter().all(u8::is_ascii_alphabetic) => {
            letters.contains(&letter)
        }
        _ => long_names.iter().any(|name| arg == name),
    };
    args.first().is_some_and(|first| first.starts_with(b"-")) && args.iter().any(is_option)
}

/// sccache counts C and C++ as one language.
pub fn sccache_language(language: &str) -> &str {
    match language {
        "C" | "C++" => "C/C++",
        other => other,
    }
}

fn with_calls(cache: &str, text: &str, by_language: &CallsByLanguage) -> String {
    let mut ours = Calls::default();
    by_language.values().for_each(|calls| ours.add(calls));
    match (cache, serde_json::from_str::<Value>(text)) {
        ("sccache", Ok(json)) => sccache_json(json, &ours, by_language),
        ("sccache", Err(_)) => sccache_table(text, &ours),
        (_, Ok(mut json)) => {
            for (name, amount) in ccache_counters(&ours) {
                add_to(&mut json[name], amount);
            }
            format!("{json:#}\n")
        }
        _ if text.contains('\t') => add_to_rows(text, &ccache_counters(&ours)),
        _ => ccache_summary(text, &ours),
    }
}

fn misses(calls: &Calls) -> u64 {
    calls.miss + calls.partial
}

fn add_to(number: &mut Value, amount: u64) {
    *number = json!(number.as_u64().unwrap_or(0) + amount);
}

/// Splits a row into its label and its first number.
fn parse_row(row: &str) -> Option<(&str, u64)> {
    let (label, rest) = row.split_at(row.find(|it: char| it.is_ascii_digit())?);
    Some((label.trim(), rest.split_whitespace().next()?.parse().ok()?))
}

fn number_in(text: &str, label: &str) -> u64 {
    let mut rows = text.lines().filter_map(parse_row);
    rows.find(|row| row.0 == label).map_or(0, |row| row.1)
}

/// Adds to the rows that are a label and a number, and keeps their columns.
fn add_to_rows(text: &str, amounts: &[(&str, u64)]) -> String {
    let changed = |row: &str| {
        let (label, number) = parse_row(row)?;
        let sum = number + amounts.iter().find(|it| it.0 == label)?.1;
        let width = row.len() - label.len() - 1;
        Some(if row.contains('\t') {
            format!("{label}\t{sum}\n")
        } else {
            format!("{label} {sum:>width$}\n")
        })
    };
    let rows = text.lines();
    rows.map(|row| changed(row).unwrap_or_else(|| format!("{row}\n")))
        .collect()
}

fn sccache_json(mut json: Value, ours: &Calls, by_language: &CallsByLanguage) -> String {
    let stats = &mut json["stats"];
    add_to(&mut stats["compile_requests"], ours.total());
    add_to(&mut stats["requests_executed"], ours.total());
    add_to(&mut stats["compile_fails"], ours.failed);
    for (language, calls) in by_language {
        for (name, amount) in [("cache_hits", calls.hit), ("cache_misses", misses(calls))] {
            add_to(
                &mut stats[name]["counts"][sccache_language(language)],
                amount,
            );
        }
    }
    format!("{json}\n")
}

fn sccache_table(text: &str, ours: &Calls) -> String {
    const RATE: &str = "Cache hits rate";
    let amounts = [
        ("Compile requests", ours.total()),
        ("Compile requests executed", ours.total()),
        ("Cache hits", ours.hit),
        ("Cache misses", misses(ours)),
        ("Compilation failures", ours.failed),
    ];
    let text = add_to_rows(text, &amounts);
    let hits = number_in(&text, "Cache hits");
    let rate = percent(hits, hits + number_in(&text, "Cache misses"));
    // The rate of one language has that in parentheses.
    let is_rate = |row: &&str| row.starts_with(RATE) && !row.contains('(');
    match text.lines().find(is_rate) {
        Some(row) => text.replacen(row, &format!("{RATE} {rate:>24.2} %"), 1),
        None => text,
    }
}

fn ccache_counters(ours: &Calls) -> [(&'static str, u64); 4] {
    [
        ("direct_cache_hit", ours.direct),
        (
            "preprocessed_cache_hit",
            ours.hit.saturating_sub(ours.direct),
        ),
        ("cache_miss", misses(ours)),
        ("compile_failed", ours.failed),
    ]
}

/// ccache leaves out the rows that are zero, so its rows for the calls are written afresh.
fn ccache_summary(text: &str, ours: &Calls) -> String {
    let cacheable_rows = match text.find("Cacheable calls:") {
        Some(start) => {
            let mut rows = text[start..].split_inclusive('\n');
            let first = rows.next().map_or(0, str::len);
            let details = rows.take_while(|row| row.starts_with(' '));
            start..start + first + details.map(str::len).sum::<usize>()
        }
        None => 0..0,
    };
    let theirs = |label| number_in(&text[cacheable_rows.clone()], label);
    let direct = theirs("Direct:") + ours.direct;
    let hits = theirs("Hits:") + ours.hit;
    let missed = theirs("Misses:") + misses(ours);
    let cacheable = hits + missed;
    let total = cacheable + number_in(text, "Uncacheable calls:") + number_in(text, "Errors:");

    let rows = [
        ("Cacheable calls:", cacheable, total),
        ("  Hits:", hits, cacheable),
        ("    Direct:", direct, hits),
        ("    Preprocessed:", hits.saturating_sub(direct), hits),
        ("  Misses:", missed, cacheable),
    ];
    let rows = rows.map(|(label, part, whole)| {
        format!(
            "{label:<19} {part:>3} / {whole:>3} ({:5.2}%)\n",
            percent(part, whole)
        )
    });
    let mut text = text.to_owned();
    text.replace_range(cacheable_rows, &rows.concat());
    text
}

fn percent(part: u64, whole: u64) -> f64 {
    100.0 * part as f64 / whole.max(1) as f64
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    fn one_hit() -> CallsByLanguage {
        let calls = Calls {
            hit: 1,
            ..Calls::default()
        };
        [("C".into(), calls)].into()
    }

    #[test]
    fn only_the_caches_own_options_count() {
        let asks = |line: &str| {
            has_option(
                &Vec::from_iter(line.split(' ').map(Into::into)),
                b's',
                SHOWING,
            )
        };
        assert!(asks("-sv") && asks("-d dir --show-stats"));
        assert!(!asks("gcc -s") && !asks("--version") && !asks("-omax_size=1G"));
    }

    proptest! {
        #[test]
        fn rows_that_are_not_about_calls_stay(rows in prop::collection::vec("[a-z]{1,9}: {1,9}[0-9]{1,25}\n", 0..5)) {
            for cache in ["ccache", "sccache"] {
                prop_assert!(with_calls(cache, &rows.concat(), &one_hit()).ends_with(&rows.concat()));
            }
        }
    }
}
