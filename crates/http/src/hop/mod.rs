//! Brings a request to the replica that owns what it needs.
//!
//! The owner gets the request as it came, key and all, and checks it again. It never passes one on: it serves it or
//! declines, and the first replica looks again. So no request can go round in a circle.

mod forward;

use std::net::IpAddr;
use std::sync::Arc;
use std::time::{Duration, Instant};

use bytes::Bytes;
use futures_util::future::Either;
use http::header::{HeaderMap, HeaderValue};
use http::{Method, Request, StatusCode, Uri};
use http_body_util::{BodyExt, Limited};
use toolyard_gateway::Access;
use toolyard_gateway::replicas::{ERRAND_PATH, HOP_HEADER, Need, Place, ReplicaId, SERVED, Undelivered};
use toolyard_policy::{KeyHash, Subject, TenantId};

pub(crate) use forward::lost_request;

use crate::incoming::{Incoming, Stranger};
use crate::reply::{self, Body, Rejection, Response};
use crate::room::Owner;
use crate::{App, authenticate};

/// How long a request waits for a takeover.
const PATIENCE: Duration = Duration::from_secs(15);
/// Between tries. It doubles.
const FIRST_PAUSE: Duration = Duration::from_millis(10);
const LONGEST_PAUSE: Duration = Duration::from_millis(250);
const LARGEST_ERRAND: usize = 1 << 20;

/// A request as it came. It is only kept where there may be other replicas.
#[derive(Clone)]
pub(crate) struct Passage {
    method: Method,
    uri: Uri,
    headers: HeaderMap,
    peer: IpAddr,
    /// It comes from another replica.
    has_hopped: bool,
    /// Once it has been read.
    pub(crate) body: Option<Bytes>,
}

#[derive(Clone, Copy)]
enum Sought<'a> {
    OfCaller(&'a Access, Need<'a>),
    Run(&'a TenantId, &'a str, Option<ReplicaId>),
    NewRun,
}

/// Where every request comes in.
pub(crate) fn receive(
    app: &Arc<App>,
    request: Request<hyper::body::Incoming>,
    peer: IpAddr,
) -> impl Future<Output = Response> + use<> {
    if app.gateway().replicas().is_shared() {
        Either::Right(Box::pin(receive_as_replica(app.clone(), request, peer)))
    } else {
        Either::Left(app.handle(request, peer))
    }
}

async fn receive_as_replica(
    app: Arc<App>,
    request: Request<hyper::body::Incoming>,
    peer: IpAddr,
) -> Response {
    let first_peer = match app.gateway().replicas().check_pass(&request) {
        Ok(first_peer) => first_peer,
        Err(bad) => return declined(StatusCode::FORBIDDEN, &bad.to_string()),
    };
    let mut response = serve(app, request, peer, first_peer).await;
    if first_peer.is_some() {
        response.headers_mut().entry(HOP_HEADER).or_insert(HeaderValue::from_static(SERVED));
    }
    response
}

/// `first_peer` is set for a request from another replica.
async fn serve(
    app: Arc<App>,
    mut request: Request<hyper::body::Incoming>,
    peer: IpAddr,
    first_peer: Option<IpAddr>,
) -> Response {
    if first_peer.is_some() && request.uri().path() == ERRAND_PATH {
        return run_errand(&app, request.into_body()).await;
    }
    request.headers_mut().remove(HOP_HEADER);
    let peer = first_peer.unwrap_or(peer);
    let (mut head, mut body) = request.into_parts();
    let (method, uri, headers) = (head.method.clone(), head.uri.clone(), head.headers.clone());
    let mut passage =
        Some(Box::new(Passage { method, uri, headers, peer, has_hopped: first_peer.is_some(), body: None }));

    // Only a run's owner can let its token in.
    let token = authenticate::presented_key(&head.headers)
        .and_then(|key| Some((app.gateway().read_run_token(key)?, Subject::Key(KeyHash::of(key)))));
    if let Some(((tenant, run, began), key)) = token {
        let access = Stranger { headers: head.headers, peer, tenant: None };
        let mut visit =
            Incoming { app: app.clone(), access, param: String::new(), uri: head.uri.clone(), body, passage };
        if let Err(unread) = visit.bytes_for(|_| Owner { tenant: Some(tenant.clone()), key: Some(key) }).await
        {
            return Rejection::from(unread).into_response();
        }
        (head.headers, body, passage) = (visit.access.headers, visit.body, visit.passage);
        if let Some(response) =
            divert(&app, passage.as_deref(), Sought::Run(&tenant, &run, Some(began))).await
        {
            return response;
        }
    }
    head.extensions.insert(passage);
    app.handle(Request::from_parts(head, body), peer).await
}

