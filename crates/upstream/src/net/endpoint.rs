//! Sends requests to one origin.

use std::fmt;
use std::time::Duration;

use bytes::Bytes;
use http::header::{self, HeaderMap, HeaderValue};
use http::request::Parts;
use http::uri::{Authority, Scheme};
use http::{Request, Response, Uri};
use http_body_util::Full;
use hyper::body::Incoming;
use hyper_util::rt::TokioIo;
use url::Host;

use super::dial::{self, Stream};
use super::pool::{Pool, Sender};
use super::proxy::{Proxy, pinned_target};
use super::tls::Tls;
use super::{NetError, guard};
use crate::config::Addresses;

/// For the configured headers and for a request's own, each.
pub(super) const MAX_HEADERS: usize = 1000;
const USER_AGENT: HeaderValue = HeaderValue::from_static(concat!("toolyard/", env!("CARGO_PKG_VERSION")));
const CONNECT_TIMEOUT: Duration = Duration::from_secs(30);
/// A request that crosses the server's closing of an idle connection is lost, and cannot be sent again. So we
/// close first: Node and uvicorn wait 5 s, and the balancers that usually terminate TLS a minute.
const IDLE_PLAIN: Duration = Duration::from_secs(4);
const IDLE_TLS: Duration = Duration::from_secs(30);

#[derive(Clone)]
pub(super) struct Origin {
    pub(crate) secure: bool,
    pub(crate) host: Host,
    pub(crate) port: u16,
    authority: Authority,
}

pub(super) struct Endpoint {
    origin: Origin,
    host_header: HeaderValue,
    addresses: Addresses,
    tls: Tls,
    proxy: Option<Proxy>,
    pool: Pool,
    pub(super) connect_timeout: Duration,
}

impl Endpoint {
    pub(super) fn new(
        origin: Origin,
        addresses: Addresses,
        tls: Tls,
        proxy: Option<Proxy>,
    ) -> Result<Endpoint, NetError> {
        Ok(Endpoint {
            host_header: HeaderValue::try_from(origin.authority.as_str()).map_err(|_| no_host())?,
            pool: Pool::new(if origin.secure { IDLE_TLS } else { IDLE_PLAIN }),
            origin,
            addresses,
            tls,
            proxy,
            connect_timeout: CONNECT_TIMEOUT,
        })
    }

    pub(super) fn origin(&self) -> &Origin {
        &self.origin
    }

    pub(super) fn addresses(&self) -> &Addresses {
        &self.addresses
    }

    pub(super) fn tls(&self) -> &Tls {
        &self.tls
    }

    pub(super) async fn send(
        &self,
        head: &Parts,
        configured: Option<&HeaderMap>,
        body: Bytes,
    ) -> Result<Response<Incoming>, NetError> {
        let mut request = self.outgoing(head, configured, body)?;
        loop {
            let (mut sender, reused) = match self.pool.take() {
                Some(sender) => (sender, true),
                // Boxed, to keep the future small on the usual path.
                None => (Box::pin(self.connect()).await?, false),
            };
            match sender.try_send_request(request).await {
                Ok(response) => {
                    self.pool.put(sender);
                    return Ok(response);
                }
                // hyper hands a request back only if it has not begun to write it.
                Err(mut failure) => match failure.take_message() {
                    Some(unsent) if reused => request = unsent,
                    unsent => {
                        return Err(NetError::broken(&self.origin, &failure.into_error(), unsent.is_none()));
                    }
                },
            }
        }
    }

