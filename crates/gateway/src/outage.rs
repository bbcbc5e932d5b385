//! How long calls may go on under keys and grants that the database has not confirmed.

use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::time::{Duration, Instant};

use parking_lot::Mutex;

use crate::Gateway;

#[derive(Default)]
pub(crate) struct Outage {
    /// When the gateway last had every change. Never, if it follows no store.
    confirmed: Mutex<Option<Instant>>,
    is_too_long: AtomicBool,
}

impl Outage {
    pub(crate) fn is_too_long(&self) -> bool {
        self.is_too_long.load(Relaxed)
    }

    pub(crate) fn review(&self, limit: Option<Duration>) {
        let confirmed = self.confirmed.lock();
        let is_too_long = confirmed.zip(limit).is_some_and(|(at, limit)| at.elapsed() > limit);
        if !self.is_too_long.swap(is_too_long, Relaxed) && is_too_long {
            tracing::error!(
                "calls are refused: the database has been away for longer than `limits.database_outage`"
            );
        }
    }
}

impl Gateway {
    /// Notes that every change in the store holds here.
    pub fn confirm_current(&self) {
        let outage = &self.common.outage;
        *outage.confirmed.lock() = Some(Instant::now());
        outage.review(None);
    }

    /// Whether calls are refused, because a key may have been revoked long ago without this process hearing of it.
    pub fn is_outdated(&self) -> bool {
        self.common.outage.is_too_long()
    }
}
