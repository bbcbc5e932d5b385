//! `/user/…`, and end users under `/customer/…` and `/end_user/…`.

use std::sync::Arc;

use http::Method;
use serde_json::{Value, json};
use toolyard_admin::{Error, Joining, Result, new_id};
use toolyard_policy::{MASTER_USER, MemberRole, Principal, PrincipalId, Role};

use super::keys::{issued_row, secrecy};
use super::principal::{apply, has_email, ids, refuse_member_limits, user_id};
use super::request::{Body, Call};
use super::{Routes, merged, ok};
use crate::reply::Response;

/// The fields of `/user/new` that are meant for the user's first key.
const FOR_FIRST_KEY: &[&str] = &["key_alias", "duration", "team_id", "allowed_routes", "key_type"];

pub(super) fn register(routes: &mut Routes<'_>) {
    routes.add(Method::POST, "/user/new", create);
    routes.add(Method::POST, "/user/update", update);
    routes.add(Method::GET, "/user/info", info);
    routes.add(Method::GET, "/user/list", list);
    routes.add(Method::POST, "/user/delete", delete);
    for [new, update, info, list, delete] in [
        ["/customer/new", "/customer/update", "/customer/info", "/customer/list", "/customer/delete"],
        ["/end_user/new", "/end_user/update", "/end_user/info", "/end_user/list", "/end_user/delete"],
    ] {
        routes.add(Method::POST, new, create_end_user);
        routes.add(Method::POST, update, update_end_user);
        routes.add(Method::GET, info, end_user_info);
        routes.add(Method::GET, list, list_end_users);
        routes.add(Method::POST, delete, delete_end_users);
    }
}

async fn create(call: Call) -> Result<Response> {
    let body = &call.body;
    let id: Arc<str> = body.get("user_id")?.unwrap_or_else(|| new_id().into());
    let for_key =
        Body(body.0.clone().into_iter().filter(|(name, _)| FOR_FIRST_KEY.contains(&&**name)).collect());
    let edit_key = |key: &mut Principal| apply(&for_key, key);
    let mut joining = Joining { groups: groups(body)?, ..Joining::default() };
    if body.get("auto_create_key")?.unwrap_or(true) {
        joining.key = Some((secrecy(body, "key")?, &edit_key));
    }
    let (user, issued) =
        call.admin().create_user(&call.access, &id, &|user| apply(body, user), &joining).await?;
    let key =
        issued.map_or_else(|| json!({"key": null, "expires": null}), |issued| issued_row(&call, &issued));
    ok(merged(key, call.row(&user)))
}

/// `teams` lists ids, or objects with `team_id` and `user_role`.
fn groups(body: &Body) -> Result<Vec<(PrincipalId, MemberRole)>> {
    let team = body.get::<Arc<str>>("team_id")?.map(|id| (PrincipalId::Team(id), MemberRole::User));
    let mut groups = Vec::from_iter(team);
    for team in body.get::<Vec<Value>>("teams")?.into_iter().flatten() {
        groups.push(match team {
            Value::String(id) => (PrincipalId::Team(id.into()), MemberRole::User),
            Value::Object(team) => {
                let team = Body(team);
                refuse_member_limits(&team)?;
                (PrincipalId::Team(team.require("team_id")?), team.get("user_role")?.unwrap_or_default())
            }
            _ => return Err(Error::malformed("`teams` must list the ids of teams")),
        });
    }
    let organizations = body.get::<Vec<Arc<str>>>("organizations")?.into_iter().flatten();
    groups.extend(organizations.map(|id| (PrincipalId::Organization(id), MemberRole::User)));
    Ok(groups)
}

async fn update(call: Call) -> Result<Response> {
    let id = user_id(&call.body, call.view().await?.policy())?;
    let row = call.row(&*call.update(&PrincipalId::User(id)).await?);
    ok(merged(row.clone(), json!({"data": row})))
}

async fn info(call: Call) -> Result<Response> {
    let view = call.view().await?;
    let own = view.standing()?.key().map_or(Some(MASTER_USER), |key| key.user.as_deref());
    let name = call.query("user_id").or(own).map_or_else(|| call.required_query("user_id"), Ok)?;
    let id = PrincipalId::User(name.into());
    let row = match view.principal(&id) {
        Ok(user) => call.row(&user),
        // A key's user need not have been created.
        Err(_) if own == Some(name) => json!({"user_id": name, "user_role": view.standing()?.role()}),
        Err(error) => return Err(error),
    };
    let teams = view.memberships(name)?.into_iter().filter(|group| group.id.kind() == "team");
    ok(
        json!({"user_id": name, "user_info": row, "keys": call.rows(view.owned_by(&id)?), "teams": call.rows(teams)}),
    )
}

async fn list(call: Call) -> Result<Response> {
    let (view, page) = (call.view().await?, call.page("page_size", 25)?);
    let mut users = view.principals("user")?;
    users.retain(|user| {
        call.selects("role", user.role.map(Role::name))
            && call
                .query("user_ids")
                .is_none_or(|ids| ids.split(',').any(|id| id.trim() == user.id.to_string()))
            && call.query("user_email").is_none_or(|email| has_email(user, email))
    });
    ok(json!({
        "users": call.rows(page.of(&users).iter().copied()),
        "total": users.len(),
        "page": page.number,
        "page_size": page.size,
        "total_pages": page.count(users.len()),
    }))
}

async fn delete(call: Call) -> Result<Response> {
    let ids = ids(&call.body, "user_ids", PrincipalId::User)?;
    ok(call.admin().delete_principals(&call.access, &ids).await?.len())
}

async fn create_end_user(call: Call) -> Result<Response> {
    let id = PrincipalId::EndUser(call.body.require("user_id")?);
    ok(call.row(&*call.admin().create_principal(&call.access, &id, &|it| apply(&call.body, it)).await?))
}

async fn update_end_user(call: Call) -> Result<Response> {
    ok(call.row(&*call.update(&PrincipalId::EndUser(call.body.require("user_id")?)).await?))
}

async fn end_user_info(call: Call) -> Result<Response> {
    let id = PrincipalId::EndUser(call.required_query("end_user_id")?.into());
    ok(call.row(&*call.view().await?.principal(&id)?))
}

async fn list_end_users(call: Call) -> Result<Response> {
    ok(call.rows(call.view().await?.principals("end_user")?))
}

async fn delete_end_users(call: Call) -> Result<Response> {
    let ids = ids(&call.body, "user_ids", PrincipalId::EndUser)?;
    let count = call.admin().delete_principals(&call.access, &ids).await?.len();
    ok(json!({"deleted_customers": count, "message": format!("Deleted {count} customers")}))
}
