//! The supervisor's timers, on injected time.

use super::*;
use crate::{HttpConfig, StdioConfig, Transport};

struct Rig {
    supervisor: Supervisor,
    now: Instant,
}

fn seconds(count: u64) -> Duration {
    Duration::from_secs(count)
}

fn stdio() -> ServerConfig {
    ServerConfig::new(Transport::Stdio(StdioConfig::new("server", ["--flag"])))
}

fn http() -> ServerConfig {
    ServerConfig::new(Transport::Http(HttpConfig::new("http://localhost/mcp")))
}

const FAILED: Action = Action::Disconnect(Cause::Failed);
const RECYCLED: Action = Action::Disconnect(Cause::Recycled);
const LOST: Event = Event::Ended(Fault::Transient);

impl Rig {
    fn started(config: ServerConfig) -> Rig {
        let mut rig = Rig { supervisor: Supervisor::new(&config, 7), now: Instant::now() };
        assert_eq!(rig.on(Event::Start), [Action::Connect]);
        rig
    }

    fn connected(config: ServerConfig) -> Rig {
        let mut rig = Rig::started(config);
        assert_eq!(rig.on(Event::Connected), []);
        rig
    }

    fn proven(config: ServerConfig) -> Rig {
        let mut rig = Rig::connected(config);
        rig.call(Outcome::Answered);
        rig
    }

    fn actions(&mut self) -> Vec<Action> {
        std::iter::from_fn(|| self.supervisor.poll_action()).collect()
    }

    fn on(&mut self, event: Event) -> Vec<Action> {
        self.supervisor.handle(self.now, event);
        self.actions()
    }

    fn pass(&mut self, time: Duration) -> Vec<Action> {
        self.now += time;
        self.on(Event::Tick)
    }

    fn admit(&mut self, demand: Demand) -> Admission {
        self.supervisor.admit(self.now, demand)
    }

    #[track_caller]
    fn begin(&mut self) -> Pass {
        match self.admit(Demand::Call) {
            Admission::Go(pass) => pass,
            refusal => panic!("{refusal:?}"),
        }
    }

    /// A call after which the server passes any probe.
    #[track_caller]
    fn call(&mut self, outcome: Outcome) {
        let pass = self.begin();
        if !self.on(Event::Finished(pass, outcome)).is_empty() {
            assert_eq!(self.on(Event::Probed(Verdict::Alive)), []);
        }
    }

    /// Goes to the next deadline, which is `expected` seconds away, give or take the jitter.
    #[track_caller]
    fn wait_about(&mut self, expected: u64) -> Vec<Action> {
        let wait = self.supervisor.next_deadline().expect("a deadline") - self.now;
        let ratio = wait.as_secs_f64() / expected as f64;
        assert!((0.8..=1.2).contains(&ratio), "waits {wait:?}, not about {expected} s");
        assert_eq!(self.pass(wait - Duration::from_millis(1)), [], "nothing happens early");
        self.pass(Duration::from_millis(1))
    }

    #[track_caller]
    fn fail_and_retry_after(&mut self, waits: &[u64]) {
        for wait in waits {
            assert_eq!(self.on(LOST), [FAILED]);
            assert_eq!(self.wait_about(*wait), [Action::Connect]);
        }
    }

    fn state(&self) -> State {
        self.supervisor.state()
    }
}

#[test]
fn a_start_is_tried_four_times() {
    let mut rig = Rig::started(stdio());
    rig.fail_and_retry_after(&[1, 2, 4]);
    assert_eq!(rig.state(), State::Connecting);
    rig.on(Event::Connected);
    assert_eq!(rig.state(), State::Connected);
}

#[test]
fn a_server_that_never_starts_is_probed_ever_more_rarely() {
    let mut rig = Rig::started(stdio());
    rig.fail_and_retry_after(&[1, 2, 4, 300]);
    assert_eq!(rig.state(), State::Failed, "a probe does not change what it is");
    rig.fail_and_retry_after(&[600, 1200, 2400, 3600, 3600]);
}

#[test]
fn waits_are_jittered() {
    let first_wait = |seed| {
        let (mut supervisor, now) = (Supervisor::new(&stdio(), seed), Instant::now());
        supervisor.handle(now, Event::Start);
        supervisor.handle(now, LOST);
        (supervisor.next_deadline().unwrap() - now).as_millis()
    };
    let waits: Vec<u128> = (0..200).map(first_wait).collect();
    assert!(waits.iter().all(|wait| (800..=1200).contains(wait)));
    assert!(waits.iter().any(|wait| *wait < 850) && waits.iter().any(|wait| *wait > 1150));
}

