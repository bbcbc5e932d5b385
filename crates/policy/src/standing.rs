//! An accepted caller, and the servers and routes that it reaches.

use std::fmt;
use std::sync::Arc;

use jiff::Timestamp;

use crate::chain::Chain;
use crate::holder::Holder;
use crate::server::Target;
use crate::{
    Caller, Denial, Grant, KeyHash, Permit, Principal, PrincipalId, Role, ServerId, ServerRules, Snapshot,
    Subject, routes,
};

/// A caller whose key, and every principal behind it, is in good standing.
#[derive(Clone, Copy)]
pub struct Standing<'a> {
    pub(crate) chain: Chain<'a>,
    pub(crate) caller: &'a Caller,
    now: Timestamp,
}

impl Snapshot {
    /// Accepts a caller, unless a principal behind it is unknown, blocked or expired. The snapshot must be that
    /// of the caller's tenant. Allocates nothing for a key.
    pub fn standing<'a>(&'a self, caller: &'a Caller, now: Timestamp) -> Result<Standing<'a>, Denial> {
        let chain = match &caller.subject {
            Subject::Master | Subject::Open => Chain::keyless(self),
            Subject::Key(hash) => Chain::of_key(self, self.presented_key(hash, now)?)?,
            Subject::Person(person) => Chain::of_person(self, person, now)?,
        };
        let chain = chain.for_end_user(caller.end_user.as_ref());
        chain.check_principals(now)?;
        if caller.run.as_ref().and_then(|run| run.expires()).is_some_and(|expires| expires <= now) {
            return Err(Denial::RunEnded);
        }
        Ok(Standing { chain, caller, now })
    }

    fn presented_key(&self, hash: &KeyHash, now: Timestamp) -> Result<&Principal, Denial> {
        let id = PrincipalId::Key(*hash);
        if let Some(key) = self.principal(&id) {
            return Ok(key);
        }
        let key = self.successor(hash).ok_or(Denial::UnknownKey)?;
        let in_grace = key.previous_key.as_ref().is_some_and(|previous| now < previous.expires);
        if in_grace { Ok(key) } else { Err(Denial::Expired(id)) }
    }
}

