//! The methods that go to a server, from their wire form to a [`Call`] and back.

use std::sync::Arc;
use std::time::Duration;

use toolyard_wire::{Era, Json, Kind, Object, RpcError, adapt, code as rpc};

use super::exchange::Outcome;
use super::rounds::{self, Binding, Next};
use super::{Relay, code, complete, connect, no_longer_valid, with_cache_hints};
use crate::call::{Call, CallError, CallKind, Failure, call};
use crate::{Access, Trouble};

/// Reads the `params` of one of the four methods that name a thing on a server.
pub(super) fn read(method: &str, params: Object) -> Result<Call, RpcError> {
    let text = |holder: &Object, key: &str| {
        let text = holder.str(key).map(String::from);
        text.ok_or_else(|| RpcError::invalid_params(format!("{method} needs the string `{key}`")))
    };
    let (kind, name) = match method {
        "tools/call" => (CallKind::Tool, text(&params, "name")?),
        "prompts/get" => (CallKind::Prompt, text(&params, "name")?),
        "resources/read" => (CallKind::Resource, text(&params, "uri")?),
        _ => {
            let reference = params.object("ref").unwrap_or_default();
            match (reference.duplicate_key(), reference.str("type").as_deref()) {
                (None, Some("ref/prompt")) => (CallKind::PromptCompletion, text(&reference, "name")?),
                (None, Some("ref/resource")) => (CallKind::TemplateCompletion, text(&reference, "uri")?),
                _ => {
                    return Err(RpcError::invalid_params(
                        "`ref` needs the `type` ref/prompt or ref/resource",
                    ));
                }
            }
        }
    };
    if let Some(meta) = params.present("_meta").filter(|meta| meta.kind() != Kind::Object) {
        return Err(RpcError::invalid_params(format!("`_meta` must be an object, not {}", meta.kind())));
    }
    if kind.is_completion() {
        let argument = params.object("argument").unwrap_or_default();
        if argument.str("name").is_none() || argument.str("value").is_none() {
            return Err(RpcError::invalid_params("`argument` needs the strings `name` and `value`"));
        }
    }
    Ok(Call::new(kind, name, params))
}

pub(super) async fn perform(access: Arc<Access>, request: Call) -> Outcome {
    let (binding, relay) = (Binding::of(&request), request.relay.clone());
    let mut reply = match call(&access, request).await {
        Ok(reply) => reply,
        Err(error) => return failure(&access, &binding, relay.as_deref(), error),
    };
    if reply.needs_input() {
        return rounds::wrap_upstream_round(&access, &binding, relay.as_deref(), reply);
    }
    if access.client.era() == Era::Modern && binding.kind == CallKind::Resource {
        let lifetime = reply.result.get("ttlMs").and_then(Json::as_i64).filter(|_| reply.era == Era::Modern);
        let lifetime = Duration::from_millis(lifetime.unwrap_or(0).max(0).unsigned_abs());
        reply.result = with_cache_hints(reply.result, lifetime);
    }
    Ok(complete(&access, reply.result))
}

fn failure(access: &Access, binding: &Binding, relay: Option<&Relay>, error: CallError) -> Outcome {
    let kind = binding.kind;
    match error.failure() {
        Failure::VisitFirst(error) => rounds::ask_for_visits(access, binding, relay, error, Next::Repeat),
        Failure::Server(Trouble::Account(ask)) if let Some(server) = error.server() => {
            connect::ask(access, binding, relay, server, ask)
        }
        // The gateway offers completion for all its servers, so one that has none simply suggests nothing.
        Failure::Rpc(error) if error.code == rpc::METHOD_NOT_FOUND && kind.is_completion() => {
            let nothing = Object::new().with("values", Json::EMPTY_ARRAY);
            Ok(complete(access, Object::new().with("completion", nothing)))
        }
        // A model can act on these, so it must get to read them.
        Failure::Unknown | Failure::Hidden(_) if error.is_in_search() => Ok(complete(
            access,
            adapt::error_result("Unknown tool. Search again, and use what the search returns"),
        )),
        Failure::Ambiguous(_) if error.is_in_search() => Ok(complete(access, adapt::error_result(error))),
        Failure::Argument(_)
        | Failure::Misfit(_)
        | Failure::Limit(_)
        | Failure::Unapproved(_)
        | Failure::Unrecorded(_)
        | Failure::Outdated
        | Failure::Server(_)
            if kind == CallKind::Tool =>
        {
            Ok(complete(access, adapt::error_result(error)))
        }
        _ => Err(protocol_error(access, kind, &binding.name, &error)),
    }
}

/// What is hidden from a caller and what does not exist get one and the same error.
pub(super) fn protocol_error(access: &Access, kind: CallKind, name: &str, error: &CallError) -> RpcError {
    let shown = &name[..name.floor_char_boundary(300)];
    match error.failure() {
        Failure::Unknown | Failure::Hidden(_) if kind == CallKind::Resource => {
            let code = if access.client.era() == Era::Legacy {
                rpc::RESOURCE_NOT_FOUND
            } else {
                rpc::INVALID_PARAMS
            };
            RpcError::new(code, format!("Resource not found: {shown}"))
                .with_data(Object::new().with("uri", name))
        }
        Failure::Unknown | Failure::Hidden(_) => {
            RpcError::invalid_params(format!("Unknown {}: {shown}", kind.noun()))
        }
        Failure::Caller(denial) => no_longer_valid(denial.clone()),
        Failure::Invalid(error) | Failure::Rpc(error) | Failure::VisitFirst(error) => error.clone(),
        Failure::Ambiguous(_) | Failure::Argument(_) | Failure::Misfit(_) => {
            RpcError::invalid_params(error.to_string())
        }
        Failure::Unapproved(_) => RpcError::new(code::DENIED, error.to_string()),
        Failure::Limit(_) => RpcError::new(code::LIMIT, error.to_string()),
        Failure::Unrecorded(_) | Failure::Outdated | Failure::Server(_) => {
            RpcError::new(code::UNAVAILABLE, error.to_string())
        }
    }
}
