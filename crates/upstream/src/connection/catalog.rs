//! Keeps the server's lists, and fetches each again when it goes stale.
//!
//! Every reason to fetch raises a list's `due` count. One task for each list fetches until `done` has caught
//! up, so any number of callers and announcements cost one fetch at a time.

use std::sync::Arc;
use std::time::{Duration, Instant};

use toolyard_wire::{Object, code};

use super::driver::{Core, Job, Shared};
use super::report::Report;
use crate::cache::{self, Entry};
use crate::listing::Pages;
use crate::session::Role;
use crate::supervisor::{Demand, Event, doubled, later};
use crate::{Error, ListKind, Listing, Request, State};

/// Announcements that follow a fetch this closely are a burst. The first few are served at once.
const BURST_GAP: Duration = Duration::from_secs(1);
const FREE_IN_A_BURST: u32 = 3;
const FIRST_PAUSE: Duration = Duration::from_millis(25);
const LONGEST_PAUSE: Duration = Duration::from_millis(500);

#[derive(Default)]
pub(super) struct Catalog([Shelf; 4]);

#[derive(Default)]
struct Shelf {
    listing: Option<Arc<Listing>>,
    /// Why the last fetch failed.
    error: Option<Error>,
    due: u64,
    done: u64,
    fetched: Option<Instant>,
    burst: u32,
    /// A caller has waited for it; one has stopped waiting before it came.
    awaited: bool,
    given_up: bool,
    fetching: bool,
    /// Fetch it on connecting, even though it has never been fetched.
    wanted: bool,
    announced: bool,
    /// Not to be served while the server is away.
    void: bool,
}

impl Catalog {
    pub(super) fn last(&self, kind: ListKind) -> Option<Arc<Listing>> {
        self.0[kind.index()].listing.clone()
    }

    pub(super) fn want(&mut self, kind: ListKind) {
        self.0[kind.index()].wanted = true;
    }

    pub(super) fn distrust(&mut self) {
        self.0.iter_mut().for_each(|shelf| shelf.void = true);
    }
}

impl Core {
    fn shelf(&mut self, kind: ListKind) -> &mut Shelf {
        &mut self.catalog.0[kind.index()]
    }

    fn fetch(&mut self, kind: ListKind) {
        let shelf = self.shelf(kind);
        shelf.due += 1;
        if !std::mem::replace(&mut shelf.fetching, true) {
            self.jobs.push(Job::Fetch(kind));
        }
    }

    /// Fetches the lists that are in use, or all of them.
    pub(super) fn refetch_lists(&mut self, all: bool) {
        for kind in ListKind::ALL {
            let shelf = self.shelf(kind);
            if all || shelf.wanted || shelf.listing.is_some() {
                self.fetch(kind);
            }
        }
    }

    pub(super) fn withdraw_lists(&mut self) {
        self.catalog.distrust();
        let known = ListKind::ALL.into_iter().filter(|kind| self.catalog.last(*kind).is_some());
        self.jobs.extend(known.map(Job::Withdrawn));
    }

    fn servable(&mut self, kind: ListKind) -> Option<Arc<Listing>> {
        let shelf = &self.catalog.0[kind.index()];
        let listing = shelf.listing.clone().filter(|_| !shelf.void)?;
        let good = match self.state {
            State::Connected => shelf.done == shelf.due && shelf.error.is_none() && !listing.has_expired(),
            State::Lazy => !listing.has_expired(),
            State::Idle | State::Connecting => true,
            State::Reconnecting => {
                self.supervisor.admit(Instant::now(), Demand::Session { patient: false });
                true
            }
            State::Configured | State::Parked | State::Failed | State::Closed => false,
        };
        good.then_some(listing)
    }
}

