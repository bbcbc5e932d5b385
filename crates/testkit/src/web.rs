//! A plain HTTP client: one connection for each request, no redirects, and no header that was not asked for.

use std::fmt;

use bytes::Bytes;
use http::{HeaderMap, HeaderName, HeaderValue, Method, Uri};
use http_body_util::{BodyExt, Full};
use hyper::body::Incoming;
use hyper_util::rt::TokioIo;
use serde_json::Value;
use tokio::net::TcpStream;
use tokio_util::task::AbortOnDropHandle;
use toolyard_wire::sse::{Decoder, Event};

use crate::message::Message;
use crate::wait::within;

/// A request being put together.
#[derive(Clone, Debug)]
#[must_use]
pub struct Http {
    method: Method,
    url: Uri,
    headers: HeaderMap,
    body: Bytes,
}

impl Http {
    pub fn new(method: &str, url: impl AsRef<str>) -> Http {
        let url: Uri = url.as_ref().parse().expect("a URL");
        let host = url.authority().expect("a URL with a host").to_string();
        let method = method.parse().expect("an HTTP method");
        Http { method, url, headers: HeaderMap::new(), body: Bytes::new() }.header("host", host)
    }

    pub fn get(url: impl AsRef<str>) -> Http {
        Http::new("GET", url)
    }

    /// A POST of JSON text, accepting either form of reply.
    pub fn post(url: impl AsRef<str>, body: impl ToString) -> Http {
        Http::new("POST", url).header("accept", "application/json, text/event-stream").json(body)
    }

    /// Sets a header, replacing any of that name.
    pub fn header(mut self, name: &str, value: impl AsRef<str>) -> Http {
        let value = HeaderValue::from_bytes(value.as_ref().as_bytes()).expect("a header value");
        self.headers.insert(name.parse::<HeaderName>().expect("a header name"), value);
        self
    }

    pub fn without(mut self, name: &str) -> Http {
        self.headers.remove(name);
        self
    }

    pub fn key(self, key: &str) -> Http {
        self.header("authorization", format!("Bearer {key}"))
    }

    pub fn json(self, body: impl ToString) -> Http {
        self.header("content-type", "application/json").body(body.to_string())
    }

    pub fn body(self, body: impl Into<Bytes>) -> Http {
        Http { body: body.into(), ..self }
    }

    /// Sends the request and reads the whole response.
    pub async fn send(self) -> HttpResponse {
        self.open().await.finish().await
    }

    /// Sends the request and returns once the response's head has come.
    pub async fn open(self) -> HttpStream {
        let what = format!("{} {}", self.method, self.url);
        within(&what, self.try_open()).await.unwrap_or_else(|error| panic!("{what} failed: {error}"))
    }

    /// As [`Http::open`], for a server that may be gone. There is no deadline.
    pub async fn try_open(self) -> std::io::Result<HttpStream> {
        let socket = TcpStream::connect(self.url.authority().map_or("", |host| host.as_str())).await?;
        socket.set_nodelay(true)?;
        let handshake = hyper::client::conn::http1::handshake(TokioIo::new(socket));
        let (mut sender, connection) = handshake.await.map_err(std::io::Error::other)?;
        let connection = AbortOnDropHandle::new(tokio::spawn(connection));
        let mut request = http::Request::new(Full::new(self.body));
        *request.method_mut() = self.method;
        *request.uri_mut() = self.url.path_and_query().cloned().map(Uri::from).unwrap_or_default();
        *request.headers_mut() = self.headers;
        let (head, body) = sender.send_request(request).await.map_err(std::io::Error::other)?.into_parts();
        let head = HttpResponse { status: head.status.as_u16(), headers: head.headers, body: String::new() };
        Ok(HttpStream { head, body, events: Decoder::new(usize::MAX), _connection: connection })
    }
}

#[derive(Clone)]
pub struct HttpResponse {
    pub status: u16,
    pub headers: HeaderMap,
    pub body: String,
}

impl HttpResponse {
    pub fn header(&self, name: &str) -> Option<&str> {
        self.headers.get(name)?.to_str().ok()
    }

    pub fn is_event_stream(&self) -> bool {
        self.header("content-type").is_some_and(|kind| kind.starts_with("text/event-stream"))
    }

    #[track_caller]
    pub fn json(&self) -> Value {
        serde_json::from_str(&self.body).unwrap_or_else(|_| panic!("expected JSON, got {self:?}"))
    }

    /// The JSON-RPC messages in the body, whether it is one, a batch or an event stream.
    pub fn messages(&self) -> Vec<Message> {
        if !self.is_event_stream() {
            return Message::new(&self.body).split();
        }
        let mut events = Decoder::new(usize::MAX);
        events.push(self.body.as_bytes());
        std::iter::from_fn(|| events.next_event().ok()?).flat_map(|event| messages_in(&event)).collect()
    }

    /// The last message in the body.
    #[track_caller]
    pub fn reply(&self) -> Message {
        let last = self.messages().pop().filter(Message::is_response);
        last.unwrap_or_else(|| panic!("expected a JSON-RPC response, got {self:?}"))
    }

    /// Asserts the status, showing the body when it differs.
    #[track_caller]
    pub fn expect(self, status: u16) -> HttpResponse {
        assert!(self.status == status, "expected status {status}, got {self:?}");
        self
    }
}

impl fmt::Debug for HttpResponse {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} {:?} {:.1500}", self.status, self.headers, self.body)
    }
}

/// A response whose body is still arriving. Dropping it closes the connection.
pub struct HttpStream {
    /// The status and headers; its body is empty.
    pub head: HttpResponse,
    body: Incoming,
    events: Decoder,
    _connection: AbortOnDropHandle<hyper::Result<()>>,
}

impl HttpStream {
    /// The next server-sent event, or `None` once the stream has ended or broken.
    pub async fn event(&mut self) -> Option<Event> {
        within("an event", self.next_event()).await
    }

    /// The message in the next event that has one.
    pub async fn message(&mut self) -> Option<Message> {
        loop {
            if let Some(message) = messages_in(&self.event().await?).pop() {
                return Some(message);
            }
        }
    }

    pub async fn finish(self) -> HttpResponse {
        within("the end of a response", self.rest()).await.expect("the response arrives whole")
    }

    pub(crate) async fn rest(mut self) -> hyper::Result<HttpResponse> {
        let body = (&mut self.body).collect().await?.to_bytes();
        Ok(HttpResponse { body: String::from_utf8_lossy(&body).into_owned(), ..self.head })
    }

    pub(crate) async fn next_event(&mut self) -> Option<Event> {
        loop {
            if let Some(event) = self.events.next_event().ok()? {
                return Some(event);
            }
            self.events.push(&self.body.frame().await?.ok()?.into_data().unwrap_or_default());
        }
    }
}

pub(crate) fn messages_in(event: &Event) -> Vec<Message> {
    if event.data.is_empty() {
        Vec::new()
    } else {
        Message::new(String::from_utf8_lossy(&event.data)).split()
    }
}
