//! Live state that is known by a name: claiming it, and remembering who has. A name begins with its tenant.

use std::collections::HashMap;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::{Duration, Instant};

use parking_lot::Mutex;
use tokio::time::timeout;

use super::lease::DATABASE_WAIT;
use super::{Errand, Peer, Place, ReplicaId, Replicas};

/// Of one tenant in this replica, so that no tenant can use up another's room.
const MOST_OWN: usize = 50_000;
const MOST_REMEMBERED: usize = 100_000;
/// How long the place of another's holding is kept after its last use.
const MEMORY: Duration = Duration::from_secs(3600);
const RELEASED_AT_ONCE: usize = 500;

#[derive(Default)]
pub(super) struct Holdings(Mutex<Table>);

#[derive(Default)]
struct Table {
    /// By tenant.
    own: HashMap<String, HashMap<String, Own>>,
    others: HashMap<String, Other>,
}

struct Own {
    used: Instant,
    hold: Hold,
    /// False if it was taken while the database was away.
    is_stored: bool,
}

struct Other {
    used: Instant,
    peer: Arc<Peer>,
    doubts: u64,
}

/// Keeps a name held, however long nobody asks for it.
#[derive(Clone, Default)]
pub(crate) struct Hold(Arc<()>);

fn tenant_of(name: &str) -> &str {
    name.split_once(' ').map_or(name, |(tenant, _)| tenant)
}

impl Table {
    fn own(&mut self, name: &str) -> Option<&mut Own> {
        self.own.get_mut(tenant_of(name))?.get_mut(name)
    }
}

impl Holdings {
    pub(super) fn clear(&self) {
        *self.0.lock() = Table::default();
    }

    pub(super) fn has(&self, name: &str) -> bool {
        self.0.lock().own(name).is_some()
    }

    pub(super) fn keep(&self, name: &str) -> Option<Hold> {
        self.0.lock().own(name).map(|own| own.hold.clone())
    }

    /// Returns false if the tenant has no room for it.
    pub(super) fn take(&self, name: &str, is_stored: bool) -> bool {
        let mut table = self.0.lock();
        table.others.remove(name);
        let own = table.own.entry(tenant_of(name).to_owned()).or_default();
        let hold = own.remove(name).map(|own| own.hold).unwrap_or_default();
        let has_room = own.len() < MOST_OWN;
        if has_room {
            own.insert(name.to_owned(), Own { used: Instant::now(), hold, is_stored });
        }
        has_room
    }
}

impl Replicas {
    /// Where `name` was last found, unless that is in doubt. It makes no query.
    pub fn recall(&self, name: &str) -> Option<Place> {
        let (is_cut_off, stays) = (self.is_cut_off.load(Relaxed), self.successor().is_none());
        let mut table = self.holdings.0.lock();
        if let Some(own) = table.own(name).filter(|own| stays && (own.is_stored || is_cut_off)) {
            own.used = Instant::now();
            return Some(Place::Here);
        }
        let is_believed =
            |other: &Other| other.peer.is_active() && other.doubts == other.peer.doubts.load(Relaxed);
        let other = table.others.get_mut(name).filter(|other| is_believed(other))?;
        other.used = Instant::now();
        Some(Place::There(other.peer.clone()))
    }

    pub fn remember(&self, name: &str, peer: &Arc<Peer>) {
        let mut table = self.holdings.0.lock();
        table.own.get_mut(tenant_of(name)).and_then(|own| own.remove(name));
        if table.others.len() >= MOST_REMEMBERED {
            table.others.clear();
        }
        let other = Other { used: Instant::now(), peer: peer.clone(), doubts: peer.doubts.load(Relaxed) };
        table.others.insert(name.to_owned(), other);
    }

    /// The holder of `name`. If there is none, that is `nominee`, or else this replica. `None` if the database is
    /// away and no other replica says that it is the holder.
    pub(super) async fn claim(&self, name: &str, nominee: Option<Arc<Peer>>) -> Option<Place> {
        let nominee = nominee.or_else(|| self.successor()).map_or(self.id(), |peer| peer.id);
        let mut holder = None;
        if !self.is_cut_off.load(Relaxed) {
            let held = timeout(DATABASE_WAIT, self.store.hold(name.to_owned(), nominee.to_string())).await;
            holder = held.ok().and_then(|held| ReplicaId::parse(&held.ok()?));
        }
        let place = match holder {
            Some(holder) => self.place_of(holder).await.unwrap_or(Place::Unsettled),
            None => {
                let answers = self.ask_all::<bool>(&Errand::Holds(name.to_owned())).await;
                Place::There(answers.into_iter().find(|(peer, holds)| *holds && peer.is_active())?.0)
            }
        };
        match &place {
            Place::Here if self.holdings.take(name, true) => {}
            // Every row is known to its holder, which bounds their number.
            Place::Here => drop(self.store.release(vec![name.to_owned()], self.id().to_string()).await),
            Place::There(peer) => self.remember(name, peer),
            Place::Unsettled => {}
        }
        Some(place)
    }

    /// Lets go of the names that nothing has needed for `idle`.
    pub(super) async fn release_unused(&self, idle: Duration) {
        if self.is_cut_off.load(Relaxed) {
            return;
        }
        let unused: Vec<String> = {
            let mut table = self.holdings.0.lock();
            table.others.retain(|_, other| other.used.elapsed() < MEMORY && other.peer.is_active());
            let is_unused = |own: &Own| own.used.elapsed() > idle && Arc::strong_count(&own.hold.0) == 1;
            table.own.retain(|_, names| !names.is_empty());
            let unused = table.own.values_mut().flat_map(|names| names.extract_if(|_, own| is_unused(own)));
            unused.map(|(name, _)| name).collect()
        };
        for names in unused.chunks(RELEASED_AT_ONCE) {
            // Rows that stay go with the lease.
            let _ = self.store.release(names.to_vec(), self.id().to_string()).await;
            // One that was claimed again meanwhile may have lost its row.
            let mut table = self.holdings.0.lock();
            for name in names {
                table.own(name).into_iter().for_each(|own| own.is_stored = false);
            }
        }
    }
}
