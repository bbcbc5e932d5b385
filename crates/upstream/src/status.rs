//! What is known about a server, and about the connection to it.

use std::time::SystemTime;

use toolyard_wire::{Json, Object, Revision};

use crate::{Error, ListKind};

/// What a server said about itself in the handshake.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct ServerInfo {
    pub revision: Revision,
    pub capabilities: Object,
    /// Its name, version and so on.
    pub server_info: Option<Json>,
    pub instructions: Option<String>,
    /// It issued an HTTP session id.
    pub stateful: bool,
}

impl ServerInfo {
    pub(crate) fn declares(&self, capability: &str) -> bool {
        self.capabilities.present(capability).is_some_and(|value| *value != Json::FALSE)
    }

    pub(crate) fn offers(&self, kind: ListKind) -> bool {
        // A server that declares nothing at all has forgotten to.
        self.declares(kind.capability()) || (kind == ListKind::Tools && self.capabilities.is_empty())
    }

    pub(crate) fn announces(&self, kind: ListKind) -> bool {
        let flag =
            self.capabilities.get(kind.capability()).and_then(|declared| declared.member("listChanged"));
        flag == Some(Json::TRUE)
    }
}

/// A connection's health at one moment.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Status {
    pub state: State,
    /// When it entered this state.
    pub since: SystemTime,
    /// Why the last attempt or session ended, until there is a new session.
    pub error: Option<Error>,
    pub next_retry: Option<SystemTime>,
    pub breaker: Breaker,
    /// The child process of a connected stdio server.
    pub pid: Option<u32>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum State {
    /// Not used yet.
    Configured,
    /// Not started; its catalogue comes from the schema cache.
    Lazy,
    Connecting,
    Connected,
    /// Stopped for being idle or old. The next request starts it again.
    Idle,
    Reconnecting,
    /// It has worked, but its retries are used up. It is probed now and then.
    Parked,
    /// It has never worked, and its retries are used up.
    Failed,
    Closed,
}

impl State {
    pub fn name(self) -> &'static str {
        match self {
            State::Configured => "configured",
            State::Lazy => "lazy",
            State::Connecting => "connecting",
            State::Connected => "connected",
            State::Idle => "idle",
            State::Reconnecting => "reconnecting",
            State::Parked => "parked",
            State::Failed => "failed",
            State::Closed => "closed",
        }
    }
}

/// The state of the circuit breaker.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Breaker {
    /// Calls go through.
    Closed,
    /// Calls fail at once.
    Open,
    /// One call goes through, as a trial.
    HalfOpen,
}

impl Breaker {
    pub fn name(self) -> &'static str {
        match self {
            Breaker::Closed => "closed",
            Breaker::Open => "open",
            Breaker::HalfOpen => "half_open",
        }
    }
}
