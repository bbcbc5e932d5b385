//! `toolyard status` and `toolyard reload`.

use anyhow::ensure;
use jiff::Timestamp;
use serde_json::{Value, json};

use super::Api;
use crate::output::{self, cell, items};

const STDERR_LINES: usize = 5;

#[derive(clap::Args)]
pub(crate) struct Reload {
    /// Restart every server, changed or not
    #[arg(long)]
    force: bool,
}

pub(super) async fn show(api: &Api) -> anyhow::Result<()> {
    let status = api.get("/v1/status").await?;
    api.print(&status, || {
        servers(items(&status["servers"]))?;
        if status["limits"]["counted"] == "shares" {
            let replicas = &status["limits"]["replicas"];
            output::text(&format!(
                "\nWithout Redis, each of {replicas} replicas enforces its share of every limit."
            ))?;
        }
        items(&status["problems"])
            .iter()
            .try_for_each(|problem| output::text(&format!("\nproblem: {}", cell(problem))))
    })
}

pub(super) fn servers(servers: &[Value]) -> anyhow::Result<()> {
    if servers.is_empty() {
        return output::text("No servers. Add them to the config file, or with `toolyard server add`.");
    }
    let row = |server: &Value| {
        let [name, transport, mut state, tools, calls, breaker] =
            ["name", "transport", "status", "tools", "in_flight", "breaker"]
                .map(|member| cell(&server[member]));
        if breaker != "closed" {
            state += &format!(" (breaker {breaker})");
        }
        [name, transport, state, relative(&server["since"]), tools, calls]
    };
    output::table(["SERVER", "TRANSPORT", "STATE", "SINCE", "TOOLS", "IN FLIGHT"], servers.iter().map(row))?;
    servers.iter().try_for_each(trouble)
}

fn trouble(server: &Value) -> anyhow::Result<()> {
    let (why, remedy) = (cell(&server["error"]), cell(&server["remedy"]));
    let stderr = if why.is_empty() { &[] } else { items(&server["stderr"]) };
    let why = why.strip_suffix(&format!("; {remedy}")).map_or(why.clone(), str::to_owned);
    let mut lines =
        vec![("why", why), ("next retry", relative(&server["next_retry"])), ("what to do", remedy)];
    lines.extend(items(&server["warnings"]).iter().map(|warning| ("warning", cell(warning))));
    lines.extend(
        stderr[stderr.len().saturating_sub(STDERR_LINES)..].iter().map(|line| ("stderr", cell(line))),
    );
    lines.retain(|(_, text)| !text.is_empty());
    if !lines.is_empty() {
        output::text(&format!("\n{}", cell(&server["name"])))?;
    }
    lines.iter().try_for_each(|(label, text)| output::text(&format!("  {label}: {text}")))
}

/// `3m ago` or `in 20s`. Empty for no time.
fn relative(time: &Value) -> String {
    let Some(time) = time.as_str().and_then(|time| time.parse::<Timestamp>().ok()) else {
        return String::new();
    };
    let ahead = time.duration_since(Timestamp::now());
    let span = match ahead.as_secs().unsigned_abs() {
        seconds @ ..120 => format!("{seconds}s"),
        seconds @ ..7200 => format!("{}m", seconds / 60),
        seconds @ ..172_800 => format!("{}h", seconds / 3600),
        seconds => format!("{}d", seconds / 86_400),
    };
    if ahead.is_positive() { format!("in {span}") } else { format!("{span} ago") }
}

pub(super) async fn reload(api: &Api, options: Reload) -> anyhow::Result<()> {
    let reloaded = api.post("/v1/reload", json!({"force": options.force})).await?;
    let others = reloaded["tenants"].as_object().into_iter().flatten();
    let others = others.map(|(tenant, changes)| (format!("tenant {tenant}: "), changes));
    let tenants: Vec<_> = [(String::new(), &reloaded)].into_iter().chain(others).collect();
    let diagnostics = items(&reloaded["diagnostics"]);
    api.print(&reloaded, || {
        let mut lines: Vec<_> =
            tenants.iter().flat_map(|(prefix, changes)| changed(prefix, changes)).collect();
        if lines.is_empty() {
            lines.push("No server has changed.".into());
        }
        let later =
            |setting| format!("warning: `{}` has changed, and holds from the next start", cell(setting));
        lines.extend(
            items(&reloaded["needs_restart"]).iter().map(later).chain(diagnostics.iter().map(diagnostic)),
        );
        output::text(&lines.join("\n"))
    })?;
    let has_faults = tenants
        .iter()
        .any(|(_, changes)| ["fault", "kept", "failed"].iter().any(|what| !cell(&changes[what]).is_empty()))
        || diagnostics.iter().any(|diagnostic| diagnostic["severity"] == "error");
    ensure!(
        !has_faults,
        "the files have faults, and only the rest was applied; correct them and reload again"
    );
    Ok(())
}

fn changed(prefix: &str, changes: &Value) -> Vec<String> {
    let lines = ["added", "removed", "restarted", "updated", "kept", "failed", "fault"]
        .map(|what| (what, cell(&changes[what])));
    let lines = lines.into_iter().filter(|(_, names)| !names.is_empty());
    lines.map(|(what, names)| format!("{prefix}{what}: {names}")).collect()
}

fn diagnostic(diagnostic: &Value) -> String {
    let [severity, file, line, field, message, remedy] =
        ["severity", "file", "line", "field", "message", "remedy"].map(|member| cell(&diagnostic[member]));
    let place = if line.is_empty() { file } else { format!("{file}:{line}") };
    let parts = [severity, place, field, format!("{message}; {remedy}")];
    parts.into_iter().filter(|part| !part.is_empty()).collect::<Vec<_>>().join(": ")
}
