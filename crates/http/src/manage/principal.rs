//! LiteLLM's fields for the five kinds of principal, read into one type and written from it.

use std::sync::Arc;
use std::time::Duration;

use jiff::Timestamp;
use serde_json::{Value, json};
use toolyard_admin::{Error, Fields, Result, annotate, budget_period, notes, server_rates_as_sent};
use toolyard_config::{parse_duration, period_as_duration};
use toolyard_policy::{Grant, MemberRole, Principal, PrincipalId, Snapshot};

use super::merged;
use super::request::{Body, Call, stamps};

/// Members of `object_permission` that are about other things than MCP. They are kept, and shown again.
const FOREIGN_PERMISSIONS: &[&str] =
    &["vector_stores", "agents", "agent_access_groups", "models", "search_tools", "skills"];

/// Restrictions that LiteLLM enforces and toolyard does not.
const UNENFORCED: &[&str] = &[
    "guardrails",
    "budget_id",
    "budget_limits",
    "team_member_budget",
    "team_member_rpm_limit",
    "team_member_key_duration",
    "max_budget_in_team",
];

/// What LiteLLM calls the id and the alias of this kind.
fn field_names(id: &PrincipalId) -> (&'static str, &'static str) {
    match id {
        PrincipalId::Key(_) => ("token", "key_alias"),
        PrincipalId::Team(_) => ("team_id", "team_alias"),
        PrincipalId::User(_) => ("user_id", "user_alias"),
        PrincipalId::Organization(_) => ("organization_id", "organization_alias"),
        PrincipalId::EndUser(_) => ("user_id", "alias"),
    }
}

/// Sets the fields that `body` has.
pub(super) fn apply(body: &Body, principal: &mut Principal) -> Result<()> {
    let mut kept = notes(&principal.details);
    // Scripts send back the `budget_id` that an organization was shown with.
    let has_own_budget = matches!(&principal.id, PrincipalId::Organization(id)
        if body.0.get("budget_id").is_some_and(|sent| *sent == budget_id(id)));
    refuse_unenforced(
        body,
        UNENFORCED.iter().copied().filter(|name| !has_own_budget || *name != "budget_id"),
    )?;
    refuse_spend(body, !kept.contains_key("created_at"))?;
    body.set_text(field_names(&principal.id).1, &mut principal.alias)?;
    body.set("blocked", &mut principal.blocked)?;
    body.note::<Fields>("metadata", &mut kept)?;
    body.set("models", &mut principal.models)?;
    body.note::<u64>("tpm_limit", &mut kept)?;
    apply_grant(body, principal, &mut kept)?;
    apply_limits(body, principal, &mut kept)?;
    match principal.id {
        PrincipalId::Key(_) => {
            body.set_text("user_id", &mut principal.user)?;
            body.set_text("team_id", &mut principal.team)?;
            body.set_text("organization_id", &mut principal.organization)?;
            body.set("access_group_ids", &mut principal.access_groups)?;
            body.set("allowed_routes", &mut principal.allowed_routes)?;
            body.set("key_type", &mut principal.key_type)?;
            body.set("role", &mut principal.role)?;
            body.set("tool_search", &mut principal.tool_search)?;
            body.set("can_approve", &mut principal.can_approve)?;
            body.set("tags", &mut principal.tags)?;
            apply_expiry(body, principal)?;
        }
        PrincipalId::Team(_) => {
            body.set_text("organization_id", &mut principal.organization)?;
            body.set("access_group_ids", &mut principal.access_groups)?;
            body.set("tags", &mut principal.tags)?;
        }
        PrincipalId::User(_) => {
            body.set("user_role", &mut principal.role)?;
            body.note::<String>("user_email", &mut kept)?;
            kept.retain(|name, value| name != "user_email" || value != "");
        }
        PrincipalId::Organization(_) | PrincipalId::EndUser(_) => {}
    }
    annotate(&mut principal.details, |notes| *notes = kept);
    Ok(())
}

fn refuse_unenforced<'a>(body: &Body, names: impl IntoIterator<Item = &'a str>) -> Result<()> {
    let is_set = |name: &&str| match body.0.get(*name) {
        None | Some(Value::Null) => false,
        Some(Value::String(text)) => !text.is_empty(),
        Some(Value::Array(items)) => !items.is_empty(),
        Some(Value::Object(members)) => !members.is_empty(),
        Some(_) => true,
    };
    let refusal = |name| Error::invalid(format!("toolyard does not enforce `{name}` here; leave it out"));
    names.into_iter().find(is_set).map(refusal).map_or(Ok(()), Err)
}

/// A membership has no limits of its own.
pub(super) fn refuse_member_limits(body: &Body) -> Result<()> {
    refuse_unenforced(body, ["max_budget_in_team", "max_budget_in_organization", "rpm_limit"])
}

