//! Three replicas behind nginx, with PostgreSQL, Redis and one upstream.

use std::path::Path;
use std::time::Duration;

use anyhow::{Context, Result};
use serde_json::{Value, json};
use tokio::runtime::Runtime;

use super::api::Api;
use super::load::KEY;
use super::upstream::{Upstream, Witness};
use crate::cluster::Cluster;
use crate::parts::Parts;
use crate::postgres::Postgres;
use crate::process::poll;
use crate::redis::Redis;

pub(super) const REPLICAS: usize = 3;
/// Only a failure waits this long.
pub(super) const PATIENCE: Duration = Duration::from_secs(90);

/// Its parts stop in this order.
pub(super) struct Site {
    pub(super) cluster: Cluster,
    pub(super) postgres: Postgres,
    pub(super) redis: Redis,
    pub(super) runtime: Runtime,
    _upstream: Upstream,
}

impl Site {
    /// The upstream is the server `up`. [`KEY`] has a rate and a cap that it never reaches, so its calls use Redis.
    pub(super) fn start(binary: &Path, witness: Option<Witness>) -> Result<Site> {
        let parts = Parts::open()?;
        let (postgres, redis) = (Postgres::start(&parts.postgres()?)?, Redis::start(&parts.redis()?)?);
        let upstream = Upstream::watched(2, witness)?;
        let key = json!({
            "key": KEY,
            "object_permission": {"mcp_servers": ["up"]},
            "rpm_limit": 100_000_000,
            "max_parallel_requests": 1000,
        });
        let url = format!("http://{}/mcp", upstream.address);
        let config = json!({"mcp_servers": {"up": {"url": url}}, "keys": {"load": key}});
        let cluster = Cluster::start(binary, &postgres.url, &config, &["--redis-url", &redis.url], REPLICAS)?;
        let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
        let site = Site { cluster, postgres, redis, runtime, _upstream: upstream };
        site.cluster.explain(site.until_well()).map(|()| site)
    }

    pub(super) fn get(&self, replica: usize, path: &str) -> Result<Value> {
        let address = self.cluster.replica(replica).address;
        self.runtime
            .block_on(async { Ok(Api::open(address).await?.send("GET", path, &Value::Null).await?.0) })
    }

    pub(super) fn until_well(&self) -> Result<()> {
        let limits = json!({"counted": "redis", "replicas": REPLICAS});
        self.until_status(|status| status["problems"] == json!([]) && status["limits"] == limits)
    }

    /// Waits until each replica has had such a status.
    pub(super) fn until_status(&self, is_awaited: impl Fn(&Value) -> bool) -> Result<()> {
        (0..REPLICAS).try_for_each(|replica| {
            let status = || self.get(replica, "/v1/status");
            poll(PATIENCE, || status().ok().filter(&is_awaited).map(drop))
                .with_context(|| format!("the status of replica {replica} stays {:?}", status()))
        })
    }
}
