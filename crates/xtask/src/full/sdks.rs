//! Each official SDK lists and calls real servers through toolyard, over each transport that it has.
//!
//! The clients in `interop/` only carry out a plan and print what they saw. The judging is done here, once.

use std::path::Path;
use std::process::Command;

use anyhow::{Context, Result, ensure};
use serde_json::{Value, json};
use tempfile::TempDir;

use super::Suite;
use crate::gateway::{self, Gateway};
use crate::parts::interop;
use crate::process;

const KEY: &str = "sk-interop-0123456789abcdef";
const TEXT: &str = "naïve ☃ \"quoted\"\nsecond line";
const STEPS: usize = 3;

/// A transport, and whether the client is to speak the modern revision on it.
type Route = (&'static str, bool);
const LEGACY: &[Route] = &[("http", false), ("sse", false), ("stdio", false)];
const BOTH_ERAS: &[Route] =
    &[("http", false), ("sse", false), ("stdio", false), ("http", true), ("stdio", true)];

pub(super) fn run(suite: &mut Suite) -> Result<()> {
    let (sdk1, sdk2, node) = (suite.parts.python("sdk1")?, suite.parts.python("sdk2")?, suite.parts.node()?);
    let binary = suite.binary()?;
    let (scratch, files) = (TempDir::new()?, TempDir::new()?);
    let files = files.path().canonicalize()?;
    let config = json!({
        "mcp_servers": {
            "everything": {"command": node.program("mcp-server-everything")},
            "files": {"command": node.program("mcp-server-filesystem"), "args": [files]},
            "time": {"command": sdk2.join("mcp-server-time")},
        },
        "keys": {"interop": {"key": KEY, "object_permission": {"mcp_servers": ["everything", "files", "time"]}}},
    });
    let config_file = gateway::write_config(scratch.path(), &config)?;
    let gateway = Gateway::start(node.command(&binary), &config, &[])?;

    let clients = [
        ("Python 2", sdk2.join("python"), interop("python/client_sdk2.py"), BOTH_ERAS),
        ("Python 1", sdk1.join("python"), interop("python/client_sdk1.py"), LEGACY),
        ("TypeScript 2", "node".into(), "client_sdk2.ts".into(), BOTH_ERAS),
        ("TypeScript 1", "node".into(), "client_sdk1.ts".into(), LEGACY),
    ];
    for (sdk, interpreter, script, routes) in clients {
        for &(transport, modern) in routes {
            let name = format!("sdks: {sdk}, {transport}, {}", if modern { "modern" } else { "legacy" });
            suite.case(&name, || {
                let connection = json!({
                    "transport": transport,
                    "modern": modern,
                    "url": gateway.url(if transport == "sse" { "/mcp/sse" } else { "/mcp" }),
                    "headers": {"Authorization": format!("Bearer {KEY}")},
                    "command": binary,
                    "args": ["stdio", "--config", config_file],
                });
                let data = TempDir::new()?;
                let mut client = node.command(&interpreter);
                gateway::isolate(&mut client).env("TOOLYARD_DATA_DIR", data.path()).arg(&script);
                gateway.explain(visit(client, connection, &name, &files))
            });
        }
    }
    Ok(())
}

/// A call, and text that its result must hold.
pub(super) struct Call {
    tool: &'static str,
    arguments: Value,
    expected: String,
}

pub(super) fn call(tool: &'static str, arguments: Value, expected: &str) -> Call {
    Call { tool, arguments, expected: expected.to_owned() }
}

pub(super) fn convert_time() -> Call {
    let arguments = json!({"source_timezone": "UTC", "time": "12:00", "target_timezone": "Asia/Tokyo"});
    call("time-convert_time", arguments, "T21:00:00+09:00")
}

/// `visitor` goes into each answer, so that one client's answer cannot pass for another's.
fn visit(client: Command, connection: Value, visitor: &str, files: &Path) -> Result<()> {
    let file = files.join("note.txt");
    let calls = [
        call(
            "everything-trigger-long-running-operation",
            json!({"duration": 1.5, "steps": STEPS}),
            "completed",
        ),
        call("everything-echo", json!({"message": TEXT}), TEXT),
        call("everything-get-structured-content", json!({"location": "Chicago"}), "humidity"),
        call("everything-get-tiny-image", json!({}), "image"),
        call(
            "everything-trigger-sampling-request",
            json!({"prompt": "Who are you?"}),
            &format!("sampled by {visitor}"),
        ),
        call("everything-trigger-elicitation-request", json!({}), &format!("Name: {visitor}")),
        call("files-write_file", json!({"path": file, "content": visitor}), "note.txt"),
        call("files-read_text_file", json!({"path": file}), visitor),
        convert_time(),
    ];
    let report = carry_out(client, connection, visitor, &calls)?;
    ensure!(std::fs::read_to_string(&file)? == visitor, "the file server wrote something else");

    // An SDK may drop the last notification, which arrives together with the result.
    let progress: Vec<f64> = serde_json::from_value(report["calls"][0]["progress"].clone())?;
    ensure!(
        progress.starts_with(&[1.0, 2.0]) && progress.len() <= STEPS,
        "the progress seen was {progress:?}"
    );
    Ok(())
}

/// Has a client make the calls, list the tools, and get a prompt and a resource of the `everything` server.
pub(super) fn carry_out(
    mut client: Command,
    mut plan: Value,
    visitor: &str,
    calls: &[Call],
) -> Result<Value> {
    plan["calls"] =
        calls.iter().map(|call| json!({"name": call.tool, "arguments": call.arguments})).collect();
    plan["prompt"] = json!({"name": "everything-args-prompt", "arguments": {"city": "Oslo"}});
    plan["resource"] = json!("demo://resource/dynamic/text/7");
    plan["sampling"] = json!({"role": "assistant", "model": "none", "content": {"type": "text", "text": format!("sampled by {visitor}")}});
    plan["elicitation"] = json!({"action": "accept", "content": {"name": visitor}});
    let output = process::run(client.arg(plan.to_string()))?;
    let report: Value =
        serde_json::from_str(&output).with_context(|| format!("the client printed {output:?}"))?;

    let is_modern = report["revision"] == "2026-07-28";
    ensure!(plan["modern"] == is_modern, "the client settled on revision {}", report["revision"]);
    let tools = report["tools"].as_array().context("the client listed no tools")?;
    for (index, Call { tool, expected, .. }) in calls.iter().enumerate() {
        let result = &report["calls"][index]["result"];
        let mut texts =
            result["content"].as_array().into_iter().flatten().filter_map(|block| block["text"].as_str());
        let is_right = result["isError"] != true && texts.any(|text| text.contains(expected));
        ensure!(is_right, "{tool} should have said {expected:?}, but gave {result}");
        ensure!(tools.iter().any(|name| name == tool), "{tool} is not listed in {tools:?}");
    }
    for (what, expected) in [("prompt", "Oslo"), ("resource", "Resource 7")] {
        ensure!(
            report[what].to_string().contains(expected),
            "the {what} lacks {expected:?}: {}",
            report[what]
        );
    }
    Ok(report)
}
