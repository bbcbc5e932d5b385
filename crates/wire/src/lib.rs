//! JSON-RPC and MCP envelopes over raw JSON, and translation between protocol revisions.
//!
//! Nothing here does I/O or builds a tree of a payload. A [`Json`] is a checked slice of the bytes that
//! arrived, and an [`Object`] opens one level of it, so whatever is not replaced keeps its bytes.
//!
//! The stable API is the types that `toolyard-upstream` takes and gives. The rest is hidden.

mod capabilities;
mod error;
mod json;
mod message;
mod revision;
mod secret;

pub use capabilities::{ClientCapabilities, LogLevel};
pub use error::{RpcError, code};
pub use json::{Json, JsonError, Kind, Object};
pub use revision::{Era, Revision};
pub use secret::Secret;

// For toolyard's other crates, and no part of the stable API.
#[doc(hidden)]
pub use {
    json::{DEFAULT_MAX_DEPTH, Pieces},
    message::{Frame, Malformed, Message, Notification, Request, RequestId, Response},
};
#[doc(hidden)]
pub mod adapt;
#[doc(hidden)]
pub mod meta;
#[doc(hidden)]
pub mod routing;
#[doc(hidden)]
pub mod sse;
