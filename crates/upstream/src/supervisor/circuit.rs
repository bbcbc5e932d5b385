//! The circuit breaker, which stops calls to a server whose transport keeps failing.

use std::time::Instant;

use super::{Admission, Pass, later};
use crate::{Breaker, RetryPolicy};

#[derive(Default)]
pub(super) struct Circuit {
    failures: u32,
    open_until: Option<Instant>,
    trial_running: bool,
}

impl Circuit {
    pub(super) fn state(&self, now: Instant) -> Breaker {
        match self.open_until {
            None => Breaker::Closed,
            Some(until) if now < until => Breaker::Open,
            Some(_) => Breaker::HalfOpen,
        }
    }

    pub(super) fn is_tripped(&self) -> bool {
        self.open_until.is_some()
    }

    pub(super) fn refusal(&self, now: Instant) -> Option<Admission> {
        let until = self.open_until.filter(|until| now < *until || self.trial_running)?;
        Some(Admission::Broken { failures: self.failures, retry_in: until.saturating_duration_since(now) })
    }

    /// Lets through a call that was not refused.
    pub(super) fn pass(&mut self) -> Pass {
        self.trial_running = self.open_until.is_some();
        if self.trial_running { Pass::Trial } else { Pass::Call }
    }

    pub(super) fn end_trial(&mut self) {
        self.trial_running = false;
    }

    pub(super) fn fail(&mut self, now: Instant, policy: &RetryPolicy) {
        self.failures = self.failures.saturating_add(1);
        if self.failures >= policy.breaker_failures {
            self.open_until = Some(later(now, policy.breaker_open));
        }
    }
}
