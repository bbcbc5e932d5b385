//! From a resource's URI to the server that has it. URIs stay as they are unless two servers claim one.

use std::collections::HashMap;
use std::hash::BuildHasher;
use std::sync::Arc;

use futures_util::future::join_all;
use parking_lot::Mutex;
use toolyard_policy::ServerId;
use toolyard_upstream::ListKind::{self, ResourceTemplates, Resources, Tools};

use super::{Offers, Target, decide, rank, reachable, unless_found};
use crate::call::{CallError, Failure};
use crate::server::Patience;
use crate::{Access, Server, Trouble, View};

/// Links in one generation of a tenant's memory.
const LINKS_KEPT: usize = 10_000;

/// Which server gave a caller which link, since a linked resource need not be listed anywhere.
#[derive(Default)]
pub(crate) struct Links(Mutex<[HashMap<u64, ServerId>; 2]>);

impl Links {
    pub(crate) fn remember(&self, access: &Access, uri: &str, server: &Server) {
        let [recent, older] = &mut *self.0.lock();
        if recent.len() >= LINKS_KEPT {
            *older = std::mem::take(recent);
        }
        recent.insert(Links::key(access, uri), server.id().clone());
    }

    pub(super) fn is_anothers(&self, access: &Access, uri: &str, server: &Server) -> bool {
        self.giver(access, uri).is_some_and(|giver| giver != *server.id())
    }

    fn giver(&self, access: &Access, uri: &str) -> Option<ServerId> {
        let key = Links::key(access, uri);
        self.0.lock().iter().find_map(|generation| generation.get(&key).cloned())
    }

    fn key(access: &Access, uri: &str) -> u64 {
        access.tenant.common.hasher.hash_one((access.identity(), uri))
    }
}

/// The URI by which this caller must ask for `own_uri` of `server`, if that is a different one.
pub(crate) fn offered_uri(access: &Access, server: &Server, own_uri: &str) -> Option<String> {
    if access.view == View::Itself {
        return None;
    }
    let (own, others): (Vec<_>, Vec<_>) =
        ranked(access).ok()?.into_iter().partition(|other| other.id() == server.id());
    let given = access.tenant.links.giver(access, own_uri);
    let is_contested = others.iter().any(|other| Some(other.id()) == given.as_ref())
        || by_claim(access, &others, own_uri).is_some()
        || (by_template(access, &others, own_uri).is_some() && by_claim(access, &own, own_uri).is_none());
    is_contested.then(|| server.namer.spare_uri(own_uri))
}

pub(crate) async fn resolve_uri(access: &Arc<Access>, uri: &str) -> Result<Target, CallError> {
    let servers = ranked(access)?;
    if let Some(target) = without_lists(access, &servers, Resources, uri) {
        if uri.starts_with("ui://") {
            // The grant to a page may rest on the tools that show it.
            learn(access, std::slice::from_ref(&target.server), Tools, false).await;
        }
        return Ok(target);
    }
    let given = access.tenant.links.giver(access, uri);
    let giver = servers.iter().find(|server| Some(server.id()) == given.as_ref());
    let named = || giver.or_else(|| by_claim(access, &servers, uri));
    let fitting = || named().or_else(|| by_template(access, &servers, uri));
    let (mut owner, mut trouble) = (named(), None);
    let kinds = [Resources, ResourceTemplates].into_iter().chain(uri.starts_with("ui://").then_some(Tools));
    for afresh in [false, true] {
        if owner.is_none() {
            let asking = join_all(kinds.clone().map(|kind| learn(access, &servers, kind, afresh)));
            owner = unless_found(asking, fitting).await.map_or_else(Some, |troubles| {
                trouble = troubles.into_iter().flatten().next();
                fitting()
            });
        }
    }
    // A guess must not take one server's URI to another while the first is down.
    match (owner.or_else(|| by_scheme(access, &servers, uri, trouble.is_none())), trouble) {
        (Some(owner), _) => Ok(Target::unlisted(owner, Resources, uri)),
        (None, Some((server, trouble))) => {
            Err(CallError::at(&Target::unlisted(server, Resources, uri), Failure::Server(trouble)))
        }
        (None, None) => Err(Failure::Unknown.into()),
    }
}

/// Finds the template that a completion refers to. Clients also name a plain resource there.
pub(crate) async fn resolve_template(access: &Arc<Access>, template: &str) -> Result<Target, CallError> {
    let servers = ranked(access)?;
    if let Some(target) = without_lists(access, &servers, ResourceTemplates, template) {
        return Ok(target);
    }
    let lists_it = |server: &&Arc<Server>| {
        known(access, server, ResourceTemplates).is_some_and(|offers| offers.own_named(template).is_some())
            && is_granted(access, server, template)
    };
    let lister = || servers.iter().find(lists_it);
    if lister().is_none() {
        let _ = unless_found(learn(access, &servers, ResourceTemplates, false), lister).await;
    }
    match lister() {
        Some(server) => Ok(Target::unlisted(server, ResourceTemplates, template)),
        None => resolve_uri(access, template).await,
    }
}

