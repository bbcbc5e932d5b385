//! The whole gateway: its tenants, and its start and stop.

use std::hash::RandomState;
use std::path::PathBuf;
use std::sync::{Arc, Weak};
use std::time::{Duration, Instant};

use arc_swap::{ArcSwap, Guard};
use futures_util::future::join_all;
use parking_lot::Mutex;
use tokio_util::sync::CancellationToken;
use toolyard_auth::{Keyring, Sealer};
use toolyard_config::{Config, Settings};
use toolyard_policy::{KeyHash, TenantId};
use toolyard_store::{Journal, SpendMark, Store};
use toolyard_upstream::{Osv, PrivatePaths};

use crate::assertion::SigningKeys;
use crate::outage::Outage;
use crate::pin::FirstPins;
use crate::replicas::Replicas;
use crate::server::Shares;
use crate::sign_in::Audiences;
use crate::telemetry::Tracer;
use crate::{Changes, SharedLimits, Tenant};

const BACKLOG_WAIT: Duration = Duration::from_secs(2);
const SWEEP_EVERY: Duration = Duration::from_secs(1);

pub struct Gateway {
    pub(crate) common: Arc<Common>,
    tenants: ArcSwap<imbl::OrdMap<TenantId, Arc<Tenant>>>,
    changing_tenants: Mutex<()>,
    spend_read: Mutex<SpendMark>,
}

/// What a gateway is built on.
pub struct Foundation {
    pub(crate) settings: Settings,
    pub(crate) store: Store,
    pub master_key: Option<KeyHash>,
    /// Without one, calls are not recorded.
    pub journal: Option<Journal>,
    /// The data folder. Without one, no logs or schemas are kept.
    pub folder: Option<PathBuf>,
    /// Without them, each replica enforces its share of a limit.
    pub shared_limits: Option<SharedLimits>,
    /// Without one, no spans are made.
    pub tracer: Option<Tracer>,
}

/// What all tenants stand on. Nothing in it is any tenant's own.
pub(crate) struct Common {
    settings: ArcSwap<Settings>,
    pub(crate) private_paths: PrivatePaths,
    pub(crate) keyring: Keyring,
    pub(crate) audiences: Audiences,
    pub(crate) sealer: Sealer,
    pub(crate) signing_keys: ArcSwap<SigningKeys>,
    pub(crate) store: Store,
    pub(crate) journal: Option<Journal>,
    pub(crate) folder: Option<PathBuf>,
    pub(crate) osv: Option<Osv>,
    pub(crate) tracer: Option<Tracer>,
    pub(crate) shares: Shares,
    pub(crate) first_pins: FirstPins,
    pub(crate) shared_limits: Option<SharedLimits>,
    pub(crate) outage: Outage,
    /// A forced reload restarts a shared connection once, however many of its tenants take part.
    pub(crate) files_read: Mutex<Instant>,
    pub(crate) draining: CancellationToken,
    pub(crate) hasher: RandomState,
    pub(crate) replicas: Replicas,
    pub(crate) listener_url: std::sync::OnceLock<String>,
}

impl Foundation {
    pub fn new(settings: Settings, store: Store) -> Foundation {
        Foundation {
            settings,
            store,
            master_key: None,
            journal: None,
            folder: None,
            shared_limits: None,
            tracer: None,
        }
    }
}

impl Common {
    pub(crate) fn own_url(&self) -> Option<String> {
        self.settings().public_url.clone().or_else(|| self.listener_url.get().cloned())
    }

    pub(crate) fn tenants_folder(&self) -> Option<PathBuf> {
        self.folder.as_ref().map(|data| data.join("tenants"))
    }

    pub(crate) fn settings(&self) -> Guard<Arc<Settings>> {
        self.settings.load()
    }
}

impl Gateway {
    /// A gateway whose `default` tenant is empty.
    pub fn new(
        Foundation { settings, store, master_key, journal, folder, shared_limits, tracer }: Foundation,
    ) -> Arc<Gateway> {
        let common = Arc::new(Common {
            osv: settings.osv.as_deref().map(Osv::new),
            settings: ArcSwap::from_pointee(settings),
            private_paths: PrivatePaths::default(),
            keyring: Keyring::new(master_key),
            audiences: Audiences::default(),
            sealer: Sealer::new(&store.sealing_key()),
            signing_keys: ArcSwap::from_pointee(SigningKeys::first(&store)),
            replicas: Replicas::new(store.clone()),
            store,
            journal,
            folder,
            tracer,
            shares: Shares::default(),
            first_pins: FirstPins::new(),
            shared_limits,
            outage: Outage::default(),
            files_read: Mutex::new(Instant::now()),
            draining: CancellationToken::new(),
            hasher: RandomState::new(),
            listener_url: Default::default(),
        });
        common.private_paths.set(common.folder.clone());
        let (tenants, changing_tenants, spend_read) = Default::default();
        let gateway = Arc::new(Gateway { common, tenants, changing_tenants, spend_read });
        gateway.open_tenant(&TenantId::default());
        tokio::spawn(sweep(Arc::downgrade(&gateway)));
        gateway
    }

    pub fn settings(&self) -> Guard<Arc<Settings>> {
        self.common.settings()
    }

    pub fn store(&self) -> &Store {
        &self.common.store
    }

    pub fn replicas(&self) -> &Replicas {
        &self.common.replicas
    }

    pub fn journal(&self) -> Option<&Journal> {
        self.common.journal.as_ref()
    }

