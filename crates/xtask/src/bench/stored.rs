//! What the size of the store costs: at the start, and for each edit.

use std::time::Instant;

use anyhow::Result;
use serde_json::{Value, json};

use super::api::Api;
use super::upstream::Upstream;
use super::{Bench, Row, machine, median, startup};
use crate::gateway::Gateway;

pub(super) const COLUMNS: &[&str] = &[
    "Keys",
    "Servers",
    "Ready after, ms",
    "Peak memory, MB",
    "Add a key, µs",
    "Edit a key, µs",
    "Edit a server, µs",
];
const EDITS: usize = 100;

pub(super) fn compare(bench: &Bench) -> Result<Vec<Row>> {
    let upstream = Upstream::start(2)?;
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
    let row = |(keys, servers)| runtime.block_on(measure(bench, &upstream, keys, servers));
    [(10, 10), large(bench)].into_iter().map(row).collect()
}

async fn measure(bench: &Bench, upstream: &Upstream, keys: usize, servers: usize) -> Result<Row> {
    let mut gateway = Gateway::start(bench.cores.pinned(&bench.binary), &json!({"mcp_servers": {}}), &[])?;
    fill(&gateway, upstream, keys, servers).await?;
    let server = |n: usize| server(n % servers);
    let granting = |n: usize| granting(&server(n));

    let mut rounds = Vec::new();
    for round in 0..bench.rounds {
        let folder = gateway.stop()?;
        let start = Instant::now();
        gateway = Gateway::start_in(folder, bench.cores.pinned(&bench.binary), &[])?;
        let ready = startup::ready_after(&mut gateway, start)?;

        let (mut api, mut edits) = (Api::open(gateway.address).await?, Vec::new());
        for n in 0..EDITS {
            let (made, add) = api.send("POST", "/key/generate", &granting(n)).await?;
            let limit = json!({"key": made["key"], "rpm_limit": 1 + n});
            let (_, edit_key) = api.send("POST", "/key/update", &limit).await?;
            let described = json!({"server_id": server(n), "description": format!("{round}.{n}")});
            let (_, edit_server) = api.send("PUT", "/v1/mcp/server", &described).await?;
            api.send("POST", "/key/delete", &json!({"keys": [made["key"]]})).await?;
            edits.push([add, edit_key, edit_server]);
        }
        let edit = |kind: usize| median(edits.iter().map(|times| times[kind]));
        rounds.push([ready, machine::peak_memory(&gateway.process)?, edit(0), edit(1), edit(2)]);
    }
    let figure = |column: usize| format!("{:.0}", median(rounds.iter().map(|round| round[column])));
    Ok([keys.to_string(), servers.to_string()].into_iter().chain((0..rounds[0].len()).map(figure)).collect())
}

fn server(number: usize) -> String {
    format!("server{number}")
}

pub(super) fn granting(server: &str) -> Value {
    json!({"object_permission": {"mcp_servers": [server]}})
}

/// How many keys and servers the large store has.
pub(super) fn large(bench: &Bench) -> (usize, usize) {
    if bench.is_rehearsal { (100, 20) } else { (100_000, 1000) }
}

pub(super) async fn fill(gateway: &Gateway, upstream: &Upstream, keys: usize, servers: usize) -> Result<()> {
    let (mut api, url) = (Api::open(gateway.address).await?, format!("http://{}/mcp", upstream.address));
    for n in 0..servers {
        let body = json!({"server_id": server(n), "server_name": server(n), "transport": "http", "url": url});
        api.send("POST", "/v1/mcp/server", &body).await?;
    }
    for n in 0..keys {
        api.send("POST", "/key/generate", &granting(&server(n % servers))).await?;
    }
    Ok(())
}
