//! This file finds the text of each setting. A variable wins over the file, and the file over the
//! default. A text is kept only if it is valid, and the paths in it are made absolute.

use std::io::ErrorKind;
use std::path::{Path, PathBuf};
use std::time::Duration;

use bstr::{BString, ByteSlice};

use super::paths::{self, WrittenIn};
use super::settings::{self, SETTINGS, ValueKind};
use super::{file, spelling};
use crate::base::os::{Env, as_path};

#[derive(Clone, Copy, PartialEq, Debug)]
pub enum SettingOrigin {
    Default,
    File,
    Variable,
}

pub struct Sources {
    pub file: Option<PathBuf>,
    pub(super) is_file_unreadable: bool,
    /// The text of each setting and where it came from, in the order of `SETTINGS`.
    values: Vec<(BString, SettingOrigin)>,
    /// A warning for each mistake in the settings.
    pub problems: Vec<String>,
}

impl Sources {
    pub fn read(env: &Env, cwd: &Path) -> Self {
        let file = env
            .xdg("XDG_CONFIG_HOME", ".config")
            .map(|directory| directory.join("nvcache/config.toml"));
        let values = SETTINGS
            .iter()
            .map(|setting| (setting.default.into(), SettingOrigin::Default))
            .collect();
        let mut sources = Self {
            file: file.clone(),
            is_file_unreadable: false,
            values,
            problems: Vec::new(),
        };
        if let Some(file) = file {
            sources.read_file(&cwd.join(file), env);
        }
        sources.read_variables(env, cwd);
        sources
    }

    pub fn has_mistakes(&self) -> bool {
        !self.problems.is_empty()
    }

    fn note_mistake(&mut self, mistake: String) {
        let effect = "nothing is evicted or stored until this is fixed";
        self.problems.push(format!("{mistake} ({effect})"));
    }

    fn read_file(&mut self, path: &Path, env: &Env) {
        let name = path.display();
        let document = match file::read(path) {
            Ok(document) => document,
            Err(_) if is_absent(path) => return,
            Err(error) => {
                self.is_file_unreadable = true;
                return self.note_mistake(format!("cannot read {name}: {error}"));
            }
        };
        let place = WrittenIn::File(path.parent().unwrap_or(path));
        for (key, item) in document.iter() {
            let Some(index) = position(key) else {
                let hint = spelling::nearest(key).key;
                self.note_mistake(format!(
                    "{name}: unknown key `{key}`; did you mean `{hint}`?"
                ));
                continue;
            };
            let text = flatten(item, SETTINGS[index].kind).ok_or("it has the wrong type".into());
            if let Err(why) = text.and_then(|text| self.set(index, text.as_bytes(), place, env)) {
                self.note_mistake(format!("{name}: `{key}` is ignored: {why}"));
            }
        }
    }

    fn read_variables(&mut self, env: &Env, cwd: &Path) {
        for (name, value) in &env.0 {
            // An empty variable counts as unset. But the keys are empty when CI withholds a secret,
            // and that must not turn the check of signatures off.
            if value.is_empty() && name != "NVCACHE_TRUSTED_KEYS" {
                continue;
            }
            let key = name.strip_prefix(b"NVCACHE_");
            if let Some(index) = key.and_then(|key| position(&key.to_str_lossy().to_lowercase())) {
                if let Err(why) = self.set(index, value, WrittenIn::Variable(cwd), env) {
                    self.note_mistake(format!("{name} is ignored: {why}"));
                }
            } else if let Some(meant) = spelling::meant_by_variable(name.as_ref(), value.as_ref()) {
                let variable = meant.variable();
                // A script may well set the real variable from one of its own.
                if env.get(&variable) != Some(value.as_bstr()) {
                    self.note_mistake(format!("unknown variable {name}; did you mean {variable}?"));
                }
            }
        }
    }

