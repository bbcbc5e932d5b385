//! The path of a call, and everything that it stands on: tenants, catalogues, client sessions and limits.
//!
//! This crate is a part of the `toolyard` binary, and has no stable API.
//!
//! A front door asks the [`Gateway`] for an [`Access`], and with that either speaks [`mcp`], or calls [`list`] and
//! [`call`] itself. Nothing here knows HTTP statuses or where configuration is stored.

#![doc(hidden)]

mod access;
mod account;
mod admission;
mod approval;
mod assertion;
mod call;
mod canonical;
mod catalog;
mod gateway;
mod invisible;
mod outage;
mod pin;
mod run;
mod search;
mod server;
mod sign_in;
mod stand_in;
mod telemetry;
mod tenant;

pub mod mcp;
pub mod replicas;

pub use access::{Access, Client, Door, View};
pub use account::{ACCOUNT, Account, AccountKind, Ask, Bindings, CALLBACK_PATH, Need, Owner};
pub use admission::Turned;
pub use approval::{Allowance, Choice, Unapproved};
pub use assertion::SIGNING_KEYS;
pub use call::{
    Call, CallError, CallKind, Exceeded, Failure, Limit, MASTER_KEY_NAME, Reply, SharedLimits, Sharing,
    ToolSpan, call,
};
pub use call::{Explanation, Step, Verdict, explain};
pub use catalog::{Entry, Listed, ModelTool, list, model_tools, visible};
pub use catalog::{Findings, ToolFinding};
pub use gateway::{Foundation, Gateway};
pub use invisible::{is_invisible, reveal};
pub use pin::{PinRequest, Pins, Review, Sighting, ToolReview, ToolState, readable};
pub use run::{Ending, Overseer, RUN_TOKEN_PREFIX, Run, RunTerms};
pub use search::{is_search_tool, search_tools};
pub use server::{Health, Server, ServerStatus, Trouble};
pub use telemetry::{Outcome, REQUEST_ID, SpanCounts, TRAFFIC_LOG, Tally, TraceSettings, Tracer};
pub use tenant::{Changes, Draft, State, Tenant};
