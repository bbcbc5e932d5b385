//! A modern client's call over several requests: `input_required`, and the retry that brings the answers.
//!
//! A modern server's round is relayed, with its state sealed inside ours. A legacy server's call is still running
//! when it asks, so the call is parked here and the retry is attached to it; it is never sent again.

use std::collections::HashMap;
use std::future::poll_fn;
use std::sync::Arc;
use std::task::Poll;
use std::time::Instant;

use futures_util::future::FutureExt;
use jiff::Timestamp;
use parking_lot::Mutex;
use serde::{Deserialize, Serialize};
use sha2::{Digest, Sha256};
use tokio_util::task::AbortOnDropHandle;
use toolyard_auth::random_id;
use toolyard_policy::ServerId;
use toolyard_wire::{Json, Object, Request, RpcError, code};

use super::calls::{perform, protocol_error};
use super::exchange::{Outcome, Work};
use super::relay::Relay;
use super::{connect, signed};
use crate::call::{Call, CallError, CallKind, Continuation, Reply, Underway, authorize};
use crate::replicas::ReplicaId;
use crate::{Access, canonical};

/// What a `requestState` is valid for, besides its caller.
pub(super) struct Binding {
    pub(super) kind: CallKind,
    pub(super) name: String,
    arguments: Option<Json>,
}

#[derive(Serialize, Deserialize)]
struct State {
    expires: i64,
    next: Next,
    /// Where the call, or its record, waits.
    #[serde(default)]
    replica: ReplicaId,
}

#[derive(Serialize, Deserialize)]
pub(super) enum Next {
    /// Attach to this parked call.
    Attach(u128),
    /// Send the server its own state.
    Relay { server: ServerId, state: Option<String>, record: u128 },
    /// The server refused to run until the user had visited a page, so call it anew.
    Repeat,
    /// The same, once the user has replaced these editions of their accounts.
    Connect { server: ServerId, editions: String },
}

/// A tenant's calls that wait for a client's retry, each until its deadline.
#[derive(Default)]
pub(crate) struct Waiting {
    calls: Mutex<HashMap<u128, (Instant, Parked)>>,
    /// The rounds of a call are counted and recorded as one.
    records: Mutex<HashMap<u128, (Instant, Underway)>>,
}

/// Dropping it cancels the call.
struct Parked {
    relay: Arc<Relay>,
    call: AbortOnDropHandle<Outcome>,
}

impl Binding {
    pub(super) fn of(call: &Call) -> Binding {
        Binding {
            kind: call.kind,
            name: call.name.clone(),
            arguments: call.params.present("arguments").cloned(),
        }
    }

    /// A client may encode the same arguments differently in its retry, so their meaning counts, not their bytes.
    fn digest(&self) -> [u8; 32] {
        let named = Json::of(&(self.kind.method(), &self.name));
        Sha256::new_with_prefix(named.as_bytes())
            .chain_update(canonical::digest(self.arguments.as_ref()))
            .finalize()
            .into()
    }

    fn seal(&self, access: &Access, next: Next) -> String {
        let lifetime = access.tenant.common.settings().limits.question_timeout;
        let expires = Timestamp::now().as_millisecond().saturating_add(lifetime.as_millis() as i64);
        let replica = access.tenant.common.replicas.id();
        access.seal(&self.digest(), Json::of(&State { expires, next, replica }).as_bytes())
    }

    fn open(&self, access: &Access, token: &Json) -> Result<State, RpcError> {
        let opened = token.as_str().and_then(|token| access.unseal(&self.digest(), &token));
        let state: State = opened.and_then(|state| serde_json::from_slice(&state).ok()).ok_or_else(|| {
            RpcError::invalid_params(
                "Invalid requestState: repeat it exactly, with the same key, name and arguments, or call anew",
            )
        })?;
        if state.expires < Timestamp::now().as_millisecond() {
            return Err(RpcError::invalid_params("The requestState has expired; call anew without it"));
        }
        Ok(state)
    }
}

/// The replica that answered the earlier round of this request, if there was one.
pub(crate) fn parker(access: &Access, request: &Request) -> Option<ReplicaId> {
    let token = request.params.present("requestState")?;
    let call = super::calls::read(&request.method, request.params.clone()).ok()?;
    Some(Binding::of(&call).open(access, token).ok()?.replica)
}

