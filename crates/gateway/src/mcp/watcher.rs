//! Tells one client when what it is offered has changed, and when a resource that it subscribed to has.

use std::collections::HashMap;
use std::sync::Arc;

use futures_util::future::OptionFuture;
use jiff::Timestamp;
use parking_lot::Mutex;
use tokio::sync::Notify;
use toolyard_policy::ServerId;
use toolyard_upstream::ListKind;
use toolyard_wire::{Object, RpcError};

use super::relay::Relay;
use crate::Access;
use crate::call::{CallError, Failure, authorize};
use crate::catalog::{Glance, Target, resolve_uri};
use crate::server::Subscribed;

pub(super) const MOST_SUBSCRIPTIONS: usize = 1000;

/// For each of the four lists, whether it is watched.
pub(super) type Kinds = [bool; 4];

pub(crate) struct Watcher {
    relay: Arc<Relay>,
    woken: Notify,
    seen: Mutex<[Option<Glance>; 4]>,
    /// By the URI that the client used.
    subscriptions: Mutex<HashMap<String, Subscription>>,
}

/// It holds only the server's id, so that it does not keep a removed server running.
struct Subscription {
    access: Arc<Access>,
    server: ServerId,
    own_uri: String,
    held: Subscribed,
}

impl Watcher {
    pub(super) fn new(relay: Arc<Relay>) -> Watcher {
        Watcher { relay, woken: Notify::new(), seen: Mutex::default(), subscriptions: Mutex::default() }
    }

    pub(crate) fn relay(&self) -> &Arc<Relay> {
        &self.relay
    }

    pub(crate) fn wake(&self) {
        self.woken.notify_one();
    }

    /// Takes the lists as they are now for what the client knows, where nothing earlier was noted.
    pub(super) fn note_seen(&self, access: &Access, kinds: Kinds) {
        let state = access.tenant.state();
        let Ok(standing) = access.standing(state.policy()) else { return };
        for kind in ListKind::ALL.into_iter().filter(|kind| kinds[kind.index()]) {
            self.seen.lock()[kind.index()].get_or_insert_with(|| Glance::of(access, &standing, kind));
        }
    }

    /// Returns when the caller's key is no longer good, or the gateway stops.
    pub(super) async fn run(&self, access: &Arc<Access>, kinds: Kinds) {
        let mut changes = access.tenant.changes();
        while let Ok(expires) = self.compare(access, kinds) {
            Box::pin(self.renew_subscriptions(access)).await;
            let expiry = async {
                let Some(expires) = expires else { return std::future::pending().await };
                tokio::time::sleep(Timestamp::now().duration_until(expires).unsigned_abs()).await;
            };
            tokio::select! {
                _ = changes.changed() => {}
                () = self.woken.notified() => {}
                () = expiry => {}
                Some(_) = OptionFuture::from(access.run().map(|run| run.ended())) => return,
                () = access.tenant.draining.cancelled() => return,
            }
        }
    }

    /// Notifies of each list that has changed, and returns when the caller's standing next runs out.
    fn compare(&self, access: &Access, kinds: Kinds) -> Result<Option<Timestamp>, ()> {
        let (state, checked) = (access.tenant.state(), Timestamp::now());
        let standing = access.standing(state.policy()).ok().filter(|_| !state.is_suspended()).ok_or(())?;
        for kind in ListKind::ALL.into_iter().filter(|kind| kinds[kind.index()]) {
            let now = Glance::of(access, &standing, kind);
            let seen = &mut self.seen.lock()[kind.index()];
            if seen.as_ref().is_some_and(|before| now.differs_from(before)) {
                let method = match kind {
                    ListKind::Tools => "notifications/tools/list_changed",
                    ListKind::Prompts => "notifications/prompts/list_changed",
                    _ => "notifications/resources/list_changed",
                };
                self.relay.notify(method, Object::new());
            }
            *seen = Some(now);
        }
        let grace = standing.key().and_then(|key| key.previous_key.as_ref()).map(|previous| previous.expires);
        let ends = standing.principals().filter_map(|principal| principal.expires).chain(grace);
        Ok(ends.filter(|end| *end > checked).min())
    }

    pub(super) async fn subscribe(&self, access: &Arc<Access>, uri: &str) -> Result<(), CallError> {
        let target = resolve_uri(access, uri).await?;
        let is_full = |all: &HashMap<_, _>| all.len() >= MOST_SUBSCRIPTIONS && !all.contains_key(uri);
        if is_full(&self.subscriptions.lock()) {
            let limit =
                format!("One client may subscribe to {MOST_SUBSCRIPTIONS} resources; unsubscribe from some");
            return Err(Failure::Invalid(RpcError::invalid_params(limit)).into());
        }
        self.attach(access, uri, target).await
    }

    async fn attach(&self, access: &Arc<Access>, uri: &str, target: Target) -> Result<(), CallError> {
        let fail = |failure| CallError::at(&target, failure);
        authorize(access, &target).map_err(fail)?;
        let (lane, info) =
            target.server.connect(access).await.map_err(|trouble| fail(Failure::Server(trouble)))?;
        let (server, own_uri) = (target.server.id().clone(), target.own_name().to_owned());
        let deliver = {
            let (access, relay, renamed) = (access.clone(), self.relay.clone(), uri != own_uri);
            let (server, own_uri) = (server.clone(), own_uri.clone());
            move |mut params: Object| {
                let target = locate(&access, &server, &own_uri);
                let Some(target) = target.filter(|target| authorize(&access, target).is_ok()) else { return };
                if renamed {
                    params.set("uri", target.server.namer.spare_uri(&params.str("uri").unwrap_or_default()));
                }
                relay.notify("notifications/resources/updated", params);
            }
        };
        let held = lane.subscribe(&own_uri, deliver).await.map_err(|error| {
            fail(Failure::of_upstream(error, &lane, "resources/subscribe", info.revision.era(), access))
        })?;
        let subscription = Subscription { access: access.clone(), server, own_uri, held };
        let replaced = self.subscriptions.lock().insert(uri.to_owned(), subscription);
        drop(replaced);
        Ok(())
    }

    /// Moves subscriptions over to a server's new connection after its settings changed, and to the token of the
    /// `stream`, since the one that subscribed may have expired.
    async fn renew_subscriptions(&self, stream: &Access) {
        let mut moved = Vec::new();
        self.subscriptions.lock().retain(|uri, Subscription { access, server, own_uri, held }| {
            let Some(target) = locate(access, server, own_uri) else { return false };
            if let Some(refreshed) = access.refreshed_by(stream) {
                moved.push((uri.clone(), Arc::new(refreshed), target));
            } else if !target.server.lane(access).is_ok_and(|lane| lane.is_some_and(|lane| held.is_on(&lane)))
            {
                moved.push((uri.clone(), access.clone(), target));
            }
            true
        });
        for (uri, access, target) in moved {
            // One that fails is tried again at the next change, which the server's return will be.
            let wait = access.tenant.common.settings().limits.listing_wait;
            let _ = tokio::time::timeout(wait, self.attach(&access, &uri, target)).await;
        }
    }

    pub(super) fn unsubscribe(&self, uri: &str) {
        let ended = self.subscriptions.lock().remove(uri);
        drop(ended);
    }

    pub(super) fn unsubscribe_all(&self) {
        let ended = std::mem::take(&mut *self.subscriptions.lock());
        drop(ended);
    }
}

fn locate(access: &Access, server: &ServerId, own_uri: &str) -> Option<Target> {
    Some(Target::unlisted(access.tenant.state().server_by_id(server)?, ListKind::Resources, own_uri))
}
