//! A live run's status and latest events. Everything that changes either goes through here, under one lock.

use std::collections::VecDeque;
use std::sync::{Arc, OnceLock, Weak};
use std::time::Duration;

use futures_util::future::BoxFuture;
use jiff::Timestamp;
use parking_lot::Mutex;
use serde_json::value::RawValue;
use tokio::sync::watch;
use tokio_util::sync::CancellationToken;
use toolyard_gateway::{Ending, Overseer, Run};
use toolyard_policy::TenantId;
use toolyard_store::RunUpdate;
use toolyard_wire::{Json, Object};

use crate::forms::Forms;
use crate::saver::Saver;
use crate::summary::{Status, Story, Summary, Usage, later, unix_time};

/// Stored events that stay in memory too, so that a reader who keeps up never asks the database.
const RECENT: usize = 32;
/// While the database is away, older ones are lost.
const MOST_UNSAVED: usize = 10_000;
const MOST_STORED: u64 = 100_000;
const MOST_STEERING_BYTES: usize = 1 << 20;
/// A live run's row outlasts its last change by this much more than an ended one's.
const SILENCE: Duration = Duration::from_hours(24);

pub(crate) struct Log {
    pub(crate) tenant: TenantId,
    pub(crate) id: Arc<str>,
    pub(crate) owner: String,
    /// What its row says of where it is live.
    pub(crate) home: String,
    /// It has become another replica's.
    pub(crate) disowned: CancellationToken,
    pub(crate) forms: Forms,
    /// Its calls count against the parent too.
    parent: Option<Arc<Log>>,
    retention: Duration,
    run: OnceLock<Weak<Run>>,
    saver: Arc<Saver>,
    state: Mutex<State>,
    changed: watch::Sender<()>,
}

#[derive(Default)]
struct State {
    story: Story,
    /// The last of them has the number `story.events`.
    events: VecDeque<Json>,
    saved: u64,
    awaits_saving: bool,
    /// The `approval.request` events that are unanswered.
    asking: Vec<Object>,
    steering: Vec<String>,
}

pub(crate) enum Outcome {
    Completed(String),
    Failed(String),
    Cancelled(Ending),
    Interrupted,
}

/// An `approval.request` that waits for its answer.
pub(crate) struct Unanswered {
    pub(crate) id: String,
    /// A tool call on the gateway's desk, rather than a server's form.
    pub(crate) is_call: bool,
}

/// What follows a given event.
pub(crate) enum Following {
    Events(Vec<(u64, Json)>),
    /// Only the store has what comes before this number.
    StoredUntil(u64),
    NothingYet,
    End,
}

impl Log {
    pub(crate) fn new(
        tenant: TenantId,
        owner: String,
        home: String,
        story: Story,
        parent: Option<Arc<Log>>,
        retention: Duration,
        saver: Arc<Saver>,
    ) -> Arc<Log> {
        let id = story.summary.run_id.clone();
        let state = Mutex::new(State { saved: story.events, story, ..State::default() });
        let (disowned, forms, run, changed) = Default::default();
        Arc::new(Log {
            tenant,
            id,
            owner,
            home,
            disowned,
            forms,
            parent,
            retention,
            run,
            saver,
            state,
            changed,
        })
    }

    pub(crate) fn follow(&self, run: &Arc<Run>) {
        let _ = self.run.set(Arc::downgrade(run));
    }

    pub(crate) fn run(&self) -> Option<Arc<Run>> {
        self.run.get()?.upgrade()
    }

    pub(crate) fn story(&self) -> Story {
        self.refreshed(&mut self.state.lock()).clone()
    }

    pub(crate) fn summary(&self) -> Summary {
        self.story().summary
    }

