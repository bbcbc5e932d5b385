//! The gateway's own tools, as they are listed.

use std::sync::LazyLock;

use serde_json::{Value, json};
use toolyard_wire::Json;

use super::Finder;

pub(super) fn definition(finder: Finder) -> Json {
    static ALL: LazyLock<[Json; 7]> = LazyLock::new(|| Finder::ALL.map(|finder| describe(finder).into()));
    ALL[finder as usize].clone()
}

fn describe(finder: Finder) -> Value {
    let query = json!({"type": "string", "description": "A few words that say what you need"});
    let top_k = json!({"type": "integer", "description": "The most results to return", "default": 5});
    let tool_id = json!({"type": "string", "description": "A `tool_id` that search_tools returned"});
    let arguments = json!({"type": "object", "description": "As the tool's inputSchema describes them"});
    let search = json!({"query": query, "top_k": top_k});
    let (description, properties) = match finder {
        Finder::ToolSearch => (
            "Find tools by keywords. Returns the name, description and inputSchema of the best matches. \
             Run one with mcp_tool_call.",
            search,
        ),
        Finder::ToolCall => {
            let name = json!({"type": "string", "description": "A `name` that mcp_tool_search returned"});
            ("Run a tool that mcp_tool_search found.", json!({"tool_name": name, "arguments": arguments}))
        }
        Finder::AgentSearch => ("Find agents by keywords. Returns the best matches.", search),
        Finder::SkillSearch => (
            "Find skills, which are the prompts of your servers, by keywords. Returns the best matches.",
            search,
        ),
        Finder::SearchTools => (
            "Find tools by keywords. Returns the tool_id, name and description of the best matches. \
             Read a tool's arguments with get_tool_schema, then run it with call_tool.",
            json!({"query": query}),
        ),
        Finder::GetToolSchema => {
            ("Get the inputSchema of a tool that search_tools found.", json!({"tool_id": tool_id}))
        }
        Finder::CallTool => (
            "Run a tool that search_tools found. The arguments must fit its inputSchema.",
            json!({"tool_id": tool_id, "arguments": arguments}),
        ),
    };
    let schema = json!({"type": "object", "properties": properties, "required": [finder.required()]});
    let mut tool = json!({"name": finder.name(), "description": description, "inputSchema": schema});
    if !matches!(finder, Finder::ToolCall | Finder::CallTool) {
        tool["annotations"] = json!({"readOnlyHint": true});
    }
    tool
}
