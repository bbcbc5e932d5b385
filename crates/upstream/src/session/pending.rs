//! One request, from its place in the table to its reply, timeout or cancellation.

use std::pin::{Pin, pin};
use std::sync::Arc;
use std::time::{Duration, Instant};

use bytes::Bytes;
use futures_util::future::BoxFuture;
use tokio::sync::oneshot;
use tokio::time::Sleep;
use toolyard_wire::{self as wire, Era, Kind, Object, code, meta};

use super::calls::{Call, Pause, Role};
use super::handshake::{CLIENT_INFO, Terms};
use super::refusal::mentions_expiry;
use super::{Link, Session, sse, streamable};
use crate::connection::Core;
use crate::supervisor::{Event, Outcome, Pass, later};
use crate::{Error, ErrorKind, Request};

/// Dropping it takes the request out of the table, cancels it if need be, and tells the supervisor.
pub(crate) struct Pending {
    session: Arc<Session>,
    id: u64,
    role: Role,
    reply: oneshot::Receiver<Result<Object, Error>>,
    pass: Option<Pass>,
    outcome: Outcome,
    /// The server has replied, or never got the request.
    over: bool,
}

impl Pending {
    pub(crate) fn enter(
        core: &mut Core,
        session: Arc<Session>,
        request: &Request<'_>,
        role: Role,
        pass: Option<Pass>,
    ) -> Pending {
        let (sender, reply) = oneshot::channel();
        let id = core.calls.add(Call {
            epoch: session.epoch,
            role,
            client: request.client,
            listener: request.listener.clone(),
            wants_progress: request.progress,
            written: !matches!(session.link, Link::Stdio(_)),
            independent: session.has_independent_calls(),
            reply: Some(sender),
            acknowledged: None,
            pause: Pause::default(),
        });
        Pending { session, id, role, reply, pass, outcome: Outcome::Inconclusive, over: false }
    }

    /// Enters a request of our own, which the supervisor does not count.
    pub(super) fn upkeep(
        session: &Arc<Session>,
        request: &Request<'_>,
        role: Role,
    ) -> Result<Pending, Error> {
        let mut core = session.shared.lock();
        if session.has_ended() {
            return Err(Error::new(ErrorKind::Lost, "the session has ended"));
        }
        Ok(Pending::enter(&mut core, session.clone(), request, role, None))
    }

    pub(super) fn acknowledgement(&self) -> oneshot::Receiver<Object> {
        let (sender, receiver) = oneshot::channel();
        if let Some(call) = self.session.shared.lock().calls.get(self.session.epoch, self.id) {
            call.acknowledged = Some(sender);
        }
        receiver
    }

    /// Sends the request, and waits until `alarm`, which is put off while the server waits for an answer.
    pub(crate) async fn run(
        mut self,
        request: &mut Request<'_>,
        alarm: Pin<&mut Sleep>,
    ) -> Result<Object, Error> {
        // This stands if the caller drops the future.
        self.outcome = Outcome::Abandoned { due: alarm.deadline().into_std() };
        let outcome = self.exchange(request, alarm).await;
        self.outcome = outcome.as_ref().map_or_else(Error::outcome, |_| Outcome::Answered);
        self.over = match &outcome {
            Ok(_) => true,
            Err(error) => error.kind() == ErrorKind::Rpc || !error.may_have_run(),
        };
        if let Err(error) = &outcome
            && let revealed = self.reveals_expiry(request.method, error)
            && (revealed || self.hints_at_expiry(request.method, error))
        {
            let session = self.session.clone();
            drop(self);
            let refusal = error.http_status().filter(|status| (400..500).contains(status));
            let names_it = revealed
                && refusal.is_none()
                && error.rpc().is_some_and(|rpc| rpc.message.to_ascii_lowercase().contains("session"));
            let ping_fault = if names_it { None } else { session.clone().ping_fault().await };
            if names_it || ping_fault.is_some() {
                let lost = Error::new(ErrorKind::Unavailable, "the server seems to have lost the session");
                session.expire(lost.clone());
                // A status that turns a ping away too came from no tool, so the request never ran.
                if let Some(status) =
                    refusal.filter(|_| ping_fault.is_some_and(|fault| fault.http_status() == refusal))
                {
                    return Err(lost.with_status(status).resendable(true));
                }
            }
        }
        outcome
    }

