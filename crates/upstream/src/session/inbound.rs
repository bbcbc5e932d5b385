//! Takes each message from the server to whoever it belongs to.
//!
//! `stream` is the request on whose own HTTP response a message came. Other transports have none.

use std::sync::Arc;

use bytes::Bytes;
use toolyard_wire::{Frame, Json, Message, Notification, Object, RequestId, Response, code, meta};

use super::Session;
use super::lines::ReplyFinder;
use crate::{Error, ListKind, Listener};

type Reply = Result<Object, Error>;

impl Session {
    /// Handles one line, event or body, and returns the reply to `stream` if that is in it.
    pub(super) fn receive(self: &Arc<Self>, text: Bytes, stream: Option<u64>) -> Option<Reply> {
        match Frame::parse(text.clone(), self.shared.config.max_depth) {
            Ok(Frame::Single(message)) => self.receive_message(message, stream, &text),
            Ok(Frame::Batch(members)) if members.iter().any(Result::is_ok) => {
                let replies =
                    members.into_iter().flatten().map(|message| self.receive_message(message, stream, &text));
                replies.fold(None, Option::or)
            }
            Ok(Frame::Batch(_)) => self.skip(&text),
            Err(malformed) => match ReplyFinder::id_in(&text) {
                Some(id) => self.deliver(id, Err(Error::nonsense(malformed)), stream),
                None => self.receive_stray(text, stream),
            },
        }
    }

    fn receive_message(
        self: &Arc<Self>,
        message: Message,
        stream: Option<u64>,
        text: &[u8],
    ) -> Option<Reply> {
        match message {
            Message::Request(request) => self.receive_request(request, stream),
            Message::Notification(notification) => self.receive_notification(notification, stream),
            Message::Response(Response { id, outcome }) => {
                let id = match (id.as_ref().and_then(RequestId::number), &outcome) {
                    (Some(id), _) => Some(id),
                    // A server that cannot read a request cannot name it either.
                    (None, Err(_)) if stream.is_some() => stream,
                    (None, Err(error)) if error.code == code::PARSE_ERROR => {
                        self.shared.lock().calls.only(self.epoch)
                    }
                    (None, _) => None,
                };
                return match id {
                    Some(id) => self.deliver(id, outcome.map_err(Error::from_rpc), stream),
                    None => self.skip(text),
                };
            }
        }
        None
    }

    pub(super) fn deliver(&self, id: u64, reply: Reply, stream: Option<u64>) -> Option<Reply> {
        if stream == Some(id) {
            return Some(reply);
        }
        self.shared.lock().calls.answer(self.epoch, id, reply);
        None
    }

    /// Text that is no message, though a reply may follow a banner that lacked its line end.
    fn receive_stray(&self, text: Bytes, stream: Option<u64>) -> Option<Reply> {
        if let Some(start) = memchr::memmem::find(&text, b"{\"").filter(|start| *start > 0)
            && let Ok(Frame::Single(Message::Response(Response { id: Some(id), outcome }))) =
                Frame::parse(text.slice(start..), self.shared.config.max_depth)
            && let Some(id) = id.number()
            && memchr::memmem::find(&text[start..], b"\"jsonrpc\"").is_some()
        {
            self.skip(&text[..start]);
            return self.deliver(id, outcome.map_err(Error::from_rpc), stream);
        }
        self.skip(&text)
    }

    pub(super) fn skip(&self, text: &[u8]) -> Option<Reply> {
        let text = text[..text.len().min(16 << 10)].trim_ascii();
        if !text.is_empty() {
            self.shared.note(&String::from_utf8_lossy(text));
        }
        None
    }

    fn receive_notification(self: &Arc<Self>, notification: Notification, stream: Option<u64>) {
        let Notification { method, mut params } = notification;
        let observer = self.shared.options.observer.as_ref();
        let announce = |kind| self.shared.announced(self.epoch, kind);
        match method.strip_prefix("notifications/").unwrap_or_default() {
            "progress" => {
                let id = params.get(meta::PROGRESS_TOKEN).and_then(number);
                let listener = id.and_then(|id| {
                    let mut core = self.shared.lock();
                    let call = core.calls.get(self.epoch, id)?;
                    call.listener.as_ref().filter(|_| call.wants_progress && call.reply.is_some()).cloned()
                });
                if let Some(listener) = listener {
                    listener.progress(params);
                }
            }
            "message" => self.receive_log(params, stream),
            "tools/list_changed" => announce(ListKind::Tools),
            "prompts/list_changed" => announce(ListKind::Prompts),
            "resources/list_changed" => announce(ListKind::Resources),
            "resources/updated" => {
                meta::edit(&mut params, |meta| meta.remove(meta::SUBSCRIPTION_ID));
                observer.inspect(|observer| observer.resource_updated(params));
            }
            "elicitation/complete" => match (self.listener_of(stream), observer) {
                (Some(listener), _) => listener.elicitation_complete(params),
                (None, Some(observer)) => observer.elicitation_complete(params),
                (None, None) => {}
            },
            "subscriptions/acknowledged" => {
                let id = stream.or_else(|| number(&meta::get(&params, meta::SUBSCRIPTION_ID)?));
                let mut core = self.shared.lock();
                if let Some(waiting) = id.and_then(|id| core.calls.get(self.epoch, id)?.acknowledged.take()) {
                    let _ = waiting.send(params);
                }
            }
            "cancelled" => {
                let Some(id) = params.get("requestId").and_then(RequestId::from_json) else { return };
                if !self.withdraw_question(&id, stream) {
                    self.listen_cancelled(&id);
                }
            }
            _ => {}
        }
    }

    fn receive_log(&self, params: Object, stream: Option<u64>) {
        let options = &self.shared.options;
        let listener = match stream {
            None if options.exclusive => self.shared.lock().calls.sole_listener(self.epoch),
            _ => self.listener_of(stream),
        };
        match (listener, &options.observer) {
            (Some(listener), _) => listener.log(params),
            (None, Some(observer)) if options.exclusive => observer.log(params),
            (None, _) => {
                let data = params.get("data").unwrap_or(&Json::NULL).clone();
                let level = params.str("level").unwrap_or("info".into());
                let text = data.as_str().unwrap_or(data.text().into());
                self.shared.note(&format!("{level:.20}: {text:.16384}"));
            }
        }
    }

    fn listener_of(&self, stream: Option<u64>) -> Option<Arc<dyn Listener>> {
        self.shared.lock().calls.get(self.epoch, stream?)?.listener.clone()
    }
}

fn number(id: &Json) -> Option<u64> {
    RequestId::from_json(id)?.number()
}
