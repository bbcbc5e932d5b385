//! Checks arguments against a tool's JSON Schema, at a bounded cost.
//!
//! The check only spares a model a wasted call; the server still has the last word. So where the schema is broken,
//! refers to another document or would take long, the arguments pass.

use std::sync::Arc;

use jsonschema::PatternOptions;
use serde_json::Value;
use tokio::sync::Semaphore;
use toolyard_wire::Json;

const LARGEST_SCHEMA: usize = 256 << 10;
const LARGEST_ARGUMENTS: usize = 1 << 20;
const MOST_PATTERNS: usize = 128;
const LARGEST_PATTERN: usize = 256 << 10;
const MOST_STEPS: usize = 200_000;
const DEEPEST: usize = 64;
const MOST_FAULTS: usize = 5;

/// One tenant's checks. They come before its limits, so they take turns rather than a thread each.
pub(crate) struct Checks(Arc<Semaphore>);

impl Checks {
    pub(crate) fn new() -> Checks {
        Checks(Arc::new(Semaphore::new(2)))
    }

    pub(super) async fn check(&self, schema: Json, arguments: Json) -> Result<(), String> {
        let turn = self.0.clone().acquire_owned().await;
        let checking = tokio::task::spawn_blocking(move || {
            let _turn = turn;
            faults(&schema, &arguments)
        });
        match checking.await.ok().flatten().filter(|faults| !faults.is_empty()) {
            Some(faults) => Err(format!(
                "Invalid arguments: {}. Read the tool's inputSchema with get_tool_schema",
                faults.join("; ")
            )),
            None => Ok(()),
        }
    }
}

/// `None` where there is no telling. The faults quote no value, since they go into the record.
fn faults(schema: &Json, arguments: &Json) -> Option<Vec<String>> {
    if schema.as_bytes().len() > LARGEST_SCHEMA
        || arguments.as_bytes().len() > LARGEST_ARGUMENTS
        || schema.text().matches("\"pattern").count() > MOST_PATTERNS
    {
        return None;
    }
    let id_keyword = if schema.text().contains("draft-04") { "id" } else { "$id" };
    let (schema, arguments): (Value, Value) = (schema.decode().ok()?, arguments.decode().ok()?);
    let mut estimate = Estimate { root: &schema, steps_left: MOST_STEPS, id_keyword };
    estimate.unfold(&schema, &mut Vec::new(), 0)?;
    estimate.visit(&schema, &arguments, 0)?;
    let in_linear_time = PatternOptions::regex().size_limit(LARGEST_PATTERN);
    let options = jsonschema::options().offline().should_validate_formats(false);
    let validator = options.with_pattern_options(in_linear_time).build(&schema).ok()?;
    let faults = validator.iter_errors(&arguments).take(MOST_FAULTS).map(|fault| {
        let place = format!("arguments{:.200}", fault.instance_path().as_str());
        format!("{place}: {:.300}", fault.masked().to_string())
    });
    Some(faults.collect())
}

/// Walks wherever a validator might, and gives up when that is too far or too deep. With references, a short schema
/// can take exponential time, or overflow the stack.
struct Estimate<'a> {
    root: &'a Value,
    steps_left: usize,
    id_keyword: &'static str,
}

impl<'a> Estimate<'a> {
    fn spend(&mut self, steps: usize) -> Option<()> {
        self.steps_left = self.steps_left.checked_sub(steps)?;
        Some(())
    }

