//! YAML, with anchors and merge keys.

use std::collections::{HashMap, HashSet};

use granit_parser::{Event, Parser, ScalarStyle, Tag};

use super::{Entry, MAX_DEPTH, Node, Value, too_deep};
use crate::Diagnostic;

/// How much aliases may add to a document, so that a few lines cannot stand for gigabytes.
const MAX_ALIASED_BYTES: usize = 32 << 20;
/// What a node counts for, besides its text.
const NODE_BYTES: usize = 32;

/// A finished node, with the size and height that it has once its aliases are written out.
#[derive(Clone)]
struct Measured {
    node: Node,
    bytes: usize,
    height: usize,
}

/// A list or map whose end has not been seen. A map's children are its keys and values in turn.
struct Open {
    line: u32,
    anchor: usize,
    foreign: bool,
    children: Vec<Measured>,
}

pub(super) fn parse(text: &str) -> Result<Node, Diagnostic> {
    let mut open: Vec<Open> = Vec::new();
    let mut anchors: HashMap<usize, Measured> = HashMap::new();
    let mut aliased = 0;
    let mut root = Node { line: 1, value: Value::Null };
    for event in Parser::new_from_str(text) {
        let (event, span) = event.map_err(|fault| {
            Diagnostic::error(
                format!("not valid YAML at column {}: {}", fault.marker().col() + 1, fault.info()),
                "indent with spaces, and quote a value that holds `: `, `${` or starts with `@`, `*` or `%`",
            )
            .on_line(fault.marker().line() as u32)
        })?;
        let line = span.start.line() as u32;
        let (finished, anchor) = match event {
            Event::Scalar { value, style, anchor_id, tag, .. } => {
                let node = Node { line, value: scalar(&value, style, tag.as_deref()) };
                (Measured { node, bytes: NODE_BYTES + value.len(), height: 0 }, anchor_id)
            }
            Event::SequenceStart { anchor_id, tag, .. } | Event::MappingStart { anchor_id, tag, .. } => {
                if open.len() >= MAX_DEPTH {
                    return Err(too_deep(line));
                }
                let foreign = tag.is_some_and(|tag| !tag.is_yaml_core_schema());
                open.push(Open { line, anchor: anchor_id, foreign, children: Vec::new() });
                continue;
            }
            Event::SequenceEnd { .. } | Event::MappingEnd { .. } => {
                let Some(collection) = open.pop() else { continue };
                let anchor = collection.anchor;
                (collection.close(matches!(event, Event::MappingEnd { .. }))?, anchor)
            }
            Event::Alias { anchor_id, .. } => {
                let target = anchors.get(&anchor_id).ok_or_else(|| {
                    Diagnostic::error("an alias refers to the value that holds it", "remove it").on_line(line)
                })?;
                aliased += target.bytes;
                if aliased > MAX_ALIASED_BYTES {
                    let message = format!("aliases expand to more than {} MiB", MAX_ALIASED_BYTES >> 20);
                    return Err(Diagnostic::error(message, "use fewer aliases of aliases").on_line(line));
                }
                if open.len() + target.height > MAX_DEPTH {
                    return Err(too_deep(line));
                }
                (target.clone(), 0)
            }
            _ => continue,
        };
        if anchor != 0 {
            anchors.insert(anchor, finished.clone());
        }
        match open.last_mut() {
            Some(parent) => parent.children.push(finished),
            None if root.value == Value::Null => root = finished.node,
            None if finished.node.value == Value::Null => {}
            None => {
                let remedy = "remove the `---` before it, or give it to `--config` as a file of its own";
                return Err(Diagnostic::error("a second YAML document starts here", remedy)
                    .on_line(finished.node.line));
            }
        }
    }
    Ok(root)
}

fn scalar(text: &str, style: ScalarStyle, tag: Option<&Tag>) -> Value {
    match tag {
        Some(tag) if !tag.is_yaml_core_schema() => Value::Tagged,
        Some(tag) if tag.is_yaml_core_schema_tag("str") => Value::Quoted(text.into()),
        _ if !matches!(style, ScalarStyle::Plain { .. }) => Value::Quoted(text.into()),
        _ if matches!(text, "" | "~" | "null" | "Null" | "NULL") => Value::Null,
        _ => Value::Bare(text.into()),
    }
}

impl Open {
    fn close(self, is_map: bool) -> Result<Measured, Diagnostic> {
        let bytes = NODE_BYTES + self.children.iter().map(|child| child.bytes).sum::<usize>();
        let height = 1 + self.children.iter().map(|child| child.height).max().unwrap_or(0);
        let (line, children) = (self.line, self.children.into_iter().map(|child| child.node));
        let node = match (self.foreign, is_map) {
            (true, _) => Node { line, value: Value::Tagged },
            (false, true) => map(line, children)?,
            (false, false) => Node { line, value: Value::List(children.collect()) },
        };
        Ok(Measured { node, bytes, height })
    }
}

fn map(line: u32, mut children: impl Iterator<Item = Node>) -> Result<Node, Diagnostic> {
    let mut entries = Vec::new();
    let mut merged = Vec::new();
    while let (Some(key), Some(node)) = (children.next(), children.next()) {
        match &key.value {
            Value::Bare(text) if &**text == "<<" => match &node.value {
                Value::List(maps) => merged.extend(maps.iter().cloned()),
                _ => merged.push(node),
            },
            Value::Bare(text) | Value::Quoted(text) => entries.push(Entry::new(text, key.line, node)),
            Value::Null => entries.push(Entry::new("null", key.line, node)),
            _ => {
                let remedy = "quote a value that starts with `{` or `[`";
                return Err(Diagnostic::error(format!("a key is {}", key.kind()), remedy).on_line(key.line));
            }
        }
    }
    if !merged.is_empty() {
        // The map's own keys win, then those of the earlier merged map.
        let mut present: HashSet<_> = entries.iter().map(|entry| entry.key.clone()).collect();
        for source in &merged {
            let Value::Map(offered) = &source.value else {
                let message = format!("`<<` merges {}", source.kind());
                return Err(Diagnostic::error(message, "give it the alias of a map").on_line(line));
            };
            entries.extend(offered.iter().filter(|entry| present.insert(entry.key.clone())).cloned());
        }
    }
    Ok(Node::map(line, entries))
}
