//! A client on one long two-way channel: standard input and output, or the old HTTP+SSE transport.

use std::collections::HashMap;
use std::sync::{Arc, Weak};

use bytes::Bytes;
use futures_util::stream::{self, Stream, StreamExt};
use parking_lot::Mutex;
use tokio::sync::{Semaphore, mpsc};
use tokio_util::sync::CancellationToken;
use toolyard_wire::{ClientCapabilities, Frame, Message, Request, Response, Revision, RpcError};

use super::session::Handshake;
use super::{
    Exchange, PerRequest, Session, SessionError, check_batch, code, encode_batch, exchange, initialize,
};
use crate::{Access, Client};

/// Messages that wait for the client to read. Behind them, each request has a bounded queue of its own.
const OUTBOX: usize = 16;
const MOST_REQUESTS: u32 = 4096;

pub struct Duplex {
    id: u128,
    opener: Access,
    /// A stand-in until `initialize`. Modern clients, who never send that, keep it to cancel by.
    session: Mutex<Arc<Session>>,
    outbox: mpsc::Sender<Bytes>,
    requests: Arc<Semaphore>,
    closed: CancellationToken,
}

/// A tenant's open channels. Each holds a session, so the limits on sessions bound them.
#[derive(Default)]
pub(crate) struct Duplexes(Mutex<HashMap<u128, Weak<Duplex>>>);

/// Ends the session when the stream of the channel's messages is dropped.
struct Closer(Arc<Duplex>);

impl Duplex {
    /// Returns the channel, and the messages for the client. They end when its key is revoked or the gateway stops.
    pub fn open(
        mut access: Access,
    ) -> Result<(Arc<Duplex>, impl Stream<Item = Bytes> + use<>), SessionError> {
        let id = toolyard_auth::random_id();
        let (revision, capabilities) = (Revision::NEWEST_LEGACY, ClientCapabilities::NONE);
        let session = access.open_session(Handshake { id, revision, capabilities, client_info: None })?;
        let (outbox, messages) = mpsc::channel(OUTBOX);
        let duplex = Arc::new(Duplex {
            id,
            opener: access,
            session: Mutex::new(session.clone()),
            outbox,
            requests: Arc::new(Semaphore::new(MOST_REQUESTS as usize)),
            closed: CancellationToken::new(),
        });
        duplex.opener.tenant.duplexes.0.lock().insert(id, Arc::downgrade(&duplex));
        duplex.watch(session, false);
        let messages = stream::unfold((messages, Closer(duplex.clone())), |(mut messages, closer)| async {
            let message = tokio::select! {
                biased;
                message = messages.recv() => message?,
                () = closer.0.closed.cancelled() => return None,
            };
            Some((message, (messages, closer)))
        });
        Ok((duplex, messages))
    }

    /// The open channel with this id, if it is this caller's.
    pub fn find(access: &Access, id: u128) -> Result<Arc<Duplex>, SessionError> {
        let found =
            access.tenant.duplexes.0.lock().get(&id).and_then(Weak::upgrade).ok_or(SessionError::Unknown)?;
        let (opener, caller) = (&found.opener.caller, &access.caller);
        if opener.subject == caller.subject && opener.run == caller.run {
            Ok(found)
        } else {
            Err(SessionError::NotYours)
        }
    }

    pub fn id(&self) -> u128 {
        self.id
    }

    /// Takes one line or POST body. Requests are answered on the channel, in whatever order they finish.
    pub async fn receive(self: &Arc<Duplex>, frame: Frame) {
        let (members, is_batch) = match frame {
            Frame::Single(message) => (vec![Ok(message)], false),
            Frame::Batch(members) => (members, true),
        };
        if is_batch && let Err(error) = check_batch(self.session().handshake.revision, &members) {
            return self.send(Response { id: None, outcome: Err(error) }).await;
        }
        let (mut exchanges, mut refused, mut permits) = (Vec::new(), Vec::new(), Vec::new());
        for member in members {
            match member {
                Ok(Message::Notification(notification)) => self.session().hear(&notification),
                Ok(Message::Response(response)) => self.session().answer(response),
                Ok(Message::Request(request)) => {
                    let id = request.id.clone();
                    let Ok(permit) = self.requests.clone().try_acquire_owned() else {
                        let full = format!(
                            "{MOST_REQUESTS} requests are open on this connection; wait for some to end"
                        );
                        refused.push(Response::to(id, Err(RpcError::new(code::LIMIT, full))));
                        continue;
                    };
                    permits.push(permit);
                    match self.start(request).await {
                        Ok(started) => exchanges.extend(started),
                        Err(error) => refused.push(Response::to(id, Err(error))),
                    }
                }
                Err(malformed) => refused.push(malformed.into()),
            }
        }
        let refused = stream::iter(refused.into_iter().map(Message::Response));
        if exchanges.is_empty() {
            return self.forward(refused, is_batch).await;
        }
        let duplex = self.clone();
        tokio::spawn(async move {
            duplex.forward(refused.chain(stream::select_all(exchanges)), is_batch).await;
            drop(permits);
        });
    }

    pub async fn send(&self, response: Response) {
        let _ = self.outbox.send(response.encode()).await;
    }

    /// Answers the requests so far, and then ends the stream of messages.
    pub async fn finish(&self) {
        self.session().questions.refuse_all(&RpcError::internal("The client has gone"));
        let _ = self.requests.acquire_many(MOST_REQUESTS).await;
        self.closed.cancel();
    }

    fn session(&self) -> Arc<Session> {
        self.session.lock().clone()
    }

    async fn start(self: &Arc<Duplex>, request: Request) -> Result<Option<Exchange>, RpcError> {
        let (mut access, session) = (self.opener.clone(), self.session());
        access.client = session.client();
        if let Some(described) = PerRequest::of(&request.params) {
            access.client = Client { session: Some(session), ..described.client()? };
        } else if request.method == "initialize" {
            let opened = initialize(&mut access, &request.params).await;
            let (new, result) = opened.map_err(|refusal| RpcError::new(code::LIMIT, refusal.to_string()))?;
            *self.session.lock() = new.clone();
            access.tenant.sessions.forget(&session);
            self.send(Response::to(request.id, Ok(result))).await;
            self.watch(new, true);
            return Ok(None);
        }
        Ok(Some(exchange(Arc::new(access), request)))
    }

    fn watch(self: &Arc<Duplex>, session: Arc<Session>, lists: bool) {
        let access = Access { client: session.client(), ..self.opener.clone() };
        let (duplex, messages) = (self.clone(), session.watch(Arc::new(access), lists));
        tokio::spawn(async move {
            tokio::select! {
                () = duplex.forward(messages, false) => {}
                () = duplex.outbox.closed() => {}
            }
            if Arc::ptr_eq(&duplex.session(), &session) {
                duplex.finish().await;
            }
        });
    }

    async fn forward(&self, messages: impl Stream<Item = Message>, is_batch: bool) {
        let (mut messages, mut responses) = (std::pin::pin!(messages), Vec::new());
        while let Some(message) = messages.next().await {
            match message {
                Message::Response(response) if is_batch => responses.push(response),
                message => drop(self.outbox.send(message.encode()).await),
            }
        }
        if !responses.is_empty() {
            let _ = self.outbox.send(encode_batch(&responses)).await;
        }
    }
}

impl Drop for Closer {
    fn drop(&mut self) {
        let Duplex { id, opener, .. } = &*self.0;
        opener.tenant.duplexes.0.lock().remove(id);
        opener.tenant.sessions.forget(&self.0.session());
    }
}
