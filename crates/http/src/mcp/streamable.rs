//! Streamable HTTP: a POST for each message, and for legacy sessions a GET stream and a DELETE.

use std::sync::Arc;

use futures_util::stream::{self, StreamExt};
use http::StatusCode;
use http::header::{self, HeaderName, HeaderValue};
use serde_json::json;
use toolyard_gateway::Client;
use toolyard_gateway::mcp::{self, Session};
use toolyard_gateway::replicas::Need;
use toolyard_policy::{Scope, Subject};
use toolyard_wire::{
    Era, Frame, Malformed, Message, Request, RequestId, Response, Revision, RpcError, routing, sse,
};

use super::answer::{self, Accepts};
use super::{Selects, era, read_frame, rpc_rejection, session_rejection};
use crate::incoming::Incoming;
use crate::reply::{self, Outcome, Rejection};

static SESSION_ID: HeaderName = HeaderName::from_static(routing::SESSION_ID);

pub(super) async fn post(mut http: Incoming, selects: Selects) -> Outcome {
    selects.narrow(&mut http)?;
    let request = match read_frame(&mut http).await? {
        Frame::Single(Message::Request(request)) => request,
        Frame::Single(message) => return Box::pin(several(http, vec![Ok(message)], false)).await,
        Frame::Batch(members) => return Box::pin(several(http, members, true)).await,
    };
    let accepts = Accepts::of(&http, Some(&request.id))?;
    let described = era::modern_client(&http, &request).map_err(|error| {
        let status = era::modern_status(&error).unwrap_or(StatusCode::BAD_REQUEST);
        rpc_rejection(status, Some(request.id.clone()), error)
    })?;
    let is_legacy = described.map(|client| http.access.client = client).is_none();
    if let Some(response) = divert(&http, Some(&request)).await {
        return Ok(response);
    }
    if is_legacy && request.method == "initialize" {
        return Box::pin(initialize(http, request, accepts)).await;
    } else if is_legacy {
        join_session(&mut http, Some(&request.id)).await?;
    }
    let (access, id) = (Arc::new(http.access), request.id.clone());
    Ok(answer::send(&access, mcp::exchange(access.clone(), request), accepts, Some(id)).await)
}

/// The response of the replica that has the request's session, parked call or private connection, if that is another.
async fn divert(http: &Incoming, request: Option<&Request>) -> Option<reply::Response> {
    http.passage.as_ref()?;
    let need = match (request, http.header(&SESSION_ID).filter(|token| !token.is_empty())) {
        (Some(request), _) if request.method == "initialize" => Need::NewSession,
        (_, Some(token)) if http.access.client.era() == Era::Legacy => Need::Session(token),
        (Some(request), _) => Need::Request(request),
        (None, _) => Need::Servers,
    };
    http.divert(need).await
}

/// Takes up the session that the request names. Without one, the client is as its version header says.
async fn join_session(
    http: &mut Incoming,
    id: Option<&RequestId>,
) -> Result<Option<Arc<Session>>, Rejection> {
    let revision = era::named_revision(http)
        .map_err(|error| rpc_rejection(StatusCode::BAD_REQUEST, id.cloned(), error))?;
    let is_modern = revision.is_some_and(|revision| revision.era() == Era::Modern);
    let Some(token) =
        http.access.headers.get(&SESSION_ID).filter(|token| !is_modern && !token.is_empty()).cloned()
    else {
        http.access.client = Client::unannounced(revision.unwrap_or(Revision::NEWEST_LEGACY));
        return Ok(None);
    };
    let resumed = http.access.resume_session(token.to_str().unwrap_or_default()).await;
    resumed.map(Some).map_err(|error| session_rejection(id.cloned(), error))
}

async fn initialize(mut http: Incoming, request: Request, accepts: Accepts) -> Outcome {
    refuse_if_nothing_is_granted(&http)?;
    let opened = mcp::initialize(&mut http.access, &request.params).await;
    let (session, result) = opened.map_err(|error| session_rejection(Some(request.id.clone()), error))?;
    let mut response = accepts.whole(Response::to(request.id, Ok(result)).pieces());
    response
        .headers_mut()
        .extend(HeaderValue::from_str(session.token()).map(|token| (SESSION_ID.clone(), token)));
    Ok(response)
}