    async fn exchange(
        &mut self,
        request: &mut Request<'_>,
        mut alarm: Pin<&mut Sleep>,
    ) -> Result<Object, Error> {
        let (session, id) = (&self.session, self.id);
        let terms = session.terms.load();
        let (body, headers) = match session.link {
            Link::Rest(_) => Default::default(),
            Link::Stdio(_) => (encode(request, id, &terms), http::HeaderMap::new()),
            _ => (encode(request, id, &terms), terms.headers_for(request)),
        };
        drop(terms);
        let (request, is_probe) = (&*request, self.role == Role::Greeting);
        let mut delivery = pin!(async {
            let replied = match &session.link {
                Link::Stdio(pipe) => {
                    pipe.send_request(id, body).await;
                    Ok(None)
                }
                Link::Streamable(endpoint) => {
                    streamable::exchange(session, endpoint, id, headers, body).await
                }
                Link::Sse(endpoint) => {
                    Box::pin(sse::post(session, endpoint, headers, body)).await.map(|()| None)
                }
                Link::Rest(rest) => Box::pin(rest.exchange(session, request, is_probe)).await.map(Some),
            };
            match replied? {
                Some(result) => Ok::<_, Error>(result),
                None => std::future::pending().await,
            }
        });
        loop {
            tokio::select! {
                biased;
                outcome = &mut delivery => return match outcome {
                    // Where we ended the session ourselves, the call has been told why.
                    Err(error) if error.kind() == ErrorKind::Lost => self.reply.try_recv().unwrap_or(Err(error)),
                    outcome => outcome,
                },
                outcome = &mut self.reply => return outcome.unwrap_or_else(|_| Err(Error::closed().ran(true))),
                () = &mut alarm => {}
            }
            let pause = session
                .shared
                .lock()
                .calls
                .get(session.epoch, id)
                .map(|call| call.pause.take(Instant::now()));
            let pause = pause.unwrap_or_default();
            if pause.is_zero() {
                let (method, limit) =
                    (request.method, request.timeout.unwrap_or(session.shared.config.timeout));
                let message = format!("{method} timed out: the server did not answer within {limit:?}");
                return Err(Error::new(ErrorKind::Timeout, message).with_remedy("raise `timeout`").ran(true));
            }
            let deadline = alarm.deadline() + pause;
            alarm.as_mut().reset(deadline);
        }
    }

    /// A refusal that bears the request's id may be the tool's own, or be about the session. A ping tells which.
    fn hints_at_expiry(&self, method: &str, error: &Error) -> bool {
        let fits = match error.http_status() {
            Some(400 | 404) => error.rpc().is_some_and(|rpc| rpc.code != code::METHOD_NOT_FOUND),
            Some(401) => error.to_string().to_ascii_lowercase().contains("session"),
            _ => false,
        };
        fits && (self.role == Role::Call || method == "tools/list") && self.session.terms.load().has_session()
    }

    /// Some servers answer a session that they have forgotten with status 200 and an error. The request may
    /// have run, so it is not sent again, but the next one gets a new session.
    fn reveals_expiry(&self, method: &str, error: &Error) -> bool {
        let Some(rpc) = error.rpc().filter(|_| self.session.terms.load().has_session()) else { return false };
        // On other requests of ours the bare code means "not supported".
        let telling = self.role == Role::Call || method == "tools/list";
        match rpc.code {
            code::INVALID_REQUEST if telling => true,
            // A tool that has sessions of its own fails with these.
            code::INVALID_PARAMS | code::INTERNAL_ERROR if self.role == Role::Call => false,
            _ => mentions_expiry(&rpc.message),
        }
    }
}

