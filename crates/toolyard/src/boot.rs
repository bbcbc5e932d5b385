//! Puts a gateway together from its files, data folder and database.

use std::path::PathBuf;
use std::sync::Arc;

use anyhow::{Context, ensure};
use rustix::process::{Resource, getrlimit, setrlimit};
use toolyard_admin::{Admin, Sources};
use toolyard_config::{Config, Settings, WhenFull};
use toolyard_gateway::{Foundation, Gateway, SharedLimits, TraceSettings, Tracer};
use toolyard_policy::KeyHash;
use toolyard_store::{ErrorKind, Journal, JournalOptions, LiteLlmDatabase, Location, Store};
use toolyard_wire::Secret;

use crate::data_folder::{CLIENT_KEY, DataFolder, DataFolderOption, MASTER_KEY};

const DEFAULT_CONFIG: &str = "toolyard.yaml";

#[derive(clap::Args)]
pub(crate) struct ConfigOption {
    /// A config file in any dialect, or a Hermes home; may be repeated [default: ./toolyard.yaml, if there]
    #[arg(long, short, value_name = "FILE", env = "TOOLYARD_CONFIG")]
    pub(crate) config: Vec<PathBuf>,
}

#[derive(clap::Args)]
#[group(skip)]
pub(crate) struct Options {
    #[command(flatten)]
    pub(crate) config: ConfigOption,
    #[command(flatten)]
    pub(crate) folder: DataFolderOption,
    /// A PostgreSQL URL [default: SQLite in the data folder]
    #[arg(long, value_name = "URL", env = "TOOLYARD_DATABASE_URL", hide_env_values = true)]
    database_url: Option<String>,
    /// A Redis or Valkey URL, where replicas count their limits together [default: each enforces its share]
    #[arg(long, value_name = "URL", env = "TOOLYARD_REDIS_URL", hide_env_values = true)]
    redis_url: Option<String>,
}

pub(crate) struct Booted {
    pub(crate) admin: Arc<Admin>,
    pub(crate) folder: DataFolder,
    /// Set on the start that made it.
    pub(crate) new_master_key: Option<Secret>,
}

impl ConfigOption {
    pub(crate) fn sources(&self) -> Sources {
        let default =
            Some(PathBuf::from(DEFAULT_CONFIG)).filter(|path| self.config.is_empty() && path.exists());
        Sources::new(self.config.iter().cloned().chain(default).collect())
    }
}

pub(crate) async fn boot(options: &Options) -> anyhow::Result<Booted> {
    allow_many_connections();
    let mut sources = options.config.sources();
    let mut config = sources.load()?;
    for diagnostic in &config.diagnostics {
        if diagnostic.is_error() { tracing::error!("{diagnostic}") } else { tracing::warn!("{diagnostic}") }
    }
    let folder = options.folder.find()?;
    let location = options.location(&config.settings, &folder);
    refuse_litellms_own(&location).await?;
    folder.create()?;
    let (master_key, is_new) = match &config.settings.master_key {
        Some(given) => (given.clone(), false),
        None => folder.key_or_new(MASTER_KEY)?,
    };
    let is_client_new = is_new && folder.key_or_new(CLIENT_KEY)?.1;
    let store = open_store(location, &config.settings, &folder).await.inspect_err(|error| {
        // Keys that were made for a database which has its own would only mislead.
        let is_wrong = error
            .downcast_ref()
            .is_some_and(|error: &toolyard_store::Error| error.kind() == ErrorKind::WrongSecret);
        for (name, is_made) in [(MASTER_KEY, is_new), (CLIENT_KEY, is_client_new)] {
            if is_made && is_wrong {
                let _ = std::fs::remove_file(folder.path().join(name));
            }
        }
    })?;
    ensure!(store.unimported_litellm_tables().await?.is_empty(), UNIMPORTED);
    // Once the operator sets a master key, the keys that were made up for them no longer count.
    sources.client_key = config.settings.master_key.is_none().then(|| folder.path().join(CLIENT_KEY));
    sources.add_client_key(&mut config);

    let shared_limits = options.shared_limits(&config.settings, &store).await?;
    let journal =
        Journal::open(&folder.path().join("journal"), store.clone(), journal_options(&config.settings))
            .await?;
    let mut foundation = Foundation::new(config.settings.clone(), store);
    foundation.master_key = Some(KeyHash::of(master_key.expose()));
    foundation.journal = Some(journal);
    foundation.shared_limits = shared_limits;
    foundation.tracer = tracer();
    foundation.folder = Some(folder.path().to_owned());
    let admin = Admin::start(Gateway::new(foundation), sources, config).await?;
    Ok(Booted { admin, folder, new_master_key: is_new.then_some(master_key) })
}

