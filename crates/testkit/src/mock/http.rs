//! A mock's two HTTP transports.

use std::io;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::time::Duration;

use bytes::Bytes;
use futures_util::{StreamExt, stream};
use http::{Request, Response};
use http_body_util::combinators::UnsyncBoxBody;
use http_body_util::{BodyExt, Full, StreamBody};
use hyper::body::{Frame, Incoming};
use hyper::service::service_fn;
use hyper_util::rt::TokioIo;
use serde_json::json;
use tokio::net::TcpListener;
use tokio::sync::mpsc;
use tokio::task::JoinSet;
use toolyard_wire::sse;

use super::peer::{Out, Source};
use super::{Peer, Received, Server, Transport};
use crate::message::{Message, meta};

type Body = UnsyncBoxBody<Bytes, io::Error>;

/// Lets one write reach the network before the next, or before the connection breaks.
const WRITE_GAP: Duration = Duration::from_millis(2);

/// A response written by hand, for [`Mock::intercept`](super::Mock::intercept).
#[derive(Clone, Debug)]
#[must_use]
pub struct HttpReply {
    status: u16,
    headers: Vec<(String, String)>,
    chunks: Vec<Bytes>,
    ending: Ending,
}

/// What follows the last chunk. With no chunks, `Break` and `Hang` come before the status line.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Ending {
    Clean,
    Break,
    Hang,
}

impl HttpReply {
    pub fn status(status: u16) -> HttpReply {
        HttpReply { status, headers: Vec::new(), chunks: Vec::new(), ending: Ending::Clean }
    }

    pub fn json(status: u16, body: impl ToString) -> HttpReply {
        HttpReply::status(status).header("content-type", "application/json").chunk(body.to_string())
    }

    /// The head of an event stream.
    pub fn events() -> HttpReply {
        HttpReply::status(200).header("content-type", "text/event-stream")
    }

    pub fn header(mut self, name: &str, value: impl Into<String>) -> HttpReply {
        self.headers.push((name.into(), value.into()));
        self
    }

    /// Adds to the body. Each chunk is a network write of its own.
    pub fn chunk(mut self, bytes: impl Into<Bytes>) -> HttpReply {
        self.chunks.push(bytes.into());
        self
    }

    pub fn ending(self, ending: Ending) -> HttpReply {
        HttpReply { ending, ..self }
    }

    fn with_body(&self, body: Body) -> io::Result<Response<Body>> {
        let head = Response::builder().status(self.status);
        let head = self.headers.iter().fold(head, |head, (name, value)| head.header(name, value));
        head.body(body).map_err(io::Error::other)
    }

    async fn send(self) -> io::Result<Response<Body>> {
        if self.chunks.is_empty() {
            self.ending.reach().await?;
        }
        if self.chunks.len() <= 1 && self.ending == Ending::Clean {
            let whole = Full::new(self.chunks.first().cloned().unwrap_or_default());
            return self.with_body(whole.map_err(|never| match never {}).boxed_unsync());
        }
        let ending = self.ending;
        let steps = stream::iter(self.chunks.clone().into_iter().map(Some).chain([None]));
        let frames = steps.then(move |chunk| async move {
            tokio::time::sleep(WRITE_GAP).await;
            match chunk {
                Some(chunk) => Ok(Frame::data(chunk)),
                None => ending.reach().await.map(|()| Frame::data(Bytes::new())),
            }
        });
        self.with_body(StreamBody::new(frames).boxed_unsync())
    }
}

impl Ending {
    async fn reach(self) -> io::Result<()> {
        match self {
            Ending::Clean => Ok(()),
            Ending::Break => Err(io::ErrorKind::ConnectionAborted.into()),
            Ending::Hang => std::future::pending().await,
        }
    }
}

