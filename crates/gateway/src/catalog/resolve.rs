//! From the name of a tool or prompt to the server that has it.

use std::sync::Arc;

use futures_util::FutureExt;
use futures_util::future::join_all;
use toolyard_config::CuratedTool;
use toolyard_policy::{Denial, Permit, Scope};
use toolyard_upstream::ListKind;

use super::{Offer, Offers, Utility, decide, decide_listed, reachable, unless_found};
use crate::call::{CallError, Failure};
use crate::server::{Catalogue, Patience};
use crate::{Access, Door, Server, Trouble, View};

/// Where a call is going.
#[derive(Clone)]
pub(crate) struct Target {
    pub(crate) server: Arc<Server>,
    pub(crate) kind: ListKind,
    thing: Thing,
}

#[derive(Clone)]
enum Thing {
    Listed(Arc<Offers>, usize),
    /// A resource need not be in any list.
    Unlisted(String),
}

impl Target {
    pub(super) fn listed(server: &Arc<Server>, kind: ListKind, offers: Arc<Offers>, index: usize) -> Target {
        Target { server: server.clone(), kind, thing: Thing::Listed(offers, index) }
    }

    pub(crate) fn unlisted(server: &Arc<Server>, kind: ListKind, own_name: &str) -> Target {
        Target { server: server.clone(), kind, thing: Thing::Unlisted(own_name.to_owned()) }
    }

    /// The server's own name, or URI, for it.
    pub(crate) fn own_name(&self) -> &str {
        match &self.thing {
            Thing::Listed(offers, index) => &offers.at(*index).own_name,
            Thing::Unlisted(name) => name,
        }
    }

    pub(crate) fn offer(&self) -> Option<&Offer> {
        match &self.thing {
            Thing::Listed(offers, index) => Some(offers.at(*index)),
            Thing::Unlisted(_) => None,
        }
    }

    /// What the operator has set for this tool.
    pub(crate) fn curation(&self) -> Option<&CuratedTool> {
        self.server.config().curation.tools.get(self.own_name()).filter(|_| self.kind == ListKind::Tools)
    }

    pub(crate) fn decide(&self, access: &Access, permit: &Permit<'_>) -> Result<(), Denial> {
        match self.offer() {
            Some(offer) => decide_listed(access, permit, &self.server, self.kind, offer),
            None => decide(access, permit, &self.server, self.kind, self.own_name()),
        }
    }
}

/// One search for a name. It keeps the first reason for not finding it.
struct Search<'a> {
    access: &'a Arc<Access>,
    kind: ListKind,
    name: &'a str,
    miss: Option<CallError>,
}

/// Finds what `name` means to this caller. A server is only asked for its list if the caller may use that name
/// on it, and only if what is already known does not settle the matter.
pub(crate) async fn resolve_name(
    access: &Arc<Access>,
    kind: ListKind,
    name: &str,
) -> Result<Target, CallError> {
    let mut search = Search { access, kind, name, miss: None };
    let (candidates, prefixed) = search.candidates()?;
    match search.among_known(&candidates) {
        Some(found) => found,
        None => Box::pin(search.look_further(&candidates, prefixed)).await,
    }
}

/// [`resolve_name`] for a tool, asking no server. Where a list is missing, the target is a guess, with no offer.
pub(crate) fn resolve_known(access: &Arc<Access>, name: &str) -> Result<Target, CallError> {
    let kind = ListKind::Tools;
    let mut search = Search { access, kind, name, miss: None };
    let (candidates, _) = search.candidates()?;
    let likely =
        candidates.iter().filter_map(|server| Some((server, server.likely_tools(access).transpose()?)));
    if let Some(found) = search.among_known(&candidates).or_else(|| search.choose(likely)) {
        return found;
    }
    if let Some(server) = candidates.iter().find(|server| matches!(server.likely_tools(access), Ok(None))) {
        let bare = server.namer.guess(name).unwrap_or(name);
        return Ok(Target::unlisted(server, kind, search.own_name(server, bare)));
    }
    let found = search.by_own_name(Lists::Likely).now_or_never().transpose()?.flatten();
    found.ok_or_else(|| search.miss.unwrap_or_else(|| Failure::Unknown.into()))
}

/// What stands in for a list that this caller's connection has not given.
#[derive(Clone, Copy)]
enum Lists {
    None,
    Fetched,
    Likely,
}

