//! Connects to the servers of a config file and lists their tools, or calls one. No gateway is involved.
//!
//! `cargo run -p toolyard-config --example call -- FILE [SERVER TOOL [ARGUMENTS]]`

use std::collections::BTreeMap;
use std::error::Error;
use std::process::ExitCode;

use toolyard_config::{CallerInput, Environment, SandboxSetting, Server, Tenant};
use toolyard_upstream::{Connection, Host, HostOptions, ListKind, Options, Osv, Request, Transport};
use toolyard_wire::{Json, Object};

type Result<T> = std::result::Result<T, Box<dyn Error>>;

#[tokio::main]
async fn main() -> ExitCode {
    let arguments: Vec<String> = std::env::args().skip(1).collect();
    match run(&arguments).await {
        Ok(output) => println!("{output}"),
        Err(error) => {
            eprintln!("{error}");
            return ExitCode::FAILURE;
        }
    }
    ExitCode::SUCCESS
}

pub(crate) async fn run(arguments: &[String]) -> Result<String> {
    const USAGE: &str = "usage: call FILE [SERVER TOOL [ARGUMENTS]]";
    let (file, wanted) = arguments.split_first().ok_or(USAGE)?;
    let config = toolyard_config::load(&[file.into()], &Environment::of_process())?;
    let tenant = &config.tenants[0];

    let mut options = HostOptions::default();
    options.osv = config.settings.osv.as_deref().map(Osv::new);
    let host = Host::new(options);
    let mut servers = BTreeMap::new();
    for server in tenant.servers.iter().filter(|server| server.enabled) {
        match connect(tenant, server, &host) {
            Ok(connection) => drop(servers.insert(server.rules.handle(), connection)),
            Err(error) => eprintln!("{}: {error}", server.rules.handle()),
        }
    }

    let outcome = match wanted {
        [] => Ok(list(&servers).await),
        [server, tool] => call(&servers, server, tool, "{}").await,
        [server, tool, arguments] => call(&servers, server, tool, arguments).await,
        _ => Err(USAGE.into()),
    };
    for connection in servers.values() {
        connection.close().await;
    }
    outcome
}

/// Returns at once. From here on the server is started, watched and restarted in the background.
fn connect(tenant: &Tenant, server: &Server, host: &Host) -> Result<Connection> {
    server.connection.as_ref().map_err(String::as_str)?;
    let headers = &http::HeaderMap::new();
    let mut config = server.connection_for(&CallerInput {
        headers,
        sole_server: false,
        tenant: &tenant.id,
        user: None,
        neighbours: None,
    })?;
    if let SandboxSetting::On(sandbox) = &server.sandbox
        && let Transport::Stdio(stdio) = &mut std::sync::Arc::make_mut(&mut config).transport
    {
        stdio.sandbox = Some(sandbox.clone());
    }
    let mut options = Options::new(server.rules.handle());
    options.host = host.clone();
    let connection = Connection::new(config, options);
    connection.start();
    Ok(connection)
}

async fn list(servers: &BTreeMap<&str, Connection>) -> String {
    let mut lines = Vec::new();
    for (name, connection) in servers {
        match connection.list(ListKind::Tools).await {
            Ok(tools) => {
                let tools = tools.items.iter().filter_map(|tool| tool.member("name"));
                lines.extend(tools.map(|tool| format!("{name} {}", tool.as_str().unwrap_or_default())));
            }
            Err(error) => lines.push(format!("{name} is down: {error}")),
        }
    }
    lines.join("\n")
}

async fn call(
    servers: &BTreeMap<&str, Connection>,
    server: &str,
    tool: &str,
    arguments: &str,
) -> Result<String> {
    let connection =
        servers.get(server).ok_or_else(|| format!("the file has no usable server `{server}`"))?;
    let params = Object::new().with("name", tool).with("arguments", Json::parse(arguments.to_owned())?);
    Ok(connection.request(Request::new("tools/call", params)).await?.to_string())
}
