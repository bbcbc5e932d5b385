//! Keys, teams, users, organizations and end users: one set of operations for all five.

mod keys;
mod limits;
mod members;
mod rights;

use std::sync::Arc;

use jiff::Timestamp;
use toolyard_gateway::Access;
use toolyard_policy::{Principal, PrincipalId};
use toolyard_store::{Payer, Period};

pub(crate) use self::keys::DELETED_KEY;
pub use self::keys::{Issued, Secrecy};
use self::limits::pin_server_rates;
pub use self::limits::server_rates_as_sent;
pub(crate) use self::limits::{RATES_AS_SENT, pin_rates};
pub use self::members::Joining;
use self::rights::Rights;
use crate::notes::notes;
use crate::object::Address;
use crate::plan::Plan;
use crate::{Admin, Error, Result, View};

const LONGEST_ID: usize = 256;

/// Sets fields of a principal. It may be run more than once, each time on the principal as it then is.
pub type Edit<'a> = &'a (dyn Fn(&mut Principal) -> Result<()> + Sync);

impl Admin {
    /// Creates a team, an organization or an end user.
    pub async fn create_principal(
        &self,
        access: &Access,
        id: &PrincipalId,
        edit: Edit<'_>,
    ) -> Result<Arc<Principal>> {
        let operation = match id {
            PrincipalId::Key(_) => return Err(Error::invalid("A key is issued, with its secret")),
            PrincipalId::Team(_) => "team.create",
            PrincipalId::User(_) => "user.create",
            PrincipalId::Organization(_) => "organization.create",
            PrincipalId::EndUser(_) => "end_user.create",
        };
        self.change(access, operation, |plan| plan.create(id, edit)).await
    }

    pub async fn update_principal(
        &self,
        access: &Access,
        id: &PrincipalId,
        edit: Edit<'_>,
    ) -> Result<Arc<Principal>> {
        let operation = match id {
            PrincipalId::Key(_) => "key.update",
            PrincipalId::Team(_) => "team.update",
            PrincipalId::User(_) => "user.update",
            PrincipalId::Organization(_) => "organization.update",
            PrincipalId::EndUser(_) => "end_user.update",
        };
        self.change(access, operation, |plan| plan.update(id, edit)).await
    }

    /// Deletes all of them or none, each with the keys and teams that it owns. Returns what they were.
    pub async fn delete_principals(
        &self,
        access: &Access,
        ids: &[PrincipalId],
    ) -> Result<Vec<Arc<Principal>>> {
        let operation = match ids.first() {
            Some(PrincipalId::Key(_)) | None => "key.delete",
            Some(PrincipalId::Team(_)) => "team.delete",
            Some(PrincipalId::User(_)) => "user.delete",
            Some(PrincipalId::Organization(_)) => "organization.delete",
            Some(PrincipalId::EndUser(_)) => "end_user.delete",
        };
        let delete = |plan: &mut Plan<'_>| {
            let delete_one = |id: &PrincipalId| {
                // A user or an organization may be all that caps a key.
                if !matches!(id, PrincipalId::Key(_) | PrincipalId::Team(_)) {
                    plan.view.require_admin("delete users, organizations and end users")?;
                }
                let principal = plan.view.managed(id)?;
                plan.remove(&principal).map(|()| principal)
            };
            ids.iter().map(delete_one).collect()
        };
        self.change(access, operation, delete).await
    }
}

