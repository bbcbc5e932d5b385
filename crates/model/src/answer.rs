//! A model's answer, put together from the chunks of a stream or from one whole reply.

use serde_json::{Value, json};
use toolyard_wire::{Json, Kind};

const MOST_TOOL_CALLS: usize = 256;

#[derive(Clone, Debug, Default)]
pub struct Answer {
    pub text: String,
    /// What a reasoning model shows of its thinking.
    pub reasoning: String,
    pub tool_calls: Vec<ToolCall>,
    pub finish_reason: Option<String>,
    /// As the endpoint names it.
    pub model: Option<String>,
    pub input_tokens: u64,
    pub output_tokens: u64,
    /// It came as `reasoning_content`, which DeepSeek wants back beside the tool calls.
    repeats_reasoning: bool,
}

#[derive(Clone, Debug, Default)]
pub struct ToolCall {
    /// Unique within the answer.
    pub id: String,
    pub name: String,
    /// As the model wrote them, so perhaps not JSON.
    pub arguments: String,
    index: Option<u64>,
    /// Gemini signs its calls here, and refuses the next turn without the signature.
    extra_content: Option<Value>,
}

impl Answer {
    /// Takes in one chunk, and returns the text that it adds. The error is the endpoint's own.
    pub(crate) fn absorb(&mut self, chunk: &[u8]) -> Result<&str, String> {
        let chunk: Value = serde_json::from_slice(chunk).map_err(|_| "its reply is not JSON".to_owned())?;
        if !chunk["error"].is_null() {
            return Err(reason(&chunk));
        }
        if let Some(model) = chunk["model"].as_str().filter(|model| !model.is_empty()) {
            self.model.get_or_insert_with(|| model.to_owned());
        }
        self.input_tokens = chunk["usage"]["prompt_tokens"].as_u64().unwrap_or(self.input_tokens);
        self.output_tokens = chunk["usage"]["completion_tokens"].as_u64().unwrap_or(self.output_tokens);
        let choice = &chunk["choices"][0];
        if let Some(reason) = choice["finish_reason"].as_str().filter(|reason| !reason.is_empty()) {
            self.finish_reason = Some(reason.to_owned());
        }
        let is_whole = !choice["delta"].is_object();
        let part = &choice[if is_whole { "message" } else { "delta" }];
        self.repeats_reasoning |= part["reasoning_content"].is_string();
        self.reasoning.extend(part["reasoning_content"].as_str().or(part["reasoning"].as_str()));
        for piece in part["tool_calls"].as_array().into_iter().flatten() {
            self.absorb_call(piece, is_whole)?;
        }
        let known = self.text.len();
        self.text.extend(part["content"].as_str().into_iter().chain(part["refusal"].as_str()));
        self.text.extend(
            part["content"].as_array().into_iter().flatten().filter_map(|part| part["text"].as_str()),
        );
        Ok(&self.text[known..])
    }

    /// Some servers leave out `index`, or give every call the same one, so a new id also starts a new call.
    fn absorb_call(&mut self, piece: &Value, is_whole: bool) -> Result<(), String> {
        let (index, id) = (piece["index"].as_u64(), piece["id"].as_str().unwrap_or_default());
        let name = piece["function"]["name"].as_str().unwrap_or_default();
        let continues = |call: &ToolCall| match index {
            Some(_) => call.index == index && (name.is_empty() || id.is_empty() || call.id == id),
            None => (id.is_empty() && name.is_empty()) || (!id.is_empty() && call.id == id),
        };
        let at = self.tool_calls.iter().rposition(continues).filter(|_| !is_whole).unwrap_or_else(|| {
            self.tool_calls.push(ToolCall { id: id.to_owned(), index, ..ToolCall::default() });
            self.tool_calls.len() - 1
        });
        if at >= MOST_TOOL_CALLS {
            return Err(format!("it made more than {MOST_TOOL_CALLS} tool calls in one answer"));
        }
        let call = &mut self.tool_calls[at];
        if call.name != name {
            call.name.push_str(name);
        }
        if !piece["extra_content"].is_null() {
            call.extra_content = Some(piece["extra_content"].clone());
        }
        match &piece["function"]["arguments"] {
            Value::Null => {}
            Value::String(text) => call.arguments.push_str(text),
            parsed => call.arguments = parsed.to_string(),
        }
        Ok(())
    }

