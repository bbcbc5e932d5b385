//! Counts who wants updates of a resource, so that the server is subscribed to it once.

use std::fmt;
use std::sync::Arc;

use super::Shared;
use crate::supervisor::Event;
use crate::{Error, ErrorKind};

const MAX_URIS: usize = 10_000;

/// An interest in one resource. When the last one for a URI is dropped, the server is told.
#[must_use = "dropping it unsubscribes"]
pub struct Subscription {
    shared: Arc<Shared>,
    uri: Arc<str>,
}

impl Subscription {
    pub(super) async fn open(shared: &Arc<Shared>, uri: &str) -> Result<Subscription, Error> {
        let (mut session, _) = shared.ready(true).await?;
        let subscription = Subscription::count(shared, uri.into())?;
        let mut outcome = session.sync_subscription(&subscription.uri).await;
        if outcome.is_err() && session.has_ended() {
            (session, _) = shared.ready(true).await?;
            outcome = session.sync_subscription(&subscription.uri).await;
        }
        outcome.map(|()| subscription).map_err(|error| error.redacted(shared.redactor()))
    }

    pub fn uri(&self) -> &str {
        &self.uri
    }

    fn count(shared: &Arc<Shared>, uri: Arc<str>) -> Result<Subscription, Error> {
        let mut core = shared.lock();
        let uris = &mut core.wishes.uris;
        if uris.len() >= MAX_URIS && !uris.contains_key(&uri) {
            let message = format!("the server already has the limit of {MAX_URIS} resource subscriptions");
            return Err(Error::new(ErrorKind::Busy, message));
        }
        *uris.entry(uri.clone()).or_default() += 1;
        shared.handle(core, Event::Subscribed(true));
        Ok(Subscription { shared: shared.clone(), uri })
    }
}

impl Drop for Subscription {
    fn drop(&mut self) {
        let mut core = self.shared.lock();
        let Some(count) = core.wishes.uris.get_mut(&self.uri) else { return };
        *count -= 1;
        if *count > 0 {
            return;
        }
        core.wishes.uris.remove(&self.uri);
        let (session, any_left) = (core.session.clone(), !core.wishes.uris.is_empty());
        self.shared.handle(core, Event::Subscribed(any_left));
        if let Some(session) = session {
            let uri = self.uri.clone();
            self.shared.spawn(async move { drop(session.sync_subscription(&uri).await) });
        }
    }
}

impl fmt::Debug for Subscription {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Subscription").field(&self.uri).finish()
    }
}
