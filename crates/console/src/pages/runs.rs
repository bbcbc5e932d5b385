//! Runs as trees, and one run with its events.

use std::pin::pin;
use std::sync::Arc;
use std::time::Duration;

use askama::Template;
use futures_util::StreamExt;
use jiff::Timestamp;
use toolyard_runs::Frame;
use toolyard_wire::{Json, Object};

use crate::reply::{self, Outcome, Problem};
use crate::routes::Routes;
use crate::show::{Badge, Facts, Time, capped, count, counted, duration, link};
use crate::visit::Visit;

const PAGE: usize = 100;
/// A family is looked for among this many of the newest runs.
const MOST_SEARCHED: usize = 500;
const DEEPEST: usize = 16;
const MOST_EVENTS: usize = 300;
/// A live run's events have no end, so a pause stands for it.
const PAUSE: Duration = Duration::from_millis(200);

#[derive(Template)]
#[template(path = "runs.html")]
struct List {
    rows: Vec<Row>,
    /// A link, or empty.
    older: String,
    is_first: bool,
}

#[derive(Clone)]
struct Row {
    id: String,
    parent: String,
    /// The lines that lead to it in its tree.
    twig: String,
    status: String,
    driver: String,
    calls: String,
    started: Time,
    took: String,
    outcome: String,
    is_live: bool,
}

#[derive(Template)]
#[template(path = "run.html")]
struct Detail<'a> {
    csrf: &'a str,
    run: Row,
    may_stop: bool,
    facts: Facts,
    rows: Vec<Row>,
    events: Vec<Event>,
    /// A link, or empty.
    later: String,
}

struct Event {
    time: Time,
    name: String,
    /// For a subagent's.
    twig: String,
    text: String,
    is_bad: bool,
}

pub(super) fn register(routes: &mut Routes) {
    routes.get("runs", list);
    routes.get("run", detail);
    routes.change("run-stop", stop);
}

async fn list(visit: Arc<Visit>) -> Outcome {
    let after = visit.query.get("after");
    let (runs, has_more) = newest(&visit, after, PAGE).await?;
    let older = runs.last().filter(|_| has_more).map(|run| link("runs", &[("after", &run.id)]));
    let mut rows = Vec::new();
    for root in runs.iter().filter(|run| runs.iter().all(|other| other.id != run.parent)) {
        grow(&mut rows, root, &runs, "", None);
    }
    visit.page("runs", "Runs", &List { rows, older: older.unwrap_or_default(), is_first: after.is_none() })
}

async fn newest(visit: &Visit, after: Option<&str>, limit: usize) -> Result<(Vec<Row>, bool), Problem> {
    let page = visit.console.runs.list(&visit.access, after, limit).await?;
    let runs = page.array("data").unwrap_or_default();
    Ok((runs.iter().map(Row::of).collect(), page.get("has_more") == Some(&Json::TRUE)))
}

/// Adds `run` and all below it. `is_last` is unset for a root.
fn grow(rows: &mut Vec<Row>, run: &Row, all: &[Row], stem: &str, is_last: Option<bool>) {
    let (twig, below) = is_last.map_or(("", ""), |is_last| if is_last { ("└ ", "  ") } else { ("├ ", "│ ") });
    rows.push(Row { twig: format!("{stem}{twig}"), ..run.clone() });
    let children: Vec<_> = all.iter().rev().filter(|other| other.parent == run.id).collect();
    for (place, child) in children.iter().enumerate() {
        grow(rows, child, all, &format!("{stem}{below}"), Some(place + 1 == children.len()));
    }
}

async fn detail(visit: Arc<Visit>) -> Outcome {
    let (runs, id) = (&visit.console.runs, visit.query.text("id"));
    if let Some(response) = reply::elsewhere(runs.place(visit.access.tenant().id(), id, None).await) {
        return Ok(response);
    }
    let summary = runs.get(&visit.access, id).await?;
    let run = Row::of(&summary);
    let mut line = vec![run.clone()];
    while let Some(parent) =
        line.last().map(|it| it.parent.clone()).filter(|it| !it.is_empty() && line.len() < DEEPEST)
        && let Ok(parent) = runs.get(&visit.access, &parent).await
    {
        line.push(Row::of(&parent));
    }
    let (mut family, _) = newest(&visit, None, MOST_SEARCHED).await?;
    family.retain(|other| line.iter().all(|own| own.id != other.id));
    family.extend(line.iter().cloned());
    let mut rows = Vec::new();
    grow(&mut rows, line.last().unwrap_or(&run), &family, "", None);

    let summary = summary.as_object().unwrap_or_default();
    let mut facts = Facts::default();
    facts.add("Driven by", Some(&run.driver));
    facts.add("Model", summary.str("model"));
    facts.link("Tool calls", Some(&run.calls), |_| link("activity", &[("run", id)]));
    facts.add("Most calls", summary.get("max_calls").and_then(Json::as_i64));
    facts.add(
        "Tokens",
        summary.object("usage").and_then(|it| it.get("total_tokens")?.as_i64()).map(|it| count(it as u64)),
    );
    facts.add("Took", Some(&run.took).filter(|_| !run.is_live));
    facts.add("Id", Some(id));
    facts.add("Session", summary.str("session_id").filter(|session| session != id));
    let (events, later) = events(&visit, &run).await?;
    let may_stop = run.is_live && visit.stands(|standing| !standing.role().is_read_only());
    visit.page("runs", "Run", &Detail { csrf: &visit.csrf, run, may_stop, facts, rows, events, later })
}

