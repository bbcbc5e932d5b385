//! Feeds the supervisor and carries out its actions.
//!
//! There is no supervising task to talk to. Whoever has an event takes the connection's one lock, hands the
//! event over and applies what follows; a timer task supplies the ticks.

use std::sync::{Arc, Once, OnceLock};
use std::time::{Instant, SystemTime};

use parking_lot::{Mutex, MutexGuard};
use tokio::runtime::Handle;
use tokio::sync::{Notify, Semaphore};
use tokio::task::JoinHandle;
use tokio_util::sync::CancellationToken;

use super::catalog::Catalog;
use super::report::Report;
use crate::session::{Attempt, Calls, Learned, Session, Wishes};
use crate::supervisor::{Action, Cause, Event, Probe, Supervisor, Verdict};
use crate::{
    Error, ErrorKind, ListKind, Options, Protocol, Redactor, ServerConfig, ServerInfo, State, StderrLog,
};

pub(crate) struct Shared {
    pub(crate) config: Arc<ServerConfig>,
    pub(crate) options: Options,
    /// Held from before an attempt starts until its process or session is gone, so that two never overlap.
    pub(crate) turn: tokio::sync::Mutex<()>,
    core: Mutex<Core>,
    /// Wakes [`Shared::until`].
    pub(super) changed: Notify,
    rearm: Notify,
    pub(super) recalled: Once,
    pub(super) saving: Mutex<()>,
    runtime: OnceLock<Handle>,
    redactor: OnceLock<Arc<Redactor>>,
    log: OnceLock<StderrLog>,
}

/// No listener or observer is called or dropped while this is locked.
pub(crate) struct Core {
    pub(super) supervisor: Supervisor,
    pub(super) state: State,
    pub(super) since: SystemTime,
    pub(super) error: Option<Error>,
    pub(super) info: Option<Arc<ServerInfo>>,
    pub(super) catalog: Catalog,
    /// The connected session.
    pub(super) session: Option<Arc<Session>>,
    pub(crate) calls: Calls,
    pub(crate) wishes: Wishes,
    pub(crate) learned: Learned,
    /// Numbers the attempts, so that news of an earlier one is ignored.
    epoch: u64,
    /// Ends the current attempt and its session.
    stop: Option<CancellationToken>,
    pub(super) failed_attempts: u64,
    /// When the timer task will wake; `None` until it is started.
    alarm: Option<Option<Instant>>,
    /// Whether the breaker was last seen to be open or half open.
    tripped: bool,
    /// The operator has been warned, and has not yet been told of a recovery.
    warned: bool,
    pub(super) jobs: Vec<Job>,
}

/// Work that starts once the lock is released.
pub(super) enum Job {
    Attempt(u64, CancellationToken),
    Probe(Arc<Session>, Probe),
    Timer,
    Fetch(ListKind),
    Withdrawn(ListKind),
    Report(Report),
}

impl Shared {
    pub(super) fn new(config: Arc<ServerConfig>, mut options: Options) -> Shared {
        if let (None, Some(cap)) = (&options.slots, config.max_concurrent_requests) {
            options.slots = Some(Arc::new(Semaphore::new(cap.get().min(Semaphore::MAX_PERMITS))));
        }
        let core = Core {
            supervisor: Supervisor::new(&config, fastrand::u64(..)),
            state: State::Configured,
            since: SystemTime::now(),
            error: None,
            info: None,
            catalog: Catalog::default(),
            session: None,
            calls: Calls::default(),
            wishes: Wishes::default(),
            learned: Learned::default(),
            epoch: 0,
            stop: None,
            failed_attempts: 0,
            alarm: None,
            tripped: false,
            warned: false,
            jobs: Vec::new(),
        };
        Shared {
            config,
            options,
            turn: tokio::sync::Mutex::new(()),
            core: Mutex::new(core),
            changed: Notify::new(),
            rearm: Notify::new(),
            recalled: Once::new(),
            saving: Mutex::new(()),
            runtime: OnceLock::new(),
            redactor: OnceLock::new(),
            log: OnceLock::new(),
        }
    }

