//! Starts the mirror, and keeps it following the store.

use std::collections::HashMap;
use std::hash::{BuildHasher, RandomState};
use std::sync::{Arc, Weak};
use std::time::{Duration, Instant};

use arc_swap::{ArcSwap, ArcSwapOption};
use tokio::sync::{Mutex, OwnedMutexGuard};
use toolyard_auth::Throttle;
use toolyard_config::{Config, Diagnostic};
use toolyard_gateway::{Changes, Gateway};
use toolyard_policy::TenantId;
use toolyard_store::Watch;

use crate::mirror::{Mirror, Stored};
use crate::servers::store_first_pins;
use crate::{Error, ErrorKind, Result, Sources};

const CATCH_UP_WAIT: Duration = Duration::from_secs(10);
const SPEND_EVERY: Duration = Duration::from_secs(2);
const TURNS: usize = 64;

pub struct Admin {
    pub(crate) gateway: Arc<Gateway>,
    pub(crate) sources: Sources,
    /// One reload at a time, so that an older reading of the files never replaces a newer one.
    pub(crate) reloading: Mutex<()>,
    /// By tenant, while it has a reload under way.
    reload_queues: Mutex<HashMap<TenantId, Weak<Mutex<()>>>>,
    /// Why other processes' changes are not arriving.
    pub(crate) lag: ArcSwapOption<String>,
    /// The OAuth clients registered lately, by tenant and account.
    pub(crate) registrations: Throttle<(TenantId, String)>,
    mirror: Arc<Mutex<Mirror>>,
    /// What the mirror last brought the gateway up to.
    stored: Arc<ArcSwap<Stored>>,
    /// By a hash of the tenant. Two of its changes at once would only make one of them start over.
    turns: [Mutex<()>; TURNS],
    hasher: RandomState,
}

impl Admin {
    /// Fills the gateway from `config`, which `sources` gave, and from its store, and starts its servers.
    pub async fn start(gateway: Arc<Gateway>, sources: Sources, config: Config) -> Result<Arc<Admin>> {
        let mirror = Mirror::load(gateway.clone(), config).await?;
        gateway.read_spend().await?;
        gateway.confirm_current();
        let admin = Arc::new(Admin {
            sources,
            reloading: Mutex::default(),
            reload_queues: Mutex::default(),
            registrations: Throttle::new(5, Duration::from_mins(10)),
            lag: ArcSwapOption::empty(),
            stored: Arc::new(ArcSwap::from_pointee(mirror.stored().clone())),
            mirror: Arc::new(Mutex::new(mirror)),
            turns: std::array::from_fn(|_| Mutex::default()),
            hasher: RandomState::new(),
            gateway,
        });
        tokio::spawn(follow_changes(Arc::downgrade(&admin), admin.gateway.store().watch()));
        tokio::spawn(store_first_pins(Arc::downgrade(&admin), admin.gateway.pin_requests()));
        tokio::spawn(follow_spend(Arc::downgrade(&admin)));
        Ok(admin)
    }

    pub fn gateway(&self) -> &Arc<Gateway> {
        &self.gateway
    }

    pub(crate) fn stored(&self) -> Arc<Stored> {
        self.stored.load_full()
    }

    pub(crate) fn turn(&self, tenant: &TenantId) -> &Mutex<()> {
        &self.turns[self.hasher.hash_one(tenant) as usize % TURNS]
    }

    /// A tenant's reloads wait for each other here, so that at most one of them is ahead of another tenant's.
    pub(crate) async fn reload_turn(&self, tenant: &TenantId) -> OwnedMutexGuard<()> {
        let mut queues = self.reload_queues.lock().await;
        queues.retain(|_, queue| queue.strong_count() > 0);
        let queue = queues.get(tenant).and_then(Weak::upgrade).unwrap_or_default();
        queues.insert(tenant.clone(), Arc::downgrade(&queue));
        drop(queues);
        queue.lock_owned().await
    }

    /// On return, every change that any process committed before the call holds in this one.
    pub(crate) async fn catch_up(&self) -> Result<()> {
        let (since, stored) = (Instant::now(), self.stored.clone());
        let caught_up = async {
            let mut mirror = self.mirror.clone().lock_owned().await;
            to_its_end(async move {
                mirror.catch_up(since).await.map(|()| stored.store(Arc::new(mirror.stored().clone())))
            })
            .await
        };
        match tokio::time::timeout(CATCH_UP_WAIT, caught_up).await {
            Ok(Some(caught_up)) => Ok(caught_up?),
            _ => Err(Error::new(ErrorKind::Unavailable, "The database does not answer; try again shortly")),
        }
    }

    pub(crate) async fn apply_files(
        &self,
        config: Option<Config>,
        only: Option<TenantId>,
        force: bool,
    ) -> (Vec<(TenantId, Changes)>, Vec<Diagnostic>) {
        let (mut mirror, stored) = (self.mirror.clone().lock_owned().await, self.stored.clone());
        let applied = to_its_end(async move {
            let changes = mirror.reload(config, only.as_ref(), force).await;
            stored.store(Arc::new(mirror.stored().clone()));
            changes
        });
        let (changes, refusals) = applied.await.unwrap_or_default();
        for (tenant, _) in &changes {
            self.await_closing(tenant).await;
        }
        (changes, refusals)
    }

    /// Waits until a tenant that was closed has no process left.
    pub(crate) async fn await_closing(&self, tenant: &TenantId) {
        let closing = self.mirror.lock().await.closing(tenant);
        if let Some(closing) = closing {
            closing.await;
        }
    }
}

/// A caller who hangs up must not leave the mirror halfway through a change. `None` if the runtime is stopping.
async fn to_its_end<T: Send + 'static>(work: impl Future<Output = T> + Send + 'static) -> Option<T> {
    tokio::spawn(work).await.ok()
}

async fn follow_changes(admin: Weak<Admin>, mut watch: Watch) {
    loop {
        watch.changed().await;
        let Some(admin) = admin.upgrade() else { return };
        let lag = admin.catch_up().await.err().map(|cause| Arc::new(cause.to_string()));
        match (admin.lag.swap(lag.clone()), lag) {
            (None, Some(cause)) => {
                tracing::warn!("calls go on under the last known keys and servers: {cause}")
            }
            (Some(_), None) => tracing::info!("the database is back"),
            _ => {}
        }
    }
}

async fn follow_spend(admin: Weak<Admin>) {
    loop {
        tokio::time::sleep(SPEND_EVERY).await;
        let Some(admin) = admin.upgrade() else { return };
        if let Err(cause) = admin.gateway.read_spend().await {
            tracing::debug!("other processes' spend is not known: {cause}");
        }
    }
}
