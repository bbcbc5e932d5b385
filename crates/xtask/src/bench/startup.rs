//! How long toolyard takes to be ready, and what it then holds.

use std::io::{Read, Write};
use std::net::{SocketAddr, TcpStream};
use std::time::Instant;

use anyhow::Result;
use serde_json::{Map, Value, json};

use super::{Bench, Row, machine, median};
use crate::gateway::Gateway;

pub(super) const COLUMNS: &[&str] = &["Ready after, ms", "Peak memory, MB", "Child processes"];

pub(super) fn empty(bench: &Bench) -> Result<Vec<Row>> {
    measure(bench, &json!({"mcp_servers": {}}))
}

pub(super) fn tenants(bench: &Bench) -> Result<Vec<Row>> {
    // `cat` stays alive, so a server that was started by mistake shows among the children.
    let servers: Map<String, Value> =
        (0..5).map(|n| (format!("server{n}"), json!({"command": "cat", "lazy": true}))).collect();
    let tenants: Map<String, Value> =
        (0..1000).map(|n| (format!("tenant{n}"), json!({"mcp_servers": servers}))).collect();
    measure(bench, &json!({"tenants": tenants}))
}

fn measure(bench: &Bench, config: &Value) -> Result<Vec<Row>> {
    let mut rounds = Vec::new();
    for _ in 0..bench.rounds {
        let start = Instant::now();
        let mut gateway = Gateway::start(bench.cores.pinned(&bench.binary), config, &[])?;
        let address = gateway.address;
        gateway.process.wait_for("it was ready", || ready(address))?;
        let elapsed = start.elapsed().as_secs_f64() * 1e3;
        rounds.push([
            elapsed,
            machine::peak_memory(&gateway.process)?,
            machine::children(&gateway.process)? as f64,
        ]);
    }
    Ok(vec![
        (0..COLUMNS.len())
            .map(|column| format!("{:.0}", median(rounds.iter().map(|round| round[column]))))
            .collect(),
    ])
}

fn ready(address: SocketAddr) -> Option<()> {
    let mut stream = TcpStream::connect(address).ok()?;
    stream.write_all(format!("GET /health/readiness HTTP/1.1\r\nhost: {address}\r\n\r\n").as_bytes()).ok()?;
    let mut status = [0; 12];
    stream.read_exact(&mut status).ok()?;
    (&status == b"HTTP/1.1 200").then_some(())
}
