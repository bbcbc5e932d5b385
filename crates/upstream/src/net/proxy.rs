//! Reaches a server through the proxy that the environment names.

use std::net::SocketAddr;
use std::sync::{Arc, LazyLock};

use bytes::Bytes;
use http::header::{HOST, HeaderValue, PROXY_AUTHORIZATION};
use http::{Request, Uri};
use http_body_util::Empty;
use hyper_util::client::proxy::matcher::Matcher;
use hyper_util::rt::TokioIo;
use url::Host;

use super::NetError;
use super::dial::{self, Stream};
use super::endpoint::Origin;
use super::tls::Tls;
use crate::config::Verify;

/// From `HTTP_PROXY`, `HTTPS_PROXY`, `ALL_PROXY` and `NO_PROXY`, in either case.
pub(super) fn from_environment() -> Arc<Matcher> {
    static PROXIES: LazyLock<Arc<Matcher>> = LazyLock::new(|| Arc::new(Matcher::from_env()));
    PROXIES.clone()
}

pub(super) struct Proxy {
    origin: Origin,
    authorization: Option<HeaderValue>,
    tls: Tls,
}

impl Proxy {
    pub(super) fn choose(proxies: &Matcher, target: &Origin) -> Result<Option<Proxy>, NetError> {
        let uri = target.to_string().parse::<Uri>().ok().filter(|_| !is_loopback(&target.host));
        let Some(chosen) = uri.and_then(|uri| proxies.intercept(&uri)) else { return Ok(None) };
        let origin = Origin::of(chosen.uri()).map_err(|_| {
            NetError::permanent(format!(
                "the proxy for {target} is not an HTTP proxy, and SOCKS is not supported; set HTTPS_PROXY and \
                 HTTP_PROXY to an http(s) URL, or list the host in NO_PROXY"
            ))
        })?;
        let tls = Tls::load(&Verify::SystemRoots, None)?;
        Ok(Some(Proxy { origin, authorization: chosen.basic_auth().cloned(), tls }))
    }

    pub(super) fn authorization(&self) -> Option<&HeaderValue> {
        self.authorization.as_ref()
    }

    /// A connection to the proxy itself.
    pub(super) async fn open(&self) -> Result<Stream, NetError> {
        let opened = async {
            let stream = dial::connect(&self.origin, dial::resolve(&self.origin).await?).await?;
            if self.origin.secure { self.tls.wrap(&self.origin, stream).await } else { Ok(stream) }
        };
        opened
            .await
            .map_err(|error| NetError { message: format!("the proxy is unreachable: {error}"), ..error })
    }

    /// A connection to `target`, which is a host and a port.
    pub(super) async fn tunnel(&self, target: &str) -> Result<Stream, NetError> {
        let failed = |why: &dyn std::fmt::Display| {
            NetError::transient(format!(
                "the proxy {} opened no tunnel to {target}: {why}; check its rules and credentials, or list the \
                 host in NO_PROXY",
                self.origin
            ))
        };
        let mut request = Request::connect(target).header(HOST, target);
        if let Some(value) = &self.authorization {
            request = request.header(PROXY_AUTHORIZATION, value);
        }
        let request = request.body(Empty::<Bytes>::new()).map_err(|error| failed(&error))?;
        let handshake = hyper::client::conn::http1::handshake(TokioIo::new(self.open().await?)).await;
        let (mut sender, connection) = handshake.map_err(|error| failed(&error))?;
        tokio::spawn(connection.with_upgrades());
        let response = sender.send_request(request).await.map_err(|error| failed(&error))?;
        if !response.status().is_success() {
            return Err(failed(&format_args!("it answered {}", response.status())));
        }
        Ok(Box::new(TokioIo::new(hyper::upgrade::on(response).await.map_err(|error| failed(&error))?)))
    }
}

/// Which of a guarded host's checked addresses to ask a proxy for. Given the name instead, the proxy might resolve
/// it differently. None if the host is this machine.
pub(super) fn pinned_target(allowed: &[SocketAddr]) -> Option<&SocketAddr> {
    let remote = allowed.iter().filter(|address| !address.ip().to_canonical().is_loopback());
    remote.min_by_key(|address| address.is_ipv6())
}

fn is_loopback(host: &Host) -> bool {
    match host {
        Host::Domain(name) => name.trim_end_matches('.').rsplit('.').next() == Some("localhost"),
        Host::Ipv4(address) => address.is_loopback() || address.is_unspecified(),
        Host::Ipv6(address) => address.to_canonical().is_loopback() || address.is_unspecified(),
    }
}
