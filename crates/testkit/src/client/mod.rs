//! An MCP client that hides nothing.

mod link;

use std::process::Command;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use parking_lot::Mutex;
use serde_json::{Value, json};
use tokio::task::JoinSet;
use toolyard_wire::{Era, Revision};

use self::link::Link;
pub use self::link::Pending;
use crate::message::{Message, meta};
use crate::mock::List;
use crate::shape;
use crate::web::Http;

/// A transport and a revision.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Door {
    Http(Revision),
    /// The old HTTP+SSE transport.
    Sse(Revision),
    Stdio(Revision),
}

impl Door {
    pub const LEGACY: Door = Door::Http(Revision::NEWEST_LEGACY);
    pub const MODERN: Door = Door::Http(Revision::NEWEST);
    pub const SSE: Door = Door::Sse(Revision::NEWEST_LEGACY);
    /// The doors of a listening gateway, each at its newest revision.
    pub const NETWORK: [Door; 3] = [Door::LEGACY, Door::MODERN, Door::SSE];

    /// Streamable HTTP, at the era's newest revision.
    pub fn of(era: Era) -> Door {
        if era == Era::Modern { Door::MODERN } else { Door::LEGACY }
    }

    pub fn revision(self) -> Revision {
        let (Door::Http(revision) | Door::Sse(revision) | Door::Stdio(revision)) = self;
        revision
    }

    pub fn era(self) -> Era {
        self.revision().era()
    }
}

type Answerer = Box<dyn Fn(&str, &Value) -> Value + Send + Sync>;

/// A client that has not connected yet.
#[must_use]
pub struct Dial {
    door: Door,
    url: String,
    command: Option<Command>,
    headers: Vec<(String, String)>,
    capabilities: Value,
    answerer: Option<Answerer>,
}

impl Dial {
    pub fn key(self, key: &str) -> Dial {
        self.header("authorization", &format!("Bearer {key}"))
    }

    /// A header for every request, replacing any of that name.
    pub fn header(mut self, name: &str, value: &str) -> Dial {
        self.headers.push((name.into(), value.into()));
        self
    }

    pub fn capabilities(self, capabilities: Value) -> Dial {
        Dial { capabilities, ..self }
    }

    /// Answers every question from its method and params, in either era. Without this, the test answers.
    pub fn answering(self, answerer: impl Fn(&str, &Value) -> Value + Send + Sync + 'static) -> Dial {
        Dial { answerer: Some(Box::new(answerer)), ..self }
    }

    /// Opens the transport and sends nothing.
    pub async fn open(self) -> Client {
        let mut tasks = JoinSet::new();
        let link = Link::open(self, &mut tasks).await;
        Client {
            link,
            tasks: Mutex::new(tasks),
            next_id: AtomicU64::new(1),
            log_level: Mutex::default(),
            greeting: Value::Null,
        }
    }

    /// Opens the transport, then shakes hands or discovers.
    pub async fn connect(self) -> Client {
        let mut client = self.open().await;
        let door = client.door();
        if door.era() == Era::Modern {
            client.greeting = client.request("server/discover", json!({})).await.result().clone();
            return client;
        }
        let params = json!({
            "protocolVersion": door.revision().as_str(),
            "capabilities": client.link.dial.capabilities,
            "clientInfo": client_info(),
        });
        client.greeting = client.request("initialize", params).await.result().clone();
        client.notify("notifications/initialized", json!({})).await;
        client
    }
}

/// Fails the test on any reply that a strict SDK would reject. Dropping it closes its sockets or kills its child,
/// and ends no session.
pub struct Client {
    link: Arc<Link>,
    tasks: Mutex<JoinSet<()>>,
    next_id: AtomicU64,
    log_level: Mutex<Option<String>>,
    greeting: Value,
}

impl Client {
    pub fn to(url: impl Into<String>, door: Door) -> Dial {
        Dial {
            door,
            url: url.into(),
            command: None,
            headers: Vec::new(),
            capabilities: json!({}),
            answerer: None,
        }
    }

