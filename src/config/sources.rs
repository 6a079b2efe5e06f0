//! Finds the text of each setting. A variable wins over the file, and the file over the default.
//!
//! A mistake leaves the setting that it may have been meant for *in doubt*. Where falling back to
//! a default could do harm, [`Sources::suspends`] says what to refrain from instead.

use std::io;
use std::path::{Path, PathBuf};

use bstr::{BString, ByteSlice};

use super::paths::{self, Start};
use super::settings::{self, GUARDED, Kind, SETTINGS};
use super::{file, spelling, url_options};
use crate::base::os::Env;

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
    /// What was ignored, why, and with what effect, the gravest first. None of it fails a build.
    pub problems: Vec<String>,
    mistakes: Vec<Mistake>,
}

struct Mistake {
    text: String,
    origin: Origin,
    /// The keys of the settings that it leaves in doubt.
    keys: Vec<&'static str>,
}

/// What nvcache refrains from while certain settings are in doubt.
#[derive(Clone, Copy)]
pub enum Activity {
    Storing,
    Eviction,
    Uploading,
    Fetching,
}

impl Activity {
    const ALL: [Self; 4] = [
        Self::Storing,
        Self::Eviction,
        Self::Uploading,
        Self::Fetching,
    ];

    fn is_suspended_by(self, mistake: &Mistake) -> bool {
        let keys: &[&str] = match self {
            // An entry whose key lacks the variables of `extra_env` could be a wrong hit later.
            Self::Storing => &["dir", "readonly", "extra_env"],
            // A limit is meant for one directory, and must not be applied to another.
            Self::Eviction => &["dir", "max_size"],
            Self::Uploading => &["remote_readonly", "signing_key"],
            Self::Fetching => &["trusted_keys", "signing_key"],
        };
        keys.iter().any(|key| mistake.keys.contains(key))
    }

    fn participle(self) -> &'static str {
        match self {
            Self::Storing => "stored",
            Self::Eviction => "evicted",
            Self::Uploading => "uploaded",
            Self::Fetching => "fetched",
        }
    }
}

impl Mistake {
    fn suspended(&self) -> impl Iterator<Item = Activity> {
        let all = Activity::ALL.into_iter();
        all.filter(|activity| activity.is_suspended_by(self))
    }

    fn describe(&self) -> String {
        let effects: Vec<_> = self.suspended().map(Activity::participle).collect();
        if effects.is_empty() {
            return self.text.clone();
        }
        let effects = effects.join(" or ");
        format!("{} (nothing is {effects} until this is fixed)", self.text)
    }
}

