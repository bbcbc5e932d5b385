//! `subscriptions/listen`: how a modern client hears of changes.

use std::collections::hash_map::{Entry, HashMap};
use std::sync::Arc;
use std::time::Duration;

use futures_util::future::join_all;
use parking_lot::Mutex;
use toolyard_policy::Subject;
use toolyard_upstream::ListKind;
use toolyard_wire::{Json, Object, RequestId, RpcError, meta};

use super::exchange::Outcome;
use super::relay::Relay;
use super::sessions::check_room;
use super::watcher::{Kinds, MOST_SUBSCRIPTIONS, Watcher};
use super::{SessionError, code, complete, no_longer_valid};
use crate::Access;
use crate::catalog::reachable;
use crate::server::Patience;

const SWITCHES: [(&str, &[ListKind]); 3] = [
    ("toolsListChanged", &[ListKind::Tools]),
    ("promptsListChanged", &[ListKind::Prompts]),
    ("resourcesListChanged", &[ListKind::Resources, ListKind::ResourceTemplates]),
];

pub(super) async fn listen(access: Arc<Access>, relay: Arc<Relay>, id: RequestId, params: Object) -> Outcome {
    let filter = params.object("notifications").ok_or_else(|| {
        RpcError::invalid_params("`notifications` must be an object that says what to listen for")
    })?;
    let _seat =
        access.tenant.seats.take(&access).map_err(|full| RpcError::new(code::LIMIT, full.to_string()))?;
    // Nothing may precede the acknowledgement, so what comes meanwhile waits in a relay of its own.
    let watcher =
        Watcher::new(Relay::new(access.client.revision, access.client.capabilities, Duration::ZERO, None));
    let (kinds, honoured) = Box::pin(prepare(&access, &watcher, &filter)).await?;
    relay.notify("notifications/subscriptions/acknowledged", Object::new().with("notifications", honoured));

    let forward = async {
        while let Some(message) = std::future::poll_fn(|context| watcher.relay().poll(context)).await {
            relay.push(message);
        }
    };
    tokio::select! {
        () = watcher.run(&access, kinds) => {}
        () = forward => {}
    }
    let mut result = Object::new();
    meta::edit(&mut result, |meta| meta.set(meta::SUBSCRIPTION_ID, id.as_json().clone()));
    Ok(complete(&access, result))
}

/// Whatever changes once the client has the acknowledgement must reach it, so the servers are heard first.
/// Returns the part of the filter that is honoured.
async fn prepare(
    access: &Arc<Access>,
    watcher: &Watcher,
    filter: &Object,
) -> Result<(Kinds, Object), RpcError> {
    let (mut kinds, mut honoured) = ([false; 4], Object::new());
    for (switch, lists) in SWITCHES.into_iter().filter(|(switch, _)| filter.get(switch) == Some(&Json::TRUE))
    {
        lists.iter().for_each(|kind| kinds[kind.index()] = true);
        honoured.set(switch, true);
    }
    let wait = access.tenant.common.settings().limits.listing_wait;
    let servers = reachable(access).map_err(no_longer_valid)?;
    let eager = servers.iter().filter(|server| kinds.contains(&true) && !server.is_lazy());
    let hear = join_all(eager.map(|server| async {
        if server.current(access, ListKind::Tools, Patience::Bounded).await.is_ok()
            && let Ok(Some(lane)) = server.lane(access)
        {
            let _ = tokio::time::timeout(wait, lane.connection.watch_lists()).await;
        }
    }));
    let wanted = filter.array("resourceSubscriptions");
    let subscribe = join_all(wanted.iter().flatten().take(MOST_SUBSCRIPTIONS).map(|uri| async {
        tokio::time::timeout(wait, watcher.subscribe(access, &uri.as_str()?))
            .await
            .ok()?
            .ok()
            .map(|()| uri.clone())
    }));
    let (_, subscribed) = tokio::join!(hear, subscribe);
    if wanted.is_some() {
        honoured.set("resourceSubscriptions", Json::array_of(subscribed.iter().flatten()));
    }
    watcher.note_seen(access, kinds);
    Ok((kinds, honoured))
}

/// Counts a tenant's open listens, in all and by key. They cost what sessions do, and have the same limits.
#[derive(Default)]
pub(crate) struct Seats(Mutex<(usize, HashMap<Subject, usize>)>);

struct Seat<'a>(&'a Access);

impl Seats {
    fn take<'a>(&self, access: &'a Access) -> Result<Seat<'a>, SessionError> {
        let (total, by_owner) = &mut *self.0.lock();
        check_room(access, by_owner.get(&access.caller.subject).copied().unwrap_or(0), *total)?;
        *total += 1;
        *by_owner.entry(access.caller.subject.clone()).or_default() += 1;
        Ok(Seat(access))
    }
}

impl Drop for Seat<'_> {
    fn drop(&mut self) {
        let (total, by_owner) = &mut *self.0.tenant.seats.0.lock();
        *total -= 1;
        if let Entry::Occupied(mut owned) = by_owner.entry(self.0.caller.subject.clone()) {
            *owned.get_mut() -= 1;
            if *owned.get() == 0 {
                owned.remove();
            }
        }
    }
}
