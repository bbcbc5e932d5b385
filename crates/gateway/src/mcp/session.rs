//! What is kept about one legacy client between its requests.

use std::collections::{HashMap, HashSet};
use std::sync::{Arc, Weak};
use std::time::{Duration, Instant, SystemTime};

use parking_lot::Mutex;
use tokio_util::sync::CancellationToken;
use toolyard_policy::{ServerId, Subject};
use toolyard_wire::{
    ClientCapabilities, Json, LogLevel, Message, Notification, Object, RequestId, Response, Revision,
    RpcError,
};

use super::exchange::{Exchange, Role};
use super::questions::Questions;
use super::relay::{LOG, Relay};
use super::replay::Replays;
use super::watcher::Watcher;
use crate::replicas::Hold;
use crate::server::Lane;
use crate::{Access, Client, Run, Server};

pub struct Session {
    pub(super) handshake: Handshake,
    /// What the client sends as `Mcp-Session-Id`.
    pub(super) token: Arc<str>,
    pub(super) owner: Subject,
    /// It was opened by an earlier process, or another one.
    pub(super) revived: bool,
    pub(super) replays: Replays,
    /// Its streams and questions count on from here.
    pub(super) numbered_after: u64,
    pub(super) questions: Arc<Questions>,
    opened: SystemTime,
    watcher: Watcher,
    ended: CancellationToken,
    /// The run whose token opened it.
    run: Option<Arc<Run>>,
    state: Mutex<Activity>,
    _holds: [Option<Hold>; 2],
}

/// What `initialize` settled.
pub(super) struct Handshake {
    pub(super) id: u128,
    pub(super) revision: Revision,
    pub(super) capabilities: ClientCapabilities,
    pub(super) client_info: Option<Json>,
}

struct Activity {
    last_used: Instant,
    log_level: Option<LogLevel>,
    requests: HashMap<RequestId, Arc<Relay>>,
    /// Ends the standalone stream, while one is open.
    listener: Option<CancellationToken>,
    private_lanes: Vec<Weak<Lane>>,
    /// The servers of which a revived session has been told that they start afresh.
    warned_of: HashSet<ServerId>,
}

impl Session {
    pub(super) fn new(access: &Access, handshake: Handshake, token: Arc<str>, revived: bool) -> Arc<Session> {
        // A late answer or `Last-Event-ID` that is meant for an earlier owner must match nothing here.
        let numbered_after = if revived { (toolyard_auth::random_id() % (1 << 30)) as u64 } else { 0 };
        let questions = Arc::new(Questions::numbered_after(numbered_after));
        let timeout = access.tenant.common.settings().limits.question_timeout;
        let relay = Relay::new(handshake.revision, handshake.capabilities, timeout, Some(questions.clone()));
        relay.set_run(access.run());
        let (log_level, requests, listener, private_lanes, warned_of) = Default::default();
        Arc::new(Session {
            _holds: access.holds_for(handshake.id),
            handshake,
            token,
            owner: access.caller.subject.clone(),
            revived,
            numbered_after,
            replays: Replays::numbered_after(numbered_after),
            opened: SystemTime::now(),
            questions,
            watcher: Watcher::new(relay),
            ended: CancellationToken::new(),
            run: access.run().cloned(),
            state: Mutex::new(Activity {
                last_used: Instant::now(),
                log_level,
                requests,
                listener,
                private_lanes,
                warned_of,
            }),
        })
    }

    pub fn token(&self) -> &str {
        &self.token
    }

    /// Names the session to an operator. Unlike the token, it opens nothing.
    pub(crate) fn id(&self) -> u128 {
        self.handshake.id
    }

    pub(crate) fn owner(&self) -> &Subject {
        &self.owner
    }

    pub(crate) fn opened(&self) -> SystemTime {
        self.opened
    }

    /// The `clientInfo` of its `initialize`.
    pub(crate) fn client_info(&self) -> Option<&Json> {
        self.handshake.client_info.as_ref()
    }

    /// The client, for one more request in this session.
    pub(super) fn client(self: &Arc<Session>) -> Client {
        let mut state = self.state.lock();
        state.last_used = Instant::now();
        let Handshake { revision, capabilities, .. } = self.handshake;
        Client { revision, capabilities, log_level: state.log_level, info: None, session: Some(self.clone()) }
    }

    pub(crate) fn watcher(&self) -> &Watcher {
        &self.watcher
    }

    pub(super) fn log_level(&self) -> Option<LogLevel> {
        self.state.lock().log_level
    }

    pub(super) fn set_log_level(&self, level: LogLevel) {
        self.state.lock().log_level = Some(level);
        for lane in self.private_lanes() {
            tokio::spawn(async move { lane.connection.want_logs(level).await });
        }
    }

    pub(super) fn track(&self, id: &RequestId, relay: &Arc<Relay>) {
        self.state.lock().requests.insert(id.clone(), relay.clone());
    }

    pub(super) fn untrack(&self, id: &RequestId, relay: &Arc<Relay>) {
        let mut state = self.state.lock();
        state.last_used = Instant::now();
        // A careless client may have used the id again meanwhile.
        if state.requests.get(id).is_some_and(|tracked| Arc::ptr_eq(tracked, relay)) {
            state.requests.remove(id);
        }
    }

