//! A supervised MCP client: talks to one server over any transport and revision, and keeps it alive.
//!
//! A [`Connection`] starts its server on first use, over stdio, Streamable HTTP or the old HTTP+SSE, and finds
//! out which revision it speaks. It restarts a server that dies, backs off from one that keeps failing, renews
//! an expired session and keeps the lists fresh. Requests overlap, and arguments and results keep their bytes.
//!
//! ```no_run
//! use std::sync::Arc;
//!
//! use toolyard_upstream::{Connection, ListKind, Options, Request, ServerConfig, StdioConfig, Transport};
//! use toolyard_wire::Object;
//!
//! # async fn example() -> Result<(), toolyard_upstream::Error> {
//! let config = ServerConfig::new(Transport::Stdio(StdioConfig::new("uvx", ["mcp-server-time"])));
//! let server = Connection::new(Arc::new(config), Options::new("time"));
//!
//! for tool in &server.list(ListKind::Tools).await?.items {
//!     println!("{tool}");
//! }
//! let arguments = Object::new().with("timezone", "Europe/Lisbon");
//! let params = Object::new().with("name", "get_current_time").with("arguments", arguments);
//! println!("{}", server.request(Request::new("tools/call", params)).await?);
//!
//! server.close().await;
//! # Ok(())
//! # }
//! ```
//!
//! Two rules hold on every transport:
//!
//! - **A call runs at most once.** It is sent again only if it was never written, or if an HTTP status turned
//!   it away with its session. [`Error::may_have_run`] says whether you may safely repeat one that failed.
//! - **What a server says reaches its own caller or nobody.** Progress, logs and [`Question`]s go to a
//!   request's [`Listener`] only where they provably belong to it, or to its [`ClientId`]. The rest goes to the
//!   connection's [`Observer`], or is refused.

mod bearer;
mod cache;
mod config;
mod connection;
mod error;
mod host;
mod listing;
mod net;
mod openapi;
mod options;
mod process;
mod redact;
mod request;
mod session;
mod status;
mod supervisor;
#[cfg(test)]
mod testing;

pub use bearer::{Bearer, TokenSource};
pub use cache::{FolderCache, SchemaCache};
pub use config::{
    Addresses, ClientCertificate, HttpConfig, HttpStyle, Protocol, Redirects, RetryPolicy, Sandbox,
    ServerConfig, StdioConfig, Transport, Verify,
};
pub use connection::{Connection, Subscription};
pub use error::{Error, ErrorKind};
pub use host::{Host, HostOptions, Osv, StderrLog};
pub use listing::{ListKind, Listing};
#[cfg(feature = "fuzzing")]
#[doc(hidden)]
pub use openapi::fuzzing::fuzz_openapi;
pub use options::{Observer, Options};
pub use request::{ClientId, Listener, Request};
pub use session::Question;
pub use status::{Breaker, ServerInfo, State, Status};

// For toolyard's other crates, and no part of the stable API.
#[doc(hidden)]
pub use {
    connection::Departure,
    host::{PrivatePaths, ProcessSlot},
    net::{Client as HttpClient, NetError},
    openapi::{Api, ApiSource, OpenApi},
    process::{is_project, suspicious},
    redact::Redactor,
    session::CLIENT_INFO,
};
