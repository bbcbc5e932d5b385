//! From the schemas of any OpenAPI version to one self-contained JSON Schema 2020-12 for a tool.
//!
//! What a tool refers to once is written in place. The rest goes under `$defs`, so neither a cycle nor a part
//! that is used many times over makes it grow.

use std::collections::{HashMap, HashSet};

use serde_json::{Map, Value, json};
use toolyard_wire::Kind;

use super::document::Document;
use super::{items, members, plain_name, text};

/// Past this, what a tool refers to takes any value. The nearest parts are written first.
const MAX_TOOL_BYTES: usize = 64 << 10;
/// Each level is up to two of JSON's, of which a listing may have 128.
const MAX_DEPTH: usize = 32;
const MAX_INLINED_DEPTH: usize = 16;
const MAX_RELATED: usize = 128;
const DEFINITIONS: &str = "#/$defs/";
const TYPES: [&str; 7] = ["null", "boolean", "object", "array", "number", "string", "integer"];
pub(super) const COMBINATORS: [&str; 3] = ["allOf", "anyOf", "oneOf"];

/// Converts the schemas of one tool.
pub(super) struct Schemas<'a> {
    document: &'a Document,
    /// Whether binary strings are files, as in a multipart body.
    has_files: bool,
    /// In the order in which they were first referred to.
    targets: Vec<(&'a Value, String)>,
    names: HashMap<&'a str, String>,
    uses: HashMap<String, usize>,
    spent_before: usize,
}

impl<'a> Schemas<'a> {
    pub(super) fn new(document: &'a Document, has_files: bool) -> Schemas<'a> {
        let (targets, names, uses) = Default::default();
        Schemas { document, has_files, targets, names, uses, spent_before: document.spent() }
    }

    pub(super) fn convert(&mut self, schema: &'a Value) -> Value {
        self.convert_at(schema, 0)
    }

    /// Completes the converted `roots`, and returns their `$defs`.
    pub(super) fn finish<'r>(mut self, roots: impl Iterator<Item = &'r mut Value>) -> Map<String, Value> {
        let mut converted = Map::new();
        while let Some((target, name)) = self.targets.get(converted.len()).cloned() {
            let fits = self.document.spent() - self.spent_before <= MAX_TOOL_BYTES;
            if !fits {
                self.document.note("some schemas are so large that their deeper parts take any value".into());
            }
            converted.insert(name, if fits { self.convert(target) } else { json!({}) });
        }
        roots.for_each(|root| self.inline(root, &mut converted, 0));
        // Whatever is used once comes after its user, so it is taken before its own turn.
        let mut definitions = Map::new();
        for (_, name) in &self.targets {
            if let Some(mut schema) = converted.swap_remove(name) {
                self.inline(&mut schema, &mut converted, 0);
                definitions.insert(name.clone(), schema);
            }
        }
        definitions
    }

    fn inline(&self, schema: &mut Value, converted: &mut Map<String, Value>, depth: usize) {
        let Value::Object(schema) = schema else { return };
        while let Some(name) = schema.get("$ref").and_then(|to| to.as_str()?.strip_prefix(DEFINITIONS))
            && depth < MAX_INLINED_DEPTH
            && self.uses.get(name) == Some(&1)
            && let Some(Value::Object(target)) = converted.swap_remove(name)
        {
            schema.shift_remove("$ref");
            if target.keys().any(|key| schema.contains_key(key) && !is_annotation(key)) {
                let own = std::mem::take(schema);
                schema.insert("allOf".into(), json!([own, target]));
            } else {
                let own = std::mem::replace(schema, target);
                schema.extend(own);
            }
        }
        for (key, value) in schema {
            let inner: Vec<&mut Value> = match (shape(key), value) {
                (Some(Shape::Schema), value) => vec![value],
                (Some(Shape::Schemas), Value::Array(all)) => all.iter_mut().collect(),
                (Some(Shape::NamedSchemas), Value::Object(all)) => all.values_mut().collect(),
                _ => continue,
            };
            inner.into_iter().for_each(|inner| self.inline(inner, converted, depth + 1));
        }
    }