impl Drop for Pending {
    fn drop(&mut self) {
        let (session, shared) = (&self.session, &self.session.shared);
        let mut core = shared.lock();
        let call = core.calls.remove(self.id);
        let running = call.as_ref().filter(|call| call.written && !self.over);
        if let Some(call) = running.filter(|call| call.role == Role::Call) {
            core.calls.abandon(call, later(Instant::now(), shared.config.timeout));
        }
        let outcome = match self.outcome {
            Outcome::Abandoned { .. } if running.is_none() => Outcome::Inconclusive,
            outcome => outcome,
        };
        match self.pass {
            Some(pass) => shared.report(core, session.epoch, Event::Finished(pass, outcome)),
            None => drop(core),
        }
        let unanswered = running.is_some_and(|call| call.reply.is_some() && call.role != Role::Greeting);
        // A modern HTTP server learns of it from the closed response.
        if unanswered && !(session.era() == Era::Modern && session.has_independent_calls()) {
            let reason =
                if self.outcome == Outcome::TimedOut { "timed out" } else { "the caller stopped waiting" };
            let params = Object::new().with("requestId", self.id).with("reason", reason);
            session.notify("notifications/cancelled", params);
        }
    }
}

impl Session {
    /// Tools fail with the code that some servers give a forgotten session, and a session that is renewed for
    /// nothing loses its state.
    fn ping_fault(self: Arc<Self>) -> BoxFuture<'static, Option<Error>> {
        const WAIT: Duration = Duration::from_secs(5);
        Box::pin(async move {
            let answer = self.ask(Role::Upkeep, "ping", Object::new(), WAIT).await;
            answer.err().filter(|error| error.rpc().is_none_or(|rpc| rpc.code != code::METHOD_NOT_FOUND))
        })
    }

    /// Makes a request of our own on this very session.
    pub(super) async fn ask(
        self: &Arc<Self>,
        role: Role,
        method: &'static str,
        params: Object,
        limit: Duration,
    ) -> Result<Object, Error> {
        let mut request = Request::new(method, params);
        request.capabilities = self.shared.options.capabilities;
        let pending = Pending::upkeep(self, &request, role)?;
        let alarm = pin!(tokio::time::sleep_until(later(Instant::now(), limit).into()));
        Box::pin(pending.run(&mut request, alarm)).await
    }
}

fn encode(request: &mut Request<'_>, id: u64, terms: &Terms) -> Bytes {
    let id = wire::RequestId::from(id);
    let modern = terms.revision.era() == Era::Modern;
    let mut params = std::mem::take(&mut request.params);
    if modern || request.progress || params.get("_meta").is_some_and(|meta| meta.kind() == Kind::Object) {
        meta::edit(&mut params, |meta| {
            // A caller's own token could equal the id of somebody else's request.
            if request.progress {
                meta.set(meta::PROGRESS_TOKEN, id.as_json().clone());
            } else {
                meta.remove(meta::PROGRESS_TOKEN);
            }
            meta.remove_all(&meta::PER_HOP);
            if modern {
                meta.set(meta::PROTOCOL_VERSION, terms.version.clone());
                meta.set(meta::CLIENT_INFO, CLIENT_INFO.clone());
                let capabilities = request.capabilities.without(wire::ClientCapabilities::ROOTS_LIST_CHANGED);
                meta.set(meta::CLIENT_CAPABILITIES, capabilities.to_json());
                if let Some(level) = request.log_level {
                    meta.set(meta::LOG_LEVEL, level.as_str());
                }
            }
        });
    }
    let message = wire::Request { id, method: request.method.into(), params };
    let body = message.encode();
    request.params = message.params;
    body
}