fn ranked(access: &Access) -> Result<Vec<Arc<Server>>, CallError> {
    let mut servers = reachable(access).map_err(Failure::Caller)?;
    servers.sort_by(|a, b| rank(a).cmp(&rank(b)));
    Ok(servers)
}

/// A URI that names its server, or a caller with only one.
fn without_lists(access: &Access, servers: &[Arc<Server>], kind: ListKind, uri: &str) -> Option<Target> {
    let named = servers.iter().filter(|_| access.view != View::Itself);
    let named =
        named.filter_map(|server| Some(Target::unlisted(server, kind, &server.namer.own_uri(uri)?))).next();
    named.or_else(|| (servers.len() == 1).then(|| Target::unlisted(&servers[0], kind, uri)))
}

/// Fetches a list from the servers where it is not known, or from all if `afresh`. Returns one that is down.
async fn learn<'a>(
    access: &Arc<Access>,
    servers: &'a [Arc<Server>],
    kind: ListKind,
    afresh: bool,
) -> Option<(&'a Arc<Server>, Trouble)> {
    let wanted = servers.iter().filter(|server| {
        (kind == Tools || is_granted(access, server, "")) && (afresh || known(access, server, kind).is_none())
    });
    let troubles = join_all(wanted.map(|server| async move {
        server.current(access, kind, Patience::Bounded).await.err().map(|trouble| (server, trouble))
    }));
    troubles.await.into_iter().flatten().find(|(_, trouble)| trouble.may_pass())
}

fn known(access: &Access, server: &Server, kind: ListKind) -> Option<Arc<Offers>> {
    Some(server.known(access, kind).ok()??.offers)
}

fn is_granted(access: &Access, server: &Server, uri: &str) -> bool {
    let state = access.tenant.state();
    let standing = access.standing(state.policy());
    standing
        .and_then(|standing| decide(access, &standing.server(server.id())?, server, Resources, uri))
        .is_ok()
}

fn by_claim<'a>(access: &Access, servers: &'a [Arc<Server>], uri: &str) -> Option<&'a Arc<Server>> {
    servers.iter().find(|server| {
        let lists_it = known(access, server, Resources).is_some_and(|offers| offers.own_named(uri).is_some());
        let shows_it = || {
            let tools = known(access, server, Tools).filter(|_| uri.starts_with("ui://"));
            tools.is_some_and(|tools| tools.iter().any(|tool| tool.page.as_deref() == Some(uri)))
        };
        (lists_it || shows_it()) && is_granted(access, server, uri)
    })
}

/// The server whose template fits most closely.
fn by_template<'a>(access: &Access, servers: &'a [Arc<Server>], uri: &str) -> Option<&'a Arc<Server>> {
    let fits = servers.iter().rev().filter(|server| is_granted(access, server, uri)).filter_map(|server| {
        let templates = known(access, server, ResourceTemplates)?;
        Some((templates.iter().filter_map(|template| fit(&template.own_name, uri)).max()?, server))
    });
    fits.max_by_key(|(literal, _)| *literal).map(|(_, server)| server)
}

/// The only server that uses this URI's scheme, or else, if `all_known`, the only one that has resources at all.
fn by_scheme<'a>(
    access: &Access,
    servers: &'a [Arc<Server>],
    uri: &str,
    all_known: bool,
) -> Option<&'a Arc<Server>> {
    let only_with = |beginning: &str| {
        let mut users = servers.iter().filter(|server| {
            let lists = [Resources, ResourceTemplates].map(|kind| known(access, server, kind));
            let uses_it = lists
                .iter()
                .flatten()
                .flat_map(|list| list.iter())
                .any(|it| it.own_name.starts_with(beginning));
            uses_it && is_granted(access, server, uri)
        });
        users.next().filter(|_| users.next().is_none())
    };
    only_with(uri.split_inclusive(':').next()?).or_else(|| only_with("").filter(|_| all_known))
}

/// If `uri` could be an expansion of `template`, how many of its characters the template spells out.
fn fit(template: &str, uri: &str) -> Option<usize> {
    let mut literals =
        template.split('{').map(|piece| piece.split_once('}').map_or(piece, |(_, after)| after));
    let (first, last) = (literals.next()?, literals.next_back());
    let mut rest = uri.strip_prefix(first)?;
    let Some(last) = last else { return rest.is_empty().then_some(first.len()) };
    rest = rest.strip_suffix(last)?;
    let mut spelt = first.len() + last.len();
    for literal in literals {
        rest = rest.split_once(literal)?.1;
        spelt += literal.len();
    }
    Some(spelt)
}

#[cfg(test)]
mod tests {
    use super::fit;

    #[test]
    fn a_uri_fits_a_template_whose_literals_it_holds_in_order() {
        for (template, uri, expected) in [
            ("notes://{id}", "notes://7", Some(8)),
            ("notes://{user}/page/{+path}.md{?rev}", "notes://ann/page/a/b.md?rev=2", Some(17)),
            ("notes://{id}/data", "notes://7/other", None),
            ("notes://plain", "notes://plain/more", None),
            ("ab{x}b", "ab", None),
        ] {
            assert_eq!(fit(template, uri), expected, "{template} {uri}");
        }
    }
}
