//! `POST /mcp-rest/tools/call`.

use std::sync::Arc;

use bytes::Bytes;
use http::StatusCode;
use toolyard_gateway::replicas::Need;
use toolyard_gateway::{Call, is_search_tool, search_tools};
use toolyard_policy::Scope;
use toolyard_wire::{Json, Object, adapt};

use super::{add_nulls, errors};
use crate::incoming::Incoming;
use crate::reply::{self, Outcome, Rejection};

pub(super) async fn call(mut request: Incoming) -> Outcome {
    let body = read(request.bytes().await?, request.app.gateway().settings().limits.depth)?;
    let text = |key| body.str(key).filter(|text| !text.is_empty());
    let missing = |key| {
        let message = format!("`{key}` is required in the request body, as a string");
        Rejection::coded(StatusCode::BAD_REQUEST, "missing_parameter", message)
    };
    let name = text("name").ok_or_else(|| missing("name"))?;

    // A call that is bound to fail still takes the path, under a scope that holds nothing, and so is recorded.
    let (access, mut refusal) = (&mut request.access, None);
    match text("server_id") {
        Some(word) => match access.tenant().state().server(&word) {
            Some(server) => access.narrow(Scope::Server(server.id().clone())),
            None => {
                let message = format!("There is no MCP server `{word:.200}`. Give a server's id or name");
                refusal = Some(Rejection::coded(StatusCode::NOT_FOUND, "server_not_found", message));
            }
        },
        None if !is_search_tool(&name) => return Err(missing("server_id")),
        None if search_tools(access).is_some() => super::narrow_by_header(access),
        None => {
            let message = format!("{name} needs `mcp_tool_search_enabled` in the key's `object_permission`");
            refusal = Some(Rejection::coded(StatusCode::FORBIDDEN, "forbidden", message));
        }
    }
    if refusal.is_some() {
        access.narrow(Scope::of_list(""));
    }

    if let Some(response) = request.divert(Need::Tool(&name)).await {
        return Ok(response);
    }
    let mut call = Call::tool(&name, body.present("arguments").cloned());
    call.progress = true;
    if let Some(metadata) = body.object("metadata") {
        let tags = metadata.array("tags").unwrap_or_default();
        call.tags = tags.iter().filter_map(|tag| Some(tag.as_str()?.into_owned())).collect();
        call.metadata = metadata.present("spend_logs_metadata").cloned();
    }
    let result = match (toolyard_gateway::call(&Arc::new(request.access), call).await, refusal) {
        (_, Some(refusal)) => return Err(refusal),
        (Ok(reply), None) => reply.result,
        (Err(error), None) => errors::of_call(&error)?,
    };
    Ok(reply::encoded(StatusCode::OK, with_every_member(result).into_bytes()))
}

fn read(body: Bytes, depth: usize) -> Result<Object, Rejection> {
    let invalid = |why: String| Rejection::coded(StatusCode::BAD_REQUEST, "invalid_request", why);
    let body =
        Json::parse_within(body, depth).map_err(|cause| invalid(format!("The body is not JSON: {cause}")))?;
    let body = body
        .as_object()
        .ok_or_else(|| invalid(format!("The body must be an object, not {}", body.kind())))?;
    if let Some(key) = body.duplicate_key() {
        return Err(invalid(format!("The body has `{key:.100}` twice")));
    }
    Ok(body)
}

fn with_every_member(mut result: Object) -> Json {
    adapt::edit_each(&mut result, "content", |block| add_nulls(block, &["annotations", "_meta"]));
    add_nulls(&mut result, &["_meta", "structuredContent"]);
    if result.get("isError").is_none() {
        result.set("isError", false);
    }
    result.with("resultType", "complete").into()
}
