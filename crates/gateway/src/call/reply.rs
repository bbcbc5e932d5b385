//! A server's result, fitted to the client that asked.

use std::sync::Arc;

use toolyard_wire::{Era, Json, Object, adapt};

use super::{CallKind, Underway, asks_for_input, cap};
use crate::catalog::{Target, offered_uri};
use crate::server::Lane;
use crate::{Access, Server, View};

pub struct Reply {
    pub result: Object,
    /// `None` where the gateway itself answered.
    pub(crate) server: Option<Arc<Server>>,
    /// The server's.
    pub(crate) era: Era,
    /// Set while the call goes on in another round.
    pub(crate) underway: Option<Underway>,
}

impl Reply {
    pub(super) fn new(
        access: &Access,
        kind: CallKind,
        asked_for: &str,
        target: &Target,
        lane: &Lane,
        era: Era,
        result: Object,
    ) -> Reply {
        let mut reply = Reply { result, server: Some(target.server.clone()), era, underway: None };
        if reply.needs_input() {
            return reply;
        }
        if access.view != View::Itself {
            reply.offer_uris(access, &target.server, kind, asked_for != target.own_name());
        }
        adapt::result(kind.method(), &mut reply.result, era, access.client.revision);
        if reply.is_error() {
            reply.result.edit_values(|_, value| lane.scrub(value));
        }
        // After the secrets are gone, so that none is cut in half.
        if kind == CallKind::Tool
            && let Some(most) = target.server.config().curation.result_cap(target.own_name())
        {
            cap::apply(&mut reply.result, most);
        }
        reply
    }

    pub(crate) fn our_own(result: Object) -> Reply {
        Reply { result, server: None, era: Era::Legacy, underway: None }
    }

    /// Whether the tool reported a failure.
    pub fn is_error(&self) -> bool {
        self.result.get("isError") == Some(&Json::TRUE)
    }

    pub(crate) fn needs_input(&self) -> bool {
        asks_for_input(&self.result, self.era)
    }

    /// Makes the URIs in the result lead back to this server.
    fn offer_uris(&mut self, access: &Access, server: &Server, kind: CallKind, asked_by_spare_uri: bool) {
        let relink = |holder: &mut Object| {
            let Some(uri) = holder.str("uri").map(String::from) else { return };
            match offered_uri(access, server, &uri) {
                Some(offered) => holder.set("uri", offered),
                None => access.tenant.links.remember(access, &uri, server),
            }
        };
        let relink_block = |block: &mut Object| match block.str("type").as_deref() {
            Some("resource_link") => relink(block),
            Some("resource") => adapt::edit_member(block, "resource", relink),
            _ => {}
        };
        let may_link = |content: &Json| memchr::memmem::find(content.as_bytes(), b"\"resource").is_some();
        match kind {
            CallKind::Tool if self.result.get("content").is_some_and(may_link) => {
                adapt::edit_each(&mut self.result, "content", relink_block);
            }
            CallKind::Prompt => adapt::edit_each(&mut self.result, "messages", |message| {
                adapt::edit_member(message, "content", relink_block);
            }),
            CallKind::Resource if asked_by_spare_uri => {
                adapt::edit_each(&mut self.result, "contents", |contents| {
                    if let Some(uri) = contents.str("uri").map(|uri| server.namer.spare_uri(&uri)) {
                        contents.set("uri", uri);
                    }
                })
            }
            _ => {}
        }
    }
}
