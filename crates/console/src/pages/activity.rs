//! The audit log as it grows, and one record.

use std::str::FromStr;
use std::sync::Arc;

use askama::Template;
use http::StatusCode;
use jiff::civil::DateTime;
use jiff::tz::Offset;
use serde_json::Value;
use toolyard_admin::Own;
use toolyard_policy::MASTER_USER;
use toolyard_store::{Filter, Kind, Paging, Status, StoredRecord};

use super::keys;
use crate::reply::{Outcome, Problem};
use crate::request::Params;
use crate::routes::Routes;
use crate::show::{Badge, Facts, Prose, Time, count, duration, link, pretty, recorded_key};
use crate::visit::Visit;

const PAGE: usize = 50;
/// How many records one page looks through, so that a filter which matches little stays quick.
const REACH: u32 = 100_000;
const IN_FORM: [&str; 6] = ["kind", "status", "server", "tool", "key", "until"];
/// The filters that only links set.
const LINKED: [&str; 5] = ["run", "session", "user", "team", "end_user"];

#[derive(Template)]
#[template(path = "activity.html")]
struct Log<'a> {
    query: &'a Params,
    statuses: &'static [Status],
    kinds: &'static [Kind],
    /// Each one's id and name.
    servers: Vec<(String, String)>,
    keys: Vec<String>,
    /// Each one's name and value, and the link without it.
    linked: Vec<(&'static str, &'a str, String)>,
    is_filtered: bool,
    is_live: bool,
    rows: Vec<Row>,
    /// Links, or empty.
    newest: String,
    older: String,
    /// How many records were looked through, if the page is short for that reason.
    searched: String,
}

struct Row {
    link: String,
    time: Time,
    badge: Badge,
    server: String,
    name: String,
    key: String,
    is_acted: bool,
    detail: String,
    took: String,
}

