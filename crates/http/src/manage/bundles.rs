//! `/v1/mcp/toolset…` and `/v1/access_group…`

use std::collections::BTreeMap;
use std::sync::Arc;

use http::{Method, StatusCode};
use serde_json::{Value, json};
use toolyard_admin::{Assignment, Result, annotate, notes};
use toolyard_policy::{AccessGroup, Details, PrincipalId, Toolset};

use super::keys::by_token;
use super::request::{Body, Call, stamps};
use super::{Routes, merged, ok, respond};
use crate::reply::{self, Response};

pub(super) fn register(routes: &mut Routes<'_>) {
    routes.add(Method::POST, "/v1/mcp/toolset", create_toolset);
    routes.add(Method::PUT, "/v1/mcp/toolset", update_toolset);
    routes.add(Method::GET, "/v1/mcp/toolset", list_toolsets);
    routes.add(Method::GET, "/v1/mcp/toolset/{id}", get_toolset);
    routes.add(Method::DELETE, "/v1/mcp/toolset/{id}", delete_toolset);
    routes.add(Method::POST, "/v1/access_group", create_group);
    routes.add(Method::GET, "/v1/access_group", list_groups);
    routes.add(Method::GET, "/v1/access_group/{id}", get_group);
    routes.add(Method::PUT, "/v1/access_group/{id}", update_group);
    routes.add(Method::DELETE, "/v1/access_group/{id}", delete_group);
}

async fn create_toolset(call: Call) -> Result<Response> {
    call.body.require::<String>("toolset_name")?;
    respond(StatusCode::CREATED, save_toolset(&call, None).await?)
}

async fn update_toolset(call: Call) -> Result<Response> {
    ok(save_toolset(&call, Some(&call.body.require::<String>("toolset_id")?)).await?)
}

async fn save_toolset(call: &Call, id: Option<&str>) -> Result<Value> {
    let body = &call.body;
    let edit = |toolset: &mut Toolset| {
        toolset.name = body.get("toolset_name")?.unwrap_or_else(|| toolset.name.clone());
        if body.get::<Value>("tools")?.is_some() {
            let mut tools = BTreeMap::<String, Vec<String>>::new();
            for tool in body.objects("tools")? {
                tools.entry(tool.require("server_id")?).or_default().push(tool.require("tool_name")?);
            }
            toolset.tools = tools.into_iter().map(|(server, tools)| (server, tools.into())).collect();
        }
        describe(body, &mut toolset.details)
    };
    Ok(toolset_row(&*call.admin().save_toolset(&call.access, id, &edit).await?))
}

async fn list_toolsets(call: Call) -> Result<Response> {
    ok(call.view().await?.toolsets()?.into_iter().map(|toolset| toolset_row(toolset)).collect::<Value>())
}

async fn get_toolset(call: Call) -> Result<Response> {
    ok(toolset_row(&*call.view().await?.toolset(&call.param)?))
}

async fn delete_toolset(call: Call) -> Result<Response> {
    call.admin().delete_toolset(&call.access, &call.param).await?;
    Ok(reply::empty(StatusCode::ACCEPTED))
}

fn toolset_row(toolset: &Toolset) -> Value {
    let tools = toolset.tools.iter().flat_map(|(server, tools)| {
        tools.iter().map(move |tool| json!({"server_id": server, "tool_name": tool}))
    });
    let row =
        json!({"toolset_id": toolset.id, "toolset_name": toolset.name, "tools": tools.collect::<Value>()});
    merged(row, described(&toolset.details))
}

async fn create_group(call: Call) -> Result<Response> {
    call.body.require::<String>("access_group_name")?;
    respond(StatusCode::CREATED, save_group(&call, None).await?)
}

async fn update_group(call: Call) -> Result<Response> {
    ok(save_group(&call, Some(&call.param)).await?)
}

async fn save_group(call: &Call, id: Option<&str>) -> Result<Value> {
    let body = &call.body;
    let mut assignment = Assignment::default();
    let teams = body.get::<Vec<Arc<str>>>("assigned_team_ids")?;
    assignment.teams = teams.map(|ids| ids.into_iter().map(PrincipalId::Team).collect());
    let keys = body.get::<Vec<String>>("assigned_key_ids")?;
    assignment.keys = keys.map(|tokens| tokens.iter().map(|token| by_token(token)).collect());
    let edit = |group: &mut AccessGroup| {
        group.name = body.get("access_group_name")?.unwrap_or_else(|| group.name.clone());
        body.set("access_mcp_server_ids", &mut group.servers)?;
        body.set("mcp_tool_permissions", &mut group.tools)?;
        describe(body, &mut group.details)
    };
    Ok(group_row(call, &*call.admin().save_access_group(&call.access, id, &edit, &assignment).await?))
}

async fn list_groups(call: Call) -> Result<Response> {
    ok(call
        .view()
        .await?
        .access_groups()?
        .into_iter()
        .map(|group| group_row(&call, group))
        .collect::<Value>())
}

async fn get_group(call: Call) -> Result<Response> {
    ok(group_row(&call, &*call.view().await?.access_group(&call.param)?))
}

async fn delete_group(call: Call) -> Result<Response> {
    call.admin().delete_access_group(&call.access, &call.param).await?;
    Ok(reply::empty(StatusCode::NO_CONTENT))
}

fn group_row(call: &Call, group: &AccessGroup) -> Value {
    let state = call.access.tenant().state();
    let holders = |kind: &str| {
        let holders = state.policy().with_access_group(&group.id).filter(|holder| holder.id.kind() == kind);
        holders.map(|holder| holder.id.to_string()).collect::<Value>()
    };
    let row = json!({
        "access_group_id": group.id,
        "access_group_name": group.name,
        "access_mcp_server_ids": group.servers,
        "mcp_tool_permissions": group.tools,
        "assigned_team_ids": holders("team"),
        "assigned_key_ids": holders("key"),
    });
    merged(row, described(&group.details))
}

fn describe(body: &Body, details: &mut Details) -> Result<()> {
    let mut kept = notes(details);
    body.note::<String>("description", &mut kept)?;
    annotate(details, |notes| *notes = kept);
    Ok(())
}

fn described(details: &Details) -> Value {
    let kept = notes(details);
    merged(json!({"description": kept.get("description")}), stamps(&kept))
}
