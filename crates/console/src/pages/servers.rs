//! The servers, and one server: its state and the reason for it, its log and its tools.

use std::sync::Arc;

use askama::Template;
use http::StatusCode;
use serde_json::Value;
use toolyard_admin::Sight;
use toolyard_gateway::ServerStatus;

use super::catalogue::{Catalogue, Tool};
use super::pager::{Pager, matches};
use crate::reply::{Outcome, Problem};
use crate::routes::Routes;
use crate::show::{Badge, Facts, Prose, Time, link};
use crate::visit::Visit;

const MOST_TOOLS: usize = 100;

#[derive(Template)]
#[template(path = "servers.html")]
struct List<'a> {
    csrf: &'a str,
    is_admin: bool,
    has_any: bool,
    search: &'a str,
    servers: &'a [Row],
    pager: Pager,
}

pub(super) struct Row {
    pub(super) status: ServerStatus,
    pub(super) link: String,
    pub(super) badge: Badge,
    pub(super) since: Time,
    /// Why it is in this state.
    pub(super) reason: Prose,
}

#[derive(Template)]
#[template(path = "server.html")]
struct Detail<'a> {
    csrf: &'a str,
    row: Row,
    description: String,
    remedy: Prose,
    next_retry: Time,
    warnings: Vec<Prose>,
    may_reconnect: bool,
    takes_account: bool,
    may_edit: bool,
    is_from_file: bool,
    reads_everything: bool,
    facts: Facts,
    settings: Facts,
    tools: Vec<Tool>,
    has_more_tools: bool,
}

pub(super) fn register(routes: &mut Routes) {
    routes.get("servers", list);
    routes.get("server", detail);
    routes.change("server-reconnect", reconnect);
    routes.change("server-delete", delete);
    routes.change("reload", reload);
}

/// Those in trouble first.
pub(super) fn rows(servers: Vec<ServerStatus>) -> Vec<Row> {
    let mut rows: Vec<_> = servers.into_iter().map(Row::of).collect();
    rows.sort_by_key(|row| !matches!(row.badge.tone, "bad" | "warn"));
    rows
}

async fn list(visit: Arc<Visit>) -> Outcome {
    let mut all = rows(visit.admin().status(&visit.access)?.servers);
    let (has_any, search) = (!all.is_empty(), visit.query.text("q"));
    let words = search.to_lowercase();
    all.retain(|row| matches(&words, &[&row.status.name, row.status.status, row.status.transport]));
    let (servers, pager) = Pager::cut(&visit, "server", &all);
    visit.page(
        "servers",
        "Servers",
        &List { csrf: &visit.csrf, is_admin: visit.is_admin(), has_any, search, servers, pager },
    )
}

async fn detail(visit: Arc<Visit>) -> Outcome {
    let shown = visit.view().await?.server(visit.query.text("id"))?;
    let (id, config) = (shown.server.id(), shown.server.config());
    let status =
        visit.admin().status(&visit.access)?.servers.into_iter().find(|it| it.server_id == id.as_str());
    let status =
        status.ok_or_else(|| Problem::new(StatusCode::NOT_FOUND, "The server has just been deleted"))?;
    // Listing would wake a server that is down, and looking at it should not.
    let mut tools = if status.tools > 0 { Catalogue::if_quick(&visit, id).await } else { Vec::new() };

    let mut facts = Facts::default();
    facts.add("Transport", Some(status.transport));
    facts.add("Protocol", status.protocol);
    facts.add("Process", status.pid);
    facts.add("Connections", Some(status.connections));
    facts.add("Calls in flight", Some(status.in_flight));
    facts.add("Breaker", Some(status.breaker.replace('_', " ")));
    facts.add("Id", Some(id));
    let page = Detail {
        csrf: &visit.csrf,
        description: config.description.clone().unwrap_or_default(),
        remedy: Prose(status.remedy.clone().unwrap_or_default()),
        next_retry: Time::read(status.next_retry.as_deref()),
        warnings: status.warnings.iter().map(Prose::of).collect(),
        takes_account: visit
            .access
            .tenant()
            .state()
            .server(status.server_id.as_str())
            .is_some_and(|it| it.config().takes_accounts()),
        may_reconnect: visit.is_admin() && !status.disabled,
        may_edit: visit.is_admin() && !config.from_file,
        is_from_file: config.from_file,
        reads_everything: visit.reads_everything(),
        facts,
        settings: if shown.sight == Sight::Settings { settings(&config.view()) } else { Facts::default() },
        has_more_tools: !tools.split_off(tools.len().min(MOST_TOOLS)).is_empty(),
        tools,
        row: Row::of(status),
    };
    visit.page("servers", shown.server.name(), &page)
}

/// The settings as they were understood, with secrets masked.
fn settings(view: &Value) -> Facts {
    const SHOWN_ELSEWHERE: [&str; 6] = ["name", "id", "transport", "error", "description", "enabled"];
    let plain = |value: &Value| value.as_str().map_or_else(|| value.to_string(), str::to_owned);
    let mut facts = Facts::default();
    for (name, value) in
        view.as_object().into_iter().flatten().filter(|(name, _)| !SHOWN_ELSEWHERE.contains(&name.as_str()))
    {
        let lines: Vec<_> = match value {
            Value::Array(items) => items.iter().map(plain).collect(),
            Value::Object(members) => {
                members.iter().map(|(name, value)| format!("{name}: {}", plain(value))).collect()
            }
            other => vec![plain(other)],
        };
        facts.add(name, Some(lines.join("\n")));
    }
    facts
}

async fn reconnect(visit: Arc<Visit>) -> Outcome {
    let status = visit.admin().reconnect(&visit.access, visit.form.text("id")).await?;
    Ok(visit.done(&link("server", &[("id", &status.server_id)]), "The server was told to reconnect."))
}

async fn delete(visit: Arc<Visit>) -> Outcome {
    visit.admin().delete_server(&visit.access, visit.form.text("id")).await?;
    Ok(visit.done("servers", "The server is deleted."))
}

async fn reload(visit: Arc<Visit>) -> Outcome {
    let reloaded = visit.admin().reload_for(&visit.access, false).await?;
    let mut note = "The config files were read again.".to_owned();
    reloaded
        .needs_restart
        .iter()
        .for_each(|setting| note += &format!(" `{setting}` changes at the next start."));
    reloaded.diagnostics.iter().for_each(|diagnostic| note += &format!(" {diagnostic}."));
    Ok(visit.done("servers", &note))
}

impl Row {
    fn of(status: ServerStatus) -> Row {
        let mut badge = Badge::of(status.status);
        if status.breaker != "closed" && badge.tone != "bad" {
            badge = Badge { tone: "bad", word: "breaker open".to_owned() };
        }
        let usual = match status.status {
            "disabled" => "Switched off in its settings",
            "configured" => "Not used yet, or each caller has a connection of its own",
            "lazy" => "Starts at its first call",
            "idle" => "Stopped while unused, and starts at the next call",
            "connecting" => "Starting",
            "connected" if status.tools == 0 => "It lists no tools, or its filters leave none",
            _ => "",
        };
        // A server that works again keeps its last error.
        let error = status.error.as_deref().filter(|_| badge.tone != "ok");
        let reason = Prose::of(error.or(status.warnings.first().map(String::as_str)).unwrap_or(usual));
        Row {
            link: link("server", &[("id", &status.server_id)]),
            since: Time::read(status.since.as_deref()),
            badge,
            reason,
            status,
        }
    }
}
