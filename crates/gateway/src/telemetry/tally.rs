//! One server's counters. Their number is fixed, so counting takes no lock and no caller can add a series.

use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::time::Duration;

use crate::{CallError, CallKind, Failure, Reply};

const METHODS: [CallKind; 4] =
    [CallKind::Tool, CallKind::Prompt, CallKind::Resource, CallKind::PromptCompletion];
/// The upper bounds of the histogram, in microseconds.
const BOUNDS: [u64; 14] = [
    1_000,
    5_000,
    10_000,
    25_000,
    50_000,
    100_000,
    250_000,
    500_000,
    1_000_000,
    2_500_000,
    10_000_000,
    30_000_000,
    60_000_000,
    300_000_000,
];

#[derive(Default)]
pub struct Tally {
    calls: [[AtomicU64; Outcome::ALL.len()]; METHODS.len()],
    /// Not cumulative. The last takes what is past every bound.
    buckets: [AtomicU64; BOUNDS.len() + 1],
    microseconds: AtomicU64,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Outcome {
    Success,
    /// The tool or its server answered with an error.
    ToolError,
    /// The server gave no answer.
    Failure,
    Denied,
    Limited,
    Cancelled,
    /// One round of a modern call, which goes on in another request.
    InputRequired,
}

impl Outcome {
    const ALL: [Outcome; 7] = {
        use Outcome::*;
        [Success, ToolError, Failure, Denied, Limited, Cancelled, InputRequired]
    };

    pub(super) fn of(outcome: Result<&Reply, &CallError>) -> Outcome {
        match outcome.map_err(CallError::failure) {
            Ok(reply) if reply.needs_input() => Outcome::InputRequired,
            Ok(reply) if reply.is_error() => Outcome::ToolError,
            Ok(_) => Outcome::Success,
            Err(Failure::Rpc(_) | Failure::VisitFirst(_)) => Outcome::ToolError,
            Err(Failure::Server(_)) => Outcome::Failure,
            Err(Failure::Limit(_)) => Outcome::Limited,
            Err(_) => Outcome::Denied,
        }
    }

    pub fn name(self) -> &'static str {
        match self {
            Outcome::Success => "success",
            Outcome::ToolError => "tool_error",
            Outcome::Failure => "failure",
            Outcome::Denied => "denied",
            Outcome::Limited => "limited",
            Outcome::Cancelled => "cancelled",
            Outcome::InputRequired => "input_required",
        }
    }
}

impl Tally {
    pub(super) fn count(&self, kind: CallKind, outcome: Outcome, took: Duration) {
        let method = METHODS.iter().position(|method| *method == kind).unwrap_or(METHODS.len() - 1);
        self.calls[method][outcome as usize].fetch_add(1, Relaxed);
        // Refusals take no time, and would flatter a slow server.
        if !matches!(outcome, Outcome::Denied | Outcome::Limited) {
            let took = took.as_micros() as u64;
            self.buckets[BOUNDS.partition_point(|bound| *bound < took)].fetch_add(1, Relaxed);
            self.microseconds.fetch_add(took, Relaxed);
        }
    }

    /// By MCP method and outcome, those that are zero too.
    pub fn calls(&self) -> impl Iterator<Item = (&'static str, Outcome, u64)> {
        METHODS.iter().zip(&self.calls).flat_map(|(kind, counts)| {
            Outcome::ALL
                .into_iter()
                .zip(counts)
                .map(|(outcome, count)| (kind.method(), outcome, count.load(Relaxed)))
        })
    }

    /// Each bound in seconds, infinity last, with the calls that took no longer.
    pub fn durations(&self) -> impl Iterator<Item = (f64, u64)> {
        let bounds = BOUNDS.into_iter().map(|bound| bound as f64 / 1e6).chain([f64::INFINITY]);
        bounds.zip(&self.buckets).scan(0, |sum, (bound, count)| {
            *sum += count.load(Relaxed);
            Some((bound, *sum))
        })
    }

    pub fn seconds(&self) -> f64 {
        self.microseconds.load(Relaxed) as f64 / 1e6
    }
}
