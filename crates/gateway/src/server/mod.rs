//! A registered server at work: its settings, its connections and what it offers.

mod build;
mod lane;
mod lists;
mod pinned;
mod pool;
mod probe;
mod share;
mod status;
mod trouble;

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::{Duration, Instant};

use parking_lot::Mutex;
use toolyard_policy::ServerId;
use toolyard_upstream::{ListKind, ServerInfo, State};
use toolyard_wire::{ClientCapabilities, Json};

pub(crate) use lane::{Lane, Subscribed};
pub(crate) use lists::{Catalogue, Patience};
pub(crate) use pool::Pool;
pub use probe::Health;
pub(crate) use share::Shares;
pub use status::ServerStatus;
pub use trouble::Trouble;

use self::pool::Want;
use crate::catalog::{Namer, Offers};
use crate::pin::Pinning;
use crate::stand_in::{SamplingMeter, StandIn};
use crate::telemetry::Tally;
use crate::{Access, View};

/// Distinct listings kept in their offered form. More than one is only needed where they vary by caller.
const OFFERS_KEPT: usize = 32;

pub struct Server {
    config: toolyard_config::Server,
    pub(crate) handle: Arc<str>,
    pub(crate) namer: Namer,
    pub(crate) pinning: Pinning,
    pool: Result<Arc<Pool>, Trouble>,
    /// By the digest of the listing, the most recently used first.
    offers: Mutex<Vec<Arc<Offers>>>,
    /// For records: the scheme, host and port of its URL, and its prices as the operator wrote them.
    pub(crate) origin: Option<String>,
    pub(crate) cost_info: Option<Json>,
    pub(crate) sampling: SamplingMeter,
    /// Outlasts edits of the server.
    pub(crate) tally: Arc<Tally>,
}

impl Server {
    pub fn config(&self) -> &toolyard_config::Server {
        &self.config
    }

    pub fn id(&self) -> &ServerId {
        &self.config.rules.id
    }

    pub fn name(&self) -> &str {
        &self.config.rules.name
    }

    /// The alias, or else the name.
    pub fn handle(&self) -> &str {
        &self.handle
    }

    pub fn tally(&self) -> &Tally {
        &self.tally
    }

    /// Restarts every connection, and forgets past failures.
    pub(crate) fn reconnect(&self) {
        if let Ok(pool) = &self.pool {
            pool.reconnect();
        }
        self.start();
    }

    /// A forced reload replaces a tenant's own connections. This does the same for one that it shares.
    pub(crate) fn renew_share(&self, asked: Instant) {
        if let Ok(pool) = &self.pool {
            pool.renew_share(asked);
        }
    }

    /// Gives the connections that are parked or have failed a fresh start, and leaves the others alone.
    pub(crate) fn revive(&self) {
        let lanes = self.pool.iter().flat_map(|pool| pool.lanes());
        lanes.filter(|(lane, _)| is_given_up(lane)).for_each(|(lane, _)| lane.connection.reconnect());
    }

    /// Connects in the background and fetches the tools, unless the server is lazy and they are cached.
    pub(crate) fn start(&self) {
        let Ok(pool) = &self.pool else { return };
        let Some(base) = pool.base() else { return };
        base.connection.start();
        let (pool, mut replaced) = (Arc::downgrade(pool), pool.on_drop());
        let first_pin = self.pinning.awaited().cloned();
        tokio::spawn(async move {
            // A server that is removed while it hangs in its handshake must not be kept alive by this task.
            let listed = tokio::select! {
                listed = base.list(ListKind::Tools) => listed,
                _ = replaced.changed() => return,
            };
            if let (Some(pool), Some(info)) = (pool.upgrade(), base.connection.info()) {
                pool.learn_from_base(&info);
            }
            drop(base);
            if let (Some(first_pin), Ok(listing)) = (first_pin, listed) {
                tokio::select! {
                    _ = first_pin.store(listing) => {}
                    _ = replaced.changed() => {}
                }
            }
        });
    }

