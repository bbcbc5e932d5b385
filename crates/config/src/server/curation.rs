//! `curate`: how the operator has a server's tools offered and called.

use std::collections::BTreeMap;
use std::time::Duration;

use serde_json::{Value, json};
use toolyard_policy::ServerRules;
use toolyard_wire::{Json, Secret};

use super::Document;
use crate::mask::{self, MASK};
use crate::read::{Field, Section, Unknown};

const LONGEST_NAME: usize = 64;
/// The notice that a result was cut must fit.
const SMALLEST_RESULT: usize = 1 << 10;
const HINTS: [&str; 4] = ["readOnlyHint", "destructiveHint", "idempotentHint", "openWorldHint"];

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Curation {
    /// By the upstream's own name for the tool. New names are in [`ServerRules::renamed`].
    pub tools: BTreeMap<String, CuratedTool>,
    pub validate_arguments: bool,
    /// For a tool that has no cap of its own.
    pub(crate) max_result_size: Option<usize>,
}

#[derive(Clone, Debug, Default, PartialEq)]
pub struct CuratedTool {
    pub title: Option<String>,
    pub description: Option<String>,
    pub annotations: Option<Value>,
    pub timeout: Option<Duration>,
    pub(crate) max_result_size: Option<usize>,
    pub fixed_arguments: BTreeMap<String, FixedValue>,
    pub(crate) hidden_arguments: Vec<String>,
}

#[derive(Clone, Debug, PartialEq)]
pub struct FixedValue {
    json: Secret,
    /// With secrets masked.
    shown: Value,
}

impl Curation {
    pub(super) fn read(
        entry: &mut Section<'_>,
        rules: &mut ServerRules,
        document: &mut Document,
    ) -> Curation {
        let mut tools: BTreeMap<String, CuratedTool> = BTreeMap::new();
        for (tool, text) in overrides(entry, "tool_name_to_description", document) {
            tools.entry(tool).or_default().description = Some(text);
        }
        for (tool, text) in overrides(entry, "tool_name_to_display_name", document) {
            tools.entry(tool).or_default().title = Some(text);
        }
        if let Some(all) = entry.get("curate") {
            for (own_name, tool) in all.members() {
                tool.within(Unknown::Fatal, |section| {
                    let name = section.read("name", |field| new_name(field, own_name, &all, rules));
                    rules.renamed.extend(name.map(|name| (own_name.to_owned(), name)));
                    tools.entry(own_name.to_owned()).or_default().read(section);
                });
            }
        }
        Curation {
            tools,
            validate_arguments: entry.read("validate_arguments", Field::flag).unwrap_or(false),
            max_result_size: entry.read("max_result_size", result_size),
        }
    }

    pub fn result_cap(&self, tool: &str) -> Option<usize> {
        self.tools.get(tool).and_then(|tool| tool.max_result_size).or(self.max_result_size)
    }

    pub(super) fn view(&self, rules: &ServerRules, view: &mut Document) {
        let tools = self.tools.iter().map(|(name, tool)| (name, tool.view(rules.renamed.get(name))));
        view.put("curate", (!self.tools.is_empty()).then(|| tools.collect::<Value>()));
        view.put("validate_arguments", self.validate_arguments.then_some(true));
        view.put("max_result_size", self.max_result_size);
    }
}

