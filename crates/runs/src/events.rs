//! A run's events for any number of readers: the latest from memory, the others from the store.

use std::sync::Arc;
use std::time::Duration;

use futures_util::stream::{self, Stream};
use toolyard_gateway::Access;
use toolyard_wire::Json;

use crate::log::{Following, Log};
use crate::summary::Story;
use crate::{Error, Runs};

const PAGE: usize = 500;
/// For a run that is live in another instance.
const POLL_EVERY: Duration = Duration::from_millis(250);

pub enum Frame {
    /// Each with its number, which counts from 1.
    Events(Vec<(u64, Json)>),
    /// The run has ended, and all has been told. A stream that ends without this can be resumed.
    End,
}

struct Reader {
    runs: Arc<Runs>,
    access: Access,
    id: String,
    log: Option<Arc<Log>>,
    after: u64,
}

impl Runs {
    /// The events whose numbers follow `after`, as they come.
    pub async fn events(
        self: &Arc<Runs>,
        access: Access,
        id: String,
        after: u64,
    ) -> Result<impl Stream<Item = Frame> + use<>, Error> {
        let log = self.find(&access, &id).await?.log;
        let reader = Reader { runs: self.clone(), access, id, log, after };
        Ok(stream::unfold(Some(reader), |reader| async {
            let mut reader = reader?;
            let frame = reader.next().await?;
            let Frame::Events(events) = &frame else { return Some((frame, None)) };
            reader.after = events.last()?.0;
            Some((frame, Some(reader)))
        }))
    }
}

impl Reader {
    async fn next(&mut self) -> Option<Frame> {
        let Some(log) = self.log.clone() else { return self.next_stored().await };
        let mut changes = log.changes();
        loop {
            match log.following(self.after) {
                Following::End => return Some(Frame::End),
                _ if self.is_shut_out(&log) => return None,
                Following::Events(events) => return Some(Frame::Events(events)),
                Following::StoredUntil(first) => match self.stored().await? {
                    events if events.is_empty() => self.after = first - 1,
                    events => return Some(Frame::Events(events)),
                },
                Following::NothingYet => tokio::select! {
                    biased;
                    _ = changes.changed() => {}
                    () = log.disowned.cancelled() => return None,
                    () = self.runs.tasks.wait() => return None,
                    // A token expires without any change to the run.
                    () = tokio::time::sleep(POLL_EVERY), if self.access.token().is_some() => {}
                },
            }
        }
    }

    /// A reader whose key has gone only gets to learn that the run has ended with it.
    fn is_shut_out(&self, log: &Log) -> bool {
        self.has_lost_key() && log.run().is_some_and(|run| !run.has_ended())
    }

    fn has_lost_key(&self) -> bool {
        self.access.standing(self.access.tenant().state().policy()).is_err()
    }

    async fn next_stored(&self) -> Option<Frame> {
        while !self.has_lost_key() {
            // The status is read first, so that no event can come between the two.
            let row = self.runs.gateway.store().stored_run(self.tenant(), &self.id).await.ok()??;
            let events = self.stored().await?;
            if !events.is_empty() {
                return Some(Frame::Events(events));
            } else if Story::of(&row).ok()?.summary.status.is_final() {
                return Some(Frame::End);
            }
            self.runs.draining.run_until_cancelled(tokio::time::sleep(POLL_EVERY)).await?;
        }
        None
    }

    async fn stored(&self) -> Option<Vec<(u64, Json)>> {
        let rows =
            self.runs.gateway.store().run_events(self.tenant(), &self.id, self.after, PAGE).await.ok()?;
        rows.into_iter().map(|(number, text)| Some((number, Json::parse(text).ok()?))).collect()
    }

    fn tenant(&self) -> &str {
        self.access.tenant().id().as_str()
    }
}