impl Plan<'_> {
    fn create(&mut self, id: &PrincipalId, edit: Edit<'_>) -> Result<Arc<Principal>> {
        self.view.require_admin("create teams, users, organizations and end users")?;
        check_id(&id.to_string())?;
        if self.policy.principal(id).is_some() {
            return Err(Error::taken(format!("The {} already exists; choose another id", id.described())));
        }
        let blank = Principal::new(id.clone());
        let new = self.edited(&blank, edit)?;
        self.add_missing_users(&blank, &new)?;
        Ok(self.put_principal(new))
    }

    fn update(&mut self, id: &PrincipalId, edit: Edit<'_>) -> Result<Arc<Principal>> {
        self.view.managed(id)?;
        let old = self.policy.principal(id).cloned().ok_or_else(|| missing(id))?;
        let new = self.edited(&old, edit)?;
        self.view.may_change(&old, &new)?;
        let saved = self.put_principal(new);
        self.add_missing_users(&old, &saved)?;
        self.remove_keys_of_leavers(&old, &saved)?;
        Ok(saved)
    }

    /// The constraints under the word for each server that lasts: a stored one's id, and the name of a file's,
    /// whose id changes with its URL. A new constraint on no server is refused, since it would restrict nothing.
    fn anchored(
        &self,
        constraints: &toolyard_policy::Constraints,
        old: &Principal,
    ) -> Result<toolyard_policy::Constraints> {
        let state = &self.view.state;
        let is_old =
            |word| old.grant.iter().flat_map(|it| it.mcp_tool_constraints.servers()).any(|it| it == word);
        if let Some(word) = constraints.servers().find(|word| state.server(word).is_none() && !is_old(*word))
        {
            return Err(Error::invalid(format!(
                "`mcp_tool_constraints` names the server `{word:.128}`, which does not exist; check its spelling"
            )));
        }
        Ok(constraints.with_servers(|word| {
            let server = state.server(word).filter(|_| word != "*")?;
            Some(if server.config().from_file { server.name() } else { server.id().as_str() }.to_owned())
        }))
    }

    /// `old` after the edit, if that is fit to store whoever asks for it.
    fn edited(&self, old: &Principal, edit: Edit<'_>) -> Result<Principal> {
        let mut new = old.clone();
        edit(&mut new)?;
        (new.id, new.previous_key, new.from_file) = (old.id.clone(), old.previous_key.clone(), false);
        if new.grant != old.grant {
            new.grant = new.grant.map(|grant| self.policy.pinned(&grant));
            if let Some(grant) = &mut new.grant {
                let pin = |word: &String| {
                    self.policy.find_toolset(word).map_or(word.clone(), |it| it.id.to_string())
                };
                grant.mcp_toolsets = grant.mcp_toolsets.iter().map(pin).collect();
                grant.mcp_tool_constraints = self.anchored(&grant.mcp_tool_constraints, old)?;
            }
        }
        pin_server_rates(&self.policy, old, &mut new);
        new.user.iter().try_for_each(|id| check_id(id))?;
        let team = new.team.clone().filter(|_| new.team != old.team).map(PrincipalId::Team);
        let organization = new.organization.clone().filter(|_| new.organization != old.organization);
        for id in team.into_iter().chain(organization.map(PrincipalId::Organization)) {
            if self.policy.principal(&id).is_none() {
                return Err(Error::invalid(format!(
                    "The {} does not exist; create it first",
                    id.described()
                )));
            }
        }
        if new.id.key().is_some() {
            self.check_key(old, &new)?;
        }
        Ok(new)
    }

    fn remove(&mut self, principal: &Principal) -> Result<()> {
        let id = &principal.id;
        self.delete(Address::of(id));
        if id.key().is_some() {
            return self.remember_deleted(principal);
        }
        // A namesake must not start with its debts.
        self.set_spend(principal, 0.0);
        for owned in self.policy.owned_by(id).cloned().collect::<Vec<_>>() {
            if owned.from_file {
                return Err(Error::invalid(format!(
                    "The {} has the key `{}` in a config file; remove that first",
                    id.described(),
                    owned.alias.as_deref().unwrap_or_default()
                )));
            }
            self.remove(&owned)?;
        }
        if let PrincipalId::User(user) = id {
            for group in self.policy.memberships(user).cloned().collect::<Vec<_>>() {
                let mut group = Principal::clone(&group);
                group.members.remove(user);
                self.put_principal(group);
            }
        }
        Ok(())
    }

    /// Sets what counts against the principal's budget now.
    fn set_spend(&mut self, principal: &Principal, amount: f64) {
        let Ok(payer) = principal.id.kind().parse::<Payer>() else { return };
        let (tenant, id) = (self.tenant().clone(), principal.id.to_string());
        self.also(|batch| batch.set_spend(tenant.as_str(), payer, &id, None, amount));
        if let Some(period) = budget_period(principal) {
            self.also(|batch| batch.set_spend(tenant.as_str(), payer, &id, Some(period), amount));
        }
    }
}

