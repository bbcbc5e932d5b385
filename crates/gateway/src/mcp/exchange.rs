//! One request of a client, as the stream of messages that answers it.

use std::pin::{Pin, pin};
use std::sync::Arc;
use std::task::{Context, Poll};

use futures_util::Stream;
use futures_util::future::{BoxFuture, Either, select};
use tokio::sync::Notify;
use tokio_util::task::AbortOnDropHandle;
use toolyard_wire::{
    Era, Json, LogLevel, Message, Notification, Object, RequestId, Response, RpcError, meta,
};

use super::relay::{LOG, PROGRESS, Relay};
use crate::Access;

pub(super) type Outcome = Result<Object, RpcError>;
pub(super) type Work = BoxFuture<'static, Outcome>;

/// Yields notifications and questions, and last the response. A cancelled request ends without one.
///
/// Until it has yielded something, nothing runs unless this is polled, so the common call needs no task. Dropping
/// it is a disconnect: that cancels a modern request, and lets a legacy one run to its end.
pub struct Exchange {
    access: Arc<Access>,
    relay: Arc<Relay>,
    role: Role,
    progress_token: Option<Json>,
    stage: Stage,
    has_own_task: bool,
}

pub(super) enum Role {
    Request(RequestId),
    /// A modern `subscriptions/listen`, whose notifications carry its id.
    Listen(RequestId),
    /// A legacy session's stream of messages that belong to no request.
    Standalone,
}

enum Stage {
    Working(Work),
    Answered(Outcome),
    Over,
}

impl Role {
    fn id(&self) -> Option<&RequestId> {
        match self {
            Role::Request(id) | Role::Listen(id) => Some(id),
            Role::Standalone => None,
        }
    }
}

impl Exchange {
    pub(super) fn new(
        access: Arc<Access>,
        relay: Arc<Relay>,
        role: Role,
        progress_token: Option<Json>,
        work: Work,
    ) -> Exchange {
        if let (Some(session), Some(id)) = (access.client.session(), role.id()) {
            session.track(id, &relay);
        }
        Exchange { access, relay, role, progress_token, stage: Stage::Working(work), has_own_task: false }
    }

    /// Yields a message ahead of the response. The client may stop reading there, and its call must still time out
    /// and give back its share of the limits, so from here on the work runs by itself.
    fn interim(&mut self, message: Message) -> Poll<Option<Message>> {
        if let (Role::Request(_), Stage::Working(work), false) =
            (&self.role, &mut self.stage, self.has_own_task)
        {
            *work = in_own_task(std::mem::replace(work, Box::pin(std::future::pending())));
            self.has_own_task = true;
        }
        Poll::Ready(Some(message))
    }

    /// Makes a server's notification this request's own, or returns false if the client did not ask for it.
    fn claim(&self, notification: &mut Notification) -> bool {
        let params = &mut notification.params;
        match &*notification.method {
            PROGRESS => {
                let Some(token) = &self.progress_token else { return false };
                params.set(meta::PROGRESS_TOKEN, token.clone());
            }
            LOG => {
                let level =
                    params.str("level").and_then(|level| LogLevel::parse(&level)).unwrap_or(LogLevel::Info);
                let client = &self.access.client;
                let wanted = match (client.era(), client.session()) {
                    (Era::Legacy, session) => {
                        session.and_then(|session| session.log_level()).or(Some(LogLevel::Debug))
                    }
                    (Era::Modern, _) => client.log_level,
                };
                if wanted.is_none_or(|wanted| level < wanted) {
                    return false;
                }
                params.set("level", level.as_str());
                params.retain(|key, value| key != "logger" || !value.is_null());
                if params.get("data").is_none() {
                    params.set("data", params.get("message").cloned().unwrap_or(Json::NULL));
                }
            }
            _ => {}
        }
        if let Role::Listen(id) = &self.role {
            meta::edit(params, |meta| meta.set(meta::SUBSCRIPTION_ID, id.as_json().clone()));
        } else if meta::get(params, meta::SUBSCRIPTION_ID).is_some() {
            meta::edit(params, |meta| meta.remove(meta::SUBSCRIPTION_ID));
        }
        true
    }
}

impl Stream for Exchange {
    type Item = Message;

    fn poll_next(self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<Option<Message>> {
        let this = self.get_mut();
        // A standalone stream that another has replaced must leave the session's queue, and its waker, alone.
        if let (Role::Standalone, Stage::Working(work)) = (&this.role, &mut this.stage)
            && work.as_mut().poll(context).is_ready()
        {
            this.stage = Stage::Over;
        }
        while !matches!(this.stage, Stage::Over) {
            match this.relay.poll(context) {
                Poll::Ready(Some(Message::Notification(mut notification))) => {
                    if this.claim(&mut notification) {
                        return this.interim(Message::Notification(notification));
                    }
                }
                Poll::Ready(Some(question)) => return this.interim(question),
                Poll::Ready(None) => this.stage = Stage::Over,
                Poll::Pending => {
                    let Some(id) = this.role.id() else { return Poll::Pending };
                    if let Stage::Working(work) = &mut this.stage {
                        // Whatever it has queued on its way goes out before the response.
                        this.stage = Stage::Answered(std::task::ready!(work.as_mut().poll(context)));
                    } else if let Stage::Answered(outcome) = std::mem::replace(&mut this.stage, Stage::Over) {
                        return Poll::Ready(Some(Message::Response(Response::to(id.clone(), outcome))));
                    }
                }
            }
        }
        Poll::Ready(None)
    }
}

impl Drop for Exchange {
    fn drop(&mut self) {
        let Some(id) = self.role.id() else { return };
        if self.access.client.era() == Era::Legacy
            && let Stage::Working(work) = std::mem::replace(&mut self.stage, Stage::Over)
            && let Ok(runtime) = tokio::runtime::Handle::try_current()
        {
            runtime.spawn(finish_unheard(self.access.clone(), self.relay.clone(), id.clone(), work));
        } else if let Some(session) = self.access.client.session() {
            session.untrack(id, &self.relay);
        }
    }
}

/// Each poll of the result is passed on to `work`, which learns of new questions only that way.
fn in_own_task(mut work: Work) -> Work {
    let polled = Arc::new(Notify::new());
    let nudges = polled.clone();
    let mut task = AbortOnDropHandle::new(tokio::spawn(async move {
        loop {
            if let Either::Left((outcome, _)) = select(&mut work, pin!(nudges.notified())).await {
                return outcome;
            }
        }
    }));
    Box::pin(std::future::poll_fn(move |context| {
        polled.notify_one();
        let ended = std::task::ready!(Pin::new(&mut task).poll(context));
        Poll::Ready(
            ended.unwrap_or_else(|_| Err(RpcError::internal("The request failed inside the gateway"))),
        )
    }))
}

/// Runs a legacy request whose client has disconnected. It can still be cancelled, and its questions can still
/// reach the session's other stream.
async fn finish_unheard(access: Arc<Access>, relay: Arc<Relay>, id: RequestId, mut work: Work) {
    let session = access.client.session();
    loop {
        tokio::select! {
            _ = &mut work => break,
            message = std::future::poll_fn(|context| relay.poll(context)) => match (message, session) {
                (None, _) => break,
                (Some(message), Some(session)) => session.divert(message),
                _ => {}
            },
        }
    }
    if let Some(session) = session {
        session.untrack(&id, &relay);
    }
}
