//! A pooled HTTP/1.1 client for one server, which knows whether a failed request may have been written.

mod dial;
mod endpoint;
mod error;
mod guard;
mod pool;
mod preflight;
mod proxy;
#[cfg(test)]
pub(crate) mod tests;
mod tls;

use std::collections::VecDeque;
use std::fmt;
use std::sync::Arc;

use base64::prelude::{BASE64_STANDARD, Engine};
use bytes::Bytes;
use http::header::{self, HeaderMap, HeaderName, HeaderValue};
use http::{Method, Request, Response, StatusCode, Uri};
use hyper::body::Incoming;
use hyper_util::client::proxy::matcher::Matcher;
use ipnet::IpNet;
use parking_lot::Mutex;
use percent_encoding::percent_decode_str;
use url::Url;

use endpoint::{Endpoint, Origin};
pub use error::NetError;
use proxy::Proxy;
use tls::Tls;

use crate::Bearer;
use crate::config::{Addresses, HttpConfig, HttpStyle, Redirects};

const MAX_REDIRECTS: usize = 5;
const MAX_OTHER_ORIGINS: usize = 4;

/// Plain HTTP requests, with the TLS, proxies and redirect rule of a [`Connection`](crate::Connection).
///
/// Cheap to clone. Dropping the last clone closes its idle connections.
#[derive(Clone)]
pub struct Client(Arc<Shared>);

struct Shared {
    url: Uri,
    /// Sent to the server's own origin alone.
    headers: HeaderMap,
    bearer: Option<Bearer>,
    home: Endpoint,
    elsewhere: Mutex<VecDeque<Arc<Endpoint>>>,
    redirects: Redirects,
    allow_networks: Vec<IpNet>,
    proxies: Arc<Matcher>,
    wants_preflight: bool,
}

/// In a request's extensions: a redirect that is not followed is its response, and no error.
#[derive(Clone, Copy)]
pub(crate) struct ShowRedirects;

impl Client {
    /// Reads the certificate files that `http` names, if any. Opens no connection.
    pub fn new(http: &HttpConfig) -> Result<Client, NetError> {
        Client::with_proxies(http, proxy::from_environment())
    }

    /// For a neighbour: past any proxy that the environment names, and giving up on a connection after `wait`.
    pub fn direct(http: &HttpConfig, wait: std::time::Duration) -> Result<Client, NetError> {
        let mut client = Client::with_proxies(http, Arc::new(Matcher::builder().build()))?;
        Arc::get_mut(&mut client.0).into_iter().for_each(|shared| shared.home.connect_timeout = wait);
        Ok(client)
    }

    fn with_proxies(http: &HttpConfig, proxies: Arc<Matcher>) -> Result<Client, NetError> {
        let invalid = |why: &dyn fmt::Display| {
            NetError::permanent(format!("the URL is invalid: {why}; write it as http(s)://host/path"))
        };
        let parsed = Url::parse(http.url.expose().trim()).map_err(|error| invalid(&error))?;
        let url = to_uri(parsed.clone()).map_err(|why| invalid(&why))?;
        let tls = Tls::load(&http.verify, http.client_certificate.as_ref())?;
        let origin = Origin::of(&url)?;
        let proxy = Proxy::choose(&proxies, &origin)?;
        Ok(Client(Arc::new(Shared {
            headers: configured_headers(http, &parsed)?,
            bearer: http.bearer.clone(),
            home: Endpoint::new(origin, http.addresses.clone(), tls, proxy)?,
            url,
            elsewhere: Mutex::default(),
            redirects: http.redirects,
            allow_networks: http.allow_networks.clone(),
            proxies,
            wants_preflight: !http.skip_preflight && http.bearer.is_none() && http.style != HttpStyle::Sse,
        })))
    }

    /// The server's URL, without its userinfo.
    pub fn url(&self) -> &Uri {
        &self.0.url
    }

    /// Sends a request with the configured headers, which the request's own override, and follows redirects.
    /// Nothing that may have been written is sent again, unless a redirect asks for it or a 401 has the
    /// [`Bearer`] renewed.
    ///
    /// A URI on another origin is treated like a redirect there.
    pub async fn send(&self, request: Request<Bytes>) -> Result<Response<Incoming>, NetError> {
        match &self.0.bearer {
            None => self.follow(request).await,
            Some(bearer) => Box::pin(bearer.send(self, request)).await,
        }
    }

    /// Sends a request to the server's own origin, and gives whatever comes back: a redirect or a 401 too.
    pub async fn send_once(&self, request: Request<Bytes>) -> Result<Response<Incoming>, NetError> {
        let (head, body) = request.into_parts();
        self.0.home.send(&head, Some(&self.0.headers), body).await
    }

    pub(crate) async fn follow(&self, request: Request<Bytes>) -> Result<Response<Incoming>, NetError> {
        let (mut head, body) = request.into_parts();
        // Once a request has left home, it gets no credential back, even if it returns.
        let mut away: Option<Arc<Endpoint>> = None;
        for hops in 0..=MAX_REDIRECTS {
            if !away.as_deref().unwrap_or(&self.0.home).origin().holds(&head.uri) {
                away = Some(self.other_endpoint(&head.uri)?);
                let token = self.0.bearer.as_ref().map(|bearer| bearer.header.clone());
                for credential in
                    [header::AUTHORIZATION, header::COOKIE, header::HOST].into_iter().chain(token)
                {
                    head.headers.remove(credential);
                }
            }
            let (endpoint, configured) = match &away {
                None => (&self.0.home, Some(&self.0.headers)),
                Some(endpoint) => (&**endpoint, None),
            };
            let response = endpoint.send(&head, configured, body.clone()).await?;
            let target = redirect(&head.method, endpoint.origin(), &head.uri, &response);
            let leads_on = |target: &Uri| {
                hops < MAX_REDIRECTS
                    && (endpoint.origin().holds(target) || self.other_endpoint(target).is_ok())
            };
            if head.extensions.get::<ShowRedirects>().is_some()
                && !matches!(&target, Ok(Some(target)) if leads_on(target))
            {
                return Ok(response);
            }
            match target? {
                Some(target) => head.uri = target,
                None => return Ok(response),
            }
        }
        Err(NetError::permanent(format!(
            "the server redirected more than {MAX_REDIRECTS} times; set `url` to the final address"
        )))
    }

