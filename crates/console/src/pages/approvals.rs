//! The inbox of calls that wait for a person, and what was allowed for good.

use std::sync::Arc;

use askama::Template;
use toolyard_gateway::{Allowance, Choice};
use toolyard_wire::{Json, Object};

use crate::reply::{Outcome, Problem};
use crate::routes::Routes;
use crate::show::{Time, link, pretty, recorded_key};
use crate::visit::Visit;

/// The oldest are shown, and others take their places as they are answered.
const MOST_SHOWN: usize = 50;

#[derive(Template)]
#[template(path = "approvals.html")]
struct Inbox<'a> {
    csrf: &'a str,
    may_answer: bool,
    waiting: Vec<Waiting>,
    unshown: usize,
    allowed: Vec<Allowed>,
}

struct Waiting {
    id: String,
    server: String,
    tool: String,
    key: String,
    user: String,
    /// Empty if the call is no run's.
    run_link: String,
    has_session: bool,
    created: Time,
    expires: Time,
    arguments: String,
}

struct Allowed {
    allowance: Arc<Allowance>,
    key: String,
    created: Time,
}

pub(super) fn register(routes: &mut Routes) {
    routes.get("approvals", inbox);
    routes.change("approval-answer", answer);
    routes.change("allowance-revoke", revoke);
}

async fn inbox(visit: Arc<Visit>) -> Outcome {
    let waiting = visit.admin().pending_approvals(&visit.access).await?;
    let allowed = visit.admin().allowances(&visit.access).await?.into_iter().map(|allowance| Allowed {
        key: recorded_key(&allowance.key, allowance.key_alias.as_deref().unwrap_or_default()),
        created: Time::ago(allowance.created_at),
        allowance,
    });
    let page = Inbox {
        csrf: &visit.csrf,
        may_answer: visit.stands(|standing| standing.may_approve()),
        unshown: waiting.len().saturating_sub(MOST_SHOWN),
        waiting: waiting.iter().take(MOST_SHOWN).map(Waiting::of).collect(),
        allowed: allowed.collect(),
    };
    visit.page("approvals", "Approvals", &page)
}

async fn answer(visit: Arc<Visit>) -> Outcome {
    let choice = Choice::parse(visit.form.text("choice"));
    let choice = choice.ok_or_else(|| Problem::invalid("`choice` must be once, session, always or deny"))?;
    let note = match visit.admin().answer_approval(&visit.access, visit.form.text("id"), choice).await? {
        Choice::Once => "The call is approved.",
        Choice::Session => "The call is approved, and so is its tool for the rest of the session.",
        Choice::Always => "The call is approved, and its key may use the tool from now on.",
        Choice::Deny => "The call is denied.",
    };
    Ok(visit.done("approvals", note))
}

async fn revoke(visit: Arc<Visit>) -> Outcome {
    visit.admin().revoke_allowance(&visit.access, visit.form.text("id")).await?;
    Ok(visit.done("approvals", "That key's calls of the tool need an approval again."))
}

impl Waiting {
    fn of(call: &Json) -> Waiting {
        let call: Object = call.as_object().unwrap_or_default();
        let text = |name: &str| call.str(name).unwrap_or_default().into_owned();
        let choices = call.array("choices").unwrap_or_default();
        Waiting {
            id: text("id"),
            server: text("server"),
            tool: text("tool"),
            key: recorded_key(&text("key"), &text("key_alias")),
            user: call.str("end_user").map_or_else(|| text("user"), String::from),
            run_link: call.str("run_id").map(|id| link("run", &[("id", &id)])).unwrap_or_default(),
            has_session: choices.iter().any(|choice| choice.as_str().as_deref() == Some("session")),
            created: Time::read(call.str("created_at").as_deref()),
            expires: Time::read(call.str("expires_at").as_deref()),
            arguments: pretty(call.get("arguments").map_or("{}", Json::text)),
        }
    }
}
