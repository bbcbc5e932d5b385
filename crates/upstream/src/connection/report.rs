//! What the operator's log says about a connection.

use std::time::Instant;

use toolyard_wire::Revision;
use tracing::field::display;
use tracing::{debug, info, warn};

use super::Shared;
use crate::{Error, ListKind, State};

/// Its errors are already redacted.
pub(super) enum Report {
    Connected {
        revision: Revision,
        pid: Option<u32>,
        notable: bool,
    },
    NotConnected(Error),
    Lost(Error),
    /// An end that is no news: an expired session, a refused era, or the same failure again.
    Routine(Error),
    GivenUp {
        state: State,
        probe_at: Option<Instant>,
    },
    BreakerOpened,
    BreakerClosed,
    CutShort {
        kind: ListKind,
        pages: usize,
    },
}

impl Report {
    pub(super) fn write(self, shared: &Shared) {
        let (tenant, server) = (shared.options.host.tenant().map(display), &shared.options.name);
        let retry = &shared.config.retry;
        match self {
            Report::Connected { revision, pid, notable: true } => {
                info!(tenant, %server, protocol = %revision.as_str(), pid, "connected");
            }
            Report::Connected { .. } => debug!(tenant, %server, "connected"),
            Report::NotConnected(error) => warn!(tenant, %server, "not connected: {}", advice(&error)),
            Report::Lost(error) => warn!(tenant, %server, "lost: {}", advice(&error)),
            Report::Routine(error) => debug!(tenant, %server, "{error}"),
            Report::GivenUp { state, probe_at: Some(at) } => {
                let wait = at.saturating_duration_since(Instant::now());
                warn!(tenant, %server, "{}: it offers no tools, and is tried again within {wait:.0?}", state.name());
            }
            Report::GivenUp { state, probe_at: None } => {
                warn!(tenant, %server, "{}: it offers no tools; correct its settings and reload", state.name());
            }
            Report::BreakerOpened => warn!(
                tenant, %server,
                "breaker opened after {} failures in a row: calls are refused for {:?}",
                retry.breaker_failures, retry.breaker_open
            ),
            Report::BreakerClosed => info!(tenant, %server, "breaker closed"),
            Report::CutShort { kind, pages } => {
                warn!(tenant, %server, "{} has more than {pages} pages; the rest are left out", kind.method());
            }
        }
    }
}

fn advice(error: &Error) -> String {
    error.remedy().map_or_else(|| error.to_string(), |remedy| format!("{error}; {remedy}"))
}
