//! Turns what one peer sent into what a peer of another revision can read.
//!
//! Each function changes as little as it can. What the strictest SDK of the reader's revision already accepts
//! keeps its bytes.

mod listed;
mod members;
mod question;
mod references;
mod result;
#[cfg(test)]
mod tests;

pub use listed::{Unfit, listed_item, tool};
pub use question::{answer, question};
pub use result::{error, result};

use crate::{Json, Object};

/// Many encoders write an absent member as `null`, which strict readers refuse.
fn drop_nulls(object: &mut Object, optional: &[&str]) {
    if object.has_null() {
        object.retain(|key, value| !value.is_null() || !optional.contains(&key));
    }
}

/// Edits each object in the array `holder[key]`. The array keeps its bytes unless one of them changes.
pub fn edit_each(holder: &mut Object, key: &'static str, mut edit: impl FnMut(&mut Object)) {
    edit_items(holder, key, |item| {
        let mut object = item.as_object()?;
        edit(&mut object);
        Some(object)
    });
}

/// Replaces each item of `holder[key]` for which `edit` gives an edited object, and returns the items as they then are.
fn edit_items(
    holder: &mut Object,
    key: &'static str,
    mut edit: impl FnMut(&Json) -> Option<Object>,
) -> Vec<Json> {
    let mut items = holder.array(key).unwrap_or_default();
    let mut changed = false;
    for item in &mut items {
        if let Some(object) = edit(item).filter(Object::is_edited) {
            (*item, changed) = (object.into(), true);
        }
    }
    if changed {
        holder.set(key, Json::array_of(&items));
    }
    items
}

/// Edits `holder[key]` if that is an object.
pub fn edit_member(holder: &mut Object, key: &'static str, edit: impl FnOnce(&mut Object)) {
    if let Some(mut member) = holder.object(key) {
        edit(&mut member);
        if member.is_edited() {
            holder.set(key, member);
        }
    }
}

/// A tool's result of one text.
pub fn text_result(text: &str) -> Object {
    Object::new().with("content", Json::array_of([&text_block(text).into()])).with("isError", false)
}

/// A tool's failure, for the model to read.
pub fn error_result(why: impl std::fmt::Display) -> Object {
    text_result(&format!("Error: {why}")).with("isError", true)
}

/// A content block of plain text.
pub fn text_block(text: &str) -> Object {
    Object::new().with("type", "text").with("text", text)
}
