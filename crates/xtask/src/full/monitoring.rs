//! A real Prometheus, OpenTelemetry's own message definitions, and validators of OpenAPI and JSON Schema.

use std::path::Path;
use std::process::Command;

use anyhow::Result;
use serde_json::json;
use tempfile::TempDir;

use super::Suite;
use crate::gateway::{Gateway, MASTER_KEY};
use crate::parts::interop;
use crate::process::{self, Process};

const TOKEN: &str = "xtask-metrics-0123456789";

pub(super) fn run(suite: &mut Suite) -> Result<()> {
    let (python, servers) = (suite.parts.python("monitoring")?.join("python"), suite.parts.python("sdk2")?);
    let (programs, collector) = (suite.parts.prometheus()?, process::free_address()?);
    let config = json!({"mcp_servers": {
        "time": {"command": servers.join("mcp-server-time")},
        "an \"awkward\\ name": {"command": "${UNSET}"},
    }});
    let mut command = Command::new(suite.binary()?);
    command
        .env("OTEL_EXPORTER_OTLP_ENDPOINT", format!("http://{collector}"))
        .env("OTEL_BSP_SCHEDULE_DELAY", "50");
    let folder = TempDir::new()?;
    command.arg("serve").arg("--config").arg(crate::gateway::write_config(folder.path(), &config)?);
    crate::gateway::isolate(&mut command)
        .env("TOOLYARD_MASTER_KEY", MASTER_KEY)
        .env("TOOLYARD_METRICS_TOKEN", TOKEN);
    let gateway = Gateway::launch(command, folder)?;

    let judge = |check: &str, argument: Option<String>| {
        let mut script = Command::new(&python);
        script
            .arg(interop("python/monitoring.py"))
            .args([check, &gateway.url(""), MASTER_KEY])
            .args(argument);
        gateway.explain(process::run(&mut script).map(drop))
    };
    suite.case("monitoring: OTLP's own definitions read a trace", || {
        judge("traces", Some(collector.port().to_string()))
    });
    let promtool = programs.join("promtool").display().to_string();
    suite.case("monitoring: promtool accepts the metrics", || judge("metrics", Some(promtool)));
    suite.case("monitoring: Prometheus answers the dashboard's queries", || {
        let folder = TempDir::new()?;
        let (_running, url) = start_prometheus(&programs, folder.path(), &gateway)?;
        judge("dashboard", Some(url))
    });
    suite.case("monitoring: openapi.json is valid", || judge("openapi", None));
    suite.case("monitoring: the manual's files fit the config schema", || judge("schema", None));
    Ok(())
}

fn start_prometheus(programs: &Path, folder: &Path, gateway: &Gateway) -> Result<(Process, String)> {
    let job = json!({
        "job_name": "toolyard",
        "scrape_interval": "1s",
        "authorization": {"credentials": TOKEN},
        "static_configs": [{"targets": [gateway.address.to_string()]}],
    });
    std::fs::write(folder.join("prometheus.yml"), json!({"scrape_configs": [job]}).to_string())?;
    let address = process::free_address()?;
    let mut command = Command::new(programs.join("prometheus"));
    command.current_dir(folder).args(["--config.file=prometheus.yml", "--storage.tsdb.path=data"]);
    let mut running = Process::start(command.arg(format!("--web.listen-address={address}")))?;
    running.wait_until_listening(address)?;
    Ok((running, format!("http://{address}")))
}
