//! One connection of a server, and the clients who listen to it.

use std::collections::{HashMap, VecDeque};
use std::sync::atomic::{AtomicU32, AtomicU64, Ordering::Relaxed};
use std::sync::{Arc, OnceLock, Weak};
use std::time::{Duration, Instant};

use parking_lot::Mutex;
use tokio::sync::watch;
use toolyard_upstream::{
    Connection, Error, ListKind, Listener, Listing, Observer, Options, Question, Redactor, ServerConfig,
    State, Subscription,
};
use toolyard_wire::{Json, Object};

use super::is_given_up;
use crate::mcp::{ELICITATION_COMPLETE, Session};

/// Many servers never announce a change, so a list this old is fetched again when somebody wants it.
const LISTING_AGE: Duration = Duration::from_secs(30);

/// URL elicitations whose completion one connection waits for. The oldest is forgotten first.
const VISITS_KEPT: usize = 1024;
const LONGEST_VISIT_ID: usize = 1024;

pub(crate) struct Lane {
    pub(crate) connection: Connection,
    pub(crate) config: Arc<ServerConfig>,
    ears: Arc<Ears>,
    pub(super) opened: Instant,
    /// Milliseconds from `opened`, as are the next.
    used: AtomicU64,
    fetched: [AtomicU64; 4],
    /// The [`mark`] of each list as it was first given out; zero until then.
    first_given: [AtomicU64; 4],
}

/// The tenants to wake when a catalogue changes: one, unless the operator shares connections.
pub(crate) type Audience = Arc<Mutex<Vec<watch::Sender<()>>>>;

/// The session on whose behalf a private connection was opened.
pub(crate) struct Opener {
    pub(crate) session: Weak<Session>,
    /// Nobody else uses the connection, so whatever the server says is meant for this session.
    pub(crate) alone: bool,
    /// How questions name the server, if they do.
    pub(crate) asker: Option<Arc<str>>,
}

struct Ears {
    config: Arc<ServerConfig>,
    redactor: OnceLock<Redactor>,
    audience: Audience,
    opener: Option<Opener>,
    /// The connection that speaks for the server, and that is probed when this one fails.
    base: OnceLock<Weak<Lane>>,
    announcements: [AtomicU32; 4],
    subscribers: Mutex<HashMap<u64, Subscriber>>,
    next_subscriber: AtomicU64,
    /// The session that was given each `elicitationId`.
    visits: Mutex<VecDeque<(String, Weak<Session>)>>,
}

struct Subscriber {
    uri: String,
    deliver: Arc<dyn Fn(Object) + Send + Sync>,
    _upstream: Subscription,
}

/// A client's subscription to one resource. It ends when this is dropped, and does not keep the connection.
pub(crate) struct Subscribed {
    lane: Weak<Lane>,
    id: u64,
}

impl Lane {
    pub(super) fn new(
        config: Arc<ServerConfig>,
        mut options: Options,
        audience: Audience,
        opener: Option<Opener>,
    ) -> Arc<Lane> {
        let ears = Arc::new(Ears {
            config: config.clone(),
            redactor: OnceLock::new(),
            audience,
            opener,
            base: OnceLock::new(),
            announcements: Default::default(),
            subscribers: Mutex::default(),
            next_subscriber: AtomicU64::new(0),
            visits: Mutex::default(),
        });
        options.observer = Some(ears.clone());
        let connection = Connection::new(config.clone(), options);
        let (used, fetched, first_given) = Default::default();
        Arc::new(Lane { connection, config, ears, opened: Instant::now(), used, fetched, first_given })
    }

    /// Has `base` probed whenever this connection fails. Nobody may be using it, so it would not notice by itself.
    pub(super) fn warn_on_failure(&self, base: &Arc<Lane>) {
        self.ears.base.get_or_init(|| Arc::downgrade(base));
    }

    fn age(&self) -> u64 {
        self.opened.elapsed().as_millis() as u64
    }

    pub(super) fn touch(&self) {
        self.used.store(self.age(), Relaxed);
    }

    /// How long nobody has needed this, or `None` while somebody does.
    pub(super) fn idle_for(&self) -> Option<Duration> {
        if self.connection.in_flight() > 0 || !self.ears.subscribers.lock().is_empty() {
            self.touch();
            return None;
        }
        Some(Duration::from_millis(self.age().saturating_sub(self.used.load(Relaxed))))
    }

    pub(super) fn sole_session(&self) -> Option<Arc<Session>> {
        self.ears.sole_session()
    }

    /// Whether one session has this connection to itself.
    pub(crate) fn is_exclusive(&self) -> bool {
        self.ears.opener.as_ref().is_some_and(|opener| opener.alone)
    }

    /// `value` without the secrets that this connection knows, or `None` if it holds none.
    pub(crate) fn scrub(&self, value: &Json) -> Option<Json> {
        self.ears.scrub(value)
    }

    pub(super) async fn list(&self, kind: ListKind) -> Result<Arc<Listing>, Error> {
        let (fetched, now) = (&self.fetched[kind.index()], self.age());
        let aged = now.saturating_sub(fetched.load(Relaxed)) > LISTING_AGE.as_millis() as u64;
        let known = self.connection.listed(kind);
        if aged || known.is_none() {
            fetched.store(now, Relaxed);
        }
        let timeless = known.is_some_and(|listing| listing.expires.is_none());
        let listing = if aged && timeless && self.connection.status().state == State::Connected {
            self.connection.refresh(kind).await?
        } else {
            self.connection.list(kind).await?
        };
        let _ = self.first_given[kind.index()].compare_exchange(0, mark(&listing), Relaxed, Relaxed);
        Ok(listing)
    }

