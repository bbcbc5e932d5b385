//! What to give each MCP client so that it uses the gateway.

use serde::Serialize;
use serde_json::{Value, json};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum ClientApp {
    ClaudeCode,
    Cursor,
    VsCode,
    Codex,
    Hermes,
}

#[derive(Debug, Serialize)]
pub struct Snippet {
    /// A sentence that says where it goes.
    pub place: &'static str,
    /// `sh`, `json`, `toml` or `yaml`.
    pub(crate) language: &'static str,
    pub text: String,
}

impl ClientApp {
    pub const ALL: [ClientApp; 5] =
        [ClientApp::ClaudeCode, ClientApp::Cursor, ClientApp::VsCode, ClientApp::Codex, ClientApp::Hermes];

    /// Its name on the command line.
    pub fn id(self) -> &'static str {
        match self {
            ClientApp::ClaudeCode => "claude-code",
            ClientApp::Cursor => "cursor",
            ClientApp::VsCode => "vscode",
            ClientApp::Codex => "codex",
            ClientApp::Hermes => "hermes",
        }
    }

    pub fn title(self) -> &'static str {
        match self {
            ClientApp::ClaudeCode => "Claude Code",
            ClientApp::Cursor => "Cursor",
            ClientApp::VsCode => "VS Code",
            ClientApp::Codex => "Codex",
            ClientApp::Hermes => "Hermes",
        }
    }

    /// `url` is the MCP endpoint. Without a key, no header is sent.
    pub fn snippet(self, url: &str, key: Option<&str>) -> Snippet {
        let bearer = key.map(|key| format!("Bearer {key}"));
        // A JSON string is also a string of TOML and of YAML.
        let quoted = |text: &str| Value::from(text).to_string();
        let with_header = |mut entry: Value| {
            if let Some(bearer) = &bearer {
                entry["headers"] = json!({"Authorization": bearer});
            }
            entry
        };
        let header = |line: &dyn Fn(&str) -> String| bearer.as_deref().map(line).unwrap_or_default();
        let (place, language, text) = match self {
            ClientApp::ClaudeCode => (
                "Run this in a terminal",
                "sh",
                format!(
                    "claude mcp add --transport http --scope user toolyard {}{}",
                    shell_word(url),
                    header(&|bearer| format!(
                        " --header {}",
                        shell_word(&format!("Authorization: {bearer}"))
                    ))
                ),
            ),
            ClientApp::Cursor => (
                "Add this to ~/.cursor/mcp.json",
                "json",
                format!("{:#}", json!({"mcpServers": {"toolyard": with_header(json!({"url": url}))}})),
            ),
            ClientApp::VsCode => (
                "Add this to the mcp.json that the command \"MCP: Open User Configuration\" opens",
                "json",
                format!(
                    "{:#}",
                    json!({"servers": {"toolyard": with_header(json!({"type": "http", "url": url}))}})
                ),
            ),
            ClientApp::Codex => (
                "Add this to ~/.codex/config.toml",
                "toml",
                format!(
                    "[mcp_servers.toolyard]\nurl = {}{}",
                    quoted(url),
                    header(&|bearer| format!("\nhttp_headers = {{ Authorization = {} }}", quoted(bearer)))
                ),
            ),
            ClientApp::Hermes => (
                "Add this to ~/.hermes/config.yaml",
                "yaml",
                format!(
                    "mcp_servers:\n  toolyard:\n    url: {}{}",
                    quoted(url),
                    header(&|bearer| format!("\n    headers:\n      Authorization: {}", quoted(bearer)))
                ),
            ),
        };
        Snippet { place, language, text }
    }
}

fn shell_word(text: &str) -> String {
    let is_plain = !text.is_empty() && text.chars().all(|c| c.is_ascii_alphanumeric() || "-_./:".contains(c));
    if is_plain { text.to_owned() } else { format!("'{}'", text.replace('\'', r"'\''")) }
}
