//! This file makes the paths in the settings absolute, with `~` and `$NAME` as a shell reads them.

use std::path::{Path, PathBuf};

use bstr::{BString, ByteSlice};
use nix::unistd::User;

use super::settings::ValueKind;
use crate::base::os::{Env, as_bytes, as_path};

/// Where a setting was written, which decides what its paths mean.
#[derive(Clone, Copy)]
pub enum WrittenIn<'a> {
    /// In the configuration file, which is in this directory.
    File(&'a Path),
    /// In a variable of a process that has this working directory.
    Variable(&'a Path),
}

/// Returns the value with each of its paths made absolute. The error says why one cannot be.
pub fn resolve(
    kind: ValueKind,
    value: &[u8],
    place: WrittenIn,
    env: &Env,
) -> Result<BString, String> {
    let has_any = |marks: &str| value.find_byteset(marks).is_some();
    match kind {
        ValueKind::Path if !value.is_empty() => absolute(value, place, env),
        ValueKind::NameOrPath(marks) if has_any(marks) => absolute(value, place, env),
        ValueKind::Bases => bases(value, place, env),
        _ => Ok(value.into()),
    }
}

fn bases(list: &[u8], place: WrittenIn, env: &Env) -> Result<BString, String> {
    let mut bases: Vec<BString> = Vec::new();
    for item in list.split_str(":") {
        match item {
            b"" => {}
            b"auto" => bases.push(item.into()),
            _ => bases.push(absolute(item, place, env)?),
        }
    }
    match bases.iter().find(|base| base.contains(&b':')) {
        Some(base) => Err(format!("{base} has a colon in its name")),
        None => Ok(bstr::join(":", bases).into()),
    }
}

fn absolute(text: &[u8], place: WrittenIn, env: &Env) -> Result<BString, String> {
    let (mut expanded, rest) = split_home(text, env)?;
    // A shell has usually expanded a variable's value already, so a `$` that is left in an
    // absolute path belongs to a file's name.
    if matches!(place, WrittenIn::Variable(_)) && text.starts_with(b"/") {
        expanded.extend_from_slice(rest);
    } else {
        expanded.extend_from_slice(&expand_variables(rest, env)?);
    }

    let mut path = as_path(&expanded);
    let directory = match place {
        WrittenIn::File(directory) => directory,
        WrittenIn::Variable(mut directory) => {
            // A working directory has no links in it, so `..` is its parent by name too.
            while let Ok(below) = path.strip_prefix("..") {
                directory = directory.parent().unwrap_or(directory);
                path = below;
            }
            directory
        }
    };
    let whole: PathBuf = directory.join(path).components().collect();
    if !whole.is_absolute() {
        return Err("it is relative, and the directory that it starts in is unknown".into());
    }
    Ok(as_bytes(&whole).to_owned())
}

/// Returns the directory that a leading `~` or `~USER` stands for, if any, and the text after it.
fn split_home<'a>(text: &'a [u8], env: &Env) -> Result<(BString, &'a [u8]), String> {
    let Some(text) = text.strip_prefix(b"~") else {
        return Ok((BString::default(), text));
    };
    let (user, rest) = text.split_at(text.find_byte(b'/').unwrap_or(text.len()));
    let home = if user.is_empty() {
        env.home()
    } else {
        let account = User::from_name(&user.to_str_lossy()).ok().flatten();
        account.map(|account| account.dir)
    };
    let home = home.ok_or_else(|| format!("there is no home directory ~{}", user.as_bstr()))?;
    Ok((as_bytes(&home).to_owned(), rest))
}

/// Replaces `$NAME` and `${NAME}` by their values, and `$$` by one `$`.
fn expand_variables(mut text: &[u8], env: &Env) -> Result<BString, String> {
    let mut expanded = BString::default();
    while let Some((before, after)) = text.split_once_str("$") {
        expanded.extend_from_slice(before);
        if let Some(rest) = after.strip_prefix(b"$") {
            expanded.push(b'$');
            text = rest;
            continue;
        }
        let (name, rest) = split_name(after).ok_or("a `$` has no name after it; write `$$`")?;
        let name = name.to_str_lossy();
        let value = env.non_empty(&name);
        expanded.extend_from_slice(value.ok_or_else(|| format!("${name} is not set"))?);
        text = rest;
    }
    expanded.extend_from_slice(text);
    Ok(expanded)
}

/// Splits the text after a `$` into the name of a variable and what follows it.
fn split_name(text: &[u8]) -> Option<(&[u8], &[u8])> {
    if let Some(braced) = text.strip_prefix(b"{") {
        return braced.split_once_str("}");
    }
    let is_in_name = |byte: &&u8| byte.is_ascii_alphanumeric() || **byte == b'_';
    let length = text.iter().take_while(is_in_name).count();
    (length > 0).then(|| text.split_at(length))
}
