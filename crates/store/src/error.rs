//! The one error type of this crate.

use std::io;
use std::path::Path;

pub(crate) type Result<T, E = Error> = std::result::Result<T, E>;

/// Why the store could not do something. The text never holds a password or a document's secrets.
#[derive(Clone, Debug, thiserror::Error)]
#[error("{message}")]
pub struct Error {
    kind: ErrorKind,
    message: String,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum ErrorKind {
    /// The database cannot be reached, is busy or has no room: worth a 503 and another try. A write that
    /// lost its connection while committing may have taken effect.
    Unavailable,
    /// A document with this id exists already.
    Exists,
    /// Another document of the tenant and kind has one of these names.
    NameTaken,
    /// Another document, perhaps of another tenant, holds this claim.
    ClaimTaken,
    /// The document to update or delete does not exist.
    NotFound,
    /// The document changed since it was read. Read it again and retry.
    Stale,
    /// The batch would take a tenant past its quota.
    Quota,
    /// An argument or a setting cannot be used.
    Invalid,
    /// The secret is not the one that the data key is wrapped with.
    WrongSecret,
    /// A later version of toolyard has migrated the database.
    NewerSchema,
    /// Anything else that the database or the file system refused.
    Internal,
}

impl Error {
    pub(crate) fn new(kind: ErrorKind, message: impl Into<String>) -> Error {
        Error { kind, message: message.into() }
    }

    pub(crate) fn invalid(message: impl Into<String>) -> Error {
        Error::new(ErrorKind::Invalid, message)
    }

    pub(crate) fn internal(message: impl Into<String>) -> Error {
        Error::new(ErrorKind::Internal, message)
    }

    pub(crate) fn unavailable(cause: impl std::fmt::Display) -> Error {
        Error::new(ErrorKind::Unavailable, format!("the database is unavailable: {cause}"))
    }

    pub(crate) fn file(path: &Path, cause: io::Error) -> Error {
        Error::internal(format!("cannot use {}: {cause}; check its permissions and its disk", path.display()))
    }

    pub fn kind(&self) -> ErrorKind {
        self.kind
    }
}
