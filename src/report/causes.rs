//! This file explains a miss. It compares the fields of two keys, and words the differences for the
//! user.

use std::collections::HashMap;

use bstr::{BString, ByteSlice};

use crate::fields::{Field, Fields, Label, Value};

/// A long list of causes with the same label is cut down to this many.
const MAX_CAUSES_PER_LABEL: usize = 4;
const BASEDIRS_ADVICE: &str =
    "set NVCACHE_BASEDIRS=auto, or to the checkout's root, to share between directories";

/// One difference between two keys.
#[derive(Clone, PartialEq, Debug)]
pub struct Cause {
    /// What changed, without its values, such as "flag -DDATE". An input that changes in every
    /// build has the same name each time. It is empty in the line that sums up further causes.
    pub input: String,
    /// The whole sentence for the user.
    pub text: String,
}

/// Which differences between fields to report.
#[derive(Clone, Copy, PartialEq)]
enum Differences {
    All,
    /// Fields that only one of the keys has are left out.
    ChangedValuesOnly,
}

/// Which of the flags that were added or removed to report.
#[derive(Clone, Copy, PartialEq)]
enum WhichFlags {
    All,
    WithoutPaths,
}

/// Returns the differences between two keys, with the likeliest root cause first.
pub fn between(before: &Fields, after: &Fields) -> Vec<Cause> {
    let compare = |label, differences| field_causes(before, after, label, differences);

    let mut causes = compare(Label::Path, Differences::All);
    // When a directory has moved, the flags that hold paths moved with it and say nothing new.
    let which_flags = if causes.is_empty() {
        WhichFlags::All
    } else {
        WhichFlags::WithoutPaths
    };
    for label in [Label::Tool, Label::Setting, Label::Variable] {
        causes.extend(shorten(compare(label, Differences::All)));
    }
    causes.extend(shorten(compare(
        Label::File,
        Differences::ChangedValuesOnly,
    )));
    causes.extend(shorten(compare(Label::Input, Differences::All)));
    causes.extend(shorten(flag_causes(before, after, which_flags)));

    // Files come and go as a result of other changes, such as a move or a new `#include`. So they
    // are reported only when nothing else explains the miss.
    if causes.is_empty() {
        causes = shorten(compare(Label::File, Differences::All));
    }
    causes
}

/// Replaces the end of a long list with a line that counts it.
fn shorten(mut causes: Vec<Cause>) -> Vec<Cause> {
    let surplus = causes.len().saturating_sub(MAX_CAUSES_PER_LABEL);
    // Replacing a single cause would not make the list any shorter.
    if surplus > 1 {
        causes.truncate(MAX_CAUSES_PER_LABEL);
        causes.push(Cause {
            input: String::new(),
            text: format!("and {surplus} more like these"),
        });
    }
    causes
}

fn with_label(fields: &Fields, label: Label) -> impl Iterator<Item = &Field> {
    fields.0.iter().filter(move |field| field.label == label)
}

fn values_by_name(fields: &Fields, label: Label) -> HashMap<&BString, &Value> {
    with_label(fields, label)
        .map(|field| (&field.name, &field.value))
        .collect()
}

/// Compares the fields that have one label, matching them by name.
fn field_causes(
    before: &Fields,
    after: &Fields,
    label: Label,
    differences: Differences,
) -> Vec<Cause> {
    let old_values = values_by_name(before, label);
    let new_values = values_by_name(after, label);
    let removed = with_label(before, label).filter(|field| !new_values.contains_key(&field.name));

    let mut causes: Vec<Cause> = Vec::new();
    for field in with_label(after, label).chain(removed) {
        let old = old_values.get(&field.name).copied();
        let new = new_values.get(&field.name).copied();
        let is_in_both = old.is_some() && new.is_some();
        if old == new || (differences == Differences::ChangedValuesOnly && !is_in_both) {
            continue;
        }
        let input = describe_input(field);
        // A key may hold the same name more than once.
        if causes.iter().any(|cause| cause.input == input) {
            continue;
        }
        let mut text = format!("{input} {}", describe_change(label, old, new));
        if label == Label::Path && causes.is_empty() {
            text += &format!(" ({BASEDIRS_ADVICE})");
        }
        causes.push(Cause { input, text });
    }
    causes
}

fn describe_input(field: &Field) -> String {
    let name = &field.name;
    match field.label {
        Label::Tool => format!("tool {name}"),
        Label::Variable => format!("variable {name}"),
        Label::Setting => format!("setting {name}"),
        Label::File => format!("file {name}"),
        Label::Path | Label::Input | Label::Flag => name.to_string(),
    }
}

fn describe_change(label: Label, old: Option<&Value>, new: Option<&Value>) -> String {
    let verb = if label == Label::Variable {
        "set"
    } else {
        "used"
    };
    match (old, new) {
        (Some(Value::Text(old)), Some(Value::Text(new))) => format!("changed from {old} to {new}"),
        (Some(_), Some(_)) => "changed".into(),
        (None, _) => format!("is now {verb}"),
        (_, None) => format!("is no longer {verb}"),
    }
}

fn flags(fields: &Fields) -> Vec<&BString> {
    with_label(fields, Label::Flag)
        .map(|field| &field.name)
        .collect()
}

/// Compares the flags. Unlike other fields they may repeat, and their order matters.
fn flag_causes(before: &Fields, after: &Fields, which_flags: WhichFlags) -> Vec<Cause> {
    let old_flags = flags(before);
    let new_flags = flags(after);

    // This says how many more times each flag occurs now than it did before.
    let mut count_changes: HashMap<&BString, isize> = HashMap::new();
    for &flag in &old_flags {
        *count_changes.entry(flag).or_default() -= 1;
    }
    for &flag in &new_flags {
        *count_changes.entry(flag).or_default() += 1;
    }
    if old_flags != new_flags && count_changes.values().all(|&change| change == 0) {
        return vec![Cause {
            input: "the order of the flags".into(),
            text: "the order of the flags changed".into(),
        }];
    }

    let mut causes = Vec::new();
    for flag in old_flags.into_iter().chain(new_flags) {
        if which_flags == WhichFlags::WithoutPaths && flag.contains(&b'/') {
            continue;
        }
        // Taking the count out of the map makes sure that each flag is reported once.
        let count_change = count_changes.remove(flag).unwrap_or(0);
        if count_change == 0 {
            continue;
        }
        let was_added = count_change > 0;
        let verb = if was_added { "added" } else { "removed" };
        let mut text = format!("flag {flag} was {verb}");
        // Removed flags are listed first, so an earlier cause may be this directory's old path.
        if was_added && flag.starts_with(b"-I/") && !causes.is_empty() {
            text += &format!(" (if the directory only moved, {BASEDIRS_ADVICE})");
        }
        let input = format!("flag {}", without_value(flag).as_bstr());
        causes.push(Cause { input, text });
    }
    causes
}

/// Returns `-DDATE` for `-DDATE=today`, and `-I` for `-I/usr/include`.
fn without_value(flag: &[u8]) -> &[u8] {
    let end = flag.find_byteset(b"=/").unwrap_or(flag.len());
    &flag[..end]
}
