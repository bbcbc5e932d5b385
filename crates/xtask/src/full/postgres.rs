//! Runs the workspace's `#[ignore]`d tests beside a throwaway PostgreSQL cluster.

use std::io::{BufRead, BufReader};
use std::path::Path;
use std::process::Stdio;

use anyhow::{Context, Result, ensure};

use super::Suite;
use crate::cargo;
use crate::postgres::Postgres;

pub(super) fn run(suite: &mut Suite) -> Result<()> {
    let (programs, redis) = (suite.parts.postgres()?, suite.parts.redis()?);
    suite.case("postgres: the ignored tests", || run_ignored_tests(&Postgres::start(&programs)?.url, &redis));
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