#[test]
fn a_permanent_failure_is_not_retried_until_the_probe() {
    for fault in [Fault::Permanent, Fault::Unauthorized] {
        let mut rig = Rig::started(stdio());
        rig.on(Event::Ended(fault));
        assert_eq!(rig.state(), State::Failed);
        assert_eq!(rig.wait_about(300), [Action::Connect]);
    }
}

#[test]
fn wrong_settings_are_tried_again_only_on_demand_after_a_growing_cooldown() {
    let mut rig = Rig::started(http());
    for cooldown in [30, 60, 120, 240, 480, 600, 600] {
        rig.on(Event::Ended(Fault::Misconfigured));
        assert_eq!((rig.state(), rig.supervisor.next_deadline()), (State::Failed, None));
        rig.pass(seconds(cooldown - 1));
        assert_eq!((rig.admit(Demand::Call), rig.on(Event::Start)), (Admission::Down, vec![]));
        rig.pass(seconds(1));
        assert_eq!(rig.on(Event::Start), [Action::Connect]);
    }
}

#[test]
fn a_reconnect_ignores_the_cooldown_and_starts_afresh() {
    let mut rig = Rig::started(stdio());
    rig.on(Event::Ended(Fault::Permanent));
    assert_eq!(rig.on(Event::Start), []);
    assert_eq!(rig.on(Event::Reconnect), [Action::Disconnect(Cause::Requested), Action::Connect]);
    rig.fail_and_retry_after(&[1, 2, 4, 300]);
}

#[test]
fn callers_probe_a_parked_server_at_most_every_ten_seconds() {
    let mut rig = Rig::started(stdio());
    for demand in [Demand::Listing, Demand::Call, Demand::Call, Demand::Call, Demand::Call] {
        rig.on(Event::Ended(Fault::Permanent));
        rig.pass(seconds(9));
        assert_eq!((rig.admit(demand), rig.actions()), (Admission::Down, vec![]));
        assert_eq!(rig.supervisor.retry_in(rig.now), Some(seconds(1)));
        rig.pass(seconds(1));
        assert_eq!((rig.admit(demand), rig.actions()), (Admission::Wait, vec![Action::Connect]));
        assert_eq!((rig.admit(demand), rig.actions()), (Admission::Wait, vec![]));
    }
}

#[test]
fn only_a_call_sits_out_a_backoff_and_only_a_short_one() {
    let mut rig = Rig::proven(stdio());
    rig.on(LOST);
    rig.on(LOST);
    assert_eq!((rig.admit(Demand::Call), rig.admit(Demand::Listing)), (Admission::Wait, Admission::Down));
    rig.wait_about(1);
    rig.fail_and_retry_after(&[2, 4]);
    rig.on(LOST);
    assert_eq!(rig.admit(Demand::Call), Admission::Down);
}

#[test]
fn a_proven_server_that_goes_down_is_tried_six_times_and_then_parked() {
    let mut rig = Rig::proven(http());
    assert_eq!(rig.wait_about(180), [Action::Probe(Probe::Ping)]);
    assert_eq!(rig.on(Event::Probed(Verdict::Dead)), [FAILED, Action::Connect]);
    rig.fail_and_retry_after(&[1, 2, 4, 8, 16]);
    assert_eq!(rig.state(), State::Reconnecting);
    rig.fail_and_retry_after(&[300, 600]);
    assert_eq!(rig.state(), State::Parked);
    rig.on(Event::Connected);
    assert_eq!(rig.state(), State::Connected);
}

#[test]
fn a_server_that_drops_after_every_handshake_is_parked_after_six_sessions() {
    let mut rig = Rig::connected(stdio());
    assert_eq!(rig.on(LOST), [FAILED, Action::Connect]);
    for wait in [1, 2, 4, 8] {
        rig.on(Event::Connected);
        let Admission::Go(pass) = rig.admit(Demand::Listing) else { panic!() };
        rig.on(Event::Finished(pass, Outcome::Answered));
        rig.fail_and_retry_after(&[wait]);
    }
    rig.on(Event::Connected);
    assert_eq!((rig.on(LOST), rig.state()), (vec![FAILED], State::Parked));
}

#[test]
fn a_server_whose_every_session_serves_a_call_is_never_parked() {
    let mut rig = Rig::started(stdio());
    for _ in 0..50 {
        rig.on(Event::Connected);
        rig.call(Outcome::Answered);
        assert_eq!(rig.on(LOST), [FAILED, Action::Connect]);
    }
}

