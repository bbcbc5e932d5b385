//! Which era a Streamable HTTP request is of, and whether its headers agree with its body.

use http::{HeaderName, StatusCode};
use toolyard_gateway::Client;
use toolyard_gateway::mcp::{PerRequest, is_modern_method, unsupported_version};
use toolyard_wire::{Era, Request, Revision, RpcError, code, meta, routing};

use crate::incoming::Incoming;

static PROTOCOL_VERSION: HeaderName = HeaderName::from_static(routing::PROTOCOL_VERSION);
static METHOD: HeaderName = HeaderName::from_static(routing::METHOD);
static NAME: HeaderName = HeaderName::from_static(routing::NAME);

/// The revision that the request's header names, if it has one.
pub(super) fn named_revision(http: &Incoming) -> Result<Option<Revision>, RpcError> {
    let named = http.header(&PROTOCOL_VERSION);
    named.map(|version| Revision::parse(version).ok_or_else(|| unsupported_version(version))).transpose()
}

/// The client that a modern request describes, or `None` for a legacy request. The order of the checks is the
/// specification's.
pub(super) fn modern_client(http: &Incoming, request: &Request) -> Result<Option<Client>, RpcError> {
    let header = http.header(&PROTOCOL_VERSION);
    let Some(described) = PerRequest::of(&request.params) else {
        if header.and_then(Revision::parse).is_none_or(|revision| revision.era() == Era::Legacy) {
            return Ok(None);
        }
        return Err(RpcError::invalid_params(format!(
            "A request of revision {} must hold `{}` and `{}` in `params._meta`",
            Revision::NEWEST,
            meta::PROTOCOL_VERSION,
            meta::CLIENT_CAPABILITIES
        )));
    };
    if header != Some(&described.version()) {
        return Err(mismatch("MCP-Protocol-Version", "the version in `_meta`"));
    }
    let client = described.client()?;
    if http.header(&METHOD) != Some(&request.method) {
        return Err(mismatch("Mcp-Method", "`method`"));
    }
    if !is_modern_method(&request.method) {
        return Err(RpcError::method_not_found(&request.method));
    }
    if let Some(member) = routing::name_member(&request.method)
        && let Some(name) = request.params.str(member)
        && http.header(&NAME).and_then(routing::decode_value) != Some(name)
    {
        return Err(mismatch("Mcp-Name", &format!("`params.{member}`")));
    }
    Ok(Some(client))
}

fn mismatch(header: &str, mirrored: &str) -> RpcError {
    RpcError::new(
        code::HEADER_MISMATCH,
        format!("Header mismatch: `{header}` must be there, and repeat {mirrored}"),
    )
}

/// The status of a modern error response, where that is not 200. To a legacy client a 404 would say that its
/// session has ended, so it gets none of these.
pub(super) fn modern_status(error: &RpcError) -> Option<StatusCode> {
    match error.code {
        code::METHOD_NOT_FOUND => Some(StatusCode::NOT_FOUND),
        code::HEADER_MISMATCH | code::MISSING_CLIENT_CAPABILITY | code::UNSUPPORTED_VERSION => {
            Some(StatusCode::BAD_REQUEST)
        }
        _ => None,
    }
}
