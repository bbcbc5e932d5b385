//! The entries of an `mcpServers` snippet, as people paste it from a server's instructions.

use serde_json::{Map, Value as Json};

use crate::Diagnostic;
use crate::adopt::bare_to_json;
use crate::syntax::{Node, Value, parse_pasted};

/// Where clients keep their servers.
const SECTIONS: [&str; 3] = ["mcpServers", "mcp_servers", "servers"];

/// The servers of a snippet by name, each as a body for [`server_from_document`](crate::server_from_document).
/// The snippet is JSON as editors take it: a whole file, its section of servers, or entries alone.
pub fn pasted_servers(text: &str) -> Result<Map<String, Json>, Diagnostic> {
    let root = parse_pasted(text)?;
    let root = root.get("mcp").filter(|inner| inner.get("servers").is_some()).unwrap_or(&root);
    let section = SECTIONS.iter().find_map(|name| root.get(name)).unwrap_or(root);
    let is_entry = |node: &Node| matches!(node.value, Value::Map(_));
    if section.entries().is_empty() || !section.entries().iter().all(|entry| is_entry(&entry.node)) {
        let remedy = r#"paste something like {"mcpServers": {"NAME": {"url": "https://…"}}}"#;
        return Err(Diagnostic::error("the snippet holds no named servers", remedy));
    }
    members(section)
}

fn members(map: &Node) -> Result<Map<String, Json>, Diagnostic> {
    if let Some(twice) = map.entries().iter().find(|entry| entry.also_on.is_some()) {
        return Err(
            Diagnostic::error(format!("`{}` is given twice", twice.key), "keep one").on_line(twice.line)
        );
    }
    map.entries().iter().map(|entry| Ok((entry.key.to_string(), to_json(&entry.node)?))).collect()
}

fn to_json(node: &Node) -> Result<Json, Diagnostic> {
    Ok(match &node.value {
        Value::Null | Value::Tagged => Json::Null,
        Value::Bare(word) => bare_to_json(word),
        Value::Quoted(text) => Json::from(&**text),
        Value::List(items) => Json::Array(items.iter().map(to_json).collect::<Result<_, _>>()?),
        Value::Map(_) => Json::Object(members(node)?),
    })
}
