//! The lists of keys and of teams, what can be done to either in one click, and a secret's one showing.

use std::sync::Arc;

use askama::Template;
use jiff::Timestamp;
use toolyard_admin::{ClientApp, Issued, Secrecy, Snippet, View};
use toolyard_policy::{Caller, Principal, PrincipalId, Subject};

use super::pager::{Pager, matches};
use crate::layout::role_name;
use crate::reply::{Outcome, Problem};
use crate::request::Params;
use crate::routes::Routes;
use crate::show::{Badge, Time, counted, key_name, link};
use crate::visit::Visit;

const MOST_SUGGESTED: usize = 500;

#[derive(Template)]
#[template(path = "principals.html")]
struct List<'a> {
    is_key: bool,
    query: &'a Params,
    may_create: bool,
    has_any: bool,
    rows: Vec<Row>,
    pager: Pager,
}

struct Row {
    name: String,
    link: String,
    is_from_file: bool,
    badge: Badge,
    /// A key's role, or a team's members.
    role: String,
    /// A key's team and user, or a team's keys.
    relation: String,
    reach: String,
    spend: String,
    expires: Time,
}

#[derive(Template)]
#[template(path = "issued.html")]
struct Secret<'a> {
    headline: &'a str,
    secret: &'a str,
    /// The page that stands for this one, once it is left.
    next: &'a str,
    snippets: Vec<(ClientApp, Snippet)>,
}

pub(super) fn register(routes: &mut Routes) {
    routes.get("keys", |visit| list(visit, "key"));
    routes.get("teams", |visit| list(visit, "team"));
    routes.change("key-block", |visit| block(visit, "key"));
    routes.change("team-block", |visit| block(visit, "team"));
    routes.change("key-delete", |visit| delete(visit, "key"));
    routes.change("team-delete", |visit| delete(visit, "team"));
    routes.change("key-regenerate", regenerate);
}

pub(super) fn principal_id(kind: &str, id: &str) -> Result<PrincipalId, Problem> {
    match kind {
        "key" => id.parse().map(PrincipalId::Key).map_err(|cause| Problem::invalid(format!("{cause}"))),
        _ => Ok(PrincipalId::Team(id.into())),
    }
}

pub(super) fn name_of(principal: &Principal) -> String {
    match principal.id {
        PrincipalId::Key(_) => key_name(principal),
        _ => principal.alias.clone().unwrap_or_else(|| principal.id.to_string()),
    }
}

pub(super) fn state_of(principal: &Principal) -> Badge {
    Badge::of(match principal {
        _ if principal.blocked => "blocked",
        _ if principal.is_expired(Timestamp::now()) => "expired",
        _ => "active",
    })
}

/// Aliases, for a field that takes a key. None for a visitor who may name no key but their own.
pub(super) async fn suggestions(visit: &Visit) -> Result<Vec<String>, Problem> {
    if !visit.reads_everything() {
        return Ok(Vec::new());
    }
    let view = visit.view().await?;
    let keys = view.principals("key")?.into_iter();
    let mut aliases: Vec<_> = keys.filter_map(|key| key.alias.clone()).take(MOST_SUGGESTED).collect();
    aliases.sort();
    Ok(aliases)
}

/// The only page that ever holds a secret. `next` is where to go on to.
pub(super) fn show_secret(
    visit: &Visit,
    section: &str,
    headline: &str,
    issued: &Issued,
    next: &str,
) -> Outcome {
    let (url, secret) = (format!("{}/mcp", visit.base_url()), issued.secret.expose());
    let snippets = ClientApp::ALL.map(|client| (client, client.snippet(&url, Some(secret)))).into();
    visit.page(section, headline, &Secret { headline, secret, next, snippets })
}

