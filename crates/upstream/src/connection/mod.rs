//! The handle through which a server is used.

mod admission;
mod catalog;
mod departure;
mod driver;
mod report;
mod subscription;

use std::fmt;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::time::{Duration, Instant, SystemTime};

use tokio::sync::SemaphorePermit;
use toolyard_wire::{LogLevel, Object};

pub use departure::Departure;
pub(crate) use driver::{Core, Shared};
pub use subscription::Subscription;

use crate::session::Role;
use crate::supervisor::{Event, later};
use crate::{Error, ErrorKind, ListKind, Listing, Options, Request, ServerConfig, ServerInfo, State, Status};

/// One supervised process or HTTP session. Clones share it, and dropping the last one closes it.
///
/// Whatever connects must be called within a Tokio runtime.
#[derive(Clone)]
pub struct Connection(Arc<Owner>);

/// Background tasks hold the [`Shared`] itself, so they do not keep the connection open.
struct Owner {
    shared: Arc<Shared>,
    in_flight: AtomicUsize,
}

impl Connection {
    /// Does no I/O and starts no task.
    pub fn new(config: Arc<ServerConfig>, options: Options) -> Connection {
        let shared = Arc::new(Shared::new(config, options));
        Connection(Arc::new(Owner { shared, in_flight: AtomicUsize::new(0) }))
    }

    /// Connects in the background and fetches the tools, unless the server is lazy and they are cached, or it
    /// is cooling down after a failed start.
    pub fn start(&self) {
        let shared = self.shared();
        shared.recall();
        let mut core = shared.lock();
        core.catalog.want(ListKind::Tools);
        shared.handle(core, Event::Start);
    }

    /// Connects if need be. Waits for one attempt at most, and fails at once while the breaker is open or
    /// the next attempt is far off.
    pub async fn ready(&self) -> Result<Arc<ServerInfo>, Error> {
        self.shared().ready(true).await.map(|(_, info)| info)
    }

    /// What the server last said about itself, also in an earlier run if it is lazy.
    pub fn info(&self) -> Option<Arc<ServerInfo>> {
        self.shared().recall();
        self.shared().lock().info.clone()
    }

    /// Sends a request and returns its raw `result`, which may be an `input_required` one.
    ///
    /// Dropping the future cancels the request. It is sent again, once, only where it provably never ran.
    pub async fn request(&self, request: Request<'_>) -> Result<Object, Error> {
        let shared = self.shared();
        let _counted = Counted::new(&self.0.in_flight);
        let timeout = request.timeout.unwrap_or(shared.config.timeout);
        let deadline = later(Instant::now(), timeout);
        let _slot = self.slot(deadline, timeout).await?;
        shared.request(request, Role::Call, deadline).await
    }

    /// Keeps what a request is about to bring out of the server's log, for an hour. The latest 1,024 are kept.
    #[doc(hidden)]
    pub fn conceal(&self, secrets: &Arc<crate::Redactor>) {
        self.shared().log().conceal(secrets);
    }

    /// One of the server's lists, kept until the server announces a change, reconnects or lets it expire.
    ///
    /// A list that the server does not support is empty. A lazy, idle or reconnecting server is listed
    /// from memory; a parked one is not listed.
    pub async fn list(&self, kind: ListKind) -> Result<Arc<Listing>, Error> {
        self.shared().list(kind, false).await
    }

    /// Like [`Connection::list`], but asks the server again.
    pub async fn refresh(&self, kind: ListKind) -> Result<Arc<Listing>, Error> {
        self.shared().list(kind, true).await
    }

    /// The last known list, however stale.
    pub fn listed(&self, kind: ListKind) -> Option<Arc<Listing>> {
        self.shared().lock().catalog.last(kind)
    }

    /// Has updates of a resource sent to the observer, across reconnects, until the result is dropped.
    pub async fn subscribe(&self, uri: &str) -> Result<Subscription, Error> {
        Subscription::open(self.shared(), uri).await
    }

