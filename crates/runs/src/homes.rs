//! Which replica has a run, and taking over the runs of one that has left or died.

use std::sync::{Arc, Weak};
use std::time::Duration;

use jiff::Timestamp;
use tokio::sync::{Notify, watch};
use toolyard_gateway::replicas::{Place, ReplicaId};
use toolyard_policy::TenantId;
use toolyard_store::Error;

use crate::Runs;

/// For orphans that no change among the replicas announces.
const LOOK_EVERY: Duration = Duration::from_secs(15);
const RETRY_AFTER: Duration = Duration::from_secs(1);

impl Runs {
    /// Where the run is live; here if it has ended or does not exist. Its token tells where it `began`.
    pub async fn place(&self, tenant: &TenantId, id: &str, began: Option<ReplicaId>) -> Place {
        let replicas = self.gateway.replicas();
        let is_live = || self.saver.find(tenant, id).is_some_and(|log| log.run().is_some());
        let is_here = || is_live() && replicas.successor().is_none();
        if !replicas.is_shared() || is_here() {
            return Place::Here;
        }
        let name = format!("{tenant} run {id}");
        if let Some(place) = replicas.recall(&name) {
            return place;
        }
        if let Some(began) = began
            && let Some(place) = replicas.place_of(began).await
        {
            return place;
        }
        let (home, is_external) = match self.gateway.store().stored_run(tenant.as_str(), id).await {
            Ok(Some(row)) if row.home.is_some() => {
                (row.home.as_deref().and_then(ReplicaId::parse), row.secrets.is_some())
            }
            // A token must not be called unknown just because the database is away.
            Err(_) if began.is_some() => return Place::Unsettled,
            _ => return Place::Here,
        };
        let place = match home {
            Some(home) => replicas.place_of(home).await,
            None => None,
        };
        match place {
            Some(Place::There(peer)) => {
                replicas.remember(&name, &peer);
                Place::There(peer)
            }
            // The agent's run is being interrupted, and its row tells of that.
            _ if !is_external || is_here() => Place::Here,
            _ => {
                self.orphans.notify_one();
                replicas.successor().map_or(Place::Unsettled, Place::There)
            }
        }
    }

    /// Gives the external runs, and all other live state, to the other replicas.
    pub async fn hand_over(&self) {
        self.gateway.replicas().leave(self.saver.save()).await;
    }

    pub(crate) fn home(&self) -> String {
        let replicas = self.gateway.replicas();
        if replicas.is_shared() { replicas.id().to_string() } else { self.instance.clone() }
    }

    pub(crate) async fn move_in(self: &Arc<Runs>) -> Result<(), Error> {
        let replicas = self.gateway.replicas();
        if !replicas.is_shared() {
            self.take_up_all(self.gateway.store().runs_at_home(&self.instance).await?);
            return Ok(());
        }
        let changes = replicas.changes();
        self.adopt(None).await?;
        tokio::spawn(keep_adopting(Arc::downgrade(self), self.orphans.clone(), changes));
        Ok(())
    }

    /// An attempt that `failed` at that time may have been committed all the same.
    async fn adopt(self: &Arc<Runs>, failed: Option<Timestamp>) -> Result<(), Error> {
        let (store, home) = (self.gateway.store(), self.home());
        self.saver.disown_all_but(&home);
        if let Some(failed) = failed {
            let is_held = |tenant: &str, id: &str| {
                TenantId::new(tenant).is_ok_and(|tenant| self.saver.find(&tenant, id).is_some())
            };
            // No run may end, and be let go, between the reading and the look at what is held.
            let _turn = self.saver.turn.lock().await;
            let mut rows = store.runs_at_home(&home).await?;
            rows.retain(|row| row.created < failed && !is_held(&row.tenant, &row.id));
            self.take_up_all(rows);
        }
        if !self.gateway.is_draining() {
            self.take_up_all(store.adopt_runs(home).await?);
        }
        Ok(())
    }
}

async fn keep_adopting(runs: Weak<Runs>, orphans: Arc<Notify>, mut changes: watch::Receiver<()>) {
    let mut failed = None;
    loop {
        tokio::select! {
            _ = changes.changed() => {}
            () = orphans.notified() => {}
            () = tokio::time::sleep(if failed.is_some() { RETRY_AFTER } else { LOOK_EVERY }) => {}
        }
        let Some(runs) = runs.upgrade() else { return };
        let began = Timestamp::now();
        failed = runs.adopt(failed).await.err().map(|_| began);
    }
}