    /// A client of the child that `command` starts.
    pub fn of_child(command: Command, revision: Revision) -> Dial {
        Dial { command: Some(command), ..Client::to("", Door::Stdio(revision)) }
    }

    pub fn door(&self) -> Door {
        self.link.dial.door
    }

    /// The result of `initialize` or `server/discover`.
    pub fn greeting(&self) -> &Value {
        &self.greeting
    }

    pub fn session_id(&self) -> Option<String> {
        self.link.session.lock().clone()
    }

    /// A request with the next id and, in the modern era, the `_meta` that it needs.
    pub fn envelope(&self, method: &str, mut params: Value) -> Value {
        if self.door().era() == Era::Modern {
            let hop = &mut params["_meta"];
            hop[meta::VERSION] = self.door().revision().as_str().into();
            hop[meta::CAPABILITIES] = self.link.dial.capabilities.clone();
            hop[meta::CLIENT_INFO] = client_info();
            if let Some(level) = self.log_level.lock().clone() {
                hop[meta::LOG_LEVEL] = level.into();
            }
        }
        let id = self.next_id.fetch_add(1, Ordering::Relaxed);
        json!({"jsonrpc": "2.0", "id": id, "method": method, "params": params})
    }

    /// The POST that would carry `body`, for a test to alter and send itself.
    pub fn post(&self, body: impl ToString) -> Http {
        self.link.post(&Message::new(body.to_string()))
    }

    /// A request to the endpoint with this client's key and session, and no body.
    pub fn http(&self, verb: &str) -> Http {
        self.link.decorate(Http::new(verb, &self.link.dial.url))
    }

    /// Sends the exact text of a request, without waiting for its reply.
    pub fn begin_raw(&self, request: impl ToString) -> Pending {
        self.link.begin(Message::new(request.to_string()), &mut self.tasks.lock())
    }

    pub fn begin(&self, method: &str, params: Value) -> Pending {
        self.begin_raw(self.envelope(method, params))
    }

    pub fn begin_call(&self, tool: &str, arguments: Value) -> Pending {
        self.begin("tools/call", json!({"name": tool, "arguments": arguments}))
    }

    /// The final reply: given [`Dial::answering`], `input_required` is answered and retried.
    pub async fn request(&self, method: &str, mut params: Value) -> Message {
        loop {
            let reply = self.begin(method, params.clone()).reply().await;
            let asks = reply["result"]["resultType"] == "input_required";
            let Some(answerer) = self.link.dial.answerer.as_ref().filter(|_| asks) else { return reply };
            let questions = reply.result()["inputRequests"].as_object().into_iter().flatten();
            params["inputResponses"] = questions
                .map(|(key, asked)| {
                    (key, answerer(asked["method"].as_str().unwrap_or_default(), &asked["params"]))
                })
                .collect();
            if let Some(state) = reply.result().get("requestState") {
                params["requestState"] = state.clone();
            }
        }
    }

    pub async fn call(&self, tool: &str, arguments: Value) -> Message {
        self.request("tools/call", json!({"name": tool, "arguments": arguments})).await
    }

