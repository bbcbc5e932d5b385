//! The table of routes, and the steps that every request takes on its way to one.

use std::borrow::Cow;
use std::net::IpAddr;
use std::sync::Arc;

use futures_util::future::BoxFuture;
use http::{HeaderValue, Method, Request, StatusCode, header};
use percent_encoding::percent_decode_str;
use tracing::Instrument;

use crate::incoming::{Incoming, Stranger, Visit};
use crate::monitor::{self, Logged};
use crate::reply::{Outcome, Rejection, Response};
use crate::{App, audit, authenticate, guard, health, manage, mcp, rest};

type Handler<Input> = Box<dyn Fn(Input) -> BoxFuture<'static, Outcome> + Send + Sync>;

/// Routes as their modules register them.
#[derive(Default)]
pub(crate) struct Table(Vec<(&'static str, Route)>);

struct Route {
    method: Method,
    target: Target,
}

enum Target {
    Public(Handler<Visit>),
    Keyed(Style, Handler<Incoming>),
}

/// Which of LiteLLM's bodies a route gives a caller that it does not let in.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Style {
    Protocol,
    Api,
    /// Hermes's.
    Runs,
}

pub(crate) struct Router(matchit::Router<(&'static str, Vec<Route>)>);

fn table() -> Table {
    let mut table = Table::default();
    health::register(&mut table);
    monitor::register(&mut table);
    crate::openapi::register(&mut table);
    mcp::register(&mut table);
    crate::resource::register(&mut table);
    rest::register(&mut table);
    audit::register(&mut table);
    manage::register(&mut table);
    crate::runs::register(&mut table);
    table
}

/// Each route's method and path, and whether it needs a key. For tests that must leave none out.
pub fn routes() -> Vec<(Method, &'static str, bool)> {
    let describe =
        |(path, route): (_, Route)| (route.method, path, matches!(route.target, Target::Keyed(..)));
    table().0.into_iter().map(describe).collect()
}

impl Table {
    /// A route that needs a key. Its handler still decides what the key's role may do there.
    pub(crate) fn add<F>(
        &mut self,
        method: Method,
        path: &'static str,
        handler: impl Fn(Incoming) -> F + Send + Sync + 'static,
    ) where
        F: Future<Output = Outcome> + Send + 'static,
    {
        self.add_styled(Style::Api, method, path, handler);
    }

    pub(crate) fn add_styled<F>(
        &mut self,
        style: Style,
        method: Method,
        path: &'static str,
        handler: impl Fn(Incoming) -> F + Send + Sync + 'static,
    ) where
        F: Future<Output = Outcome> + Send + 'static,
    {
        let target = Target::Keyed(style, Box::new(move |incoming| Box::pin(handler(incoming))));
        self.0.push((path, Route { method, target }));
    }

    /// A route that needs no key.
    pub(crate) fn add_open<F>(
        &mut self,
        method: Method,
        path: &'static str,
        handler: impl Fn(Visit) -> F + Send + Sync + 'static,
    ) where
        F: Future<Output = Outcome> + Send + 'static,
    {
        let target = Target::Public(Box::new(move |visit| Box::pin(handler(visit))));
        self.0.push((path, Route { method, target }));
    }

    /// A `GET` that needs no key, and answers everybody alike.
    pub(crate) fn add_public<F>(
        &mut self,
        path: &'static str,
        handler: impl Fn(Arc<App>) -> F + Send + Sync + 'static,
    ) where
        F: Future<Output = Outcome> + Send + 'static,
    {
        self.add_open(Method::GET, path, move |visit| handler(visit.app));
    }
}

impl Router {
    pub(crate) fn new(pages: crate::Pages) -> Router {
        let mut table = table();
        pages.register(&mut table);
        let mut by_path = std::collections::BTreeMap::<_, Vec<_>>::new();
        table.0.into_iter().for_each(|(path, route)| by_path.entry(path).or_default().push(route));
        let mut router = matchit::Router::new();
        for (path, routes) in by_path {
            router.insert(path, (path, routes)).expect("the routes do not conflict");
        }
        Router(router)
    }

    pub(crate) fn is_mcp(&self, path: &str) -> bool {
        let is_mcp = |route: &Route| matches!(route.target, Target::Keyed(Style::Protocol, _));
        self.0.at(path).is_ok_and(|found| found.value.1.iter().any(is_mcp))
    }

    /// The table's path that a request's path fits.
    pub(crate) fn pattern(&self, path: &str) -> Option<&'static str> {
        self.0.at(split_tenant(path).1).ok().map(|found| found.value.0)
    }
}

impl App {
    pub(crate) fn handle(
        self: &Arc<App>,
        mut request: Request<hyper::body::Incoming>,
        peer: IpAddr,
    ) -> impl Future<Output = Response> + use<> {
        let (monitor, logged) = (self.monitor.clone(), Logged::begin(self, &mut request, peer));
        let shared_with = guard::check(self, &request);
        let started = match &shared_with {
            Ok(_) => self.dispatch_when_ready(request, peer),
            Err(rejection) => Err(rejection.clone()),
        };
        let shared_with = shared_with.ok().flatten();
        async move {
            let outcome = match started {
                Ok(handling) => handling.instrument(Logged::span(logged.as_deref())).await,
                Err(rejection) => Err(rejection),
            };
            let mut response = outcome.unwrap_or_else(Rejection::into_response);
            if let Some(origin) = shared_with {
                guard::share(origin, response.headers_mut());
            }
            monitor.finish(&mut response, logged);
            response
        }
    }

    /// Only a token whose issuer's keys must first be fetched has to wait.
    fn dispatch_when_ready(
        self: &Arc<App>,
        request: Request<hyper::body::Incoming>,
        peer: IpAddr,
    ) -> Result<BoxFuture<'static, Outcome>, Rejection> {
        let Some(fetch) = authenticate::fetch_keys(self, request.headers(), request.uri().path()) else {
            return self.dispatch(request, peer);
        };
        let app = self.clone();
        Ok(Box::pin(async move {
            fetch.await;
            app.dispatch(request, peer)?.await
        }))
    }

    fn dispatch(
        self: &Arc<App>,
        request: Request<hyper::body::Incoming>,
        peer: IpAddr,
    ) -> Result<BoxFuture<'static, Outcome>, Rejection> {
        let (mut head, body) = request.into_parts();
        let passage = head.extensions.remove::<Option<Box<crate::hop::Passage>>>().flatten();
        let (tenant, path) = split_tenant(head.uri.path());
        let found =
            self.router.0.at(path).map_err(|_| Rejection::detail(StatusCode::NOT_FOUND, "Not Found"))?;
        let methods = || {
            let names: Vec<_> = found.value.1.iter().map(|route| route.method.as_str()).collect();
            HeaderValue::try_from(names.join(", ")).unwrap_or(HeaderValue::from_static("GET"))
        };
        if head.method == Method::OPTIONS {
            return Ok(Box::pin(std::future::ready(Ok(guard::preflight(&head.headers, methods())))));
        }
        let answers = |route: &&Route| {
            route.method == head.method
                || (head.method == Method::HEAD
                    && route.method == Method::GET
                    && matches!(route.target, Target::Public(_)))
        };
        let route = found.value.1.iter().find(answers).ok_or_else(|| {
            Rejection::detail(StatusCode::METHOD_NOT_ALLOWED, "Method Not Allowed")
                .with_header(header::ALLOW, methods())
        })?;
        let param =
            found.params.iter().next().map(|(_, value)| percent_decode_str(value).decode_utf8_lossy());
        let param = param.map(Cow::into_owned).unwrap_or_default();
        let (style, handler) = match &route.target {
            Target::Public(handler) => {
                let access = Stranger { headers: head.headers, peer, tenant: tenant.map(String::from) };
                return Ok(handler(Visit { app: self.clone(), access, param, uri: head.uri, body, passage }));
            }
            Target::Keyed(style, handler) => (*style, handler),
        };
        if head.uri.path() == monitor::METRICS
            && let Some(metrics) = monitor::for_scraper(self, &head.headers)
        {
            return Ok(Box::pin(std::future::ready(Ok(metrics))));
        }
        let wanted =
            authenticate::Wanted { method: &head.method, path, whole_path: head.uri.path(), tenant, style };
        let access = authenticate::admit(self, std::mem::take(&mut head.headers), peer, wanted)?;
        Ok(handler(Incoming { app: self.clone(), access, param, uri: head.uri, body, passage }))
    }
}

/// Takes `/p/{tenant}` off the front of a path, and a final slash off its end.
pub(crate) fn split_tenant(path: &str) -> (Option<&str>, &str) {
    let path = path.strip_suffix('/').unwrap_or(path);
    let prefixed = path.strip_prefix("/p/").and_then(|rest| Some(rest.split_at(rest.find('/')?)));
    prefixed.map_or((None, path), |(tenant, rest)| (Some(tenant), rest))
}
