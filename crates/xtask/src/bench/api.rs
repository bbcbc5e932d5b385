//! Requests with JSON bodies, one after another on one connection.

use std::net::SocketAddr;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use serde_json::Value;
use tokio::net::TcpStream;

use super::http::Connection;
use crate::gateway::MASTER_KEY;

const PATIENCE: Duration = Duration::from_secs(60);

pub(super) struct Api {
    connection: Connection,
    address: SocketAddr,
}

impl Api {
    pub(super) async fn open(address: SocketAddr) -> Result<Api> {
        Ok(Api { connection: Connection::new(TcpStream::connect(address).await?)?, address })
    }

    /// The reply to the master key's request, which must succeed, and how many microseconds it took.
    pub(super) async fn send(&mut self, verb: &str, path: &str, body: &Value) -> Result<(Value, f64)> {
        let start = Instant::now();
        let (status, reply) = self.send_as(MASTER_KEY, verb, path, body).await?;
        let elapsed = start.elapsed().as_secs_f64() * 1e6;
        ensure!(status / 100 == 2, "{path} failed: {}", String::from_utf8_lossy(reply));
        Ok((serde_json::from_slice(reply)?, elapsed))
    }

    /// The reply's status and body.
    pub(super) async fn send_as(
        &mut self,
        key: &str,
        verb: &str,
        path: &str,
        body: &Value,
    ) -> Result<(u16, &[u8])> {
        let line = format!("{verb} {path} HTTP/1.1\r\nhost: {}\r\n", self.address);
        let headers = format!("authorization: Bearer {key}\r\ncontent-type: application/json\r\n");
        let body = if body.is_null() { String::new() } else { body.to_string() };
        let length = format!("content-length: {}\r\n\r\n", body.len());
        self.connection.send(&[&line, &headers, &length, &body].map(|part| part.as_bytes())).await?;
        let reply = tokio::time::timeout(PATIENCE, self.connection.receive()).await;
        let reply = reply.with_context(|| format!("{path} got no reply"))??;
        let status = reply.head.get(9..12).and_then(|digits| str::from_utf8(digits).ok()?.parse().ok());
        Ok((status.context("a reply has no status")?, reply.body))
    }
}
