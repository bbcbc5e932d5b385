//! One list across all of a caller's servers.

use std::borrow::Cow;
use std::collections::HashMap;
use std::sync::Arc;
use std::time::{Duration, Instant};

use futures_util::future::join_all;
use toolyard_policy::{Denial, Permit, Standing};
use toolyard_upstream::ListKind;
use toolyard_wire::{Era, Json, Object};

use super::offers::{move_page, names_are_uris};
use super::{Offer, Offers, decide_listed, offered_uri, reachable};
use crate::server::{Catalogue, Patience};
use crate::{Access, Server, Trouble, View};

/// What one caller is offered of one kind, and which servers could not say.
pub struct Listed {
    access: Arc<Access>,
    kind: ListKind,
    parts: Vec<Part>,
}

struct Part {
    server: Arc<Server>,
    catalogue: Result<Catalogue, Trouble>,
    /// Indexes of the granted offers, each with whether it goes under its spare name.
    shown: Vec<(usize, bool)>,
}

/// One thing in a listing.
#[derive(Clone, Copy)]
pub struct Entry<'a> {
    listed: &'a Listed,
    server: &'a Arc<Server>,
    pub(crate) offer: &'a Offer,
    displaced: bool,
}

/// Asks every server in the caller's scope, side by side. A slow one is left out rather than waited for, unless
/// it is the only one asked for.
pub async fn list(access: &Arc<Access>, kind: ListKind) -> Result<Listed, Denial> {
    let patience = if access.addresses_one_server() { Patience::Full } else { Patience::Bounded };
    let mut servers = reachable(access)?;
    {
        let state = access.tenant.state();
        let standing = access.standing(state.policy())?;
        servers.retain(|server| standing.server(server.id()).is_ok_and(|permit| may_hold_any(&permit, kind)));
    }
    let catalogues = join_all(servers.iter().map(|server| async move {
        if kind == ListKind::Resources && only_pages_are_granted(access, server) {
            // Which pages those are is written in the tools.
            server.current(access, ListKind::Tools, patience).await?;
        }
        server.current(access, kind, patience).await
    }))
    .await;

    // The wait may have been long, so the grant is read after it.
    let state = access.tenant.state();
    let standing = access.standing(state.policy())?;
    let parts = servers.into_iter().zip(catalogues).filter_map(|(server, catalogue)| {
        let permit = standing.server(server.id()).ok()?;
        let offers =
            catalogue.as_ref().map_or_else(|_| [].iter(), |catalogue| catalogue.offers.iter()).enumerate();
        let all_tools = kind == ListKind::Tools && permit.all_tools();
        let granted = offers.filter(|(_, offer)| {
            (all_tools && offer.utility.is_none())
                || decide_listed(access, &permit, &server, kind, offer).is_ok()
        });
        let mut shown = Vec::with_capacity(granted.size_hint().1.unwrap_or_default());
        granted.for_each(|(index, _)| shown.push((index, false)));
        Some(Part { server, catalogue, shown })
    });
    let mut parts: Vec<Part> = parts.collect();
    if parts.len() > 1 && (names_are_uris(kind) || prefixes_overlap(&parts)) {
        settle_collisions(access, &standing, kind, &mut parts);
    }
    Ok(Listed { access: access.clone(), kind, parts })
}

fn may_hold_any(permit: &Permit<'_>, kind: ListKind) -> bool {
    match kind {
        ListKind::Prompts => permit.prompts().is_ok(),
        ListKind::ResourceTemplates => permit.resources().is_ok(),
        _ => true,
    }
}

fn only_pages_are_granted(access: &Access, server: &Server) -> bool {
    let state = access.tenant.state();
    let standing = access.standing(state.policy());
    standing
        .is_ok_and(|standing| standing.server(server.id()).is_ok_and(|permit| permit.resources().is_err()))
}

/// Unless some server's names can begin as another's do, no two are the same.
fn prefixes_overlap(parts: &[Part]) -> bool {
    let mut stems: Vec<&str> = parts.iter().flat_map(|part| part.server.namer.stems()).collect();
    stems.sort_unstable();
    stems.windows(2).any(|pair| pair[1].starts_with(pair[0]))
}

/// What two servers both offer goes under its spare name on both, and so does what looks like a spare name.
fn settle_collisions(access: &Access, standing: &Standing<'_>, kind: ListKind, parts: &mut [Part]) {
    // A server that is away keeps its claims, so that names do not come and go with it.
    let away = parts.iter().filter(|part| part.catalogue.is_err()).filter_map(|Part { server, .. }| {
        Some((server.clone(), standing.server(server.id()).ok()?, server.known(access, kind).ok()??.offers))
    });
    let away: Vec<_> = away.collect();
    let mut present: Vec<_> = (parts.iter_mut())
        .filter_map(|part| Some((&part.server, &*part.catalogue.as_ref().ok()?.offers, &mut part.shown)))
        .collect();

    let mut claims: HashMap<&str, usize> = HashMap::new();
    let shown = present.iter().flat_map(|(server, offers, shown)| {
        let (server, offers): (&Arc<Server>, &Offers) = (*server, *offers);
        shown.iter().map(move |(at, _)| (server, offers.at(*at)))
    });
    let kept = away.iter().flat_map(|(server, permit, offers)| {
        let granted =
            offers.iter().filter(move |offer| decide_listed(access, permit, server, kind, offer).is_ok());
        granted.map(move |offer| (server, offer))
    });
    for (server, offer) in shown.chain(kept) {
        *claims.entry(&offer.name).or_default() += 1;
        if server.namer.has_chosen_prefix() && offer.spare_name != offer.name {
            *claims.entry(&offer.spare_name).or_default() += 1;
        }
    }
    for (server, offers, shown) in &mut present {
        for (at, displaced) in shown.iter_mut() {
            let name = &*offers.at(*at).name;
            // Some clients refuse a whole list, other servers' entries too, over one URI without a scheme.
            let is_unusable = || !name.contains(':') || access.tenant.links.is_anothers(access, name, server);
            *displaced = claims[name] > 1 || (kind == ListKind::Resources && is_unusable());
        }
    }
}

