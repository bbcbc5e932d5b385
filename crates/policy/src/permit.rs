//! What a caller may do on one server.

use crate::chain::Chain;
use crate::scope::Selection;
use crate::server::Target;
use crate::{Constraint, Denial, PrincipalId, ServerRules, Standing};

/// Proof that a caller reaches a server. Only this crate can make one.
#[derive(Clone, Copy, Debug)]
pub struct Permit<'a> {
    standing: Standing<'a>,
    server: Target<'a>,
    selection: Selection,
}

impl<'a> Permit<'a> {
    pub(crate) fn new(standing: Standing<'a>, server: Target<'a>, selection: Selection) -> Permit<'a> {
        Permit { standing, server, selection }
    }

    pub fn rules(&self) -> &'a ServerRules {
        self.server.rules
    }

    /// Decides for listing and calling alike, by the upstream's own name for the tool. Allocates nothing.
    pub fn tool(&self, bare: &str) -> Result<(), Denial> {
        let Standing { chain, caller, .. } = &self.standing;
        self.rules().offers(bare)?;
        self.in_some_team(|chain| chain.tool(self.server, bare))?;
        self.standing.within_run(|cap| cap.tool(self.server, bare).is_ok())?;
        if self.selection == Selection::Tools && !caller.scope.lists_tool(chain.snapshot, self.server, bare) {
            return Err(Denial::OutOfScope);
        }
        Ok(())
    }

    /// For a tool that needs no place in any list of allowed ones: `disallowed_tools` and `blocked_tools` alone.
    pub fn not_forbidden(&self, bare: &str) -> Result<(), Denial> {
        if self.rules().restricts_tool(&self.rules().disallowed_tools, bare) {
            return Err(Denial::ToolFiltered { setting: "disallowed_tools" });
        }
        self.standing.within_run(|cap| cap.not_blocked(self.server, bare).is_ok())?;
        self.standing.chain.holders().try_for_each(|holder| holder.not_blocked(self.server, bare))
    }

    /// If true, [`Permit::tool`] allows any name, so a listing needs no filtering.
    pub fn all_tools(&self) -> bool {
        let chain = &self.standing.chain;
        self.selection == Selection::Whole
            && !self.rules().filters_tools()
            && chain.holders().all(|holder| holder.blocked_tools().is_empty())
            && chain.allows_unlisted(self.server)
            && self
                .standing
                .within_run(|cap| cap.blocked_tools().is_empty() && cap.allows_unlisted(self.server))
                .is_ok()
    }

    /// If false, [`Permit::arguments`] allows any names, so the arguments need no parsing.
    pub fn restricts_arguments(&self, tool: &str) -> bool {
        self.rules().argument_lists(tool).next().is_some()
    }

    /// Checks the names of a call's top-level arguments.
    pub fn arguments<'n>(&self, tool: &str, mut names: impl Iterator<Item = &'n str>) -> Result<(), Denial> {
        match names.find(|name| self.rules().argument_lists(tool).any(|list| !list.contains(name))) {
            // The name is the caller's, of any length, and goes into a record.
            Some(name) => Err(Denial::Argument { name: name.chars().take(128).collect() }),
            None => Ok(()),
        }
    }

    /// Every constraint on the arguments of `tool`, and whose it is: `None` for a run's. All of them must hold.
    pub fn constraints<'t>(
        &self,
        tool: &'t str,
    ) -> impl Iterator<Item = (Option<&'t PrincipalId>, &'t Constraint)>
    where
        'a: 't,
    {
        let rules = self.rules();
        let Standing { chain, caller, .. } = self.standing.acting_on(&rules.id, tool);
        let own = chain.holders().map(|holder| (Some(&holder.principal.id), holder.principal));
        let of_runs = caller.run.iter().flat_map(move |run| run.caps(chain.snapshot));
        own.chain(of_runs.map(|cap| (None, cap.principal))).flat_map(move |(whose, principal)| {
            let all =
                principal.grant.iter().flat_map(move |grant| grant.mcp_tool_constraints.on(rules, tool));
            all.map(move |constraint| (whose, constraint))
        })
    }

    pub fn prompts(&self) -> Result<(), Denial> {
        self.beyond_tools(self.rules().prompts, "tools.prompts")
    }

    /// Unless this gives [`Denial::SwitchedOff`], the caller may still read the `ui://` resources of its tools.
    pub fn resources(&self) -> Result<(), Denial> {
        self.beyond_tools(self.rules().resources, "tools.resources")
    }

    /// What one of a person's teams refuses, another may allow.
    fn in_some_team(&self, allows: impl Fn(&Chain<'a>) -> Result<(), Denial>) -> Result<(), Denial> {
        let elsewhere = |denial| self.standing.in_team_that(self.server, &allows).map(drop).ok_or(denial);
        allows(&self.standing.chain).or_else(elsewhere)
    }

    fn beyond_tools(&self, offered: bool, setting: &'static str) -> Result<(), Denial> {
        if !offered {
            return Err(Denial::SwitchedOff { setting });
        }
        self.in_some_team(|chain| chain.prompts_and_resources(self.server))?;
        self.standing.within_run(|cap| cap.prompts_and_resources(self.server).is_ok())?;
        if self.selection == Selection::Whole { Ok(()) } else { Err(Denial::OutOfScope) }
    }
}
