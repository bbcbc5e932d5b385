//! Keys, teams, users, organizations and end users.

use std::collections::{BTreeMap, HashMap};
use std::sync::Arc;

use serde_json::{Value, json};
use toolyard_policy::{Grant, KeyHash, MemberRole, PreviousKey, Principal, PrincipalId, Role};

use super::Translation;
use super::limits::{Allowance, Spent};
use super::source::{self as table, Row, Table, unreadable};
use crate::principals::check_id;
use crate::{Fields, Object, annotate};

/// The team of the keys that are sessions of LiteLLM's own console.
const CONSOLE_TEAM: &str = "litellm-dashboard";
/// Parts of `metadata` that hold other services' credentials. Metadata is stored in clear.
const SECRET_METADATA: &[&str] = &["logging", "callback_settings", "secret_manager_settings"];
const HARMLESS_PERMISSIONS: &[&str] = &["mcp_tool_search_ranking", "mcp_tool_search_embedding_model"];

type Members = BTreeMap<Arc<str>, MemberRole>;
type MakeId = fn(Arc<str>) -> PrincipalId;

/// A principal as it is being filled in.
struct Draft<'a> {
    principal: Principal,
    row: &'a Row,
    notes: Fields,
    spent: Spent,
    remarks: Vec<&'static str>,
}

