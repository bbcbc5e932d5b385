//! `toolyard audit`.

use std::time::Duration;

use anyhow::Context;
use jiff::Timestamp;
use toolyard_policy::KeyHash;
use toolyard_wire::{Json, Object};

use super::api::{Api, Unavailable, query};
use super::input;
use crate::output;

const PAGE: usize = 1000;
const USUAL_LIMIT: usize = 50;
const POLL: Duration = Duration::from_millis(500);

const TABLE_HEAD: [&str; 8] = ["TIME (UTC)", "STATUS", "KIND", "KEY", "SERVER", "TOOL", "MS", "ERROR"];
/// Fixed, since rows are printed as they come.
const TABLE_WIDTHS: [usize; 8] = [19, 9, 10, 16, 14, 24, 6, 0];
const CSV_COLUMNS: &[&str] = &[
    "id",
    "started",
    "ended",
    "duration_ms",
    "tenant",
    "kind",
    "status",
    "key",
    "key_alias",
    "user",
    "team",
    "organization",
    "end_user",
    "server",
    "server_id",
    "tool",
    "name",
    "arguments",
    "error",
    "spend",
    "door",
    "address",
    "session",
    "run",
    "tags",
    "metadata",
];

#[derive(clap::Args)]
pub(crate) struct Options {
    /// Only what this key did: its alias, its hash or the key itself
    #[arg(long, value_name = "KEY")]
    by: Option<String>,
    /// Only this server, by name or id
    #[arg(long)]
    server: Option<String>,
    /// Only this tool, by the server's own name for it
    #[arg(long)]
    tool: Option<String>,
    /// success, failure, denied, cancelled or unknown; several with commas
    #[arg(long)]
    status: Option<String>,
    /// tool_call, prompt, resource_read, completion, listing or management [default: all but listing]
    #[arg(long)]
    kind: Option<String>,
    /// Only this user's keys
    #[arg(long)]
    user: Option<String>,
    /// Only this team's keys
    #[arg(long)]
    team: Option<String>,
    /// Only calls made for this end user
    #[arg(long)]
    end_user: Option<String>,
    /// Only this run
    #[arg(long)]
    run: Option<String>,
    /// From this time: 2030-01-31, 2030-01-31T12:00:00Z, or an age such as 2h
    #[arg(long, value_name = "TIME")]
    since: Option<String>,
    /// Before this time
    #[arg(long, value_name = "TIME")]
    until: Option<String>,
    /// Only the newest N [default: 50 in a table or with --follow, else all]
    #[arg(long, short = 'n', value_name = "N")]
    limit: Option<usize>,
    /// Keep printing new records
    #[arg(long, short)]
    follow: bool,
    /// How to print the records [default: table; with --json, jsonl]
    #[arg(long, value_enum)]
    format: Option<Format>,
}

#[derive(Clone, Copy, PartialEq, Eq, clap::ValueEnum)]
enum Format {
    Table,
    Csv,
    Jsonl,
}

struct Log<'a> {
    api: &'a Api,
    filter: String,
}

struct Page {
    records: Vec<Json>,
    has_more: bool,
    older: Option<String>,
    newer: String,
}

pub(super) async fn run(api: &Api, options: Options) -> anyhow::Result<()> {
    let format = options.format.unwrap_or(if api.prints_json { Format::Jsonl } else { Format::Table });
    let limit = options.limit.or((format == Format::Table || options.follow).then_some(USUAL_LIMIT));
    let log = Log { api, filter: options.filter() };
    let mut page = match limit {
        Some(limit) => log.newest(limit).await?,
        None => log.page(Some(("after", "0")), PAGE).await?,
    };
    format.print_head()?;
    loop {
        page.records.iter().try_for_each(|record| format.print(record))?;
        page = match (page.has_more, options.follow) {
            (false, false) => return Ok(()),
            (true, false) => log.page(Some(("after", &page.newer)), PAGE).await?,
            (has_more, true) => log.follow(&page.newer, has_more).await?,
        };
    }
}

impl Options {
    fn filter(&self) -> String {
        // A key itself must not end up in a proxy's log of URLs.
        let hashed =
            |key: &String| if key.starts_with("sk-") { KeyHash::of(key).to_string() } else { key.clone() };
        let time = |text: &String| {
            let age = input::duration(text).ok().filter(|_| text.ends_with(char::is_alphabetic));
            age.map_or(text.clone(), |age| Timestamp::now().checked_sub(age).unwrap_or_default().to_string())
        };
        query([
            ("key", self.by.as_ref().map(hashed).as_deref()),
            ("server", self.server.as_deref()),
            ("tool", self.tool.as_deref()),
            ("status", self.status.as_deref()),
            ("kind", self.kind.as_deref()),
            ("user", self.user.as_deref()),
            ("team", self.team.as_deref()),
            ("end_user", self.end_user.as_deref()),
            ("run", self.run.as_deref()),
            ("since", self.since.as_ref().map(time).as_deref()),
            ("until", self.until.as_ref().map(time).as_deref()),
            ("count", Some("false")),
        ])
    }
}

