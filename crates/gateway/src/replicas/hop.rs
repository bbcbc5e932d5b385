//! A request's way from one replica to another, under a pass that only a holder of the database's key can make.

use std::net::IpAddr;
use std::sync::atomic::Ordering::Relaxed;

use bytes::Bytes;
use http::{HeaderName, HeaderValue, Request, Response, StatusCode};
use hyper::body::Incoming;
use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use toolyard_wire::Json;

use super::lease::Pulse;
use super::{Errand, Peer, ReplicaId, Replicas};

/// In a request, the pass. In a response, [`SERVED`], or else the request was not acted on. A response without it is
/// some proxy's on the way.
pub const HOP_HEADER: HeaderName = HeaderName::from_static("x-toolyard-hop");
pub const SERVED: &str = "served";
/// In seconds. It is mostly room for clocks that differ.
const PASS_LIFETIME: i64 = 300;
/// The headers that say who calls, and from where.
const BOUND: [&str; 4] = ["authorization", "x-litellm-api-key", "x-api-key", "x-forwarded-for"];

#[derive(Serialize, Deserialize)]
struct Pass {
    to: ReplicaId,
    /// Whose connection the request came in on.
    from: IpAddr,
    expires: i64,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
pub enum BadPass {
    #[error(
        "The header `x-toolyard-hop` is for the gateway's own replicas, and this one is not valid. Leave it out"
    )]
    Invalid,
    #[error("The request is meant for another replica")]
    Misdirected,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Undelivered {
    /// It provably had no effect.
    Refused,
    /// It may have been acted on.
    Lost,
}

impl Replicas {
    /// Pings a peer that the latest request did not reach. Behind a proxy, a request to a dead replica cannot be told
    /// from one that killed it, so it is better kept until the takeover.
    pub async fn is_within_reach(&self, peer: &Peer) -> bool {
        !peer.is_unreachable.load(Relaxed) || self.ask::<Pulse>(peer, &Errand::Ping).await.is_some()
    }

    pub async fn send(
        &self,
        peer: &Peer,
        mut request: Request<Bytes>,
        from: IpAddr,
    ) -> Result<Response<Incoming>, Undelivered> {
        let pass = Pass { to: peer.id, from, expires: Timestamp::now().as_second() + PASS_LIFETIME };
        let pass = self.sealer.seal(&context(&request), Json::of(&pass).as_bytes());
        request
            .headers_mut()
            .insert(HOP_HEADER, HeaderValue::try_from(pass).map_err(|_| Undelivered::Refused)?);
        let (outcome, fault) = match peer.client.send_once(request).await {
            Ok(response) => match response.headers().get(HOP_HEADER) {
                None => (Err(Undelivered::Lost), Some(format!("a proxy answers with {}", response.status()))),
                Some(mark) if mark == SERVED => (Ok(response), None),
                Some(_) if response.status() == StatusCode::SERVICE_UNAVAILABLE => {
                    (Err(Undelivered::Refused), None)
                }
                Some(_) => (Err(Undelivered::Refused), Some("another process answers there".to_owned())),
            },
            Err(error) => {
                let undelivered = if error.written { Undelivered::Lost } else { Undelivered::Refused };
                (Err(undelivered), Some(error.cause().to_owned()))
            }
        };
        let was_unreachable = peer.is_unreachable.swap(fault.is_some(), Relaxed);
        if let Some(fault) = fault.filter(|_| !was_unreachable && peer.is_active()) {
            tracing::warn!("replica {} does not answer at {}: {fault}", peer.id, peer.url);
        }
        outcome
    }

    /// For a request from another replica, the address from which it came to that one.
    pub fn check_pass<B>(&self, request: &Request<B>) -> Result<Option<IpAddr>, BadPass> {
        let Some(sealed) = request.headers().get(HOP_HEADER) else { return Ok(None) };
        let opened = sealed.to_str().ok().and_then(|sealed| self.sealer.open(&context(request), sealed));
        let pass: Pass =
            opened.and_then(|pass| serde_json::from_slice(&pass).ok()).ok_or(BadPass::Invalid)?;
        if pass.expires < Timestamp::now().as_second() {
            tracing::warn!(
                "a request from another replica is refused as too old; check both machines' clocks"
            );
            return Err(BadPass::Invalid);
        }
        if pass.to == self.id() { Ok(Some(pass.from)) } else { Err(BadPass::Misdirected) }
    }
}

/// What a pass is good for.
fn context<B>(request: &Request<B>) -> Vec<&[u8]> {
    let target = request.uri().path_and_query().map_or("", |target| target.as_str());
    let mut parts = vec![&b"hop"[..], request.method().as_str().as_bytes(), target.as_bytes()];
    for name in BOUND {
        for value in request.headers().get_all(name) {
            parts.extend([name.as_bytes(), value.as_bytes()]);
        }
    }
    parts
}
