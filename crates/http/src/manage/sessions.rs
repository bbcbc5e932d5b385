//! `/v1/mcp/sessions`

use std::collections::BTreeMap;

use http::Method;
use serde_json::{Value, json};
use toolyard_admin::{Error, Result, SessionView};
use toolyard_policy::MASTER_USER;

use super::request::Call;
use super::{Routes, ok};
use crate::reply::Response;

const ID_PREFIX: usize = 8;

pub(super) fn register(routes: &mut Routes<'_>) {
    routes.add(Method::GET, "/v1/mcp/sessions", list);
    routes.add(Method::DELETE, "/v1/mcp/sessions", end);
}

async fn list(call: Call) -> Result<Response> {
    let sessions: Vec<_> = call.view().await?.sessions().await?.iter().map(row).collect();
    let count_by = |field: &str| {
        let mut counts = BTreeMap::<_, usize>::new();
        sessions.iter().for_each(|session| *counts.entry(session[field].as_str()).or_default() += 1);
        counts.into_iter().map(|(label, count)| json!({"label": label, "count": count})).collect::<Value>()
    };
    ok(json!({
        "worker_pid": std::process::id(),
        "total_sessions": sessions.len(),
        "by_client": count_by("client_name"),
        "by_user": count_by("user_id"),
        "sessions": sessions,
    }))
}

async fn end(call: Call) -> Result<Response> {
    let prefix = call.query("session_id_prefix").or(call.query("session_id"));
    if prefix.map_or(call.query("user_id").is_none(), |prefix| prefix.len() < ID_PREFIX) {
        return Err(Error::invalid(format!(
            "Choose sessions by `user_id`, or by a `session_id_prefix` of {ID_PREFIX} characters or more"
        )));
    }
    let chosen = |shown: &SessionView| {
        prefix.is_none_or(|prefix| shown.id.starts_with(prefix)) && call.selects("user_id", user(shown))
    };
    let ended: Vec<_> = call.view().await?.end_sessions(&chosen).await?.iter().map(row).collect();
    ok(json!({"worker_pid": std::process::id(), "terminated_sessions": ended.len(), "sessions": ended}))
}

fn user(shown: &SessionView) -> Option<&str> {
    let master = shown.is_master.then_some(MASTER_USER);
    shown.key.as_ref().and_then(|key| key.user.as_deref()).or(master)
}

fn row(shown: &SessionView) -> Value {
    let client = &shown.client_info;
    let key = shown.key.as_deref();
    json!({
        "session_id": shown.id,
        "session_id_prefix": shown.id[..ID_PREFIX],
        "client_name": client["name"].as_str(),
        "client_version": client["version"].as_str(),
        "user_id": user(shown),
        "key_alias": key.and_then(|key| key.alias.as_deref()),
        "team_id": key.and_then(|key| key.team.as_deref()),
        "opened_at": shown.opened,
    })
}
