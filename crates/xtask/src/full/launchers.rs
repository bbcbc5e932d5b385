//! Servers given as `npx` and `uvx` command lines, which fetch their packages as they start.

use std::process::Command;

use anyhow::{Context, Result};
use serde_json::{Map, Value, json};
use tempfile::TempDir;

use super::Suite;
use super::sdks::{Call, call, carry_out, convert_time};
use crate::cargo::workspace;
use crate::gateway::{self, Gateway};
use crate::parts::Node;

const TENANT_KEY: &str = "sk-tenant-0123456789abcdef";
/// How a machine tells npx and uvx where its registries are, and whom to trust. A child gets only what its entry names.
const REGISTRY_SETTINGS: [&str; 7] = [
    "NODE_EXTRA_CA_CERTS",
    "SSL_CERT_FILE",
    "SSL_CERT_DIR",
    "HTTPS_PROXY",
    "NO_PROXY",
    "NPM_CONFIG_REGISTRY",
    "UV_DEFAULT_INDEX",
];

pub(super) fn run(suite: &mut Suite) -> Result<()> {
    let (python, node) = (suite.parts.python("sdk2")?, suite.parts.node()?);
    let binary = suite.binary()?;

    suite.case("launchers: the quick start", || {
        let folder = TempDir::new()?;
        let key_file = folder.path().join("data/client.key");
        let mut command = node.command(&binary);
        gateway::isolate(&mut command).current_dir(workspace()).args([
            "serve",
            "--config",
            "examples/quickstart.yaml",
        ]);
        let gateway = Gateway::launch(command, folder)?;
        let key = std::fs::read_to_string(key_file).context("the first start made no client key")?;
        let listing = call("files-list_directory", json!({"path": "."}), "quickstart.yaml");
        use_servers(&node, &gateway, key.trim(), listing)
    });

    suite.case("launchers: npx and uvx in a tenant's sandbox", || {
        let env: Map<String, Value> =
            REGISTRY_SETTINGS.iter().filter_map(|&name| Some((name.to_owned(), std::env::var(name).ok()?.into()))).collect();
        let config = json!({"tenants": {"acme": {
            "mcp_servers": {
                "everything": {"command": "npx", "args": ["-y", "@modelcontextprotocol/server-everything@2026.8.31"], "env": env},
                "time": {"command": "uvx", "args": ["mcp-server-time@2026.10.19"], "env": env},
            },
            "keys": {"agent": {"key": TENANT_KEY, "object_permission": {"mcp_servers": ["everything", "time"]}}},
        }}});
        let mut command = Command::new(&binary);
        command.env("PATH", std::env::join_paths(std::env::split_paths(&node.path).chain([python.clone()]))?);
        use_servers(&node, &Gateway::start(command, &config, &[])?, TENANT_KEY, convert_time())
    });

    suite.case("launchers: scripts and a virtual environment in a tenant's sandbox", || {
        let (profiles, shared) = (TempDir::new()?, TempDir::new()?);
        let profile = profiles.path().join("acme");
        std::fs::create_dir(&profile)?;
        std::fs::write(profile.join("server.py"), "import neighbour")?;
        std::fs::write(profile.join("neighbour.py"), "from mcp_server_time import main\nmain()")?;
        std::fs::write(shared.path().join("report.txt"), "")?;
        let script = |name| node.program(name).canonicalize();
        let config = json!({
            "mcp_servers": {
                "everything": {"command": "node", "args": [script("mcp-server-everything")?]},
                "files": {"command": "node", "args": [script("mcp-server-filesystem")?, shared.path()]},
                "time": {"command": python.join("python"), "args": ["server.py"]},
            },
            "keys": {"agent": {"key": TENANT_KEY, "role": "proxy_admin"}},
        });
        std::fs::write(profile.join("config.yaml"), config.to_string())?;
        let gateway = Gateway::start(node.command(&binary), &json!({"profiles_dir": profiles.path()}), &[])?;
        let listing = call("files-list_directory", json!({"path": shared.path()}), "report.txt");
        [convert_time(), listing]
            .into_iter()
            .try_for_each(|call| use_servers(&node, &gateway, TENANT_KEY, call))
    });
    Ok(())
}

/// Calls the `everything` server, and one other.
fn use_servers(node: &Node, gateway: &Gateway, key: &str, other: Call) -> Result<()> {
    let connection = json!({
        "transport": "http",
        "modern": false,
        "url": gateway.url("/mcp"),
        "headers": {"Authorization": format!("Bearer {key}")},
    });
    let mut client = node.command("node");
    client.arg("client_sdk1.ts");
    let calls = [call("everything-get-sum", json!({"a": 19, "b": 23}), "42"), other];
    gateway.explain(carry_out(client, connection, "a new user", &calls).map(drop))
}
