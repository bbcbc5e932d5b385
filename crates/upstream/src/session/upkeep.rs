//! What we ask of a session for the connection's sake: probes, the log level, subscriptions and the stream
//! on which changes are announced.

use std::collections::{HashMap, HashSet};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::{Duration, Instant};

use tokio::sync::{Mutex, watch};
use toolyard_wire::{ClientCapabilities, Era, LogLevel, Object};

use super::calls::Role;
use super::listen::Listening;
use super::question::OpenQuestions;
use super::{Link, Session, streamable};
use crate::supervisor::{Event, Probe, Verdict, doubled};
use crate::{Error, ErrorKind, ListKind, ServerInfo};

/// Some servers hold back a stream's headers until its first event, so waiting for them has to end.
const STREAM_WAIT: Duration = Duration::from_secs(1);
const SHORTEST_PROBE: Duration = Duration::from_secs(5);
const LONGEST_PROBE: Duration = Duration::from_secs(30);

/// What every session of a connection is to be set up with.
#[derive(Default)]
pub(crate) struct Wishes {
    /// How many subscriptions each resource has.
    pub(crate) uris: HashMap<Arc<str>, usize>,
    pub(crate) log_level: Option<LogLevel>,
    pub(crate) watch: bool,
}

#[derive(Default)]
pub(super) struct Upkeep {
    pub(super) questions: OpenQuestions,
    pub(super) listening: Listening,
    /// What a legacy server has been told. Held while telling it, so that it hears changes in order.
    subscribed: Mutex<HashSet<Arc<str>>>,
    log_level: Mutex<Option<LogLevel>>,
    watch_begun: AtomicBool,
    /// The first try to open the stream or listen has ended, one way or another.
    watch_settled: watch::Sender<bool>,
    streaming: AtomicBool,
    expired: AtomicBool,
}

impl Upkeep {
    pub(super) fn settle_watch(&self) {
        self.watch_settled.send_replace(true);
    }

    pub(super) fn set_streaming(&self, open: bool) {
        self.streaming.store(open, Ordering::Relaxed);
        self.settle_watch();
    }

    pub(super) fn is_streaming(&self) -> bool {
        self.streaming.load(Ordering::Relaxed)
    }

    pub(super) fn mark_expired(&self) {
        self.expired.store(true, Ordering::Relaxed);
    }

    pub(super) fn has_expired(&self) -> bool {
        self.expired.load(Ordering::Relaxed)
    }
}

/// Paces the reopening of a stream that keeps ending.
#[derive(Default)]
pub(super) struct Reopening(u32);

impl Reopening {
    pub(super) fn wait(&mut self, last_began: Instant) -> Duration {
        self.0 = if last_began.elapsed() > Duration::from_secs(10) { 1 } else { self.0.saturating_add(1) };
        doubled(Duration::from_millis(100), self.0, Duration::from_secs(60))
            .mul_f64(0.8 + 0.4 * fastrand::f64())
    }
}

impl Session {
    pub(super) fn info(&self) -> Option<Arc<ServerInfo>> {
        self.terms.load().info.clone()
    }

    /// Brings the session in line with the connection's wishes.
    pub(super) async fn restore(self: Arc<Self>) {
        let Some(info) = self.info() else { return };
        let (watch, mut uris) = {
            let wishes = &self.shared.lock().wishes;
            (wishes.watch, wishes.uris.keys().cloned().collect::<HashSet<_>>())
        };
        let announces = ListKind::ALL.into_iter().any(|kind| info.announces(kind));
        if watch || info.stateful || announces || !uris.is_empty() {
            self.watch().await;
        }
        if info.revision.era() == Era::Modern {
            return self.upkeep.listening.reconsider();
        }
        self.sync_log_level().await;
        uris.extend(self.upkeep.subscribed.lock().await.iter().cloned());
        for uri in uris {
            if let Err(error) = self.sync_subscription(&uri).await {
                self.shared.note(&format!("cannot subscribe to {uri} again: {error}"));
            }
        }
    }

