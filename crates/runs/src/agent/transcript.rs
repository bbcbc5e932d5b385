//! What was said in a session's earlier runs.

use std::time::Duration;

use jiff::Timestamp;
use sha2::{Digest, Sha256};
use toolyard_gateway::Access;
use toolyard_store::Store;
use toolyard_wire::Json;

use crate::Error;
use crate::summary::later;

const MOST_BYTES: usize = 1 << 20;

pub(super) struct Transcript {
    tenant: String,
    id: String,
}

impl Transcript {
    /// A session's id is only a label, so its owner and end user are part of the name.
    pub(super) fn of(access: &Access, scope: [Option<&str>; 2], session: &str) -> Transcript {
        let name = Json::of(&(scope, &access.caller().end_user, session));
        Transcript {
            tenant: access.tenant().id().to_string(),
            id: hex::encode(Sha256::digest(name.as_bytes())),
        }
    }

    pub(super) async fn load(&self, store: &Store) -> Result<Vec<Json>, Error> {
        let stored = store.transcript(&self.tenant, &self.id).await?;
        Ok(stored.and_then(|text| Json::parse(text.expose().to_owned()).ok()?.as_array()).unwrap_or_default())
    }

    pub(super) async fn save(&self, store: &Store, messages: &[Json], retention: Duration) {
        let text = Json::array_of(latest(messages)).text().into();
        if let Err(cause) =
            store.put_transcript(&self.tenant, &self.id, text, later(Timestamp::now(), retention)).await
        {
            tracing::warn!(tenant = self.tenant, "a session's transcript lacks its latest run: {cause}");
        }
    }
}

/// As many as fit, from a message of the user's on, since a tool's result is refused without its call. If the last
/// exchange is too large by itself, its question and its answer stand for it.
fn latest(messages: &[Json]) -> Vec<&Json> {
    let is_users = |message: &Json| message.member("role") == Some(Json::from("user"));
    let mut size: usize = messages.iter().map(|message| message.as_bytes().len()).sum();
    for (at, message) in messages.iter().enumerate() {
        if size <= MOST_BYTES && (at == 0 || is_users(message)) {
            return messages[at..].iter().collect();
        }
        size -= message.as_bytes().len();
    }
    let ends = messages.iter().rfind(|message| is_users(message)).into_iter().chain(messages.last());
    ends.filter(|message| message.as_bytes().len() <= MOST_BYTES / 2).collect()
}
