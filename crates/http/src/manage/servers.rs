//! `/v1/mcp/server…`, and the connection tests under `/mcp-rest/test`.

use http::{Method, StatusCode};
use jiff::Timestamp;
use serde_json::{Value, json};
use toolyard_admin::{ErrorKind, Fields, Result, ServerView, Sight};
use toolyard_gateway::Health;
use toolyard_wire::{Json, Object};

use super::request::Call;
use super::{Routes, merged, ok, respond};
use crate::reply::{self, Response};

/// LiteLLM's server object: by who may read them, its fields and what stands in each when it is unset.
const FIELDS: &[(Sight, Unset, &str)] = &[
    (Sight::Names, Unset::Null, "server_id server_name alias description instructions transport auth_type"),
    (Sight::Names, Unset::Null, "source_url tool_name_to_display_name tool_name_to_description"),
    (Sight::Names, Unset::Null, "credentials pinned_tools has_user_credential connected_app_reachable"),
    (Sight::Names, Unset::Null, "submitted_by submitted_at reviewed_at review_notes byok_api_key_help_url"),
    (Sight::Names, Unset::Null, "status last_health_check health_check_error"),
    (Sight::Names, Unset::False, "allow_all_keys available_on_public_internet is_byok"),
    (Sight::Names, Unset::List, "byok_description teams"),
    (Sight::Offer, Unset::Null, "mcp_info timeout max_concurrent_requests rpm oauth2_flow"),
    (Sight::Offer, Unset::Null, "created_at created_by updated_at updated_by"),
    (
        Sight::Offer,
        Unset::False,
        "delegate_auth_to_upstream oauth_passthrough dcr_bridge per_server_oauth_discovery",
    ),
    (Sight::Offer, Unset::List, "mcp_access_groups allowed_tools"),
    (Sight::Settings, Unset::Null, "url spec_path static_headers command env_vars"),
    (
        Sight::Settings,
        Unset::Null,
        "issuer authorization_url token_url registration_url token_exchange_endpoint",
    ),
    (Sight::Settings, Unset::Null, "audience subject_token_type token_exchange_profile"),
    (Sight::Settings, Unset::List, "extra_headers args"),
    (Sight::Settings, Unset::Map, "env"),
];

#[derive(Clone, Copy)]
enum Unset {
    Null,
    False,
    List,
    Map,
}

pub(super) fn register(routes: &mut Routes<'_>) {
    routes.add(Method::POST, "/v1/mcp/server", create);
    routes.add(Method::PUT, "/v1/mcp/server", update);
    routes.add(Method::GET, "/v1/mcp/server", list);
    routes.add(Method::GET, "/v1/mcp/server/health", health);
    routes.add(Method::POST, "/v1/mcp/server/import", import);
    routes.add(Method::GET, "/v1/mcp/server/{id}", get);
    routes.add(Method::DELETE, "/v1/mcp/server/{id}", delete);
    routes.add(Method::GET, "/v1/mcp/server/{id}/pin", review_pins);
    routes.add(Method::POST, "/v1/mcp/server/{id}/pin", pin);
    routes.add(Method::DELETE, "/v1/mcp/server/{id}/pin", unpin);
    routes.add(Method::GET, "/v1/mcp/access_groups", labels);
    routes.add(Method::POST, "/mcp-rest/test/connection", test_connection);
    routes.add(Method::POST, "/mcp-rest/test/tools/list", test_tools);
}

async fn create(call: Call) -> Result<Response> {
    respond(StatusCode::CREATED, row(&call.admin().create_server(&call.access, &call.body.0).await?))
}

async fn update(call: Call) -> Result<Response> {
    respond(StatusCode::ACCEPTED, row(&call.admin().update_server(&call.access, &call.body.0).await?))
}

async fn delete(call: Call) -> Result<Response> {
    call.admin().delete_server(&call.access, &call.param).await?;
    Ok(reply::empty(StatusCode::ACCEPTED))
}

async fn review_pins(call: Call) -> Result<Response> {
    Ok(reply::json(StatusCode::OK, &call.admin().review_pins(&call.access, &call.param).await?))
}

async fn pin(call: Call) -> Result<Response> {
    // A misspelt `tools` must not accept everything.
    let tools = (!call.body.0.is_empty()).then(|| call.body.require("tools")).transpose()?;
    ok(call.admin().pin(&call.access, &call.param, tools.as_ref()).await?.pinned_tools())
}

