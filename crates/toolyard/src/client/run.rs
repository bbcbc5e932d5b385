//! `toolyard run`: starts a run of the gateway's agent, shows it live, and puts its questions to the user.

use std::collections::VecDeque;
use std::io::IsTerminal;

use anyhow::{Context, bail};
use serde_json::{Map, Value, json};
use toolyard_wire::{Json, Object};

use super::api::{Api, Events};
use super::{approval, input};
use crate::output;

const MOST_READ_AHEAD: usize = 10_000;

#[derive(clap::Args)]
#[group(skip)]
pub(crate) struct Options {
    /// What the agent is to do
    input: String,
    /// A JSON object that each tool call carries as `_meta`, or @FILE that holds one
    #[arg(long, value_name = "JSON")]
    meta: Option<String>,
    /// Go on from the earlier runs of this session
    #[arg(long, value_name = "ID")]
    session: Option<String>,
    /// One of the tenant's `agents`
    #[arg(long, value_name = "NAME")]
    agent: Option<String>,
    /// One of the tenant's model routes
    #[arg(long, value_name = "NAME")]
    model: Option<String>,
    /// System text for this run
    #[arg(long, value_name = "TEXT")]
    instructions: Option<String>,
    /// Read the answers to the run's questions from standard input, even if that is no terminal
    #[arg(long)]
    ask: bool,
}

struct Watch<'a> {
    api: &'a Api,
    path: String,
    asks: bool,
    /// The model's text has not ended its line.
    in_line: bool,
}

pub(super) async fn run(api: &Api, options: Options) -> anyhow::Result<()> {
    let Options { input, meta, session, agent, model, instructions, ask } = options;
    let mut body = Object::new().with("input", input);
    for (name, text) in
        [("session_id", session), ("agent", agent), ("model", model), ("instructions", instructions)]
    {
        text.into_iter().for_each(|text| body.set(name, text));
    }
    if let Some(meta) = meta {
        let text = meta.strip_prefix('@').map_or_else(|| Ok(meta.clone().into_bytes()), input::file)?;
        body.set("mcp_meta", Json::parse(text).context("--meta must be a JSON object")?);
    }
    let started = api.post_raw("/v1/runs", body).await?;
    let id = started.str("run_id").context("the gateway named no run")?;
    let asks = ask || std::io::stdin().is_terminal();
    let mut watch = Watch { api, path: format!("/v1/runs/{id}"), asks, in_line: false };
    let outcome = tokio::select! {
        outcome = watch.follow() => outcome,
        _ = tokio::signal::ctrl_c() => Err(anyhow::anyhow!("the run is stopped")),
    };
    if outcome.is_err() {
        // Nobody is left to read it. A run that has ended takes no notice.
        let _ = api.post(&format!("{}/stop", watch.path), Value::Null).await;
    }
    watch.end_line()?;
    outcome
}