impl Log<'_> {
    async fn page(&self, from: Option<(&str, &str)>, limit: usize) -> anyhow::Result<Page> {
        let from = from.map(|(direction, cursor)| format!("&{}", query([(direction, Some(cursor))])));
        let path =
            format!("/v1/audit?{}&limit={}{}", self.filter, limit.clamp(1, PAGE), from.unwrap_or_default());
        let page = self.api.get_raw(&path).await?;
        Ok(Page {
            records: page.array("data").unwrap_or_default(),
            has_more: page.get("has_more").and_then(Json::as_bool) == Some(true),
            older: page.str("next_cursor").map(Into::into),
            newer: page
                .str("follow_cursor")
                .context("the reply is no page of the audit log; check --url")?
                .into(),
        })
    }

    /// The last `limit` records, oldest first.
    async fn newest(&self, limit: usize) -> anyhow::Result<Page> {
        let mut all = self.page(None, limit).await?;
        while let Some(cursor) = all.older.take().filter(|_| all.records.len() < limit) {
            let page = self.page(Some(("cursor", &cursor)), limit - all.records.len()).await?;
            all.records.extend(page.records);
            all.older = page.older;
        }
        all.records.truncate(limit);
        all.records.reverse();
        Ok(Page { has_more: false, ..all })
    }

    /// The records after `cursor`. It waits out a restart of the gateway or its database.
    async fn follow(&self, cursor: &str, at_once: bool) -> anyhow::Result<Page> {
        let mut has_failed = false;
        loop {
            if has_failed || !at_once {
                tokio::time::sleep(POLL).await;
            }
            match self.page(Some(("after", cursor)), PAGE).await {
                Err(error) if error.is::<Unavailable>() => {
                    if !std::mem::replace(&mut has_failed, true) {
                        output::note(&format!("warning: {error}; still trying"));
                    }
                }
                outcome => return outcome,
            }
        }
    }
}

impl Format {
    fn print_head(self) -> anyhow::Result<()> {
        match self {
            Format::Table => output::heading(TABLE_HEAD, TABLE_WIDTHS),
            Format::Csv => output::text(&CSV_COLUMNS.join(",")),
            Format::Jsonl => Ok(()),
        }
    }

    fn print(self, record: &Json) -> anyhow::Result<()> {
        let members = || record.as_object().unwrap_or_default();
        match self {
            Format::Table => output::aligned(TABLE_HEAD, &table_row(&members()), TABLE_WIDTHS),
            Format::Csv => output::text(&csv_row(&members())),
            Format::Jsonl => output::json(record),
        }
    }
}

/// A string's contents, and any other value's JSON.
fn text_of(record: &Object, member: &str) -> Option<String> {
    record.present(member).map(|value| value.as_str().map_or_else(|| value.to_string(), Into::into))
}

fn table_row(record: &Object) -> [String; 8] {
    let text = |member| text_of(record, member);
    let tool = match text("kind").as_deref() {
        Some("management") => {
            Some([text("tool"), text("name")].into_iter().flatten().collect::<Vec<_>>().join(" "))
        }
        _ => text("tool").or_else(|| text("name")),
    };
    let key = text("key").map(|key| match key.as_str() {
        toolyard_gateway::MASTER_KEY_NAME => "master".to_owned(),
        hash => format!("{hash:.12}"),
    });
    let row = [
        text("started").map(|time| format!("{time:.19}").replace('T', " ")),
        text("status"),
        text("kind"),
        text("key_alias").or(key),
        text("server"),
        tool,
        record.get("duration_ms").and_then(Json::as_f64).map(|ms| format!("{ms:.0}")),
        Some(text("error").unwrap_or_default()),
    ];
    row.map(|cell| cell.map_or("-".into(), |cell| output::shortened(&cell, 120)))
}

fn csv_row(record: &Object) -> String {
    let cells = CSV_COLUMNS.iter().map(|column| csv_cell(&text_of(record, column).unwrap_or_default()));
    cells.collect::<Vec<_>>().join(",")
}

/// Spreadsheets run a cell that starts like a formula, quoted or not, and some split cells at `;` or a tab.
fn csv_cell(text: &str) -> String {
    let starts_formula = |rest: &str| {
        let rest = rest.trim_start_matches(|c: char| c.is_whitespace() || c == '"');
        rest.starts_with(['=', '+', '-', '@', '＝', '＋', '－', '＠'])
    };
    let defused = |part: &str| format!("{}{part}", if starts_formula(part) { "'" } else { "" });
    let text: String = text.split_inclusive([';', '\t', '\n']).map(defused).collect();
    if text.contains([',', '"', ';', '\t', '\n']) {
        format!("\"{}\"", text.replace('"', "\"\""))
    } else {
        text
    }
}
