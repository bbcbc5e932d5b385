//! Gives the web console its routes. It signs its visitors in itself, so they need no key here.

use std::net::IpAddr;
use std::sync::Arc;

use bytes::Bytes;
use futures_util::future::BoxFuture;
use http::{Method, Request, Response, StatusCode};

use crate::authenticate::locate;
use crate::incoming::Visit;
use crate::reply::{Body, Outcome, Rejection};
use crate::router::Table;

/// Takes a request, its sender's address, and whether that is internal.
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
    Ok(serve(request, address, internal).await.map(|body| Body::Whole(Some(body))))
}
