//! Drives the supervisor with random settings, callers and faults, playing the driver and the server.

use fastrand::Rng;

use super::*;
use crate::{HttpConfig, StdioConfig, Transport};

const SEEDS: u64 = 400;
const STORMS: usize = 4;
const EVENTS_PER_STORM: usize = 150;

struct World {
    supervisor: Supervisor,
    policy: RetryPolicy,
    rng: Rng,
    now: Instant,
    link: Link,
    calls: Vec<Pass>,
    probing: bool,
    /// Attempts since time last passed, a caller came or a session was proven.
    unprompted_attempts: u32,
    events: usize,
    seen: Vec<State>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Link {
    None,
    Attempt,
    Session,
}

fn duration(rng: &mut Rng) -> Duration {
    match rng.u8(..12) {
        0 => Duration::ZERO,
        1..4 => Duration::from_millis(rng.u64(..2000)),
        _ => Duration::from_secs(rng.u64(..400)),
    }
}

fn settings(rng: &mut Rng) -> ServerConfig {
    let mut config = ServerConfig::new(match rng.bool() {
        true => Transport::Stdio(StdioConfig::new("server", ["--flag"])),
        false => Transport::Http(HttpConfig::new("http://localhost/mcp")),
    });
    for timer in [&mut config.keepalive_interval, &mut config.idle_timeout, &mut config.max_lifetime] {
        *timer = rng.bool().then(|| if rng.u8(..10) == 0 { Duration::MAX } else { duration(rng) });
    }
    if rng.bool() {
        let retry = &mut config.retry;
        (retry.start_retries, retry.reconnect_retries) = (rng.u32(..5), rng.u32(..8));
        retry.breaker_failures = rng.u32(..5);
        for wait in [&mut retry.backoff, &mut retry.park, &mut retry.probe_gap, &mut retry.cooldown] {
            *wait = duration(rng);
        }
    }
    config
}

impl World {
    fn feed(&mut self, event: Event) {
        self.supervisor.handle(self.now, event);
        self.apply();
    }

    fn admit(&mut self, demand: Demand) -> Admission {
        self.unprompted_attempts = 0;
        let admission = self.supervisor.admit(self.now, demand);
        self.apply();
        match admission {
            Admission::Go(pass) => {
                assert_eq!(self.link, Link::Session, "admitted without a session");
                self.calls.extend(matches!(demand, Demand::Call | Demand::Listing).then_some(pass));
            }
            Admission::Wait => {
                let soon = self.supervisor.next_retry().is_some_and(|at| at <= self.now + PATIENCE);
                assert!(self.link == Link::Attempt || soon, "told to wait for nothing");
            }
            Admission::Down | Admission::Broken { .. } => {}
        }
        admission
    }

    fn apply(&mut self) {
        self.events += 1;
        while let Some(action) = self.supervisor.poll_action() {
            match action {
                Action::Connect => {
                    assert_eq!(self.link, Link::None, "two live attempts");
                    self.link = Link::Attempt;
                    self.unprompted_attempts += 1;
                    assert!(self.unprompted_attempts <= 3, "it spins");
                }
                Action::Disconnect(cause) => {
                    assert!(cause != Cause::Recycled || self.calls.is_empty(), "recycled under a call");
                    (self.link, self.probing) = (Link::None, false);
                    self.calls.clear();
                }
                Action::Probe(_) => {
                    assert_eq!((self.link, self.probing), (Link::Session, false), "a needless probe");
                    self.probing = true;
                }
            }
        }
        let state = self.supervisor.state();
        assert_eq!(state == State::Connected, self.link == Link::Session);
        if matches!(state, State::Connecting | State::Reconnecting | State::Parked) {
            assert!(self.link == Link::Attempt || self.supervisor.next_deadline().is_some(), "it is stuck");
        }
        if !self.seen.contains(&state) {
            self.seen.push(state);
        }
    }

    /// Lets time pass, up to the next deadline.
    fn advance(&mut self, most: Duration) {
        let until =
            self.supervisor.next_deadline().unwrap_or(self.now + most).clamp(self.now, self.now + most);
        if until > self.now {
            (self.now, self.unprompted_attempts) = (until, 0);
        }
        self.feed(Event::Tick);
        assert!(self.supervisor.next_deadline().is_none_or(|next| next > self.now), "a tick left itself due");
    }

    fn pick<T: Copy>(&mut self, choices: &[T]) -> T {
        choices[self.rng.usize(..choices.len())]
    }

    fn connect(&mut self) {
        self.link = Link::Session;
        self.feed(Event::Connected);
    }

    fn finish_call(&mut self, outcome: Outcome) {
        let pass = self.calls.swap_remove(self.rng.usize(..self.calls.len()));
        self.unprompted_attempts = 0;
        self.feed(Event::Finished(pass, outcome));
    }