/// Aborting this task breaks every connection.
pub(super) async fn serve(server: Arc<Server>, listener: TcpListener) {
    let mut connections = JoinSet::new();
    for number in 1.. {
        let Ok((socket, _)) = listener.accept().await else { return };
        let _ = socket.set_nodelay(true);
        let server = server.clone();
        let service = service_fn(move |request| respond(server.clone(), number, request));
        connections.spawn(
            hyper::server::conn::http1::Builder::new().serve_connection(TokioIo::new(socket), service),
        );
        while connections.try_join_next().is_some() {}
    }
}

async fn respond(
    server: Arc<Server>,
    connection: usize,
    request: Request<Incoming>,
) -> io::Result<Response<Body>> {
    let (head, body) = request.into_parts();
    let body = body.collect().await.map_err(io::Error::other)?.to_bytes();
    let place = head.uri.path().trim_end_matches('/').rsplit('/').next().unwrap_or_default();
    let mut received = Received {
        message: Message::new(String::from_utf8_lossy(&body)),
        transport: if matches!(place, "sse" | "messages") { Transport::Sse } else { Transport::Http },
        verb: head.method.to_string(),
        path: head.uri.to_string(),
        headers: head.headers,
        peer: 0,
        connection,
    };
    let named =
        received.header("mcp-session-id").or_else(|| received.path.split_once("?session=").map(|it| it.1));
    let index = named.map_or(Some(0), |name| name.strip_prefix("session-")?.parse().ok());
    let peer = index.and_then(|index: usize| server.peers.lock().get(index).cloned());
    received.peer = peer.as_ref().map_or(0, Peer::id);
    server.received.push(received.clone());

    let intercepted = server.script.lock().interceptor.as_mut().and_then(|intercept| intercept(&received));
    if let Some(reply) = intercepted {
        return reply.send().await;
    }
    let Some(peer) = peer.filter(Peer::is_open) else { return error(404, "Session not found").send().await };
    let reply = match (received.verb.as_str(), place) {
        ("POST", "mcp") => return post(&server, peer, received).await,
        ("GET", "mcp") => return get(&server, peer, &received).await,
        ("GET", "sse") => return open_old_stream(&server),
        ("DELETE", "mcp") if peer.id() != 0 => {
            peer.close();
            HttpReply::status(200)
        }
        ("POST", "messages") => {
            let outlet = peer.state().outlet.clone().filter(|_| peer.transport() == Transport::Sse);
            outlet.map_or(error(404, "Session not found"), |outlet| {
                server.dispatch(&peer, received, &outlet);
                HttpReply::status(202).chunk("Accepted")
            })
        }
        (_, "mcp" | "sse" | "messages") => HttpReply::status(405),
        _ => HttpReply::status(404),
    };
    reply.send().await
}

fn error(status: u16, message: &str) -> HttpReply {
    HttpReply::json(
        status,
        json!({"jsonrpc": "2.0", "id": null, "error": {"code": -32600, "message": message}}),
    )
}

fn lists(received: &Received, header: &str, kind: &str) -> bool {
    received.header(header).is_some_and(|value| value.contains(kind))
}

async fn post(server: &Arc<Server>, mut peer: Peer, mut received: Received) -> io::Result<Response<Body>> {
    let options = server.options();
    for (header, kind, status) in [
        ("accept", "application/json", 406),
        ("accept", "text/event-stream", 406),
        ("content-type", "application/json", 415),
    ] {
        if !lists(&received, header, kind) {
            let rule = format!("{header} names {kind}");
            server.violation(&received, -32600, &rule);
            return error(status, &rule).send().await;
        }
    }
    let legacy = received.meta(meta::VERSION).is_null() && options.legacy.is_some();
    let opens_session = legacy && options.sessions && received.method() == "initialize" && peer.id() == 0;
    if opens_session {
        peer = server.add_peer(Transport::Http, None);
        received.peer = peer.id();
    }
    let is_request = received.is_request();
    let (sink, mut source) = mpsc::unbounded_channel();
    server.dispatch(&peer, received, &sink);
    drop(sink);

    let session = opens_session.then(|| ("mcp-session-id".to_owned(), format!("session-{}", peer.id())));
    let mut reply = HttpReply::events();
    match source.recv().await {
        None if !is_request => reply = HttpReply::status(202),
        Some(Out::Crash(_)) => reply = reply.ending(Ending::Break),
        Some(Out::Last(text, status)) if status != 200 || !options.always_stream => {
            reply = HttpReply::json(status, text);
            reply.headers.extend(session);
        }
        first => {
            reply.headers.extend(session);
            return reply
                .with_body(Events { first, source: Some(source), peer, standing: false }.into_body());
        }
    }
    reply.send().await
}

