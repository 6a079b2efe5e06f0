//! This file explains a miss on a machine that has no history, such as a fresh one in CI.
//!
//! A call that stores something also stores its inputs, as an entry that a remote cache or a bundle
//! carries like any other. Only `explain` reads these entries. Their keys have a domain of their own,
//! and they have no parts, so they cannot give a hit.

use std::collections::{HashMap, HashSet};

use bstr::{BString, ByteSlice};
use serde::{Deserialize, Serialize};

use super::wording;
use crate::base::codec;
use crate::base::digest::{Blob, Digest};
use crate::base::fields::{Fields, Label, Value};
use crate::base::os::file_name;
use crate::config::Config;
use crate::plan::{Call, Plan};
use crate::report::causes::{self, Wording};
use crate::report::history::History;
use crate::report::{self, Event};
use crate::store::{Entry, EntryId, Store};

const KIND: &str = "inputs";
/// This stands between a macro's name and the digest of its value. No argument can hold it.
const HIDDEN: u8 = 0;
/// This much of a digest shows a change. The rest is zeros, which compress.
const DIGEST_BYTES: usize = 8;

const UNCHANGED: &str = "nothing changed since this output was last stored, \
    so its entry has expired, was evicted or is not trusted";

/// The condition of an entry. The order and the types of the fields are a stored format.
#[derive(Serialize, Deserialize)]
struct StoredInputs {
    /// When the entry was made, as [`report::now`] gives it.
    time: u64,
    fields: Fields,
}

/// The key holds no absolute path, since another directory is among the causes to be found.
pub fn key(call: &Call) -> Digest {
    let output = &call.command_line.likely_output;
    let is_absolute = output.starts_with(b"/");
    let source = call.command_line.source.as_ref();
    let mut fields = Fields::default();
    fields.text(
        Label::Path,
        "source",
        source.map(|it| file_name(it)).unwrap_or_default(),
    );
    fields.text(
        Label::Path,
        "output",
        if is_absolute {
            file_name(output)
        } else {
            output.as_bstr()
        },
    );
    fields.key(KIND)
}

pub fn put(store: &Store, call: &Call, plan: &Plan, snapshot: &Fields) -> Option<EntryId> {
    let condition = codec::encode(&StoredInputs {
        time: report::now(),
        fields: without_secrets(snapshot).0,
    });
    let blob = Blob::of(&condition);
    let entry = Entry {
        variant: blob.digest,
        kind: KIND.into(),
        source: call.title(plan),
        condition: Some(blob),
        ..Entry::default()
    };
    store.put(key(call), &entry, &condition, &[])
}

/// Replaces the guesses among the call's causes with its differences from what was stored before it.
/// `call` must be the last one for its output.
pub fn explain(store: &Store, config: &Config, call: &mut Event) -> Option<()> {
    let question = call.open_question.take()?;
    let snapshot = History::of(&store.disk, call).last_snapshot()?;
    let (ours, macros) = without_secrets(&snapshot.call);
    let wording = StoredWording { config, macros };

    let mut earlier: Vec<StoredInputs> = Vec::new();
    store.find(Digest::from_hex(&question.key)?, |_, condition| {
        earlier.extend(codec::decode(condition));
        None::<()>
    });
    // The call itself has stored its inputs too, and so may later calls elsewhere.
    earlier.retain(|stored| stored.time < call.start);
    earlier.sort_by_key(|stored| stored.time);
    // Other configurations and branches share the key. The nearest is the one that should have hit.
    let latest_first = earlier.iter().rev();
    let nearest = latest_first.min_by_key(|stored| distance(&stored.fields, &ours))?;
    let changes = causes::between(&nearest.fields, &ours, &wording);

    let guesses = call.causes.get(question.guesses.clone())?;
    if !question.is_first_of_its_name && guesses.len() <= changes.len().max(1) {
        return None;
    }
    let mut texts = Vec::from_iter(changes.into_iter().map(|cause| cause.text));
    if texts.is_empty() {
        texts.push(UNCHANGED.into());
    }
    call.causes.splice(question.guesses, texts);
    for stage in &mut call.stages {
        stage.causes.clear();
    }
    Some(())
}

