//! One request to `/chat/completions`, with its retries.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use http::{Request, Response, StatusCode, header};
use http_body_util::{BodyExt, Limited};
use hyper::body::Incoming;
use parking_lot::Mutex;
use serde_json::Value;
use toolyard_config::Model;
use toolyard_upstream::{HttpClient, HttpConfig, Redactor, ServerConfig, Transport};
use toolyard_wire::{Json, Object, sse};

use crate::answer::{Answer, reason};

const MOST_ENDPOINTS: usize = 256;
/// Each token comes in an envelope of some 300 bytes.
const LARGEST_REPLY: usize = 128 << 20;
const LARGEST_EVENT: usize = 16 << 20;
const LARGEST_ERROR: usize = 64 << 10;
const LONGEST_REASON: usize = 1000;
/// It doubles.
const FIRST_PAUSE: Duration = Duration::from_millis(500);
const LONGEST_PAUSE: Duration = Duration::from_secs(60);
/// For the end of a body whose last event has come, without which its connection cannot be used again.
const LINGER: Duration = Duration::from_millis(200);

/// One owner's connections to model endpoints.
#[derive(Default)]
pub struct Clients(Mutex<HashMap<HttpConfig, Arc<Endpoint>>>);

struct Endpoint {
    http: HttpClient,
    redactor: Redactor,
}

#[derive(Clone)]
pub struct Client {
    endpoint: Arc<Endpoint>,
    model: Model,
}

/// Messages and tools are in the form of the chat API.
#[derive(Clone, Debug, Default)]
pub struct Chat {
    pub messages: Vec<Json>,
    pub tools: Vec<Json>,
    pub max_tokens: Option<u64>,
    /// Further members of the request, such as `temperature`.
    pub options: Object,
}

/// Its text holds no secret of the endpoint.
#[derive(Clone, Debug, thiserror::Error)]
#[error("{message}")]
pub struct Error {
    message: String,
    /// The endpoint will not take this request, however often it is sent.
    pub is_lasting: bool,
}

pub(crate) struct Fault {
    why: String,
    retry: Retry,
}

#[derive(Clone, Copy)]
enum Retry {
    Never,
    Soon,
    After(Duration),
}

/// A tool as the chat API wants it.
pub fn tool(name: &str, description: &str, parameters: Json) -> Json {
    let function =
        Object::new().with("name", name).with("description", description).with("parameters", parameters);
    Object::new().with("type", "function").with("function", function).into()
}

impl Clients {
    /// Opens no connection.
    pub fn get(&self, model: Model) -> Result<Client, Error> {
        let mut known = self.0.lock();
        if let Some(endpoint) = known.get(&model.endpoint) {
            return Ok(Client { endpoint: endpoint.clone(), model });
        }
        let http = HttpClient::new(&model.endpoint);
        let http = http.map_err(|error| Error {
            message: format!("The model cannot be used: {}", error.message),
            is_lasting: true,
        })?;
        let redactor = Redactor::new(&ServerConfig::new(Transport::Http(model.endpoint.clone())));
        let endpoint = Arc::new(Endpoint { http, redactor });
        if known.len() >= MOST_ENDPOINTS {
            known.clear();
        }
        known.insert(model.endpoint.clone(), endpoint.clone());
        Ok(Client { endpoint, model })
    }
}

impl Client {
    pub fn name(&self) -> &str {
        &self.model.name
    }

    /// `on_text` hears the answer's text as it comes. Dropping the future hangs up.
    pub async fn chat(&self, chat: &Chat, on_text: &mut (dyn FnMut(&str) + Send)) -> Result<Answer, Error> {
        let (mut body, mut retries) = (self.body(chat), 0);
        loop {
            let mut answer = Answer::default();
            let Err(fault) = self.attempt(&body, &mut answer, on_text).await else {
                return Ok(answer.finish());
            };
            // OpenAI's reasoning models know only the newer name, and many other servers only the older.
            if answer.text.is_empty()
                && fault.why.contains("max_completion_tokens")
                && let Some(most) = body.remove("max_tokens")
            {
                body.set("max_completion_tokens", most);
                continue;
            }
            let pause = match fault.retry {
                _ if !answer.text.is_empty() || retries == self.model.max_retries => None,
                Retry::Never => None,
                Retry::Soon => Some(
                    FIRST_PAUSE.mul_f64(f64::from(1 << retries.min(10)) * (0.75 + fastrand::f64() / 2.0)),
                ),
                Retry::After(pause) => Some(pause),
            };
            let Some(pause) = pause else { return Err(self.failed(&fault)) };
            tokio::time::sleep(pause.min(LONGEST_PAUSE)).await;
            retries += 1;
        }
    }

    pub(crate) fn failed(&self, fault: &Fault) -> Error {
        let why = self.endpoint.redactor.clean(&fault.why);
        let message = format!("Model `{}` failed: {why:.LONGEST_REASON$}", self.name());
        Error { message, is_lasting: matches!(fault.retry, Retry::Never) }
    }