impl CuratedTool {
    fn read(&mut self, section: &mut Section<'_>) {
        section.set("title", &mut self.title, |field| field.prose().map(Some));
        section.set("description", &mut self.description, |field| field.prose().map(Some));
        self.annotations = section.get("annotations").map(|field| field.within(Unknown::Fatal, annotations));
        self.timeout = section.read("timeout", Field::period);
        self.max_result_size = section.read("max_result_size", result_size);
        if let Some(fixed) = section.get("fixed_arguments") {
            let read = |(name, value): (&str, Field<'_>)| (name.to_owned(), FixedValue::read(name, &value));
            self.fixed_arguments = fixed.members().map(read).collect();
        }
        section.set("hidden_arguments", &mut self.hidden_arguments, |field| Some(field.names()));
    }

    /// The arguments that callers neither see nor may give.
    pub fn reserved_arguments(&self) -> impl Iterator<Item = &str> {
        self.fixed_arguments.keys().chain(&self.hidden_arguments).map(String::as_str)
    }

    fn view(&self, name: Option<&String>) -> Value {
        let mut view = Document::default();
        view.put("name", name.cloned());
        view.put("title", self.title.clone());
        view.put("description", self.description.clone());
        view.put("annotations", self.annotations.clone());
        view.put("timeout", self.timeout.map(|time| time.as_secs_f64()));
        view.put("max_result_size", self.max_result_size);
        let fixed = self.fixed_arguments.iter().map(|(name, value)| (name, value.shown.clone()));
        view.put("fixed_arguments", (!self.fixed_arguments.is_empty()).then(|| fixed.collect::<Value>()));
        view.put(
            "hidden_arguments",
            (!self.hidden_arguments.is_empty()).then(|| json!(self.hidden_arguments)),
        );
        view.0.into()
    }
}

impl FixedValue {
    fn read(name: &str, field: &Field<'_>) -> FixedValue {
        let shown = masked(name, field);
        let json = match field.json(&Field::text) {
            // With all its digits.
            Value::Number(_) => field.node.scalar().unwrap_or_default().to_owned(),
            value => value.to_string(),
        };
        FixedValue { json: json.into(), shown }
    }

    pub fn expose(&self) -> Json {
        Json::parse(self.json.expose().to_owned()).unwrap_or(Json::NULL)
    }
}

/// Also notes what it masks as a secret, so that it is removed from the server's errors and logs.
fn masked(name: &str, field: &Field<'_>) -> Value {
    if field.is_map() {
        return field.members().map(|(key, it)| (key, masked(&format!("{name}.{key}"), &it))).collect();
    }
    if field.is_list() {
        return field.items().iter().map(|item| masked(name, item)).collect();
    }
    let Some(written) = field.node.scalar() else { return Value::Null };
    let shown = mask::named(name, &field.shown());
    if !shown.contains(MASK) {
        return field.json(&|field| Some(field.shown()));
    }
    field.reader.notes.secrets.borrow_mut().push(written.into());
    shown.into()
}

fn new_name(field: &Field<'_>, own_name: &str, all: &Field<'_>, rules: &ServerRules) -> Option<String> {
    let name = field.word().filter(|name| name != own_name)?;
    let is_plain = |byte: u8| byte.is_ascii_alphanumeric() || b"_-".contains(&byte);
    if name.len() > LONGEST_NAME || !name.bytes().all(is_plain) {
        let remedy = format!("use up to {LONGEST_NAME} letters, digits, `_` and `-`");
        return field.fail("is not a name that model providers take", remedy);
    }
    if all.node.get(&name).is_some() || rules.renamed.values().any(|taken| *taken == name) {
        return field.fail("is the name of another tool here", "choose another");
    }
    Some(name)
}

fn annotations(section: &mut Section<'_>) -> Value {
    let mut given = Document::default();
    given.put("title", section.read("title", Field::prose));
    HINTS.into_iter().for_each(|hint| given.put(hint, section.read(hint, Field::flag)));
    given.0.into()
}

fn result_size(field: &Field<'_>) -> Option<usize> {
    match field.size::<usize>()? {
        ..SMALLEST_RESULT => field.fail("is too small", "use `1KiB` or more"),
        size => Some(size),
    }
}

fn overrides(
    entry: &mut Section<'_>,
    key: &'static str,
    document: &mut Document,
) -> BTreeMap<String, String> {
    let Some(map) = entry.get(key) else { return BTreeMap::new() };
    let given = map.members().filter(|(_, text)| !text.is_null());
    let texts: BTreeMap<_, _> =
        given.filter_map(|(tool, text)| Some((tool.to_owned(), text.prose()?))).collect();
    document.put(key, texts.clone().into_iter().collect::<Value>());
    texts
}
