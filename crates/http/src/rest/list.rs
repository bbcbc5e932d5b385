//! `GET /mcp-rest/tools/list` and `GET /v1/mcp/tools`.

use std::sync::Arc;

use http::StatusCode;
use toolyard_gateway::replicas::Need;
use toolyard_gateway::{Access, Entry, Listed, Server, Trouble, list, search_tools};
use toolyard_policy::{Denial, Principal, Scope};
use toolyard_upstream::ListKind;
use toolyard_wire::{Era, Json, Object};

use super::{add_nulls, errors, narrow_by_header};
use crate::incoming::Incoming;
use crate::reply::{self, Outcome, Rejection};

const OPTIONAL: &[&str] =
    &["title", "description", "execution", "outputSchema", "icons", "annotations", "_meta"];
const SUCCESS: &str = "Successfully retrieved tools";

/// The tools under the names that `/mcp` gives them.
pub(super) async fn prefixed(mut request: Incoming) -> Outcome {
    narrow_by_header(&mut request.access);
    if let Some(response) = request.divert(Need::Servers).await {
        return Ok(response);
    }
    let tools = match search_tools(&request.access) {
        Some(tools) => tools,
        None => {
            fetch(request.access).await?.entries().map(|entry| entry.json(Era::Legacy).into_owned()).collect()
        }
    };
    Ok(send(tools.iter().map(with_nulls), Object::new()))
}

/// The tools under their own names, each with its server.
pub(super) async fn by_server(mut request: Incoming) -> Outcome {
    narrow_by_header(&mut request.access);
    let only = narrow_by_query(&mut request)?;
    if let Some(tools) = search_tools(&request.access).filter(|_| only.is_none()) {
        return Ok(send(tools.iter().map(with_nulls), verdict(None, SUCCESS)));
    }
    if let Some(response) = request.divert(Need::Servers).await {
        return Ok(response);
    }
    let wants_disabled = request.flag("include_disabled_tools") == Some(true);
    let shows_info = !is_route_limited(&request.access);
    let listed = fetch(request.access).await?;

    let is_wanted = |server: &Server| only.as_ref().is_none_or(|only| only.id() == server.id());
    let disabled = wants_disabled.then(|| listed.disabled()).into_iter().flatten();
    let tools = listed.entries().chain(disabled).filter(|entry| is_wanted(entry.server()));
    let tools = tools.map(|entry| with_server(&entry, shows_info));
    let Some(server) = &only else {
        return Ok(send(tools, overall(&listed).with("server_outcomes", listed.outcomes_json())));
    };
    match listed.outcomes().find(|(server, _)| is_wanted(server)) {
        Some((_, Err(trouble))) => Err(errors::of_listing(server, trouble)),
        None if !server.config().enabled => Err(errors::of_listing(server, &Trouble::Disabled)),
        _ => Ok(send(tools, verdict(None, SUCCESS))),
    }
}

async fn fetch(access: Access) -> Result<Listed, Rejection> {
    list(&Arc::new(access), ListKind::Tools).await.map_err(|denial| errors::of_denial(&denial))
}

/// Returns the server that the query names, if it names one.
fn narrow_by_query(request: &mut Incoming) -> Result<Option<Arc<Server>>, Rejection> {
    let word = |name| request.query(name).filter(|word| !word.is_empty()).map(String::from);
    let (server, toolset) = (word("server_id").or_else(|| word("mcp_server_name")), word("toolset_name"));
    let (access, mut only) = (&mut request.access, None);
    let state = access.tenant().state();
    if let Some(word) = server {
        let server = state.server(&word).ok_or_else(|| errors::of_denial(&Denial::UnknownServer))?;
        access.narrow(Scope::Server(server.id().clone()));
        let permit = access.standing(state.policy()).and_then(|standing| standing.server(server.id()));
        permit.map_err(|denial| errors::of_denial(&denial))?;
        only = Some(server.clone());
    }
    if let Some(name) = toolset {
        if state.policy().find_toolset(&name).is_none() {
            let message = format!("There is no toolset `{name:.200}`");
            return Err(Rejection::coded(StatusCode::NOT_FOUND, "toolset_not_found", message));
        }
        access.narrow(Scope::Toolset(name));
    }
    Ok(only)
}

fn is_route_limited(access: &Access) -> bool {
    let state = access.tenant().state();
    access
        .standing(state.policy())
        .is_ok_and(|standing| standing.key().is_some_and(Principal::is_route_limited))
}

fn overall(listed: &Listed) -> Object {
    let failures = listed.outcomes().filter_map(|(server, outcome)| Some((server.name(), outcome.err()?)));
    if listed.outcomes().next().is_none() {
        verdict(Some("unexpected_error"), "The key is not allowed to access any MCP server")
    } else if listed.outcomes().all(|(_, outcome)| outcome.is_err()) {
        let causes: Vec<_> = failures.map(|(server, trouble)| format!("{server}: {trouble}")).collect();
        verdict(Some("partial_failure"), &format!("Failed to get tools from servers: {}", causes.join("; ")))
    } else {
        verdict(None, SUCCESS)
    }
}

fn verdict(error: Option<&str>, message: &str) -> Object {
    Object::new().with("error", Json::of(&error)).with("message", message)
}

fn with_nulls(tool: &Json) -> Object {
    let mut tool = tool.as_object().unwrap_or_default();
    add_nulls(&mut tool, OPTIONAL);
    tool
}

fn with_server(entry: &Entry<'_>, shows_info: bool) -> Object {
    let server = entry.server();
    let free_form = server.config().document.get("mcp_info").filter(|_| shows_info);
    let info = (free_form.and_then(|info| Json::of(info).as_object()).unwrap_or_default())
        .with("server_name", server.name())
        .with("server_id", server.id().as_str())
        .with("alias", Json::of(&server.config().rules.alias));
    with_nulls(entry.own_json(Era::Legacy)).with("mcp_info", info)
}

fn send(tools: impl Iterator<Item = Object>, others: Object) -> reply::Response {
    let mut body = Object::new().with("tools", Json::array_of(&tools.map(Json::from).collect::<Vec<_>>()));
    others.iter().for_each(|(key, value)| body.insert(&key, value.clone()));
    reply::encoded(StatusCode::OK, body.to_json().into_bytes())
}
