//! The headers in which a modern request repeats its body.

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use serde_json::Value;

use crate::message::{Message, meta};

/// The version, method and name headers, before encoding.
pub(crate) fn standard(message: &Message) -> Vec<(String, String)> {
    let name = match message.method() {
        "tools/call" | "prompts/get" => &message.params()["name"],
        "resources/read" => &message.params()["uri"],
        _ => &Value::Null,
    };
    [
        ("mcp-protocol-version", message.meta(meta::VERSION)),
        ("mcp-method", &message["method"]),
        ("mcp-name", name),
    ]
    .into_iter()
    .filter_map(|(header, value)| Some((header.to_owned(), value.as_str()?.to_owned())))
    .collect()
}

/// Each `Mcp-Param-*` header that `schema` names, with the value that `arguments` give it.
pub(crate) fn mirrored(schema: &Value, arguments: &Value) -> Vec<(String, Option<String>)> {
    let mut headers = Vec::new();
    for (name, property) in schema["properties"].as_object().into_iter().flatten() {
        let value = &arguments[name];
        if let Some(header) = property["x-mcp-header"].as_str() {
            let text = value.as_str().map_or_else(|| value.to_string(), String::from);
            headers
                .push((format!("mcp-param-{}", header.to_lowercase()), (!value.is_null()).then_some(text)));
        }
        headers.extend(mirrored(property, value));
    }
    headers
}

pub(crate) fn encode(value: &str) -> String {
    let plain = value.bytes().all(|byte| (b' '..=b'~').contains(&byte)) && value.trim() == value;
    if plain && marked(value).is_none() {
        value.into()
    } else {
        format!("=?base64?{}?=", STANDARD.encode(value))
    }
}

pub(crate) fn decode(header: &str) -> Option<String> {
    match marked(header) {
        Some(encoded) => String::from_utf8(STANDARD.decode(encoded).ok()?).ok(),
        None => Some(header.into()),
    }
}

fn marked(value: &str) -> Option<&str> {
    value.strip_prefix("=?base64?")?.strip_suffix("?=")
}
