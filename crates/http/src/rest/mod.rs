//! Listing and calling tools without MCP, in LiteLLM's shapes.

mod call;
mod errors;
mod list;

use http::Method;
use toolyard_gateway::Access;
use toolyard_wire::{Json, Object};

use crate::incoming::scope_in;
use crate::router::Table;

pub(crate) fn register(table: &mut Table) {
    table.add(Method::GET, "/mcp-rest/tools/list", list::by_server);
    table.add(Method::POST, "/mcp-rest/tools/call", call::call);
    table.add(Method::GET, "/v1/mcp/tools", list::prefixed);
}

fn narrow_by_header(access: &mut Access) {
    if let Some(scope) = scope_in(&access.headers) {
        access.narrow(scope);
    }
}

/// LiteLLM's clients index optional members without looking whether they are there.
fn add_nulls(object: &mut Object, members: &[&'static str]) {
    for member in members {
        if object.get(member).is_none() {
            object.set(member, Json::NULL);
        }
    }
}
