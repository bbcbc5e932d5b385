//! Shell-style patterns, as Hermes's tool filters and `allowed_routes` use them.

/// Case-sensitive matching with `*`, `?`, `[set]` and `[!set]`. A `[` that is never closed stands for itself,
/// and a pattern always matches its own text.
pub(crate) fn matches(pattern: &str, text: &str) -> bool {
    if pattern == text {
        return true;
    }
    let (mut pattern, mut text) = (pattern, text);
    // Only the latest star is ever retried, which keeps the work within pattern length × text length.
    let mut retry = None;
    loop {
        if let Some(rest) = pattern.strip_prefix('*') {
            pattern = rest;
            retry = Some((rest, text.chars()));
            continue;
        }
        let mut remaining = text.chars();
        let Some(next) = remaining.next() else { return pattern.is_empty() };
        if let Some(rest) = consume(pattern, next) {
            (pattern, text) = (rest, remaining.as_str());
        } else if let Some((after_star, swallowed)) = &mut retry {
            swallowed.next();
            (pattern, text) = (after_star, swallowed.as_str());
        } else {
            return false;
        }
    }
}

/// The rest of `pattern`, if its first element accepts `c`.
fn consume(pattern: &str, c: char) -> Option<&str> {
    let mut rest = pattern.chars();
    let first = rest.next()?;
    let rest = rest.as_str();
    if first == '['
        && let Some((accepted, rest)) = set(rest, c)
    {
        return accepted.then_some(rest);
    }
    (first == '?' || first == c).then_some(rest)
}

/// Given what follows a `[`: whether the set accepts `c`, and what follows its `]`.
fn set(pattern: &str, c: char) -> Option<(bool, &str)> {
    let (negated, body) = pattern.strip_prefix('!').map_or((false, pattern), |body| (true, body));
    let (end, _) = body.char_indices().skip(1).find(|&(_, c)| c == ']')?;
    let mut members = body[..end].chars();
    let mut found = false;
    while let Some(low) = members.next() {
        let mut ahead = members.clone();
        if let (Some('-'), Some(high)) = (ahead.next(), ahead.next()) {
            members = ahead;
            found |= (low..=high).contains(&c);
        } else {
            found |= low == c;
        }
    }
    Some((found != negated, &body[end + 1..]))
}
