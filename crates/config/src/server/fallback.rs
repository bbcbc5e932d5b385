//! When a running server may outlast a fault in its entry.

use toolyard_upstream::Transport;

use super::Server;
use crate::Diagnostic;
use crate::read::{Field, same_word};

/// Settings that keep nobody out. `command` and `url` are not among them, since the operator's lists of what may
/// be run and reached refuse an entry through those.
const HARMLESS: &[&str] = &[
    "args",
    "connect_timeout",
    "cwd",
    "keepalive_interval",
    "lifecycle",
    "max_concurrent_requests",
    "retry",
    "schemas",
    "startup_timeout_ms",
    "startup_timeout_sec",
    "timeout",
    "tool_timeout_sec",
    "utility_tools",
];

/// Whether every error noted since `mark` is in a harmless setting of `entry`.
pub(super) fn are_harmless(entry: &Field<'_>, mark: usize) -> bool {
    let path = format!("{}.", entry.locate(Diagnostic::error("", "")).field);
    let notes = entry.reader.notes.diagnostics.borrow();
    notes.iter().skip(mark).filter(|note| note.is_error()).all(|error| {
        let key = error.field.strip_prefix(&path).and_then(|rest| rest.split(['.', '[']).next());
        key.is_some_and(|key| HARMLESS.iter().any(|harmless| same_word(harmless, key)))
    })
}

impl Server {
    /// This faulty entry with the connection of the `running` one, so that its rules hold all the same. `None`
    /// if a fault may bear on access, or if a credential or the sandbox has changed.
    pub fn falling_back_on(&self, running: &Server) -> Option<Server> {
        let (read, kept) = (self.flawed.as_ref()?, running.connection.as_ref().ok()?);
        let same_reach = match (&read.transport, &kept.transport) {
            (Transport::Stdio(read), Transport::Stdio(kept)) => read.env == kept.env,
            (read, kept) => read == kept,
        };
        let is_safe = same_reach
            && read.secrets == kept.secrets
            && self.credentials == running.credentials
            && self.sandbox == running.sandbox;
        is_safe.then(|| Server { connection: Ok(kept.clone()), flawed: None, ..self.clone() })
    }
}
