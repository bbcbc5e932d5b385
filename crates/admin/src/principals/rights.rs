//! Whose principals a caller may read and change. How far a change may go is the policy's to say.

use toolyard_policy::{MemberRole, Principal, PrincipalId, Snapshot, Standing};

/// A key acts for its user, but not on what has a stronger role than its own. One that belongs to a team acts
/// only within that team.
pub(super) struct Rights<'a> {
    pub(super) standing: Standing<'a>,
    pub(super) policy: &'a Snapshot,
}

impl Rights<'_> {
    pub(super) fn reads(&self, target: &Principal) -> bool {
        let Some(own) = self.standing.key().filter(|_| !self.standing.role().reads_everything()) else {
            return self.standing.role().reads_everything();
        };
        let is_behind_own = || self.standing.principals().any(|principal| principal.id == target.id);
        match &target.id {
            PrincipalId::EndUser(_) => false,
            PrincipalId::Key(_) => own.id == target.id || self.owns(target),
            _ => is_behind_own() || self.membership(target).is_some() || self.owns(target),
        }
    }

    pub(super) fn manages(&self, target: &Principal) -> bool {
        self.standing.is_admin() || (!self.standing.role().is_read_only() && self.owns(target))
    }

    fn owns(&self, target: &Principal) -> bool {
        let Some((own, user)) = self.standing.key().and_then(|key| Some((key, key.user.as_ref()?))) else {
            return false;
        };
        if !self.standing.includes_role_of(target) {
            return false;
        }
        let above = [
            target.team.clone().map(PrincipalId::Team),
            target.organization.clone().map(PrincipalId::Organization),
        ];
        let owns_above =
            || above.iter().flatten().filter_map(|id| self.policy.principal(id)).any(|it| self.owns(it));
        let leads = || self.membership(target) == Some(MemberRole::Admin);
        match &target.id {
            PrincipalId::Key(_) => {
                let is_in_reach = own.team.is_none() || own.team == target.team;
                (target.user.as_ref() == Some(user) && is_in_reach) || owns_above()
            }
            PrincipalId::Team(_) => leads() || (target.team.is_none() && owns_above()),
            PrincipalId::Organization(_) => leads(),
            PrincipalId::User(id) => id == user && own.team.is_none(),
            PrincipalId::EndUser(_) => false,
        }
    }

    fn membership(&self, group: &Principal) -> Option<MemberRole> {
        let own = self.standing.key()?;
        let is_in_reach = own.team.clone().is_none_or(|team| group.id == PrincipalId::Team(team));
        group.members.get(own.user.as_ref()?).copied().filter(|_| is_in_reach)
    }
}
