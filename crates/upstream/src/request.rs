//! One request to a server, and the way back to whoever made it.

use std::sync::Arc;
use std::time::Duration;

use http::{HeaderName, HeaderValue};
use toolyard_wire::{ClientCapabilities, LogLevel, Object};

use crate::Question;

#[derive(Clone)]
#[non_exhaustive]
pub struct Request<'a> {
    pub method: &'static str,
    /// The `_meta` keys and routing headers that the server's era needs are added.
    pub params: Object,
    pub client: ClientId,
    /// Declared to a modern server. A legacy one has those of [`Options`](crate::Options).
    pub capabilities: ClientCapabilities,
    /// Asks a modern server for log messages. For a legacy one, see
    /// [`Connection::want_logs`](crate::Connection::want_logs).
    pub log_level: Option<LogLevel>,
    /// Asks for progress. The token is the request's id; one in `params` is never sent.
    pub progress: bool,
    /// Further headers for an HTTP server. `Mcp-Param-*` go to modern ones only.
    pub headers: &'a [(HeaderName, HeaderValue)],
    pub listener: Option<Arc<dyn Listener>>,
    /// Stands in for the server's `timeout`.
    pub timeout: Option<Duration>,
}

impl Request<'_> {
    pub fn new(method: &'static str, params: Object) -> Self {
        Request {
            method,
            params,
            client: ClientId::default(),
            capabilities: ClientCapabilities::NONE,
            log_level: None,
            progress: false,
            headers: &[],
            listener: None,
            timeout: None,
        }
    }
}

/// On whose behalf a request is made.
///
/// A question that names no request goes to a listener only if every call that could have caused it has the
/// same id, and either that id is `certain` or only one such call is still running.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub struct ClientId {
    pub id: u128,
    /// No other client can have this id.
    pub certain: bool,
}

/// Hears what provably belongs to one request. Its methods must not block.
pub trait Listener: Send + Sync {
    fn progress(&self, params: Object);
    fn log(&self, params: Object);
    fn question(&self, question: Question);
    fn elicitation_complete(&self, _params: Object) {}
}
