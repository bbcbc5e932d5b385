//! How a tenant's agent works: under `runs`, or in Hermes's `agent`, `delegation` and `gateway.api_server`.

use std::time::Duration;

use crate::read::{Field, Section, Unknown};

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct RunSettings {
    /// The system text of every run.
    pub instructions: Option<String>,
    pub max_turns: usize,
    /// Agent runs at once, within `quotas.runs`.
    pub max_concurrent: Option<usize>,
    /// A tool's result is cut to this many characters for the model.
    pub max_result_chars: usize,
    /// How long a run, its events and its session's transcript are kept after their last change.
    pub retention: Duration,
    pub delegation: Delegation,
}

/// Limits on `delegate_task`.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Delegation {
    pub max_concurrent_children: usize,
    /// Zero switches the tool off.
    pub max_spawn_depth: usize,
    pub max_iterations: usize,
    pub child_timeout: Option<Duration>,
    pub max_summary_chars: usize,
    pub orchestrator_enabled: bool,
    /// Whether children get the MCP tools.
    pub inherit_mcp_toolsets: bool,
    pub model: Option<String>,
}

impl Default for RunSettings {
    fn default() -> RunSettings {
        RunSettings {
            instructions: None,
            max_turns: 90,
            max_concurrent: None,
            max_result_chars: 2_000_000,
            retention: Duration::from_hours(24),
            delegation: Delegation {
                max_concurrent_children: 3,
                max_spawn_depth: 1,
                max_iterations: 50,
                child_timeout: None,
                max_summary_chars: 24_000,
                orchestrator_enabled: true,
                inherit_mcp_toolsets: true,
                model: None,
            },
        }
    }
}

impl RunSettings {
    pub(crate) fn read(&mut self, part: &mut Section<'_>) {
        if let Some(agent) = part.get("agent").filter(Field::is_map) {
            let mut agent = agent.section();
            agent.set("max_turns", &mut self.max_turns, |field| field.leniently(Field::positive));
            agent.set("system_prompt", &mut self.instructions, |field| Some(field.leniently(Field::prose)));
        }
        if let Some(delegation) = part.get("delegation").filter(Field::is_map) {
            delegation.leniently(|field| {
                self.delegation.read(&mut field.section());
                Some(())
            });
        }
        if let Some(most) = part.read("gateway", |all| all.get("api_server")?.get("max_concurrent_runs")) {
            self.max_concurrent = most.leniently(Field::count).filter(|most| *most > 0);
        }
        let Some(runs) = part.get("runs") else { return };
        runs.within(Unknown::Suspect, |section| {
            section.set("instructions", &mut self.instructions, |field| Some(field.prose()));
            section.set("max_turns", &mut self.max_turns, Field::positive);
            section.set("max_concurrent", &mut self.max_concurrent, |field| Some(field.positive()));
            section.set("max_result_chars", &mut self.max_result_chars, Field::positive);
            section.set("retention", &mut self.retention, Field::period);
            if let Some(delegation) = section.get("delegation") {
                delegation.within(Unknown::Suspect, |section| self.delegation.read(section));
            }
        });
    }
}

impl Delegation {
    /// Each level multiplies the subagents that one run may have.
    const DEEPEST: usize = 8;

    fn read(&mut self, section: &mut Section<'_>) {
        section.set("max_concurrent_children", &mut self.max_concurrent_children, Field::positive);
        section.set("max_spawn_depth", &mut self.max_spawn_depth, |field| match field.count()? {
            depth @ ..=Self::DEEPEST => Some(depth),
            _ => field.fail("is too deep", format!("use at most {}", Self::DEEPEST)),
        });
        section.set("max_iterations", &mut self.max_iterations, Field::positive);
        section.set("child_timeout_seconds", &mut self.child_timeout, |field| Some(field.timer()));
        section.set("max_summary_chars", &mut self.max_summary_chars, Field::positive);
        section.set("orchestrator_enabled", &mut self.orchestrator_enabled, Field::flag);
        section.set("inherit_mcp_toolsets", &mut self.inherit_mcp_toolsets, Field::flag);
        section.set("model", &mut self.model, |field| Some(field.word()));
    }
}
