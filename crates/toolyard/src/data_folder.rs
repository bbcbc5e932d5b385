//! The folder that holds the database, the journal, generated keys and the address of the running gateway.

use std::fs::{self, DirBuilder};
use std::io::{ErrorKind, Write};
use std::os::unix::fs::DirBuilderExt;
use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::Context;
use rustix::io::Errno;
use rustix::process::{Pid, test_kill_process};
use serde::{Deserialize, Serialize};
use tempfile::NamedTempFile;
use toolyard_store::Location;
use toolyard_wire::Secret;

pub(crate) const MASTER_KEY: &str = "master.key";
pub(crate) const CLIENT_KEY: &str = "client.key";
const ADDRESS: &str = "gateway.json";

#[derive(clap::Args)]
pub(crate) struct DataFolderOption {
    /// Where the database, journal and logs are kept [default: the platform's data folder]
    #[arg(long, value_name = "DIR", env = "TOOLYARD_DATA_DIR")]
    data_dir: Option<PathBuf>,
}

pub(crate) struct DataFolder(PathBuf);

/// Where the gateway on this folder listens.
#[derive(Serialize, Deserialize)]
pub(crate) struct Address {
    pub(crate) url: String,
    pid: u32,
}

impl DataFolderOption {
    pub(crate) fn find(&self) -> anyhow::Result<DataFolder> {
        let variable = |name| std::env::var_os(name).map(PathBuf::from).filter(|path| path.is_absolute());
        let under_home =
            if cfg!(target_os = "macos") { "Library/Application Support" } else { ".local/share" };
        let platform = || variable("XDG_DATA_HOME").or_else(|| Some(std::env::home_dir()?.join(under_home)));
        let path = self.data_dir.clone().or_else(|| Some(platform()?.join("toolyard")));
        let path = path.context("this user has no home folder to keep data in; give --data-dir")?;
        Ok(DataFolder(std::path::absolute(path)?))
    }
}

impl DataFolder {
    pub(crate) fn create(&self) -> anyhow::Result<()> {
        let made = DirBuilder::new().recursive(true).mode(0o700).create(&self.0);
        made.with_context(|| {
            format!("cannot make the data folder {}; give another with --data-dir", self.0.display())
        })
    }

    pub(crate) fn path(&self) -> &Path {
        &self.0
    }

    pub(crate) fn database(&self) -> Location {
        Location::Sqlite(self.0.join("toolyard.db"))
    }

    pub(crate) fn key(&self, name: &str) -> anyhow::Result<Option<Secret>> {
        let path = self.0.join(name);
        match fs::read_to_string(&path) {
            Ok(key) if key.trim().is_empty() => {
                anyhow::bail!("{} is empty; restore it, or remove it", path.display())
            }
            Ok(key) => Ok(Some(key.trim().into())),
            Err(cause) if cause.kind() == ErrorKind::NotFound => Ok(None),
            Err(cause) => Err(cause).with_context(|| format!("cannot read {}", path.display())),
        }
    }

    /// The key in this file, and whether it was made just now. Of processes that start together, one makes it.
    pub(crate) fn key_or_new(&self, name: &str) -> anyhow::Result<(Secret, bool)> {
        if let Some(key) = self.key(name)? {
            return Ok((key, false));
        }
        let key = toolyard_auth::mint_key();
        match self.draft(&format!("{}\n", key.expose()))?.persist_noclobber(self.0.join(name)) {
            Ok(_) => Ok((key, true)),
            Err(cause) => {
                Ok((self.key(name)?.with_context(|| format!("cannot write {name}: {cause}"))?, false))
            }
        }
    }

    /// Tells this instance from others on the same database, across restarts.
    pub(crate) fn instance(&self) -> anyhow::Result<String> {
        Ok(self.key_or_new("instance.id")?.0.expose().trim_start_matches("sk-").to_owned())
    }

    /// A killed gateway leaves its address behind, and whoever has that port now must not be sent a key.
    pub(crate) fn address(&self) -> Option<Address> {
        let address: Address = serde_json::from_slice(&fs::read(self.0.join(ADDRESS)).ok()?).ok()?;
        let pid = Pid::from_raw(address.pid.try_into().ok()?)?;
        (test_kill_process(pid) != Err(Errno::SRCH)).then_some(address)
    }

    pub(crate) fn announce(&self, url: &str) -> anyhow::Result<()> {
        let address = serde_json::to_string(&Address { url: url.to_owned(), pid: std::process::id() })?;
        self.draft(&address)?.persist(self.0.join(ADDRESS))?;
        Ok(())
    }

    /// Announces this process again whenever another one on the folder has taken the address with it.
    pub(crate) async fn stay_announced(&self, url: &str) -> std::convert::Infallible {
        loop {
            tokio::time::sleep(Duration::from_secs(2)).await;
            if self.address().is_none() {
                let _ = self.announce(url);
            }
        }
    }

    /// Leaves the address alone if another process on this folder has announced itself since.
    pub(crate) fn withdraw(&self) {
        if self.address().is_some_and(|address| address.pid == std::process::id()) {
            let _ = fs::remove_file(self.0.join(ADDRESS));
        }
    }

    /// A file that only its owner can read, whole on disk before it gets its name.
    fn draft(&self, text: &str) -> anyhow::Result<NamedTempFile> {
        let write = || {
            let mut file = NamedTempFile::new_in(&self.0)?;
            file.write_all(text.as_bytes())?;
            file.as_file().sync_all().map(|()| file)
        };
        write().with_context(|| {
            format!("cannot write in the data folder {}; give another with --data-dir", self.0.display())
        })
    }
}
