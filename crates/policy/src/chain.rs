//! How the principals behind one request combine.

use std::collections::BTreeSet;
use std::sync::Arc;

use jiff::Timestamp;

use crate::holder::Holder;
use crate::server::Target;
use crate::{Denial, Grant, Principal, PrincipalId, Role, ServerId, ServerRules, Snapshot};

/// A key and the principals above it. The master key and an open door have no `key`.
#[derive(Clone, Copy)]
pub(crate) struct Chain<'a> {
    pub(crate) snapshot: &'a Snapshot,
    pub(crate) key: Option<&'a Principal>,
    /// Only for a person, whose key has no grant: the principal whose grant counts as the key's.
    pub(crate) grantor: Option<&'a Principal>,
    pub(crate) team: Option<&'a Principal>,
    pub(crate) user: Option<&'a Principal>,
    /// The key's own and its team's, where they differ. Both bind.
    pub(crate) organizations: [Option<&'a Principal>; 2],
    /// Whom the request named. It need not exist as a principal.
    pub(crate) end_user_id: Option<&'a Arc<str>>,
    pub(crate) end_user: Option<&'a Principal>,
}

impl<'a> Chain<'a> {
    pub(crate) fn keyless(snapshot: &'a Snapshot) -> Chain<'a> {
        let organizations = [None; 2];
        Chain {
            snapshot,
            key: None,
            grantor: None,
            team: None,
            user: None,
            organizations,
            end_user_id: None,
            end_user: None,
        }
    }

    pub(crate) fn of_key(snapshot: &'a Snapshot, key: &'a Principal) -> Result<Chain<'a>, Denial> {
        let required = |id: Option<&Arc<str>>, kind: fn(Arc<str>) -> PrincipalId| {
            let Some(id) = id.cloned().map(kind) else { return Ok(None) };
            snapshot.principal(&id).map(|found| Some(&**found)).ok_or(Denial::Missing(id))
        };
        let team = required(key.team.as_ref(), PrincipalId::Team)?;
        let own = key.organization.as_ref();
        let teams = team.and_then(|team| team.organization.as_ref()).filter(|id| Some(*id) != own);
        let organizations =
            [required(own, PrincipalId::Organization)?, required(teams, PrincipalId::Organization)?];
        // A key may name a user who was never registered, as a mere label for its records.
        let user =
            key.user.clone().and_then(|id| snapshot.principal(&PrincipalId::User(id))).map(AsRef::as_ref);
        Ok(Chain { key: Some(key), team, user, organizations, ..Chain::keyless(snapshot) })
    }

    pub(crate) fn for_end_user(self, end_user_id: Option<&'a Arc<str>>) -> Chain<'a> {
        let end_user = end_user_id.and_then(|id| self.snapshot.principal(&PrincipalId::EndUser(id.clone())));
        Chain { end_user_id, end_user: end_user.map(AsRef::as_ref), ..self }
    }

    pub(crate) fn principals(&self) -> impl Iterator<Item = &'a Principal> + use<'a> {
        let [own, teams] = self.organizations;
        [self.key, self.team, self.user, own, teams, self.end_user].into_iter().flatten()
    }

    /// Fails if one of the principals is blocked or has expired.
    pub(crate) fn check_principals(&self, now: Timestamp) -> Result<(), Denial> {
        for principal in self.principals() {
            if principal.blocked {
                return Err(Denial::Blocked(principal.id.clone()));
            }
            if principal.is_expired(now) {
                return Err(Denial::Expired(principal.id.clone()));
            }
        }
        Ok(())
    }

    /// The principal that holds the key's grant.
    pub(crate) fn granted_key(&self) -> Option<&'a Principal> {
        self.grantor.or(self.key)
    }

    pub(crate) fn holders(&self) -> impl Iterator<Item = Holder<'a>> + use<'a> {
        let snapshot = self.snapshot;
        let granted = Chain { key: self.granted_key(), ..*self };
        granted.principals().map(move |principal| Holder { snapshot, principal })
    }