    pub(crate) fn note_private(&self, lane: &Arc<Lane>) {
        let lanes = &mut self.state.lock().private_lanes;
        lanes.retain(|lane| lane.strong_count() > 0);
        lanes.push(Arc::downgrade(lane));
    }

    /// Tells a revived session, with its first call to `server`, that its earlier connection there is gone. The call
    /// goes on: most servers that issue session ids keep nothing under them, and a restart must fail no call.
    pub(crate) fn warn_of_lost_state(&self, access: &Access, server: &Server, relay: &Relay) {
        if !self.revived || server.keeps_state(access) != Some(true) {
            return;
        }
        let is_news = self.state.lock().warned_of.insert(server.id().clone());
        if is_news && self.log_level().is_none_or(|least| least <= LogLevel::Warning) {
            let text = format!(
                "Server `{}` is on a new connection, since the gateway process that had this session went away. \
                 Whatever earlier calls left in that server's session is gone",
                server.handle()
            );
            let params = Object::new().with("level", "warning").with("logger", "toolyard");
            relay.notify(LOG, params.with("data", text.as_str()));
        }
    }

    fn private_lanes(&self) -> Vec<Arc<Lane>> {
        self.state.lock().private_lanes.iter().filter_map(Weak::upgrade).collect()
    }

    /// Takes a client's notification.
    pub fn hear(&self, notification: &Notification) {
        match &*notification.method {
            "notifications/cancelled" => {
                let id = notification.params.get("requestId").and_then(RequestId::from_json);
                let relay = id.and_then(|id| self.state.lock().requests.get(&id).cloned());
                relay.iter().for_each(|relay| relay.cancel());
            }
            "notifications/roots/list_changed" => {
                self.private_lanes().iter().for_each(|lane| lane.connection.roots_changed());
            }
            _ => {}
        }
    }

    /// Takes a client's answer to a server's question.
    pub fn answer(&self, response: Response) {
        if let Some(id) = response.id.and_then(|id| id.number()) {
            self.questions.answer(id, response.outcome);
        }
    }

    /// For a request that has no stream of its own: its questions go on the standalone one, and the rest nowhere.
    pub fn divert(&self, message: Message) {
        match message {
            Message::Request(question) if !self.is_listening() => {
                let error = RpcError::internal("The client has no stream open on which it could be asked");
                self.answer(Response::to(question.id, Err(error)));
            }
            Message::Request(_) => self.watcher.relay().push(message),
            _ => {}
        }
    }

    /// The stream of messages that belong to no request. It replaces any earlier one.
    pub fn listen(self: &Arc<Session>, access: Arc<Access>) -> Exchange {
        self.watch(access, true)
    }

    pub(super) fn watch(self: &Arc<Session>, access: Arc<Access>, lists: bool) -> Exchange {
        let listening = Listening { session: self.clone(), stop: self.ended.child_token() };
        let replaced = self.state.lock().listener.replace(listening.stop.clone());
        replaced.iter().for_each(CancellationToken::cancel);
        let kinds = [lists; 4];
        // Taken now rather than at the first poll, so that no change after this call is missed.
        self.watcher.note_seen(&access, kinds);
        let work = Box::pin({
            let access = access.clone();
            async move {
                listening.stop.run_until_cancelled(listening.session.watcher.run(&access, kinds)).await;
                drop(listening);
                Ok(Object::new())
            }
        });
        Exchange::new(access, self.watcher.relay().clone(), Role::Standalone, None, work)
    }

    pub(crate) fn is_listening(&self) -> bool {
        self.state.lock().listener.is_some()
    }

    /// How long the session has had neither a request nor a stream open, or `None` while it has.
    pub(crate) fn idle_for(&self) -> Option<Duration> {
        let state = self.state.lock();
        (state.requests.is_empty() && state.listener.is_none()).then(|| state.last_used.elapsed())
    }

    pub(crate) fn has_ended(&self) -> bool {
        self.ended.is_cancelled()
    }

    pub(super) fn has_outlived_its_run(&self) -> bool {
        self.run.as_ref().is_some_and(|run| run.has_ended())
    }

    /// A key and each of its runs have sessions of their own.
    pub(super) fn is_owned_by(&self, access: &Access) -> bool {
        self.owner == access.caller.subject
            && self.run.as_deref().map(Run::id) == access.run.as_deref().map(Run::id)
    }

    /// Cancels its requests, ends its streams and closes the connections that were its alone.
    pub(super) fn end(&self) {
        self.ended.cancel();
        let requests = std::mem::take(&mut self.state.lock().requests);
        requests.values().for_each(|relay| relay.cancel());
        self.questions.refuse_all(&RpcError::internal("The client's session has ended"));
        self.watcher.unsubscribe_all();
        for lane in self.private_lanes().into_iter().filter(|lane| lane.is_exclusive()) {
            tokio::spawn(async move { lane.connection.close().await });
        }
    }
}

struct Listening {
    session: Arc<Session>,
    stop: CancellationToken,
}

impl Drop for Listening {
    fn drop(&mut self) {
        let mut state = self.session.state.lock();
        state.last_used = Instant::now();
        // A stream that was replaced is cancelled, and the place is its successor's.
        if !self.stop.is_cancelled() {
            state.listener = None;
        }
    }
}
