//! A supervised MCP client: talks to one server over any transport and revision, and keeps it alive.

mod config;

pub use config::{
    ClientCertificate, HttpConfig, HttpStyle, Protocol, Redirects, RetryPolicy, ServerConfig, StdioConfig,
    Transport, Verify,
};
