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
