//! What the connections of one owner share: logs, a cap on processes, and the malware check.

mod log;
mod osv;
mod packages;
mod private;

use std::collections::HashMap;
use std::fmt;
use std::path::PathBuf;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use parking_lot::Mutex;

pub use log::StderrLog;
pub use osv::Osv;
pub(crate) use private::PathSet;
pub use private::PrivatePaths;

/// Past this many, the tails of logs that nobody holds are forgotten.
const REMEMBERED_LOGS: usize = 1024;

/// What the connections of one owner, such as a tenant, share. Cheap to clone; does no I/O until used.
#[derive(Clone)]
pub struct Host(Arc<Shared>);

#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct HostOptions {
    /// Tells this owner's servers from others of the same name in the program's own log.
    #[doc(hidden)]
    pub tenant: Option<String>,
    /// Where each server's log is written. Unset, only the tails are kept, in memory.
    pub log_dir: Option<PathBuf>,
    /// How many servers may run as child processes at once.
    pub max_processes: usize,
    /// Checks `npx`, `uvx` and `pipx` packages for known malware before they run.
    pub osv: Option<Osv>,
    #[doc(hidden)]
    pub private_paths: PrivatePaths,
}

struct Shared {
    tenant: Option<String>,
    log_dir: Option<PathBuf>,
    logs: Mutex<HashMap<Box<str>, StderrLog>>,
    processes: AtomicUsize,
    max_processes: AtomicUsize,
    osv: Option<Osv>,
    private_paths: PrivatePaths,
}

/// One process's share of the cap, given back on drop.
pub struct ProcessSlot(Host);

impl Host {
    pub fn new(options: HostOptions) -> Host {
        Host(Arc::new(Shared {
            tenant: options.tenant,
            log_dir: options.log_dir,
            logs: Mutex::default(),
            processes: AtomicUsize::new(0),
            max_processes: AtomicUsize::new(options.max_processes),
            osv: options.osv,
            private_paths: options.private_paths,
        }))
    }

    /// The log of the server with this name.
    pub fn log(&self, server: &str) -> StderrLog {
        let mut logs = self.0.logs.lock();
        if let Some(log) = logs.get(server) {
            return log.clone();
        }
        if logs.len() >= REMEMBERED_LOGS && logs.len() == logs.capacity() {
            logs.retain(|_, log| log.is_shared());
        }
        let log = StderrLog::new(self.0.log_dir.as_deref(), server);
        logs.insert(server.into(), log.clone());
        log
    }

    /// How many children are running, or have not been cleaned up yet.
    pub fn processes(&self) -> usize {
        self.0.processes.load(Relaxed)
    }

    /// Changes the cap. Children that are already running are left alone.
    #[doc(hidden)]
    pub fn set_max_processes(&self, max: usize) {
        self.0.max_processes.store(max, Relaxed);
    }

    /// Stops writing log files, so that their folder can be removed.
    #[doc(hidden)]
    pub async fn close_logs(&self) {
        let logs: Vec<_> = self.0.logs.lock().values().cloned().collect();
        for log in logs {
            log.close().await;
        }
    }

    /// Takes a place under the cap, as each child does. Fails with the cap when it has been reached.
    #[doc(hidden)]
    pub fn reserve_process(&self) -> Result<ProcessSlot, usize> {
        let max = self.0.max_processes.load(Relaxed);
        match self.0.processes.fetch_update(Relaxed, Relaxed, |count| (count < max).then_some(count + 1)) {
            Ok(_) => Ok(ProcessSlot(self.clone())),
            Err(_) => Err(max),
        }
    }

    pub(crate) fn tenant(&self) -> Option<&str> {
        self.0.tenant.as_deref()
    }

    pub(crate) fn private_paths(&self) -> &PrivatePaths {
        &self.0.private_paths
    }

    pub(crate) fn osv(&self) -> Option<&Osv> {
        self.0.osv.as_ref()
    }
}

impl Default for Host {
    fn default() -> Host {
        Host::new(HostOptions::default())
    }
}

impl fmt::Debug for Host {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Host").field("processes", &self.processes()).finish_non_exhaustive()
    }
}

impl Default for HostOptions {
    fn default() -> HostOptions {
        HostOptions {
            tenant: None,
            log_dir: None,
            max_processes: 256,
            osv: None,
            private_paths: PrivatePaths::default(),
        }
    }
}

impl Drop for ProcessSlot {
    fn drop(&mut self) {
        self.0.0.processes.fetch_sub(1, Relaxed);
    }
}