impl Watch<'_> {
    async fn follow(&mut self) -> anyhow::Result<()> {
        let mut events = self.api.events(&format!("{}/events", self.path)).await?;
        let (mut ahead, mut is_over) = (VecDeque::<Value>::new(), false);
        loop {
            if ahead.is_empty() && !is_over {
                ahead.extend(events.next().await?);
            }
            let Some(event) = ahead.pop_front() else { break };
            let text = |name: &str| event[name].as_str().unwrap_or_default();
            if self.api.prints_json {
                output::json(&event)?;
            }
            match text("event") {
                "message.delta" if !self.api.prints_json => {
                    output::piece(text("delta"))?;
                    self.in_line = !text("delta").ends_with('\n');
                }
                "tool.started" => {
                    self.note(&format!("> {} {}", text("tool"), output::shortened(text("preview"), 200)))?
                }
                "tool.completed" => {
                    let how = if event["error"] == true { "failed" } else { "done" };
                    self.note(&format!("< {} {how} in {} s", text("tool"), event["duration"]))?;
                }
                "subagent.start" => {
                    self.note(&format!("+ subagent: {}", output::shortened(text("goal"), 200)))?
                }
                "subagent.complete" => self.note(&format!("- subagent {}", text("status")))?,
                "approval.request" if !is_over => tokio::select! {
                    biased;
                    asked = self.ask(&event) => asked?,
                    ended = read_to_end(&mut events, &mut ahead) => is_over = ended.map(|()| true)?,
                },
                "run.completed" => return Ok(()),
                "run.cancelled" => bail!("the run was cancelled: {}", text("reason")),
                "run.failed" | "run.interrupted" => bail!("{}", text("error")),
                _ => {}
            }
        }
        bail!("the run's events broke off; GET {} tells what became of it", self.path)
    }

    fn end_line(&mut self) -> anyhow::Result<()> {
        if std::mem::take(&mut self.in_line) { output::text("") } else { Ok(()) }
    }

    fn note(&mut self, text: &str) -> anyhow::Result<()> {
        self.end_line()?;
        if !self.api.prints_json {
            output::note(text);
        }
        Ok(())
    }

    /// An event's prompt is redacted and cut, and nobody should approve what they have not seen. Returns whether
    /// there is anything for this user to answer.
    async fn show_arguments(&self, id: &str, prompt: &str) -> bool {
        let arguments = approval::arguments_of(self.api, id).await;
        let arguments = arguments.map(|found| found.map(|exact| toolyard_gateway::reveal(exact.text())));
        match &arguments {
            Ok(Some(exact)) if prompt.contains(exact) => {}
            Ok(Some(exact)) => output::note(&format!("It will get exactly: {}", output::one_line(exact))),
            Ok(None) => output::note("the call no longer waits"),
            Err(error) => output::note(&format!("waiting for `toolyard approval approve {id}`: {error}")),
        }
        matches!(arguments, Ok(Some(_)))
    }

    async fn ask(&mut self, request: &Value) -> anyhow::Result<()> {
        self.end_line()?;
        let text = |name: &str| request[name].as_str().unwrap_or_default();
        output::note(&format!("? {}\n{}", text("command"), text("description")));
        if !self.asks {
            output::note(&format!(
                "waiting for POST {}/approval, since there is no terminal to ask at",
                self.path
            ));
            return Ok(());
        }
        if request["tool"].is_string() && !self.show_arguments(text("request_id"), text("command")).await {
            return Ok(());
        }
        let choices: Vec<&str> =
            output::items(&request["choices"]).iter().filter_map(Value::as_str).collect();
        let choice = loop {
            let typed = read_line(&format!("{}? [deny]", choices.join(", ")))
                .await
                .unwrap_or_default()
                .to_lowercase();
            let typed = match &*typed {
                "y" | "yes" => "once",
                "" | "n" | "no" => "deny",
                typed => typed,
            };
            if let Some(choice) = choices.iter().chain(&["deny"]).find(|choice| choice.starts_with(typed)) {
                break *choice;
            }
        };
        let mut answer = json!({"choice": choice, "request_id": request["request_id"]});
        if choice != "deny" && request["requested_schema"].is_object() {
            match fill_in(&request["requested_schema"]).await {
                Some(content) => answer["content"] = content.into(),
                None => answer["choice"] = "deny".into(),
            }
        }
        // Somebody else may have answered, or the time may be up. The run goes on either way.
        if let Err(error) = self.api.post(&format!("{}/approval", self.path), answer).await {
            output::note(&format!("the answer was not taken: {error}"));
        }
        Ok(())
    }
}

/// Keeps the events that come while the user is asked, and returns when there will be no more.
async fn read_to_end(events: &mut Events, ahead: &mut VecDeque<Value>) -> anyhow::Result<()> {
    while ahead.len() < MOST_READ_AHEAD {
        let Some(event) = events.next().await? else { return Ok(()) };
        ahead.push_back(event);
    }
    std::future::pending().await
}

/// `None` if the input ends first.
async fn fill_in(schema: &Value) -> Option<Map<String, Value>> {
    let mut content = Map::new();
    for (name, field) in schema["properties"].as_object().into_iter().flatten() {
        let is_required = output::items(&schema["required"]).contains(&name.as_str().into());
        let kind = field["type"].as_str().unwrap_or("string");
        let hint = if field["enum"].is_array() { field["enum"].to_string() } else { kind.to_owned() };
        let value = loop {
            let typed = read_line(&format!("{name} ({hint}):")).await?;
            let value = match (kind, &*typed) {
                (_, "") if !is_required || !field["default"].is_null() => break field["default"].clone(),
                (_, "") => None,
                ("boolean", "y" | "yes" | "true") => Some(true.into()),
                ("boolean", "n" | "no" | "false") => Some(false.into()),
                ("boolean", _) => None,
                ("integer", _) => typed.parse::<i64>().ok().map(Value::from),
                ("number", _) => typed.parse().ok().map(Value::Number),
                ("array", _) => Some(typed.split(',').map(str::trim).collect()),
                _ => Some(typed.into()),
            };
            let is_allowed =
                |value: &Value| field["enum"].as_array().is_none_or(|allowed| allowed.contains(value));
            if let Some(value) = value.filter(is_allowed) {
                break value;
            }
        };
        content.extend(Some((name.clone(), value)).filter(|(_, value)| !value.is_null()));
    }
    Some(content)
}

async fn read_line(prompt: &str) -> Option<String> {
    output::note(prompt);
    let line = tokio::task::spawn_blocking(|| std::io::stdin().lines().next()?.ok()).await;
    Some(line.ok()??.trim().to_owned())
}
