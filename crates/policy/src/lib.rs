//! Who may reach which servers, tools and routes.
//!
//! This crate is a part of the `toolyard` binary, and has no stable API.
//!
//! A [`Snapshot`] holds one tenant's servers and principals. A decision takes three steps, each of which can
//! end in a [`Denial`] that names the rule: [`Snapshot::standing`] accepts the caller, [`Standing::server`]
//! gives a [`Permit`] for one server, and [`Permit::tool`] allows one tool. Listing and calling ask the same
//! three. Nothing here does I/O or reads a clock.
//!
//! ```
//! use toolyard_policy::*;
//!
//! let mut snapshot = Snapshot::new();
//! snapshot.put_server(ServerRules::new("1", "git"));
//! let hash = KeyHash::of("sk-example");
//! let mut key = Principal::new(PrincipalId::Key(hash));
//! key.grant = Some(serde_json::from_str(r#"{"mcp_tool_permissions": {"git": ["log"]}}"#)?);
//! snapshot.put_principal(key);
//!
//! let caller = Caller::new(TenantId::default(), Subject::Key(hash));
//! let permit = snapshot.standing(&caller, jiff::Timestamp::now())?.server(&"1".into())?;
//! assert!(permit.tool("log").is_ok());
//! assert!(permit.tool("push").is_err());
//! # Ok::<(), Box<dyn std::error::Error>>(())
//! ```

#![doc(hidden)]

mod caller;
mod chain;
mod constraints;
mod delegation;
mod denial;
mod details;
mod glob;
mod grant;
mod holder;
mod ids;
mod index;
mod models;
mod names;
mod permit;
mod person;
mod principal;
mod routes;
mod run;
mod schema;
mod scope;
mod server;
mod snapshot;
mod standing;

pub use caller::{Caller, MASTER_USER, Subject};
pub use constraints::{Constraint, Constraints};
pub use delegation::Excess;
pub use denial::Denial;
pub use details::Details;
pub use grant::{AccessGroup, Grant, Toolset};
pub use ids::{InvalidKeyHash, InvalidTenantId, KeyHash, ServerId, TenantId};
pub use names::Names;
pub use permit::Permit;
pub use person::{Admission, Person, PersonRecord};
pub use principal::{Limits, MemberRole, PreviousKey, Principal, PrincipalId, Role};
pub use routes::KeyType;
pub use run::Run;
pub use schema::Schema;
pub use scope::{Named, Scope};
pub use server::ServerRules;
pub use snapshot::{Rules, Snapshot};
pub use standing::Standing;
