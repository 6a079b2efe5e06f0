//! The list of settings, and how each kind of value is read.

use std::time::Duration;

use super::shortcuts::Switches;

pub struct Setting {
    /// The key in the file. The variable is `NVCACHE_` and the key in capitals.
    pub key: &'static str,
    pub kind: Kind,
    pub default: &'static str,
}

#[derive(Clone, Copy, PartialEq)]
pub enum Kind {
    Switch,
    Count,
    Size,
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

const fn setting(key: &'static str, kind: Kind, default: &'static str) -> Setting {
    Setting { key, kind, default }
}

pub const SETTINGS: &[Setting] = &[
    setting("dir", Kind::Path, ""),
    setting("max_size", Kind::Size, "20G"),
    setting("basedirs", Kind::Bases, ""),
    setting("extra_env", Kind::List, ""),
    setting("disable", Kind::Switch, "false"),
    setting("readonly", Kind::Switch, "false"),
    setting("recache", Kind::Switch, "false"),
    setting("verify", Kind::Switch, "false"),
    setting("shortcuts", Kind::Shortcuts, "auto"),
    setting("no_daemon", Kind::Switch, "false"),
    setting("idle_timeout", Kind::Duration, "10m"),
    setting("jobs", Kind::Count, ""),
    setting("host_compilers", Kind::Switch, "true"),
    setting("delegate", Kind::NameOrPath("/~$"), ""),
    setting("log", Kind::NameOrPath("/~$."), ""),
    setting("remote", Kind::Url, ""),
    setting("remote_readonly", Kind::Switch, "false"),
    setting("remote_headers", Kind::Headers, ""),
    setting("remote_timeout", Kind::Duration, "5s"),
    setting("upload_wait", Kind::Duration, "1m"),
    setting("signing_key", Kind::PrivateKey, ""),
    setting("trusted_keys", Kind::PublicKeys, ""),
    setting("executor", Kind::Url, ""),
    setting("executor_policy", Kind::Choice(&["auto", "always"]), "auto"),
    setting("executor_headers", Kind::Headers, ""),
    setting("executor_properties", Kind::List, ""),
    setting("tls_ca", Kind::Path, ""),
    setting("tls_cert", Kind::Path, ""),
    setting("tls_key", Kind::Path, ""),
];

/// The settings whose defaults can do harm to a user who meant something else.
pub const GUARDED: &[&str] = &[
    "dir",
    "max_size",
    "readonly",
    "remote_readonly",
    "extra_env",
    "trusted_keys",
    "signing_key",
];

/// A number without a unit, up to this one, was surely meant as gigabytes or megabytes.
const LARGEST_IMPLAUSIBLE_NUMBER: u64 = 1024;
const SMALLEST_SIZE: u64 = 1000;

impl Setting {
    pub fn variable(&self) -> String {
        format!("NVCACHE_{}", self.key.to_uppercase())
    }
}

impl Kind {
    /// Checks the text of a value. The error says what was expected.
    pub fn check(self, text: &str) -> Result<(), String> {
        let (valid, expected) = match self {
            Kind::Switch => (switch(text).is_some(), "1 or 0, true or false".into()),
            Kind::Count => (
                text.trim().parse::<usize>().is_ok(),
                "a whole number".into(),
            ),
            Kind::Size => (
                size(text).is_some(),
                "a size such as 10G, 10 GiB or 500mb".into(),
            ),
            Kind::Duration => (
                duration(text).is_some(),
                "a duration such as 30s or 10m".into(),
            ),
            Kind::Shortcuts => (Switches::parse(text).is_some(), Switches::expected()),
            Kind::PrivateKey => (
                text.is_empty() || key(text, PRIVATE_KEY_PREFIX).is_some(),
                "a private key from `nvcache keygen`".into(),
            ),
            Kind::PublicKeys => (
                public_keys(text).is_some(),
                "a list of public keys from `nvcache keygen`".into(),
            ),
            Kind::Choice(choices) => (choices.contains(&text), choices.join(" or ")),
            Kind::Url => (
                !is_relative_file_url(text),
                "a URL with a whole path and no ~ or $, such as file:///mnt/cache".into(),
            ),
            Kind::Path | Kind::NameOrPath(_) | Kind::Bases | Kind::List | Kind::Headers => {
                return Ok(());
            }
        };
        if valid { Ok(()) } else { Err(expected) }
    }

    /// The value with its credentials hidden.
    pub fn display(self, text: &str) -> String {
        match self {
            Kind::Url => without_credentials(text),
            Kind::Headers | Kind::PrivateKey if !text.is_empty() => "***".into(),
            // A private key may have been pasted here by mistake.
            Kind::PublicKeys if public_keys(text).is_none() => "***".into(),
            _ => text.into(),
        }
    }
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
pub type Key = [u8; 32];
/// As text, a key starts with one of these, so that the halves cannot be mixed up.
pub const PRIVATE_KEY_PREFIX: &str = "private-";
pub const PUBLIC_KEY_PREFIX: &str = "public-";

pub fn key(text: &str, prefix: &str) -> Option<Key> {
    hex::FromHex::from_hex(text.trim().strip_prefix(prefix)?).ok()
}

pub fn public_keys(list: &str) -> Option<Vec<Key>> {
    let items = list
        .split([',', ' ', '\n', '\r'])
        .filter(|it| !it.is_empty());
    items.map(|item| key(item, PUBLIC_KEY_PREFIX)).collect()
}

pub fn lists_public_keys(text: &str) -> bool {
    public_keys(text).is_some_and(|keys| !keys.is_empty())
}

pub fn switch(text: &str) -> Option<bool> {
    match text.trim().to_lowercase().as_str() {
        "1" | "true" | "yes" | "on" => Some(true),
        "0" | "false" | "no" | "off" => Some(false),
        _ => None,
    }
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

/// Returns `None` also for a size that is too small to have been meant.
pub fn size(text: &str) -> Option<u64> {
    let bytes = text.trim().parse::<bytesize::ByteSize>().ok()?.0;
    let lacks_its_unit = !has_unit(text) && bytes <= LARGEST_IMPLAUSIBLE_NUMBER;
    (bytes >= SMALLEST_SIZE && !lacks_its_unit).then_some(bytes)
}

pub fn has_unit(size: &str) -> bool {
    size.trim().ends_with(char::is_alphabetic)
}

/// A text such as `10m` is left out, because it is more likely a duration.
pub fn is_size_with_unit(text: &str) -> bool {
    has_unit(text) && size(text).is_some() && !text.ends_with('m')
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
        assert_eq!(
            without_credentials("redis://:p@ss@host:1/0"),
            "redis://***@host:1/0"
        );
        assert_eq!(
            without_credentials("https://host/path?token=x"),
            "https://host/path?***"
        );
        assert_eq!(without_credentials("http://host/?token=a@b"), "http://***");
        assert_eq!(without_credentials("http://user:a?b@host"), "http://***");
        assert_eq!(
            without_credentials("redis://host:1,password=x"),
            "redis://host:1,***"
        );
        assert_eq!(
            without_credentials("s3://bucket/prefix"),
            "s3://bucket/prefix"
        );
    }
}