impl Listed {
    /// Where in a result's `_meta` [`Listed::outcomes_json`] goes.
    pub const OUTCOMES_KEY: &str = "litellm.ai/server_outcomes";

    pub fn entries(&self) -> impl Iterator<Item = Entry<'_>> {
        self.by_server().flat_map(|(.., shown)| shown.map(|(_, entry)| entry))
    }

    pub(crate) fn len(&self) -> usize {
        self.parts.iter().map(|part| part.shown.len()).sum()
    }

    /// Each server's whole catalogue, and the entries with their places in it.
    pub(crate) fn by_server(
        &self,
    ) -> impl Iterator<Item = (&Server, &Offers, impl Iterator<Item = (usize, Entry<'_>)>)> {
        self.parts.iter().filter_map(move |Part { server, catalogue, shown }| {
            let offers = &*catalogue.as_ref().ok()?.offers;
            let entry =
                move |&(at, displaced)| (at, Entry { listed: self, server, offer: offers.at(at), displaced });
            Some((&**server, offers, shown.iter().map(entry)))
        })
    }

    /// The tools that their servers' own filters withhold from everybody. Only an admin is shown any.
    pub fn disabled(&self) -> impl Iterator<Item = Entry<'_>> {
        let state = self.access.tenant.state();
        let is_admin = self.access.standing(state.policy()).is_ok_and(|standing| standing.is_admin());
        let parts = self.parts.iter().filter(move |_| is_admin && self.kind == ListKind::Tools);
        parts.flat_map(move |Part { server, catalogue, .. }| {
            let offers = catalogue.iter().flat_map(|catalogue| catalogue.offers.iter());
            offers
                .filter(|tool| {
                    tool.utility.is_none() && server.config().rules.offers(&tool.own_name).is_err()
                })
                .map(move |offer| Entry { listed: self, server, offer, displaced: false })
        })
    }

    /// For each server, how many entries it gave, or why none.
    pub fn outcomes(&self) -> impl Iterator<Item = (&Arc<Server>, Result<usize, &Trouble>)> {
        self.parts.iter().map(|part| (&part.server, part.catalogue.as_ref().map(|_| part.shown.len())))
    }

    /// The outcomes in LiteLLM's form.
    pub fn outcomes_json(&self) -> Json {
        let mut all = Object::new();
        for (server, outcome) in self.outcomes() {
            let mut described = Object::new().with("status", outcome.map_or_else(Trouble::outcome, |_| "ok"));
            match outcome.map_err(Trouble::http_status) {
                Ok(count) => described.set("tool_count", count as u64),
                Err(Some(status)) => described.set("http_status", u64::from(status)),
                Err(None) => {}
            }
            all.insert(server.handle(), described);
        }
        all.into()
    }

    /// How long a client may keep this: the least that any server allows.
    pub(crate) fn lifetime(&self) -> Duration {
        let expiries =
            self.parts.iter().map(|part| part.catalogue.as_ref().ok().and_then(|known| known.expires));
        expiries
            .min()
            .flatten()
            .map(|first| first.saturating_duration_since(Instant::now()))
            .unwrap_or_default()
    }
}

impl<'a> Entry<'a> {
    pub fn server(&self) -> &'a Arc<Server> {
        self.server
    }

    /// The name, or URI, under which this caller reaches it.
    pub fn name(&self) -> &'a str {
        match self.listed.access.view {
            View::Itself => &self.offer.bare_name,
            _ if self.displaced => &self.offer.spare_name,
            _ => &self.offer.name,
        }
    }

    /// What its server, grants and records call it.
    pub fn own_name(&self) -> &'a str {
        &self.offer.own_name
    }

    /// The definition under the server's own name.
    pub fn own_json(&self, era: Era) -> &'a Json {
        self.offer.own(era)
    }

    /// The definition as this caller is offered it.
    #[inline]
    pub fn json(&self, era: Era) -> Cow<'a, Json> {
        let Entry { listed, server, offer, displaced } = *self;
        if listed.access.view == View::Itself {
            return Cow::Borrowed(offer.own(era));
        }
        let moved_page = offer.page.as_deref().and_then(|page| offered_uri(&listed.access, server, page));
        if !displaced && moved_page.is_none() {
            return Cow::Borrowed(offer.named(era));
        }
        Cow::Owned(self.relabelled(era, moved_page))
    }

    fn relabelled(&self, era: Era, moved_page: Option<String>) -> Json {
        let Entry { listed, offer, displaced, .. } = *self;
        let mut item = offer.named(era).as_object().unwrap_or_default();
        if displaced {
            item.set(
                if names_are_uris(listed.kind) { listed.kind.key() } else { "name" },
                &*offer.spare_name,
            );
        }
        if let Some(page) = moved_page {
            move_page(&mut item, &page);
        }
        item.into()
    }
}