impl Shared {
    pub(super) async fn list(self: &Arc<Self>, kind: ListKind, afresh: bool) -> Result<Arc<Listing>, Error> {
        self.recall();
        let mut awaited = None;
        let wait = Wait { shared: self, kind };
        let outcome = self
            .until(|core| {
                if awaited.is_none() {
                    if !afresh && let Some(listing) = core.servable(kind) {
                        return Some(Ok(listing));
                    }
                    if afresh || core.shelf(kind).done == core.shelf(kind).due {
                        core.fetch(kind);
                    }
                    let shelf = core.shelf(kind);
                    (shelf.wanted, shelf.awaited) = (true, true);
                    awaited = Some(shelf.due);
                }
                let shelf = core.shelf(kind);
                if Some(shelf.done) < awaited {
                    return None;
                }
                if let Some(error) = &shelf.error {
                    return Some(Err(error.clone()));
                }
                Some(shelf.listing.clone().ok_or_else(Error::closed))
            })
            .await;
        std::mem::forget(wait);
        outcome
    }

    /// The server says that a list has changed.
    pub(crate) fn announced(self: &Arc<Self>, epoch: u64, kind: ListKind) {
        let mut core = self.lock();
        // Until the session is connected nothing has been fetched from it.
        if core.is_connected(epoch) {
            core.shelf(kind).announced = true;
            core.fetch(kind);
            if kind == ListKind::Resources && core.catalog.last(ListKind::ResourceTemplates).is_some() {
                core.fetch(ListKind::ResourceTemplates);
            }
            self.settle(core);
        }
    }

    /// Announcements may have been missed.
    pub(crate) fn heard_nothing_for_a_while(self: &Arc<Self>, epoch: u64) {
        let mut core = self.lock();
        if core.is_connected(epoch) {
            core.refetch_lists(false);
            self.settle(core);
        }
    }

    pub(super) async fn fetch_while_stale(self: Arc<Self>, kind: ListKind) {
        loop {
            self.sit_out_burst(kind).await;
            let ready = self.ready(false).await;
            let (round, announced) = {
                let mut core = self.lock();
                let shelf = core.shelf(kind);
                (shelf.due, std::mem::take(&mut shelf.announced))
            };
            let outcome = match &ready {
                Ok((_, info)) if info.offers(kind) => self.fetch_pages(kind).await,
                Ok(_) => Ok(Listing::new(Vec::new())),
                Err(error) => Err(error.clone()),
            };
            let (news, more) = self.lock().shelf(kind).put(round, outcome, ready.is_ok());
            self.changed.notify_waiters();
            if news.worth_saving {
                self.remember();
            }
            if announced || news.worth_telling {
                self.tell_changed(kind, announced);
            }
            if !more {
                return;
            }
        }
    }

    async fn sit_out_burst(&self, kind: ListKind) {
        let burst = {
            let mut core = self.lock();
            let shelf = core.shelf(kind);
            let close = shelf.announced && shelf.fetched.is_some_and(|at| at.elapsed() < BURST_GAP);
            shelf.burst = if close { shelf.burst.saturating_add(1) } else { 0 };
            shelf.burst
        };
        if burst > FREE_IN_A_BURST {
            tokio::time::sleep(doubled(FIRST_PAUSE, burst - FREE_IN_A_BURST, LONGEST_PAUSE)).await;
        }
    }

    async fn fetch_pages(self: &Arc<Self>, kind: ListKind) -> Result<Listing, Error> {
        let (method, config) = (kind.method(), &self.config);
        let mut pages = Pages::new(kind);
        let mut params = Object::new();
        for number in 1.. {
            let mut request = Request::new(method, params);
            request.capabilities = self.options.capabilities;
            let deadline = later(Instant::now(), config.timeout);
            let result = match self.request(request, Role::Listing, deadline).await {
                Ok(result) => result,
                Err(error) if number == 1 && cannot_list(kind, &error) => {
                    return Ok(Listing::new(Vec::new()));
                }
                Err(error) => return Err(error),
            };
            let Some(cursor) = pages.add(&result)? else { break };
            if number >= config.max_pages || pages.bytes >= config.max_message_bytes {
                Report::CutShort { kind, pages: number }.write(self);
                pages.cut_short = true;
                break;
            }
            params = Object::new().with("cursor", cursor);
        }
        if pages.skipped > 0 {
            self.note(&format!("{method}: {} items without a `{}` are left out", pages.skipped, kind.key()));
        }
        Ok(pages.finish())
    }

