//! Decides when to connect, probe, recycle and give up. It does no I/O and reads no clock: events and the
//! time go in, actions and the next deadline come out.

mod circuit;
mod live;
#[cfg(test)]
mod simulation;
#[cfg(test)]
mod tests;

use std::collections::VecDeque;
use std::time::{Duration, Instant};

use circuit::Circuit;
use live::{Live, Timers};

use crate::{Breaker, RetryPolicy, ServerConfig, State};

/// A caller sits out a backoff only if the next attempt is this near.
const PATIENCE: Duration = Duration::from_secs(5);
/// Keeps a policy of zero waits from spinning.
const SHORTEST_WAIT: Duration = Duration::from_millis(10);

pub(crate) struct Supervisor {
    policy: RetryPolicy,
    timers: Timers,
    jitter: fastrand::Rng,
    phase: Phase,
    circuit: Circuit,
    actions: VecDeque<Action>,
    has_connected: bool,
    /// Between losing a session and getting the next.
    recovering: bool,
    /// Failed attempts and lost unproven sessions, since the last proven one.
    strikes: u32,
    /// How often it was parked, since the last proven session.
    parkings: u32,
    /// A server that worked gets one more try before a refused credential parks it.
    spare_login: bool,
    caller_waits: bool,
    subscribed: bool,
}

#[derive(Clone, Copy, Debug)]
enum Phase {
    /// Nothing is wrong, and nothing runs until somebody asks.
    Resting(State),
    Attempting {
        from_park: bool,
    },
    Backoff {
        since: Instant,
        until: Instant,
    },
    Connected(Live),
    /// Without `until` there is no probing: only the end of the cooldown allows another attempt.
    Parked {
        since: Instant,
        until: Option<Instant>,
    },
    Closed,
}