/// Starts a modern client's call, or takes it up again. Returns the relay on which its server speaks.
pub(super) fn begin(
    access: &Arc<Access>,
    mut call: Call,
    fresh: Arc<Relay>,
) -> Result<(Arc<Relay>, Work), RpcError> {
    let binding = Binding::of(&call);
    let waiting = &access.tenant.waiting;
    let state = call.params.remove("requestState").filter(|state| !state.is_null());
    let mut awaited = None;
    match state.map(|state| binding.open(access, &state)).transpose()?.map(|state| state.next) {
        None => {}
        Some(Next::Attach(id)) => {
            let (_, parked) = waiting.calls.lock().remove(&id).ok_or_else(|| {
                RpcError::invalid_params(
                    "The requestState was used already, or its call is no longer waiting; the call may have had effects",
                )
            })?;
            return attach(access, binding, parked, &call.params);
        }
        Some(Next::Relay { server, state, record }) => {
            state.iter().for_each(|state| call.params.set("requestState", state.as_str()));
            let underway = waiting.records.lock().remove(&record).map(|(_, underway)| underway);
            call.continuation = Some(Box::new(Continuation { server, underway }));
        }
        Some(next @ (Next::Repeat | Next::Connect { .. })) => {
            if let Next::Connect { server, editions } = next {
                awaited = Some((server, editions));
            }
            let answers = call.params.remove("inputResponses").and_then(|answers| answers.as_object());
            let refused =
                |answer: &Json| answer.member("action").is_some_and(|action| action != "accept".into());
            if answers.is_some_and(|answers| answers.iter().any(|(_, answer)| refused(answer))) {
                return Err(RpcError::new(
                    super::code::DENIED,
                    "The user declined the step that the server requires",
                ));
            }
        }
    }
    call.relay = Some(fresh.clone());
    let call = match awaited {
        None => perform(access.clone(), call).boxed(),
        Some((server, editions)) => connect::resume(access.clone(), call, server, editions).boxed(),
    };
    let work = until_asked(access.clone(), binding, fresh.clone(), call);
    Ok((fresh, work.boxed()))
}

fn attach(
    access: &Arc<Access>,
    binding: Binding,
    Parked { relay, call }: Parked,
    retry: &Object,
) -> Result<(Arc<Relay>, Work), RpcError> {
    if let Some(source) = relay.source() {
        authorize(access, &source.target).map_err(|failure| {
            protocol_error(access, binding.kind, &binding.name, &CallError::at(&source.target, failure))
        })?;
    }
    if let (Some(questions), Some(answers)) = (relay.questions(), retry.object("inputResponses")) {
        for (key, answer) in answers.iter().filter_map(|(key, answer)| Some((key, answer.as_object()?))) {
            if let Some(id) = key.strip_prefix('q').and_then(|id| id.parse().ok()) {
                questions.answer(id, Ok(answer));
            }
        }
    }
    let call = call.map(|joined| joined.unwrap_or_else(|_| Err(RpcError::internal("The call was cut off"))));
    Ok((relay.clone(), until_asked(access.clone(), binding, relay, call.boxed()).boxed()))
}

/// Runs `call` until it ends or its legacy server asks something.
async fn until_asked(access: Arc<Access>, binding: Binding, relay: Arc<Relay>, mut call: Work) -> Outcome {
    loop {
        // The exchange that polls this is woken by the relay when a question comes.
        let asked =
            poll_fn(|_| relay.questions().filter(|open| !open.is_empty()).map_or(Poll::Pending, Poll::Ready));
        let questions = tokio::select! {
            biased;
            outcome = &mut call => return outcome,
            questions = asked => questions,
        };
        let settings = access.tenant.common.settings();
        let mut calls = access.tenant.waiting.calls.lock();
        if calls.len() >= settings.limits.parked_calls || binding.kind.is_completion() {
            questions.refuse_all(&RpcError::internal(if binding.kind.is_completion() {
                "A modern client cannot be asked during a completion"
            } else {
                "Too many calls wait for their clients' answers (`limits.parked_calls`); try again later"
            }));
            continue;
        }
        let mut requests = Object::new();
        for (id, question) in questions.unanswered() {
            let request = Object::new().with("method", question.method).with("params", question.params);
            requests.insert(&format!("q{id}"), request);
        }
        let (id, call) = (random_id(), AbortOnDropHandle::new(tokio::spawn(call)));
        calls.insert(
            id,
            (Instant::now() + settings.limits.question_timeout, Parked { relay: relay.clone(), call }),
        );
        drop(calls);
        return Ok(input_required(
            Object::new().with("inputRequests", requests),
            binding.seal(&access, Next::Attach(id)),
        ));
    }
}

