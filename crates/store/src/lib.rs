//! SQLite and PostgreSQL behind one interface: documents, a log of their changes, and the audit log.
//!
//! This crate is a part of the `toolyard` binary, and has no stable API.
//!
//! - A [`Store`] holds [`Document`]s. Write them in a [`Batch`]. To mirror them in memory, call
//!   [`Store::load_all`] once, then [`Store::changes`] whenever a [`Watch`] says so.
//! - A [`Journal`] takes a [`Record`] of each call into a local file, and ships it to the store from there.
//!   Read them back with [`Store::records`], and what they cost with [`Store::all_spend`].
//!
//! Tenants, kinds and ids are plain strings: this crate knows nothing of policy or configuration.
//!
//! ```
//! use toolyard_store::{Batch, Document, Journal, JournalOptions, Kind, Location, Record, Status, Store};
//!
//! # #[tokio::main] async fn main() -> Result<(), Box<dyn std::error::Error>> {
//! # let folder = tempfile::tempdir()?;
//! let store = Store::open(Location::Sqlite(folder.path().join("toolyard.db")), &"secret".into()).await?;
//! let mut server = Document::new("acme", "server", "s1", &serde_json::json!({"server_name": "git"}))?;
//! server.names.push("git".into());
//! store.write(Batch::new().create(server)).await?;
//!
//! let journal = Journal::open(&folder.path().join("journal"), store, JournalOptions::default()).await?;
//! let mut record = Record::new("acme", Kind::ToolCall);
//! record.tool = Some("push");
//! let open = journal.begin(&record).await?;
//! open.finish(Status::Success, None, 0.01);
//! journal.close().await?;
//! # Ok(()) }
//! ```

#![doc(hidden)]

mod backup;
mod db;
mod documents;
mod error;
mod files;
mod journal;
mod keys;
mod leases;
mod litellm;
mod records;
mod runs;
mod schema;
mod store;
mod time;

pub use documents::{Batch, Change, Changes, Document, Position, Watch};
pub use error::{Error, ErrorKind};
#[cfg(feature = "fuzzing")]
#[doc(hidden)]
pub use journal::fuzzing::fuzz_journal;
pub use journal::{Full, Journal, JournalOptions, JournalStatus, OpenRecord};
pub use leases::Lease;
pub use litellm::LiteLlmDatabase;
pub use records::{Counts, Latencies, Ranked, Slot, Usage, Window};
pub use records::{
    Cursor, DailySpend, Filter, Kind, Page, Paging, Payer, Period, Record, RecordId, Spend, SpendMark,
    Status, StoredRecord,
};
pub use runs::{RunUpdate, StoredRun};
pub use store::{Location, Store};
