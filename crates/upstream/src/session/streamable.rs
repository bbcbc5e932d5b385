//! Streamable HTTP: each request is a POST, answered by JSON or by an event stream.

use std::sync::Arc;
use std::time::{Duration, Instant};

use bytes::Bytes;
use futures_util::FutureExt;
use http::{HeaderMap, Method};
use hyper::body::Incoming;
use tokio::time::{sleep, timeout};
use toolyard_wire::{Era, Object};

use super::Session;
use super::handshake::SESSION_ID;
use super::http::{Endpoint, Events, content_type, next_chunk, read_body};
use super::refusal::Refusal;
use super::upkeep::Reopening;
use crate::supervisor::{Event, doubled};
use crate::{Error, ErrorKind};

/// Resumptions in a row that may be refused before the reply counts as lost.
const RESUME_TRIES: u32 = 3;
const RESUME_WAIT: Duration = Duration::from_millis(100);
const LONGEST_RESUME_WAIT: Duration = Duration::from_secs(2);
/// How long a server gets to end a stream after its reply, so that the socket can be used again.
const LINGER: Duration = Duration::from_secs(1);

/// Returns the result, or `None` if it is to come on the GET stream.
pub(super) async fn exchange(
    session: &Arc<Session>,
    endpoint: &Endpoint,
    id: u64,
    headers: HeaderMap,
    message: Bytes,
) -> Result<Option<Object>, Error> {
    let response = endpoint.send(Method::POST, headers, message).await?;
    if !response.status().is_success() {
        return Err(Box::pin(Refusal::read(response)).await.fail_request(session));
    }
    let (head, mut body) = response.into_parts();
    let is_opening = session.terms.load().info.is_none();
    if is_opening
        && session.era() == Era::Legacy
        && let Some(id) = head.headers.get(SESSION_ID).filter(|id| !id.is_empty())
    {
        let mut id = id.clone();
        id.set_sensitive(true);
        session.amend_terms(|terms| drop(terms.headers.insert(SESSION_ID, id)));
    }
    let Some(first) = next_chunk(&mut body).await? else {
        return match head.status.as_u16() {
            202 if session.upkeep.is_streaming() => Ok(None),
            _ if content_type(&head.headers) == "text/event-stream" => {
                Err(Error::lost("the server ended its response"))
            }
            _ => Err(Error::nonsense(format_args!("HTTP {} with an empty body", head.status))),
        };
    };
    let limit = session.shared.config.max_message_bytes;
    if is_event_stream(&first, &head.headers) {
        return Box::pin(follow(session, endpoint, id, Events::new(&first, body, limit))).await.map(Some);
    }
    let text = read_body(first, &mut body, limit).await?;
    match session.receive(text, Some(id)) {
        Some(reply) => reply.map(Some),
        None => {
            let kind = Some(content_type(&head.headers)).filter(|kind| !kind.is_empty()).unwrap_or("untyped");
            let error = Error::nonsense(format_args!("its {kind:.100} body holds no reply to the request"));
            Err(error.with_remedy("check that the `url` is an MCP endpoint"))
        }
    }
}

/// Servers mislabel both forms, so the first byte decides where it can.
fn is_event_stream(first: &[u8], headers: &HeaderMap) -> bool {
    match first.trim_ascii_start().first() {
        Some(b'{' | b'[') => false,
        Some(b'd' | b'e' | b'i' | b'r' | b':') => true,
        _ => content_type(headers).eq_ignore_ascii_case("text/event-stream"),
    }
}