    fn convert_at(&mut self, schema: &'a Value, depth: usize) -> Value {
        let document = self.document;
        document.spend(0);
        if depth > MAX_DEPTH || document.check_budget().is_err() {
            return json!({});
        }
        if self.has_files && is_binary(schema) {
            return file_schema(document.copy(&schema["description"]));
        }
        let mut out = Map::new();
        for (key, value) in members(schema) {
            document.spend(key.len());
            let converted = match (shape(key), value) {
                (Some(Shape::Schema), Value::Bool(_)) => Some(value.clone()),
                (Some(Shape::Schema), Value::Object(_)) => Some(self.convert_at(value, depth + 1)),
                (Some(Shape::Schemas), Value::Array(all)) if !all.is_empty() => {
                    Some(all.iter().map(|each| self.convert_at(each, depth + 1)).collect())
                }
                (Some(Shape::NamedSchemas), Value::Object(all)) => {
                    document.spend(all.keys().map(|name| name.len() + 1).sum());
                    let sent = all.iter().filter(|(_, each)| !is_read_only(document, each));
                    Some(sent.map(|(name, each)| (name.clone(), self.convert_at(each, depth + 1))).collect())
                }
                (Some(Shape::Plain(fits)), _) if fits(value) => Some(document.copy(value)),
                _ if key == "$ref" => self.refer(text(value)),
                _ => None,
            };
            out.extend(converted.map(|converted| (key.clone(), converted)));
        }
        modernise(document, schema, out)
    }

    fn refer(&mut self, reference: &'a str) -> Option<Value> {
        if !self.names.contains_key(reference) {
            let target = self.document.follow_to_end(reference)?;
            let mut name = plain_name(reference.rsplit('/').next().unwrap_or_default(), 64);
            while name.is_empty() || self.uses.contains_key(&name) {
                name += &format!("_{}", self.targets.len());
            }
            self.targets.push((target, name.clone()));
            self.names.insert(reference, name);
        }
        let name = &self.names[reference];
        *self.uses.entry(name.clone()).or_default() += 1;
        Some(format!("{DEFINITIONS}{name}").into())
    }
}

impl Document {
    /// The target of a schema's reference, unless that cannot be had or is only a circle of references.
    fn follow_to_end(&self, reference: &str) -> Option<&Value> {
        let target = self.target(reference).and_then(|target| self.follow(target).map(|_| target));
        target.inspect_err(|why| self.note(format!("a schema takes any value, since {why}"))).ok()
    }
}

/// Rewrites what the older versions spell differently, and what a request has no use for.
fn modernise(document: &Document, schema: &Value, mut out: Map<String, Value>) -> Value {
    for (flag, bound) in [("exclusiveMinimum", "minimum"), ("exclusiveMaximum", "maximum")] {
        if schema[flag] == true
            && let Some(bound) = out.shift_remove(bound)
        {
            out.insert(flag.into(), bound);
        }
    }
    if let Some(example) = schema.get("example").filter(|it| is_shallow(it) && !out.contains_key("examples"))
    {
        out.insert("examples".into(), json!([document.copy(example)]));
    }
    if let Some(Value::Array(names)) = out.get_mut("required") {
        let mut seen = HashSet::new();
        names.retain(|name| {
            seen.insert(text(name).to_owned()) && !is_read_only(document, &schema["properties"][text(name)])
        });
    }
    // Documents lean on a discriminator to tell overlapping branches apart, which no validator knows of.
    if !out.contains_key("anyOf")
        && let Some(branches) = out.shift_remove("oneOf")
    {
        out.insert("anyOf".into(), branches);
    }
    if schema["nullable"] == true || schema["x-nullable"] == true {
        if let Some(Value::Array(values)) = out.get_mut("enum")
            && !values.contains(&Value::Null)
        {
            values.push(Value::Null);
        }
        let is_composed = ["$ref", "allOf", "anyOf"].iter().any(|key| out.contains_key(*key));
        match out.get_mut("type") {
            _ if is_composed => return json!({"anyOf": [out, {"type": "null"}]}),
            Some(kind) if kind.is_string() && *kind != "null" => *kind = json!([kind.take(), "null"]),
            _ => {}
        }
    }
    out.into()
}

enum Shape {
    Schema,
    Schemas,
    NamedSchemas,
    Plain(fn(&Value) -> bool),
}

