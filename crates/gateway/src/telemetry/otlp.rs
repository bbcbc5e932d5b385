//! OTLP's `ExportTraceServiceRequest`, in its two encodings. One description of the message serves both.

use serde_json::Value as Json;

use super::span::Context;

const STATUS_ERROR: u64 = 2;

#[derive(Clone)]
pub(super) struct Finished {
    pub(super) context: Context,
    pub(super) parent: Option<u64>,
    pub(super) link: Option<Context>,
    pub(super) state: Option<String>,
    pub(super) kind: SpanKind,
    pub(super) name: String,
    /// In nanoseconds since 1970, as is `end`.
    pub(super) start: u64,
    pub(super) end: u64,
    pub(super) attributes: Vec<(&'static str, String)>,
    /// Its type and its message.
    pub(super) error: Option<(String, String)>,
}

#[derive(Clone, Copy)]
pub(super) enum SpanKind {
    Server = 2,
    Client = 3,
}

/// Fields by their number and their name in JSON, as in `opentelemetry/proto/trace/v1/trace.proto`.
pub(super) struct Message<'a>(Vec<(u8, &'static str, Value<'a>)>);

enum Value<'a> {
    Text(&'a str),
    Id(Vec<u8>),
    Enum(u64),
    Time(u64),
    One(Message<'a>),
    Many(Vec<Message<'a>>),
}
use Value::{Enum, Id, Many, One, Text, Time};

pub(super) fn request<'a>(resource: &'a [(String, String)], spans: &'a [Finished]) -> Message<'a> {
    let resource = resource.iter().map(|(key, value)| attribute(key, value)).collect();
    let scope = Message(vec![(1, "name", Text("toolyard")), (2, "version", Text(env!("CARGO_PKG_VERSION")))]);
    let scoped =
        Message(vec![(1, "scope", One(scope)), (2, "spans", Many(spans.iter().map(span).collect()))]);
    let all = Message(vec![
        (1, "resource", One(Message(vec![(1, "attributes", Many(resource))]))),
        (2, "scopeSpans", Many(vec![scoped])),
    ]);
    Message(vec![(1, "resourceSpans", Many(vec![all]))])
}

fn span(span: &Finished) -> Message<'_> {
    let mut fields = ids(span.context).0;
    fields.extend(span.state.as_deref().map(|state| (3, "traceState", Text(state))));
    fields.extend(span.parent.map(|parent| (4, "parentSpanId", Id(parent.to_be_bytes().into()))));
    fields.extend([
        (5, "name", Text(&span.name)),
        (6, "kind", Enum(span.kind as u64)),
        (7, "startTimeUnixNano", Time(span.start)),
        (8, "endTimeUnixNano", Time(span.end)),
        (9, "attributes", Many(span.attributes.iter().map(|(key, value)| attribute(key, value)).collect())),
        (13, "links", Many(span.link.map(ids).into_iter().collect())),
    ]);
    let status = |message| Message(vec![(2, "message", Text(message)), (3, "code", Enum(STATUS_ERROR))]);
    fields.extend(span.error.as_ref().map(|(_, message)| (15, "status", One(status(message.as_str())))));
    Message(fields)
}

fn ids<'a>(context: Context) -> Message<'a> {
    Message(vec![
        (1, "traceId", Id(context.trace.to_be_bytes().into())),
        (2, "spanId", Id(context.span.to_be_bytes().into())),
    ])
}

fn attribute<'a>(key: &'a str, value: &'a str) -> Message<'a> {
    Message(vec![(1, "key", Text(key)), (2, "value", One(Message(vec![(1, "stringValue", Text(value))])))])
}

impl Message<'_> {
    pub(super) fn to_json(&self) -> Json {
        let member = |value: &Value<'_>| match value {
            Text(text) => Json::from(*text),
            Id(bytes) => hex::encode(bytes).into(),
            Enum(number) => (*number).into(),
            Time(time) => time.to_string().into(),
            One(message) => message.to_json(),
            Many(messages) => messages.iter().map(Message::to_json).collect(),
        };
        self.0.iter().map(|(_, name, value)| (*name, member(value))).collect()
    }

    pub(super) fn to_protobuf(&self) -> Vec<u8> {
        const FIXED_64: u8 = 1;
        let mut out = Vec::new();
        for (number, _, value) in &self.0 {
            let tag = number << 3;
            match value {
                Text(text) => delimited(&mut out, tag, text.as_bytes()),
                Id(bytes) => delimited(&mut out, tag, bytes),
                Enum(value) => {
                    out.push(tag);
                    varint(&mut out, *value);
                }
                Time(time) => {
                    out.push(tag | FIXED_64);
                    out.extend(time.to_le_bytes());
                }
                One(message) => delimited(&mut out, tag, &message.to_protobuf()),
                Many(messages) => {
                    messages.iter().for_each(|each| delimited(&mut out, tag, &each.to_protobuf()))
                }
            }
        }
        out
    }
}

/// No field's number is past 15, so a tag is one byte.
fn delimited(out: &mut Vec<u8>, tag: u8, bytes: &[u8]) {
    const DELIMITED: u8 = 2;
    out.push(tag | DELIMITED);
    varint(out, bytes.len() as u64);
    out.extend_from_slice(bytes);
}

fn varint(out: &mut Vec<u8>, mut value: u64) {
    while value >= 0x80 {
        out.push(value as u8 | 0x80);
        value >>= 7;
    }
    out.push(value as u8);
}