#[derive(Template)]
#[template(path = "record.html")]
struct Detail {
    row: Row,
    error: Prose,
    /// The link that explains a refusal, or empty.
    why: String,
    facts: Facts,
    /// Each with its heading.
    payloads: Vec<(&'static str, String)>,
}

pub(super) fn register(routes: &mut Routes) {
    routes.get("activity", log);
    routes.get("record", detail);
}

async fn log(visit: Arc<Visit>) -> Outcome {
    let query = &visit.query;
    let before = parsed(query, "before")?;
    let ledger = visit.admin().ledger(&visit.access, filter(query)?, Own::Key).await?;
    let page = ledger.page(before.map_or(Paging::Newest { skip: 0 }, Paging::Before), PAGE).await?;
    let servers = visit.view().await?.servers(None)?;
    let mut servers: Vec<_> =
        servers.iter().map(|it| (it.server.id().to_string(), it.server.name().to_owned())).collect();
    if let Some(gone) = query.get("server").filter(|word| servers.iter().all(|(id, _)| id != word)) {
        servers.push((gone.to_owned(), gone.to_owned()));
    }
    let linked = LINKED.into_iter().filter_map(|name| {
        Some((name, query.get(name)?, query.link("activity", &[(name, ""), ("before", "")])))
    });
    let log = Log {
        query,
        statuses: Status::ALL,
        kinds: Kind::ALL,
        servers,
        keys: keys::suggestions(&visit).await?,
        linked: linked.collect(),
        is_filtered: IN_FORM.iter().chain(&LINKED).any(|name| query.has(name)),
        is_live: before.is_none() && !query.has("until"),
        rows: page.records.iter().map(Row::of).collect(),
        newest: before.map(|_| query.link("activity", &[("before", "")])).unwrap_or_default(),
        older: if page.more {
            query.link("activity", &[("before", &page.older.to_string())])
        } else {
            String::new()
        },
        searched: if page.more && page.records.len() < PAGE { count(REACH.into()) } else { String::new() },
    };
    visit.page("activity", "Activity", &log)
}

fn filter(query: &Params) -> Result<Filter, Problem> {
    let is_offered = |name| IN_FORM.contains(&name) || LINKED.contains(&name);
    let mut filter =
        Filter::from_words(|name| query.get(name).filter(|_| is_offered(name)).map(String::from));
    filter.statuses = parsed(query, "status")?.into_iter().collect();
    filter.select_kinds(parsed(query, "kind")?);
    filter.until = parsed::<DateTime>(query, "until")?.and_then(|time| Offset::UTC.to_timestamp(time).ok());
    // A time finds its place by the index, which may be further back than the reach.
    filter.reach = filter.until.is_none().then_some(REACH);
    Ok(filter)
}

fn parsed<T: FromStr<Err: std::fmt::Display>>(query: &Params, name: &str) -> Result<Option<T>, Problem> {
    query
        .get(name)
        .map(str::parse)
        .transpose()
        .map_err(|cause| Problem::invalid(format!("`{name}`: {cause}")))
}

async fn detail(visit: Arc<Visit>) -> Outcome {
    let missing =
        || Problem::new(StatusCode::NOT_FOUND, "There is no such record, or it is past its retention");
    let filter = Filter { id: Some(parsed(&visit.query, "id")?.ok_or_else(missing)?), ..Filter::default() };
    let ledger = visit.admin().ledger(&visit.access, filter, Own::Key).await?;
    let record = ledger.page(Paging::Newest { skip: 0 }, 1).await?.records.pop().ok_or_else(missing)?;
    let (row, hash) = (Row::of(&record), record.key_hash.as_deref().unwrap_or_default());

    let others = |name: &'static str| move |value: &str| link("activity", &[(name, value)]);
    let mut facts = Facts::default();
    facts.add("Kind", Some(record.kind.name().replace('_', " ")));
    facts.add("Started", Some(format!("{:.3}", record.started)));
    facts.add("Took", record.ended.map(|_| &row.took));
    facts.add(if record.kind == Kind::Management { "Subject" } else { "Called as" }, record.name.as_ref());
    facts.link("Server", record.server_name.as_ref(), |_| {
        link("server", &[("id", record.server_id.as_deref().unwrap_or_default())])
    });
    facts.link("Key", Some(&row.key), |_| link("activity", &[("key", hash)]));
    facts.add("Really sent by", actor(&record));
    facts.link("User", record.user.as_ref().filter(|user| *user != MASTER_USER), others("user"));
    facts.link("Team", record.team.as_ref(), others("team"));
    facts.link("End user", record.end_user.as_ref(), others("end_user"));
    facts.link("Session", record.session.as_ref(), others("session"));
    facts.link("Run", record.run.as_ref(), |id| link("run", &[("id", id)]));
    facts.add("Door", record.door.as_ref());
    facts.add("From", record.address.as_ref());
    facts.add("Spend", Some(record.spend).filter(|spend| *spend > 0.0));
    facts.add("Id", Some(record.id));
    let heading = if record.kind == Kind::Management { "Changes" } else { "Arguments" };
    let payloads = [(heading, &record.arguments), ("Metadata", &record.metadata), ("Tags", &record.tags)];
    let is_explained = record.kind == Kind::ToolCall && record.error.is_some();
    let why = record.name.as_deref().filter(|_| is_explained).map(|tool| explain_link(&record, tool));
    let page = Detail {
        error: Prose(record.error.clone().unwrap_or_default()),
        why: why.unwrap_or_default(),
        facts,
        payloads: payloads
            .into_iter()
            .filter_map(|(heading, json)| Some((heading, pretty(json.as_ref()?.get()))))
            .collect(),
        row,
    };
    visit.page("activity", "Record", &page)
}

/// A door that addresses one server takes the tool's own name, which means nothing on `/mcp`.
fn explain_link(record: &StoredRecord, sent: &str) -> String {
    let server = record.server_id.as_deref().filter(|_| record.tool.as_deref() == Some(sent));
    let key = record.key_hash.as_deref().unwrap_or_default();
    link("explain", &[("key", key), ("tool", sent), ("server", server.unwrap_or_default())])
}

/// Who acted as the record's key. Any caller may write metadata, but only the console gives it this door.
fn actor(record: &StoredRecord) -> Option<String> {
    let metadata = record.metadata.as_ref().filter(|_| record.door.as_deref() == Some("console"))?;
    let metadata: Value = serde_json::from_str(metadata.get()).ok()?;
    Some(recorded_key(
        metadata["acted_by"].as_str()?,
        metadata["acted_by_alias"].as_str().unwrap_or_default(),
    ))
}

impl Row {
    fn of(record: &StoredRecord) -> Row {
        let text = |text: &Option<String>| text.clone().unwrap_or_default();
        let took = record.ended.and_then(|ended| ended.duration_since(record.started).try_into().ok());
        let is_change = record.kind == Kind::Management;
        let arguments = record.arguments.as_ref().map(|json| json.get());
        let detail = record.error.as_deref().or(if is_change { record.name.as_deref() } else { arguments });
        Row {
            link: link("record", &[("id", &record.id.to_string())]),
            time: Time::exact(record.started),
            badge: if is_change && record.error.is_none() {
                Badge::of("change")
            } else {
                Badge::of(record.status.name())
            },
            server: text(&record.server_name),
            name: format!(
                "{:.120}",
                record.tool.as_deref().or(record.name.as_deref()).unwrap_or(record.kind.name())
            ),
            key: recorded_key(&text(&record.key_hash), &text(&record.key_alias)),
            is_acted: actor(record).is_some(),
            detail: format!("{:.200}", detail.unwrap_or_default()),
            took: duration(took.filter(|_| !is_change)),
        }
    }
}
