//! A request that has found its route, and been let in if that needs a key.

use std::borrow::Cow;
use std::net::IpAddr;
use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use futures_util::FutureExt;
use http::{HeaderMap, StatusCode, Uri};
use http_body_util::BodyExt;
use hyper::body::Body;
use tokio::time::Instant;
use toolyard_gateway::Access;
use toolyard_policy::Scope;

use crate::App;
use crate::reply::Rejection;
use crate::room::Owner;

/// Bytes a second. A body may fall behind this pace by no more than `limits.client_wait`.
const SLOWEST_PACE: u32 = 4 << 10;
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

    fn owner(&self) -> Owner {
        Owner::default()
    }
}

impl Headed for Access {
    fn headers(&self) -> &HeaderMap {
        &self.headers
    }

    fn owner(&self) -> Owner {
        Owner { tenant: Some(self.tenant().id().clone()), key: Some(self.caller().subject.clone()) }
    }
}

impl Headed for Stranger {
    fn headers(&self) -> &HeaderMap {
        &self.headers
    }
}

/// What `x-mcp-servers` narrows a request to.
pub(crate) fn scope_in(headers: &HeaderMap) -> Option<Scope> {
    static SERVERS: http::HeaderName = http::HeaderName::from_static("x-mcp-servers");
    let names = String::from_utf8_lossy(headers.get(&SERVERS)?.as_bytes());
    (!names.trim().is_empty()).then(|| Scope::of_list(&names))
}

/// The value of a query parameter that is a switch, however Python or a shell spells that.
pub(crate) fn is_on(value: &str) -> bool {
    matches!(&*value.to_ascii_lowercase(), "true" | "1" | "yes" | "on")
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

    pub(crate) fn flag(&self, name: &str) -> Option<bool> {
        Some(is_on(&self.query(name)?))
    }

    /// The whole body, within `limits.request_bytes`.
    pub(crate) async fn bytes(&mut self) -> Result<Bytes, Unread> {
        self.bytes_for(Sender::owner).await
    }

    /// A large body counts against the `limits.request_memory` of its `owner`.
    pub(crate) async fn bytes_for(&mut self, owner: impl FnOnce(&Sender) -> Owner) -> Result<Bytes, Unread> {
        if let Some(read) = self.passage.as_ref().and_then(|passage| passage.body.clone()) {
            return Ok(read);
        }
        let read = self.read(owner).await?;
        self.passage.iter_mut().for_each(|passage| passage.body = Some(read.clone()));
        Ok(read)
    }

    async fn read(&mut self, owner: impl FnOnce(&Sender) -> Owner) -> Result<Bytes, Unread> {
        let (limit, memory, wait) = {
            let limits = &self.app.gateway().settings().limits;
            (limits.request_bytes, limits.request_memory.max(limits.request_bytes), limits.client_wait)
        };
        let announced = usize::try_from(self.body.size_hint().lower()).unwrap_or(usize::MAX);
        if announced > limit
            && (announced - limit > MOST_DISCARDED || self.header(http::header::EXPECT).is_some())
        {
            return Err(Unread::too_large(limit));
        }
        let mut patience = wait;
        let Some(mut chunk) = self.chunk(&mut patience).await? else { return Ok(Bytes::new()) };
        if chunk.len() <= limit && self.body.is_end_stream() {
            return Ok(chunk);
        }
        let mut buffer =
            (announced <= limit).then(|| self.app.room.buffer(owner(&self.access), memory, limit));
        let mut size = 0;
        loop {
            size += chunk.len();
            buffer = buffer.filter(|_| size <= limit).and_then(|buffer| buffer.extended(&chunk));
            if size.saturating_sub(limit) > MOST_DISCARDED {
                break;
            }
            let earned = Duration::from_secs(chunk.len() as u64) / SLOWEST_PACE;
            patience = patience.saturating_add(earned).min(wait);
            drop(chunk);
            let Some(next) = self.chunk(&mut patience).await? else { break };
            chunk = next;
        }
        match buffer {
            Some(buffer) => Ok(buffer.into_bytes()),
            None if size > limit => Err(Unread::too_large(limit)),
            None => Err(Unread {
                status: StatusCode::TOO_MANY_REQUESTS,
                message: format!(
                    "Other large requests take up this key's part of `limits.request_memory` ({memory} bytes), or all of it. Try again shortly"
                ),
            }),
        }
    }

    /// Takes the time that it waited off `patience`.
    async fn chunk(&mut self, patience: &mut Duration) -> Result<Option<Bytes>, Unread> {
        let unread = |status, why: &dyn std::fmt::Display| Unread {
            status,
            message: format!("The body cannot be read: {why}"),
        };
        let frame = match self.body.frame().now_or_never() {
            Some(frame) => frame,
            None => {
                let (began, why) = (Instant::now(), "it stopped, or comes too slowly (`limits.client_wait`)");
                let frame = tokio::time::timeout(*patience, self.body.frame()).await;
                *patience = patience.saturating_sub(began.elapsed());
                frame.map_err(|_| unread(StatusCode::REQUEST_TIMEOUT, &why))?
            }
        };
        let frame = frame.transpose().map_err(|cause| unread(StatusCode::BAD_REQUEST, &cause))?;
        Ok(frame.map(|frame| frame.into_data().unwrap_or_default()))
    }
}

impl Unread {
    fn too_large(limit: usize) -> Unread {
        let message =
            format!("The request is larger than the limit of {limit} bytes (`limits.request_bytes`)");
        Unread { status: StatusCode::PAYLOAD_TOO_LARGE, message }
    }
}

impl From<Unread> for Rejection {
    fn from(unread: Unread) -> Rejection {
        Rejection::detail(unread.status, unread.message)
    }
}
