//! Which connection serves a caller, as the server shows which eras it speaks and whether it keeps sessions.

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::{Duration, Instant};

use toolyard_config::Isolation;
use toolyard_upstream::{ErrorKind, Protocol, ServerInfo, State};
use toolyard_wire::Era;

use super::{Holder, LaneKey, Pool, Want};
use crate::server::{Lane, Trouble};

/// How long a server that refused the modern era is not asked again.
const REFUSAL_MEMORY: Duration = Duration::from_secs(3600);
/// The same, for one that only failed to answer in it while it answers in the other.
const FAILURE_MEMORY: Duration = Duration::from_secs(60);

impl Pool {
    /// The caller's connection, ready for a request.
    pub(crate) async fn connect(&self, want: &Want<'_>) -> Result<(Arc<Lane>, Arc<ServerInfo>), Trouble> {
        // Each turn but the last learns something that moves the caller: a refused era, or that sessions exist.
        loop {
            let key = self.key(want);
            let lane = self.lane(&key, want)?;
            match lane.connection.ready().await {
                Ok(info) if self.learn(&key, &info) && self.key(want) != key => {}
                Ok(info) => return Ok((lane, info)),
                Err(error) if key.holder != Holder::ModernCallers || !self.chooses_era() => {
                    return Err(error.into());
                }
                Err(error) if error.kind() == ErrorKind::EraRefused => self.skip_modern(&key, REFUSAL_MEMORY),
                Err(_) if lane.connection.info().is_none() && self.base_has_answered() => {
                    self.skip_modern(&key, FAILURE_MEMORY);
                }
                Err(error) => return Err(error.into()),
            }
        }
    }

    /// The connection whose catalogue this caller sees. It is only opened if it is not yet known which that is.
    pub(crate) async fn for_listing(&self, want: &Want<'_>) -> Result<Arc<Lane>, Trouble> {
        let key = self.key(want);
        let lane = self.lane(&key, want)?;
        if let Some(info) = lane.connection.info() {
            self.learn(&key, &info);
            let settled = self.key(want);
            return if settled == key { Ok(lane) } else { self.lane(&settled, want) };
        }
        // A refused era is not remembered across restarts, and asking again would wake a lazy server.
        if key == (LaneKey { config: None, holder: Holder::ModernCallers })
            && let Some(base) = self.base()
            && base.connection.info().is_some()
            && base.connection.status().state == State::Lazy
        {
            self.pace.missed.store(true, Relaxed);
            return Ok(base);
        }
        Ok(self.connect(want).await?.0)
    }

    /// The caller's connection, if it has one already.
    pub(crate) fn existing(&self, want: &Want<'_>) -> Option<Arc<Lane>> {
        self.get(&self.key(want))
    }

    fn key(&self, want: &Want<'_>) -> LaneKey {
        let Want { access, config, .. } = want;
        let own = self.spec.base.as_ref().is_some_and(|base| Arc::ptr_eq(base, config) || base == config);
        let modern = self.tries_modern(access.client.era());
        let by_default = if self.stateful.load(Relaxed) { Isolation::PerClient } else { Isolation::Shared };
        let holder = match self.spec.isolation.unwrap_or(by_default) {
            _ if modern => Holder::ModernCallers,
            Isolation::PerKey => Holder::Key(access.identity()),
            Isolation::PerClient => {
                let session = access.client.legacy_session().map(|session| session.id());
                Holder::Client(access.identity(), session, want.capabilities)
            }
            _ => Holder::Everyone,
        };
        LaneKey { config: (!own).then(|| config.clone()), holder }
    }

    /// Notes whether the server keeps sessions, and returns true if it does.
    pub(crate) fn learn(&self, key: &LaneKey, info: &ServerInfo) -> bool {
        let stateful = info.stateful && key.holder == Holder::Everyone;
        if stateful {
            self.stateful.store(true, Relaxed);
        }
        let met = &self.met[usize::from(key.holder == Holder::ModernCallers)];
        if !met.load(Relaxed) {
            met.store(true, Relaxed);
        }
        stateful
    }

    pub(crate) fn learn_from_base(&self, info: &ServerInfo) {
        self.learn(&LaneKey::BASE, info);
    }

    /// Whether a caller of this era gets a connection of its own. `None` until the server has shown that.
    pub(crate) fn keeps_state(&self, era: Era) -> Option<bool> {
        match self.spec.isolation {
            Some(Isolation::Shared) => Some(false),
            None if self.spec.is_process() => Some(false),
            _ if self.tries_modern(era) => self.met[1].load(Relaxed).then_some(false),
            None if !self.stateful.load(Relaxed) => self.met[0].load(Relaxed).then_some(false),
            _ => Some(true),
        }
    }

    fn tries_modern(&self, era: Era) -> bool {
        era == Era::Modern
            && self.chooses_era()
            && self.lanes.lock().skip_modern_until.is_none_or(|until| until < Instant::now())
    }

    fn chooses_era(&self) -> bool {
        let config = &self.spec.registered;
        config.protocol == Protocol::Auto && config.transport.name() == "http"
    }

    fn base_has_answered(&self) -> bool {
        self.base_so_far().is_some_and(|base| base.connection.info().is_some())
    }

    fn skip_modern(&self, key: &LaneKey, span: Duration) {
        let mut lanes = self.lanes.lock();
        lanes.skip_modern_until = Some(Instant::now() + span);
        lanes.open.remove(key);
    }
}
