//! A supervised MCP client: talks to one server over any transport and revision, and keeps it alive.

mod config;
#[allow(dead_code)]
mod host;
#[allow(dead_code)]
mod net;
#[allow(dead_code)]
mod process;
mod redact;

pub use config::{
    Addresses, ClientCertificate, HttpConfig, HttpStyle, Protocol, Redirects, RetryPolicy, Sandbox,
    ServerConfig, StdioConfig, Transport, Verify,
};
pub use host::{Host, HostOptions, Osv, StderrLog};
pub use process::suspicious;
pub use redact::Redactor;