    /// Fills in what follows from the run and from the open questions.
    fn refreshed<'s>(&self, state: &'s mut State) -> &'s Story {
        let (summary, run) = (&mut state.story.summary, self.run());
        summary.calls = run.as_ref().map_or(summary.calls, |run| run.calls());
        summary.approval = None;
        if !summary.status.is_final() {
            summary.status = match state.asking.first() {
                _ if run.is_some_and(|run| run.has_ended()) => Status::Stopping,
                Some(asking) => {
                    summary.approval = RawValue::from_string(asking.to_json().text().to_owned()).ok();
                    Status::WaitingForApproval
                }
                None => Status::Running,
            };
        }
        &state.story
    }

    pub(crate) fn add(&self, event: &'static str, fields: Object) {
        self.push(&mut self.state.lock(), event, fields);
        self.publish();
    }

    fn push(&self, state: &mut State, event: &'static str, fields: Object) {
        if state.story.summary.status.is_final() {
            return;
        }
        let now = unix_time(Timestamp::now());
        let mut whole = Object::new().with("event", event).with("run_id", &*self.id);
        whole.set("timestamp", Json::of(&now));
        fields.iter().for_each(|(name, value)| whole.insert(&name, value.clone()));
        match (event, fields.present("request_id")) {
            ("approval.request", _) => state.asking.push(whole.clone()),
            ("approval.responded", Some(id)) => {
                state.asking.retain(|open| open.get("request_id") != Some(id))
            }
            _ => {}
        }
        if state.events.len() == MOST_UNSAVED {
            state.events.pop_front();
        }
        state.events.push_back(whole.into());
        state.story.events += 1;
        state.story.summary.updated_at = now;
        state.story.summary.last_event = Some(event.to_owned());
    }

    /// Wakes the readers, and has the change stored.
    pub(crate) fn publish(&self) {
        self.changed.send_replace(());
        for log in std::iter::successors(Some(self), |log| log.parent.as_deref()) {
            if !std::mem::replace(&mut log.state.lock().awaits_saving, true) {
                self.saver.enqueue(&log.tenant, &log.id);
            }
        }
    }

    /// The oldest first.
    pub(crate) fn unanswered(&self) -> Vec<Unanswered> {
        let read = |event: &Object| {
            Some(Unanswered {
                id: event.str("request_id")?.into_owned(),
                is_call: event.get("tool").is_some(),
            })
        };
        self.state.lock().asking.iter().filter_map(read).collect()
    }

    pub(crate) fn count_tokens(&self, input: u64, output: u64) {
        self.state.lock().story.summary.usage.get_or_insert_default().add(input, output);
    }

    /// Returns false if the model will not get to read it.
    pub(crate) fn steer(&self, text: String) -> bool {
        let mut state = self.state.lock();
        let waiting: usize = state.steering.iter().map(String::len).sum();
        if state.story.summary.status.is_final() || waiting + text.len() > MOST_STEERING_BYTES {
            return false;
        }
        state.steering.push(text);
        self.push(&mut state, "run.steered", Object::new().with("accepted", true));
        drop(state);
        self.publish();
        true
    }

    pub(crate) fn take_steering(&self) -> Vec<String> {
        std::mem::take(&mut self.state.lock().steering)
    }

    /// Writes the last event.
    pub(crate) fn finish(&self, outcome: Outcome) {
        let mut state = self.state.lock();
        self.refreshed(&mut state);
        let late = Some(std::mem::take(&mut state.steering).join("\n")).filter(|text| !text.is_empty());
        let (summary, mut fields) = (&mut state.story.summary, Object::new());
        let mut tell = |name, place: &mut Option<String>, text: String| {
            fields.set(name, text.as_str());
            *place = Some(text);
        };
        late.into_iter().for_each(|text| tell("pending_steer", &mut summary.pending_steer, text));
        let (event, status) = match outcome {
            Outcome::Completed(output) => {
                tell("output", &mut summary.output, output);
                fields.set("usage", Json::of(summary.usage.get_or_insert_with(Usage::default)));
                ("run.completed", Status::Completed)
            }
            Outcome::Failed(why) => {
                tell("error", &mut summary.error, why);
                ("run.failed", Status::Failed)
            }
            Outcome::Cancelled(ending) => {
                let reason = match ending {
                    Ending::Expired => "expired",
                    Ending::Revoked => "revoked",
                    _ => "stopped",
                };
                tell("reason", &mut summary.reason, reason.to_owned());
                ("run.cancelled", Status::Cancelled)
            }
            Outcome::Interrupted => {
                let why = "The gateway stopped before the run had finished. Start it again";
                tell("error", &mut summary.error, why.to_owned());
                ("run.interrupted", Status::Interrupted)
            }
        };
        self.push(&mut state, event, fields);
        state.story.summary.status = status;
        drop(state);
        self.publish();
    }

    pub(crate) fn changes(&self) -> watch::Receiver<()> {
        self.changed.subscribe()
    }

    pub(crate) fn following(&self, after: u64) -> Following {
        let state = self.state.lock();
        match state.numbered().next() {
            _ if after >= state.story.events && state.story.summary.status.is_final() => Following::End,
            _ if after >= state.story.events => Following::NothingYet,
            Some((first, _)) if first <= after + 1 => {
                let newer = state.numbered().filter(|(number, _)| *number > after);
                Following::Events(newer.map(|(number, event)| (number, event.clone())).collect())
            }
            first => Following::StoredUntil(first.map_or(state.story.events + 1, |(number, _)| number)),
        }
    }

    /// When the row of a run in this state may go.
    pub(crate) fn row_expiry(&self, story: &Story) -> Timestamp {
        let kept = later(Timestamp::now(), self.retention);
        if story.summary.status.is_final() {
            return kept;
        }
        let expires = story.summary.expires_at.and_then(|time| Timestamp::from_second(time as i64).ok());
        later(expires.map_or(kept, |expires| later(expires, self.retention)), SILENCE)
    }

    /// What the store lacks, and the number of the latest event in it.
    pub(crate) fn unsaved(&self) -> (RunUpdate, u64) {
        let mut state = self.state.lock();
        state.awaits_saving = false;
        let story = self.refreshed(&mut state);
        let mut update = RunUpdate::default();
        (update.tenant, update.id) = (self.tenant.to_string(), self.id.to_string());
        update.home = self.home.clone();
        update.body = Json::of(story).text().to_owned();
        update.expires = self.row_expiry(story);
        update.has_ended = story.summary.status.is_final();
        update.forgotten = story.events.saturating_sub(MOST_STORED);
        let unsaved = state.numbered().filter(|(number, _)| *number > state.saved);
        update.events = unsaved.map(|(number, event)| (number, event.text().to_owned())).collect();
        (update, state.story.events)
    }

    pub(crate) fn note_saved(&self, up_to: u64) {
        let mut state = self.state.lock();
        state.saved = up_to;
        let kept = (state.story.events - up_to) as usize + RECENT;
        let spare = state.events.len().saturating_sub(kept);
        state.events.drain(..spare);
        self.changed.send_replace(());
    }

    /// Returns once the store knows that the run has ended.
    pub(crate) async fn laid_to_rest(&self) {
        let mut changes = self.changes();
        let is_done =
            |state: &State| state.story.summary.status.is_final() && state.saved == state.story.events;
        while !is_done(&self.state.lock()) {
            let _ = changes.changed().await;
        }
    }
}

impl State {
    fn numbered(&self) -> impl Iterator<Item = (u64, &Json)> {
        (self.story.events + 1 - self.events.len() as u64..).zip(&self.events)
    }
}

impl Overseer for Log {
    fn announce(&self, event: &'static str, fields: Object) {
        self.add(event, fields);
    }

    fn elicit(self: Arc<Log>, server: &str, params: Object) -> BoxFuture<'static, Object> {
        Box::pin(crate::forms::ask(self, server.to_owned(), params))
    }
}