    /// Returns once list changes are being heard, or cannot be. It does not connect: every new session
    /// watches from its start, and its lists are fetched afresh.
    pub async fn watch_lists(&self) {
        let session = {
            let mut core = self.shared().lock();
            core.wishes.watch = true;
            core.session.clone()
        };
        if let Some(session) = session {
            session.watch().await;
        }
    }

    /// Makes a legacy server send log messages of this level and above, now and after a reconnect.
    pub async fn want_logs(&self, level: LogLevel) {
        let session = {
            let mut core = self.shared().lock();
            core.wishes.log_level = Some(core.wishes.log_level.map_or(level, |wanted| wanted.min(level)));
            core.session.clone()
        };
        if let Some(session) = session {
            session.sync_log_level().await;
        }
    }

    /// Tells a connected legacy server that its client's roots have changed.
    pub fn roots_changed(&self) {
        let session = self.shared().lock().session.clone();
        if let Some(session) = session {
            session.roots_changed();
        }
    }

    pub fn status(&self) -> Status {
        let core = self.shared().lock();
        let now = Instant::now();
        let retry_in = core.supervisor.next_retry().map(|at| at.saturating_duration_since(now));
        Status {
            state: core.state,
            since: core.since,
            error: core.error.clone(),
            next_retry: retry_in.map(|wait| SystemTime::now() + wait),
            breaker: core.supervisor.breaker(now),
            pid: core.session.as_ref().and_then(|session| session.pid()),
        }
    }

    /// Calls of [`Connection::request`] that have not returned, waiting ones included.
    #[doc(hidden)]
    pub fn in_flight(&self) -> usize {
        self.0.in_flight.load(Ordering::Relaxed)
    }

    /// Probes a connected server in the background, and reconnects if it fails.
    #[doc(hidden)]
    pub fn probe(&self) {
        self.shared().handle(self.shared().lock(), Event::Suspect);
    }

    /// For the [`Options::predecessors`] of a connection that replaces this one, which is about to be closed.
    #[doc(hidden)]
    pub fn departure(&self) -> Departure {
        Departure::of(self.shared())
    }

    /// Fails what is in flight, forgets past failures and connects again.
    pub fn reconnect(&self) {
        self.shared().handle(self.shared().lock(), Event::Reconnect);
    }

    /// Fails what is in flight, and waits until the session or process has ended.
    pub async fn close(&self) {
        self.shared().handle(self.shared().lock(), Event::Close);
        drop(self.shared().turn.lock().await);
    }

    fn shared(&self) -> &Arc<Shared> {
        &self.0.shared
    }

    async fn slot(&self, deadline: Instant, timeout: Duration) -> Result<Option<SemaphorePermit<'_>>, Error> {
        let shared = self.shared();
        let Some(slots) = &shared.options.slots else { return Ok(None) };
        if let Ok(slot) = slots.try_acquire() {
            return Ok(Some(slot));
        }
        let wait = async {
            // Sibling connections may hold every slot, so closing this one frees none.
            let closed = shared.until(|core| (core.state == State::Closed).then_some(()));
            tokio::select! {
                slot = slots.acquire() => slot.map(Some).map_err(|_| Error::closed()),
                () = closed => Err(Error::closed()),
                () = tokio::time::sleep_until(deadline.into()) => {
                    let message = format!(
                        "the request timed out after {timeout:?} in the queue for the server, and was not sent"
                    );
                    Err(Error::new(ErrorKind::Timeout, message).with_remedy("raise `max_concurrent_requests`"))
                }
            }
        };
        Box::pin(wait).await
    }
}

impl fmt::Debug for Connection {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Connection").field(&self.shared().options.name).finish()
    }
}

impl Drop for Owner {
    fn drop(&mut self) {
        self.shared.handle(self.shared.lock(), Event::Close);
    }
}

struct Counted<'a>(&'a AtomicUsize);

impl<'a> Counted<'a> {
    fn new(count: &'a AtomicUsize) -> Counted<'a> {
        count.fetch_add(1, Ordering::Relaxed);
        Counted(count)
    }
}

impl Drop for Counted<'_> {
    fn drop(&mut self) {
        self.0.fetch_sub(1, Ordering::Relaxed);
    }
}
