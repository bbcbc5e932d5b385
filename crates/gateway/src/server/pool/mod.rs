//! All connections of one server: opening them, and letting them go.

mod choice;

use std::collections::HashMap;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::sync::{Arc, OnceLock, Weak};
use std::time::{Duration, Instant};

use futures_util::future::join_all;
use parking_lot::Mutex;
use tokio::sync::{Semaphore, watch};
use toolyard_config::Isolation;
use toolyard_upstream::{Departure, Host, Options, Protocol, SchemaCache, ServerConfig, Transport};
use toolyard_wire::ClientCapabilities as Capabilities;

use super::Trouble;
use super::lane::{Audience, Lane, Opener};
use super::lists::Pace;
use super::share::{Membership, Terms};
use crate::access::Identity;
use crate::{Access, Tenant};

/// Connections to one server. Past it, the one that has been idle longest makes room.
const MOST_LANES: usize = 10_000;

/// What a connection for several clients declares. Roots are one client's, so they are left out.
const SHARED: Capabilities = Capabilities::SAMPLING
    .with(Capabilities::SAMPLING_TOOLS)
    .with(Capabilities::ELICITATION_FORM)
    .with(Capabilities::ELICITATION_URL)
    .with(Capabilities::APPS);

/// Everything that a pool depends on. A server whose edit leaves this equal keeps its connections.
#[derive(Clone, PartialEq, Eq, Hash)]
pub(crate) struct PoolSpec {
    pub(crate) name: Arc<str>,
    pub(crate) registered: Arc<ServerConfig>,
    /// How a caller who brings no credential connects; `None` if each must bring one.
    pub(crate) base: Option<Arc<ServerConfig>>,
    pub(crate) isolation: Option<Isolation>,
    /// What the operator does not let this server ask of clients.
    pub(crate) withheld: Capabilities,
    /// Its common connection may be another tenant's too.
    pub(crate) shareable: bool,
}

impl PoolSpec {
    fn is_process(&self) -> bool {
        matches!(self.registered.transport, Transport::Stdio(_))
    }

    /// The settings of the connection that needs no caller. A server whose connections are all private has none.
    fn common(&self) -> Option<&Arc<ServerConfig>> {
        let private = matches!(self.isolation, Some(Isolation::PerKey | Isolation::PerClient));
        self.base.as_ref().filter(|_| !private)
    }
}

pub(crate) struct Pool {
    pub(crate) spec: PoolSpec,
    pub(super) host: Host,
    pub(crate) created: Instant,
    schema_cache: Option<Arc<dyn SchemaCache>>,
    slots: Option<Arc<Semaphore>>,
    /// The processes of the pools that this one replaces.
    predecessors: Vec<Departure>,
    audience: Audience,
    /// The shared connection under the server's own credential, kept out of the map since most calls use it.
    base: OnceLock<Arc<Lane>>,
    /// Stands in for `base` under `share_connections`.
    share: Option<Membership>,
    lanes: Mutex<Lanes>,
    /// The server issues session ids.
    stateful: AtomicBool,
    /// It has answered on a connection for everyone, and on one for modern callers.
    met: [AtomicBool; 2],
    pub(crate) pace: Pace,
    alive: watch::Sender<()>,
}

#[derive(Default)]
struct Lanes {
    open: HashMap<LaneKey, Arc<Lane>>,
    /// Until then, modern callers use the same connections as legacy ones.
    skip_modern_until: Option<Instant>,
}

#[derive(Clone, PartialEq, Eq, Hash)]
pub(crate) struct LaneKey {
    /// Set where the caller's credential or headers make the connection its own.
    config: Option<Arc<ServerConfig>>,
    holder: Holder,
}

#[derive(Clone, PartialEq, Eq, Hash)]
enum Holder {
    Everyone,
    /// Modern HTTP has no sessions, so there is nothing to isolate.
    ModernCallers,
    Key(Identity),
    Client(Identity, Option<u128>, Capabilities),
}

/// A caller, with the settings under which it reaches this server.
pub(crate) struct Want<'a> {
    pub(crate) access: &'a Access,
    pub(crate) config: Arc<ServerConfig>,
    pub(crate) asker: Option<&'a Arc<str>>,
    /// What its client can answer, or the gateway for it.
    pub(crate) capabilities: Capabilities,
}

impl LaneKey {
    const BASE: LaneKey = LaneKey { config: None, holder: Holder::Everyone };

    fn is_base(&self) -> bool {
        self.config.is_none() && matches!(self.holder, Holder::Everyone)
    }
}

