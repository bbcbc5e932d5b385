//! Another program's server entries as plain data, to be copied into a file of ours.

use std::path::Path;

use serde_json::{Map, Value as Json};

use crate::Diagnostic;
use crate::syntax::{self, Format, Node, Value};

/// The servers of a client's file by name, with their variables as they are written. Claude Code also keeps
/// servers for each `project`.
pub fn entries_in(file: &Path, project: &Path) -> Result<Map<String, Json>, Diagnostic> {
    let (root, format) = syntax::parse_file(file)?;
    let of_project = root.get("projects").and_then(|all| all.get(project.to_str()?));
    let holders = [Some(&root), root.get("mcp"), of_project].into_iter().flatten();
    let sections =
        holders.flat_map(|holder| ["mcp_servers", "mcpServers", "servers"].map(|key| holder.get(key)));
    let entries =
        sections.flatten().flat_map(Node::entries).map(|entry| (entry.key.to_string(), to_json(&entry.node)));
    let mut entries: Map<_, _> = entries.filter(|(_, entry)| entry.is_object()).collect();
    for timeout in entries.values_mut().filter_map(|entry| entry.get_mut("timeout")) {
        // In a client's JSON a number this large is in milliseconds, and in our file it would not be.
        if format == Format::Json && timeout.as_u64().is_some_and(|number| number >= 1000) {
            *timeout = format!("{timeout}ms").into();
        }
    }
    if file.parent().is_some_and(|folder| folder.ends_with(".gemini")) {
        entries.values_mut().filter_map(Json::as_object_mut).for_each(reword_geminis);
    }
    Ok(entries)
}

/// Gemini CLI's `trust` is about its own confirmations, and it writes variables without braces too.
fn reword_geminis(entry: &mut Map<String, Json>) {
    entry.shift_remove("trust");
    let maps = entry.iter_mut().filter(|(key, _)| matches!(key.as_str(), "env" | "headers"));
    for value in maps.filter_map(|(_, map)| map.as_object_mut()).flat_map(Map::values_mut) {
        let Some(mut parts) = value.as_str().map(|text| text.split('$')) else { continue };
        let start = parts.next().unwrap_or_default().to_owned();
        *value = Json::String(parts.fold(start, |text, part| {
            let (name, rest) = part
                .split_at(part.find(|c: char| !c.is_ascii_alphanumeric() && c != '_').unwrap_or(part.len()));
            let is_variable = name.starts_with(|c: char| !c.is_ascii_digit());
            if is_variable { format!("{text}${{{name}}}{rest}") } else { format!("{text}${part}") }
        }));
    }
}

pub(crate) fn to_json(node: &Node) -> Json {
    match &node.value {
        Value::Null | Value::Tagged => Json::Null,
        Value::Bare(word) => bare_to_json(word),
        Value::Quoted(text) => (**text).into(),
        Value::List(items) => items.iter().map(to_json).collect(),
        Value::Map(entries) => entries.iter().map(|entry| (&*entry.key, to_json(&entry.node))).collect(),
    }
}

/// A bare word is a number or a boolean only if that keeps its spelling, so `1.10` stays a text.
pub(crate) fn bare_to_json(word: &str) -> Json {
    let parsed = word.parse::<Json>().ok().filter(|value| value.is_number() || value.is_boolean());
    parsed.filter(|value| value.to_string().as_str() == word).unwrap_or_else(|| word.into())
}
