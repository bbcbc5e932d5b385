//! Joining the other replicas, staying among them, removing the dead, and leaving.

use std::collections::HashMap;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, Weak};
use std::time::{Duration, Instant};

use futures_util::future::join_all;
use serde::{Deserialize, Serialize};
use tokio::time::{MissedTickBehavior, timeout};
use toolyard_store::{Error, Lease};
use toolyard_upstream::{HttpClient, HttpConfig};

use super::{Errand, Peer, ReplicaId, Replicas};
use crate::Gateway;

const LEASE: Duration = Duration::from_secs(5);
const RENEW_EVERY: Duration = Duration::from_secs(1);
/// A lease that was renewed within this time still holds when an answer to a ping is acted on.
const FRESH: Duration = Duration::from_secs(3);
/// Long enough for every other replica to read the leases once.
const NOTICE: Duration = Duration::from_millis(1500);
pub(super) const DATABASE_WAIT: Duration = Duration::from_secs(3);
const CONNECT_WAIT: Duration = Duration::from_secs(2);

/// The answer to a ping.
#[derive(Serialize, Deserialize)]
pub(super) struct Pulse {
    /// The age of the latest renewal.
    unrenewed: Duration,
    serves_calls: bool,
}

impl Gateway {
    pub(super) fn pulse(&self) -> Pulse {
        Pulse { unrenewed: self.replicas().renewed.lock().elapsed(), serves_calls: !self.is_outdated() }
    }

    /// Becomes one of the replicas on this database. The others will reach this one at `url`.
    pub async fn join(self: &Arc<Gateway>, url: String) -> Result<(), Error> {
        let replicas = self.replicas();
        replicas.store.begin_lease(replicas.id().to_string(), url.clone(), LEASE).await?;
        if replicas.url.set(url).is_ok() {
            tokio::spawn(stay(Arc::downgrade(self)));
        }
        replicas.read_leases().await?;
        // A copy of a database lists the original's replicas, and no request may be passed on to those.
        replicas.remove_lapsed(true).await;
        Ok(())
    }

    async fn renew(&self) -> Result<(), Error> {
        let replicas = self.replicas();
        if !replicas.renew_lease().await? && !replicas.is_leaving() {
            tracing::warn!(
                "the other replicas took this one for dead; it gives up its sessions and runs, and joins anew"
            );
            replicas.id.store(ReplicaId::random().0, Relaxed);
            replicas.holdings.clear();
            for tenant in self.tenants() {
                tenant.sessions.end_all();
                tenant.waiting.sweep(None);
            }
            let url = replicas.url.get().cloned().unwrap_or_default();
            replicas.store.begin_lease(replicas.id().to_string(), url, LEASE).await?;
            replicas.changed.send_replace(());
        }
        replicas.read_leases().await
    }
}

async fn stay(gateway: Weak<Gateway>) {
    let mut ticks = tokio::time::interval(RENEW_EVERY);
    ticks.set_missed_tick_behavior(MissedTickBehavior::Delay);
    let mut disturbed = Instant::now();
    for round in 1u64.. {
        ticks.tick().await;
        let Some(gateway) = gateway.upgrade() else { return };
        let replicas = gateway.replicas();
        let is_renewed = matches!(timeout(DATABASE_WAIT, gateway.renew()).await, Ok(Ok(())));
        replicas.is_cut_off.store(!is_renewed, Relaxed);
        if !is_renewed {
            disturbed = Instant::now();
        }
        // An outage lapses every lease, so the others get the time to renew theirs.
        if disturbed.elapsed() > LEASE {
            replicas.remove_lapsed(false).await;
        }
        if round % 60 == 0 {
            let (gateway, idle) = (gateway.clone(), gateway.settings().limits.private_idle);
            tokio::spawn(async move { gateway.replicas().release_unused(idle).await });
        }
    }
}

impl Replicas {
    /// Gives up all live state, and returns when the others know. `save` stores what the next owners will need.
    pub async fn leave(&self, save: impl Future) {
        if !self.is_shared() {
            return;
        }
        self.is_leaving.store(true, Relaxed);
        let _ = timeout(DATABASE_WAIT, save).await;
        self.has_left.store(true, Relaxed);
        if !matches!(timeout(DATABASE_WAIT, self.renew_lease()).await, Ok(Ok(_))) {
            tracing::warn!(
                "without the database, the other replicas take over only when this one's lease has lapsed"
            );
        }
        if self.count() > 1 {
            tokio::time::sleep(NOTICE).await;
        }
    }