    fn other_endpoint(&self, target: &Uri) -> Result<Arc<Endpoint>, NetError> {
        let (home, origin) = (&self.0.home, Origin::of(target)?);
        if self.0.redirects == Redirects::SameOrigin {
            return Err(NetError::permanent(format!(
                "the server redirects to another origin, {origin}, which is not followed; if you trust it, set \
                 `url` to that address"
            )));
        }
        if home.origin().secure && !origin.secure {
            return Err(NetError::permanent(format!(
                "the server redirects from HTTPS to {origin}, which is not encrypted; set `url` to the final \
                 address"
            )));
        }
        let mut known = self.0.elsewhere.lock();
        if let Some(endpoint) = known.iter().find(|endpoint| *endpoint.origin() == origin) {
            return Ok(endpoint.clone());
        }
        let addresses = match origin.host == home.origin().host {
            true => home.addresses().clone(),
            false => Addresses::PublicOr(self.0.allow_networks.clone()),
        };
        let proxy = Proxy::choose(&self.0.proxies, &origin)?;
        let endpoint = Arc::new(Endpoint::new(origin, addresses, home.tls().anonymous(), proxy)?);
        known.truncate(MAX_OTHER_ORIGINS - 1);
        known.push_front(endpoint.clone());
        Ok(endpoint)
    }
}

impl fmt::Debug for Client {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Client({})", self.0.home.origin())
    }
}

/// Where the response says to send the same request instead.
fn redirect<B>(
    method: &Method,
    origin: &Origin,
    uri: &Uri,
    response: &Response<B>,
) -> Result<Option<Uri>, NetError> {
    let status = response.status();
    if !matches!(status.as_u16(), 301..=303 | 307 | 308) {
        return Ok(None);
    }
    let Some(location) = response.headers().get(header::LOCATION) else { return Ok(None) };
    let base = Url::parse(&format!("{origin}{}", uri.path_and_query().map_or("/", |path| path.as_str())));
    let target = base.and_then(|base| base.join(&String::from_utf8_lossy(location.as_bytes())));
    let target = target.ok().and_then(|target| to_uri(target).ok());
    // Only these two promise that the request was not acted on (RFC 9110, 15.4).
    if !method.is_safe() && !matches!(status, StatusCode::TEMPORARY_REDIRECT | StatusCode::PERMANENT_REDIRECT)
    {
        let place = target.and_then(|target| Origin::of(&target).ok()).unwrap_or_else(|| origin.clone());
        let message = format!(
            "the server answered a {method} with a {status} redirect to a page of {place}, and only 307 and 308 \
             are followed; set `url` to the final address, and check the credential"
        );
        return Err(NetError { written: true, ..NetError::permanent(message) });
    }
    target.map(Some).ok_or_else(|| {
        NetError::permanent("the server redirects to something that is not an HTTP URL; check `url`".into())
    })
}

fn to_uri(mut url: Url) -> Result<Uri, &'static str> {
    if !matches!(url.scheme(), "http" | "https") {
        return Err("its scheme is not http or https");
    }
    url.set_fragment(None);
    url.set_username("").and(url.set_password(None)).map_err(|()| "it has no host")?;
    url.as_str().parse().map_err(|_| "it is too long or holds a forbidden character")
}

fn configured_headers(http: &HttpConfig, url: &Url) -> Result<HeaderMap, NetError> {
    let mut headers = HeaderMap::new();
    for (name, value) in &http.headers {
        // A whole header line may have been pasted as the name.
        let shown = name.split(':').next().unwrap_or_default();
        let refuse =
            |why: &str| NetError::permanent(format!("the header {shown:?} {why}; correct `headers`"));
        let name = HeaderName::try_from(name.trim()).map_err(|_| refuse("has an invalid name"))?;
        if [header::CONTENT_LENGTH, header::TRANSFER_ENCODING, header::UPGRADE].contains(&name) {
            return Err(refuse("would break the framing of requests"));
        }
        let mut value = HeaderValue::try_from(value.expose().trim())
            .map_err(|_| refuse("has a line break or control character in its value"))?;
        value.set_sensitive(true);
        if headers.len() == endpoint::MAX_HEADERS {
            return Err(refuse("is one too many"));
        }
        headers.append(name, value);
    }
    if let Some(Ok(mut value)) =
        basic_credentials(url).map(|pair| HeaderValue::try_from(format!("Basic {pair}")))
    {
        value.set_sensitive(true);
        headers.entry(header::AUTHORIZATION).or_insert(value);
    }
    Ok(headers)
}

/// A URL's userinfo, encoded for basic authentication.
pub(crate) fn basic_credentials(url: &Url) -> Option<String> {
    let pair = format!("{}:{}", url.username(), url.password().unwrap_or_default());
    (pair != ":").then(|| BASE64_STANDARD.encode(percent_decode_str(&pair).collect::<Vec<u8>>()))
}
