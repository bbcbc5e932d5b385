//! A supervised MCP client: talks to one server over any transport and revision, and keeps it alive.

mod config;
mod process;

pub use config::{
    Addresses, ClientCertificate, HttpConfig, HttpStyle, Protocol, Redirects, RetryPolicy, Sandbox,
    ServerConfig, StdioConfig, Transport, Verify,
};
pub use process::suspicious;
