//! Signing in at the tenant's identity provider.

use std::sync::Arc;

use http::{Method, StatusCode};
use serde::{Deserialize, Serialize};
use toolyard_auth::{Issuer, Login, LoginError};
use toolyard_policy::{PersonRecord, PrincipalId, TenantId};
use toolyard_wire::Json;

use crate::reply::{self, Outcome, Problem};
use crate::request::Request;
use crate::routes::Routes;
use crate::session::Holder;
use crate::show::link;
use crate::{Console, sign_in};

const COOKIE: &str = "toolyard_login";
const LOGIN: &[u8] = b"console login";
/// Sealed and with the rest of a cookie, this much stays under the 4,096 bytes that browsers keep.
const MOST_BYTES: usize = 2400;

/// What the browser holds while it is at the provider.
#[derive(Serialize, Deserialize)]
struct Begun {
    tenant: TenantId,
    next: String,
    login: Login,
}

/// The sign-in form's way to the provider.
pub(crate) struct Offer {
    pub(crate) link: String,
    pub(crate) host: String,
}

pub(crate) fn register(routes: &mut Routes) {
    routes.open(Method::GET, "sign-in-provider", leave);
    routes.open(Method::GET, "signed-in", come_back);
}

/// The tenant is the one that the request names, or else the page that it leads to, as a connection link does.
pub(crate) fn offer(console: &Console, request: &Request, next: &str) -> Option<Offer> {
    let mut onward = form_urlencoded::parse(next.split_once('?').unwrap_or_default().1.as_bytes());
    let onward = onward.find(|(name, _)| name == "tenant").map(|(_, tenant)| tenant);
    let named = request.query.get("tenant").or(onward.as_deref());
    let (_, issuer) = issuer_of(console, named).ok()?;
    let host = issuer.settings().issuer.split('/').nth(2)?.to_owned();
    Some(Offer {
        link: link("sign-in-provider", &[("tenant", named.unwrap_or_default()), ("next", next)]),
        host,
    })
}

/// A tenant without a provider is not told from one that does not exist.
fn issuer_of(console: &Console, tenant: Option<&str>) -> Result<(TenantId, Arc<Issuer>), LoginError> {
    let id =
        tenant.map_or_else(|| Ok(TenantId::default()), TenantId::new).map_err(|_| LoginError::NotSetUp)?;
    let issuer = console.admin.gateway().tenant(&id).and_then(|tenant| tenant.state().issuer().cloned());
    Ok((id, issuer.filter(|issuer| issuer.settings().console.is_some()).ok_or(LoginError::NotSetUp)?))
}

/// Each tenant has its own, so that one's provider cannot be handed a code that another's has issued.
fn redirect_uri(request: &Request, tenant: &TenantId) -> String {
    let query = if tenant.is_default() { String::new() } else { format!("?tenant={tenant}") };
    format!("{}/ui/signed-in{query}", request.base_url())
}

async fn leave(console: Arc<Console>, request: Request) -> Outcome {
    let next =
        Some(request.query.text("next")).filter(|next| next.len() < MOST_BYTES / 2).unwrap_or_default();
    // Else any page could have a provider of its choice sign this browser in, unseen, as somebody else. That
    // person's authorization URL would then put the visitor's account under their name.
    if request.is_from_elsewhere() {
        return sign_in::form(&console, &request, next, None);
    }
    let begin = async {
        let (tenant, issuer) = issuer_of(&console, request.query.get("tenant"))?;
        let (url, login) = issuer.begin_login(&redirect_uri(&request, &tenant)).await?;
        Ok::<_, LoginError>((url, Begun { tenant, next: next.to_owned(), login }))
    };
    let (url, begun) = match begin.await {
        Ok(begun) => begun,
        Err(error) => return sign_in::form(&console, &request, next, Some(problem(error))),
    };
    let mut response = reply::redirect(&url);
    let sealed = console.sealer.seal(&[LOGIN], Json::of(&begun).as_bytes());
    reply::set_cookie(&mut response, &request, COOKIE, &sealed, Login::LIFETIME.as_secs());
    Ok(response)
}

async fn come_back(console: Arc<Console>, request: Request) -> Outcome {
    let opened = request.cookies(COOKIE).find_map(|cookie| console.sealer.open(&[LOGIN], cookie));
    let Some(begun) = opened.and_then(|text| serde_json::from_slice::<Begun>(&text).ok()) else {
        return sign_in::form(&console, &request, "", Some(problem(LoginError::Stale)));
    };
    let next = begun.next.clone();
    let mut response = sign_in::attempt(&console, &request, &next, holder(&console, &request, begun)).await?;
    reply::set_cookie(&mut response, &request, COOKIE, "", 0);
    Ok(response)
}

async fn holder(console: &Console, request: &Request, begun: Begun) -> Result<Holder, Problem> {
    let (tenant, issuer) = issuer_of(console, request.query.get("tenant")).map_err(problem)?;
    if tenant != begun.tenant {
        return Err(problem(LoginError::Stale));
    }
    let record = issuer.finish_login(begun.login, request.uri.query().unwrap_or_default()).await;
    let record = fit_for_cookie(console, &tenant, record.map_err(problem)?)?;
    Ok(Holder::Person { tenant, record })
}

/// People can be in hundreds of groups, few of which are teams here.
fn fit_for_cookie(
    console: &Console,
    tenant: &TenantId,
    mut record: PersonRecord,
) -> Result<PersonRecord, Problem> {
    let fits = |record: &PersonRecord| Json::of(record).as_bytes().len() <= MOST_BYTES;
    if let Some(tenant) = console.admin.gateway().tenant(tenant).filter(|_| !fits(&record)) {
        let (state, is_admin) = (tenant.state(), record.admin);
        record
            .teams
            .retain(|id| !is_admin && state.policy().principal(&PrincipalId::Team(id.clone())).is_some());
    }
    let why = "You are in too many teams for a console session. Ask an admin to remove you from some";
    if fits(&record) { Ok(record) } else { Err(Problem::new(StatusCode::FORBIDDEN, why)) }
}

fn problem(error: LoginError) -> Problem {
    let status = match &error {
        LoginError::NotSetUp => StatusCode::NOT_FOUND,
        LoginError::Provider(cause) => {
            tracing::warn!("the console cannot use its identity provider: {cause}");
            StatusCode::BAD_GATEWAY
        }
        _ => StatusCode::FORBIDDEN,
    };
    Problem::new(status, error.to_string())
}