    /// How a question names this server. Where its names are offered bare, so are its questions.
    pub(crate) fn asker(&self, access: &Access) -> Option<&Arc<str>> {
        (access.view != View::Itself && !self.namer.prefix().is_empty()).then_some(&self.handle)
    }

    fn want<'a>(&'a self, access: &'a Access) -> Result<(&'a Arc<Pool>, Want<'a>), Trouble> {
        let pool = self.pool.as_ref().map_err(Trouble::clone)?;
        let config = self.settings_for(access)?;
        let capabilities = access.client.capabilities.with(StandIn::covers(access, self));
        Ok((pool, Want { access, config, asker: self.asker(access), capabilities }))
    }

    /// This caller's connection, ready for a request.
    pub(crate) async fn connect(&self, access: &Access) -> Result<(Arc<Lane>, Arc<ServerInfo>), Trouble> {
        let (pool, want) = self.want(access)?;
        self.await_token(access, &want.config).await?;
        pool.connect(&want).await.map_err(|trouble| self.or_ask(access, trouble))
    }

    /// This caller's connection, if it has one.
    pub(crate) fn lane(&self, access: &Access) -> Result<Option<Arc<Lane>>, Trouble> {
        let (pool, want) = self.want(access)?;
        Ok(pool.existing(&want))
    }

    /// This caller's connection, or else the common one under the same credential, which its own would be like.
    pub(crate) fn likely_lane(&self, access: &Access) -> Result<Option<Arc<Lane>>, Trouble> {
        let (pool, want) = self.want(access)?;
        Ok(pool.existing(&want).or_else(|| pool.base().filter(|base| base.config == want.config)))
    }

    /// What the server said of itself, waiting up to `wait` if it is just starting.
    pub(crate) async fn introduction(
        &self,
        access: &Access,
        wait: Duration,
        sole: bool,
    ) -> Option<Arc<ServerInfo>> {
        let (pool, want) = self.want(access).ok()?;
        let base = pool.base().filter(|base| base.config == want.config);
        let known = pool.existing(&want).iter().chain(&base).find_map(|lane| lane.connection.info());
        if known.is_some() || pool.pace.is_stalled() {
            return known;
        }
        if sole {
            let connected = tokio::time::timeout(wait, pool.connect(&want)).await;
            pool.pace.stalled[ListKind::Tools.index()].store(connected.is_err(), Relaxed);
            return connected.ok()?.ok().map(|(_, info)| info);
        }
        let starting = base.filter(|base| !base.config.lazy && base.connection.status().error.is_none())?;
        tokio::time::timeout_at((pool.created + wait).into(), starting.connection.ready()).await.ok()?.ok()
    }

    /// Whether this caller gets a connection of its own. `None` until the server has shown that.
    pub(crate) fn keeps_state(&self, access: &Access) -> Option<bool> {
        self.pool.as_ref().map_or(Some(false), |pool| pool.keeps_state(access.client.era()))
    }

    pub(crate) fn is_lazy(&self) -> bool {
        self.config.connection.as_ref().is_ok_and(|connection| connection.lazy)
    }

    pub(crate) fn withheld(&self) -> ClientCapabilities {
        self.pool.as_ref().map(|pool| pool.spec.withheld).unwrap_or_default()
    }

    pub(crate) fn shares_pool_with(&self, other: &Server) -> bool {
        matches!((&self.pool, &other.pool), (Ok(own), Ok(other)) if Arc::ptr_eq(own, other))
    }

    /// Lets go of the connections under this edition of an account.
    pub(crate) fn release(&self, edition: &str) {
        if let Ok(pool) = &self.pool {
            pool.release(edition);
        }
    }

    pub(crate) fn sweep(&self, idle: Duration) {
        if let Ok(pool) = &self.pool {
            pool.sweep(idle);
        }
    }
}

/// The supervisor has stopped trying, for now or for good, so the server's tools are no longer offered.
pub(crate) fn is_given_up(lane: &Lane) -> bool {
    matches!(lane.connection.status().state, State::Parked | State::Failed | State::Closed)
}
