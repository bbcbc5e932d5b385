//! `/v1/approvals`

use http::{Method, StatusCode};
use serde_json::json;
use toolyard_admin::{Error, Result};
use toolyard_gateway::Choice;
use toolyard_wire::{Json, Object};

use super::request::Call;
use super::{Routes, ok};
use crate::reply::{self, Response};

pub(super) fn register(routes: &mut Routes<'_>) {
    routes.add(Method::GET, "/v1/approvals", list);
    routes.add(Method::POST, "/v1/approvals/{id}", answer);
    routes.add(Method::GET, "/v1/approvals/always", allowances);
    routes.add(Method::DELETE, "/v1/approvals/always/{id}", revoke);
}

async fn list(call: Call) -> Result<Response> {
    let waiting = call.admin().pending_approvals(&call.access).await?;
    let body = Object::new().with("data", Json::array_of(&waiting));
    Ok(reply::encoded(StatusCode::OK, body.to_json().into_bytes()))
}

async fn answer(call: Call) -> Result<Response> {
    let choice = call.body.0.get("choice").and_then(|choice| Choice::parse(choice.as_str()?));
    let choice = choice.ok_or_else(|| Error::invalid("`choice` must be once, session, always or deny"))?;
    let choice = call.admin().answer_approval(&call.access, &call.param, choice).await?;
    ok(json!({"id": call.param, "choice": choice.name()}))
}

async fn allowances(call: Call) -> Result<Response> {
    let all = call.admin().allowances(&call.access).await?;
    ok(json!({"data": all}))
}

async fn revoke(call: Call) -> Result<Response> {
    call.admin().revoke_allowance(&call.access, &call.param).await?;
    ok(json!({"id": call.param, "revoked": true}))
}
