//! This file lists the settings, and reads each kind of value.

use std::time::Duration;

use super::shortcuts::Switches;

pub struct Setting {
    /// The key in the file. The variable is `NVCACHE_` and the key in capitals.
    pub key: &'static str,
    pub kind: ValueKind,
    pub default: &'static str,
}

#[derive(Clone, Copy, PartialEq)]
pub enum ValueKind {
    Switch,
    Count,
    Size,
    SizeOrZero,
    Duration,
    Path,
    /// A path if it has one of these characters, and otherwise a name.
    NameOrPath(&'static str),
    /// Paths or `auto`, joined by colons, or an array in the file.
    Bases,
    /// Items joined by commas, or an array in the file.
    List,
    /// A URL, which may hold credentials before its `@` or in its query.
    Url,
    /// `name=value` items whose values are credentials.
    Headers,
    /// A private key in hexadecimal.
    PrivateKey,
    /// Public keys in hexadecimal, as a list.
    PublicKeys,
    Choice(&'static [&'static str]),
    /// A level, and the shortcuts to leave out.
    Shortcuts,
}

const fn setting(key: &'static str, kind: ValueKind, default: &'static str) -> Setting {
    Setting { key, kind, default }
}

pub const SETTINGS: &[Setting] = &[
    setting("dir", ValueKind::Path, ""),
    setting("max_size", ValueKind::Size, "20G"),
    setting("basedirs", ValueKind::Bases, ""),
    setting("extra_env", ValueKind::List, ""),
    setting("disable", ValueKind::Switch, "false"),
    setting("readonly", ValueKind::Switch, "false"),
    setting("recache", ValueKind::Switch, "false"),
    setting("verify", ValueKind::Switch, "false"),
    setting("shortcuts", ValueKind::Shortcuts, "auto"),
    setting("no_daemon", ValueKind::Switch, "false"),
    setting("idle_timeout", ValueKind::Duration, "10m"),
    setting("jobs", ValueKind::Count, ""),
    setting("kept_memory", ValueKind::SizeOrZero, ""),
    setting("host_compilers", ValueKind::Switch, "true"),
    setting("delegate", ValueKind::NameOrPath("/~$"), ""),
    setting("log", ValueKind::NameOrPath("/~$."), ""),
    setting("remote", ValueKind::Url, ""),
    setting("remote_readonly", ValueKind::Switch, "false"),
    setting("remote_headers", ValueKind::Headers, ""),
    setting("remote_timeout", ValueKind::Duration, "5s"),
    setting("upload_wait", ValueKind::Duration, "1m"),
    setting("signing_key", ValueKind::PrivateKey, ""),
    setting("trusted_keys", ValueKind::PublicKeys, ""),
    setting("executor", ValueKind::Url, ""),
    setting(
        "executor_policy",
        ValueKind::Choice(&["auto", "always"]),
        "auto",
    ),
    setting("executor_headers", ValueKind::Headers, ""),
    setting("executor_properties", ValueKind::List, ""),
    setting("tls_ca", ValueKind::Path, ""),
    setting("tls_cert", ValueKind::Path, ""),
    setting("tls_key", ValueKind::Path, ""),
];

/// A number without a unit, up to this one, was surely meant as gigabytes or megabytes.
const LARGEST_IMPLAUSIBLE_NUMBER: u64 = 1024;
const SMALLEST_SIZE: u64 = 1000;

impl Setting {
    pub fn variable(&self) -> String {
        format!("NVCACHE_{}", self.key.to_uppercase())
    }
}

impl ValueKind {
    /// Checks the text of a value. The error says what is wrong, and shows no credentials.
    pub fn check(self, text: &str) -> Result<(), String> {
        let expected = match self {
            Self::Switch if switch(text).is_none() => "1 or 0, true or false",
            Self::Count if text.trim().parse::<usize>().is_err() => "a whole number",
            Self::Size if size(text).is_none() => "a size such as 10G, 10 GiB or 500mb",
            Self::SizeOrZero if size_or_zero(text).is_none() => "0, or a size such as 4G or 500mb",
            Self::Duration if duration(text).is_none() => "a duration such as 30s or 10m",
            Self::Shortcuts if Switches::parse(text).is_none() => &Switches::expected(),
            Self::PrivateKey if !text.is_empty() && key(text, PRIVATE_KEY_PREFIX).is_none() => {
                "a private key from `nvcache keygen`"
            }
            Self::PublicKeys if public_keys(text).is_none() => {
                "a list of public keys from `nvcache keygen`"
            }
            Self::Choice(choices) if !choices.contains(&text) => &choices.join(" or "),
            Self::Url => return check_url(text),
            _ => return Ok(()),
        };
        Err(format!("\"{}\" is not {expected}", self.display(text)))
    }

    /// Returns the value with its credentials hidden.
    pub fn display(self, text: &str) -> String {
        match self {
            Self::Url => without_credentials(text),
            Self::Headers | Self::PrivateKey if !text.is_empty() => "***".into(),
            // A private key may have been pasted here by mistake.
            Self::PublicKeys if public_keys(text).is_none() => "***".into(),
            _ => text.into(),
        }
    }
}

/// The error never quotes the URL, which may hold credentials.
fn check_url(url: &str) -> Result<(), String> {
    if is_relative_file_url(url) {
        return Err("it needs a whole path with no ~ or $, such as file:///mnt/cache".into());
    }
    unknown_option(url).map_or(Ok(()), Err)
}

