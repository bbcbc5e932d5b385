//! One level of a JSON object, open for reading and editing.

use std::borrow::Cow;
use std::collections::HashSet;
use std::fmt;
use std::ops::Range;

use bytes::Bytes;

use super::{Json, Kind, Sink, scan, write_string};

/// An object's members in their order, each value still raw.
///
/// Of two members with one key the last counts, as in nearly every JSON reader; where that could mislead a
/// decision, refuse the object with [`Object::duplicate_key`].
#[derive(Clone, Default)]
pub struct Object {
    members: Vec<(Key, Json)>,
    /// The text that this was opened from, which most keys point into.
    source: Bytes,
    /// Nothing has been changed, so `source` is still this object.
    intact: bool,
}

#[derive(Clone)]
enum Key {
    /// The place of a name without escapes in the object's source, inside its quotes.
    Plain(Range<usize>),
    Quoted(Json),
    Ours(&'static str),
}

impl Object {
    pub fn new() -> Object {
        Object::default()
    }

    pub(super) fn open(source: &Json) -> Object {
        let mut members = Vec::with_capacity(6);
        for (key, value) in places(source) {
            members.push((key, source.part(value)));
        }
        Object { members, source: source.0.clone(), intact: true }
    }

    /// One member, without opening the object.
    pub(super) fn find(source: &Json, name: &str) -> Option<Json> {
        let matching = (source.kind() == Kind::Object)
            .then(|| places(source))?
            .filter(|(key, _)| key.is(name, &source.0));
        matching.last().map(|(_, value)| source.part(value))
    }

    #[inline]
    pub fn get(&self, key: &str) -> Option<&Json> {
        self.members.iter().rev().find(|(own, _)| own.is(key, &self.source)).map(|(_, value)| value)
    }

    /// Like [`Object::get`], but takes `null` for absence, as many peers mean it.
    pub fn present(&self, key: &str) -> Option<&Json> {
        self.get(key).filter(|value| !value.is_null())
    }

    pub fn str(&self, key: &str) -> Option<Cow<'_, str>> {
        self.get(key)?.as_str()
    }

    pub fn object(&self, key: &str) -> Option<Object> {
        self.get(key)?.as_object()
    }

    pub fn array(&self, key: &str) -> Option<Vec<Json>> {
        self.get(key)?.as_array()
    }

    /// Replaces the member in its place, or adds it at the end.
    pub fn set(&mut self, key: &'static str, value: impl Into<Json>) {
        self.put(key, value.into(), || Key::Ours(key));
    }

    /// [`Object::set`] for a key that is only known at run time.
    pub fn insert(&mut self, key: &str, value: impl Into<Json>) {
        self.put(key, value.into(), || Key::Quoted(key.into()));
    }

    /// Adds the members of `other` at the end, in place of any with their keys. Unlike an `insert` of each, this
    /// takes linear time.
    #[doc(hidden)]
    pub fn merge(&mut self, other: &Object) {
        let names: HashSet<_> = other.iter().map(|(name, _)| name).collect();
        self.retain(|name, _| !names.contains(name));
        self.members.extend(other.iter().map(|(name, value)| (Key::Quoted((&*name).into()), value.clone())));
        self.intact &= other.is_empty();
    }

    #[must_use]
    pub fn with(mut self, key: &'static str, value: impl Into<Json>) -> Object {
        self.set(key, value);
        self
    }

    pub fn remove(&mut self, key: &str) -> Option<Json> {
        let value = self.get(key)?.clone();
        self.members.retain(|(own, _)| !own.is(key, &self.source));
        self.intact = false;
        Some(value)
    }

    /// Removes each of these members that there is.
    pub fn remove_all(&mut self, keys: &[&str]) {
        let before = self.members.len();
        self.members.retain(|(own, _)| !keys.iter().any(|key| own.is(key, &self.source)));
        self.intact &= self.members.len() == before;
    }

    pub fn retain(&mut self, mut keep: impl FnMut(&str, &Json) -> bool) {
        let before = self.members.len();
        self.members.retain(|(key, value)| keep(&key.name(&self.source), value));
        if self.members.len() != before {
            self.intact = false;
        }
    }

    /// Offers each value to `edit`, and replaces those for which it returns a new one.
    #[doc(hidden)]
    pub fn edit_values(&mut self, mut edit: impl FnMut(&str, &Json) -> Option<Json>) {
        for (key, value) in &mut self.members {
            if let Some(edited) = edit(&key.name(&self.source), value).filter(|edited| edited != value) {
                *value = edited;
                self.intact = false;
            }
        }
    }

    pub fn iter(&self) -> impl Iterator<Item = (Cow<'_, str>, &Json)> {
        self.members.iter().map(|(key, value)| (key.name(&self.source), value))
    }

    pub fn len(&self) -> usize {
        self.members.len()
    }

    pub fn is_empty(&self) -> bool {
        self.members.is_empty()
    }

