//! One level of a JSON object, open for reading and editing.

use std::borrow::Cow;
use std::collections::HashSet;
use std::fmt;

use super::{Json, write_string};

/// An object's members in their order, each value still raw.
///
/// Of two members with one key the last counts, as in nearly every JSON reader; where that could mislead a
/// decision, refuse the object with [`Object::duplicate_key`].
#[derive(Clone, Default)]
pub struct Object {
    members: Vec<(Key, Json)>,
    /// The text that this came from, for as long as nothing has been changed.
    source: Option<Json>,
}

#[derive(Clone)]
enum Key {
    Read(Json),
    Ours(&'static str),
}

impl Object {
    pub fn new() -> Object {
        Object::default()
    }

    pub(super) fn open(source: &Json) -> Object {
        let mut children = source.children();
        let mut members = Vec::with_capacity(4);
        while let (Some(key), Some(value)) = (children.next(), children.next()) {
            members.push((Key::Read(key), value));
        }
        Object { members, source: Some(source.clone()) }
    }

    pub fn get(&self, key: &str) -> Option<&Json> {
        self.members.iter().rev().find(|(own, _)| own.is(key)).map(|(_, value)| value)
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
        self.put(key, value.into(), || Key::Read(key.into()));
    }

    #[must_use]
    pub fn with(mut self, key: &'static str, value: impl Into<Json>) -> Object {
        self.set(key, value);
        self
    }

    pub fn remove(&mut self, key: &str) -> Option<Json> {
        let value = self.get(key)?.clone();
        self.members.retain(|(own, _)| !own.is(key));
        self.source = None;
        Some(value)
    }

    pub fn retain(&mut self, mut keep: impl FnMut(&str, &Json) -> bool) {
        let before = self.members.len();
        self.members.retain(|(key, value)| keep(&key.name(), value));
        if self.members.len() != before {
            self.source = None;
        }
    }

    /// Offers each value to `edit`, and replaces those for which it returns a new one.
    pub fn edit_values(&mut self, mut edit: impl FnMut(&str, &Json) -> Option<Json>) {
        for (key, value) in &mut self.members {
            if let Some(edited) = edit(&key.name(), value).filter(|edited| edited != value) {
                *value = edited;
                self.source = None;
            }
        }
    }

    pub fn iter(&self) -> impl Iterator<Item = (Cow<'_, str>, &Json)> {
        self.members.iter().map(|(key, value)| (key.name(), value))
    }

    pub fn len(&self) -> usize {
        self.members.len()
    }

    pub fn is_empty(&self) -> bool {
        self.members.is_empty()
    }

    /// A key that occurs twice, however it is escaped.
    pub fn duplicate_key(&self) -> Option<Cow<'_, str>> {
        const WORTH_HASHING: usize = 12;
        let mut names = self.members.iter().map(|(key, _)| key.name());
        if self.members.len() >= WORTH_HASHING {
            let mut seen = HashSet::new();
            return names.find(|name| !seen.insert(name.clone()));
        }
        let repeats = |at: usize, name: &str| self.members[..at].iter().any(|(key, _)| key.is(name));
        names.enumerate().find(|(at, name)| repeats(*at, name)).map(|(_, name)| name)
    }

    /// False for as long as the object still is the text that it was opened from.
    pub fn is_edited(&self) -> bool {
        self.source.is_none()
    }

    /// The original text if nothing was changed, and otherwise the members joined again.
    pub fn to_json(&self) -> Json {
        self.source.clone().unwrap_or_else(|| {
            let mut text = Vec::with_capacity(self.size_hint());
            self.write_to(&mut text);
            Json(text.into())
        })
    }

    pub(crate) fn write_to(&self, out: &mut Vec<u8>) {
        if let Some(source) = &self.source {
            return out.extend_from_slice(source.as_bytes());
        }
        out.push(b'{');
        for (index, (key, value)) in self.members.iter().enumerate() {
            if index > 0 {
                out.push(b',');
            }
            match key {
                Key::Read(quoted) => out.extend_from_slice(quoted.as_bytes()),
                Key::Ours(name) => write_string(out, name),
            }
            out.push(b':');
            out.extend_from_slice(value.as_bytes());
        }
        out.push(b'}');
    }

    /// About how many bytes the object takes as text.
    pub fn size_hint(&self) -> usize {
        let size = |(key, value): &(Key, Json)| match key {
            Key::Read(quoted) => quoted.0.len() + value.0.len() + 2,
            Key::Ours(name) => name.len() + value.0.len() + 4,
        };
        self.members.iter().map(size).sum::<usize>() + 2
    }

    fn put(&mut self, name: &str, value: Json, new_key: impl FnOnce() -> Key) {
        let mut found = false;
        for (_, own) in self.members.iter_mut().filter(|(key, _)| key.is(name)) {
            found = true;
            if *own != value {
                *own = value.clone();
                self.source = None;
            }
        }
        if !found {
            self.members.push((new_key(), value));
            self.source = None;
        }
    }
}

impl Key {
    fn is(&self, name: &str) -> bool {
        match self {
            Key::Ours(own) => *own == name,
            Key::Read(quoted) => {
                let inner = &quoted.0[1..quoted.0.len() - 1];
                // An escape only ever makes a key's text longer than its name.
                inner.len() >= name.len()
                    && if inner.contains(&b'\\') { self.name() == name } else { inner == name.as_bytes() }
            }
        }
    }

    fn name(&self) -> Cow<'_, str> {
        match self {
            Key::Ours(name) => Cow::Borrowed(name),
            Key::Read(quoted) => quoted.as_str().unwrap_or_else(|| Cow::Borrowed(quoted.text())),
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

impl fmt::Debug for Object {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.to_json().fmt(f)
    }
}