/// A URL's parser would take the `~` of `file://~/cache` for a host, and use `/cache`.
fn is_relative_file_url(url: &str) -> bool {
    let Some(rest) = url.trim().strip_prefix("file:") else {
        return false;
    };
    let path = rest.strip_prefix("//localhost").or(rest.strip_prefix("//"));
    let path = path.unwrap_or(rest);
    !path.starts_with('/') || path.starts_with("/~") || path.contains("/$")
}

/// Describes the problem if the URL has an option that its service does not take.
fn unknown_option(url: &str) -> Option<String> {
    let (scheme, rest) = url.trim().split_once("://")?;
    let (_, query) = rest.split_once('?')?;
    let known: &[&str] = match scheme.to_ascii_lowercase().as_str() {
        "s3" => &["endpoint", "region", "addressing", "anonymous"],
        "gs" | "azblob" => &["endpoint", "anonymous"],
        "redis" | "rediss" => &["expire", "cluster"],
        _ => &[],
    };

    let mut names = query.split('&').filter_map(|item| item.split('=').next());
    names.find(|name| !name.is_empty() && !known.contains(name))?;
    Some(match known {
        [] => "the URL has options, but its service takes none".into(),
        _ => format!("the URL's service takes only {}", known.join(", ")),
    })
}

/// Some clients of Redis put their options after a comma.
const STARTS_OF_OPTIONS: [char; 2] = ['?', ','];

pub fn without_credentials(url: &str) -> String {
    let start = url.find("://").map_or(0, |scheme| scheme + 3);
    let (scheme, rest) = url.split_at(start);
    let (user, place) = match rest.rsplit_once('@') {
        // The `@` may be inside the options, and then what follows it is secret too.
        Some((before, _)) if before.contains(STARTS_OF_OPTIONS) => return format!("{scheme}***"),
        Some((_, place)) => ("***@", place),
        None => ("", rest),
    };
    match place.find(STARTS_OF_OPTIONS) {
        Some(at) => format!("{scheme}{user}{}***", &place[..=at]),
        None => format!("{scheme}{user}{place}"),
    }
}

/// Half of an Ed25519 key pair. A private key is the pair's seed.
pub type Ed25519Key = [u8; 32];
/// As text, a key starts with one of these, so that the halves cannot be mixed up.
pub const PRIVATE_KEY_PREFIX: &str = "private-";
pub const PUBLIC_KEY_PREFIX: &str = "public-";

pub fn key(text: &str, prefix: &str) -> Option<Ed25519Key> {
    hex::FromHex::from_hex(text.trim().strip_prefix(prefix)?).ok()
}

pub fn public_keys(list: &str) -> Option<Vec<Ed25519Key>> {
    let items = list
        .split([',', ' ', '\n', '\r'])
        .filter(|it| !it.is_empty());
    items.map(|item| key(item, PUBLIC_KEY_PREFIX)).collect()
}

pub fn switch(text: &str) -> Option<bool> {
    match text.trim().to_lowercase().as_str() {
        "1" | "true" | "yes" | "on" => Some(true),
        "0" | "false" | "no" | "off" => Some(false),
        _ => None,
    }
}

/// Returns `None` also for a size that is too small to have been meant.
pub fn size(text: &str) -> Option<u64> {
    let bytes = text.trim().parse::<bytesize::ByteSize>().ok()?.0;
    let lacks_its_unit = !has_unit(text) && bytes <= LARGEST_IMPLAUSIBLE_NUMBER;
    (bytes >= SMALLEST_SIZE && !lacks_its_unit).then_some(bytes)
}

pub fn size_or_zero(text: &str) -> Option<u64> {
    let is_zero = text.trim().parse() == Ok(bytesize::ByteSize(0));
    if is_zero { Some(0) } else { size(text) }
}

pub fn has_unit(size: &str) -> bool {
    size.trim().ends_with(char::is_alphabetic)
}

/// A bare number counts seconds.
pub fn duration(text: &str) -> Option<Duration> {
    text.trim()
        .parse()
        .map(Duration::from_secs)
        .or_else(|_| humantime::parse_duration(text.trim()))
        .ok()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn sizes_are_read_as_people_type_them() {
        assert_eq!(size("10G"), Some(10_000_000_000));
        assert_eq!(size("10 GiB"), Some(10 << 30));
        assert_eq!(size("500mb"), Some(500_000_000));
        assert_eq!(size(" 1.5 tb "), Some(1_500_000_000_000));
        for bad in [
            "ten", "1,5G", "-1G", "0", "5 gigs", "50", "1024", "1.5", "50B",
        ] {
            assert_eq!(size(bad), None, "{bad}");
        }
    }

    #[test]
    fn credentials_are_hidden() {
        for (url, shown) in [
            ("redis://:p@ss@host:1/0", "redis://***@host:1/0"),
            ("https://host/path?token=x", "https://host/path?***"),
            ("http://host/?token=a@b", "http://***"),
            ("http://user:a?b@host", "http://***"),
            ("redis://host:1,password=x", "redis://host:1,***"),
            ("s3://bucket/prefix", "s3://bucket/prefix"),
        ] {
            assert_eq!(without_credentials(url), shown);
        }
    }
}
