//! `/metrics`, and what each request leaves for monitoring: a count, and where that is on, an id and a log line.

use std::net::IpAddr;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::time::Instant;

use http::header::{CONTENT_TYPE, HeaderMap, HeaderValue};
use http::{Method, Request, StatusCode};
use toolyard_admin::Metrics;
use toolyard_gateway::{REQUEST_ID, TRAFFIC_LOG};
use toolyard_policy::{KeyHash, Subject};
use tracing::{Level, Span};

use crate::incoming::Incoming;
use crate::reply::{self, Outcome, Response};
use crate::router::{Table, split_tenant};
use crate::{App, authenticate};

pub(crate) const METRICS: &str = "/metrics";
const LONGEST_ID: usize = 128;

pub(crate) struct Monitor {
    /// Reads the operator's metrics, and is no key anywhere else.
    scraper: Option<KeyHash>,
    /// By status.
    responses: [AtomicU64; 600],
}

/// A request whose end is to be logged. Dropped without a status, its caller has left.
pub(crate) struct Logged {
    id: HeaderValue,
    method: Method,
    /// As the table has it, since a path may hold a key.
    route: Option<&'static str>,
    peer: IpAddr,
    started: Instant,
    status: Option<StatusCode>,
}

pub(crate) fn register(table: &mut Table) {
    table.add(Method::GET, METRICS, metrics);
}

async fn metrics(request: Incoming) -> Outcome {
    let is_for_all =
        request.access.caller().subject == Subject::Master && split_tenant(request.uri.path()).0.is_none();
    Ok(if is_for_all {
        all_metrics(&request.app)
    } else {
        exposed(request.app.admin.metrics(&request.access)?)
    })
}

/// The operator's metrics, if the request brings the token for those.
pub(crate) fn for_scraper(app: &App, headers: &HeaderMap) -> Option<Response> {
    let token = authenticate::presented_key(headers)?;
    (app.monitor.scraper? == KeyHash::of(token)).then(|| all_metrics(app))
}

fn all_metrics(app: &App) -> Response {
    let mut metrics = app.admin.all_metrics();
    for (status, count) in app.monitor.responses.iter().map(|count| count.load(Relaxed)).enumerate() {
        if count > 0 {
            let labels = [("code", &*status.to_string())];
            metrics.counter("toolyard_http_responses_total", "Responses on every route.", &labels, count);
        }
    }
    exposed(metrics)
}

fn exposed(metrics: Metrics) -> Response {
    let mut response = reply::encoded(StatusCode::OK, bytes::Bytes::from(metrics.into_text()));
    response
        .headers_mut()
        .insert(CONTENT_TYPE, HeaderValue::from_static("text/plain; version=0.0.4; charset=utf-8"));
    response
}

impl Monitor {
    pub(crate) fn new(metrics_token: Option<&str>) -> Monitor {
        Monitor { scraper: metrics_token.map(KeyHash::of), responses: [const { AtomicU64::new(0) }; _] }
    }

    pub(crate) fn finish(&self, response: &mut Response, logged: Option<Box<Logged>>) {
        if let Some(count) = self.responses.get(usize::from(response.status().as_u16())) {
            count.fetch_add(1, Relaxed);
        }
        if let Some(mut logged) = logged {
            logged.status = Some(response.status());
            response.headers_mut().insert(REQUEST_ID, logged.id.clone());
        }
    }
}

impl Logged {
    /// Gives the request an id, unless a proxy has. `None` while traffic is not logged.
    pub(crate) fn begin<B>(app: &App, request: &mut Request<B>, peer: IpAddr) -> Option<Box<Logged>> {
        if !tracing::enabled!(target: TRAFFIC_LOG, Level::INFO) {
            return None;
        }
        let is_plain = |id: &&HeaderValue| {
            (1..=LONGEST_ID).contains(&id.len())
                && id.as_bytes().iter().all(|byte| byte.is_ascii_alphanumeric() || b"-_.:/=+".contains(byte))
        };
        let id = match request.headers().get(REQUEST_ID).filter(is_plain) {
            Some(given) => given.clone(),
            None => HeaderValue::try_from(format!("{:032x}", toolyard_auth::random_id())).ok()?,
        };
        request.headers_mut().insert(REQUEST_ID, id.clone());
        let (method, route) = (request.method().clone(), app.router.pattern(request.uri().path()));
        Some(Box::new(Logged { id, method, route, peer, started: Instant::now(), status: None }))
    }

    /// Whatever is logged within it carries the id.
    pub(crate) fn span(logged: Option<&Logged>) -> Span {
        logged.map_or_else(Span::none, |logged| {
            tracing::info_span!("request", request_id = logged.id.to_str().ok())
        })
    }
}

impl Drop for Logged {
    fn drop(&mut self) {
        let is_probe = self.route.is_some_and(|route| route == METRICS || route.starts_with("/health"));
        if is_probe && self.status == Some(StatusCode::OK) {
            return;
        }
        tracing::info!(
            target: TRAFFIC_LOG,
            request_id = self.id.to_str().ok(),
            method = self.method.as_str(),
            route = self.route,
            status = self.status.map(|status| status.as_u16()),
            peer = %self.peer,
            duration_ms = self.started.elapsed().as_micros() as f64 / 1000.0,
            "request"
        );
    }
}
