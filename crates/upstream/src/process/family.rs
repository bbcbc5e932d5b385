//! A child and all its descendants: those in its process group, and those that left the group.

use std::io;
use std::process::{self, ChildStderr, ChildStdin, ChildStdout};
use std::time::Duration;

use rustix::io::Errno;
use rustix::process::{Pid, Signal, WaitId, WaitIdOptions, kill_process, kill_process_group, waitid};

use super::watchdog::Watch;
use crate::host::ProcessSlot;

/// Each round catches what was forked during the one before.
const KILL_ROUNDS: u32 = 20;

/// Dropping it kills every member and reaps the leader, which blocks briefly.
///
/// The leader is reaped last: until then its id, which is also the group's, cannot pass to a stranger.
pub(super) struct Family {
    leader: process::Child,
    group: Pid,
    watch: Watch,
    _slot: ProcessSlot,
}

/// A number that a child and its descendants carry, by which those that leave the group are found on Linux.
///
/// It is the soft limit on file locks. The kernel no longer enforces that limit, but still hands it down through
/// `setsid` and a cleared environment, and shows it in `/proc` without our reading anybody's environment.
#[derive(Clone, Copy)]
pub(super) struct Mark(pub Option<u64>);

impl Family {
    pub(super) fn new(leader: process::Child, watch: Watch, slot: ProcessSlot) -> io::Result<Family> {
        let mut family = Family { group: Pid::from_child(&leader), leader, watch, _slot: slot };
        family.watch.cover(family.leader.id())?;
        Ok(family)
    }

    pub(super) fn pid(&self) -> u32 {
        self.leader.id()
    }

    pub(super) fn take_pipes(&mut self) -> Option<(ChildStdin, ChildStdout, ChildStderr)> {
        Some((self.leader.stdin.take()?, self.leader.stdout.take()?, self.leader.stderr.take()?))
    }

    /// How the leader ended, if it has.
    pub(super) fn outcome(&self) -> Option<String> {
        let peek = WaitIdOptions::EXITED | WaitIdOptions::NOHANG | WaitIdOptions::NOWAIT;
        let status = match waitid(WaitId::Pid(self.group), peek) {
            Ok(status) => status?,
            Err(Errno::INTR) => return self.outcome(),
            // The embedding program reaps children itself.
            Err(_) => return Some("exited".into()),
        };
        Some(match (status.exit_status(), status.terminating_signal()) {
            (Some(code), _) => format!("exited with status {code}"),
            (_, Some(signal)) => format!("was killed by signal {signal}"),
            _ => "exited".into(),
        })
    }

    pub(super) fn signal_group(&self, signal: Signal) {
        let _ = kill_process_group(self.group, signal);
    }

    /// Asks every member to end, once each, and returns those to wait for. Blocks.
    pub(super) fn terminate(&self) -> Vec<Pid> {
        let members = self.watch.mark().wearers();
        self.signal_group(Signal::TERM);
        for &pid in members.iter().filter(|pid| rustix::process::getpgid(Some(**pid)) != Ok(self.group)) {
            let _ = kill_process(pid, Signal::TERM);
        }
        members
    }

    pub(super) fn any_alive(&self, members: &[Pid]) -> bool {
        // Linux counts the dead leader as a member of its group; macOS does not.
        self.outcome().is_none()
            || members.iter().any(|pid| self.watch.mark().is_worn_by(*pid))
            || cfg!(not(target_os = "linux")) && rustix::process::test_kill_process_group(self.group).is_ok()
    }
}

impl Drop for Family {
    fn drop(&mut self) {
        self.signal_group(Signal::KILL);
        for round in 1..=KILL_ROUNDS {
            let members = self.watch.mark().wearers();
            if members.is_empty() {
                break;
            }
            for pid in members {
                let _ = kill_process(pid, Signal::KILL);
            }
            std::thread::sleep(Duration::from_millis(2) * round);
        }
        self.watch.uncover();
        let _ = self.leader.wait();
    }
}

#[cfg(target_os = "linux")]
impl Mark {
    /// Runs between fork and exec. Under a hard limit it fails, which leaves the group as the only handle.
    pub(super) fn wear(self) {
        use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};
        let _ = setrlimit(Resource::Locks, Rlimit { current: self.0, ..getrlimit(Resource::Locks) });
    }

    fn wearers(self) -> Vec<Pid> {
        let entries = std::fs::read_dir("/proc").into_iter().flatten().flatten();
        let pids = entries.filter_map(|entry| Pid::from_raw(entry.file_name().to_str()?.parse().ok()?));
        pids.filter(|pid| self.is_worn_by(*pid)).collect()
    }

    /// Whether this is a live process with the mark.
    fn is_worn_by(self, pid: Pid) -> bool {
        use std::io::Read;
        let read = |name: &str| {
            let mut buffer = [0; 2048];
            let length = std::fs::File::open(format!("/proc/{pid}/{name}")).ok()?.read(&mut buffer).ok()?;
            Some(String::from_utf8_lossy(&buffer[..length]).into_owned())
        };
        let mark = || read("limits")?.split_once("Max file locks")?.1.split_whitespace().next()?.parse().ok();
        let state = || read("stat")?.rsplit_once(") ")?.1.chars().next();
        self.0.is_some() && mark() == self.0 && state().is_some_and(|state| state != 'Z')
    }
}

#[cfg(not(target_os = "linux"))]
impl Mark {
    pub(super) fn wear(self) {
        let _ = self.0;
    }

    fn wearers(self) -> Vec<Pid> {
        Vec::new()
    }

    fn is_worn_by(self, _: Pid) -> bool {
        false
    }
}
