//! A token that changes while its connection lives, as OAuth's do.

use std::fmt;
use std::hash::{Hash, Hasher};
use std::sync::Arc;

use bytes::Bytes;
use futures_util::future::BoxFuture;
use http::header::{AUTHORIZATION, WWW_AUTHENTICATE};
use http::{HeaderMap, HeaderName, HeaderValue, Request, Response, StatusCode};
use hyper::body::Incoming;
use toolyard_wire::Secret;

use crate::net::{Client, NetError};

/// Where a connection gets its bearer token. Any number of requests may ask at once.
pub trait TokenSource: Send + Sync {
    /// The token to send now, or a sentence that says why there is none.
    fn token(self: Arc<Self>) -> BoxFuture<'static, Result<Secret, String>>;

    /// The server answered 401 to `rejected`. Given another token, the request is sent once more.
    fn renew(self: Arc<Self>, rejected: Secret) -> BoxFuture<'static, Option<Secret>>;

    /// The server answered 401 to a token that was just renewed, or 403. `challenge` is its `WWW-Authenticate`.
    fn refused(self: Arc<Self>, status: u16, challenge: String) -> BoxFuture<'static, ()>;

    /// The tokens that errors and logs must not show.
    fn secrets(&self) -> Vec<Secret>;
}

/// A [`TokenSource`] in a configuration. Two with one `id` count as the same credential.
#[derive(Clone)]
#[non_exhaustive]
pub struct Bearer {
    pub id: Arc<str>,
    pub source: Arc<dyn TokenSource>,
    pub header: HeaderName,
}

impl Bearer {
    pub fn new(id: impl Into<Arc<str>>, source: Arc<dyn TokenSource>) -> Bearer {
        Bearer { id: id.into(), source, header: AUTHORIZATION }
    }

    /// Every `WWW-Authenticate` line of a response, as one.
    #[doc(hidden)]
    pub fn challenge(headers: &HeaderMap) -> String {
        let lines = headers.get_all(WWW_AUTHENTICATE).iter().filter_map(|line| line.to_str().ok());
        lines.collect::<Vec<_>>().join(", ")
    }

    /// A 401 proves that the request never ran, so it may be sent again.
    pub(crate) async fn send(
        &self,
        client: &Client,
        request: Request<Bytes>,
    ) -> Result<Response<Incoming>, NetError> {
        let token = self.source.clone().token().await.map_err(NetError::transient)?;
        let mut response = client.follow(self.carrying(request.clone(), &token)?).await?;
        if response.status() == StatusCode::UNAUTHORIZED {
            let Some(renewed) = self.source.clone().renew(token).await else { return Ok(response) };
            response = client.follow(self.carrying(request, &renewed)?).await?;
        }
        if let status @ (401 | 403) = response.status().as_u16() {
            self.source.clone().refused(status, Bearer::challenge(response.headers())).await;
        }
        Ok(response)
    }

    fn carrying(&self, mut request: Request<Bytes>, token: &Secret) -> Result<Request<Bytes>, NetError> {
        let mut value = HeaderValue::try_from(format!("Bearer {}", token.expose()))
            .map_err(|_| NetError::permanent("the token cannot be sent in a header; get another".into()))?;
        value.set_sensitive(true);
        request.headers_mut().insert(&self.header, value);
        Ok(request)
    }
}

impl PartialEq for Bearer {
    fn eq(&self, other: &Bearer) -> bool {
        self.id == other.id && self.header == other.header
    }
}

impl Eq for Bearer {}

impl Hash for Bearer {
    fn hash<H: Hasher>(&self, state: &mut H) {
        self.id.hash(state);
    }
}

impl fmt::Debug for Bearer {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Bearer").field(&self.id).finish()
    }
}
