//! This file implements `nvcache config`, which shows the settings and changes the file, and
//! `nvcache keygen`.

use std::fs::{self, File};
use std::io::{self, Write};
use std::os::unix::fs::MetadataExt;
use std::path::Path;

use anstream::println;
use anyhow::{Context, Result, anyhow, bail};
use toml_edit::{DocumentMut, Item, Value};

use crate::base::files;
use crate::base::os::Env;
use crate::cli::style::{BOLD, DIM, paint, printable};
use crate::config::settings::{
    self, PRIVATE_KEY_PREFIX, PUBLIC_KEY_PREFIX, SETTINGS, Setting, ValueKind,
};
use crate::config::sources::SettingOrigin;
use crate::config::{Config, file, paths, spelling};
use crate::daemon::shim;
use crate::store::signing;

const READABLE_BY_OTHERS: u32 = 0o044;

pub fn run(config: &Config, env: &Env, key: Option<&str>, value: Option<&str>) -> Result<()> {
    // ccache's users write `max_size=10G`.
    let (key, value) = match key.and_then(|key| key.split_once('=')) {
        Some((key, joined_value)) if value.is_none() => (Some(key), Some(joined_value)),
        _ => (key, value),
    };
    match (key.map(setting_named).transpose()?, value) {
        (None, _) => show_all(config),
        (Some(setting), None) => println!("{}", shown_value(config, setting)),
        (Some(setting), Some(value)) => set(config, env, setting, value)?,
    }
    Ok(())
}

/// Prints the two settings for a new key pair, as variables.
pub fn print_new_keys() -> Result<()> {
    let random = ring::rand::generate(&ring::rand::SystemRandom::new());
    let random = random.map_err(|_| anyhow!("the system gives no random bytes"))?;
    let seed = random.expose();
    let private_key = hex::encode(seed);
    let public_key = hex::encode(signing::public_key(&seed));
    println!("NVCACHE_SIGNING_KEY={PRIVATE_KEY_PREFIX}{private_key}");
    println!("NVCACHE_TRUSTED_KEYS={PUBLIC_KEY_PREFIX}{public_key}");
    Ok(())
}

fn show_all(config: &Config) {
    let file = config.sources.file.as_deref();
    let file = file.unwrap_or(Path::new("(no home directory)"));
    let remark = if file.exists() { "" } else { " (absent)" };
    println!("{} {}{remark}\n", paint(BOLD, "File:"), file.display());
    for setting in SETTINGS {
        let origin = match config.sources.get(setting.key).1 {
            SettingOrigin::Default => paint(DIM, "default"),
            SettingOrigin::File => paint(BOLD, "file"),
            SettingOrigin::Variable => paint(BOLD, setting.variable()),
        };
        let value = shown_value(config, setting);
        println!("{:<21}{value:<36}  {origin}", setting.key);
    }
}

/// The cache directory is shown as it was resolved, not as it was written.
fn shown_value(config: &Config, setting: &Setting) -> String {
    let (value, _) = config.sources.get(setting.key);
    match setting.key {
        "dir" => printable(config.dir.display()),
        _ => printable(setting.kind.display(&value.to_string())),
    }
}

/// A setting may be named by its key or by its variable.
fn setting_named(name: &str) -> Result<&'static Setting> {
    let nearest = spelling::nearest(name);
    if name.replace('-', "_") != nearest.key && name != nearest.variable() {
        bail!("unknown key `{name}`; did you mean `{}`?", nearest.key);
    }
    Ok(nearest)
}

