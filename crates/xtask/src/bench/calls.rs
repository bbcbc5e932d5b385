//! The cost of a request through toolyard and through nginx, in rounds that take turns.

use std::net::SocketAddr;
use std::time::Instant;

use anyhow::{Result, ensure};
use tempfile::TempDir;

use super::load::{Generator, KEY, LEGACY, Load, MODERN, Work};
use super::nginx::Nginx;
use super::subject::{Setup, Subject};
use super::upstream::Upstream;
use super::{Bench, Other, Row, machine, median};
use crate::process::{Process, free_address};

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

pub(super) fn compare(bench: &Bench, work: Work, connections: usize, setup: Setup) -> Result<Vec<Row>> {
    let upstream = Upstream::start(work.tools())?;
    let (mut subject, mut rows) = (Subject::prepare(bench, &upstream, setup)?, Vec::new());
    for (era, revision) in [("legacy", LEGACY), ("modern", MODERN)] {
        let load = Load { work, revision, connections };
        rows.push(row(bench, era, load, &upstream, || through_toolyard(bench, load, &mut subject))?);
        if let Some(other) = bench.beside.as_ref().filter(|_| setup == Setup::Plain) {
            let label = format!("{era}, the other gateway");
            match row(bench, &label, load, &upstream, || through_other(bench, other, load, &upstream)) {
                Ok(row) => rows.push(row),
                Err(error) => eprintln!("{label}: {error:#}"),
            }
        }
    }
    Ok(rows)
}

fn row(
    bench: &Bench,
    label: &str,
    load: Load,
    upstream: &Upstream,
    mut measure: impl FnMut() -> Result<Sample>,
) -> Result<Row> {
    let rounds = (0..bench.rounds).map(|_| Ok((measure()?, through_nginx(bench, load, upstream)?)));
    let rounds = rounds.collect::<Result<Vec<_>>>()?;
    // A ratio is taken within each pair of rounds, which met the machine in the same state.
    let ratio = |figure: fn(&Sample) -> f64| {
        format!("{:.2}", median(rounds.iter().map(|(ours, nginx)| figure(ours) / figure(nginx))))
    };
    let both = |figure: fn(&Sample) -> f64, decimals: usize| {
        let ours = median(rounds.iter().map(|(ours, _)| figure(ours)));
        let nginx = median(rounds.iter().map(|(_, nginx)| figure(nginx)));
        format!("{ours:.decimals$} ({nginx:.decimals$})")
    };
    Ok(vec![
        label.to_owned(),
        ratio(|sample| sample.cpu),
        ratio(|sample| sample.p50),
        both(|sample| sample.cpu, 1),
        both(|sample| sample.rate, 0),
        both(|sample| sample.p50, 0),
        both(|sample| sample.p99, 0),
        both(|sample| sample.memory, 0),
    ])
}

fn through_toolyard(bench: &Bench, load: Load, subject: &mut Subject<'_>) -> Result<Sample> {
    let gateway = subject.start(load.revision)?;
    let before = subject.calls_on_record(&gateway)?;
    let sample = gateway.explain(round(bench, load, &gateway.process, gateway.address, "bench-"))?;
    let records = subject.calls_on_record(&gateway)? - before;
    let calls = if matches!(load.work, Work::Listing(_)) { 0 } else { sample.requests };
    ensure!(records == calls, "{calls} calls left {records} records");
    subject.keep(gateway)?;
    Ok(sample)
}

fn through_other(bench: &Bench, other: &Other, load: Load, upstream: &Upstream) -> Result<Sample> {
    let (folder, address) = (TempDir::new()?, free_address()?);
    let mut shell = bench.cores.pinned("sh");
    shell.args(["-c", &other.command]).current_dir(folder.path());
    shell.env("PORT", address.port().to_string()).env("KEY", KEY);
    let mut process = Process::start(shell.env("UPSTREAM", format!("http://{}/mcp", upstream.address)))?;
    process.wait_until_listening(address)?;
    round(bench, load, &process, address, &other.prefix)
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
