//! One key or team: its settings and its grant, beside the tools that they come to.

use std::str::FromStr;
use std::sync::Arc;

use askama::Template;
use http::StatusCode;
use jiff::Timestamp;
use toolyard_admin::{Error, Secrecy, annotate, new_id, notes};
use toolyard_config::{parse_duration, period_as_duration};
use toolyard_policy::{KeyHash, Principal, PrincipalId, Role, Snapshot};

use super::catalogue::Catalogue;
use super::grant::{self, GrantForm};
use super::keys::{name_of, principal_id, show_secret, state_of};
use super::preview::Preview;
use crate::layout::role_name;
use crate::reply::{Outcome, Problem};
use crate::request::Params;
use crate::routes::Routes;
use crate::show::{Badge, Facts, Prose, Time, link};
use crate::visit::Visit;

const ROLES: [Role; 5] =
    [Role::InternalUser, Role::InternalUserViewer, Role::OrgAdmin, Role::ProxyAdminViewer, Role::ProxyAdmin];

#[derive(Template)]
#[template(path = "editor.html")]
struct Editor<'a> {
    csrf: &'a str,
    kind: &'static str,
    is_key: bool,
    /// Empty for a new one.
    id: String,
    name: String,
    badge: Badge,
    old: &'a Principal,
    may_edit: bool,
    form: &'a Params,
    expires: Time,
    /// Each one's value and label.
    teams: Vec<(String, String)>,
    roles: Vec<(String, String)>,
    grant: GrantForm,
    preview: Preview,
    facts: Facts,
    error: Prose,
}

pub(super) fn register(routes: &mut Routes) {
    routes.get("key", |visit| open(visit, "key"));
    routes.get("team", |visit| open(visit, "team"));
    routes.change("key-save", |visit| save(visit, "key"));
    routes.change("team-save", |visit| save(visit, "team"));
}

/// The one that `named` has the id of, or else a blank one.
async fn find(visit: &Visit, kind: &str, named: &Params) -> Result<Arc<Principal>, Problem> {
    Ok(match named.get("id") {
        Some(id) => visit.view().await?.principal(&principal_id(kind, id)?)?,
        None if kind == "key" => Principal::new(PrincipalId::Key(KeyHash::of(""))).into(),
        None => Principal::new(PrincipalId::Team(new_id().into())).into(),
    })
}

async fn open(visit: Arc<Visit>, kind: &'static str) -> Outcome {
    let old = find(&visit, kind, &visit.query).await?;
    let mut draft = Principal::clone(&old);
    if !visit.query.has("id") {
        draft.team = visit.query.get("team").map(Arc::from);
    }
    show(&visit, &old, &draft, &filled_in(&draft, visit.query.text("id")), None).await
}

async fn save(visit: Arc<Visit>, kind: &'static str) -> Outcome {
    let (admin, access, form) = (visit.admin(), &visit.access, &visit.form);
    let (old, policy) = (find(&visit, kind, form).await?, visit.view().await?.policy().clone());
    let edit = |principal: &mut Principal| apply(form, &policy, principal);
    let mut draft = Principal::clone(&old);
    let applied = edit(&mut draft);
    if form.text("intent") == "preview" {
        return show(&visit, &old, &draft, form, None).await;
    }
    let saved = match applied {
        Err(error) => Err(error),
        Ok(()) if form.has("id") => admin.update_principal(access, &old.id, &edit).await,
        Ok(()) if kind == "team" => admin.create_principal(access, &old.id, &edit).await,
        Ok(()) => match admin.issue_key(access, &Secrecy::default(), &edit).await {
            Ok(issued) => {
                let (headline, id) =
                    (format!("{} is ready", name_of(&issued.key)), issued.key.id.to_string());
                return show_secret(&visit, "keys", &headline, &issued, &link("key", &[("id", &id)]));
            }
            Err(error) => Err(error),
        },
    };
    match saved {
        Ok(saved) => {
            Ok(visit.done(&link(kind, &[("id", &saved.id.to_string())]), &format!("The {kind} is saved.")))
        }
        Err(error) => show(&visit, &old, &draft, form, Some(error.into())).await,
    }
}

