//! One attempt to connect, and the process or HTTP session that comes of it.

mod calls;
mod handshake;
mod http;
mod inbound;
mod lines;
mod listen;
mod openapi;
mod pending;
mod pretty;
mod question;
mod refusal;
mod sse;
mod stdio;
mod streamable;
mod upkeep;

use std::convert::Infallible;
use std::sync::Arc;
use std::time::{Duration, Instant};

use arc_swap::ArcSwap;
use bytes::Bytes;
use tokio_util::sync::CancellationToken;
use toolyard_wire::{Era, Notification, Object};

pub(crate) use calls::{Calls, Role};
pub(crate) use pending::Pending;
pub use question::Question;
pub(crate) use upkeep::Wishes;

use crate::connection::Shared;
use crate::supervisor::{Event, later};
use crate::{Error, ErrorKind, Transport};
pub use handshake::CLIENT_INFO;
use handshake::Terms;

/// How long a new session is held back for its streams and subscriptions. They go on opening afterwards.
const RESTORE_WAIT: Duration = Duration::from_secs(2);

#[derive(Clone)]
pub(crate) struct Attempt {
    pub(crate) shared: Arc<Shared>,
    pub(crate) epoch: u64,
    pub(crate) stop: CancellationToken,
}

/// What one attempt found out, to spare the next a detour.
#[derive(Clone, Copy, Default)]
pub(crate) struct Learned {
    passed_preflight: bool,
    old_sse: bool,
    /// A REST API has failed a probe, and passed none since.
    api_is_down: bool,
}

pub(crate) struct Session {
    shared: Arc<Shared>,
    pub(crate) epoch: u64,
    stop: CancellationToken,
    link: Link,
    terms: ArcSwap<Terms>,
    upkeep: upkeep::Upkeep,
}

enum Link {
    Stdio(stdio::Pipe),
    Streamable(http::Endpoint),
    Sse(http::Endpoint),
    Rest(openapi::Rest),
}

impl Attempt {
    pub(crate) async fn run(self) {
        let Some(_turn) = self.stop.run_until_cancelled(self.shared.turn.lock()).await else { return };
        for predecessor in &self.shared.options.predecessors {
            let Some(()) = self.stop.run_until_cancelled(Box::pin(predecessor.wait())).await else { return };
        }
        match &self.shared.config.transport {
            Transport::Stdio(config) => Box::pin(stdio::run(&self, config)).await,
            Transport::Http(config) => match &config.openapi {
                Some(settings) => Box::pin(self.live(openapi::connect(&self, config, settings))).await,
                None => Box::pin(http::run(&self, config)).await,
            },
        }
    }

    fn session(&self, link: Link) -> Arc<Session> {
        Arc::new(Session {
            shared: self.shared.clone(),
            epoch: self.epoch,
            stop: self.stop.clone(),
            link,
            terms: ArcSwap::from_pointee(Terms::opening()),
            upkeep: upkeep::Upkeep::default(),
        })
    }

    fn deadline(&self) -> Instant {
        later(Instant::now(), self.shared.config.connect_timeout)
    }

    /// Runs `life` until it fails, which is reported, or until the attempt is stopped.
    async fn live(&self, life: impl Future<Output = Result<Infallible, Error>>) {
        if let Some(Err(error)) = self.stop.run_until_cancelled(life).await {
            self.fail(error);
        }
    }

    fn fail(&self, error: Error) {
        let event = Event::Ended(error.fault());
        self.shared.ended(self.epoch, error, event);
    }
}

/// Gives one step of connecting until `deadline`.
async fn in_time<T>(
    shared: &Shared,
    deadline: Instant,
    step: impl Future<Output = Result<T, Error>>,
) -> Result<T, Error> {
    tokio::time::timeout_at(deadline.into(), step).await.unwrap_or_else(|_| {
        let limit = shared.config.connect_timeout;
        let message =
            format!("the server did not finish the handshake within the connect timeout of {limit:?}");
        Err(Error::new(ErrorKind::Timeout, message).with_remedy("see its log, or raise `connect_timeout`"))
    })
}

impl Session {
    /// Shakes hands and puts the session into service. Returns only if that fails.
    async fn serve(self: &Arc<Self>, deadline: Instant) -> Result<Infallible, Error> {
        let info = in_time(&self.shared, deadline, self.shake_hands()).await?;
        let _ = tokio::time::timeout(RESTORE_WAIT, self.background(self.clone().restore())).await;
        self.shared.connected(self.clone(), info);
        // Wishes made during the first pass found no session to go to.
        self.background(self.clone().restore());
        std::future::pending().await
    }

    /// Spawns a task that ends with the session.
    fn background(&self, task: impl Future<Output = ()> + Send + 'static) -> tokio::task::JoinHandle<()> {
        let task = self.stop.clone().run_until_cancelled_owned(Box::pin(task));
        self.shared.spawn(async move { task.await.unwrap_or_default() })
    }

    pub(crate) fn pid(&self) -> Option<u32> {
        match &self.link {
            Link::Stdio(pipe) => Some(pipe.pid),
            Link::Streamable(_) | Link::Sse(_) | Link::Rest(_) => None,
        }
    }

    pub(crate) fn has_ended(&self) -> bool {
        self.stop.is_cancelled()
    }

    /// Whether each reply comes on an HTTP exchange of its own, which outlives the session.
    pub(crate) fn has_independent_calls(&self) -> bool {
        matches!(self.link, Link::Streamable(_) | Link::Rest(_))
    }

    fn era(&self) -> Era {
        self.terms.load().revision.era()
    }

    /// Sends a notification or an answer without waiting. Where too many are stuck, it is dropped.
    fn send(self: &Arc<Self>, message: Bytes) {
        match &self.link {
            Link::Stdio(pipe) => pipe.send_notice(message),
            Link::Streamable(endpoint) | Link::Sse(endpoint) => endpoint.send_notice(self, message),
            Link::Rest(_) => {}
        }
    }

    fn notify(self: &Arc<Self>, method: &str, params: Object) {
        self.send(Notification::new(method, params).encode());
    }

    fn report(&self, event: Event) {
        self.shared.report(self.shared.lock(), self.epoch, event);
    }

    /// Has the session replaced, because the server no longer knows it.
    fn expire(&self, why: Error) {
        self.upkeep.mark_expired();
        if self.shared.lock().is_connected(self.epoch) {
            self.shared.ended(self.epoch, why, Event::Expired);
        }
    }
}