async fn list(visit: Arc<Visit>, kind: &'static str) -> Outcome {
    let (view, query, is_key) = (visit.view().await?, &visit.query, kind == "key");
    let mut all = view.principals(kind)?;
    let (has_any, search) = (!all.is_empty(), query.text("q").to_lowercase());
    all.retain(|it| {
        let words =
            [it.alias.as_deref(), it.user.as_deref(), it.team.as_deref()].map(Option::unwrap_or_default);
        query.get("team").is_none_or(|team| it.team.as_deref() == Some(team))
            && (matches(&search, &words) || it.id.to_string().starts_with(&search))
    });
    all.sort_by(|a, b| (a.alias.is_none(), &a.alias).cmp(&(b.alias.is_none(), &b.alias)));
    let (shown, pager) = Pager::cut(&visit, kind, &all);
    let rows = shown.iter().map(|principal| Row::of(&visit, &view, principal)).collect();
    let has_user =
        visit.stands(|it| !it.role().is_read_only() && it.key().is_some_and(|key| key.user.is_some()));
    let page =
        List { is_key, query, may_create: visit.is_admin() || (is_key && has_user), has_any, rows, pager };
    if is_key { visit.page("keys", "Keys", &page) } else { visit.page("teams", "Teams", &page) }
}

async fn block(visit: Arc<Visit>, kind: &'static str) -> Outcome {
    let (id, blocked) = (principal_id(kind, visit.form.text("id"))?, visit.form.has("blocked"));
    let edit = |principal: &mut Principal| {
        principal.blocked = blocked;
        Ok(())
    };
    visit.admin().update_principal(&visit.access, &id, &edit).await?;
    let note = format!(
        "The {kind} is {}.",
        if blocked { "blocked: its calls are refused" } else { "no longer blocked" }
    );
    Ok(visit.done(&link(kind, &[("id", &id.to_string())]), &note))
}

async fn delete(visit: Arc<Visit>, kind: &'static str) -> Outcome {
    let ids = [principal_id(kind, visit.form.text("id"))?];
    let deleted = visit.admin().delete_principals(&visit.access, &ids).await?;
    let name = deleted.first().map(|principal| name_of(principal)).unwrap_or_default();
    Ok(match kind {
        "key" => visit.done("keys", &format!("The key `{name}` is revoked.")),
        _ => visit.done("teams", &format!("The team `{name}` is deleted, with its keys.")),
    })
}

async fn regenerate(visit: Arc<Visit>) -> Outcome {
    let id = principal_id("key", visit.form.text("id"))?;
    let issued = visit.admin().regenerate_key(&visit.access, &id, &Secrecy::default(), &|_| Ok(())).await?;
    let (headline, next) = (format!("{} has a new secret", key_name(&issued.key)), issued.key.id.to_string());
    show_secret(&visit, "keys", &headline, &issued, &link("key", &[("id", &next)]))
}

impl Row {
    fn of(visit: &Visit, view: &View<'_>, principal: &Principal) -> Row {
        let (policy, id) = (view.policy(), principal.id.to_string());
        let (role, relation, servers) = match principal.id.key() {
            Some(hash) => {
                let mut caller = Caller::new(visit.access.tenant().id().clone(), Subject::Key(hash));
                caller.internal = true;
                let standing = policy.standing(&caller, Timestamp::now()).ok();
                let role = standing.map(|it| it.role()).or(principal.role).unwrap_or_default();
                let team = principal.team.clone().and_then(|team| policy.principal(&PrincipalId::Team(team)));
                let owners: Vec<_> = team
                    .map(|team| name_of(team))
                    .into_iter()
                    .chain(principal.user.as_deref().map(String::from))
                    .collect();
                (role_name(role).to_owned(), owners.join(" · "), standing.map_or(0, |it| it.servers().len()))
            }
            None => {
                let keys = view.owned_by(&principal.id).map_or(0, |keys| keys.len());
                (
                    counted(principal.members.len(), "member"),
                    counted(keys, "key"),
                    policy.team_servers(&id).len(),
                )
            }
        };
        let (spent, budget) = (visit.access.tenant().spent(principal), principal.limits.budget);
        Row {
            name: name_of(principal),
            link: link(principal.id.kind(), &[("id", &id)]),
            is_from_file: principal.from_file,
            badge: state_of(principal),
            role,
            relation,
            reach: if servers == 0 { "nothing".to_owned() } else { counted(servers, "server") },
            spend: match budget {
                Some(budget) => format!("{spent:.2} of {budget}"),
                None if spent > 0.0 => format!("{spent:.2}"),
                None => "–".to_owned(),
            },
            expires: Time::ago(principal.expires),
        }
    }
}
