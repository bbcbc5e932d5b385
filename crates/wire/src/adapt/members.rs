//! The optional members that many things share, cut down to what strict readers accept.

use super::{edit_each, edit_member};
use crate::{Json, Kind, Object};

/// `true`, also in quotes.
pub(super) fn flag(value: &Json) -> Option<bool> {
    value.as_bool().or_else(|| value.as_str()?.to_ascii_lowercase().parse().ok())
}

/// Drops the items of the array `holder[key]` that are not `usable`.
pub(super) fn keep_items(holder: &mut Object, key: &'static str, usable: impl Fn(&Json) -> bool) {
    if let Some(items) = holder.array(key).filter(|items| !items.iter().all(&usable)) {
        holder.set(key, Json::array_of(items.iter().filter(|item| usable(item))));
    }
}

pub(super) fn is_string(value: &Json) -> bool {
    value.kind() == Kind::String
}

pub(super) fn has_string(object: &Json, key: &str) -> bool {
    object.member(key).is_some_and(|value| is_string(&value))
}

fn is_among(value: &Json, words: &[&str]) -> bool {
    value.as_str().is_some_and(|word| words.contains(&&*word))
}

/// For an entry of a list, or a block of content.
pub(super) fn tidy(thing: &mut Object) {
    thing.retain(|key, value| match key {
        "title" | "description" | "mimeType" => is_string(value),
        "annotations" | "_meta" => value.kind() == Kind::Object,
        "icons" => value.kind() == Kind::Array,
        "size" => value.kind() == Kind::Number,
        _ => true,
    });
    edit_member(thing, "annotations", annotations);
    keep_items(thing, "icons", |icon| has_string(icon, "src"));
    edit_each(thing, "icons", |icon| {
        icon.edit_values(|key, value| (key == "sizes" && is_string(value)).then(|| Json::array_of([value])));
        icon.retain(|key, value| match key {
            "mimeType" => is_string(value),
            "sizes" => value.as_array().is_some_and(|sizes| sizes.iter().all(is_string)),
            "theme" => is_among(value, &["light", "dark"]),
            _ => true,
        });
    });
}

/// A hint that is no boolean is dropped rather than read, since trust may rest on it.
fn annotations(notes: &mut Object) {
    notes.retain(|key, value| match key {
        "readOnlyHint" | "destructiveHint" | "idempotentHint" | "openWorldHint" => value.kind() == Kind::Bool,
        "title" => is_string(value),
        "audience" => value
            .as_array()
            .is_some_and(|roles| roles.iter().all(|role| is_among(role, &["user", "assistant"]))),
        "priority" => value.as_f64().is_some_and(|priority| (0.0..=1.0).contains(&priority)),
        "lastModified" => value.as_str().is_some_and(|time| is_time_with_zone(&time)),
        _ => true,
    });
}

fn is_time_with_zone(text: &str) -> bool {
    let shape: String = text.chars().map(|c| if c.is_ascii_digit() { '0' } else { c }).collect();
    let Some(rest) = shape.strip_prefix("0000-00-00T00:00:00") else { return false };
    let zone = rest.strip_prefix(".0").map_or(rest, |fraction| fraction.trim_start_matches('0'));
    matches!(zone, "Z" | "+00:00" | "-00:00")
}

/// Replaces each half of a surrogate pair that stands alone, as in a text that was cut inside an emoji.
pub(super) fn whole_characters(value: &Json) -> Option<Json> {
    let text = value.as_bytes();
    let unit_at = |at: usize| {
        let digits = text.get(at..at + 6)?.strip_prefix(b"\\u")?;
        u16::from_str_radix(std::str::from_utf8(digits).ok()?, 16).ok()
    };
    let (mut mended, mut at) = (None, 0);
    while let Some(escape) = text.get(at..).and_then(|rest| memchr::memchr(b'\\', rest)) {
        at += escape;
        at += match (unit_at(at), unit_at(at + 6)) {
            (Some(0xd800..=0xdbff), Some(0xdc00..=0xdfff)) => 12,
            (Some(0xd800..=0xdfff), _) => {
                mended.get_or_insert_with(|| text.to_vec())[at + 2..at + 6].copy_from_slice(b"fffd");
                6
            }
            _ => 2,
        };
    }
    Json::parse_within(mended?.into(), usize::MAX).ok()
}
