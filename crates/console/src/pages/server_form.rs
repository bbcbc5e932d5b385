//! Adding and editing a server, by a form or from a pasted snippet, with a test of its connection.

use std::sync::Arc;

use askama::Template;
use futures_util::future::join_all;
use http::StatusCode;
use serde_json::Value;
use toolyard_admin::{Fields, ServerView};
use toolyard_gateway::Trouble;
use toolyard_wire::Json;

use crate::reply::{Outcome, Problem};
use crate::request::Params;
use crate::routes::Routes;
use crate::show::{Prose, counted, link};
use crate::visit::Visit;

const MOST_PASTED: usize = 32;
const MOST_NAMED: usize = 24;

/// How a field of the form is written as one of the API's.
#[derive(Clone, Copy)]
enum Shape {
    Text,
    Lines,
    Commas,
    /// Lines of a name, this character and a value.
    Pairs(char),
    Switch,
}

/// Each field's name in the API, its name in a server's `view`, and the transports that have it.
const FIELDS: [(&str, &str, Shape, &[&str]); 11] = [
    ("server_name", "name", Shape::Text, &[]),
    ("description", "description", Shape::Text, &[]),
    ("transport", "transport", Shape::Text, &[]),
    ("url", "url", Shape::Text, &["http", "sse", "openapi"]),
    ("static_headers", "headers", Shape::Pairs(':'), &["http", "sse", "openapi"]),
    ("command", "command", Shape::Text, &["stdio"]),
    ("args", "args", Shape::Lines, &["stdio"]),
    ("env", "env", Shape::Pairs('='), &["stdio"]),
    ("require_approval", "require_approval", Shape::Commas, &[]),
    ("trust", "trust", Shape::Text, &[]),
    ("allow_all_keys", "allow_all_keys", Shape::Switch, &[]),
];

#[derive(Template)]
#[template(path = "server_form.html")]
struct Form<'a> {
    csrf: &'a str,
    form: &'a Params,
    is_pasting: bool,
    is_master: bool,
    tests: Vec<Test>,
    /// Adding was asked for, and a test failed.
    offers_anyway: bool,
}

struct Test {
    tone: &'static str,
    headline: String,
    detail: Prose,
    tools: Vec<String>,
}

pub(super) fn register(routes: &mut Routes) {
    routes.get("server-add", blank);
    routes.get("server-edit", edit);
    routes.change("server-save", save);
    routes.change("server-import", import);
}

async fn blank(visit: Arc<Visit>) -> Outcome {
    require_admin(&visit)?;
    show(&visit, &Params::default(), visit.query.has("paste"), Vec::new(), false)
}

async fn edit(visit: Arc<Visit>) -> Outcome {
    require_admin(&visit)?;
    let form = filled_in(&visit.view().await?.server(visit.query.text("id"))?);
    show(&visit, &form, false, Vec::new(), false)
}

fn require_admin(visit: &Visit) -> Result<(), Problem> {
    let refusal = || Problem::new(StatusCode::FORBIDDEN, "Only an admin may add or edit servers");
    visit.is_admin().then_some(()).ok_or_else(refusal)
}

fn show(visit: &Visit, form: &Params, is_pasting: bool, tests: Vec<Test>, offers_anyway: bool) -> Outcome {
    let status = if tests.iter().any(Test::has_failed) && !visit.is_refresh() {
        StatusCode::BAD_REQUEST
    } else {
        StatusCode::OK
    };
    let title = if form.has("id") { "Edit server" } else { "Add a server" };
    let page =
        Form { csrf: &visit.csrf, form, is_pasting, is_master: visit.is_master(), tests, offers_anyway };
    visit.page_with(status, "servers", title, &page)
}

async fn save(visit: Arc<Visit>) -> Outcome {
    require_admin(&visit)?;
    let (admin, access, form) = (visit.admin(), &visit.access, &visit.form);
    let refused = |problem: Problem| show(&visit, form, false, vec![Test::refused("", problem)], false);
    let before = match form.get("id") {
        Some(id) => filled_in(&visit.view().await?.server(id)?),
        None => Params::default(),
    };
    let body = match read(form, &before) {
        Ok(body) => body,
        Err(problem) => return refused(problem),
    };
    let intent = form.text("intent");
    if intent == "test" || (intent != "anyway" && !form.has("id")) {
        let outcome = admin.try_server(access, &body).await;
        let offers_anyway = intent != "test" && outcome.is_ok();
        let test = Test::of("", outcome);
        if intent == "test" || test.has_failed() {
            return show(&visit, form, false, vec![test], offers_anyway);
        }
    }
    let (saved, note) = match form.has("id") {
        true => (admin.update_server(access, &body).await, "The server is saved."),
        false => (
            admin.create_server(access, &body).await,
            "The server is added. Keys reach it once they are granted it.",
        ),
    };
    match saved {
        Ok(saved) => Ok(visit.done(&link("server", &[("id", saved.server.id().as_str())]), note)),
        Err(error) => refused(error.into()),
    }
}

