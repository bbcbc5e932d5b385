//! A scriptable MCP server inside the test's process.

mod admit;
mod call;
mod http;
mod methods;
mod peer;
mod script;
mod stdio;

use std::net::{Ipv4Addr, SocketAddr};
use std::ops::Deref;
use std::sync::Arc;

use ::http::HeaderMap;
use parking_lot::Mutex;
use serde_json::{Value, json};
use tokio::net::{TcpListener, TcpSocket};
use tokio::task::JoinHandle;
use toolyard_wire::{Era, Revision};

pub use self::call::{Call, Reply, text_result};
pub use self::http::{Ending, HttpReply};
pub use self::peer::{Peer, Process};
pub use self::script::List;
use crate::message::Message;
use crate::wait::{History, eventually};

/// One server, reachable over every [`Transport`] at once.
///
/// It starts with no tools. It refuses what a strict SDK refuses, and dropping the last clone fails the test if
/// that happened: see [`Mock::take_violations`].
#[derive(Clone)]
pub struct Mock {
    server: Arc<Server>,
    sockets: Arc<Sockets>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Transport {
    /// Streamable HTTP, at `/mcp`.
    Http,
    /// The old HTTP+SSE, at `/sse`.
    Sse,
    Stdio,
}

/// How a mock behaves. Any of it can be changed later with [`Mock::set`].
#[derive(Clone, Debug)]
pub struct Options {
    /// The newest legacy revision spoken, if any.
    pub legacy: Option<Revision>,
    pub modern: bool,
    /// Issues an `Mcp-Session-Id` to legacy HTTP clients.
    pub sessions: bool,
    /// Answers with an event stream even when there is nothing but the reply to send.
    pub always_stream: bool,
    /// Offers the legacy GET stream.
    pub get_stream: bool,
    /// What the old SSE transport announces, before `?session=`.
    pub sse_endpoint: String,
    pub capabilities: Value,
    pub instructions: Option<String>,
    pub page_size: usize,
    pub ttl_ms: u64,
    pub cache_scope: &'static str,
    /// Written to standard output as each process starts.
    pub banner: String,
    /// A process keeps running after its input closes.
    pub lingers: bool,
}

impl Default for Options {
    fn default() -> Options {
        Options {
            legacy: Some(Revision::NEWEST_LEGACY),
            modern: false,
            sessions: true,
            always_stream: false,
            get_stream: true,
            sse_endpoint: "/messages".into(),
            capabilities: json!({
                "tools": {"listChanged": true},
                "prompts": {"listChanged": true},
                "resources": {"listChanged": true, "subscribe": true},
                "logging": {},
                "completions": {},
            }),
            instructions: None,
            page_size: usize::MAX,
            ttl_ms: 60_000,
            cache_scope: "private",
            banner: String::new(),
            lingers: false,
        }
    }
}

/// One line on stdio, or one HTTP request. Dereferences to its message, which is empty for a GET or DELETE.
#[derive(Clone, Debug)]
pub struct Received {
    pub message: Message,
    pub transport: Transport,
    /// `POST`, `GET` and so on; empty on stdio.
    pub verb: String,
    /// With its query; empty on stdio.
    pub path: String,
    pub headers: HeaderMap,
    /// The [`Peer::id`] of the session, old SSE stream or process; 0 for HTTP outside any session.
    pub peer: usize,
    /// Counts the mock's HTTP connections from 1; 0 on stdio.
    pub connection: usize,
}

impl Received {
    pub fn header(&self, name: &str) -> Option<&str> {
        self.headers.get(name)?.to_str().ok()
    }
}

impl Deref for Received {
    type Target = Message;

    fn deref(&self) -> &Message {
        &self.message
    }
}

/// What every transport of one mock shares.
struct Server {
    options: Mutex<Options>,
    script: Mutex<script::Script>,
    /// Indexed by [`Peer::id`]. The first stands for all HTTP outside sessions.
    peers: Mutex<Vec<Peer>>,
    received: History<Received>,
    cancelled: History<Received>,
    violations: Mutex<Vec<String>>,
}

impl Server {
    fn options(&self) -> Options {
        self.options.lock().clone()
    }

    fn add_peer(&self, transport: Transport, process: Option<Process>) -> Peer {
        let mut peers = self.peers.lock();
        let peer = Peer::new(peers.len(), transport, process);
        peers.push(peer.clone());
        peer
    }

    fn live_peers(&self) -> Vec<Peer> {
        self.peers.lock().iter().filter(|peer| peer.is_open()).cloned().collect()
    }
}

struct Sockets {
    server: Arc<Server>,
    http: SocketAddr,
    http_state: Mutex<Option<HttpState>>,
    bridge_port: u16,
}

enum HttpState {
    Serving(JoinHandle<()>),
    /// Bound but not listening: connections are refused, and no other test can take the port.
    Stopped(TcpSocket),
}

impl Drop for Sockets {
    fn drop(&mut self) {
        let violations = self.server.violations.lock();
        assert!(
            violations.is_empty() || std::thread::panicking(),
            "a strict server refuses: {violations:#?}"
        );
    }
}

impl Mock {
    /// Must be called inside a Tokio runtime. The server runs until that runtime ends.
    pub fn start(options: Options) -> Mock {
        let server = Arc::new(Server {
            options: Mutex::new(options),
            script: Mutex::default(),
            peers: Mutex::new(vec![Peer::new(0, Transport::Http, None)]),
            received: History::default(),
            cancelled: History::default(),
            violations: Mutex::default(),
        });
        let open = || listen(bind((Ipv4Addr::LOCALHOST, 0).into()).expect("a free loopback port"));
        let address = |listener: &TcpListener| listener.local_addr().expect("a bound socket has an address");
        let (web, bridges) = (open(), open());
        let (http, bridge_port) = (address(&web), address(&bridges).port());
        tokio::spawn(stdio::serve(server.clone(), bridges));
        let http_state = Mutex::new(Some(HttpState::Serving(tokio::spawn(http::serve(server.clone(), web)))));
        Mock { server: server.clone(), sockets: Arc::new(Sockets { server, http, http_state, bridge_port }) }
    }

