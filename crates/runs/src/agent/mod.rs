//! The gateway's own agent: it asks the model, makes the calls that it wants, and asks again.

mod delegate;
mod render;
mod transcript;

use std::sync::Arc;

use futures_util::stream::{self, StreamExt};
use parking_lot::Mutex;
use tokio_util::sync::CancellationToken;
use toolyard_config::RunSettings;
use toolyard_gateway::{Access, Call, ModelTool, Run, ToolSpan, call, model_tools};
use toolyard_model::{Answer, Chat, Client, ToolCall};
use toolyard_wire::{Json, Object};

use self::render::Rendered;
use self::transcript::Transcript;
use crate::log::{Log, Outcome};
use crate::request::Work;
use crate::summary::{Summary, Usage};
use crate::{Error, ErrorKind, Runs};

/// The most that OpenAI's models take.
const MANY_TOOLS: usize = 128;
const MOST_OVERLAPPING: usize = 8;
const LONGEST_REASONING: usize = 64 << 10;

/// What the agent of one run is to do, and with which model.
pub(crate) struct Brief {
    work: Work,
    model: Client,
    system: Option<String>,
    transcript: Transcript,
}

/// One conversation with the model: the run's own, or a subagent's.
struct Agent<'a> {
    /// Subagents share it, and so the run's grants, `mcp_meta` and approvals.
    access: &'a Arc<Access>,
    run: &'a Run,
    log: &'a Log,
    draining: &'a CancellationToken,
    settings: &'a RunSettings,
    model: Client,
    id: Arc<str>,
    /// Zero for the run's own, which alone is steered and shows in the events.
    depth: usize,
    delegates: bool,
    tally: Mutex<Tally>,
}

#[derive(Default)]
struct Tally {
    turns: u64,
    usage: Usage,
    /// Each call's tool, and whether it failed.
    calls: Vec<(String, bool)>,
}

/// Why a conversation ended without an answer.
enum Halt {
    Failed(String),
    OutOfTurns,
    Draining,
}

impl Brief {
    /// Fills in the summary's model and agent. The same `session` leads to the same transcript.
    pub(crate) fn new(
        access: &Access,
        work: Work,
        session: [Option<&str>; 2],
        summary: &mut Summary,
    ) -> Result<Brief, Error> {
        let state = access.tenant().state();
        let named = work.agent.as_ref().map(|name| {
            let unknown = || Error::invalid("agent", "is not one of the tenant's `agents`");
            state.agents().iter().find(|agent| agent.name == *name).ok_or_else(unknown)
        });
        let named = named.transpose()?;
        // A caller picks among the operator's routes. Any other name is only echoed.
        let route = summary.model.as_deref().filter(|name| state.models().has_route(name));
        let chosen = route.or(named.and_then(|agent| agent.model.as_deref()));
        let model = access.tenant().model(chosen);
        let model = model.map_err(|why| Error::new(ErrorKind::Invalid, "model_not_configured", why))?;
        check_model(access, chosen)?;
        summary.model.get_or_insert_with(|| model.name().to_owned());
        summary.agent = work.agent.clone();
        let texts = [
            &state.runs().instructions,
            named.map_or(&None, |agent| &agent.instructions),
            &work.instructions,
        ];
        let system = texts.into_iter().flatten().map(String::as_str).collect::<Vec<_>>().join("\n\n");
        let transcript = Transcript::of(access, session, &summary.session_id);
        Ok(Brief { work, model, system: Some(system).filter(|text| !text.is_empty()), transcript })
    }
}

pub(crate) async fn work(runs: &Runs, access: Arc<Access>, run: &Run, log: &Log, brief: Brief) -> Outcome {
    let Brief { work, model, system, transcript } = brief;
    let (store, settings) = (runs.gateway.store(), access.tenant().state().runs().clone());
    let history = match work.history {
        Some(given) => given,
        None => match transcript.load(store).await {
            Ok(stored) => stored,
            Err(error) => return Outcome::Failed(error.message),
        },
    };
    let mut chat = Chat::default();
    chat.messages.extend(system.map(|text| message("system", &text)));
    let first = chat.messages.len();
    chat.messages.extend(history.into_iter().chain([work.input]));
    let agent = Agent {
        access: &access,
        run,
        log,
        draining: &runs.draining,
        settings: &settings,
        model,
        id: run.id().clone(),
        depth: 0,
        delegates: settings.delegation.max_spawn_depth > 0,
        tally: Mutex::default(),
    };
    let most = settings.max_turns;
    match agent.converse(&mut chat, most).await {
        Ok(output) => {
            transcript.save(store, &chat.messages[first..], settings.retention).await;
            Outcome::Completed(output)
        }
        Err(Halt::Failed(why)) => Outcome::Failed(run.clean(&why)),
        Err(Halt::OutOfTurns) => Outcome::Failed(format!(
            "The model had not finished after {most} turns. Ask for less, or raise `runs.max_turns`"
        )),
        Err(Halt::Draining) => Outcome::Interrupted,
    }
}

