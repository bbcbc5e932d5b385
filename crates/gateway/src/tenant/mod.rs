//! A tenant: the owner of servers, keys, sessions and counters. Nothing in one is reachable from another.

mod constraints;
mod draft;
mod folder;
mod state;

use std::path::PathBuf;
use std::sync::atomic::{AtomicU64, Ordering::Acquire, Ordering::Release};
use std::sync::{Arc, Weak};
use std::time::{Duration, Instant};

use arc_swap::{ArcSwap, Guard};
use futures_util::future::join_all;
use parking_lot::Mutex;
use tokio::sync::watch;
use tokio_util::sync::CancellationToken;
use toolyard_policy::{Principal, TenantId};
use toolyard_upstream::{FolderCache, Host, HostOptions, SchemaCache};

pub use draft::{Changes, Draft};
pub use state::State;

use crate::account::Mints;
use crate::approval::Desk;
use crate::call::{Checks, Meters};
use crate::catalog::{Links, Pages};
use crate::gateway::Common;
use crate::mcp::{Duplexes, Seats, Sessions, Waiting};
use crate::run::Runs;
use crate::server::Pool;
use crate::telemetry::Tally;

/// Longer than a process takes to be stopped.
const LAST_PROCESS: Duration = Duration::from_secs(15);

pub struct Tenant {
    id: TenantId,
    state: ArcSwap<State>,
    version: AtomicU64,
    editing: Mutex<()>,
    pub(crate) common: Arc<Common>,
    /// Its logs, its schema cache and the home of its processes.
    pub(crate) folder: Option<PathBuf>,
    pub(crate) host: Host,
    pub(crate) schema_cache: Option<Arc<dyn SchemaCache>>,
    /// Those of replaced servers too, which last as long as their calls in flight.
    pub(crate) pools: Mutex<Vec<Weak<Pool>>>,
    /// Fires whenever some caller's catalogue may have changed.
    pub(crate) changed: watch::Sender<()>,
    /// Ends the streams that only wait for news.
    pub(crate) draining: CancellationToken,
    pub(crate) sessions: Sessions,
    pub(crate) duplexes: Duplexes,
    pub(crate) seats: Seats,
    pub(crate) waiting: Waiting,
    pub(crate) desk: Desk,
    pub(crate) links: Links,
    pub(crate) pages: Pages,
    pub(crate) mints: Mints,
    pub(crate) meters: Meters,
    pub(crate) tally: Tally,
    pub(crate) checks: Checks,
    pub(crate) runs: Runs,
    pub(crate) models: toolyard_model::Clients,
    pub(crate) meanings: crate::search::Meanings,
}

impl Tenant {
    pub(crate) fn new(id: TenantId, common: Arc<Common>) -> Arc<Tenant> {
        let folder = common.tenants_folder().map(|all| all.join(id.as_str()));
        let state = State::new(toolyard_config::Tenant::new(id.clone(), &common.settings()));
        let mut options = HostOptions::default();
        options.tenant = Some(id.to_string());
        options.log_dir = folder.as_ref().map(|folder| folder.join("logs"));
        options.max_processes = state.quotas().processes;
        options.osv = common.osv.clone();
        options.private_paths = common.private_paths.clone();
        let cache = folder.as_ref().map(|folder| FolderCache::new(folder.join("schemas")));
        Arc::new(Tenant {
            id,
            state: ArcSwap::from_pointee(state),
            version: AtomicU64::new(0),
            editing: Mutex::new(()),
            folder,
            host: Host::new(options),
            schema_cache: cache.map(|cache| Arc::new(cache) as _),
            pools: Mutex::default(),
            changed: watch::Sender::new(()),
            draining: common.draining.child_token(),
            common,
            sessions: Sessions::default(),
            duplexes: Duplexes::default(),
            seats: Seats::default(),
            waiting: Waiting::default(),
            desk: Desk::default(),
            links: Links::default(),
            pages: Pages::default(),
            mints: Mints::default(),
            meters: Meters::default(),
            tally: Tally::default(),
            checks: Checks::new(),
            runs: Runs::default(),
            models: Default::default(),
            meanings: Default::default(),
        })
    }

    pub fn id(&self) -> &TenantId {
        &self.id
    }

    /// Everything that is configured, as of now. Do not hold it across a wait: use [`Tenant::full_state`].
    pub fn state(&self) -> Guard<Arc<State>> {
        self.state.load()
    }

    pub fn full_state(&self) -> Arc<State> {
        self.state.load_full()
    }

