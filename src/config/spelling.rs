//! This file finds the setting that a wrong name was meant for.

use bstr::{BStr, ByteSlice};

use super::settings::{self, SETTINGS, Setting};

/// Returns the setting whose key or variable is spelt most like this name.
pub fn nearest(name: &str) -> &'static Setting {
    let name = squeezed(name);
    let name = name.trim_start_matches("nvcache");
    let edits = |setting: &&Setting| strsim::osa_distance(name, &squeezed(setting.key));
    SETTINGS.iter().min_by_key(edits).expect("a setting")
}

/// Returns the setting that an unknown variable was meant for, if any.
///
/// Scripts start the names of their own variables with `NVCACHE_` too, so an unknown variable is
/// a mistake only if its name or its value gives it away.
pub fn meant_by_variable(name: &BStr, value: &BStr) -> Option<&'static Setting> {
    // Every variable of every call comes here, so most must be turned away quickly.
    if !name.get(..2)?.eq_ignore_ascii_case(b"NV") {
        return None;
    }
    let name = Some(squeezed(&name.to_str_lossy())).filter(|name| name.starts_with("nvc"))?;
    let is_near = |setting: &&Setting| {
        let allowed_edits = if setting.key.len() < 7 { 1 } else { 2 };
        strsim::osa_distance(&name, &squeezed(&setting.variable())) <= allowed_edits
    };
    if let Some(setting) = SETTINGS.iter().find(is_near) {
        return Some(setting);
    }

    let value = value.to_str_lossy();
    let key = match name.strip_prefix("nvcache")? {
        "cachedir" | "directory" => "dir",
        "cachesize" => "max_size",
        _ if is_size_with_unit(&value) => "max_size",
        // A private key gives nothing away, because CI may hold one for only some of its steps.
        _ if !settings::public_keys(&value)?.is_empty() => "trusted_keys",
        _ => return None,
    };
    Some(nearest(key))
}

/// A text such as `10m` is left out, because it is more likely a duration.
fn is_size_with_unit(text: &str) -> bool {
    settings::has_unit(text) && settings::size(text).is_some() && !text.ends_with('m')
}

/// Drops what people vary freely: case and separators.
fn squeezed(name: &str) -> String {
    name.to_lowercase().replace(['_', '-', ' '], "")
}
