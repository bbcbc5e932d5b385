//! Why a management operation was not done.

use toolyard_policy::{Denial, Excess};

pub type Result<T, E = Error> = std::result::Result<T, E>;

/// The text names cause and remedy, and holds no secret.
#[derive(Clone, Debug, thiserror::Error)]
#[error("{message}")]
pub struct Error {
    kind: ErrorKind,
    message: String,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum ErrorKind {
    /// The request is understood, and cannot be done.
    Invalid,
    /// A field is missing, or has a value that it can never have.
    Malformed,
    /// The caller's key is no longer accepted.
    Unauthenticated,
    Forbidden,
    NotFound,
    /// An id, a name or a key's secret is in use.
    Taken,
    /// What the request is about has changed since its sender saw it.
    Outdated,
    /// The tenant may store no more.
    Quota,
    /// The tenant has used up its calls for this minute, or a caller its tries.
    RateLimited,
    /// The database is away or busy.
    Unavailable,
    Internal,
}

impl Error {
    pub fn new(kind: ErrorKind, message: impl Into<String>) -> Error {
        Error { kind, message: message.into() }
    }

    pub fn invalid(message: impl Into<String>) -> Error {
        Error::new(ErrorKind::Invalid, message)
    }

    pub fn malformed(message: impl Into<String>) -> Error {
        Error::new(ErrorKind::Malformed, message)
    }

    pub(crate) fn taken(message: impl Into<String>) -> Error {
        Error::new(ErrorKind::Taken, message)
    }

    /// `who` completes "only …", as in "an admin may register servers".
    pub(crate) fn only(who: &str) -> Error {
        Error::new(ErrorKind::Forbidden, format!("This is not allowed: only {who}"))
    }

    pub(crate) fn not_found(what: &str, name: impl std::fmt::Display) -> Error {
        let name = name.to_string();
        Error::new(ErrorKind::NotFound, format!("The {what} `{name:.128}` was not found; check the id"))
    }

    pub(crate) fn read_only(what: &str, name: impl std::fmt::Display) -> Error {
        Error::invalid(format!("The {what} `{name}` is defined in a config file; change it there and reload"))
    }

    pub fn kind(&self) -> ErrorKind {
        self.kind
    }
}

impl From<toolyard_store::Error> for Error {
    fn from(error: toolyard_store::Error) -> Error {
        use toolyard_store::ErrorKind as Store;
        let kind = match error.kind() {
            Store::Unavailable | Store::Stale => ErrorKind::Unavailable,
            Store::Exists | Store::NameTaken | Store::ClaimTaken => ErrorKind::Taken,
            Store::NotFound => ErrorKind::NotFound,
            Store::Quota => ErrorKind::Quota,
            Store::Invalid => ErrorKind::Invalid,
            _ => ErrorKind::Internal,
        };
        Error::new(kind, error.to_string())
    }
}

impl From<Denial> for Error {
    fn from(denial: Denial) -> Error {
        let kind =
            if denial.is_unauthenticated() { ErrorKind::Unauthenticated } else { ErrorKind::Forbidden };
        Error::new(kind, format!("{denial}. {}", denial.remedy()))
    }
}

impl From<Excess> for Error {
    fn from(excess: Excess) -> Error {
        Error::new(ErrorKind::Forbidden, excess.to_string())
    }
}

/// Refuses anybody but an admin of the caller's tenant. `action` completes "only an admin may …".
pub(crate) fn require_admin(access: &toolyard_gateway::Access, action: &str) -> Result<()> {
    let is_admin = access.standing(access.tenant().state().policy())?.is_admin();
    is_admin.then_some(()).ok_or_else(|| Error::only(&format!("an admin may {action}")))
}
