//! Why one server could not be used.

use std::sync::Arc;

use toolyard_config::MissingCredential;
use toolyard_upstream::{Error, ErrorKind};

use crate::Ask;

/// The text completes "Server NAME: …", and holds no secret.
#[derive(Clone, Debug, thiserror::Error)]
pub enum Trouble {
    #[error("it is disabled; an admin can enable it")]
    Disabled,
    #[error("it cannot start: {0}")]
    Misconfigured(String),
    #[error("{0}")]
    Credential(MissingCredential),
    /// The caller has to connect an account.
    #[error("{0}")]
    Account(Arc<Ask>),
    /// The issuer gave no token.
    #[error("{0}")]
    Token(String),
    #[error("{0}{remedy}", remedy = .0.remedy().map(|remedy| format!("; {remedy}")).unwrap_or_default())]
    Upstream(#[from] Error),
    #[error("it has not answered yet; try again shortly")]
    Slow,
    #[error("all of its connections are busy; try again shortly")]
    Crowded,
    #[error("its tools are withheld, since their first pin is not stored: {0}")]
    Unpinned(String),
}

impl Trouble {
    /// The word for it in LiteLLM's `server_outcomes`.
    pub fn outcome(&self) -> &'static str {
        match self {
            Trouble::Slow => "timeout",
            Trouble::Account(_) => "auth_required",
            Trouble::Token(_) => "unreachable",
            Trouble::Upstream(error) => match error.kind() {
                ErrorKind::Timeout => "timeout",
                ErrorKind::Unauthorized => "auth_required",
                ErrorKind::Unavailable | ErrorKind::Lost | ErrorKind::Closed => "unreachable",
                _ => "internal",
            },
            _ => "internal",
        }
    }

    pub fn http_status(&self) -> Option<u16> {
        match self {
            Trouble::Upstream(error) => error.http_status(),
            _ => None,
        }
    }

    /// Whether waiting may end it, so that what the server last offered is still worth showing.
    pub(crate) fn may_pass(&self) -> bool {
        matches!(self.outcome(), "timeout" | "unreachable")
    }
}
