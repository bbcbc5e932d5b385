//! The requests that await a reply, and whose a message is that names none of them.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::{Duration, Instant};

use tokio::sync::oneshot;
use toolyard_wire::Object;

use crate::{ClientId, Error, ErrorKind, Listener};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Role {
    /// Made on behalf of a client.
    Call,
    Listing,
    /// A handshake or probe. These are never cancelled.
    Greeting,
    Upkeep,
    Listen,
}

/// Ids are ours and never recur on a connection, so two clients' requests cannot be confused.
#[derive(Default)]
pub(crate) struct Calls {
    last_id: u64,
    waiting: BTreeMap<u64, Call>,
    abandoned: Abandoned,
}

pub(super) struct Call {
    pub(super) epoch: u64,
    pub(super) role: Role,
    pub(super) client: ClientId,
    pub(super) listener: Option<Arc<dyn Listener>>,
    pub(super) wants_progress: bool,
    /// Some of it may have reached the server.
    pub(super) written: bool,
    /// It has an HTTP exchange of its own.
    pub(super) independent: bool,
    pub(super) reply: Option<oneshot::Sender<Result<Object, Error>>>,
    /// For the acknowledgement of a `subscriptions/listen`.
    pub(super) acknowledged: Option<oneshot::Sender<Object>>,
    pub(super) pause: Pause,
}

/// The time that a call has spent waiting for its client's answers.
#[derive(Default)]
pub(super) struct Pause {
    open_questions: u32,
    since: Option<Instant>,
    earned: Duration,
}

/// Calls that ended without a reply may still be running, and asking. Two entries say whose they are.
#[derive(Default)]
struct Abandoned {
    epoch: u64,
    latest: Option<(ClientId, Instant)>,
    /// Until when those of any other client count.
    others: Option<Instant>,
}

pub(super) enum Owner {
    /// The question came from one of these calls, which are all this listener's client's.
    Calls(Vec<u64>, Arc<dyn Listener>),
    Connection,
    Unknown,
}

impl Calls {
    pub(super) fn add(&mut self, call: Call) -> u64 {
        self.last_id += 1;
        self.waiting.insert(self.last_id, call);
        self.last_id
    }

    pub(super) fn remove(&mut self, id: u64) -> Option<Call> {
        self.waiting.remove(&id)
    }

    pub(super) fn get(&mut self, epoch: u64, id: u64) -> Option<&mut Call> {
        self.waiting.get_mut(&id).filter(|call| call.epoch == epoch)
    }

    /// A late or repeated reply is dropped.
    pub(super) fn answer(&mut self, epoch: u64, id: u64, outcome: Result<Object, Error>) {
        let sent = self.get(epoch, id).filter(|call| call.written);
        if let Some(reply) = sent.and_then(|call| call.reply.take()) {
            let _ = reply.send(outcome);
        }
    }

    /// The request that is waiting, if there is just one.
    pub(super) fn only(&self, epoch: u64) -> Option<u64> {
        let mut sent = self
            .waiting
            .iter()
            .filter(|(_, call)| call.epoch == epoch && call.written && call.role != Role::Listen);
        sent.next().filter(|_| sent.next().is_none()).map(|(id, _)| *id)
    }

    pub(crate) fn has_untaken_reply(&self, epoch: u64) -> bool {
        self.running(epoch).any(|(_, call)| call.reply.is_none())
    }

    /// The session is over.
    pub(crate) fn fail(&mut self, kind: ErrorKind, why: &str, spare_independent: bool) {
        for call in self.waiting.values_mut() {
            let spared =
                spare_independent && call.independent && matches!(call.role, Role::Call | Role::Listing);
            let Some(reply) = call.reply.take_if(|_| !spared) else { continue };
            let _ = reply.send(Err(if call.written {
                Error::new(kind, why).ran(true)
            } else {
                Error::new(kind, format!("{why} before the request was sent")).resendable(true)
            }));
        }
    }

    pub(super) fn abandon(&mut self, call: &Call, until: Instant) {
        let abandoned = &mut self.abandoned;
        if call.epoch > abandoned.epoch {
            *abandoned = Abandoned { epoch: call.epoch, ..Abandoned::default() };
        }
        if call.epoch == abandoned.epoch
            && let Some((client, earlier)) = abandoned.latest.replace((call.client, until))
            && client != call.client
        {
            abandoned.others = abandoned.others.max(Some(earlier));
        }
    }

    /// Whose a question is that came on a stream which all calls share.
    pub(super) fn infer_owner(&self, epoch: u64, exclusive: bool, now: Instant) -> Owner {
        let running = || self.running(epoch);
        let abandoned = Some(&self.abandoned).filter(|abandoned| abandoned.epoch == epoch);
        let latest = abandoned.and_then(|abandoned| abandoned.latest).filter(|(_, until)| now < *until);
        let mut clients = running().map(|(_, call)| call.client).chain(latest.map(|(client, _)| client));
        let Some(client) = clients.next() else { return Owner::Connection };
        let others = abandoned.and_then(|abandoned| abandoned.others).is_some_and(|until| now < until);
        let is_sure = client.certain || running().count() == 1;
        let one_client = is_sure && !others && clients.all(|other| other == client);
        // Clients that cannot be told apart may be sharing what was meant for one.
        let exclusive = exclusive && client.certain;
        match running().rev().find_map(|(_, call)| call.listener.clone()) {
            Some(listener) if exclusive || one_client => {
                Owner::Calls(running().map(|(id, _)| id).collect(), listener)
            }
            _ if exclusive => Owner::Connection,
            _ => Owner::Unknown,
        }
    }

    /// The listener of the one call that is running.
    pub(super) fn sole_listener(&self, epoch: u64) -> Option<Arc<dyn Listener>> {
        let mut running = self.running(epoch);
        running.next().filter(|_| running.next().is_none())?.1.listener.clone()
    }

    fn running(&self, epoch: u64) -> impl DoubleEndedIterator<Item = (u64, &Call)> {
        let calls = self.waiting.iter().map(|(id, call)| (*id, call));
        // One that was failed but has not left the table yet must still count: it may be running.
        calls.filter(move |(_, call)| call.epoch == epoch && call.role == Role::Call && call.written)
    }
}

impl Pause {
    pub(super) fn begin(&mut self, now: Instant) {
        self.open_questions += 1;
        self.since.get_or_insert(now);
    }

    pub(super) fn end(&mut self, now: Instant) {
        self.open_questions = self.open_questions.saturating_sub(1);
        if let Some(since) = self.since.take_if(|_| self.open_questions == 0) {
            self.earned += now.saturating_duration_since(since);
        }
    }

    /// By how much to put off the deadline, which has just passed.
    pub(super) fn take(&mut self, now: Instant) -> Duration {
        const LEAST_WHILE_OPEN: Duration = Duration::from_millis(100);
        let earned = std::mem::take(&mut self.earned);
        match &mut self.since {
            None => earned,
            Some(since) => {
                let open = now.saturating_duration_since(std::mem::replace(since, now));
                (earned + open).max(LEAST_WHILE_OPEN)
            }
        }
    }
}