    fn outgoing(
        &self,
        head: &Parts,
        configured: Option<&HeaderMap>,
        body: Bytes,
    ) -> Result<Request<Full<Bytes>>, NetError> {
        if head.headers.len() > MAX_HEADERS {
            return Err(NetError::permanent(format!(
                "a request cannot have more than {MAX_HEADERS} headers"
            )));
        }
        // Room for the three below and for the `Content-Length` that hyper adds.
        let mut headers =
            HeaderMap::with_capacity(head.headers.len() + configured.map_or(0, HeaderMap::len) + 4);
        let configured =
            configured.into_iter().flatten().filter(|(name, _)| !head.headers.contains_key(*name));
        for (name, value) in head.headers.iter().chain(configured) {
            headers.append(name, value.clone());
        }
        headers.entry(header::HOST).or_insert_with(|| self.host_header.clone());
        headers.entry(header::USER_AGENT).or_insert(USER_AGENT);

        let mut uri = head.uri.path_and_query().cloned().map_or_else(Uri::default, Uri::from);
        if let Some(proxy) = self.forwarding_proxy() {
            uri = format!("{}{uri}", self.origin).parse().map_err(|_| no_host())?;
            headers.extend(proxy.authorization().map(|value| (header::PROXY_AUTHORIZATION, value.clone())));
        }
        let mut request = Request::new(Full::new(body));
        *request.method_mut() = head.method.clone();
        *request.uri_mut() = uri;
        *request.headers_mut() = headers;
        Ok(request)
    }

    /// The proxy, if it is handed whole requests rather than asked for a tunnel.
    fn forwarding_proxy(&self) -> Option<&Proxy> {
        self.proxy.as_ref().filter(|_| !self.origin.secure && self.addresses == Addresses::Any)
    }

    async fn connect(&self) -> Result<Sender, NetError> {
        let wait = self.connect_timeout;
        let stream = tokio::time::timeout(wait, self.open()).await.map_err(|_| {
            NetError::transient(format!(
                "cannot connect to {}: no answer in {wait:?}; check the URL, firewall and proxy",
                self.origin
            ))
        })??;
        let handshake = hyper::client::conn::http1::handshake(TokioIo::new(stream)).await;
        let (sender, connection) =
            handshake.map_err(|error| NetError::broken(&self.origin, &error, false))?;
        // It ends once the sender and the response are dropped. Its errors reach whoever holds those.
        tokio::spawn(connection);
        Ok(sender)
    }

    async fn open(&self) -> Result<Stream, NetError> {
        let origin = &self.origin;
        let stream = match (&self.proxy, &self.addresses) {
            (Some(proxy), Addresses::Any) if origin.secure => {
                proxy.tunnel(&format!("{}:{}", origin.host, origin.port)).await?
            }
            (Some(proxy), Addresses::Any) => proxy.open().await?,
            (proxy, addresses) => {
                let allowed = guard::admit(origin, dial::resolve(origin).await?, addresses)?;
                match (proxy, pinned_target(&allowed)) {
                    (Some(proxy), Some(address)) => proxy.tunnel(&address.to_string()).await?,
                    _ => dial::connect(origin, allowed).await?,
                }
            }
        };
        if origin.secure { self.tls.wrap(origin, stream).await } else { Ok(stream) }
    }
}

impl Origin {
    pub(super) fn of(uri: &Uri) -> Result<Origin, NetError> {
        let secure = uri.scheme() == Some(&Scheme::HTTPS);
        let authority = uri.authority().filter(|authority| !authority.as_str().contains('@'));
        let authority =
            authority.filter(|_| secure || uri.scheme() == Some(&Scheme::HTTP)).ok_or_else(no_host)?;
        Ok(Origin {
            secure,
            host: Host::parse(authority.host()).map_err(|_| no_host())?,
            port: authority.port_u16().unwrap_or(if secure { 443 } else { 80 }),
            authority: authority.clone(),
        })
    }

    /// Whether `uri` is on this origin, or is only a path.
    pub(super) fn holds(&self, uri: &Uri) -> bool {
        let Some(authority) = uri.authority() else { return true };
        authority.as_str() == self.authority.as_str() && uri.scheme_str() == Some(self.scheme())
            || Origin::of(uri).is_ok_and(|other| other == *self)
    }

    fn scheme(&self) -> &'static str {
        if self.secure { "https" } else { "http" }
    }
}

impl PartialEq for Origin {
    fn eq(&self, other: &Origin) -> bool {
        (self.secure, &self.host, self.port) == (other.secure, &other.host, other.port)
    }
}

impl fmt::Display for Origin {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}://{}", self.scheme(), self.authority)
    }
}

fn no_host() -> NetError {
    NetError::permanent("the URL is invalid; write it as http(s)://host/path".into())
}