    fn referent(&self, reference: &str) -> Option<&'a Value> {
        self.root.pointer(reference.strip_prefix('#').filter(|pointer| !pointer.contains('%'))?)
    }

    /// As compiling does: every part of the schema, and every reference that does not close a circle.
    fn unfold(&mut self, part: &'a Value, followed: &mut Vec<&'a str>, depth: usize) -> Option<()> {
        self.spend(1).filter(|()| depth <= DEEPEST)?;
        for item in part.as_array().into_iter().flatten() {
            self.unfold(item, followed, depth + 1)?;
        }
        for (keyword, inner) in part.as_object().into_iter().flatten() {
            match (keyword.as_str(), inner.as_str()) {
                // These change where a reference leads.
                ("$dynamicRef" | "$recursiveRef", Some(_)) => return None,
                (keyword, Some(_)) if depth > 0 && (keyword == "$id" || keyword == self.id_keyword) => {
                    return None;
                }
                ("$ref", Some(reference)) if !followed.contains(&reference) => {
                    followed.push(reference);
                    self.unfold(self.referent(reference)?, followed, depth + 1)?;
                    followed.pop();
                }
                _ => self.unfold(inner, followed, depth + 1)?,
            }
        }
        Some(())
    }

    /// As validating does: every pair of a subschema and a value that it applies to.
    fn visit(&mut self, schema: &Value, value: &Value, depth: usize) -> Option<()> {
        self.spend(1 + value.as_str().map_or(0, |text| text.len() / 64))?;
        let keywords = match schema {
            _ if depth > DEEPEST => return None,
            Value::Array(branches) => {
                return branches.iter().try_for_each(|branch| self.visit(branch, value, depth + 1));
            }
            Value::Object(keywords) => keywords,
            _ => return Some(()),
        };
        // These make a validator go over the other keywords again.
        let passes = if keywords.keys().any(|keyword| keyword.starts_with("unevaluated")) { 2 } else { 1 };
        (0..passes).flat_map(|_| keywords).try_for_each(|(keyword, inner)| {
            self.spend(1)?;
            self.keyword(keyword, inner, value, depth + 1)
        })
    }

    fn keyword(&mut self, keyword: &str, inner: &Value, value: &Value, depth: usize) -> Option<()> {
        let mut members = value.as_object().into_iter().flatten();
        let mut items = value.as_array().into_iter().flatten();
        let mut named = inner.as_object().into_iter().flatten();
        match keyword {
            "$ref" => self.visit(self.referent(inner.as_str()?)?, value, depth),
            "allOf" | "anyOf" | "oneOf" | "not" | "if" | "then" | "else" => self.visit(inner, value, depth),
            "dependentSchemas" | "dependencies" => {
                named.try_for_each(|(_, each)| self.visit(each, value, depth))
            }
            "properties" => members.try_for_each(|(name, member)| self.visit(&inner[name], member, depth)),
            "patternProperties" => {
                named.try_for_each(|(_, each)| self.keyword("additionalProperties", each, value, depth))
            }
            "additionalProperties" | "unevaluatedProperties" => {
                members.try_for_each(|(_, member)| self.visit(inner, member, depth))
            }
            "propertyNames" => {
                members.try_for_each(|(name, _)| self.visit(inner, &name.as_str().into(), depth))
            }
            "items" | "prefixItems" | "additionalItems" | "unevaluatedItems" | "contains" => {
                items.try_for_each(|item| self.visit(inner, item, depth))
            }
            "uniqueItems" => self.spend(value.to_string().len() / 64),
            "enum" | "required" => self.spend(inner.as_array().map_or(0, Vec::len) / 8),
            _ => Some(()),
        }
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    fn check(schema: Value, arguments: Value) -> Option<Vec<String>> {
        faults(&schema.into(), &arguments.into())
    }

    #[test]
    fn faults_name_their_place_and_quote_no_value() {
        let schema = json!({
            "properties": {"pin": {"$ref": "#/$defs/pin"}, "next": {"$ref": "#"}},
            "$defs": {"pin": {"type": "string", "pattern": "^[0-9]+$"}},
        });
        assert_eq!(check(schema.clone(), json!({"next": {"pin": "12"}})), Some(vec![]));
        let faults = check(schema, json!({"next": {"pin": "hunter2"}})).unwrap().concat();
        assert!(faults.starts_with("arguments/next/pin: ") && !faults.contains("hunter2"), "{faults}");
    }

    #[test]
    fn a_schema_that_cannot_be_checked_cheaply_and_offline_is_not_checked() {
        let chain = |length: usize, link: fn(Value) -> Value| -> Value {
            let next = |level: usize| json!({"$ref": format!("#/$defs/{}", level + 1)});
            let links = (0..length).map(|level| (level.to_string(), link(next(level))));
            let definitions: Value = links.chain([(length.to_string(), json!({}))]).collect();
            json!({"$defs": definitions, "properties": {"absent": {"$ref": "#/$defs/0"}}})
        };
        assert_eq!(check(chain(DEEPEST / 2 - 2, |next| json!({"not": next})), json!({})), Some(vec![]));
        let again = json!({"properties": {"a": {"$ref": "#"}}});
        let nested = (0..15).fold(json!({}), |inner, _| json!({"a": inner}));
        assert_eq!(check(json!({"anyOf": [again, again, again]}), nested), None);
        for schema in [
            chain(60, |next| (0..50).fold(next, |inner, _| json!({"not": inner}))),
            chain(19, |next| json!({"allOf": [next, next]})),
            json!({"$ref": "#"}),
            json!({"properties": {"absent": {"$ref": "other.json"}}}),
            json!({"properties": {"a": {"pattern": "^(?=a)(a+)+$"}}}),
            json!({"type": "nonsense"}),
        ] {
            assert_eq!(check(schema.clone(), json!({"a": "b"})), None, "{:.200}", schema.to_string());
        }
    }
}
