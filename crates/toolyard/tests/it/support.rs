//! Shorthand that the subjects share.

use toolyard_testkit::{
    DEADLINE, Dial, Door, Era, Launch, Message, Mock, Revision, Transport, Value, Yard, json,
};

pub(crate) const ERAS: [Era; 2] = [Era::Legacy, Era::Modern];
pub(crate) const LEGACY_REVISIONS: [Revision; 4] =
    [Revision::V2024_11_05, Revision::V2025_03_26, Revision::V2025_06_18, Revision::V2025_11_25];

/// The keys that [`two_keys`] defines.
pub(crate) const ANN: &str = "sk-ann-0123456789abcdef";
pub(crate) const BOB: &str = "sk-bob-0123456789abcdef";

pub(crate) fn launch() -> Launch {
    Launch::new(env!("CARGO_BIN_EXE_toolyard"))
}

pub(crate) async fn serve(config: Value) -> Yard {
    launch().config(patient(config)).serve().await
}

/// Keeps a busy machine from costing a listing one of its servers.
pub(crate) fn patient(mut config: Value) -> Value {
    let wait = &mut config["limits"]["listing_wait"];
    if wait.is_null() {
        *wait = DEADLINE.as_secs().into();
    }
    config
}

/// A gateway with one server, `up`, and [`two_keys`].
pub(crate) async fn serve_one(entry: Value) -> Yard {
    serve(one_server(entry)).await
}

pub(crate) fn one_server(entry: Value) -> Value {
    json!({"mcp_servers": {"up": entry}, "keys": two_keys(&["up"])})
}

/// A `keys` section that grants `servers` to [`ANN`] and [`BOB`].
pub(crate) fn two_keys(servers: &[&str]) -> Value {
    let entry = |key| json!({"key": key, "object_permission": {"mcp_servers": servers}});
    json!({"ann": entry(ANN), "bob": entry(BOB)})
}

/// One way through the gateway: a client's door, and a server's era and transport.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Route {
    pub(crate) door: Door,
    pub(crate) upstream: Era,
    pub(crate) transport: Transport,
}

impl Route {
    /// Each pair of eras over HTTP and stdio servers, and each remaining door and transport at least once.
    pub(crate) fn all() -> Vec<Route> {
        let mut routes = Route::four(Transport::Http);
        routes.extend(Route::four(Transport::Stdio));
        routes.extend([
            Route { door: Door::SSE, upstream: Era::Legacy, transport: Transport::Sse },
            Route { door: Door::SSE, upstream: Era::Modern, transport: Transport::Http },
            Route {
                door: Door::Stdio(Revision::NEWEST_LEGACY),
                upstream: Era::Modern,
                transport: Transport::Stdio,
            },
            Route { door: Door::Stdio(Revision::NEWEST), upstream: Era::Legacy, transport: Transport::Http },
        ]);
        routes
    }

    /// Each pair of eras, with a Streamable HTTP client.
    pub(crate) fn four(transport: Transport) -> Vec<Route> {
        let from = |client| ERAS.map(|upstream| Route { door: Door::of(client), upstream, transport });
        ERAS.into_iter().flat_map(from).collect()
    }

    /// Those of [`Route::all`] on which several clients can share one gateway.
    pub(crate) fn networked() -> Vec<Route> {
        Route::all().into_iter().filter(|route| !matches!(route.door, Door::Stdio(_))).collect()
    }

    pub(crate) fn mock(self) -> Mock {
        // Shown only if the test fails.
        println!("trying {self:?}");
        Mock::of(self.upstream)
    }

    /// A gateway that has `mock` as its server `up`.
    pub(crate) async fn start(self, mock: &Mock) -> Rig {
        self.start_with(mock, json!({})).await
    }

    pub(crate) async fn start_with(self, mock: &Mock, settings: Value) -> Rig {
        Rig::start(self.door, one_server(mock.entry_with(self.transport, settings))).await
    }
}

/// A gateway behind one door.
pub(crate) enum Rig {
    Listening(Yard, Door),
    /// Each client starts a gateway of its own.
    Piped(Launch, Revision),
}

impl Rig {
    pub(crate) async fn start(door: Door, config: Value) -> Rig {
        match door {
            Door::Stdio(revision) => Rig::Piped(launch().config(patient(config)), revision),
            _ => Rig::Listening(serve(config).await, door),
        }
    }

    pub(crate) fn dial(&self) -> Dial {
        match self {
            Rig::Listening(yard, door) => yard.dial(*door),
            Rig::Piped(launch, revision) => launch.stdio(*revision),
        }
    }
}

/// The capabilities of a client that can answer any question.
pub(crate) fn every_capability() -> Value {
    json!({"sampling": {"tools": {}}, "elicitation": {"form": {}, "url": {}}, "roots": {}})
}

pub(crate) fn form(message: &str) -> Value {
    json!({"message": message, "requestedSchema": {"type": "object", "properties": {"word": {"type": "string"}}}})
}

pub(crate) fn filled_in(word: &str) -> Value {
    json!({"action": "accept", "content": {"word": word}})
}

/// Adds the tool `ask`, which puts its arguments' `method` and `params` to the client. Its text is the answer,
/// or `refused:` and the error.
pub(crate) fn add_asking_tool(mock: &Mock) -> &Mock {
    mock.tool("ask", |call| async move {
        let question = call.arguments();
        match call.ask(question["method"].as_str().unwrap(), question["params"].clone()).await {
            Ok(answer) => answer.to_string(),
            Err(error) => format!("refused: {error}"),
        }
    })
}

/// The arguments with which `ask` shows a form.
pub(crate) fn ask_form(message: &str) -> Value {
    json!({"method": "elicitation/create", "params": form(message)})
}

/// The params that retry `original` after `input_required`, answering each question with `answer`.
pub(crate) fn retry(original: &Value, asked: &Message, answer: &Value) -> Value {
    assert_eq!(asked.result()["resultType"], "input_required", "{asked:?}");
    let mut params = original.clone();
    let keys = asked.result()["inputRequests"].as_object().unwrap().keys();
    params["inputResponses"] = keys.map(|key| (key, answer.clone())).collect();
    if let Some(state) = asked.result().get("requestState") {
        params["requestState"] = state.clone();
    }
    params
}

/// Asserts that a call failed, in either form, and gives the reason.
#[track_caller]
pub(crate) fn reason(reply: &Message) -> String {
    match reply.get("error") {
        Some(error) => {
            assert_ne!(reply.code(), 0, "HTTP failed without a JSON-RPC reply: {reply:?}");
            error["message"].as_str().unwrap().to_owned()
        }
        None => reply.failure(),
    }
}

#[track_caller]
pub(crate) fn assert_contains(text: impl ToString, part: &str) {
    let text = text.to_string();
    assert!(text.contains(part), "expected {part:?} in {text:.3000}");
}

#[track_caller]
pub(crate) fn assert_lacks(text: impl ToString, part: &str) {
    let text = text.to_string();
    assert!(!text.contains(part), "did not expect {part:?} in {text:.3000}");
}

/// The whole text of some messages, for searching.
pub(crate) fn transcript(messages: &[Message]) -> String {
    messages.iter().map(Message::raw).collect::<Vec<_>>().join("\n")
}
