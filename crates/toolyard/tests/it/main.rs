//! The real binary, seen from outside: raw clients in front of it, and scripted servers behind it.

mod postgres;
mod support;

mod audit;
mod bad_clients;
mod bad_servers;
mod caller_headers;
mod cancellation;
mod catalogue;
mod changes;
mod command_line;
mod durability;
mod endpoint;
mod grants;
mod isolation;
mod limits;
mod model_friendly;
mod names;
mod older_clients;
mod parked_calls;
mod passthrough;
mod privacy;
mod progress_and_logs;
mod questions;
mod resources;
mod rest;
mod routing_headers;
mod rust_sdk;
mod search;
mod secrets;
mod transports;
