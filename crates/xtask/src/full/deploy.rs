//! The Dockerfile, the Compose file and the Helm chart, as far as they can be checked without running a container.

use std::path::Path;
use std::process::Command;

use anyhow::{Context, Result, ensure};
use tempfile::TempDir;

use super::Suite;
use crate::cargo::workspace;
use crate::gateway::isolate;
use crate::process;

const CHART: &str = "deploy/helm/toolyard";
const SECRETS: [&str; 4] =
    ["TOOLYARD_MASTER_KEY", "TOOLYARD_SECRET_KEY", "POSTGRES_PASSWORD", "VALKEY_PASSWORD"];

pub(super) fn run(suite: &mut Suite) -> Result<()> {
    let (python, helm, compose) =
        (suite.parts.python("deploy")?, suite.parts.helm()?, suite.parts.compose()?);
    let (binary, folder) = (suite.binary()?, TempDir::new()?);
    let understand = |config: &Path| -> Result<()> {
        let mut check = Command::new(&binary);
        let check =
            isolate(&mut check).env("CRM_TOKEN", "token").args(["check", "--json", "--config"]).arg(config);
        let checked: serde_json::Value = serde_json::from_str(&process::run(check)?)?;
        ensure!(checked["diagnostics"] == serde_json::json!([]), "toolyard objects to its config: {checked}");
        Ok(())
    };

    suite.case("deploy: Dockerfile", || {
        process::run(at_root(&python.join("hadolint")).arg("Dockerfile")).map(drop)
    });
    suite.case("deploy: Compose", || {
        let mut config = at_root(&compose);
        config.args(["--file", "deploy/compose/compose.yaml", "config", "--quiet"]);
        process::run(config.envs(SECRETS.map(|name| (name, "secret"))))?;
        understand(&workspace().join("deploy/compose/toolyard.yaml"))
    });
    for (name, values) in [
        ("the fewest values", "--set=image.repository=toolyard,existingSecret=toolyard"),
        ("the example", "--values=deploy/helm/example-values.yaml"),
    ] {
        suite.case(&format!("deploy: Helm, with {name}"), || {
            process::run(at_root(&helm).args(["lint", "--strict", CHART, values]))?;
            let rendered = process::run(at_root(&helm).args(["template", "mcp", CHART, values]))?;
            let [objects, config] = ["objects.yaml", "toolyard.yaml"].map(|name| folder.path().join(name));
            std::fs::write(&objects, &rendered)?;
            process::run(at_root(&python.join("kubernetes-validate")).arg("--strict").arg(objects))?;

            let (_, rest) =
                rendered.split_once("toolyard.yaml: |\n").context("the chart has no config file")?;
            let lines: Vec<_> = rest.lines().map_while(|line| line.strip_prefix("    ")).collect();
            std::fs::write(&config, lines.join("\n"))?;
            understand(&config)
        });
    }
    Ok(())
}

fn at_root(program: &Path) -> Command {
    let mut command = Command::new(program);
    command.current_dir(workspace());
    command
}
