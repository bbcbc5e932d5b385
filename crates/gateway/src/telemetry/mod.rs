//! What monitoring is told about a call: counters always, and a log line and spans where those are switched on.

mod export;
mod otlp;
mod settings;
mod span;
mod tally;

use std::sync::Arc;
use std::time::Instant;

use tracing::Level;

pub use self::export::{SpanCounts, Tracer};
pub use self::settings::TraceSettings;
pub(crate) use self::span::Parent;
use self::span::Span;
pub use self::tally::{Outcome, Tally};
use crate::catalog::Target;
use crate::{Access, Call, CallError, CallKind, Reply, Server};

/// The target of the log lines that each request and call leaves.
pub const TRAFFIC_LOG: &str = "traffic";
pub const REQUEST_ID: &str = "x-request-id";

/// One call, from its door to its end. Dropped unfinished, it counts as cancelled.
pub(crate) struct Observation<'a> {
    access: &'a Access,
    kind: CallKind,
    started: Instant,
    outcome: Outcome,
    server: Option<Arc<Server>>,
    detail: Option<Box<Detail>>,
}

/// What only a log line or a span needs.
struct Detail {
    name: Option<String>,
    span: Option<Span>,
}

impl<'a> Observation<'a> {
    pub(crate) fn begin(access: &'a Access, call: &mut Call) -> Observation<'a> {
        let span = access.tenant.common.tracer.as_ref().map(|tracer| Span::serving(tracer, access, call));
        call.trace = span.as_ref().map(|span| Box::new(span.as_parent()));
        let is_wanted = span.is_some() || tracing::enabled!(target: TRAFFIC_LOG, Level::INFO);
        Observation {
            access,
            kind: call.kind,
            started: Instant::now(),
            outcome: Outcome::Cancelled,
            server: None,
            detail: is_wanted.then(|| Box::new(Detail { name: None, span })),
        }
    }

    /// `name` has led to `target`. A name that leads nowhere is the caller's invention, and is not passed on.
    pub(crate) fn aim(&mut self, target: &Target, name: &str) {
        self.server = Some(target.server.clone());
        if let Some(detail) = &mut self.detail {
            detail.name = Some(name[..name.floor_char_boundary(1024)].to_owned());
        }
    }

    pub(crate) fn finish(mut self, outcome: Result<&Reply, &CallError>) {
        self.outcome = Outcome::of(outcome);
        if let Err(error) = outcome {
            self.server = self.server.take().or_else(|| error.server().cloned());
        }
        if let Some(span) = self.detail.as_mut().and_then(|detail| detail.span.as_mut()) {
            span.end_serving(self.outcome, outcome.err());
        }
    }
}

impl Drop for Observation<'_> {
    fn drop(&mut self) {
        let (access, took) = (self.access, self.started.elapsed());
        let tally = self.server.as_ref().map_or(&access.tenant.tally, |server| &*server.tally);
        tally.count(self.kind, self.outcome, took);
        let Some(mut detail) = self.detail.take() else { return };
        let server = self.server.as_deref().map(Server::name);
        if let Some(span) = &mut detail.span {
            detail.name.iter().for_each(|name| span.name_after(self.kind, name));
            server.into_iter().for_each(|server| span.set("toolyard.server", server));
        }
        tracing::info!(
            target: TRAFFIC_LOG,
            request_id = access.headers.get(REQUEST_ID).and_then(|id| id.to_str().ok()),
            trace_id = detail.span.as_ref().map(Span::trace_id),
            tenant = access.tenant.id().as_str(),
            method = self.kind.method(),
            server,
            name = detail.name,
            outcome = self.outcome.name(),
            duration_ms = took.as_micros() as f64 / 1000.0,
            "call"
        );
    }
}
