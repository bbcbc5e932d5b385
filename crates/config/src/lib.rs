//! Reads toolyard's configuration, and that of Hermes, LiteLLM and MCP clients, into typed values.
//!
//! This crate is a part of the `toolyard` binary, and has no stable API.
//!
//! [`load`] parses each file to one tree with line numbers, and reads every dialect from that tree. A fault
//! puts the smallest thing around it out of use: a server, a key, a tenant, or else the whole configuration.
//! [`server_from_document`] sends a body from the management API through the same reader.

#![doc(hidden)]

mod adopt;
mod approvals;
mod diagnostic;
mod files;
mod home;
mod jwt;
mod keys;
mod load;
mod mask;
mod model;
mod pasted;
mod profiles;
mod read;
mod runs;
mod schema;
mod server;
mod settings;
mod source;
mod syntax;
mod tenant;
mod units;
mod variables;

pub use adopt::entries_in;
pub use approvals::{Approvals, Webhook};
pub use diagnostic::{Diagnostic, Severity};
pub use jwt::{ConsoleClient, Jwt};
pub use load::{Config, load};
pub use mask::MASK;
pub use model::{Model, Models};
pub use pasted::pasted_servers;
pub use runs::{Delegation, RunSettings};
pub use schema::schema;
pub use server::{
    Assertion, Author, CallerInput, Held, Isolation, LOGIN_PORTS, Missing, MissingCredential, OAuth,
    OAuthFlow, Personal, Sampling, SamplingLog, SandboxSetting, Server, server_from_document,
};
pub use server::{CuratedTool, Curation, DeclaredTool, FixedValue, Pinning};
pub use settings::{Audit, AuditArguments, Limits, Naming, NamingStyle, Quotas, Settings, WhenFull};
pub use tenant::{Agent, Tenant, ToolSearch};
pub use units::{InvalidDuration, parse_duration, period_as_duration};
pub use variables::Environment;
