//! Checks arguments against a tool's JSON Schema, at a bounded cost.
//!
//! The check only spares a model a wasted call; the server still has the last word. So where the schema is broken,
//! refers to another document or would take long, the arguments pass.

use jsonschema::PatternOptions;
use serde_json::Value;
use toolyard_wire::Json;

const LARGEST_SCHEMA: usize = 256 << 10;
const LARGEST_ARGUMENTS: usize = 1 << 20;
const MOST_PATTERNS: usize = 128;
const LARGEST_PATTERN: usize = 256 << 10;
const MOST_STEPS: usize = 200_000;
const DEEPEST: usize = 64;
const MOST_FAULTS: usize = 5;

pub(super) async fn arguments(schema: Json, arguments: Json) -> Result<(), String> {
    let faults = tokio::task::spawn_blocking(move || faults(&schema, &arguments)).await;
    match faults.ok().flatten().filter(|faults| !faults.is_empty()) {
        Some(faults) => Err(format!(
            "Invalid arguments: {}. Read the tool's inputSchema with get_tool_schema",
            faults.join("; ")
        )),
        None => Ok(()),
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
    let (schema, arguments): (Value, Value) = (schema.decode().ok()?, arguments.decode().ok()?);
    Estimate { root: &schema, steps_left: MOST_STEPS }.visit(&schema, &arguments, 0)?;
    let in_linear_time = PatternOptions::regex().size_limit(LARGEST_PATTERN);
    let options = jsonschema::options().offline().should_validate_formats(false);
    let validator = options.with_pattern_options(in_linear_time).build(&schema).ok()?;
    let faults = validator.iter_errors(&arguments).take(MOST_FAULTS).map(|fault| {
        let place = format!("arguments{:.200}", fault.instance_path().as_str());
        format!("{place}: {:.300}", fault.masked().to_string())
    });
    Some(faults.collect())
}

/// Walks every pair of subschema and value that a validator might, and gives up when they are too many. References
/// let a short schema have exponentially many.
struct Estimate<'a> {
    root: &'a Value,
    steps_left: usize,
}

impl Estimate<'_> {
    fn spend(&mut self, steps: usize) -> Option<()> {
        self.steps_left = self.steps_left.checked_sub(steps)?;
        Some(())
    }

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
            "$ref" => self.visit(self.root.pointer(inner.as_str()?.strip_prefix('#')?)?, value, depth),
            // These change where a reference leads.
            "$dynamicRef" | "$recursiveRef" => None,
            "$id" | "id" if depth > 1 => None,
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
        let doubling: Value = (0..30)
            .map(|level| {
                let next = json!({"$ref": format!("#/$defs/{}", level + 1)});
                (level.to_string(), if level < 29 { json!({"allOf": [next, next]}) } else { json!({}) })
            })
            .collect();
        let unused = json!({"$defs": doubling, "properties": {"absent": {"$ref": "#/$defs/0"}}});
        assert_eq!(check(unused, json!({"a": 1})), Some(vec![]));
        for schema in [
            json!({"$defs": doubling, "$ref": "#/$defs/0"}),
            json!({"$ref": "#"}),
            json!({"$ref": "other.json"}),
            json!({"properties": {"absent": {"$ref": "other.json"}}}),
            json!({"properties": {"a": {"pattern": "^(?=a)(a+)+$"}}}),
            json!({"type": "nonsense"}),
        ] {
            assert_eq!(check(schema.clone(), json!({"a": "b"})), None, "{schema}");
        }
    }
}
