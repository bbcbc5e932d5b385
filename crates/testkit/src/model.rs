//! A scripted OpenAI-compatible chat endpoint.

use std::sync::Arc;

use parking_lot::Mutex;
use serde_json::{Value, json};

use crate::mock::{Ending, HttpReply, Mock, Received};

pub const MODEL_KEY: &str = "model-key-0123456789";

type Override = Box<dyn FnMut(&Value) -> Option<HttpReply> + Send>;

/// It does what the conversation tells it to: the latest user message that holds a [`Model::script`] is played
/// one turn for each request, and after that, or without one, it says "All done". Each answer uses 10 tokens in
/// and 5 out.
pub struct Model {
    mock: Mock,
    first: Arc<Mutex<Option<Override>>>,
}

impl Model {
    pub fn start() -> Model {
        let (mock, first) = (Mock::legacy(), Arc::<Mutex<Option<Override>>>::default());
        let overriding = first.clone();
        mock.intercept(move |request| {
            let instead = overriding.lock().as_mut().and_then(|answer| answer(&request.message));
            Some(instead.unwrap_or_else(|| answer(request)))
        });
        Model { mock, first }
    }

    /// Text for a user's message. Each turn is a list of `[tool, arguments]`, or `"hang"`. Arguments that are a
    /// string are sent as that text.
    pub fn script(turns: Value) -> String {
        turns.to_string()
    }

    /// The `model` section that leads here.
    pub fn entry(&self) -> Value {
        json!({"base_url": self.base_url(), "api_key": MODEL_KEY, "default": "scripted"})
    }

    pub fn base_url(&self) -> String {
        format!("{}/v1", self.mock.origin())
    }

    /// Sees each request's body first, and may answer it.
    pub fn intercept(&self, answer: impl FnMut(&Value) -> Option<HttpReply> + Send + 'static) {
        *self.first.lock() = Some(Box::new(answer));
    }

    pub fn requests(&self) -> Vec<Received> {
        self.mock.received()
    }

    /// A stream of these deltas, as OpenAI sends it.
    pub fn stream(deltas: impl IntoIterator<Item = Value>, finish_reason: &str) -> HttpReply {
        let chunk = |choices: Value, usage: Value| json!({"object": "chat.completion.chunk", "model": "scripted-1", "choices": choices, "usage": usage});
        let choice = |delta, reason| {
            chunk(json!([{"index": 0, "delta": delta, "finish_reason": reason}]), Value::Null)
        };
        let opening = [json!({"role": "assistant", "content": ""})];
        let chunks = opening.into_iter().chain(deltas).map(|delta| choice(delta, None)).chain([
            choice(json!({}), Some(finish_reason)),
            chunk(json!([]), json!({"prompt_tokens": 10, "completion_tokens": 5, "total_tokens": 15})),
        ]);
        let reply =
            chunks.fold(HttpReply::events(), |reply, chunk| reply.chunk(format!("data: {chunk}\n\n")));
        reply.chunk("data: [DONE]\n\n")
    }
}

fn answer(request: &Received) -> HttpReply {
    let refuse = |status, why: &str| HttpReply::json(status, json!({"error": {"message": why}}));
    if request.path != "/v1/chat/completions" {
        return refuse(404, "no such route");
    }
    let key = request.header("authorization").unwrap_or_default().trim_start_matches("Bearer ");
    if key != MODEL_KEY {
        return refuse(401, &format!("Incorrect API key provided: {key}"));
    }
    let messages = request.message["messages"].as_array().cloned().unwrap_or_default();
    let wanted = messages
        .iter()
        .flat_map(|message| message["tool_calls"].as_array())
        .flatten()
        .map(|call| &call["id"]);
    if !wanted.eq(messages
        .iter()
        .filter(|message| message["role"] == "tool")
        .map(|message| &message["tool_call_id"]))
    {
        return refuse(400, "each tool call needs one result");
    }
    let script = messages.iter().enumerate().rev().filter(|(_, message)| message["role"] == "user").find_map(
        |(at, message)| {
            let turns: Vec<Value> =
                serde_json::from_str(message["content"].as_str()?.lines().next()?).ok()?;
            Some(
                turns
                    .get(messages[at..].iter().filter(|message| message["role"] == "assistant").count())
                    .cloned(),
            )
        },
    );
    match script.flatten() {
        Some(Value::Array(calls)) => {
            Model::stream(calls.iter().enumerate().flat_map(call_deltas), "tool_calls")
        }
        Some(_) => HttpReply::events().ending(Ending::Hang),
        None => Model::stream(["All ", "done"].map(|text| json!({"content": text})), "stop"),
    }
}

fn call_deltas((index, call): (usize, &Value)) -> [Value; 3] {
    let arguments = call[1].as_str().map_or_else(|| call[1].to_string(), String::from);
    let (start, end) = arguments.split_at(arguments.floor_char_boundary(arguments.len() / 2));
    let named = json!({"name": call[0], "arguments": ""});
    let more = |text| json!({"tool_calls": [{"index": index, "function": {"arguments": text}}]});
    let first = json!({"index": index, "id": format!("call_{index}"), "type": "function", "function": named});
    [json!({"tool_calls": [first]}), more(start), more(end)]
}
