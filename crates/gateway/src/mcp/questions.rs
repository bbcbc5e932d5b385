//! Questions that a client has been asked and has not yet answered.

use std::collections::BTreeMap;
use std::sync::{Arc, Weak};
use std::time::Duration;

use parking_lot::Mutex;
use tokio::sync::oneshot;
use toolyard_wire::{Object, Request, RpcError, adapt};

use super::relay::Relay;

const MOST_OPEN: usize = 1024;

type Answer = Result<Object, RpcError>;

#[derive(Default)]
pub(crate) struct Questions(Mutex<Table>);

#[derive(Default)]
struct Table {
    last_id: u64,
    open: BTreeMap<u64, (Request, oneshot::Sender<Answer>)>,
}

/// The asker's end of one question.
pub(super) struct Asked {
    pub(super) request: Request,
    /// Where to tell the client if no answer is wanted any more.
    pub(super) relay: Weak<Relay>,
    id: u64,
    answer: oneshot::Receiver<Answer>,
    table: Weak<Questions>,
}

impl Questions {
    pub(super) fn numbered_after(last_id: u64) -> Questions {
        Questions(Mutex::new(Table { last_id, open: BTreeMap::new() }))
    }

    pub(super) fn open(self: &Arc<Questions>, method: &str, params: Object) -> Result<Asked, RpcError> {
        let mut table = self.0.lock();
        if table.open.len() >= MOST_OPEN {
            return Err(RpcError::internal(format!(
                "The client has {MOST_OPEN} unanswered questions already"
            )));
        }
        table.last_id += 1;
        let id = table.last_id;
        let request = Request { id: id.into(), method: method.to_owned(), params };
        let (reply, answer) = oneshot::channel();
        table.open.insert(id, (request.clone(), reply));
        Ok(Asked { request, id, answer, table: Arc::downgrade(self), relay: Weak::new() })
    }

    /// An answer to no open question is dropped: it is late, or repeated.
    pub(super) fn answer(&self, id: u64, answer: Answer) {
        if let Some((_, reply)) = self.0.lock().open.remove(&id) {
            let _ = reply.send(answer.map(adapt::answer));
        }
    }

    pub(super) fn refuse_all(&self, error: &RpcError) {
        for (_, (_, reply)) in std::mem::take(&mut self.0.lock().open) {
            let _ = reply.send(Err(error.clone()));
        }
    }

    pub(super) fn is_empty(&self) -> bool {
        self.0.lock().open.is_empty()
    }

    pub(super) fn unanswered(&self) -> Vec<(u64, Request)> {
        self.0.lock().open.iter().map(|(id, (request, _))| (*id, request.clone())).collect()
    }
}

impl Asked {
    pub(super) async fn answer(mut self, timeout: Duration) -> Answer {
        match tokio::time::timeout(timeout, &mut self.answer).await {
            Ok(Ok(answer)) => answer,
            Ok(Err(_)) => Err(RpcError::internal("The client went away without answering")),
            Err(_) => Err(RpcError::internal(format!("The client did not answer within {timeout:?}"))),
        }
    }
}

impl Drop for Asked {
    fn drop(&mut self) {
        let was_open =
            self.table.upgrade().is_some_and(|table| table.0.lock().open.remove(&self.id).is_some());
        if let Some(relay) = self.relay.upgrade().filter(|_| was_open) {
            relay.notify("notifications/cancelled", Object::new().with("requestId", self.id));
        }
    }
}
