//! Finding a tool, and trying it.

use std::sync::Arc;
use std::time::Instant;

use askama::Template;
use http::StatusCode;
use toolyard_admin::Inquiry;
use toolyard_gateway::replicas::{Need, Place};
use toolyard_gateway::{CallError, Failure, Reply};
use toolyard_policy::Scope;
use toolyard_wire::{Json, Object};

use super::catalogue::{Catalogue, Missing, Tool};
use super::keys;
use super::pager::{Pager, matches};
use super::schema_form::{self, Field};
use crate::reply::{self, Outcome, Problem};
use crate::request::Params;
use crate::routes::Routes;
use crate::show::{Badge, Prose, capped, duration, link, pretty};
use crate::visit::Visit;

const MOST_BLOCKS: usize = 50;
/// Of base64. SVG is left out, since it is markup.
const LARGEST_IMAGE: usize = 4 << 20;
const IMAGE_TYPES: [&str; 4] = ["image/png", "image/jpeg", "image/gif", "image/webp"];

#[derive(Template)]
#[template(path = "tools.html")]
struct List<'a> {
    query: &'a Params,
    is_admin: bool,
    has_any: bool,
    /// Each one's id and name.
    servers: Vec<(String, String)>,
    keys: Vec<String>,
    missing: Vec<Missing>,
    rows: Vec<Row<'a>>,
    pager: Pager,
}

struct Row<'a> {
    tool: &'a Tool,
    /// Whether the chosen key can call it, and the link that says why.
    verdict: Option<(Badge, String)>,
}

#[derive(Template)]
#[template(path = "tool.html")]
struct Detail<'a> {
    csrf: &'a str,
    form: &'a Params,
    tool: &'a Tool,
    fields: Vec<Field>,
    may_act: bool,
    keys: Vec<String>,
    definition: String,
    answer: Option<Answer>,
}

struct Answer {
    badge: Badge,
    took: String,
    error: Prose,
    /// The link that explains a refusal, or empty.
    why: String,
    blocks: Vec<Block>,
    whole: String,
}

struct Block {
    is_image: bool,
    /// The text, or the image as a URL.
    content: String,
}

pub(super) fn register(routes: &mut Routes) {
    routes.get("tools", list);
    routes.get("tool", detail);
    routes.post("tool-call", call);
}

async fn list(visit: Arc<Visit>) -> Outcome {
    let Catalogue { mut tools, missing } = Catalogue::of(&visit, None).await?;
    let (query, has_any) = (&visit.query, !tools.is_empty());
    let mut servers: Vec<_> =
        tools.iter().map(|tool| (tool.server_id.to_string(), tool.server.clone())).collect();
    servers.dedup();
    let search = query.text("q").to_lowercase();
    tools.retain(|tool| {
        query.get("server").is_none_or(|id| id == tool.server_id.as_str())
            && matches(&search, &[&tool.name, &tool.description])
    });
    tools.sort_by_cached_key(|tool| !matches(&search, &[&tool.name]));
    let (shown, pager) = Pager::cut(&visit, "tool", &tools);
    let mut rows = Vec::new();
    for tool in shown {
        let verdict = query.get("key").map(|key| verdict(&visit, key, tool)).transpose()?;
        rows.push(Row { tool, verdict });
    }
    let keys = keys::suggestions(&visit).await?;
    visit.page(
        "tools",
        "Tools",
        &List { query, is_admin: visit.is_admin(), has_any, servers, keys, missing, rows, pager },
    )
}

fn verdict(visit: &Visit, key: &str, tool: &Tool) -> Result<(Badge, String), Problem> {
    let told = visit.admin().explain(&visit.access, &Inquiry::new(Some(key), &tool.name))?;
    let (tone, word) = if told.allowed { ("ok", "can call") } else { ("bad", "cannot") };
    Ok((Badge { tone, word: word.to_owned() }, link("explain", &[("key", key), ("tool", &tool.name)])))
}

async fn detail(visit: Arc<Visit>) -> Outcome {
    show(&visit, &find(&visit, &visit.query).await?, None).await
}

