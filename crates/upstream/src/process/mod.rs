//! Starts child processes, and makes sure that they and their descendants end.

mod child;
mod command;
mod exposure;
mod family;
#[cfg(target_os = "linux")]
mod installation;
mod launch;
mod mark;
#[cfg(target_os = "linux")]
mod named;
mod screen;
mod stderr;
#[cfg(all(test, target_os = "linux"))]
mod tests;
#[cfg_attr(not(target_os = "linux"), path = "no_wall.rs")]
mod wall;
mod watchdog;

use std::io;
use std::sync::Arc;

use tokio::process::{ChildStderr, ChildStdin, ChildStdout};

pub(crate) use child::Child;
pub(crate) use command::expand_home;
pub use command::is_project;
pub(crate) use screen::program_name;
pub use screen::suspicious;

use self::exposure::Exposure;
use crate::config::StdioConfig;
use crate::host::{Host, StderrLog};
use crate::redact::Redactor;

#[derive(Debug)]
pub(crate) struct Spawned {
    pub(crate) stdin: ChildStdin,
    pub(crate) stdout: ChildStdout,
    pub(crate) child: Child,
}

#[derive(Debug, thiserror::Error)]
#[error("{message}")]
pub(crate) struct SpawnError {
    pub(crate) message: String,
    pub(crate) kind: SpawnErrorKind,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum SpawnErrorKind {
    /// Trying again will not help until somebody changes something.
    Permanent,
    Transient,
    /// The host runs as many processes as it may.
    AtCapacity,
}

/// Checks the entry and starts it. Its stderr goes to `log`. Dropping the future leaves no process behind.
pub(crate) async fn spawn(
    stdio: &StdioConfig,
    host: &Host,
    log: &StderrLog,
    redactor: &Arc<Redactor>,
) -> Result<Spawned, SpawnError> {
    let started = async {
        if let Some(reason) = suspicious(stdio) {
            return Err(SpawnError::permanent(reason));
        }
        if let Some(osv) = host.osv()
            && let Some(reason) = osv.refusal(stdio).await
        {
            return Err(SpawnError::permanent(reason));
        }
        let slot = host.reserve_process().map_err(|max| SpawnError {
            message: format!(
                "the limit of {max} server processes is reached; stop a server or raise the limit"
            ),
            kind: SpawnErrorKind::AtCapacity,
        })?;
        let (stdio, log, redactor) = (stdio.clone(), log.clone(), redactor.clone());
        let mut exposure = Exposure::new(host.private_paths());
        let start = move || {
            let family = launch::launch(&stdio, slot, &mut exposure)?;
            attach(family, exposure, log, redactor).map_err(SpawnError::transient)
        };
        tokio::task::spawn_blocking(start).await.map_err(SpawnError::transient)?
    };
    started
        .await
        .map_err(|error| SpawnError { message: redactor.clean(&error.message).into_owned(), ..error })
}

/// Hands the child's pipes to the runtime.
fn attach(
    mut family: family::Family,
    exposure: Exposure,
    log: StderrLog,
    redactor: Arc<Redactor>,
) -> io::Result<Spawned> {
    let (stdin, stdout, stderr) = family.take_pipes().ok_or(io::ErrorKind::BrokenPipe)?;
    let (stdin, stdout) = (ChildStdin::from_std(stdin)?, ChildStdout::from_std(stdout)?);
    log.note(&format!("[started process {}]", family.pid()));
    let drain = tokio::spawn(stderr::drain(ChildStderr::from_std(stderr)?, log, redactor));
    Ok(Spawned { stdin, stdout, child: Child::new(family, exposure, drain)? })
}

impl SpawnError {
    fn permanent(message: String) -> SpawnError {
        SpawnError { message, kind: SpawnErrorKind::Permanent }
    }

    fn transient(cause: impl std::fmt::Display) -> SpawnError {
        let message = format!("cannot start a process: {cause}; check the machine's memory and `ulimit -a`");
        SpawnError { message, kind: SpawnErrorKind::Transient }
    }
}
