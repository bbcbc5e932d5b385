//! Finds text that looks like a credential, in one pass. A match begins only where a word does.

use std::ops::Range;

const TOKEN_PREFIXES: &[&str] =
    &["sk-", "ghp_", "gho_", "ghu_", "ghs_", "ghr_", "github_pat_", "glpat-", "xoxb-", "xoxp-", "xapp-"];
const SECRET_NAMES: &[&str] = &["token", "key", "apikey", "password", "passwd", "secret", "authorization"];
/// What follows "Bearer" in prose and in challenges.
const NOT_TOKENS: &[&str] = &["token", "tokens", "auth", "authentication", "scheme", "realm", "error"];

pub(super) fn find(text: &str) -> Vec<Range<usize>> {
    let mut spans = Vec::new();
    let mut at = 0;
    while let Some(gap) = text[at..].find(is_word) {
        let start = at + gap;
        let (word, rest) = text[start..].split_at(run(&text[start..], is_word));
        at = start + word.len();
        if let Some(length) =
            token(word, rest).or_else(|| bearer(word, rest)).or_else(|| assignment(word, rest))
        {
            at += length;
            spans.push(start..at);
        } else if let Some(value) = url_userinfo(rest).or_else(|| json_member(word, rest)) {
            spans.push(at + value.start..at + value.end);
            at += value.end;
        }
    }
    spans
}

/// Whether the last word of a name such as `--api-key`, `DB_PASSWORD` or `accessToken` says "secret".
pub(super) fn names_secret(name: &str) -> bool {
    SECRET_NAMES.iter().any(|ending| {
        let Some((before, last)) = name.split_at_checked(name.len().saturating_sub(ending.len())) else {
            return false;
        };
        last.eq_ignore_ascii_case(ending)
            && (!before.ends_with(char::is_alphanumeric)
                || before.ends_with(char::is_lowercase) && last.starts_with(char::is_uppercase))
    })
}

/// A key known by its prefix, or a JWT. Like the next two, it gives how much of `rest` belongs to the match.
fn token(word: &str, rest: &str) -> Option<usize> {
    let prefixed =
        |prefix: &&str| word.len() > prefix.len() && word[..prefix.len()].eq_ignore_ascii_case(prefix);
    if TOKEN_PREFIXES.iter().any(prefixed) {
        return Some(0);
    }
    (word.starts_with("eyJ") && rest.starts_with(".eyJ")).then(|| run(rest, |c| is_word(c) || c == '.'))
}

fn bearer(word: &str, rest: &str) -> Option<usize> {
    if !word.eq_ignore_ascii_case("bearer") {
        return None;
    }
    let gap = run(rest, |c| c == ' ' || c == '\t');
    let value = &rest[gap..];
    let first_word = &value[..run(value, is_word)];
    if gap == 0 || NOT_TOKENS.iter().any(|plain| first_word.eq_ignore_ascii_case(plain)) {
        return None;
    }
    Some(run(value, is_value)).filter(|length| *length > 0).map(|length| gap + length)
}

fn assignment(word: &str, rest: &str) -> Option<usize> {
    let value = rest.strip_prefix('=').filter(|_| names_secret(word))?;
    let length = quoted(value).map_or_else(|| run(value, is_value), |inner| inner + 2);
    (length > 0).then_some(1 + length)
}

/// The `user:password` of `://user:password@host`.
fn url_userinfo(rest: &str) -> Option<Range<usize>> {
    let authority = rest.strip_prefix("://")?;
    let length = authority[..run(authority, |c| !c.is_whitespace() && !"/?#\"".contains(c))].rfind('@')?;
    (length > 0).then_some(3..3 + length)
}

/// A member called just `key` is usually a lookup key.
pub(super) fn names_secret_member(name: &str) -> bool {
    names_secret(name) && !name.eq_ignore_ascii_case("key")
}

/// The value of `"password": "…"`.
fn json_member(word: &str, rest: &str) -> Option<Range<usize>> {
    let value = rest.strip_prefix(['"', '\''])?.strip_prefix(':')?.trim_start_matches(' ');
    if !names_secret_member(word) {
        return None;
    }
    let start = rest.len() - value.len() + 1;
    quoted(value).filter(|length| *length > 0).map(|length| start..start + length)
}

/// The length of what stands between the quote that opens `text` and its partner, or a line break.
fn quoted(text: &str) -> Option<usize> {
    let quote = text.bytes().next().filter(|byte| matches!(byte, b'"' | b'\''))?;
    let mut escaped = false;
    text.bytes().skip(1).position(|byte| {
        let closes = byte == b'\n' || byte == quote && !escaped;
        escaped = byte == b'\\' && !escaped;
        closes
    })
}

fn run(text: &str, belongs: impl Fn(char) -> bool) -> usize {
    text.find(|c| !belongs(c)).unwrap_or(text.len())
}

fn is_word(c: char) -> bool {
    c.is_ascii_alphanumeric() || matches!(c, '_' | '-')
}

fn is_value(c: char) -> bool {
    !c.is_whitespace() && !matches!(c, '&' | ',' | ';' | '"' | '\'' | '\\')
}