    fn set(
        &mut self,
        index: usize,
        value: &[u8],
        place: WrittenIn,
        env: &Env,
    ) -> Result<(), String> {
        let kind = SETTINGS[index].kind;
        kind.check(&value.to_str_lossy())?;
        let origin = match place {
            WrittenIn::File(_) => SettingOrigin::File,
            WrittenIn::Variable(_) => SettingOrigin::Variable,
        };
        self.values[index] = (paths::resolve(kind, value, place, env)?, origin);
        Ok(())
    }

    /// Returns the variables that hold paths, with those made absolute. A build that changes its
    /// directory needs them in this form.
    pub fn path_variables(&self) -> Env {
        let mut variables = Env::default();
        for (setting, (value, origin)) in SETTINGS.iter().zip(&self.values) {
            let has_paths = matches!(
                setting.kind,
                ValueKind::Path | ValueKind::NameOrPath(_) | ValueKind::Bases
            );
            if has_paths && *origin == SettingOrigin::Variable {
                variables.set(setting.variable(), value);
            }
        }
        variables
    }

    pub fn get(&self, key: &str) -> &(BString, SettingOrigin) {
        &self.values[position(key).expect("a key of SETTINGS")]
    }

    /// Returns `None` for a setting that is empty.
    pub(super) fn bytes(&self, key: &str) -> Option<BString> {
        let (value, _) = self.get(key);
        (!value.is_empty()).then(|| value.clone())
    }

    pub(super) fn text(&self, key: &str) -> String {
        let (value, _) = self.get(key);
        value.to_str_lossy().trim().to_owned()
    }

    pub(super) fn switch(&self, key: &str) -> bool {
        settings::switch(&self.text(key)) == Some(true)
    }

    pub(super) fn duration(&self, key: &str) -> Duration {
        settings::duration(&self.text(key)).unwrap_or_default()
    }

    pub(super) fn path(&self, key: &str) -> Option<PathBuf> {
        Some(as_path(&self.bytes(key)?).to_owned())
    }

    /// Reads names that are joined by commas, colons or spaces.
    pub(super) fn names(&self, key: &str) -> Vec<String> {
        let text = self.text(key);
        let names = text.split([',', ':', ' ']).filter(|name| !name.is_empty());
        names.map(Into::into).collect()
    }

    /// Reads items such as `name=value`, joined by commas. A name ends at the first of `separators`.
    pub(super) fn pairs(&self, key: &str, separators: &[char]) -> Vec<(String, String)> {
        let text = self.text(key);
        text.split(',')
            .filter_map(|item| item.split_once(separators))
            .map(|(name, value)| (name.trim().into(), value.trim().into()))
            .collect()
    }
}

fn position(key: &str) -> Option<usize> {
    SETTINGS.iter().position(|setting| setting.key == key)
}

/// A link that leads nowhere is not absent, because its target may be on a disk that is not mounted.
/// A directory that this user may not enter, as under `sudo -u`, holds no file of this user.
fn is_absent(path: &Path) -> bool {
    let error = path.symlink_metadata().err().map(|error| error.kind());
    matches!(
        error,
        Some(ErrorKind::NotFound | ErrorKind::NotADirectory | ErrorKind::PermissionDenied)
    )
}

/// Returns a value of the file as the variable would spell it.
fn flatten(item: &toml_edit::Item, kind: ValueKind) -> Option<String> {
    let separator = match kind {
        ValueKind::Bases => Some(":"),
        ValueKind::List | ValueKind::Headers | ValueKind::Shortcuts | ValueKind::PublicKeys => {
            Some(",")
        }
        _ => None,
    };
    match item.as_value()? {
        toml_edit::Value::String(text) => Some(text.value().clone()),
        toml_edit::Value::Integer(number) => Some(number.value().to_string()),
        toml_edit::Value::Boolean(switch) => Some(switch.value().to_string()),
        toml_edit::Value::Array(items) => {
            let texts: Option<Vec<_>> = items.iter().map(toml_edit::Value::as_str).collect();
            Some(texts?.join(separator?))
        }
        _ => None,
    }
}
