//! Between MCP's form of a conversation and the chat API's.

use serde_json::{Value, json};
use toolyard_model::{Answer, Chat, ToolCall};
use toolyard_upstream::Redactor;
use toolyard_wire::{Json, Object, adapt};

use crate::catalog::for_model;

pub(super) fn chat(params: &Object) -> Chat {
    let mut chat = Chat::default();
    let system = params.str("systemPrompt").filter(|text| !text.is_empty());
    chat.messages.extend(system.map(|text| Json::from(json!({"role": "system", "content": text}))));
    for message in params.array("messages").unwrap_or_default() {
        chat.messages.extend(translate(&message.decode().unwrap_or_default()).into_iter().map(Json::from));
    }
    chat.tools = params.array("tools").unwrap_or_default().iter().map(|tool| for_model(tool, None)).collect();
    let mode =
        params.get("toolChoice").and_then(|choice| choice.member("mode")).filter(|_| !chat.tools.is_empty());
    let stop =
        params.present("stopSequences").filter(|list| list.as_array().is_some_and(|list| !list.is_empty()));
    for (name, value) in
        [("temperature", params.present("temperature")), ("stop", stop), ("tool_choice", mode.as_ref())]
    {
        value.into_iter().for_each(|value| chat.options.set(name, value.clone()));
    }
    chat
}

/// Each tool result is a message of its own.
fn translate(message: &Value) -> Vec<Value> {
    let (mut messages, mut parts, mut calls) = (Vec::new(), Vec::new(), Vec::new());
    for block in blocks(&message["content"]) {
        let text = |member: &str| block[member].as_str().unwrap_or_default();
        match text("type") {
            "text" => parts.push(json!({"type": "text", "text": text("text")})),
            "image" => {
                let url = format!("data:{};base64,{}", text("mimeType"), text("data"));
                parts.push(json!({"type": "image_url", "image_url": {"url": url}}));
            }
            "tool_use" => {
                let function = json!({"name": text("name"), "arguments": block["input"].to_string()});
                calls.push(json!({"id": text("id"), "type": "function", "function": function}));
            }
            "tool_result" => {
                let content = joined(blocks(&block["content"]));
                messages.push(json!({"role": "tool", "tool_call_id": text("toolUseId"), "content": content}));
            }
            _ => {}
        }
    }
    if !parts.is_empty() || !calls.is_empty() {
        let role = if message["role"] == "assistant" { "assistant" } else { "user" };
        let is_text = parts.iter().all(|part| part["type"] == "text");
        let mut own = json!({"role": role, "content": if is_text { joined(&parts).into() } else { Value::from(parts) }});
        if !calls.is_empty() {
            own["tool_calls"] = calls.into();
        }
        messages.push(own);
    }
    messages
}

fn blocks(content: &Value) -> &[Value] {
    content.as_array().map_or(std::slice::from_ref(content), Vec::as_slice)
}

fn joined(blocks: &[Value]) -> String {
    blocks.iter().filter_map(|block| block["text"].as_str()).collect::<Vec<_>>().join("\n")
}

pub(super) fn result(model: &str, answer: &Answer) -> Object {
    let tool_use = |call: &ToolCall| {
        let input = call.object().unwrap_or_else(|| Object::new().with("_raw", &*call.arguments).into());
        let block = Object::new().with("type", "tool_use").with("id", &*call.id).with("name", &*call.name);
        Json::from(block.with("input", input))
    };
    let (content, stop) = if answer.tool_calls.is_empty() {
        let stop = if answer.finish_reason.as_deref() == Some("length") { "maxTokens" } else { "endTurn" };
        (adapt::text_block(&Redactor::default().clean(&answer.text)).into(), stop)
    } else {
        (Json::array_of(&answer.tool_calls.iter().map(tool_use).collect::<Vec<_>>()), "toolUse")
    };
    Object::new()
        .with("role", "assistant")
        .with("model", model)
        .with("content", content)
        .with("stopReason", stop)
}
