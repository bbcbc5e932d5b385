//! A server's state as an operator reads it. Reading it never connects.

use std::time::SystemTime;

use jiff::Timestamp;
use serde::Serialize;
use toolyard_upstream::{Breaker, ListKind, State};

use super::{Server, Trouble, is_given_up};

#[derive(Clone, Debug, Default, Serialize)]
pub struct ServerStatus {
    pub name: String,
    pub server_id: String,
    pub transport: &'static str,
    pub status: &'static str,
    pub connected: bool,
    pub disabled: bool,
    /// How many tools it offers, after its own filters.
    pub tools: usize,
    pub error: Option<String>,
    pub remedy: Option<String>,
    pub since: Option<String>,
    pub next_retry: Option<String>,
    pub breaker: &'static str,
    pub protocol: Option<&'static str>,
    pub pid: Option<u32>,
    /// Live processes or sessions, private ones included.
    pub connections: usize,
    pub in_flight: usize,
    /// The tools that wait for an admin to accept them.
    pub withheld: Vec<String>,
    pub warnings: Vec<String>,
    pub stderr: Vec<String>,
}

impl Server {
    pub fn status(&self) -> ServerStatus {
        let mut status = ServerStatus {
            name: self.name().to_owned(),
            server_id: self.id().to_string(),
            transport: self.config.transport,
            status: State::Configured.name(),
            breaker: Breaker::Closed.name(),
            ..ServerStatus::default()
        };
        let pool = match &self.pool {
            Ok(pool) => pool,
            Err(Trouble::Disabled) => return ServerStatus { status: "disabled", disabled: true, ..status },
            Err(trouble) => {
                let remedy = Some("correct the server's settings; `toolyard check` explains them".to_owned());
                return ServerStatus {
                    status: State::Failed.name(),
                    error: Some(trouble.to_string()),
                    remedy,
                    ..status
                };
            }
        };
        status.stderr = pool.stderr();
        let name_of =
            |state| if state == State::Configured && self.is_lazy() { State::Lazy } else { state }.name();
        status.status = name_of(State::Configured);
        // Asking for this reads a lazy server's tools from the schema cache.
        if let Some(base) = pool.base() {
            base.connection.info();
        }
        let lanes: Vec<_> =
            (pool.lanes().into_iter()).map(|(lane, own)| (lane.connection.status(), lane, own)).collect();
        status.connections = lanes.iter().filter(|(state, ..)| state.state == State::Connected).count();
        status.in_flight = lanes.iter().map(|(_, lane, _)| lane.connection.in_flight()).sum();

        // One connection speaks for the server. One under a caller's own credential only does so while it works,
        // since its failure may be that caller's alone.
        let telling = lanes.iter().filter(|(state, _, own)| *own || state.state == State::Connected);
        let Some((state, lane, _)) = telling.rev().max_by_key(|(state, _, own)| {
            (state.breaker != Breaker::Closed, state.state == State::Connected, state.error.is_some(), *own)
        }) else {
            return status;
        };
        let listed = lane.connection.listed(ListKind::Tools).filter(|_| !is_given_up(lane));
        if let Some(offers) = listed
            .map(|listing| self.catalogue(lane, ListKind::Tools, &listing, self.config.utility_tools).offers)
        {
            status.tools = offers
                .iter()
                .filter(|tool| tool.utility.is_some() || self.config.rules.offers(&tool.own_name).is_ok())
                .count();
            status.warnings = offers.warnings.clone();
        }
        status.withheld = self.withheld_tools();
        status.warnings.splice(..0, crate::pin::withholding(&status.withheld));
        status
            .warnings
            .extend(self.pinning.awaited().and_then(|first| first.trouble()).map(|it| it.to_string()));
        let time = |time: SystemTime| Timestamp::try_from(time).ok().map(|time| format!("{time:.3}"));
        ServerStatus {
            status: name_of(state.state),
            connected: state.state == State::Connected,
            error: state.error.as_ref().map(ToString::to_string),
            remedy: state.error.as_ref().and_then(|error| error.remedy()).map(str::to_owned),
            since: time(state.since),
            next_retry: state.next_retry.and_then(time),
            breaker: state.breaker.name(),
            protocol: lane.connection.info().map(|info| info.revision.as_str()),
            pid: state.pid,
            ..status
        }
    }
}
