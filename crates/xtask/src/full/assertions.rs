//! The Python SDK drives an external run against the docs' example server, which verifies with PyJWT.

use std::path::Path;
use std::process::Command;

use anyhow::{Context, Result, ensure};
use serde_json::{Value, json};
use tempfile::TempDir;

use super::Suite;
use crate::gateway::{Gateway, MASTER_KEY, write_config};
use crate::parts::interop;
use crate::process;

const KEY: &str = "sk-interop-0123456789abcdef";

pub(super) fn run(suite: &mut Suite) -> Result<()> {
    let (python, binary) = (suite.parts.python("sdk2")?.join("python"), suite.binary()?);
    for mode in ["legacy", "auto"] {
        suite.case(&format!("assertions: an external run, {mode}"), || {
            let gateway = start(&binary, &python)?;
            let mut client = Command::new(&python);
            client.arg(interop("python/external_run.py")).args([&gateway.url(""), KEY, MASTER_KEY, mode]);
            gateway.explain(process::run(&mut client).and_then(|output| judge(&output)))
        });
    }
    Ok(())
}

fn start(binary: &Path, python: &Path) -> Result<Gateway> {
    // The servers must be told the gateway's address before it starts.
    let address = process::free_address()?;
    let url = format!("http://{address}");
    let server = |assertion: Value| {
        let args = json!([interop("python/verifying_server.py"), url, "notes", "default"]);
        json!({"command": python, "args": args, "assertion": assertion, "lazy": true})
    };
    let config = json!({
        "public_url": url,
        "mcp_servers": {
            "notes": server(json!({"audience": "notes"})),
            "misnamed": server(json!({"audience": "payroll"})),
            "unsigned": server(Value::Null),
        },
        "keys": {"app": {
            "key": KEY,
            "user_id": "ann",
            "object_permission": {"mcp_servers": ["notes", "misnamed", "unsigned"]},
        }},
    });
    let folder = TempDir::new()?;
    write_config(folder.path(), &config)?;
    Gateway::start_on(&address.to_string(), folder, Command::new(binary), &[])
}

fn judge(output: &str) -> Result<()> {
    let report: Value =
        serde_json::from_str(output).with_context(|| format!("the client printed {output:?}"))?;
    let accepted = json!({"user": "ann", "run": report["run_id"], "ticket": "T-7"});
    for name in ["signed", "rotated"] {
        let seen: Option<Value> = report[name].as_str().and_then(|text| text.parse().ok());
        ensure!(seen.as_ref() == Some(&accepted), "the {name} call should give {accepted}: {report}");
    }
    for (name, why) in [("misnamed", "Audience"), ("unsigned", "no assertion")] {
        let text = report[name].as_str().unwrap_or_default();
        ensure!(text.starts_with("Refused") && text.contains(why), "the {name} server said {text:?}");
    }
    Ok(())
}