async fn run_errand(app: &App, body: hyper::body::Incoming) -> Response {
    let errand = Limited::new(body, LARGEST_ERRAND).collect().await.map(|body| body.to_bytes());
    match errand.ok().and_then(|errand| app.gateway().run_errand(&errand)) {
        Some(reply) => Response::new(Body::Whole(bytes::Bytes::from(reply).into())),
        None => reply::empty(StatusCode::BAD_REQUEST),
    }
}

/// Each gives the owner's response, or `None` if the request is to be served here. The body must have been read.
impl Incoming {
    pub(crate) async fn divert(&self, need: Need<'_>) -> Option<Response> {
        divert(&self.app, self.passage.as_deref(), Sought::OfCaller(&self.access, need)).await
    }

    /// For a request about the run in its path.
    pub(crate) async fn divert_to_run(&self) -> Option<Response> {
        let passage = self.passage.as_deref().filter(|_| self.access.run().is_none());
        divert(&self.app, passage, Sought::Run(self.access.tenant().id(), &self.param, None)).await
    }

    /// A replica that is leaving begins no run.
    pub(crate) async fn divert_new_run(&self) -> Option<Response> {
        let passage = self.passage.as_deref().filter(|passage| !passage.has_hopped);
        divert(&self.app, passage.filter(|_| self.access.run().is_none()), Sought::NewRun).await
    }
}

async fn divert(app: &Arc<App>, passage: Option<&Passage>, sought: Sought<'_>) -> Option<Response> {
    Box::pin(seek(app, passage?, sought)).await
}

async fn seek(app: &Arc<App>, passage: &Passage, sought: Sought<'_>) -> Option<Response> {
    let mut search = Search::begin();
    loop {
        let place = match sought {
            Sought::OfCaller(access, need) => access.place(need).await,
            Sought::Run(tenant, id, first) => app.runs.place(tenant, id, first).await,
            Sought::NewRun => app.gateway().replicas().successor().map_or(Place::Here, Place::There),
        };
        if let Place::Here = place {
            return None;
        }
        if let Some(response) = search.follow(app, passage, place).await {
            return Some(response);
        }
    }
}

/// One request's tries to reach its owner.
pub(crate) struct Search {
    began: Instant,
    tries: u32,
}

impl Search {
    pub(crate) fn begin() -> Search {
        Search { began: Instant::now(), tries: 0 }
    }

    /// Takes the request to a `place` that is not here. `None` if its place is to be looked up again.
    pub(crate) async fn follow(
        &mut self,
        app: &Arc<App>,
        passage: &Passage,
        place: Place,
    ) -> Option<Response> {
        let (replicas, earlier) = (app.gateway().replicas(), self.tries);
        self.tries += 1;
        match place {
            // The sender may know of a change that this replica has yet to see.
            Place::There(owner) if passage.has_hopped && earlier == 0 => {
                replicas.doubt(&owner).await;
                return None;
            }
            _ if passage.has_hopped => {
                return Some(declined(StatusCode::SERVICE_UNAVAILABLE, "This replica is not the owner"));
            }
            Place::There(owner) => match forward::forward(app, passage, &owner).await {
                Ok(response) => return Some(response),
                Err(Undelivered::Lost) if passage.method != Method::GET => {
                    return Some(forward::lost(passage));
                }
                Err(_) => replicas.doubt(&owner).await,
            },
            Place::Here | Place::Unsettled => {}
        }
        if self.began.elapsed() > PATIENCE {
            return Some(forward::unreached(passage));
        }
        tokio::time::sleep((FIRST_PAUSE * (1 << earlier.min(8))).min(LONGEST_PAUSE)).await;
        None
    }
}

/// Tells the sending replica that nothing was done.
fn declined(status: StatusCode, why: &str) -> Response {
    Rejection::detail(status, why)
        .with_header(HOP_HEADER, HeaderValue::from_static("declined"))
        .into_response()
}
