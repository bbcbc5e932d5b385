//! Runs the workspace's `#[ignore]`d tests beside a throwaway PostgreSQL cluster.

use std::io::{BufRead, BufReader};
use std::os::unix::process::CommandExt;
use std::path::Path;
use std::process::{Command, Stdio};

use anyhow::{Context, Result, ensure};
use tempfile::TempDir;

use super::Suite;
use crate::cargo;
use crate::process::{self, Process, free_address};

/// The user and group `nobody`. PostgreSQL refuses to run as root.
const NOBODY: u32 = 65534;

pub(super) fn run(suite: &mut Suite) -> Result<()> {
    let (programs, redis) = (suite.parts.postgres()?, suite.parts.redis()?);
    suite.case("postgres: the ignored tests", || run_ignored_tests(&Cluster::start(&programs)?.url, &redis));
    Ok(())
}

fn run_ignored_tests(url: &str, redis: &Path) -> Result<()> {
    // `--tests` leaves out doc examples, where `ignore` means "does not compile".
    let mut cargo = cargo::command()
        .args(["test", "--workspace", "--tests", "--no-fail-fast", "--", "--ignored"])
        .env("TOOLYARD_TEST_POSTGRES_URL", url)
        .env("TOOLYARD_TEST_REDIS_SERVER", redis)
        .stdout(Stdio::piped())
        .spawn()?;
    let mut any_passed = false;
    for line in BufReader::new(cargo.stdout.take().context("cargo has no output")?).split(b'\n') {
        let line = String::from_utf8_lossy(&line?).into_owned();
        any_passed |= line.starts_with("test result: ok.") && !line.contains(" 0 passed");
        println!("{line}");
    }
    ensure!(cargo.wait()?.success(), "`cargo test --workspace -- --ignored` failed");
    ensure!(any_passed, "`cargo test --workspace -- --ignored` ran no test");
    Ok(())
}

struct Cluster {
    /// A superuser's URL, from which tests create their own databases.
    url: String,
    _server: Process,
    _folder: TempDir,
}

impl Cluster {
    fn start(programs: &Path) -> Result<Cluster> {
        let folder = TempDir::new()?;
        let is_root = rustix::process::geteuid().is_root();
        if is_root {
            std::os::unix::fs::chown(folder.path(), Some(NOBODY), Some(NOBODY))?;
        }
        let command = |name: &str| {
            let mut command = Command::new(programs.join(name));
            command.current_dir(folder.path()).env("PGDATA", folder.path().join("data"));
            if is_root {
                command.uid(NOBODY).gid(NOBODY);
            }
            command
        };
        process::run(command("initdb").args([
            "--username=postgres",
            "--auth=trust",
            "--encoding=UTF8",
            "--no-locale",
            "--no-sync",
        ]))?;

        let port = free_address()?.port().to_string();
        let settings = [
            "--listen_addresses=127.0.0.1",
            "--unix_socket_directories=",
            "--fsync=off",
            "--max_connections=300",
        ];
        let mut server = Process::start(command("postgres").args(["-p", &port]).args(settings))?;
        let url = format!("postgres://postgres@127.0.0.1:{port}/postgres");
        server.wait_for("it took connections", || {
            process::run(command("pg_isready").args(["--dbname", &url])).ok()
        })?;
        Ok(Cluster { url, _server: server, _folder: folder })
    }
}