impl View<'_> {
    pub fn principal(&self, id: &PrincipalId) -> Result<Arc<Principal>> {
        self.permitted(id, Rights::reads, "an admin, or its owner or member, may read it")
    }

    /// The principals of one kind that the caller may read, by id. `kind` is as [`PrincipalId::kind`] gives it.
    pub fn principals(&self, kind: &'static str) -> Result<Vec<&Arc<Principal>>> {
        let rights = self.rights()?;
        if kind == "end_user" {
            self.require_reader("list end users")?;
        }
        let first = Address::new(kind, if kind == "key" { LOWEST_HASH } else { "" }).principal();
        let all = first.into_iter().flat_map(|first| self.policy().principals_from(first));
        Ok(all.take_while(|it| it.id.kind() == kind).filter(|it| rights.reads(it)).collect())
    }

    /// The keys and teams of `owner` that the caller may read.
    pub fn owned_by(&self, owner: &PrincipalId) -> Result<Vec<&Arc<Principal>>> {
        let rights = self.rights()?;
        Ok(self.policy().owned_by(owner).filter(|owned| rights.reads(owned)).collect())
    }

    /// The teams and organizations of `user` that the caller may read.
    pub fn memberships(&self, user: &str) -> Result<Vec<&Arc<Principal>>> {
        let rights = self.rights()?;
        Ok(self.policy().memberships(user).filter(|group| rights.reads(group)).collect())
    }

    fn managed(&self, id: &PrincipalId) -> Result<Arc<Principal>> {
        let principal = self.permitted(id, Rights::manages, "an admin, or its owner, may change it")?;
        if principal.from_file {
            return Err(Error::read_only("key", principal.alias.as_deref().unwrap_or_default()));
        }
        Ok(principal)
    }

    fn may_change(&self, old: &Principal, new: &Principal) -> Result<()> {
        self.standing()?.may_change(old, new)?;
        // Spend is counted by period, so even a longer one starts afresh.
        if old.limits.budget.is_some() && old.limits.budget_period_seconds != new.limits.budget_period_seconds
        {
            self.require_admin("change the `budget_duration` of a budget")?;
        }
        // Admins name users by it.
        if notes(&old.details).get("user_email") != notes(&new.details).get("user_email") {
            self.require_admin("change a `user_email`")?;
        }
        Ok(())
    }

    fn permitted<'v>(
        &'v self,
        id: &PrincipalId,
        may: impl Fn(&Rights<'v>, &Principal) -> bool,
        who: &str,
    ) -> Result<Arc<Principal>> {
        let principal = self.policy().principal(id).ok_or_else(|| missing(id))?;
        may(&self.rights()?, principal).then(|| principal.clone()).ok_or_else(|| Error::only(who))
    }

    fn rights(&self) -> Result<Rights<'_>> {
        Ok(Rights { standing: self.standing()?, policy: self.policy() })
    }
}

const LOWEST_HASH: &str = "0000000000000000000000000000000000000000000000000000000000000000";

/// The stretch of time that the principal's budget now covers. `None`: its whole life.
pub fn budget_period(principal: &Principal) -> Option<Period> {
    principal.limits.budget_period_seconds.map(|seconds| Period::containing(Timestamp::now(), seconds))
}

fn missing(id: &PrincipalId) -> Error {
    Error::not_found(&id.kind().replace('_', " "), id)
}

pub(crate) fn check_id(id: &str) -> Result<()> {
    if id.trim().is_empty() || id.len() > LONGEST_ID || id.contains(char::is_control) {
        return Err(Error::invalid(format!(
            "Ids and names must be 1 to {LONGEST_ID} bytes, without control characters"
        )));
    }
    Ok(())
}
