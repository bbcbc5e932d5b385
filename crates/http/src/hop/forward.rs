//! Sends a request to its owner and carries the response back, or says what became of it.

use std::sync::Arc;
use std::time::Duration;

use bytes::{Bytes, BytesMut};
use futures_util::stream::{self, Stream, StreamExt};
use http::header::{self, HeaderMap, HeaderValue};
use http::{Method, Request, StatusCode};
use http_body_util::BodyExt;
use toolyard_gateway::mcp::code;
use toolyard_gateway::replicas::{HOP_HEADER, Peer, Undelivered};
use toolyard_wire::{Json, RequestId, RpcError, routing, sse};

use super::Passage;
use crate::App;
use crate::reply::{self, Body, Rejection, Response};

/// For what an owner wrote just before it ended its lease.
const LAST_WORDS: Duration = Duration::from_secs(1);
const LOST: &str = "The gateway process that had this request went away before it answered. The request may have had \
                    effects, and was not sent again; check before you repeat it";
const UNREACHED: &str = "The request was not carried out: the gateway replica that holds its session, run or connection \
                         cannot be reached, and no other could take over. Try again shortly";

pub(super) async fn forward(
    app: &Arc<App>,
    passage: &Passage,
    owner: &Arc<Peer>,
) -> Result<Response, Undelivered> {
    if !app.gateway().replicas().is_within_reach(owner).await {
        return Err(Undelivered::Refused);
    }
    let mut request = Request::new(passage.body.clone().unwrap_or_default());
    *request.method_mut() = passage.method.clone();
    *request.uri_mut() = passage.uri.path_and_query().cloned().map(Into::into).unwrap_or_default();
    *request.headers_mut() = end_to_end(passage.headers.clone());
    let sent = unless_gone(owner, app.gateway().replicas().send(owner, request, passage.peer)).await;
    let (mut head, body) = sent.ok_or(Undelivered::Lost)??.into_parts();
    head.headers = end_to_end(head.headers);
    head.headers.remove(HOP_HEADER);
    let body = if head.headers.get(header::CONTENT_TYPE).is_some_and(|kind| kind == "text/event-stream") {
        let only_waits = passage.method == Method::GET
            || passage.headers.get(routing::METHOD).is_some_and(|method| method == "subscriptions/listen");
        let (events, app) = (events(body, owner.clone(), passage.body.clone()), app.clone());
        if only_waits {
            Body::Stream(events.take_until(async move { app.gateway().draining().await }).boxed())
        } else {
            Body::Stream(events.boxed())
        }
    } else {
        let whole = unless_gone(owner, body.collect()).await.and_then(Result::ok).ok_or(Undelivered::Lost)?;
        Body::Whole(whole.to_bytes().into())
    };
    let mut response = Response::new(body);
    (*response.status_mut(), *response.headers_mut()) = (head.status, head.headers);
    Ok(response)
}

/// Only whole events are passed on, so that a stream which breaks can still end in an error for its `request`.
fn events(
    body: hyper::body::Incoming,
    owner: Arc<Peer>,
    request: Option<Bytes>,
) -> impl Stream<Item = Bytes> {
    stream::unfold(Some((body, owner, request)), |state| async move {
        let (mut body, owner, request) = state?;
        let mut events = BytesMut::new();
        while !events.ends_with(b"\n\n") {
            match unless_gone(&owner, body.frame()).await {
                Some(Some(Ok(frame))) => events.extend_from_slice(&frame.into_data().unwrap_or_default()),
                Some(None) => return None,
                _ => return Some((sse::encode("message", None, &lost_request(id_of(request)?)), None)),
            }
        }
        Some((events.freeze(), Some((body, owner, request))))
    })
}

/// A machine that has vanished closes no connection.
async fn unless_gone<T>(owner: &Peer, work: impl Future<Output = T>) -> Option<T> {
    tokio::select! {
        biased;
        done = work => Some(done),
        () = async { owner.gone().await; tokio::time::sleep(LAST_WORDS).await } => None,
    }
}

fn end_to_end(mut headers: HeaderMap) -> HeaderMap {
    for name in ["connection", "keep-alive", "te", "transfer-encoding", "upgrade", "expect", "content-length"]
    {
        headers.remove(name);
    }
    headers
}

/// An MCP client gets an error in a 200, which no SDK or balancer takes as a reason to try again.
pub(super) fn lost(passage: &Passage) -> Response {
    match id_of(passage.body.clone()) {
        Some(id) => reply::encoded(StatusCode::OK, lost_request(id)),
        None => Rejection::coded(StatusCode::BAD_GATEWAY, "replica_lost", LOST).into_response(),
    }
}

pub(super) fn unreached(passage: &Passage) -> Response {
    let status = StatusCode::SERVICE_UNAVAILABLE;
    let rejection = match id_of(passage.body.clone()) {
        Some(id) => Rejection::new(status, rpc_error(id, UNREACHED)),
        None => Rejection::coded(status, "replica_unreachable", UNREACHED),
    };
    rejection.with_header(header::RETRY_AFTER, HeaderValue::from_static("1")).into_response()
}

/// The response to a request whose process died under it.
pub(crate) fn lost_request(id: RequestId) -> Bytes {
    rpc_error(id, LOST)
}

fn rpc_error(id: RequestId, message: &str) -> Bytes {
    toolyard_wire::Response::to(id, Err(RpcError::new(code::UNAVAILABLE, message))).encode()
}

/// `None` unless `body` is a single JSON-RPC request.
fn id_of(body: Option<Bytes>) -> Option<RequestId> {
    let request = Json::parse(body?).ok()?.as_object().filter(|it| it.get("method").is_some())?;
    RequestId::from_json(request.get("id")?)
}
