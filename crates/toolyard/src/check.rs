//! `toolyard check`: a configuration as it is understood, and what is wrong with it.

use std::process::ExitCode;
use std::sync::Arc;

use futures_util::future::join_all;
use serde_json::{Value, json};
use toolyard_config::{Config, Diagnostic, Missing, Server};
use toolyard_gateway::{Findings, Gateway, Trouble};
use toolyard_policy::TenantId;

use crate::boot::{ConfigOption, boot_in_memory};
use crate::output::{cell, items};
use crate::{output, progress};

#[derive(clap::Args)]
#[group(skip)]
pub(crate) struct Options {
    #[command(flatten)]
    config: ConfigOption,
    /// Print JSON
    #[arg(long)]
    json: bool,
    /// Also start each server, and report what its tools cost and what model providers would refuse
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
        Ok(config) => progress::during("Starting the servers", Report::of(config, options.connect)).await?,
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
    let _ = text.lines().try_for_each(output::text);
    Ok(if report.is_sound() { ExitCode::SUCCESS } else { ExitCode::FAILURE })
}

impl Report {
    async fn of(mut config: Config, connect: bool) -> anyhow::Result<Report> {
        let mut diagnostics = std::mem::take(&mut config.diagnostics);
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
            let tenants: Vec<_> = config.tenants.iter().map(|tenant| tenant.id.clone()).collect();
            gateway.apply(config, None, false);
            let trials =
                join_all(servers.iter().map(|(tenant, server)| try_out(&gateway, tenant, server))).await;
            views
                .iter_mut()
                .zip(trials)
                .filter(|(_, trial)| !trial.is_null())
                .for_each(|(view, trial)| view["connect"] = trial);
            diagnostics.extend(tenants.iter().flat_map(|id| gateway.open_tenant(id).idle_constraints()));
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
                    ("connect", trial) if trial["ok"] == true => {
                        format!("ok, {} tools, about {} tokens", trial["tools"], trial["tokens"])
                    }
                    ("connect", trial) if trial["ok"].is_null() => {
                        format!("not tried: {}", cell(&trial["skipped"]))
                    }
                    ("connect", trial) => format!("FAILED: {}", trial["error"].as_str().unwrap_or_default()),
                    (_, Value::String(word)) => word.clone(),
                    (_, other) => other.to_string(),
                };
                text += &format!("  {key}: {}\n", shown.replace(char::is_control, " "));
            }
            text += &server.get("connect").map(findings).unwrap_or_default();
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

/// A line for each thing that connecting found out.
fn findings(trial: &Value) -> String {
    let of_tools =
        [("costliest", "costliest"), ("refused", "refused"), ("portable", "`schemas: portable` changes")];
    let of_tools = of_tools.into_iter().flat_map(|(list, label)| {
        items(&trial[list])
            .iter()
            .map(move |it| format!("{label}: {}: {}", cell(&it["tool"]), cell(&it["what"])))
    });
    let warnings = items(&trial["warnings"]).iter().map(|warning| format!("warning: {}", cell(warning)));
    of_tools.chain(warnings).map(|line| format!("    {}\n", line.replace(char::is_control, " "))).collect()
}

/// Null for a server that is disabled, or whose settings are already at fault.
async fn try_out(gateway: &Arc<Gateway>, tenant: &TenantId, server: &Server) -> Value {
    if !server.enabled || server.connection.is_err() {
        return Value::Null;
    }
    match gateway.open_tenant(tenant).examine(&server.rules.id).await {
        Ok(Findings { tools, tokens, costliest, refused, portable, warnings, .. }) => json!({
            "ok": true,
            "tools": tools,
            "tokens": tokens,
            "costliest": costliest,
            "refused": refused,
            "portable": portable,
            "warnings": warnings,
        }),
        Err(trouble) if let Some(need) = personal_need(&trouble) => json!({"ok": null, "skipped": need}),
        Err(trouble) => json!({"ok": false, "error": trouble.to_string()}),
    }
}

/// What only a caller can bring. A check opens no database, so it knows of no account.
fn personal_need(trouble: &Trouble) -> Option<&'static str> {
    match trouble {
        Trouble::Account(_) => Some("it needs an account, which only a running gateway holds"),
        Trouble::Credential(missing) if missing.kind == Missing::SubjectToken => {
            Some("it needs a caller's token")
        }
        _ => None,
    }
}
