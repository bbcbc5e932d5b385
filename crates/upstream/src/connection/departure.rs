//! Lets a new process wait for the one that it replaces, which may hold a lock or a port.

use std::sync::{Arc, Weak};
use std::time::{Duration, Instant};

use super::Shared;
use crate::State;

/// Longer than a process takes to be stopped.
const LONGEST_WAIT: Duration = Duration::from_secs(6);

/// The coming end of a connection. It does not keep the connection open, and nobody waits for it beyond 6 s.
#[derive(Clone, Debug)]
pub struct Departure {
    shared: Weak<Shared>,
    latest: Instant,
}

impl Departure {
    pub(super) fn of(shared: &Arc<Shared>) -> Departure {
        Departure { shared: Arc::downgrade(shared), latest: Instant::now() + LONGEST_WAIT }
    }

    /// Whether there is nothing left to wait for.
    pub fn is_past(&self) -> bool {
        self.shared.strong_count() == 0 || Instant::now() >= self.latest
    }

    pub(crate) async fn wait(&self) {
        let Some(shared) = self.shared.upgrade() else { return };
        let gone = async {
            shared.until(|core| (core.state == State::Closed).then_some(())).await;
            drop(shared.turn.lock().await);
        };
        let _ = tokio::time::timeout_at(self.latest.into(), gone).await;
    }
}