    /// Starts hearing what the server announces, and waits until that works or has failed.
    pub(crate) async fn watch(self: &Arc<Self>) {
        let upkeep = &self.upkeep;
        if *upkeep.watch_settled.borrow() {
            return;
        }
        if !upkeep.watch_begun.swap(true, Ordering::Relaxed) {
            let session = self.clone();
            self.background(async move {
                match (&session.link, session.era()) {
                    (_, Era::Modern) => session.keep_listening().await,
                    (Link::Streamable(endpoint), Era::Legacy) => streamable::watch(&session, endpoint).await,
                    (Link::Stdio(_) | Link::Sse(_) | Link::Rest(_), Era::Legacy) => {}
                }
                session.upkeep.settle_watch();
            });
        }
        let mut settled = upkeep.watch_settled.subscribe();
        let _ = tokio::time::timeout(STREAM_WAIT, settled.wait_for(|settled| *settled)).await;
        upkeep.settle_watch();
    }

    pub(crate) async fn sync_log_level(self: &Arc<Self>) {
        if self.era() == Era::Modern || !self.info().is_some_and(|info| info.declares("logging")) {
            return;
        }
        let mut told = self.upkeep.log_level.lock().await;
        let wanted = self.shared.lock().wishes.log_level;
        let Some(level) = wanted.filter(|_| wanted != *told) else { return };
        let params = Object::new().with("level", level.as_str());
        match self.ask(Role::Upkeep, "logging/setLevel", params, self.probe_limit()).await {
            Err(error) if error.kind() != ErrorKind::Rpc => {}
            // A refusal would only be repeated.
            _ => *told = wanted,
        }
    }

    /// Subscribes to `uri` or unsubscribes, whichever the connection wants by now.
    pub(crate) async fn sync_subscription(self: &Arc<Self>, uri: &Arc<str>) -> Result<(), Error> {
        self.watch().await;
        if self.era() == Era::Modern {
            return self.listen_for(uri).await;
        }
        let mut subscribed = self.upkeep.subscribed.lock().await;
        let wanted = self.shared.lock().wishes.uris.contains_key(uri);
        let tell = |method| {
            self.ask(Role::Upkeep, method, Object::new().with("uri", &**uri), self.shared.config.timeout)
        };
        // Noted first: if this future is dropped, the server may have subscribed all the same.
        if wanted && subscribed.insert(uri.clone()) {
            tell("resources/subscribe").await.inspect_err(|_| _ = subscribed.remove(uri))?;
        } else if !wanted && subscribed.remove(uri) {
            tell("resources/unsubscribe").await?;
        }
        Ok(())
    }

    pub(crate) fn roots_changed(self: &Arc<Self>) {
        if self.era() == Era::Legacy && self.shared.options.capabilities.contains(ClientCapabilities::ROOTS) {
            self.notify("notifications/roots/list_changed", Object::new());
        }
    }

    pub(crate) async fn probe(self: Arc<Self>, probe: Probe) {
        let listable = self.info().and_then(|info| ListKind::ALL.into_iter().find(|kind| info.offers(*kind)));
        let method = match (self.era(), probe, listable) {
            (_, Probe::List, Some(kind)) => kind.method(),
            (Era::Legacy, ..) => "ping",
            (Era::Modern, ..) => "server/discover",
        };
        let ask = async || -> Result<Object, Error> {
            self.ask(Role::Greeting, method, Object::new(), self.probe_limit()).await
        };
        let outcome = match ask().await {
            // A pooled socket may have been closed just as it was used.
            Err(error) if error.kind() == ErrorKind::Lost => ask().await,
            outcome => outcome,
        };
        let Err(error) = outcome else { return self.report(Event::Probed(Verdict::Alive)) };
        let error = error.ran(false);
        let (verdict, why) = match (error.kind(), error.http_status()) {
            (ErrorKind::Timeout, _) => {
                (Verdict::Silent, format!("no answer within {:?}", self.probe_limit()))
            }
            (_, Some(429)) | (ErrorKind::TooLarge, _) => (Verdict::Alive, String::new()),
            (ErrorKind::Rpc, _) | (ErrorKind::Protocol, _) | (_, Some(400 | 405 | 501))
                if probe == Probe::Ping =>
            {
                (Verdict::Unsupported, String::new())
            }
            (ErrorKind::Rpc, _) => (Verdict::Alive, String::new()),
            _ => (Verdict::Dead, error.to_string()),
        };
        let kind =
            if error.kind() == ErrorKind::Unauthorized { error.kind() } else { ErrorKind::Unavailable };
        let error = error.recast(kind, format!("the server failed a liveness probe ({why})"));
        self.shared.probed(self.epoch, verdict, error);
    }

    fn probe_limit(&self) -> Duration {
        self.shared.config.timeout.clamp(SHORTEST_PROBE, LONGEST_PROBE)
    }
}
