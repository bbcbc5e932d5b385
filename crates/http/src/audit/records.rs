//! `GET /v1/audit`.

use http::StatusCode;
use serde::Serialize;
use toolyard_admin::Own;
use toolyard_store::{Filter, Paging, StoredRecord};
use toolyard_wire::{Json, Object};

use super::Fault;
use super::query::Query;
use crate::incoming::Incoming;
use crate::reply::{self, Response};

pub(super) async fn list(request: &Incoming) -> Result<Response, Fault> {
    let mut query = Query::of(&request.uri);
    let filter = filter(&mut query)?;
    let paging = match (query.parsed("cursor")?, query.parsed("after")?) {
        (None, None) => Paging::Newest { skip: 0 },
        (Some(cursor), None) => Paging::Before(cursor),
        (None, Some(cursor)) => Paging::After(cursor),
        _ => return Err(Fault::invalid("Give `cursor` to go back or `after` to follow, not both".into())),
    };
    let limit = query.number("limit", 1..=1000)?.unwrap_or(100);
    let counts = query.parsed("count")?.unwrap_or(true);
    let ledger = query.text("ledger");
    query.refuse_the_rest()?;

    let mut reader = request.app.admin.ledger(&request.access, filter, Own::Key).await?;
    ledger.iter().try_for_each(|name| reader.turn_to(name))?;
    let page = reader.page(paging, limit as usize).await?;
    let total = if counts { Some(reader.count().await?) } else { None };
    let older = (page.more && !matches!(paging, Paging::After(_))).then(|| page.older.to_string());
    let body = Object::new()
        .with("data", Json::array_of(&page.records.iter().map(row).collect::<Vec<_>>()))
        .with("total", Json::of(&total))
        .with("has_more", page.more)
        .with("next_cursor", Json::of(&older))
        .with("follow_cursor", page.newer.to_string());
    Ok(reply::encoded(StatusCode::OK, body.to_json().into_bytes()))
}

fn filter(query: &mut Query) -> Result<Filter, Fault> {
    let mut filter = Filter::from_words(|name| query.text(name));
    filter.id = query.parsed("id")?;
    (filter.since, filter.until) = (query.time("since")?, query.time("until")?);
    filter.statuses = query.list("status")?;
    filter.select_kinds(query.list("kind")?);
    Ok(filter)
}

fn row(record: &StoredRecord) -> Json {
    let time = |time: jiff::Timestamp| format!("{time:.6}");
    let duration = record.ended.map(|ended| ended.duration_since(record.started).as_micros() as f64 / 1000.0);
    let members = [
        member("id", &record.id.to_string()),
        member("kind", &record.kind.name()),
        member("status", &record.status.name()),
        member("started", &time(record.started)),
        member("ended", &record.ended.map(time)),
        member("duration_ms", &duration),
        member("tenant", &record.tenant),
        member("key", &record.key_hash),
        member("key_alias", &record.key_alias),
        member("user", &record.user),
        member("team", &record.team),
        member("organization", &record.organization),
        member("end_user", &record.end_user),
        member("server", &record.server_name),
        member("server_id", &record.server_id),
        member("tool", &record.tool),
        member("name", &record.name),
        member("arguments", &record.arguments),
        member("error", &record.error),
        member("spend", &record.spend),
        member("door", &record.door),
        member("address", &record.address),
        member("session", &record.session),
        member("run", &record.run),
        member("tags", &record.tags),
        member("metadata", &record.metadata),
    ];
    members.into_iter().fold(Object::new(), |row, (name, value)| row.with(name, value)).into()
}

fn member(name: &'static str, value: &impl Serialize) -> (&'static str, Json) {
    (name, Json::of(value))
}
