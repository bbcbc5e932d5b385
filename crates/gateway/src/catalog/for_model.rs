//! A caller's tools as a model is offered them.

use std::sync::Arc;

use toolyard_policy::Denial;
use toolyard_upstream::ListKind;
use toolyard_wire::{Era, Json, Kind};

use super::{list, portable};
use crate::{Access, search_tools};

pub struct ModelTool {
    pub name: String,
    /// In the form of the chat API, with its schema repaired.
    pub definition: Json,
    /// Its server has `supports_parallel_tool_calls: true`.
    pub overlaps: bool,
}

pub async fn model_tools(access: &Arc<Access>) -> Result<Vec<ModelTool>, Denial> {
    let offer = |tool: &Json, server, overlaps| {
        let name = tool.member("name").and_then(|name| name.as_str().map(String::from)).unwrap_or_default();
        ModelTool { name, definition: for_model(tool, server), overlaps }
    };
    if let Some(tools) = search_tools(access) {
        return Ok(tools.iter().map(|tool| offer(tool, None, false)).collect());
    }
    let listed = list(access, ListKind::Tools).await?;
    let tools = listed.entries().filter(|entry| !entry.offer.app_only).map(|entry| {
        let server = entry.server();
        offer(&entry.json(Era::Legacy), Some(server.handle()), server.config().parallel_tool_calls)
    });
    Ok(tools.collect())
}

pub(crate) fn for_model(tool: &Json, server: Option<&str>) -> Json {
    let tool = tool.as_object().unwrap_or_default();
    let name = tool.str("name").unwrap_or_default();
    let description = match (tool.str("description").filter(|text| !text.trim().is_empty()), server) {
        (Some(text), _) => visible(&text),
        (None, Some(server)) => format!("The tool {name} of the server {server}."),
        (None, None) => String::new(),
    };
    let schema = tool.get("inputSchema").filter(|schema| schema.kind() == Kind::Object);
    let mut schema = schema.and_then(Json::as_object).unwrap_or_default();
    if schema.is_empty() {
        schema.set("type", "object");
    }
    toolyard_model::tool(&name, &description, portable::mend(&schema.into()))
}

/// `text` without Unicode's tag characters, which a model reads and a person does not see.
pub fn visible(text: &str) -> String {
    text.replace(|letter| ('\u{e0000}'..='\u{e007f}').contains(&letter), "")
}