/// Events about an attempt or session must concern the current one.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Event {
    /// Discovery: connect, unless the server is cooling down.
    Start,
    /// The schema cache holds the catalogue.
    Cached,
    Connected,
    /// The attempt failed, or the session was lost.
    Ended(Fault),
    /// The server no longer knows the session.
    Expired,
    Finished(Pass, Outcome),
    /// A call has its reply, though its caller has not taken it yet.
    Served,
    /// A background stream broke, or another connection to the server failed.
    Suspect,
    Probed(Verdict),
    Subscribed(bool),
    Reconnect,
    Tick,
    Close,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Action {
    Connect,
    Disconnect(Cause),
    Probe(Probe),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Cause {
    Failed,
    Expired,
    Recycled,
    Requested,
    Closed,
}

/// What a failed attempt says about the next.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Fault {
    Transient,
    Unauthorized,
    /// Somebody has to change something, such as install the command.
    Permanent,
    /// The settings describe no server that we can talk to.
    Misconfigured,
    /// Our own cap was reached; the server is not to blame.
    AtCapacity,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Demand {
    Call,
    Listing,
    /// Wants a session, and sends nothing yet. A patient one sits out a short backoff.
    Session {
        patient: bool,
    },
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Admission {
    /// A call or listing must report back with [`Event::Finished`].
    Go(Pass),
    Wait,
    Down,
    Broken {
        failures: u32,
        retry_in: Duration,
    },
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Pass {
    Call,
    /// The one call that a half-open breaker lets through.
    Trial,
    Other,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Outcome {
    /// A result or a JSON-RPC error.
    Answered,
    TransportFailed,
    TimedOut,
    /// Such as HTTP 500, which a failing server gives, and a sound one for one caller's arguments.
    ErrorStatus,
    /// It was sent, and its caller left before it would have timed out at `due`.
    Abandoned {
        due: Instant,
    },
    Unauthorized,
    /// It says nothing about the server's health.
    Inconclusive,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Probe {
    Ping,
    List,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Verdict {
    Alive,
    Unsupported,
    Silent,
    Dead,
}

impl Supervisor {
    pub(crate) fn new(config: &ServerConfig, seed: u64) -> Supervisor {
        Supervisor {
            policy: config.retry,
            timers: Timers::of(config),
            jitter: fastrand::Rng::with_seed(seed),
            phase: Phase::Resting(State::Configured),
            circuit: Circuit::default(),
            actions: VecDeque::new(),
            has_connected: false,
            recovering: false,
            strikes: 0,
            parkings: 0,
            spare_login: false,
            caller_waits: false,
            subscribed: false,
        }
    }

    pub(crate) fn handle(&mut self, now: Instant, event: Event) {
        match (event, self.phase) {
            (_, Phase::Closed) => {}
            (Event::Close, _) => {
                self.actions.push_back(Action::Disconnect(Cause::Closed));
                self.phase = Phase::Closed;
            }
            (Event::Reconnect, _) => {
                self.actions.push_back(Action::Disconnect(Cause::Requested));
                (self.strikes, self.parkings, self.recovering) = (0, 0, self.has_connected);
                (self.circuit, self.phase) = (Circuit::default(), Phase::Resting(State::Idle));
                self.connect();
            }
            (Event::Subscribed(subscribed), _) => self.subscribed = subscribed,
            (Event::Cached, Phase::Resting(State::Configured)) => self.phase = Phase::Resting(State::Lazy),
            (Event::Start, Phase::Resting(State::Configured)) => self.connect(),
            (Event::Start, Phase::Parked { since, .. }) if now >= self.cooled_down(since) => self.connect(),
            (Event::Connected, Phase::Attempting { .. }) => {
                if !self.has_connected {
                    self.strikes = 0;
                }
                (self.has_connected, self.recovering, self.caller_waits) = (true, false, false);
                self.circuit = Circuit::default();
                self.phase = Phase::Connected(Live::new(now));
            }
            (Event::Ended(fault), Phase::Attempting { from_park }) => self.fail(now, fault, from_park),
            (Event::Tick, Phase::Backoff { until, .. } | Phase::Parked { until: Some(until), .. })
                if now >= until =>
            {
                self.connect();
            }
            (_, Phase::Connected(live)) => self.handle_connected(now, event, live),
            _ => {}
        }
    }

    /// Somebody wants the server now. That wakes a resting one, and may probe one that is down.
    pub(crate) fn admit(&mut self, now: Instant, demand: Demand) -> Admission {
        let patient = matches!(demand, Demand::Call | Demand::Session { patient: true });
        let broken = self.circuit.refusal(now).filter(|_| patient);
        let probe_allowed = |since| now >= later(since, self.policy.probe_gap.max(SHORTEST_WAIT));
        match &mut self.phase {
            Phase::Connected(live) => {
                if let Some(refusal) = broken {
                    return refusal;
                }
                live.begin(now, demand);
                return Admission::Go(if demand == Demand::Call { self.circuit.pass() } else { Pass::Other });
            }
            Phase::Resting(_) => self.connect(),
            &mut (Phase::Backoff { since, .. } | Phase::Parked { since, until: Some(_) })
                if probe_allowed(since) =>
            {
                self.connect();
            }
            &mut Phase::Parked { since, until: None } => {
                if now < self.cooled_down(since) {
                    return Admission::Down;
                }
                self.connect();
            }
            Phase::Attempting { .. } => {}
            Phase::Backoff { until, .. } if patient && broken.is_none() && *until <= now + PATIENCE => {}
            Phase::Backoff { .. } | Phase::Parked { .. } | Phase::Closed => return Admission::Down,
        }
        self.caller_waits |= patient;
        Admission::Wait
    }

    pub(crate) fn poll_action(&mut self) -> Option<Action> {
        self.actions.pop_front()
    }

    /// When [`Event::Tick`] is next due. An early or needless tick does no harm.
    pub(crate) fn next_deadline(&self) -> Option<Instant> {
        match &self.phase {
            Phase::Connected(live) => live.next_deadline(&self.timers, self.subscribed),
            _ => self.next_retry(),
        }
    }

    pub(crate) fn next_retry(&self) -> Option<Instant> {
        match self.phase {
            Phase::Backoff { until, .. } => Some(until),
            Phase::Parked { until, .. } => until,
            _ => None,
        }
    }

    /// How long until a caller could get another attempt.
    pub(crate) fn retry_in(&self, now: Instant) -> Option<Duration> {
        let at = match self.phase {
            Phase::Backoff { since, until } | Phase::Parked { since, until: Some(until) } => {
                until.min(later(since, self.policy.probe_gap))
            }
            Phase::Parked { since, until: None } => self.cooled_down(since),
            _ => return None,
        };
        Some(at.saturating_duration_since(now))
    }

    pub(crate) fn state(&self) -> State {
        match self.phase {
            Phase::Resting(state) => state,
            Phase::Parked { .. } | Phase::Attempting { from_park: true } if self.has_connected => {
                State::Parked
            }
            Phase::Parked { .. } | Phase::Attempting { from_park: true } => State::Failed,
            Phase::Attempting { .. } | Phase::Backoff { .. } if self.recovering => State::Reconnecting,
            Phase::Attempting { .. } | Phase::Backoff { .. } => State::Connecting,
            Phase::Connected(_) => State::Connected,
            Phase::Closed => State::Closed,
        }
    }

    pub(crate) fn breaker(&self, now: Instant) -> Breaker {
        self.circuit.state(now)
    }

    /// Whether the breaker is open or half open.
    pub(crate) fn is_tripped(&self) -> bool {
        self.circuit.is_tripped()
    }

    fn connect(&mut self) {
        self.phase = Phase::Attempting { from_park: matches!(self.phase, Phase::Parked { .. }) };
        self.actions.push_back(Action::Connect);
    }

    fn fail(&mut self, now: Instant, fault: Fault, from_park: bool) {
        self.actions.push_back(Action::Disconnect(Cause::Failed));
        let caller_waited = std::mem::take(&mut self.caller_waits);
        if fault == Fault::AtCapacity {
            self.phase = Phase::Resting(if self.has_connected { State::Idle } else { State::Configured });
            return;
        }
        if caller_waited {
            self.circuit.fail(now, &self.policy);
        }
        self.strikes = self.strikes.saturating_add(1);
        let retries =
            if self.has_connected { self.policy.reconnect_retries } else { self.policy.start_retries };
        let worth_retrying = match fault {
            Fault::Unauthorized => std::mem::take(&mut self.spare_login),
            // Settings that have worked are right; a proxy in front of a restarting server answers like this.
            Fault::Misconfigured => self.has_connected,
            _ => fault == Fault::Transient,
        };
        if worth_retrying && !from_park && self.strikes <= retries {
            self.back_off(now, self.strikes);
        } else {
            self.park(now, self.has_connected || fault != Fault::Misconfigured);
        }
    }

    fn lose(&mut self, now: Instant, cause: Cause, proven: bool) {
        self.actions.push_back(Action::Disconnect(cause));
        self.recovering = true;
        self.strikes = if proven { 0 } else { self.strikes.saturating_add(1) };
        match self.strikes {
            strikes if strikes > self.policy.reconnect_retries => self.park(now, true),
            0 | 1 => self.connect(),
            strikes => self.back_off(now, strikes - 1),
        }
    }

    fn back_off(&mut self, now: Instant, round: u32) {
        let wait = doubled(self.policy.backoff, round, self.policy.max_backoff);
        self.phase = Phase::Backoff { since: now, until: later(now, self.jittered(wait)) };
    }

    fn park(&mut self, now: Instant, probed: bool) {
        self.parkings = self.parkings.saturating_add(1);
        let wait = self.jittered(doubled(self.policy.park, self.parkings, self.policy.max_park));
        self.phase = Phase::Parked { since: now, until: probed.then(|| later(now, wait)) };
    }

    fn cooled_down(&self, parked: Instant) -> Instant {
        later(parked, doubled(self.policy.cooldown, self.parkings, self.policy.max_cooldown))
    }

    fn jittered(&mut self, wait: Duration) -> Duration {
        wait.mul_f64(0.8 + 0.4 * self.jitter.f64())
    }
}

const FOREVER: Duration = Duration::from_secs(30 * 365 * 24 * 3600);

/// `start + wait`, for a wait of any size.
pub(crate) fn later(start: Instant, wait: Duration) -> Instant {
    start + wait.min(FOREVER)
}

/// The wait in round 1, 2, and so on.
pub(crate) fn doubled(first: Duration, round: u32, cap: Duration) -> Duration {
    first.saturating_mul(2u32.saturating_pow(round.saturating_sub(1))).min(cap).clamp(SHORTEST_WAIT, FOREVER)
}
