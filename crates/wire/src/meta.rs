//! The `_meta` member, and the keys in it that the protocol reserves.

use crate::{Json, Object};

pub const PROTOCOL_VERSION: &str = "io.modelcontextprotocol/protocolVersion";
pub const CLIENT_INFO: &str = "io.modelcontextprotocol/clientInfo";
pub const CLIENT_CAPABILITIES: &str = "io.modelcontextprotocol/clientCapabilities";
pub const LOG_LEVEL: &str = "io.modelcontextprotocol/logLevel";
pub const SERVER_INFO: &str = "io.modelcontextprotocol/serverInfo";
pub const SUBSCRIPTION_ID: &str = "io.modelcontextprotocol/subscriptionId";
pub const PROGRESS_TOKEN: &str = "progressToken";

/// The keys by which a modern request describes its own hop. They never travel past that hop.
pub const PER_HOP: [&str; 4] = [PROTOCOL_VERSION, CLIENT_INFO, CLIENT_CAPABILITIES, LOG_LEVEL];

/// One key of the `_meta` in `holder`.
pub fn get(holder: &Object, key: &str) -> Option<Json> {
    holder.get("_meta")?.member(key).filter(|value| !value.is_null())
}

/// Edits the `_meta` in `holder`, which is created when needed and removed when the edit empties it.
pub fn edit<T>(holder: &mut Object, change: impl FnOnce(&mut Object) -> T) -> T {
    let existing = holder.object("_meta");
    let was_empty_object = existing.as_ref().is_some_and(Object::is_empty);
    let mut meta = existing.unwrap_or_default();
    let outcome = change(&mut meta);
    if !meta.is_empty() {
        holder.set("_meta", meta);
    } else if !was_empty_object {
        holder.remove("_meta");
    }
    outcome
}
