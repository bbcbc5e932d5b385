//! Runs: their lifecycle and events, the agent loop and delegation.
//!
//! This crate is a part of the `toolyard` binary, and has no stable API.
//!
//! A run is driven either by our own agent or, with a token, by somebody else's. What it may call and what its
//! calls carry is the gateway's business ([`toolyard_gateway::Run`]); this crate keeps its story, in memory while
//! it lives and in the store from its creation on. Each live run has one task, which writes its last event.

#![doc(hidden)]
// Proving that a gateway is `Send` goes through its persistent maps, which nest deeply.
#![recursion_limit = "256"]

mod agent;
mod control;
mod create;
mod error;
mod events;
mod forms;
mod homes;
mod log;
mod request;
mod saver;
mod service;
mod summary;

pub use create::{Created, Submission};
pub use error::{Error, ErrorKind};
pub use events::Frame;
pub use service::Runs;
