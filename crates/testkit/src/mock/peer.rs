//! One session, old SSE stream or process of a mock, and the way out to its client.

use std::collections::{BTreeMap, HashMap, HashSet};
use std::path::PathBuf;
use std::sync::Arc;

use bytes::Bytes;
use parking_lot::{Mutex, MutexGuard};
use serde_json::{Value, json};
use tokio::sync::{mpsc, oneshot};
use tokio_util::sync::CancellationToken;
use toolyard_wire::{Era, Revision};

use super::{Call, Transport};
use crate::message::{Message, meta};

/// What a transport is told to do.
pub(super) enum Out {
    Message(String),
    /// The response, with the HTTP status that goes with it.
    Last(String, u16),
    Raw(Bytes),
    Stderr(Bytes),
    /// Exits the process with this status, or breaks the HTTP connection.
    Crash(u8),
    /// Ends an HTTP response, keeping the rest for a GET with `Last-Event-ID`.
    Interrupt,
    Flush(oneshot::Sender<()>),
}

pub(super) type Sink = mpsc::UnboundedSender<Out>;
pub(super) type Source = mpsc::UnboundedReceiver<Out>;

/// How a stdio process was started.
#[derive(Clone, Debug, Default)]
pub struct Process {
    pub pid: u32,
    pub cwd: PathBuf,
    /// Those after [`Mock::args`](super::Mock::args).
    pub args: Vec<String>,
    pub env: BTreeMap<String, String>,
}

#[derive(Clone)]
pub struct Peer(Arc<Inner>);

struct Inner {
    id: usize,
    transport: Transport,
    process: Option<Process>,
    closed: CancellationToken,
    state: Mutex<State>,
}

#[derive(Default)]
pub(super) struct State {
    /// Fixed by the first request that is admitted.
    pub(super) era: Option<Era>,
    pub(super) revision: Option<Revision>,
    pub(super) initialized: bool,
    pub(super) capabilities: Value,
    pub(super) log_level: Option<String>,
    pub(super) subscriptions: HashSet<String>,
    pub(super) used_ids: HashSet<String>,
    pub(super) running: Vec<Call>,
    /// The pipe, the old SSE stream or the GET stream.
    pub(super) outlet: Option<Sink>,
    pub(super) listens: Vec<Call>,
    /// Interrupted responses, by the id of their last event.
    pub(super) interrupted: HashMap<String, Source>,
    questions: Vec<Option<oneshot::Sender<Message>>>,
    notes: HashMap<String, Value>,
}

impl Peer {
    pub(super) fn new(id: usize, transport: Transport, process: Option<Process>) -> Peer {
        Peer(Arc::new(Inner {
            id,
            transport,
            process,
            closed: CancellationToken::new(),
            state: Mutex::default(),
        }))
    }

    pub fn id(&self) -> usize {
        self.0.id
    }

    pub fn transport(&self) -> Transport {
        self.0.transport
    }

    #[track_caller]
    pub fn process(&self) -> &Process {
        self.0.process.as_ref().expect("only a stdio peer has a process")
    }

    pub fn is_open(&self) -> bool {
        !self.0.closed.is_cancelled()
    }

    /// What the legacy handshake declared.
    pub fn capabilities(&self) -> Value {
        self.state().capabilities.clone()
    }

    /// Whether a message sent outside any call has a way to go.
    pub fn is_listening(&self) -> bool {
        self.state().outlet.as_ref().is_some_and(|outlet| !outlet.is_closed())
    }

    /// Keeps a value for as long as this session or process lasts.
    pub fn remember(&self, key: &str, value: Value) {
        self.state().notes.insert(key.into(), value);
    }

    pub fn recall(&self, key: &str) -> Value {
        self.state().notes.get(key).cloned().unwrap_or_default()
    }

    /// Sends a notification outside any call.
    pub fn notify(&self, method: &str, params: Value) {
        self.send(Out::Message(notification(method, &params)));
    }

    /// Sends a legacy request outside any call, and gives the response.
    pub async fn ask(&self, method: &str, params: Value) -> Message {
        let outlet = self.state().outlet.clone().expect("the client has a stream open");
        self.ask_through(&outlet, method, params).await
    }

    /// Writes bytes to standard output or the standing stream, with no framing.
    pub fn write(&self, bytes: impl Into<Bytes>) {
        self.send(Out::Raw(bytes.into()));
    }

    pub fn stderr(&self, bytes: impl Into<Bytes>) {
        self.send(Out::Stderr(bytes.into()));
    }

    /// Exits the process with `status`, or breaks the standing stream.
    pub fn crash(&self, status: u8) {
        self.send(Out::Crash(status));
    }

    pub(super) fn state(&self) -> MutexGuard<'_, State> {
        self.0.state.lock()
    }

    pub(super) fn close(&self) {
        self.0.closed.cancel();
        self.state().outlet = None;
    }

    pub(super) async fn closed(&self) {
        self.0.closed.cancelled().await;
    }

    fn send(&self, out: Out) -> bool {
        self.state().outlet.as_ref().is_some_and(|outlet| outlet.send(out).is_ok())
    }

    /// Ids start at 0 for every peer, as in the SDKs, so those of different peers collide.
    pub(super) async fn ask_through(&self, sink: &Sink, method: &str, params: Value) -> Message {
        let (sender, answer) = oneshot::channel();
        let id = {
            let questions = &mut self.state().questions;
            questions.push(Some(sender));
            questions.len() - 1
        };
        let request = json!({"jsonrpc": "2.0", "id": id, "method": method, "params": params});
        let _ = sink.send(Out::Message(request.to_string()));
        answer.await.expect("a peer keeps its questions")
    }

    pub(super) fn take_answer(&self, answer: &Message) {
        let index = answer.id().as_u64().and_then(|id| usize::try_from(id).ok());
        if let Some(asker) = index.and_then(|index| self.state().questions.get_mut(index)?.take()) {
            let _ = asker.send(answer.clone());
        }
    }

    pub(super) fn subscriptions_to(&self, uri: &str) -> usize {
        let state = self.state();
        let listens = state.listens.iter().filter(|listen| listens_to(listen, uri)).count();
        listens + usize::from(state.subscriptions.contains(uri))
    }

    /// Sends a change to whatever asked for it here, and counts those.
    pub(super) fn announce(&self, method: &str, params: &Value) -> usize {
        let uri = params["uri"].as_str();
        let flag = format!("{}ListChanged", method.split('/').nth(1).unwrap_or_default());
        let (listens, legacy) = {
            let state = self.state();
            let wanted = state.revision.is_some() && uri.is_none_or(|uri| state.subscriptions.contains(uri));
            (state.listens.clone(), wanted)
        };
        let mut told = usize::from(legacy && self.send(Out::Message(notification(method, params))));
        for listen in listens {
            if uri.map_or(listen.params()["notifications"][&flag] == true, |uri| listens_to(&listen, uri)) {
                let mut params = params.clone();
                params["_meta"] = json!({meta::SUBSCRIPTION: listen.id()});
                listen.notify(method, params);
                told += 1;
            }
        }
        told
    }
}

fn listens_to(listen: &Call, uri: &str) -> bool {
    let uris = listen.params()["notifications"]["resourceSubscriptions"].as_array();
    uris.is_some_and(|uris| uris.iter().any(|wanted| wanted == uri))
}

pub(super) fn notification(method: &str, params: &Value) -> String {
    json!({"jsonrpc": "2.0", "method": method, "params": params}).to_string()
}