    pub(crate) fn holder(&self, principal: &'a Principal) -> Holder<'a> {
        Holder { snapshot: self.snapshot, principal }
    }

    /// The principal, if it has a set of servers.
    fn with_set(&self, principal: Option<&'a Principal>) -> Option<Holder<'a>> {
        principal.map(|principal| self.holder(principal)).filter(|holder| holder.has_set())
    }

    pub(crate) fn role(&self) -> Role {
        let role = [self.key, self.user].into_iter().flatten().find_map(|principal| principal.role);
        // A person never gains their user's role, but is held to a read-only one.
        let is_held =
            || self.grantor.is_some() && self.user.and_then(|user| user.role).is_some_and(Role::is_read_only);
        if role == Some(Role::InternalUser) && is_held() {
            Role::InternalUserViewer
        } else {
            role.unwrap_or_default()
        }
    }

    fn reaches_everything(&self) -> bool {
        self.key.is_none_or(|key| {
            key.grant.is_none() && self.role() == Role::ProxyAdmin && self.with_set(self.user).is_none()
        })
    }

    pub(crate) fn server(&self, server: Target<'_>) -> Result<(), Denial> {
        let Some(key) = self.granted_key().filter(|_| !self.reaches_everything()) else { return Ok(()) };
        let key = self.holder(key);
        if key.has_word(Grant::NO_SERVERS) {
            return Err(Denial::NoServers);
        }
        let has_scope = || key.has_set() || !key.principal.access_groups.is_empty();
        if server.rules.allow_all_keys
            && !(self.snapshot.rules().mcp_allow_all_keys_respects_mcp_scope && has_scope())
        {
            return Ok(());
        }

        // An organization grants its servers only where no principal below it has a set. Otherwise it caps.
        let mut organizations =
            self.organizations.into_iter().filter_map(|found| self.with_set(found)).peekable();
        let caps = [self.end_user, self.user].map(|found| self.with_set(found));
        let inherits = organizations.peek().is_some()
            && !has_scope()
            && self.with_set(self.team).is_none()
            && caps.iter().all(Option::is_none);
        if !inherits && !key.groups_contain(server) {
            self.key_and_team(key, server)?;
        }
        if let Some(id) = self.end_user_id
            && self.snapshot.rules().require_end_user_mcp_access_defined
            && self.with_set(self.end_user).is_none()
        {
            let of = PrincipalId::EndUser(id.clone());
            return Err(Denial::GrantRequired { of, setting: "require_end_user_mcp_access_defined" });
        }
        caps.into_iter().flatten().chain(organizations).try_for_each(|cap| grants(cap, server))
    }

    fn key_and_team(&self, key: Holder<'_>, server: Target<'_>) -> Result<(), Denial> {
        let Some(team) = self.with_set(self.team) else { return grants(key, server) };
        if !key.has_set() && self.grantor.is_none() && self.snapshot.rules().require_key_mcp_access_defined {
            let of = key.principal.id.clone();
            return Err(Denial::GrantRequired { of, setting: "require_key_mcp_access_defined" });
        }
        if !key.defers() {
            grants(key, server)?;
        }
        grants(team, server)
    }

    /// The servers that [`Chain::server`] allows, in the order of their ids. It asks only about those that some
    /// grant mentions, so a key with three servers pays for three, however many the tenant has.
    pub(crate) fn servers(&self) -> Vec<Target<'a>> {
        let snapshot = self.snapshot;
        let key = self.granted_key().map(|key| self.holder(key));
        let inherits = key.is_none_or(Holder::defers);
        let sources = || key.into_iter().chain(self.holders().skip(1).filter(|_| inherits));
        let candidates: Vec<&Arc<ServerRules>> =
            if self.reaches_everything() || sources().any(Holder::has_every_server) {
                snapshot.servers().collect()
            } else {
                let ids: BTreeSet<&ServerId> =
                    sources().flat_map(Holder::mentioned).chain(snapshot.open_servers()).collect();
                ids.into_iter().filter_map(|id| snapshot.server(id)).collect()
            };
        let targets = candidates.into_iter().map(|rules| snapshot.target(rules));
        targets.filter(|target| self.server(*target).is_ok()).collect()
    }

    pub(crate) fn tool(&self, server: Target<'a>, tool: &str) -> Result<(), Denial> {
        self.holders().try_for_each(|holder| holder.tool(server, tool))
    }

    pub(crate) fn allows_unlisted(&self, server: Target<'a>) -> bool {
        self.holders().all(|holder| holder.allows_unlisted(server))
    }

    pub(crate) fn prompts_and_resources(&self, server: Target<'a>) -> Result<(), Denial> {
        self.holders().try_for_each(|holder| holder.prompts_and_resources(server))
    }
}

fn grants(holder: Holder<'_>, server: Target<'_>) -> Result<(), Denial> {
    if holder.set_contains(server) {
        Ok(())
    } else {
        Err(Denial::ServerNotGranted(holder.principal.id.clone()))
    }
}
