//! Checks on what is saved, so that nobody raises their own rights.

use jiff::Timestamp;

use crate::chain::Chain;
use crate::holder::{Holder, ToolList};
use crate::models::model_limits;
use crate::server::Target;
use crate::{Grant, KeyType, Limits, Principal, PrincipalId, Role, ServerRules, Snapshot, Standing};

/// What a principal that is being saved would have too much of.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum Excess {
    #[error(
        "Granting server `{0}` is not allowed: it is outside the team's servers; add it to the team first"
    )]
    OutsideTeam(String),
    #[error(
        "Granting server `{0}` is not allowed: it is beyond what you may give; leave it out or ask an admin"
    )]
    Server(String),
    #[error(
        "These tools of server `{0}` are not allowed: they are beyond what you may give; list fewer in \
         `mcp_tool_permissions` or ask an admin"
    )]
    Tools(String),
    #[error(
        "This `{0}` is not allowed: it is beyond what you may give; stay within your own or ask an admin"
    )]
    Field(&'static str),
}

/// These checks are about what is saved. Whether the caller may touch that principal at all is not decided here.
impl Standing<'_> {
    /// Whether the caller may create `principal`, or be handed its secret, as when a key is regenerated.
    /// An admin may create anything. Anyone else may create only a key that stays within their own.
    pub fn may_issue(&self, principal: &Principal) -> Result<(), Excess> {
        if self.is_admin() {
            return Ok(());
        }
        require(principal.id.key().is_some(), "kind of principal")?;
        let own = self.chain.for_end_user(None);
        let new = chain_of(own.snapshot, principal)?;
        owners_within(&new, &own)?;
        key_within(&new, &own)
    }

    /// Whether the caller may replace `old` by `new`. An admin may; anyone else may only narrow it.
    pub fn may_change(&self, old: &Principal, new: &Principal) -> Result<(), Excess> {
        if self.is_admin() {
            return Ok(());
        }
        require(old.id.kind() == new.id.kind(), "kind of principal")?;
        require(old.team == new.team, "team_id")?;
        require(old.user == new.user, "user_id")?;
        require(old.organization == new.organization, "organization_id")?;
        require(new.blocked || !old.blocked, "blocked")?;
        if old.id.key().is_some() {
            let snapshot = self.chain.snapshot;
            return key_within(&chain_of(snapshot, new)?, &chain_of(snapshot, old)?);
        }
        // A narrower grant here can widen a key's, as when a team's set goes and its organization's takes over.
        require(old.grant == new.grant, "object_permission")?;
        require(old.access_groups == new.access_groups, "access_group_ids")?;
        require(old.role == new.role, "user_role")?;
        limits_within(&[new], &[old])
    }

    /// Whether the caller's role includes that of a key or a user. The other kinds have no role.
    pub fn includes_role_of(&self, target: &Principal) -> bool {
        let users_role = || self.chain.snapshot.principal(&PrincipalId::User(target.user.clone()?))?.role;
        !matches!(target.id, PrincipalId::Key(_) | PrincipalId::User(_))
            || self.role().includes(target.role.or_else(users_role).unwrap_or_default())
    }
}

impl Snapshot {
    /// The servers that a team may give its keys, in the order of their ids: its own and the open ones, or every
    /// server if it has no set. A team that does not exist has none.
    pub fn team_servers(&self, team: &str) -> Vec<&ServerRules> {
        let Some(team) = self.principal(&PrincipalId::Team(team.into())) else { return Vec::new() };
        self.servers().map(AsRef::as_ref).filter(|server| self.team_gives(team, server)).collect()
    }

    /// Whether the servers that a key's grant names are among its team's. This binds admins too.
    pub fn within_team(&self, key: &Principal) -> Result<(), Excess> {
        let Some(team) = chain_of(self, key)?.team else { return Ok(()) };
        let key = Holder { snapshot: self, principal: key };
        let mut named = key.mentioned().filter_map(|id| self.server(id));
        match named.find(|server| key.set_contains(self.target(server)) && !self.team_gives(team, server)) {
            Some(server) => Err(Excess::OutsideTeam(server.handle().to_owned())),
            None => Ok(()),
        }
    }

    fn team_gives(&self, team: &Principal, server: &ServerRules) -> bool {
        let team = Holder { snapshot: self, principal: team };
        server.allow_all_keys || !team.has_set() || team.set_contains(self.target(server))
    }

