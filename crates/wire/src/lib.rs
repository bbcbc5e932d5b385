//! JSON-RPC and MCP envelopes over raw JSON, and translation between protocol revisions.
//!
//! Nothing here does I/O or builds a tree of a payload. A [`Json`] is a checked slice of the bytes that
//! arrived, and an [`Object`] opens one level of it, so whatever is not replaced keeps its bytes.

mod capabilities;
mod error;
mod json;
mod message;
mod revision;
mod secret;

pub mod adapt;
pub mod meta;
pub mod routing;
pub mod sse;

pub use capabilities::{ClientCapabilities, LogLevel};
pub use error::{RpcError, code};
pub use json::{DEFAULT_MAX_DEPTH, Json, JsonError, Kind, Object, Pieces};
pub use message::{Frame, Malformed, Message, Notification, Request, RequestId, Response};
pub use revision::{Era, Revision};
pub use secret::Secret;
