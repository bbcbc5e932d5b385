//! Real files in a temporary folder, through the public API.

mod api;
mod callers;
mod dialects;
mod embedding;
mod keys;
mod servers;
mod settings;
mod support;
mod syntax;
mod tenants;