async fn import(visit: Arc<Visit>) -> Outcome {
    require_admin(&visit)?;
    let (admin, access, form) = (visit.admin(), &visit.access, &visit.form);
    let entries = match pasted(form.text("snippet")) {
        Ok(entries) => entries,
        Err(problem) => return show(&visit, form, true, vec![Test::refused("", problem)], false),
    };
    let intent = form.text("intent");
    if intent != "anyway" {
        let outcomes =
            join_all(entries.iter().map(|(name, entry)| admin.try_import(access, name, entry))).await;
        let offers_anyway = intent != "test" && outcomes.iter().any(Result::is_ok);
        let tests: Vec<_> =
            entries.keys().zip(outcomes).map(|(name, outcome)| Test::of(name, outcome)).collect();
        if intent == "test" || tests.iter().any(Test::has_failed) {
            return show(&visit, form, true, tests, offers_anyway);
        }
    }
    let outcomes = admin.import_servers(access, &entries).await?;
    if outcomes.iter().all(Result::is_ok) {
        return Ok(visit.done("servers", &format!("Added {}.", counted(entries.len(), "server"))));
    }
    let told = entries.keys().zip(outcomes).map(|(name, outcome)| match outcome {
        Ok(_) => Test::new("ok", name, "Added".to_owned(), String::new()),
        Err(error) => Test::refused(name, error.into()),
    });
    show(&visit, form, true, told.collect(), false)
}

fn pasted(snippet: &str) -> Result<Fields, Problem> {
    let entries =
        toolyard_config::pasted_servers(snippet).map_err(|fault| Problem::invalid(fault.to_string()))?;
    if entries.len() > MOST_PASTED {
        return Err(Problem::invalid(format!("Paste at most {MOST_PASTED} servers at a time")));
    }
    // In a client's file it stands for a variable. Here it would be sent as it is.
    if Json::of(&entries).text().contains("${") {
        return Err(Problem::invalid(
            "The snippet holds a `${…}`, and only config files may. Put the value in its place",
        ));
    }
    Ok(entries)
}

fn filled_in(shown: &ServerView) -> Params {
    let (view, mut form) = (shown.server.config().view(), Params::default());
    let plain = |value: &Value| value.as_str().map_or_else(|| value.to_string(), str::to_owned);
    form.push("id", shown.server.id());
    for (name, in_view, shape, _) in FIELDS {
        let text = match (&view[in_view], shape) {
            (Value::Null, _) => continue,
            (Value::Array(items), Shape::Commas) => items.iter().map(plain).collect::<Vec<_>>().join(", "),
            (Value::Array(items), _) => items.iter().map(plain).collect::<Vec<_>>().join("\n"),
            (Value::Object(members), Shape::Pairs(joint)) => {
                let joint = if joint == ':' { ": " } else { "=" };
                members
                    .iter()
                    .map(|(name, value)| format!("{name}{joint}{}", plain(value)))
                    .collect::<Vec<_>>()
                    .join("\n")
            }
            (other, _) => plain(other),
        };
        form.push(name, text);
    }
    form
}

/// The body for the API. It has only what differs from `before`, so that what the form cannot show stays as it is.
fn read(form: &Params, before: &Params) -> Result<Fields, Problem> {
    let mut body = Fields::new();
    for (name, _, shape, transports) in FIELDS {
        let applies = transports.is_empty() || transports.contains(&form.text("transport"));
        let text = if applies { form.text(name).replace("\r\n", "\n") } else { String::new() };
        if text != before.text(name) {
            body.insert(name.to_owned(), shape.read(&text)?);
        }
    }
    if let Some(more) = form.get("more") {
        let fault = |cause| Problem::invalid(format!("The further settings must be a JSON object: {cause}"));
        body.extend(serde_json::from_str::<Fields>(more).map_err(fault)?);
    }
    body.extend(form.get("id").map(|id| ("server_id".to_owned(), id.into())));
    Ok(body)
}

impl Shape {
    fn read(self, text: &str) -> Result<Value, Problem> {
        let parts = |joint: char| text.split(joint).map(str::trim).filter(|part| !part.is_empty());
        Ok(match self {
            _ if text.is_empty() => Value::Null,
            Shape::Text => text.into(),
            Shape::Switch => true.into(),
            Shape::Lines => parts('\n').collect(),
            Shape::Commas => parts(',').collect(),
            Shape::Pairs(joint) => {
                let fault = || Problem::invalid(format!("Each line must be a name, `{joint}` and a value"));
                let pair = |line: &str| {
                    line.split_once(joint).map(|(name, value)| (name.trim().to_owned(), value.trim().into()))
                };
                parts('\n').map(pair).collect::<Option<Fields>>().ok_or_else(fault)?.into()
            }
        })
    }
}

impl Test {
    fn new(tone: &'static str, server: &str, headline: String, detail: String) -> Test {
        let headline = if server.is_empty() { headline } else { format!("{server}: {headline}") };
        Test { tone, headline, detail: Prose(detail), tools: Vec::new() }
    }

    fn of(server: &str, outcome: toolyard_admin::Result<Result<Vec<Json>, Trouble>>) -> Test {
        match outcome {
            Err(error) => Test::refused(server, error.into()),
            Ok(Err(trouble)) => Test::new("bad", server, "Could not connect".to_owned(), trouble.to_string()),
            Ok(Ok(tools)) => {
                let name = |tool: &Json| Some(tool.member("name")?.as_str()?.into_owned());
                let headline = format!("Connected, and found {}", counted(tools.len(), "tool"));
                Test {
                    tools: tools.iter().take(MOST_NAMED).filter_map(name).collect(),
                    ..Test::new("ok", server, headline, String::new())
                }
            }
        }
    }

    fn refused(server: &str, problem: Problem) -> Test {
        Test::new("bad", server, "Not accepted".to_owned(), problem.message)
    }

    fn has_failed(&self) -> bool {
        self.tone == "bad"
    }
}
