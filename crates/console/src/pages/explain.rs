//! Why a key can, or cannot, call a tool.

use std::sync::Arc;

use askama::Template;
use toolyard_admin::Inquiry;
use toolyard_gateway::Explanation;
use toolyard_wire::Json;

use super::catalogue::Catalogue;
use super::keys;
use crate::reply::{self, Outcome, Problem};
use crate::request::Params;
use crate::routes::Routes;
use crate::show::{Badge, Prose};
use crate::visit::Visit;

#[derive(Template)]
#[template(path = "explain.html")]
struct Page<'a> {
    query: &'a Params,
    may_choose: bool,
    keys: Vec<String>,
    error: Prose,
    told: Option<Told>,
}

struct Told {
    tone: &'static str,
    headline: &'static str,
    reason: Prose,
    remedy: Prose,
    steps: Vec<(&'static str, Badge, Prose)>,
}

pub(super) fn register(routes: &mut Routes) {
    routes.get("explain", explain);
}

async fn explain(visit: Arc<Visit>) -> Outcome {
    if let Some(server) = visit.query.get("server") {
        let name = full_name(&visit, server, visit.query.text("tool")).await;
        return Ok(reply::redirect(&visit.query.link("explain", &[("server", ""), ("tool", &name)])));
    }
    let (told, error) = match visit.query.get("tool").map(|tool| ask(&visit, tool)).transpose() {
        Ok(told) => (told.map(Told::of), Prose::default()),
        Err(problem) => (None, Prose(problem.message)),
    };
    let keys = keys::suggestions(&visit).await?;
    visit.page(
        "explain",
        "Explain",
        &Page { query: &visit.query, may_choose: visit.reads_everything(), keys, error, told },
    )
}

/// What clients call the tool that `server` calls `own_name`. If the server does not say, the usual form.
async fn full_name(visit: &Visit, server: &str, own_name: &str) -> String {
    let Some(shown) = visit.view().await.ok().and_then(|view| view.server(server).ok()) else {
        return own_name.to_owned();
    };
    let tools = Catalogue::if_quick(visit, shown.server.id()).await;
    let tool = tools.into_iter().find(|tool| tool.own_name == own_name);
    tool.map_or_else(|| format!("{}-{own_name}", shown.server.handle()), |tool| tool.name)
}

fn ask(visit: &Visit, tool: &str) -> Result<Explanation, Problem> {
    let mut inquiry = Inquiry::new(visit.query.get("key"), tool);
    let arguments = visit.query.get("arguments").map(|text| Json::parse(text.to_owned())).transpose();
    inquiry.arguments =
        arguments.map_err(|cause| Problem::invalid(format!("The arguments are not JSON: {cause}")))?;
    Ok(visit.admin().explain(&visit.access, &inquiry)?)
}

impl Told {
    fn of(told: Explanation) -> Told {
        let (tone, headline) = match (told.allowed, told.certain) {
            (false, _) => ("bad", "No, the call would be refused"),
            (true, _) if told.code == "approval_required" => ("warn", "Yes, once somebody approves the call"),
            (true, true) => ("ok", "Yes, the key can call this tool"),
            (true, false) => ("warn", "Yes, as far as the gateway knows"),
        };
        let steps = told
            .steps
            .into_iter()
            .map(|step| (step.step, Badge::of(step.outcome.name()), Prose(step.detail)));
        Told {
            tone,
            headline,
            reason: Prose(told.reason),
            remedy: Prose(told.remedy.unwrap_or_default()),
            steps: steps.collect(),
        }
    }
}
