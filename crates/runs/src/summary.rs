//! What is told and stored about a run. These types are stored as JSON, so their fields' names must not change.

use std::sync::Arc;
use std::time::Duration;

use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use serde_json::value::RawValue;
use toolyard_policy::{Grant, KeyHash};
use toolyard_store::StoredRun;
use toolyard_wire::Json;

use crate::Error;

/// The run object of the API.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub(crate) struct Summary {
    pub(crate) run_id: Arc<str>,
    pub(crate) status: Status,
    pub(crate) driver: Driver,
    pub(crate) created_at: f64,
    pub(crate) updated_at: f64,
    pub(crate) session_id: String,
    pub(crate) model: Option<String>,
    pub(crate) calls: u64,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(crate) agent: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(crate) parent_run_id: Option<Arc<str>>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(crate) expires_at: Option<f64>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(crate) max_calls: Option<u64>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(crate) last_event: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(crate) output: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(crate) usage: Option<Usage>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(crate) error: Option<String>,
    /// Why it was cancelled.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(crate) reason: Option<String>,
    /// The oldest `approval.request` that is unanswered.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(crate) approval: Option<Box<RawValue>>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(crate) pending_steer: Option<String>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(crate) enum Status {
    #[default]
    Running,
    WaitingForApproval,
    Stopping,
    Completed,
    Failed,
    Cancelled,
    Interrupted,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(crate) enum Driver {
    #[default]
    Agent,
    External,
}

#[derive(Clone, Copy, Debug, Default, Serialize, Deserialize)]
pub(crate) struct Usage {
    pub(crate) input_tokens: u64,
    pub(crate) output_tokens: u64,
    pub(crate) total_tokens: u64,
}

/// The body of a run's row.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub(crate) struct Story {
    pub(crate) summary: Summary,
    /// The number of its latest event.
    pub(crate) events: u64,
    /// Its parent, that one's parent, and so on.
    pub(crate) ancestors: Vec<Arc<str>>,
    /// Of the request that made it, if that had an idempotency key.
    pub(crate) digest: Option<String>,
}

/// What it takes to open an external run again. It is stored encrypted.
#[derive(Serialize, Deserialize)]
pub(crate) struct Kept {
    pub(crate) token_hash: KeyHash,
    /// Only with an idempotency key, whose replay must give it again.
    pub(crate) token: Option<String>,
    /// As JSON text, so that it keeps its bytes.
    pub(crate) meta: String,
    pub(crate) grant: Option<Grant>,
    pub(crate) end_user: Option<Arc<str>>,
    /// Whose run it is, unless it is a key's.
    #[serde(default)]
    pub(crate) person: Option<toolyard_policy::PersonRecord>,
    pub(crate) expires: Option<Timestamp>,
}

impl Summary {
    pub(crate) fn to_json(&self) -> Json {
        Json::of(self).as_object().unwrap_or_default().with("object", "hermes.run").into()
    }
}

impl Status {
    pub(crate) fn is_final(self) -> bool {
        !matches!(self, Status::Running | Status::WaitingForApproval | Status::Stopping)
    }
}

impl Usage {
    pub(crate) fn add(&mut self, input: u64, output: u64) {
        self.input_tokens = self.input_tokens.saturating_add(input);
        self.output_tokens = self.output_tokens.saturating_add(output);
        self.total_tokens = self.input_tokens.saturating_add(self.output_tokens);
    }
}

impl Story {
    pub(crate) fn of(row: &StoredRun) -> Result<Story, Error> {
        serde_json::from_str(&row.body).map_err(|cause| {
            tracing::error!(run = row.id, "the stored run is damaged: {cause}");
            Error::not_found()
        })
    }
}

impl Kept {
    pub(crate) fn of(row: &StoredRun) -> Option<Kept> {
        serde_json::from_str(row.secrets.as_ref()?.expose()).ok()
    }
}

pub(crate) fn unix_time(time: Timestamp) -> f64 {
    time.as_microsecond() as f64 / 1e6
}

pub(crate) fn later(time: Timestamp, by: Duration) -> Timestamp {
    time.checked_add(by).unwrap_or(Timestamp::MAX)
}