    /// Calls with `arguments` byte for byte.
    pub async fn call_raw(&self, tool: &str, arguments: &str) -> Message {
        let request = self.envelope("tools/call", json!({"name": tool, "arguments": "ARGUMENTS"}));
        self.begin_raw(request.to_string().replacen(r#""ARGUMENTS""#, arguments, 1)).reply().await
    }

    /// The items of every page.
    pub async fn list(&self, list: List) -> Vec<Value> {
        let (mut items, mut params) = (Vec::new(), json!({}));
        loop {
            let page = self.request(list.method(), params).await;
            items.extend(page.result()[list.member()].as_array().expect("a listing holds an array").clone());
            match page.result().get("nextCursor") {
                Some(cursor) => params = json!({"cursor": cursor}),
                None => return items,
            }
        }
    }

    /// The names or URIs of every page, sorted.
    pub async fn names(&self, list: List) -> Vec<String> {
        let name = |item: &Value| item[list.key()].as_str().expect("an item has a name").to_owned();
        let mut names: Vec<String> = self.list(list).await.iter().map(name).collect();
        names.sort();
        names
    }

    pub async fn tool_names(&self) -> Vec<String> {
        self.names(List::Tools).await
    }

    pub async fn notify(&self, method: &str, params: Value) {
        self.send(json!({"jsonrpc": "2.0", "method": method, "params": params})).await;
    }

    /// Answers a legacy question.
    pub async fn answer(&self, question: &Message, result: Value) {
        self.send(json!({"jsonrpc": "2.0", "id": question.id(), "result": result})).await;
    }

    /// Sends text that expects no reply of its own. Over HTTP it must be accepted with 202.
    pub async fn send(&self, message: impl ToString) {
        self.link.send(&Message::new(message.to_string())).await;
    }

    /// Asks for logs from now on, in this era's way.
    pub async fn set_log_level(&self, level: &str) {
        *self.log_level.lock() = Some(level.into());
        if self.door().era() == Era::Legacy {
            self.request("logging/setLevel", json!({"level": level})).await.result();
        }
    }

    /// Starts hearing of list changes and of updates to `uris`, in this era's way. A modern client gets its
    /// listen request back.
    pub async fn watch(&self, uris: &[&str]) -> Option<Pending> {
        if self.door().era() == Era::Modern {
            let filter = json!({
                "toolsListChanged": true,
                "promptsListChanged": true,
                "resourcesListChanged": true,
                "resourceSubscriptions": uris,
            });
            return Some(self.listen(filter).await);
        }
        if let Door::Http(_) = self.door() {
            let stream = self.http("GET").header("accept", "text/event-stream").open().await;
            assert_eq!(stream.head.status, 200, "the GET stream is refused");
            self.tasks.lock().spawn(self.link.clone().read_events(stream));
        }
        for uri in uris {
            self.request("resources/subscribe", json!({"uri": uri})).await.result();
        }
        None
    }

    /// Sends `subscriptions/listen`, and waits for its acknowledgement.
    pub async fn listen(&self, filter: Value) -> Pending {
        let listen = self.begin("subscriptions/listen", json!({"notifications": filter}));
        let own = |message: &Message| message.meta(meta::SUBSCRIPTION) == listen.id();
        let first = self.link.inbox.at_least(1, "acknowledgements", own).await.remove(0);
        assert_eq!(first.method(), "notifications/subscriptions/acknowledged");
        listen
    }

    /// Everything that has arrived on any stream, in order.
    pub fn received(&self) -> Vec<Message> {
        self.link.inbox.matching(|_| true)
    }

    /// The notifications or questions of one method so far.
    pub fn heard(&self, method: &str) -> Vec<Message> {
        self.link.inbox.matching(|message| message.method() == method)
    }

    /// As [`Client::heard`], once there are at least `count`.
    pub async fn wait_for(&self, count: usize, method: &str) -> Vec<Message> {
        self.wait_for_matching(count, method, |message| message.method() == method).await
    }

    /// Every message that is `wanted`, once there are at least `count`.
    pub async fn wait_for_matching(
        &self,
        count: usize,
        what: &str,
        wanted: impl Fn(&Message) -> bool,
    ) -> Vec<Message> {
        let messages = self.link.inbox.at_least(count, what, wanted).await;
        for message in &messages {
            let checked = shape::envelope(message).and_then(|()| shape::params(message));
            checked.unwrap_or_else(|rule| panic!("a strict client refuses: {rule}: {message:?}"));
        }
        messages
    }

    /// Ends the session with DELETE, or closes the child's input and gives its exit code.
    pub async fn close(self) -> Option<i32> {
        if self.session_id().is_some() {
            let response = self.http("DELETE").send().await;
            assert!((200..300).contains(&response.status), "DELETE is refused: {response:?}");
        }
        self.link.end_child().await
    }
}

fn client_info() -> Value {
    json!({"name": "testkit", "version": "1.0.0"})
}
