//! The tree that every format is parsed to. Clones share their children, so a YAML alias costs nothing.

use std::collections::HashMap;
use std::sync::Arc;

use super::{MAX_DEPTH, too_deep};
use crate::Diagnostic;

const MAX_BODY_VALUES: usize = 50_000;

#[derive(Clone)]
pub(crate) struct Node {
    pub(crate) line: u32,
    pub(crate) value: Value,
}

/// Scalars keep their spelling, so that `1.10` and `007` reach a server as they were written.
#[derive(Clone, PartialEq)]
pub(crate) enum Value {
    Null,
    /// Written without quotes: a number, a boolean or a YAML word.
    Bare(Arc<str>),
    Quoted(Arc<str>),
    List(Arc<[Node]>),
    Map(Arc<[Entry]>),
    /// Carries a YAML tag of some other program's, whose meaning we cannot know.
    Tagged,
}

#[derive(Clone)]
pub(crate) struct Entry {
    pub(crate) key: Arc<str>,
    pub(crate) line: u32,
    pub(crate) node: Node,
    /// The line on which the same key has another value.
    pub(crate) also_on: Option<u32>,
}

impl Node {
    pub(super) fn map(line: u32, written: Vec<Entry>) -> Node {
        let mut places = HashMap::with_capacity(written.len());
        let mut entries: Vec<Entry> = Vec::with_capacity(written.len());
        for entry in written {
            let place = *places.entry(entry.key.clone()).or_insert(entries.len());
            match entries.get_mut(place) {
                None => entries.push(entry),
                Some(earlier) if *earlier == entry => {}
                Some(earlier) => *earlier = Entry { also_on: Some(earlier.line), ..entry },
            }
        }
        Node { line, value: Value::Map(entries.into()) }
    }

    pub(crate) fn from_json(json: &serde_json::Value) -> Result<Node, Diagnostic> {
        fn convert(json: &serde_json::Value, depth: usize, seen: &mut usize) -> Result<Node, Diagnostic> {
            use serde_json::Value as Json;
            if depth > MAX_DEPTH {
                return Err(Diagnostic { line: None, ..too_deep(0) });
            }
            *seen += 1;
            if *seen > MAX_BODY_VALUES {
                return Err(Diagnostic::error(
                    format!("the body holds more than {MAX_BODY_VALUES} values"),
                    "send fewer",
                ));
            }
            let value = match json {
                Json::Null => Value::Null,
                Json::Bool(_) | Json::Number(_) => Value::Bare(json.to_string().into()),
                Json::String(text) => Value::Quoted(text.as_str().into()),
                Json::Array(items) => Value::List(
                    items.iter().map(|item| convert(item, depth + 1, seen)).collect::<Result<_, _>>()?,
                ),
                Json::Object(members) => Value::Map(
                    members
                        .iter()
                        .map(|(key, member)| Ok(Entry::new(key, 0, convert(member, depth + 1, seen)?)))
                        .collect::<Result<_, Diagnostic>>()?,
                ),
            };
            Ok(Node { line: 0, value })
        }
        convert(json, 0, &mut 0)
    }

    pub(crate) fn scalar(&self) -> Option<&str> {
        match &self.value {
            Value::Bare(text) | Value::Quoted(text) => Some(text),
            _ => None,
        }
    }

    /// Empty unless this is a map.
    pub(crate) fn entries(&self) -> &[Entry] {
        match &self.value {
            Value::Map(entries) => entries,
            _ => &[],
        }
    }

    /// Empty unless this is a list.
    pub(crate) fn items(&self) -> &[Node] {
        match &self.value {
            Value::List(items) => items,
            _ => &[],
        }
    }

    pub(crate) fn get(&self, key: &str) -> Option<&Node> {
        self.entries().iter().find(|entry| &*entry.key == key).map(|entry| &entry.node)
    }

    pub(crate) fn kind(&self) -> &'static str {
        match self.value {
            Value::Null => "nothing",
            Value::Bare(_) | Value::Quoted(_) => "a single value",
            Value::List(_) => "a list",
            Value::Map(_) => "a map",
            Value::Tagged => "a value with a YAML tag (`!`)",
        }
    }
}

impl Entry {
    pub(super) fn new(key: &str, line: u32, node: Node) -> Entry {
        Entry { key: key.into(), line, node, also_on: None }
    }
}

/// Lines do not count.
impl PartialEq for Node {
    fn eq(&self, other: &Node) -> bool {
        self.value == other.value
    }
}

impl PartialEq for Entry {
    fn eq(&self, other: &Entry) -> bool {
        self.key == other.key && self.node == other.node
    }
}
