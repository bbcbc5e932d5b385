//! How a tenant's calls wait for approval.

use std::time::Duration;

use toolyard_upstream::HttpConfig;
use toolyard_wire::Secret;

use crate::read::{Field, Section, Unknown};
use crate::source::Dialect;

const MOST_PENDING: usize = 10_000;
const LONGEST_WAIT: Duration = Duration::from_hours(7 * 24);
const SHORTEST_SECRET: usize = 16;

#[derive(Clone, Debug, PartialEq)]
pub struct Approvals {
    /// After this long without an answer, the answer is no.
    pub timeout: Duration,
    /// Calls that may wait at once. One key may have half of them.
    pub max_pending: usize,
    /// Whether the caller's own user may approve, by elicitation.
    pub ask_caller: bool,
    pub webhook: Option<Webhook>,
}

/// Only a file can name one, so its URL is always the operator's.
#[derive(Clone, Debug, PartialEq)]
pub struct Webhook {
    pub endpoint: HttpConfig,
    pub secret: Secret,
}

impl Default for Approvals {
    fn default() -> Approvals {
        Approvals { timeout: Duration::from_mins(5), max_pending: 256, ask_caller: false, webhook: None }
    }
}

impl Approvals {
    /// What every tenant starts from. One tenant's calls are never announced to another's webhook.
    pub(crate) fn read_defaults(&mut self, top: &mut Section<'_>) {
        self.read_with(top, |_| None);
    }

    pub(crate) fn read(&mut self, part: &mut Section<'_>) {
        self.read_with(part, Webhook::read);
    }

    fn read_with(&mut self, part: &mut Section<'_>, webhook: fn(&Field<'_>) -> Option<Webhook>) {
        let Some(approvals) = part.get("approvals") else { return };
        let unknown = match part.field.reader.source.dialect {
            // Its section is mostly about shell commands.
            Dialect::Hermes if !approvals.is_map() => return,
            Dialect::Hermes => Unknown::Foreign,
            _ => Unknown::Suspect,
        };
        approvals.within(unknown, |section| {
            section.set("timeout", &mut self.timeout, |field| {
                Some(field.leniently(Field::period)?.min(LONGEST_WAIT))
            });
            section.set("max_pending", &mut self.max_pending, |field| match field.positive()? {
                most @ ..=MOST_PENDING => Some(most),
                _ => field.fail("is too many", format!("use at most {MOST_PENDING}")),
            });
            section.set("ask_caller", &mut self.ask_caller, Field::flag);
            section.set("webhook", &mut self.webhook, |field| webhook(field).map(Some));
        });
    }
}

impl Webhook {
    fn read(field: &Field<'_>) -> Option<Webhook> {
        field.within(Unknown::Suspect, |section| {
            let (Some(url), Some(secret)) = (section.get("url"), section.get("secret")) else {
                return field.fail("needs a `url` and a `secret`", "give both");
            };
            let endpoint = HttpConfig::new(url.http_url(&url.word()?)?.as_str());
            match secret.word()? {
                text if text.len() < SHORTEST_SECRET => secret
                    .fail("is short enough to guess", format!("use {SHORTEST_SECRET} characters or more")),
                text => Some(Webhook { endpoint, secret: text.into() }),
            }
        })
    }
}