    fn body(&self, chat: &Chat) -> Object {
        let mut body = chat.options.clone().with("model", self.name()).with("stream", true);
        body.set("stream_options", Object::new().with("include_usage", true));
        body.set("messages", Json::array_of(&chat.messages));
        if !chat.tools.is_empty() {
            body.set("tools", Json::array_of(&chat.tools));
        }
        if let Some(most) = chat.max_tokens.into_iter().chain(self.model.max_tokens).min() {
            body.set("max_tokens", most);
        }
        body
    }

    async fn attempt(
        &self,
        body: &Object,
        answer: &mut Answer,
        on_text: &mut (dyn FnMut(&str) + Send),
    ) -> Result<(), Fault> {
        let request = Request::builder().header(header::ACCEPT, "text/event-stream, application/json");
        let response = self.in_time(self.post(request, body.to_json().into_bytes())).await??;
        if !response.status().is_success() {
            return Err(self.in_time(refusal(response)).await?);
        }
        let kind = response.headers().get(header::CONTENT_TYPE);
        let is_stream = kind.is_some_and(|kind| kind.as_bytes().starts_with(b"text/event-stream"));
        let mut absorb = |answer: &mut Answer, chunk: &[u8]| {
            let text = answer.absorb(chunk).map_err(Fault::passing)?;
            if !text.is_empty() {
                on_text(text);
            }
            Ok(())
        };
        let broken = |cause| Fault::passing(format!("its reply broke off: {cause}"));
        if !is_stream {
            let whole = self.in_time(Limited::new(response.into_body(), LARGEST_EVENT).collect()).await?;
            let whole = whole.map_err(broken)?.to_bytes();
            if Json::parse(whole.clone())
                .ok()
                .and_then(|reply| reply.member("choices").or(reply.member("error")))
                .is_none()
            {
                return Err(Fault::lasting(
                    "its reply is not a chat completion. Check the model's `base_url`",
                ));
            }
            return absorb(answer, &whole);
        }
        let mut stream = Limited::new(response.into_body(), LARGEST_REPLY);
        let (mut decoder, mut is_over) = (sse::Decoder::new(LARGEST_EVENT), false);
        while !is_over {
            match self.in_time(stream.frame()).await?.transpose().map_err(broken)? {
                Some(frame) => decoder.push(&frame.into_data().unwrap_or_default()),
                None => {
                    decoder.finish();
                    is_over = true;
                }
            }
            while let Some(event) =
                decoder.next_event().map_err(|_| Fault::lasting("its reply is too large"))?
            {
                match event.data.trim_ascii() {
                    b"" => {}
                    b"[DONE]" => {
                        let _ = tokio::time::timeout(LINGER, stream.frame()).await;
                        return Ok(());
                    }
                    chunk => absorb(answer, chunk)?,
                }
            }
        }
        answer
            .finish_reason
            .as_ref()
            .map(drop)
            .ok_or_else(|| Fault::passing("its reply ended before the answer did"))
    }

    pub(crate) async fn post(
        &self,
        request: http::request::Builder,
        body: Bytes,
    ) -> Result<Response<Incoming>, Fault> {
        let request = request
            .method(http::Method::POST)
            .uri(self.endpoint.http.url().clone())
            .header(header::CONTENT_TYPE, "application/json")
            .body(body)
            .map_err(|cause| Fault::lasting(cause.to_string()))?;
        self.endpoint.http.send(request).await.map_err(|error| Fault {
            why: format!("{}. Check the model's `base_url`", error.cause()),
            retry: if error.permanent { Retry::Never } else { Retry::Soon },
        })
    }

    pub(crate) async fn in_time<T>(&self, step: impl Future<Output = T>) -> Result<T, Fault> {
        let limit = self.model.timeout;
        let silent = |_| {
            Fault::lasting(format!("it was silent for {limit:?}. If it is that slow, raise its `timeout`"))
        };
        tokio::time::timeout(limit, step).await.map_err(silent)
    }
}

pub(crate) async fn refusal(response: Response<Incoming>) -> Fault {
    let (head, body) = response.into_parts();
    let body =
        Limited::new(body, LARGEST_ERROR).collect().await.map(|body| body.to_bytes()).unwrap_or_default();
    let told =
        serde_json::from_slice::<Value>(&body).map(|body| format!(": {}", reason(&body))).unwrap_or_default();
    let remedy = match head.status {
        StatusCode::UNAUTHORIZED | StatusCode::FORBIDDEN => ". Check the model's `api_key`",
        StatusCode::NOT_FOUND => ". Check the model's name and `base_url`",
        _ => "",
    };
    let seconds =
        head.headers.get(header::RETRY_AFTER).and_then(|value| value.to_str().ok()?.trim().parse().ok());
    let retry = match head.status.as_u16() {
        408 | 429 | 500.. => seconds
            .and_then(|seconds| Duration::try_from_secs_f64(seconds).ok())
            .map_or(Retry::Soon, Retry::After),
        _ => Retry::Never,
    };
    Fault { why: format!("it answered {}{}{remedy}", head.status, told.trim_end_matches('.')), retry }
}

impl Fault {
    fn passing(why: impl Into<String>) -> Fault {
        Fault { why: why.into(), retry: Retry::Soon }
    }

    pub(crate) fn lasting(why: impl Into<String>) -> Fault {
        Fault { why: why.into(), retry: Retry::Never }
    }
}
