//! The ids by which `/mcp/proxy` knows tools. They are the same after a restart or a rename.

use std::sync::Arc;

use sha2::{Digest, Sha256};
use toolyard_upstream::ListKind::Tools;

use super::{Offer, Offers, Target, reachable};
use crate::call::{CallError, Failure, authorize};
use crate::server::Patience;
use crate::{Access, Server};

/// Of an id's 32 hex digits, those that stand for the server, so that a call waits for no other.
const SERVER_DIGITS: usize = 12;
const TOOL_DIGITS: usize = 20;

pub(crate) fn tool_id(server: &Server, tool: &Offer) -> String {
    hash(server.id().as_str(), SERVER_DIGITS) + &hash(&tool.own_name, TOOL_DIGITS)
}

pub(crate) async fn resolve_id(access: &Arc<Access>, id: &str) -> Result<Target, CallError> {
    let (of_server, of_tool) = id.split_at_checked(SERVER_DIGITS).ok_or(Failure::Unknown)?;
    let mut servers = reachable(access).map_err(Failure::Caller)?.into_iter();
    let server = servers.find(|server| hash(server.id().as_str(), SERVER_DIGITS) == of_server);
    let server = server.ok_or(Failure::Unknown)?;
    let look_in = |offers: Arc<Offers>| {
        let at = offers.iter().position(|tool| hash(&tool.own_name, TOOL_DIGITS) == of_tool)?;
        Some(Target::listed(&server, Tools, offers, at))
    };
    let failed = |failure| CallError::at(&Target::unlisted(&server, Tools, id), failure);
    let target = match server.known(access, Tools).ok().flatten().and_then(|known| look_in(known.offers)) {
        Some(target) => target,
        None => {
            let current = server.current(access, Tools, Patience::Full).await;
            look_in(current.map_err(|trouble| failed(Failure::Server(trouble)))?.offers)
                .ok_or(Failure::Unknown)?
        }
    };
    authorize(access, &target).map_err(|failure| CallError::at(&target, failure))?;
    Ok(target)
}

fn hash(text: &str, digits: usize) -> String {
    hex::encode(&Sha256::digest(text)[..digits / 2])
}
