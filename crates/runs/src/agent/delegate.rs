//! `delegate_task`: fresh conversations within the same run, side by side.

use std::time::{Duration, Instant};

use futures_util::future::{BoxFuture, join_all};
use parking_lot::Mutex;
use serde_json::{Value, json};
use toolyard_config::Delegation;
use toolyard_model::{Chat, Client};
use toolyard_wire::{Json, Object};

use super::render::{Rendered, capped};
use super::{Agent, Halt, excerpt, message};

pub(super) const NAME: &str = "delegate_task";
const LONGEST_PREVIEW: usize = 500;
const CHILD_INSTRUCTIONS: &str = "You are a subagent. Carry out the one task that you are given, then reply with \
    what you did and found. Your reply is all that the agent who asked will see.";

struct Task {
    goal: String,
    context: Option<String>,
    orchestrates: bool,
}

pub(super) fn definition(limits: &Delegation) -> Json {
    let task = json!({
        "goal": {"type": "string", "description": "What the subagent is to achieve"},
        "context": {"type": "string", "description": "All that it needs to know: it sees nothing of this conversation"},
        "role": {"type": "string", "enum": ["leaf", "orchestrator"], "description": "An orchestrator may delegate in turn"},
    });
    let mut properties = task.clone();
    properties["tasks"] = json!({
        "type": "array",
        "description": format!("Up to {} tasks to run at once, in place of `goal`", limits.max_concurrent_children),
        "items": {"type": "object", "properties": task, "required": ["goal"]},
    });
    let description =
        "Hand one task, or several, to subagents that have your tools. Returns their summaries.";
    toolyard_model::tool(NAME, description, json!({"type": "object", "properties": properties}).into())
}

fn read_tasks(arguments: &Json, most: usize) -> Result<Vec<Task>, String> {
    let list = arguments.member("tasks").and_then(|tasks| tasks.as_array()).filter(|tasks| !tasks.is_empty());
    let list = list.unwrap_or_else(|| vec![arguments.clone()]);
    if list.len() > most {
        return Err(format!(
            "{} tasks are too many: at most {most} run at once. None was started",
            list.len()
        ));
    }
    let read = |task: &Json| {
        let task = task.as_object().unwrap_or_default();
        let text = |key| task.str(key).map(|text| text.trim().to_owned()).filter(|text| !text.is_empty());
        let goal = text("goal").ok_or("Each task needs a `goal`. None was started")?;
        Ok(Task {
            goal,
            context: text("context"),
            orchestrates: text("role").as_deref() == Some("orchestrator"),
        })
    };
    list.iter().map(read).collect()
}

fn seconds(time: Duration) -> f64 {
    time.as_millis() as f64 / 1000.0
}

impl Agent<'_> {
    /// Boxed, since a subagent may come back here.
    pub(super) fn delegate(&self, arguments: Json) -> BoxFuture<'_, Rendered> {
        Box::pin(async move {
            let (limits, started) = (&self.settings.delegation, Instant::now());
            let model = match &limits.model {
                Some(name) => self.access.tenant().model(Some(name)),
                None => Ok(self.model.clone()),
            };
            let (tasks, model) = match (read_tasks(&arguments, limits.max_concurrent_children), model) {
                (Ok(tasks), Ok(model)) => (tasks, model),
                (Err(why), _) | (_, Err(why)) => return Rendered::error(&why),
            };
            let children: Vec<_> = (0..tasks.len())
                .map(|index| self.child(&tasks[index], index, tasks.len(), model.clone()))
                .collect();
            let results = Object::new().with("results", Value::from(join_all(children).await));
            Rendered::own(results.with("total_duration_seconds", Json::of(&seconds(started.elapsed()))))
        })
    }

    async fn child(&self, task: &Task, index: usize, count: usize, model: Client) -> Value {
        let (limits, depth, started) = (&self.settings.delegation, self.depth + 1, Instant::now());
        let child = Agent {
            model,
            id: format!("sub_{:016x}", toolyard_auth::random_id() as u64).into(),
            depth,
            delegates: task.orchestrates && limits.orchestrator_enabled && depth < limits.max_spawn_depth,
            tally: Mutex::default(),
            ..*self
        };
        let shown = |text: &str| excerpt(&self.run.clean(text), LONGEST_PREVIEW).to_owned();
        let announce = |event, more: Value| {
            let known = json!({
                "subagent_id": child.id, "parent_id": self.id, "depth": depth, "model": child.model.name(),
                "task_index": index, "task_count": count, "goal": shown(&task.goal),
            });
            let mut fields = Json::from(known).as_object().unwrap_or_default();
            more.as_object()
                .into_iter()
                .flatten()
                .for_each(|(name, value)| fields.insert(name, value.clone()));
            self.log.add(event, fields);
        };
        announce("subagent.start", json!({"preview": shown(&task.goal)}));

        let mut chat = Chat::default();
        let context =
            task.context.as_ref().map(|context| format!("\n\nContext:\n{context}")).unwrap_or_default();
        chat.messages =
            vec![message("system", CHILD_INSTRUCTIONS), message("user", &(task.goal.clone() + &context))];
        let limit = limits.child_timeout.unwrap_or(Duration::MAX);
        let outcome = tokio::time::timeout(limit, child.converse(&mut chat, limits.max_iterations)).await;
        let (status, exit_reason, said) = match outcome {
            Ok(Ok(summary)) => ("completed", "completed", Ok(capped(summary, limits.max_summary_chars))),
            Ok(Err(Halt::OutOfTurns)) => ("failed", "max_iterations", Err("It used up its turns".to_owned())),
            Ok(Err(Halt::Failed(why))) => ("error", "error", Err(self.run.clean(&why))),
            Ok(Err(Halt::Draining)) => {
                ("interrupted", "interrupted", Err("The gateway is stopping".to_owned()))
            }
            Err(_) => ("timeout", "timeout", Err(format!("It had not finished after {limit:?}"))),
        };
        let (tally, duration) = (child.tally.lock(), seconds(started.elapsed()));
        let (input, output) = (tally.usage.input_tokens, tally.usage.output_tokens);
        announce(
            "subagent.complete",
            json!({
                "status": status, "summary": shown(said.as_ref().unwrap_or_else(|why| why)), "duration_seconds": duration,
                "tool_count": tally.calls.len(), "api_calls": tally.turns, "input_tokens": input, "output_tokens": output,
            }),
        );
        let step = |(tool, failed): &(String, bool)| json!({"tool": tool, "status": if *failed { "error" } else { "ok" }});
        let mut result = json!({
            "task_index": index, "status": status, "summary": said.as_ref().ok(), "api_calls": tally.turns,
            "duration_seconds": duration, "model": child.model.name(), "exit_reason": exit_reason,
            "tokens": {"input": input, "output": output}, "tool_trace": tally.calls.iter().map(step).collect::<Value>(),
        });
        if let Err(why) = said {
            result["error"] = why.into();
        }
        result
    }
}
