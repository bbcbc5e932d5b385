//! Carries a client's messages through its door.

use std::process::Stdio;
use std::sync::Arc;

use parking_lot::Mutex;
use serde_json::{Value, json};
use tokio::io::{AsyncBufReadExt, AsyncWriteExt, BufReader};
use tokio::process::{Child, ChildStdin, ChildStdout};
use tokio::sync::mpsc;
use tokio::task::{AbortHandle, JoinSet};
use toolyard_wire::{Era, Revision};

use super::{Dial, Door};
use crate::message::Message;
use crate::wait::{History, within};
use crate::web::{Http, HttpStream, messages_in};
use crate::{routing, shape};

pub(super) struct Link {
    pub(super) dial: Dial,
    pub(super) inbox: History<Message>,
    pub(super) session: Mutex<Option<String>>,
    post_url: String,
    input: Mutex<Option<mpsc::UnboundedSender<String>>>,
    child: Mutex<Option<Child>>,
}

impl Link {
    pub(super) async fn open(mut dial: Dial, tasks: &mut JoinSet<()>) -> Arc<Link> {
        let command = dial.command.take();
        let mut link = Link {
            post_url: dial.url.clone(),
            dial,
            inbox: History::default(),
            session: Mutex::default(),
            input: Mutex::default(),
            child: Mutex::default(),
        };
        match link.dial.door {
            Door::Http(_) => Arc::new(link),
            Door::Sse(_) => {
                let request = link.decorate(Http::get(&link.dial.url).header("accept", "text/event-stream"));
                let mut stream = request.open().await;
                assert_eq!(stream.head.status, 200, "the event stream is refused");
                let event = stream.event().await.expect("the stream names its endpoint");
                assert_eq!(event.name.as_deref(), Some("endpoint"));
                link.post_url = resolve(&link.dial.url, &String::from_utf8_lossy(&event.data));
                let link = Arc::new(link);
                tasks.spawn(link.clone().read_events(stream));
                link
            }
            Door::Stdio(_) => {
                let mut command =
                    tokio::process::Command::from(command.expect("a stdio client has a command"));
                command.stdin(Stdio::piped()).stdout(Stdio::piped()).kill_on_drop(true);
                let mut child = command.spawn().expect("the child starts");
                let (input, lines) = mpsc::unbounded_channel();
                tasks.spawn(write_lines(lines, child.stdin.take().expect("input is piped")));
                let output = child.stdout.take().expect("output is piped");
                let link = Arc::new(Link { input: Some(input).into(), child: Some(child).into(), ..link });
                tasks.spawn(link.clone().read_lines(output));
                link
            }
        }
    }

    pub(super) fn decorate(&self, mut request: Http) -> Http {
        if let Some(session) = self.session.lock().as_ref() {
            request = request.header("mcp-session-id", session);
        }
        if let Door::Http(revision) = self.dial.door
            && revision >= Revision::V2025_06_18
        {
            request = request.header("mcp-protocol-version", revision.as_str());
        }
        self.dial.headers.iter().fold(request, |request, (name, value)| request.header(name, value))
    }

    pub(super) fn post(&self, message: &Message) -> Http {
        let request = self.decorate(Http::post(&self.post_url, message.raw()));
        match self.dial.door.era() {
            Era::Legacy if message.method() == "initialize" => request.without("mcp-protocol-version"),
            Era::Legacy => request,
            Era::Modern => routing::standard(message)
                .iter()
                .fold(request, |request, (name, value)| request.header(name, routing::encode(value))),
        }
    }

    pub(super) async fn send(&self, message: &Message) {
        if !self.write_line(message) {
            self.post(message).send().await.expect(202);
        }
    }

    pub(super) fn begin(self: &Arc<Self>, request: Message, tasks: &mut JoinSet<()>) -> Pending {
        while tasks.try_join_next().is_some() {}
        let exchange =
            (!self.write_line(&request)).then(|| tasks.spawn(self.clone().exchange(request.clone())));
        Pending { link: self.clone(), request, exchange }
    }

    fn write_line(&self, message: &Message) -> bool {
        self.input.lock().as_ref().map(|input| input.send(format!("{}\n", message.raw()))).is_some()
    }