impl<'a> Standing<'a> {
    /// Allocates nothing, and looks at no other server or key.
    pub fn server(&self, id: &ServerId) -> Result<Permit<'a>, Denial> {
        let snapshot = self.chain.snapshot;
        let server = snapshot.target(snapshot.server(id).ok_or(Denial::UnknownServer)?);
        match self.chain.server(server) {
            Ok(()) => self.narrow(server),
            Err(denial) => self.in_team_that(server, |_| Ok(())).ok_or(denial)?.narrow(server),
        }
    }

    /// For a person with several teams, their standing in the first that allows this tool, prompt or resource.
    /// That team's limits apply to the call, and it pays. Anybody else has only the one standing.
    pub fn acting_on(self, id: &ServerId, own_name: &str) -> Standing<'a> {
        let Subject::Person(_) = self.caller.subject else { return self };
        let snapshot = self.chain.snapshot;
        let Some(server) = snapshot.server(id).map(|rules| snapshot.target(rules)) else { return self };
        (self.in_team_that(server, |chain| chain.tool(server, own_name)))
            .or_else(|| self.in_team_that(server, |chain| chain.prompts_and_resources(server)))
            .or_else(|| self.in_team_that(server, |_| Ok(())))
            .unwrap_or(self)
    }

    /// A person's standing in their first team that reaches `server` and `allows` something there.
    pub(crate) fn in_team_that(
        &self,
        server: Target<'a>,
        allows: impl Fn(&Chain<'a>) -> Result<(), Denial>,
    ) -> Option<Standing<'a>> {
        self.in_each_team().find(|it| it.chain.server(server).is_ok() && allows(&it.chain).is_ok())
    }

    /// Empty for anybody but a person.
    fn in_each_team(&self) -> impl Iterator<Item = Standing<'a>> + use<'a> {
        let own = *self;
        let chains = match &own.caller.subject {
            Subject::Person(person) => Some(own.chain.in_each_team(person, own.now)),
            _ => None,
        };
        chains.into_iter().flatten().map(move |chain| Standing { chain, ..own })
    }

    /// Every server that [`Standing::server`] allows, in the order of their handles.
    pub fn servers(&self) -> Vec<Permit<'a>> {
        let reached =
            |it: Standing<'a>| it.chain.servers().into_iter().flat_map(move |server| it.narrow(server));
        let mut permits: Vec<_> = [*self].into_iter().chain(self.in_each_team()).flat_map(reached).collect();
        permits.sort_by_key(|permit| (permit.rules().handle(), &permit.rules().id));
        permits.dedup_by_key(|permit| &permit.rules().id);
        permits
    }

    fn narrow(&self, server: Target<'a>) -> Result<Permit<'a>, Denial> {
        if !self.is_near_enough(server.rules) {
            return Err(Denial::PrivateServer);
        }
        self.within_run(|cap| {
            !cap.has_word(Grant::NO_SERVERS) && (!cap.has_set() || cap.set_contains(server))
        })?;
        let selection = self.caller.scope.selection(self.chain.snapshot, server).ok_or(Denial::OutOfScope)?;
        Ok(Permit::new(*self, server, selection))
    }

    /// Whether the grants of the caller's run, and of all runs above it, allow something.
    pub(crate) fn within_run(&self, allows: impl Fn(Holder<'a>) -> bool) -> Result<(), Denial> {
        let is_outside =
            self.caller.run.as_ref().is_some_and(|run| !run.caps(self.chain.snapshot).all(allows));
        if is_outside { Err(Denial::OutsideRun) } else { Ok(()) }
    }

    fn is_near_enough(&self, server: &ServerRules) -> bool {
        server.available_on_public_internet || self.caller.internal
    }

    pub fn role(&self) -> Role {
        let own = if self.caller.subject == Subject::Master { Role::ProxyAdmin } else { self.chain.role() };
        match &self.caller.run {
            None => own,
            Some(_) if own.is_read_only() => Role::InternalUserViewer,
            Some(_) => Role::InternalUser,
        }
    }

    pub fn is_admin(&self) -> bool {
        self.role() == Role::ProxyAdmin
    }

    /// Whether the caller may answer approvals. A run never may, whoever started it.
    pub fn may_approve(&self) -> bool {
        let is_entrusted = self.key().is_some_and(|key| key.can_approve) && !self.role().is_read_only();
        self.caller.run.is_none() && (self.is_admin() || is_entrusted)
    }

    /// For a secret in its grace period, this is the key that replaced it. For a person, it is [`Person::key`].
    ///
    /// [`Person::key`]: crate::Person::key
    pub fn key(&self) -> Option<&'a Principal> {
        self.chain.key
    }

    /// The id of the key's team, or of the one that a person acts in.
    pub fn team(&self) -> Option<&'a Arc<str>> {
        match &self.chain.team?.id {
            PrincipalId::Team(id) => Some(id),
            _ => None,
        }
    }

    /// Those whose limits apply: key, team, user, organizations and end user, as far as they exist.
    pub fn principals(&self) -> impl Iterator<Item = &'a Principal> + use<'a> {
        self.chain.principals()
    }

    /// Whether the key is offered the search tools in place of its catalogue.
    pub fn tool_search(&self) -> bool {
        let searches = |principal: &Principal| {
            principal.tool_search
                || principal.grant.as_ref().is_some_and(|grant| grant.mcp_tool_search_enabled)
        };
        self.chain.granted_key().is_some_and(searches)
            || self.within_run(|cap| !searches(cap.principal)).is_err()
    }

    /// Whether the caller may use a route at all; its handler still decides what the role may do there.
    /// `path` is as the router matches it, without the query and the `/p/{tenant}` prefix.
    pub fn route(&self, method: &str, path: &str) -> Result<(), Denial> {
        let route = routes::Route::new(method, path);
        if self.caller.subject == Subject::Open && !route.is_for_tools() {
            return Err(Denial::KeyRequired);
        }
        if self.caller.run.is_some() && !route.is_for_tools() && !route.is_for_runs() {
            return Err(Denial::RunToken);
        }
        if let Some(key) = self.key() {
            route.check_key(key)?;
        }
        if self.role().is_read_only() && !route.is_read() && !route.is_for_tools() && !route.is_for_accounts()
        {
            return Err(Denial::ReadOnly(self.role()));
        }
        Ok(())
    }

    /// Whether the management API shows the server. Seeing a server never permits calling it.
    pub fn sees(&self, id: &ServerId) -> bool {
        self.chain
            .snapshot
            .server(id)
            .is_some_and(|server| self.sees_ungranted(server) || self.server(id).is_ok())
    }

    /// Every server that [`Standing::sees`], in the order of their lowercase names.
    pub fn visible_servers(&self) -> Vec<&'a ServerRules> {
        let all = self.chain.snapshot.servers().map(AsRef::as_ref);
        let mut servers: Vec<&ServerRules> = all.filter(|server| self.sees(&server.id)).collect();
        servers.sort_by_cached_key(|server| server.name.to_lowercase());
        servers
    }

    fn sees_ungranted(&self, server: &ServerRules) -> bool {
        let view_all = self.chain.snapshot.rules().view_all && self.is_near_enough(server);
        !self.key().is_some_and(Principal::is_route_limited) && (self.role().reads_everything() || view_all)
    }

    /// Whether the management API shows the toolset: to admins, and to a key that has it or whose team has.
    pub fn sees_toolset(&self, id: &str) -> bool {
        let has = |principal: &Principal| {
            principal.grant.as_ref().is_some_and(|grant| grant.mcp_toolsets.contains(id))
        };
        self.chain.snapshot.toolset(id).is_some()
            && (self.role().reads_everything()
                || [self.chain.granted_key(), self.chain.team].into_iter().flatten().any(has)
                || self.in_each_team().any(|it| it.chain.team.is_some_and(has)))
    }
}

impl fmt::Debug for Standing<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Standing").field("caller", self.caller).finish_non_exhaustive()
    }
}
