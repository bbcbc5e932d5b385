//! Why a request about runs is refused.

#[derive(Clone, Debug, thiserror::Error)]
#[error("{message}")]
pub struct Error {
    pub kind: ErrorKind,
    /// Hermes's name for the case, where there is one.
    pub code: Option<&'static str>,
    /// The field at fault.
    pub param: Option<&'static str>,
    pub message: String,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum ErrorKind {
    Invalid,
    Unauthenticated,
    Forbidden,
    NotFound,
    Conflict,
    Limit,
    Unavailable,
}

impl Error {
    pub fn new(kind: ErrorKind, code: &'static str, message: impl Into<String>) -> Error {
        Error { kind, code: Some(code), param: None, message: message.into() }
    }

    pub fn invalid(param: &'static str, fault: impl std::fmt::Display) -> Error {
        Error {
            kind: ErrorKind::Invalid,
            code: None,
            param: Some(param),
            message: format!("`{param}` {fault}"),
        }
    }

    pub(crate) fn not_found() -> Error {
        let why = "This key has no such run. Check the id; a run is forgotten after `runs.retention`";
        Error::new(ErrorKind::NotFound, "run_not_found", why)
    }
}

impl From<toolyard_store::Error> for Error {
    fn from(cause: toolyard_store::Error) -> Error {
        tracing::warn!("runs cannot be read or stored: {cause}");
        Error::new(
            ErrorKind::Unavailable,
            "store_unavailable",
            "The database cannot be used. Try again shortly",
        )
    }
}

impl From<toolyard_policy::Denial> for Error {
    fn from(denial: toolyard_policy::Denial) -> Error {
        Error::new(ErrorKind::Unauthenticated, "invalid_api_key", format!("{denial}. {}", denial.remedy()))
    }
}
