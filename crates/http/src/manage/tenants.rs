//! `/v1/tenants…`

use http::{Method, StatusCode};
use serde_json::json;
use toolyard_admin::{Result, TenantEdit};

use super::request::Call;
use super::{Routes, merged, ok, respond};
use crate::reply::{self, Response};

pub(super) fn register(routes: &mut Routes<'_>) {
    routes.add(Method::POST, "/v1/tenants", create);
    routes.add(Method::GET, "/v1/tenants", list);
    routes.add(Method::GET, "/v1/tenants/{name}", get);
    routes.add(Method::PATCH, "/v1/tenants/{name}", |call| update(call, None));
    routes.add(Method::PUT, "/v1/tenants/{name}", |call| update(call, None));
    routes.add(Method::POST, "/v1/tenants/{name}/suspend", |call| update(call, Some(true)));
    routes.add(Method::POST, "/v1/tenants/{name}/resume", |call| update(call, Some(false)));
    routes.add(Method::DELETE, "/v1/tenants/{name}", delete);
}

async fn create(call: Call) -> Result<Response> {
    let name: String = call.body.require("name")?;
    let (tenant, issued) = call.admin().create_tenant(&call.access, &name, &edit(&call, None)?).await?;
    respond(StatusCode::CREATED, merged(json!(tenant), json!({"admin_key": issued.secret.expose()})))
}

async fn list(call: Call) -> Result<Response> {
    ok(json!({"data": call.view().await?.tenants()?}))
}

async fn get(call: Call) -> Result<Response> {
    ok(json!(call.admin().tenant(&call.access, &call.param).await?))
}

async fn update(call: Call, suspended: Option<bool>) -> Result<Response> {
    ok(json!(call.admin().update_tenant(&call.access, &call.param, &edit(&call, suspended)?).await?))
}

async fn delete(call: Call) -> Result<Response> {
    call.admin().delete_tenant(&call.access, &call.param).await?;
    Ok(reply::empty(StatusCode::NO_CONTENT))
}

fn edit(call: &Call, suspended: Option<bool>) -> Result<TenantEdit> {
    let mut edit =
        TenantEdit { suspended: suspended.or(call.body.get("suspended")?), ..TenantEdit::default() };
    call.body.set("quotas", &mut edit.quotas)?;
    edit.jwt = call.body.0.get("jwt").cloned();
    Ok(edit)
}
