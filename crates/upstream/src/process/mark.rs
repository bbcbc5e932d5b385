//! Finds a child's descendants on Linux, even those that have left its process group.

use std::fs::{self, File};
use std::io::Read;
use std::time::Instant;

use parking_lot::Mutex;
use rustix::process::Pid;

/// A number that a child and its descendants carry.
///
/// It is the soft limit on file locks. The kernel no longer enforces that limit, but still hands it down through
/// `setsid` and a cleared environment, and shows it in `/proc` without our reading anybody's environment.
#[derive(Clone, Copy, PartialEq)]
pub(super) struct Mark(pub Option<u64>);

/// One walk through `/proc` serves all who asked before it began, so stopping many children is not quadratic.
static CENSUS: Mutex<Census> = Mutex::new(Census { began: None, marked: Vec::new() });

struct Census {
    began: Option<Instant>,
    marked: Vec<(Pid, Mark)>,
}

impl Mark {
    /// Runs between fork and exec. Under a hard limit it fails, which leaves the group as the only handle.
    pub(super) fn wear(self) {
        #[cfg(target_os = "linux")]
        {
            use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};
            let _ = setrlimit(Resource::Locks, Rlimit { current: self.0, ..getrlimit(Resource::Locks) });
        }
    }

    /// The live processes with this mark. Blocks.
    pub(super) fn wearers(self) -> Vec<Pid> {
        let asked = Instant::now();
        let mut census = CENSUS.lock();
        if census.began.is_none_or(|began| began <= asked) {
            census.began = Some(Instant::now());
            let entries = fs::read_dir("/proc").into_iter().flatten().flatten();
            let pids = entries.filter_map(|entry| Pid::from_raw(entry.file_name().to_str()?.parse().ok()?));
            census.marked = pids.filter_map(|pid| Some((pid, Mark::of(pid)?))).collect();
        }
        let found = census.marked.iter().filter(|(pid, mark)| *mark == self && self.is_worn_by(*pid));
        found.map(|(pid, _)| *pid).collect()
    }

    /// Whether this is a live process with the mark.
    pub(super) fn is_worn_by(self, pid: Pid) -> bool {
        let state = || read(pid, "stat")?.rsplit_once(") ")?.1.chars().next();
        Mark::of(pid) == Some(self) && state().is_some_and(|state| state != 'Z')
    }

    fn of(pid: Pid) -> Option<Mark> {
        let number = read(pid, "limits")?.split_once("Max file locks")?.1.split_whitespace().next()?.parse();
        Some(Mark(Some(number.ok()?)))
    }
}

fn read(pid: Pid, name: &str) -> Option<String> {
    let mut buffer = [0; 2048];
    let length = File::open(format!("/proc/{pid}/{name}")).ok()?.read(&mut buffer).ok()?;
    Some(String::from_utf8_lossy(&buffer[..length]).into_owned())
}
