//! A JSON-RPC message as it arrived: its exact text, and a tree for convenience.

use std::collections::BTreeMap;
use std::fmt;
use std::ops::Deref;
use std::sync::Arc;

use serde_json::Value;
use serde_json::value::RawValue;

/// The `_meta` keys that the modern era reserves.
pub mod meta {
    pub const VERSION: &str = "io.modelcontextprotocol/protocolVersion";
    pub const CAPABILITIES: &str = "io.modelcontextprotocol/clientCapabilities";
    pub const CLIENT_INFO: &str = "io.modelcontextprotocol/clientInfo";
    pub const LOG_LEVEL: &str = "io.modelcontextprotocol/logLevel";
    pub const SERVER_INFO: &str = "io.modelcontextprotocol/serverInfo";
    pub const SUBSCRIPTION: &str = "io.modelcontextprotocol/subscriptionId";
}

/// Dereferences to its tree, which is `null` when the text is not JSON.
#[derive(Clone)]
pub struct Message(Arc<(String, Value)>);

impl Message {
    pub fn new(raw: impl Into<String>) -> Message {
        let raw = raw.into();
        let tree = serde_json::from_str::<&RawValue>(&raw).map_or(Value::Null, |raw| tree(raw.get(), 4));
        Message(Arc::new((raw, tree)))
    }

    pub fn raw(&self) -> &str {
        &self.0.0
    }

    /// The exact text of the value at a path such as `/result/content/0`.
    #[track_caller]
    pub fn raw_at(&self, path: &str) -> &str {
        let found = path.split('/').skip(1).try_fold(self.raw(), |text, step| match members(text) {
            Some(members) => members.get(step).map(|raw| raw.get()),
            None => elements(text)?.get(step.parse::<usize>().ok()?).map(|raw| raw.get()),
        });
        found.unwrap_or_else(|| panic!("nothing at {path} in {self:?}"))
    }

    /// Empty for a response.
    pub fn method(&self) -> &str {
        self["method"].as_str().unwrap_or_default()
    }

    pub fn id(&self) -> &Value {
        &self["id"]
    }

    pub fn params(&self) -> &Value {
        &self["params"]
    }

    /// One key of the `_meta` in the params.
    pub fn meta(&self, key: &str) -> &Value {
        &self.params()["_meta"][key]
    }

    pub fn is_request(&self) -> bool {
        self.get("method").is_some() && self.get("id").is_some()
    }

    pub fn is_response(&self) -> bool {
        self.get("result").is_some() || self.get("error").is_some()
    }

    #[track_caller]
    pub fn result(&self) -> &Value {
        self.get("result").unwrap_or_else(|| panic!("expected a result, got {self:?}"))
    }

    #[track_caller]
    pub fn error(&self) -> &Value {
        self.get("error").unwrap_or_else(|| panic!("expected an error, got {self:?}"))
    }

    #[track_caller]
    pub fn code(&self) -> i64 {
        self.error()["code"].as_i64().unwrap_or_else(|| panic!("an error without a code: {self:?}"))
    }

    /// The text of a tool's successful result.
    #[track_caller]
    pub fn text(&self) -> String {
        assert!(self.result()["isError"] != true, "expected a success, got {self:?}");
        self.text_blocks()
    }

    /// The text of a tool's `isError` result.
    #[track_caller]
    pub fn failure(&self) -> String {
        assert!(self.result()["isError"] == true, "expected isError, got {self:?}");
        self.text_blocks()
    }

    #[track_caller]
    fn text_blocks(&self) -> String {
        let blocks = self.result()["content"].as_array();
        let blocks = blocks.unwrap_or_else(|| panic!("expected content, got {self:?}"));
        blocks.iter().filter_map(|block| block["text"].as_str()).collect::<Vec<_>>().join("\n")
    }

    /// The members of a batch, or else this message alone.
    pub fn split(&self) -> Vec<Message> {
        match elements(self.raw()) {
            Some(elements) => elements.iter().map(|raw| Message::new(raw.get())).collect(),
            None => vec![self.clone()],
        }
    }
}

impl Deref for Message {
    type Target = Value;

    fn deref(&self) -> &Value {
        &self.0.1
    }
}

impl fmt::Debug for Message {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{:.1500}", self.raw())
    }
}

/// What a tree cannot hold (`1e999`, a lone surrogate) is kept as a string, so that the envelope stays readable.
fn tree(text: &str, levels: u8) -> Value {
    serde_json::from_str(text).unwrap_or_else(|_| match members(text) {
        Some(members) if levels > 0 => {
            members.into_iter().map(|(key, raw)| (key, tree(raw.get(), levels - 1))).collect()
        }
        _ if text.starts_with('{') => serde_json::json!({"unreadable": text}),
        _ => text.into(),
    })
}

fn members(text: &str) -> Option<BTreeMap<String, &RawValue>> {
    serde_json::from_str(text).ok()
}

fn elements(text: &str) -> Option<Vec<&RawValue>> {
    serde_json::from_str(text).ok()
}
