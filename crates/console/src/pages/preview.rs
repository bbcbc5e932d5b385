//! The tools that a key or team would reach, asked of the same policy as a call, before anything is saved.

use jiff::Timestamp;
use toolyard_admin::View;
use toolyard_policy::{Caller, Grant, KeyHash, Principal, PrincipalId, Subject};

use super::catalogue::Catalogue;
use crate::show::{Prose, counted};
use crate::visit::Visit;

#[derive(Default)]
pub(super) struct Preview {
    pub(super) summary: String,
    /// Why it reaches nothing, or cannot be saved.
    pub(super) warning: Prose,
    pub(super) servers: Vec<Reached>,
}

pub(super) struct Reached {
    pub(super) name: String,
    pub(super) note: String,
    pub(super) tools: Vec<String>,
}

impl Preview {
    /// It shows no server or tool that the visitor is not shown anyway.
    pub(super) fn of(visit: &Visit, view: &View<'_>, catalogue: &Catalogue, draft: &Principal) -> Preview {
        let refused =
            |why: String| Preview { summary: counted(0, "tool"), warning: Prose(why), servers: Vec::new() };
        if let Some(Err(error)) = draft.team.clone().map(|team| view.principal(&PrincipalId::Team(team))) {
            return refused(error.to_string());
        }
        let mut policy = view.policy().clone();
        policy.put_principal(draft.clone());
        // A team reaches what a key of it does that leaves the choice to the team.
        let hash = draft.id.key().unwrap_or_else(|| {
            let (mut key, mut grant) = (Principal::new(PrincipalId::Key(KeyHash::of(""))), Grant::default());
            grant.mcp_servers = [Grant::TEAM_SERVERS].into();
            (key.team, key.grant) = (Some(draft.id.to_string().into()), Some(grant));
            policy.put_principal(key);
            KeyHash::of("")
        });
        let mut caller = Caller::new(visit.access.tenant().id().clone(), Subject::Key(hash));
        caller.internal = true;
        let standing = match policy.standing(&caller, Timestamp::now()) {
            Ok(standing) => standing,
            Err(denial) => return refused(denial.to_string()),
        };
        let mut preview = Preview::default();
        for permit in
            standing.servers().into_iter().filter(|permit| visit.stands(|own| own.sees(&permit.rules().id)))
        {
            let offered: Vec<_> =
                catalogue.tools.iter().filter(|tool| tool.server_id == permit.rules().id).collect();
            let granted = offered.iter().filter(|tool| permit.tool(&tool.own_name).is_ok());
            let tools: Vec<_> = granted.map(|tool| tool.own_name.clone()).collect();
            let note = match offered.len() {
                0 => "no tools are known now".to_owned(),
                all => format!("{} of {all}", tools.len()),
            };
            preview.servers.push(Reached { name: permit.rules().name.clone(), note, tools });
        }
        let tools = preview.servers.iter().map(|server| server.tools.len()).sum();
        preview.summary =
            format!("{} on {}", counted(tools, "tool"), counted(preview.servers.len(), "server"));
        if let Some(excess) = draft.id.key().and_then(|_| policy.within_team(draft).err()) {
            preview.warning = Prose::of(excess);
        }
        preview
    }
}
