//! The limits, and what a caller is told on reaching one.

use std::fmt;
use std::time::Duration;

use toolyard_policy::{PrincipalId, ServerId};

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum Limit {
    TenantRate,
    TenantParallel,
    ServerRate(ServerId),
    Rate(PrincipalId),
    RateOnServer(PrincipalId, ServerId),
    Parallel(PrincipalId),
    Budget(PrincipalId),
    /// What one replica may spend of a budget before it has heard from the others.
    BudgetShare(PrincipalId),
    /// The `max_calls` of the caller's run, or of one above it.
    RunCalls,
}

#[derive(Clone, Debug)]
pub struct Exceeded {
    pub limit: Limit,
    pub(crate) allowed: f64,
    /// `None` for a budget that never starts afresh.
    pub retry_after: Option<Duration>,
    /// Among how many replicas the limit was split, if it was only this one's share that ran out.
    pub(crate) split: Option<u64>,
}

impl Exceeded {
    pub(crate) fn new(limit: Limit, allowed: f64, retry_after: Option<Duration>) -> Exceeded {
        Exceeded { limit, allowed, retry_after, split: None }
    }

    pub(crate) fn retry_after_seconds(&self) -> Option<u64> {
        self.retry_after.map(|wait| wait.as_secs_f64().ceil().max(1.0) as u64)
    }
}

/// LiteLLM's clients look for the words `mcp_per_key`, `mcp_per_team`, `mcp_server` and `budget`.
impl fmt::Display for Exceeded {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let allowed = self.allowed;
        match &self.limit {
            Limit::TenantRate => write!(
                f,
                "Rate limit exceeded: the tenant may make {allowed} calls a minute (`quotas.calls_per_minute`)"
            ),
            Limit::TenantParallel => write!(
                f,
                "Too many calls at once: the tenant may have {allowed} in flight (`quotas.calls_in_flight`)"
            ),
            Limit::ServerRate(_) => {
                write!(f, "Rate limit exceeded for mcp_server: it takes {allowed} calls a minute (`rpm`)")
            }
            Limit::Rate(id) => write!(
                f,
                "Rate limit exceeded: {} may make {allowed} calls a minute (`rpm_limit`)",
                id.described()
            ),
            Limit::RateOnServer(id, _) => write!(
                f,
                "Rate limit exceeded for mcp_per_{}: {} may make {allowed} calls a minute to this server (`mcp_rpm_limit`)",
                id.kind(),
                id.described()
            ),
            Limit::Parallel(id) => write!(
                f,
                "Too many calls at once: {} may have {allowed} in flight (`max_parallel_requests`)",
                id.described()
            ),
            Limit::Budget(id) => write!(
                f,
                "Budget exceeded: {} has spent its budget of {allowed} (`max_budget`)",
                id.described()
            ),
            Limit::BudgetShare(id) => write!(
                f,
                "Spending too fast: {} is near the end of its budget of {allowed} (`max_budget`)",
                id.described()
            ),
            Limit::RunCalls => {
                return write!(
                    f,
                    "The run has used its budget of {allowed} calls (`max_calls`). Start a new run"
                );
            }
        }?;
        if let Some(replicas) = self.split {
            write!(f, ", and each of {replicas} replicas allows only its share")?;
        }
        match self.retry_after_seconds() {
            Some(seconds) => write!(f, ". Retry in {seconds} s"),
            None => f.write_str(". Ask an admin to raise it"),
        }
    }
}
