//! `toolyard backup`. A backup is a data folder, so restoring it is starting on it.

use std::fs::{self, File, Permissions};
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use std::process::ExitCode;

use anyhow::{Context, bail, ensure};
use serde_json::json;
use toolyard_store::{Location, Store};

use crate::data_folder::{CLIENT_KEY, MASTER_KEY};
use crate::{boot, output};

#[derive(clap::Args)]
#[group(skip)]
pub(crate) struct Options {
    /// The folder to make
    #[arg(value_name = "FOLDER")]
    target: PathBuf,
    #[command(flatten)]
    boot: boot::Options,
    /// Print the outcome as JSON
    #[arg(long)]
    json: bool,
}

pub(crate) async fn run(options: Options) -> anyhow::Result<ExitCode> {
    let (settings, folder) = (options.boot.config.sources().load()?.settings, options.boot.folder.find()?);
    let Location::Sqlite(database) = options.boot.location(&settings, &folder) else {
        bail!(
            "this gateway keeps its data in PostgreSQL; back that up with pg_dump, as docs/operations.md shows"
        );
    };
    ensure!(
        database.is_file(),
        "there is no database in {}; give the --data-dir that the gateway has",
        folder.path().display()
    );
    let target = std::path::absolute(&options.target)?;
    ensure!(target.symlink_metadata().is_err(), "{} exists already; name a new folder", target.display());
    let keys: Vec<_> =
        [MASTER_KEY, CLIENT_KEY].into_iter().filter(|name| folder.path().join(name).exists()).collect();
    let bytes = copy(&database, &keys, &target)
        .await
        .with_context(|| format!("cannot write the backup {}", target.display()))?;

    let shown = target.display().to_string();
    if options.json {
        output::json(&json!({"folder": shown, "database_bytes": bytes, "keys": keys}))?;
    } else {
        let secret = match keys.contains(&MASTER_KEY) {
            true => "It holds the generated master key, so guard it as you do the data folder.",
            false => {
                "It is of no use without the gateway's secret key or master key, which it does not hold."
            }
        };
        output::text(&format!(
            "Backed up {:.1} MB to {shown}\n{secret}\nTo restore it, start toolyard with a copy of it as --data-dir.",
            bytes as f64 / 1e6
        ))?;
    }
    Ok(ExitCode::SUCCESS)
}

/// Gives the size of the database's copy. The folder gets its name only once it is whole.
async fn copy(database: &Path, keys: &[&str], target: &Path) -> anyhow::Result<u64> {
    let (parent, name) = target.parent().zip(database.file_name()).context("it is no folder's name")?;
    fs::create_dir_all(parent)?;
    let mut draft = tempfile::Builder::new();
    let draft =
        draft.prefix(".toolyard-backup-").permissions(Permissions::from_mode(0o700)).tempdir_in(parent)?;
    Store::back_up(database, &draft.path().join(name)).await?;
    for key in keys {
        fs::copy(database.with_file_name(key), draft.path().join(key))?;
        File::open(draft.path().join(key))?.sync_all()?;
    }
    File::open(draft.path())?.sync_all()?;
    fs::rename(draft.path(), target)?;
    let _ = draft.keep();
    File::open(parent)?.sync_all()?;
    Ok(target.join(name).metadata()?.len())
}