    pub(crate) fn lock(&self) -> MutexGuard<'_, Core> {
        self.core.lock()
    }

    pub(crate) fn protocol(&self) -> Protocol {
        self.options.protocol.unwrap_or(self.config.protocol)
    }

    pub(crate) fn redactor(&self) -> &Arc<Redactor> {
        self.redactor.get_or_init(|| Arc::new(Redactor::new(&self.config)))
    }

    pub(crate) fn log(&self) -> &StderrLog {
        self.log.get_or_init(|| self.options.host.log(&self.options.name))
    }

    /// Writes to the server's own log.
    pub(crate) fn note(&self, text: &str) {
        // Cut twice: first to bound the work, but far enough out that no secret is kept in half.
        let cleaned = self.log().clean(self.redactor(), &text[..text.floor_char_boundary(16 << 10)]);
        self.log().line(&cleaned[..cleaned.floor_char_boundary(2000)]);
    }

    /// Also works from a `Drop` outside the runtime, once the connection has been used.
    pub(crate) fn spawn(&self, task: impl Future<Output = ()> + Send + 'static) -> JoinHandle<()> {
        self.runtime.get_or_init(Handle::current).spawn(task)
    }

    /// Waits until `check` finds what it is looking for, applying whatever it asks of the supervisor.
    pub(super) async fn until<T>(self: &Arc<Self>, mut check: impl FnMut(&mut Core) -> Option<T>) -> T {
        let mut look = || {
            let mut core = self.lock();
            let found = check(&mut core);
            self.settle(core);
            found
        };
        if let Some(found) = look() {
            return found;
        }
        loop {
            let changed = self.changed.notified();
            if let Some(found) = look() {
                return found;
            }
            changed.await;
        }
    }

    pub(super) fn handle(self: &Arc<Self>, mut core: MutexGuard<'_, Core>, event: Event) {
        core.supervisor.handle(Instant::now(), event);
        self.settle(core);
    }

    /// Hands over an event about the attempt `epoch`, if that is still the current one.
    pub(crate) fn report(self: &Arc<Self>, core: MutexGuard<'_, Core>, epoch: u64, event: Event) {
        if core.is_current(epoch) {
            self.handle(core, event);
        }
    }

    /// The attempt failed, or its session was lost or has expired.
    pub(crate) fn ended(self: &Arc<Self>, epoch: u64, error: Error, event: Event) {
        let error = error.ran(false).redacted(self.redactor());
        let mut core = self.lock();
        if !core.is_current(epoch) {
            return;
        }
        let before = core.error.replace(error.clone());
        let was_connected = core.session.is_some();
        if matches!(event, Event::Ended(_)) && !was_connected {
            core.failed_attempts += 1;
        }
        // A reply and the exit that follows it can be read in one go.
        if core.calls.has_untaken_reply(epoch) {
            core.supervisor.handle(Instant::now(), Event::Served);
        }
        let routine = event == Event::Expired
            || error.kind() == ErrorKind::EraRefused
            || before.is_some_and(|before| before.to_string() == error.to_string());
        core.tell(match error {
            _ if routine => Report::Routine(error),
            _ if was_connected => Report::Lost(error),
            _ => Report::NotConnected(error),
        });
        self.handle(core, event);
    }

    /// `error` is kept if the verdict ends the session.
    pub(crate) fn probed(self: &Arc<Self>, epoch: u64, verdict: Verdict, error: Error) {
        let error = error.redacted(self.redactor());
        let mut core = self.lock();
        if !core.is_current(epoch) {
            return;
        }
        core.supervisor.handle(Instant::now(), Event::Probed(verdict));
        let fatal =
            matches!(verdict, Verdict::Silent | Verdict::Dead) && core.supervisor.state() != State::Connected;
        if fatal {
            core.error = Some(error.clone());
            core.tell(Report::Lost(error));
        }
        self.settle(core);
    }

    pub(crate) fn connected(self: &Arc<Self>, session: Arc<Session>, info: ServerInfo) {
        let mut core = self.lock();
        if core.is_current(session.epoch) {
            // One client's own sessions and renewed ones come and go all day.
            let notable = core.warned || (core.error.is_none() && !self.options.exclusive);
            core.tell(Report::Connected { revision: info.revision, pid: session.pid(), notable });
            (core.session, core.info, core.error) = (Some(session), Some(Arc::new(info)), None);
            core.refetch_lists(self.remembers());
            self.handle(core, Event::Connected);
        }
    }

    /// Applies what the supervisor has decided, and releases the lock.
    pub(super) fn settle(self: &Arc<Self>, mut core: MutexGuard<'_, Core>) {
        let mut changed = false;
        while let Some(action) = core.supervisor.poll_action() {
            changed = true;
            core.apply(action);
        }
        let state = core.supervisor.state();
        if state != core.state {
            changed = true;
            if state == State::Parked {
                core.withdraw_lists();
            }
            let refused_era = core.error.as_ref().is_some_and(|error| error.kind() == ErrorKind::EraRefused);
            if matches!(state, State::Parked | State::Failed) && !refused_era {
                let probe_at = core.supervisor.next_retry();
                core.tell(Report::GivenUp { state, probe_at });
            }
            (core.state, core.since) = (state, SystemTime::now());
        }
        if core.supervisor.is_tripped() != core.tripped {
            core.tripped = !core.tripped;
            let report = if core.tripped { Report::BreakerOpened } else { Report::BreakerClosed };
            core.tell(report);
        }
        // A deadline that moves away needs no wake-up, which keeps the timer off the path of a call.
        match (core.alarm, core.supervisor.next_deadline()) {
            (None, Some(deadline)) => {
                core.alarm = Some(Some(deadline));
                core.jobs.push(Job::Timer);
            }
            (Some(alarm), Some(deadline)) if alarm.is_none_or(|alarm| deadline < alarm) => {
                core.alarm = Some(Some(deadline));
                self.rearm.notify_one();
            }
            (Some(_), None) if state == State::Closed => self.rearm.notify_one(),
            _ => {}
        }
        let jobs = std::mem::take(&mut core.jobs);
        drop(core);
        if changed {
            self.changed.notify_waiters();
        }
        for job in jobs {
            self.begin(job);
        }
    }

    fn begin(self: &Arc<Self>, job: Job) {
        let shared = self.clone();
        match job {
            Job::Attempt(epoch, stop) => drop(self.spawn(Attempt { shared, epoch, stop }.run())),
            Job::Probe(session, probe) => drop(self.spawn(session.probe(probe))),
            Job::Timer => drop(self.spawn(shared.keep_time())),
            Job::Fetch(kind) => drop(self.spawn(shared.fetch_while_stale(kind))),
            Job::Withdrawn(kind) => drop(self.spawn(async move { shared.tell_changed(kind, false) })),
            Job::Report(report) => {
                let failed = matches!(report, Report::Lost(_) | Report::NotConnected(_));
                report.write(self);
                if let Some(observer) = self.options.observer.as_ref().filter(|_| failed) {
                    observer.failed();
                }
            }
        }
    }

    async fn keep_time(self: Arc<Self>) {
        loop {
            let alarm = {
                let mut core = self.lock();
                core.supervisor.handle(Instant::now(), Event::Tick);
                if core.state == State::Closed {
                    return;
                }
                let alarm = core.supervisor.next_deadline();
                core.alarm = Some(alarm);
                self.settle(core);
                alarm
            };
            match alarm {
                Some(at) => drop(tokio::time::timeout_at(at.into(), self.rearm.notified()).await),
                None => self.rearm.notified().await,
            }
        }
    }
}

