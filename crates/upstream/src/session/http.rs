//! What the two HTTP transports share: choosing between them, sending, and reading bodies.

use std::convert::Infallible;
use std::sync::Arc;
use std::time::{Duration, Instant};

use bytes::{Bytes, BytesMut};
use http::header::{ACCEPT, CONTENT_TYPE};
use http::{HeaderMap, HeaderValue, Method, Response, Uri};
use http_body_util::BodyExt;
use hyper::body::{Body, Incoming};
use tokio::sync::Semaphore;
use tokio::time::timeout;
use toolyard_wire::sse;

use super::refusal::Refusal;
use super::{Attempt, Link, Session, in_time};
use crate::net::{Client, NetError};
use crate::supervisor::Fault;
use crate::{Error, ErrorKind, HttpConfig, HttpStyle, Protocol};

const NOTICE_TIMEOUT: Duration = Duration::from_secs(30);
const GOODBYE_TIMEOUT: Duration = Duration::from_secs(2);
/// How long a URL that may not be an old SSE server at all gets to announce its endpoint.
const FALLBACK_WAIT: Duration = Duration::from_secs(5);
const MAX_QUEUED_NOTICES: usize = 4096;
const MAX_PARALLEL_NOTICES: usize = 16;

/// Where messages are posted.
pub(super) struct Endpoint {
    client: Client,
    pub(super) url: Uri,
    queued_notices: Arc<Semaphore>,
    parallel_notices: Semaphore,
}

pub(super) async fn run(attempt: &Attempt, config: &HttpConfig) {
    let mut streamable = None;
    attempt.live(connect(attempt, config, &mut streamable)).await;
    if let Some(session) = streamable
        && let Link::Streamable(endpoint) = &session.link
        && session.terms.load().has_session()
        && !session.upkeep.has_expired()
    {
        let mut headers = session.terms.load().headers.clone();
        headers.remove(CONTENT_TYPE);
        let _ = timeout(GOODBYE_TIMEOUT, endpoint.send(Method::DELETE, headers, Bytes::new())).await;
    }
}

async fn connect(
    attempt: &Attempt,
    config: &HttpConfig,
    streamable: &mut Option<Arc<Session>>,
) -> Result<Infallible, Error> {
    let (shared, deadline) = (&attempt.shared, attempt.deadline());
    let client = Client::new(config).map_err(misconfigured)?;
    let modern_only = shared.protocol() == Protocol::Modern;
    let learned_sse = std::mem::take(&mut shared.lock().learned.old_sse);
    if config.style == HttpStyle::Sse || learned_sse {
        if modern_only {
            return Err(Error::new(
                ErrorKind::EraRefused,
                "the old SSE transport cannot carry the modern protocol",
            ));
        }
        let stream = in_time(shared, deadline, super::sse::open(attempt, &client, config)).await?;
        return stream.serve(attempt, deadline).await;
    }
    // A private connection's URL is tried so often that a failed handshake is check enough.
    if !shared.options.exclusive {
        preflight(attempt, config, deadline).await?;
    }
    let endpoint = Endpoint::new(client.clone(), client.url().clone());
    let Err(error) = streamable.insert(attempt.session(Link::Streamable(endpoint))).serve(deadline).await;
    if modern_only || !matches!(error.http_status(), Some(400 | 404 | 405 | 406 | 411 | 415)) {
        return Err(error);
    }
    let patience = deadline.min(Instant::now() + FALLBACK_WAIT);
    let stream =
        in_time(shared, patience, super::sse::open(attempt, &client, config)).await.map_err(|_| error)?;
    stream.serve(attempt, deadline).await
}

async fn preflight(attempt: &Attempt, config: &HttpConfig, deadline: Instant) -> Result<(), Error> {
    let shared = &attempt.shared;
    // Marked first, so that one which hangs is not repeated.
    if std::mem::replace(&mut shared.lock().learned.passed_preflight, true) {
        return Ok(());
    }
    // With sockets of its own: the Python SDK's old SSE route answers HEAD with an endless stream, and
    // resets the socket at the next request.
    let client = Client::new(config).map_err(misconfigured)?;
    let verdict = in_time(shared, deadline, async { Ok(client.preflight().await) }).await?;
    shared.lock().learned.passed_preflight = verdict.is_ok();
    verdict.map_err(misconfigured)
}

pub(super) fn unanswered(error: NetError) -> Error {
    match error {
        NetError { is_local: true, message, .. } => Error::new(ErrorKind::Busy, message),
        NetError { written: true, permanent: false, message, .. } => Error::lost(message),
        NetError { written, permanent, message, .. } => {
            let fault = if permanent { Fault::Permanent } else { Fault::Transient };
            Error::new(ErrorKind::Unavailable, message).with_fault(fault).ran(written)
        }
    }
}

pub(super) fn misconfigured(error: NetError) -> Error {
    Error::new(ErrorKind::Unavailable, error.message).with_fault(Fault::Misconfigured)
}

impl Endpoint {
    pub(super) fn new(client: Client, url: Uri) -> Endpoint {
        Endpoint {
            client,
            url,
            queued_notices: Arc::new(Semaphore::new(MAX_QUEUED_NOTICES)),
            parallel_notices: Semaphore::new(MAX_PARALLEL_NOTICES),
        }
    }

