//! Keeps one `subscriptions/listen` open to a modern server, for list changes and resource updates.
//!
//! A filter cannot be edited, so each change opens a new listen, and closes the old one only once the new
//! one is acknowledged.

use std::collections::BTreeSet;
use std::pin::pin;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::{Duration, Instant};

use futures_util::FutureExt;
use futures_util::future::BoxFuture;
use tokio::sync::{Notify, watch};
use toolyard_wire::{Era, Json, Object, RequestId, RpcError};

use super::calls::Role;
use super::upkeep::Reopening;
use super::{Pending, Session};
use crate::supervisor::{Event, Outcome, later};
use crate::{Error, ErrorKind, ListKind, Request};

type Uris = BTreeSet<Arc<str>>;

#[derive(Default)]
pub(super) struct Listening {
    /// Counts the changes of the connection's wishes.
    asked: AtomicU64,
    wake: Notify,
    /// Up to which change they have been tried, and the resources that the server then agreed to.
    tried: watch::Sender<Option<(u64, Result<Uris, Error>)>>,
}

struct Listen {
    uris: Uris,
    agreed: Uris,
    began: Instant,
    ended: BoxFuture<'static, Result<Object, Error>>,
}

impl Listening {
    pub(super) fn reconsider(&self) {
        self.asked.fetch_add(1, Ordering::SeqCst);
        self.wake.notify_one();
    }
}

impl Session {
    /// Waits until the listen follows the connection's wishes, and checks that it covers `uri`.
    pub(super) async fn listen_for(&self, uri: &Arc<str>) -> Result<(), Error> {
        let listening = &self.upkeep.listening;
        listening.reconsider();
        let change = listening.asked.load(Ordering::SeqCst);
        let mut tried = listening.tried.subscribe();
        let caught_up = tried.wait_for(|tried| tried.as_ref().is_some_and(|(upto, _)| *upto >= change));
        match self.stop.run_until_cancelled(caught_up).await.and_then(Result::ok).as_deref() {
            Some(Some((_, Ok(agreed)))) if agreed.contains(uri) => Ok(()),
            Some(Some((_, Ok(_)))) => Err(Error::from_rpc(RpcError::invalid_params(
                "the server does not offer updates of this resource",
            ))),
            Some(Some((_, Err(error)))) => Err(error.clone()),
            _ => Err(Error::new(ErrorKind::Lost, "the session ended before the subscription began")),
        }
    }

    pub(super) async fn keep_listening(self: &Arc<Self>) {
        let listening = &self.upkeep.listening;
        let mut current: Option<Listen> = None;
        let (mut reopening, mut missed_some) = (Reopening::default(), false);
        loop {
            let (change, began) = (listening.asked.load(Ordering::SeqCst), Instant::now());
            let uris: Uris = self.shared.lock().wishes.uris.keys().cloned().collect();
            let mut outcome = Ok(());
            if current.as_ref().is_none_or(|listen| listen.uris != uris) {
                let mut opening = pin!(self.open_listen(uris));
                let opened = loop {
                    tokio::select! {
                        opened = &mut opening => break opened,
                        _ = end_of(&mut current) => missed_some = true,
                    }
                };
                outcome = opened.map(|listen| current = listen);
            }
            if outcome.is_ok() && std::mem::take(&mut missed_some) {
                self.shared.heard_nothing_for_a_while(self.epoch);
            }
            let agreed = current.as_ref().map(|listen| listen.agreed.clone()).unwrap_or_default();
            listening.tried.send_replace(Some((change, outcome.clone().map(|()| agreed))));
            self.upkeep.settle_watch();
            let began = match outcome {
                Err(error) if error.kind() != ErrorKind::Rpc && current.is_none() => {
                    if error.outcome() == Outcome::TransportFailed {
                        self.report(Event::Suspect);
                    }
                    began
                }
                _ => tokio::select! {
                    () = listening.wake.notified() => continue,
                    began = end_of(&mut current) => began,
                },
            };
            missed_some = true;
            let _ = tokio::time::timeout(reopening.wait(began), listening.wake.notified()).await;
        }
    }

    /// `None` if there is nothing to listen for.
    async fn open_listen(self: &Arc<Self>, uris: Uris) -> Result<Option<Listen>, Error> {
        let mut filter = Object::new();
        let flags = ["toolsListChanged", "promptsListChanged", "resourcesListChanged"];
        for (kind, flag) in ListKind::ALL.into_iter().zip(flags) {
            if self.info().is_some_and(|info| info.announces(kind)) {
                filter.set(flag, true);
            }
        }
        if !uris.is_empty() {
            filter.set("resourceSubscriptions", Json::of(&uris));
        }
        if filter.is_empty() {
            return Ok(None);
        }
        let mut request = Request::new("subscriptions/listen", Object::new().with("notifications", filter));
        let pending = Pending::upkeep(self, &request, Role::Listen)?;
        let (acknowledgement, began) = (pending.acknowledgement(), Instant::now());
        let mut ended = async move {
            let never = pin!(tokio::time::sleep_until(later(began, Duration::MAX).into()));
            pending.run(&mut request, never).await
        }
        .boxed();
        let limit = self.shared.config.connect_timeout.min(self.shared.config.timeout);
        let acknowledged = tokio::select! {
            biased;
            Ok(acknowledged) = acknowledgement => acknowledged,
            end = &mut ended => {
                end?;
                return Err(Error::new(ErrorKind::Lost, "the server ended subscriptions/listen at once"));
            }
            () = tokio::time::sleep(limit) => {
                let message = format!("the server did not acknowledge subscriptions/listen within {limit:?}");
                return Err(Error::new(ErrorKind::Timeout, message));
            }
        };
        let agreed = match acknowledged.object("notifications") {
            Some(honoured) => honoured.get("resourceSubscriptions").and_then(|uris| uris.decode().ok()),
            None => Some(uris.clone()),
        };
        Ok(Some(Listen { uris, agreed: agreed.unwrap_or_default(), began, ended }))
    }

    /// A modern server may end a listen by cancelling it.
    pub(super) fn listen_cancelled(&self, id: &RequestId) {
        let Some(id) = id.number().filter(|_| self.era() == Era::Modern) else { return };
        let calls = &mut self.shared.lock().calls;
        if calls.get(self.epoch, id).is_some_and(|call| call.role == Role::Listen) {
            calls.answer(self.epoch, id, Ok(Object::new()));
        }
    }
}

/// Drives the listen until it ends, clears it, and returns when it began.
async fn end_of(current: &mut Option<Listen>) -> Instant {
    let Some(listen) = current else { return std::future::pending().await };
    let _ = (&mut listen.ended).await;
    let began = listen.began;
    *current = None;
    began
}
