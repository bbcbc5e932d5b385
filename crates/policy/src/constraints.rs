//! `mcp_tool_constraints`: what a grant demands of the arguments of calls.

use std::collections::BTreeMap;
use std::sync::Arc;

use serde::{Deserialize, Serialize, Serializer};
use serde_json::{Map, Value, json};

use crate::{Grant, Schema, ServerRules, Snapshot};

/// Anybody with a key can have these compiled, by starting a run.
const MOST_CONSTRAINTS: usize = 256;
const MOST_PATTERNS: usize = 64;

/// Keywords that let every value of another type pass, by their type.
const OF_TYPE: &[(&str, &[&str])] = &[
    ("string", &["pattern", "minLength", "maxLength", "format"]),
    ("number", &["minimum", "maximum", "exclusiveMinimum", "exclusiveMaximum", "multipleOf"]),
    ("array", &["items", "prefixItems", "contains", "minItems", "maxItems", "uniqueItems"]),
    ("object", &["properties", "patternProperties", "additionalProperties", "propertyNames", "required"]),
    ("object", &["minProperties", "maxProperties", "dependentRequired"]),
];
const OF_ANY_TYPE: &[&str] = &["type", "enum", "const", "title", "description", "$comment"];
const DESCRIBING: &[&str] = &["allOf", "anyOf", "oneOf", "then", "else"];
/// Narrowing what these hold would widen the whole.
const TESTING: &[&str] = &["not", "if"];
const FOR_PARTS: &[&str] = &["items", "prefixItems", "contains", "additionalProperties", "propertyNames"];

/// In JSON, `{server: {tool: {argument: schema}}}`, where `*` is any server or tool. It grants nothing.
#[derive(Clone, Debug, Default, PartialEq, Deserialize)]
#[serde(try_from = "Value")]
pub struct Constraints(Option<Arc<[Constraint]>>);

#[derive(Clone, Debug)]
pub struct Constraint {
    server: String,
    tool: String,
    argument: String,
    written: Value,
    schema: Arc<Schema>,
}

impl Constraints {
    pub(crate) fn is_empty(&self) -> bool {
        self.0.is_none()
    }

    /// The words that name servers.
    pub fn servers(&self) -> impl Iterator<Item = &String> {
        self.iter().map(|constraint| &constraint.server).filter(|word| *word != Constraint::ANY)
    }

    /// Each tool that is named, once, after the word for its server.
    pub(crate) fn tools(&self) -> impl Iterator<Item = [&str; 2]> {
        let by_tool = self.iter().as_slice().chunk_by(|a, b| a.place()[..2] == b.place()[..2]);
        by_tool.map(|all| &all[0]).filter(|it| !it.is_for_any_tool()).map(|it| [&*it.server, &*it.tool])
    }

    /// With each server called what `rename` says, unless that would make one constraint replace another.
    pub fn with_servers(&self, rename: impl Fn(&str) -> Option<String>) -> Constraints {
        let mut all: Vec<Constraint> = self.iter().cloned().collect();
        for at in 0..all.len() {
            let Constraint { server, tool, argument, .. } = &all[at];
            let is_free = |word: &String| {
                !all.iter().any(|it| (&it.server, &it.tool, &it.argument) == (word, tool, argument))
            };
            if let Some(word) = rename(server).filter(is_free) {
                all[at].server = word;
            }
        }
        Constraints::of(all)
    }

    fn of(mut all: Vec<Constraint>) -> Constraints {
        all.sort_by(|a, b| a.place().cmp(&b.place()));
        Constraints((!all.is_empty()).then(|| all.into()))
    }

