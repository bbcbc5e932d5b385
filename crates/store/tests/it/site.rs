//! A fresh database and data folder for one test.

use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use serde_json::json;
use tempfile::TempDir;
use tokio_postgres::{Client, NoTls, SimpleQueryMessage};
use toolyard_store::{
    Batch, Document, ErrorKind, Filter, Journal, JournalOptions, Location, Paging, Payer, Store, StoredRecord,
};
use toolyard_wire::Json;
use url::Url;

pub(crate) const SECRET: &str = "the first secret";

pub(crate) struct Site {
    folder: TempDir,
    postgres: Option<Url>,
}

impl Site {
    pub(crate) fn sqlite() -> Site {
        Site { folder: TempDir::new().unwrap(), postgres: None }
    }

    pub(crate) async fn postgres() -> Site {
        let name = format!("store_{}", uuid::Uuid::new_v4().simple());
        let create = format!("CREATE DATABASE {name} TEMPLATE template0 ENCODING 'UTF8'");
        connect(&admin_url()).await.batch_execute(&create).await.unwrap();
        let mut url = admin_url();
        url.set_path(&name);
        Site { folder: TempDir::new().unwrap(), postgres: Some(url) }
    }

    pub(crate) fn folder(&self) -> &Path {
        self.folder.path()
    }

    pub(crate) fn journals(&self) -> PathBuf {
        self.folder().join("journal")
    }

    pub(crate) fn url(&self) -> Url {
        self.postgres.clone().expect("a PostgreSQL site")
    }

    fn file(&self) -> PathBuf {
        self.folder().join("data/toolyard.db")
    }

    pub(crate) fn location(&self) -> Location {
        self.postgres
            .as_ref()
            .map_or(Location::Sqlite(self.file()), |url| Location::Postgres(url.as_str().into()))
    }

    /// Each store has connections of its own, as another process would.
    pub(crate) async fn store(&self) -> Store {
        Store::open(self.location(), &SECRET.into()).await.unwrap()
    }

    pub(crate) async fn journal(&self, store: &Store) -> Journal {
        self.journal_with(store, |_| {}).await
    }

    pub(crate) async fn journal_with(
        &self,
        store: &Store,
        adjust: impl FnOnce(&mut JournalOptions),
    ) -> Journal {
        let mut options = JournalOptions::default();
        adjust(&mut options);
        Journal::open(&self.journals(), store.clone(), options).await.unwrap()
    }

    /// Runs one statement behind the store's back, and gives the first column as text. Write `toolyard.`
    /// before the store's own tables.
    pub(crate) async fn sql(&self, statement: &str) -> Vec<String> {
        let Some(url) = &self.postgres else {
            let connection = rusqlite::Connection::open(self.file()).unwrap();
            connection.busy_timeout(Duration::from_secs(30)).unwrap();
            let mut statement = connection.prepare(&statement.replace("toolyard.", "")).unwrap();
            let rows = statement.query_map([], |row| row.get(0)).unwrap();
            return rows.map(Result::unwrap).collect();
        };
        let messages = connect(url).await.simple_query(statement).await.unwrap();
        let first = |message| match message {
            SimpleQueryMessage::Row(row) => Some(row.get(0).unwrap_or("NULL").to_owned()),
            _ => None,
        };
        messages.into_iter().filter_map(first).collect()
    }
}

impl Drop for Site {
    fn drop(&mut self) {
        let Some(url) = &self.postgres else { return };
        let remove = format!("DROP DATABASE {} WITH (FORCE)", &url.path()[1..]);
        let cleanup = std::thread::spawn(move || {
            let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build().unwrap();
            runtime.block_on(async { connect(&admin_url()).await.batch_execute(&remove).await })
        });
        drop(cleanup.join());
    }
}

fn admin_url() -> Url {
    let url = std::env::var("TOOLYARD_TEST_POSTGRES_URL");
    url.expect("set TOOLYARD_TEST_POSTGRES_URL to a URL that may create databases").parse().unwrap()
}

pub(crate) async fn connect(url: &Url) -> Client {
    let (client, connection) = tokio_postgres::connect(url.as_str(), NoTls).await.unwrap();
    tokio::spawn(connection);
    client
}

pub(crate) async fn eventually(what: &str, mut holds: impl AsyncFnMut() -> bool) {
    let deadline = Instant::now() + Duration::from_secs(30);
    while !holds().await {
        assert!(Instant::now() < deadline, "timed out waiting until {what}");
        tokio::time::sleep(Duration::from_millis(10)).await;
    }
}

pub(crate) fn server(tenant: &str, id: &str, name: &str) -> Document {
    let mut document = Document::new(tenant, "server", id, &json!({"server_name": name})).unwrap();
    document.names.push(name.to_owned());
    document
}

pub(crate) async fn refusal(store: &Store, batch: Batch) -> ErrorKind {
    store.write(batch).await.unwrap_err().kind()
}

pub(crate) fn json(text: &str) -> Json {
    Json::parse(text.to_owned()).unwrap()
}

/// All of a tenant's records, oldest first.
pub(crate) async fn records(store: &Store, tenant: &str) -> Vec<StoredRecord> {
    let (mut records, mut cursor) = (Vec::new(), Default::default());
    loop {
        let page = store.records(tenant, &Filter::default(), Paging::After(cursor), 1000).await.unwrap();
        records.extend(page.records);
        cursor = page.newer;
        if !page.more {
            return records;
        }
    }
}

pub(crate) async fn lifetime_spend(store: &Store, tenant: &str, key: &str) -> f64 {
    store.spend(tenant, Payer::Key, key).await.unwrap().first().map_or(0.0, |spend| spend.amount)
}

/// Every file below a folder.
pub(crate) fn files(folder: &Path) -> Vec<PathBuf> {
    let paths = std::fs::read_dir(folder).into_iter().flatten().map(|entry| entry.unwrap().path());
    let mut files: Vec<_> =
        paths.flat_map(|path| if path.is_dir() { files(&path) } else { vec![path] }).collect();
    files.sort();
    files
}

pub(crate) fn segments(site: &Site) -> Vec<PathBuf> {
    files(&site.journals())
        .into_iter()
        .filter(|path| path.extension().is_some_and(|end| end == "log"))
        .collect()
}

/// While this is in force, no record can be stored.
pub(crate) async fn block_shipping(site: &Site) {
    site.sql("ALTER TABLE toolyard.ledgers RENAME TO away").await;
}

pub(crate) async fn unblock_shipping(site: &Site) {
    site.sql("ALTER TABLE toolyard.away RENAME TO ledgers").await;
}
