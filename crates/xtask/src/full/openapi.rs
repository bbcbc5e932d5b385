//! The Python SDK creates, reads back and ends a silence in a real Alertmanager, which toolyard reaches as a REST API.

use std::process::Command;

use anyhow::{Context, Result, ensure};
use serde_json::{Value, json};
use tempfile::TempDir;

use super::Suite;
use crate::gateway::Gateway;
use crate::parts::interop;
use crate::process::{self, Process};

const KEY: &str = "sk-interop-0123456789abcdef";

pub(super) fn run(suite: &mut Suite) -> Result<()> {
    let (python, binary) = (suite.parts.python("sdk2")?.join("python"), suite.binary()?);
    let (folder, address) = (TempDir::new()?, process::free_address()?);
    let settings = folder.path().join("alertmanager.yml");
    std::fs::write(&settings, "route: {receiver: nobody}\nreceivers: [{name: nobody}]\n")?;
    let mut command = Command::new(program());
    command.arg("--config.file").arg(&settings).arg("--storage.path").arg(folder.path());
    command.args([&format!("--web.listen-address={address}"), "--cluster.listen-address="]);
    let mut alertmanager = Process::start(&mut command)?;
    alertmanager.wait_until_listening(address)?;

    let config = json!({
        "mcp_servers": {"alerts": {"spec_path": interop("alertmanager.yaml"), "url": format!("http://{address}")}},
        "keys": {"app": {"key": KEY, "object_permission": {"mcp_servers": ["alerts"]}}},
    });
    let gateway = Gateway::start(Command::new(binary), &config, &[])?;
    for mode in ["legacy", "auto"] {
        suite.case(&format!("openapi: a silence in Alertmanager, {mode}"), || {
            let mut client = Command::new(&python);
            client.arg(interop("python/silence.py")).args([&gateway.url("/mcp"), KEY, mode]);
            gateway.explain(process::run(&mut client).and_then(|output| judge(&output, mode)))
        });
    }
    Ok(())
}

/// Debian renames it.
fn program() -> &'static str {
    let is_upstreams = process::search_path().iter().any(|folder| folder.join("alertmanager").is_file());
    if is_upstreams { "alertmanager" } else { "prometheus-alertmanager" }
}

fn judge(output: &str, mode: &str) -> Result<()> {
    let report: Value =
        serde_json::from_str(output).with_context(|| format!("the client printed {output:?}"))?;
    for (pointer, expected) in [
        ("/read_only", json!(["getSilence", "listSilences"])),
        ("/read/comment", json!("naïve \"quoted\"")),
        ("/read/matchers/0/value", json!(format!("a&b {mode}"))),
        ("/read/status/state", json!("active")),
        ("/matching", json!([report["read"]["id"]])),
        ("/others", json!([])),
        ("/ended/status/state", json!("expired")),
    ] {
        ensure!(report.pointer(pointer) == Some(&expected), "{pointer} should be {expected}: {report}");
    }
    let refusal = report["refusal"].as_str().unwrap_or_default();
    ensure!(refusal.contains("HTTP 422") && refusal.contains("matchers"), "the refusal was {refusal:?}");
    Ok(())
}
