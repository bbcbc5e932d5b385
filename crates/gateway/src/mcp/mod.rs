//! The gateway as an MCP server, apart from any transport: one request in, a stream of messages out.

mod calls;
mod connect;
mod duplex;
mod exchange;
mod handshake;
mod listen;
mod lists;
mod questions;
mod relay;
mod replay;
mod rounds;
mod session;
mod sessions;
mod watcher;

use std::future::ready;
use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use futures_util::future::FutureExt;
use toolyard_policy::Denial;
use toolyard_upstream::ListKind;
use toolyard_wire::{
    Era, Json, Kind, Malformed, Message, Object, Request, Response, Revision, RpcError, meta,
};

pub use duplex::Duplex;
pub(crate) use duplex::Duplexes;
pub use exchange::Exchange;
pub use handshake::{PerRequest, initialize, unsupported_version};
pub(crate) use listen::Seats;
pub(crate) use relay::{ELICITATION_COMPLETE, Relay, Source};
pub use replay::Event;
pub(crate) use rounds::{Waiting, parker};
pub use session::Session;
pub(crate) use sessions::Sessions;
pub use sessions::{SessionError, SessionOutline, TOMBSTONE};

use self::exchange::{Role, Work};
use crate::call::{CallKind, ROUND_MEMBERS};
use crate::{Access, Door, View};

/// The gateway's own error codes, outside the range that the protocol reserves.
pub mod code {
    pub(crate) const DENIED: i64 = -31001;
    pub const LIMIT: i64 = -31002;
    pub const UNAVAILABLE: i64 = -31003;
}

/// Starts on a request other than `initialize`, in the era of the client that `access` describes.
pub fn exchange(access: Arc<Access>, Request { id, method, params }: Request) -> Exchange {
    let client = &access.client;
    let questions =
        client.session().filter(|_| client.era() == Era::Legacy).map(|session| session.questions.clone());
    let timeout = access.tenant.common.settings().limits.question_timeout;
    let relay = Relay::new(client.revision, client.capabilities, timeout, questions);
    let token = meta::get(&params, meta::PROGRESS_TOKEN)
        .filter(|token| matches!(token.kind(), Kind::String | Kind::Number));

    if method == "subscriptions/listen" && client.era() == Era::Modern {
        let work = listen::listen(access.clone(), relay.clone(), id.clone(), params).boxed();
        return Exchange::new(access, relay, Role::Listen(id), None, work);
    }
    let is_beyond_tools =
        || ["prompts/", "resources/", "completion/"].iter().any(|it| method.starts_with(it));
    let started = if access.view == View::Proxy && is_beyond_tools() {
        Err(RpcError::method_not_found(&method))
    } else if CallKind::is_method(&method) {
        calls::read(&method, params).and_then(|mut call| {
            call.progress = token.is_some();
            if client.era() == Era::Modern {
                call.mirrored_by_client = access.door == Door::Http;
                return rounds::begin(&access, call, relay.clone());
            }
            call.params.remove_all(&ROUND_MEMBERS);
            call.relay = Some(relay.clone());
            Ok((relay.clone(), calls::perform(access.clone(), call).boxed()))
        })
    } else {
        answer_here(access.clone(), &method, params).map(|work| (relay.clone(), work))
    };
    let (relay, work) = started.unwrap_or_else(|error| (relay, ready(Err(error)).boxed()));
    Exchange::new(access, relay, Role::Request(id), token, work)
}

/// Whether modern clients have this method. For the others they get a 404, whatever else is wrong.
pub fn is_modern_method(method: &str) -> bool {
    matches!(method, "server/discover" | "subscriptions/listen")
        || CallKind::is_method(method)
        || ListKind::ALL.iter().any(|kind| kind.method() == method)
}

fn answer_here(access: Arc<Access>, method: &str, params: Object) -> Result<Work, RpcError> {
    if let Some(kind) = ListKind::ALL.into_iter().find(|kind| kind.method() == method) {
        return Ok(lists::list(access, kind, params).boxed());
    }
    let session = || {
        let needed =
            || RpcError::invalid_request(format!("{method} needs a session: send `initialize` first"));
        access.client.session().cloned().ok_or_else(needed)
    };
    let uri = || {
        let missing = || RpcError::invalid_params(format!("{method} needs the string `uri`"));
        params.str("uri").map(String::from).ok_or_else(missing)
    };
    match (access.client.era(), method) {
        (Era::Modern, "server/discover") => {
            return Ok(Box::pin(async move { Ok(handshake::discover(&access).await) }));
        }
        (Era::Legacy, "resources/subscribe") => {
            let (session, uri) = (session()?, uri()?);
            return Ok(Box::pin(async move {
                let subscribed = session.watcher().subscribe(&access, &uri).await;
                subscribed
                    .map_err(|error| calls::protocol_error(&access, CallKind::Resource, &uri, &error))?;
                if session.has_ended() {
                    session.watcher().unsubscribe_all();
                }
                Ok(Object::new())
            }));
        }
        (Era::Legacy, "resources/unsubscribe") => session()?.watcher().unsubscribe(&uri()?),
        (Era::Legacy, "logging/setLevel") => {
            session()?.set_log_level(handshake::read_log_level(params.get("level").unwrap_or(&Json::NULL))?);
        }
        (Era::Legacy, "ping") => {}
        _ => return Err(RpcError::method_not_found(method)),
    }
    Ok(ready(Ok(Object::new())).boxed())
}

/// Refuses a batch that the client's revision, or the protocol, does not allow.
pub fn check_batch(revision: Revision, members: &[Result<Message, Malformed>]) -> Result<(), RpcError> {
    let opens =
        |request: &Request| request.method == "initialize" || PerRequest::of(&request.params).is_some();
    let why = if revision > Revision::V2025_03_26 {
        "batches exist only up to revision 2025-03-26; send each message by itself"
    } else if members.iter().any(|member| matches!(member, Ok(Message::Request(request)) if opens(request))) {
        "`initialize` and modern requests cannot be part of a batch"
    } else {
        return Ok(());
    };
    Err(RpcError::invalid_request(format!("Invalid request: {why}")))
}

pub fn encode_batch(responses: &[Response]) -> Bytes {
    let members: Vec<Bytes> = responses.iter().map(Response::encode).collect();
    [&b"["[..], &members.join(&b","[..]), b"]"].concat().into()
}

/// A final result, with what the client's era requires of one.
fn complete(access: &Access, result: Object) -> Object {
    match access.client.era() {
        Era::Legacy => result,
        Era::Modern => signed(result.with("resultType", "complete")),
    }
}

fn signed(mut result: Object) -> Object {
    meta::edit(&mut result, |meta| meta.set(meta::SERVER_INFO, handshake::OUR_INFO.clone()));
    result
}

/// Always private, since a grant shaped the answer.
fn with_cache_hints(result: Object, lifetime: Duration) -> Object {
    result.with("ttlMs", lifetime.as_millis() as u64).with("cacheScope", "private")
}

/// The key was good when the request came in, or the channel was opened, and is not now.
fn no_longer_valid(denial: Denial) -> RpcError {
    RpcError::new(code::DENIED, format!("{denial}. {}", denial.remedy()))
}
