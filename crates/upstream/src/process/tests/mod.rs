//! Real processes, watched through `/proc`.

mod logs;
mod malware;
mod starting;
mod stopping;
mod wall;

use std::fs;
use std::path::Path;
use std::process::Command;

use tempfile::TempDir;
use tokio::io::{AsyncBufReadExt, AsyncReadExt, BufReader};

use super::*;
use crate::config::{ServerConfig, Transport};
use crate::host::HostOptions;
use crate::testing::{RERUN, assert_passes, eventually, own_test, rerun};

fn shell(script: &str) -> StdioConfig {
    StdioConfig::new("sh", ["-c", script])
}

async fn start(stdio: &StdioConfig, host: &Host) -> Result<Spawned, SpawnError> {
    let redactor = Redactor::new(&ServerConfig::new(Transport::Stdio(stdio.clone())));
    spawn(stdio, host, &host.log("server"), &Arc::new(redactor)).await
}

/// Runs a child to its end, and returns what it printed.
async fn run(stdio: &StdioConfig, host: &Host) -> String {
    let Spawned { stdin, mut stdout, child } = start(stdio, host).await.unwrap();
    drop(stdin);
    let mut output = String::new();
    stdout.read_to_string(&mut output).await.unwrap();
    child.stop().await;
    output
}

async fn refusal(stdio: &StdioConfig, host: &Host) -> String {
    let error = start(stdio, host).await.unwrap_err();
    assert_eq!((error.kind, host.processes()), (SpawnErrorKind::Permanent, 0), "{error}");
    error.message
}

/// Written by another process: a fork of ours could hold it open for writing, which makes `exec` fail.
fn install(file: &Path, text: &str) {
    fs::create_dir_all(file.parent().unwrap()).unwrap();
    let script = r#"printf %s "$1" >"$0" && chmod +x "$0""#;
    assert!(Command::new("sh").args(["-c", script]).arg(file).arg(text).status().unwrap().success());
}
