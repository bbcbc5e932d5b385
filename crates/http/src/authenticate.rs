//! From a request's headers to its caller.

use std::net::IpAddr;

use futures_util::future::BoxFuture;
use http::header::{self, HeaderMap, HeaderName, HeaderValue};
use http::{Method, StatusCode};
use toolyard_auth::BadToken;
use toolyard_gateway::{Access, Door, Turned};
use toolyard_policy::{Denial, KeyHash};

use crate::reply::Rejection;
use crate::router::{Style, split_tenant};
use crate::{App, resource};

const LITELLM_KEY: HeaderName = HeaderName::from_static("x-litellm-api-key");
const API_KEY: HeaderName = HeaderName::from_static("x-api-key");
const END_USER: [HeaderName; 2] =
    [HeaderName::from_static("x-litellm-end-user-id"), HeaderName::from_static("x-litellm-customer-id")];
const FORWARDED_FOR: HeaderName = HeaderName::from_static("x-forwarded-for");
const INSUFFICIENT_SCOPE: &str = "insufficient_scope";
const LONGEST_END_USER: usize = 256;

/// The route that a request is for.
pub(crate) struct Wanted<'a> {
    pub(crate) method: &'a Method,
    pub(crate) path: &'a str,
    /// With its `/p/{tenant}`.
    pub(crate) whole_path: &'a str,
    pub(crate) tenant: Option<&'a str>,
    pub(crate) style: Style,
}

/// What [`admit`] needs to have finished, if the request holds a token that cannot be verified yet.
pub(crate) fn fetch_keys(app: &App, headers: &HeaderMap, path: &str) -> Option<BoxFuture<'static, ()>> {
    let value = key_header(headers, Style::Api)?.to_str().ok()?;
    app.gateway().fetch_keys_for(bearer(value).unwrap_or(value), split_tenant(path).0)
}

pub(crate) fn admit(
    app: &App,
    mut headers: HeaderMap,
    peer: IpAddr,
    wanted: Wanted<'_>,
) -> Result<Access, Rejection> {
    let challenge = |error| resource::challenge(app, &headers, wanted.whole_path, error);
    let refuse_with = |error, status, kind, message: String| {
        let rejection = refusal(wanted.style, status, kind, message);
        match status == StatusCode::UNAUTHORIZED || error == Some(INSUFFICIENT_SCOPE) {
            true => rejection.with_header(header::WWW_AUTHENTICATE, challenge(error)),
            false => rejection,
        }
    };
    let refuse = |status, kind, message: String| refuse_with(None, status, kind, message);
    let sent = key_header(&headers, wanted.style).cloned();
    let key = sent.as_ref().and_then(|value| value.to_str().ok()).map(|value| bearer(value).unwrap_or(value));
    let door = if wanted.style == Style::Protocol { Door::Http } else { Door::Rest };
    let is_open = app.no_auth && wanted.tenant.is_none_or(|tenant| tenant == "default");
    let mut access = match key.map(|key| app.gateway().admit(key, wanted.tenant, door)) {
        Some(Ok(access)) => access,
        // Some clients cannot be told to send no key at all.
        None | Some(Err(Turned::UnknownKey | Turned::Token(BadToken::Stranger))) if is_open => {
            app.gateway().admit_anyone(door)
        }
        None => {
            let why = "No key was sent. Send one as `Authorization: Bearer KEY`, or in `x-litellm-api-key`";
            return Err(refuse(StatusCode::UNAUTHORIZED, "auth_error", why.to_owned()));
        }
        Some(Err(Turned::Token(bad))) => {
            let (error, status) = match bad {
                BadToken::Scope(_) => (INSUFFICIENT_SCOPE, StatusCode::FORBIDDEN),
                // A 401 would make the client throw away a token that may be good.
                BadToken::NoKeys => ("", StatusCode::SERVICE_UNAVAILABLE),
                _ => ("invalid_token", StatusCode::UNAUTHORIZED),
            };
            let kind = if bad == BadToken::Expired { "expired_key" } else { "auth_error" };
            return Err(refuse_with(Some(error), status, kind, bad.to_string()));
        }
        Some(Err(turned)) => {
            let status = match turned {
                Turned::UnknownTenant => StatusCode::NOT_FOUND,
                Turned::Suspended => StatusCode::FORBIDDEN,
                _ => StatusCode::UNAUTHORIZED,
            };
            return Err(refuse(status, "auth_error", turned.to_string()));
        }
    };

    if let Some(name) = END_USER.iter().find_map(|name| headers.get(name)).filter(|name| !name.is_empty()) {
        let name = std::str::from_utf8(name.as_bytes()).ok().filter(|name| name.len() <= LONGEST_END_USER);
        let why = || format!("An end user's id must be UTF-8 text of at most {LONGEST_END_USER} bytes");
        access.set_end_user(name.ok_or_else(|| refuse(StatusCode::BAD_REQUEST, "bad_request_error", why()))?);
    }
    let (address, internal) = locate(app, &headers, peer);
    access.set_address(address, internal);
    let state = access.tenant().state();
    let allowed = access
        .standing(state.policy())
        .and_then(|standing| standing.route(wanted.method.as_str(), wanted.path));
    allowed.map_err(|denial| {
        let unknown = denial.is_unauthenticated() || denial == Denial::KeyRequired;
        let kind = if matches!(denial, Denial::Expired(_)) { "expired_key" } else { "auth_error" };
        let status = if unknown { StatusCode::UNAUTHORIZED } else { StatusCode::FORBIDDEN };
        refuse(status, kind, format!("{denial}. {}", denial.remedy()))
    })?;
    let beside = headers.get(header::AUTHORIZATION).and_then(|value| bearer(value.to_str().ok()?));
    if let Some(token) = beside.filter(|token| Some(*token) != key && app.gateway().is_addressed_by(token)) {
        access.set_token(token);
    }
    remove_keys(app, &mut headers, key);
    access.headers = headers;
    Ok(access)
}