fn check_model(access: &Access, chosen: Option<&str>) -> Result<(), Error> {
    let state = access.tenant().state();
    let refuse = |why: String| Error::new(ErrorKind::Forbidden, "model_not_allowed", why);
    let standing = access.standing(state.policy()).map_err(|denial| refuse(denial.to_string()))?;
    let names = state.models().names_of(chosen);
    let names: Vec<_> = names.iter().map(String::as_str).collect();
    standing.withholds_model(&names).map_or(Ok(()), |holder| {
        let (name, holder) = (names.first().unwrap_or(&""), holder.described());
        Err(refuse(format!(
            "Model `{name}` is not in the `models` of {holder}. Name another in `model`, or ask an admin"
        )))
    })
}

fn message(role: &str, text: &str) -> Json {
    Object::new().with("role", role).with("content", text).into()
}

impl Agent<'_> {
    /// Returns the model's last words.
    async fn converse(&self, chat: &mut Chat, most_turns: usize) -> Result<String, Halt> {
        for _ in 0..most_turns {
            let turn = self.draining.run_until_cancelled(self.ask(chat)).await;
            let (answer, tools) = turn.ok_or(Halt::Draining)??;
            chat.messages.push(answer.message());
            if answer.tool_calls.is_empty() {
                if answer.finish_reason.as_deref() == Some("length") {
                    let why = "The model's answer was cut off. Ask for less, or raise its `max_tokens`";
                    return Err(Halt::Failed(why.into()));
                }
                return Ok(answer.text);
            }
            let overlaps = |call: &ToolCall| tools.iter().any(|tool| tool.overlaps && tool.name == call.name);
            for group in answer.tool_calls.chunk_by(|a, b| overlaps(a) && overlaps(b)) {
                let calls: Vec<_> = group.iter().map(|call| self.perform(call)).collect();
                chat.messages
                    .extend(stream::iter(calls).buffered(MOST_OVERLAPPING).collect::<Vec<_>>().await);
                if self.draining.is_cancelled() {
                    return Err(Halt::Draining);
                }
            }
        }
        Err(Halt::OutOfTurns)
    }

    /// One turn. The tools are listed anew each time, so that a change of grants or servers holds at once.
    async fn ask(&self, chat: &mut Chat) -> Result<(Answer, Vec<ModelTool>), Halt> {
        let mut tools = Vec::new();
        if self.has_tools() {
            tools = model_tools(self.access).await.map_err(|denial| Halt::Failed(denial.to_string()))?;
            tools.retain(|tool| !(self.delegates && tool.name == delegate::NAME));
        }
        chat.tools = tools.iter().map(|tool| tool.definition.clone()).collect();
        chat.tools.extend(self.delegates.then(|| delegate::definition(&self.settings.delegation)));
        if self.depth == 0 {
            chat.messages.extend(self.log.take_steering().iter().map(|text| message("user", text)));
        }
        let mut tell = |text: &str| self.show("message.delta", "delta", text);
        let answer = self.model.chat(chat, &mut tell).await.map_err(|error| {
            Halt::Failed(match chat.tools.len() {
                offered if error.is_lasting && offered > MANY_TOOLS => format!(
                    "{error}. It was offered {offered} tools, and some models take {MANY_TOOLS}: narrow the \
                     `object_permission`, or give the key `tool_search: true`"
                ),
                _ => error.to_string(),
            })
        })?;
        if !answer.reasoning.is_empty() {
            self.show("reasoning.available", "text", excerpt(&answer.reasoning, LONGEST_REASONING));
        }
        self.log.count_tokens(answer.input_tokens, answer.output_tokens);
        let mut tally = self.tally.lock();
        tally.turns += 1;
        tally.usage.add(answer.input_tokens, answer.output_tokens);
        Ok((answer, tools))
    }

    fn has_tools(&self) -> bool {
        self.depth == 0 || self.settings.delegation.inherit_mcp_toolsets
    }

    fn show(&self, event: &'static str, field: &'static str, text: &str) {
        if self.depth == 0 {
            self.log.add(event, Object::new().with(field, text));
        }
    }

    /// Returns the message that tells the model the outcome. A failure is an outcome like any other.
    async fn perform(&self, wanted: &ToolCall) -> Json {
        let span =
            (self.depth == 0).then(|| ToolSpan::start(self.run, &wanted.name, Some(&wanted.arguments)));
        let rendered = match wanted.object() {
            None => Rendered::error("The arguments are not a JSON object. Call the tool again"),
            Some(arguments) if self.delegates && wanted.name == delegate::NAME => {
                self.delegate(arguments).await
            }
            Some(_) if !self.has_tools() => Rendered::unknown_tool(),
            Some(arguments) => {
                let outcome = call(self.access, Call::tool(&wanted.name, Some(arguments))).await;
                Rendered::of(outcome, self.settings.max_result_chars)
            }
        };
        span.into_iter().for_each(|span| span.finish(rendered.is_error));
        self.tally.lock().calls.push((excerpt(&wanted.name, 200).to_owned(), rendered.is_error));
        let reply = Object::new().with("role", "tool").with("tool_call_id", &*wanted.id);
        reply.with("content", rendered.framed(&wanted.name)).into()
    }
}

/// The first `most` characters.
fn excerpt(text: &str, most: usize) -> &str {
    text.char_indices().nth(most).map_or(text, |(at, _)| &text[..at])
}
