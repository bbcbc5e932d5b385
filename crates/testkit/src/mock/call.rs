//! A request in a handler's hands, and what the handler may answer.

use std::ops::Deref;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};

use bytes::Bytes;
use serde_json::{Value, json};
use tokio::sync::{oneshot, watch};
use tokio_util::sync::CancellationToken;
use toolyard_wire::Era;

use super::peer::{Out, Sink, notification};
use super::{Peer, Received};
use crate::message::meta;
use crate::shape::LOG_LEVELS;

/// Text converts to a tool's text result, and a [`Value`] to [`Reply::Result`].
#[derive(Clone, Debug)]
pub enum Reply {
    /// In the modern era `resultType`, cache hints and `serverInfo` are filled in where they are missing.
    Result(Value),
    /// The `result` member, byte for byte.
    Verbatim(String),
    /// The `error` member.
    Error(Value),
    /// No response. An HTTP stream ends without one; to hang instead, never return.
    Silence,
    /// From a handler given to [`Mock::on`](super::Mock::on): carry on as if it were not there.
    Usual,
}

impl Reply {
    pub fn error(code: i64, message: &str) -> Reply {
        Reply::Error(json!({"code": code, "message": message}))
    }

    /// A tool's `isError` result.
    pub fn failure(text: &str) -> Reply {
        Reply::Result(json!({"content": [{"type": "text", "text": text}], "isError": true}))
    }
}

/// A tool's result of one text block.
pub fn text_result(text: &str) -> Value {
    json!({"content": [{"type": "text", "text": text}]})
}

impl From<Value> for Reply {
    fn from(result: Value) -> Reply {
        Reply::Result(result)
    }
}

impl From<&str> for Reply {
    fn from(text: &str) -> Reply {
        Reply::Result(text_result(text))
    }
}

impl From<String> for Reply {
    fn from(text: String) -> Reply {
        text.as_str().into()
    }
}

/// One running request. Dereferences to what was received.
#[derive(Clone)]
pub struct Call(Arc<Inner>);

struct Inner {
    received: Received,
    peer: Peer,
    sink: Sink,
    cancellation: CancellationToken,
    questions_asked: AtomicUsize,
    /// Set when a modern question ends the round before the handler has returned.
    early_reply: watch::Sender<Option<Reply>>,
}

impl Deref for Call {
    type Target = Received;

    fn deref(&self) -> &Received {
        &self.0.received
    }
}

impl Call {
    pub(super) fn new(received: Received, peer: Peer, sink: Sink) -> Call {
        Call(Arc::new(Inner {
            received,
            peer,
            sink,
            cancellation: CancellationToken::new(),
            questions_asked: AtomicUsize::new(0),
            early_reply: watch::Sender::new(None),
        }))
    }

    pub fn era(&self) -> Era {
        if self.meta(meta::VERSION).is_null() { Era::Legacy } else { Era::Modern }
    }

    /// The session or process that the request came on.
    pub fn session(&self) -> &Peer {
        &self.0.peer
    }

    pub fn arguments(&self) -> &Value {
        &self.params()["arguments"]
    }

    /// The exact text of the arguments; `{}` when there are none.
    pub fn raw_arguments(&self) -> &str {
        if self.arguments().is_null() { "{}" } else { self.raw_at("/params/arguments") }
    }

    /// What the client declared, in this request or in its handshake.
    pub fn capabilities(&self) -> Value {
        match self.era() {
            Era::Modern => self.meta(meta::CAPABILITIES).clone(),
            Era::Legacy => self.session().capabilities(),
        }
    }

    /// Reports progress, if the request has a token.
    pub fn progress(&self, progress: u64, message: &str) {
        let token = self.meta("progressToken");
        if !token.is_null() {
            let params = json!({"progressToken": token, "progress": progress, "message": message});
            self.notify("notifications/progress", params);
        }
    }

    /// Logs, if the level passes. With none set, a legacy server sends everything and a modern one nothing.
    pub fn log(&self, level: &str, data: &str) {
        let least = match self.era() {
            Era::Modern => self.meta(meta::LOG_LEVEL).as_str().map(String::from),
            Era::Legacy => self.session().state().log_level.clone().or_else(|| Some("debug".into())),
        };
        let rank = |level: &str| LOG_LEVELS.iter().position(|known| *known == level);
        if least.is_some_and(|least| rank(level) >= rank(&least)) {
            self.notify("notifications/message", json!({"level": level, "data": data}));
        }
    }

    pub fn notify(&self, method: &str, params: Value) {
        self.send(notification(method, &params));
    }

