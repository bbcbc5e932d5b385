//! `cargo xtask costs`: what an idle replica and a call cost the servers that all replicas share. These are counts
//! and processor times, which other work on the machine spoils less than it does latencies.

use std::collections::HashMap;
use std::io::{Read, Write};
use std::net::TcpStream;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::time::{Duration, Instant};

use anyhow::{Context, Result};

use super::site::{REPLICAS, Site};
use super::traffic::Traffic;
use crate::parts::Parts;
use crate::process;

const POSTGRES_COUNTERS: &str = "SELECT xact_commit, numbackends - 1, pg_current_wal_lsn() - '0/0', \
    pg_total_relation_size('toolyard.records') FROM pg_stat_database WHERE datname = current_database()";

#[derive(clap::Args)]
pub(crate) struct Options {
    /// Measure this toolyard instead of building the release
    #[arg(long, value_name = "PATH")]
    binary: Option<PathBuf>,
    /// How long to measure at rest, and again under load
    #[arg(long, default_value_t = 30, value_parser = clap::value_parser!(u64).range(1..=600))]
    seconds: u64,
}

/// Running totals, but for `connections`.
struct Reading {
    at: Instant,
    transactions: f64,
    connections: f64,
    log_bytes: f64,
    table_bytes: f64,
    /// By process of PostgreSQL.
    postgres_micros: HashMap<String, f64>,
    redis_micros: f64,
    redis_bytes: f64,
}

pub(crate) fn run(options: Options) -> Result<()> {
    let figures = measure(&super::release_unless(options.binary)?, Duration::from_secs(options.seconds))?;
    println!("{}\n\n| Cost | |\n| --- | --- |", super::machine::describe()?);
    figures.iter().for_each(|(name, figure)| println!("| {name} | {figure:.1} |"));
    Ok(())
}

pub(super) fn measure(binary: &Path, span: Duration) -> Result<Vec<(&'static str, f64)>> {
    let (site, psql) = (Site::start(binary, None)?, Parts::open()?.postgres()?.join("psql"));
    let read_after = |pause| {
        std::thread::sleep(pause);
        Reading::take(&site, &psql)
    };
    // PostgreSQL's counters lag, and the start must not count.
    let (start, rested) = (read_after(span / 3)?, read_after(span)?);
    let traffic = Traffic::start(site.cluster.address)?;
    std::thread::sleep(span);
    let calls = traffic.stop()?.answered.max(1) as f64;
    (0..REPLICAS).try_for_each(|replica| site.get(replica, "/v1/audit?limit=1&count=false").map(drop))?;
    let end = read_after(Duration::ZERO)?;

    let replica_seconds = |from: &Reading, to: &Reading| (to.at - from.at).as_secs_f64() * REPLICAS as f64;
    let (idle, busy) = (replica_seconds(&start, &rested), replica_seconds(&rested, &end));
    Ok(vec![
        ("An idle replica: connections to PostgreSQL", rested.connections / REPLICAS as f64),
        ("An idle replica: transactions a second", (rested.transactions - start.transactions) / idle),
        ("An idle replica: PostgreSQL's CPU, µs a second", rested.postgres_micros_since(&start) / idle),
        ("A busy replica: calls a second in this run", calls / busy),
        ("A busy replica: connections to PostgreSQL", end.connections / REPLICAS as f64),
        ("A busy replica: transactions a second", (end.transactions - rested.transactions) / busy),
        ("A busy replica: PostgreSQL's CPU, µs a second", end.postgres_micros_since(&rested) / busy),
        ("A call: bytes of table and index", (end.table_bytes - rested.table_bytes) / calls),
        ("A call: bytes of write-ahead log", (end.log_bytes - rested.log_bytes) / calls),
        ("A call under a rate and a cap: Redis's CPU, µs", (end.redis_micros - rested.redis_micros) / calls),
        (
            "A call under a rate and a cap: bytes to and from Redis",
            (end.redis_bytes - rested.redis_bytes) / calls,
        ),
    ])
}

impl Reading {
    fn take(site: &Site, psql: &Path) -> Result<Reading> {
        let query = |sql: &str| process::run(Command::new(psql).args(["-XAtc", sql, &site.postgres.url]));
        let counters = query(POSTGRES_COUNTERS)?;
        let counters: Vec<f64> = counters.trim().split('|').map(str::parse).collect::<Result<_, _>>()?;
        let [transactions, connections, log_bytes, table_bytes]: [f64; 4] =
            counters.try_into().ok().context("psql gave other columns")?;
        let micros = |pid: &str| {
            let stat = std::fs::read_to_string(format!("/proc/{pid}/schedstat")).ok()?;
            Some((pid.to_owned(), stat.split(' ').next()?.parse::<f64>().ok()? / 1e3))
        };
        let pids = query("SELECT pid FROM pg_stat_activity WHERE pid <> pg_backend_pid()")?;

        let (mut redis, mut info) =
            (TcpStream::connect(site.redis.url.trim_start_matches("redis://"))?, String::new());
        redis.write_all(b"INFO\r\nQUIT\r\n")?;
        redis.read_to_string(&mut info)?;
        let field = |name: &str| {
            let value =
                info.lines().find_map(|line| line.strip_prefix(name)?.strip_prefix(':')?.parse::<f64>().ok());
            value.with_context(|| format!("Redis gave no {name}"))
        };
        Ok(Reading {
            at: Instant::now(),
            transactions,
            connections,
            log_bytes,
            table_bytes,
            postgres_micros: pids.lines().filter_map(micros).collect(),
            redis_micros: (field("used_cpu_sys")? + field("used_cpu_user")?) * 1e6,
            redis_bytes: field("total_net_input_bytes")? + field("total_net_output_bytes")?,
        })
    }

    fn postgres_micros_since(&self, earlier: &Reading) -> f64 {
        let before = |pid: &str| earlier.postgres_micros.get(pid).copied().unwrap_or(0.0);
        self.postgres_micros.iter().map(|(pid, micros)| micros - before(pid)).sum()
    }
}
