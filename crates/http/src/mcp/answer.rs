//! Answers a POST: with plain JSON where the response is all there is, and otherwise with a stream.

use std::pin::pin;

use bytes::Bytes;
use futures_util::stream::{self, Stream, StreamExt};
use http::{StatusCode, header};
use percent_encoding::{NON_ALPHANUMERIC, percent_decode_str, utf8_percent_encode};
use toolyard_gateway::Access;
use toolyard_gateway::mcp::{Event, Session, encode_batch};
use toolyard_wire::{Era, Json, Message, Pieces, RequestId, Revision, RpcError, sse};

use super::{era, rpc_rejection};
use crate::incoming::Incoming;
use crate::reply::{self, KEEP_ALIVE, Rejection, Response};

/// How long a client waits before it resumes a broken stream.
const RETRY_MILLISECONDS: u32 = 1000;
const LONGEST_MARKED_ID: usize = 128;

#[derive(Clone, Copy)]
pub(super) struct Accepts {
    json: bool,
    events: bool,
}

impl Accepts {
    pub(super) fn of(http: &Incoming, id: Option<&RequestId>) -> Result<Accepts, Rejection> {
        let lines = http.access.headers.get_all(header::ACCEPT).into_iter();
        let ranges = lines.flat_map(|line| line.to_str().unwrap_or_default().split(','));
        let (mut accepts, mut any) = (Accepts { json: false, events: false }, false);
        for range in ranges
            .filter_map(|range| range.split(';').next())
            .map(str::trim)
            .filter(|range| !range.is_empty())
        {
            let is_among = |names: [&str; 3]| names.iter().any(|name| name.eq_ignore_ascii_case(range));
            accepts.json |= is_among(["application/json", "application/*", "*/*"]);
            accepts.events |= is_among(["text/event-stream", "text/*", "*/*"]);
            any = true;
        }
        if any && !accepts.json && !accepts.events {
            let why = RpcError::invalid_request("Accept must allow application/json or text/event-stream");
            return Err(rpc_rejection(StatusCode::NOT_ACCEPTABLE, id.cloned(), why));
        }
        Ok(if any { accepts } else { Accepts { json: true, events: true } })
    }

    pub(super) fn whole(self, message: Pieces) -> Response {
        if self.json {
            reply::encoded(StatusCode::OK, message)
        } else {
            reply::events(stream::iter([event(&message.joined())]))
        }
    }
}

pub(super) fn event(message: &[u8]) -> Bytes {
    sse::encode("message", None, message)
}

/// Holds the status line back until the first message, since an error's status cannot be sent later.
/// A batch has no one `request`.
pub(super) async fn send<S>(
    access: &Access,
    mut messages: S,
    accepts: Accepts,
    request: Option<RequestId>,
) -> Response
where
    S: Stream<Item = Message> + Unpin + Send + 'static,
{
    let (client, is_batch) = (&access.client, request.is_none());
    let mut responses = Vec::new();
    let mut silence = pin!(tokio::time::sleep(KEEP_ALIVE));
    let first = loop {
        let message = tokio::select! {
            biased;
            message = messages.next() => message,
            () = &mut silence, if accepts.events => break None,
        };
        match message {
            Some(Message::Response(response)) if is_batch => responses.push(response),
            Some(Message::Response(response)) => {
                let error = response.outcome.as_ref().err().filter(|_| client.era() == Era::Modern);
                return match error.and_then(era::modern_status) {
                    Some(status) => reply::encoded(status, response.encode()),
                    None => accepts.whole(response.pieces()),
                };
            }
            Some(message) if accepts.events => break Some(message),
            Some(message) => client.session().into_iter().for_each(|session| session.divert(message.clone())),
            None if !responses.is_empty() => return accepts.whole(encode_batch(&responses).into()),
            // The client has cancelled, and is owed no response.
            None if accepts.events => return reply::events(stream::empty()),
            None => return reply::empty(StatusCode::ACCEPTED),
        }
    };

    let opening = stream::iter(first.is_none().then_some(sse::KEEP_ALIVE));
    let messages = stream::iter(responses.into_iter().map(Message::Response).chain(first)).chain(messages);
    match client.session() {
        Some(session) => {
            let (beginning, events) = session.record(messages);
            // Older clients take an event without data for a broken message.
            recorded((client.revision() >= Revision::V2025_11_25).then_some(beginning), events, mark(request))
        }
        None => reply::events(opening.chain(messages.map(|message| event(&message.encode())))),
    }
}

/// A stream that can be resumed. With `beginning`, it can be even before its first message.
fn recorded(
    beginning: Option<String>,
    events: impl Stream<Item = Event> + Send + 'static,
    mark: String,
) -> Response {
    let opening = beginning.map_or(sse::KEEP_ALIVE, |id| {
        format!("id: {id}{mark}\nretry: {RETRY_MILLISECONDS}\ndata:\n\n").into()
    });
    let events = events.map(move |event| sse::encode("message", Some(&(event.id + &mark)), &event.data));
    reply::events(stream::iter([opening]).chain(events))
}

/// The end of each event's id. It names the request, for a process that takes the session over and cannot answer it.
fn mark(request: Option<RequestId>) -> String {
    let id = request.as_ref().map(|id| id.as_json().text()).filter(|id| id.len() <= LONGEST_MARKED_ID);
    id.map(|id| format!("~{}", utf8_percent_encode(id, NON_ALPHANUMERIC))).unwrap_or_default()
}

/// What follows the event `last_seen`.
pub(super) fn resume(session: &Session, last_seen: &str) -> Response {
    let (place, marked) = last_seen.split_once('~').unwrap_or((last_seen, ""));
    let request = Json::parse(percent_decode_str(marked).collect::<Vec<u8>>()).ok();
    match (session.resume(place), request.as_ref().and_then(RequestId::from_json)) {
        (Some(rest), request) => recorded(None, rest, mark(request)),
        (None, Some(request)) if session.has_lost(place) => {
            reply::events(stream::iter([event(&crate::hop::lost_request(request))]))
        }
        // A stream that has nothing more to give ends as the standard for events says: with no content.
        (None, _) => reply::empty(StatusCode::NO_CONTENT),
    }
}
