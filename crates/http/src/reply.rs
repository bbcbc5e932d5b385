//! Responses, and the shapes in which LiteLLM's clients expect errors.

use std::convert::Infallible;
use std::pin::Pin;
use std::task::{Context, Poll};
use std::time::Duration;

use bytes::Bytes;
use futures_util::stream::{self, BoxStream, Stream, StreamExt};
use http::StatusCode;
use http::header::{self, HeaderName, HeaderValue};
use hyper::body::{Frame, SizeHint};
use serde::Serialize;
use serde_json::json;
use toolyard_wire::{Json, Pieces, sse};

/// How long a stream may be silent. Proxies commonly close one after 30 or 60 seconds.
pub(crate) const KEEP_ALIVE: Duration = Duration::from_secs(10);

pub(crate) type Response = http::Response<Body>;
pub(crate) type Outcome = Result<Response, Rejection>;

pub(crate) enum Body {
    Whole(Pieces),
    Stream(BoxStream<'static, Bytes>),
}

/// An error response.
#[derive(Clone)]
pub(crate) struct Rejection {
    status: StatusCode,
    body: Bytes,
    headers: Vec<(HeaderName, HeaderValue)>,
}

pub(crate) fn empty(status: StatusCode) -> Response {
    let mut response = Response::new(Body::Whole(Pieces::default()));
    *response.status_mut() = status;
    response
}

pub(crate) fn json(status: StatusCode, value: &impl Serialize) -> Response {
    encoded(status, Json::of(value).into_bytes())
}

/// For JSON that is text already.
pub(crate) fn encoded(status: StatusCode, text: impl Into<Pieces>) -> Response {
    let mut response = empty(status);
    response.headers_mut().insert(header::CONTENT_TYPE, HeaderValue::from_static("application/json"));
    *response.body_mut() = Body::Whole(text.into());
    response
}

/// Server-sent events, already encoded, with a comment whenever they pause.
pub(crate) fn events(events: impl Stream<Item = Bytes> + Send + 'static) -> Response {
    let kept_alive = stream::unfold(Box::pin(events), |mut events| async {
        let next = tokio::time::timeout(KEEP_ALIVE, events.next()).await;
        Some((next.unwrap_or(Some(sse::KEEP_ALIVE))?, events))
    });
    let mut response = Response::new(Body::Stream(kept_alive.boxed()));
    let headers = response.headers_mut();
    headers.insert(header::CONTENT_TYPE, HeaderValue::from_static("text/event-stream"));
    headers.insert(header::CACHE_CONTROL, HeaderValue::from_static("no-cache, no-transform"));
    headers.insert("x-accel-buffering", HeaderValue::from_static("no"));
    response
}

impl Rejection {
    pub(crate) fn new(status: StatusCode, body: Bytes) -> Rejection {
        Rejection { status, body, headers: Vec::new() }
    }

    fn of(status: StatusCode, body: serde_json::Value) -> Rejection {
        Rejection::new(status, Json::from(body).into_bytes())
    }

    /// `{"error": {"message", "type", …}}`: authentication, and keys, users, teams and spend.
    pub(crate) fn typed(status: StatusCode, kind: &str, message: impl Into<String>) -> Rejection {
        let error =
            json!({"message": message.into(), "type": kind, "param": "None", "code": status.as_str()});
        Rejection::of(status, json!({"error": error}))
    }

    /// `{"detail": {"error": sentence}}`: servers and toolsets, and our own routes.
    pub(crate) fn sentence(status: StatusCode, message: impl Into<String>) -> Rejection {
        Rejection::of(status, json!({"detail": {"error": message.into()}}))
    }

    /// `{"detail": {"error": code, "message": sentence}}`: `/mcp-rest`.
    pub(crate) fn coded(status: StatusCode, code: &str, message: impl Into<String>) -> Rejection {
        Rejection::of(status, json!({"detail": {"error": code, "message": message.into()}}))
    }

    /// `{"detail": sentence}`: MCP routes before JSON-RPC begins.
    pub(crate) fn detail(status: StatusCode, message: impl Into<String>) -> Rejection {
        Rejection::of(status, json!({"detail": message.into()}))
    }

    pub(crate) fn with_header(mut self, name: HeaderName, value: HeaderValue) -> Rejection {
        self.headers.push((name, value));
        self
    }

    pub(crate) fn into_response(self) -> Response {
        let mut response = encoded(self.status, self.body);
        response.headers_mut().extend(self.headers);
        response
    }
}

impl hyper::body::Body for Body {
    type Data = Bytes;
    type Error = Infallible;

    fn poll_frame(
        self: Pin<&mut Self>,
        context: &mut Context<'_>,
    ) -> Poll<Option<Result<Frame<Bytes>, Infallible>>> {
        let next = match self.get_mut() {
            Body::Whole(pieces) => Poll::Ready(pieces.next()),
            Body::Stream(stream) => stream.poll_next_unpin(context),
        };
        next.map(|bytes| bytes.map(|bytes| Ok(Frame::data(bytes))))
    }

    fn is_end_stream(&self) -> bool {
        matches!(self, Body::Whole(pieces) if pieces.size() == 0)
    }

    fn size_hint(&self) -> SizeHint {
        match self {
            Body::Whole(pieces) => SizeHint::with_exact(pieces.size() as u64),
            Body::Stream(_) => SizeHint::default(),
        }
    }
}