    /// The grant with servers' names and aliases replaced by their ids, so that renaming a server cannot detach
    /// a list of tools from it. Words that name no server stay: dropping the last would lift the cap.
    pub fn pinned(&self, grant: &Grant) -> Grant {
        let pin = |word: &String| {
            self.find_server(word).map_or_else(|| word.clone(), |server| server.id.to_string())
        };
        let mut pinned = grant.clone();
        pinned.mcp_servers = grant.mcp_servers.iter().map(pin).collect();
        pinned.mcp_tool_permissions.clear();
        for (word, tools) in &grant.mcp_tool_permissions {
            let entry = pinned.mcp_tool_permissions.entry(pin(word)).or_default();
            if let Some(tools) = tools {
                *entry = Some(entry.iter().flatten().chain(tools).collect());
            }
        }
        pinned
    }
}

fn chain_of<'a>(snapshot: &'a Snapshot, key: &'a Principal) -> Result<Chain<'a>, Excess> {
    Chain::of_key(snapshot, key).map_err(|denial| match denial.principal() {
        Some(PrincipalId::Team(_)) => Excess::Field("team_id"),
        _ => Excess::Field("organization_id"),
    })
}

fn require(holds: bool, field: &'static str) -> Result<(), Excess> {
    if holds { Ok(()) } else { Err(Excess::Field(field)) }
}

fn keys<'a>(new: &Chain<'a>, bound: &Chain<'a>) -> Result<(Holder<'a>, Holder<'a>), Excess> {
    let (new_key, bound_key) = new.key.zip(bound.key).ok_or(Excess::Field("kind of principal"))?;
    Ok((new.holder(new_key), bound.holder(bound_key)))
}

/// A new key stays under its maker's team and organizations, and belongs to its maker's user.
fn owners_within<'a>(new: &Chain<'a>, own: &Chain<'a>) -> Result<(), Excess> {
    let (Holder { principal: new_key, .. }, Holder { principal: own_key, .. }) = keys(new, own)?;
    let membership = |key: &Principal| new.team?.members.get(key.user.as_ref()?).copied();
    let joins = own_key.team.is_none() && membership(own_key).is_some();
    require(new_key.team == own_key.team || joins, "team_id")?;
    // Leading a team is not enough: its admin chooses the members, and the key would spend their budgets.
    require(new_key.user == own_key.user, "user_id")?;

    let under = |chain: &Chain<'_>, id: &PrincipalId| chain.principals().any(|principal| principal.id == *id);
    require(own.organizations.iter().flatten().all(|found| under(new, &found.id)), "organization_id")?;
    let [claimed, _] = new.organizations;
    let of_the_team = new.team.is_some_and(|team| team.organization == new_key.organization);
    require(of_the_team || claimed.is_none_or(|claimed| under(own, &claimed.id)), "organization_id")
}

fn key_within<'a>(new: &Chain<'a>, bound: &Chain<'a>) -> Result<(), Excess> {
    let (Holder { principal: new_key, .. }, Holder { principal: bound_key, .. }) = keys(new, bound)?;
    require(bound.role().includes(new.role()), "user_role")?;
    // A role on the key itself would outlast a later demotion of the user.
    let own_role = bound_key.role.unwrap_or(Role::InternalUserViewer);
    require(new_key.role.is_none_or(|role| own_role.includes(role)), "user_role")?;
    // And a key without one would rise with the user's promotion.
    require(new_key.role.is_some() || bound_key.role.is_none(), "role")?;
    require(bound_key.can_approve || !new_key.can_approve, "can_approve")?;

    let routes = &bound_key.allowed_routes;
    let listed = !new_key.allowed_routes.is_empty()
        && new_key.allowed_routes.iter().all(|entry| routes.contains(entry));
    require(routes.is_empty() || listed, "allowed_routes")?;
    require([KeyType::Default, new_key.key_type].contains(&bound_key.key_type), "key_type")?;

    limits_within(&new.principals().collect::<Vec<_>>(), &bound.principals().collect::<Vec<_>>())?;
    references_within(new, bound)?;
    servers_within(new, bound)
}

fn servers_within<'a>(new: &Chain<'a>, bound: &Chain<'a>) -> Result<(), Excess> {
    let (new_key, bound_key) = keys(new, bound)?;
    let name = |server: Target<'_>| server.rules.handle().to_owned();
    let reached = new.servers();
    if let Some(server) = reached.iter().find(|server| bound.server(**server).is_err()) {
        return Err(Excess::Server(name(*server)));
    }
    // A list of tools must also be kept for a server that only a team's or a user's cap withholds for now.
    let snapshot = new.snapshot;
    let withheld =
        bound_key.mentioned().filter_map(|id| snapshot.server(id)).map(|rules| snapshot.target(rules));
    let withheld = withheld.filter(|server| {
        would_inherit(new_key) || new_key.set_contains(*server) || new_key.groups_contain(*server)
    });
    match reached.into_iter().chain(withheld).find(|server| !tools_within(new, bound, *server)) {
        Some(server) => Err(Excess::Tools(name(server))),
        None => Ok(()),
    }
}

