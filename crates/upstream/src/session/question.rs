//! A legacy server's request to its client: sampling, elicitation or roots.

use std::fmt;
use std::sync::Arc;
use std::time::Instant;

use parking_lot::Mutex;
use tokio_util::sync::CancellationToken;
use toolyard_wire::{self as wire, ClientCapabilities, Json, Object, RequestId, Response, RpcError};

use super::Session;
use super::calls::Owner;

const MAX_OPEN: usize = 1024;
/// An answer repeats the id, and answers are queued.
const MAX_ID_BYTES: usize = 1024;

/// A request from the server. Dropping it refuses. While it is open, its call's `timeout` stands still.
pub struct Question {
    pub method: String,
    pub params: Option<Json>,
    asked: Asked,
}

struct Asked {
    session: Arc<Session>,
    open: Arc<Open>,
    paused: Vec<u64>,
    outcome: Option<Result<Object, RpcError>>,
}

#[derive(Default)]
pub(super) struct OpenQuestions(Mutex<Vec<Arc<Open>>>);

struct Open {
    id: RequestId,
    /// The request on whose stream it came. A server without sessions numbers each stream afresh.
    stream: Option<u64>,
    withdrawn: CancellationToken,
}

impl Question {
    pub fn answer(mut self, outcome: Result<Object, RpcError>) {
        self.asked.outcome = Some(outcome);
    }

    /// Completes when the server cancels the question or its session ends.
    pub fn withdrawn(&self) -> impl Future<Output = ()> + Send + 'static + use<> {
        self.asked.open.withdrawn.clone().cancelled_owned()
    }
}

impl fmt::Debug for Question {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Question").field(&self.method).finish()
    }
}

impl Drop for Asked {
    fn drop(&mut self) {
        let session = &self.session;
        session.upkeep.questions.0.lock().retain(|open| !Arc::ptr_eq(open, &self.open));
        let mut core = session.shared.lock();
        for id in &self.paused {
            if let Some(call) = core.calls.get(session.epoch, *id) {
                call.pause.end(Instant::now());
            }
        }
        drop(core);
        if !self.open.withdrawn.is_cancelled() {
            let outcome = self.outcome.take().unwrap_or_else(|| Err(nobody_to_ask()));
            session.send(Response::to(self.open.id.clone(), outcome).encode());
        }
    }
}

fn nobody_to_ask() -> RpcError {
    RpcError::invalid_request(
        "toolyard has no client to put this request to: none that can answer is known to have caused it. \
         If clients share this server, set its `isolation` to `per_client`.",
    )
}

impl Session {
    pub(super) fn receive_request(self: &Arc<Self>, request: wire::Request, stream: Option<u64>) {
        let wire::Request { id, method, params } = request;
        if id.as_json().as_bytes().len() > MAX_ID_BYTES {
            return self.shared.note("a request with an overlong id was ignored");
        }
        let reply = |id, outcome| self.send(Response::to(id, outcome).encode());
        if method == "ping" {
            return reply(id, Ok(Object::new()));
        }
        if ClientCapabilities::needed_for(&method, &params).is_none() {
            return reply(id, Err(RpcError::method_not_found(&method)));
        }
        let open = {
            let mut questions = self.upkeep.questions.0.lock();
            if questions.len() >= MAX_OPEN {
                drop(questions);
                return reply(
                    id,
                    Err(RpcError::internal(format!("{MAX_OPEN} requests are already unanswered"))),
                );
            }
            let open = Arc::new(Open { id, stream, withdrawn: self.stop.child_token() });
            questions.push(open.clone());
            open
        };
        let asked = Asked { session: self.clone(), open, paused: Vec::new(), outcome: None };
        let mut question = Question { method, params: (!params.is_empty()).then(|| params.into()), asked };
        match (self.claim_question(stream), &self.shared.options.observer) {
            (Owner::Calls(paused, listener), _) => {
                question.asked.paused = paused;
                listener.question(question);
            }
            (Owner::Connection, Some(observer)) => observer.question(question),
            (Owner::Connection | Owner::Unknown, _) => drop(question),
        }
    }

    /// Finds a question's owner, and stops the clocks of the calls that may be waiting for the answer.
    fn claim_question(&self, stream: Option<u64>) -> Owner {
        let (now, exclusive) = (Instant::now(), self.shared.options.exclusive);
        let calls = &mut self.shared.lock().calls;
        let owner = match stream {
            None => calls.infer_owner(self.epoch, exclusive, now),
            Some(id) => match calls.get(self.epoch, id).and_then(|call| call.listener.clone()) {
                Some(listener) => Owner::Calls(vec![id], listener),
                None if exclusive => Owner::Connection,
                None => Owner::Unknown,
            },
        };
        if let Owner::Calls(ids, _) = &owner {
            for id in ids {
                if let Some(call) = calls.get(self.epoch, *id) {
                    call.pause.begin(now);
                }
            }
        }
        owner
    }

    /// Returns whether there was such a question.
    pub(super) fn withdraw_question(&self, id: &RequestId, stream: Option<u64>) -> bool {
        let unique_ids = self.terms.load().has_session();
        let questions = self.upkeep.questions.0.lock();
        let found = questions.iter().find(|open| open.id == *id && (unique_ids || open.stream == stream));
        found.inspect(|open| open.withdrawn.cancel()).is_some()
    }
}
