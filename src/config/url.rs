//! This file checks the URL of a remote cache or an executor.

/// The error never quotes the URL, which may hold credentials.
pub fn check(url: &str) -> Result<(), String> {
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