    pub(super) async fn send(
        &self,
        method: Method,
        headers: HeaderMap,
        body: Bytes,
    ) -> Result<Response<Incoming>, Error> {
        let mut request = http::Request::new(body);
        (*request.method_mut(), *request.uri_mut(), *request.headers_mut()) =
            (method, self.url.clone(), headers);
        self.client.send(request).await.map_err(unanswered)
    }

    /// Asks for an event stream, from the start or after an event.
    pub(super) async fn get(
        &self,
        mut headers: HeaderMap,
        after: Option<&str>,
    ) -> Result<Response<Incoming>, Error> {
        headers.remove(CONTENT_TYPE);
        headers.insert(ACCEPT, HeaderValue::from_static("text/event-stream"));
        if let Some(id) = after.and_then(|id| HeaderValue::from_str(id).ok()) {
            headers.insert("last-event-id", id);
        }
        self.send(Method::GET, headers, Bytes::new()).await
    }

    /// Posts a message that has no reply. Servers accept those with all sorts of statuses, so only a
    /// refused credential or a failing server counts against it.
    pub(super) async fn post_notice(&self, session: &Session, message: Bytes) -> Result<(), Error> {
        let headers = session.terms.load().headers.clone();
        let response = self.send(Method::POST, headers, message).await?;
        match response.status().as_u16() {
            401 | 403 | 502..=504 => Err(Refusal::read(response).await.into_error()),
            _ => Ok(()),
        }
    }

    pub(super) fn send_notice(&self, session: &Arc<Session>, message: Bytes) {
        let Ok(place) = self.queued_notices.clone().try_acquire_owned() else { return };
        let sender = session.clone();
        // Not tied to the session: a cancellation is often the last thing said on one.
        session.shared.spawn(async move {
            let (Link::Streamable(endpoint) | Link::Sse(endpoint)) = &sender.link else { return };
            let post = async {
                let _turn = endpoint.parallel_notices.acquire().await;
                endpoint.post_notice(&sender, message).await
            };
            let _ = timeout(NOTICE_TIMEOUT, post).await;
            drop(place);
        });
    }
}

/// The next piece of a body, or `None` at its end.
pub(super) async fn next_chunk(body: &mut Incoming) -> Result<Option<Bytes>, Error> {
    while let Some(frame) = body.frame().await {
        let frame = frame.map_err(|_| Error::lost("the connection to the server broke"))?;
        if let Some(data) = frame.into_data().ok().filter(|data| !data.is_empty()) {
            return Ok(Some(data));
        }
    }
    Ok(None)
}

/// The whole body, of which `first` has been read.
pub(super) async fn read_body(first: Bytes, body: &mut Incoming, limit: usize) -> Result<Bytes, Error> {
    let announced = usize::try_from(body.size_hint().lower()).unwrap_or(usize::MAX);
    if first.len().saturating_add(announced) > limit {
        return Err(Error::too_large(limit));
    }
    if body.is_end_stream() {
        return Ok(first);
    }
    let mut whole = BytesMut::with_capacity(first.len() + announced);
    whole.extend_from_slice(&first);
    while let Some(chunk) = next_chunk(body).await? {
        if whole.len() + chunk.len() > limit {
            return Err(Error::too_large(limit));
        }
        whole.extend_from_slice(&chunk);
    }
    Ok(whole.freeze())
}

pub(super) fn content_type(headers: &HeaderMap) -> &str {
    let value = headers.get(CONTENT_TYPE).and_then(|value| value.to_str().ok()).unwrap_or_default();
    value.split(';').next().unwrap_or_default().trim()
}

/// An event stream, and where to resume it.
pub(super) struct Events {
    pub(super) body: Incoming,
    decoder: sse::Decoder,
    limit: usize,
    ended: bool,
    pub(super) last_id: Option<String>,
    pub(super) retry: Option<Duration>,
}

impl Events {
    pub(super) fn new(first: &[u8], body: Incoming, limit: usize) -> Events {
        let mut decoder = sse::Decoder::new(limit);
        decoder.push(first);
        Events { body, decoder, limit, ended: false, last_id: None, retry: None }
    }

    pub(super) fn resume(&mut self, body: Incoming) {
        (self.body, self.decoder, self.ended) = (body, sse::Decoder::new(self.limit), false);
    }

    /// The next event that has data.
    pub(super) async fn next(&mut self) -> Result<Option<sse::Event>, Error> {
        loop {
            tokio::task::coop::consume_budget().await;
            match self.decoder.next_event().map_err(|_| Error::too_large(self.limit))? {
                Some(mut event) => {
                    if let Some(id) = event.id.take() {
                        self.last_id = (!id.is_empty()).then_some(id);
                    }
                    self.retry = event.retry.or(self.retry);
                    if !event.data.is_empty() {
                        return Ok(Some(event));
                    }
                }
                None if self.ended => return Ok(None),
                None => match next_chunk(&mut self.body).await? {
                    Some(chunk) => self.decoder.push(&chunk),
                    None => {
                        self.decoder.finish();
                        self.ended = true;
                    }
                },
            }
        }
    }
}
