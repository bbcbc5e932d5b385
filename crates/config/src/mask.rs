//! Hides whatever looks like a credential in settings that are shown to people.

/// Stands where a secret was. A value that comes back with this in it has not been changed.
pub const MASK: &str = "********";

const SECRET_NAMES: &[&str] =
    &["auth", "bearer", "cookie", "credential", "dsn", "jwt", "key", "pass", "pwd", "secret", "sig", "token"];
const SECRET_STARTS: &[&str] = &["bearer ", "basic ", "sk-", "sk_", "ghp_", "github_pat_", "glpat-", "xox"];

/// The value of a header or a variable.
pub(crate) fn named(name: &str, value: &str) -> String {
    if is_secret_name(name) { MASK.to_owned() } else { text(value) }
}

/// Arguments, among which `--token X`, `--token=X` and `Authorization: X` are common.
pub(crate) fn arguments(arguments: impl IntoIterator<Item = String>) -> Vec<String> {
    let mut after_secret_option = false;
    let mask = |argument: String| {
        let is_option = argument.starts_with('-');
        let shown = match argument.find(['=', ':']).map(|at| argument.split_at(at + 1)) {
            _ if after_secret_option && !is_option => MASK.to_owned(),
            Some((name, value)) if !value.starts_with("//") => format!("{name}{}", named(name, value)),
            _ => text(&argument),
        };
        after_secret_option = is_option && !argument.contains('=') && is_secret_name(&argument);
        shown
    };
    arguments.into_iter().map(mask).collect()
}

/// Keeps the origin and the shape. Hosted servers put tokens in the user part, the path and the query.
pub(crate) fn url(url: &str) -> String {
    let (address, query) = url.split_once('?').map_or((url, None), |(address, query)| (address, Some(query)));
    let (scheme, rest) = address.split_at(address.find("://").map_or(0, |at| at + 3));
    let (authority, path) = rest.split_at(rest.find('/').unwrap_or(rest.len()));
    let host = authority.rsplit_once('@').map_or(authority.to_owned(), |(_, host)| format!("{MASK}@{host}"));
    let path: Vec<_> =
        path.split('/').map(|segment| if is_token(segment) { MASK } else { segment }).collect();
    let mut shown = format!("{scheme}{host}{}", path.join("/"));
    for (index, pair) in query.into_iter().flat_map(|query| query.split('&')).enumerate() {
        shown.push(if index == 0 { '?' } else { '&' });
        shown += &pair.split_once('=').map_or(MASK.to_owned(), |(name, _)| format!("{name}={MASK}"));
    }
    shown
}

fn text(value: &str) -> String {
    let lower = value.trim().to_ascii_lowercase();
    // JSON and connection strings carry names of their own.
    let holds_named_secret = || {
        lower.match_indices(['=', ':']).any(|(at, _)| {
            let before = lower[..at].trim_end_matches(['"', '\'', ' ']);
            is_secret_name(
                before.rsplit(|c: char| !c.is_alphanumeric() && c != '_').next().unwrap_or_default(),
            )
        })
    };
    if value.contains("://") && !value.contains([' ', '"', ';']) {
        url(value)
    } else if SECRET_STARTS.iter().any(|start| lower.starts_with(start))
        || value.split_whitespace().any(|word| is_token(word) || (word.contains("://") && url(word) != word))
        || holds_named_secret()
    {
        MASK.to_owned()
    } else {
        value.to_owned()
    }
}

fn is_secret_name(name: &str) -> bool {
    let name = name.to_ascii_lowercase();
    SECRET_NAMES.iter().any(|word| name.contains(word)) || name.ends_with("_pat")
}

/// A long run of letters and digits that no person would type.
fn is_token(word: &str) -> bool {
    word.len() >= 20
        && word.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"-_=+.%".contains(&byte))
        && word.split(['-', '_', '.']).any(|run| {
            run.len() >= 12
                && run.bytes().any(|byte| byte.is_ascii_digit())
                && run.bytes().any(|byte| byte.is_ascii_alphabetic())
        })
}
