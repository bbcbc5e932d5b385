//! Waiting for conditions, under one generous deadline.

use std::time::Duration;

use tokio::sync::watch;
use tokio_util::sync::CancellationToken;

/// Only a failing test waits this long.
pub const DEADLINE: Duration = Duration::from_secs(30);

/// The future's output, or a panic that names `what` was awaited.
pub async fn within<T>(what: &str, future: impl Future<Output = T>) -> T {
    tokio::time::timeout(DEADLINE, future).await.unwrap_or_else(|_| panic!("timed out waiting for {what}"))
}

/// Polls until `probe` gives a value.
pub async fn eventually<T>(what: &str, mut probe: impl AsyncFnMut() -> Option<T>) -> T {
    within(what, async {
        let mut pause = Duration::from_millis(2);
        loop {
            if let Some(found) = probe().await {
                return found;
            }
            tokio::time::sleep(pause).await;
            pause = (pause * 2).min(Duration::from_millis(50));
        }
    })
    .await
}

/// Polls until `holds` is true.
pub async fn until(what: &str, mut holds: impl FnMut() -> bool) {
    eventually(what, async || holds().then_some(())).await;
}

/// Holds back whoever waits on it until the test opens it. It stays open.
#[derive(Clone, Debug, Default)]
pub struct Gate(CancellationToken);

impl Gate {
    pub fn new() -> Gate {
        Gate::default()
    }

    pub fn open(&self) {
        self.0.cancel();
    }

    pub async fn wait(&self) {
        self.0.cancelled().await;
    }
}

/// A list that only grows, and can be waited on.
pub(crate) struct History<T>(watch::Sender<Vec<T>>);

impl<T> Default for History<T> {
    fn default() -> Self {
        History(watch::Sender::new(Vec::new()))
    }
}

impl<T: Clone + std::fmt::Debug> History<T> {
    pub(crate) fn push(&self, item: T) {
        self.0.send_modify(|items| items.push(item));
    }

    pub(crate) fn matching(&self, wanted: impl Fn(&T) -> bool) -> Vec<T> {
        self.0.borrow().iter().filter(|item| wanted(item)).cloned().collect()
    }

    /// Every matching item, once there are at least `count`.
    pub(crate) async fn at_least(&self, count: usize, what: &str, wanted: impl Fn(&T) -> bool) -> Vec<T> {
        let mut changes = self.0.subscribe();
        let enough = changes.wait_for(|items| items.iter().filter(|item| wanted(item)).count() >= count);
        if tokio::time::timeout(DEADLINE, enough).await.is_err() {
            let latest: Vec<T> = self.0.borrow().iter().rev().take(12).rev().cloned().collect();
            panic!("timed out waiting for {count} of {what}; the latest were {latest:#?}");
        }
        self.matching(wanted)
    }
}
