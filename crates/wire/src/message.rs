//! JSON-RPC messages: read leniently where the meaning is plain, written strictly.

use std::fmt;

use bytes::Bytes;

use crate::json::{Sink, write_string};
use crate::{Json, Kind, Object, Pieces, RpcError, code};

const LARGEST_BATCH: usize = 1000;

/// What one HTTP body, line or event holds.
#[derive(Debug)]
pub enum Frame {
    Single(Message),
    /// Revision 2025-03-26 allows these. Each member stands or falls alone.
    Batch(Vec<Result<Message, Malformed>>),
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Message {
    Request(Request),
    Notification(Notification),
    Response(Response),
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Request {
    pub id: RequestId,
    pub method: String,
    /// Empty when the peer sent none, and then left out on the wire.
    pub params: Object,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Notification {
    pub method: String,
    pub params: Object,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Response {
    /// Absent on an error about a request that could not be read.
    pub id: Option<RequestId>,
    pub outcome: Result<Object, RpcError>,
}

/// A string or an integer, kept as written so that it goes back with its type and digits.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct RequestId(Json);

/// Input that is no valid message, with the error that answers it.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{}", error.message)]
pub struct Malformed {
    /// The id, where one could be read.
    pub id: Option<RequestId>,
    pub error: RpcError,
}

impl Frame {
    pub fn parse(text: Bytes, max_depth: usize) -> Result<Frame, Malformed> {
        let json = Json::parse_within(text, max_depth).map_err(|cause| Malformed {
            id: None,
            error: RpcError::new(code::PARSE_ERROR, format!("Parse error: {cause}")),
        })?;
        // Counted first, since a member of two bytes would become a message of hundreds.
        if json.kind() == Kind::Array && json.has_more_items_than(LARGEST_BATCH) {
            return Err(invalid(None, format_args!("a batch may hold {LARGEST_BATCH} messages")));
        }
        match json.as_array() {
            None => Message::read(&json).map(Frame::Single),
            Some(members) if members.is_empty() => Err(invalid(None, "a batch needs at least one message")),
            Some(members) => Ok(Frame::Batch(members.iter().map(Message::read).collect())),
        }
    }
}

impl Message {
    pub fn read(json: &Json) -> Result<Message, Malformed> {
        let Some(envelope) = json.as_object() else {
            return Err(invalid(None, format_args!("a message must be an object, not {}", json.kind())));
        };
        if let Some(key) = envelope.duplicate_key() {
            let id = envelope.get("id").filter(|_| key != "id").and_then(RequestId::from_json);
            return Err(invalid(id.as_ref(), format_args!("duplicate key `{key:.100}` in the message")));
        }
        let id = envelope.get("id").and_then(RequestId::from_json);
        // Some servers echo the request's method in their response.
        let is_response = id.is_some() && envelope.present("result").or(envelope.present("error")).is_some();
        match envelope.present("method").filter(|_| !is_response) {
            Some(method) => read_call(&envelope, method, id),
            None => read_response(&envelope, id).map(Message::Response),
        }
    }

    pub fn encode(&self) -> Bytes {
        match self {
            Message::Request(request) => request.encode(),
            Message::Notification(notification) => notification.encode(),
            Message::Response(response) => response.encode(),
        }
    }
}

fn read_call(envelope: &Object, method: &Json, id: Option<RequestId>) -> Result<Message, Malformed> {
    let refuse = |why: &dyn fmt::Display| invalid(id.as_ref(), why);
    if envelope.get("jsonrpc").is_some_and(|version| !version.is("2.0")) {
        return Err(refuse(&"`jsonrpc` must be \"2.0\""));
    }
    let method = method.as_str().ok_or_else(|| refuse(&"`method` must be a string"))?.into_owned();
    let params = match envelope.present("params") {
        None => Object::new(),
        // PHP and Lua encoders cannot tell an empty object from an empty array.
        Some(params) if *params == Json::EMPTY_ARRAY => Object::new(),
        Some(params) => params
            .as_object()
            .ok_or_else(|| refuse(&format_args!("`params` must be an object, not {}", params.kind())))?,
    };
    if let Some(key) = params.duplicate_key() {
        return Err(refuse(&format_args!("duplicate key `{key:.100}` in `params`")));
    }
    let expects_no_answer = |written: &Json| written.is_null() && method.starts_with("notifications/");
    match id {
        Some(id) => Ok(Message::Request(Request { id, method, params })),
        None if envelope.get("id").is_none_or(expects_no_answer) => {
            Ok(Message::Notification(Notification { method, params }))
        }
        None => Err(invalid(None, "`id` must be a string or an integer")),
    }
}

fn read_response(envelope: &Object, id: Option<RequestId>) -> Result<Response, Malformed> {
    // Some encoders write the unused one of the two members as null.
    match (envelope.present("error"), envelope.get("result")) {
        (Some(error), _) => Ok(Response { id, outcome: Err(RpcError::from_json(error)) }),
        (None, Some(result)) if id.is_some() => match result.as_object() {
            Some(result) => Ok(Response { id, outcome: Ok(result) }),
            // Two more ways of saying "nothing".
            None if result.is_null() || *result == Json::EMPTY_ARRAY => {
                Ok(Response { id, outcome: Ok(Object::new()) })
            }
            // Still a response, so that whoever waits for it hears of it.
            None => {
                let why =
                    format!("The reply broke the protocol: its result is {}, not an object", result.kind());
                Ok(Response { id, outcome: Err(RpcError::internal(why)) })
            }
        },
        (None, Some(_)) => Err(invalid(None, "a result needs an `id` that is a string or an integer")),
        (None, None) => Err(invalid(id.as_ref(), "a message needs `method`, `result` or `error`")),
    }
}

fn invalid(id: Option<&RequestId>, why: impl fmt::Display) -> Malformed {
    Malformed { id: id.cloned(), error: RpcError::invalid_request(format!("Invalid request: {why}")) }
}

impl Request {
    pub fn encode(&self) -> Bytes {
        encode_call(Some(&self.id), &self.method, &self.params)
    }
}

impl Notification {
    pub fn new(method: impl Into<String>, params: Object) -> Notification {
        Notification { method: method.into(), params }
    }

    pub fn encode(&self) -> Bytes {
        encode_call(None, &self.method, &self.params)
    }
}

const ENVELOPE_SIZE: usize = 64;

fn encode_call(id: Option<&RequestId>, method: &str, params: &Object) -> Bytes {
    let mut out = Vec::with_capacity(ENVELOPE_SIZE + method.len() + params.size_hint());
    out.extend_from_slice(br#"{"jsonrpc":"2.0","#);
    if let Some(id) = id {
        out.extend_from_slice(br#""id":"#);
        out.extend_from_slice(id.0.as_bytes());
        out.push(b',');
    }
    out.extend_from_slice(br#""method":"#);
    write_string(&mut out, method);
    if !params.is_empty() {
        out.extend_from_slice(br#","params":"#);
        params.write_to(&mut out);
    }
    out.push(b'}');
    out.into()
}

impl Response {
    pub fn to(id: RequestId, outcome: Result<Object, RpcError>) -> Response {
        Response { id: Some(id), outcome }
    }

    pub fn encode(&self) -> Bytes {
        let mut out = Vec::with_capacity(self.size_hint());
        self.write_to(&mut out);
        out.into()
    }

    /// [`Response::encode`] for a transport that can send a large result from where it is.
    pub fn pieces(&self) -> Pieces {
        let mut out = Pieces::sized(self.size_hint());
        self.write_to(&mut out);
        out
    }

    fn size_hint(&self) -> usize {
        ENVELOPE_SIZE + self.outcome.as_ref().map_or(0, Object::size_hint)
    }

    fn write_to(&self, sink: &mut impl Sink) {
        let out = sink.text();
        out.extend_from_slice(br#"{"jsonrpc":"2.0","id":"#);
        out.extend_from_slice(self.id.as_ref().map_or(b"null", |id| id.0.as_bytes()));
        match &self.outcome {
            Ok(result) => {
                out.extend_from_slice(br#","result":"#);
                result.write_to(sink);
            }
            Err(error) => {
                out.extend_from_slice(br#","error":"#);
                out.extend_from_slice(error.to_json().as_bytes());
            }
        }
        sink.text().push(b'}');
    }
}

impl From<Malformed> for Response {
    fn from(malformed: Malformed) -> Response {
        Response { id: malformed.id, outcome: Err(malformed.error) }
    }
}

impl RequestId {
    pub fn from_json(json: &Json) -> Option<RequestId> {
        let usable = match json.kind() {
            Kind::String => true,
            Kind::Number => {
                json.as_i64().is_some() || json.as_f64().is_some_and(|number| number.fract() == 0.0)
            }
            _ => false,
        };
        usable.then(|| RequestId(json.clone()))
    }

    pub fn as_json(&self) -> &Json {
        &self.0
    }

    /// The number in an id that we issued, also when the peer sent it back in quotes.
    pub fn number(&self) -> Option<u64> {
        self.0.as_i64().and_then(|n| n.try_into().ok()).or_else(|| self.0.as_str()?.parse().ok())
    }
}

impl From<u64> for RequestId {
    fn from(number: u64) -> RequestId {
        RequestId(number.into())
    }
}

impl From<&str> for RequestId {
    fn from(text: &str) -> RequestId {
        RequestId(text.into())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// What we would send on for `input`, or the error's code and message.
    fn relay(input: &'static str) -> String {
        match Frame::parse(input.into(), 8) {
            Ok(Frame::Single(message)) => String::from_utf8(message.encode().into()).unwrap(),
            Ok(Frame::Batch(members)) => {
                format!("{:?}", members.iter().map(Result::is_ok).collect::<Vec<_>>())
            }
            Err(malformed) => format!("{} {}", malformed.error.code, malformed.error.message),
        }
    }

    #[test]
    fn bent_messages_go_on_in_strict_form() {
        for (input, output) in [
            (r#"{"id":"1","method":"ping","params":null}"#, r#"{"jsonrpc":"2.0","id":"1","method":"ping"}"#),
            ("\u{feff}{\"id\":1,\"method\":\"a\",\"params\":[]}", r#"{"jsonrpc":"2.0","id":1,"method":"a"}"#),
            (r#"{"id":null,"method":"notifications/x"}"#, r#"{"jsonrpc":"2.0","method":"notifications/x"}"#),
            (
                r#"{"id":1,"result":{"a":1.10},"error":null}"#,
                r#"{"jsonrpc":"2.0","id":1,"result":{"a":1.10}}"#,
            ),
            (r#"{"error":"no"}"#, r#"{"jsonrpc":"2.0","id":null,"error":{"code":-32603,"message":"no"}}"#),
            (
                r#"{"id":1,"result":"x"}"#,
                r#"{"jsonrpc":"2.0","id":1,"error":{"code":-32603,"message":"The reply broke the protocol: its result is a string, not an object"}}"#,
            ),
            (r#"[{"id":1,"result":"x"}]"#, "[true]"),
            (r#"[{"method":"a"},7]"#, "[true, false]"),
        ] {
            assert_eq!(relay(input), output);
        }
    }

    #[test]
    fn bad_messages_are_refused_with_their_cause() {
        for (input, expected) in [
            (r#"{"id":1,"#, "-32700 Parse error: expected a key in double quotes at byte 8"),
            ("[[[[[[[[[]]]]]]]]]", "-32700 Parse error: arrays and objects nest deeper than the limit of 8"),
            ("[]", "-32600 Invalid request: a batch needs"),
            (r#"{"id":1,"method":"a","method":"b"}"#, "-32600 Invalid request: duplicate key `method`"),
            (
                r#"{"id":1,"method":"a","params":{"name":1,"name":2}}"#,
                "-32600 Invalid request: duplicate key `name`",
            ),
            (r#"{"id":null,"method":"ping"}"#, "-32600 Invalid request: `id` must be"),
            (r#"{"id":1.5,"method":"ping"}"#, "-32600 Invalid request: `id` must be"),
            (r#"{"id":1,"method":5}"#, "-32600 Invalid request: `method` must be"),
            (r#"{"jsonrpc":"1.0","id":1,"method":"a"}"#, "-32600 Invalid request: `jsonrpc` must be"),
            (
                r#"{"id":1,"method":"a","params":"x"}"#,
                "-32600 Invalid request: `params` must be an object, not a string",
            ),
            (r#"{"beat":1}"#, "-32600 Invalid request: a message needs"),
        ] {
            let got = relay(input);
            assert!(got.starts_with(expected), "{input}: {got}");
        }
    }

    #[test]
    fn a_large_result_goes_out_from_where_it_is() {
        let large = Json::from("x".repeat(100_000));
        let edited = Object::new().with("before", true).with("large", large.clone()).with("after", false);
        for result in [edited.to_json().as_object().unwrap(), edited.clone(), Object::new()] {
            let response = Response::to(7.into(), Ok(result));
            assert_eq!(response.pieces().size(), response.encode().len());
            assert_eq!(response.pieces().joined(), response.encode());
        }
        assert!(
            Response::to(7.into(), Ok(edited)).pieces().any(|piece| std::ptr::eq(&*piece, large.as_bytes()))
        );
    }

    #[test]
    fn a_batch_past_the_limit_is_refused_whole() {
        let batch = |members: usize| Frame::parse(format!("[{}0]", "0,".repeat(members - 1)).into(), 8);
        assert!(matches!(batch(LARGEST_BATCH), Ok(Frame::Batch(members)) if members.len() == LARGEST_BATCH));
        assert!(batch(LARGEST_BATCH + 1).unwrap_err().error.message.contains("may hold 1000"));
    }
}
