//! Bounds on the process, and on each tenant's share of it.

use std::time::Duration;

use serde::{Deserialize, Serialize};
use toolyard_wire::DEFAULT_MAX_DEPTH;

use crate::read::{Field, Section, Unknown};

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Limits {
    /// One request from a client.
    pub request_bytes: usize,
    /// All of one tenant's large requests that are in memory at once.
    pub request_memory: usize,
    /// How long a client may pause while it sends a body or reads a reply.
    pub client_wait: Duration,
    /// One message from an upstream.
    pub(crate) message_bytes: usize,
    /// JSON nesting, in either direction.
    pub depth: usize,
    /// Pages followed in one upstream listing.
    pub pages: usize,
    pub sessions_per_key: usize,
    pub session_idle: Duration,
    /// How long a connection that belongs to one key or client outlives its last use.
    pub private_idle: Duration,
    /// How long a listing waits for a slow server.
    pub listing_wait: Duration,
    /// How long a client may take over a server's question.
    pub question_timeout: Duration,
    /// Calls waiting for such an answer, per tenant.
    pub parked_calls: usize,
    /// Items in one page of our own listings.
    pub page_size: usize,
    /// How long calls in flight may go on after SIGTERM.
    pub drain: Duration,
    /// How long calls go on without word from the database. Unset, for good.
    pub database_outage: Option<Duration>,
    /// How long Redis may take to answer before it counts as down.
    pub redis_wait: Duration,
}

impl Default for Limits {
    fn default() -> Limits {
        Limits {
            request_bytes: 16 << 20,
            request_memory: 256 << 20,
            client_wait: Duration::from_mins(1),
            message_bytes: 64 << 20,
            depth: DEFAULT_MAX_DEPTH,
            pages: 50,
            sessions_per_key: 10_000,
            session_idle: Duration::from_mins(30),
            private_idle: Duration::from_mins(5),
            listing_wait: Duration::from_secs(5),
            question_timeout: Duration::from_mins(5),
            parked_calls: 1000,
            page_size: 1000,
            drain: Duration::from_secs(30),
            database_outage: Some(Duration::from_mins(15)),
            redis_wait: Duration::from_millis(250),
        }
    }
}

impl Limits {
    pub(super) fn read(&mut self, section: &mut Section<'_>) {
        section.set("request_bytes", &mut self.request_bytes, Field::size);
        section.set("request_memory", &mut self.request_memory, Field::size);
        section.set("client_wait", &mut self.client_wait, Field::period);
        section.set("message_bytes", &mut self.message_bytes, Field::size);
        section.set("depth", &mut self.depth, Field::positive);
        section.set("pages", &mut self.pages, Field::positive);
        section.set("sessions_per_key", &mut self.sessions_per_key, Field::positive);
        section.set("session_idle", &mut self.session_idle, Field::period);
        section.set("private_idle", &mut self.private_idle, Field::period);
        section.set("listing_wait", &mut self.listing_wait, Field::period);
        section.set("question_timeout", &mut self.question_timeout, Field::period);
        section.set("parked_calls", &mut self.parked_calls, Field::positive);
        section.set("page_size", &mut self.page_size, Field::positive);
        section.set("drain", &mut self.drain, Field::duration);
        section.set("database_outage", &mut self.database_outage, |field| match field.timer() {
            // The database is asked once a second, so less would refuse calls while it is well.
            Some(time) if time < Duration::from_secs(3) => {
                field.fail("is too short", "give at least `3s`, or `false` for no limit")
            }
            time => Some(time),
        });
        section.set("redis_wait", &mut self.redis_wait, Field::period);
    }
}

/// One tenant's caps.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct Quotas {
    pub processes: usize,
    pub calls_in_flight: Option<usize>,
    pub calls_per_minute: Option<u64>,
    pub sessions: usize,
    /// Servers, keys and everything else that is created over the API.
    pub stored_objects: usize,
    /// Live runs of our own agent.
    pub runs: usize,
    /// Live runs that others drive, children included.
    pub external_runs: usize,
}

impl Default for Quotas {
    fn default() -> Quotas {
        Quotas {
            processes: 256,
            calls_in_flight: None,
            calls_per_minute: None,
            sessions: 100_000,
            stored_objects: 1_000_000,
            runs: 1000,
            external_runs: 10_000,
        }
    }
}

impl Quotas {
    /// The lower of each.
    pub fn capped_by(&self, other: &Quotas) -> Quotas {
        Quotas {
            processes: self.processes.min(other.processes),
            calls_in_flight: self.calls_in_flight.into_iter().chain(other.calls_in_flight).min(),
            calls_per_minute: self.calls_per_minute.into_iter().chain(other.calls_per_minute).min(),
            sessions: self.sessions.min(other.sessions),
            runs: self.runs.min(other.runs),
            external_runs: self.external_runs.min(other.external_runs),
            stored_objects: self.stored_objects.min(other.stored_objects),
        }
    }

    pub(crate) fn read(&mut self, field: &Field<'_>) {
        let count = |field: &Field<'_>| field.count::<u32>().map(|count| count as usize);
        field.within(Unknown::Fatal, |section| {
            section.set("processes", &mut self.processes, count);
            section.set("calls_in_flight", &mut self.calls_in_flight, |field| Some(count(field)));
            section.set("calls_per_minute", &mut self.calls_per_minute, |field| Some(field.count()));
            section.set("sessions", &mut self.sessions, count);
            section.set("stored_objects", &mut self.stored_objects, count);
            section.set("runs", &mut self.runs, count);
            section.set("external_runs", &mut self.external_runs, count);
        });
    }
}
