//! The handle on a database, and how async callers reach its blocking connections.

use std::path::PathBuf;
use std::sync::{Arc, Once};
use std::time::Duration;

use tokio::sync::{Semaphore, watch};
use toolyard_wire::Secret;

use crate::db::{Database, postgres, sqlite};
use crate::error::{Error, Result};
use crate::keys::Keys;
use crate::{documents, litellm, records, runs, schema, time};

const CONNECTIONS_PER_LANE: usize = 4;
const QUEUE_WAIT: Duration = Duration::from_secs(20);

#[derive(Clone, Debug)]
pub enum Location {
    /// The database file. It and its folder are created if need be.
    Sqlite(PathBuf),
    /// A `postgresql://` URL.
    Postgres(Secret),
    /// Gone when the last clone of the store is dropped.
    Memory,
}

/// Documents, their change log, and the audit records, in SQLite or PostgreSQL. Clones share everything.
#[derive(Clone)]
pub struct Store(pub(crate) Arc<Shared>);

pub(crate) struct Shared {
    pub(crate) database: Database,
    pub(crate) keys: Keys,
    pub(crate) changed: watch::Sender<()>,
    pub(crate) listening: Once,
    lanes: [Arc<Semaphore>; 3],
}

/// Each has connections of its own, so that neither slow searches nor queued writes hold up a revocation.
#[derive(Clone, Copy)]
pub(crate) enum Lane {
    Read,
    Write,
    Search,
}

impl Store {
    /// Connects, migrates, and unwraps the data key with `secret` (or makes one, the first time).
    pub async fn open(location: Location, secret: &Secret) -> Result<Store> {
        let secret = secret.clone();
        blocking(move || {
            let database = match &location {
                Location::Sqlite(path) => Database::Sqlite(sqlite::Pool::open(path)?),
                Location::Memory => Database::Sqlite(sqlite::Pool::in_memory()?),
                Location::Postgres(url) => Database::Postgres(postgres::Pool::new(url)?),
            };
            let keys = database.write(|sql| {
                schema::migrate(sql)?;
                Keys::load_or_create(sql, &secret)
            })?;
            litellm::publish_views(&database)?;
            let lanes = std::array::from_fn(|_| Arc::new(Semaphore::new(CONNECTIONS_PER_LANE)));
            let (changed, listening) = (watch::Sender::new(()), Once::new());
            Ok(Store(Arc::new(Shared { database, keys, changed, listening, lanes })))
        })
        .await
    }

    /// Whether a store has been made there. Unlike [`Store::open`], it writes nothing.
    pub async fn exists(location: &Location) -> Result<bool> {
        let url = match location {
            Location::Sqlite(path) => return path.try_exists().map_err(|cause| Error::file(path, cause)),
            Location::Memory => return Ok(false),
            Location::Postgres(url) => url.clone(),
        };
        let query =
            "SELECT count(*) FROM pg_tables WHERE schemaname = 'toolyard' AND tablename = 'migrations'";
        blocking(move || {
            Ok(Database::Postgres(postgres::Pool::new(&url)?).read(|sql| sql.number(query, &[]))? > 0)
        })
        .await
    }

    /// A key for sealing session ids and request state. Every process on this database gets the same one,
    /// across restarts and rotations.
    pub fn sealing_key(&self) -> [u8; 32] {
        self.0.keys.derive("sealing")
    }

    /// Wraps the data key under a new secret. Running processes carry on; the next start needs the new one.
    pub async fn rotate(&self, secret: &Secret) -> Result<()> {
        let secret = secret.clone();
        self.run(Lane::Write, move |store| store.database.write(|sql| store.keys.wrap(sql, &secret))).await
    }

    /// Asks the database whether it is there.
    pub async fn healthy(&self) -> Result<()> {
        self.run(Lane::Read, |store| store.database.read(documents::position).map(drop)).await
    }

    /// Removes expired documents, old entries of the change log, what is left of deleted tenants, and
    /// records older than `retention`. An open [`Journal`](crate::Journal) does this every minute.
    pub async fn tidy(&self, retention: Option<Duration>) -> Result<()> {
        self.run(Lane::Search, move |store| store.tidy(retention, &|| true)).await
    }

    /// `work` runs to its end even if the caller stops waiting.
    pub(crate) async fn run<T: Send + 'static>(
        &self,
        lane: Lane,
        work: impl FnOnce(&Shared) -> Result<T> + Send + 'static,
    ) -> Result<T> {
        let turn = self.0.lanes[lane as usize].clone().acquire_owned();
        let Ok(Ok(permit)) = tokio::time::timeout(QUEUE_WAIT, turn).await else {
            return Err(Error::unavailable("too many requests are waiting for it"));
        };
        let shared = self.0.clone();
        blocking(move || {
            let _permit = permit;
            work(&shared)
        })
        .await
    }
}

impl Shared {
    /// Asks `carry_on` between the short transactions that remove records.
    pub(crate) fn tidy(&self, retention: Option<Duration>, carry_on: &dyn Fn() -> bool) -> Result<()> {
        documents::tidy(&self.database)?;
        runs::tidy(&self.database, carry_on)?;
        let cutoff = retention.map(time::ago);
        records::tally::tidy(&self.database, cutoff, carry_on)?;
        records::purge_erased(&self.database, carry_on)?;
        cutoff.map_or(Ok(()), |cutoff| records::prune(&self.database, cutoff, carry_on))
    }
}

pub(crate) async fn blocking<T: Send + 'static>(
    work: impl FnOnce() -> Result<T> + Send + 'static,
) -> Result<T> {
    tokio::task::spawn_blocking(work).await.unwrap_or_else(|cause| Err(Error::internal(cause.to_string())))
}