/// LiteLLM keeps an organization's limits in a row of their own, whose id scripts expect.
fn budget_id(organization: &str) -> String {
    format!("organization:{organization}")
}

fn refuse_spend(body: &Body, is_new: bool) -> Result<()> {
    if body.get::<f64>("spend")?.is_some_and(|spend| !is_new || spend != 0.0) {
        return Err(Error::invalid("`spend` is counted and cannot be set; change `max_budget` instead"));
    }
    Ok(())
}

/// The object merges one level deep, and null clears it.
fn apply_grant(body: &Body, principal: &mut Principal, kept: &mut Fields) -> Result<()> {
    if !body.0.contains_key("object_permission") {
        return Ok(());
    }
    let Some(sent) = body.get::<Fields>("object_permission")? else {
        principal.grant = None;
        kept.shift_remove("object_permission");
        return Ok(());
    };
    // A grant leaves its constraints out where it has none.
    let known =
        merged(json!({"mcp_tool_constraints": null}), json!(principal.grant.clone().unwrap_or_default()));
    let is_typo =
        |name: &&String| name.starts_with("mcp_") && known.get(name).is_none() && !sent[*name].is_null();
    if let Some(name) = sent.keys().find(is_typo) {
        return Err(Error::malformed(format!(
            "`object_permission.{name:.64}` is not known; check its spelling"
        )));
    }
    let foreign: Fields =
        sent.clone().into_iter().filter(|(name, _)| FOREIGN_PERMISSIONS.contains(&&**name)).collect();
    if !foreign.is_empty() {
        let earlier = kept.shift_remove("object_permission").unwrap_or_else(|| json!({}));
        kept.insert("object_permission".into(), merged(earlier, foreign));
    }
    let whole = Body(Fields::from_iter([("object_permission".to_owned(), merged(known, sent))]));
    principal.grant = whole.get::<Grant>("object_permission")?;
    Ok(())
}

fn apply_limits(body: &Body, principal: &mut Principal, kept: &mut Fields) -> Result<()> {
    let limits = &mut principal.limits;
    body.set("rpm_limit", &mut limits.rpm)?;
    body.set("max_parallel_requests", &mut limits.parallel)?;
    // LiteLLM keeps this limit in the metadata, and scripts write it there too.
    Body(body.get("metadata")?.unwrap_or_default()).set("mcp_rpm_limit", &mut limits.server_rpm)?;
    body.set("mcp_rpm_limit", &mut limits.server_rpm)?;
    body.set("max_budget", &mut limits.budget)?;
    if limits.budget.is_some_and(|budget| budget < 0.0) {
        return Err(Error::invalid("`max_budget` cannot be negative"));
    }
    if body.0.contains_key("budget_duration") {
        let text = body.get::<String>("budget_duration")?;
        limits.budget_period_seconds =
            read_duration(text.as_deref().map(period_as_duration), "budget_duration")?
                .map(|period| period.as_secs().max(1));
        body.note::<String>("budget_duration", kept)?;
    }
    Ok(())
}

fn apply_expiry(body: &Body, key: &mut Principal) -> Result<()> {
    let expires = body.get::<Timestamp>("expires")?;
    if body.0.contains_key("duration") || body.0.contains_key("expires") {
        let from_now = duration(body, "duration")?.and_then(|life| Timestamp::now().checked_add(life).ok());
        key.expires = from_now.or(expires);
    }
    Ok(())
}

pub(super) fn duration(body: &Body, name: &str) -> Result<Option<Duration>> {
    read_duration(body.get::<String>(name)?.as_deref(), name)
}

/// `None` for null, and for LiteLLM's other ways of saying "never".
fn read_duration(text: Option<&str>, name: &str) -> Result<Option<Duration>> {
    text.filter(|text| !["", "-1"].contains(text))
        .map(|text| parse_duration(text).map_err(|cause| Error::invalid(format!("`{name}` is {cause}"))))
        .transpose()
}

/// A list of `{user_id or user_email, role}`.
pub(super) fn members(listed: &[Body], policy: &Snapshot) -> Result<Vec<(Arc<str>, MemberRole)>> {
    let member = |member: &Body| {
        refuse_member_limits(member)?;
        let role = match member.get::<String>("role")?.as_deref() {
            Some("admin" | "org_admin") => MemberRole::Admin,
            Some("user" | "internal_user" | "internal_user_viewer") | None => MemberRole::User,
            Some(_) => return Err(Error::malformed("A member's `role` must be `admin` or `user`")),
        };
        Ok((user_id(member, policy)?, role))
    };
    listed.iter().map(member).collect()
}