async fn get(server: &Server, peer: Peer, received: &Received) -> io::Result<Response<Body>> {
    let options = server.options();
    let resumed = received.header("last-event-id").and_then(|id| peer.state().interrupted.remove(id));
    let standing = resumed.is_none();
    if standing && (options.legacy.is_none() || !options.get_stream) {
        return HttpReply::status(405).send().await;
    } else if !lists(received, "accept", "text/event-stream") {
        return error(406, "Not Acceptable: the client must accept text/event-stream").send().await;
    } else if options.sessions && peer.id() == 0 {
        return error(400, "Bad Request: Missing session ID").send().await;
    }
    let source = resumed.unwrap_or_else(|| {
        let (sink, source) = mpsc::unbounded_channel();
        peer.state().outlet = Some(sink);
        source
    });
    HttpReply::events().with_body(Events { first: None, source: Some(source), peer, standing }.into_body())
}

fn open_old_stream(server: &Server) -> io::Result<Response<Body>> {
    let peer = server.add_peer(Transport::Sse, None);
    let (sink, source) = mpsc::unbounded_channel();
    peer.state().outlet = Some(sink);
    let endpoint = format!("{}?session=session-{}", server.options().sse_endpoint, peer.id());
    let first = Some(Out::Raw(sse::encode("endpoint", None, endpoint.as_bytes())));
    HttpReply::events().with_body(Events { first, source: Some(source), peer, standing: true }.into_body())
}

/// An event stream being written.
struct Events {
    first: Option<Out>,
    source: Option<Source>,
    peer: Peer,
    /// Whether it outlasts a response.
    standing: bool,
}

impl Events {
    fn into_body(self) -> Body {
        let frames = stream::unfold(self, |mut events| async move {
            events.next().await.map(|chunk| (chunk.map(Frame::data), events))
        });
        StreamBody::new(frames).boxed_unsync()
    }

    async fn next(&mut self) -> Option<io::Result<Bytes>> {
        static INTERRUPTIONS: AtomicUsize = AtomicUsize::new(0);
        loop {
            let out = match self.first.take() {
                Some(out) => out,
                None => tokio::select! {
                    biased;
                    out = self.source.as_mut()?.recv() => out?,
                    () = self.peer.closed() => return None,
                },
            };
            if matches!(out, Out::Last(..)) && !self.standing {
                self.source = None;
            }
            match out {
                Out::Message(text) | Out::Last(text, _) => {
                    return Some(Ok(sse::encode("message", None, text.as_bytes())));
                }
                Out::Raw(bytes) => return Some(Ok(bytes)),
                Out::Crash(_) => {
                    tokio::time::sleep(WRITE_GAP).await;
                    return Some(Err(io::ErrorKind::ConnectionAborted.into()));
                }
                Out::Interrupt => {
                    let id = format!("interruption-{}", INTERRUPTIONS.fetch_add(1, Ordering::Relaxed));
                    self.peer.state().interrupted.insert(id.clone(), self.source.take()?);
                    return Some(Ok(format!("id: {id}\nretry: 10\ndata:\n\n").into()));
                }
                Out::Flush(done) => drop(done.send(())),
                Out::Stderr(_) => {}
            }
        }
    }
}

impl Drop for Events {
    fn drop(&mut self) {
        if self.peer.transport() == Transport::Sse {
            self.peer.close();
        }
    }
}
