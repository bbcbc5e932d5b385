//! Where `${VAR}` and `os.environ/VAR` get their values.

use std::collections::HashMap;
use std::fmt;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use crate::Diagnostic;
use crate::syntax::read_text;

/// The gateway's own variables. Handed in, so that loading depends on nothing global.
#[derive(Clone, Default)]
pub struct Environment {
    variables: Arc<HashMap<String, String>>,
}

impl Environment {
    /// Variables that are not Unicode are left out.
    pub fn of_process() -> Environment {
        std::env::vars_os()
            .filter_map(|(name, value)| Some((name.into_string().ok()?, value.into_string().ok()?)))
            .collect()
    }

    /// An empty variable counts as unset.
    pub(crate) fn get(&self, name: &str) -> Option<&str> {
        self.variables.get(name).map(String::as_str).filter(|value| !value.is_empty())
    }

    pub(crate) fn home(&self) -> Option<PathBuf> {
        self.get("HOME").map(PathBuf::from)
    }

    pub(crate) fn overlaid(mut self, more: impl IntoIterator<Item = (String, String)>) -> Environment {
        let mut more = more.into_iter().filter(|(_, value)| !value.is_empty()).peekable();
        if more.peek().is_some() {
            Arc::make_mut(&mut self.variables).extend(more);
        }
        self
    }
}

impl<N: Into<String>, V: Into<String>> FromIterator<(N, V)> for Environment {
    fn from_iter<I: IntoIterator<Item = (N, V)>>(pairs: I) -> Environment {
        let variables = pairs.into_iter().map(|(name, value)| (name.into(), value.into())).collect();
        Environment { variables: Arc::new(variables) }
    }
}

impl fmt::Debug for Environment {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_set().entries(self.variables.keys()).finish()
    }
}

/// The variables that one tenant's settings may use.
#[derive(Clone)]
pub(crate) struct Variables {
    pub(crate) values: Environment,
    /// Where a missing one belongs, as the end of "set it …".
    pub(crate) whence: String,
}

/// `NAME=value` lines, with an optional `export` and optional quotes. Other lines are skipped.
pub(crate) fn read_env_file(path: &Path) -> Result<Vec<(String, String)>, Diagnostic> {
    let mut variables = Vec::new();
    for (line, number) in read_text(path)?.lines().map(str::trim).zip(1..) {
        let Some((name, value)) = line.split_once('=').filter(|_| !line.starts_with('#')) else { continue };
        if line.contains(['\u{fffd}', '\0']) {
            return Err(Diagnostic::error("this line is not UTF-8 text", "save the file as UTF-8")
                .in_file(path)
                .on_line(number));
        }
        let name = name.strip_prefix("export").filter(|rest| rest.starts_with([' ', '\t'])).unwrap_or(name);
        variables.push((name.trim().to_owned(), unquote(value.trim()).to_owned()));
    }
    Ok(variables)
}

fn unquote(value: &str) -> &str {
    let Some(quote) = value.chars().next().filter(|first| matches!(first, '"' | '\'')) else { return value };
    match value[1..].split_once(quote) {
        Some((inner, after)) if after.starts_with([' ', '\t']) && after.trim_start().starts_with('#') => {
            inner
        }
        _ => value[1..].strip_suffix(quote).unwrap_or(value),
    }
}

/// One part of a string that may refer to variables.
pub(crate) enum Piece<'a> {
    Literal(&'a str),
    Reference { name: &'a str, default: Option<&'a str> },
}

/// A `${` that is never closed is ordinary text, and `$${` stands for `${`.
pub(crate) fn pieces(text: &str) -> Vec<Piece<'_>> {
    if let Some(name) = text.strip_prefix("os.environ/") {
        return vec![Piece::Reference { name: name.trim(), default: None }];
    }
    let mut pieces = Vec::new();
    let mut rest = text;
    while let Some((before, after)) = rest.split_once("${") {
        if let Some(before) = before.strip_suffix('$') {
            pieces.extend([Piece::Literal(before), Piece::Literal("${")]);
            rest = after;
            continue;
        }
        let Some(end) = closing_brace(after) else { break };
        let inside = &after[..end];
        let (name, default) = inside.split_once(":-").map_or((inside, None), |(name, or)| (name, Some(or)));
        pieces.extend([Piece::Literal(before), Piece::Reference { name: name.trim(), default }]);
        rest = &after[end + 1..];
    }
    pieces.push(Piece::Literal(rest));
    pieces
}

/// Braces nest, because a default may hold a reference or JSON.
fn closing_brace(text: &str) -> Option<usize> {
    let mut depth = 1;
    text.bytes().position(|byte| {
        depth += i32::from(byte == b'{') - i32::from(byte == b'}');
        depth == 0
    })
}