    fn iter(&self) -> std::slice::Iter<'_, Constraint> {
        self.0.as_deref().unwrap_or_default().iter()
    }

    pub(crate) fn on<'a>(
        &'a self,
        server: &'a ServerRules,
        tool: &'a str,
    ) -> impl Iterator<Item = &'a Constraint> {
        self.iter().filter(move |it| {
            (it.server == Constraint::ANY || server.words().any(|word| word.eq_ignore_ascii_case(&it.server)))
                && (it.is_for_any_tool() || server.could_mean(&it.tool, tool))
        })
    }

    /// Whether one schema is narrower than another cannot be told, so each must be there as it is.
    pub(crate) fn include(&self, others: &Constraints, snapshot: &Snapshot) -> bool {
        let id = |word: &str| snapshot.find_server(word).map(|server| &server.id);
        let same_server = |a: &str, b: &str| {
            a == b || a == Constraint::ANY || (b != Constraint::ANY && id(a).is_some() && id(a) == id(b))
        };
        others.iter().all(|other| {
            self.iter().any(|own| {
                (&own.tool, &own.argument, &own.written) == (&other.tool, &other.argument, &other.written)
                    && same_server(&own.server, &other.server)
            })
        })
    }
}

impl Constraint {
    pub(crate) const ANY: &str = Grant::ALL_TOOLS;

    pub fn argument(&self) -> &str {
        &self.argument
    }

    pub fn schema(&self) -> &Schema {
        &self.schema
    }

    pub fn is_for_any_tool(&self) -> bool {
        self.tool == Constraint::ANY
    }

    /// The schema is `false`: no value will do, so the argument must be left out.
    pub fn forbids(&self) -> bool {
        self.written == false
    }

    fn place(&self) -> [&str; 3] {
        [&self.server, &self.tool, &self.argument]
    }
}

impl PartialEq for Constraint {
    fn eq(&self, other: &Constraint) -> bool {
        self.place() == other.place() && self.written == other.written
    }
}

impl TryFrom<Value> for Constraints {
    type Error = String;

    fn try_from(written: Value) -> Result<Constraints, String> {
        if written.to_string().matches("\"pattern").count() > MOST_PATTERNS {
            return Err(format!("`mcp_tool_constraints` may have {MOST_PATTERNS} patterns; combine some"));
        }
        let mut all = Vec::new();
        for (server, tools) in members(written)? {
            for (tool, arguments) in members(tools)? {
                for (argument, written) in members(arguments)? {
                    if all.len() == MOST_CONSTRAINTS {
                        return Err(format!("`mcp_tool_constraints` may have {MOST_CONSTRAINTS} schemas"));
                    }
                    let mut strict = written.clone();
                    let schema = tighten(&mut strict, true).and_then(|()| Schema::with_formats(strict));
                    let schema = Arc::new(schema.map_err(|why| {
                        format!("the constraint on `{argument:.64}` of `{tool:.64}` cannot be used: {why}")
                    })?);
                    all.push(Constraint {
                        server: server.clone(),
                        tool: tool.clone(),
                        argument,
                        written,
                        schema,
                    });
                }
            }
        }
        Ok(Constraints::of(all))
    }
}

impl Serialize for Constraints {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        let mut servers: BTreeMap<&str, BTreeMap<&str, BTreeMap<&str, &Value>>> = BTreeMap::new();
        for it in self.iter() {
            let [server, tool, argument] = it.place();
            servers.entry(server).or_default().entry(tool).or_default().insert(argument, &it.written);
        }
        servers.serialize(serializer)
    }
}

fn members(level: Value) -> Result<Map<String, Value>, String> {
    match level {
        Value::Object(members) => Ok(members),
        Value::Null => Ok(Map::new()),
        _ => Err("`mcp_tool_constraints` must look like {server: {tool: {argument: schema}}}".to_owned()),
    }
}