async fn show(
    visit: &Visit,
    old: &Principal,
    draft: &Principal,
    form: &Params,
    problem: Option<Problem>,
) -> Outcome {
    let catalogue = Catalogue::of(visit, None).await?;
    let (view, kind, id) = (visit.view().await?, old.id.kind(), form.text("id").to_owned());
    let mut teams: Vec<_> =
        view.principals("team")?.into_iter().map(|team| (team.id.to_string(), name_of(team))).collect();
    teams.sort_by(|a, b| a.1.cmp(&b.1));
    // A choice that the form lacked would be lost on saving.
    if let Some(own) = old.team.as_deref().filter(|own| teams.iter().all(|(id, _)| id != own)) {
        teams.push((own.to_owned(), own.to_owned()));
    }
    let (status, error) = problem.map_or((StatusCode::OK, String::new()), |it| (it.status, it.message));
    let page = Editor {
        csrf: &visit.csrf,
        kind,
        is_key: kind == "key",
        name: if id.is_empty() { format!("New {kind}") } else { name_of(old) },
        badge: state_of(old),
        old,
        may_edit: !old.from_file && visit.stands(|standing| !standing.role().is_read_only()),
        form,
        expires: Time::ago(old.expires),
        teams,
        roles: ROLES.map(|role| (role.name().to_owned(), role_name(role).to_owned())).into(),
        grant: GrantForm::of(&view, &catalogue, draft, id.is_empty(), form.get("reach"))?,
        preview: Preview::of(visit, &view, &catalogue, draft),
        facts: if id.is_empty() { Facts::default() } else { facts(visit, old) },
        error: Prose(error),
        id,
    };
    visit.page_with(status, if page.is_key { "keys" } else { "teams" }, &page.name, &page)
}

/// What the form does not set.
fn facts(visit: &Visit, principal: &Principal) -> Facts {
    let (mut facts, kept) = (Facts::default(), notes(&principal.details));
    let note = |name: &str| kept.get(name).and_then(|value| value.as_str());
    let members: Vec<_> = principal.members.keys().map(|user| &**user).collect();
    facts.add(if principal.id.key().is_some() { "Hash" } else { "Id" }, Some(&principal.id));
    facts.add("Secret", note("key_name"));
    facts.add("Organization", principal.organization.as_deref());
    facts.add("Members", Some(members.join(", ")));
    facts.add("Access groups", Some(principal.access_groups.join(", ")));
    facts.add("Limited to routes", Some(principal.allowed_routes.join(", ")));
    facts.add("Limited to", principal.key_type.route_group());
    facts.add("Spent", Some(format!("{:.2}", visit.access.tenant().spent(principal))));
    facts.add("Created", note("created_at").map(|time| format!("{time:.10}")));
    facts
}

fn filled_in(principal: &Principal, id: &str) -> Params {
    let (mut form, limits) = (Params::default(), &principal.limits);
    let written =
        notes(&principal.details).get("budget_duration").and_then(|it| it.as_str().map(String::from));
    for (name, value) in [
        ("id", Some(id.to_owned())),
        ("alias", principal.alias.clone()),
        ("team", principal.team.as_deref().map(String::from)),
        ("user", principal.user.as_deref().map(String::from)),
        ("role", principal.role.map(|role| role.name().to_owned())),
        ("can_approve", principal.can_approve.then(|| "on".to_owned())),
        ("rpm", limits.rpm.map(|most| most.to_string())),
        ("budget", limits.budget.map(|most| most.to_string())),
        (
            "period",
            limits.budget_period_seconds.map(|seconds| written.unwrap_or_else(|| format!("{seconds}s"))),
        ),
    ] {
        form.push(name, value.unwrap_or_default());
    }
    form
}

/// What can fail comes last, so that a draft with a fault in its limits still has its grant.
fn apply(form: &Params, policy: &Snapshot, principal: &mut Principal) -> Result<(), Error> {
    let is_key = principal.id.key().is_some();
    principal.alias = form.get("alias").map(String::from);
    principal.grant = grant::read(form, policy, principal);
    if is_key {
        (principal.team, principal.user) = (form.get("team").map(Arc::from), form.get("user").map(Arc::from));
        principal.role = ROLES.into_iter().find(|role| role.name() == form.text("role"));
        principal.can_approve = form.has("can_approve");
    }
    let duration = |what: &str, text: &str| {
        parse_duration(text).map_err(|cause| Error::invalid(format!("{what} is {cause}")))
    };
    match form.get("expires").filter(|_| is_key) {
        None => {}
        Some("never") => principal.expires = None,
        Some(life) => {
            principal.expires =
                Some(Timestamp::now().checked_add(duration("The lifetime", life)?).unwrap_or(Timestamp::MAX))
        }
    }
    principal.limits.rpm = number(form, "rpm", "Calls a minute must be a whole number")?;
    principal.limits.budget = number(form, "budget", "The budget must be a number")?;
    if principal.limits.budget.is_some_and(|budget| !(budget >= 0.0 && budget.is_finite())) {
        return Err(Error::invalid("The budget must be a number that is not negative"));
    }
    let period = form
        .get("period")
        .map(|text| duration("The budget's period", period_as_duration(text)))
        .transpose()?;
    let seconds = period.map(|period| period.as_secs().max(1));
    if std::mem::replace(&mut principal.limits.budget_period_seconds, seconds) != seconds {
        annotate(&mut principal.details, |notes| {
            drop(notes.insert("budget_duration".into(), form.get("period").into()))
        });
    }
    Ok(())
}

fn number<T: FromStr>(form: &Params, name: &str, fault: &str) -> Result<Option<T>, Error> {
    form.get(name).map(str::parse).transpose().map_err(|_| Error::invalid(fault))
}
