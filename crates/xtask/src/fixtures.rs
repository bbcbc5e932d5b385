//! `cargo xtask fixtures`: stores this version's data folder and PostgreSQL dump, for later versions to open.

use std::env;

use anyhow::{Result, ensure};

use crate::cargo;
use crate::parts::Parts;
use crate::postgres::Postgres;

pub(crate) fn run() -> Result<()> {
    let programs = Parts::open()?.postgres()?;
    let postgres = Postgres::start(&programs)?;
    // `pg_dump` must be as new as the server.
    let path = env::var_os("PATH").unwrap_or_default();
    let path = env::join_paths([programs].into_iter().chain(env::split_paths(&path)))?;
    let status = cargo::command()
        .args(["test", "--workspace", "--test", "it", "--", "--include-ignored", "upgrades::"])
        .env("TOOLYARD_TEST_MAKE_FIXTURES", "1")
        .env("TOOLYARD_TEST_POSTGRES_URL", &postgres.url)
        .env("PATH", path)
        .status()?;
    ensure!(status.success(), "the fixtures could not be made, or are not whole");
    Ok(())
}
