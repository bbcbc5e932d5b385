//! Another program's server entries as plain data, to be copied into a file of ours.

use std::path::Path;

use serde_json::{Map, Value as Json};

use crate::Diagnostic;
use crate::source::project_of;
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
    let file = std::path::absolute(file).unwrap_or_else(|_| file.to_owned());
    // Cursor's file in the home folder is for every project.
    let own = file
        .parent()
        .and_then(project_of)
        .filter(|project| Some(*project) != std::env::home_dir().as_deref());
    if let Some(project) = own.and_then(Path::to_str) {
        entries.values_mut().for_each(|entry| anchor(entry, project));
    }
    Ok(entries)
}

/// Spells out what an entry took from the place of its file.
fn anchor(entry: &mut Json, project: &str) {
    fill_in_project(entry, project);
    if entry.get("command").is_some() && entry.get("cwd").is_none() {
        entry["cwd"] = project.into();
    }
    for key in ["cwd", "command", "envFile"] {
        let is_relative =
            |path: &&str| !path.starts_with(['/', '~', '$']) && (key != "command" || path.contains('/'));
        if let Some(path) = entry.get(key).and_then(Json::as_str).filter(is_relative) {
            entry[key] = format!("{project}/{path}").into();
        }
    }
}

fn fill_in_project(value: &mut Json, project: &str) {
    match value {
        Json::String(text) => {
            *text = text.replace("${workspaceFolder}", project).replace("${workspaceRoot}", project)
        }
        Json::Array(items) => items.iter_mut().for_each(|item| fill_in_project(item, project)),
        Json::Object(members) => members.values_mut().for_each(|member| fill_in_project(member, project)),
        _ => {}
    }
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
