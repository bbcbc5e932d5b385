//! `toolyard rotate-secret`. The secret is never an argument, which other users and the shell's history would see.

use std::io::IsTerminal;
use std::process::ExitCode;

use anyhow::{Context, ensure};
use toolyard_store::Store;
use toolyard_wire::Secret;

use crate::{boot, output};

const SHORTEST: usize = 16;

#[derive(clap::Args)]
#[group(skip)]
pub(crate) struct Options {
    #[command(flatten)]
    gateway: boot::Options,
    /// Print JSON
    #[arg(long)]
    json: bool,
}

pub(crate) async fn run(Options { gateway: options, json }: Options) -> anyhow::Result<ExitCode> {
    let secret = new_secret()?;
    let (settings, folder) = (options.config.sources().load()?.settings, options.folder.find()?);
    let location = options.location(&settings, &folder);
    ensure!(
        Store::exists(&location).await?,
        "there is no toolyard database there; give the --config, --data-dir or --database-url that the gateway has"
    );
    boot::open_store(location, &settings, &folder).await?.rotate(&secret).await?;
    if json {
        return output::json(&serde_json::json!({"rotated": true})).map(|()| ExitCode::SUCCESS);
    }
    output::text(
        "The database is now encrypted under the new secret. Running gateways carry on.\n\
         Set TOOLYARD_SECRET_KEY to it before the next start.",
    )?;
    Ok(ExitCode::SUCCESS)
}

fn new_secret() -> anyhow::Result<Secret> {
    let text = match std::env::var("TOOLYARD_NEW_SECRET_KEY").ok().filter(|secret| !secret.is_empty()) {
        Some(secret) => secret,
        None if std::io::stdin().is_terminal() => String::new(),
        None => std::io::read_to_string(std::io::stdin()).context("cannot read the new secret")?,
    };
    let secret = text.trim();
    ensure!(
        secret.len() >= SHORTEST && !secret.contains(char::is_control),
        "the new secret must be one line of at least {SHORTEST} characters; set TOOLYARD_NEW_SECRET_KEY, or pipe it in"
    );
    Ok(secret.into())
}
