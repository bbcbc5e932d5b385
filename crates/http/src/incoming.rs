//! A request that has found its route, and been let in if that needs a key.

use std::borrow::Cow;
use std::net::IpAddr;
use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use http::{HeaderMap, StatusCode, Uri};
use http_body_util::BodyExt;
use hyper::body::Body;
use toolyard_gateway::Access;

use crate::App;
use crate::reply::Rejection;

/// How long a body may pause.
const BODY_TIMEOUT: Duration = Duration::from_secs(60);
/// How much of an oversized body is read and dropped, so that its sender gets to read the refusal.
const MOST_DISCARDED: usize = 64 << 20;

pub(crate) struct Incoming<Sender = Access> {
    pub(crate) app: Arc<App>,
    /// It holds the request's headers.
    pub(crate) access: Sender,
    /// What stood for the `{placeholder}` in the route's path, decoded.
    pub(crate) param: String,
    pub(crate) uri: Uri,
    pub(crate) body: hyper::body::Incoming,
    pub(crate) passage: Option<Box<crate::hop::Passage>>,
}

/// A request on a route that needs no key.
pub(crate) type Visit = Incoming<Stranger>;

pub(crate) struct Stranger {
    pub(crate) headers: HeaderMap,
    pub(crate) peer: IpAddr,
    /// What stood in the path's `/p/{tenant}`. There may be no such tenant.
    pub(crate) tenant: Option<String>,
}

pub(crate) trait Headed {
    fn headers(&self) -> &HeaderMap;
}

impl Headed for Access {
    fn headers(&self) -> &HeaderMap {
        &self.headers
    }
}

impl Headed for Stranger {
    fn headers(&self) -> &HeaderMap {
        &self.headers
    }
}

/// A body that could not be read.
pub(crate) struct Unread {
    pub(crate) status: StatusCode,
    pub(crate) message: String,
}

impl<Sender: Headed> Incoming<Sender> {
    pub(crate) fn header(&self, name: impl http::header::AsHeaderName) -> Option<&str> {
        self.access.headers().get(name).map(|value| value.to_str().unwrap_or_default().trim())
    }

    /// The first value of a query parameter.
    pub(crate) fn query(&self, name: &str) -> Option<Cow<'_, str>> {
        let mut pairs = form_urlencoded::parse(self.uri.query()?.as_bytes());
        pairs.find(|(own, _)| own == name).map(|(_, value)| value)
    }

    /// A query parameter that is a switch, however Python or a shell spells that.
    pub(crate) fn flag(&self, name: &str) -> Option<bool> {
        Some(matches!(&*self.query(name)?.to_ascii_lowercase(), "true" | "1" | "yes" | "on"))
    }

    /// The whole body, within `limits.request_bytes`.
    pub(crate) async fn bytes(&mut self) -> Result<Bytes, Unread> {
        if let Some(read) = self.passage.as_ref().and_then(|passage| passage.body.clone()) {
            return Ok(read);
        }
        let read = self.read().await?;
        self.passage.iter_mut().for_each(|passage| passage.body = Some(read.clone()));
        Ok(read)
    }

    async fn read(&mut self) -> Result<Bytes, Unread> {
        let limit = self.app.gateway().settings().limits.request_bytes;
        let too_large = || Unread {
            status: StatusCode::PAYLOAD_TOO_LARGE,
            message: format!(
                "The request is larger than the limit of {limit} bytes (`limits.request_bytes`)"
            ),
        };
        let announced = usize::try_from(self.body.size_hint().lower()).unwrap_or(usize::MAX);
        if announced > limit
            && (announced - limit > MOST_DISCARDED || self.header(http::header::EXPECT).is_some())
        {
            return Err(too_large());
        }
        let (mut chunks, mut size) = (Vec::new(), 0);
        while let Some(chunk) = self.chunk().await? {
            size += chunk.len();
            if size == chunk.len() && size <= limit && self.body.is_end_stream() {
                return Ok(chunk);
            } else if size <= limit {
                chunks.extend_from_slice(&chunk);
            } else if size - limit > MOST_DISCARDED {
                break;
            }
        }
        if size > limit { Err(too_large()) } else { Ok(chunks.into()) }
    }

    async fn chunk(&mut self) -> Result<Option<Bytes>, Unread> {
        let unread = |status, why: &dyn std::fmt::Display| Unread {
            status,
            message: format!("The body cannot be read: {why}"),
        };
        let frame = tokio::time::timeout(BODY_TIMEOUT, self.body.frame()).await;
        let frame = frame.map_err(|_| unread(StatusCode::REQUEST_TIMEOUT, &"it stopped coming"))?;
        let frame = frame.transpose().map_err(|cause| unread(StatusCode::BAD_REQUEST, &cause))?;
        Ok(frame.map(|frame| frame.into_data().unwrap_or_default()))
    }
}

impl From<Unread> for Rejection {
    fn from(unread: Unread) -> Rejection {
        Rejection::detail(unread.status, unread.message)
    }
}
