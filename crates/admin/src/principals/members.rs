//! Users, and their places in teams and organizations.

use std::sync::Arc;

use toolyard_gateway::Access;
use toolyard_policy::{MemberRole, Principal, PrincipalId};

use super::{Edit, Issued, Secrecy, check_id};
use crate::plan::Plan;
use crate::{Admin, Result};

/// What a new user gets besides existing.
#[derive(Default)]
pub struct Joining<'a> {
    /// Teams and organizations.
    pub groups: Vec<(PrincipalId, MemberRole)>,
    /// A first key.
    pub key: Option<(Secrecy, Edit<'a>)>,
}

impl Admin {
    pub async fn create_user(
        &self,
        access: &Access,
        id: &Arc<str>,
        edit: Edit<'_>,
        joining: &Joining<'_>,
    ) -> Result<(Arc<Principal>, Option<Issued>)> {
        let create = |plan: &mut Plan<'_>| {
            let user = plan.create(&PrincipalId::User(id.clone()), edit)?;
            for (group, role) in &joining.groups {
                plan.update(group, &|group| {
                    group.members.insert(id.clone(), *role);
                    Ok(())
                })?;
            }
            let issued = joining.key.as_ref().map(|(secrecy, edit)| {
                plan.issue(secrecy, &|key| edit(key).map(|()| key.user = Some(id.clone())))
            });
            Ok((user, issued.transpose()?))
        };
        self.change(access, "user.create", create).await
    }
}

impl Plan<'_> {
    /// A new member who is not a user yet becomes one, with no rights, if an admin adds them.
    pub(super) fn add_missing_users(&mut self, old: &Principal, new: &Principal) -> Result<()> {
        for user in new.members.keys().filter(|user| !old.members.contains_key(*user)) {
            check_id(user)?;
            let id = PrincipalId::User(user.clone());
            if self.policy.principal(&id).is_none() {
                self.view.require_admin("add a member who is not a user yet")?;
                self.put_principal(Principal::new(id));
            }
        }
        Ok(())
    }

    /// Whoever leaves a team or an organization loses the keys that they had in it.
    pub(super) fn remove_keys_of_leavers(&mut self, old: &Principal, new: &Principal) -> Result<()> {
        for user in old.members.keys().filter(|user| !new.members.contains_key(*user)) {
            let is_in_group = |key: &&Arc<Principal>| match &new.id {
                PrincipalId::Team(team) => key.team.as_ref() == Some(team),
                PrincipalId::Organization(organization) => key.organization.as_ref() == Some(organization),
                _ => false,
            };
            let keys = self.policy.owned_by(&PrincipalId::User(user.clone())).filter(is_in_group);
            for key in keys.filter(|key| !key.from_file).cloned().collect::<Vec<_>>() {
                self.remove(&key)?;
            }
        }
        Ok(())
    }
}
