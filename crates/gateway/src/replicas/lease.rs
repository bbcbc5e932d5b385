//! Joining the other replicas, staying among them, removing the dead, and leaving.

use std::collections::HashMap;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, Weak};
use std::time::{Duration, Instant};

use futures_util::future::join_all;
use tokio::time::{MissedTickBehavior, timeout};
use toolyard_store::{Error, Lease};
use toolyard_upstream::{HttpClient, HttpConfig};

use super::{Errand, Peer, ReplicaId, Replicas};
use crate::Gateway;

const LEASE: Duration = Duration::from_secs(5);
const RENEW_EVERY: Duration = Duration::from_secs(1);
/// Long enough for every other replica to read the leases once.
const NOTICE: Duration = Duration::from_millis(1500);
pub(super) const DATABASE_WAIT: Duration = Duration::from_secs(3);
const CONNECT_WAIT: Duration = Duration::from_secs(2);
/// How long a replica without the database keeps its state from those that have it.
const LONGEST_CUT_OFF: Duration = Duration::from_secs(60);

impl Gateway {
    /// Becomes one of the replicas on this database. The others will reach this one at `url`.
    pub async fn join(self: &Arc<Gateway>, url: String) -> Result<(), Error> {
        let replicas = self.replicas();
        replicas.store.begin_lease(replicas.id().to_string(), url.clone(), LEASE).await?;
        if replicas.url.set(url).is_ok() {
            tokio::spawn(stay(Arc::downgrade(self)));
        }
        replicas.read_leases().await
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
    let (mut renewed, mut failed) = (Instant::now(), None::<Instant>);
    for round in 1u64.. {
        ticks.tick().await;
        let Some(gateway) = gateway.upgrade() else { return };
        let replicas = gateway.replicas();
        let is_renewed = matches!(timeout(DATABASE_WAIT, gateway.renew()).await, Ok(Ok(())));
        replicas.is_cut_off.store(!is_renewed, Relaxed);
        if is_renewed {
            renewed = Instant::now();
        } else {
            failed = Some(Instant::now());
        }
        // An outage lapses every lease, so the others get the time to renew theirs.
        if failed.is_none_or(|failed| failed.elapsed() > LEASE) {
            let peers = replicas.peers.load_full();
            let lapsed = peers.values().filter(|peer| peer.has_lapsed.load(Relaxed));
            let removals: Vec<_> = lapsed.map(|peer| replicas.remove_if_silent(peer)).collect();
            join_all(removals).await;
        }
        replicas.is_given_up.store(renewed.elapsed() > LONGEST_CUT_OFF, Relaxed);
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
        self.store.renew_lease(self.id().to_string(), self.has_left.load(Relaxed), LEASE).await
    }

    /// One that has only lost the database goes on serving, so its state must stay its own.
    async fn remove_if_silent(&self, peer: &Peer) {
        if self.ask(peer, &Errand::Ping).await == Some(true) {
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
