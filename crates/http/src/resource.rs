//! Tells a client that knows only our URL where to sign in: protected resource metadata (RFC 9728), and the
//! challenge that points to it.
//!
//! Strangers learn which tenants have `jwt`, and nothing else. A tenant without it looks like one that does not
//! exist, and no server's name is looked up.

use std::sync::Arc;

use http::header::{self, HeaderMap, HeaderValue};
use http::{Method, StatusCode};
use serde_json::json;
use toolyard_auth::Issuer;
use toolyard_policy::TenantId;

use crate::incoming::Visit;
use crate::reply::{self, Outcome, Rejection};
use crate::router::{Table, split_tenant};
use crate::{App, guard};

const METADATA: &str = "/.well-known/oauth-protected-resource";

pub(crate) fn register(table: &mut Table) {
    table.add_open(Method::GET, METADATA, metadata);
    table.add_open(Method::GET, "/.well-known/oauth-protected-resource/{*path}", metadata);
}

async fn metadata(visit: Visit) -> Outcome {
    let not_found = |why: &str| Rejection::detail(StatusCode::NOT_FOUND, why);
    let base = base(&visit.app, &visit.access.headers).ok_or_else(|| {
        not_found("Signing in needs the gateway's address. The operator sets it in `public_url`")
    })?;
    let path = visit.uri.path().split_once(METADATA).map_or("", |(_, path)| path);
    // A client that builds the URL itself puts in the whole path, with the part that a proxy strips from others.
    let mount = &base[guard::origin_of(&base).len()..];
    let path = path.strip_prefix(mount).filter(|rest| rest.starts_with('/')).unwrap_or(path);
    let path =
        format!("{}{path}", visit.access.tenant.as_deref().map(|it| format!("/p/{it}")).unwrap_or_default());
    let (tenant, endpoint) = split_tenant(&path);
    let issuer =
        issuer(&visit.app, tenant).filter(|_| endpoint.is_empty() || visit.app.router.is_mcp(endpoint));
    let issuer = issuer.ok_or_else(|| not_found("No sign-in is offered here. Send a key"))?;
    let mut document = json!({
        "resource": format!("{base}{path}"),
        "authorization_servers": [issuer.settings().issuer],
        "bearer_methods_supported": ["header"],
        "resource_name": "toolyard",
    });
    if !issuer.settings().scopes.is_empty() {
        document["scopes_supported"] = json!(issuer.settings().scopes);
    }
    Ok(reply::json(StatusCode::OK, &document))
}

/// `WWW-Authenticate` for a request to `path`, with its `/p/{tenant}`. `error` is RFC 6750's code.
pub(crate) fn challenge(app: &App, headers: &HeaderMap, path: &str, error: Option<&str>) -> HeaderValue {
    const PLAIN: &str = "Bearer realm=\"toolyard\"";
    let (tenant, endpoint) = split_tenant(path);
    let mut challenge = PLAIN.to_owned();
    let issuer = issuer(app, tenant);
    if let Some(error) = error {
        challenge.push_str(&format!(", error=\"{error}\""));
    }
    if let Some(issuer) = &issuer {
        if let Some(base) = base(app, headers).filter(|_| app.router.is_mcp(endpoint)) {
            let path = path.replace('"', "%22").replace('\\', "%5C");
            challenge.push_str(&format!(", resource_metadata=\"{base}{METADATA}{path}\""));
        }
        if !issuer.settings().scopes.is_empty() {
            challenge.push_str(&format!(", scope=\"{}\"", issuer.settings().scopes.join(" ")));
        }
    }
    HeaderValue::try_from(challenge).unwrap_or(HeaderValue::from_static(PLAIN))
}

fn issuer(app: &App, tenant: Option<&str>) -> Option<Arc<Issuer>> {
    let id = tenant.map_or_else(|| Ok(TenantId::default()), TenantId::new).ok()?;
    app.gateway().tenant(&id)?.state().issuer().cloned()
}

/// The `Host` is believed only where it names this machine.
fn base(app: &App, headers: &HeaderMap) -> Option<String> {
    app.gateway().settings().public_url.clone().or_else(|| {
        let host = headers.get(header::HOST)?.to_str().ok().filter(|host| guard::is_loopback(host))?;
        Some(format!("http://{host}"))
    })
}
