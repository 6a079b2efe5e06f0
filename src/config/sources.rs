//! Finds the text of each setting. A variable wins over the file, and the file over the default.

use std::path::{Path, PathBuf};
use std::{fs, io};

use bstr::{BString, ByteSlice};

use super::settings::{Kind, SETTINGS, Setting};
use crate::os::Env;

#[derive(Clone, Copy, PartialEq, Debug)]
pub enum Origin {
    Default,
    File,
    Variable,
}

pub struct Sources {
    pub file: Option<PathBuf>,
    /// The text of each setting and where it came from, in the order of `SETTINGS`.
    pub values: Vec<(BString, Origin)>,
    /// What was ignored, and why. None of it fails a build.
    pub problems: Vec<String>,
}

/// Variables that nvcache passes to itself.
const INTERNAL: &[&str] = &["run_id", "tried"];

impl Sources {
    pub fn read(env: &Env) -> Self {
        let file = env
            .xdg("XDG_CONFIG_HOME", ".config")
            .map(|directory| directory.join("nvcache/config.toml"));
        let values = SETTINGS
            .iter()
            .map(|setting| (setting.default.into(), Origin::Default))
            .collect();
        let mut sources = Self {
            file: file.clone(),
            values,
            problems: Vec::new(),
        };
        if let Some(file) = file {
            sources.read_file(&file);
        }
        sources.read_variables(env);
        sources
    }

    fn read_file(&mut self, path: &Path) {
        let place = path.display();
        let text = match fs::read_to_string(path) {
            Ok(text) => text,
            Err(error)
                if matches!(
                    error.kind(),
                    io::ErrorKind::NotFound | io::ErrorKind::NotADirectory
                ) =>
            {
                return;
            }
            Err(error) => return self.problems.push(format!("{place} is ignored: {error}")),
        };
        let table = match text.parse::<toml::Table>() {
            Ok(table) => table,
            Err(error) => {
                // The error's own text quotes the line, which may hold a password.
                let before =
                    &text.as_bytes()[..error.span().map_or(0, |span| span.start.min(text.len()))];
                let line = before.find_iter("\n").count() + 1;
                return self.problems.push(format!(
                    "{place} is ignored: line {line}: {}",
                    error.message()
                ));
            }
        };
        for (key, value) in table {
            let Some(index) = position(&key) else {
                let hint = nearest(&key).0.key;
                self.problems.push(format!(
                    "{place}: unknown key `{key}`; did you mean `{hint}`?"
                ));
                continue;
            };
            match flatten(&value, SETTINGS[index].kind) {
                Some(text) => self.set(
                    index,
                    text.into(),
                    Origin::File,
                    &format!("{place}: `{key}`"),
                ),
                None => self.problems.push(format!(
                    "{place}: `{key}` is ignored: it has the wrong type"
                )),
            }
        }
    }

    fn read_variables(&mut self, env: &Env) {
        for (name, value) in &env.0 {
            let Some(key) = name.strip_prefix(b"NVCACHE_") else {
                continue;
            };
            let key = key.to_str_lossy().to_lowercase();
            match position(&key) {
                Some(index) if !value.is_empty() => {
                    self.set(index, value.clone(), Origin::Variable, &name.to_string())
                }
                None if !INTERNAL.contains(&key.as_str()) => {
                    // Scripts name variables of their own like this too; only a near miss is a typo.
                    if let (setting, ..=2) = nearest(&key)
                        && strsim::normalized_damerau_levenshtein(&key, setting.key) >= 0.7
                    {
                        self.problems.push(format!(
                            "unknown variable {name}; did you mean {}?",
                            setting.variable()
                        ));
                    }
                }
                _ => {}
            }
        }
    }

    fn set(&mut self, index: usize, value: BString, origin: Origin, place: &str) {
        match SETTINGS[index].kind.check(&value.to_str_lossy()) {
            Ok(()) => self.values[index] = (value, origin),
            Err(expected) => self
                .problems
                .push(format!("{place} is ignored: \"{value}\" is not {expected}")),
        }
    }

    pub fn get(&self, key: &str) -> &(BString, Origin) {
        &self.values[position(key).expect("a key of SETTINGS")]
    }
}

fn position(key: &str) -> Option<usize> {
    SETTINGS.iter().position(|setting| setting.key == key)
}

/// The setting whose key is spelled most like this one, and the number of edits between them.
fn nearest(key: &str) -> (&'static Setting, usize) {
    let key = key.to_lowercase();
    let key = key.trim_start_matches("nvcache_");
    let distances = SETTINGS
        .iter()
        .map(|setting| (setting, strsim::damerau_levenshtein(key, setting.key)));
    distances
        .min_by_key(|&(_, distance)| distance)
        .expect("there are settings")
}

/// A TOML value as the variable would spell it.
fn flatten(value: &toml::Value, kind: Kind) -> Option<String> {
    let separator = match kind {
        Kind::List(separator) => Some(separator.to_string()),
        Kind::Headers | Kind::Shortcuts => Some(",".into()),
        _ => None,
    };
    match value {
        toml::Value::String(text) => Some(text.clone()),
        toml::Value::Integer(number) => Some(number.to_string()),
        toml::Value::Boolean(switch) => Some(switch.to_string()),
        toml::Value::Array(items) => Some(
            items
                .iter()
                .map(toml::Value::as_str)
                .collect::<Option<Vec<_>>>()?
                .join(&separator?),
        ),
        _ => None,
    }
}