#[test]
fn quiet_sessions_that_expire_do_not_park_a_server() {
    let mut rig = Rig::started(http());
    for _ in 0..50 {
        rig.on(Event::Connected);
        rig.wait_about(180);
        assert_eq!(rig.on(Event::Expired), [Action::Disconnect(Cause::Expired), Action::Connect]);
    }
}

#[test]
fn a_proven_server_gets_one_more_try_when_its_credential_is_refused() {
    let mut rig = Rig::proven(http());
    rig.on(LOST);
    rig.on(Event::Ended(Fault::Unauthorized));
    assert_eq!(rig.wait_about(1), [Action::Connect]);
    rig.on(Event::Ended(Fault::Unauthorized));
    assert_eq!(rig.state(), State::Parked);
}

#[test]
fn a_full_host_is_not_held_against_the_server() {
    let mut rig = Rig::started(stdio());
    for _ in 0..10 {
        rig.on(Event::Ended(Fault::AtCapacity));
        assert_eq!((rig.admit(Demand::Call), rig.actions()), (Admission::Wait, vec![Action::Connect]));
    }
}

#[test]
fn keepalives_come_every_five_seconds_at_most_and_never_during_a_call() {
    assert_eq!(Rig::proven(stdio()).supervisor.next_deadline(), None, "stdio is probed only if asked");
    let mut rig = Rig::connected(ServerConfig { keepalive_interval: Some(seconds(1)), ..stdio() });
    for _ in 0..3 {
        assert_eq!(rig.wait_about(5), [Action::Probe(Probe::Ping)]);
        rig.on(Event::Probed(Verdict::Alive));
    }
    let pass = rig.begin();
    assert_eq!(rig.pass(seconds(60)), []);
    rig.on(Event::Finished(pass, Outcome::Answered));
    assert_eq!(rig.wait_about(5), [Action::Probe(Probe::Ping)]);
}

#[test]
fn a_server_without_ping_is_probed_by_listing_until_the_next_session() {
    for verdict in [Verdict::Unsupported, Verdict::Silent] {
        let mut rig = Rig::connected(http());
        rig.wait_about(180);
        assert_eq!(rig.on(Event::Probed(verdict)), [Action::Probe(Probe::List)]);
        assert_eq!(rig.on(Event::Probed(Verdict::Alive)), []);
        assert_eq!(rig.wait_about(180), [Action::Probe(Probe::List)]);
        assert_eq!(rig.on(Event::Probed(Verdict::Silent)), [FAILED, Action::Connect]);
        rig.on(Event::Connected);
        assert_eq!(rig.wait_about(180), [Action::Probe(Probe::Ping)]);
    }
}

#[test]
fn a_reply_during_a_probe_outweighs_its_failure() {
    let mut rig = Rig::connected(http());
    let (slow, quick) = (rig.begin(), rig.begin());
    assert_eq!(rig.on(Event::Finished(slow, Outcome::TimedOut)), [Action::Probe(Probe::Ping)]);
    rig.on(Event::Finished(quick, Outcome::Answered));
    assert_eq!((rig.on(Event::Probed(Verdict::Dead)), rig.state()), (vec![], State::Connected));
}

#[test]
fn three_transport_failures_open_the_breaker_and_one_trial_decides() {
    let mut rig = Rig::connected(http());
    (0..3).for_each(|_| rig.call(Outcome::TransportFailed));
    assert_eq!(rig.admit(Demand::Call), Admission::Broken { failures: 3, retry_in: seconds(60) });
    assert_eq!(rig.admit(Demand::Session { patient: false }), Admission::Go(Pass::Other));

    rig.pass(seconds(60));
    assert_eq!(rig.supervisor.breaker(rig.now), Breaker::HalfOpen);
    rig.call(Outcome::TransportFailed);
    assert_eq!(rig.admit(Demand::Call), Admission::Broken { failures: 4, retry_in: seconds(60) });

    rig.pass(seconds(60));
    rig.call(Outcome::Inconclusive);
    let trial = rig.begin();
    assert!(matches!(rig.admit(Demand::Call), Admission::Broken { .. }), "one trial at a time");
    rig.on(Event::Finished(trial, Outcome::Answered));
    assert_eq!((rig.supervisor.breaker(rig.now), rig.begin()), (Breaker::Closed, Pass::Call));
}