/// A gateway that keeps no keys and no records. Its processes get their logs and homes in `folder`.
pub(crate) async fn boot_in_memory(config: &Config, folder: Option<PathBuf>) -> anyhow::Result<Arc<Gateway>> {
    let store = Store::open(Location::Memory, &toolyard_auth::mint_key()).await?;
    let mut foundation = Foundation::new(config.settings.clone(), store);
    foundation.folder = folder;
    Ok(Gateway::new(foundation))
}

impl Options {
    pub(crate) fn location(&self, settings: &Settings, folder: &DataFolder) -> Location {
        let url = self.database_url.as_deref().filter(|url| !url.is_empty()).map(Secret::from);
        url.or_else(|| settings.database_url.clone()).map_or_else(|| folder.database(), Location::Postgres)
    }

    async fn shared_limits(
        &self,
        settings: &Settings,
        store: &Store,
    ) -> anyhow::Result<Option<SharedLimits>> {
        let url = self.redis_url.as_deref().filter(|url| !url.is_empty()).map(Secret::from);
        let Some(url) = url.or_else(|| settings.redis_url.clone()) else { return Ok(None) };
        SharedLimits::open(&url, settings.limits.redis_wait, store)
            .await
            .map(Some)
            .map_err(anyhow::Error::msg)
    }
}

/// Opens the store under the operator's secret, or else the master key.
pub(crate) async fn open_store(
    location: Location,
    settings: &Settings,
    folder: &DataFolder,
) -> anyhow::Result<Store> {
    let generated = if settings.secret_key.is_none() { folder.key(MASTER_KEY)? } else { None };
    let secret = settings.secret_key.as_ref().or(settings.master_key.as_ref()).or(generated.as_ref()).context(
        "no secret is set to encrypt the database under; set TOOLYARD_SECRET_KEY or the master key, as for the gateway",
    )?;
    match Store::open(location.clone(), secret).await {
        // The database was made under a generated master key, and the operator has since chosen their own.
        Err(error) if error.kind() == ErrorKind::WrongSecret => Ok(Store::open(
            location,
            generated.as_ref().filter(|generated| *generated != secret).ok_or(error)?,
        )
        .await?),
        opened => Ok(opened?),
    }
}

const UNIMPORTED: &str = "this database holds LiteLLM's tables, whose keys and servers toolyard would not know; \
    run `toolyard import litellm` first, with the same --config or --database-url";

/// Making a store there would tie it to this start's secret, which need not be the importer's.
async fn refuse_litellms_own(location: &Location) -> anyhow::Result<()> {
    if let Location::Postgres(url) = location
        && !Store::exists(location).await?
    {
        ensure!(LiteLlmDatabase::connect(url).await?.tables().is_empty(), UNIMPORTED);
    }
    Ok(())
}

/// These variables are often set for a whole machine or cluster, so one that is not for us stops only the traces.
fn tracer() -> Option<Tracer> {
    let settings = TraceSettings::from_variables(&|name| std::env::var(name).ok()).transpose()?;
    settings.and_then(Tracer::start).inspect_err(|cause| tracing::error!("traces are off: {cause}")).ok()
}

fn journal_options(settings: &Settings) -> JournalOptions {
    JournalOptions {
        max_backlog_bytes: settings.audit.max_backlog_bytes,
        continue_when_full: settings.audit.when_full == WhenFull::Continue,
        retention: settings.audit.retention,
        ..JournalOptions::default()
    }
}

/// Each client and each child costs descriptors, and the usual soft limit is 1,024.
fn allow_many_connections() {
    const ENOUGH: u64 = 1 << 16;
    let mut limit = getrlimit(Resource::Nofile);
    if limit.current.is_some_and(|current| current < ENOUGH) {
        limit.current = Some(limit.maximum.unwrap_or(ENOUGH).min(ENOUGH));
        let _ = setrlimit(Resource::Nofile, limit);
    }
}
