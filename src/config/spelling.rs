//! This file guesses which setting a name that is no setting's was meant to be.

use super::settings::{GUARDED, SETTINGS, Setting};

/// Other caches, and people who write from memory, use these names. They have no underscores here.
const SYNONYMS: &[(&str, &str)] = &[
    ("size", "max_size"),
    ("cachesize", "max_size"),
    ("maxcachesize", "max_size"),
    ("cachemaxsize", "max_size"),
    ("maximumsize", "max_size"),
    ("sizelimit", "max_size"),
    ("limit", "max_size"),
    ("max", "max_size"),
    ("cachedir", "dir"),
    ("directory", "dir"),
    ("cachedirectory", "dir"),
];

/// Returns the setting whose key is spelled most like this one.
pub fn nearest(key: &str) -> &'static Setting {
    let key = squeezed(key);
    let synonym = SYNONYMS.iter().find(|(synonym, _)| *synonym == key);
    let key = synonym.map_or(key.clone(), |(_, meant)| squeezed(meant));
    let edits = |setting: &&Setting| strsim::damerau_levenshtein(&key, &squeezed(setting.key));
    SETTINGS.iter().min_by_key(edits).expect("a setting")
}

/// Returns the setting that a key or a variable's name is a near miss of, if any.
pub fn meant_by(name: &str) -> Option<&'static Setting> {
    let setting = nearest(name);
    let name = squeezed(name);
    let key = squeezed(setting.key);
    let allowed_edits = if key.len() < 7 { 1 } else { 2 };
    let is_near = strsim::damerau_levenshtein(&name, &key) <= allowed_edits;
    let is_synonym = SYNONYMS.iter().any(|(synonym, _)| *synonym == name);
    (is_near || is_synonym).then_some(setting)
}

/// Returns the guarded setting that a variable such as `NVCAHCE_MAX_SIZE` was meant to be.
pub fn meant_by_wrong_prefix(name: &[u8]) -> Option<&'static Setting> {
    // Every variable of every call comes here, and other caches' variables are close to ours.
    if !matches!(name.first(), Some(b'N' | b'n')) {
        return None;
    }
    let name = String::from_utf8_lossy(name).to_uppercase();
    let mut guarded = SETTINGS.iter().filter(|it| GUARDED.contains(&it.key));
    guarded.find(|setting| {
        let prefix = name.strip_suffix(&setting.key.to_uppercase());
        prefix.is_some_and(|prefix| strsim::damerau_levenshtein(prefix, "NVCACHE_") <= 1)
    })
}

/// Drops what people vary freely: case, separators, and the prefix of the variables.
fn squeezed(name: &str) -> String {
    let letters = name.to_lowercase().replace(['_', '-', ' '], "");
    letters.trim_start_matches("nvcache").into()
}