#[test]
fn nothing_but_transport_failures_in_a_row_opens_the_breaker() {
    use Outcome::*;
    let mut rig = Rig::connected(http());
    let harmless = [TimedOut, ErrorStatus, Unauthorized, Inconclusive].repeat(5);
    let interrupted = [TransportFailed, TransportFailed, Answered, TransportFailed, TransportFailed];
    harmless.into_iter().chain(interrupted).for_each(|outcome| rig.call(outcome));
    assert_eq!(rig.supervisor.breaker(rig.now), Breaker::Closed);
}

#[test]
fn a_timeout_or_an_error_status_counts_once_the_server_fails_the_probe() {
    for outcome in [Outcome::TimedOut, Outcome::ErrorStatus] {
        let mut rig = Rig::connected(http());
        (0..2).for_each(|_| rig.call(Outcome::TransportFailed));
        let pass = rig.begin();
        rig.on(Event::Finished(pass, outcome));
        rig.on(Event::Probed(Verdict::Dead));
        assert_eq!(rig.supervisor.breaker(rig.now), Breaker::Open);
        rig.on(Event::Connected);
        assert_eq!(rig.supervisor.breaker(rig.now), Breaker::Closed);
    }
}

#[test]
fn an_abandoned_call_sets_off_a_probe_at_its_deadline_unless_the_server_is_heard() {
    let mut rig = Rig::proven(stdio());
    rig.call(Outcome::Abandoned { due: rig.now + seconds(300) });
    rig.call(Outcome::Answered);
    assert_eq!(rig.supervisor.next_deadline(), None);

    rig.call(Outcome::Abandoned { due: rig.now + seconds(300) });
    rig.pass(seconds(200));
    rig.call(Outcome::Abandoned { due: rig.now + seconds(300) });
    assert_eq!(rig.wait_about(100), [Action::Probe(Probe::Ping)]);
    assert_eq!(rig.on(Event::Probed(Verdict::Dead)), [FAILED, Action::Connect]);
}

#[test]
fn quiet_sessions_that_last_and_then_end_do_not_park_a_server() {
    let mut rig = Rig::started(stdio());
    for _ in 0..50 {
        rig.on(Event::Connected);
        rig.pass(seconds(600));
        assert_eq!(rig.on(LOST), [FAILED, Action::Connect]);
    }
}

#[test]
fn an_idle_server_is_stopped_despite_keepalives_and_woken_by_a_call() {
    let timers = (Some(seconds(12)), Some(seconds(5)));
    let mut rig =
        Rig::proven(ServerConfig { idle_timeout: timers.0, keepalive_interval: timers.1, ..stdio() });
    for _ in 0..2 {
        rig.wait_about(5);
        rig.on(Event::Probed(Verdict::Alive));
    }
    assert_eq!((rig.wait_about(2), rig.state()), (vec![RECYCLED], State::Idle));
    assert_eq!((rig.on(Event::Start), rig.supervisor.next_deadline()), (vec![], None));
    assert_eq!((rig.admit(Demand::Call), rig.actions()), (Admission::Wait, vec![Action::Connect]));
}

#[test]
fn an_old_server_is_stopped_once_its_last_call_ends() {
    let mut rig = Rig::connected(ServerConfig { max_lifetime: Some(seconds(2)), ..stdio() });
    let pass = rig.begin();
    assert_eq!(rig.pass(seconds(5)), []);
    assert_eq!(rig.on(Event::Finished(pass, Outcome::Answered)), [RECYCLED]);
}

#[test]
fn a_subscribed_server_never_idles_and_is_replaced_when_old() {
    let config = ServerConfig { idle_timeout: Some(seconds(2)), max_lifetime: Some(seconds(100)), ..stdio() };
    let mut rig = Rig::connected(config);
    rig.on(Event::Subscribed(true));
    assert_eq!(rig.wait_about(100), [RECYCLED, Action::Connect]);
}

#[test]
fn a_cached_server_starts_on_first_use() {
    let mut rig = Rig { supervisor: Supervisor::new(&stdio(), 7), now: Instant::now() };
    rig.on(Event::Cached);
    assert_eq!((rig.on(Event::Start), rig.state()), (vec![], State::Lazy));
    assert_eq!((rig.admit(Demand::Call), rig.actions()), (Admission::Wait, vec![Action::Connect]));
}

#[test]
fn closing_is_final() {
    let mut rig = Rig::connected(http());
    assert_eq!(rig.on(Event::Close), [Action::Disconnect(Cause::Closed)]);
    assert_eq!((rig.on(Event::Reconnect), rig.admit(Demand::Call)), (vec![], Admission::Down));
    assert_eq!((rig.state(), rig.supervisor.next_deadline()), (State::Closed, None));
}