    pub(super) fn tell_changed(&self, kind: ListKind, announced: bool) {
        if let Some(observer) = &self.options.observer {
            observer.listing_changed(kind, announced);
        }
    }

    pub(super) fn remembers(&self) -> bool {
        self.config.lazy && self.options.schema_cache.is_some()
    }

    fn cache_key(&self) -> String {
        cache::key(&self.config, self.protocol(), self.options.capabilities)
    }

    /// Reads a lazy server's catalogue from the schema cache, the first time.
    pub(super) fn recall(self: &Arc<Self>) {
        let Some(cache) = self.options.schema_cache.as_ref().filter(|_| self.config.lazy) else { return };
        self.recalled.call_once(|| {
            let saved = cache.load(&self.cache_key());
            let Some(entry) = saved.and_then(|bytes| Entry::decode(bytes, self.config.max_depth)) else {
                return;
            };
            let mut core = self.lock();
            if core.state == State::Configured {
                core.info = Some(entry.info);
                for (shelf, listing) in core.catalog.0.iter_mut().zip(entry.listings) {
                    shelf.listing = listing;
                }
                self.handle(core, Event::Cached);
            }
        });
    }

    fn remember(self: &Arc<Self>) {
        let Some(cache) = self.options.schema_cache.clone().filter(|_| self.config.lazy) else { return };
        let shared = self.clone();
        tokio::task::spawn_blocking(move || {
            // Taken before the catalogue is read, so that the last to write has the newest.
            let _saving = shared.saving.lock();
            let (info, listings) = {
                let core = shared.lock();
                // A cut list would be read back as a whole one, and outlast a higher limit.
                let whole = |kind| core.catalog.last(kind).filter(|listing| !listing.cut_short);
                (core.info.clone(), ListKind::ALL.map(whole))
            };
            if let Some(info) = info {
                cache.save(&shared.cache_key(), Entry { info, listings }.encode().as_bytes());
            }
        });
    }
}

/// Dropped only by a caller that stops waiting for a list.
struct Wait<'a> {
    shared: &'a Shared,
    kind: ListKind,
}

impl Drop for Wait<'_> {
    fn drop(&mut self) {
        self.shared.lock().shelf(self.kind).given_up = true;
    }
}

fn cannot_list(kind: ListKind, error: &Error) -> bool {
    let invalid =
        error.rpc().is_some_and(|rpc| matches!(rpc.code, code::INVALID_REQUEST | code::INVALID_PARAMS));
    error.is_unsupported() || (invalid && kind != ListKind::Tools)
}

#[derive(Default)]
struct News {
    worth_saving: bool,
    worth_telling: bool,
}

impl Shelf {
    /// Stores what a fetch brought, and says whether another is due.
    fn put(&mut self, round: u64, outcome: Result<Listing, Error>, was_connected: bool) -> (News, bool) {
        (self.done, self.fetching) = (round, self.due > round);
        let is_first = self.fetched.replace(Instant::now()).is_none();
        let mut news = News::default();
        match outcome {
            Ok(listing) => {
                let differs = self.listing.as_ref().is_none_or(|old| old.digest != listing.digest);
                let renewed = listing.expires.is_some() && !listing.has_expired();
                // A first list is no news to those who are about to get it as their answer.
                let only_awaited = self.listing.is_none() && self.awaited && !self.given_up;
                let back = self.void || self.error.is_some();
                news = News {
                    worth_saving: differs || renewed || is_first,
                    worth_telling: back || (differs && !only_awaited),
                };
                (self.listing, self.error, self.void) = (Some(Arc::new(listing)), None, false);
            }
            Err(error) => {
                // Asking again on every connect could keep crashing a server that otherwise works.
                self.wanted &= !was_connected;
                self.error = Some(error);
            }
        }
        (news, self.fetching)
    }
}
