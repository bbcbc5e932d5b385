//! What the tests share.

use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use tokio::task::JoinHandle;
pub(crate) use toolyard_testkit::Transport::{self, Http, Sse, Stdio};
pub(crate) use toolyard_testkit::{
    Ending, Era, Gate, HttpReply, List, Mock, Received, Reply, Value, eventually, json, until, within,
};
use toolyard_upstream::{self as upstream, HttpConfig, HttpStyle, Listener, Observer, Question, StdioConfig};
pub(crate) use toolyard_upstream::{
    Connection, Error, ErrorKind, ListKind, Options, Request, ServerConfig, State,
};
use toolyard_wire::{Json, Object};

/// Every transport, in every era that it can carry.
pub(crate) const WAYS: [(Transport, Era); 5] = [
    (Stdio, Era::Legacy),
    (Http, Era::Legacy),
    (Sse, Era::Legacy),
    (Stdio, Era::Modern),
    (Http, Era::Modern),
];

/// Names the case, for the output of a failing test.
pub(crate) fn ways() -> impl Iterator<Item = (Mock, Transport, Era)> {
    WAYS.into_iter().map(|(transport, era)| {
        println!("{transport:?}, {era:?}");
        (Mock::of(era), transport, era)
    })
}

pub(crate) fn ms(count: u64) -> Duration {
    Duration::from_millis(count)
}

/// Settings with short backoffs.
pub(crate) fn config(mock: &Mock, transport: Transport) -> ServerConfig {
    let mut config = ServerConfig::new(match transport {
        Stdio => upstream::Transport::Stdio(StdioConfig::new(mock.command(), mock.args())),
        Http => upstream::Transport::Http(HttpConfig::new(mock.url())),
        Sse => {
            let mut http = HttpConfig::new(mock.sse_url());
            http.style = HttpStyle::Sse;
            upstream::Transport::Http(http)
        }
    });
    (config.retry.backoff, config.timeout) = (ms(10), toolyard_testkit::DEADLINE);
    config
}

pub(crate) fn http_of(config: &mut ServerConfig) -> &mut HttpConfig {
    match &mut config.transport {
        upstream::Transport::Http(http) => http,
        _ => panic!("not an HTTP server"),
    }
}

pub(crate) fn open(config: ServerConfig) -> Connection {
    Connection::new(Arc::new(config), Options::new("test"))
}

pub(crate) fn connect(mock: &Mock, transport: Transport) -> Connection {
    open(config(mock, transport))
}

pub(crate) fn observed(config: ServerConfig, change: impl FnOnce(&mut Options)) -> (Connection, Arc<Ears>) {
    let (mut options, ears) = (Options::new("test"), Arc::new(Ears::default()));
    options.observer = Some(ears.clone());
    change(&mut options);
    (Connection::new(Arc::new(config), options), ears)
}

pub(crate) fn object(value: Value) -> Object {
    Json::from(value).as_object().unwrap()
}

pub(crate) fn tool(name: &str) -> Request<'static> {
    Request::new("tools/call", object(json!({"name": name, "arguments": {}})))
}

/// The text of the result.
pub(crate) async fn send(server: &Connection, request: Request<'_>) -> Result<String, Error> {
    let result: Value = server.request(request).await?.to_json().decode().unwrap();
    Ok(result["content"][0]["text"].as_str().unwrap_or_default().into())
}

pub(crate) async fn call(server: &Connection, name: &str) -> Result<String, Error> {
    send(server, tool(name)).await
}

pub(crate) fn spawn(server: &Connection, request: Request<'static>) -> JoinHandle<Result<String, Error>> {
    let server = server.clone();
    tokio::spawn(async move { send(&server, request).await })
}

pub(crate) async fn names(server: &Connection, kind: ListKind) -> Vec<String> {
    let listing = within("a listing", server.list(kind)).await.unwrap();
    listing.items.iter().map(|item| item.member(kind.key()).unwrap().decode().unwrap()).collect()
}

pub(crate) async fn reaches(server: &Connection, state: State) {
    until(state.name(), || server.status().state == state).await;
}

pub(crate) fn calls_of(mock: &Mock, name: &str) -> usize {
    mock.requests("tools/call").iter().filter(|call| call.params()["name"] == name).count()
}

#[track_caller]
pub(crate) fn assert_says(error: &impl ToString, words: &str) {
    assert!(error.to_string().contains(words), "{:?} does not say {words:?}", error.to_string());
}

/// Records what a listener or observer hears, and keeps its questions open.
#[derive(Default)]
pub(crate) struct Ears {
    heard: Mutex<Vec<String>>,
    questions: Mutex<Vec<Question>>,
}

impl Ears {
    pub(crate) fn heard(&self) -> Vec<String> {
        self.heard.lock().clone()
    }

    pub(crate) async fn hear(&self, what: &str) {
        eventually(what, async || {
            let mut heard = self.heard.lock();
            heard.iter().position(|line| line == what).map(|index| heard.remove(index))
        })
        .await;
    }

    pub(crate) async fn next_question(&self) -> Question {
        eventually("a question", async || self.questions.lock().pop()).await
    }

    pub(crate) fn was_asked(&self) -> bool {
        !self.questions.lock().is_empty()
    }

    fn note(&self, what: &str, params: &Object, key: &str) {
        self.heard.lock().push(format!("{what} {}", params.str(key).unwrap_or_default()));
    }
}

impl Listener for Ears {
    fn progress(&self, params: Object) {
        self.note("progress", &params, "message");
    }

    fn log(&self, params: Object) {
        self.note("log", &params, "data");
    }

    fn question(&self, question: Question) {
        self.questions.lock().push(question);
    }
}

impl Observer for Ears {
    fn listing_changed(&self, kind: ListKind, announced: bool) {
        self.heard.lock().push(format!(
            "{} {}",
            kind.member(),
            if announced { "announced" } else { "changed" }
        ));
    }

    fn resource_updated(&self, params: Object) {
        assert_eq!(params.get("_meta"), None, "a subscription id belongs to one hop");
        self.note("updated", &params, "uri");
    }

    fn log(&self, params: Object) {
        self.note("log", &params, "data");
    }

    fn question(&self, question: Question) {
        self.questions.lock().push(question);
    }
}
