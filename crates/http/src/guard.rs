//! Keeps web pages from using a gateway that was not meant for them: the Host and Origin checks, and CORS.

use std::net::IpAddr;

use http::header::{self, HeaderMap, HeaderValue};
use http::{Request, StatusCode};

use crate::App;
use crate::reply::{self, Rejection, Response};

/// Returns the request's origin if the reply is to be shared with it.
pub(crate) fn check<B>(app: &App, request: &Request<B>) -> Result<Option<HeaderValue>, Rejection> {
    let settings = app.gateway().settings();
    let public_origin = settings.public_url.as_deref().map(origin_of);
    let host = request.headers().get(header::HOST).and_then(|host| host.to_str().ok()).unwrap_or_default();
    let is_ours = || {
        (app.on_loopback && is_loopback(host))
            || public_origin.is_some_and(|origin| {
                without_port(authority(origin)).eq_ignore_ascii_case(without_port(host))
            })
            || settings.allowed_hosts.iter().any(|allowed| host_matches(allowed, host))
    };
    // An orchestrator's probes and Prometheus name whatever address it gave the machine.
    let path = request.uri().path();
    let is_checked = app.on_loopback
        || (!settings.allowed_hosts.is_empty()
            && !path.starts_with("/health/")
            && path != crate::monitor::METRICS);
    if is_checked && !is_ours() {
        let why =
            format!("The host `{host:.100}` is not allowed. Add it to `allowed_hosts`, or set `public_url`");
        return Err(Rejection::detail(StatusCode::FORBIDDEN, why));
    }

    let Some(sent) = request.headers().get(header::ORIGIN) else { return Ok(None) };
    let origin = sent.to_str().unwrap_or_default();
    let names_it =
        |allowed: &String| allowed == "*" || allowed.trim_end_matches('/').eq_ignore_ascii_case(origin);
    if settings.allowed_origins.iter().any(names_it) {
        return Ok(Some(sent.clone()));
    }
    let is_own = authority(origin).eq_ignore_ascii_case(host)
        || public_origin.is_some_and(|own| own.eq_ignore_ascii_case(origin));
    if origin.contains("://") && (is_own || (app.on_loopback && is_loopback(authority(origin)))) {
        return Ok(None);
    }
    let why = format!("The origin `{origin:.100}` is not allowed. Add it to `allowed_origins`");
    Err(Rejection::detail(StatusCode::FORBIDDEN, why))
}

pub(crate) fn share(origin: HeaderValue, headers: &mut HeaderMap) {
    let exposed = "Mcp-Session-Id, MCP-Protocol-Version, WWW-Authenticate, Retry-After";
    headers.insert(header::ACCESS_CONTROL_ALLOW_ORIGIN, origin);
    headers.insert(header::ACCESS_CONTROL_EXPOSE_HEADERS, HeaderValue::from_static(exposed));
    headers.append(header::VARY, HeaderValue::from_static("Origin"));
}

/// A browser only heeds this together with the header that [`share`] adds.
pub(crate) fn preflight(request: &HeaderMap, methods: HeaderValue) -> Response {
    let mut response = reply::empty(StatusCode::NO_CONTENT);
    let headers = response.headers_mut();
    headers.insert(header::ALLOW, methods.clone());
    headers.insert(header::ACCESS_CONTROL_ALLOW_METHODS, methods);
    headers.insert(header::ACCESS_CONTROL_MAX_AGE, HeaderValue::from_static("600"));
    // Servers name their own `Mcp-Param-*` headers, so no fixed list would do.
    if let Some(wanted) = request.get(header::ACCESS_CONTROL_REQUEST_HEADERS) {
        headers.insert(header::ACCESS_CONTROL_ALLOW_HEADERS, wanted.clone());
    }
    response
}

/// A URL without its path.
pub(crate) fn origin_of(url: &str) -> &str {
    let start = url.find("://").map_or(0, |scheme| scheme + 3);
    url[start..].find('/').map_or(url, |path| &url[..start + path])
}

fn authority(origin: &str) -> &str {
    origin.split_once("://").map_or(origin, |(_, authority)| authority)
}

fn without_port(host: &str) -> &str {
    let is_port = |port: &str| port == "*" || port.bytes().all(|byte| byte.is_ascii_digit());
    host.rsplit_once(':').filter(|(_, port)| is_port(port)).map_or(host, |(name, _)| name)
}

pub(crate) fn is_loopback(host: &str) -> bool {
    let name = without_port(host);
    let address = name.trim_start_matches('[').trim_end_matches(']').parse::<IpAddr>();
    address.map_or_else(|_| name.eq_ignore_ascii_case("localhost"), |address| address.is_loopback())
}

/// An entry without a port allows any, and `*.example.com` allows every name below that one.
fn host_matches(allowed: &str, host: &str) -> bool {
    let any_port = without_port(allowed) == allowed || allowed.ends_with(":*");
    let (allowed, host) =
        if any_port { (without_port(allowed), without_port(host)) } else { (allowed, host) };
    match allowed.strip_prefix('*') {
        Some(suffix) => host.to_ascii_lowercase().ends_with(&suffix.to_ascii_lowercase()),
        None => allowed.eq_ignore_ascii_case(host),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_names_of_this_machine_are_loopback() {
        for host in ["localhost", "LOCALHOST:80", "127.0.0.1:4000", "[::1]:4000", "[::1]"] {
            assert!(is_loopback(host), "{host}");
        }
        for host in
            ["", "localhost.example.com", "127.0.0.1.example.com:80", "localhost:80@example.com", "10.0.0.1"]
        {
            assert!(!is_loopback(host), "{host}");
        }
    }

    #[test]
    fn an_allowed_host_may_leave_out_the_port_or_the_first_labels() {
        for (allowed, host, expected) in [
            ("mcp.example", "MCP.example:8443", true),
            ("mcp.example:1", "mcp.example:2", false),
            ("mcp.example:*", "mcp.example:2", true),
            ("*.example", "a.b.example", true),
            ("*.example", "badexample", false),
            ("*", "anything:1", true),
        ] {
            assert_eq!(host_matches(allowed, host), expected, "{allowed} {host}");
        }
    }
}