    /// Whether this list has been given out, and has since changed or been withdrawn.
    pub(crate) fn is_revised(&self, kind: ListKind) -> bool {
        let first = self.first_given[kind.index()].load(Relaxed);
        first != 0
            && (is_given_up(self) || self.connection.listed(kind).is_some_and(|now| mark(&now) != first))
    }

    /// Notes who is shown a URL elicitation, since its completion comes outside any call.
    pub(crate) fn note_visit(&self, elicitation: &Json, session: Weak<Session>) {
        let id = elicitation.member("elicitationId").and_then(|id| id.as_str().map(String::from));
        let Some(id) = id.filter(|id| id.len() <= LONGEST_VISIT_ID) else { return };
        let mut visits = self.ears.visits.lock();
        if visits.len() >= VISITS_KEPT {
            visits.pop_front();
        }
        visits.push_back((id, session));
    }

    /// How often the server has said that this list changed.
    pub(crate) fn announcements(&self, kind: ListKind) -> u32 {
        self.ears.announcements[kind.index()].load(Relaxed)
    }

    pub(crate) async fn subscribe(
        self: &Arc<Lane>,
        uri: &str,
        deliver: impl Fn(Object) + Send + Sync + 'static,
    ) -> Result<Subscribed, Error> {
        let upstream = self.connection.subscribe(uri).await?;
        let id = self.ears.next_subscriber.fetch_add(1, Relaxed);
        let subscriber = Subscriber { uri: uri.to_owned(), deliver: Arc::new(deliver), _upstream: upstream };
        self.ears.subscribers.lock().insert(id, subscriber);
        Ok(Subscribed { lane: Arc::downgrade(self), id })
    }
}

impl Subscribed {
    pub(crate) fn is_on(&self, lane: &Arc<Lane>) -> bool {
        std::ptr::eq(self.lane.as_ptr(), Arc::as_ptr(lane))
    }
}

impl Drop for Subscribed {
    fn drop(&mut self) {
        if let Some(lane) = self.lane.upgrade() {
            let subscriber = lane.ears.subscribers.lock().remove(&self.id);
            drop(subscriber);
        }
    }
}

impl Ears {
    fn scrub(&self, value: &Json) -> Option<Json> {
        self.redactor.get_or_init(|| Redactor::new(&self.config)).clean_json(value)
    }

    fn sole_session(&self) -> Option<Arc<Session>> {
        self.opener.as_ref().filter(|opener| opener.alone)?.session.upgrade()
    }
}

impl Observer for Ears {
    fn listing_changed(&self, kind: ListKind, announced: bool) {
        self.announcements[kind.index()].fetch_add(announced.into(), Relaxed);
        match self.sole_session() {
            Some(session) => session.watcher().wake(),
            None => self.audience.lock().iter().for_each(|tenant| tenant.send_replace(())),
        }
    }

    fn failed(&self) {
        if let Some(base) = self.base.get().and_then(Weak::upgrade) {
            base.connection.probe();
        }
    }

    fn resource_updated(&self, params: Object) {
        let Some(updated) = params.str("uri") else { return };
        let interested: Vec<_> = (self.subscribers.lock().values())
            .filter(|subscriber| is_within(&updated, &subscriber.uri))
            .map(|subscriber| subscriber.deliver.clone())
            .collect();
        interested.iter().for_each(|deliver| deliver(params.clone()));
    }

    fn log(&self, mut params: Object) {
        if let Some(session) = self.sole_session() {
            params.edit_values(|_, value| self.scrub(value));
            session.watcher().relay().log(params);
        }
    }

    fn elicitation_complete(&self, params: Object) {
        let visitor = params.str("elicitationId").and_then(|completed| {
            let mut visits = self.visits.lock();
            let at = visits.iter().rposition(|(id, _)| *id == completed)?;
            visits.remove(at)?.1.upgrade()
        });
        if let Some(session) = visitor.or_else(|| self.sole_session()) {
            session.watcher().relay().notify(ELICITATION_COMPLETE, params);
        }
    }

    fn question(&self, question: Question) {
        // Servers ask for roots as they start, which the opener's own request brought about.
        let Some(opener) =
            self.opener.as_ref().filter(|opener| opener.alone || question.method == "roots/list")
        else {
            return;
        };
        if let Some(session) = opener.session.upgrade() {
            session.watcher().relay().pass_on(question, opener.asker.as_deref());
        }
    }
}

/// A short digest that is never zero.
fn mark(listing: &Listing) -> u64 {
    listing.digest.first_chunk().map_or(0, |bytes| u64::from_le_bytes(*bytes)) | 1
}

/// Whether `uri` is `subscribed`, or names a part of it.
fn is_within(uri: &str, subscribed: &str) -> bool {
    uri.strip_prefix(subscribed)
        .is_some_and(|rest| rest.is_empty() || subscribed.ends_with('/') || rest.starts_with(['/', '#', '?']))
}