    /// Speaks every legacy revision, with HTTP sessions.
    pub fn legacy() -> Mock {
        Mock::start(Options::default())
    }

    pub fn modern() -> Mock {
        Mock::start(Options { legacy: None, modern: true, ..Options::default() })
    }

    pub fn both_eras() -> Mock {
        Mock::start(Options { modern: true, ..Options::default() })
    }

    pub fn of(era: Era) -> Mock {
        if era == Era::Modern { Mock::modern() } else { Mock::legacy() }
    }

    pub fn set(&self, change: impl FnOnce(&mut Options)) -> &Mock {
        change(&mut self.server.options.lock());
        self
    }

    /// `http://127.0.0.1:PORT`. Any path that ends in `/mcp`, `/mcp/`, `/sse` or `/messages` is served.
    pub fn origin(&self) -> String {
        format!("http://{}", self.sockets.http)
    }

    pub fn url(&self) -> String {
        format!("{}/mcp", self.origin())
    }

    pub fn sse_url(&self) -> String {
        format!("{}/sse", self.origin())
    }

    /// The program that reaches this mock over stdio, given [`Mock::args`].
    pub fn command(&self) -> &'static str {
        concat!(env!("OUT_DIR"), "/mock-bridge")
    }

    /// Further arguments are allowed, and show in [`Process::args`].
    pub fn args(&self) -> Vec<String> {
        vec![self.sockets.bridge_port.to_string()]
    }

    /// This mock's entry under `mcp_servers`.
    pub fn entry(&self, transport: Transport) -> Value {
        match transport {
            Transport::Http => json!({"url": self.url()}),
            Transport::Sse => json!({"url": self.sse_url(), "transport": "sse"}),
            Transport::Stdio => json!({"command": self.command(), "args": self.args()}),
        }
    }

    /// As [`Mock::entry`], with the members of `settings` added.
    pub fn entry_with(&self, transport: Transport, settings: Value) -> Value {
        let members =
            |object| if let Value::Object(members) = object { members } else { panic!("an object") };
        members(self.entry(transport)).into_iter().chain(members(settings)).collect()
    }

    /// Everything that has arrived, refused or not, in order.
    pub fn received(&self) -> Vec<Received> {
        self.server.received.matching(|_| true)
    }

    /// The requests or notifications of one method so far.
    pub fn requests(&self, method: &str) -> Vec<Received> {
        self.server.received.matching(|received| received.method() == method)
    }

    /// As [`Mock::requests`], once there are at least `count`.
    pub async fn wait_for(&self, count: usize, method: &str) -> Vec<Received> {
        self.server.received.at_least(count, method, |received| received.method() == method).await
    }

    /// The requests that were cancelled while they ran, in their era's way.
    pub fn cancelled(&self) -> Vec<Received> {
        self.server.cancelled.matching(|_| true)
    }

    /// As [`Mock::cancelled`] for one method, once there are at least `count`.
    pub async fn wait_for_cancelled(&self, count: usize, method: &str) -> Vec<Received> {
        let what = format!("cancelled {method}");
        self.server.cancelled.at_least(count, &what, |received| received.method() == method).await
    }

    /// Every session, old SSE stream and process that there has been, oldest first.
    pub fn peers(&self) -> Vec<Peer> {
        self.server.peers.lock()[1..].to_vec()
    }

    pub fn open_peers(&self) -> Vec<Peer> {
        self.peers().into_iter().filter(Peer::is_open).collect()
    }

    /// The protocol faults seen so far. A test that causes some on purpose takes them before it ends.
    pub fn take_violations(&self) -> Vec<String> {
        std::mem::take(&mut self.server.violations.lock())
    }

    /// Ends every HTTP session and old SSE stream. Their ids get 404 from now on.
    pub fn forget_sessions(&self) {
        self.peers().iter().filter(|peer| peer.transport() != Transport::Stdio).for_each(Peer::close);
    }

    /// Breaks every HTTP connection, forgets the sessions and refuses new connections. Processes go on.
    pub async fn stop(&self) {
        let state = self.sockets.http_state.lock().take();
        let Some(HttpState::Serving(task)) = state else { panic!("the mock is already stopped") };
        task.abort();
        let _ = task.await;
        self.forget_sessions();
        let socket = eventually("the mock's port", async || bind(self.sockets.http).ok()).await;
        *self.sockets.http_state.lock() = Some(HttpState::Stopped(socket));
    }

    /// Serves again on the same port after [`Mock::stop`].
    pub fn resume(&self) {
        let mut state = self.sockets.http_state.lock();
        let Some(HttpState::Stopped(socket)) = state.take() else { panic!("the mock is not stopped") };
        *state = Some(HttpState::Serving(tokio::spawn(http::serve(self.server.clone(), listen(socket)))));
    }
}

fn bind(address: SocketAddr) -> std::io::Result<TcpSocket> {
    let socket = TcpSocket::new_v4()?;
    socket.set_reuseaddr(true)?;
    socket.bind(address)?;
    Ok(socket)
}

fn listen(socket: TcpSocket) -> TcpListener {
    socket.listen(1024).expect("a bound socket can listen")
}
