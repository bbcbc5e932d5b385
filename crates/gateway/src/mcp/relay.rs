//! The way from a server back to one client: progress, logs and questions, in a queue of bounded size.

use std::collections::VecDeque;
use std::sync::{Arc, OnceLock, Weak};
use std::task::{Context, Poll, Waker};
use std::time::Duration;

use futures_util::future::Either;
use parking_lot::Mutex;
use toolyard_upstream::{Listener, Question};
use toolyard_wire::{
    ClientCapabilities, Era, Json, Message, Notification, Object, Revision, RpcError, adapt, code,
};

use super::Session;
use super::questions::Questions;
use crate::Run;
use crate::catalog::Target;
use crate::server::Lane;
use crate::stand_in::StandIn;

const MOST_MESSAGES: usize = 1024;
const MOST_BYTES: usize = 1 << 20;

pub(super) const PROGRESS: &str = "notifications/progress";
pub(super) const LOG: &str = "notifications/message";
pub(crate) const ELICITATION_COMPLETE: &str = "notifications/elicitation/complete";

pub(crate) struct Relay {
    me: Weak<Relay>,
    revision: Revision,
    capabilities: ClientCapabilities,
    question_timeout: Duration,
    /// A legacy session's, since its answers come as requests of their own; else this call's.
    questions: OnceLock<Arc<Questions>>,
    source: OnceLock<Source>,
    /// Set if the client is a run's agent, which must not learn the run's `mcp_meta`.
    run: OnceLock<Arc<Run>>,
    inbox: Mutex<Inbox>,
}

/// Where the call went.
pub(crate) struct Source {
    pub(crate) target: Target,
    pub(crate) lane: Arc<Lane>,
    pub(crate) asker: Option<Arc<str>>,
    pub(crate) stand_in: Option<StandIn>,
    /// Dangling for a client that has none.
    pub(crate) session: Weak<Session>,
}

#[derive(Default)]
struct Inbox {
    queue: VecDeque<(Message, usize)>,
    bytes: usize,
    reader: Option<Waker>,
    cancelled: bool,
    progress: Progress,
}

/// Keeps progress rising when a server starts counting afresh in each round of a call.
#[derive(Default)]
struct Progress {
    last: Option<f64>,
    new_round: bool,
    offset: f64,
}

impl Relay {
    pub(crate) fn new(
        revision: Revision,
        capabilities: ClientCapabilities,
        question_timeout: Duration,
        questions: Option<Arc<Questions>>,
    ) -> Arc<Relay> {
        let questions = questions.map(OnceLock::from).unwrap_or_default();
        let (source, run, inbox) = Default::default();
        Arc::new_cyclic(|me| Relay {
            me: me.clone(),
            revision,
            capabilities,
            question_timeout,
            questions,
            source,
            run,
            inbox,
        })
    }

    pub(crate) fn set_source(&self, source: Source) {
        let _ = self.source.set(source);
    }

    pub(crate) fn set_run(&self, run: Option<&Arc<Run>>) {
        run.into_iter().for_each(|run| _ = self.run.set(run.clone()));
    }

    pub(crate) fn source(&self) -> Option<&Source> {
        self.source.get()
    }

    pub(crate) fn asker(&self) -> Option<&str> {
        self.source()?.asker.as_deref()
    }

    pub(super) fn questions(&self) -> Option<&Arc<Questions>> {
        self.questions.get()
    }

    pub(crate) fn begin_round(&self) {
        self.inbox.lock().progress.new_round = true;
    }

    pub(crate) fn notify(&self, method: &str, params: Object) {
        self.push(Message::Notification(Notification::new(method, params)));
    }

    /// A client that reads too slowly loses old progress and logs, and gets each kind of change once.
    pub(super) fn push(&self, message: Message) {
        let size = match &message {
            Message::Notification(notification) => notification.params.size_hint(),
            _ => 0,
        };
        let mut inbox = self.inbox.lock();
        if is_change(&message) && inbox.queue.iter().any(|(queued, _)| *queued == message) {
            return;
        }
        while inbox.queue.len() >= MOST_MESSAGES || inbox.bytes > MOST_BYTES {
            let expendable = inbox.queue.iter().position(|(queued, _)| is_expendable(queued));
            let oldest =
                || inbox.queue.iter().position(|(queued, _)| matches!(queued, Message::Notification(_)));
            let at = expendable.or_else(oldest).unwrap_or(0);
            inbox.bytes -= inbox.queue.remove(at).map_or(0, |(_, freed)| freed);
        }
        inbox.bytes += size;
        inbox.queue.push_back((message, size));
        inbox.wake();
    }

    /// The next message, or `None` once the client has cancelled. Whatever happens later wakes `context`, a new
    /// question included.
    pub(super) fn poll(&self, context: &mut Context<'_>) -> Poll<Option<Message>> {
        let mut inbox = self.inbox.lock();
        if inbox.cancelled {
            return Poll::Ready(None);
        }
        if let Some((message, size)) = inbox.queue.pop_front() {
            inbox.bytes -= size;
            return Poll::Ready(Some(message));
        }
        match &mut inbox.reader {
            Some(reader) => reader.clone_from(context.waker()),
            None => inbox.reader = Some(context.waker().clone()),
        }
        Poll::Pending
    }