    /// Sends any text as one line or event, on this request's stream.
    pub fn send(&self, message: impl ToString) {
        self.out(Out::Message(message.to_string()));
    }

    /// Writes bytes to this request's stream, with no framing.
    pub fn write(&self, bytes: impl Into<Bytes>) {
        self.out(Out::Raw(bytes.into()));
    }

    /// Waits until the transport has taken everything sent so far. False once the stream has closed.
    pub async fn flushed(&self) -> bool {
        let (sender, flushed) = oneshot::channel();
        self.out(Out::Flush(sender));
        flushed.await.is_ok()
    }

    /// Exits the process with `status`, or breaks the HTTP connection.
    pub fn crash(&self, status: u8) -> Reply {
        self.out(Out::Crash(status));
        Reply::Silence
    }

    /// Ends a Streamable HTTP response after an event with an id. The rest waits for a GET that resumes it.
    pub fn interrupt(&self) {
        self.out(Out::Interrupt);
    }

    /// Completes on a cancellation, a modern client's disconnect, or the end of the session or process.
    pub async fn cancelled(&self) {
        tokio::select! {
            () = self.0.cancellation.cancelled() => {}
            () = self.session().closed() => {}
        }
    }

    /// As [`Call::ask_regardless`], but only if the client declared that it can answer. Otherwise a legacy
    /// handler gets an error, and a modern request ends with -32021.
    pub async fn ask(&self, method: &str, params: Value) -> Result<Value, Value> {
        let capability = method.split('/').next().unwrap_or_default();
        let part = (params["mode"] == "url").then_some("url").or(params.get("tools").map(|_| "tools"));
        let declared = &self.capabilities()[capability];
        if declared.is_object() && part.is_none_or(|part| declared[part].is_object()) {
            return self.ask_regardless(method, params).await;
        }
        let required = json!({capability: part.map_or(json!({}), |part| json!({part: {}}))});
        let message = format!("the client did not declare {capability}");
        let error = json!({"code": -32021, "message": message, "data": {"requiredCapabilities": required}});
        match self.era() {
            Era::Legacy => Err(error),
            Era::Modern => self.end_round(Reply::Error(error)).await,
        }
    }

    /// Asks the client in this request's era, and gives its result or error.
    ///
    /// In the modern era an unanswered question ends the round with `input_required`, and the retry runs the
    /// handler again from its start. Earlier answers travel in `requestState`.
    pub async fn ask_regardless(&self, method: &str, params: Value) -> Result<Value, Value> {
        if self.era() == Era::Legacy {
            let answer = self.session().ask_through(&self.0.sink, method, params).await;
            return answer.get("result").cloned().ok_or_else(|| answer["error"].clone());
        }
        let key = format!("question-{}", self.0.questions_asked.fetch_add(1, Ordering::Relaxed));
        let state =
            self.params()["requestState"].as_str().and_then(|state| state.strip_prefix("mock-state:"));
        let mut answers: serde_json::Map<_, _> =
            state.and_then(|state| serde_json::from_str(state).ok()).unwrap_or_default();
        if state.is_some() {
            answers.extend(self.params()["inputResponses"].as_object().cloned().unwrap_or_default());
        }
        if let Some(answer) = answers.get(&key) {
            return Ok(answer.clone());
        }
        self.end_round(Reply::Result(json!({
            "resultType": "input_required",
            "inputRequests": {key: {"method": method, "params": params}},
            "requestState": format!("mock-state:{}", Value::Object(answers)),
        })))
        .await
    }

    async fn end_round<T>(&self, reply: Reply) -> T {
        self.0.early_reply.send_replace(Some(reply));
        std::future::pending().await
    }

    pub(super) async fn early_reply(&self) -> Reply {
        let mut replies = self.0.early_reply.subscribe();
        let reply = replies.wait_for(Option::is_some).await.ok().and_then(|reply| reply.clone());
        reply.unwrap_or(Reply::Silence)
    }

    pub(super) fn out(&self, out: Out) {
        let _ = self.0.sink.send(out);
    }

    pub(super) fn cancel(&self) {
        self.0.cancellation.cancel();
    }

    pub(super) fn is_cancelled(&self) -> bool {
        self.0.cancellation.is_cancelled()
    }

    /// Completes when the client closes this request's HTTP response.
    pub(super) async fn disconnected(&self) {
        self.0.sink.closed().await;
    }

    pub(super) fn is(&self, other: &Call) -> bool {
        Arc::ptr_eq(&self.0, &other.0)
    }
}
