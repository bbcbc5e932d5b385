//! Connections that several tenants use, under `share_connections`.
//!
//! Only a server's common connection is shared. It is no tenant's own: it has its own log and schema cache, and
//! lives while any tenant is a member.

use std::collections::HashMap;
use std::path::PathBuf;
use std::sync::{Arc, Weak};
use std::time::Instant;

use arc_swap::ArcSwap;
use parking_lot::Mutex;
use tokio::sync::watch;
use toolyard_upstream::{FolderCache, Host, HostOptions, Options, ProcessSlot, ServerConfig, Transport};
use toolyard_wire::ClientCapabilities;

use super::lane::{Audience, Lane};
use crate::Tenant;

#[derive(Default)]
pub(crate) struct Shares(Mutex<HashMap<Terms, Weak<Share>>>);

/// Everything that goes into a connection. Tenants share one only if all of it is equal.
#[derive(Clone, PartialEq, Eq, Hash)]
pub(super) struct Terms {
    pub(super) name: Arc<str>,
    pub(super) config: Arc<ServerConfig>,
    pub(super) capabilities: ClientCapabilities,
}

struct Share {
    lane: ArcSwap<Lane>,
    maker: LaneMaker,
}

struct LaneMaker {
    terms: Terms,
    host: Host,
    folder: Option<PathBuf>,
    /// One entry for each membership.
    audience: Audience,
}

/// One tenant's use of a shared connection.
pub(super) struct Membership {
    share: Arc<Share>,
    tenant: watch::Sender<()>,
    _place: Option<ProcessSlot>,
}

impl Shares {
    /// A shared process takes a place in each member's quota. A tenant that has none left gets `None`.
    pub(super) fn join(&self, tenant: &Tenant, terms: Terms) -> Option<Membership> {
        let is_process = matches!(terms.config.transport, Transport::Stdio(_));
        let place = is_process.then(|| tenant.host.reserve_process()).transpose().ok()?;
        let mut shares = self.0.lock();
        let share = shares.get(&terms).and_then(Weak::upgrade).unwrap_or_else(|| {
            let folder = tenant.common.folder.as_ref().map(|data| data.join("shared"));
            let mut options = HostOptions::default();
            options.log_dir = folder.as_ref().map(|folder| folder.join("logs"));
            options.osv = tenant.common.osv.clone();
            let (host, audience) = (Host::new(options), Audience::default());
            let maker = LaneMaker { terms: terms.clone(), host, folder, audience };
            let share = Arc::new(Share { lane: ArcSwap::new(maker.open()), maker });
            shares.insert(terms, Arc::downgrade(&share));
            share
        });
        share.maker.audience.lock().push(tenant.changed.clone());
        Some(Membership { share, tenant: tenant.changed.clone(), _place: place })
    }

    pub(crate) fn sweep(&self) {
        self.0.lock().retain(|_, share| share.strong_count() > 0);
    }
}

impl LaneMaker {
    fn open(&self) -> Arc<Lane> {
        let mut options = Options::new(self.terms.name.clone());
        options.host = self.host.clone();
        options.capabilities = self.terms.capabilities;
        let cache = self.folder.as_ref().map(|folder| FolderCache::new(folder.join("schemas")));
        options.schema_cache = cache.map(|cache| Arc::new(cache) as _);
        Lane::new(self.terms.config.clone(), options, self.audience.clone(), None)
    }
}

impl Membership {
    pub(super) fn lane(&self) -> Arc<Lane> {
        self.share.lane.load_full()
    }

    pub(super) fn stderr(&self) -> Vec<String> {
        self.share.maker.host.log(&self.share.maker.terms.name).tail()
    }

    pub(super) fn has_company(&self) -> bool {
        self.share.maker.audience.lock().iter().any(|member| !member.same_channel(&self.tenant))
    }

    /// Moves every member to a new connection, unless the present one was opened after `asked`. Calls in flight
    /// finish on the old one, so no tenant's restart fails another's call.
    pub(super) fn renew(&self, asked: Instant) {
        if self.lane().opened <= asked {
            self.share.lane.store(self.share.maker.open());
            self.share.maker.audience.lock().iter().for_each(|member| member.send_replace(()));
        }
    }
}

impl Drop for Membership {
    fn drop(&mut self) {
        let mut audience = self.share.maker.audience.lock();
        if let Some(at) = audience.iter().position(|member| member.same_channel(&self.tenant)) {
            audience.swap_remove(at);
        }
    }
}
