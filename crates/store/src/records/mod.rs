//! Audit records: their shape, their bytes in the journal, and their table.

mod append;
pub(crate) mod codec;
mod id;
mod query;
mod record;
mod removal;
mod spend;
pub(crate) mod tally;
mod usage;

pub(crate) use append::{Amendments, Line, amend, append, finished};
pub use id::RecordId;
pub use query::{Cursor, DailySpend, Filter, Page, Paging, StoredRecord};
pub(crate) use record::{BudgetPeriods, Ending};
pub use record::{Kind, Record, Status};
pub(crate) use removal::{prune, purge_erased};
pub use spend::{Payer, Period, Spend, SpendMark};
pub use usage::{Counts, Latencies, Ranked, Slot, Usage, Window};

/// A tenant's first `seq` is its ledger's number times this, plus one.
const LEDGER_SIZE: i64 = 1 << 40;

/// The columns of `records`: first those of the outcome, then a record's texts in their order.
const COLUMNS: [&str; 8 + record::TEXTS] = [
    "seq",
    "id",
    "kind",
    "status",
    "started",
    "ended",
    "spend",
    "error",
    "tenant",
    "key_hash",
    "user_id",
    "team_id",
    "organization_id",
    "end_user",
    "key_alias",
    "server_id",
    "server_name",
    "tool",
    "name",
    "door",
    "address",
    "session",
    "run",
    "origin",
    "tags",
    "metadata",
    "cost_info",
    "arguments",
];
