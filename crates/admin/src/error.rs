//! Why an operation was not carried out.

use toolyard_policy::Denial;

/// Its text gives cause and remedy, and is fit for the caller to read.
#[derive(Clone, Debug, thiserror::Error)]
#[error("{message}")]
pub struct Error {
    kind: ErrorKind,
    message: String,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum ErrorKind {
    Invalid,
    Unauthenticated,
    Forbidden,
    NotFound,
}

impl Error {
    pub(crate) fn new(kind: ErrorKind, message: impl Into<String>) -> Error {
        Error { kind, message: message.into() }
    }

    pub fn kind(&self) -> ErrorKind {
        self.kind
    }
}

impl From<Denial> for Error {
    fn from(denial: Denial) -> Error {
        let kind =
            if denial.is_unauthenticated() { ErrorKind::Unauthenticated } else { ErrorKind::Forbidden };
        Error::new(kind, format!("{denial}. {}", denial.remedy()))
    }
}

/// Refuses anybody but an admin of the caller's tenant. `action` completes "Only an admin may …".
pub(crate) fn require_admin(access: &toolyard_gateway::Access, action: &str) -> Result<(), Error> {
    if access.standing(access.tenant().state().policy())?.is_admin() {
        return Ok(());
    }
    Err(Error::new(ErrorKind::Forbidden, format!("Only an admin may {action}. Use an admin's key")))
}