/// Passes on a modern server's `input_required`. Under a shared credential all callers look alike to that server,
/// so its state goes inside one that is bound to this caller.
pub(super) fn wrap_upstream_round(
    access: &Access,
    binding: &Binding,
    relay: Option<&Relay>,
    reply: Reply,
) -> Outcome {
    let Reply { mut result, server, underway, .. } = reply;
    let server = server.ok_or_else(|| RpcError::internal("Only a server can ask for input"))?;
    if let Some(mut requests) = result.object("inputRequests") {
        let mut refusal = None;
        requests.edit_values(|_, request| fit(relay?, request).map_err(|error| refusal = Some(error)).ok());
        refusal.map_or(Ok(()), Err)?;
        result.set("inputRequests", requests);
    }
    let (record, settings) = (random_id(), access.tenant.common.settings());
    let mut records = access.tenant.waiting.records.lock();
    if let Some(underway) = underway.filter(|_| records.len() < settings.limits.parked_calls) {
        records.insert(record, (Instant::now() + settings.limits.question_timeout, underway));
    }
    let state = result.str("requestState").map(String::from);
    Ok(input_required(
        result,
        binding.seal(access, Next::Relay { server: server.id().clone(), state, record }),
    ))
}

/// Turns a legacy server's "visit these pages first" error into the modern form.
pub(super) fn ask_for_visits(
    access: &Access,
    binding: &Binding,
    relay: Option<&Relay>,
    error: &RpcError,
    next: Next,
) -> Outcome {
    let visits =
        error.data.as_ref().and_then(|data| data.member("elicitations")?.as_array()).unwrap_or_default();
    let Some(relay) = relay.filter(|_| !visits.is_empty() && !binding.kind.is_completion()) else {
        return Err(RpcError { code: code::INTERNAL_ERROR, ..error.clone() });
    };
    let mut requests = Object::new();
    for (at, visit) in visits.iter().enumerate() {
        let params = visit.as_object().unwrap_or_default().with("mode", "url");
        let request = Object::new().with("method", "elicitation/create").with("params", params);
        requests.insert(&format!("visit{}", at + 1), fit(relay, &request.into())?);
    }
    Ok(input_required(Object::new().with("inputRequests", requests), binding.seal(access, next)))
}

/// One entry of `inputRequests`, worded for the client.
fn fit(relay: &Relay, request: &Json) -> Result<Json, RpcError> {
    let mut request = request.as_object().unwrap_or_default();
    let mut params = request.object("params").unwrap_or_default();
    relay.fit(&request.str("method").unwrap_or_default(), &mut params, relay.asker()).map_err(|error| {
        let code = if error.data.is_some() { code::MISSING_CLIENT_CAPABILITY } else { code::INTERNAL_ERROR };
        RpcError { code, ..error }
    })?;
    if !params.is_empty() {
        request.set("params", params);
    }
    Ok(request.into())
}

fn input_required(round: Object, state: String) -> Object {
    signed(round.with("resultType", "input_required").with("requestState", state))
}

impl Waiting {
    /// Gives up on the calls whose deadline is before `now`, or on all.
    pub(crate) fn sweep(&self, now: Option<Instant>) {
        let is_due = |deadline: &Instant| now.is_none_or(|now| *deadline <= now);
        let calls: Vec<_> = self.calls.lock().extract_if(|_, (deadline, _)| is_due(deadline)).collect();
        for (_, (_, parked)) in calls {
            let error = RpcError::internal("The client did not come back with an answer");
            parked.relay.questions().iter().for_each(|questions| questions.refuse_all(&error));
        }
        self.records.lock().retain(|_, (deadline, _)| !is_due(deadline));
    }
}
