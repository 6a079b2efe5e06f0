//! This file knows which options each kind of service takes in its URL's query.

const OPTIONS_BY_SCHEME: &[(&str, &[&str])] = &[
    ("s3", &["endpoint", "region", "addressing", "anonymous"]),
    ("gs", &["endpoint", "anonymous"]),
    ("azblob", &["endpoint", "anonymous"]),
    ("redis", &["expire", "cluster"]),
    ("rediss", &["expire", "cluster"]),
];

/// Describes the problem if the URL has an option that its service does not take. The text leaves
/// that option out, because it may be a credential.
pub fn find_unknown(url: &str) -> Option<String> {
    let (scheme, rest) = url.trim().split_once("://")?;
    let (_, query) = rest.split_once('?')?;
    let mut rows = OPTIONS_BY_SCHEME.iter();
    let known = rows.find(|(name, _)| name.eq_ignore_ascii_case(scheme));
    let known = known.map_or(&[][..], |(_, options)| options);

    let mut names = query.split('&').filter_map(|item| item.split('=').next());
    names.find(|name| !name.is_empty() && !known.contains(name))?;
    Some(match known {
        [] => "the URL's options are ignored: its service takes none".into(),
        _ => format!(
            "an option in the URL is ignored: its service takes only {}",
            known.join(", ")
        ),
    })
}