    /// The last thing that a replica does.
    pub async fn end_lease(&self) {
        if self.is_shared() {
            let _ = timeout(DATABASE_WAIT, self.store.end_lease(self.id().to_string(), false)).await;
        }
    }

    async fn renew_lease(&self) -> Result<bool, Error> {
        let (began, has_left) = (Instant::now(), self.has_left.load(Relaxed));
        let is_renewed = self.store.renew_lease(self.id().to_string(), has_left, LEASE).await?;
        if is_renewed {
            *self.renewed.lock() = began;
        }
        Ok(is_renewed)
    }

    async fn remove_lapsed(&self, is_joining: bool) {
        let peers = self.peers.load_full();
        let lapsed = peers.values().filter(|peer| peer.has_lapsed.load(Relaxed));
        let removals: Vec<_> = lapsed.map(|peer| self.remove_unless_cut_off(peer, is_joining)).collect();
        join_all(removals).await;
    }

    async fn remove_unless_cut_off(&self, peer: &Peer, is_joining: bool) {
        // One that has just renewed did so either here, and then its lease cannot be ended, or in another copy of
        // the database.
        let pulse = self.ask::<Pulse>(peer, &Errand::Ping).await.filter(|pulse| pulse.unrenewed >= FRESH);
        // While it serves calls, its state must stay its own. And a newcomer cannot know that the database was not
        // away for everybody until a moment ago.
        if pulse.is_some_and(|pulse| pulse.serves_calls || is_joining) {
            return;
        }
        if let Ok(Ok(true)) = timeout(DATABASE_WAIT, self.store.end_lease(peer.id.to_string(), true)).await {
            tracing::warn!(
                "replica {} at {} is gone; the others take over its sessions and runs",
                peer.id,
                peer.url
            );
            self.look_again().await;
        }
    }

    pub(super) async fn look_again(&self) {
        if !self.is_cut_off.load(Relaxed) {
            let _ = timeout(DATABASE_WAIT, self.read_leases()).await;
        }
    }

    /// Callers that wait together share one reading.
    async fn read_leases(&self) -> Result<(), Error> {
        let asked = Instant::now();
        let mut read = self.read.lock().await;
        if *read > asked {
            return Ok(());
        }
        let began = Instant::now();
        let leases = self.store.leases().await?;
        *read = began;

        let known = self.peers.load_full();
        let (mut peers, mut has_changed) = (HashMap::new(), false);
        for lease in leases {
            let Some(id) = ReplicaId::parse(&lease.replica).filter(|id| *id != self.id()) else { continue };
            let Some(peer) = known.get(&id).cloned().or_else(|| Peer::new(id, &lease)) else { continue };
            has_changed |= peer.is_leaving.swap(lease.is_leaving, Relaxed) != lease.is_leaving;
            has_changed |= !known.contains_key(&id);
            peer.has_lapsed.store(lease.has_lapsed, Relaxed);
            peers.insert(id, peer);
        }
        for peer in known.values().filter(|peer| !peers.contains_key(&peer.id)) {
            peer.gone.cancel();
            has_changed = true;
        }
        if has_changed {
            self.active.store(peers.values().filter(|peer| peer.is_active()).count(), Relaxed);
            self.peers.store(Arc::new(peers));
            self.changed.send_replace(());
        }
        Ok(())
    }
}

impl Peer {
    fn new(id: ReplicaId, lease: &Lease) -> Option<Arc<Peer>> {
        let client = HttpClient::direct(&HttpConfig::new(lease.url.as_str()), CONNECT_WAIT).ok()?;
        let (is_leaving, has_lapsed, is_unreachable, gone, doubts) = Default::default();
        Some(Arc::new(Peer {
            id,
            url: lease.url.clone(),
            client,
            is_leaving,
            has_lapsed,
            is_unreachable,
            gone,
            doubts,
        }))
    }
}