    pub(crate) fn has_null(&self) -> bool {
        self.members.iter().any(|(_, value)| value.is_null())
    }

    /// A key that occurs twice, however it is escaped.
    #[doc(hidden)]
    pub fn duplicate_key(&self) -> Option<Cow<'_, str>> {
        const WORTH_HASHING: usize = 12;
        let keys = || self.members.iter().map(|(key, _)| key);
        let repeated = if self.members.len() >= WORTH_HASHING {
            let mut seen = HashSet::new();
            keys().find(|key| !seen.insert(key.bytes(&self.source)))
        } else {
            let repeats =
                |at: usize, name: &[u8]| keys().take(at).any(|other| *other.bytes(&self.source) == *name);
            keys().enumerate().find(|(at, key)| repeats(*at, &key.bytes(&self.source))).map(|(_, key)| key)
        };
        repeated.map(|key| key.name(&self.source))
    }

    /// False for as long as the object still is the text that it was opened from.
    #[doc(hidden)]
    pub fn is_edited(&self) -> bool {
        !self.intact
    }

    /// The original text if nothing was changed, and otherwise the members joined again.
    pub fn to_json(&self) -> Json {
        if self.intact {
            return Json(self.source.clone());
        }
        let mut text = Vec::with_capacity(self.size_hint());
        self.write_to(&mut text);
        Json(text.into())
    }

    pub(crate) fn write_to(&self, sink: &mut impl Sink) {
        if self.intact {
            return sink.value(&self.source);
        }
        sink.text().push(b'{');
        for (index, (key, value)) in self.members.iter().enumerate() {
            let out = sink.text();
            if index > 0 {
                out.push(b',');
            }
            match key {
                Key::Plain(name) => out.extend_from_slice(&self.source[name.start - 1..name.end + 1]),
                Key::Quoted(quoted) => out.extend_from_slice(quoted.as_bytes()),
                Key::Ours(name) => write_string(out, name),
            }
            out.push(b':');
            sink.value(&value.0);
        }
        sink.text().push(b'}');
    }

    /// About how many bytes the object takes as text.
    #[doc(hidden)]
    pub fn size_hint(&self) -> usize {
        if self.intact {
            return self.source.len();
        }
        let size = |(key, value): &(Key, Json)| match key {
            Key::Plain(name) => name.len() + value.0.len() + 4,
            Key::Quoted(quoted) => quoted.0.len() + value.0.len() + 2,
            Key::Ours(name) => name.len() + value.0.len() + 4,
        };
        self.members.iter().map(size).sum::<usize>() + 2
    }

    fn put(&mut self, name: &str, value: Json, new_key: impl FnOnce() -> Key) {
        let mut found = false;
        for (_, own) in self.members.iter_mut().filter(|(key, _)| key.is(name, &self.source)) {
            found = true;
            if *own != value {
                *own = value.clone();
                self.intact = false;
            }
        }
        if !found {
            self.members.push((new_key(), value));
            self.intact = false;
        }
    }
}

/// Each key of a checked object, with the place of its value.
#[inline]
fn places(source: &Json) -> impl Iterator<Item = (Key, Range<usize>)> {
    scan::members(&source.0).map(|scan::Member { key, key_has_escapes, value }| {
        (
            if key_has_escapes {
                Key::Quoted(source.part(key))
            } else {
                Key::Plain(key.start + 1..key.end - 1)
            },
            value,
        )
    })
}

impl Key {
    #[inline(always)]
    fn is(&self, name: &str, source: &[u8]) -> bool {
        match self {
            Key::Plain(own) => own.len() == name.len() && source[own.clone()] == *name.as_bytes(),
            Key::Ours(own) => *own == name,
            Key::Quoted(_) => self.reads_as(name),
        }
    }

    #[cold]
    fn reads_as(&self, name: &str) -> bool {
        self.name(&[]) == name
    }

    #[inline]
    fn bytes<'a>(&'a self, source: &'a [u8]) -> Cow<'a, [u8]> {
        match self {
            Key::Plain(name) => Cow::Borrowed(&source[name.clone()]),
            _ => Cow::Owned(self.name(source).into_owned().into_bytes()),
        }
    }

    fn name<'a>(&'a self, source: &'a [u8]) -> Cow<'a, str> {
        match self {
            Key::Plain(name) => Cow::Borrowed(std::str::from_utf8(&source[name.clone()]).unwrap_or_default()),
            Key::Ours(name) => Cow::Borrowed(name),
            Key::Quoted(quoted) => quoted.as_str().unwrap_or_else(|| Cow::Borrowed(quoted.text())),
        }
    }
}

impl From<Object> for Json {
    fn from(object: Object) -> Json {
        object.to_json()
    }
}

impl PartialEq for Object {
    fn eq(&self, other: &Object) -> bool {
        self.to_json() == other.to_json()
    }
}

impl Eq for Object {}

impl fmt::Display for Object {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.to_json().text())
    }
}

impl fmt::Debug for Object {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self, f)
    }
}
