//! Settings that the top of a file gives to every tenant, and that a tenant or a server may override.

use toolyard_upstream::RetryPolicy;

use crate::read::{Field, Section, Unknown};

/// Leaves room for a few letters beside the hash that a shortened name ends in.
const SHORTEST_MAX_NAME: usize = 16;

/// How a server's tools and prompts are named towards clients.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Naming {
    pub style: NamingStyle,
    pub max_length: usize,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum NamingStyle {
    /// `{alias}{separator}{name}`.
    Dash(String),
    /// `mcp__{server}__{name}`.
    Hermes,
}

impl Default for Naming {
    fn default() -> Naming {
        Naming { style: NamingStyle::Dash("-".to_owned()), max_length: 64 }
    }
}

impl Naming {
    pub(crate) fn read(&mut self, section: &mut Section<'_>) {
        let styles = [("dash", false), ("litellm", false), ("hermes", true)];
        section.set("naming", &mut self.style, |field| {
            Some(if field.choice(&styles)? { NamingStyle::Hermes } else { Naming::default().style })
        });
        let is_hermes = self.style == NamingStyle::Hermes;
        section.set("name_separator", &mut self.style, |field| match is_hermes {
            true => field.fail("does not apply to `naming: hermes`", "remove one of the two"),
            false => NamingStyle::separated_by(&field.text()?)
                .or_else(|| field.fail("cannot be part of a tool's name", "use up to four of `-` and `_`")),
        });
        section.set("max_name_length", &mut self.max_length, |field| match field.positive()? {
            length @ SHORTEST_MAX_NAME.. => Some(length),
            _ => field.fail("is too short to keep names apart", format!("use {SHORTEST_MAX_NAME} or more")),
        });
    }
}

impl NamingStyle {
    pub(super) fn separated_by(separator: &str) -> Option<NamingStyle> {
        let fits = (1..=4).contains(&separator.len())
            && separator.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"-_.".contains(&byte));
        fits.then(|| NamingStyle::Dash(separator.to_owned()))
    }
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) struct ServerDefaults {
    pub(crate) retry: RetryPolicy,
    pub(crate) portable_schemas: bool,
    pub(crate) utility_tools: bool,
}

impl ServerDefaults {
    pub(crate) fn read(&mut self, section: &mut Section<'_>) {
        if let Some(retry) = section.get("retry") {
            retry.within(Unknown::Suspect, |section| read_retry(&mut self.retry, section));
        }
        section.set("schemas", &mut self.portable_schemas, |field| {
            field.choice(&[("original", false), ("portable", true)])
        });
        section.set("utility_tools", &mut self.utility_tools, Field::flag);
    }
}

fn read_retry(retry: &mut RetryPolicy, section: &mut Section<'_>) {
    for (first_key, first, longest_key, longest) in [
        ("backoff", &mut retry.backoff, "max_backoff", &mut retry.max_backoff),
        ("park", &mut retry.park, "max_park", &mut retry.max_park),
        ("cooldown", &mut retry.cooldown, "max_cooldown", &mut retry.max_cooldown),
    ] {
        // Where only one end of a range is given, the other gives way.
        section.set(first_key, first, Field::period);
        *longest = (*longest).max(*first);
        section.set(longest_key, longest, Field::period);
        *first = (*first).min(*longest);
    }
    section.set("start_retries", &mut retry.start_retries, Field::count);
    section.set("reconnect_retries", &mut retry.reconnect_retries, Field::count);
    section.set("probe_gap", &mut retry.probe_gap, Field::duration);
    section
        .set("breaker_failures", &mut retry.breaker_failures, |field| u32::try_from(field.positive()?).ok());
    section.set("breaker_open", &mut retry.breaker_open, Field::period);
}
