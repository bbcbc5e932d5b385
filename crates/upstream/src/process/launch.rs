//! The step from a configuration to a running process. It blocks.

use std::io;
use std::os::unix::process::CommandExt;
use std::path::Path;
use std::process::{Command, Stdio};

use rustix::io::Errno;

use super::SpawnError;
use super::command::Invocation;
use super::exposure::Exposure;
use super::family::Family;
use super::mark::Mark;
use super::wall::Wall;
use super::watchdog::Watch;
use crate::config::StdioConfig;
use crate::host::ProcessSlot;

pub(super) fn launch(
    stdio: &StdioConfig,
    slot: ProcessSlot,
    exposure: &mut Exposure,
) -> Result<Family, SpawnError> {
    let invocation = Invocation::prepare(stdio)?;
    let wall = stdio.sandbox.as_ref().map(|sandbox| Wall::build(sandbox, &invocation, exposure));
    let wall = wall.transpose().map_err(SpawnError::permanent)?;
    let watch = Watch::new().map_err(|error| match error.kind() {
        io::ErrorKind::NotFound => SpawnError::permanent(
            "/bin/sh is missing, and is needed to stop servers after a crash; install a POSIX shell".into(),
        ),
        _ => SpawnError::transient(error),
    })?;

    let mut command = Command::new(&invocation.program);
    command.args(&invocation.args).env_clear().envs(&invocation.env);
    command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped());
    if let Some(cwd) = &invocation.cwd {
        command.current_dir(cwd);
    }
    detach(&mut command, watch.mark(), wall);
    let leader =
        command.spawn().map_err(|error| explain(&error, &invocation.program, stdio.sandbox.is_some()))?;
    Family::new(leader, watch, slot).map_err(SpawnError::transient)
}

/// Gives the child a session of its own, its mark and its wall, before its program runs.
///
/// Spawning from a walled thread would need no `unsafe`, but that thread would be inside the wall with the
/// child, which could read all our memory through it for as long as the thread lived.
#[allow(unsafe_code)]
pub(super) fn detach(command: &mut Command, mark: Mark, mut wall: Option<Wall>) {
    let in_child = move || {
        rustix::process::setsid()?;
        mark.wear();
        wall.as_mut().map_or(Ok(()), Wall::enter)
    };
    // SAFETY: between fork and exec the closure only makes system calls, on values prepared beforehand. It
    // neither allocates nor locks.
    unsafe { command.pre_exec(in_child) };
}

fn explain(error: &io::Error, program: &Path, walled: bool) -> SpawnError {
    let remedy = match Errno::from_io_error(error) {
        Some(Errno::NOENT) => "install the interpreter that its first line names",
        Some(Errno::ACCESS | Errno::PERM) if walled => {
            "move it out of the gateway's private folders, list what it needs in the sandbox's `read`, or \
             set `sandbox: false`"
        }
        Some(Errno::ACCESS | Errno::PERM) => "check its permissions and those of `cwd`",
        Some(Errno::NOEXEC) => "it is not a program for this machine; a script needs a `#!` line",
        Some(Errno::TOOBIG) => "shorten `args` and `env`",
        None if error.kind() == io::ErrorKind::InvalidInput => "remove the NUL byte from `args`",
        _ => return SpawnError::transient(error),
    };
    SpawnError::permanent(format!("cannot run {}: {error}; {remedy}", program.display()))
}