    fn finish_probe(&mut self, verdict: Verdict) {
        self.probing = false;
        self.unprompted_attempts = 0;
        self.feed(Event::Probed(verdict));
    }

    fn random_event(&mut self, sickness: u8) {
        use {Fault::*, Outcome::*};
        let sick = self.rng.u8(..100) < sickness;
        match (self.rng.u8(..20), self.link) {
            (0..8, Link::Attempt) if sick => {
                let faults = [
                    Transient,
                    Transient,
                    Transient,
                    Fault::Unauthorized,
                    Permanent,
                    Misconfigured,
                    AtCapacity,
                ];
                let fault = self.pick(&faults);
                self.feed(Event::Ended(fault));
            }
            (0..8, Link::Attempt) => self.connect(),
            (0..2, Link::Session) if sick => {
                let event = self.pick(&[Event::Ended(Transient), Event::Expired, Event::Suspect]);
                self.feed(event);
            }
            (2..6, _) if !self.calls.is_empty() => {
                let outcome = self.pick(&[
                    TransportFailed,
                    TransportFailed,
                    TimedOut,
                    ErrorStatus,
                    Abandoned { due: self.now + Duration::from_secs(20) },
                    Outcome::Unauthorized,
                    Inconclusive,
                ]);
                self.finish_call(if sick { outcome } else { Answered });
            }
            (6..8, _) if self.probing => {
                let verdict =
                    self.pick(&[Verdict::Alive, Verdict::Unsupported, Verdict::Silent, Verdict::Dead]);
                self.finish_probe(if sick { verdict } else { Verdict::Alive });
            }
            (8..12, _) => {
                let demand = self.pick(&[
                    Demand::Call,
                    Demand::Call,
                    Demand::Listing,
                    Demand::Session { patient: true },
                ]);
                self.admit(demand);
            }
            (12, _) => {
                let subscribed = Event::Subscribed(self.rng.bool());
                let event = self.pick(&[Event::Start, Event::Cached, Event::Reconnect, subscribed]);
                self.unprompted_attempts = 0;
                self.feed(event);
            }
            _ => {
                let most = duration(&mut self.rng);
                self.advance(most);
            }
        }
    }

    /// Everything that is outstanding succeeds.
    fn serve(&mut self) {
        while self.link == Link::Attempt || self.probing || !self.calls.is_empty() {
            match self.link {
                Link::Attempt => self.connect(),
                _ if self.probing => self.finish_probe(Verdict::Alive),
                _ => self.finish_call(Outcome::Answered),
            }
        }
    }

    /// With nobody asking, a server that was being retried is connected by the timers alone.
    fn recover_unattended(&mut self) {
        self.serve();
        if let Some(retry) = self.supervisor.next_retry() {
            assert!(retry <= self.now + self.policy.max_park.mul_f64(1.2));
            self.advance(retry.saturating_duration_since(self.now));
            self.serve();
            assert_eq!(self.supervisor.state(), State::Connected);
        }
    }

    /// A caller that keeps trying gets through within the longest wait that may apply to it.
    fn recover_on_demand(&mut self) {
        let hopeless = self.supervisor.state() == State::Failed && self.supervisor.next_retry().is_none();
        let gap = if hopeless { self.policy.max_cooldown } else { self.policy.probe_gap };
        let limit = self.now + gap.max(self.policy.breaker_open) + Duration::from_secs(2);
        loop {
            self.serve();
            match self.admit(Demand::Call) {
                Admission::Go(_) => break,
                Admission::Wait if self.link == Link::Attempt => {}
                _ => self.advance(Duration::from_secs(1)),
            }
            assert!(self.now <= limit, "it did not recover");
        }
        self.serve();
        assert_eq!(self.supervisor.breaker(self.now), Breaker::Closed);
    }
}

#[test]
fn it_never_overlaps_attempts_or_spins_and_always_recovers() {
    let (mut events, mut seen) = (0, Vec::new());
    for seed in 0..SEEDS {
        // Shown only on failure.
        println!("seed {seed}");
        let mut rng = Rng::with_seed(seed);
        let config = settings(&mut rng);
        let mut world = World {
            supervisor: Supervisor::new(&config, seed),
            policy: config.retry,
            rng,
            now: Instant::now(),
            link: Link::None,
            calls: Vec::new(),
            probing: false,
            unprompted_attempts: 0,
            events,
            seen,
        };
        for _ in 0..STORMS {
            let sickness = world.pick(&[10, 50, 90, 100]);
            (0..EVENTS_PER_STORM).for_each(|_| world.random_event(sickness));
            if world.rng.bool() {
                world.recover_unattended();
            }
            world.recover_on_demand();
        }
        world.feed(Event::Close);
        assert_eq!((world.link, world.supervisor.next_deadline()), (Link::None, None));
        (events, seen) = (world.events, world.seen);
    }
    assert!(events >= 200_000, "only {events} events");
    assert_eq!(seen.len(), 9, "it reached only {seen:?}");
}
