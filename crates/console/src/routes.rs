//! The table of pages, and the checks that every request passes on its way to one.

use std::net::IpAddr;
use std::sync::{Arc, LazyLock};

use bytes::Bytes;
use futures_util::future::BoxFuture;
use http::{Method, StatusCode};

use crate::reply::{self, Outcome, Problem, Response};
use crate::request::Request;
use crate::visit::Visit;
use crate::{Console, assets, layout, pages, sign_in};

type Pending = BoxFuture<'static, Outcome>;

/// Routes as their modules register them, each under its name after `/ui/`.
#[derive(Default)]
pub(crate) struct Routes(Vec<Route>);

struct Route {
    method: Method,
    name: &'static str,
    target: Target,
}

enum Target {
    Open(Box<dyn Fn(Arc<Console>, Request) -> Pending + Send + Sync>),
    SignedIn { nature: Nature, handler: Box<dyn Fn(Arc<Visit>) -> Pending + Send + Sync> },
}

#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Nature {
    /// About the visitor alone, and so open to a key that is limited to some routes.
    Personal,
    Plain,
    Change,
}

pub(crate) fn table() -> Routes {
    let mut routes = Routes::default();
    routes.open(Method::GET, "", async |_, request| {
        Ok(reply::redirect(if request.uri.path().ends_with('/') { "overview" } else { "ui/overview" }))
    });
    assets::register(&mut routes);
    sign_in::register(&mut routes);
    crate::provider::register(&mut routes);
    pages::register(&mut routes);
    routes
}

/// The method and path of everything that [`Console::serve`] answers.
pub fn routes() -> Vec<(Method, &'static str)> {
    static PATHS: LazyLock<Vec<(Method, String)>> = LazyLock::new(|| {
        let path = |name: &str| format!("/ui/{name}").trim_end_matches('/').to_owned();
        table().0.into_iter().map(|route| (route.method, path(route.name))).collect()
    });
    PATHS.iter().map(|(method, path)| (method.clone(), path.as_str())).collect()
}

impl Routes {
    /// A page for whoever is signed in. It must change nothing, since other sites can link to it.
    pub(crate) fn get<F>(&mut self, name: &'static str, handler: fn(Arc<Visit>) -> F)
    where
        F: Future<Output = Outcome> + Send + 'static,
    {
        self.signed_in(Method::GET, name, Nature::Plain, handler);
    }

    /// A form that a read-only role may send too.
    pub(crate) fn post<F>(&mut self, name: &'static str, handler: fn(Arc<Visit>) -> F)
    where
        F: Future<Output = Outcome> + Send + 'static,
    {
        self.signed_in(Method::POST, name, Nature::Plain, handler);
    }

    /// A form that changes something. The operation that it calls still decides what the role may do.
    pub(crate) fn change<F>(&mut self, name: &'static str, handler: fn(Arc<Visit>) -> F)
    where
        F: Future<Output = Outcome> + Send + 'static,
    {
        self.signed_in(Method::POST, name, Nature::Change, handler);
    }

    /// A page or form about the visitor alone, which any key may use: one that can only call tools too.
    pub(crate) fn personal<F>(&mut self, method: Method, name: &'static str, handler: fn(Arc<Visit>) -> F)
    where
        F: Future<Output = Outcome> + Send + 'static,
    {
        self.signed_in(method, name, Nature::Personal, handler);
    }

    pub(crate) fn is_personal(&self, name: &str) -> bool {
        let is_personal =
            |route: &Route| matches!(route.target, Target::SignedIn { nature: Nature::Personal, .. });
        self.0.iter().any(|route| route.name == name && is_personal(route))
    }

    /// A route that needs no sign-in.
    pub(crate) fn open<F>(
        &mut self,
        method: Method,
        name: &'static str,
        handler: impl Fn(Arc<Console>, Request) -> F + Send + Sync + 'static,
    ) where
        F: Future<Output = Outcome> + Send + 'static,
    {
        let target = Target::Open(Box::new(move |console, request| Box::pin(handler(console, request))));
        self.0.push(Route { method, name, target });
    }

    fn signed_in<F>(
        &mut self,
        method: Method,
        name: &'static str,
        nature: Nature,
        handler: fn(Arc<Visit>) -> F,
    ) where
        F: Future<Output = Outcome> + Send + 'static,
    {
        let target = Target::SignedIn { nature, handler: Box::new(move |visit| Box::pin(handler(visit))) };
        self.0.push(Route { method, name, target });
    }
}

impl Console {
    /// Answers a request for one of [`routes`], from this address.
    pub async fn serve(
        self: Arc<Self>,
        request: http::Request<Bytes>,
        address: IpAddr,
        internal: bool,
    ) -> Response {
        let outcome = match Request::read(request, address, internal, self.admin.gateway()) {
            Ok(request) => self.dispatch(request).await,
            Err(problem) => Err(problem),
        };
        reply::hardened(outcome.unwrap_or_else(|problem| layout::bare_problem(&problem)))
    }

    async fn dispatch(self: &Arc<Self>, request: Request) -> Outcome {
        let found = self.routes.0.iter().find(|it| it.name == request.name() && it.method == request.method);
        let route = found.ok_or_else(|| Problem::new(StatusCode::NOT_FOUND, "There is no such page"))?;
        let is_form = request.method == Method::POST;
        if is_form && request.is_from_elsewhere() {
            return Err(Problem::new(StatusCode::FORBIDDEN, "This form was sent from another site"));
        }
        if !is_form && !route.name.is_empty() && request.uri.path().ends_with('/') {
            return Ok(reply::redirect(&format!("../{}", request.here())));
        }
        let (nature, handler) = match &route.target {
            Target::Open(handler) => return handler(self.clone(), request).await,
            Target::SignedIn { nature, handler } => (*nature, handler),
        };
        let way_in = sign_in::way_in(&request);
        let Some(visit) = Visit::begin(self, request).await?.map(Arc::new) else {
            return Ok(reply::redirect(&way_in));
        };
        let outcome = match visit.check(is_form, nature) {
            Ok(()) => handler(visit.clone()).await,
            Err(problem) => Err(problem),
        };
        outcome.or_else(|problem| layout::problem(&visit, &problem))
    }
}
