//! How long a key that one replica has revoked still works on another.

use std::time::Instant;

use anyhow::{Result, ensure};
use serde_json::json;

use super::api::Api;
use super::site::{PATIENCE, REPLICAS, Site};
use super::{Bench, Row};

pub(super) const COLUMNS: &[&str] = &["Revocations", "p50, ms", "p99, ms", "Longest, ms"];

pub(super) fn measure(bench: &Bench) -> Result<Vec<Row>> {
    let (site, count) = (Site::start(&bench.binary, None)?, if bench.is_rehearsal { 6 } else { 200 });
    let times = (0..count).map(|number| site.runtime.block_on(revoke(&site, number))).collect();
    let mut times: Vec<f64> = site.cluster.explain(times)?;
    times.sort_by(f64::total_cmp);
    let figures =
        [50, 99, 100].map(|percent: usize| format!("{:.1}", times[(count * percent).div_ceil(100) - 1]));
    Ok(vec![[count.to_string()].into_iter().chain(figures).collect()])
}

/// The milliseconds from sending the revocation to one replica until the next one has refused a call.
async fn revoke(site: &Site, number: usize) -> Result<f64> {
    let open = |replica: usize| Api::open(site.cluster.replica(replica % REPLICAS).address);
    let (mut here, mut there) = (open(number).await?, open(number + 1).await?);
    let grant = json!({"object_permission": {"mcp_servers": ["up"]}});
    let (made, _) = here.send("POST", "/key/generate", &grant).await?;
    let key = made["key"].as_str().unwrap_or_default();
    call_while(&mut there, key, 401, 200).await?;

    let (path, body) = match number % 2 {
        0 => ("/key/delete", json!({"keys": [key]})),
        _ => ("/key/block", json!({"key": key})),
    };
    let start = Instant::now();
    let refused = async { call_while(&mut there, key, 200, 401).await.map(|()| start.elapsed()) };
    let (_, elapsed) = tokio::try_join!(here.send("POST", path, &body), refused)?;
    Ok(elapsed.as_secs_f64() * 1e3)
}

/// Calls again and again while the status is `before`, after which it must be `after`.
async fn call_while(api: &mut Api, key: &str, before: u16, after: u16) -> Result<()> {
    let call = json!({"server_id": "up", "name": "echo", "arguments": {"text": "hello"}});
    let start = Instant::now();
    loop {
        let (status, body) = api.send_as(key, "POST", "/mcp-rest/tools/call", &call).await?;
        if status == after {
            return Ok(());
        }
        let body = String::from_utf8_lossy(body);
        ensure!(status == before && start.elapsed() < PATIENCE, "a call got {status}, not {after}: {body}");
    }
}
