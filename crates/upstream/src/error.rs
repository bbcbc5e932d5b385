//! Why a request or a connection failed, and what follows from that.

use std::fmt;
use std::sync::Arc;
use std::time::Duration;

use toolyard_wire::{RpcError, code};

use crate::Redactor;
use crate::supervisor::{Fault, Outcome};

/// A failure, with the server's secrets removed. Cheap to clone.
#[derive(Clone, Debug)]
pub struct Error(Arc<Details>);

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum ErrorKind {
    /// The server's own JSON-RPC error, or one that stands for a result that is no object; see [`Error::rpc`].
    Rpc,
    Unavailable,
    Timeout,
    Unauthorized,
    /// The server does not speak the pinned era.
    EraRefused,
    /// The process or stream ended before the reply.
    Lost,
    TooLarge,
    /// The server's reply made no sense.
    Protocol,
    /// A cap was reached.
    Busy,
    Closed,
}

#[derive(Clone, Debug)]
struct Details {
    kind: ErrorKind,
    message: String,
    remedy: Option<&'static str>,
    rpc: Option<RpcError>,
    http_status: Option<u16>,
    retry_after: Option<Duration>,
    may_have_run: bool,
    /// It provably never ran, and its session is gone, so the next session may take it.
    resendable: bool,
    fault: Fault,
}

impl Error {
    pub fn kind(&self) -> ErrorKind {
        self.0.kind
    }

    /// The server's JSON-RPC error, with its code and data.
    pub fn rpc(&self) -> Option<&RpcError> {
        self.0.rpc.as_ref().filter(|_| self.0.kind == ErrorKind::Rpc)
    }

    pub fn http_status(&self) -> Option<u16> {
        self.0.http_status
    }

    /// False only where the request provably never ran, so that sending it again is safe.
    pub fn may_have_run(&self) -> bool {
        self.0.may_have_run
    }

    /// How long it is pointless to try again.
    pub fn retry_after(&self) -> Option<Duration> {
        self.0.retry_after
    }

    /// What an operator can do about it, where the message does not say.
    pub fn remedy(&self) -> Option<&str> {
        self.0.remedy
    }

    pub(crate) fn new(kind: ErrorKind, message: impl Into<String>) -> Error {
        Error(Arc::new(Details {
            kind,
            message: message.into(),
            remedy: None,
            rpc: None,
            http_status: None,
            retry_after: None,
            may_have_run: false,
            resendable: false,
            fault: match kind {
                ErrorKind::Unauthorized => Fault::Unauthorized,
                ErrorKind::EraRefused => Fault::Misconfigured,
                ErrorKind::Busy => Fault::AtCapacity,
                _ => Fault::Transient,
            },
        }))
    }

    pub(crate) fn from_rpc(rpc: RpcError) -> Error {
        Error::new(ErrorKind::Rpc, rpc.to_string()).ran(true).with_rpc(Some(rpc))
    }

    pub(crate) fn closed() -> Error {
        Error::new(ErrorKind::Closed, "the connection was closed")
    }

    pub(crate) fn lost(cause: impl Into<String>) -> Error {
        Error::new(ErrorKind::Lost, cause).ran(true)
    }

    pub(crate) fn nonsense(what: impl fmt::Display) -> Error {
        Error::new(ErrorKind::Protocol, format!("the server's reply is not valid MCP: {what}")).ran(true)
    }

    pub(crate) fn too_large(limit: usize) -> Error {
        Error::new(
            ErrorKind::TooLarge,
            format!("the server's reply is larger than the limit of {limit} bytes"),
        )
        .with_remedy("ask for less, or raise `limits.message_bytes`")
        .ran(true)
    }

    fn edit(mut self, change: impl FnOnce(&mut Details)) -> Error {
        change(Arc::make_mut(&mut self.0));
        self
    }

    pub(crate) fn recast(self, kind: ErrorKind, message: String) -> Error {
        self.edit(|error| (error.kind, error.message) = (kind, message))
    }

    pub(crate) fn ran(self, may_have_run: bool) -> Error {
        self.edit(|error| error.may_have_run = may_have_run)
    }

    pub(crate) fn resendable(self, resendable: bool) -> Error {
        self.edit(|error| (error.may_have_run, error.resendable) = (false, resendable))
    }

    pub(crate) fn with_remedy(self, remedy: &'static str) -> Error {
        self.edit(|error| error.remedy = Some(remedy))
    }

    pub(crate) fn with_rpc(self, rpc: Option<RpcError>) -> Error {
        self.edit(|error| error.rpc = rpc)
    }

    pub(crate) fn with_status(self, status: u16) -> Error {
        self.edit(|error| error.http_status = Some(status))
    }

    pub(crate) fn with_retry_after(self, wait: Option<Duration>) -> Error {
        self.edit(|error| error.retry_after = wait)
    }

    pub(crate) fn with_fault(self, fault: Fault) -> Error {
        self.edit(|error| error.fault = fault)
    }

    pub(crate) fn fault(&self) -> Fault {
        self.0.fault
    }

    pub(crate) fn is_resendable(&self) -> bool {
        self.0.resendable
    }

    /// Whether the server is saying that it has no such method.
    pub(crate) fn is_unsupported(&self) -> bool {
        self.rpc().is_some_and(|rpc| {
            let text = rpc.message.to_ascii_lowercase();
            let phrases = ["method not found", "unknown method", "not supported", "not implemented"];
            rpc.code == code::METHOD_NOT_FOUND || phrases.iter().any(|phrase| text.contains(phrase))
        })
    }

    /// What a request that ended so says about the server's health.
    pub(crate) fn outcome(&self) -> Outcome {
        match (self.0.kind, self.0.http_status) {
            _ if self.0.resendable => Outcome::Inconclusive,
            (ErrorKind::Rpc | ErrorKind::TooLarge, _) => Outcome::Answered,
            (ErrorKind::Timeout, _) => Outcome::TimedOut,
            (_, Some(401)) => Outcome::Unauthorized,
            // One caller's arguments can provoke these, and must not lock the others out.
            (_, Some(400 | 402 | 403 | 405..=499)) => Outcome::Inconclusive,
            (_, Some(_)) => Outcome::ErrorStatus,
            (ErrorKind::Unavailable | ErrorKind::Lost, _) => Outcome::TransportFailed,
            _ => Outcome::Inconclusive,
        }
    }

    pub(crate) fn redacted(self, redactor: &Redactor) -> Error {
        self.edit(|error| {
            error.message = redactor.clean(&error.message).into_owned();
            if let Some(rpc) = &mut error.rpc {
                rpc.message = redactor.clean(&rpc.message).into_owned();
                // Links carry tokens that are meant for the user.
                let has_links = rpc.code == code::URL_ELICITATION_REQUIRED;
                let clean = if has_links { Redactor::clean_known_in_json } else { Redactor::clean_json };
                rpc.data = rpc.data.take().map(|data| clean(redactor, &data).unwrap_or(data));
            }
        })
    }
}

impl fmt::Display for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.0.message)?;
        if self.0.may_have_run && matches!(self.0.kind, ErrorKind::Lost | ErrorKind::Closed) {
            f.write_str("; no reply came, so the outcome of the request is uncertain")?;
        }
        Ok(())
    }
}

impl std::error::Error for Error {}