/// The number of fields that only one of the two has.
fn distance(one: &Fields, other: &Fields) -> usize {
    let [one, other] =
        [one, other].map(|it| HashSet::<_>::from_iter(it.0.iter().map(codec::encode)));
    one.symmetric_difference(&other).count()
}

/// Hides the values of variables and of macros, either of which may be a secret. Returns the fields,
/// and what each flag with a hidden value was.
fn without_secrets(snapshot: &Fields) -> (Fields, HashMap<BString, BString>) {
    let variables = snapshot.0.iter().filter(|it| it.label == Label::Variable);
    let values = Vec::from_iter(variables.filter_map(|variable| match &variable.value {
        Value::Text(text) => Some(text),
        Value::Content(_) => None,
    }));
    let mut public = Fields::default();
    let mut macros = HashMap::new();
    let mut previous: &[u8] = b"";
    for field in &snapshot.0 {
        let (label, name) = (field.label, &field.name);
        match (label, &field.value) {
            // The variable's own field shows a change of the flags that it holds.
            (Label::Flag, _) if values.iter().any(|value| value.contains_str(name)) => {}
            (Label::Flag, _) => {
                let flag = with_hidden_macro(previous, name);
                public.flag(&flag);
                macros.insert(flag, name.clone());
            }
            (Label::Variable, Value::Text(text)) => {
                public.content(label, name, shortened(Digest::of(text)))
            }
            (_, Value::Text(text)) => public.text(label, name, text),
            (_, Value::Content(digest)) => public.content(label, name, shortened(*digest)),
        }
        previous = name;
    }
    (public, macros)
}

fn with_hidden_macro(previous: &[u8], flag: &[u8]) -> BString {
    const DEFINING: [&str; 2] = ["-D", "--define-macro"];
    let definition = if DEFINING.iter().any(|it| previous.ends_with_str(it)) {
        Some(0)
    } else {
        DEFINING.iter().filter_map(|it| flag.find(it)).min()
    };
    let value = definition.and_then(|start| Some(start + flag[start..].find_byte(b'=')? + 1));
    let Some(value) = value else {
        return flag.into();
    };
    let digest = Digest::of(flag).short();
    [&flag[..value], &[HIDDEN], digest.as_bytes()]
        .concat()
        .into()
}

fn shortened(mut digest: Digest) -> Digest {
    digest.0[DIGEST_BYTES..].fill(0);
    digest
}

struct StoredWording<'a> {
    config: &'a Config,
    /// The hidden values that this machine knows.
    macros: HashMap<BString, BString>,
}

impl Wording for StoredWording<'_> {
    fn plain(&self, text: &[u8]) -> BString {
        let text = self.macros.get(text).map_or(text, |flag| flag);
        match text.split_once_str(&[HIDDEN]) {
            Some((name, _digest)) => [name, b"..."].concat().into(),
            None => wording::with_tokens_as(".", text).into(),
        }
    }

    fn advice_on_moving(&self) -> Option<&'static str> {
        wording::advice_on_moving(self.config)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn no_value_of_a_variable_or_a_macro_is_left_but_every_change_shows() {
        let snapshot = |secrets: [&str; 5]| {
            let mut fields = Fields::default();
            fields.text(Label::Variable, "FLAGS", format!("-g -I{}", secrets[0]));
            fields.flag(format!("-I{}", secrets[0]));
            fields.flag(format!("-DA={}", secrets[1]));
            fields.flag("-D");
            fields.flag(format!("B={}", secrets[2]));
            fields.flag(format!("-Wp,-DC={}", secrets[3]));
            fields.flag(format!("--define-macro=D={}", secrets[4]));
            fields.flag("-std=c++17");
            codec::encode(&without_secrets(&fields).0)
        };
        let stored = snapshot(["secret"; 5]);
        assert!(!stored.contains_str("secret") && stored.contains_str("-std=c++17"));
        for changed in 0..5 {
            let secrets = std::array::from_fn(|it| if it == changed { "other" } else { "secret" });
            assert_ne!(snapshot(secrets), stored);
        }
    }
}
