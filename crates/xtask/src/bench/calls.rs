//! The cost of a request through toolyard and through nginx, in rounds that take turns.

use std::net::SocketAddr;
use std::time::Instant;

use anyhow::{Result, ensure};
use rusqlite::{Connection, OpenFlags};
use serde_json::json;

use super::load::{Generator, KEY, LEGACY, Load, MODERN, Work};
use super::nginx::Nginx;
use super::upstream::Upstream;
use super::{Bench, Row, machine, median};
use crate::gateway::Gateway;
use crate::process::Process;

pub(super) const COLUMNS: &[&str] = &[
    "Era",
    "CPU × nginx",
    "p50 × nginx",
    "CPU per call, µs",
    "Calls a second",
    "p50, µs",
    "p99, µs",
    "Peak memory, MB",
];

/// One round's figures, in the units of the columns.
struct Sample {
    cpu: f64,
    rate: f64,
    p50: f64,
    p99: f64,
    memory: f64,
    /// Every request since the process started.
    requests: usize,
}

pub(super) fn compare(bench: &Bench, work: Work, connections: usize) -> Result<Vec<Row>> {
    let upstream = Upstream::start(work.tools())?;
    let mut rows = Vec::new();
    for (era, revision) in [("legacy", LEGACY), ("modern", MODERN)] {
        let load = Load { work, revision, connections };
        let mut rounds = Vec::new();
        for _ in 0..bench.rounds {
            rounds.push((through_toolyard(bench, load, &upstream)?, through_nginx(bench, load, &upstream)?));
        }
        // A ratio is taken within each pair of rounds, which met the machine in the same state.
        let ratio = |figure: fn(&Sample) -> f64| {
            format!("{:.2}", median(rounds.iter().map(|(ours, nginx)| figure(ours) / figure(nginx))))
        };
        let both = |figure: fn(&Sample) -> f64, decimals: usize| {
            let ours = median(rounds.iter().map(|(ours, _)| figure(ours)));
            let nginx = median(rounds.iter().map(|(_, nginx)| figure(nginx)));
            format!("{ours:.decimals$} ({nginx:.decimals$})")
        };
        rows.push(vec![
            era.to_owned(),
            ratio(|sample| sample.cpu),
            ratio(|sample| sample.p50),
            both(|sample| sample.cpu, 1),
            both(|sample| sample.rate, 0),
            both(|sample| sample.p50, 0),
            both(|sample| sample.p99, 0),
            both(|sample| sample.memory, 0),
        ]);
    }
    Ok(rows)
}

fn through_toolyard(bench: &Bench, load: Load, upstream: &Upstream) -> Result<Sample> {
    let config = json!({
        "mcp_servers": {"bench": {"url": format!("http://{}/mcp", upstream.address)}},
        "keys": {"bench": {"key": KEY, "object_permission": {"mcp_servers": ["bench"]}}},
    });
    let gateway = Gateway::start(bench.cores.pinned(&bench.binary), &config, &[])?;
    let sample = gateway.explain(round(bench, load, &gateway.process, gateway.address, "bench-"))?;
    if load.work != Work::Listing {
        let records = successful_calls_on_record(&gateway)?;
        ensure!(records == sample.requests, "{} calls left {records} records", sample.requests);
    }
    Ok(sample)
}

/// Reads the file itself: a restarted gateway would first store what the measured one had left undone.
fn successful_calls_on_record(gateway: &Gateway) -> Result<usize> {
    let database =
        Connection::open_with_flags(gateway.data.join("toolyard.db"), OpenFlags::SQLITE_OPEN_READ_ONLY)?;
    let count = "SELECT count(*) FROM records WHERE kind = 'tool_call' AND status = 'success'";
    Ok(database.query_row(count, [], |row| row.get::<_, i64>(0))?.try_into()?)
}

fn through_nginx(bench: &Bench, load: Load, upstream: &Upstream) -> Result<Sample> {
    let nginx = Nginx::start(&bench.cores, upstream.address)?;
    round(bench, load, &nginx.process, nginx.address, "")
}

/// Loads a process that has just started, and ends it.
fn round(bench: &Bench, load: Load, process: &Process, address: SocketAddr, prefix: &str) -> Result<Sample> {
    let mut generator = Generator::connect(load, address, prefix)?;
    // The warm-up counts for CPU time, because its records may be stored at any later moment.
    let cpu_before = machine::cpu_time(process)?;
    let warm_up = generator.run(bench.round / 8)?.len();
    let start = Instant::now();
    let mut latencies = generator.run(bench.round)?;
    let rate = latencies.len() as f64 / start.elapsed().as_secs_f64();
    let memory = machine::peak_memory(process)?;
    drop(generator);
    let cpu = machine::final_cpu_time(process)? - cpu_before;

    latencies.sort_unstable();
    let percentile = |percent: usize| latencies[latencies.len() * percent / 100].as_secs_f64() * 1e6;
    let calls = warm_up + latencies.len();
    let cpu = cpu.as_secs_f64() * 1e6 / calls as f64;
    Ok(Sample {
        cpu,
        rate,
        p50: percentile(50),
        p99: percentile(99),
        memory,
        requests: load.connections + calls,
    })
}
