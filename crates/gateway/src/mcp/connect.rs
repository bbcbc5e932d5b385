//! How an MCP client learns that its user must connect an account: by URL elicitation, or in a tool's result.

use std::sync::Arc;
use std::time::Duration;

use toolyard_auth::random_id;
use toolyard_policy::ServerId;
use toolyard_wire::{ClientCapabilities, Era, Json, Object, RpcError, adapt, code as rpc};

use super::calls::perform;
use super::exchange::Outcome;
use super::rounds::{self, Binding, Next};
use super::{Relay, code, complete};
use crate::account::CONNECT_TOOL;
use crate::call::{Call, CallKind};
use crate::{Access, Ask, Listed, Server, Trouble, View};

/// A modern client retries as soon as its user agrees to open the link, long before the sign-in is over.
const SIGN_IN_WAIT: Duration = Duration::from_secs(50);

pub(super) fn ask(
    access: &Access,
    binding: &Binding,
    relay: Option<&Relay>,
    server: &Server,
    ask: &Ask,
) -> Outcome {
    let (kind, text) = (binding.kind, format!("Server `{}`: {ask}", ask.server));
    let can_be_asked =
        access.client.capabilities.contains(ClientCapabilities::ELICITATION_URL) && !kind.is_completion();
    let Some(url) = ask.url.as_deref().filter(|_| can_be_asked) else {
        if kind != CallKind::Tool {
            return Err(RpcError::new(code::UNAVAILABLE, text).with_data(ask.to_json()));
        }
        let meta = Object::new().with("dev.toolyard/account", ask.to_json());
        return Ok(complete(access, adapt::error_result(text).with("_meta", meta)));
    };
    let visit = Object::new()
        .with("mode", "url")
        .with("elicitationId", format!("{:032x}", random_id()))
        .with("url", url)
        .with("message", format!("Server `{}`: {}.", ask.server, ask.need));
    let error = RpcError::new(rpc::URL_ELICITATION_REQUIRED, text)
        .with_data(ask.to_json().with("elicitations", Json::array_of(&[visit.into()])));
    if access.client.era() == Era::Legacy {
        return Err(error);
    }
    let next = Next::Connect { server: server.id().clone(), editions: server.account_editions(access) };
    rounds::ask_for_visits(access, binding, relay, &error, next)
}

/// Makes the call once the caller's accounts for `server` are no longer these `editions`, or the wait is over.
pub(super) async fn resume(access: Arc<Access>, call: Call, server: ServerId, editions: String) -> Outcome {
    let mut changes = access.tenant.changes();
    let current = || access.tenant.state().server_by_id(&server).cloned();
    let connected = async {
        while current().is_some_and(|server| server.account_editions(&access) == editions) {
            let _ = changes.changed().await;
        }
    };
    let wait = SIGN_IN_WAIT.min(access.tenant.common.settings().limits.question_timeout);
    let _ = tokio::time::timeout(wait, access.tenant.draining.run_until_cancelled(connected)).await;
    let was_the_tool =
        |server: &Arc<Server>| call.name == tool_name(&access, server) && server.lane(&access).is_ok();
    if call.kind == CallKind::Tool && current().as_ref().is_some_and(was_the_tool) {
        return Ok(complete(&access, adapt::text_result("The account is connected. List the tools again.")));
    }
    perform(access, call).await
}

/// A tool for each server that lists nothing until the caller connects. Without one, no model would ever call
/// that server, and nobody would see the link.
pub(super) fn tools(access: &Access, listed: &Listed) -> Vec<Json> {
    let state = access.tenant.state();
    let is_granted = |server: &Server| {
        let standing = access.standing(state.policy());
        standing.is_ok_and(|it| it.server(server.id()).is_ok_and(|permit| permit.tool(CONNECT_TOOL).is_ok()))
    };
    let waiting = listed.outcomes().filter(|(_, outcome)| matches!(outcome, Err(Trouble::Account(_))));
    let describe = |server: &Arc<Server>| {
        let description = format!(
            "Gives the link with which the user connects their own account for {}. Its tools appear after that.",
            server.handle()
        );
        let tool = Object::new().with("name", tool_name(access, server)).with("description", description);
        tool.with("inputSchema", Object::new().with("type", "object").with("properties", Json::EMPTY_OBJECT))
            .into()
    };
    waiting.map(|(server, _)| server).filter(|server| is_granted(server)).map(describe).collect()
}

fn tool_name(access: &Access, server: &Server) -> String {
    if access.view == View::Itself { CONNECT_TOOL.to_owned() } else { server.namer.name(CONNECT_TOOL) }
}
