//! A running child, as async code sees it.

use std::sync::Arc;
use std::time::Duration;
use std::{fmt, io};

use rustix::process::Signal;
use tokio::runtime::Handle;
use tokio::signal::unix::{self, SignalKind};
use tokio::task::{JoinHandle, spawn_blocking};
use tokio::time::{Instant, sleep, timeout, timeout_at};

use super::exposure::Exposure;
use super::family::Family;

/// The wait after closing stdin, and again after SIGTERM.
const GRACE: Duration = Duration::from_secs(2);
/// A process stuck in the kernel outlasts SIGKILL. It keeps its slot, but nobody waits for it longer than this.
const UNKILLABLE: Duration = Duration::from_secs(10);
const POLL: Duration = Duration::from_millis(20);
/// How long a dead child's last words may take to reach the log. A descendant can hold the pipe open.
const LAST_WORDS: Duration = Duration::from_millis(250);

/// Dropping it kills the child and its descendants at once, and reaps it in the background.
pub(crate) struct Child {
    pid: u32,
    /// Taken only on the way out.
    family: Option<Arc<Family>>,
    any_child_changed: unix::Signal,
    exposure: Exposure,
    was_exposed: bool,
    drain: JoinHandle<()>,
    seen_dead: Option<Instant>,
}

impl Child {
    pub(super) fn new(family: Family, exposure: Exposure, drain: JoinHandle<()>) -> io::Result<Child> {
        let any_child_changed = unix::signal(SignalKind::child())?;
        Ok(Child {
            pid: family.pid(),
            family: Some(Arc::new(family)),
            any_child_changed,
            exposure,
            was_exposed: false,
            drain,
            seen_dead: None,
        })
    }

    pub(crate) fn pid(&self) -> u32 {
        self.pid
    }

    /// Waits for the child to end and says how, as in "exited with status 3". Its stderr is in the log by then.
    /// Safe to cancel and to call again.
    pub(crate) async fn exited(&mut self) -> String {
        let outcome = self.outcome().await;
        let since = *self.seen_dead.get_or_insert_with(Instant::now);
        self.drained(since).await;
        outcome
    }

    /// Ends a child whose stdin has been closed: waits, sends SIGTERM, waits, sends SIGKILL. When it returns,
    /// the descendants are gone too, and the host's slot is free.
    pub(crate) async fn stop(mut self) {
        let _ = timeout(GRACE, self.outcome()).await;
        if let Some(family) = self.family.clone()
            && let Ok(members) = spawn_blocking(move || family.terminate()).await
        {
            let deadline = Instant::now() + GRACE;
            while self.family.as_ref().is_some_and(|family| family.any_alive(&members))
                && Instant::now() < deadline
            {
                sleep(POLL).await;
            }
        }
        let family = self.family.take();
        let _ = timeout(UNKILLABLE, spawn_blocking(move || drop(family))).await;
        self.drained(Instant::now()).await;
    }

    async fn outcome(&mut self) -> String {
        loop {
            if let Some(outcome) = self.family.as_ref().and_then(|family| family.outcome()) {
                let exposed = "was stopped, since a file that it could read has become private";
                return if self.was_exposed { exposed.into() } else { outcome };
            }
            tokio::select! {
                changed = self.any_child_changed.recv() => if changed.is_none() {
                    sleep(POLL).await;
                },
                () = self.exposure.arises() => {
                    self.was_exposed = true;
                    self.family.iter().for_each(|family| family.signal_group(Signal::KILL));
                }
            }
        }
    }

    async fn drained(&mut self, since: Instant) {
        if !self.drain.is_finished() {
            let _ = timeout_at(since + LAST_WORDS, &mut self.drain).await;
        }
    }
}

impl Drop for Child {
    fn drop(&mut self) {
        self.drain.abort();
        let Some(family) = self.family.take() else { return };
        family.signal_group(Signal::KILL);
        // A runtime that is shutting down drops the closure instead, to the same effect.
        if let Ok(runtime) = Handle::try_current() {
            runtime.spawn_blocking(move || drop(family));
        }
    }
}

impl fmt::Debug for Child {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Child").field("pid", &self.pid).finish_non_exhaustive()
    }
}