    /// A result finds its call by id, so each needs one of its own.
    pub(crate) fn finish(mut self) -> Answer {
        for at in 0..self.tool_calls.len() {
            let (earlier, id) = (&self.tool_calls[..at], &self.tool_calls[at].id);
            if id.is_empty() || earlier.iter().any(|call| call.id == *id) {
                self.tool_calls[at].id = format!("call_{:016x}", fastrand::u64(..));
            }
        }
        self
    }

    /// The answer as a message of the next request. Servers refuse malformed arguments there, so those are left out.
    pub fn message(&self) -> Json {
        let mut message = json!({"role": "assistant", "content": self.text});
        if !self.tool_calls.is_empty() {
            let call = |call: &ToolCall| {
                let arguments = call.object().unwrap_or(Json::EMPTY_OBJECT);
                let function = json!({"name": call.name, "arguments": arguments.text()});
                let mut described = json!({"id": call.id, "type": "function", "function": function});
                if let Some(extra) = &call.extra_content {
                    described["extra_content"] = extra.clone();
                }
                described
            };
            message["tool_calls"] = self.tool_calls.iter().map(call).collect();
            if self.repeats_reasoning {
                message["reasoning_content"] = self.reasoning.as_str().into();
            }
            if self.text.is_empty() {
                message["content"] = Value::Null;
            }
        }
        message.into()
    }
}

impl ToolCall {
    /// The arguments with their own bytes, if they are a JSON object. None at all count as an empty one.
    pub fn object(&self) -> Option<Json> {
        match self.arguments.trim() {
            "" | "null" => Some(Json::EMPTY_OBJECT),
            text => Json::parse(text.to_owned()).ok().filter(|value| value.kind() == Kind::Object),
        }
    }
}

/// The sentence in any of the usual shapes of error.
pub(crate) fn reason(body: &Value) -> String {
    let places = ["/error/message", "/0/error/message", "/error", "/message", "/detail"];
    places
        .iter()
        .find_map(|place| body.pointer(place)?.as_str())
        .map_or_else(|| body.to_string(), String::from)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[track_caller]
    fn check(pieces: Value, expected: &[(&str, &str)]) {
        let mut answer = Answer::default();
        for piece in pieces.as_array().unwrap() {
            let chunk = json!({"choices": [{"delta": {"content": null, "tool_calls": [piece]}}]});
            answer.absorb(chunk.to_string().as_bytes()).unwrap();
        }
        let calls = answer.finish().tool_calls;
        assert_eq!(calls.iter().map(|call| (&*call.name, &*call.arguments)).collect::<Vec<_>>(), expected);
        assert!(!calls[0].id.is_empty() && calls[1..].iter().all(|call| call.id != calls[0].id));
    }

    fn piece(index: Option<u8>, id: Option<&str>, name: Option<&str>, arguments: impl Into<Value>) -> Value {
        json!({"index": index, "id": id, "function": {"name": name, "arguments": arguments.into()}})
    }

    #[test]
    fn tool_calls_are_put_together_however_a_server_numbers_them() {
        let (a, b, both) = (Some("a"), Some("b"), &[("a", "{}"), ("b", "[]")]);
        let interleaved = [(0, a, "{"), (1, b, "["), (0, None, "}"), (1, None, "]")];
        check(interleaved.map(|(index, name, text)| piece(Some(index), name, name, text)).into(), both);
        let in_turn = [(a, "{"), (None, "}"), (b, "[]")];
        check(in_turn.map(|(name, text)| piece(Some(0), name, name, text)).into(), both);
        check(in_turn.map(|(name, text)| piece(None, name, name, text)).into(), both);
        check(in_turn.map(|(name, text)| piece(None, None, name, text)).into(), both);
        check(json!([piece(Some(0), a, a, json!({})), piece(Some(1), a, b, json!([]))]), both);
        check(json!([piece(Some(0), a, a, "{"), piece(Some(0), a, a, "}")]), &[("a", "{}")]);
    }
}
