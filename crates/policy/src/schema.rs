//! Checks a value against a JSON Schema, offline and at a bounded cost.

use jsonschema::{PatternOptions, Validator};
use serde_json::Value;

const LARGEST_SCHEMA: usize = 256 << 10;
const MOST_PATTERNS: usize = 128;
const LARGEST_PATTERN: usize = 256 << 10;
const MOST_STEPS: usize = 200_000;
const DEEPEST: usize = 64;
const MOST_FAULTS: usize = 5;

/// A compiled schema. Its patterns run in linear time.
pub struct Schema {
    source: Value,
    validator: Validator,
}

impl Schema {
    /// Takes `format` for a mere note, as the standard does. The error says why the schema cannot be used.
    pub fn new(source: Value) -> Result<Schema, String> {
        Schema::compile(source, false)
    }

    /// How `source` breaks the rules of JSON Schema, if it does.
    pub fn fault_in(source: &Value) -> Option<String> {
        let fault = jsonschema::draft202012::meta::validate(source).err()?;
        Some(format!("{:.200}: {:.200}", fault.instance_path().as_str(), fault.to_string()))
    }

    pub(crate) fn with_formats(source: Value) -> Result<Schema, String> {
        Schema::compile(source, true)
    }

    fn compile(source: Value, checks_formats: bool) -> Result<Schema, String> {
        let text = source.to_string();
        if text.len() > LARGEST_SCHEMA || text.matches("\"pattern").count() > MOST_PATTERNS {
            return Err(format!("it is over 256 KiB, or has over {MOST_PATTERNS} patterns"));
        }
        let id_keyword = if text.contains("draft-04") { "id" } else { "$id" };
        (Estimate { root: &source, steps_left: MOST_STEPS, id_keyword }.unfold(&source, &mut Vec::new(), 0))
            .ok_or("it is too intricate, or has a reference that does not lead to a part of it")?;
        let options = jsonschema::options()
            .offline()
            .should_validate_formats(checks_formats)
            .should_ignore_unknown_formats(!checks_formats)
            .with_pattern_options(PatternOptions::regex().size_limit(LARGEST_PATTERN));
        let validator = options.build(&source).map_err(|fault| {
            let fault = fault.to_string();
            let hint = if fault.contains("regex") {
                " of modest size, without look-around or back-references"
            } else {
                ""
            };
            format!("{fault:.300}{hint}")
        })?;
        Ok(Schema { source, validator })
    }

    /// How `value`, which is called `name`, does not fit; `None` if finding out would take too long. The faults
    /// quote no value, since they go into records.
    pub fn faults(&self, value: &Value, name: &str) -> Option<Vec<String>> {
        let mut estimate = Estimate { root: &self.source, steps_left: MOST_STEPS, id_keyword: "$id" };
        estimate.visit(&self.source, value, 0)?;
        let faults = self.validator.iter_errors(value).take(MOST_FAULTS).map(|fault| {
            format!("{name:.128}{:.200}: {:.300}", fault.instance_path().as_str(), fault.masked().to_string())
        });
        Some(faults.collect())
    }
}

impl std::fmt::Debug for Schema {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "{}", self.source)
    }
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
        Schema::new(schema).ok()?.faults(&arguments, "arguments")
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
