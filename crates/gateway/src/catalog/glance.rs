//! A summary of one list as a caller would get it now, for telling whether it has changed. It asks no server.

use std::collections::HashMap;

use toolyard_policy::{Permit, ServerId, Standing};
use toolyard_upstream::ListKind;

use super::{Offer, decide_listed};
use crate::search::Finder;
use crate::server::is_given_up;
use crate::{Access, Server};

pub(crate) struct Glance {
    search_tools: bool,
    servers: HashMap<ServerId, Sight>,
}

#[derive(Clone, Copy)]
struct Sight {
    /// Of the granted entries: zero if there are none, `None` if the list has not been fetched.
    fingerprint: Option<u64>,
    announcements: u32,
    /// Nothing in the list is hidden from this caller, so whatever the server announces concerns it.
    whole: bool,
    missed: bool,
    /// The list is not the one that its connection first gave out.
    revised: bool,
}

impl Glance {
    pub(crate) fn of(access: &Access, standing: &Standing<'_>, kind: ListKind) -> Glance {
        if kind == ListKind::Tools && !Finder::offered(access, standing).is_empty() {
            return Glance { search_tools: true, servers: HashMap::new() };
        }
        let state = access.tenant.state();
        let sights = standing.servers().into_iter().filter_map(|permit| {
            let server = state.server_by_id(&permit.rules().id)?;
            Some((server.id().clone(), Sight::of(access, &permit, server, kind)?))
        });
        Glance { search_tools: false, servers: sights.collect() }
    }

    pub(crate) fn differs_from(&self, before: &Glance) -> bool {
        let lost = |(id, sight): (_, &Sight)| sight.fingerprint != Some(0) && !self.servers.contains_key(id);
        let changed = |(id, now): (_, &Sight)| match before.servers.get(id) {
            None => now.fingerprint != Some(0),
            Some(before) => {
                let announced = now.announcements > before.announcements;
                match (before.fingerprint, now.fingerprint) {
                    // A list that is fetched for the first time has not changed, unless somebody went without it.
                    // But it may have been fetched, and have changed, between the two glances.
                    (None, Some(seen)) => {
                        now.revised || (now.whole && announced) || (seen != 0 && (now.missed || announced))
                    }
                    (earlier, later) => earlier != later || (now.whole && announced),
                }
            }
        };
        self.search_tools != before.search_tools
            || before.servers.iter().any(lost)
            || self.servers.iter().any(changed)
    }
}

impl Sight {
    /// `None` if the server has nothing of this kind for this caller, whatever it lists.
    fn of(access: &Access, permit: &Permit<'_>, server: &Server, kind: ListKind) -> Option<Sight> {
        let whole = match kind {
            ListKind::Tools => permit.all_tools(),
            ListKind::Prompts => permit.prompts().ok().map(|()| true)?,
            _ => permit.resources().ok().map(|()| true)?,
        };
        let lane = server.lane(access).ok()?;
        let fingerprint = match (&lane, server.known(access, kind).ok()?) {
            (Some(lane), _) if is_given_up(lane) => Some(0),
            (_, known) => known.map(|known| {
                let granted = |offer: &&Offer| {
                    (whole && offer.utility.is_none())
                        || decide_listed(access, permit, server, kind, offer).is_ok()
                };
                let offers = known.offers.iter().filter(granted);
                offers.fold(0, |sum: u64, offer| sum.wrapping_add(offer.fingerprint))
            }),
        };
        let revised = lane.as_ref().is_some_and(|lane| lane.is_revised(kind));
        let announcements = lane.map_or(0, |lane| lane.announcements(kind));
        Some(Sight { fingerprint, announcements, whole, missed: server.was_missed(), revised })
    }
}
