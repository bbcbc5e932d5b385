//! The official SDKs against three replicas, behind a balancer that sends each request to another one.

use std::io::{Read, Write};
use std::net::{SocketAddr, TcpStream};
use std::path::Path;
use std::process::Command;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use serde_json::{Value, json};
use tempfile::TempDir;

use super::Suite;
use crate::cluster::Cluster;
use crate::gateway::MASTER_KEY;
use crate::parts::interop;
use crate::postgres::Postgres;
use crate::process::{self, Process, free_address, poll};
use crate::redis::Redis;

const KEY: &str = "sk-interop-0123456789abcdef";
const REPLICAS: usize = 3;
const PATIENCE: Duration = Duration::from_secs(60);

pub(super) fn run(suite: &mut Suite) -> Result<()> {
    let (python, node) = (suite.parts.python("sdk2")?.join("python"), suite.parts.node()?);
    let (binary, programs) = (suite.binary()?, suite.parts.postgres()?);
    suite.case("replicas: behind PgBouncer", || behind_a_pooler(&binary, &programs));

    let (postgres, scratch, address) = (Postgres::start(&programs)?, TempDir::new()?, free_address()?);
    let (script, ledger) = (interop("python/counting_server.py"), scratch.path().join("ledger"));
    let mut server =
        Process::start(Command::new(&python).arg(&script).arg(&ledger).arg(address.port().to_string()))?;
    server.wait_until_listening(address)?;
    let url = format!("http://{address}/mcp");
    let config = json!({
        "mcp_servers": {
            "old": {"url": url, "protocol": "legacy", "require_approval": ["pay"]},
            "new": {"url": url, "protocol": "modern"},
        },
        "keys": {"app": {"key": KEY, "rpm_limit": 10_000, "object_permission": {"mcp_servers": ["old", "new"]}}},
    });
    let redis = Redis::start(&suite.parts.redis()?)?;
    let mut cluster =
        Cluster::start(&binary, &postgres.url, &config, &["--redis-url", &redis.url], REPLICAS)?;

    let clients = [
        ("Python", python.clone(), interop("python/replicas_client.py")),
        ("TypeScript", "node".into(), "replicas_client.ts".into()),
    ];
    let visit = |cluster: &Cluster, client: usize, transport: &str, modern: bool, visitor: &str| {
        let (_, interpreter, script) = &clients[client];
        let plan = json!({
            "url": cluster.url(""), "key": KEY, "approver": MASTER_KEY,
            "transport": transport, "modern": modern, "visitor": visitor,
        });
        let output = process::run(node.command(interpreter).arg(script).arg(plan.to_string()));
        cluster.explain(output.and_then(|output| judge(&output, modern, visitor, &ledger)))
    };
    for (client, (sdk, ..)) in clients.iter().enumerate() {
        for (transport, modern) in [("http", false), ("sse", false), ("http", true)] {
            let name = format!("replicas: {sdk}, {transport}, {}", if modern { "modern" } else { "legacy" });
            suite.case(&name, || visit(&cluster, client, transport, modern, &name));
        }
    }
    suite.case("replicas: after a stop and a kill", || {
        cluster.stop(0)?;
        cluster.resume(0)?;
        cluster.kill(1);
        visit(&cluster, 1, "http", true, "survivor")
    });
    Ok(())
}

/// The clients only print what they saw. The server notes in `ledger` each call that must run once.
fn judge(output: &str, modern: bool, visitor: &str, ledger: &Path) -> Result<()> {
    let report: Value =
        serde_json::from_str(output).with_context(|| format!("the client printed {output:?}"))?;
    let expected = json!({
        "modern": modern,
        "counts": ["1", "2", "3", "4", "5", "6"],
        "greetings": [format!("Hello, {visitor}"), format!("Hello, {visitor}")],
        "payment": "Paid",
        "tickets": ["T-7", "T-7", "T-7"],
        "run": {"calls": 3, "last_event": "run.cancelled", "token_status": 401},
    });
    ensure!(report == expected, "the client saw\n{report}\nand not\n{expected}");
    let ledger = std::fs::read_to_string(ledger)?;
    let own: Vec<_> = ledger.lines().filter_map(|line| line.strip_suffix(visitor)).collect();
    ensure!(own == ["greet ", "pay "], "the server ran {own:?}");
    Ok(())
}

/// The replicas migrate together, and hear of each other's changes without `NOTIFY`.
fn behind_a_pooler(binary: &Path, programs: &Path) -> Result<()> {
    let postgres = Postgres::start(programs)?;
    let (_pooler, url) = postgres.pooler()?;
    let cluster = Cluster::start(binary, &url, &json!({}), &[], REPLICAS)?;
    let everywhere = |key: &str, wanted: u16| {
        (0..REPLICAS).try_for_each(|index| {
            let ask = || request(cluster.replica(index).address, "GET /v1/runs", key, "").ok();
            poll(PATIENCE, || ask().filter(|(status, _)| *status == wanted).map(drop))
                .with_context(|| format!("replica {index} says {:?}, not {wanted}", ask()))
        })
    };
    let check = || {
        let (key, first) = (json!({"key": KEY}).to_string(), cluster.replica(0).address);
        request(first, "POST /key/generate", MASTER_KEY, &key)?;
        everywhere(KEY, 200)?;
        let (_, run) = request(first, "POST /v1/runs", KEY, r#"{"driver":"external"}"#)?;
        // A run's token may not list runs, which only the run's owner can tell it.
        everywhere(serde_json::from_str::<Value>(&run)?["token"].as_str().context("no token")?, 403)?;
        request(first, "POST /key/block", MASTER_KEY, &key)?;
        everywhere(KEY, 401)
    };
    cluster.explain(check())
}

/// The status and body of the response. `line` is a method and a path.
fn request(address: SocketAddr, line: &str, key: &str, body: &str) -> Result<(u16, String)> {
    let mut stream = TcpStream::connect(address)?;
    stream.set_read_timeout(Some(PATIENCE))?;
    let head = format!("Host: {address}\r\nAuthorization: Bearer {key}\r\nContent-Length: {}", body.len());
    stream.write_all(format!("{line} HTTP/1.0\r\n{head}\r\n\r\n{body}").as_bytes())?;
    let mut response = String::new();
    stream.read_to_string(&mut response)?;
    let (head, body) = response.split_once("\r\n\r\n").context("the response has no end to its head")?;
    Ok((head.split(' ').nth(1).unwrap_or_default().parse()?, body.to_owned()))
}
