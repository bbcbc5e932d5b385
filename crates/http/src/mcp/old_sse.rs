//! The HTTP+SSE transport of revision 2024-11-05: one GET stream for everything to the client, and POSTs back.

use futures_util::stream::{self, StreamExt};
use http::StatusCode;
use toolyard_gateway::Door;
use toolyard_gateway::mcp::{Duplex, SessionError};
use toolyard_gateway::replicas::{Need, ReplicaId};
use toolyard_wire::sse;

use super::{Selects, answer, read_frame, session_rejection};
use crate::guard::origin_of;
use crate::incoming::Incoming;
use crate::reply::{self, Outcome};
use crate::router::split_tenant;

pub(super) const MESSAGES: &str = "/mcp/sse/messages";

pub(super) async fn open(mut http: Incoming, selects: Selects) -> Outcome {
    selects.narrow(&mut http)?;
    if let Some(response) = http.divert(Need::NewSession).await {
        return Ok(response);
    }
    http.access.door = Door::Sse;
    let replicas = http.app.gateway().replicas();
    let replica = if replicas.is_shared() { format!("replica={}&", replicas.id()) } else { String::new() };
    let public_url = http.app.gateway().settings().public_url.clone().unwrap_or_default();
    let mount = &public_url[origin_of(&public_url).len()..];
    let tenant = split_tenant(http.uri.path()).0.map(|tenant| format!("/p/{tenant}")).unwrap_or_default();
    let (duplex, messages) = Duplex::open(http.access).map_err(|error| session_rejection(None, error))?;
    let endpoint = format!("{mount}{tenant}{MESSAGES}?{replica}session_id={:032x}", duplex.id());
    let endpoint = sse::encode("endpoint", None, endpoint.as_bytes());
    Ok(reply::events(stream::iter([endpoint]).chain(messages.map(|message| answer::event(&message)))))
}

pub(super) async fn post(mut http: Incoming) -> Outcome {
    let frame = read_frame(&mut http).await?;
    if let Some(opener) = http.query("replica").and_then(|id| ReplicaId::parse(&id))
        && let Some(response) = http.divert(Need::Channel(opener)).await
    {
        return Ok(response);
    }
    let id = http.query("session_id").and_then(|id| u128::from_str_radix(&id, 16).ok());
    let found = id.ok_or(SessionError::Unknown).and_then(|id| Duplex::find(&http.access, id));
    let duplex = found.map_err(|error| session_rejection(None, error))?;
    // A client that hangs up early must not cut short what its message has begun.
    let _ = tokio::spawn(async move { duplex.receive(frame).await }).await;
    Ok(reply::empty(StatusCode::ACCEPTED))
}
