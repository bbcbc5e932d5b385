//! What the audit log keeps, and for how long.

use std::time::Duration;

use crate::read::{Field, Section};
use crate::units;

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Audit {
    pub arguments: AuditArguments,
    pub max_argument_bytes: usize,
    /// Unset, records are kept for good.
    pub retention: Option<Duration>,
    /// For records that have not reached the database yet.
    pub max_backlog_bytes: u64,
    pub when_full: WhenFull,
}

/// How much of a call's arguments goes into its record.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum AuditArguments {
    Full,
    Redacted,
    None,
}

/// What becomes of a call that cannot be recorded.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum WhenFull {
    Refuse,
    Continue,
}

impl Default for Audit {
    fn default() -> Audit {
        Audit {
            arguments: AuditArguments::Full,
            max_argument_bytes: 16 << 10,
            retention: None,
            max_backlog_bytes: 1 << 30,
            when_full: WhenFull::Refuse,
        }
    }
}

impl Audit {
    pub(super) fn read(&mut self, section: &mut Section<'_>) {
        section.set("arguments", &mut self.arguments, |field| {
            use AuditArguments::{Full, None, Redacted};
            field.choice(&[("full", Full), ("redacted", Redacted), ("none", None)])
        });
        section.set("max_argument_bytes", &mut self.max_argument_bytes, Field::size);
        section.set("retention", &mut self.retention, |field| Some(retention(field)));
        section.set("max_backlog_bytes", &mut self.max_backlog_bytes, Field::size);
        section.set("when_full", &mut self.when_full, |field| {
            field.choice(&[("refuse", WhenFull::Refuse), ("continue", WhenFull::Continue)])
        });
    }
}

pub(super) fn retention(field: &Field<'_>) -> Option<Duration> {
    // Read as seconds, a bare `90` would wipe the log of someone who meant days.
    if units::number(&field.text()?).is_some_and(|number| number > 0.0) {
        return field.fail("needs a unit", "write it like `90d`");
    }
    field.timer()
}
