//! `/organization/…`

use http::Method;
use serde_json::{Value, json};
use toolyard_admin::{Result, new_id};
use toolyard_policy::PrincipalId;

use super::principal::{apply, ids};
use super::request::Call;
use super::{Routes, merged, ok};
use crate::reply::Response;

pub(super) fn register(routes: &mut Routes<'_>) {
    routes.add(Method::POST, "/organization/new", create);
    routes.add(Method::PATCH, "/organization/update", update);
    routes.add(Method::POST, "/organization/update", update);
    routes.add(Method::GET, "/organization/info", info);
    routes.add(Method::GET, "/organization/list", list);
    routes.add(Method::DELETE, "/organization/delete", delete);
    routes.add(Method::POST, "/organization/member_add", add_members);
    routes.add(Method::PATCH, "/organization/member_update", update_member);
    routes.add(Method::DELETE, "/organization/member_delete", remove_member);
}

fn organization(call: &Call) -> Result<PrincipalId> {
    call.body.require("organization_id").map(PrincipalId::Organization)
}

async fn create(call: Call) -> Result<Response> {
    let id = PrincipalId::Organization(call.body.get("organization_id")?.unwrap_or_else(|| new_id().into()));
    ok(call.row(&*call.admin().create_principal(&call.access, &id, &|it| apply(&call.body, it)).await?))
}

async fn update(call: Call) -> Result<Response> {
    ok(call.row(&*call.update(&organization(&call)?).await?))
}

async fn info(call: Call) -> Result<Response> {
    let view = call.view().await?;
    let id = PrincipalId::Organization(call.required_query("organization_id")?.into());
    let row = call.row(&*view.principal(&id)?);
    let teams = view.owned_by(&id)?.into_iter().filter(|owned| owned.id.kind() == "team");
    ok(merged(row, json!({"teams": call.rows(teams)})))
}

async fn list(call: Call) -> Result<Response> {
    ok(call.rows(call.view().await?.principals("organization")?))
}

async fn delete(call: Call) -> Result<Response> {
    let ids = ids(&call.body, "organization_ids", PrincipalId::Organization)?;
    ok(call.rows(&call.admin().delete_principals(&call.access, &ids).await?))
}

async fn add_members(call: Call) -> Result<Response> {
    let (organization, added) = call.add_members(&organization(&call)?).await?;
    let users: Value = added.iter().map(|user| json!({"user_id": user})).collect();
    ok(merged(call.row(&organization), json!({"updated_users": users})))
}

async fn update_member(call: Call) -> Result<Response> {
    ok(call.row(&call.update_member(&organization(&call)?).await?.0))
}

async fn remove_member(call: Call) -> Result<Response> {
    ok(call.row(&*call.remove_member(&organization(&call)?).await?))
}
