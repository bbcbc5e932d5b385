//! Notices when something that a walled child can read becomes private. A wall cannot be narrowed from outside, so
//! that child has to go.

use std::path::PathBuf;

use tokio::sync::watch;

use super::command::real;
use crate::host::{PathSet, PrivatePaths};

pub(super) struct Exposure {
    /// What the wall was built around.
    pub(super) private: PathSet,
    pub(super) granted: Vec<PathBuf>,
    changes: watch::Receiver<PathSet>,
}

impl Exposure {
    pub(super) fn new(paths: &PrivatePaths) -> Exposure {
        let mut changes = paths.watch();
        let private = changes.borrow_and_update().clone();
        Exposure { private, granted: Vec::new(), changes }
    }

    /// Safe to cancel.
    pub(super) async fn arises(&mut self) {
        while !self.granted.is_empty() && self.changes.changed().await.is_ok() {
            let now = self.changes.borrow_and_update().clone();
            let before = std::mem::replace(&mut self.private, now);
            let overlaps = |new: PathBuf| {
                self.granted.iter().any(|granted| new.starts_with(granted) || granted.starts_with(&new))
            };
            if self.private.difference(&before).map(|new| real(new)).any(overlaps) {
                return;
            }
        }
        std::future::pending().await
    }
}
