//! What is recorded of a call.

use std::str::FromStr;

use jiff::Timestamp;
use toolyard_wire::Json;

use super::{Payer, RecordId};
use crate::error::Error;
use crate::time;

/// One call or change, as it starts. It borrows everything, so making one allocates nothing.
///
/// When it is stored, a NUL in any text becomes `?`, ids and names are cut at 512 bytes, and a JSON value of
/// more than 64 MiB is left out.
#[derive(Clone, Debug)]
pub struct Record<'a> {
    id: RecordId,
    pub(super) started: i64,
    pub(crate) periods: BudgetPeriods,
    pub(crate) tenant: &'a str,
    pub(crate) kind: Kind,
    /// The key's hash in hex, or a word that stands for the master key.
    pub key_hash: Option<&'a str>,
    pub key_alias: Option<&'a str>,
    pub user: Option<&'a str>,
    pub team: Option<&'a str>,
    pub organization: Option<&'a str>,
    pub end_user: Option<&'a str>,
    pub server_id: Option<&'a str>,
    pub server_name: Option<&'a str>,
    /// The upstream's own name for the tool or prompt, or the resource's URI. Of a change: the operation.
    pub tool: Option<&'a str>,
    /// The name as the caller sent it. Of a change: what was changed.
    pub name: Option<&'a str>,
    /// The front door, such as `mcp` or `rest`.
    pub door: Option<&'a str>,
    pub address: Option<&'a str>,
    pub session: Option<&'a str>,
    pub run: Option<&'a str>,
    /// The scheme, host and port of the server's URL.
    pub origin: Option<&'a str>,
    /// An array of strings.
    pub tags: Option<&'a Json>,
    /// The caller's `spend_logs_metadata`.
    pub metadata: Option<&'a Json>,
    pub cost_info: Option<&'a Json>,
    /// Already capped or redacted.
    pub arguments: Option<&'a Json>,
}

/// How many texts a record has. The tenant is first, then the payers in their order; the JSON ones are last.
pub(super) const TEXTS: usize = 20;

/// In seconds, by [`Payer`]; zero for none.
pub(crate) type BudgetPeriods = [u32; Payer::ALL.len()];

impl<'a> Record<'a> {
    /// A record that starts now, with a fresh id.
    pub fn new(tenant: &'a str, kind: Kind) -> Record<'a> {
        Record::starting(tenant, kind, time::now())
    }

    pub fn started_at(tenant: &'a str, kind: Kind, started: Timestamp) -> Record<'a> {
        Record::starting(tenant, kind, started.as_microsecond())
    }

    fn starting(tenant: &'a str, kind: Kind, started: i64) -> Record<'a> {
        Record {
            id: RecordId::new(started),
            started,
            periods: BudgetPeriods::default(),
            tenant,
            kind,
            key_hash: None,
            key_alias: None,
            user: None,
            team: None,
            organization: None,
            end_user: None,
            server_id: None,
            server_name: None,
            tool: None,
            name: None,
            door: None,
            address: None,
            session: None,
            run: None,
            origin: None,
            tags: None,
            metadata: None,
            cost_info: None,
            arguments: None,
        }
    }

    pub fn id(&self) -> RecordId {
        self.id
    }

    /// Counts this call's spend towards the payer's current [`Period`](super::Period) of that length, as
    /// well as towards its lifetime total.
    pub fn set_budget_period(&mut self, payer: Payer, seconds: u64) {
        self.periods[payer as usize] = u32::try_from(seconds).unwrap_or(u32::MAX);
    }

    pub(super) fn words(&self) -> [Option<&'a str>; TEXTS - 4] {
        [
            Some(self.tenant),
            self.key_hash,
            self.user,
            self.team,
            self.organization,
            self.end_user,
            self.key_alias,
            self.server_id,
            self.server_name,
            self.tool,
            self.name,
            self.door,
            self.address,
            self.session,
            self.run,
            self.origin,
        ]
    }

    pub(super) fn values(&self) -> [Option<&'a Json>; 4] {
        [self.tags, self.metadata, self.cost_info, self.arguments]
    }
}

/// How a call ended.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Ending<'a> {
    pub(crate) status: Status,
    pub(crate) ended: i64,
    pub(crate) error: Option<&'a str>,
    pub(crate) spend: f64,
    pub(crate) periods: BudgetPeriods,
}

impl Ending<'_> {
    pub(crate) fn now(status: Status) -> Self {
        Ending { status, ended: time::now(), error: None, spend: 0.0, periods: BudgetPeriods::default() }
    }
}

/// Declares an enum that is stored by name in the database and by place in the journal, so new variants
/// go at the end.
macro_rules! stored_enum {
    ($(#[$doc:meta])* $type:ident, $what:literal { $($(#[$note:meta])* $variant:ident = $name:literal,)* }) => {
        $(#[$doc])*
        #[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
        pub enum $type { $($(#[$note])* $variant,)* }

        impl $type {
            pub const ALL: &[$type] = &[$($type::$variant),*];

            pub fn name(self) -> &'static str {
                match self { $($type::$variant => $name,)* }
            }
        }

        impl FromStr for $type {
            type Err = Error;

            fn from_str(name: &str) -> Result<$type, Error> {
                let found = $type::ALL.iter().copied().find(|each| each.name() == name);
                found.ok_or_else(|| Error::invalid(format!("{} must be one of: {}", $what, [$($name),*].join(", "))))
            }
        }
    };
}
pub(super) use stored_enum;

stored_enum! {
    Kind, "a record's kind" {
        ToolCall = "tool_call",
        Prompt = "prompt",
        ResourceRead = "resource_read",
        Completion = "completion",
        Listing = "listing",
        Management = "management",
    }
}

stored_enum! {
    Status, "a record's status" {
        Success = "success",
        Failure = "failure",
        Denied = "denied",
        Cancelled = "cancelled",
        /// The call is still running, or its process died under it.
        Unknown = "unknown",
    }
}
