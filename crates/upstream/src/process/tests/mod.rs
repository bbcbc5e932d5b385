//! Real processes, watched through `/proc`.

mod logs;
mod malware;
mod starting;
mod stopping;
mod wall;

use std::fs;
use std::path::Path;
use std::process::{Command, Stdio};

use tempfile::TempDir;
use tokio::io::{AsyncBufReadExt, AsyncReadExt, BufReader};

use super::*;
use crate::config::{ServerConfig, Transport};
use crate::host::HostOptions;
use crate::net::tests::eventually;

const RERUN: &str = "TOOLYARD_TEST_RERUN";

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

/// The arguments with which the test binary runs only the calling test.
fn own_test() -> [String; 3] {
    [std::thread::current().name().unwrap().into(), "--exact".into(), "--nocapture".into()]
}

/// A command that runs the calling test in a process of its own, or `None` in that process.
fn rerun() -> Option<Command> {
    let mut command = Command::new(std::env::current_exe().unwrap());
    command.args(own_test()).env(RERUN, "1").stdout(Stdio::piped());
    std::env::var_os(RERUN).is_none().then_some(command)
}

#[track_caller]
fn assert_passes(command: &mut Command) {
    let output = command.output().unwrap();
    assert!(String::from_utf8_lossy(&output.stdout).contains("1 passed"), "{output:?}");
}
