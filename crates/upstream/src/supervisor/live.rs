//! The supervisor's care of a connected session: proving, probing and recycling it.

use std::time::{Duration, Instant};

use super::{Action, Cause, Circuit, Demand, Event, Outcome, Pass, Phase, Probe, Supervisor, Verdict, later};
use crate::{ServerConfig, State};

const HTTP_KEEPALIVE: Duration = Duration::from_secs(180);
const SHORTEST_KEEPALIVE: Duration = Duration::from_secs(5);
/// Long enough for the caller that woke a session to use it.
const SHORTEST_STAY: Duration = Duration::from_millis(100);

pub(super) struct Timers {
    keepalive: Option<Duration>,
    idle: Option<Duration>,
    lifetime: Option<Duration>,
}

impl Timers {
    pub(super) fn of(config: &ServerConfig) -> Timers {
        // A REST API has no session to keep alive, and may charge for each request.
        let usual = matches!(config.transport.name(), "http" | "sse").then_some(HTTP_KEEPALIVE);
        Timers {
            keepalive: config.keepalive_interval.or(usual).map(|period| period.max(SHORTEST_KEEPALIVE)),
            idle: config.idle_timeout.map(|limit| limit.max(SHORTEST_STAY)),
            lifetime: config.max_lifetime.map(|limit| limit.max(SHORTEST_STAY)),
        }
    }
}

#[derive(Clone, Copy, Debug)]
pub(super) struct Live {
    opened: Instant,
    used: Instant,
    /// When it last showed that it is alive.
    heard: Instant,
    /// When the first call that was abandoned since then would have timed out.
    overdue: Option<Instant>,
    in_flight: usize,
    /// It has answered a call or a probe. A handshake and a listing prove nothing.
    proven: bool,
    method: Probe,
    probing: Option<Probing>,
}

#[derive(Clone, Copy, Debug)]
struct Probing {
    method: Probe,
    /// A call set it off, and counts against the breaker if it fails.
    for_call: bool,
    /// A request was answered meanwhile, so the probe's own fate no longer matters.
    overtaken: bool,
}

impl Live {
    pub(super) fn new(now: Instant) -> Live {
        Live {
            opened: now,
            used: now,
            heard: now,
            overdue: None,
            in_flight: 0,
            proven: false,
            method: Probe::Ping,
            probing: None,
        }
    }

    pub(super) fn begin(&mut self, now: Instant, demand: Demand) {
        self.used = now;
        self.in_flight += usize::from(matches!(demand, Demand::Call | Demand::Listing));
    }

    pub(super) fn next_deadline(&self, timers: &Timers, subscribed: bool) -> Option<Instant> {
        [self.recycle_at(timers, subscribed), self.keepalive_at(timers), self.overdue]
            .into_iter()
            .flatten()
            .min()
    }

    fn recycle_at(&self, timers: &Timers, subscribed: bool) -> Option<Instant> {
        let idle = timers.idle.filter(|_| !subscribed).map(|limit| later(self.used, limit));
        let old = timers.lifetime.map(|limit| later(self.opened, limit));
        [idle, old].into_iter().flatten().min().filter(|_| self.in_flight == 0)
    }

    fn keepalive_at(&self, timers: &Timers) -> Option<Instant> {
        let quiet = self.in_flight == 0 && self.probing.is_none();
        timers.keepalive.filter(|_| quiet).map(|period| later(self.heard, period))
    }
}

impl Supervisor {
    pub(super) fn handle_connected(&mut self, now: Instant, event: Event, mut live: Live) {
        match event {
            Event::Ended(_) | Event::Expired => {
                // A server may end quiet sessions sooner than we probe them, and be healthy.
                let lasted = now >= later(live.opened, self.policy.max_backoff.max(SHORTEST_KEEPALIVE));
                let cause = if event == Event::Expired { Cause::Expired } else { Cause::Failed };
                return self.lose(now, cause, live.proven || lasted);
            }
            Event::Finished(pass, outcome) => self.finish(now, &mut live, pass, outcome),
            Event::Served => self.prove(&mut live),
            Event::Suspect => self.probe(&mut live, false),
            Event::Probed(verdict) => match (live.probing.take(), verdict) {
                (None, _) => {}
                (
                    Some(probing @ Probing { method: Probe::Ping, .. }),
                    Verdict::Unsupported | Verdict::Silent,
                ) => {
                    live.probing = Some(Probing { method: Probe::List, ..probing });
                    self.actions.push_back(Action::Probe(Probe::List));
                }
                (Some(probing), Verdict::Alive | Verdict::Unsupported) => {
                    (live.method, live.heard, live.overdue) = (probing.method, now, None);
                    self.prove(&mut live);
                }
                (Some(Probing { overtaken: true, .. }), _) => live.heard = now,
                (Some(probing), Verdict::Silent | Verdict::Dead) => {
                    if probing.for_call {
                        self.circuit.fail(now, &self.policy);
                    }
                    return self.lose(now, Cause::Failed, live.proven);
                }
            },
            _ => {}
        }
        let due = |deadline: Option<Instant>| deadline.is_some_and(|deadline| now >= deadline);
        if due(live.recycle_at(&self.timers, self.subscribed)) {
            self.actions.push_back(Action::Disconnect(Cause::Recycled));
            self.phase = Phase::Resting(State::Idle);
            if self.subscribed {
                self.connect();
            }
            return;
        }
        if live.overdue.take_if(|overdue| now >= *overdue).is_some() {
            self.probe(&mut live, true);
        }
        if due(live.keepalive_at(&self.timers)) {
            self.probe(&mut live, false);
        }
        self.phase = Phase::Connected(live);
    }

    fn finish(&mut self, now: Instant, live: &mut Live, pass: Pass, outcome: Outcome) {
        live.in_flight = live.in_flight.saturating_sub(1);
        live.used = now;
        if pass == Pass::Trial {
            self.circuit.end_trial();
        }
        let is_call = pass != Pass::Other;
        match outcome {
            Outcome::Answered => {
                (live.heard, live.overdue) = (now, None);
                if let Some(probing) = &mut live.probing {
                    probing.overtaken = true;
                }
                if is_call {
                    self.circuit = Circuit::default();
                    self.prove(live);
                }
            }
            Outcome::TransportFailed => {
                if is_call {
                    self.circuit.fail(now, &self.policy);
                }
                self.probe(live, false);
            }
            Outcome::TimedOut | Outcome::ErrorStatus => self.probe(live, is_call),
            Outcome::Abandoned { due } => {
                live.overdue = Some(live.overdue.map_or(due, |first| first.min(due)))
            }
            Outcome::Unauthorized => self.probe(live, false),
            Outcome::Inconclusive => {}
        }
    }

    fn prove(&mut self, live: &mut Live) {
        live.proven = true;
        (self.strikes, self.parkings, self.spare_login) = (0, 0, true);
    }

    fn probe(&mut self, live: &mut Live, for_call: bool) {
        match &mut live.probing {
            Some(probing) => probing.for_call |= for_call,
            None => {
                live.probing = Some(Probing { method: live.method, for_call, overtaken: false });
                self.actions.push_back(Action::Probe(live.method));
            }
        }
    }
}
