//! What toolyard holds: for open streams, and over a long run of mixed work.

use std::time::Instant;

use anyhow::{Result, anyhow};
use rustix::process::{Resource, getrlimit, setrlimit};
use serde_json::json;

use super::api::Api;
use super::load::{Generator, LEGACY, Load, MODERN, Work};
use super::stored::granting;
use super::subject::{Setup, Subject};
use super::upstream::Upstream;
use super::{Bench, Row, machine};
use crate::gateway::Gateway;

pub(super) const STREAM_COLUMNS: &[&str] = &["Streams", "Memory before, MB", "Memory with them, MB"];
pub(super) const SOAK_COLUMNS: &[&str] = &["After, s", "Requests", "Memory, MB"];

pub(super) fn streams(bench: &Bench) -> Result<Vec<Row>> {
    let mut descriptors = getrlimit(Resource::Nofile);
    descriptors.current = descriptors.maximum;
    setrlimit(Resource::Nofile, descriptors)?;

    let upstream = Upstream::start(2)?;
    let gateway = Subject::prepare(bench, &upstream, Setup::Plain)?.start(LEGACY)?;
    let before = machine::resident_memory(&gateway.process)?;
    let connections = if bench.is_rehearsal { 20 } else { 10_000 };
    let load = Load { work: Work::SmallCall, revision: LEGACY, connections };
    let mut clients = Generator::connect(load, gateway.address, "bench-")?;
    gateway.explain(clients.listen())?;
    let after = machine::resident_memory(&gateway.process)?;
    Ok(vec![vec![connections.to_string(), format!("{before:.0}"), format!("{after:.0}")]])
}

/// One process through all rounds, with new connections, sessions and keys in each.
pub(super) fn soak(bench: &Bench) -> Result<Vec<Row>> {
    let upstream = Upstream::start(1000)?;
    let gateway = Subject::prepare(bench, &upstream, Setup::Plain)?.start(LEGACY)?;
    let (start, mut requests, mut rows) = (Instant::now(), 0, Vec::new());
    for _ in 0..bench.rounds {
        requests += gateway.explain(mixed_round(bench, &gateway))?;
        let memory = machine::resident_memory(&gateway.process)?;
        rows.push(vec![start.elapsed().as_secs().to_string(), requests.to_string(), format!("{memory:.0}")]);
    }
    Ok(rows)
}

fn mixed_round(bench: &Bench, gateway: &Gateway) -> Result<usize> {
    let (address, round) = (gateway.address, bench.round);
    let works = [(Work::SmallCall, 16), (Work::LargeResult(1), 1), (Work::Listing(1000), 1)];
    let loads = [LEGACY, MODERN]
        .map(|revision| works.map(|(work, connections)| Load { work, revision, connections }));
    let drive = |&load| std::thread::spawn(move || Generator::connect(load, address, "bench-")?.run(round));
    let drivers: Vec<_> = loads.as_flattened().iter().map(drive).collect();
    tokio::runtime::Builder::new_current_thread().enable_all().build()?.block_on(async {
        let (mut api, end) = (Api::open(address).await?, Instant::now() + round);
        while Instant::now() < end {
            let (made, _) = api.send("POST", "/key/generate", &granting("bench")).await?;
            api.send("POST", "/key/delete", &json!({"keys": [made["key"]]})).await?;
        }
        anyhow::Ok(())
    })?;
    drivers
        .into_iter()
        .map(|driver| Ok(driver.join().map_err(|_| anyhow!("a client panicked"))??.len()))
        .sum()
}