impl Core {
    fn tell(&mut self, report: Report) {
        match report {
            Report::Connected { .. } => self.warned = false,
            Report::Lost(_) | Report::NotConnected(_) => self.warned = true,
            _ => {}
        }
        self.jobs.push(Job::Report(report));
    }

    fn is_current(&self, epoch: u64) -> bool {
        self.epoch == epoch && self.stop.is_some()
    }

    pub(crate) fn is_connected(&self, epoch: u64) -> bool {
        self.epoch == epoch && self.session.is_some()
    }

    fn apply(&mut self, action: Action) {
        match action {
            Action::Connect => {
                self.epoch += 1;
                let stop = self.stop.insert(CancellationToken::new()).clone();
                self.jobs.push(Job::Attempt(self.epoch, stop));
            }
            Action::Probe(probe) => {
                self.jobs.extend(self.session.clone().map(|session| Job::Probe(session, probe)))
            }
            Action::Disconnect(cause) => self.disconnect(cause),
        }
    }

    fn disconnect(&mut self, cause: Cause) {
        self.session = None;
        let why = match (cause, &self.error) {
            (Cause::Failed | Cause::Expired, Some(error)) => error.to_string(),
            (Cause::Closed, _) => "the connection was closed".into(),
            _ => "the connection was restarted".into(),
        };
        // A call on an HTTP exchange of its own can still be answered, or be refused and so prove that it never ran.
        let spare_calls = !matches!(cause, Cause::Requested | Cause::Closed);
        let kind = if cause == Cause::Closed { ErrorKind::Closed } else { ErrorKind::Lost };
        self.calls.fail(kind, &why, spare_calls);
        if let Some(stop) = self.stop.take() {
            stop.cancel();
        }
        if cause == Cause::Requested {
            self.catalog.distrust();
        }
    }
}