/// The user that `body` names by `user_id`, or else by `user_email`.
pub(super) fn user_id(body: &Body, policy: &Snapshot) -> Result<Arc<str>> {
    let email = match (body.get("user_id")?, body.get::<String>("user_email")?) {
        (Some(id), _) => return Ok(id),
        (None, Some(email)) => email,
        (None, None) => return Err(Error::malformed("`user_id` or `user_email` is required")),
    };
    let users = policy.principals_from(PrincipalId::User("".into()));
    let found = users.take_while(|user| user.id.kind() == "user").find(|user| has_email(user, &email));
    let missing =
        || Error::invalid("No user has this `user_email`; create the user first, or give a `user_id`");
    found.map(|user| user.id.to_string().into()).ok_or_else(missing)
}

pub(super) fn has_email(user: &Principal, email: &str) -> bool {
    notes(&user.details)
        .get("user_email")
        .and_then(Value::as_str)
        .is_some_and(|it| it.eq_ignore_ascii_case(email))
}

pub(super) fn ids(body: &Body, name: &str, kind: fn(Arc<str>) -> PrincipalId) -> Result<Vec<PrincipalId>> {
    let ids: std::collections::BTreeSet<Arc<str>> = body.require(name)?;
    Ok(ids.into_iter().map(kind).collect())
}

impl Call {
    /// A principal as a row of LiteLLM's table for its kind.
    pub(super) fn row(&self, principal: &Principal) -> Value {
        let Principal { id, limits, .. } = principal;
        let (kept, (id_name, alias_name)) = (notes(&principal.details), field_names(id));
        let permission_id = principal.grant.as_ref().map(|_| format!("{}:{id}", id.kind()));
        let permission = principal.grant.as_ref().map(|grant| {
            let foreign = kept.get("object_permission").cloned().unwrap_or_default();
            merged(merged(json!({"object_permission_id": permission_id}), json!(grant)), foreign)
        });
        let period = budget_period(principal);
        let written = |period: toolyard_store::Period| {
            kept.get("budget_duration").cloned().unwrap_or_else(|| format!("{}s", period.seconds()).into())
        };
        let common = json!({
            id_name: id.to_string(),
            alias_name: principal.alias,
            "object_permission_id": permission_id,
            "object_permission": permission,
            "blocked": principal.blocked,
            "spend": self.access.tenant().spent(principal),
            "max_budget": limits.budget,
            "budget_duration": period.map(written),
            "budget_reset_at": period.map(|period| period.end()),
            "rpm_limit": limits.rpm,
            "mcp_rpm_limit": (!limits.server_rpm.is_empty()).then(|| server_rates_as_sent(principal)),
            "max_parallel_requests": limits.parallel,
            "tpm_limit": kept.get("tpm_limit"),
            "models": principal.models,
            "metadata": kept.get("metadata").unwrap_or(&json!({})),
        });
        merged(merged(common, self.particulars(principal, &kept)), stamps(&kept))
    }

    pub(super) fn rows<'a>(&self, principals: impl IntoIterator<Item = &'a Arc<Principal>>) -> Value {
        principals.into_iter().map(|principal| self.row(principal)).collect()
    }

    fn particulars(&self, principal: &Principal, kept: &Fields) -> Value {
        let members = principal.members.iter();
        match &principal.id {
            PrincipalId::Key(_) => json!({
                "key_name": kept.get("key_name"),
                "user_id": principal.user,
                "team_id": principal.team,
                "organization_id": principal.organization,
                "access_group_ids": principal.access_groups,
                "allowed_routes": principal.allowed_routes,
                "key_type": principal.key_type,
                "role": principal.role,
                "can_approve": principal.can_approve,
                "tool_search": principal.tool_search,
                "tags": principal.tags,
                "expires": principal.expires.map(|time| format!("{time:.6}")),
                "is_config": principal.from_file,
            }),
            PrincipalId::Team(_) => json!({
                "organization_id": principal.organization,
                "access_group_ids": principal.access_groups,
                "tags": principal.tags,
                "members_with_roles": members.map(|(id, role)| json!({"user_id": id, "role": role})).collect::<Value>(),
            }),
            PrincipalId::User(id) => {
                let state = self.access.tenant().state();
                let teams = state.policy().memberships(id).filter(|group| group.id.kind() == "team");
                json!({
                    "user_email": kept.get("user_email"),
                    "user_role": principal.role,
                    "teams": teams.map(|team| team.id.to_string()).collect::<Value>(),
                })
            }
            PrincipalId::Organization(id) => {
                let member = |(user, role): (&Arc<str>, &MemberRole)| {
                    let role = if *role == MemberRole::Admin { "org_admin" } else { "internal_user" };
                    json!({"organization_id": id, "user_id": user, "user_role": role})
                };
                json!({"budget_id": budget_id(id), "members": members.map(member).collect::<Value>()})
            }
            PrincipalId::EndUser(_) => json!({}),
        }
    }
}
