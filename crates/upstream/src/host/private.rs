//! The paths that no walled child may reach, whichever server it is.

use std::collections::BTreeSet;
use std::path::PathBuf;
use std::sync::Arc;

use tokio::sync::watch;

pub(crate) type PathSet = Arc<BTreeSet<PathBuf>>;

/// Paths hidden from every walled child of the hosts that hold this. Clones share one set.
///
/// They are no part of a server's configuration, so a change restarts only the children that could read a new one.
#[derive(Clone, Debug, Default)]
pub struct PrivatePaths(watch::Sender<PathSet>);

impl PrivatePaths {
    pub fn set(&self, paths: impl IntoIterator<Item = PathBuf>) {
        let paths = Arc::new(paths.into_iter().collect());
        self.0.send_if_modified(|known| std::mem::replace(known, paths) != *known);
    }

    pub fn add(&self, paths: impl IntoIterator<Item = PathBuf>) {
        let known = self.0.borrow().clone();
        self.set(known.iter().cloned().chain(paths));
    }

    pub(crate) fn watch(&self) -> watch::Receiver<PathSet> {
        self.0.subscribe()
    }
}
