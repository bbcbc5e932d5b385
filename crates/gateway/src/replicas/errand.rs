//! What one replica asks of another on its own account. The asker has checked its caller's rights.

use std::net::Ipv4Addr;
use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use futures_util::stream::{self, StreamExt};
use http_body_util::BodyExt;
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use toolyard_policy::TenantId;
use toolyard_wire::Json;

use super::{Peer, Replicas};
use crate::approval::DeskErrand;
use crate::{Gateway, Server, Tenant};

/// It is in no route table: without a pass it does not exist.
pub const ERRAND_PATH: &str = "/.toolyard/errand";
const PING_WAIT: Duration = Duration::from_secs(2);
const ERRAND_WAIT: Duration = Duration::from_secs(5);
const ASKED_AT_ONCE: usize = 64;

#[derive(Serialize, Deserialize)]
pub(crate) enum Errand {
    Ping,
    Holds(String),
    Sessions(TenantId),
    Desk(TenantId, DeskErrand),
    /// With the server's id.
    Reconnect(TenantId, String),
}

impl Replicas {
    /// `None` if no answer came. The errand may have been done all the same.
    pub(crate) async fn ask<T: DeserializeOwned>(&self, peer: &Peer, errand: &Errand) -> Option<T> {
        let sealed = Bytes::from(self.sealer.seal(&[b"errand"], Json::of(errand).as_bytes()));
        let request = http::Request::post(ERRAND_PATH).body(sealed.clone()).ok()?;
        let reply = async {
            let response = self.send(peer, request, Ipv4Addr::UNSPECIFIED.into()).await.ok()?;
            Some(response.into_body().collect().await.ok()?.to_bytes())
        };
        let wait = if matches!(errand, Errand::Ping) { PING_WAIT } else { ERRAND_WAIT };
        let reply = tokio::time::timeout(wait, reply).await.ok()??;
        serde_json::from_slice(&self.sealer.open(&[b"reply", &sealed], str::from_utf8(&reply).ok()?)?).ok()
    }

    /// The answers of those that give one.
    pub(crate) async fn ask_all<T: DeserializeOwned>(&self, errand: &Errand) -> Vec<(Arc<Peer>, T)> {
        if !self.is_shared() {
            return Vec::new();
        }
        self.look_again().await;
        let mut asking = Vec::new();
        for peer in self.peers.load_full().values() {
            let peer = peer.clone();
            asking.push(async move { self.ask::<T>(&peer, errand).await.map(|answer| (peer, answer)) });
        }
        let answers: Vec<_> = stream::iter(asking).buffer_unordered(ASKED_AT_ONCE).collect().await;
        answers.into_iter().flatten().collect()
    }
}

impl Tenant {
    /// Restarts the server's connections in every replica that answers.
    pub async fn reconnect(&self, server: &Server) {
        let errand = Errand::Reconnect(self.id().clone(), server.id().as_str().to_owned());
        server.reconnect();
        self.common.replicas.ask_all::<bool>(&errand).await;
    }
}

impl Gateway {
    /// Does another replica's errand, and returns the body of the reply.
    pub fn run_errand(&self, sealed: &[u8]) -> Option<String> {
        let replicas = self.replicas();
        let errand = replicas.sealer.open(&[b"errand"], str::from_utf8(sealed).ok()?)?;
        let answer = match serde_json::from_slice(&errand).ok()? {
            Errand::Ping => Json::of(&self.pulse()),
            Errand::Holds(name) => Json::of(&replicas.holdings.has(&name)),
            Errand::Sessions(tenant) => Json::of(&self.tenant(&tenant)?.session_outlines()),
            Errand::Desk(tenant, errand) => self.tenant(&tenant)?.attend(errand),
            Errand::Reconnect(tenant, server) => {
                self.tenant(&tenant)?.full_state().server(&server)?.reconnect();
                Json::TRUE
            }
        };
        Some(replicas.sealer.seal(&[b"reply", sealed], answer.as_bytes()))
    }
}
