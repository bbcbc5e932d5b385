//! The config file's JSON Schema, found by experiment: the real readers are given a tiny file for each place, and
//! what they ask of it says which keys and values belong there.

use std::collections::{BTreeSet, HashMap};
use std::path::PathBuf;

use serde_json::{Map, Value, json};
use toolyard_wire::Revision;

use crate::files::File;
use crate::read::{Notes, Reading};
use crate::source::{Dialect, HERMES_SECTIONS, LITELLM_SECTIONS, Source};
use crate::syntax::Node;
use crate::variables::Variables;
use crate::{Environment, load};

/// Stands for a name that the user chooses.
const ENTRY: &str = "entry";
const DEEPEST: usize = 12;
/// Keys that hold YAML anchors, an editor's schema or a comment.
const ASIDE: &str = "^(x-|[._$#]|//)";

/// One place in a file.
#[derive(Clone, Default)]
struct Place(Vec<Turn>);

#[derive(Clone)]
enum Turn {
    /// A key, and the other keys that its map needs before a reader gets to it.
    Key(String, Value),
    Item,
}

/// What the readers did with one value in one place.
struct Trial {
    readings: Vec<Reading>,
    is_faulty: bool,
    is_remarked: bool,
}

#[derive(Default)]
struct Surveyor {
    definitions: Map<String, Value>,
    /// A map that has the keys of an earlier one is that one again.
    by_keys: HashMap<BTreeSet<String>, String>,
}

/// The schema of a file, in draft 7, which editors know best.
pub fn schema() -> Value {
    let mut surveyor = Surveyor { definitions: scalars(), ..Surveyor::default() };
    let top = Place::default();
    let mut schema = surveyor.section(&top, &keys_at(&top), false);
    schema["properties"]["mcpServers"] = schema["properties"]["mcp_servers"].clone();
    // In another program's file, the other sections are that program's business.
    let foreign = HERMES_SECTIONS.iter().chain(LITELLM_SECTIONS).chain(&["mcpServers", "servers"]);
    let ours: Vec<_> = schema["properties"].as_object().into_iter().flat_map(Map::keys).cloned().collect();
    let mut whole = json!({
        "$schema": "http://json-schema.org/draft-07/schema#",
        "title": "toolyard's configuration",
        "type": ["object", "null"],
        "if": {"anyOf": foreign.map(|section| json!({"required": [section]})).collect::<Value>()},
        "else": {"propertyNames": {"anyOf": [{"enum": ours}, {"pattern": spellings(&ours)}, {"pattern": ASIDE}]}},
    });
    whole["properties"] = schema["properties"].take();
    whole["definitions"] = surveyor.definitions.into();
    whole
}

fn scalars() -> Map<String, Value> {
    let variable = json!({"type": "string", "pattern": r"\$\{|^os\.environ/"});
    let or_variable = |description: &str, forms: Value| {
        let forms = forms.as_array().into_iter().flatten().cloned().chain([reference("variable")]);
        json!({"description": description, "anyOf": forms.collect::<Value>()})
    };
    let (number, text) =
        (json!({"type": "number", "minimum": 0}), |form| json!({"type": "string", "pattern": form}));
    let words = json!({"enum": ["true", "false", "yes", "no", "on", "off", 0, 1]});
    let with_unit = text(r"^\s*[0-9][0-9_.]*\s*[A-Za-z]*([0-9.]+[A-Za-z]+)*\s*$");
    [
        ("variable", variable),
        ("text", json!({"type": ["string", "number", "boolean"]})),
        ("flag", or_variable("true or false", json!([{"type": "boolean"}, words]))),
        (
            "count",
            or_variable("A whole number", json!([{"type": "integer", "minimum": 0}, text("^[0-9_]+$")])),
        ),
        ("amount", or_variable("A number", json!([number, text("^[0-9_.]+$")]))),
        (
            "duration",
            or_variable("Seconds, or a number and a unit: 200ms, 5m, 2h, 30d", json!([number, with_unit])),
        ),
        ("size", or_variable("Bytes, or a number and a unit: 64KiB, 512MiB", json!([number, with_unit]))),
    ]
    .into_iter()
    .map(|(name, schema)| (name.to_owned(), schema))
    .collect()
}

fn reference(name: &str) -> Value {
    json!({"$ref": format!("#/definitions/{name}")})
}

/// A pattern for these words as readers also take them: `env_file`, `env-file` and `envFile`.
fn spellings<'a>(words: impl IntoIterator<Item = &'a String>) -> String {
    let loose = |word: &String| {
        let parts = word.split(['_', '-']).enumerate().map(|(index, part)| match part.split_at_checked(1) {
            Some((first, rest)) if index > 0 => format!("[_-]?[{first}{}]{rest}", first.to_uppercase()),
            _ => part.to_owned(),
        });
        parts.collect::<String>()
    };
    format!("^({})$", words.into_iter().map(loose).collect::<Vec<_>>().join("|"))
}