/// One page of events, with the pieces of a message joined, and the link to the next.
async fn events(visit: &Visit, run: &Row) -> Result<(Vec<Event>, String), Problem> {
    let after = visit.query.text("after").parse().unwrap_or(0);
    let mut frames = pin!(visit.console.runs.events(visit.access.clone(), run.id.clone(), after).await?);
    let mut events: Vec<Event> = Vec::new();
    let wait = if run.is_live { PAUSE } else { 50 * PAUSE };
    let deadline = tokio::time::Instant::now() + wait;
    while let Ok(Some(Frame::Events(frame))) = tokio::time::timeout_at(deadline, frames.next()).await {
        for (number, event) in frame {
            let (mut event, is_full) =
                (Event::of(&event.as_object().unwrap_or_default()), events.len() == MOST_EVENTS);
            // The answer has just been shown, as the last message.
            if event.name == "run.completed" && events.last().is_some_and(|last| last.text == event.text) {
                event.text.clear();
            }
            match events.last_mut().filter(|last| last.name == "message" && event.name == "message") {
                Some(last) => last.text += &event.text,
                None if is_full => {
                    return Ok((
                        events,
                        link("run", &[("id", &run.id), ("after", &(number - 1).to_string())]),
                    ));
                }
                None => events.push(event),
            }
        }
    }
    Ok((events, String::new()))
}

async fn stop(visit: Arc<Visit>) -> Outcome {
    let (runs, id) = (&visit.console.runs, visit.form.text("id"));
    if let Some(response) = reply::elsewhere(runs.place(visit.access.tenant().id(), id, None).await) {
        return Ok(response);
    }
    runs.stop(&visit.access, id).await?;
    Ok(visit.done(&link("run", &[("id", id)]), "The run was told to stop."))
}

fn moment(object: &Object, name: &str) -> Option<Timestamp> {
    Timestamp::from_microsecond((object.get(name)?.as_f64()? * 1e6) as i64).ok()
}

impl Row {
    fn of(summary: &Json) -> Row {
        let run = summary.as_object().unwrap_or_default();
        let text = |name: &str| run.str(name).unwrap_or_default().into_owned();
        let (status, started) = (text("status"), moment(&run, "created_at"));
        let is_live = matches!(&*status, "running" | "waiting_for_approval" | "stopping");
        let took = started.zip(moment(&run, "updated_at")).filter(|_| !is_live);
        let outcome = ["error", "reason", "output"].iter().find_map(|name| run.str(name)).unwrap_or_default();
        Row {
            id: text("run_id"),
            parent: text("parent_run_id"),
            twig: String::new(),
            driver: run.str("agent").map_or_else(|| text("driver"), String::from),
            calls: count(run.get("calls").and_then(Json::as_i64).unwrap_or(0) as u64),
            started: Time::ago(started),
            took: duration(took.and_then(|(started, ended)| ended.duration_since(started).try_into().ok())),
            outcome: format!("{outcome:.200}"),
            status,
            is_live,
        }
    }

    fn badge(&self) -> Badge {
        Badge::of(&self.status)
    }

    fn short_id(&self) -> String {
        format!("{:.16}", self.id)
    }
}

impl Event {
    fn of(event: &Object) -> Event {
        const TOLD: [&str; 15] = [
            "delta",
            "text",
            "tool",
            "goal",
            "status",
            "preview",
            "summary",
            "command",
            "choice",
            "output",
            "error",
            "reason",
            "tool_count",
            "duration",
            "duration_seconds",
        ];
        let name = event.str("event").unwrap_or_default().replace("message.delta", "message");
        let told = |member: &&str| match (*member, event.present(member)?) {
            ("tool_count", calls) => Some(counted(calls.as_i64()? as usize, "call")),
            ("duration" | "duration_seconds", seconds) => {
                Some(duration(Duration::try_from_secs_f64(seconds.as_f64()?).ok()))
            }
            ("preview", _) if event.get("goal").is_some() => None,
            (_, value) => value.as_str().map(String::from),
        };
        let depth = event.get("depth").and_then(Json::as_i64).unwrap_or(0).clamp(0, DEEPEST as i64) as usize;
        Event {
            time: Time::exact(moment(event, "timestamp")),
            twig: if depth == 0 { String::new() } else { "  ".repeat(depth - 1) + "└ " },
            text: capped(TOLD.iter().filter_map(told).collect::<Vec<_>>().join(" · ")),
            is_bad: event.present("error").is_some_and(|error| error.as_bool() != Some(false))
                || (name == "subagent.complete" && event.str("status").as_deref() != Some("completed")),
            name,
        }
    }
}