/// An empty value takes the key out of the file.
fn set(config: &Config, env: &Env, setting: &Setting, text: &str) -> Result<()> {
    let path = config.sources.file.as_deref();
    let path = path.context("there is no home directory for the file")?;
    let value = Some(text).filter(|text| !text.is_empty());
    let value = value.map(|text| to_toml(setting, text, env)).transpose()?;
    edit_file(path, |document| change(document, setting.key, value))
        .with_context(|| format!("{} is unchanged", path.display()))?;
    if config.sources.get(setting.key).1 == SettingOrigin::Variable {
        let variable = setting.variable();
        shim::warn(&format!("{variable} is set, and wins over the file"));
    }
    let is_secret = setting.kind.display(text) != text;
    if is_secret && path.metadata()?.mode() & READABLE_BY_OTHERS != 0 {
        let path = path.display();
        shim::warn(&format!("others can read {path}, which now holds a secret"));
    }
    Ok(())
}

fn to_toml(setting: &Setting, text: &str, env: &Env) -> Result<Value> {
    setting.kind.check(text).map_err(|why| anyhow!(why))?;
    // A relative path starts here when it is typed, but beside the file when it is read.
    let cwd = std::env::current_dir().unwrap_or_default();
    let place = paths::WrittenIn::Variable(&cwd);
    let resolved = paths::resolve(setting.kind, text.as_bytes(), place, env);
    let resolved = resolved.map_err(|why| anyhow!(why))?;
    let resolved =
        str::from_utf8(&resolved).context("the file cannot hold a path that is not UTF-8")?;
    Ok(match setting.kind {
        ValueKind::Switch => (settings::switch(text) == Some(true)).into(),
        ValueKind::Path | ValueKind::NameOrPath(_) | ValueKind::Bases => {
            resolved.replace('$', "$$").into()
        }
        _ => resolved.into(),
    })
}

/// The comments above the key and beside its value stay.
fn change(document: &mut DocumentMut, key: &str, value: Option<Value>) {
    match (document.get_mut(key).and_then(Item::as_value_mut), value) {
        (Some(old), Some(mut new)) => {
            *new.decor_mut() = old.decor().clone();
            *old = new;
        }
        (None, Some(new)) => document[key] = Item::Value(new),
        (_, None) => remove(document, key),
    }
}

/// The comments above a key may be the file's heading, so they are kept for whatever follows the key.
fn remove(document: &mut DocumentMut, key: &str) {
    let names: Vec<String> = document.iter().map(|(name, _)| name.into()).collect();
    let next = names.iter().skip_while(|name| *name != key).nth(1);
    let Some((removed, _)) = document.remove_entry(key) else {
        return;
    };
    let above = |decor: &toml_edit::Decor| {
        let text = decor.prefix().and_then(|text| text.as_str());
        text.unwrap_or_default().to_owned()
    };
    let comments = above(removed.leaf_decor());
    if let Some(mut next) = next.and_then(|next| document.key_mut(next)) {
        let decor = next.leaf_decor_mut();
        decor.set_prefix(comments + &above(decor));
    } else {
        let ending = comments + document.trailing().as_str().unwrap_or_default();
        document.set_trailing(ending);
    }
}

fn edit_file(path: &Path, edit: impl FnOnce(&mut DocumentMut)) -> Result<()> {
    // The file may be a link into a repository of settings, whose directory is the one to lock.
    let path = path.canonicalize().unwrap_or_else(|_| path.into());
    let directory = path.with_file_name("");
    fs::create_dir_all(&directory)?;
    let lock = File::open(&directory)?;
    lock.lock()?;

    let (uses_crlf, mut document) = match file::read(&path) {
        Ok(old) => (old.raw().contains("\r\n"), old.into_mut()),
        Err(error) if error.kind() == io::ErrorKind::NotFound => (false, DocumentMut::new()),
        Err(error) => bail!(error),
    };
    edit(&mut document);
    let mut new_text = document.to_string();
    if uses_crlf {
        new_text = new_text.replace("\r\n", "\n").replace('\n', "\r\n");
    }

    // A new file is for its owner alone, since it may hold credentials.
    files::replace(&path, files::PRIVATE_FILE, |mut file| {
        file.write_all(new_text.as_bytes())
    })?;
    Ok(())
}
