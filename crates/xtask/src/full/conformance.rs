//! The MCP conformance suite, with toolyard in front of the reference server and with toolyard as the client.

use std::path::Path;
use std::process::Command;

use anyhow::{Result, ensure};
use serde::Deserialize;
use serde_json::json;
use tempfile::TempDir;

use super::Suite;
use crate::gateway::{self, Gateway};
use crate::parts::interop;
use crate::process::{self, Process, free_address};

struct Era {
    name: &'static str,
    revision: &'static str,
    server_scenarios: usize,
    /// All but those that need OAuth or an extension.
    client_scenarios: &'static [&'static str],
    /// The required ones under `auth/`.
    auth_scenarios: &'static [&'static [&'static str]],
}

const AUTH: &[&str] = &[
    "metadata-default",
    "metadata-var1",
    "metadata-var2",
    "metadata-var3",
    "basic-cimd",
    "scope-from-www-authenticate",
    "scope-from-scopes-supported",
    "scope-omitted-when-undefined",
    "scope-step-up",
    "scope-retry-limit",
    "token-endpoint-auth-basic",
    "token-endpoint-auth-post",
    "token-endpoint-auth-none",
    "pre-registration",
];

const MODERN_AUTH: &[&str] = &[
    "resource-mismatch",
    "offline-access-scope",
    "offline-access-not-supported",
    "authorization-server-migration",
    "iss-supported",
    "iss-not-advertised",
    "iss-supported-missing",
    "iss-wrong-issuer",
    "iss-unexpected",
    "iss-normalized",
    "metadata-issuer-mismatch",
];

const ERAS: [Era; 2] = [
    Era {
        name: "legacy",
        revision: "2025-11-25",
        server_scenarios: 33,
        auth_scenarios: &[AUTH],
        client_scenarios: &[
            "initialize",
            "tools_call",
            "elicitation-sep1034-client-defaults",
            "sse-retry",
            "json-schema-2020-12-preservation",
        ],
    },
    Era {
        name: "modern",
        revision: "2026-07-28",
        server_scenarios: 40,
        auth_scenarios: &[AUTH, MODERN_AUTH],
        client_scenarios: &[
            "tools_call",
            "request-metadata",
            "sep-2322-client-request-state",
            "http-standard-headers",
            "http-custom-headers",
            "http-invalid-tool-headers",
            "json-schema-ref-no-deref",
            "json-schema-2020-12-preservation",
        ],
    },
];

pub(super) fn run(suite: &mut Suite) -> Result<()> {
    let (python, node) = (suite.parts.python("sdk2")?.join("python"), suite.parts.node()?);
    let reference = suite.parts.reference_server()?;
    let binary = suite.binary()?;
    let conformance = |role: &str, era: &Era| {
        let mut command = node.command(node.program("conformance"));
        command.args([role, "--spec-version", era.revision]);
        command
    };

    for client in &ERAS {
        for server in &ERAS {
            suite.case(&format!("conformance: {} suite, {} server", client.name, server.name), || {
                let address = free_address()?;
                let arguments = ["-m", "mcp_everything_server", "--port", &address.port().to_string()];
                let mut upstream =
                    Process::start(Command::new(&python).args(arguments).env("PYTHONPATH", &reference))?;
                upstream.wait_until_listening(address)?;
                let entry =
                    json!({"url": format!("http://{address}/mcp"), "prefix": "", "protocol": server.name});
                let config = json!({"mcp_servers": {"reference": entry}});
                let gateway = Gateway::start(Command::new(&binary), &config, &["--no-auth"])?;

                let mut command = conformance("server", client);
                command.args(["--suite", "all", "--url", &gateway.url("/mcp")]);
                if client.name != server.name {
                    let baseline = format!("conformance/{}-client-{}-server.yaml", client.name, server.name);
                    command.arg("--expected-failures").arg(interop(&baseline));
                }
                gateway.explain(score(command, client.server_scenarios))
            });
        }
    }

    // One at a time: all at once, as `--suite` runs them, they miss their deadlines on a small machine.
    for mock in &ERAS {
        for scenario in mock.client_scenarios {
            for caller in &ERAS {
                suite.case(
                    &format!("conformance: {scenario}, {} mock, {} caller", mock.name, caller.name),
                    || {
                        let driver = [&python, &interop("python/conformance_driver.py"), &binary]
                            .map(|path| quoted(path));
                        let mut command = conformance("client", mock);
                        command.args(["--scenario", scenario, "--timeout", "120000", "--command"]);
                        gateway::isolate(&mut command).arg(format!("{} {}", driver.join(" "), caller.name));
                        score(command, 1)
                    },
                );
            }
        }
    }
    for mock in &ERAS {
        for scenario in mock.auth_scenarios.concat() {
            suite.case(&format!("conformance: auth/{scenario}, {} mock", mock.name), || {
                let driver = [&python, &interop("python/conformance_auth_driver.py"), &binary]
                    .map(|path| quoted(path));
                let mut command = conformance("client", mock);
                command.args(["--scenario", &format!("auth/{scenario}"), "--timeout", "120000", "--command"]);
                gateway::isolate(&mut command).arg(driver.join(" "));
                score(command, 1)
            });
        }
    }
    Ok(())
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Check {
    id: String,
    status: String,
    error_message: Option<String>,
}

/// Runs the suite, which judges by its exit status, and makes sure that it left no scenario out.
fn score(mut command: Command, scenarios: usize) -> Result<()> {
    let results = TempDir::new()?;
    let verdict = process::run(command.arg("--output-dir").arg(results.path()));
    let (mut ran, mut passed, mut checks_passed, mut remarks) = (0, 0, 0, String::new());
    // A scenario's name is the path of its results.
    let nested = std::fs::read_dir(results.path().join("auth")).into_iter().flatten();
    for folder in std::fs::read_dir(results.path())?.chain(nested) {
        let folder = folder?;
        let Ok(checks) = std::fs::read(folder.path().join("checks.json")) else { continue };
        let checks: Vec<Check> = serde_json::from_slice(&checks)?;
        ran += 1;
        passed += usize::from(checks.iter().all(|check| check.status != "FAILURE"));
        for Check { id, status, error_message } in checks {
            match status.as_str() {
                "SUCCESS" => checks_passed += 1,
                "INFO" => {}
                _ => remarks += &format!("  {status} {id}: {}\n", error_message.unwrap_or_default()),
            }
        }
    }
    verdict.map_err(|error| anyhow::anyhow!("{remarks}{error:#}"))?;
    ensure!(
        ran == scenarios && checks_passed > 0,
        "{ran} of {scenarios} scenarios ran, and {checks_passed} checks passed"
    );
    if scenarios > 1 {
        println!("        {passed} of {ran} scenarios and {checks_passed} checks passed");
    }
    Ok(())
}

/// The suite hands its command to a shell.
fn quoted(path: &Path) -> String {
    format!("'{}'", path.display().to_string().replace('\'', r"'\''"))
}