/// What a keyword must hold. One that holds something else, or is not listed here, is dropped.
fn shape(keyword: &str) -> Option<Shape> {
    Some(match keyword {
        "items" | "additionalProperties" | "propertyNames" | "contains" | "not" | "if" | "then" | "else" => {
            Shape::Schema
        }
        "allOf" | "anyOf" | "oneOf" | "prefixItems" => Shape::Schemas,
        "properties" | "patternProperties" | "dependentSchemas" => Shape::NamedSchemas,
        "title" | "description" | "format" | "pattern" | "contentEncoding" | "contentMediaType" => {
            Shape::Plain(Value::is_string)
        }
        "minimum" | "maximum" | "exclusiveMinimum" | "exclusiveMaximum" => Shape::Plain(Value::is_number),
        "multipleOf" => Shape::Plain(|value| value.as_f64().is_some_and(|step| step > 0.0)),
        "minLength" | "maxLength" | "minItems" | "maxItems" | "minProperties" | "maxProperties" => {
            Shape::Plain(Value::is_u64)
        }
        "uniqueItems" | "deprecated" => Shape::Plain(Value::is_boolean),
        "default" | "const" => Shape::Plain(is_shallow),
        "enum" | "examples" => Shape::Plain(|value| !items(value).is_empty() && is_shallow(value)),
        "required" => Shape::Plain(|value| value.is_array() && items(value).iter().all(Value::is_string)),
        "type" => Shape::Plain(|value| {
            let known =
                TYPES.iter().filter(|kind| value == *kind || items(value).iter().any(|it| it == *kind));
            known.count() == items(value).len().max(1)
        }),
        _ => return None,
    })
}

fn is_shallow(value: &Value) -> bool {
    fn within(value: &Value, levels: usize) -> bool {
        let mut inner = members(value).map(|(_, member)| member).chain(items(value));
        inner.all(|inner| levels > 0 && within(inner, levels - 1))
    }
    within(value, 12)
}

fn is_annotation(keyword: &str) -> bool {
    matches!(keyword, "title" | "description" | "default" | "examples" | "deprecated")
}

fn is_read_only(document: &Document, schema: &Value) -> bool {
    schema["readOnly"] == true || document.follow(schema).is_ok_and(|target| target["readOnly"] == true)
}

pub(super) fn is_binary(schema: &Value) -> bool {
    let is_raw_media = schema["contentMediaType"].is_string()
        && schema["contentEncoding"].is_null()
        && schema["contentMediaType"] != "application/json";
    schema["type"] == "file" || schema["format"] == "binary" || is_raw_media
}

pub(super) fn file_schema(description: Value) -> Value {
    let string = |description| json!({"type": "string", "description": description});
    json!({
        "type": "object",
        "description": description.as_str().unwrap_or("A file"),
        "properties": {
            "text": string("Its contents, if they are text"),
            "base64": string("Or else its contents in Base64"),
            "filename": {"type": "string"},
            "content_type": {"type": "string"},
        },
        "additionalProperties": false,
    })
}

/// Which of lists and objects a schema takes. One that names no type takes both.
pub(super) fn containers(document: &Document, schema: &Value) -> &'static [Kind] {
    let mut types = Vec::new();
    for part in related(document, schema, &COMBINATORS) {
        types.extend(part["type"].as_str());
        types.extend(items(&part["type"]).iter().take(TYPES.len()).map(text));
        types.extend(part.get("items").map(|_| "array"));
        types.extend(part.get("properties").or(part.get("additionalProperties")).map(|_| "object"));
    }
    let is_open = types.iter().all(|kind| *kind == "null");
    match (is_open || types.contains(&"array"), is_open || types.contains(&"object")) {
        (true, true) => &[Kind::Array, Kind::Object],
        (true, false) => &[Kind::Array],
        (false, true) => &[Kind::Object],
        (false, false) => &[],
    }
}

/// `schema`, and those that it leads to through references and these keywords.
pub(super) fn related<'a>(document: &'a Document, schema: &'a Value, keywords: &[&str]) -> Vec<&'a Value> {
    let mut found = vec![schema];
    for at in 0..MAX_RELATED {
        let Some(&schema) = found.get(at) else { break };
        found.extend(schema["$ref"].as_str().and_then(|reference| document.target(reference).ok()));
        for inner in keywords.iter().filter_map(|keyword| schema.get(keyword)) {
            found.extend(Some(inner).filter(|inner| inner.is_object()));
            found.extend(items(inner).iter().take(MAX_RELATED));
        }
        found.truncate(MAX_RELATED);
    }
    document.spend(found.len());
    found
}