/// Closes the two ways in which a schema allows more than its author thinks: a misspelt keyword is ignored, and
/// `pattern`, `not` and their like pass any value of another type.
fn tighten(schema: &mut Value, implies_type: bool) -> Result<(), String> {
    let keywords = match schema {
        Value::Array(branches) => return branches.iter_mut().try_for_each(|it| tighten(it, implies_type)),
        Value::Object(keywords) => keywords,
        Value::Bool(_) => return Ok(()),
        _ => return Err("write a schema, such as {\"const\": \"main\"}".to_owned()),
    };
    let mut types = Vec::new();
    for (keyword, inner) in keywords.iter_mut() {
        let keyword = keyword.as_str();
        let of_type = OF_TYPE.iter().find(|(_, keywords)| keywords.contains(&keyword)).map(|(kind, _)| *kind);
        types.extend(of_type.filter(|kind| !types.contains(kind)));
        if DESCRIBING.contains(&keyword) || FOR_PARTS.contains(&keyword) || TESTING.contains(&keyword) {
            tighten(inner, implies_type && !TESTING.contains(&keyword))?;
        } else if let ("properties" | "patternProperties", Value::Object(named)) = (keyword, inner) {
            named.values_mut().try_for_each(|it| tighten(it, implies_type))?;
        } else if of_type.is_none() && !OF_ANY_TYPE.contains(&keyword) {
            return Err(format!(
                "`{keyword:.64}` is not a keyword that constraints take; check its spelling"
            ));
        }
    }
    if types.is_empty() && !keywords.contains_key("enum") && !keywords.contains_key("const") {
        keywords.get("not").into_iter().for_each(|excluded| add_types_of_values(excluded, &mut types));
    }
    if implies_type && !types.is_empty() {
        keywords.entry("type").or_insert(json!(types));
    }
    Ok(())
}

/// Of the values that `schema` lists. Whoever rules out `"main"` does not mean to let `["main"]` or `null` in.
fn add_types_of_values(schema: &Value, types: &mut Vec<&str>) {
    for value in schema["enum"].as_array().into_iter().flatten().chain(schema.get("const")) {
        let kind = match value {
            Value::Null => continue,
            Value::Bool(_) => "boolean",
            Value::Number(_) => "number",
            Value::String(_) => "string",
            Value::Array(_) => "array",
            Value::Object(_) => "object",
        };
        if !types.contains(&kind) {
            types.push(kind);
        }
    }
    for branch in ["anyOf", "oneOf"].iter().filter_map(|keyword| schema[*keyword].as_array()).flatten() {
        add_types_of_values(branch, types);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn on_x(schema: &Value) -> Result<Constraints, String> {
        Constraints::try_from(json!({"s": {"t": {"x": schema}}}))
    }

    #[test]
    fn a_value_of_another_type_does_not_slip_past() {
        for (schema, good, bad) in [
            (json!({"pattern": "^a$"}), json!("a"), json!(["b"])),
            (json!({"pattern": "^a$"}), json!("a"), json!("a\n")),
            (json!({"maximum": 5}), json!(5), json!("6")),
            (json!({"items": {"pattern": "^a$"}}), json!(["a"]), json!([["b"]])),
            (json!({"anyOf": [{"pattern": "^a$"}, {"const": 1}]}), json!(1), json!(null)),
            (json!({"not": {"pattern": "^a$"}}), json!("b"), json!(["a"])),
            (json!({"type": ["string", "null"], "format": "email"}), json!(null), json!("nobody")),
        ] {
            let constraints = on_x(&schema).unwrap();
            let fits =
                |value| constraints.iter().all(|it| it.schema().faults(value, "x").unwrap().is_empty());
            assert!(fits(&good) && !fits(&bad), "{schema}");
        }
    }

    #[test]
    fn what_would_not_be_enforced_is_refused() {
        for schema in [
            json!({"patern": "^a$"}),
            json!({"properties": {"a": {"maximun": 1}}}),
            json!({"pattern": "^(?=a)(a+)+$"}),
            json!({"pattern": "(a{1000}){1000}"}),
            json!({"$ref": "https://example.invalid/schema"}),
            json!({"format": "no-such-format"}),
            json!("main"),
            json!([{"const": 1}]),
            json!(null),
        ] {
            assert!(on_x(&schema).is_err(), "{schema}");
        }
    }

    #[test]
    fn two_names_of_one_server_keep_both_of_their_constraints() {
        let written = json!({"a": {"t": {"x": {"minimum": 1}}}, "b": {"t": {"x": {"maximum": 2}}}});
        let renamed = Constraints::try_from(written).unwrap().with_servers(|_| Some("id".into()));
        assert_eq!(
            json!(renamed),
            json!({"id": {"t": {"x": {"minimum": 1}}}, "b": {"t": {"x": {"maximum": 2}}}})
        );
    }
}
