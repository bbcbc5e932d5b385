//! People's own accounts at servers: connecting them, from here or by a link in a tool's result, and letting go.

use std::sync::Arc;

use askama::Template;
use http::Method;
use toolyard_admin::{AccountView, Login};
use toolyard_gateway::Owner;

use crate::reply::{self, Outcome, Problem};
use crate::routes::{Nature, Routes};
use crate::show::{Badge, Time};
use crate::visit::Visit;

/// Of everybody's accounts. The search finds the others.
const MOST_SHOWN: usize = 200;

#[derive(Template)]
#[template(path = "accounts.html")]
struct Page<'a> {
    csrf: &'a str,
    own: Vec<Shown>,
    /// The page is about one server.
    is_single: bool,
    is_admin: bool,
    /// `None` unless the visitor may see them.
    everybodys: Option<Vec<Shown>>,
    unshown: usize,
    search: &'a str,
}

struct Shown {
    account: AccountView,
    badge: Badge,
    connected: Time,
}

pub(super) fn register(routes: &mut Routes) {
    routes.personal(Method::GET, "accounts", list);
    routes.personal(Method::GET, "connect", one);
    routes.personal(Method::POST, "account-connect", begin);
    // Links are relative, so the page that follows must lie beside the others.
    routes.open(Method::GET, "connect/callback", async |_, request| {
        Ok(reply::redirect(&format!("../connected?{}", request.uri.query().unwrap_or_default())))
    });
    // The one `GET` that changes something. Its `state` works only for the person who began.
    routes.personal(Method::GET, "connected", finish);
    routes.personal(Method::POST, "account-key", store_key);
    routes.personal(Method::POST, "account-variables", store_variables);
    routes.personal(Method::POST, "account-disconnect", disconnect);
}

async fn list(visit: Arc<Visit>) -> Outcome {
    require_use(&visit)?;
    let view = visit.view().await?;
    let mut page = Page::of(&visit, view.accounts()?, false);
    if visit.reads_everything() && !visit.is_route_limited() {
        let (mut all, search) = (view.all_accounts()?, page.search.to_lowercase());
        all.retain(|it| format!("{} {}", it.server_name, it.owner).to_lowercase().contains(&search));
        page.unshown = all.len().saturating_sub(MOST_SHOWN);
        page.everybodys = Some(all.into_iter().take(MOST_SHOWN).map(Shown::of).collect());
    }
    visit.page("accounts", "Accounts", &page)
}

async fn one(visit: Arc<Visit>) -> Outcome {
    require_use(&visit)?;
    let view = visit.view().await?;
    let account = match visit.query.get("link") {
        Some(link) => view.follow_link(link)?,
        None => view.account(visit.query.text("server"))?,
    };
    visit.page("accounts", "Connect an account", &Page::of(&visit, vec![account], true))
}

async fn begin(visit: Arc<Visit>) -> Outcome {
    require_use(&visit)?;
    let login = Login { for_tenant: visit.form.has("for_tenant"), ..Login::default() };
    if login.for_tenant {
        require_every_route(&visit)?;
    }
    reply::leave(&visit.admin().begin_connection(&visit.access, visit.form.text("server"), login).await?.url)
}

async fn finish(visit: Arc<Visit>) -> Outcome {
    require_use(&visit)?;
    let query = visit.uri.query().unwrap_or_default();
    let AccountView { server_name, .. } = visit.admin().finish_connection(&visit.access, query).await?;
    Ok(visit
        .done("accounts", &format!("`{server_name}` is connected. Go back to your client, and try again.")))
}

async fn store_key(visit: Arc<Visit>) -> Outcome {
    require_use(&visit)?;
    let (server, key) = (visit.form.text("server"), visit.form.text("key"));
    let AccountView { server_name, .. } = visit.admin().store_api_key(&visit.access, server, key).await?;
    Ok(visit.done("accounts", &format!("Your key for `{server_name}` is saved.")))
}

async fn store_variables(visit: Arc<Visit>) -> Outcome {
    require_use(&visit)?;
    let values =
        visit.form.all("name").map(String::from).zip(visit.form.all("value").map(String::from)).collect();
    let stored = visit.admin().store_variables(&visit.access, visit.form.text("server"), &values).await?;
    Ok(visit.done("accounts", &format!("Your values for `{}` are saved.", stored.server_name)))
}

async fn disconnect(visit: Arc<Visit>) -> Outcome {
    require_use(&visit)?;
    let owner = visit.form.get("owner").map(str::parse::<Owner>).transpose();
    let owner = owner.map_err(|_| Problem::invalid("That is nobody's account. Open the page again"))?;
    if owner.is_some() {
        require_every_route(&visit)?;
    }
    visit.admin().disconnect(&visit.access, visit.form.text("server"), owner.as_ref(), None).await?;
    Ok(visit.done("accounts", "The account is disconnected."))
}

/// A key that may neither call tools nor manage accounts over the API has no business with its user's.
fn require_use(visit: &Visit) -> Result<(), Problem> {
    let state = visit.access.tenant().state();
    let standing = visit.access.standing(state.policy())?;
    Ok(standing.route("POST", "/mcp").or_else(|_| standing.route("POST", "/v1/accounts"))?)
}

/// These forms take a key that is limited to some routes, but only for its own accounts.
fn require_every_route(visit: &Visit) -> Result<(), Problem> {
    visit.check(false, Nature::Change)
}

impl<'a> Page<'a> {
    fn of(visit: &'a Visit, own: Vec<AccountView>, is_single: bool) -> Page<'a> {
        Page {
            csrf: &visit.csrf,
            own: own.into_iter().map(Shown::of).collect(),
            is_single,
            is_admin: visit.is_admin() && !visit.is_route_limited(),
            everybodys: None,
            unshown: 0,
            search: visit.query.text("q"),
        }
    }
}

impl Shown {
    fn of(account: AccountView) -> Shown {
        let tone = match account.state {
            "connected" => "ok",
            "needs_sign_in" | "needs_more_access" => "warn",
            _ => "quiet",
        };
        let badge = Badge { tone, word: account.state.replace('_', " ") };
        Shown { badge, connected: Time::ago(account.connected_at), account }
    }
}
