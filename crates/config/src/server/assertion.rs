//! A server's wish for a signed statement of who is calling.

use std::time::Duration;

use crate::read::{Field, Unknown};

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Assertion {
    pub audience: String,
    pub ttl: Duration,
}

impl Assertion {
    pub const LONGEST_TTL: Duration = Duration::from_mins(10);

    pub(super) fn read(field: &Field<'_>) -> Option<Assertion> {
        field.within(Unknown::Fatal, |section| {
            let ttl = section.read("ttl", |ttl| match ttl.period()? {
                time if (Duration::from_secs(1)..=Self::LONGEST_TTL).contains(&time) => Some(time),
                _ => ttl.fail("is out of range", "use 1s to 10m"),
            });
            let audience = (section.read("audience", Field::word))
                .or_else(|| field.fail("has no `audience`", "give the name that the server checks for"))?;
            Some(Assertion { audience, ttl: ttl.unwrap_or(Duration::from_mins(1)) })
        })
    }
}