fn would_inherit(key: Holder<'_>) -> bool {
    key.defers() && (key.principal.team.is_some() || key.principal.organization.is_some())
}

/// Labels, toolsets, groups and unknown names can come to mean more later, so comparing what they mean today is
/// not enough: the bounding key must have them too, or inherit them.
fn references_within<'a>(new: &Chain<'a>, bound: &Chain<'a>) -> Result<(), Excess> {
    let (new_key, bound_key) = keys(new, bound)?;
    let groups = &bound_key.principal.access_groups;
    require(new_key.principal.access_groups.iter().all(|id| groups.contains(id)), "access_group_ids")?;
    require(bound_key.defers() || !would_inherit(new_key), "object_permission")?;

    let no_grant = Grant::default();
    let grant = new_key.principal.grant.as_ref().unwrap_or(&no_grant);
    require(
        bound_key.blocked_tools().iter().all(|tool| grant.blocked_tools.contains(tool)),
        "blocked_tools",
    )?;
    let own = &bound_key.principal.grant.as_ref().unwrap_or(&no_grant).mcp_tool_constraints;
    require(grant.mcp_tool_constraints.include(own, bound.snapshot), "mcp_tool_constraints")?;

    let sources = [bound.key, bound.team.filter(|_| bound_key.defers())];
    let held =
        |has: &dyn Fn(&Grant) -> bool| sources.iter().flatten().flat_map(|source| &source.grant).any(has);
    for label in &grant.mcp_access_groups {
        require(held(&|own| own.mcp_access_groups.contains(label)), "mcp_access_groups")?;
    }
    for id in &grant.mcp_toolsets {
        require(held(&|own| own.mcp_toolsets.contains(id)), "mcp_toolsets")?;
    }
    let snapshot = bound.snapshot;
    for word in grant.mcp_servers.iter().chain(grant.mcp_tool_permissions.keys()) {
        let allowed = [Grant::NO_SERVERS, Grant::TEAM_SERVERS].contains(&word.as_str())
            || held(&|own| own.mcp_servers.contains(word) || own.mcp_tool_permissions.contains_key(word))
            || snapshot.find_server(word).is_some_and(|server| bound.server(snapshot.target(server)).is_ok());
        if !allowed {
            return Err(Excess::Server(word.clone()));
        }
    }
    Ok(())
}

/// Two chains can differ only on a tool that one of them names, or else on all the others at once.
fn tools_within<'a>(new: &Chain<'a>, bound: &Chain<'a>, server: Target<'a>) -> bool {
    let listed =
        new.holders().flat_map(|holder| holder.tool_lists(server)).filter_map(ToolList::tools).flatten();
    let blocked =
        bound.holders().flat_map(Holder::blocked_tools).flat_map(|entry| server.rules.readings(entry));
    let mut named = listed.map(String::as_str).chain(blocked);
    (bound.allows_unlisted(server) || !new.allows_unlisted(server))
        && named.all(|tool| bound.tool(server, tool).is_ok() || new.tool(server, tool).is_err())
        && (bound.prompts_and_resources(server).is_ok() || new.prompts_and_resources(server).is_err())
}

/// Each limit and expiry of a `bound` principal must be matched by one at least as tight among `new`.
fn limits_within(new: &[&Principal], bound: &[&Principal]) -> Result<(), Excess> {
    let some = |tight: &dyn Fn(&Limits) -> bool| new.iter().any(|principal| tight(&principal.limits));
    let expiry: Option<Timestamp> = new.iter().filter_map(|principal| principal.expires).min();
    for (_, allowed) in model_limits(bound) {
        require(
            model_limits(new).any(|(_, list)| list.iter().all(|model| allowed.contains(model))),
            "models",
        )?;
    }
    for Principal { limits, expires, .. } in bound {
        require(at_most(expiry, *expires), "duration")?;
        require(some(&|new| at_most(new.rpm, limits.rpm)), "rpm_limit")?;
        require(some(&|new| at_most(new.parallel, limits.parallel)), "max_parallel_requests")?;
        for (server, rpm) in &limits.server_rpm {
            require(some(&|new| at_most(new.server_rpm.get(server), Some(rpm))), "mcp_rpm_limit")?;
        }
        let within_budget = |new: &Limits| {
            at_most(new.budget, limits.budget)
                && at_most(limits.budget_period_seconds, new.budget_period_seconds)
        };
        require(limits.budget.is_none() || some(&within_budget), "max_budget")?;
    }
    Ok(())
}

/// `None` is unlimited.
fn at_most<T: PartialOrd>(value: Option<T>, limit: Option<T>) -> bool {
    limit.is_none_or(|limit| value.is_some_and(|value| value <= limit))
}
