//! The gateway's own tools, which stand in for a catalogue too large for a model: some find a tool, and two run it.
//!
//! Those two only unwrap the call. It then takes the one path, under the name and arguments of the real tool.

mod definitions;
mod find;
mod meaning;
mod rank;
mod words;

use std::sync::Arc;

use toolyard_policy::Standing;
use toolyard_upstream::ListKind;
use toolyard_wire::{Json, Kind, Object};

pub(crate) use meaning::Meanings;
pub(crate) use rank::{Index, Text};

use crate::call::{Call, CallError, CallKind, Failure, Reply};
use crate::catalog::{Target, resolve_id, resolve_name};
use crate::{Access, View};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Finder {
    ToolSearch,
    ToolCall,
    AgentSearch,
    SkillSearch,
    SearchTools,
    GetToolSchema,
    CallTool,
}

pub(crate) enum Step {
    Answered(Box<Reply>),
    /// The call now is the real one, and goes here.
    Send(Target),
}

/// The tools that this caller is offered in place of its catalogue, if any are.
pub fn search_tools(access: &Access) -> Option<Vec<Json>> {
    let state = access.tenant.state();
    let offered = Finder::offered(access, &access.standing(state.policy()).ok()?);
    (!offered.is_empty()).then(|| offered.iter().copied().map(definitions::definition).collect())
}

/// Whether `name` is one of the tools that `mcp_tool_search_enabled` gives a key.
pub fn is_search_tool(name: &str) -> bool {
    Finder::OF_KEY.iter().any(|finder| finder.name() == name)
}

impl Finder {
    const ALL: [Finder; 7] = {
        use Finder::*;
        [ToolSearch, ToolCall, AgentSearch, SkillSearch, SearchTools, GetToolSchema, CallTool]
    };
    const OF_KEY: &[Finder] = Finder::ALL.split_at(4).0;
    const OF_PROXY: &[Finder] = Finder::ALL.split_at(4).1;

    fn name(self) -> &'static str {
        match self {
            Finder::ToolSearch => "mcp_tool_search",
            Finder::ToolCall => "mcp_tool_call",
            Finder::AgentSearch => "agent_search",
            Finder::SkillSearch => "skill_search",
            Finder::SearchTools => "search_tools",
            Finder::GetToolSchema => "get_tool_schema",
            Finder::CallTool => "call_tool",
        }
    }

    /// The one argument, a string, that it cannot do without.
    fn required(self) -> &'static str {
        match self {
            Finder::ToolCall => "tool_name",
            Finder::GetToolSchema | Finder::CallTool => "tool_id",
            _ => "query",
        }
    }

    pub(crate) fn offered(access: &Access, standing: &Standing<'_>) -> &'static [Finder] {
        match access.view {
            View::Proxy => Finder::OF_PROXY,
            View::Merged if standing.tool_search() => Finder::OF_KEY,
            _ => &[],
        }
    }

    /// For any other tool this costs a few comparisons of lengths.
    pub(crate) fn called(access: &Access, call: &Call) -> Option<Finder> {
        let finder = Finder::ALL.into_iter().find(|finder| finder.name() == call.name)?;
        let state = access.tenant.state();
        let offered = Finder::offered(access, &access.standing(state.policy()).ok()?);
        (call.kind == CallKind::Tool && offered.contains(&finder)).then_some(finder)
    }

    pub(crate) async fn run(self, access: &Arc<Access>, call: &mut Call) -> Result<Step, CallError> {
        let arguments = call.params.object("arguments").unwrap_or_default();
        let subject = arguments.str(self.required()).ok_or_else(|| {
            Failure::Misfit(format!("{} needs the string argument `{}`", self.name(), self.required()))
        })?;
        let found = match self {
            Finder::ToolCall | Finder::CallTool => {
                return self.unwrap(access, call, &subject, &arguments).await.map(Step::Send);
            }
            Finder::GetToolSchema => find::schema(&self.target(access, &subject).await?, access),
            Finder::AgentSearch => find::agents(access, &subject, most(access, &arguments)?).await,
            Finder::SkillSearch => find::prompts(access, &subject, most(access, &arguments)?).await?,
            Finder::ToolSearch | Finder::SearchTools => {
                find::tools(access, &subject, most(access, &arguments)?).await?
            }
        };
        Ok(Step::Answered(Box::new(Reply::our_own(found))))
    }

    async fn unwrap(
        self,
        access: &Arc<Access>,
        call: &mut Call,
        subject: &str,
        wrapper: &Object,
    ) -> Result<Target, CallError> {
        let arguments = inner_arguments(wrapper);
        call.name = subject.to_owned();
        call.params.set("arguments", arguments.clone());
        // The client has not seen which arguments the real tool mirrors in headers.
        call.mirrored_by_client = false;

        let target = self.target(access, subject).await?;
        let misfit = |why| CallError::at(&target, Failure::Misfit(why));
        if arguments.kind() != Kind::Object {
            return Err(misfit(format!("`arguments` must be an object, not {}", arguments.kind())));
        }
        if let Some(tool) = target.offer().filter(|_| self == Finder::CallTool) {
            call.name = tool.name.to_string();
        }
        Ok(target)
    }

    async fn target(self, access: &Arc<Access>, subject: &str) -> Result<Target, CallError> {
        let found = match self {
            Finder::ToolCall => resolve_name(access, ListKind::Tools, subject).await,
            _ => resolve_id(access, subject).await,
        };
        let for_models = |target: Target| match target.offer() {
            Some(tool) if tool.app_only => Err(CallError::at(&target, Failure::Unknown)),
            _ => Ok(target),
        };
        found.and_then(for_models).map_err(CallError::in_search)
    }
}

/// Models often spell a nested object out as a string.
fn inner_arguments(wrapper: &Object) -> Json {
    let given = wrapper.present("arguments").filter(|given| **given != Json::EMPTY_ARRAY);
    let spelt =
        || Json::parse(given?.as_str()?.into_owned()).ok().filter(|spelt| spelt.kind() == Kind::Object);
    spelt().or_else(|| given.cloned()).unwrap_or(Json::EMPTY_OBJECT)
}

/// The tenant's `top_k` is both the default and the cap.
fn most(access: &Access, arguments: &Object) -> Result<usize, Failure> {
    let cap = access.tenant.state().search().top_k;
    let Some(asked) = arguments.present("top_k") else { return Ok(cap) };
    let asked = asked.as_i64().or_else(|| asked.as_str()?.trim().parse().ok());
    let asked = asked.and_then(|asked| usize::try_from(asked).ok());
    asked.map(|asked| asked.min(cap)).ok_or_else(|| Failure::Misfit("`top_k` must be a whole number".into()))
}
