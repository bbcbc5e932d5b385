//! A server's questions to a client: sampling, elicitation and roots.

use super::result::content_block;
use super::{drop_nulls, edit_each, edit_member};
use crate::{Era, Object, Revision, meta};

/// Fits a question's `params` to the client, or says what in it the client could not read.
/// `mint_id` makes the `elicitationId` that legacy clients need and modern servers do not send.
pub fn question(
    method: &str,
    params: &mut Object,
    to: Revision,
    mint_id: impl FnOnce() -> String,
) -> Result<(), &'static str> {
    params.remove("task");
    if meta::get(params, meta::PROGRESS_TOKEN).is_some() {
        // A client's progress on its answer is not relayed.
        meta::edit(params, |meta| meta.remove(meta::PROGRESS_TOKEN));
    }
    match method {
        "elicitation/create" if params.str("mode").as_deref() == Some("url") => match to.era() {
            Era::Modern => drop(params.remove("elicitationId")),
            Era::Legacy if params.present("elicitationId").is_none() => {
                params.set("elicitationId", mint_id())
            }
            Era::Legacy => {}
        },
        "elicitation/create" if to < Revision::V2025_11_25 && has_multi_select(params) => {
            return Err("a form with a multiple choice");
        }
        "sampling/createMessage" => edit_each(params, "messages", |message| {
            edit_member(message, "content", |block| content_block(block, to));
        }),
        _ => {}
    }
    Ok(())
}

/// Fits a client's answer to a strict server.
pub fn answer(mut answer: Object) -> Object {
    drop_nulls(&mut answer, &["stopReason", "content", "_meta"]);
    if answer.get("role").is_some() {
        edit_member(&mut answer, "content", |block| content_block(block, Revision::NEWEST));
    }
    edit_each(&mut answer, "roots", |root| drop_nulls(root, &["name", "_meta"]));
    answer
}

fn has_multi_select(params: &Object) -> bool {
    let fields = params.object("requestedSchema").and_then(|schema| schema.object("properties"));
    let is_array = |field: Object| field.str("type").as_deref() == Some("array");
    fields.is_some_and(|fields| fields.iter().any(|(_, field)| field.as_object().is_some_and(is_array)))
}
