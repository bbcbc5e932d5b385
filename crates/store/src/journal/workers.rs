//! The journal's four threads. Each waits on something different, so none may wait for another: one
//! writes outcomes out, one syncs, one ships, and one tidies the database.

use std::sync::Arc;
use std::thread;
use std::time::{Duration, Instant};

use parking_lot::{Condvar, Mutex};
use tokio::sync::watch;

use super::folder::Folder;
use super::segment;
use super::shipper::Shipper;
use super::writer::{Segment, Writer};
use crate::error::{Error, ErrorKind, Result};
use crate::store::Store;

const FLUSH_EVERY: Duration = Duration::from_millis(50);
const SYNC_EVERY: Duration = Duration::from_millis(800);
const SHIP_EVERY: Duration = Duration::from_millis(250);
const ADOPT_EVERY: Duration = Duration::from_secs(2);
const TIDY_EVERY: Duration = Duration::from_secs(60);

/// Dropping this stops the threads.
pub(super) struct Workers {
    control: Arc<Control>,
    progress: watch::Receiver<Progress>,
}

#[derive(Default)]
struct Control {
    orders: Mutex<Orders>,
    wake: Condvar,
}

#[derive(Clone, Copy, Default)]
struct Orders {
    /// How many times somebody has asked for a round of shipping.
    requests: u64,
    stop: Option<Stop>,
}

#[derive(Clone, Copy, PartialEq)]
enum Stop {
    AfterShipping,
    Now,
}

/// The latest round of shipping: the requests that came before it began, and how it went.
#[derive(Clone, Default)]
struct Progress {
    requests: u64,
    error: Option<Error>,
}

impl Workers {
    pub(super) fn start(writer: &Arc<Writer>, folder: Folder, store: Store) -> Result<Workers> {
        let (report, progress) = watch::channel(Progress::default());
        let workers = Workers { control: Arc::default(), progress };

        let flushing = writer.clone();
        // The writer logs a failure and keeps the entries for the next try.
        workers.repeat("journal-flush", FLUSH_EVERY, move |_| drop(flushing.flush()))?;
        let syncing = writer.clone();
        workers.repeat("journal-sync", SYNC_EVERY, move |_| syncing.sync())?;
        let (tidying, retention) = (store.clone(), writer.options.retention);
        workers.repeat("store-tidy", TIDY_EVERY, move |control| {
            if let Err(error) = tidying.0.tidy(retention, &|| control.orders.lock().stop.is_none()) {
                tracing::warn!("old records were not removed: {error}");
            }
        })?;

        let rounds = Rounds {
            writer: writer.clone(),
            folder,
            store,
            shipper: Shipper::default(),
            retry: None,
            adopted: None,
        };
        let control = workers.control.clone();
        spawn("journal-ship", move || rounds.run(&control, &report))?;
        Ok(workers)
    }

    fn repeat(&self, name: &str, pause: Duration, work: impl Fn(&Control) + Send + 'static) -> Result<()> {
        let control = self.control.clone();
        spawn(name, move || {
            loop {
                work(&control);
                if control.wait(pause, |_| false).stop.is_some() {
                    break;
                }
            }
        })
    }

    pub(super) async fn ship_now(&self) -> Result<()> {
        let request = self.control.give(|orders| orders.requests += 1).requests;
        self.outcome(request).await
    }

    pub(super) async fn drain(&self) -> Result<()> {
        self.control.give(|orders| orders.stop = Some(Stop::AfterShipping));
        self.outcome(u64::MAX).await
    }

    /// The outcome of the round that serves `request`, or else of the last round of all.
    async fn outcome(&self, request: u64) -> Result<()> {
        let mut progress = self.progress.clone();
        drop(progress.wait_for(|progress| progress.requests >= request).await);
        self.last_error().map_or(Ok(()), Err)
    }

    pub(super) fn last_error(&self) -> Option<Error> {
        self.progress.borrow().error.clone()
    }
}

impl Drop for Workers {
    fn drop(&mut self) {
        self.control.give(|orders| orders.stop = orders.stop.or(Some(Stop::Now)));
    }
}

fn spawn(name: &str, work: impl FnOnce() + Send + 'static) -> Result<()> {
    let started = thread::Builder::new().name(name.to_owned()).spawn(work);
    started.map(drop).map_err(|cause| Error::internal(format!("cannot start the thread {name}: {cause}")))
}

