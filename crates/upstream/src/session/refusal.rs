//! An HTTP response that is no success, and the words in which servers say that they have lost a session.

use std::time::Duration;

use bytes::Bytes;
use http::Response;
use http::header::RETRY_AFTER;
use hyper::body::Incoming;
use tokio::time::timeout;
use toolyard_wire::{Era, Json, RpcError, code, sse};

use super::http::{content_type, read_body};
use super::{Link, Session};
use crate::{Error, ErrorKind};

const BODY_WAIT: Duration = Duration::from_secs(2);
const MAX_ERROR_BYTES: usize = 1 << 20;
/// How the SDKs begin when they turn a request away for want of a handshake.
const EXPIRY_PHRASES: &[&str] = &[
    "no valid session id",
    "missing session id",
    "mcp-session-id header is required",
    "invalid or missing session id",
    "invalid or expired session",
    "invalid session id",
    "server not initialized",
    "session not found",
    "session expired",
    "session has been terminated",
    "session terminated",
    "unknown session",
    "unsupported protocol version",
];
/// Fewer than those, since these count anywhere in an error that a tool may have raised.
const EXPIRY_MENTIONS: &[&str] =
    &["expired session", "session expired", "session not found", "unknown session", "session terminated"];

/// A response whose status is not a success.
pub(super) struct Refusal {
    status: http::StatusCode,
    retry_after: Option<Duration>,
    rpc: Option<RpcError>,
    /// The error bears an id such as ours, so the server has read the request and may have run it.
    echoes_id: bool,
    /// The start of a body that is no web page.
    text: String,
}

impl Refusal {
    pub(super) async fn read(response: Response<Incoming>) -> Refusal {
        let (head, mut body) = response.into_parts();
        let body = timeout(BODY_WAIT, read_body(Bytes::new(), &mut body, MAX_ERROR_BYTES)).await;
        let mut body = body.ok().and_then(Result::ok).unwrap_or_default();
        if content_type(&head.headers) == "text/event-stream" {
            let mut decoder = sse::Decoder::new(MAX_ERROR_BYTES);
            decoder.push(&body);
            decoder.finish();
            body = decoder.next_event().ok().flatten().map_or(body, |event| event.data);
        }
        // Any id will do, but an API's own `{"error": …}` is no JSON-RPC.
        let envelope = Json::parse(body.clone()).ok().and_then(|json| json.as_object());
        let envelope = envelope.filter(|envelope| envelope.get("jsonrpc").or(envelope.get("id")).is_some());
        let seconds = head.headers.get(RETRY_AFTER).and_then(|value| value.to_str().ok()?.parse().ok());
        let id = envelope.as_ref().and_then(|envelope| envelope.get("id"));
        Refusal {
            echoes_id: id.is_some_and(|id| id.text().trim_matches('"').parse::<f64>().is_ok()),
            status: head.status,
            retry_after: seconds.map(Duration::from_secs),
            rpc: envelope.and_then(|envelope| envelope.present("error").map(RpcError::from_json)),
            text: String::from_utf8_lossy(body[..body.len().min(4096)].trim_ascii()).into_owned(),
        }
    }

    /// Whether the request was turned away, unread, because the handshake no longer holds.
    pub(super) fn means_expired(&self, session: &Session) -> bool {
        let terms = session.terms.load();
        let code = self.rpc.as_ref().map(|rpc| rpc.code);
        let said = self.rpc.as_ref().map_or(&self.text, |rpc| &rpc.message).to_ascii_lowercase();
        // An argument may be called `session` too.
        let about_argument = matches!(code, Some(code::INVALID_PARAMS | code::HEADER_MISMATCH));
        let names_session = said.contains("session") && !about_argument;
        let in_sdk_words = is_expiry_phrase(&said) && !about_argument;
        let has_session = terms.has_session() || matches!(session.link, Link::Sse(_));
        let about_request = [code::METHOD_NOT_FOUND, code::INVALID_PARAMS, code::RESOURCE_NOT_FOUND];
        // The server may also have been replaced by one of the other era.
        let other_era = code == Some(code::UNSUPPORTED_VERSION)
            || (said.contains("unsupported protocol version")
                && (!self.echoes_id || is_expiry_phrase(&said)));
        terms.info.is_some()
            && (!self.echoes_id || in_sdk_words || other_era)
            && match self.status.as_u16() {
                404 => {
                    has_session && (names_session || !code.is_some_and(|code| about_request.contains(&code)))
                }
                400 => in_sdk_words || other_era || (has_session && names_session),
                401 => names_session && has_session && terms.revision.era() == Era::Legacy,
                _ => false,
            }
    }

    /// The error for a request. If the session has expired, it is renewed, and the request may be resent.
    pub(super) fn fail_request(self, session: &Session) -> Error {
        if !self.means_expired(session) {
            return self.into_error();
        }
        let message = format!("the server no longer knows the session (HTTP {})", self.status);
        let error =
            Error::new(ErrorKind::Unavailable, message).with_status(self.status.as_u16()).resendable(true);
        session.expire(error.clone());
        error
    }

    pub(super) fn into_error(self) -> Error {
        let Refusal { status, retry_after, rpc, text, .. } = self;
        let said = rpc.as_ref().map_or(text, |rpc| rpc.message.clone());
        // Whole or not at all: a secret that is cut in half would escape redaction.
        let quotable = !said.is_empty() && said.len() <= 300 && !said.starts_with('<');
        let detail =
            if quotable { format!(": {}", said.replace(char::is_control, " ")) } else { String::new() };
        let message = format!("the server answered HTTP {status}{detail}");
        let error = match (status.as_u16(), rpc) {
            (401 | 403, _) => {
                Error::new(ErrorKind::Unauthorized, message).with_remedy("check the server's credential")
            }
            (429, _) => Error::new(ErrorKind::Unavailable, message),
            (..=501, Some(rpc)) => Error::from_rpc(rpc),
            (404 | 405, None) => {
                Error::new(ErrorKind::Unavailable, message).with_remedy("check the server's `url`")
            }
            (status, _) => Error::new(ErrorKind::Unavailable, message).ran(!(400..500).contains(&status)),
        };
        error.with_status(status.as_u16()).with_retry_after(retry_after)
    }
}

/// Only the start counts: a tool's own "checkout session not found" is no expiry.
fn is_expiry_phrase(said: &str) -> bool {
    let labels = ["bad request:", "not found:", "unauthorized:", "invalid request:"];
    let said = labels.iter().find_map(|label| said.strip_prefix(label)).unwrap_or(said).trim_start();
    EXPIRY_PHRASES.iter().any(|phrase| said.starts_with(phrase))
}

/// Enough to renew the session, but no proof that the request never ran.
pub(super) fn mentions_expiry(message: &str) -> bool {
    let message = message.to_ascii_lowercase();
    EXPIRY_MENTIONS.iter().any(|phrase| message.contains(phrase))
}