async fn unpin(call: Call) -> Result<Response> {
    ok(json!({"server_id": call.admin().unpin(&call.access, &call.param).await?, "status": "unpinned"}))
}

async fn list(call: Call) -> Result<Response> {
    ok(call.view().await?.servers(call.query("team_id"))?.iter().map(row).collect::<Value>())
}

async fn get(call: Call) -> Result<Response> {
    let shown = call.view().await?.server(&call.param)?;
    let health = shown.server.health(call.flag("include_reachability")).await;
    let error = match &health {
        Health::Unhealthy(trouble) if shown.sight == Sight::Settings => Some(trouble.to_string()),
        Health::Unhealthy(trouble) => Some(trouble.outcome().to_owned()),
        _ => None,
    };
    let now = format!("{:.6}", Timestamp::now());
    ok(merged(
        row(&shown),
        json!({"status": word(&health), "last_health_check": now, "health_check_error": error}),
    ))
}

async fn health(call: Call) -> Result<Response> {
    let words: Vec<_> = call.queries("server_ids").map(str::to_owned).collect();
    let probed = call.view().await?.health(&words, call.flag("include_reachability")).await?;
    let rows =
        probed.iter().map(|(shown, health)| json!({"server_id": shown.server.id(), "status": word(health)}));
    ok(rows.collect::<Value>())
}

fn word(health: &Health) -> &'static str {
    match health {
        Health::Healthy => "healthy",
        Health::Unhealthy(_) => "unhealthy",
        Health::Reachable => "reachable",
        _ => "unknown",
    }
}

async fn labels(call: Call) -> Result<Response> {
    ok(json!({"access_groups": call.view().await?.labels()?}))
}

async fn import(call: Call) -> Result<Response> {
    let name = ["mcp_servers", "servers"].into_iter().find(|name| call.body.0.contains_key(*name));
    let entries: Fields = call.body.require(name.unwrap_or("mcpServers"))?;
    let outcomes = call.admin().import_servers(&call.access, &entries).await?;
    let state = call.access.tenant().state();
    let (mut imported, mut skipped, mut errors) = (Vec::new(), Vec::new(), Vec::new());
    for (name, outcome) in entries.keys().zip(outcomes) {
        match outcome {
            Ok(id) => {
                let alias = state.server_by_id(&id).map(|server| server.handle());
                imported.push(json!({"name": name, "server_id": id, "alias": alias}));
            }
            Err(error) if error.kind() == ErrorKind::Taken => {
                skipped.push(json!({"name": name, "reason": error.to_string()}));
            }
            Err(error) => errors.push(json!({"name": name, "error": error.to_string()})),
        }
    }
    ok(json!({"imported": imported, "skipped": skipped, "errors": errors}))
}

async fn test_connection(call: Call) -> Result<Response> {
    match call.admin().try_server(&call.access, &call.body.0).await? {
        Ok(_) => ok(json!({"status": "ok"})),
        Err(trouble) => ok(failed_test(&trouble)),
    }
}

async fn test_tools(call: Call) -> Result<Response> {
    match call.admin().try_server(&call.access, &call.body.0).await? {
        Ok(tools) => {
            let body = Object::new().with("tools", Json::of(&tools)).with("error", Json::of(&Value::Null));
            let body = Json::from(body.with("message", "Successfully retrieved tools"));
            Ok(reply::encoded(StatusCode::OK, body.into_bytes()))
        }
        Err(trouble) => ok(merged(failed_test(&trouble), json!({"tools": []}))),
    }
}

fn failed_test(trouble: &toolyard_gateway::Trouble) -> Value {
    json!({"status": "error", "error": true, "message": format!("Failed to connect to the server: {trouble}")})
}

fn row(shown: &ServerView) -> Value {
    let config = shown.server.config();
    let mut row = Fields::new();
    for (sight, unset, names) in FIELDS {
        for name in names.split(' ') {
            let value = config.document.get(name).or_else(|| shown.stamps.get(name));
            let value = value.filter(|_| shown.sight >= *sight).cloned().unwrap_or_else(|| match unset {
                Unset::Null => Value::Null,
                Unset::False => false.into(),
                Unset::List => json!([]),
                Unset::Map => json!({}),
            });
            row.insert(name.to_owned(), value);
        }
    }
    // LiteLLM's fields do not cover everything that a server may be given.
    let effective = (shown.sight == Sight::Settings)
        .then(|| json!({"effective": config.view(), "pinned_tools": shown.server.pinned_tools()}));
    merged(merged(row, json!({"is_config": config.from_file, "approval_status": "active"})), effective)
}
