//! YAML, JSON with comments and TOML, parsed to one tree that remembers its lines.

mod json;
mod text;
mod toml;
mod tree;
mod yaml;

use std::path::Path;

pub(crate) use text::read_text;
pub(crate) use tree::{Entry, Node, Value};

use crate::Diagnostic;

const MAX_DEPTH: usize = 128;

#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Format {
    Yaml,
    Json,
    Toml,
}

/// The top of a file is a map, or null where the file is empty.
pub(crate) fn parse_file(path: &Path) -> Result<(Node, Format), Diagnostic> {
    let text = text::undo_pasting(read_text(path)?);
    let (root, format) = parse(&text, path).map_err(|fault| fault.in_file(path))?;
    match root.value {
        Value::Map(_) | Value::Null => Ok((root, format)),
        _ => Err(Diagnostic::error(
            format!("the file holds {}, not settings", root.kind()),
            "start it with a section such as `mcp_servers:`",
        )
        .in_file(path)
        .on_line(root.line)),
    }
}

pub(crate) fn parse_pasted(text: &str) -> Result<Node, Diagnostic> {
    json::parse(&text::undo_pasting(text.to_owned()))
}

fn parse(text: &str, path: &Path) -> Result<(Node, Format), Diagnostic> {
    let extension = path.extension().unwrap_or_default().to_string_lossy().to_lowercase();
    let first = text.lines().map(str::trim).find(|line| !line.is_empty() && !line.starts_with('#'));
    let first = first.unwrap_or_default();
    let braced = ["{", "//", "/*"].iter().any(|start| first.starts_with(start));
    let assigns = first.find('=').is_some_and(|at| !first[..at].contains(':'));
    let as_json = || json::parse(text).map(|root| (root, Format::Json));
    let as_yaml = || yaml::parse(text).map(|root| (root, Format::Yaml));
    let as_toml = || toml::parse(text).map(|root| (root, Format::Toml));
    match extension.as_str() {
        "toml" => as_toml(),
        "json" | "jsonc" | "json5" => as_json(),
        "yaml" | "yml" if braced => as_json().or_else(|_| as_yaml()),
        "yaml" | "yml" => as_yaml(),
        _ if braced => as_json().or_else(|fault| as_yaml().map_err(|_| fault)),
        _ if assigns || first.starts_with('[') => as_toml(),
        _ => as_yaml(),
    }
}

fn too_deep(line: u32) -> Diagnostic {
    Diagnostic::error(format!("values are nested more than {MAX_DEPTH} levels deep"), "flatten them")
        .on_line(line)
}

/// Turns byte offsets into line numbers.
struct Lines(Vec<usize>);

impl Lines {
    fn of(text: &str) -> Lines {
        Lines(text.match_indices('\n').map(|(at, _)| at).collect())
    }

    fn at(&self, offset: usize) -> u32 {
        self.0.partition_point(|&end| end < offset) as u32 + 1
    }
}