/// What a map is tried with, since some readers stop early or go by the kind of server.
fn companions() -> [Value; 3] {
    let url = "https://example.com";
    [
        json!({}),
        json!({"command": "x"}),
        json!({"url": url, "secret": "0123456789abcdef", "name": "x", "default": "x", "base_url": url, "issuer": url, "spec_path": url}),
    ]
}

fn keys_at(place: &Place) -> BTreeSet<String> {
    let trials = companions().into_iter().flat_map(|mut map| {
        map[ENTRY] = "1".into();
        place.try_out(map).readings
    });
    trials.flat_map(|reading| if let Reading::Keys(keys) = reading { keys } else { Vec::new() }).collect()
}

impl Surveyor {
    /// `None` if no reader looks at a value there.
    fn value(&mut self, place: &Place) -> Option<Value> {
        let scalar = place.try_out("1".into()).readings;
        let list = place.try_out(json!(["1"])).readings;
        let Trial { readings: map, is_remarked: is_map_refused, .. } = place.try_out(json!({ENTRY: "1"}));
        let is_free = |readings: &[Reading]| readings.contains(&Reading::Anything);
        if place.0.len() > DEEPEST || is_free(&scalar) || is_free(&map) {
            return Some(json!({}));
        }
        let mut forms = scalar_forms(place, &scalar);
        if list.contains(&Reading::Items) {
            let item = self.value(&place.then(Turn::Item)).unwrap_or_else(|| json!({}));
            forms.push(json!({"type": "array", "items": item}));
        }
        if map.contains(&Reading::Members) {
            let member =
                self.value(&place.then(Turn::Key(ENTRY.to_owned(), json!({})))).unwrap_or_else(|| json!({}));
            forms.push(json!({"type": "object", "additionalProperties": member, "patternProperties": {"^[_/#$]": {}}}));
        } else if map.iter().any(|reading| matches!(reading, Reading::Keys(_))) {
            forms.push(self.named_section(place, map.contains(&Reading::Closed)));
        } else if !forms.is_empty() && !is_map_refused {
            forms.push(json!({"type": "object"}));
        }
        (!forms.is_empty())
            .then(|| json!({"anyOf": forms.into_iter().chain([json!({"type": "null"})]).collect::<Value>()}))
    }

    fn named_section(&mut self, place: &Place, is_closed: bool) -> Value {
        let keys = keys_at(place);
        if !is_closed || keys.len() < 3 {
            return self.section(place, &keys, is_closed);
        }
        if let Some(name) = self.by_keys.get(&keys) {
            return reference(name);
        }
        let name = place.path().replace("[0]", ".item");
        self.by_keys.insert(keys.clone(), name.clone());
        let section = self.section(place, &keys, true);
        self.definitions.insert(name.clone(), section);
        reference(&name)
    }

    fn section(&mut self, place: &Place, keys: &BTreeSet<String>, is_closed: bool) -> Value {
        let mut properties = Map::new();
        // The default tenant's servers come first, so that the definitions are named after them.
        for key in keys
            .iter()
            .filter(|key| *key == "mcp_servers")
            .chain(keys.iter().filter(|key| *key != "mcp_servers"))
        {
            let places = companions().map(|others| place.then(Turn::Key(key.clone(), others)));
            // A key of a server may mean one thing beside a `command` and another beside a `url`.
            let senses = if keys.contains("command") { 2 } else { 1 };
            let mut found: Vec<_> =
                places.iter().filter_map(|place| self.value(place)).take(senses).collect();
            found.dedup();
            match if found.len() > 1 { Some(json!({"anyOf": found})) } else { found.pop() } {
                Some(schema) => properties.insert(key.clone(), schema),
                // It is only asked for so as to be refused.
                None if places.iter().all(|place| place.try_out("1".into()).is_faulty) => None,
                None => properties.insert(key.clone(), json!({})),
            };
        }
        let known = spellings(properties.keys());
        let mut section = json!({"type": "object", "properties": properties});
        if is_closed {
            section["patternProperties"] = json!({known: {}, ASIDE: {}});
            section["additionalProperties"] = false.into();
        }
        section
    }
}

fn scalar_forms(place: &Place, readings: &[Reading]) -> Vec<Value> {
    let mut forms: Vec<_> = (readings.iter())
        .filter_map(|reading| match reading {
            Reading::Flag => Some(reference("flag")),
            Reading::Count => Some(reference("count")),
            Reading::Amount => Some(reference("amount")),
            Reading::Duration => Some(reference("duration")),
            Reading::Size => Some(reference("size")),
            Reading::Choice(words) => {
                let spelt = json!({"type": "string", "pattern": spellings(words)});
                Some(json!({"anyOf": [{"enum": words}, spelt, reference("variable")]}))
            }
            _ => None,
        })
        .collect();
    forms.dedup();
    if forms.is_empty() {
        return readings.contains(&Reading::Text).then(|| reference("text")).into_iter().collect();
    }
    forms.extend(readings.contains(&Reading::Switch).then(|| json!({"type": "boolean"})));
    // Some readers look for these before they read the value as its type.
    let is_taken = |value: &Value| !place.try_out(value.clone()).is_remarked;
    let mut others: Vec<_> = [json!(false), json!("off")].into_iter().filter(is_taken).collect();
    if readings.iter().any(|reading| matches!(reading, Reading::Choice(_))) {
        others.extend(Revision::ALL.iter().map(|revision| json!(revision.as_str())).filter(is_taken));
    }
    if !others.is_empty() && !readings.contains(&Reading::Flag) {
        forms.push(json!({"enum": others}));
    }
    forms
}

