//! Limits as people write them, and as they are kept.

use std::collections::BTreeMap;

use serde_json::{Value, json};
use toolyard_policy::{Principal, Snapshot};

use crate::notes::{annotate, notes};

/// The note that holds the limits on single servers as they were sent, where pinning added to them.
pub(crate) const RATES_AS_SENT: &str = "mcp_rpm_limit";

/// Repeats each limit on a server under that server's id, so that renaming it cannot lift the limit. The name
/// stays too, and binds a server that is deleted and registered again. Says whether anything changed.
pub(crate) fn pin_rates(policy: &Snapshot, rates: &mut BTreeMap<String, u64>) -> bool {
    let before = rates.clone();
    for (word, &most) in &before {
        if let Some(server) = policy.find_server(word) {
            let pinned = rates.entry(server.id.to_string()).or_insert(most);
            *pinned = most.min(*pinned);
        }
    }
    *rates != before
}

/// Pins the limits of `new`, an edit of `old`, and notes how they were sent.
pub(super) fn pin_server_rates(policy: &Snapshot, old: &Principal, new: &mut Principal) {
    let (rates, shown) = (&mut new.limits.server_rpm, server_rates_as_sent(old));
    // Scripts send back what they were shown, which may hold a name that has since changed.
    if json!(rates) == shown {
        rates.clone_from(&old.limits.server_rpm);
    }
    let sent = if *rates == old.limits.server_rpm { shown } else { json!(rates) };
    pin_rates(policy, rates);
    let note = if sent == json!(rates) { Value::Null } else { sent };
    annotate(&mut new.details, |notes| drop(notes.insert(RATES_AS_SENT.into(), note)));
}

/// The principal's `mcp_rpm_limit`, as a JSON object.
pub fn server_rates_as_sent(principal: &Principal) -> Value {
    notes(&principal.details)
        .shift_remove(RATES_AS_SENT)
        .unwrap_or_else(|| json!(principal.limits.server_rpm))
}
