//! Finds the constraints that restrict nothing, since no server has the tool that they name.

use std::sync::Arc;

use toolyard_config::Diagnostic;
use toolyard_policy::{Principal, ServerRules, Subject};

use crate::{Access, Door, Tenant};

const MOST_WARNINGS: usize = 20;

impl Tenant {
    /// Judges by the tools that servers have listed so far, and connects to none.
    pub fn idle_constraints(self: &Arc<Tenant>) -> Vec<Diagnostic> {
        let (state, operator) = (self.state(), Access::new(self.clone(), Subject::Master, Door::Rest));
        let lacks = |rules: &ServerRules, entry: &str| {
            let known = state.server_by_id(&rules.id).map(|server| server.likely_tools(&operator));
            let Some(Ok(Some(known))) = known else { return false };
            let withheld = known.offers.withheld.iter().map(|tool| &*tool.own_name);
            let mut tools = known.offers.iter().map(|tool| &*tool.own_name).chain(withheld);
            !tools.any(|tool| rules.could_mean(entry, tool))
        };
        let warning = |(holder, [server, tool]): (&Principal, [&str; 2])| {
            let (kind, name) = (holder.id.kind(), holder.alias.clone().unwrap_or(holder.id.to_string()));
            Diagnostic::warning(
                format!(
                    "the `mcp_tool_constraints` of {kind} `{name:.128}` name the tool `{tool:.128}` under \
                     `{server:.128}`, where there is none, and so restrict nothing"
                ),
                "check its spelling",
            )
        };
        state.policy().idle_constraints(lacks).take(MOST_WARNINGS).map(warning).collect()
    }
}
