//! A server's lists as one caller sees them, and how long a listing waits for them.

use std::pin::pin;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::time::{Duration, Instant};

use futures_util::FutureExt;
use toolyard_upstream::{ListKind, Listing};

use super::{Lane, OFFERS_KEPT, Pool, Server, Trouble, is_given_up};
use crate::Access;
use crate::catalog::{Offers, Utility};

/// All that a listing grants a server which has already kept one waiting.
const STALLED_WAIT: Duration = Duration::from_millis(150);

/// One of a server's lists as one caller's connection gave it.
pub(crate) struct Catalogue {
    pub(crate) offers: Arc<Offers>,
    /// Until when the server lets it be cached.
    pub(crate) expires: Option<Instant>,
}

/// Whether to hold on for a slow server, which only its own callers should have to.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Patience {
    Full,
    Bounded,
}

/// What listings have learnt about waiting for this server.
#[derive(Default)]
pub(crate) struct Pace {
    /// For each list: a listing gave up on it. No listing waits for the server until it gives that list in time.
    pub(crate) stalled: [AtomicBool; 4],
    /// For each list: a fetch goes on in the background.
    pub(crate) catching_up: [AtomicBool; 4],
    /// Some listing went out without it, so the arrival of its catalogue is news.
    pub(crate) missed: AtomicBool,
}

impl Pace {
    pub(crate) fn is_stalled(&self) -> bool {
        self.stalled.iter().any(|stalled| stalled.load(Relaxed))
    }
}

impl Server {
    /// The list as it is now. While the server is slow or briefly away, the last one seen stands in.
    pub(crate) async fn current(
        self: &Arc<Server>,
        access: &Arc<Access>,
        kind: ListKind,
        patience: Patience,
    ) -> Result<Catalogue, Trouble> {
        let fetched = match patience {
            Patience::Full => self.fetch(access, kind).await,
            Patience::Bounded => self.fetch_in_time(access, kind).await,
        };
        let trouble = match fetched {
            Ok(catalogue) => return Ok(catalogue),
            Err(trouble) => self.or_ask(access, trouble),
        };
        let lane = self.lane(access)?;
        let standing_in = lane.as_ref().filter(|lane| !is_given_up(lane) && trouble.may_pass());
        if let Some(catalogue) = standing_in.and_then(|lane| self.last_seen(access, lane, kind)) {
            return Ok(Catalogue { expires: None, ..catalogue });
        }
        if let Ok(pool) = &self.pool {
            pool.pace.missed.store(true, Relaxed);
        }
        let cause =
            lane.filter(|_| matches!(trouble, Trouble::Slow)).and_then(|lane| lane.connection.status().error);
        Err(cause.map_or(trouble, Trouble::Upstream))
    }

    /// The list as it was last seen on this caller's connection.
    pub(crate) fn known(&self, access: &Access, kind: ListKind) -> Result<Option<Catalogue>, Trouble> {
        Ok(self.lane(access)?.and_then(|lane| self.last_seen(access, &lane, kind)))
    }

    /// The tools that this caller would most likely be given, without asking for them.
    pub(crate) fn likely_tools(&self, access: &Access) -> Result<Option<Catalogue>, Trouble> {
        Ok(self.likely_lane(access)?.and_then(|lane| {
            // Asking for this reads a lazy server's tools from the schema cache.
            lane.connection.info();
            self.last_seen(access, &lane, ListKind::Tools)
        }))
    }

    fn last_seen(&self, access: &Access, lane: &Lane, kind: ListKind) -> Option<Catalogue> {
        lane.connection
            .listed(kind)
            .filter(|_| !self.awaits_pins(kind))
            .map(|listing| self.catalogue(lane, kind, &listing, Utility::are_for(access, self)))
    }

    async fn fetch(&self, access: &Access, kind: ListKind) -> Result<Catalogue, Trouble> {
        let (pool, want) = self.want(access)?;
        self.await_token(access, &want.config).await?;
        let mut lane = pool.for_listing(&want).await?;
        let listing = match lane.list(kind).await {
            Err(error) if error.kind() == toolyard_upstream::ErrorKind::EraRefused => {
                lane = pool.connect(&want).await?.0;
                lane.list(kind).await?
            }
            listed => listed?,
        };
        if self.awaits_pins(kind) {
            return Box::pin(self.pin_first(access, &lane, listing)).await;
        }
        Ok(self.catalogue(&lane, kind, &listing, Utility::are_for(access, self)))
    }

