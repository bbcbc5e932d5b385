//! `toolyard check`: a configuration as it is understood, and what is wrong with it.

use std::io::Write;
use std::process::ExitCode;
use std::sync::Arc;

use futures_util::future::join_all;
use serde_json::{Value, json};
use toolyard_config::{Config, Diagnostic, Server};
use toolyard_gateway::Gateway;
use toolyard_policy::TenantId;

use crate::boot::{ConfigOption, boot_in_memory};

#[derive(clap::Args)]
#[group(skip)]
pub(crate) struct Options {
    #[command(flatten)]
    config: ConfigOption,
    /// Print JSON
    #[arg(long)]
    json: bool,
    /// Also start each server, and count its tools
    #[arg(long)]
    connect: bool,
}

struct Report {
    servers: Vec<Value>,
    diagnostics: Vec<Diagnostic>,
}

pub(crate) async fn run(options: Options) -> anyhow::Result<ExitCode> {
    let sources = options.config.sources();
    anyhow::ensure!(!sources.files.is_empty(), "there is no toolyard.yaml here; name a file with --config");
    let report = match sources.load() {
        Ok(config) => Report::of(config, options.connect).await?,
        Err(fault) => Report { servers: Vec::new(), diagnostics: vec![fault] },
    };
    let text = if options.json {
        format!(
            "{:#}\n",
            json!({"ok": report.is_sound(), "servers": report.servers, "diagnostics": report.diagnostics})
        )
    } else {
        report.for_people()
    };
    let _ = std::io::stdout().write_all(text.as_bytes());
    Ok(if report.is_sound() { ExitCode::SUCCESS } else { ExitCode::FAILURE })
}

impl Report {
    async fn of(mut config: Config, connect: bool) -> anyhow::Result<Report> {
        let diagnostics = std::mem::take(&mut config.diagnostics);
        let each = config
            .tenants
            .iter()
            .flat_map(|tenant| tenant.servers.iter().map(|server| (tenant.id.clone(), server.clone())));
        let servers: Vec<(TenantId, Server)> = each.collect();
        let mut views: Vec<Value> = servers.iter().map(|(_, server)| server.view()).collect();
        for (view, (tenant, _)) in views.iter_mut().zip(&servers) {
            view["tenant"] = tenant.as_str().into();
        }
        if connect {
            // Walled servers need a home.
            let folder = tempfile::tempdir()?;
            let gateway = boot_in_memory(&config, Some(folder.path().to_owned())).await?;
            gateway.apply(config, None, false);
            let trials =
                join_all(servers.iter().map(|(tenant, server)| try_out(&gateway, tenant, server))).await;
            views
                .iter_mut()
                .zip(trials)
                .filter(|(_, trial)| !trial.is_null())
                .for_each(|(view, trial)| view["connect"] = trial);
            gateway.stop().await;
        }
        Ok(Report { servers: views, diagnostics })
    }

    fn is_sound(&self) -> bool {
        !self.diagnostics.iter().any(Diagnostic::is_error)
            && !self.servers.iter().any(|server| server["connect"]["ok"] == false)
    }

    fn for_people(&self) -> String {
        let mut text = String::new();
        for server in self.servers.iter().filter_map(Value::as_object) {
            let word = |key: &str| server.get(key).and_then(Value::as_str).unwrap_or_default();
            let tenant = if word("tenant") == "default" {
                String::new()
            } else {
                format!(" (tenant {})", word("tenant"))
            };
            text += &format!("{}{tenant}\n", word("name"));
            for (key, value) in server.iter().filter(|(key, _)| !matches!(key.as_str(), "name" | "tenant")) {
                let shown = match (key.as_str(), value) {
                    ("connect", trial) if trial["ok"] == true => format!("ok, {} tools", trial["tools"]),
                    ("connect", trial) => format!("FAILED: {}", trial["error"].as_str().unwrap_or_default()),
                    (_, Value::String(word)) => word.clone(),
                    (_, other) => other.to_string(),
                };
                text += &format!("  {key}: {}\n", shown.replace(char::is_control, " "));
            }
            text.push('\n');
        }
        for diagnostic in &self.diagnostics {
            text += &format!("{}: {diagnostic}\n", if diagnostic.is_error() { "error" } else { "warning" });
        }
        let verdict = if self.is_sound() { "no faults" } else { "with faults" };
        let count = self.servers.len();
        text + &format!("{count} {}, {verdict}\n", if count == 1 { "server" } else { "servers" })
    }
}

/// Null for a server that is disabled, or whose settings are already at fault.
async fn try_out(gateway: &Arc<Gateway>, tenant: &TenantId, server: &Server) -> Value {
    if !server.enabled || server.connection.is_err() {
        return Value::Null;
    }
    match gateway.open_tenant(tenant).try_server(&server.rules.id).await {
        Ok(tools) => json!({"ok": true, "tools": tools}),
        Err(trouble) => json!({"ok": false, "error": trouble.to_string()}),
    }
}
