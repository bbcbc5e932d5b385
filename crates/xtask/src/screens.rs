//! `cargo xtask screens`: a picture of every page of the console, empty and full, and how long each takes.

use std::path::{PathBuf, absolute};

use anyhow::{Result, ensure};

use crate::cargo;
use crate::parts::{self, Parts};
use crate::postgres::Postgres;

#[derive(clap::Args)]
pub(crate) struct Options {
    /// Where the pictures go
    #[arg(long, value_name = "DIR", default_value = "target/screens")]
    out: PathBuf,
    /// Use this toolyard instead of building a release
    #[arg(long, value_name = "PATH")]
    binary: Option<PathBuf>,
    /// Keep the records in a throwaway PostgreSQL cluster instead of SQLite
    #[arg(long)]
    postgres: bool,
}

pub(crate) fn run(options: Options) -> Result<()> {
    let parts = Parts::open()?;
    let binary = match options.binary {
        Some(binary) => absolute(binary)?,
        None => cargo::build(&["build", "--release", "--package", "toolyard"], "toolyard")?,
    };
    let node = parts.node()?;
    let mut tour = node.command("node");
    tour.env("CHROMIUM", parts::chromium()?).arg("console_tour.ts").arg(binary).arg(absolute(options.out)?);
    let programs = options.postgres.then(|| parts.postgres()).transpose()?;
    let postgres = programs.as_deref().map(Postgres::start).transpose()?;
    let path = std::env::join_paths(std::env::split_paths(&node.path).chain(programs))?;
    tour.env("PATH", path).args(postgres.as_ref().map(|postgres| &postgres.url));
    ensure!(tour.status()?.success(), "the tour of the console failed");
    Ok(())
}