/// Reads a request's own stream up to its reply, resuming the stream where the server allows that.
async fn follow(
    session: &Arc<Session>,
    endpoint: &Endpoint,
    id: u64,
    mut events: Events,
) -> Result<Object, Error> {
    let (mut stream, mut quiet_rounds) = (Some(id), 0);
    loop {
        let resumed_after = events.last_id.clone();
        let broken = loop {
            match events.next().await {
                Ok(Some(event))
                    if event.name.as_deref() == Some("endpoint") && session.terms.load().info.is_none() =>
                {
                    // An old SSE server that opens its stream on any method.
                    let message = "the server speaks only the old SSE transport";
                    return Err(Error::new(ErrorKind::Unavailable, message).with_status(405));
                }
                Ok(Some(event)) => {
                    if let Some(reply) = session.receive(event.data, stream) {
                        release(session, events.body);
                        return reply;
                    }
                }
                Ok(None) => break Error::lost("the server ended its response"),
                Err(error) if error.kind() == ErrorKind::TooLarge => return Err(error),
                Err(error) => break error,
            }
        };
        if events.last_id.is_none() || session.era() == Era::Modern {
            return Err(broken);
        }
        quiet_rounds = if events.last_id == resumed_after { quiet_rounds + 1 } else { 0 };
        let least = doubled(RESUME_WAIT, quiet_rounds, LONGEST_RESUME_WAIT);
        let wait =
            events.retry.map_or(least, |retry| if quiet_rounds > 1 { retry.max(least) } else { retry });
        let body = resume(session, endpoint, events.last_id.as_deref(), wait).await.ok_or(broken)?;
        events.resume(body);
        // A server that cannot resume takes this for its standing stream, and says anybody's things on it.
        stream = stream.filter(|_| session.shared.options.exclusive);
    }
}

async fn resume(
    session: &Session,
    endpoint: &Endpoint,
    after: Option<&str>,
    wait: Duration,
) -> Option<Incoming> {
    for _ in 0..RESUME_TRIES {
        sleep(wait).await;
        let headers = session.terms.load().headers.clone();
        match endpoint.get(headers, after).await {
            Ok(response) if response.status() == 200 => return Some(response.into_body()),
            Ok(response) if !is_passing(response.status().as_u16()) => {
                // This may renew the session, but the request has been accepted and is never sent again.
                Refusal::read(response).await.fail_request(session);
                return None;
            }
            _ => {}
        }
    }
    None
}

/// 409 means that the server has not yet noticed the end of our last stream.
fn is_passing(status: u16) -> bool {
    matches!(status, 408 | 409 | 429 | 500 | 502..)
}

/// Dropping a body before its end would close the socket.
fn release(session: &Session, mut body: Incoming) {
    if !matches!(next_chunk(&mut body).now_or_never(), Some(Ok(None) | Err(_))) {
        session.shared.spawn(async move { drop(timeout(LINGER, next_chunk(&mut body)).await) });
    }
}

/// Keeps a legacy server's GET stream open, on which it says what belongs to no request.
pub(super) async fn watch(session: &Arc<Session>, endpoint: &Endpoint) {
    let (upkeep, limit) = (&session.upkeep, session.shared.config.max_message_bytes);
    let (mut last_id, mut retry) = (None::<String>, None);
    let (mut reopening, mut has_opened, mut first_try) = (Reopening::default(), false, true);
    loop {
        let (began, headers) = (Instant::now(), session.terms.load().headers.clone());
        match endpoint.get(headers, last_id.as_deref()).await {
            Ok(response) if response.status().is_success() => {
                if !content_type(response.headers()).eq_ignore_ascii_case("text/event-stream") {
                    return;
                }
                has_opened = true;
                upkeep.set_streaming(true);
                if !first_try && last_id.is_none() {
                    session.shared.heard_nothing_for_a_while(session.epoch);
                }
                let mut events = Events::new(&[], response.into_body(), limit);
                let broke = loop {
                    match events.next().await {
                        Ok(Some(event)) => drop(session.receive(event.data, None)),
                        end => break end.err(),
                    }
                };
                // Resuming before an oversized event would only bring it again.
                let resumable = broke.is_none_or(|error| error.kind() != ErrorKind::TooLarge);
                (last_id, retry) = (events.last_id.or(last_id).filter(|_| resumable), events.retry.or(retry));
            }
            Ok(response) if is_passing(response.status().as_u16()) => {}
            // Many servers have no GET route, and say so with a 404.
            Ok(_) if !has_opened => return,
            Ok(response) => {
                let expired = Refusal::read(response).await.fail_request(session).is_resendable();
                if expired || last_id.take().is_none() {
                    return;
                }
            }
            Err(_) if has_opened => session.report(Event::Suspect),
            Err(_) => {}
        }
        first_try = false;
        upkeep.set_streaming(false);
        sleep(reopening.wait(began).max(retry.unwrap_or_default())).await;
    }
}
