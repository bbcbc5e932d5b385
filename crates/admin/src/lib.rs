//! The management operations, and who may do each. Every front door calls the same ones.
//!
//! This crate is a part of the `toolyard` binary, and has no stable API.
//!
//! To read, take a [`View`]. To change something, call a method of [`Admin`]: when it returns, the change is
//! stored with its audit record and holds in this process. Other processes follow the store's change log.

#![doc(hidden)]
// Proving that a gateway is `Send` goes through its persistent maps, which nest deeply.
#![recursion_limit = "256"]

mod accounts;
mod admin;
mod approvals;
mod audit;
mod bundles;
mod error;
mod explain;
mod jwt;
mod ledger;
mod metrics;
mod mirror;
mod notes;
mod object;
mod plan;
mod principals;
mod reload;
mod servers;
mod sessions;
mod sign_ins;
mod signing_keys;
mod snippets;
mod status;
mod tenants;
mod trial;
mod view;

pub mod litellm;

pub use accounts::{AccountView, Authorization, CLIENT_DOCUMENT_PATH, Login, VariableView};
pub use admin::Admin;
pub use bundles::Assignment;
pub use error::{Error, ErrorKind, Result};
pub use explain::Inquiry;
pub use ledger::{Ledger, Own};
pub use metrics::Metrics;
pub use notes::{Fields, annotate, new_id, notes};
pub use principals::{Edit, Issued, Joining, Secrecy, budget_period, server_rates_as_sent};
pub use reload::{Reloaded, Sources};
pub use servers::{ServerView, Sight};
pub use sessions::SessionView;
pub use snippets::{ClientApp, Snippet};
pub use status::{LimitsStatus, Status};
pub use tenants::{TenantEdit, TenantView};
pub use toolyard_auth::oauth::Tokens;
pub use view::View;

use object::Object;
use servers::StoredServer;
use tenants::StoredTenant;
