//! The real binary, seen from outside: raw clients in front of it, and scripted servers behind it.

mod support;

mod bad_clients;
mod bad_servers;
mod cancellation;
mod catalogue;
mod changes;
mod command_line;
mod endpoint;
mod grants;
mod isolation;
mod names;
mod older_clients;
mod parked_calls;
mod passthrough;
mod privacy;
mod progress_and_logs;
mod questions;
mod resources;
mod routing_headers;
mod rust_sdk;
mod transports;