impl Pool {
    pub(crate) fn new(spec: PoolSpec, tenant: &Tenant) -> Arc<Pool> {
        let permits = spec.registered.max_concurrent_requests.map(|n| n.get().min(Semaphore::MAX_PERMITS));
        let share = spec.common().filter(|_| spec.shareable).and_then(|config| {
            let capabilities = SHARED.without(spec.withheld);
            let terms = Terms { name: spec.name.clone(), config: config.clone(), capabilities };
            tenant.common.shares.join(tenant, terms)
        });
        let pool = Arc::new(Pool {
            slots: permits.map(|permits| Arc::new(Semaphore::new(permits))),
            predecessors: predecessors(&spec, tenant),
            spec,
            host: tenant.host.clone(),
            created: Instant::now(),
            schema_cache: tenant.schema_cache.clone(),
            audience: Arc::new(Mutex::new(vec![tenant.changed.clone()])),
            share,
            base: OnceLock::new(),
            lanes: Mutex::default(),
            stateful: AtomicBool::new(false),
            met: Default::default(),
            pace: Pace::default(),
            alive: watch::Sender::default(),
        });
        tenant.pools.lock().push(Arc::downgrade(&pool));
        pool
    }

    pub(crate) fn stderr(&self) -> Vec<String> {
        let shared = self.share.iter().flat_map(Membership::stderr);
        self.host.log(&self.spec.name).tail().into_iter().chain(shared).collect()
    }

    /// Wakes when the pool is dropped.
    pub(crate) fn on_drop(&self) -> watch::Receiver<()> {
        self.alive.subscribe()
    }

    pub(crate) fn wake_audience(&self) {
        self.audience.lock().iter().for_each(|tenant| tenant.send_replace(()));
    }

    /// The connection that needs no caller. A server whose connections are all private has none.
    pub(crate) fn base(&self) -> Option<Arc<Lane>> {
        let config = self.spec.common()?;
        let open = || Lane::new(config.clone(), self.options(SHARED), self.audience.clone(), None);
        Some(self.share.as_ref().map_or_else(|| self.base.get_or_init(open).clone(), Membership::lane))
    }

    fn base_so_far(&self) -> Option<Arc<Lane>> {
        self.share.as_ref().map(Membership::lane).or_else(|| self.base.get().cloned())
    }

    /// The connections so far, the base first. `true` marks those under the server's own credential.
    pub(crate) fn lanes(&self) -> Vec<(Arc<Lane>, bool)> {
        let base = self.base_so_far().map(|lane| (lane, true));
        let lanes = self.lanes.lock();
        base.into_iter()
            .chain(lanes.open.iter().map(|(key, lane)| (lane.clone(), key.config.is_none())))
            .collect()
    }

    pub(crate) fn get(&self, key: &LaneKey) -> Option<Arc<Lane>> {
        if key.is_base() { self.base() } else { self.lanes.lock().open.get(key).cloned() }
    }

    fn lane(&self, key: &LaneKey, want: &Want<'_>) -> Result<Arc<Lane>, Trouble> {
        if let Some(base) = key.is_base().then(|| self.base()).flatten() {
            return Ok(base);
        }
        let mut lanes = self.lanes.lock();
        if let Some(lane) = lanes.open.get(key) {
            lane.touch();
            return Ok(lane.clone());
        }
        if lanes.open.len() >= MOST_LANES {
            let idle = lanes.open.iter().filter_map(|(key, lane)| Some((lane.idle_for()?, key)));
            let longest = idle.max_by_key(|(idle, _)| *idle).ok_or(Trouble::Crowded)?.1.clone();
            lanes.open.remove(&longest);
        }
        let lane = self.open(key, want);
        lanes.open.insert(key.clone(), lane.clone());
        Ok(lane)
    }

    fn open(&self, key: &LaneKey, want: &Want<'_>) -> Arc<Lane> {
        let client = &want.access.client;
        let all_but_roots =
            client.capabilities.without(Capabilities::ROOTS.with(Capabilities::ROOTS_LIST_CHANGED));
        let mut options = self.options(match key.holder {
            Holder::Everyone | Holder::ModernCallers => SHARED,
            Holder::Key(_) => SHARED.with(client.capabilities.without(all_but_roots)),
            Holder::Client(..) => want.capabilities,
        });
        options.exclusive = matches!(key.holder, Holder::Client(..));
        if key.holder == Holder::ModernCallers {
            options.protocol = Some(Protocol::Modern);
        }
        let private = matches!(key.holder, Holder::Key(_) | Holder::Client(..));
        let opener = client.legacy_session().filter(|_| private).map(|session| Opener {
            session: Arc::downgrade(session),
            alone: options.exclusive,
            asker: want.asker.cloned(),
        });
        let lane = Lane::new(want.config.clone(), options, self.audience.clone(), opener);
        if let Some(base) = self.base_so_far().filter(|_| key.config.is_none() && !self.spec.is_process()) {
            lane.warn_on_failure(&base);
        }
        if let Some(session) = client.legacy_session().filter(|_| private) {
            session.note_private(&lane);
        }
        lane
    }