async fn call(visit: Arc<Visit>) -> Outcome {
    if let Some(response) = reply::elsewhere(place_of_call(&visit).await) {
        return Ok(response);
    }
    let (tool, as_key) = (find(&visit, &visit.form).await?, visit.form.get("as"));
    let started = Instant::now();
    let outcome = match schema_form::read(&schema(&tool), &visit.form) {
        Ok(arguments) => {
            let tried = visit.admin().try_tool(&visit.access, as_key, &tool.server_id, &tool.name, arguments);
            tried.await.map_err(Problem::from)
        }
        Err(problem) => Err(problem),
    };
    let mut answer = match outcome {
        Ok(Ok(reply)) => Answer::of_reply(&reply),
        Ok(Err(error)) => Answer::of_error(
            &error,
            link("explain", &[("key", as_key.unwrap_or_default()), ("tool", &tool.name)]),
        ),
        Err(problem) => {
            return show(&visit, &tool, Some(Answer::new("bad", "not sent", problem.message))).await;
        }
    };
    answer.took = duration(Some(started.elapsed()));
    show(&visit, &tool, Some(answer)).await
}

/// The visitor's calls to a server that keeps state must all reach one connection.
async fn place_of_call(visit: &Visit) -> Place {
    let state = visit.access.tenant().full_state();
    let Some(server) = state.server(visit.form.text("server")) else { return Place::Here };
    let mut access = visit.access.clone();
    access.narrow(Scope::Server(server.id().clone()));
    access.place(Need::Tool(visit.form.text("name"))).await
}

async fn find(visit: &Visit, named: &Params) -> Result<Tool, Problem> {
    let server = visit.view().await?.server(named.text("server"))?.server;
    let Catalogue { tools, missing } = Catalogue::of(visit, Some(server.id())).await?;
    tools.into_iter().find(|tool| tool.own_name == named.text("name")).ok_or_else(|| match missing.first() {
        Some(server) => Problem::new(
            StatusCode::SERVICE_UNAVAILABLE,
            format!("Server `{}`: {}", server.name, server.why.0),
        ),
        None => Problem::new(StatusCode::NOT_FOUND, "This server offers your key no such tool"),
    })
}

fn schema(tool: &Tool) -> Object {
    tool.definition.object("inputSchema").unwrap_or_default()
}

async fn show(visit: &Visit, tool: &Tool, answer: Option<Answer>) -> Outcome {
    let page = Detail {
        csrf: &visit.csrf,
        form: &visit.form,
        tool,
        fields: schema_form::fields(&schema(tool), &visit.form),
        may_act: visit.is_admin(),
        // A call that has run must show its result, whatever has become of the database.
        keys: keys::suggestions(visit).await.unwrap_or_default(),
        definition: pretty(tool.definition.to_json().text()),
        answer,
    };
    visit.page("tools", &tool.name, &page)
}

impl Answer {
    fn new(tone: &'static str, word: &str, error: String) -> Answer {
        let (took, why, blocks, whole) = Default::default();
        Answer { badge: Badge { tone, word: word.to_owned() }, took, error: Prose(error), why, blocks, whole }
    }

    fn of_reply(reply: &Reply) -> Answer {
        let (tone, word) = if reply.is_error() { ("bad", "tool error") } else { ("ok", "success") };
        let blocks = reply.result.array("content").unwrap_or_default();
        Answer {
            blocks: blocks.iter().take(MOST_BLOCKS).map(Block::of).collect(),
            whole: pretty(reply.result.to_json().text()),
            ..Answer::new(tone, word, String::new())
        }
    }

    fn of_error(error: &CallError, why: String) -> Answer {
        match error.failure() {
            Failure::Rpc(_) | Failure::VisitFirst(_) => Answer::new("bad", "failure", error.to_string()),
            Failure::Server(_) => Answer { why, ..Answer::new("bad", "failure", error.to_string()) },
            _ => Answer { why, ..Answer::new("warn", "denied", error.to_string()) },
        }
    }
}

impl Block {
    fn of(block: &Json) -> Block {
        let members = block.as_object().unwrap_or_default();
        let kind = members.str("mimeType").filter(|kind| IMAGE_TYPES.contains(&&**kind));
        match (members.str("text"), kind.zip(members.str("data").filter(|data| data.len() <= LARGEST_IMAGE)))
        {
            (Some(text), _) => Block { is_image: false, content: capped(text.into_owned()) },
            (_, Some((kind, data))) => {
                Block { is_image: true, content: format!("data:{kind};base64,{data}") }
            }
            _ => Block { is_image: false, content: pretty(block.text()) },
        }
    }
}
