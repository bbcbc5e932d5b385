//! What toolyard's tests stand on: a scriptable server ([`Mock`]), a launcher for the real binary ([`Yard`]) and
//! a raw client for every door ([`Client`]).
//!
//! Everything listens on loopback, runs on the test's own Tokio runtime, and panics with a reason when a wait
//! passes [`DEADLINE`]. Messages are read with `serde_json`, not with the parser under test.
//!
//! ```
//! use toolyard_testkit::{Client, Door, Mock, Revision, json};
//!
//! # tokio::runtime::Runtime::new().unwrap().block_on(async {
//! let mock = Mock::legacy();
//! mock.tool("greet", |call| async move { format!("hello {}", call.arguments()["who"]) });
//!
//! let client = Client::to(mock.url(), Door::Http(Revision::V2025_11_25)).connect().await;
//! assert_eq!(client.call("greet", json!({"who": 7})).await.text(), "hello 7");
//! assert_eq!(mock.requests("tools/call")[0].raw_at("/params/arguments"), r#"{"who":7}"#);
//! # });
//! ```

mod authority;
mod client;
mod identity;
mod message;
mod mock;
mod model;
mod routing;
mod shape;
mod wait;
mod web;
mod yard;

pub mod process;

pub use authority::{Authority, Ledger};
pub use client::{Client, Dial, Door, Pending};
pub use identity::{IdentityProvider, SigningKey};
pub use message::{Message, meta};
pub use mock::{
    Call, Ending, HttpReply, List, Mock, Options, Peer, Process, Received, Reply, Transport, text_result,
};
pub use model::{MODEL_KEY, Model};
pub use serde_json::{Value, json};
pub use toolyard_wire::{Era, Revision};
pub use wait::{DEADLINE, Gate, eventually, until, within};
pub use web::{Http, HttpResponse, HttpStream};
pub use yard::{Launch, MASTER_KEY, Output, Yard};
