//! `GET /spend/logs` and `/spend/logs/v2`: records as rows of LiteLLM's spend log. The view `"LiteLLM_SpendLogs"`
//! in PostgreSQL has the same columns.

use std::collections::BTreeMap;

use http::{HeaderValue, StatusCode};
use serde::Serialize;
use serde_json::json;
use toolyard_admin::{Ledger, Own};
use toolyard_auth::Holder;
use toolyard_gateway::MASTER_KEY_NAME;
use toolyard_policy::KeyHash;
use toolyard_store::{Filter, Kind, Paging, Status, StoredRecord};
use toolyard_wire::{Json, Object};

use super::Fault;
use super::query::Query;
use crate::incoming::Incoming;
use crate::reply::{self, Response};

/// What `/spend/logs`, which has no pages, gives at most.
const MOST_ROWS: usize = 10_000;
const MOST_BYTES: usize = 64 << 20;

#[derive(Default, Serialize)]
struct Day {
    #[serde(rename = "startTime")]
    date: String,
    spend: f64,
    users: BTreeMap<String, f64>,
    models: BTreeMap<String, f64>,
    #[serde(flatten)]
    keys: BTreeMap<String, f64>,
}

pub(super) async fn all(request: &Incoming) -> Result<Response, Fault> {
    let mut query = Query::of(&request.uri);
    let filter = filter(request, &mut query)?;
    let summarizes = filter.since.and(filter.until).is_some() && request.flag("summarize") != Some(false);
    let reader = request.app.admin.ledger(&request.access, filter, Own::User).await?;
    if summarizes {
        return Ok(reply::json(StatusCode::OK, &days(&reader).await?));
    }
    let (mut rows, mut paging) = (Vec::new(), Some(Paging::Newest { skip: 0 }));
    let has_room = |rows: &[Json]| {
        rows.len() < MOST_ROWS && rows.iter().map(|row| row.as_bytes().len()).sum::<usize>() < MOST_BYTES
    };
    while let Some(next) = paging.filter(|_| has_room(&rows)) {
        let page = reader.page(next, 1000).await?;
        rows.extend(page.records.iter().map(row));
        paging = page.more.then_some(Paging::Before(page.older));
    }
    let mut response = reply::encoded(StatusCode::OK, Json::array_of(&rows).into_bytes());
    if paging.is_some() {
        response.headers_mut().insert("x-toolyard-truncated", HeaderValue::from_static("true"));
    }
    Ok(response)
}

pub(super) async fn paged(request: &Incoming) -> Result<Response, Fault> {
    let mut query = Query::of(&request.uri);
    let filter = filter(request, &mut query)?;
    let number = u64::from(query.number("page", 1..=u32::MAX)?.unwrap_or(1));
    let size = u64::from(query.number("page_size", 1..=1000)?.unwrap_or(50));
    let reader = request.app.admin.ledger(&request.access, filter, Own::User).await?;
    let page = reader.page(Paging::Newest { skip: (number - 1) * size }, size as usize).await?;
    let total = reader.count().await?;
    let body = Object::new()
        .with("data", Json::array_of(&page.records.iter().map(row).collect::<Vec<_>>()))
        .with("total", total)
        .with("page", number)
        .with("page_size", size)
        .with("total_pages", total.div_ceil(size));
    Ok(reply::encoded(StatusCode::OK, body.to_json().into_bytes()))
}

fn filter(request: &Incoming, query: &mut Query) -> Result<Filter, Fault> {
    let mut filter = Filter {
        key: query.text("api_key").map(|key| {
            let hash = KeyHash::of(&key);
            match request.app.gateway().holder(&hash) {
                Some(Holder::Master) => MASTER_KEY_NAME.to_owned(),
                holder if holder.is_some() || key.starts_with("sk-") => hash.to_string(),
                _ => key,
            }
        }),
        ..Filter::default()
    };
    (filter.user, filter.team, filter.end_user) =
        (query.text("user_id"), query.text("team_id"), query.text("end_user"));
    filter.id = query.parsed("request_id")?;
    (filter.since, filter.until) = (query.time("start_date")?, query.time("end_date")?);
    filter.statuses = query.list("status_filter")?;
    if filter.statuses.contains(&Status::Failure) {
        filter.statuses.extend([Status::Denied, Status::Cancelled]);
    }
    filter.kinds = Kind::ALL.iter().copied().filter(|kind| *kind != Kind::Management).collect();
    Ok(filter)
}