    pub(super) fn cancel(&self) {
        let mut inbox = self.inbox.lock();
        inbox.cancelled = true;
        inbox.wake();
    }

    /// Puts a server's question to the client, and its answer back.
    pub(crate) fn pass_on(&self, question: Question, asker: Option<&str>) {
        let params = question.params.as_ref().and_then(Json::as_object).unwrap_or_default();
        let answer = self.ask(&question.method, params, asker);
        tokio::spawn(async move {
            tokio::select! {
                outcome = answer => question.answer(outcome),
                () = question.withdrawn() => {}
            }
        });
    }

    /// Asks at once. Dropping the future withdraws the question.
    pub(crate) fn ask(
        &self,
        method: &str,
        mut params: Object,
        asker: Option<&str>,
    ) -> impl Future<Output = Result<Object, RpcError>> + use<> {
        if let Some(stand_in) = self.stand_in_for(method, &params) {
            return Either::Left(Box::pin(stand_in.clone().answer(method.to_owned(), params)));
        }
        let asked = self.fit(method, &mut params, asker).and_then(|()| {
            let mut asked = self.questions.get_or_init(Arc::default).open(method, params)?;
            match self.revision.era() {
                Era::Legacy => {
                    self.push(Message::Request(asked.request.clone()));
                    asked.relay = self.me.clone();
                }
                Era::Modern => self.inbox.lock().wake(),
            }
            Ok(asked)
        });
        let timeout = self.question_timeout;
        Either::Right(async move { asked?.answer(timeout).await })
    }

    /// Who answers this question in the client's place, if anybody does.
    pub(crate) fn stand_in_for(&self, method: &str, params: &Object) -> Option<&StandIn> {
        self.source()?.stand_in.as_ref().filter(|stand_in| stand_in.takes(method, params))
    }

    /// Checks that the client can answer this question, and words it for that client.
    pub(super) fn fit(&self, method: &str, params: &mut Object, asker: Option<&str>) -> Result<(), RpcError> {
        let needed = ClientCapabilities::needed_for(method, params)
            .ok_or_else(|| RpcError::method_not_found(method))?;
        let refusal = |why| RpcError::new(code::METHOD_NOT_FOUND, format!("{method} is refused: {why}"));
        if !self.capabilities.contains(needed) {
            let required = Object::new().with("requiredCapabilities", needed.to_json());
            return Err(refusal("the client has not declared the capability").with_data(required));
        }
        if self.source().is_some_and(|source| needed.without(source.target.server.withheld()) != needed) {
            return Err(refusal("the server's settings in the gateway do not allow it"));
        }
        adapt::question(method, params, self.revision, || format!("{:032x}", toolyard_auth::random_id()))
            .map_err(|what| {
                RpcError::invalid_params(format!("The client's protocol revision cannot show {what}"))
            })?;
        self.conceal(params);
        // The client shows the gateway as the one who asks, so the message must say who really does.
        if let (Some(asker), "elicitation/create") = (asker, method) {
            params.set("message", format!("[{asker}] {}", params.str("message").unwrap_or_default()));
        }
        Ok(())
    }

    fn conceal(&self, params: &mut Object) {
        if let Some(run) = self.run.get() {
            params.edit_values(|key, value| match key {
                "progress" | "total" => None,
                _ => run.conceal(value),
            });
        }
    }
}

impl Inbox {
    fn wake(&mut self) {
        if let Some(reader) = self.reader.take() {
            reader.wake();
        }
    }
}

fn is_expendable(message: &Message) -> bool {
    matches!(message, Message::Notification(notification) if matches!(&*notification.method, PROGRESS | LOG))
}

fn is_change(message: &Message) -> bool {
    matches!(message, Message::Notification(notification) if notification.method.ends_with("/list_changed"))
}

impl Listener for Relay {
    fn progress(&self, mut params: Object) {
        let Some(value) = params.get("progress").and_then(Json::as_f64) else { return };
        params.retain(|key, value| !value.is_null() || !matches!(key, "total" | "message"));
        let offset = {
            let progress = &mut self.inbox.lock().progress;
            if std::mem::take(&mut progress.new_round) {
                let fell_back = progress.last.filter(|last| value <= *last);
                progress.offset =
                    fell_back.map_or(0.0, |last| last + if value > 0.0 { 0.0 } else { 1.0 - value });
            }
            progress.last = Some(value + progress.offset);
            progress.offset
        };
        if offset != 0.0 {
            params.edit_values(|key, value| {
                value
                    .as_f64()
                    .filter(|_| matches!(key, "progress" | "total"))
                    .map(|value| Json::of(&(value + offset)))
            });
        }
        self.conceal(&mut params);
        self.notify(PROGRESS, params);
    }

    fn log(&self, mut params: Object) {
        if let Some(source) = self.source() {
            params.edit_values(|_, value| source.lane.scrub(value));
        }
        params.edit_values(|_, value| self.run.get()?.scrub(value));
        self.notify(LOG, params);
    }

    fn question(&self, question: Question) {
        if let (Some(source), Some(params)) = (self.source(), &question.params) {
            source.lane.note_visit(params, source.session.clone());
        }
        self.pass_on(question, self.asker());
    }

    fn elicitation_complete(&self, params: Object) {
        if self.revision.era() == Era::Legacy {
            self.notify(ELICITATION_COMPLETE, params);
        }
    }
}
