//! The final answers to calls.

use super::{drop_nulls, edit_each, edit_items, edit_member, members, text_block};
use crate::{Era, Json, Kind, Object, Revision, RpcError, code, meta};

/// Fits a complete result of `method` to a client. What only describes the server's hop is taken out; for a
/// modern client the caller then adds its own `resultType` and `serverInfo`.
pub fn result(method: &str, result: &mut Object, from: Era, to: Revision) {
    drop_nulls(result, &["_meta", "isError", "description"]);
    if to.era() == Era::Legacy {
        result.remove("resultType");
    }
    if to.era() == Era::Legacy && from == Era::Modern {
        result.remove("ttlMs");
        result.remove("cacheScope");
        if meta::get(result, meta::SERVER_INFO).is_some() {
            meta::edit(result, |meta| meta.remove(meta::SERVER_INFO));
        }
    }
    match method {
        "tools/call" => tool_result(result, to),
        "prompts/get" => edit_each(result, "messages", |message| {
            edit_member(message, "content", |block| content_block(block, to));
        }),
        "resources/read" => edit_each(result, "contents", resource_contents),
        "completion/complete" => edit_member(result, "completion", completion),
        _ => {}
    }
}

fn tool_result(result: &mut Object, to: Revision) {
    match result.present("content").map(|content| (content.kind(), content)) {
        Some((Kind::Array, _)) => {}
        Some((Kind::Object, block)) => result.set("content", Json::array_of([block])),
        Some((_, other)) => {
            let block = Object::new().with("type", "text").with("text", as_text(other));
            result.set("content", Json::array_of([&block.into()]));
        }
        None => result.set("content", Json::EMPTY_ARRAY),
    }
    let mut blocks = edit_items(result, "content", |block| {
        let mut object = block.as_object().unwrap_or_else(|| Object::new().with("text", as_text(block)));
        content_block(&mut object, to);
        Some(object)
    });
    if let Some(failed) = result.get("isError").filter(|failed| failed.kind() != Kind::Bool) {
        result.set("isError", members::flag(failed).unwrap_or(failed.as_i64() != Some(0)));
    }

    let Some(structured) = result.get("structuredContent").cloned() else { return };
    let unreadable = to.era() == Era::Legacy && structured.kind() != Kind::Object;
    if unreadable {
        result.remove("structuredContent");
    }
    if (unreadable || to < Revision::V2025_06_18) && !structured.is_null() {
        let holds_it = |block: &Json| {
            let text = block.member("text");
            // A server that gives any text beside an object has chosen what older clients read.
            text.is_some_and(|text| !unreadable || same_json(&text, &structured))
        };
        if !blocks.iter().any(holds_it) {
            blocks.push(text_block(structured.text()).into());
            result.set("content", Json::array_of(&blocks));
        }
    }
}

fn as_text(value: &Json) -> Json {
    if value.kind() == Kind::String { value.clone() } else { value.text().into() }
}

/// Whether the string `text` is `value`, or spells it out.
fn same_json(text: &Json, value: &Json) -> bool {
    let tight = |json: &str| json.split_ascii_whitespace().collect::<String>();
    text == value || text.as_str().is_some_and(|text| tight(&text) == tight(value.text()))
}

pub(super) fn content_block(block: &mut Object, to: Revision) {
    if let Some(text) = block
        .get("text")
        .map(as_text)
        .filter(|_| block.present("type").is_none_or(|kind| kind.as_bytes() == b"\"text\""))
    {
        if block.present("type").is_none() {
            block.set("type", "text");
        }
        if block.get("text").is_some_and(|own| own.kind() != Kind::String) {
            block.set("text", text);
        }
        // Nearly every block is just these two members.
        if block.len() == 2 {
            return;
        }
    }
    members::tidy(block);
    if block.str("type").as_deref() == Some("resource_link") && block.str("name").is_none() {
        block.set("name", block.get("uri").cloned().unwrap_or(Json::NULL));
    }
    let said = |key| block.str(key).unwrap_or_default();
    let stand_in = match &*said("type") {
        "audio" if to < Revision::V2025_03_26 => {
            format!(
                "[Audio ({}) left out: this client's protocol revision cannot carry it]",
                said("mimeType")
            )
        }
        "resource_link" if to < Revision::V2025_06_18 => {
            format!("Resource {}: {} {}", said("name"), said("uri"), said("description"))
                .trim_end()
                .to_owned()
        }
        "resource" => return edit_member(block, "resource", resource_contents),
        _ => return,
    };
    *block = text_block(&stand_in);
}

fn resource_contents(contents: &mut Object) {
    drop_nulls(contents, &["mimeType", "_meta", "text", "blob"]);
}

fn completion(completion: &mut Object) {
    const MOST_VALUES: usize = 100;
    drop_nulls(completion, &["total", "hasMore"]);
    if let Some(values) = completion.array("values").filter(|values| values.len() > MOST_VALUES) {
        completion.set("values", Json::array_of(&values[..MOST_VALUES]));
        completion.set("hasMore", true);
    }
}

/// Fits a server's error to a client. It keeps its code wherever the client's era allows that code.
pub fn error(method: &str, mut error: RpcError, from: Era, to: Era) -> RpcError {
    let needed = error.data.as_ref().and_then(|data| data.member("requiredCapabilities"));
    error.code = match (error.code, to) {
        // These are about the server's hop, which the client can do nothing about.
        (code::HEADER_MISMATCH | code::UNSUPPORTED_VERSION, _) if from == Era::Modern => code::INTERNAL_ERROR,
        // A legacy server may use the number for anything, but one that names capabilities means the same.
        (code::MISSING_CLIENT_CAPABILITY, _) if from == Era::Modern || needed.is_some() => {
            if let Some(needed) = needed.filter(|_| (from, to) == (Era::Modern, Era::Legacy)) {
                error.message = format!("{} (the client must declare {needed})", error.message);
            }
            error.code
        }
        (code::INVALID_PARAMS, Era::Legacy) if from == Era::Modern && method == "resources/read" => {
            code::RESOURCE_NOT_FOUND
        }
        (code::RESOURCE_NOT_FOUND, Era::Modern) => code::INVALID_PARAMS,
        (-32099..=-32020, Era::Modern) => code::INTERNAL_ERROR,
        (code, _) => code,
    };
    error
}
