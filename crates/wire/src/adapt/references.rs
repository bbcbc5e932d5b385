//! Whether each `$ref` of a schema leads somewhere inside it.

use std::collections::HashMap;

use crate::{DEFAULT_MAX_DEPTH, Json};

pub(super) fn resolve(schema: &Json) -> bool {
    // With names of its own for its parts, a schema cannot be judged by pointers alone.
    mentions(schema, "\"$anchor\"") || mentions(schema, "\"$id\"") || Part::new(schema).serves(schema, 0)
}

fn mentions(json: &Json, word: &str) -> bool {
    memchr::memmem::find(json.as_bytes(), word.as_bytes()).is_some()
}

/// A part of the schema. It is opened once, however many references lead through it.
struct Part {
    json: Json,
    inside: Option<HashMap<String, Part>>,
}

impl Part {
    fn new(json: &Json) -> Part {
        Part { json: json.clone(), inside: None }
    }

    /// Whether every reference in `schema` is to a part of this.
    fn serves(&mut self, schema: &Json, depth: usize) -> bool {
        if !mentions(schema, "\"$ref\"") {
            return true;
        }
        depth <= DEFAULT_MAX_DEPTH
            && match schema.as_object() {
                Some(keywords) => keywords.iter().all(|(keyword, value)| match value.as_str() {
                    Some(reference) => keyword != "$ref" || self.has(&reference),
                    None => self.serves(value, depth + 1),
                }),
                None => schema.as_array().iter().flatten().all(|item| self.serves(item, depth + 1)),
            }
    }

    fn has(&mut self, reference: &str) -> bool {
        let Some(pointer) = reference.strip_prefix('#') else { return false };
        pointer.contains('%') || pointer.split('/').skip(1).try_fold(self, Part::step).is_some()
    }

    fn step(&mut self, key: &str) -> Option<&mut Part> {
        let inside = self.inside.get_or_insert_with(|| match self.json.as_array() {
            Some(items) => {
                items.iter().enumerate().map(|(at, item)| (at.to_string(), Part::new(item))).collect()
            }
            None => {
                let members = self.json.as_object().unwrap_or_default();
                members.iter().map(|(name, value)| (name.into_owned(), Part::new(value))).collect()
            }
        });
        inside.get_mut(&key.replace("~1", "/").replace("~0", "~"))
    }
}