impl Control {
    fn give(&self, change: impl FnOnce(&mut Orders)) -> Orders {
        let mut orders = self.orders.lock();
        change(&mut orders);
        self.wake.notify_all();
        *orders
    }

    /// Waits out the pause, unless it is time to stop or the orders are `urgent`.
    fn wait(&self, pause: Duration, urgent: impl Fn(&Orders) -> bool) -> Orders {
        let mut orders = self.orders.lock();
        self.wake.wait_while_for(&mut orders, |orders| orders.stop.is_none() && !urgent(orders), pause);
        *orders
    }
}

/// The shipping thread's state.
struct Rounds {
    writer: Arc<Writer>,
    folder: Folder,
    store: Store,
    shipper: Shipper,
    /// The segment that could not be shipped last time.
    retry: Option<Segment>,
    /// When this process last found no journal to adopt.
    adopted: Option<Instant>,
}

impl Rounds {
    fn run(mut self, control: &Control, report: &watch::Sender<Progress>) {
        let mut orders = Orders::default();
        while orders.stop.is_none() {
            let error = self.round().err();
            match (&error, &report.borrow().error) {
                (Some(error), None) => tracing::warn!("audit records are waiting in the journal: {error}"),
                (None, Some(_)) => tracing::info!("audit records are reaching the database again"),
                _ => {}
            }
            report.send_replace(Progress { requests: orders.requests, error });
            orders = control.wait(SHIP_EVERY, |latest| latest.requests > orders.requests);
        }
        let error = self.finish(orders.stop == Some(Stop::AfterShipping)).err();
        report.send_replace(Progress { requests: u64::MAX, error });
    }

    /// Gives up the folder: removes it once it is shipped, or else leaves it for adoption.
    fn finish(mut self, ship: bool) -> Result<()> {
        let shipped = if ship { self.ship_own(Duration::ZERO) } else { Ok(()) };
        if ship && shipped.is_ok() {
            return self.folder.remove().map_err(|cause| Error::file(self.folder.path(), cause));
        }
        drop(self.writer.flush());
        self.writer.sync();
        shipped
    }

    fn round(&mut self) -> Result<()> {
        let own = self.ship_own(self.writer.options.show_running_after);
        if own.is_ok() && self.adopted.is_none_or(|at| at.elapsed() >= ADOPT_EVERY) {
            self.adopted = Some(Instant::now());
            if let Err(error) = self.ship_orphans() {
                tracing::warn!("a stopped process's audit records are still in its journal: {error}");
            }
        }
        own
    }

    fn ship_own(&mut self, running_for: Duration) -> Result<()> {
        // During an outage this fails, and the current segment grows to its full size.
        self.ship_sealed()?;
        let flushed = self.writer.flush();
        self.writer.seal();
        self.ship_sealed()?;
        self.shipper.ship_running(running_for, &self.store.0.database, &self.writer)?;
        flushed.map_err(|full| Error::new(ErrorKind::Unavailable, full.to_string()))
    }

    fn ship_sealed(&mut self) -> Result<()> {
        // Only those that are there now, so that a round ends however fast calls come.
        for _ in 0..self.writer.sealed() + usize::from(self.retry.is_some()) {
            let Some(segment) = self.retry.take().or_else(|| self.writer.take_sealed()) else { break };
            let shipped = self.shipper.ship(&segment, &self.store.0.database, &self.writer);
            shipped.inspect_err(|_| self.retry = Some(segment))?;
        }
        Ok(())
    }

    fn ship_orphans(&self) -> Result<()> {
        let database = &self.store.0.database;
        while let Some(orphan) =
            self.folder.adopt().map_err(|cause| Error::file(self.folder.path(), cause))?
        {
            let failed = |cause| Error::file(orphan.path(), cause);
            let mut shipper = Shipper::default();
            for path in segment::list(orphan.path()).map_err(failed)? {
                shipper.ship(&Segment::adopted(path), database, &self.writer)?;
            }
            shipper.ship_running(Duration::ZERO, database, &self.writer)?;
            orphan.remove().map_err(failed)?;
        }
        Ok(())
    }
}