impl Search<'_> {
    /// The granted servers whose prefix fits, and whether any server's prefix fits at all.
    fn candidates(&mut self) -> Result<(Vec<Arc<Server>>, bool), CallError> {
        let state = self.access.tenant.state();
        let standing = self.access.standing(state.policy()).map_err(Failure::Caller)?;
        let mut servers: Vec<Arc<Server>> = match &self.access.caller.scope {
            Scope::Server(id) if self.takes_own_names() => {
                state.server_by_id(id).cloned().into_iter().collect()
            }
            _ => state.servers_fitting(self.name).cloned().collect(),
        };
        if servers.len() > 1 {
            servers.sort_by(|a, b| (a.handle(), a.id()).cmp(&(b.handle(), b.id())));
            servers.dedup_by(|a, b| Arc::ptr_eq(a, b));
        }
        let prefixed = servers.iter().any(|server| !server.namer.prefix().is_empty());
        servers.retain(|server| {
            let guess = match server.namer.guess(self.name) {
                _ if self.access.view == View::Itself => Some(self.name),
                None if self.takes_own_names() && !self.name.starts_with(server.namer.prefix()) => {
                    Some(self.name)
                }
                guess => guess,
            };
            let verdict = standing.server(server.id()).and_then(|permit| {
                let allows = |own_name| self.could_be_granted(&permit, server, own_name);
                let Some(guess) = guess else {
                    return if self.kind == ListKind::Tools { Ok(()) } else { allows("") };
                };
                // A server's own name may happen to begin with its prefix.
                let is_own = || {
                    let known = server.known(self.access, self.kind).ok().flatten();
                    known.is_some_and(|known| known.offers.own_named(self.name).is_some())
                };
                allows(guess).or_else(|denial| if is_own() { allows(self.name) } else { Err(denial) })
            });
            verdict
                .map_err(|denial| {
                    self.note_denial(server, self.own_name(server, guess.unwrap_or(self.name)), denial)
                })
                .is_ok()
        });
        Ok((servers, prefixed))
    }

    /// Only the catalogue tells whether a name is a utility tool's, so until then either grant will do.
    fn could_be_granted(&self, permit: &Permit<'_>, server: &Server, bare: &str) -> Result<(), Denial> {
        let own_name = self.own_name(server, bare);
        decide(self.access, permit, server, self.kind, own_name).or_else(|denial| {
            let utility =
                Utility::named(self.access, server, own_name).filter(|_| self.kind == ListKind::Tools);
            utility.map_or(Err(denial), |utility| utility.decide(permit))
        })
    }

    fn own_name<'n>(&self, server: &'n Server, bare: &'n str) -> &'n str {
        if self.kind == ListKind::Tools { server.config().rules.own_name(bare) } else { bare }
    }

    /// A request that names its server apart from the tool gives the tool's own name.
    fn takes_own_names(&self) -> bool {
        let names_a_server = matches!(self.access.caller.scope, Scope::Server(_));
        names_a_server && (self.access.view == View::Itself || self.access.door == Door::Rest)
    }

    fn look_in(&mut self, server: &Arc<Server>, offers: Arc<Offers>) -> Option<Target> {
        let own = offers.own_named(self.name).filter(|_| self.takes_own_names());
        match own.or_else(|| offers.named(self.name).filter(|_| self.access.view != View::Itself)) {
            Some(index) => self.if_granted(Target::listed(server, self.kind, offers, index)),
            None => {
                self.note_if_withheld(server, &offers);
                None
            }
        }
    }

    /// Only a caller who is granted a tool is told that it is withheld.
    fn note_if_withheld(&mut self, server: &Arc<Server>, offers: &Offers) {
        let meant = offers.withheld.iter().find(|tool| {
            let bare = server.config().rules.bare_name(&tool.own_name);
            self.name == bare
                || self.name == server.namer.name(bare)
                || self.name == server.namer.spare_name(bare)
        });
        if let Some(tool) = meant
            && self.if_granted(Target::unlisted(server, self.kind, &tool.own_name)).is_some()
        {
            self.note_denial(server, &tool.own_name, tool.denial.clone());
        }
    }

    fn if_granted(&mut self, target: Target) -> Option<Target> {
        let state = self.access.tenant.state();
        let verdict = self
            .access
            .standing(state.policy())
            .and_then(|standing| target.decide(self.access, &standing.server(target.server.id())?));
        verdict.map_err(|denial| self.note_denial(&target.server, target.own_name(), denial)).ok()?;
        Some(target)
    }

    fn among_known(&mut self, candidates: &[Arc<Server>]) -> Option<Result<Target, CallError>> {
        let (access, kind) = (self.access, self.kind);
        self.choose(
            candidates.iter().filter_map(|server| Some((server, server.known(access, kind).transpose()?))),
        )
    }

    /// A name that two servers give means neither, so that it never moves from one's tool to the other's.
    fn choose<'s>(
        &mut self,
        catalogues: impl Iterator<Item = (&'s Arc<Server>, Result<Catalogue, Trouble>)>,
    ) -> Option<Result<Target, CallError>> {
        let name = self.name;
        let mut found = catalogues.filter_map(|(server, catalogue)| {
            let offers = catalogue.map_err(|trouble| self.note_trouble(server, trouble)).ok()?.offers;
            self.look_in(server, offers)
        });
        let first = found.next()?;
        let Some(second) = found.next() else { return Some(Ok(first)) };
        let all: Vec<Target> = [first, second].into_iter().chain(found).collect();
        let by_spare_name =
            all.iter().find(|target| target.offer().is_some_and(|offer| *offer.spare_name == *name));
        Some(by_spare_name.cloned().ok_or_else(|| {
            let names =
                all.iter().filter_map(Target::offer).take(10).map(|offer| offer.spare_name.to_string());
            Failure::Ambiguous(names.collect()).into()
        }))
    }

    async fn look_further(mut self, candidates: &[Arc<Server>], prefixed: bool) -> Result<Target, CallError> {
        let (access, kind) = (self.access, self.kind);
        // After a refusal, no server is asked again for a list that it has given.
        let is_worth_asking = |server: &&Arc<Server>| {
            server.known(access, kind).is_ok_and(|known| known.is_none() || self.miss.is_none())
        };
        let asked: Vec<_> = candidates.iter().filter(is_worth_asking).collect();
        let asking = join_all(asked.iter().map(|server| server.current(access, kind, Patience::Full)));
        let found = match unless_found(asking, || self.among_known(candidates)).await {
            Ok(catalogues) => self.choose(asked.iter().copied().zip(catalogues)),
            Err(found) => Some(found),
        };
        if let Some(found) = found {
            return found;
        }
        if !self.takes_own_names()
            && let Some(target) =
                self.by_own_name(if prefixed { Lists::None } else { Lists::Fetched }).await?
        {
            return Ok(target);
        }
        Err(self.miss.unwrap_or_else(|| Failure::Unknown.into()))
    }

    /// LiteLLM's clients and the pages of apps call tools without a prefix. That works where it has one meaning.
    async fn by_own_name(&mut self, missing: Lists) -> Result<Option<Target>, CallError> {
        let (access, kind) = (self.access, self.kind);
        let mut servers = reachable(access).map_err(Failure::Caller)?;
        servers.retain(|server| {
            let state = access.tenant.state();
            access.standing(state.policy()).is_ok_and(|standing| {
                standing
                    .server(server.id())
                    .is_ok_and(|permit| self.could_be_granted(&permit, server, self.name).is_ok())
            })
        });
        let catalogues = join_all(servers.iter().map(|server| async move {
            match (server.known(access, kind), missing) {
                (Ok(None), Lists::Fetched) => server.current(access, kind, Patience::Bounded).await.ok(),
                (Ok(None), Lists::Likely) => server.likely_tools(access).ok().flatten(),
                (known, _) => known.ok().flatten(),
            }
        }))
        .await;
        let mut found: Vec<Target> = (servers.iter().zip(catalogues))
            .filter_map(|(server, catalogue)| {
                let offers = catalogue?.offers;
                let index = offers.own_named(self.name)?;
                self.if_granted(Target::listed(server, kind, offers, index))
            })
            .collect();
        if found.len() > 1 {
            let names = found.iter().filter_map(Target::offer).take(10).map(|offer| offer.name.to_string());
            return Err(Failure::Ambiguous(names.collect()).into());
        }
        Ok(found.pop())
    }

    fn note_denial(&mut self, server: &Arc<Server>, own_name: &str, denial: Denial) {
        let target = Target::unlisted(server, self.kind, own_name);
        self.miss.get_or_insert_with(|| CallError::at(&target, Failure::Hidden(denial)));
    }

    /// A granted server that cannot say what it has is a better answer than a denial on another.
    fn note_trouble(&mut self, server: &Arc<Server>, trouble: Trouble) {
        if !self.miss.as_ref().is_some_and(|miss| matches!(miss.failure(), Failure::Server(_))) {
            let guess = server.namer.guess(self.name).filter(|_| self.access.view != View::Itself);
            let target =
                Target::unlisted(server, self.kind, self.own_name(server, guess.unwrap_or(self.name)));
            self.miss = Some(CallError::at(&target, Failure::Server(trouble)));
        }
    }
}