    /// Rises with every edit.
    pub(crate) fn version(&self) -> u64 {
        self.version.load(Acquire)
    }

    pub(crate) fn changes(&self) -> watch::Receiver<()> {
        self.changed.subscribe()
    }

    /// Changes what is configured, all at once. On return the change holds for every request, and the servers
    /// that it added are starting. A call in flight finishes on the connection that it has.
    pub fn edit<T>(&self, change: impl FnOnce(&mut Draft<'_>) -> T) -> T {
        let _turn = self.editing.lock();
        let mut draft = Draft::new(self);
        let outcome = change(&mut draft);
        let Draft { state, keys, added, forced, .. } = draft;
        self.host.set_max_processes(state.quotas().processes);
        let keys: Vec<_> = keys.into_iter().map(|hash| (hash, state.policy().knows_key(&hash))).collect();
        let is_suspended = state.is_suspended();
        self.common.audiences.update(&self.id, self.state().issuer(), state.issuer());
        self.state.store(Arc::new(state));
        self.version.fetch_add(1, Release);
        self.common.keyring.update(&self.id, &keys);
        if is_suspended || !keys.is_empty() {
            self.review_runs(false);
        }
        if is_suspended {
            self.sessions.end_all();
            self.waiting.sweep(None);
            tokio::spawn(close_all(self.take_pools(), false));
        } else {
            if forced {
                let asked = *self.common.files_read.lock();
                added.iter().for_each(|server| server.renew_share(asked));
            }
            // Other tenants may be thousands, so their lazy servers fill the schema cache when first listed.
            let due = added.iter().filter(|server| self.id.is_default() || !server.is_lazy());
            due.for_each(|server| server.start());
        }
        self.changed.send_replace(());
        outcome
    }

    /// The route of this name, or else the tenant's own endpoint under this name. The error says what to do.
    pub fn model(&self, name: Option<&str>) -> Result<toolyard_model::Client, String> {
        let model = self.state().models().find(name);
        let model = model.map_err(|why| format!("The tenant's model cannot be used: {why}"))?;
        self.models.get(model).map_err(|error| error.to_string())
    }

    /// The calls that led to no server.
    pub fn tally(&self) -> &Tally {
        &self.tally
    }

    pub fn calls_in_flight(&self) -> usize {
        self.meters.in_flight()
    }

    /// What counts against the principal's budget now. Other processes' calls show after a few seconds.
    pub fn spent(&self, principal: &Principal) -> f64 {
        self.meters.spent(principal)
    }

    pub fn processes(&self) -> usize {
        self.host.processes()
    }

    /// Lets go of whatever has been idle, or has waited, for too long.
    pub(crate) fn sweep(self: &Arc<Tenant>, thoroughly: bool) {
        let (settings, state) = (self.common.settings(), self.state());
        self.review_runs(false);
        self.sessions.sweep(self, settings.limits.session_idle);
        self.waiting.sweep(Some(Instant::now()));
        state.servers().for_each(|server| server.sweep(settings.limits.private_idle));
        self.mints.sweep();
        self.pages.sweep();
        if thoroughly {
            self.pools.lock().retain(|pool| pool.strong_count() > 0);
            self.meters.sweep(state.policy());
        }
    }

    /// Ends its sessions and connections, and withdraws its keys. Connections that another tenant shares stay,
    /// unless `even_shared`.
    pub(crate) async fn close(&self, even_shared: bool) {
        let pools = self.take_pools();
        self.draining.cancel();
        self.edit(|draft| draft.clear());
        self.review_runs(true);
        self.host.set_max_processes(0);
        close_all(pools, even_shared).await;
        self.sessions.end_all();
        self.waiting.sweep(None);
    }

    /// Removes a closed tenant's folder, once nothing can write there any more.
    pub(crate) async fn erase(&self) -> std::io::Result<()> {
        let Some(folder) = self.folder.clone() else { return Ok(()) };
        let deadline = Instant::now() + LAST_PROCESS;
        while self.processes() > 0 && Instant::now() < deadline {
            tokio::time::sleep(Duration::from_millis(10)).await;
        }
        self.host.close_logs().await;
        tokio::task::spawn_blocking(move || folder::remove(&folder)).await?
    }

    fn take_pools(&self) -> Vec<Arc<Pool>> {
        std::mem::take(&mut *self.pools.lock()).iter().filter_map(Weak::upgrade).collect()
    }
}

async fn close_all(pools: Vec<Arc<Pool>>, even_shared: bool) {
    join_all(pools.iter().map(|pool| pool.close(even_shared))).await;
}
