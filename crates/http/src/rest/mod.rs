//! Listing and calling tools without MCP, in LiteLLM's shapes.

mod call;
mod errors;
mod list;

use http::Method;
use toolyard_gateway::Access;
use toolyard_policy::Scope;
use toolyard_wire::{Json, Object};

use crate::router::Table;

pub(crate) fn register(table: &mut Table) {
    table.add(Method::GET, "/mcp-rest/tools/list", list::by_server);
    table.add(Method::POST, "/mcp-rest/tools/call", call::call);
    table.add(Method::GET, "/v1/mcp/tools", list::prefixed);
}

fn narrow_by_header(access: &mut Access) {
    let names = access.headers.get("x-mcp-servers").filter(|names| !names.is_empty());
    if let Some(scope) = names.map(|names| Scope::of_list(names.to_str().unwrap_or_default())) {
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
