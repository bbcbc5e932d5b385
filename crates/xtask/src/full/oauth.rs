//! Signing in at real OpenID providers: the Python SDK's OAuth client, and Chromium on the console.

use std::path::Path;
use std::process::Command;

use anyhow::{Result, ensure};
use serde_json::{Value, json};
use tempfile::TempDir;

use super::Suite;
use crate::gateway::{Gateway, write_config};
use crate::parts::{self, Node, interop};
use crate::process::{self, Process};

pub(super) fn run(suite: &mut Suite) -> Result<()> {
    let (binary, node, chromium) = (suite.binary()?, suite.parts.node()?, parts::chromium()?);
    let (python, client) = (suite.parts.python("sdk2")?.join("python"), interop("python/signing_in.py"));
    let (_providers, gateway) = start(&binary, &node)?;
    for (mode, path, tool) in [("legacy", "/mcp", "open-whoami"), ("auto", "/servers/open/mcp", "whoami")] {
        suite.case(&format!("oauth: the Python SDK signs in, {mode}"), || {
            let mut call = Command::new(&python);
            call.arg(&client).args([&gateway.url(path), mode, "ann", tool]);
            let result: Value = gateway.explain(process::run(&mut call))?.parse()?;
            ensure!(result["content"][0]["text"] == "nobody", "the server must get no token: {result}");
            Ok(())
        });
    }
    suite.case("oauth: Chromium signs in and connects an account", || {
        let mut browse = node.command("node");
        browse
            .env("CHROMIUM", &chromium)
            .args(["oauth_journey.ts", &gateway.url("")])
            .args([&python, &client]);
        gateway.explain(process::run(&mut browse).map(drop))
    });
    Ok(())
}

fn start(binary: &Path, node: &Node) -> Result<(Process, Gateway)> {
    // The providers must be told the gateway's address before it starts.
    let (own, company) = (process::free_address()?, process::free_address()?);
    let (vendor, server) = (process::free_address()?, process::free_address()?);
    let (url, ports) = (format!("http://{own}"), [company, vendor, server].map(|it| it.port().to_string()));
    let mut providers = Process::start(node.command("node").args(["providers.ts", &url]).args(ports))?;
    providers.wait_until_listening(server)?;
    let server = format!("http://localhost:{}", server.port());
    let config = json!({
        "mcp_servers": {
            "open": {"url": format!("{server}/open"), "extra_headers": ["authorization"]},
            "notes": {"url": format!("{server}/mcp"), "auth_type": "oauth2", "oauth2_flow": "authorization_code"},
        },
        "jwt": {
            "issuer": format!("http://localhost:{}", company.port()),
            "audience": [format!("{url}/mcp"), format!("{url}/servers/open/mcp")],
            "required_scopes": ["tools"],
            "object_permission": {"mcp_servers": ["open", "notes"]},
            "console": {
                "client_id": "console",
                "client_secret": "the console's secret",
                "admin_claim": "groups",
                "admins": ["platform"],
            },
        },
    });
    let folder = TempDir::new()?;
    write_config(folder.path(), &config)?;
    Ok((providers, Gateway::start_on(&own.to_string(), folder, Command::new(binary), &[])?))
}