    async fn fetch_in_time(
        self: &Arc<Server>,
        access: &Arc<Access>,
        kind: ListKind,
    ) -> Result<Catalogue, Trouble> {
        let pool = self.pool.as_ref().map_err(Trouble::clone)?;
        let stalled = pool.pace.is_stalled();
        let full_wait = access.tenant.common.settings().limits.listing_wait;
        let wait = if stalled { full_wait.min(STALLED_WAIT) } else { full_wait };
        let started = Instant::now();
        let mut fetch = pin!(self.fetch(access, kind));
        // An answer from memory says nothing about the server's pace.
        if let Some(remembered) = fetch.as_mut().now_or_never() {
            return remembered;
        }
        if let Ok(fetched) = tokio::time::timeout(wait, fetch).await {
            // A slow failure cost this listing as much as no answer would have.
            let wasted = fetched.is_err() && (stalled || started.elapsed() > STALLED_WAIT);
            // It may only have caught the end of a slow fetch.
            let in_time = fetched.is_ok() && !pool.pace.catching_up[kind.index()].load(Relaxed);
            if in_time || wasted {
                pool.pace.stalled[kind.index()].store(wasted, Relaxed);
            }
            return fetched;
        }
        pool.pace.stalled[kind.index()].store(true, Relaxed);
        if !pool.pace.catching_up[kind.index()].swap(true, Relaxed) {
            tokio::spawn(self.clone().catch_up(pool.clone(), access.clone(), kind, started + full_wait));
        }
        Err(Trouble::Slow)
    }

    /// Finishes a fetch that a listing gave up on, so that clients hear of the late server. The server stays
    /// stalled unless the list comes before `due`.
    async fn catch_up(self: Arc<Server>, pool: Arc<Pool>, access: Arc<Access>, kind: ListKind, due: Instant) {
        let mut changes = access.tenant.changes();
        let removed = async {
            while access.tenant.state().server_by_id(self.id()).is_some_and(|now| now.shares_pool_with(&self))
            {
                let _ = changes.changed().await;
            }
        };
        tokio::select! {
            fetched = self.fetch(&access, kind) => {
                pool.pace.stalled[kind.index()].store(fetched.is_err() || Instant::now() >= due, Relaxed);
            }
            () = removed => {}
        }
        pool.pace.catching_up[kind.index()].store(false, Relaxed);
        pool.wake_audience();
    }

    pub(super) fn catalogue(
        &self,
        lane: &Lane,
        kind: ListKind,
        listing: &Listing,
        with_utilities: bool,
    ) -> Catalogue {
        let nothing = self.awaits_pins(kind).then(|| Listing::new(Vec::new()));
        let listing = nothing.as_ref().unwrap_or(listing);
        let utilities =
            if with_utilities && kind == ListKind::Tools { Utility::offered(self, lane) } else { Vec::new() };
        let mut kept = self.offers.lock();
        match kept.iter().position(|offers| offers.is_of(kind, listing, &utilities)) {
            Some(at) => kept[..=at].rotate_right(1),
            None => {
                let offers = Offers::new(self, kind, listing, utilities);
                if !kept.iter().any(|known| known.is_from(kind, listing)) {
                    offers
                        .all_warnings(self)
                        .iter()
                        .for_each(|warning| tracing::warn!(server = self.name(), "{warning}"));
                }
                kept.truncate(OFFERS_KEPT - 1);
                kept.insert(0, Arc::new(offers));
            }
        }
        Catalogue { offers: kept[0].clone(), expires: listing.expires }
    }

    /// Whether a listing has gone out without this server.
    pub(crate) fn was_missed(&self) -> bool {
        self.pool.as_ref().is_ok_and(|pool| pool.pace.missed.load(Relaxed))
    }
}
