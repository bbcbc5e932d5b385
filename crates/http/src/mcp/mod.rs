//! The MCP endpoints, and what each of their paths selects.

mod answer;
mod era;
mod old_sse;
mod streamable;

use http::{Method, StatusCode, header};
use serde_json::json;
use toolyard_gateway::View;
use toolyard_gateway::mcp::{SessionError, code};
use toolyard_policy::{Named, Scope};
use toolyard_wire::{Frame, Json, RequestId, Response, RpcError};

use crate::incoming::{Incoming, scope_in};
use crate::reply::Rejection;
use crate::router::{Style, Table};

const MOST_NAMES: usize = 16;

/// What the `{name}` in a path stands for.
#[derive(Clone, Copy)]
enum Selects {
    /// There is none, so `x-mcp-servers` may narrow.
    Everything,
    /// Servers, labels or toolsets, with commas between them.
    Names,
    Toolset,
    ServerAsItself,
    /// As `Everything`, behind the three tools that find and run the others.
    Proxy,
}

const STREAMABLE: [(&str, Selects); 6] = [
    ("/mcp", Selects::Everything),
    ("/mcp/proxy", Selects::Proxy),
    ("/{name}/mcp", Selects::Names),
    ("/mcp/{name}", Selects::Names),
    ("/toolset/{name}/mcp", Selects::Toolset),
    ("/servers/{name}/mcp", Selects::ServerAsItself),
];

const OLD_SSE: [(&str, Selects); 7] = [
    ("/mcp/proxy/sse", Selects::Proxy),
    ("/sse", Selects::Everything),
    ("/mcp/sse", Selects::Everything),
    ("/{name}/sse", Selects::Names),
    ("/{name}/mcp/sse", Selects::Names),
    ("/servers/{name}/sse", Selects::ServerAsItself),
    ("/servers/{name}/mcp/sse", Selects::ServerAsItself),
];

pub(crate) fn register(table: &mut Table) {
    for (path, selects) in STREAMABLE {
        table.add_styled(Style::Protocol, Method::POST, path, move |request| {
            streamable::post(request, selects)
        });
        table
            .add_styled(Style::Protocol, Method::GET, path, move |request| streamable::get(request, selects));
        table.add_styled(Style::Protocol, Method::DELETE, path, streamable::delete);
    }
    for (path, selects) in OLD_SSE {
        table.add_styled(Style::Protocol, Method::GET, path, move |request| old_sse::open(request, selects));
    }
    table.add_styled(Style::Protocol, Method::POST, old_sse::MESSAGES, old_sse::post);
}

impl Selects {
    fn narrow(self, request: &mut Incoming) -> Result<(), Rejection> {
        match self {
            Selects::ServerAsItself => request.access.view = View::Itself,
            Selects::Proxy => request.access.view = View::Proxy,
            _ => {}
        }
        let name = request.param.as_str();
        let unknown = || {
            Rejection::detail(StatusCode::NOT_FOUND, format!("There is no MCP server or group `{name:.200}`"))
        };
        let state = || request.access.tenant().state();
        let scope = match self {
            Selects::Everything | Selects::Proxy => match scope_in(&request.access.headers) {
                Some(scope) => scope,
                None => return Ok(()),
            },
            Selects::ServerAsItself => Scope::Server(state().server(name).ok_or_else(unknown)?.id().clone()),
            Selects::Toolset => state()
                .policy()
                .find_toolset(name)
                .map(|_| Scope::Toolset(name.into()))
                .ok_or_else(unknown)?,
            Selects::Names if name.split(',').count() > MOST_NAMES => {
                return Err(Rejection::detail(
                    StatusCode::BAD_REQUEST,
                    format!("A path may name {MOST_NAMES} servers"),
                ));
            }
            Selects::Names => match state().policy().named(name) {
                Some(Named::Server(server)) => Scope::Server(server.id.clone()),
                _ if name.split(',').any(|name| state().policy().named(name.trim()).is_some()) => {
                    Scope::of_list(name)
                }
                _ => return Err(unknown()),
            },
        };
        request.access.narrow(scope);
        Ok(())
    }
}

async fn read_frame(request: &mut Incoming) -> Result<Frame, Rejection> {
    let body = request.bytes().await;
    let body =
        body.map_err(|unread| rpc_rejection(unread.status, None, RpcError::invalid_request(unread.message)))?;
    let depth = request.app.gateway().settings().limits.depth;
    Frame::parse(body, depth)
        .map_err(|malformed| rpc_rejection(StatusCode::BAD_REQUEST, malformed.id, malformed.error))
}

fn rpc_rejection(status: StatusCode, id: Option<RequestId>, error: RpcError) -> Rejection {
    Rejection::new(status, Response { id, outcome: Err(error) }.encode())
}

fn session_rejection(id: Option<RequestId>, error: SessionError) -> Rejection {
    let message = error.to_string();
    match error {
        SessionError::NotYours => {
            let body = Json::from(json!({"error": "Forbidden", "details": message}));
            Rejection::new(StatusCode::FORBIDDEN, body.into_bytes())
        }
        SessionError::Unknown => rpc_rejection(StatusCode::NOT_FOUND, id, RpcError::invalid_request(message)),
        SessionError::Itself => {
            rpc_rejection(StatusCode::BAD_REQUEST, id, RpcError::invalid_request(message))
        }
        SessionError::TooMany { .. } => {
            rpc_rejection(StatusCode::TOO_MANY_REQUESTS, id, RpcError::new(code::LIMIT, message))
                .with_header(header::RETRY_AFTER, 5.into())
        }
        _ => rpc_rejection(StatusCode::SERVICE_UNAVAILABLE, id, RpcError::new(code::UNAVAILABLE, message)),
    }
}
