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
    Text,
    Path,
    /// Items joined by this separator, or an array in the file.
    List(char),
    /// A URL, which may hold credentials before its `@` or in its query.
    Url,
    /// `name=value` items whose values are credentials.
    Headers,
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
    setting("basedirs", Kind::List(':'), ""),
    setting("extra_env", Kind::List(','), ""),
    setting("disable", Kind::Switch, "false"),
    setting("readonly", Kind::Switch, "false"),
    setting("recache", Kind::Switch, "false"),
    setting("verify", Kind::Switch, "false"),
    setting("shortcuts", Kind::Shortcuts, "auto"),
    setting("no_daemon", Kind::Switch, "false"),
    setting("idle_timeout", Kind::Duration, "10m"),
    setting("jobs", Kind::Count, ""),
    setting("delegate", Kind::Text, ""),
    setting("log", Kind::Text, ""),
    setting("remote", Kind::Url, ""),
    setting("remote_readonly", Kind::Switch, "false"),
    setting("remote_headers", Kind::Headers, ""),
    setting("remote_timeout", Kind::Duration, "5s"),
    setting("executor", Kind::Url, ""),
    setting("executor_policy", Kind::Choice(&["auto", "always"]), "auto"),
    setting("executor_headers", Kind::Headers, ""),
    setting("executor_properties", Kind::List(','), ""),
    setting("tls_ca", Kind::Path, ""),
];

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
            Kind::Choice(choices) => (choices.contains(&text), choices.join(" or ")),
            Kind::Text | Kind::Path | Kind::List(_) | Kind::Url | Kind::Headers => return Ok(()),
        };
        if valid { Ok(()) } else { Err(expected) }
    }

    /// The value with its credentials hidden.
    pub fn display(self, text: &str) -> String {
        match self {
            Kind::Url => without_credentials(text),
            Kind::Headers if !text.is_empty() => "***".into(),
            _ => text.into(),
        }
    }
}

pub fn without_credentials(url: &str) -> String {
    let start = url.find("://").map_or(0, |scheme| scheme + 3);
    let hidden = match url.rfind('@') {
        Some(at) if at >= start => format!("{}***{}", &url[..start], &url[at..]),
        _ => url.into(),
    };
    hidden
        .split_once('?')
        .map_or(hidden.clone(), |(plain, _)| format!("{plain}?***"))
}

pub fn switch(text: &str) -> Option<bool> {
    match text.trim().to_lowercase().as_str() {
        "1" | "true" | "yes" | "on" => Some(true),
        "0" | "false" | "no" | "off" => Some(false),
        _ => None,
    }
}

pub fn size(text: &str) -> Option<u64> {
    text.trim()
        .parse::<bytesize::ByteSize>()
        .ok()
        .map(|size| size.0)
        .filter(|&size| size > 0)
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
        for bad in ["ten", "1,5G", "-1G", "0", "5 gigs"] {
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
        assert_eq!(
            without_credentials("s3://bucket/prefix"),
            "s3://bucket/prefix"
        );
    }
}
