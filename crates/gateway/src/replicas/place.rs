//! Which live state a caller's request needs, and so where it is served.

use std::sync::Arc;
use std::time::Duration;

use sha2::{Digest, Sha256};
use toolyard_config::Isolation;
use toolyard_policy::Scope;
use toolyard_upstream::ListKind;
use toolyard_wire::Request;

use super::{Hold, Place, ReplicaId};
use crate::catalog::{reachable, resolve_name};
use crate::{Access, Server, View, is_search_tool, mcp};

/// How long a call waits to learn whether its server keeps state. After that it is taken to.
const MEETING_WAIT: Duration = Duration::from_secs(2);

/// As much of a request as decides its place.
#[derive(Clone, Copy)]
pub enum Need<'a> {
    /// Anything in the legacy session with this token.
    Session(&'a str),
    NewSession,
    /// A message for a channel of the old SSE transport, which that replica opened.
    Channel(ReplicaId),
    /// An MCP request outside a session.
    Request(&'a Request),
    Tool(&'a str),
    /// Something of any server in scope.
    Servers,
}

impl Access {
    /// It makes no query unless the request needs live state whose owner is not yet known.
    pub async fn place(&self, need: Need<'_>) -> Place {
        let replicas = &self.tenant.common.replicas;
        // All that is a run's is where the run is, and its token has led the request there.
        if !replicas.is_shared() || self.run.is_some() {
            return Place::Here;
        }
        let is_private = match need {
            Need::Session(token) => return self.place_of_session(token).await,
            Need::Channel(opener) => return replicas.find(opener).await.map_or(Place::Here, Place::There),
            Need::NewSession => self.shares_across_sessions(),
            Need::Tool(name) => self.is_private(ListKind::Tools, name).await,
            Need::Servers => self.has_private_server(),
            Need::Request(request) => {
                if let Some(parker) = mcp::parker(self, request)
                    && let Some(place) = replicas.place_of(parker).await
                {
                    return place;
                }
                match (&*request.method, request.params.str("name")) {
                    ("ping", _) => false,
                    ("tools/call", Some(name)) => self.is_private(ListKind::Tools, &name).await,
                    ("prompts/get", Some(name)) => self.is_private(ListKind::Prompts, &name).await,
                    _ => self.has_private_server(),
                }
            }
        };
        if is_private { self.home().await } else { Place::Here }
    }

    /// What the session with this id keeps held.
    pub(crate) fn holds_for(&self, session: u128) -> [Option<Hold>; 2] {
        let replicas = &self.tenant.common.replicas;
        if !replicas.is_shared() {
            return [None, None];
        }
        [self.session_name(session), self.caller_name()].map(|name| replicas.holdings.keep(&name))
    }

    async fn place_of_session(&self, token: &str) -> Place {
        let replicas = &self.tenant.common.replicas;
        if self.tenant.sessions.has(token) && replicas.successor().is_none() {
            return Place::Here;
        }
        let Some((id, opener)) = self.session_origin(token) else { return Place::Here };
        let name = self.session_name(id);
        if let Some(place) = replicas.recall(&name) {
            return place;
        }
        if let Some(place) = replicas.place_of(opener).await {
            return place;
        }
        let home = if self.shares_across_sessions() { self.home().await } else { Place::Here };
        let nominee = if let Place::There(peer) = home { Some(peer) } else { None };
        replicas.claim(&name, nominee).await.unwrap_or(Place::Unsettled)
    }

    /// The replica that has this caller's private connections.
    async fn home(&self) -> Place {
        let (replicas, name) = (&self.tenant.common.replicas, self.caller_name());
        if let Some(place) = replicas.recall(&name) {
            return place;
        }
        replicas.claim(&name, None).await.unwrap_or_else(|| {
            replicas.holdings.take(&name, false);
            Place::Here
        })
    }

    fn session_name(&self, id: u128) -> String {
        format!("{} session {id:032x}", self.caller.tenant)
    }

    fn caller_name(&self) -> String {
        format!("{} caller {}", self.caller.tenant, hex::encode(Sha256::digest(self.binding())))
    }

    /// Whether all its sessions must reach one and the same connection of some server.
    fn shares_across_sessions(&self) -> bool {
        let is_per_key = |server: &Arc<Server>| server.config().isolation == Some(Isolation::PerKey);
        reachable(self).is_ok_and(|servers| servers.iter().any(is_per_key))
    }

    fn has_private_server(&self) -> bool {
        reachable(self)
            .is_ok_and(|servers| servers.iter().any(|server| server.keeps_state(self) == Some(true)))
    }

    /// Whether the call of this name goes over a connection of the caller's own.
    async fn is_private(&self, kind: ListKind, name: &str) -> bool {
        if self.view == View::Proxy || is_search_tool(name) {
            return self.has_private_server();
        }
        let verdict = {
            let state = self.tenant.state();
            match &self.caller.scope {
                Scope::Server(id) => self.verdict(state.server_by_id(id).into_iter()),
                _ if state.servers_fitting(name).next().is_some() => {
                    self.verdict(state.servers_fitting(name))
                }
                _ => self.verdict(reachable(self).unwrap_or_default().iter()),
            }
        };
        match verdict {
            Some(is_private) => is_private,
            None => tokio::time::timeout(MEETING_WAIT, Box::pin(self.meet(kind, name))).await.unwrap_or(true),
        }
    }

    /// `None` if it hangs on a server that this process has not yet met.
    fn verdict<'a>(&self, servers: impl Iterator<Item = &'a Arc<Server>>) -> Option<bool> {
        let mut verdict = Some(false);
        for server in servers {
            match server.keeps_state(self) {
                Some(true) => return Some(true),
                Some(false) => {}
                None => verdict = None,
            }
        }
        verdict
    }

    /// Takes the first steps of the call, which reach no server that the caller may not use. A call that fails
    /// there fails anywhere.
    async fn meet(&self, kind: ListKind, name: &str) -> bool {
        let access = Arc::new(self.clone());
        let Ok(target) = resolve_name(&access, kind, name).await else { return false };
        if target.server.keeps_state(self).is_none() && crate::call::authorize(self, &target).is_ok() {
            let _ = target.server.connect(self).await;
        }
        target.server.keeps_state(self) == Some(true)
    }
}
