//! What the strictest SDKs demand of a message, in either direction.

use serde_json::Value;
use toolyard_wire::Era;

use crate::message::{Message, meta};

pub(crate) const LOG_LEVELS: [&str; 8] =
    ["debug", "info", "notice", "warning", "error", "critical", "alert", "emergency"];

pub(crate) fn is_cacheable(method: &str) -> bool {
    method.ends_with("/list") || matches!(method, "server/discover" | "resources/read")
}

pub(crate) fn demand(holds: bool, rule: &str) -> Result<(), String> {
    if holds { Ok(()) } else { Err(rule.into()) }
}

fn absent_or(holder: &Value, key: &str, fits: fn(&Value) -> bool) -> Result<(), String> {
    demand(holder.get(key).is_none_or(fits), &format!("`{key}` has the wrong type"))
}

fn present(holder: &Value, key: &str, fits: fn(&Value) -> bool) -> Result<(), String> {
    demand(fits(&holder[key]), &format!("`{key}` is missing or has the wrong type"))
}

fn is_id(value: &Value) -> bool {
    value.is_string() || value.is_i64() || value.is_u64()
}

fn is_level(value: &Value) -> bool {
    LOG_LEVELS.iter().any(|level| value == level)
}

pub(crate) fn envelope(message: &Message) -> Result<(), String> {
    let members = message.as_object().ok_or("a message is a JSON object")?;
    demand(message["jsonrpc"] == "2.0", "`jsonrpc` is \"2.0\"")?;
    let allowed: &[&str] = if members.contains_key("method") {
        present(message, "method", Value::is_string)?;
        absent_or(message, "id", is_id)?;
        absent_or(message, "params", Value::is_object)?;
        absent_or(message.params(), "_meta", Value::is_object)?;
        absent_or(&message.params()["_meta"], "progressToken", is_id)?;
        &["method", "params"]
    } else if members.contains_key("error") {
        absent_or(message, "id", |id| is_id(id) || id.is_null())?;
        present(&message["error"], "code", Value::is_i64)?;
        present(&message["error"], "message", Value::is_string)?;
        &["error"]
    } else {
        present(message, "id", is_id)?;
        present(message, "result", Value::is_object)?;
        &["result"]
    };
    let known = |key: &String| key == "jsonrpc" || key == "id" || allowed.contains(&key.as_str());
    demand(members.keys().all(known), "the envelope has an unknown member")
}

/// The params of a request or notification.
pub(crate) fn params(message: &Message) -> Result<(), String> {
    let params = message.params();
    absent_or(&params["_meta"], meta::LOG_LEVEL, is_level)?;
    match message.method() {
        "initialize" => {
            present(params, "protocolVersion", Value::is_string)?;
            present(params, "capabilities", Value::is_object)?;
            present(&params["clientInfo"], "name", Value::is_string)?;
            present(&params["clientInfo"], "version", Value::is_string)
        }
        "tools/call" | "prompts/get" => {
            present(params, "name", Value::is_string)?;
            absent_or(params, "inputResponses", Value::is_object)?;
            absent_or(params, "requestState", Value::is_string)?;
            absent_or(params, "arguments", Value::is_object)
        }
        "resources/read" | "resources/subscribe" | "resources/unsubscribe" => {
            present(params, "uri", Value::is_string)
        }
        "completion/complete" => {
            present(&params["ref"], "type", Value::is_string)?;
            present(&params["argument"], "name", Value::is_string)?;
            present(&params["argument"], "value", Value::is_string)
        }
        "logging/setLevel" | "notifications/message" => present(params, "level", is_level),
        "subscriptions/listen" => present(params, "notifications", Value::is_object),
        "notifications/cancelled" => present(params, "requestId", is_id),
        "notifications/progress" => {
            present(params, "progressToken", is_id)?;
            present(params, "progress", Value::is_number)
        }
        _ => absent_or(params, "cursor", Value::is_string),
    }
}

/// The response to `method`, as a client of `era` reads it.
pub(crate) fn response(method: &str, era: Era, response: &Message) -> Result<(), String> {
    let Some(result) = response.get("result") else {
        let legacy_code = [-32002, -32042].contains(&response.code());
        return demand(era == Era::Legacy || !legacy_code, "a modern client gets no legacy error code");
    };
    if era == Era::Legacy {
        let modern = ["resultType", "ttlMs", "cacheScope"].iter().any(|key| result.get(key).is_some());
        let named = result["_meta"].get(meta::SERVER_INFO).is_some();
        return demand(!modern && !named, "a legacy client gets no modern result field");
    }
    if result["resultType"] == "input_required" {
        let asks = result["inputRequests"].is_object() || result["requestState"].is_string();
        return demand(asks, "input_required holds requests or state");
    }
    demand(result["resultType"] == "complete", "`resultType` is complete or input_required")?;
    if is_cacheable(method) {
        present(result, "ttlMs", Value::is_u64)?;
        present(result, "cacheScope", |scope| scope == "public" || scope == "private")?;
    }
    Ok(())
}
