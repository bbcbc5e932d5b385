//! Carries out a call of a utility tool that has been admitted, and words the outcome as a tool's result.

use std::sync::Arc;

use toolyard_upstream::ListKind;
use toolyard_wire::{Era, Json, Object, adapt};

use super::{Call, CallKind, Failure, asks_for_input, send};
use crate::Access;
use crate::catalog::{Target, Utility};
use crate::server::{Lane, Patience};

/// Refuses a call that does not say what to fetch.
pub(super) fn check(utility: Utility, call: &Call) -> Result<(), Failure> {
    let arguments = call.params.object("arguments").unwrap_or_default();
    match utility.subject().filter(|subject| arguments.str(subject).is_none_or(|text| text.is_empty())) {
        Some(subject) => {
            Err(Failure::Misfit(format!("{} needs the string argument `{subject}`", utility.name())))
        }
        None => Ok(()),
    }
}

pub(super) async fn send(
    utility: Utility,
    access: &Arc<Access>,
    mut call: Call,
    target: &Target,
    lane: &Arc<Lane>,
    era: Era,
) -> Result<Object, Failure> {
    let (kind, members): (_, &[&str]) = match utility {
        Utility::ListResources => return list(access, target, ListKind::Resources).await,
        Utility::ListPrompts => return list(access, target, ListKind::Prompts).await,
        Utility::ReadResource => (CallKind::Resource, &["uri"]),
        Utility::GetPrompt => (CallKind::Prompt, &["name", "arguments"]),
    };
    let arguments = call.params.object("arguments").unwrap_or_default();
    call.params.retain(|key, _| !matches!(key, "name" | "arguments"));
    only(arguments, members).iter().for_each(|(key, value)| call.params.insert(&key, value.clone()));
    call.kind = kind;
    match send::send(access, call, target, lane, era, Vec::new()).await {
        Ok(result) if asks_for_input(&result, era) => Ok(result),
        Ok(result) if kind == CallKind::Resource => Ok(contents(&result)),
        Ok(result) => Ok(messages(result)),
        // Mostly a wrong name, which the model can correct.
        Err(Failure::Rpc(error)) => Ok(adapt::error_result(&error.message)),
        Err(failure) => Err(failure),
    }
}

async fn list(access: &Arc<Access>, target: &Target, kind: ListKind) -> Result<Object, Failure> {
    let catalogue = target.server.current(access, kind, Patience::Full).await.map_err(Failure::Server)?;
    let items = catalogue.offers.iter().map(|offer| {
        let item = offer.own(Era::Legacy).as_object().unwrap_or_default();
        let mut item = only(item, &["uri", "name", "description", "mimeType", "arguments"]);
        adapt::edit_each(&mut item, "arguments", |argument| {
            argument.set("required", argument.get("required") == Some(&Json::TRUE));
        });
        item.into()
    });
    Ok(as_text(Object::new().with(kind.member(), Json::array_of(&items.collect::<Vec<Json>>()))))
}

/// The texts joined, and each blob after them as an embedded resource.
fn contents(result: &Object) -> Object {
    let parts = result.array("contents").unwrap_or_default();
    let text = |part: &Json| Some(part.member("text")?.as_str()?.into_owned());
    let joined = Object::new().with("result", parts.iter().filter_map(text).collect::<Vec<_>>().join("\n"));
    let blobs = parts.iter().filter(|part| part.member("blob").is_some_and(|blob| !blob.is_null()));
    let blobs = blobs.map(|part| Object::new().with("type", "resource").with("resource", part.clone()));
    let blocks = [adapt::text_block(joined.to_json().text())].into_iter().chain(blobs);
    Object::new().with("content", Json::array_of(&blocks.map(Json::from).collect::<Vec<_>>()))
}

fn messages(result: Object) -> Object {
    let mut prompt = only(result, &["messages", "description"]);
    adapt::edit_each(&mut prompt, "messages", |message| {
        if let Some(text) = message.get("content").and_then(|content| content.member("text")) {
            message.set("content", text);
        }
    });
    as_text(prompt)
}

fn only(mut object: Object, members: &[&str]) -> Object {
    object.retain(|key, value| members.contains(&key) && !value.is_null());
    object
}

fn as_text(value: Object) -> Object {
    adapt::text_result(value.to_json().text())
}