fn refusal(style: Style, status: StatusCode, kind: &str, message: String) -> Rejection {
    match style {
        Style::Protocol => Rejection::detail(status, message),
        Style::Api => Rejection::typed(status, kind, message),
        Style::Runs => {
            let code = (status == StatusCode::UNAUTHORIZED).then_some("invalid_api_key");
            crate::runs::rejection(status, code, None, &message)
        }
    }
}

/// Beside `x-litellm-api-key`, `Authorization` is the caller's token for a server.
fn key_header(headers: &HeaderMap, style: Style) -> Option<&HeaderValue> {
    let is_bearer = |value: &&HeaderValue| value.to_str().ok().and_then(bearer).is_some();
    (headers.get(LITELLM_KEY).filter(|value| !value.is_empty()))
        .or_else(|| headers.get(header::AUTHORIZATION).filter(is_bearer))
        .or_else(|| headers.get(API_KEY).filter(|_| style == Style::Api))
}

pub(crate) fn presented_key(headers: &HeaderMap) -> Option<&str> {
    let value = key_header(headers, Style::Api)?.to_str().ok()?;
    Some(bearer(value).unwrap_or(value))
}

fn bearer(value: &str) -> Option<&str> {
    let (scheme, token) = value.split_at_checked("bearer ".len())?;
    scheme.eq_ignore_ascii_case("bearer ").then(|| token.trim())
}

/// Whatever a server's settings say, no header that holds one of our keys can be forwarded to it.
fn remove_keys(app: &App, headers: &mut HeaderMap, presented: Option<&str>) {
    let holds_key = |name: &HeaderName, value: &HeaderValue| {
        let value = value.as_bytes();
        let token = &value[memchr::memrchr(b' ', value).map_or(0, |space| space + 1)..];
        let may_be_one = || {
            token.starts_with(b"sk-")
                || token.starts_with(b"eyJ")
                || name == header::AUTHORIZATION
                || name.as_str().starts_with("x-mcp-")
        };
        let is_known = |token| {
            app.gateway().holder(&KeyHash::of(token)).is_some()
                || app.gateway().read_run_token(token).is_some()
                || app.gateway().is_addressed_by(token)
        };
        presented.is_some_and(|key| key.as_bytes() == token)
            || (may_be_one() && std::str::from_utf8(token).is_ok_and(is_known))
    };
    while let Some((name, _)) =
        headers.iter().find(|(name, value)| *name == LITELLM_KEY || holds_key(name, value))
    {
        headers.remove(name.clone());
    }
}

/// The caller's address, and whether that is internal. Behind trusted proxies it is the last hop that is not one.
pub(crate) fn locate(app: &App, headers: &HeaderMap, peer: IpAddr) -> (IpAddr, bool) {
    let settings = app.gateway().settings();
    let is_proxy =
        |address: &IpAddr| settings.trusted_proxies.iter().any(|network| network.contains(address));
    let lines = headers.get_all(FORWARDED_FOR).into_iter().rev();
    let mut hops = lines.flat_map(|line| line.to_str().unwrap_or_default().rsplit(',')).map(str::trim);
    let mut address = peer;
    while is_proxy(&address)
        && let Some(hop) = hops.next()
    {
        let parsed =
            hop.parse::<IpAddr>().or_else(|_| hop.parse::<std::net::SocketAddr>().map(|socket| socket.ip()));
        // A proxy that cannot say where a request came from does not vouch for it.
        let Ok(parsed) = parsed else { return (address, false) };
        address = parsed.to_canonical();
    }
    (address, settings.internal_networks.iter().any(|network| network.contains(&address)))
}
