//! Runs, against a scripted model and recording servers.

mod agent;
mod approvals;
mod external;
mod lifecycle;
mod meta;
mod questions;

use toolyard_testkit::{
    Http, HttpResponse, HttpStream, Mock, Model, Transport, Value, Yard, eventually, json,
};

use crate::support::{ANN, one_server, serve};

/// A gateway with the scripted model and one server, `up`, which has the tool `echo`.
struct Rig {
    yard: Yard,
    model: Model,
    mock: Mock,
}

/// A run, as the key that started it sees it.
struct Run<'a> {
    yard: &'a Yard,
    key: String,
    id: String,
    token: String,
}

impl Rig {
    async fn start() -> Rig {
        Rig::with(Mock::legacy(), Transport::Stdio, json!({}), json!({})).await
    }

    /// `server` adds to the entry of `up`, and `top` to the configuration.
    async fn with(mock: Mock, transport: Transport, server: Value, top: Value) -> Rig {
        let model = Model::start();
        mock.echo("echo");
        let mut config = one_server(mock.entry_with(transport, server));
        config["model"] = model.entry();
        config.as_object_mut().unwrap().extend(top.as_object().unwrap().clone());
        Rig { yard: serve(config).await, model, mock }
    }

    fn creation(&self, body: impl ToString) -> Http {
        self.yard.http("POST", "/v1/runs").key(ANN).json(body)
    }

    async fn run(&self, body: Value) -> Run<'_> {
        Run::start(&self.yard, ANN, body).await
    }

    /// What the model was told of each call, in its latest request.
    fn results(&self) -> Vec<String> {
        let latest = self.model.requests().pop().unwrap();
        let results =
            latest["messages"].as_array().unwrap().iter().filter(|message| message["role"] == "tool");
        results.map(|message| message["content"].as_str().unwrap().to_owned()).collect()
    }

    fn metas(&self) -> Vec<Value> {
        self.mock.requests("tools/call").iter().map(|call| call.params()["_meta"].clone()).collect()
    }
}

impl<'a> Run<'a> {
    async fn start(yard: &'a Yard, key: &str, body: Value) -> Run<'a> {
        let status = if body["driver"] == "external" { 201 } else { 202 };
        Run::of(
            yard,
            key,
            &yard.http("POST", "/v1/runs").key(key).json(body).send().await.expect(status).json(),
        )
    }

    fn of(yard: &'a Yard, key: &str, reply: &Value) -> Run<'a> {
        let text = |name: &str| reply[name].as_str().unwrap_or_default().to_owned();
        Run { yard, key: key.to_owned(), id: text("run_id"), token: text("token") }
    }

    fn http(&self, verb: &str, rest: &str) -> Http {
        self.yard.http(verb, &format!("/v1/runs/{}{rest}", self.id)).key(&self.key)
    }

    async fn post(&self, rest: &str, body: Value) -> HttpResponse {
        self.http("POST", rest).json(body).send().await
    }

    async fn object(&self) -> Value {
        self.http("GET", "").send().await.expect(200).json()
    }

    async fn reaches(&self, status: &str) -> Value {
        eventually(status, async || Some(self.object().await).filter(|run| run["status"] == status)).await
    }

    /// All of them, once the run has ended.
    async fn events(&self) -> Vec<Value> {
        let mut stream = self.http("GET", "/events").open().await;
        let mut events = Vec::new();
        while let Some(event) = next_event(&mut stream).await {
            events.push(event);
        }
        events
    }

    async fn completes(&self) -> Vec<Value> {
        let events = self.events().await;
        assert_eq!(events.last().unwrap()["event"], "run.completed", "{events:#?}");
        events
    }
}

async fn next_event(stream: &mut HttpStream) -> Option<Value> {
    Some(serde_json::from_slice(&stream.event().await?.data).unwrap())
}

fn names(events: &[Value]) -> Vec<&str> {
    events.iter().map(|event| event["event"].as_str().unwrap()).collect()
}

/// A request whose model plays these turns.
fn playing(turns: Value) -> Value {
    json!({"input": Model::script(turns)})
}

fn calling(tool: &str) -> Value {
    playing(json!([[[tool, {}]]]))
}

fn with(mut body: Value, field: &str, value: Value) -> Value {
    body[field] = value;
    body
}

/// A task for `delegate_task`.
fn task(turns: Value) -> Value {
    json!({"goal": Model::script(turns)})
}

#[track_caller]
fn refusal(response: HttpResponse, status: u16) -> Value {
    response.expect(status).json()["error"].clone()
}
