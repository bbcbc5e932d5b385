//! Lets a legacy client pick up a response stream that broke, from the last event that it saw.

use std::collections::{BTreeMap, VecDeque};
use std::time::{Duration, Instant};

use bytes::Bytes;
use futures_util::{Stream, StreamExt, stream};
use parking_lot::Mutex;
use tokio::sync::watch;
use toolyard_wire::Message;

use super::Session;

/// Of one stream, the bytes kept that were already sent.
const WINDOW: usize = 512 << 10;
/// With more than this waiting to be sent, further notifications are dropped, and at last questions, which time out.
const NOTIFICATION_ROOM: usize = 1 << 20;
const QUESTION_ROOM: usize = 64 << 20;
/// Finished streams are kept this long, and only so many for each session.
const KEPT_FOR: Duration = Duration::from_secs(120);
const FINISHED_KEPT: usize = 16;

/// The number of the latest stream, and the streams by number.
#[derive(Default)]
pub(super) struct Replays(Mutex<(u64, BTreeMap<u64, watch::Sender<Log>>)>);

#[derive(Default)]
struct Log {
    events: VecDeque<(u64, Bytes)>,
    last: u64,
    /// The last event that a reader has taken.
    sent: u64,
    unsent_bytes: usize,
    sent_bytes: usize,
    /// Only the latest reader is served, so that no message goes out on two streams.
    reader: u64,
    finished: Option<Instant>,
}

/// A message with the id under which the stream can be resumed after it.
pub struct Event {
    pub id: String,
    pub data: Bytes,
}

impl Replays {
    pub(super) fn numbered_after(last: u64) -> Replays {
        Replays(Mutex::new((last, BTreeMap::new())))
    }
}

impl Session {
    /// Runs `messages` to their end whether anybody reads or not. Returns the id of the stream's beginning, and
    /// its events.
    pub fn record<S>(&self, messages: S) -> (String, impl Stream<Item = Event> + use<S>)
    where
        S: Stream<Item = Message> + Send + 'static,
    {
        let log = watch::Sender::new(Log::default());
        let number = {
            let (last, logs) = &mut *self.replays.0.lock();
            let finished = logs.iter().rev().filter(|(_, log)| log.borrow().finished.is_some());
            let surplus: Vec<u64> = finished.skip(FINISHED_KEPT).map(|(number, _)| *number).collect();
            surplus.iter().for_each(|number| drop(logs.remove(number)));
            *last += 1;
            logs.insert(*last, log.clone());
            *last
        };
        tokio::spawn({
            let log = log.clone();
            async move {
                let mut messages = std::pin::pin!(messages);
                while let Some(message) = messages.next().await {
                    log.send_modify(|log| log.append(&message));
                }
                log.send_modify(|log| log.finished = Some(Instant::now()));
            }
        });
        (format!("{number}-0"), read(log, number, 0))
    }

    /// Whether that event was on a stream of an earlier process, whose request went with it.
    pub fn has_lost(&self, last_event_id: &str) -> bool {
        let own = self.numbered_after + 1..=self.replays.0.lock().0;
        let number = last_event_id.split_once('-').and_then(|(number, _)| number.parse::<u64>().ok());
        self.revived && number.is_some_and(|number| !own.contains(&number))
    }

    /// The events after `last_event_id`, if that stream is still kept and has any to come.
    pub fn resume(&self, last_event_id: &str) -> Option<impl Stream<Item = Event> + use<>> {
        let (number, seen) = last_event_id.split_once('-')?;
        let (number, seen) = (number.parse().ok()?, seen.parse().ok()?);
        let log = self.replays.0.lock().1.get(&number)?.clone();
        let has_more = {
            let log = log.borrow();
            log.finished.is_none() || log.events.iter().any(|(id, _)| *id > seen)
        };
        has_more.then(|| read(log, number, seen))
    }
}

fn read(log: watch::Sender<Log>, number: u64, seen: u64) -> impl Stream<Item = Event> {
    let mut me = 0;
    log.send_modify(|log| {
        log.reader += 1;
        me = log.reader;
    });
    stream::unfold((log.subscribe(), log, seen), move |(mut changes, log, seen)| async move {
        let has_news =
            |log: &Log| log.events.back().is_some_and(|(id, _)| *id > seen) || log.finished.is_some();
        changes.wait_for(|log| log.reader != me || has_news(log)).await.ok()?;
        let mut next = None;
        log.send_if_modified(|log| {
            next = (log.reader == me).then(|| log.take_after(seen)).flatten();
            false
        });
        let (id, data) = next?;
        Some((Event { id: format!("{number}-{id}"), data }, (changes, log, id)))
    })
}

impl Log {
    fn append(&mut self, message: &Message) {
        let room = match message {
            Message::Notification(_) => NOTIFICATION_ROOM,
            Message::Request(_) => QUESTION_ROOM,
            Message::Response(_) => usize::MAX,
        };
        // One message of any size may be on its way, without costing those behind it their place.
        let next = self.events.get(self.events.partition_point(|(id, _)| *id <= self.sent));
        if self.unsent_bytes - next.map_or(0, |(_, data)| data.len()) > room {
            return;
        }
        let data = message.encode();
        self.last += 1;
        self.unsent_bytes += data.len();
        self.events.push_back((self.last, data));
    }

    fn take_after(&mut self, seen: u64) -> Option<(u64, Bytes)> {
        let (id, data) = self.events.get(self.events.partition_point(|(id, _)| *id <= seen))?.clone();
        if id > self.sent {
            self.sent = id;
            self.unsent_bytes -= data.len();
            self.sent_bytes += data.len();
        }
        while self.sent_bytes > WINDOW
            && let Some((_, oldest)) = self.events.pop_front_if(|(id, _)| *id <= self.sent)
        {
            self.sent_bytes = self.sent_bytes.saturating_sub(oldest.len());
        }
        Some((id, data))
    }
}

impl Replays {
    pub(super) fn sweep(&self) {
        self.0.lock().1.retain(|_, log| log.borrow().finished.is_none_or(|at| at.elapsed() < KEPT_FOR));
    }
}
