//! What each caller is offered, under which names, and which server a name leads to.

mod curate;
mod findings;
mod for_model;
mod glance;
mod ids;
mod listing;
mod names;
mod offers;
mod pages;
mod portable;
mod resolve;
pub(crate) mod suspicion;
mod uris;
mod utility;

use std::cmp::Reverse;
use std::sync::Arc;
use std::time::Duration;

use toolyard_policy::{Denial, Permit};
use toolyard_upstream::ListKind;

pub use findings::{Findings, ToolFinding};
pub(crate) use for_model::for_model;
pub use for_model::{ModelTool, model_tools, visible};
pub(crate) use glance::Glance;
pub(crate) use ids::{resolve_id, tool_id};
pub use listing::{Entry, Listed, list};
pub(crate) use names::Namer;
pub(crate) use offers::{Offer, Offers};
pub(crate) use pages::Pages;
pub(crate) use resolve::{Target, resolve_known, resolve_name};
pub(crate) use uris::{Links, offered_uri, resolve_template, resolve_uri};
pub(crate) use utility::Utility;

use crate::{Access, Server};

/// The one decision that listing and calling both obey: whether this thing of this server is the caller's to use.
pub(crate) fn decide(
    access: &Access,
    permit: &Permit<'_>,
    server: &Server,
    kind: ListKind,
    own_name: &str,
) -> Result<(), Denial> {
    match kind {
        ListKind::Tools => permit.tool(own_name),
        ListKind::Prompts => permit.prompts(),
        // The page of an app comes with the tools that show it.
        _ => permit.resources().or_else(|denial| {
            if matches!(denial, Denial::SwitchedOff { .. }) {
                return Err(denial);
            }
            let tools = server
                .known(access, ListKind::Tools)
                .ok()
                .flatten()
                .filter(|_| own_name.starts_with("ui://"));
            let shows_it =
                |tool: &Offer| tool.page.as_deref() == Some(own_name) && permit.tool(&tool.own_name).is_ok();
            if tools.is_some_and(|tools| tools.offers.iter().any(shows_it)) { Ok(()) } else { Err(denial) }
        }),
    }
}

/// [`decide`] for a thing that is in its server's catalogue, which may be a utility tool.
fn decide_listed(
    access: &Access,
    permit: &Permit<'_>,
    server: &Server,
    kind: ListKind,
    offer: &Offer,
) -> Result<(), Denial> {
    match offer.utility {
        Some(utility) => utility.decide(permit),
        None => decide(access, permit, server, kind, &offer.own_name),
    }
}

/// Of two servers that list one URI, the lower rank is read when a client asks for it unchanged.
fn rank(server: &Server) -> impl Ord + '_ {
    (Reverse(server.namer.prefix().len()), server.handle(), server.id())
}

/// The enabled servers that this caller may reach now, in the order of listings.
pub(crate) fn reachable(access: &Access) -> Result<Vec<Arc<Server>>, Denial> {
    let state = access.tenant.state();
    let standing = access.standing(state.policy())?;
    let servers = standing.servers().into_iter().filter_map(|permit| state.server_by_id(&permit.rules().id));
    Ok(servers.filter(|server| server.config().enabled).cloned().collect())
}

/// Waits for `asking`, unless the servers that have answered already settle the matter: a call must not wait for
/// a slow server that it turns out not to need. The others still get a moment, in case they have a claim too.
async fn unless_found<A, T>(
    asking: impl Future<Output = A>,
    mut found: impl FnMut() -> Option<T>,
) -> Result<A, T> {
    const MOMENT: Duration = Duration::from_millis(250);
    let mut asking = std::pin::pin!(asking);
    loop {
        match tokio::time::timeout(MOMENT, &mut asking).await {
            Ok(answers) => return Ok(answers),
            Err(_) => found().map_or(Ok(()), Err)?,
        }
    }
}
