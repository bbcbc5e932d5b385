//! The HTTP+SSE transport of 2024-11-05: one GET brings everything that the server says, beginning with the
//! address to post to.

use std::convert::Infallible;
use std::sync::Arc;
use std::time::Instant;

use bytes::Bytes;
use http::{HeaderMap, Method, Uri};
use url::Url;

use super::http::{Endpoint, Events, content_type, read_body};
use super::refusal::Refusal;
use super::{Attempt, Link, Session};
use crate::net::Client;
use crate::supervisor::Fault;
use crate::{Error, ErrorKind, HttpConfig};

pub(super) struct Stream {
    events: Events,
    endpoint: Endpoint,
}

pub(super) async fn open(attempt: &Attempt, client: &Client, config: &HttpConfig) -> Result<Stream, Error> {
    let response = Endpoint::new(client.clone(), client.url().clone()).get(HeaderMap::new(), None).await?;
    if !response.status().is_success() {
        return Err(Refusal::read(response).await.into_error());
    }
    let kind = content_type(response.headers()).to_owned();
    let mut events = Events::new(&[], response.into_body(), attempt.shared.config.max_message_bytes);
    while let Some(event) = events.next().await? {
        if event.name.as_deref() == Some("endpoint") {
            let announced = String::from_utf8_lossy(&event.data);
            let url =
                resolve(client.url(), announced.trim().trim_matches('"'), config.sse_post_path.as_deref())?;
            return Ok(Stream { events, endpoint: Endpoint::new(client.clone(), url) });
        }
    }
    let error = Error::nonsense(format_args!("its {kind:.100} response has no `endpoint` event"));
    Err(error.with_remedy("check the `url`, or leave out `transport: sse`"))
}

/// Credentials go with every post, so the address must stay on the stream's origin.
fn resolve(stream: &Uri, announced: &str, post_path: Option<&str>) -> Result<Uri, Error> {
    let unusable = || Error::nonsense("its `endpoint` event holds no usable address");
    let base = Url::parse(&stream.to_string()).map_err(|_| unusable())?;
    let mut url = base.join(announced).map_err(|_| unusable())?;
    if let Some(path) = post_path {
        let query = url.query().map(String::from);
        url = base.join(path).map_err(|_| unusable())?;
        url.set_query(query.as_deref());
    }
    if url.origin() != base.origin() {
        let message =
            format!("the server asks for posts to another origin, {}", url.origin().ascii_serialization());
        let error = Error::new(ErrorKind::Unavailable, message).with_fault(Fault::Misconfigured);
        return Err(
            error.with_remedy("set `sse_post_path` to the path that takes posts on the server's own origin")
        );
    }
    url.set_fragment(None);
    url.as_str().parse().map_err(|_| unusable())
}

impl Stream {
    pub(super) async fn serve(self, attempt: &Attempt, deadline: Instant) -> Result<Infallible, Error> {
        let Stream { mut events, endpoint } = self;
        attempt.shared.lock().learned.old_sse = true;
        let session = attempt.session(Link::Sse(endpoint));
        let read = async {
            loop {
                match events.next().await {
                    Ok(Some(event)) => drop(session.receive(event.data, None)),
                    Err(error) if error.kind() == ErrorKind::TooLarge => return Err(error),
                    Ok(None) | Err(_) => {
                        return Err(Error::new(ErrorKind::Lost, "the server's event stream ended"));
                    }
                }
            }
        };
        tokio::select! {
            failure = session.serve(deadline) => failure,
            failure = read => failure,
        }
    }
}

pub(super) async fn post(
    session: &Arc<Session>,
    endpoint: &Endpoint,
    headers: HeaderMap,
    message: Bytes,
) -> Result<(), Error> {
    let mut response = endpoint.send(Method::POST, headers, message).await?;
    if response.status().is_success() {
        // The reply belongs on the stream, but some servers put it here.
        let body =
            read_body(Bytes::new(), response.body_mut(), session.shared.config.max_message_bytes).await;
        if let Some(body) = body.ok().filter(|body| body.starts_with(b"{\"jsonrpc\"")) {
            session.receive(body, None);
        }
        return Ok(());
    }
    let error = Refusal::read(response).await.fail_request(session);
    if session.terms.load().info.is_none() && matches!(error.http_status(), Some(404 | 405)) {
        let url = &endpoint.url;
        let (scheme, host) =
            (url.scheme_str().unwrap_or_default(), url.authority().map_or("", |host| host.as_str()));
        let message = format!(
            "the server announced {scheme}://{host}{} for posts, but there {error}; if a proxy adds a prefix, \
             set `sse_post_path`",
            url.path()
        );
        return Err(Error::new(ErrorKind::Unavailable, message));
    }
    Err(error)
}
