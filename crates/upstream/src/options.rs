//! How a connection fits into the program around it.

use std::sync::Arc;

use tokio::sync::Semaphore;
use toolyard_wire::{ClientCapabilities, Object};

use crate::{Departure, Host, HostOptions, ListKind, Protocol, Question, SchemaCache};

#[derive(Clone)]
#[non_exhaustive]
pub struct Options {
    /// The server's name in logs.
    pub name: Arc<str>,
    pub host: Host,
    /// Declared in a legacy handshake.
    pub capabilities: ClientCapabilities,
    /// Overrides the configuration's.
    #[doc(hidden)]
    pub protocol: Option<Protocol>,
    /// Only one client ever uses the connection, so whatever the server says is meant for that client.
    pub exclusive: bool,
    pub observer: Option<Arc<dyn Observer>>,
    /// Where a `lazy` server's catalogue is kept between runs.
    pub schema_cache: Option<Arc<dyn SchemaCache>>,
    /// Stands in for `max_concurrent_requests`, to share the cap between connections.
    #[doc(hidden)]
    pub slots: Option<Arc<Semaphore>>,
    /// Connections that this one replaces. It starts once they are gone.
    #[doc(hidden)]
    pub predecessors: Vec<Departure>,
}

impl Options {
    pub fn new(name: impl Into<Arc<str>>) -> Options {
        Options {
            name: name.into(),
            host: Host::new(HostOptions::default()),
            capabilities: ClientCapabilities::NONE,
            protocol: None,
            exclusive: false,
            observer: None,
            schema_cache: None,
            slots: None,
            predecessors: Vec::new(),
        }
    }
}

/// Hears what belongs to the connection as a whole. Its methods must not block.
///
/// An observer that owns a clone of its connection keeps that open until it is closed explicitly.
pub trait Observer: Send + Sync {
    /// A list was fetched again and differs, became available, or was withdrawn because the server is parked.
    /// Where the server `announced` a change, this is called even if the list is the same.
    fn listing_changed(&self, _kind: ListKind, _announced: bool) {}

    /// A session was lost, or an attempt failed for a new reason.
    fn failed(&self) {}

    fn resource_updated(&self, _params: Object) {}

    /// On exclusive connections only. On others, a message that no request owns goes to the server's log.
    fn log(&self, _params: Object) {}

    fn elicitation_complete(&self, _params: Object) {}

    /// A question that no call can have caused, or on an exclusive connection one that no call listens for.
    fn question(&self, _question: Question) {}
}
