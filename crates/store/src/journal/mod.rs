//! The audit journal: a call's record is in a local file before the call goes out, and in the database
//! soon after.
//!
//! Callers append entries to a buffer, and one of them writes it to the current segment file (`writer`).
//! A few times a second the shipper seals that segment, stores its records and deletes it (`shipper`).

mod folder;
#[cfg(feature = "fuzzing")]
pub(crate) mod fuzzing;
mod segment;
mod shipper;
mod workers;
mod writer;

use std::path::Path;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use self::folder::Folder;
use self::workers::Workers;
use self::writer::Writer;
use crate::error::{Error, Result};
use crate::records::{BudgetPeriods, Ending, Record, RecordId, Status, codec};
use crate::store::{Store, blocking};

/// With this many calls open, others are likely to begin in the same turn of the runtime.
const BUSY: usize = 8;

#[derive(Clone, Debug)]
pub struct JournalOptions {
    /// How much may wait for the database. Default: 1 GiB, some three million calls.
    pub max_backlog_bytes: u64,
    /// Past that, or with the disk full, let calls go on unrecorded rather than refuse them. Default: no.
    pub continue_when_full: bool,
    /// Records older than this are removed. Default: none is.
    pub retention: Option<Duration>,
    /// A call that runs for longer is stored as `Unknown` meanwhile. Default: 5 s.
    pub show_running_after: Duration,
}

impl Default for JournalOptions {
    fn default() -> JournalOptions {
        JournalOptions {
            max_backlog_bytes: 1 << 30,
            continue_when_full: false,
            retention: None,
            show_running_after: Duration::from_secs(5),
        }
    }
}

/// The call cannot be recorded, so it must not go out.
#[derive(Clone, Debug, thiserror::Error)]
pub enum Full {
    #[error("the audit log's backlog is full; restore the database, or raise audit.max_backlog_bytes")]
    Backlog,
    #[error(
        "the audit journal cannot be written ({0}); make room in the data folder, or see the gateway's log"
    )]
    Disk(std::io::ErrorKind),
    #[error("the gateway is shutting down; try again")]
    Closed,
}

#[derive(Clone, Debug)]
pub struct JournalStatus {
    /// The size of this process's journal. Zero once everything is in the database.
    pub backlog_bytes: u64,
    /// Records that were given up because the journal was full.
    pub dropped: u64,
    /// Why nothing can be recorded just now.
    pub full: Option<Full>,
    /// Why the latest attempt to ship failed.
    pub error: Option<Error>,
}

/// One process's journal. Clones share it. If the last is dropped without [`Journal::close`], what has not
/// been shipped stays on disk for the next journal in that folder.
#[derive(Clone)]
pub struct Journal {
    writer: Arc<Writer>,
    workers: Arc<Workers>,
}

impl Journal {
    /// Starts a journal in a folder of its own under `dir`, which processes may share. The journals of dead
    /// processes found there are shipped too.
    pub async fn open(dir: &Path, store: Store, options: JournalOptions) -> Result<Journal> {
        let dir = dir.to_owned();
        blocking(move || {
            let folder = Folder::create(&dir, &store).map_err(|cause| Error::file(&dir, cause))?;
            let writer = Arc::new(Writer::new(folder.path().to_owned(), options));
            let workers = Arc::new(Workers::start(&writer, folder, store)?);
            Ok(Journal { writer, workers })
        })
        .await
    }

    /// Records that a call is about to go out. On return the record is in the file, where it survives the
    /// death of the process.
    pub async fn begin(&self, record: &Record<'_>) -> Result<OpenRecord, Full> {
        let mut open = OpenRecord { writer: None, id: record.id(), periods: record.periods };
        let entry = match self.writer.append_if_room(|out| codec::push_begin(out, record)) {
            Ok(entry) => entry,
            Err(full) => return self.unrecorded(full).map(|()| open),
        };
        open.writer = Some(self.writer.clone());
        // Writing here costs less than waking another thread would. Under load, let the other tasks that
        // are ready add their entries first, so that one write serves all.
        if self.writer.open_calls.fetch_add(1, Relaxed) >= BUSY {
            tokio::task::yield_now().await;
        }
        match self.writer.write_through(entry) {
            // The entry stays in the buffer, and is written once there is room.
            Err(full) if !self.writer.options.continue_when_full => {
                open.finish(Status::Denied, Some(&full.to_string()), 0.0);
                Err(full)
            }
            _ => Ok(open),
        }
    }

    /// Records something that is over already, such as a refusal or a listing. It never waits; the record
    /// reaches the file within 100 ms, or is dropped if the journal is full.
    pub fn note(&self, record: &Record<'_>, status: Status, error: Option<&str>) {
        let ending = Ending { error, ..Ending::now(status) };
        let noted = self.writer.append_if_room(|out| {
            codec::push_begin(out, record);
            codec::push_finish(out, record.id(), &ending);
        });
        if noted.is_err() {
            self.writer.dropped.fetch_add(1, Relaxed);
        }
    }

    fn unrecorded(&self, full: Full) -> Result<(), Full> {
        if !self.writer.options.continue_when_full {
            return Err(full);
        }
        self.writer.dropped.fetch_add(1, Relaxed);
        Ok(())
    }

    /// Waits until every record that this process has finished so far is in the database.
    pub async fn shipped(&self) -> Result<()> {
        self.workers.ship_now().await
    }

    pub fn status(&self) -> JournalStatus {
        JournalStatus {
            backlog_bytes: self.writer.backlog(),
            dropped: self.writer.dropped.load(Relaxed),
            full: self.writer.room().err(),
            error: self.workers.last_error(),
        }
    }

    /// Refuses further records and ships the rest; calls still open are stored as `Unknown`. If the
    /// database is down, the journal stays on disk for the next start, and the error says why.
    pub async fn close(&self) -> Result<()> {
        self.writer.close();
        self.workers.drain().await
    }
}

/// A call that has begun. Dropping it records the call as cancelled.
#[must_use = "dropping this records the call as cancelled"]
pub struct OpenRecord {
    /// `None` once finished, or if the call goes unrecorded.
    writer: Option<Arc<Writer>>,
    id: RecordId,
    periods: BudgetPeriods,
}

impl OpenRecord {
    pub fn id(&self) -> RecordId {
        self.id
    }

    /// Never waits; the outcome reaches the file within 100 ms. The error is cut at 8 KiB.
    pub fn finish(mut self, status: Status, error: Option<&str>, spend: f64) {
        self.end(status, error, spend);
    }

    fn end(&mut self, status: Status, error: Option<&str>, spend: f64) {
        if let Some(writer) = self.writer.take() {
            let ending = Ending { error, spend, periods: self.periods, ..Ending::now(status) };
            writer.append(|out| codec::push_finish(out, self.id, &ending));
            writer.open_calls.fetch_sub(1, Relaxed);
        }
    }
}

impl Drop for OpenRecord {
    fn drop(&mut self) {
        self.end(Status::Cancelled, None, 0.0);
    }
}
