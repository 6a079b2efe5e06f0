//! Says in a user's words how two keys differ.

use std::collections::HashMap;

use bstr::BString;

use crate::fields::{Field, Fields, Label, Value};

const MAX_OF_A_KIND: usize = 4;
const REMEDY: &str =
    "set NVCACHE_BASEDIRS=auto, or to the checkout's root, to share between directories";

#[derive(Clone, PartialEq, Debug)]
pub struct Cause {
    /// What changed, without its values: the same from build to build while one input keeps changing.
    pub input: String,
    pub text: String,
}

pub fn between(before: &Fields, after: &Fields) -> Vec<Cause> {
    let paths = values(before, after, Label::Path, true);
    let mut causes = Vec::new();
    for label in [
        Label::Tool,
        Label::Setting,
        Label::Variable,
        Label::File,
        Label::Input,
    ] {
        // Files come and go with every move or new include; that is news only when nothing else is.
        causes.extend(limited(values(before, after, label, label != Label::File)));
    }
    causes.extend(limited(flags(before, after, !paths.is_empty())));
    causes.splice(0..0, paths);
    if causes.is_empty() {
        causes = limited(values(before, after, Label::File, true));
    }
    causes
}

fn limited(mut causes: Vec<Cause>) -> Vec<Cause> {
    if causes.len() > MAX_OF_A_KIND + 1 {
        let more = causes.split_off(MAX_OF_A_KIND).len();
        causes.push(Cause {
            input: String::new(),
            text: format!("and {more} more like these"),
        });
    }
    causes
}

fn with_label(fields: &Fields, label: Label) -> impl Iterator<Item = &Field> {
    fields.0.iter().filter(move |field| field.label == label)
}

fn values(
    before: &Fields,
    after: &Fields,
    label: Label,
    with_added_and_removed: bool,
) -> Vec<Cause> {
    let index = |fields| {
        with_label(fields, label)
            .map(|field| (&field.name, &field.value))
            .collect::<HashMap<_, _>>()
    };
    let (old, new) = (index(before), index(after));
    let removed = with_label(before, label).filter(|field| !new.contains_key(&field.name));
    let mut causes: Vec<Cause> = Vec::new();
    for Field { name, .. } in with_label(after, label).chain(removed) {
        let change = match (old.get(name), new.get(name)) {
            (old, new) if old == new => continue,
            (Some(Value::Text(old)), Some(Value::Text(new))) => {
                format!("changed from {old} to {new}")
            }
            (Some(_), Some(_)) => "changed".into(),
            _ if !with_added_and_removed => continue,
            (None, _) if label == Label::Variable => "is now set".into(),
            (_, None) if label == Label::Variable => "is no longer set".into(),
            (None, _) => "is now used".into(),
            (_, None) => "is no longer used".into(),
        };
        let input = match label {
            Label::Tool => format!("tool {name}"),
            Label::Variable => format!("variable {name}"),
            Label::Setting => format!("setting {name}"),
            Label::File => format!("file {name}"),
            Label::Path | Label::Input | Label::Flag => name.to_string(),
        };
        let remedy = if label == Label::Path && causes.is_empty() {
            format!(" ({REMEDY})")
        } else {
            String::new()
        };
        if causes.iter().all(|cause| cause.input != input) {
            causes.push(Cause {
                text: format!("{input} {change}{remedy}"),
                input,
            });
        }
    }
    causes
}

/// When paths moved, flags that hold paths move with them, and say nothing new.
fn flags(before: &Fields, after: &Fields, paths_moved: bool) -> Vec<Cause> {
    let list = |fields| {
        with_label(fields, Label::Flag)
            .map(|field| &field.name)
            .collect::<Vec<_>>()
    };
    let (old, new) = (list(before), list(after));
    let mut balance: HashMap<&BString, isize> = HashMap::new();
    old.iter()
        .for_each(|flag| *balance.entry(flag).or_default() -= 1);
    new.iter()
        .for_each(|flag| *balance.entry(flag).or_default() += 1);
    if old != new && balance.values().all(|&count| count == 0) {
        return vec![Cause {
            input: "the order of the flags".into(),
            text: "the order of the flags changed".into(),
        }];
    }
    let mut causes = Vec::new();
    for flag in old
        .into_iter()
        .chain(new)
        .filter(|flag| !(paths_moved && flag.contains(&b'/')))
    {
        let change = match balance.remove(flag).unwrap_or(0) {
            0 => continue,
            1.. => "added",
            _ => "removed",
        };
        let name = flag
            .split(|&byte| byte == b'=' || byte == b'/')
            .next()
            .unwrap_or_default();
        let is_path = flag.starts_with(b"-I/") && change == "added" && !causes.is_empty();
        let remedy = if is_path {
            format!(" (if the directory only moved, {REMEDY})")
        } else {
            String::new()
        };
        causes.push(Cause {
            input: format!("flag {}", BString::from(name)),
            text: format!("flag {flag} was {change}{remedy}"),
        });
    }
    causes
}
