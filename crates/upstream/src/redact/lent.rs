//! Secrets that calls have brought to a server, which may write them to its log long after it has answered.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::{Duration, Instant};

use super::Redactor;

const MOST_CALLERS: usize = 1024;
const KEPT_FOR: Duration = Duration::from_hours(1);

/// Each redactor by its address, with the time of its latest call.
#[derive(Default)]
pub(crate) struct Lent(HashMap<usize, (Arc<Redactor>, Instant)>);

impl Lent {
    pub(crate) fn add(&mut self, secrets: &Arc<Redactor>) {
        self.0.insert(Arc::as_ptr(secrets).addr(), (secrets.clone(), Instant::now()));
        if self.0.len() > MOST_CALLERS {
            let oldest = self.0.iter().min_by_key(|(_, (_, used))| *used).map(|(address, _)| *address);
            self.0.retain(|address, _| Some(*address) != oldest);
        }
    }

    pub(crate) fn recent(&mut self) -> Vec<Arc<Redactor>> {
        self.0.retain(|_, (_, used)| used.elapsed() < KEPT_FOR);
        self.0.values().map(|(secrets, _)| secrets.clone()).collect()
    }
}
