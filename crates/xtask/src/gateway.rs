//! Starts `toolyard serve` on a free loopback port, with a throwaway data folder.

use std::net::SocketAddr;
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Context, Result};
use serde_json::Value;
use tempfile::TempDir;

use crate::process::Process;

pub(crate) const MASTER_KEY: &str = "sk-xtask-master-0123456789abcdef";
const CONFIG: &str = "toolyard.json";
const ANY_PORT: &str = "127.0.0.1:0";

pub(crate) struct Gateway {
    pub(crate) process: Process,
    pub(crate) address: SocketAddr,
    pub(crate) data: PathBuf,
    folder: TempDir,
}

impl Gateway {
    /// `command` runs the toolyard binary; `arguments` follow `serve`.
    pub(crate) fn start(command: Command, config: &Value, arguments: &[&str]) -> Result<Gateway> {
        let folder = TempDir::new()?;
        write_config(folder.path(), config)?;
        Gateway::start_in(folder, command, arguments)
    }

    /// Starts on the config and data that are in `folder`.
    pub(crate) fn start_in(folder: TempDir, command: Command, arguments: &[&str]) -> Result<Gateway> {
        Gateway::start_on(ANY_PORT, folder, command, arguments)
    }

    pub(crate) fn start_on(
        listen: &str,
        folder: TempDir,
        mut command: Command,
        arguments: &[&str],
    ) -> Result<Gateway> {
        command.arg("serve").arg("--config").arg(folder.path().join(CONFIG)).args(arguments);
        isolate(&mut command).env("TOOLYARD_MASTER_KEY", MASTER_KEY);
        Gateway::launch_on(command, folder, listen)
    }

    /// `command` is a whole `toolyard serve` line, but for the address and the data folder, which goes in `folder`.
    pub(crate) fn launch(command: Command, folder: TempDir) -> Result<Gateway> {
        Gateway::launch_on(command, folder, ANY_PORT)
    }

    fn launch_on(mut command: Command, folder: TempDir, listen: &str) -> Result<Gateway> {
        let data = folder.path().join("data");
        let mut process = Process::start(command.args(["--listen", listen, "--data-dir"]).arg(&data))?;
        let address = process.wait_for("it listened", || {
            let announcement: Value =
                serde_json::from_slice(&std::fs::read(data.join("gateway.json")).ok()?).ok()?;
            announcement["url"].as_str()?.strip_prefix("http://")?.parse().ok()
        })?;
        Ok(Gateway { process, address, data, folder })
    }

    /// Stops the gateway, and keeps its folder for another start.
    pub(crate) fn stop(self) -> Result<TempDir> {
        self.process.terminate();
        self.process.finish().map(|_| self.folder)
    }

    /// As `stop`, with SIGKILL.
    pub(crate) fn kill(self) -> TempDir {
        self.process.signal(rustix::process::Signal::KILL);
        drop(self.process);
        // The next start must not be taken for ready on the word of this one.
        let _ = std::fs::remove_file(self.data.join("gateway.json"));
        self.folder
    }

    pub(crate) fn url(&self, path: &str) -> String {
        format!("http://{}{path}", self.address)
    }

    /// Adds the gateway's log to a failure.
    pub(crate) fn explain<T>(&self, outcome: Result<T>) -> Result<T> {
        outcome.map_err(|error| anyhow::anyhow!("{error:#}\ntoolyard's log:\n{}", self.process.tail()))
    }
}

pub(crate) fn write_config(folder: &Path, config: &Value) -> Result<PathBuf> {
    let path = folder.join(CONFIG);
    std::fs::write(&path, config.to_string()).context("cannot write the gateway's config")?;
    Ok(path)
}

/// Keeps a toolyard that this command starts away from the developer's own settings and from OSV.
pub(crate) fn isolate(command: &mut Command) -> &mut Command {
    for (name, _) in std::env::vars_os() {
        let Some(name) = name.to_str() else { continue };
        if name == "DATABASE_URL"
            || name.starts_with("LITELLM_")
            || (name.starts_with("TOOLYARD_") && name != "TOOLYARD_LOG")
        {
            command.env_remove(name);
        }
    }
    command.env("TOOLYARD_OSV_ENABLED", "false")
}
