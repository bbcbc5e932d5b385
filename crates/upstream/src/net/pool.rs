//! The open connections to one origin.

use std::sync::{Arc, Weak};
use std::time::Duration;

use bytes::Bytes;
use http_body_util::Full;
use parking_lot::Mutex;

const MAX_CONNECTIONS: usize = 1024;
/// Idle time is counted in sweeps, so that a request never reads the clock.
const SWEEP: Duration = Duration::from_secs(1);

pub(super) type Sender = hyper::client::conn::http1::SendRequest<Full<Bytes>>;

/// A connection comes back as soon as its response begins, and is ready again when the body has been read. That
/// needs no task and no wrapper around the body.
pub(super) struct Pool {
    state: Arc<Mutex<State>>,
    max_idle: Duration,
}

#[derive(Default)]
struct State {
    /// The most recently used come last, and are taken first, so that a surplus goes idle.
    connections: Vec<Entry>,
    sweeping: bool,
}

struct Entry {
    sender: Sender,
    idle: Duration,
}

impl Pool {
    pub(super) fn new(max_idle: Duration) -> Pool {
        Pool { state: Arc::default(), max_idle }
    }

    pub(super) fn take(&self) -> Option<Sender> {
        let connections = &mut self.state.lock().connections;
        let at = connections.iter().rposition(|entry| entry.sender.is_ready())?;
        Some(connections.remove(at).sender)
    }

    pub(super) fn put(&self, sender: Sender) {
        let mut state = self.state.lock();
        if state.connections.len() == MAX_CONNECTIONS {
            // A response that is still being read outlives its sender.
            state.connections.remove(0);
        }
        state.connections.push(Entry { sender, idle: Duration::ZERO });
        if !std::mem::replace(&mut state.sweeping, true) {
            tokio::spawn(sweep(Arc::downgrade(&self.state), self.max_idle));
        }
    }
}

/// Closes idle connections, until none is left or the pool is dropped.
async fn sweep(state: Weak<Mutex<State>>, max_idle: Duration) {
    loop {
        tokio::time::sleep(SWEEP).await;
        let Some(state) = state.upgrade() else { return };
        let mut state = state.lock();
        state.connections.retain_mut(|entry| {
            if entry.sender.is_ready() {
                entry.idle += SWEEP;
            }
            entry.idle < max_idle && !entry.sender.is_closed()
        });
        if state.connections.is_empty() {
            *state = State::default();
            return;
        }
    }
}
