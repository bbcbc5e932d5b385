//! What a run adds to a call: it ends with the run, shows in its events, and gives none of its `mcp_meta` back.

use std::sync::Arc;
use std::time::Instant;

use toolyard_policy::Denial;
use toolyard_wire::{Json, Object, RpcError, code};

use super::{Call, CallError, CallKind, Failure, Reply, carry_out};
use crate::{Access, Door, Run};

const LONGEST_PREVIEW: usize = 500;

/// A tool call in a run's events. Dropped unfinished, it counts as failed.
pub struct ToolSpan<'a> {
    run: &'a Run,
    tool: Json,
    started: Instant,
    failed: bool,
}

impl<'a> ToolSpan<'a> {
    pub fn start(run: &'a Run, tool: &str, arguments: Option<&str>) -> ToolSpan<'a> {
        let excerpt = |text: &str| {
            // Cleaned before it is cut, so that no secret is cut in half.
            let text = run.clean(&text[..text.floor_char_boundary(1 << 17)]);
            Json::from(&text[..text.floor_char_boundary(LONGEST_PREVIEW)])
        };
        let tool = excerpt(tool);
        let preview = arguments.map_or(Json::NULL, excerpt);
        let fields = Object::new().with("tool", tool.clone()).with("preview", preview);
        run.overseer().announce("tool.started", fields);
        ToolSpan { run, tool, started: Instant::now(), failed: true }
    }

    pub fn finish(mut self, failed: bool) {
        self.failed = failed;
    }
}

impl Drop for ToolSpan<'_> {
    fn drop(&mut self) {
        let duration = Json::of(&(self.started.elapsed().as_millis() as f64 / 1000.0));
        let fields = Object::new().with("tool", self.tool.clone()).with("duration", duration);
        self.run.overseer().announce("tool.completed", fields.with("error", self.failed));
    }
}

pub(super) async fn call(access: &Arc<Access>, run: &Run, call: Call) -> Result<Reply, CallError> {
    // Our own agent reports its calls itself, since its subagents' do not show.
    let shows = call.kind == CallKind::Tool && access.door != Door::Agent;
    let arguments = call.params.present("arguments").map(Json::text);
    let span = shows.then(|| ToolSpan::start(run, &call.name, arguments));
    let outcome = tokio::select! {
        biased;
        outcome = carry_out(access, call) => outcome,
        _ = run.ended() => Err(Failure::Caller(Denial::RunEnded).into()),
    };
    if let Some(span) = span {
        span.finish(outcome.as_ref().map_or(true, Reply::is_error));
    }
    outcome
}

/// A server's error often quotes the request.
pub(super) fn scrub(run: &Run, outcome: &mut Result<Object, Failure>) {
    match outcome {
        Ok(result) if result.get("isError") == Some(&Json::TRUE) => {
            result.edit_values(|_, value| run.scrub(value));
        }
        Err(Failure::Rpc(error) | Failure::VisitFirst(error)) => {
            // Links carry tokens that are meant for the user.
            let clean = if error.code == code::URL_ELICITATION_REQUIRED { Run::conceal } else { Run::scrub };
            error.message = run.clean(&error.message);
            error.data = error.data.take().map(|data| clean(run, &data).unwrap_or(data));
        }
        Err(Failure::Server(trouble)) => {
            let told = trouble.to_string();
            let clean = run.clean(&told);
            if clean != told {
                *outcome = Err(Failure::Rpc(RpcError::internal(clean)));
            }
        }
        _ => {}
    }
}
