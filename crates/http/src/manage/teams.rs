//! `/team/…`, and the membership edits that organizations share.

use std::sync::Arc;

use http::Method;
use serde_json::{Value, json};
use toolyard_admin::{Error, Result, new_id};
use toolyard_policy::{MemberRole, Principal, PrincipalId};

use super::principal::{apply, ids, members, refuse_member_limits, user_id};
use super::request::{Body, Call};
use super::{Routes, merged, ok};
use crate::reply::Response;

pub(super) fn register(routes: &mut Routes<'_>) {
    routes.add(Method::POST, "/team/new", create);
    routes.add(Method::POST, "/team/update", update);
    routes.add(Method::GET, "/team/info", info);
    routes.add(Method::GET, "/team/list", list);
    routes.add(Method::POST, "/team/delete", delete);
    routes.add(Method::POST, "/team/block", |call| set_blocked(call, true));
    routes.add(Method::POST, "/team/unblock", |call| set_blocked(call, false));
    routes.add(Method::POST, "/team/member_add", add_members);
    routes.add(Method::POST, "/team/member_update", update_member);
    routes.add(Method::POST, "/team/member_delete", remove_member);
}

fn team(call: &Call) -> Result<PrincipalId> {
    call.body.require("team_id").map(PrincipalId::Team)
}

async fn create(call: Call) -> Result<Response> {
    let id = PrincipalId::Team(call.body.get("team_id")?.unwrap_or_else(|| new_id().into()));
    let members = members(&call.body.objects("members_with_roles")?, call.view().await?.policy())?;
    let edit = |team: &mut Principal| {
        team.members = members.iter().cloned().collect();
        apply(&call.body, team)
    };
    ok(call.row(&*call.admin().create_principal(&call.access, &id, &edit).await?))
}

async fn update(call: Call) -> Result<Response> {
    let team = call.update(&team(&call)?).await?;
    ok(json!({"team_id": team.id.to_string(), "data": call.row(&team)}))
}

async fn set_blocked(call: Call, blocked: bool) -> Result<Response> {
    ok(call.row(&*call.set_blocked(&team(&call)?, blocked).await?))
}

async fn info(call: Call) -> Result<Response> {
    let view = call.view().await?;
    let team = view.principal(&PrincipalId::Team(call.required_query("team_id")?.into()))?;
    ok(json!({
        "team_id": team.id.to_string(),
        "team_info": call.row(&team),
        "keys": call.rows(view.owned_by(&team.id)?),
        "team_memberships": memberships(&team, team.members.keys()),
    }))
}

async fn list(call: Call) -> Result<Response> {
    let view = call.view().await?;
    let mut teams = view.principals("team")?;
    teams.retain(|team| {
        call.selects("organization_id", team.organization.as_deref())
            && call.query("user_id").is_none_or(|user| team.members.contains_key(user))
    });
    teams.sort_by_key(|team| &team.alias);
    ok(call.rows(teams))
}

async fn delete(call: Call) -> Result<Response> {
    call.admin().delete_principals(&call.access, &ids(&call.body, "team_ids", PrincipalId::Team)?).await?;
    ok(json!({"deleted_teams": call.body.0.get("team_ids")}))
}

async fn add_members(call: Call) -> Result<Response> {
    let (team, added) = call.add_members(&team(&call)?).await?;
    let users: Value = added.iter().map(|user| json!({"user_id": user})).collect();
    let news = json!({"updated_users": users, "updated_team_memberships": memberships(&team, added.iter())});
    ok(merged(call.row(&team), news))
}

async fn update_member(call: Call) -> Result<Response> {
    let (team, user) = call.update_member(&team(&call)?).await?;
    ok(json!({"team_id": team.id.to_string(), "user_id": user, "role": team.members.get(&user)}))
}

async fn remove_member(call: Call) -> Result<Response> {
    ok(call.row(&*call.remove_member(&team(&call)?).await?))
}

fn memberships<'a>(team: &Principal, users: impl Iterator<Item = &'a Arc<str>>) -> Value {
    users.map(|user| json!({"user_id": user, "team_id": team.id.to_string()})).collect()
}

impl Call {
    /// Applies the body to a principal.
    pub(super) async fn update(&self, id: &PrincipalId) -> Result<Arc<Principal>> {
        self.admin().update_principal(&self.access, id, &|principal| apply(&self.body, principal)).await
    }

    /// Returns the group, and who joined it.
    pub(super) async fn add_members(&self, group: &PrincipalId) -> Result<(Arc<Principal>, Vec<Arc<str>>)> {
        self.body.require::<Value>("member")?;
        refuse_member_limits(&self.body)?;
        let joining = self.members_of(group, &self.body.objects("member")?).await?;
        let add = |group: &mut Principal| {
            for (user, role) in &joining {
                if group.members.insert(user.clone(), *role).is_some() {
                    return Err(Error::invalid(format!("The user `{user}` is already a member")));
                }
            }
            Ok(())
        };
        let group = self.admin().update_principal(&self.access, group, &add).await?;
        Ok((group, joining.into_iter().map(|(user, _)| user).collect()))
    }

    pub(super) async fn update_member(&self, group: &PrincipalId) -> Result<(Arc<Principal>, Arc<str>)> {
        refuse_member_limits(&self.body)?;
        self.body.require::<String>("role")?;
        let (user, role) = self.members_of(group, std::slice::from_ref(&self.body)).await?.remove(0);
        let update =
            |group: &mut Principal| group.members.insert(user.clone(), role).map(drop).ok_or_else(no_member);
        Ok((self.admin().update_principal(&self.access, group, &update).await?, user))
    }

    pub(super) async fn remove_member(&self, group: &PrincipalId) -> Result<Arc<Principal>> {
        let view = self.view().await?;
        view.principal(group)?;
        let user = user_id(&self.body, view.policy())?;
        let remove = |group: &mut Principal| group.members.remove(&user).map(drop).ok_or_else(no_member);
        self.admin().update_principal(&self.access, group, &remove).await
    }

    async fn members_of(&self, group: &PrincipalId, listed: &[Body]) -> Result<Vec<(Arc<str>, MemberRole)>> {
        let view = self.view().await?;
        view.principal(group)?;
        members(listed, view.policy())
    }
}

fn no_member() -> Error {
    Error::invalid("The user is not a member; check the id")
}
