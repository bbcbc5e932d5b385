//! Gives the web console its routes. It signs its visitors in itself, so they need no key here.

use std::net::IpAddr;
use std::sync::Arc;

use bytes::Bytes;
use futures_util::future::BoxFuture;
use http::{Method, Request, Response, StatusCode};
use toolyard_gateway::replicas::Place;

use crate::authenticate::locate;
use crate::hop::Search;
use crate::incoming::Visit;
use crate::reply::{Body, Outcome, Rejection};
use crate::router::Table;

/// Takes a request, its sender's address, and whether that is internal. A response with a [`Place`] among its
/// extensions says that nothing was done, and that the request is to be served there.
type Serve = dyn Fn(Request<Bytes>, IpAddr, bool) -> BoxFuture<'static, Response<Bytes>> + Send + Sync;

pub struct Pages {
    pub routes: Vec<(Method, &'static str)>,
    pub serve: Arc<Serve>,
}

impl Pages {
    pub(crate) fn register(self, table: &mut Table) {
        for (method, path) in self.routes {
            let (serve, own) = (self.serve.clone(), method.clone());
            table.add_open(method, path, move |visit| hand_over(serve.clone(), own.clone(), visit));
        }
    }
}

async fn hand_over(serve: Arc<Serve>, method: Method, mut visit: Visit) -> Outcome {
    if visit.access.tenant.is_some() {
        return Err(Rejection::detail(StatusCode::NOT_FOUND, "The console is at /ui, for every tenant"));
    }
    let mut request = Request::new(visit.bytes().await?);
    let (address, internal) = locate(&visit.app, &visit.access.headers, visit.access.peer);
    (*request.method_mut(), *request.uri_mut(), *request.headers_mut()) =
        (method, visit.uri, visit.access.headers);
    let (app, passage, mut search) = (visit.app, visit.passage, Search::begin());
    loop {
        let mut response = serve(request.clone(), address, internal).await;
        let place = response.extensions_mut().remove::<Place>();
        let (Some(place), Some(passage)) = (place, passage.as_deref()) else {
            return Ok(response.map(|body| Body::Whole(body.into())));
        };
        if let Some(response) = search.follow(&app, passage, place).await {
            return Ok(response);
        }
    }
}