    /// A failure of HTTP itself is turned into an error with code 0, so that nobody waits for a reply in vain.
    async fn exchange(self: Arc<Self>, request: Message) {
        let failure = match self.post(&request).try_open().await {
            Err(error) => error.to_string(),
            Ok(stream) => {
                if let Some(session) = stream.head.header("mcp-session-id") {
                    *self.session.lock() = Some(session.into());
                }
                if stream.head.is_event_stream() {
                    self.clone().read_events(stream).await;
                    "the stream ended without a reply".into()
                } else {
                    let response = stream.rest().await;
                    match &response {
                        Ok(accepted) if accepted.status == 202 => return,
                        Ok(response) => {
                            response.messages().into_iter().for_each(|message| self.take(message))
                        }
                        Err(_) => {}
                    }
                    format!("{response:?}")
                }
            }
        };
        if self.inbox.matching(|message| answers(message, &request)).is_empty() {
            let error =
                json!({"jsonrpc": "2.0", "id": request.id(), "error": {"code": 0, "message": failure}});
            self.inbox.push(Message::new(error.to_string()));
        }
    }

    pub(super) async fn read_events(self: Arc<Self>, mut stream: HttpStream) {
        while let Some(event) = stream.next_event().await {
            messages_in(&event).into_iter().for_each(|message| self.take(message));
        }
    }

    async fn read_lines(self: Arc<Self>, output: ChildStdout) {
        let mut lines = BufReader::new(output).lines();
        while let Ok(Some(line)) = lines.next_line().await {
            Message::new(line).split().into_iter().for_each(|message| self.take(message));
        }
    }

    fn take(self: &Arc<Self>, message: Message) {
        let result = match (message.is_request(), message.method(), &self.dial.answerer) {
            (true, "ping", _) => Some(json!({})),
            (true, method, Some(answerer)) => Some(answerer(method, message.params())),
            _ => None,
        };
        if let Some(result) = result {
            let answer = json!({"jsonrpc": "2.0", "id": message.id(), "result": result});
            let link = self.clone();
            tokio::spawn(async move { link.send(&Message::new(answer.to_string())).await });
        }
        self.inbox.push(message);
    }

    pub(super) async fn end_child(&self) -> Option<i32> {
        self.input.lock().take();
        let mut child = self.child.lock().take()?;
        within("the child's exit", child.wait()).await.expect("the child is ours").code()
    }
}

async fn write_lines(mut lines: mpsc::UnboundedReceiver<String>, mut input: ChildStdin) {
    while let Some(line) = lines.recv().await {
        let _ = input.write_all(line.as_bytes()).await;
    }
}

fn resolve(base: &str, reference: &str) -> String {
    if reference.starts_with("http") {
        reference.into()
    } else if reference.starts_with('/') {
        base.splitn(4, '/').take(3).collect::<Vec<_>>().join("/") + reference
    } else {
        format!("{}/{reference}", base.rsplit_once('/').map_or(base, |(folder, _)| folder))
    }
}

fn answers(message: &Message, request: &Message) -> bool {
    message.is_response() && message.id() == request.id()
}

/// A request that has been sent. Dropping it changes nothing.
pub struct Pending {
    link: Arc<Link>,
    request: Message,
    exchange: Option<AbortHandle>,
}

impl Pending {
    pub fn id(&self) -> &Value {
        self.request.id()
    }

    /// The response. Where HTTP failed without giving one, it is an error with code 0 that says how.
    pub async fn reply(&self) -> Message {
        let what = format!("replies to {:?}", self.request);
        let reply =
            self.link.inbox.at_least(1, &what, |message| answers(message, &self.request)).await.remove(0);
        let era = self.link.dial.door.era();
        let checked =
            shape::envelope(&reply).and_then(|()| shape::response(self.request.method(), era, &reply));
        checked.unwrap_or_else(|rule| panic!("a strict client refuses: {rule}: {reply:?}"));
        reply
    }

    /// Closes the HTTP connection that waits for the reply.
    pub fn disconnect(&self) {
        self.exchange.as_ref().expect("only HTTP can disconnect from one request").abort();
    }

    /// Cancels in this door's way.
    pub async fn cancel(&self) {
        if self.link.dial.door == Door::MODERN {
            return self.disconnect();
        }
        let params = json!({"requestId": self.id(), "reason": "the test lost interest"});
        let notice = json!({"jsonrpc": "2.0", "method": "notifications/cancelled", "params": params});
        self.link.send(&Message::new(notice.to_string())).await;
    }
}
