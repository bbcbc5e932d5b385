//! From an HTTP response to a tool's result.

use base64::prelude::{BASE64_STANDARD, Engine};
use http::header::CONTENT_TYPE;
use http::{HeaderMap, StatusCode};
use toolyard_wire::{Json, Object, adapt};

use super::body::Encoding;
use crate::Redactor;

/// An error page can be large, and says little.
const LONGEST_ERROR: usize = 16 << 10;
/// They say what to do next. No other header is shown, since one may hold a session.
const SHOWN_HEADERS: [&str; 3] = ["location", "link", "retry-after"];

pub(crate) fn result(status: StatusCode, headers: &HeaderMap, body: &[u8], redactor: &Redactor) -> Object {
    let header = |name: &str| headers.get(name).and_then(|value| value.to_str().ok());
    let is_telling = SHOWN_HEADERS.iter().any(|name| header(name).is_some());
    let mut head = format!("HTTP {status}");
    head.extend(SHOWN_HEADERS.iter().filter_map(|name| Some(format!("\n{name}: {}", header(name)?))));
    let head = redactor.clean(&head);

    if !status.is_success() && !matches!(status, StatusCode::SEE_OTHER | StatusCode::NOT_MODIFIED) {
        // Cut twice: first to bound the work, but far enough out that no secret is kept in half.
        let said = String::from_utf8_lossy(&body[..body.len().min(8 * LONGEST_ERROR)]);
        let said = redactor.clean(said.trim());
        let text = format!("{head}\n\n{}", &said[..said.floor_char_boundary(LONGEST_ERROR)]);
        return adapt::error_result(text.trim_end());
    }
    let media_type = header(CONTENT_TYPE.as_str()).unwrap_or_default().to_ascii_lowercase();
    let mut content = Vec::new();
    content.extend((!body.is_empty()).then(|| block(&media_type, body)));
    content.extend((body.is_empty() || is_telling).then(|| adapt::text_block(&head)));
    let content: Vec<Json> = content.into_iter().map(Json::from).collect();
    Object::new().with("content", Json::array_of(&content)).with("isError", false)
}

fn block(media_type: &str, body: &[u8]) -> Object {
    let essence = media_type.split(';').next().unwrap_or_default().trim();
    let is_text = Encoding::of(essence) != Encoding::Binary;
    let encoded = || BASE64_STANDARD.encode(body);
    match (essence.split('/').next(), std::str::from_utf8(body)) {
        (Some(kind @ ("image" | "audio")), _) if !is_text => {
            Object::new().with("type", kind).with("data", encoded()).with("mimeType", essence)
        }
        (_, Ok(text)) if is_text || !text.contains('\0') => adapt::text_block(text),
        _ if media_type.contains("iso-8859-1") => {
            adapt::text_block(&body.iter().copied().map(char::from).collect::<String>())
        }
        _ if is_text => adapt::text_block(&String::from_utf8_lossy(body)),
        _ => {
            let kind = if essence.is_empty() { "application/octet-stream" } else { essence };
            let resource = Object::new().with("uri", "openapi:response").with("mimeType", kind);
            Object::new().with("type", "resource").with("resource", resource.with("blob", encoded()))
        }
    }
}
