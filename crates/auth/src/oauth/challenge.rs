//! Reads the `Bearer` part of a `WWW-Authenticate` header (RFC 9110, 11.6.1).

const MOST_SCOPES: usize = 64;
const LONGEST_SCOPE: usize = 256;

#[derive(Debug, Default, PartialEq, Eq)]
pub struct Challenge {
    pub(super) resource_metadata: Option<String>,
    pub scopes: Vec<String>,
    pub lacks_scope: bool,
}

impl Challenge {
    pub fn parse(header: &str) -> Challenge {
        let (mut challenge, mut is_bearer, mut rest) = (Challenge::default(), false, header);
        loop {
            rest = rest.trim_start_matches([' ', '\t', ',', '=']);
            let (name, after) = rest.split_at(rest.find([' ', '\t', ',', '=']).unwrap_or(rest.len()));
            if name.is_empty() {
                return challenge;
            }
            let Some(after) = after.trim_start().strip_prefix('=') else {
                (is_bearer, rest) = (name.eq_ignore_ascii_case("bearer"), after);
                continue;
            };
            let (value, after) = value(after.trim_start());
            rest = after;
            match &*name.to_ascii_lowercase() {
                "resource_metadata" if is_bearer => challenge.resource_metadata = Some(value),
                "scope" if is_bearer => challenge.scopes = Challenge::union([value.as_str()]),
                "error" if is_bearer => challenge.lacks_scope = value == "insufficient_scope",
                _ => {}
            }
        }
    }

    /// Each scope in these lists once, within a bound, since servers choose them.
    pub fn union<'a>(lists: impl IntoIterator<Item = &'a str>) -> Vec<String> {
        let mut scopes: Vec<String> = Vec::new();
        for scope in lists.into_iter().flat_map(str::split_whitespace) {
            if scopes.len() < MOST_SCOPES
                && scope.len() <= LONGEST_SCOPE
                && !scopes.iter().any(|it| it == scope)
            {
                scopes.push(scope.to_owned());
            }
        }
        scopes
    }
}

/// A token or a quoted string, and what follows it.
fn value(text: &str) -> (String, &str) {
    let Some(quoted) = text.strip_prefix('"') else {
        let (token, rest) = text.split_at(text.find([' ', ',']).unwrap_or(text.len()));
        return (token.to_owned(), rest);
    };
    let (mut value, mut letters) = (String::new(), quoted.chars());
    while let Some(letter) = letters.next().filter(|letter| *letter != '"') {
        value.extend(if letter == '\\' { letters.next() } else { Some(letter) });
    }
    (value, letters.as_str())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_the_bearer_challenge_counts_and_quotes_hide_what_they_hold() {
        let header = r#"Basic realm="a", scope="no", BEARER error_description="x, scope=\"é\"",
            scope = "a b a",error=insufficient_scope, resource_metadata=https://h/m?a=b, DPoP scope="no""#;
        let header = header.replace('\n', "");
        let expected = Challenge {
            resource_metadata: Some("https://h/m?a=b".into()),
            scopes: vec!["a".into(), "b".into()],
            lacks_scope: true,
        };
        assert_eq!(Challenge::parse(&header), expected);
        header.char_indices().for_each(|(at, _)| drop(Challenge::parse(&header[..at])));
    }
}