    pub fn tracer(&self) -> Option<&Tracer> {
        self.common.tracer.as_ref()
    }

    pub fn tenant(&self, id: &TenantId) -> Option<Arc<Tenant>> {
        self.tenants.load().get(id).cloned()
    }

    /// In no particular order.
    pub fn tenants(&self) -> Vec<Arc<Tenant>> {
        self.tenants.load().values().cloned().collect()
    }

    /// Whether the data folder holds logs, caches or a home under this name.
    pub fn has_folder(&self, id: &TenantId) -> bool {
        self.common.tenants_folder().is_some_and(|all| all.join(id.as_str()).exists())
    }

    /// The tenants that have a folder, open or not.
    pub fn tenants_with_folders(&self) -> Vec<TenantId> {
        let entries = self.common.tenants_folder().and_then(|all| all.read_dir().ok()).into_iter().flatten();
        entries.filter_map(|entry| TenantId::new(entry.ok()?.file_name().to_str()?).ok()).collect()
    }

    /// The tenant, made empty if there was none.
    pub fn open_tenant(&self, id: &TenantId) -> Arc<Tenant> {
        self.tenant(id).unwrap_or_else(|| {
            let _turn = self.changing_tenants.lock();
            let mut tenants = imbl::OrdMap::clone(&self.tenants.load());
            let tenant = tenants
                .entry(id.clone())
                .or_insert_with(|| Tenant::new(id.clone(), self.common.clone()))
                .clone();
            self.tenants.store(Arc::new(tenants));
            tenant
        })
    }

    /// Ends a tenant's sessions and processes. With `erase`, its logs, caches and home go too.
    pub async fn close_tenant(&self, id: &TenantId, erase: bool) -> std::io::Result<()> {
        let tenant = {
            let _turn = self.changing_tenants.lock();
            let Some((tenant, others)) = self.tenants.load().extract(id).filter(|_| !id.is_default()) else {
                return Ok(());
            };
            self.tenants.store(Arc::new(others));
            tenant
        };
        tenant.close(false).await;
        if erase { tenant.erase().await } else { Ok(()) }
    }

    /// Applies the files to every tenant in them, and takes over their settings. With `only`, it touches that one
    /// tenant and nothing else. Tenants that the files no longer have are the caller's to close.
    pub fn apply(&self, config: Config, only: Option<&TenantId>, force: bool) -> Vec<(TenantId, Changes)> {
        *self.common.files_read.lock() = Instant::now();
        if only.is_none() {
            self.common.settings.store(Arc::new(config.settings));
        }
        // A tenant that broke or left the files still has its secrets on disk.
        self.common.private_paths.add(config.private_paths);
        let files = config.tenants.into_iter().filter(|file| only.is_none_or(|only| *only == file.id));
        files
            .map(|file| {
                (file.id.clone(), self.open_tenant(&file.id).edit(|draft| draft.apply_file(file, force)))
            })
            .collect()
    }

    /// Brings budgets up to date with what the database knows. Call it once the principals are loaded, and then
    /// every few seconds if other processes share the database.
    pub async fn read_spend(&self) -> Result<(), toolyard_store::Error> {
        // What a killed process spent last is still in its journal. A long backlog counts at a later reading.
        if let Some(journal) = &self.common.journal {
            let _ = tokio::time::timeout(BACKLOG_WAIT, journal.shipped()).await;
        }
        let since = *self.spend_read.lock();
        let (totals, mark) = self.common.store.all_spend(since).await?;
        for spend in &totals {
            if let Some(tenant) = TenantId::new(&spend.tenant).ok().and_then(|id| self.tenant(&id)) {
                tenant.meters.learn(tenant.state().policy(), spend);
            }
        }
        *self.spend_read.lock() = mark;
        Ok(())
    }

    pub fn is_draining(&self) -> bool {
        self.common.draining.is_cancelled() || self.common.replicas.is_leaving()
    }

    /// Returns once the streams that only wait for news are to end.
    pub async fn draining(&self) {
        self.common.draining.cancelled().await;
    }

    /// Ends the streams that only wait for news, and returns when no call is in flight any more.
    pub async fn drain(&self) {
        self.common.draining.cancel();
        loop {
            let tenants = self.tenants();
            // Nobody can bring the answers that these wait for.
            tenants.iter().for_each(|tenant| tenant.waiting.sweep(None));
            if tenants.iter().all(|tenant| tenant.calls_in_flight() == 0) {
                return;
            }
            tokio::time::sleep(Duration::from_millis(10)).await;
        }
    }

    /// Ends every connection and process, and ships the last records.
    pub async fn stop(&self) {
        let tenants = self.tenants();
        join_all(tenants.iter().map(|tenant| tenant.close(true))).await;
        let _ = tokio::time::timeout(SWEEP_EVERY, self.drain()).await;
        if let Some(journal) = &self.common.journal
            && let Err(cause) = journal.close().await
        {
            tracing::warn!("some records stay in the journal until the next start: {cause}");
        }
        if let Some(tracer) = &self.common.tracer {
            tracer.flush().await;
        }
    }
}

async fn sweep(gateway: Weak<Gateway>) {
    for round in 1u64.. {
        tokio::time::sleep(SWEEP_EVERY).await;
        let Some(gateway) = gateway.upgrade() else { return };
        gateway.tenants().iter().for_each(|tenant| tenant.sweep(round % 60 == 0));
        gateway.common.shares.sweep();
        gateway.common.outage.review(gateway.settings().limits.database_outage);
    }
}
