//! This file explains a miss. It compares the fields of two keys, and words the differences for the
//! user.

use std::collections::{HashMap, HashSet, VecDeque};

use bstr::{BString, ByteSlice};

use crate::base::fields::{Field, Fields, Label, Value};

/// A long list of causes with the same label is cut down to this many.
const MAX_CAUSES_PER_LABEL: usize = 4;
/// A tool's field with this prefix, such as "the CPU", is vaguer than one that names a program.
const DESCRIPTION: &str = "the ";
/// The name of an input that is a file starts with this.
pub(super) const FILE: &str = "file ";

/// Turns the names in a call's keys into those that its user knows. The defaults change nothing.
pub trait Wording {
    /// Returns a name or a value as the user knows it.
    fn plain(&self, text: &[u8]) -> BString {
        text.into()
    }

    /// Advises on how calls in different directories could share entries, unless they do already.
    fn advice_on_moving(&self) -> Option<&'static str> {
        None
    }
}

/// The wording for the library, whose keys hold only what its caller gave.
pub struct AsGiven;

impl Wording for AsGiven {}

/// One difference between two keys.
#[derive(Clone, Default, PartialEq, Debug)]
pub struct Cause {
    /// What changed, without its values, such as "flag -DDATE". An input that changes in every
    /// build has the same name each time. It is empty in the line that sums up further causes.
    pub input: String,
    /// The whole sentence for the user.
    pub text: String,
}

impl Cause {
    fn new(input: impl Into<String>, change: &str) -> Self {
        let input = input.into();
        let text = format!("{input} {change}");
        Self { input, text }
    }
}

/// Which differences between fields to report.
#[derive(Clone, Copy, PartialEq)]
enum Differences {
    All,
    /// Fields that only one of the keys has are left out.
    ChangedValuesOnly,
}

/// Returns the differences between two keys, with the likeliest root cause first.
pub fn between(before: &Fields, after: &Fields, wording: &dyn Wording) -> Vec<Cause> {
    let plain_before = in_plain_words(before, wording);
    let plain_after = in_plain_words(after, wording);
    let causes = between_plain(&plain_before, &plain_after, wording.advice_on_moving());
    if causes.is_empty() && before.0 != after.0 {
        let change = "changed, or the base directory that it is in";
        return vec![Cause::new("the spelling of a path", change)];
    }
    causes
}

fn in_plain_words(fields: &Fields, wording: &dyn Wording) -> Fields {
    let plain = fields.0.iter().map(|field| Field {
        label: field.label,
        name: wording.plain(&field.name),
        value: match &field.value {
            Value::Text(text) => Value::Text(wording.plain(text)),
            digest => digest.clone(),
        },
    });
    Fields(plain.collect())
}

/// Lists changed settings and flags first, because another tool or header may only follow from them.
fn between_plain(before: &Fields, after: &Fields, advice: Option<&str>) -> Vec<Cause> {
    let compare = |label, differences| shorten(field_causes(before, after, label, differences));

    let mut moves = compare(Label::Path, Differences::All);
    if let Some((first_move, advice)) = moves.first_mut().zip(advice) {
        first_move.text += &format!(" ({advice})");
    }
    let flag_changes = flag_causes(before, after, !moves.is_empty(), advice);
    let compare_tools = |differences| {
        let mut tools = field_causes(before, after, Label::Tool, differences);
        tools.sort_by_key(|tool| tool.input.starts_with(DESCRIPTION));
        shorten(tools)
    };
    let causes = [
        compare(Label::Setting, Differences::All),
        moves,
        compare(Label::Variable, Differences::All),
        shorten(flag_changes),
        compare_tools(Differences::ChangedValuesOnly),
        compare(Label::File, Differences::ChangedValuesOnly),
        compare(Label::Input, Differences::All),
    ];
    let causes = causes.concat();
    if !causes.is_empty() {
        return causes;
    }
    // Tools and files come and go as a result of other changes, such as a move or a new `#include`.
    // So they are reported only when nothing else explains the miss.
    [
        compare_tools(Differences::All),
        compare(Label::File, Differences::All),
    ]
    .concat()
}

