//! `toolyard import litellm`.

use std::process::ExitCode;

use anyhow::{Context, ensure};
use serde_json::json;
use toolyard_admin::litellm::{Import, Report, Source};
use toolyard_store::{Location, Store};
use toolyard_wire::Secret;

use crate::boot::{self, ConfigOption};
use crate::data_folder::DataFolderOption;
use crate::output::{self, one_line};
use crate::progress;

/// For people, of the things that one sentence is said about.
const MOST_NAMED: usize = 10;

#[derive(clap::Subcommand)]
pub(crate) enum Command {
    /// From LiteLLM's PostgreSQL database, which is only read. Set LITELLM_SALT_KEY and LITELLM_MASTER_KEY as
    /// LiteLLM has them
    Litellm(Options),
}

#[derive(clap::Args)]
#[group(skip)]
pub(crate) struct Options {
    /// LiteLLM's database [default: the config file's, or DATABASE_URL]
    #[arg(long, value_name = "URL")]
    database_url: Option<String>,
    /// Another PostgreSQL URL, or `sqlite` for the data folder [default: the schema toolyard of the same database]
    #[arg(long, value_name = "TARGET")]
    into: Option<String>,
    /// Report what would be imported, and write nothing
    #[arg(long)]
    dry_run: bool,
    /// Import despite the obstacles that the report lists
    #[arg(long)]
    force: bool,
    /// Print JSON
    #[arg(long)]
    json: bool,
    #[command(flatten)]
    config: ConfigOption,
    #[command(flatten)]
    folder: DataFolderOption,
}

pub(crate) async fn run(Command::Litellm(options): Command) -> anyhow::Result<ExitCode> {
    let (config, folder) = (options.config.sources().load()?, options.folder.find()?);
    let settings = &config.settings;
    let variable = |name| std::env::var(name).ok().filter(|value| !value.is_empty()).map(Secret::from);
    let url =
        options.database_url.map(Secret::from).or(settings.database_url.clone()).or(variable("DATABASE_URL"));
    let url = url.context("name LiteLLM's database with --database-url, or give its file with --config")?;
    let target = options.into.map_or(url.clone(), Secret::from);
    let is_in_place = target == url;
    let location = if target.expose() == "sqlite" { folder.database() } else { Location::Postgres(target) };

    let secrets = [variable("LITELLM_SALT_KEY"), variable("LITELLM_MASTER_KEY")];
    let secrets =
        secrets.into_iter().chain([settings.secret_key.clone(), settings.master_key.clone()]).flatten();
    let source =
        progress::during("Reading LiteLLM's tables", Source::read(&url, &secrets.collect::<Vec<_>>()))
            .await?;
    // A store is only made once there is something to write in it.
    let mut store = None;
    if Store::exists(&location).await? {
        store = Some(boot::open_store(location.clone(), settings, &folder).await?);
    }
    let import = Import::plan(&source, &config, store.as_ref()).await?;
    let report = import.report().clone();
    let is_clear = report.obstacles.is_empty() || options.force;
    let writes = is_clear && !options.dry_run;
    if writes {
        let store = match store {
            Some(store) => store,
            None => boot::open_store(location, settings, &folder).await?,
        };
        progress::during("Writing", import.write(&store)).await?;
        if is_in_place {
            store.mark_litellm_imported().await?;
        }
    }

    if options.json {
        let mut report = json!(report);
        report["written"] = writes.into();
        output::json(&report)?;
    } else {
        print(&report)?;
        if is_clear {
            output::text(match (writes, is_in_place) {
                (false, _) => "\nThis was a dry run: nothing was written.",
                (true, true) => "\nImported. Start toolyard on this database, with the same secrets.",
                (true, false) => "\nImported. Start toolyard on the target, with the same secrets.",
            })?;
        }
    }
    ensure!(is_clear, "nothing was imported; remove the obstacles, or accept them with --force");
    Ok(ExitCode::SUCCESS)
}

fn print(report: &Report) -> anyhow::Result<()> {
    let rows = report.counts.iter().map(|(kind, count)| {
        let numbers = [count.added, count.updated, count.removed, count.unchanged, count.left_out];
        let [added, updated, removed, unchanged, left_out] = numbers.map(|number| number.to_string());
        [kind.replace('_', " "), added, updated, removed, unchanged, left_out]
    });
    output::table(["KIND", "ADDED", "UPDATED", "REMOVED", "UNCHANGED", "LEFT OUT"], rows)?;
    for (heading, findings) in [("Not carried as it was", &report.findings), ("Obstacles", &report.obstacles)]
    {
        let mut by_message = std::collections::BTreeMap::<_, Vec<_>>::new();
        for finding in findings {
            by_message.entry((finding.kind, &finding.message)).or_default().push(finding.name.as_str());
        }
        if !by_message.is_empty() {
            output::text(&format!("\n{heading}:"))?;
        }
        for ((kind, message), names) in by_message {
            let (named, rest) = names.split_at(names.len().min(MOST_NAMED));
            let more = if rest.is_empty() {
                String::new()
            } else {
                format!(" and {} more (see --json)", rest.len())
            };
            output::text(&one_line(&format!(
                "  {} {}{more}: {message}",
                kind.replace('_', " "),
                named.join(", ")
            )))?;
        }
    }
    Ok(())
}
