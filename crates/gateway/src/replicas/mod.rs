//! Several processes on one PostgreSQL: which of them live, and which owns a given piece of live state.
//!
//! A replica lives while it has a lease. Sessions, parked calls, approvals and runs' tokens name the replica that
//! made them, so finding their owner takes no query. Once that replica is gone, or where nothing names one, a row
//! says who holds the thing. A front door asks for the [`Place`] of a request, and passes it on if that is elsewhere.

mod errand;
mod holdings;
mod hop;
mod lease;
mod place;

use std::collections::HashMap;
use std::fmt;
use std::sync::atomic::{AtomicBool, AtomicU64, AtomicUsize, Ordering::Relaxed};
use std::sync::{Arc, OnceLock};
use std::time::Instant;

use arc_swap::ArcSwap;
use serde::{Deserialize, Serialize};
use tokio::sync::watch;
use tokio_util::sync::CancellationToken;
use toolyard_auth::Sealer;
use toolyard_store::Store;
use toolyard_upstream::HttpClient;

pub use errand::ERRAND_PATH;
pub(crate) use errand::Errand;
pub(crate) use holdings::Hold;
pub use hop::{BadPass, HOP_HEADER, SERVED, Undelivered};
pub use place::Need;

use self::holdings::Holdings;

/// This process's view of the others. Until it joins them, as it never does on SQLite, everything is here.
pub struct Replicas {
    store: Store,
    sealer: Sealer,
    id: AtomicU64,
    url: OnceLock<String>,
    peers: ArcSwap<HashMap<ReplicaId, Arc<Peer>>>,
    /// Of the peers that are not leaving.
    active: AtomicUsize,
    /// When the latest reading of the leases began.
    read: tokio::sync::Mutex<Instant>,
    changed: watch::Sender<()>,
    is_leaving: AtomicBool,
    /// Its lease is to say so too.
    has_left: AtomicBool,
    /// The latest renewal failed.
    is_cut_off: AtomicBool,
    /// When the latest renewal that succeeded began.
    renewed: parking_lot::Mutex<Instant>,
    holdings: Holdings,
}

/// Names one process for as long as its lease lasts, and nothing afterwards.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct ReplicaId(u64);

/// Another replica.
pub struct Peer {
    id: ReplicaId,
    url: String,
    client: HttpClient,
    is_leaving: AtomicBool,
    has_lapsed: AtomicBool,
    /// The latest request did not get there.
    is_unreachable: AtomicBool,
    gone: CancellationToken,
    /// What was remembered of its holdings under a lower count is no longer believed.
    doubts: AtomicU64,
}

/// Where a request must be served.
#[derive(Clone)]
pub enum Place {
    Here,
    There(Arc<Peer>),
    /// Its owner is changing, or cannot be looked up. Ask again shortly.
    Unsettled,
}

/// The replica that may hold what was asked for does not answer.
#[derive(Clone, Copy, Debug, thiserror::Error)]
#[error("The replica that holds this does not answer. Try again in a few seconds")]
pub struct Unreachable;

impl ReplicaId {
    fn random() -> ReplicaId {
        ReplicaId(toolyard_auth::random_id() as u64)
    }

    pub fn parse(text: &str) -> Option<ReplicaId> {
        u64::from_str_radix(text, 16).ok().filter(|_| text.len() == 16).map(ReplicaId)
    }
}

impl fmt::Display for ReplicaId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{:016x}", self.0)
    }
}

impl Peer {
    /// Returns once its lease has ended.
    pub async fn gone(&self) {
        self.gone.cancelled().await;
    }

    fn is_active(&self) -> bool {
        !self.is_leaving.load(Relaxed) && !self.gone.is_cancelled()
    }
}

impl Replicas {
    pub(crate) fn new(store: Store) -> Replicas {
        let (url, peers, active, changed, is_leaving, has_left, is_cut_off, holdings) = Default::default();
        let (sealer, id, read) =
            (Sealer::new(&store.sealing_key()), ReplicaId::random().0.into(), Instant::now().into());
        Replicas {
            store,
            sealer,
            id,
            url,
            peers,
            active,
            read,
            changed,
            is_leaving,
            has_left,
            is_cut_off,
            renewed: parking_lot::Mutex::new(Instant::now()),
            holdings,
        }
    }

    /// It changes if the others have given this process up for dead.
    pub fn id(&self) -> ReplicaId {
        ReplicaId(self.id.load(Relaxed))
    }

    /// Whether other processes may serve the same clients.
    pub fn is_shared(&self) -> bool {
        self.url.get().is_some()
    }

    /// This process and the others that are not leaving, as last seen in the database.
    pub fn count(&self) -> usize {
        1 + self.active.load(Relaxed)
    }

    pub(crate) fn is_leaving(&self) -> bool {
        self.is_leaving.load(Relaxed)
    }

    /// Fires when a replica has come, begun to leave or gone, and when this one's id has changed.
    pub fn changes(&self) -> watch::Receiver<()> {
        self.changed.subscribe()
    }

    /// What keeps requests from their owners.
    pub fn problems(&self) -> Vec<String> {
        let peers = self.peers.load();
        let unreachable = peers.values().filter(|peer| peer.is_active() && peer.is_unreachable.load(Relaxed));
        let problem = |peer: &Arc<Peer>| {
            format!(
                "replica {} does not answer at {}; if it is running, correct its --advertise-url",
                peer.id, peer.url
            )
        };
        unreachable.map(problem).collect()
    }

    /// The replica to which this one gives its live state, now that it is leaving. Without the database it can give
    /// nothing away.
    pub fn successor(&self) -> Option<Arc<Peer>> {
        if !self.is_leaving() || self.is_cut_off.load(Relaxed) {
            return None;
        }
        // By a distance, so that replicas which leave one after another do not all choose the same.
        let own = self.id().0;
        self.peers.load().values().filter(|peer| peer.is_active()).min_by_key(|peer| peer.id.0 ^ own).cloned()
    }

    /// Where the things are that this replica made. `None` once it has left or gone.
    pub async fn place_of(&self, maker: ReplicaId) -> Option<Place> {
        if maker == self.id() {
            return self.successor().is_none().then_some(Place::Here);
        }
        self.find(maker).await.filter(|peer| peer.is_active()).map(Place::There)
    }

    /// Stops believing that `peer` owns anything, until the database says so again.
    pub async fn doubt(&self, peer: &Peer) {
        peer.doubts.fetch_add(1, Relaxed);
        self.look_again().await;
    }

    /// It may be leaving. One that is not known may have joined a moment ago.
    pub(crate) async fn find(&self, id: ReplicaId) -> Option<Arc<Peer>> {
        if !self.is_shared() || id == self.id() {
            return None;
        }
        if !self.peers.load().contains_key(&id) {
            self.look_again().await;
        }
        self.peers.load().get(&id).cloned()
    }
}