async fn days(reader: &Ledger<'_>) -> Result<Vec<Day>, Fault> {
    let mut days = BTreeMap::new();
    for part in reader.daily_spend().await? {
        let day =
            days.entry(part.date).or_insert_with(|| Day { date: part.date.to_string(), ..Day::default() });
        day.spend += part.spend;
        *day.users.entry(part.user.unwrap_or_default()).or_default() += part.spend;
        *day.models.entry(model(part.name.as_deref())).or_default() += part.spend;
        *day.keys.entry(part.key_hash.unwrap_or_default()).or_default() += part.spend;
    }
    Ok(days.into_values().collect())
}

fn model(name: Option<&str>) -> String {
    name.map(|name| format!("MCP: {name}")).unwrap_or_default()
}

fn row(record: &StoredRecord) -> Json {
    let (id, model) = (record.id.to_string(), model(record.name.as_deref()));
    let call_type = match record.kind {
        Kind::ToolCall => "call_mcp_tool".to_owned(),
        Kind::Listing => "list_mcp_tools".to_owned(),
        kind => format!("mcp_{}", kind.name()),
    };
    let has_failed = !matches!(record.status, Status::Success | Status::Unknown);
    let ended = format!("{:.6}", record.ended.unwrap_or(record.started));
    let namespaced =
        record.server_name.as_ref().zip(record.tool.as_ref()).map(|(at, tool)| format!("{at}/{tool}"));
    let or_empty = |id: &Option<String>| id.clone().unwrap_or_default();
    let columns = json!({
        "request_id": id,
        "litellm_call_id": id,
        "call_type": call_type,
        "api_key": or_empty(&record.key_hash),
        "status": if has_failed { "failure" } else { record.status.name() },
        "spend": record.spend,
        "startTime": format!("{:.6}", record.started),
        "endTime": ended,
        "completionStartTime": ended,
        "request_duration_ms": record.ended.map(|ended| ended.duration_since(record.started).as_millis() as i64),
        "model": model,
        "model_group": if record.door.as_deref() == Some("rest") { &model } else { "" },
        "mcp_namespaced_tool_name": namespaced,
        "user": or_empty(&record.user),
        "team_id": or_empty(&record.team),
        "organization_id": or_empty(&record.organization),
        "end_user": or_empty(&record.end_user),
        "requester_ip_address": record.address,
        "session_id": record.session.as_ref().unwrap_or(&id),
        "total_tokens": 0,
        "prompt_tokens": 0,
        "completion_tokens": 0,
        "messages": {},
        "response": {},
        "proxy_server_request": {},
        "api_base": "",
        "model_id": "",
        "custom_llm_provider": "",
        "cache_hit": "None",
        "cache_key": "Cache OFF",
    });
    object(columns)
        .with("request_tags", record.tags.as_ref().map_or(Json::EMPTY_ARRAY, Json::of))
        .with("metadata", metadata(record, namespaced, has_failed))
        .into()
}

/// What the caller sent is added as it is, since a tree would round its numbers.
fn metadata(record: &StoredRecord, namespaced: Option<String>, has_failed: bool) -> Object {
    let status = record.status.name();
    let error = json!({"error_class": status, "error_message": record.error.as_deref().unwrap_or(status)});
    let call = object(json!({
        "name": record.tool.as_ref().or(record.name.as_ref()),
        "mcp_server_name": record.server_name,
        "namespaced_tool_name": namespaced,
        "mcp_server_resource": record.origin,
    }))
    .with("mcp_server_cost_info", Json::of(&record.cost_info))
    .with("arguments", Json::of(&record.arguments));
    object(json!({
        "user_api_key": record.key_hash,
        "user_api_key_alias": record.key_alias,
        "user_api_key_user_id": record.user,
        "user_api_key_team_id": record.team,
        "user_api_key_org_id": record.organization,
        "error_information": has_failed.then_some(error),
    }))
    .with("spend_logs_metadata", Json::of(&record.metadata))
    .with("mcp_tool_call_metadata", if record.kind == Kind::ToolCall { call.into() } else { Json::NULL })
}

fn object(members: serde_json::Value) -> Object {
    Json::from(members).as_object().unwrap_or_default()
}