/// As in LiteLLM, so that a wrong key shows as an error and not as a server without tools.
fn refuse_if_nothing_is_granted(http: &Incoming) -> Result<(), Rejection> {
    let (state, caller) = (http.access.tenant().state(), http.access.caller());
    let Ok(standing) = http.access.standing(state.policy()) else { return Ok(()) };
    let is_unlimited = standing.is_admin() || caller.subject == Subject::Open;
    let has_nothing_yet = caller.scope == Scope::All && (is_unlimited || state.servers().next().is_none());
    if has_nothing_yet || !standing.servers().is_empty() {
        return Ok(());
    }
    let why =
        "This key is not allowed any MCP server here. Ask an admin to add one to its `object_permission`";
    Err(Rejection::sentence(StatusCode::FORBIDDEN, why))
}

/// A notification, an answer, or a batch.
async fn several(mut http: Incoming, members: Vec<Result<Message, Malformed>>, is_batch: bool) -> Outcome {
    if let Some(response) = divert(&http, None).await {
        return Ok(response);
    }
    let session = join_session(&mut http, None).await?;
    if is_batch {
        let allowed = mcp::check_batch(http.access.client.revision(), &members);
        allowed.map_err(|error| rpc_rejection(StatusCode::BAD_REQUEST, None, error))?;
    }
    let needs_reply = members.iter().any(|member| matches!(member, Ok(Message::Request(_)) | Err(_)));
    let accepts = needs_reply.then(|| Accepts::of(&http, None)).transpose()?;
    let access = Arc::new(http.access);
    let (mut exchanges, mut refused) = (Vec::new(), Vec::new());
    for member in members {
        match (member, &session) {
            (Ok(Message::Request(request)), _) => exchanges.push(mcp::exchange(access.clone(), request)),
            (Ok(Message::Notification(notification)), Some(session)) => session.hear(&notification),
            (Ok(Message::Response(response)), Some(session)) => session.answer(response),
            (Ok(_), None) => {}
            (Err(malformed), _) => refused.push(Message::Response(malformed.into())),
        }
    }
    let Some(accepts) = accepts else { return Ok(reply::empty(StatusCode::ACCEPTED)) };
    Ok(answer::send(&access, stream::iter(refused).chain(stream::select_all(exchanges)), accepts, None).await)
}

pub(super) async fn get(mut http: Incoming, selects: Selects) -> Outcome {
    selects.narrow(&mut http)?;
    if let Some(response) = divert(&http, None).await {
        return Ok(response);
    }
    let session = join_session(&mut http, None).await?.ok_or_else(|| needs_session("GET"))?;
    if let Some(last_seen) = http.header("last-event-id").filter(|id| !id.is_empty()) {
        return Ok(answer::resume(&session, last_seen));
    }
    let messages = session.listen(Arc::new(http.access)).map(|message| answer::event(&message.encode()));
    Ok(reply::events(stream::iter([sse::KEEP_ALIVE]).chain(messages)))
}

pub(super) async fn delete(mut http: Incoming) -> Outcome {
    if let Some(response) = divert(&http, None).await {
        return Ok(response);
    }
    let session = join_session(&mut http, None).await?.ok_or_else(|| needs_session("DELETE"))?;
    http.access.tenant().end_session(&session).await;
    Ok(reply::json(StatusCode::OK, &json!({"message": "Session terminated successfully"})))
}

fn needs_session(method: &str) -> Rejection {
    let why = format!(
        "{method} needs an Mcp-Session-Id. POST messages here; clients of the old SSE transport add /sse to the path"
    );
    rpc_rejection(StatusCode::METHOD_NOT_ALLOWED, None, RpcError::invalid_request(why))
        .with_header(header::ALLOW, HeaderValue::from_static("POST"))
}