/// Replaces the end of a long list with a line that counts it.
fn shorten(mut causes: Vec<Cause>) -> Vec<Cause> {
    let surplus = causes.len().saturating_sub(MAX_CAUSES_PER_LABEL);
    // Replacing a single cause would not make the list any shorter.
    if surplus > 1 {
        causes.truncate(MAX_CAUSES_PER_LABEL);
        causes.push(Cause {
            text: format!("and {surplus} more like these"),
            ..Cause::default()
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

    let mut causes = Vec::new();
    let mut compared = HashSet::new();
    for field in with_label(after, label).chain(removed) {
        // A key may hold the same name more than once.
        if !compared.insert(&field.name) {
            continue;
        }
        let old = old_values.get(&field.name).copied();
        let new = new_values.get(&field.name).copied();
        let is_in_both = old.is_some() && new.is_some();
        if old == new || (differences == Differences::ChangedValuesOnly && !is_in_both) {
            continue;
        }
        let change = describe_change(label, old, new);
        causes.push(Cause::new(describe_input(field), &change));
    }
    causes
}

fn describe_input(field: &Field) -> String {
    let name = &field.name;
    match field.label {
        Label::Tool if name.starts_with(DESCRIPTION.as_bytes()) => name.to_string(),
        Label::Tool => format!("tool {name}"),
        Label::Variable => format!("variable {name}"),
        Label::Setting => format!("setting {name}"),
        Label::File => format!("{FILE}{name}"),
        Label::Path | Label::Input | Label::Flag => name.to_string(),
    }
}

fn describe_change(label: Label, old: Option<&Value>, new: Option<&Value>) -> String {
    match (old, new) {
        (Some(Value::Text(old)), Some(Value::Text(new))) => format!("changed from {old} to {new}"),
        (Some(_), Some(_)) => "changed".into(),
        (None, _) if label == Label::Variable => "is now set".into(),
        (_, None) if label == Label::Variable => "is no longer set".into(),
        (None, _) => "is now used".into(),
        (_, None) => "is no longer used".into(),
    }
}

fn flags(fields: &Fields) -> Vec<&BString> {
    with_label(fields, Label::Flag)
        .map(|field| &field.name)
        .collect()
}

/// Compares the flags. Unlike other fields they may repeat, and their order matters.
fn flag_causes(
    before: &Fields,
    after: &Fields,
    has_moved: bool,
    advice: Option<&str>,
) -> Vec<Cause> {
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
        return vec![Cause::new("the order of the flags", "changed")];
    }

    let mut removed = Vec::new();
    let mut added = Vec::new();
    for flag in old_flags.into_iter().chain(new_flags) {
        // When a directory has moved, the flags that hold paths moved with it and say nothing new.
        if has_moved && flag.contains(&b'/') {
            continue;
        }
        // Taking the count out of the map makes sure that each flag is reported once.
        match count_changes.remove(flag).unwrap_or(0) {
            ..0 => removed.push(flag),
            0 => {}
            1.. => added.push(flag),
        }
    }
    describe_flags(removed, added, advice)
}

/// A flag that took the place of another makes one cause with it.
fn describe_flags(
    removed: Vec<&BString>,
    added: Vec<&BString>,
    advice: Option<&str>,
) -> Vec<Cause> {
    let cause = |flag: &BString, text: String| Cause {
        input: format!("flag {}", without_value(flag).as_bstr()),
        text,
    };
    let is_only_change = removed.len() == 1 && added.len() == 1;
    // These are the positions of the removed flags that no added one has replaced yet.
    let mut unreplaced: HashMap<&[u8], VecDeque<usize>> = HashMap::new();
    for (position, old) in removed.iter().enumerate() {
        let positions = unreplaced.entry(without_value(old)).or_default();
        positions.push_back(position);
    }
    let mut causes = Vec::new();
    for new in added {
        let name = without_value(if is_only_change { removed[0] } else { new });
        let Some(position) = unreplaced.get_mut(name).and_then(VecDeque::pop_front) else {
            causes.push(cause(new, format!("flag {new} was added")));
            continue;
        };
        let old = removed[position];
        let mut text = format!("flag {old} changed to {new}");
        let may_have_moved = [old, new]
            .iter()
            .all(|it| it.starts_with(b"-I/") || it.starts_with(b"/"));
        if let Some(advice) = advice.filter(|_| may_have_moved && causes.is_empty()) {
            text += &format!(" (if the directory only moved, {advice})");
        }
        causes.push(cause(new, text));
    }
    let mut gone: Vec<usize> = unreplaced.into_values().flatten().collect();
    gone.sort_unstable();
    for old in gone.into_iter().map(|position| removed[position]) {
        causes.push(cause(old, format!("flag {old} was removed")));
    }
    causes
}

/// Returns `-DDATE` for `-DDATE=today`, and `-I` for `-I/usr/include`.
fn without_value(flag: &[u8]) -> &[u8] {
    let end = flag.find_byteset(b"=/").unwrap_or(flag.len());
    &flag[..end]
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Comparing each of this many fields with each other one would take hours.
    const HUGE: usize = 400_000;

    fn texts(before: &Fields, after: &Fields) -> Vec<String> {
        let causes = between(before, after, &AsGiven);
        causes.into_iter().map(|cause| cause.text).collect()
    }

    fn of_flags(flags: impl IntoIterator<Item = impl AsRef<[u8]>>) -> Fields {
        let mut fields = Fields::default();
        flags.into_iter().for_each(|flag| fields.flag(flag));
        fields
    }

    #[test]
    fn a_flag_is_paired_with_the_first_one_of_its_name_that_went() {
        let before = of_flags(["-g", "-DA=1", "-DA=2", "-w"]);
        let expected = [
            "flag -DA=1 changed to -DA=3",
            "flag -g was removed",
            "flag -DA=2 was removed",
            "flag -w was removed",
        ];
        assert_eq!(texts(&before, &of_flags(["-DA=3"])), expected);
        let only_change = texts(&of_flags(["-O2"]), &of_flags(["-O3"]));
        assert_eq!(only_change, ["flag -O2 changed to -O3"]);
    }

    #[test]
    fn a_huge_number_of_changed_files_is_explained() {
        let [before, after] = ["old", "new"].map(|content| {
            let mut fields = Fields::default();
            for number in 0..HUGE {
                fields.text(Label::File, format!("{number}.h"), content);
            }
            fields
        });
        let texts = texts(&before, &after);
        assert_eq!(texts[0], "file 0.h changed from old to new");
        assert_eq!(texts[4], format!("and {} more like these", HUGE - 4));
    }

    #[test]
    fn a_huge_number_of_changed_flags_is_explained() {
        let [before, after] =
            ["OLD", "NEW"].map(|name| of_flags((0..HUGE).map(|it| format!("-D{name}{it}"))));
        let texts = texts(&before, &after);
        assert_eq!(texts[0], "flag -DNEW0 was added");
        assert_eq!(texts[4], format!("and {} more like these", 2 * HUGE - 4));
    }
}