impl Translation<'_> {
    pub(super) fn add_principals(&mut self) {
        let mut members = self.organization_members();
        let kinds: [(Table, MakeId, &str); 4] = [
            (table::ORGANIZATIONS, PrincipalId::Organization, "organization_alias"),
            (table::TEAMS, PrincipalId::Team, "team_alias"),
            (table::USERS, PrincipalId::User, "user_alias"),
            (table::END_USERS, PrincipalId::EndUser, "alias"),
        ];
        for (table, make_id, alias) in kinds {
            for (id, row) in self.source.rows(table) {
                let mut principal = Principal::new(make_id(id.into()));
                principal.alias = row.text(alias).map(str::to_owned);
                if table == table::ORGANIZATIONS {
                    principal.members = members.remove(id).unwrap_or_default();
                }
                match check_id(id) {
                    Ok(()) => self.add_principal(principal, row),
                    Err(_) => self.report.leave_out(
                        principal.id.kind(),
                        &format!("{id:.64}"),
                        "its id cannot be stored",
                    ),
                }
            }
        }
        self.add_keys();
    }

    fn add_keys(&mut self) {
        let mut replaced = HashMap::new();
        for (hash, row) in self.source.rows(table::REPLACED_KEYS) {
            if let (Ok(hash), Ok(Some(expires))) = (hash.parse(), row.time("revoke_at"))
                && self.source.row(table::KEYS, &[&KeyHash::to_string(&hash)]).is_none()
            {
                replaced.insert(row.text("active_token_id"), Box::new(PreviousKey { hash, expires }));
            }
        }
        for (token, row) in self.source.rows(table::KEYS) {
            let name = row.text("key_alias").or(row.text("key_name")).unwrap_or("(unnamed)");
            match token.parse() {
                Err(_) => self.report.leave_out("key", name, "its `token` is not a SHA-256 hash"),
                Ok(_) if row.text("team_id") == Some(CONSOLE_TEAM) => {
                    self.report.leave_out("key", name, "it is a session of LiteLLM's console");
                }
                Ok(hash) => {
                    let mut key = Principal::new(PrincipalId::Key(hash));
                    key.alias = row.text("key_alias").map(|alias| self.unique_name("key", alias, token));
                    key.previous_key = replaced.remove(&Some(token));
                    self.add_principal(key, row);
                }
            }
        }
    }

    fn add_principal(&mut self, principal: Principal, row: &Row) {
        let notes = row.notes(&["key_name", "tpm_limit"]);
        let mut draft = Draft { principal, row, notes, spent: Spent::default(), remarks: Vec::new() };
        // Every part is read even after a fault, so that unblocking it leaves as little out as can be.
        let parts = [Self::read_particulars, Self::read_grant, Self::read_limits, Self::read_metadata];
        let faults: Vec<_> = parts.into_iter().filter_map(|part| part(self, &mut draft).err()).collect();

        let Draft { mut principal, notes, spent, remarks, .. } = draft;
        let kind = principal.id.kind();
        let name = principal.alias.clone().unwrap_or_else(|| principal.id.to_string());
        principal.blocked |= row.has("blocked") || !faults.is_empty();
        for fault in faults {
            self.report.note(
                kind,
                &name,
                format!("imported blocked: {fault}; check its grant and limits, then unblock it"),
            );
        }
        remarks.into_iter().for_each(|remark| self.report.note(kind, &name, remark));
        annotate(&mut principal.details, |kept| *kept = notes);
        self.objects.push((Object::Principal(principal.into()), Some(spent)));
    }

    fn read_particulars(&mut self, draft: &mut Draft<'_>) -> Result<(), String> {
        let (row, principal) = (draft.row, &mut draft.principal);
        principal.models = row.read("models")?;
        match principal.id.clone() {
            PrincipalId::Key(_) => return self.read_key(draft),
            PrincipalId::Team(_) => {
                principal.organization = row.text("organization_id").map(Into::into);
                let listed = row.json("members_with_roles");
                let members = listed.as_array().into_iter().flatten();
                let member =
                    |it: &Value| Some((it["user_id"].as_str()?.into(), member_role(it["role"].as_str())));
                principal.members = members.filter_map(member).collect();
            }
            PrincipalId::User(id) => {
                principal.role = row.read("user_role").unwrap_or_else(|_| {
                    draft
                        .remarks
                        .push("its role is not one of toolyard's, so it is an `internal_user_viewer`");
                    Some(Role::InternalUserViewer)
                });
                match row.text("user_email") {
                    Some(email)
                        if check_id(email).is_ok() && self.names.insert(("user", email.to_lowercase())) =>
                    {
                        draft.notes.insert("user_email".into(), email.into());
                    }
                    Some(_) => {
                        self.report.note("user", &id, "its email is left out, since another user has it")
                    }
                    None => {}
                }
            }
            _ => {}
        }
        Ok(())
    }

    fn read_key(&self, draft: &mut Draft<'_>) -> Result<(), String> {
        let (row, key) = (draft.row, &mut draft.principal);
        key.user = row.text("user_id").map(Into::into);
        key.team = row.text("team_id").map(Into::into);
        key.organization = row.text("organization_id").map(Into::into);
        key.allowed_routes = row.read("allowed_routes")?;
        key.expires = row.time("expires")?;
        key.key_type = row.read("key_type")?;
        let lacks = |table, id: &Option<Arc<str>>| {
            id.as_ref().is_some_and(|id| self.source.row(table, &[id]).is_none())
        };
        if lacks(table::TEAMS, &key.team) || lacks(table::ORGANIZATIONS, &key.organization) {
            draft.remarks.push("its team or organization does not exist, so it is refused; give it another");
        }
        if key.user.as_deref().is_some_and(|user| check_id(user).is_err()) {
            return Err("its user cannot be stored".into());
        }
        if row.has("agent_id") {
            return Err("it is capped by an agent's grant, and agents are not imported".into());
        }
        match row.text("project_id").map(|id| self.source.row(table::PROJECTS, &[id])) {
            Some(project) if project.is_none_or(|it| it.has("blocked") || it.has("object_permission_id")) => {
                Err("its project is blocked, is missing or has a grant, and projects are not imported".into())
            }
            _ => Ok(()),
        }
    }

    fn read_grant(&mut self, draft: &mut Draft<'_>) -> Result<(), String> {
        let groups: Vec<String> = draft.row.read("access_group_ids")?;
        let groups = groups.into_iter().filter(|id| !self.foreign_groups.contains(id.as_str()));
        draft.principal.access_groups = groups.collect();
        let (grant, outcome) = match draft.row.text("object_permission_id") {
            None => (None, Ok(())),
            Some(id) => match self
                .source
                .row(table::GRANTS, &[id])
                .ok_or("its grant is missing".into())
                .and_then(grant)
            {
                Ok(grant) => (Some(self.policy.pinned(&grant)), Ok(())),
                Err(why) => (Some(nothing()), Err(why)),
            },
        };
        let lacks = |table, id: &String| self.source.row(table, &[id]).is_none();
        if draft.principal.access_groups.iter().any(|id| lacks(table::ACCESS_GROUPS, id))
            || grant.iter().flat_map(|grant| &grant.mcp_toolsets).any(|id| lacks(table::TOOLSETS, id))
        {
            draft.remarks.push(
                "it names a toolset or access group that does not exist, so only tools that it lists can be called; \
                 remove that id",
            );
        }
        draft.principal.grant = grant;
        outcome
    }

    fn read_limits(&mut self, draft: &mut Draft<'_>) -> Result<(), String> {
        let row = draft.row;
        let mut allowance = Allowance::of(row, self.source)?;
        if draft.principal.id.key().is_some() {
            let member = row.text("user_id").zip(row.text("team_id"));
            let membership =
                member.and_then(|(user, team)| self.source.row(table::TEAM_MEMBERS, &[user, team]));
            let project = row.text("project_id").and_then(|id| self.source.row(table::PROJECTS, &[id]));
            for shared in membership.into_iter().chain(project) {
                if allowance.tighten(Allowance::of(shared, self.source)?) {
                    draft.remarks.push(
                        "the limits of its team membership or project are now its own, and no longer shared",
                    );
                }
            }
        }
        if allowance.has_windows {
            draft.remarks.push(
                "its `budget_limits` are left out, since toolyard has one budget for each; set `max_budget`",
            );
        }
        draft.notes.extend(allowance.duration.map(|text| ("budget_duration".to_owned(), text.into())));
        (draft.principal.limits, draft.spent) = (allowance.limits, allowance.spent);
        let rates = &mut draft.principal.limits.server_rpm;
        let sent = serde_json::json!(rates);
        if crate::principals::pin_rates(&self.policy, rates) {
            draft.notes.insert(crate::principals::RATES_AS_SENT.to_owned(), sent);
        }
        Ok(())
    }

    fn read_metadata(&mut self, draft: &mut Draft<'_>) -> Result<(), String> {
        let mut metadata: Fields = draft.row.read("metadata")?;
        draft.principal.blocked |= metadata.get("scim_active") == Some(&false.into());
        let tags = metadata.get("tags").and_then(Value::as_array).into_iter().flatten();
        draft.principal.tags = tags.filter_map(Value::as_str).collect();
        metadata.retain(|name, _| !SECRET_METADATA.contains(&name.as_str()));
        draft.notes.extend((!metadata.is_empty()).then(|| ("metadata".to_owned(), metadata.into())));
        Ok(())
    }

    fn organization_members(&self) -> HashMap<String, Members> {
        let mut members = HashMap::<_, Members>::new();
        for (user, row) in self.source.rows(table::ORGANIZATION_MEMBERS) {
            let organization = row.text("organization_id").unwrap_or_default().to_owned();
            members.entry(organization).or_default().insert(user.into(), member_role(row.text("user_role")));
        }
        members
    }
}

fn member_role(role: Option<&str>) -> MemberRole {
    if matches!(role, Some("admin" | "org_admin")) { MemberRole::Admin } else { MemberRole::User }
}

fn grant(row: &Row) -> Result<Grant, String> {
    let known = json!(Grant::default());
    let is_unknown = |column: &&String| {
        column.starts_with("mcp_")
            && known.get(column).is_none()
            && !HARMLESS_PERMISSIONS.contains(&column.as_str())
    };
    if let Some(column) = row.0.keys().filter(is_unknown).find(|column| row.has(column)) {
        return Err(format!("its grant has `{column}`, which toolyard does not enforce"));
    }
    let members = row.0.keys().filter(|column| row.has(column)).map(|column| (column, row.json(column)));
    serde_json::from_value(members.collect()).map_err(|_| unreadable("object_permission"))
}

/// Stands in for a grant that cannot be carried, so that unblocking its holder does not lift the cap.
fn nothing() -> Grant {
    Grant { mcp_servers: [Grant::NO_SERVERS].into(), ..Grant::default() }
}