impl Sources {
    pub fn read(env: &Env, cwd: &Path) -> Self {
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
            mistakes: Vec::new(),
        };
        if let Some(file) = file {
            sources.read_file(&cwd.join(file), env);
        }
        sources.read_variables(env, cwd);
        sources.weigh_mistakes();
        sources
    }

    pub fn get(&self, key: &str) -> &(BString, Origin) {
        &self.values[position(key).expect("a key of SETTINGS")]
    }

    /// Returns the variables that hold paths, with those made absolute. A build that changes its
    /// directory needs them in this form.
    pub fn path_variables(&self) -> Env {
        let mut variables = Env::default();
        for (setting, (value, origin)) in SETTINGS.iter().zip(&self.values) {
            let has_paths = matches!(setting.kind, Kind::Path | Kind::NameOrPath(_) | Kind::Bases);
            if has_paths && *origin == Origin::Variable {
                variables.set(setting.variable(), value);
            }
        }
        variables
    }

    pub fn suspends(&self, activity: Activity) -> bool {
        let mut mistakes = self.mistakes.iter();
        mistakes.any(|mistake| activity.is_suspended_by(mistake))
    }

    pub fn is_in_doubt(&self, key: &str) -> bool {
        let mut mistakes = self.mistakes.iter();
        mistakes.any(|mistake| mistake.keys.contains(&key))
    }

    fn note(&mut self, origin: Origin, text: String, keys: Vec<&'static str>) {
        self.mistakes.push(Mistake { text, origin, keys });
    }

    /// Drops the doubts about the file that a variable settles, and words the problems.
    fn weigh_mistakes(&mut self) {
        let mut mistakes = std::mem::take(&mut self.mistakes);
        for mistake in &mut mistakes {
            if mistake.origin == Origin::File {
                let keys = &mut mistake.keys;
                keys.retain(|key| self.get(key).1 != Origin::Variable);
            }
        }
        mistakes.sort_by_key(|mistake| mistake.suspended().next().is_none());
        self.problems = mistakes.iter().map(Mistake::describe).collect();
        self.mistakes = mistakes;
    }

    fn read_file(&mut self, path: &Path, env: &Env) {
        let content = match file::read(path) {
            Ok(content) => content,
            Err(error) => return self.note_unreadable_file(path, &error),
        };
        let place = path.display();
        if let Some(error) = content.error {
            let names = content.lost_names.iter();
            let meant = names.filter_map(|name| spelling::meant_by(name));
            let keys = meant.map(|setting| setting.key).chain(["max_size"]);
            self.note(Origin::File, format!("{place}: {error}"), keys.collect());
        }

        let start = Start::File(path.parent().unwrap_or(path));
        for (key, value) in &content.table {
            let problem = match position(key) {
                None => {
                    let hint = spelling::nearest(key).key;
                    format!("unknown key `{key}`; did you mean `{hint}`?")
                }
                Some(index) => match flatten(value, SETTINGS[index].kind) {
                    Some(text) => {
                        let place = format!("{place}: `{key}`");
                        self.set(index, text.as_bytes(), start, env, &place);
                        continue;
                    }
                    None => format!("`{key}` is ignored: it has the wrong type"),
                },
            };
            let mut keys = settings_meant(key, value);
            // A file without a limit may have it under a name that is nothing like ours.
            if keys.is_empty() && !content.table.contains_key("max_size") {
                keys.push("max_size");
            }
            self.note(Origin::File, format!("{place}: {problem}"), keys);
        }
    }

    fn note_unreadable_file(&mut self, path: &Path, error: &io::Error) {
        let keys = match path.symlink_metadata().map_err(|error| error.kind()) {
            Ok(_) => GUARDED.to_vec(),
            Err(io::ErrorKind::NotFound | io::ErrorKind::NotADirectory) => return,
            // In another user's home directory, as under `sudo`, there is most likely no file.
            Err(_) => vec!["max_size"],
        };
        let text = format!("{} is ignored: {error}", path.display());
        self.note(Origin::File, text, keys);
    }

    fn read_variables(&mut self, env: &Env, cwd: &Path) {
        for (name, value) in &env.0 {
            let meant = match name.strip_prefix(b"NVCACHE_") {
                // An empty variable counts as unset. But the keys are empty when CI withholds a
                // secret, and that must not turn the check of signatures off.
                _ if value.is_empty() && name != "NVCACHE_TRUSTED_KEYS" => None,
                None => spelling::meant_by_wrong_prefix(name),
                Some(key) => {
                    let key = key.to_str_lossy().to_lowercase();
                    if let Some(index) = position(&key) {
                        self.set(index, value, Start::Variable(cwd), env, &name.to_string());
                        continue;
                    }
                    // Scripts name their own variables like this too, so few names are mistakes.
                    let is_size = settings::is_size_with_unit(&value.to_str_lossy());
                    let by_value = is_size.then_some("max_size");
                    // Only a public key says that it is meant for this machine. CI may well hold
                    // a private one under a name of its own, for some of its steps.
                    let is_public_key = settings::lists_public_keys(&value.to_str_lossy());
                    let by_value = by_value.or(is_public_key.then_some("trusted_keys"));
                    spelling::meant_by(&key).or(by_value.map(spelling::nearest))
                }
            };
            if let Some(setting) = meant {
                let variable = setting.variable();
                // A script may well set the real variable from one of its own.
                if env.get(&variable) != Some(value.as_bstr()) {
                    let text = format!("unknown variable {name}; did you mean {variable}?");
                    self.note(Origin::Variable, text, vec![setting.key]);
                }
            }
        }
    }

    fn set(&mut self, index: usize, value: &[u8], start: Start, env: &Env, place: &str) {
        let setting = &SETTINGS[index];
        let origin = match start {
            Start::File(_) => Origin::File,
            Start::Variable(_) => Origin::Variable,
        };
        let text = value.to_str_lossy();
        if matches!(setting.kind, Kind::Url)
            && let Some(problem) = url_options::find_unknown(&text)
        {
            self.note(origin, format!("{place}: {problem}"), Vec::new());
        }
        let resolved = match setting.kind.check(&text) {
            Ok(()) => paths::resolve(setting.kind, value, start, env),
            Err(expected) => {
                let shown = setting.kind.display(&text);
                Err(format!("\"{shown}\" is not {expected}"))
            }
        };
        match resolved {
            Ok(value) => self.values[index] = (value, origin),
            Err(why) => {
                let text = format!("{place} is ignored: {why}");
                self.note(origin, text, vec![setting.key]);
            }
        }
    }
}

fn position(key: &str) -> Option<usize> {
    SETTINGS.iter().position(|setting| setting.key == key)
}

/// Returns the keys of the settings that an item of the file, or one inside it, was meant for.
fn settings_meant(key: &str, value: &toml::Value) -> Vec<&'static str> {
    let mut keys = Vec::from_iter(spelling::meant_by(key).map(|setting| setting.key));
    if value.as_str().is_some_and(settings::is_size_with_unit) {
        keys.push("max_size");
    }
    if flatten(value, Kind::PublicKeys).is_some_and(|text| settings::lists_public_keys(&text)) {
        keys.push("trusted_keys");
    }
    for (inner_key, inner_value) in value.as_table().into_iter().flatten() {
        keys.extend(settings_meant(inner_key, inner_value));
    }
    keys
}

/// A TOML value as the variable would spell it.
fn flatten(value: &toml::Value, kind: Kind) -> Option<String> {
    let separator = match kind {
        Kind::Bases => Some(":"),
        Kind::List | Kind::Headers | Kind::Shortcuts | Kind::PublicKeys => Some(","),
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
                .join(separator?),
        ),
        _ => None,
    }
}
