//! A client for OpenAI-compatible chat and embedding endpoints.
//!
//! This crate is a part of the `toolyard` binary, and has no stable API.
//!
//! [`Clients::get`] gives the [`Client`] of a configured model, and [`Client::chat`] streams one [`Answer`]. It
//! tries again after a 429, a 5xx or a broken connection, as long as no text has been passed on.

#![doc(hidden)]

mod answer;
mod client;
mod embed;

pub use answer::{Answer, ToolCall};
pub use client::{Chat, Client, Clients, Error, tool};
pub use embed::Embedding;
