//! How long toolyard takes to be ready, and what it then holds.

use std::fs;
use std::io::{Read, Write};
use std::net::{SocketAddr, TcpStream};
use std::time::Instant;

use anyhow::Result;
use serde_json::{Map, Value, json};
use tempfile::TempDir;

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

/// Each tenant is a folder with its own secrets, which every other tenant's wall must hide.
pub(super) fn profiles(bench: &Bench) -> Result<Vec<Row>> {
    let server = json!({"command": "cat", "lazy": true, "env": {"TOKEN": "${TOKEN}"}});
    let servers: Map<String, Value> = (0..5).map(|n| (format!("server{n}"), server.clone())).collect();
    let (profiles, config) = (TempDir::new()?, json!({"mcp_servers": servers}).to_string());
    for n in 0..1000 {
        let folder = profiles.path().join(format!("tenant{n}"));
        fs::create_dir(&folder)?;
        fs::write(folder.join("config.yaml"), &config)?;
        fs::write(folder.join(".env"), format!("TOKEN=token-{n:08}\nAPI_SERVER_KEY=sk-admin-{n:016}\n"))?;
    }
    measure(bench, &json!({"profiles_dir": profiles.path()}))
}

fn measure(bench: &Bench, config: &Value) -> Result<Vec<Row>> {
    let mut rounds = Vec::new();
    for _ in 0..bench.rounds {
        let start = Instant::now();
        let mut gateway = Gateway::start(bench.cores.pinned(&bench.binary), config, &[])?;
        rounds.push([
            ready_after(&mut gateway, start)?,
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

/// In milliseconds from `start`.
pub(super) fn ready_after(gateway: &mut Gateway, start: Instant) -> Result<f64> {
    let address = gateway.address;
    gateway.process.wait_for("it was ready", || ready(address))?;
    Ok(start.elapsed().as_secs_f64() * 1e3)
}

fn ready(address: SocketAddr) -> Option<()> {
    let mut stream = TcpStream::connect(address).ok()?;
    stream.write_all(format!("GET /health/readiness HTTP/1.1\r\nhost: {address}\r\n\r\n").as_bytes()).ok()?;
    let mut status = [0; 12];
    stream.read_exact(&mut status).ok()?;
    (&status == b"HTTP/1.1 200").then_some(())
}