impl Place {
    fn then(&self, turn: Turn) -> Place {
        Place(self.0.iter().cloned().chain([turn]).collect())
    }

    /// As a diagnostic names it.
    fn path(&self) -> String {
        self.0.iter().fold(String::new(), |path, turn| match turn {
            Turn::Key(key, _) if path.is_empty() => key.clone(),
            Turn::Key(key, _) => format!("{path}.{key}"),
            Turn::Item => format!("{path}[0]"),
        })
    }

    fn try_out(&self, value: Value) -> Trial {
        let document = self.0.iter().rev().fold(value, |inner, turn| match turn {
            Turn::Item => json!([inner]),
            Turn::Key(key, others) => {
                let mut map = others.clone();
                map[key] = inner;
                map
            }
        });
        let notes = Notes { survey: Some(Default::default()), ..Notes::default() };
        if let Ok(root) = Node::from_json(&document) {
            // Nothing can be under a device, so no path in the file leads anywhere.
            let folder = PathBuf::from("/dev/null");
            let path = Some(folder.join("toolyard.yaml"));
            let source = Source { path, folder, dialect: Dialect::Toolyard, root, user_home: None };
            let variables = Variables { values: Environment::default(), whence: String::new() };
            let file = File { source, tenant_variables: variables.clone(), variables };
            if let Ok(config) = load::read(&[file], &Environment::default(), &notes) {
                notes.diagnostics.replace(config.diagnostics);
            }
        }
        let path = self.path();
        let remarks: Vec<_> =
            notes.diagnostics.take().into_iter().filter(|remark| remark.field == path).collect();
        let readings = notes.survey.unwrap_or_default().into_inner().into_iter();
        Trial {
            readings: readings.filter(|(at, _)| *at == path).map(|(_, reading)| reading).collect(),
            is_faulty: remarks.iter().any(|remark| remark.is_error()),
            is_remarked: !remarks.is_empty(),
        }
    }
}

#[cfg(test)]
mod tests {
    use std::path::Path;

    use super::*;
    use crate::adopt::to_json;
    use crate::syntax::parse_file;

    #[test]
    fn the_samples_and_examples_fit_and_mistakes_do_not() {
        let schema = schema();
        jsonschema::meta::validate(&schema).unwrap();
        let validator = jsonschema::validator_for(&schema).unwrap();
        let here = Path::new(env!("CARGO_MANIFEST_DIR"));
        let folders = [here.join("tests/samples"), here.join("../../examples")];
        let files: Vec<_> = folders
            .iter()
            .flat_map(|folder| folder.read_dir().unwrap())
            .map(|it| it.unwrap().path())
            .collect();
        assert!(files.len() >= 6);
        for file in files.iter().filter(|file| file.is_file()) {
            let mut document = to_json(&parse_file(file).unwrap().0);
            // Only its name tells that the rest of the file is Codex's.
            if file.extension().is_some_and(|extension| extension == "toml") {
                document = json!({"mcp_servers": document["mcp_servers"]});
            }
            let faults: Vec<_> = validator.iter_errors(&document).map(|fault| fault.to_string()).collect();
            assert!(faults.is_empty(), "{}: {faults:?}", file.display());
        }

        let server = |entry: Value| json!({"mcp_servers": {"a": entry}});
        for (fits, document) in [
            (true, server(json!({"url": "${URL}", "timeout": "${TIME:-5}", "protocol": "2025-06-18"}))),
            (
                true,
                server(
                    json!({"command": "x", "envFile": ".env", "sandbox": {"network": false}, "idle_timeout": false}),
                ),
            ),
            (true, json!({"tenants": {"acme": server(json!({"command": "x"}))}, "x-anchor": 1})),
            (true, server(json!({"spec_path": "api.json", "encoded_slashes": true}))),
            (false, json!({"mcp_server": {}})),
            (false, json!({"limits": {"dept": 3}})),
            (false, json!({"audit": {"arguments": "ful"}})),
            (false, json!({"keys": {"ci": {"key": "k", "object_permission": {"mcp_server": []}}}})),
            (false, json!({"tenants": {"acme": {"master_key": "k"}}})),
            (false, json!({"tenants": {"acme": server(json!({"comand": "x"}))}})),
            (false, server(json!({"command": "x", "timeuot": 5}))),
            (false, server(json!({"command": "x", "timeout": "soon"}))),
            (false, server(json!({"command": "x", "args": {"a": 1}}))),
            (false, server(json!({"command": "x", "lazy": "maybe"}))),
            (false, server(json!({"command": "x", "sandbox": {"netwrok": false}}))),
        ] {
            assert_eq!(validator.is_valid(&document), fits, "{document}");
        }
    }
}
