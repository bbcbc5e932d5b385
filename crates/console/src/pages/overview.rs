//! The first page: what needs attention, and how calls have gone.

use std::sync::Arc;

use askama::Template;
use toolyard_gateway::ServerStatus;
use toolyard_store::{Counts, Ranked, Slot, Usage, Window};

use super::attention::{self, Issue};
use super::servers::{self, Row};
use crate::chart::{Chart, Series, Shape};
use crate::reply::Outcome;
use crate::routes::Routes;
use crate::show::{count, counted, duration, link, recorded_key};
use crate::visit::Visit;

const MOST_ISSUES: usize = 5;
const ALL_ISSUES: usize = 500;

/// Each window's name in links, its label, and the length of its slots.
const WINDOWS: [(Window, &str, &str, &str); 4] = [
    (Window::Hour, "1h", "1 hour", "minute"),
    (Window::Day, "24h", "24 hours", "30 min"),
    (Window::Week, "7d", "7 days", "4 hours"),
    (Window::Month, "30d", "30 days", "day"),
];

#[derive(Template)]
#[template(path = "overview.html")]
struct Overview {
    /// The link, label and whether it is the one shown.
    windows: Vec<(String, &'static str, bool)>,
    window: &'static str,
    /// Records are kept for less than the window.
    is_cut_short: bool,
    health: String,
    issues: Vec<Issue>,
    more_issues: usize,
    is_admin: bool,
    servers: Vec<Row>,
    /// Only for those who may read all records.
    traffic: Option<Traffic>,
}

struct Traffic {
    is_empty: bool,
    uncounted: String,
    figures: Vec<Figure>,
    charts: [Chart; 3],
    /// Each with its title.
    rankings: [(&'static str, Vec<Rank>); 2],
}

struct Figure {
    label: &'static str,
    value: String,
    note: String,
    link: String,
}

struct Rank {
    server: String,
    name: String,
    link: String,
    calls: String,
    /// Of the busiest one's calls, in percent.
    share: u64,
    errors: String,
    is_failing: bool,
    mean: String,
}

pub(super) fn register(routes: &mut Routes) {
    routes.get("overview", overview);
}

async fn overview(visit: Arc<Visit>) -> Outcome {
    // Counts end with their records, so a window past the first that holds them all would only show less.
    let retention = visit.admin().gateway().settings().audit.retention;
    let longest = WINDOWS.iter().position(|(window, ..)| retention.is_some_and(|age| age <= window.length()));
    let offered = &WINDOWS[..longest.map_or(WINDOWS.len(), |place| place + 1)];
    let chosen = offered.iter().find(|(_, name, ..)| *name == visit.query.text("window"));
    let (window, _, label, slot) = *chosen.or(offered.get(1)).unwrap_or(&offered[0]);
    let status = visit.admin().status(&visit.access)?;
    let usage = match visit.reads_everything() {
        true => Some(visit.admin().usage(&visit.access, window).await?),
        false => None,
    };
    let mut issues = attention::gather(&visit, &status, usage.as_ref()).await?;
    let page = Overview {
        windows: offered
            .iter()
            .map(|&(own, name, label, _)| (link("overview", &[("window", name)]), label, own == window))
            .collect(),
        window: label,
        is_cut_short: retention.is_some_and(|age| age < window.length()),
        health: health(&status.servers),
        more_issues: issues
            .split_off(issues.len().min(if visit.query.has("all") { ALL_ISSUES } else { MOST_ISSUES }))
            .len(),
        issues,
        is_admin: visit.is_admin(),
        servers: servers::rows(status.servers),
        traffic: usage.map(|usage| Traffic::of(&usage, window, slot)),
    };
    visit.page("overview", "Overview", &page)
}

fn health(servers: &[ServerStatus]) -> String {
    let connected = servers.iter().filter(|server| server.connected).count();
    let tools = counted(servers.iter().map(|server| server.tools).sum(), "tool");
    match servers.len() {
        0 => "The gateway is running, and has no servers yet.".to_owned(),
        all => format!("{connected} of {} connected · {tools}", counted(all, "server")),
    }
}

impl Traffic {
    fn of(usage: &Usage, window: Window, slot: &str) -> Traffic {
        let Slot { counts, latencies, .. } = &usage.whole;
        let figure = |label, value, note, status| Figure {
            label,
            value,
            note,
            link: link("activity", &[("status", status)]),
        };
        let of_calls = |part| format!("{} of calls", percent(part, counts.calls));
        let succeeded = percent(counts.calls - counts.failed - counts.denied, counts.calls);
        let slowest = format!("95% within {}", duration(latencies.quantile(0.95)));
        let chart =
            |title: String, shape, series: &[Series]| Chart::new(title, shape, window, &usage.slots, series);
        let calls = Series { name: "calls", colour: "main", value: |slot| Some(slot.counts.calls as f64) };
        let failed = Series { name: "failed", colour: "bad", value: |slot| Some(slot.counts.failed as f64) };
        let denied = Series { name: "denied", colour: "warn", value: |slot| Some(slot.counts.denied as f64) };
        let median = Series { name: "median", colour: "main", value: |slot| millis(slot, 0.5) };
        let slow = Series { name: "p95", colour: "other", value: |slot| millis(slot, 0.95) };
        let tool = |it: &Ranked| {
            (it.label.clone(), it.tool.clone(), link("activity", &[("server", &it.id), ("tool", &it.tool)]))
        };
        let key = |it: &Ranked| {
            (String::new(), recorded_key(&it.id, &it.label), link("activity", &[("key", &it.id)]))
        };
        Traffic {
            is_empty: counts.calls == 0,
            // A few always arrive between counting and reading.
            uncounted: if usage.uncounted > 1000 { count(usage.uncounted) } else { String::new() },
            figures: vec![
                figure("Calls", count(counts.calls), format!("{succeeded} without an error"), ""),
                figure("Failed", count(counts.failed), of_calls(counts.failed), "failure"),
                figure("Denied", count(counts.denied), of_calls(counts.denied), "denied"),
                figure("Median latency", duration(latencies.quantile(0.5)), slowest, ""),
            ],
            charts: [
                chart(format!("Calls per {slot}"), Shape::Bars, &[calls]),
                chart("Errors".to_owned(), Shape::Bars, &[failed, denied]),
                chart("Latency".to_owned(), Shape::Lines, &[median, slow]),
            ],
            rankings: [
                ("Busiest tools", ranks(&usage.tools, tool)),
                ("Busiest keys", ranks(&usage.keys, key)),
            ],
        }
    }
}

/// `named` gives the server, name and link.
fn ranks(all: &[Ranked], named: impl Fn(&Ranked) -> (String, String, String)) -> Vec<Rank> {
    let most = all.first().map_or(1, |busiest| busiest.counts.calls.max(1));
    let rank = |ranked: &Ranked| {
        let ((server, name, link), Counts { calls, failed, denied, .. }) = (named(ranked), ranked.counts);
        Rank {
            server,
            name,
            link,
            calls: count(calls),
            share: (100 * calls).div_ceil(most),
            errors: percent(failed + denied, calls),
            is_failing: 10 * (failed + denied) >= calls,
            mean: duration(ranked.counts.mean()),
        }
    };
    all.iter().map(rank).collect()
}

fn millis(slot: &Slot, share: f64) -> Option<f64> {
    slot.latencies.quantile(share).map(|time| time.as_secs_f64() * 1e3)
}

/// Never 0% or 100% unless it is exactly that.
fn percent(part: u64, whole: u64) -> String {
    match part {
        0 => "0%".to_owned(),
        _ if part == whole => "100%".to_owned(),
        _ => format!("{:.1}%", (100.0 * part as f64 / whole as f64).clamp(0.1, 99.9)),
    }
}
