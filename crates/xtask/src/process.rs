//! Child processes that cannot hang the run or outlive it, and whose output explains a failure.

use std::fs::File;
use std::io::{Read, Seek};
use std::net::{SocketAddr, TcpListener, TcpStream};
use std::path::PathBuf;
use std::process::{Child, Command, ExitStatus, Stdio};
use std::time::{Duration, Instant};

use anyhow::{Context, Result, bail, ensure};
use rustix::process::{Pid, Signal, kill_process};

/// Generous, because a first install on a busy machine is slow. Only a hang should reach it.
const PATIENCE: Duration = Duration::from_secs(600);
const GRACE: Duration = Duration::from_secs(40);
const TAIL_LINES: usize = 60;

/// A running program. Dropping it stops the program.
pub(crate) struct Process {
    name: String,
    child: Child,
    stdout: File,
    stderr: File,
}

impl Process {
    pub(crate) fn start(command: &mut Command) -> Result<Process> {
        let name = command.get_program().display().to_string();
        // Files, not pipes: nobody has to drain them. Reading through a second handle leaves the writer's offset alone.
        let (stdout, stderr) = (tempfile::NamedTempFile::new()?, tempfile::NamedTempFile::new()?);
        command.stdin(Stdio::null()).stdout(stdout.reopen()?).stderr(stderr.reopen()?);
        let child = command.spawn().with_context(|| format!("cannot start {name}; is it installed?"))?;
        Ok(Process { name, child, stdout: stdout.into_file(), stderr: stderr.into_file() })
    }

    pub(crate) fn pid(&self) -> u32 {
        self.child.id()
    }

    /// Waits until `probe` gives a value, and fails early if the program exits.
    pub(crate) fn wait_for<T>(&mut self, what: &str, mut probe: impl FnMut() -> Option<T>) -> Result<T> {
        let outcome = poll(PATIENCE, || probe().map(Ok).or_else(|| self.exited().map(Err)));
        match outcome {
            Some(Ok(value)) => Ok(value),
            Some(Err(status)) => bail!("{} ended ({status}) before {what}\n{}", self.name, self.tail()),
            None => bail!("{} took over {PATIENCE:?} before {what}\n{}", self.name, self.tail()),
        }
    }

    pub(crate) fn wait_until_listening(&mut self, address: SocketAddr) -> Result<()> {
        self.wait_for("it listened", || TcpStream::connect(address).ok().map(drop))
    }

    /// Waits for a successful exit, and returns the standard output.
    pub(crate) fn finish(mut self) -> Result<String> {
        let Some(status) = poll(PATIENCE, || self.exited()) else {
            bail!("{} did not end within {PATIENCE:?}\n{}", self.name, self.tail());
        };
        ensure!(status.success(), "{} failed ({status})\n{}", self.name, self.tail());
        Ok(read(&self.stdout))
    }

    /// Sends SIGTERM. The program is not reaped, so its accounts stay readable after it exits.
    pub(crate) fn terminate(&self) {
        self.signal(Signal::TERM);
    }

    pub(crate) fn signal(&self, signal: Signal) {
        let _ = kill_process(Pid::from_child(&self.child), signal);
    }

    /// The last lines of both outputs.
    pub(crate) fn tail(&self) -> String {
        let (stdout, stderr) = (read(&self.stdout), read(&self.stderr));
        let last = |text: &str| {
            let skipped = text.lines().count().saturating_sub(TAIL_LINES);
            text.lines().skip(skipped).map(|line| format!("  | {line}\n")).collect::<String>()
        };
        last(&stdout) + &last(&stderr)
    }

    fn exited(&mut self) -> Option<ExitStatus> {
        self.child.try_wait().ok().flatten()
    }
}

impl Drop for Process {
    fn drop(&mut self) {
        if self.exited().is_none() {
            self.terminate();
            if poll(GRACE, || self.exited()).is_none() {
                let _ = self.child.kill();
                let _ = self.child.wait();
            }
        }
    }
}

/// Runs a program to a successful end, and returns its standard output.
pub(crate) fn run(command: &mut Command) -> Result<String> {
    Process::start(command)?.finish()
}

/// Asks again and again, often at first, so that short waits are measured closely and long ones cost little.
pub(crate) fn poll<T>(limit: Duration, mut probe: impl FnMut() -> Option<T>) -> Option<T> {
    let start = Instant::now();
    while start.elapsed() < limit {
        if let Some(value) = probe() {
            return Some(value);
        }
        std::thread::sleep(
            (start.elapsed() / 50).clamp(Duration::from_millis(1), Duration::from_millis(100)),
        );
    }
    None
}

/// For programs that cannot listen on port 0 and say what they got.
pub(crate) fn free_address() -> Result<SocketAddr> {
    Ok(TcpListener::bind("127.0.0.1:0")?.local_addr()?)
}

pub(crate) fn search_path() -> Vec<PathBuf> {
    std::env::split_paths(&std::env::var_os("PATH").unwrap_or_default()).collect()
}

/// A program of the system's, which Debian may keep off a user's `PATH`.
pub(crate) fn system_program(name: &str, package: &str) -> Result<PathBuf> {
    let folders = search_path().into_iter().chain(["/usr/sbin".into()]);
    folders
        .map(|folder| folder.join(name))
        .find(|program| program.is_file())
        .with_context(|| format!("this needs {name}; on Debian, `apt-get install {package}`"))
}

fn read(mut file: &File) -> String {
    let mut bytes = Vec::new();
    let _ = file.rewind().and_then(|()| file.read_to_end(&mut bytes));
    String::from_utf8_lossy(&bytes).into_owned()
}
