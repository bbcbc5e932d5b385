//! A search by words over many tools, from request to reply.

use anyhow::Result;
use serde_json::{Map, Value, json};

use super::load::{Generator, KEY, Load, MODERN, Work};
use super::upstream::Upstream;
use super::{Bench, Row, median};
use crate::gateway::Gateway;

pub(super) const COLUMNS: &[&str] = &["p50, µs", "p99, µs"];
/// Every tool has its first word, and thousands have the second or third.
pub(super) const QUERY: &str = "word0 word1 word3 word20 word150 needle";

const SERVERS: usize = 50;
const TOOLS: usize = 200;
const VOCABULARY: f64 = 5000.0;

pub(super) fn words(bench: &Bench) -> Result<Vec<Row>> {
    let (mut upstreams, mut servers, mut seed) = (Vec::new(), Map::new(), 1);
    for number in 0..if bench.is_rehearsal { 2 } else { SERVERS } {
        let upstream = Upstream::offering(catalogue(&mut seed))?;
        servers.insert(format!("server{number}"), json!({"url": format!("http://{}/mcp", upstream.address)}));
        upstreams.push(upstream);
    }
    let grant = json!({"mcp_servers": servers.keys().collect::<Vec<_>>()});
    let config = json!({
        "mcp_servers": servers,
        "keys": {"bench": {"key": KEY, "tool_search": true, "object_permission": grant}},
        "limits": {"listing_wait": "60s"},
    });
    let gateway = Gateway::start(bench.cores.pinned(&bench.binary), &config, &[])?;
    let load = Load { work: Work::Search, revision: MODERN, connections: 1 };
    let mut generator = gateway.explain(Generator::connect(load, gateway.address, ""))?;
    let mut rounds = Vec::new();
    for _ in 0..bench.rounds {
        let mut latencies = gateway.explain(generator.run(bench.round))?;
        latencies.sort_unstable();
        rounds.push([50, 99].map(|percent| latencies[latencies.len() * percent / 100].as_secs_f64() * 1e6));
    }
    Ok(vec![(0..2).map(|at| format!("{:.0}", median(rounds.iter().map(|round| round[at])))).collect()])
}

/// Descriptions of 20 words, which are as unevenly frequent as those of a language. One tool has the `needle`.
fn catalogue(seed: &mut u64) -> String {
    let mut word = || {
        *seed = seed.wrapping_mul(6364136223846793005).wrapping_add(1442695040888963407);
        format!("word{}", VOCABULARY.powf((*seed >> 40) as f64 / f64::from(1 << 24)) as usize)
    };
    let tool = |number: usize| {
        let opening = if number == 0 { "word0 needle" } else { "word0" };
        let description = (1..20).fold(opening.to_owned(), |text, _| text + " " + &word());
        json!({"name": format!("{}_{number}", word()), "description": description, "inputSchema": {"type": "object"}})
    };
    (0..TOOLS).map(tool).collect::<Value>().to_string()
}