    fn options(&self, capabilities: Capabilities) -> Options {
        let mut options = Options::new(self.spec.name.clone());
        options.host = self.host.clone();
        options.capabilities = capabilities.without(self.spec.withheld);
        options.schema_cache = self.schema_cache.clone();
        options.slots = self.slots.clone();
        options.predecessors = self.predecessors.iter().filter(|old| !old.is_past()).cloned().collect();
        options
    }

    /// Lets go of private connections that have been idle for `limit`, or whose session has ended.
    pub(crate) fn sweep(&self, limit: Duration) {
        let is_process = self.spec.is_process();
        let expired = |key: &LaneKey, lane: &mut Arc<Lane>| {
            let idle = lane.idle_for().is_some_and(|idle| idle >= limit);
            match (&key.holder, lane.sole_session()) {
                (Holder::Key(identity) | Holder::Client(identity, ..), _) if identity.is_over() => true,
                (Holder::Client(_, Some(_), _), None) => true,
                // An HTTP session costs nothing here and holds the client's state, so it lasts as long as theirs.
                (_, Some(session)) => session.has_ended() || (idle && is_process && !session.is_listening()),
                // Changes are heard through it for as long as the server is registered.
                (Holder::ModernCallers, _) if key.config.is_none() => false,
                _ => idle,
            }
        };
        let released: Vec<_> = self.lanes.lock().open.extract_if(expired).collect();
        drop(released);
    }

    pub(super) fn release(&self, edition: &str) {
        let is_under_it = |_: &LaneKey, lane: &mut Arc<Lane>| {
            lane.config.account.as_ref().is_some_and(|all| all.contains(edition))
        };
        let released: Vec<_> = self.lanes.lock().open.extract_if(is_under_it).collect();
        drop(released);
    }

    /// Starts afresh, forgetting what was learnt about the server.
    pub(crate) fn reconnect(&self) {
        self.lanes.lock().skip_modern_until = None;
        self.pace.stalled.iter().for_each(|stalled| stalled.store(false, Relaxed));
        self.own_lanes().iter().for_each(|lane| lane.connection.reconnect());
        self.share.iter().filter(|share| share.has_company()).for_each(|share| share.renew(Instant::now()));
    }

    /// Restarts the connection that other tenants may use, if it is older than `asked`.
    pub(crate) fn renew_share(&self, asked: Instant) {
        self.share.iter().for_each(|share| share.renew(asked));
    }

    /// The connections that no other tenant uses.
    fn own_lanes(&self) -> Vec<Arc<Lane>> {
        let shared = self.share.as_ref().is_some_and(Membership::has_company);
        let base = self.base_so_far().filter(|_| !shared);
        self.lanes.lock().open.values().cloned().chain(base).collect()
    }

    /// Ends every connection now. One that is shared ends with its last member, unless `even_shared`.
    pub(crate) async fn close(&self, even_shared: bool) {
        let base = if even_shared { self.base_so_far() } else { self.base.get().cloned() };
        let lanes: Vec<_> = self.lanes.lock().open.values().cloned().chain(base).collect();
        join_all(lanes.iter().map(|lane| lane.connection.close())).await;
    }
}

/// The idle processes of this server's earlier pools. A pool with a call in flight may stay for long, so nobody
/// waits for it.
fn predecessors(spec: &PoolSpec, tenant: &Tenant) -> Vec<Departure> {
    if !spec.is_process() {
        return Vec::new();
    }
    let pools: Vec<_> = tenant.pools.lock().iter().filter_map(Weak::upgrade).collect();
    let mut leaving = Vec::new();
    for pool in pools.iter().filter(|pool| pool.spec.name == spec.name && pool.spec.is_process()) {
        leaving.extend(pool.predecessors.iter().filter(|old| !old.is_past()).cloned());
        let lanes = pool.own_lanes();
        if lanes.iter().all(|lane| lane.connection.in_flight() == 0) {
            leaving.extend(lanes.iter().map(|lane| lane.connection.departure()));
        }
    }
    leaving
}
