//! Ends our children when we cannot, as after `kill -9`.
//!
//! One small shell serves the whole process, and runs only while there are children. It reads their group
//! ids from a pipe; the end of that pipe means that we are gone.

use std::collections::BTreeSet;
use std::hash::{BuildHasher, RandomState};
use std::io::{self, Write};
use std::process::{Child, ChildStdout, Command, Stdio};
use std::sync::LazyLock;
use std::time::{Duration, Instant};

use parking_lot::Mutex;

use super::launch::detach;
use super::mark::Mark;

const SCRIPT: &str = include_str!("watchdog.sh");
/// Keeps a shell that cannot run from being restarted in a tight loop.
const SHORTEST_LIFE: Duration = Duration::from_millis(250);
/// A mark is nine digits that stand for this process, then nine that count its children.
const NINE_DIGITS: u64 = 1_000_000_000;

static MARK_PREFIX: LazyLock<u64> = LazyLock::new(|| {
    NINE_DIGITS / 10 + RandomState::new().hash_one(std::process::id()) % (NINE_DIGITS / 10 * 9)
});
static WATCHDOG: Mutex<Watchdog> =
    Mutex::new(Watchdog { shell: None, groups: BTreeSet::new(), watches: 0, issued: 0 });

struct Watchdog {
    shell: Option<Child>,
    groups: BTreeSet<u32>,
    watches: usize,
    issued: u64,
}

/// One child's claim on the watchdog. It is taken before the child starts, so the mark covers it from birth.
pub(super) struct Watch {
    mark: Mark,
    group: Option<u32>,
}

impl Watch {
    pub(super) fn new() -> io::Result<Watch> {
        let mut watchdog = WATCHDOG.lock();
        if watchdog.shell.as_mut().is_none_or(|shell| !matches!(shell.try_wait(), Ok(None))) {
            watchdog.restart()?;
        }
        watchdog.watches += 1;
        watchdog.issued = (watchdog.issued + 1) % NINE_DIGITS;
        Ok(Watch { mark: Mark(Some(*MARK_PREFIX * NINE_DIGITS + watchdog.issued)), group: None })
    }

    pub(super) fn mark(&self) -> Mark {
        self.mark
    }

    pub(super) fn cover(&mut self, group: u32) -> io::Result<()> {
        self.group = Some(group);
        let mut watchdog = WATCHDOG.lock();
        watchdog.groups.insert(group);
        watchdog.tell("add", group).or_else(|_| watchdog.restart())
    }

    /// Must come before the leader is reaped, which frees the group's id for reuse.
    pub(super) fn uncover(&mut self) {
        let Some(group) = self.group.take() else { return };
        let mut watchdog = WATCHDOG.lock();
        watchdog.groups.remove(&group);
        if let Err(error) = watchdog.tell("remove", group).or_else(|_| watchdog.restart()) {
            tracing::warn!("cannot restart the watchdog: {error}; servers may outlive a crash");
        }
    }
}

impl Drop for Watch {
    fn drop(&mut self) {
        self.uncover();
        let mut watchdog = WATCHDOG.lock();
        watchdog.watches -= 1;
        if watchdog.watches == 0 {
            watchdog.dismiss();
        }
    }
}

impl Watchdog {
    fn restart(&mut self) -> io::Result<()> {
        self.dismiss();
        let mut command = Command::new("/bin/sh");
        // Nothing here may name the product, or killing the gateway by that name would kill the watchdog too.
        command.args(["-c", SCRIPT, "watchdog", &MARK_PREFIX.to_string()]);
        command.args(self.groups.iter().map(u32::to_string));
        command.env_clear().env("PATH", "/usr/bin:/bin:/run/current-system/sw/bin").current_dir("/");
        command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::null());
        // Unmarked, so that it survives when we are ourselves the child of a gateway that ends us.
        detach(&mut command, Mark(None), None);
        let shell = self.shell.insert(command.spawn()?);
        let (pid, output) = (shell.id(), shell.stdout.take().ok_or(io::ErrorKind::BrokenPipe)?);
        let minder = std::thread::Builder::new().name("watchdog".into());
        minder.spawn(move || replace_at_exit(pid, output)).map(drop)
    }

    fn tell(&mut self, verb: &str, group: u32) -> io::Result<()> {
        let pipe =
            self.shell.as_mut().and_then(|shell| shell.stdin.as_mut()).ok_or(io::ErrorKind::BrokenPipe)?;
        pipe.write_all(format!("{verb} {group}\n").as_bytes())
    }

    fn dismiss(&mut self) {
        if let Some(mut shell) = self.shell.take() {
            let _ = shell.kill();
            let _ = shell.wait();
        }
    }
}

/// The shell prints nothing, so its output ends when it does.
fn replace_at_exit(pid: u32, mut output: ChildStdout) {
    let started = Instant::now();
    let _ = io::copy(&mut output, &mut io::sink());
    drop(output);
    std::thread::sleep(SHORTEST_LIFE.saturating_sub(started.elapsed()));
    let mut watchdog = WATCHDOG.lock();
    if watchdog.shell.as_ref().is_some_and(|shell| shell.id() == pid) {
        match watchdog.restart() {
            Ok(()) => tracing::warn!("the watchdog ended, and was restarted"),
            Err(error) => tracing::warn!("cannot restart the watchdog: {error}; servers may outlive a crash"),
        }
    }
}
