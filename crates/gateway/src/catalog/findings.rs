//! What an operator should know of a server's tools before a model is given them.

use std::sync::Arc;

use serde::Serialize;
use toolyard_policy::{ServerId, Subject};
use toolyard_upstream::ListKind::Tools;
use toolyard_wire::{Era, Json, Object};

use super::{Offer, Offers, Utility, portable};
use crate::reveal;
use crate::{Access, Door, Tenant, Trouble};

const LONGEST_NAME: usize = 64;
const COSTLIEST_NAMED: usize = 3;
const MOST_PLACES: usize = 5;

#[derive(Default)]
pub struct Findings {
    /// Those that its own filters and `pinned_tools` leave.
    pub tools: usize,
    pub tokens: usize,
    pub costliest: Vec<ToolFinding>,
    /// What some model provider answers with an error.
    pub refused: Vec<ToolFinding>,
    /// Where `schemas: portable` changes a schema, or would.
    pub portable: Vec<ToolFinding>,
    pub warnings: Vec<String>,
}

#[derive(Serialize)]
pub struct ToolFinding {
    /// As it is offered.
    pub tool: String,
    pub what: String,
}

impl Tenant {
    /// Connects to a server as the operator would. Nothing is pinned by this.
    pub async fn examine(self: &Arc<Tenant>, id: &ServerId) -> Result<Findings, Trouble> {
        let server = self.state().server_by_id(id).cloned().ok_or(Trouble::Disabled)?;
        let config = server.config();
        let (lane, _) = server.connect(&Access::new(self.clone(), Subject::Master, Door::Rest)).await?;
        let listing = lane.connection.list(Tools).await?;
        let utilities = if config.utility_tools { Utility::offered(&server, &lane) } else { Vec::new() };
        let offers = Offers::new(&server, Tools, &listing, utilities);

        let mut findings = Findings { warnings: offers.all_warnings(&server), ..Findings::default() };
        let mut costs = Vec::new();
        for tool in offers.iter().filter(|tool| config.rules.offers(&tool.own_name).is_ok()) {
            let finding = |what: String| ToolFinding { tool: tool.name.to_string(), what: reveal(&what) };
            costs.push((tokens(tool), &tool.name));
            findings.refused.extend(refusals(tool).into_iter().map(finding));
            let (schema, mut places) = (tool.input_schema(), Vec::new());
            differences(&schema, &portable::mend(&schema), "", &mut places);
            findings.portable.extend((!places.is_empty()).then(|| finding(listed(&places))));
            if config.curation.validate_arguments
                && let Err(why) = tool.compiled_schema()
            {
                findings.warnings.push(format!("the arguments of `{}` are not validated: {why}", tool.name));
            }
        }
        (findings.tools, findings.tokens) = (costs.len(), costs.iter().map(|(tokens, _)| tokens).sum());
        costs.sort_by_key(|(tokens, _)| std::cmp::Reverse(*tokens));
        let costliest = costs.iter().take(if costs.len() > COSTLIEST_NAMED { COSTLIEST_NAMED } else { 0 });
        findings.costliest = costliest
            .map(|(tokens, name)| ToolFinding {
                tool: name.to_string(),
                what: format!("about {tokens} tokens"),
            })
            .collect();
        Ok(findings)
    }
}

/// By the rule of thumb: four ASCII characters to a token, or one of any other.
fn tokens(tool: &Offer) -> usize {
    let sent = ["name", "description", "inputSchema"].map(|member| tool.named(Era::Legacy).member(member));
    // Without the server's own spacing and escapes.
    let compact = |part: &Json| {
        part.decode::<serde_json::Value>().map_or_else(|_| part.to_string(), |it| it.to_string())
    };
    let text: String = sent.iter().flatten().map(compact).collect();
    text.chars().map(|letter| if letter.is_ascii() { 1 } else { 4 }).sum::<usize>().div_ceil(4)
}

fn refusals(tool: &Offer) -> Vec<String> {
    let mut refusals = Vec::new();
    if tool.name.len() > LONGEST_NAME {
        refusals.push(format!("OpenAI takes names of {LONGEST_NAME} characters; lower `max_name_length`"));
    }
    if !tool.name.starts_with(|first: char| first.is_ascii_alphabetic() || first == '_') {
        refusals
            .push("Gemini wants a name to start with a letter or `_`; set `prefix`, or rename it".to_owned());
    }
    let schema = tool.own(Era::Legacy).member("inputSchema").unwrap_or(Json::EMPTY_OBJECT);
    for keyword in
        ["oneOf", "anyOf", "allOf", "enum", "not"].into_iter().filter(|it| schema.member(it).is_some())
    {
        let who = if keyword.ends_with("Of") { "Anthropic and OpenAI take" } else { "OpenAI takes" };
        refusals.push(format!("{who} no `{keyword}` at the top of a schema; exclude the tool"));
    }
    let is_plain = |name: &str| {
        (1..=LONGEST_NAME).contains(&name.len())
            && name.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"_.-".contains(&byte))
    };
    let properties = schema.member("properties").and_then(|it| it.as_object()).unwrap_or_default();
    for (name, _) in properties.iter().filter(|(name, _)| !is_plain(name)) {
        refusals
            .push(format!("Anthropic takes no argument called {:?}; fix or hide it", format!("{name:.80}")));
    }
    let mut places = Vec::new();
    arrays_without_items(&schema, "", &mut places);
    if !places.is_empty() {
        refusals.push(format!(
            "OpenAI takes no array without `items` ({}); set `schemas: portable`",
            listed(&places)
        ));
    }
    let fault_in = |schema: &Json| toolyard_policy::Schema::fault_in(&schema.decode().ok()?);
    if let Some(why) = fault_in(&schema) {
        let is_mended = fault_in(&portable::mend(&schema)).is_none();
        let remedy = if is_mended { "set `schemas: portable`" } else { "exclude the tool" };
        refusals.push(format!("Anthropic takes only valid JSON Schema 2020-12 ({why}); {remedy}"));
    }
    refusals
}

fn arrays_without_items(schema: &Json, place: &str, found: &mut Vec<String>) {
    if schema.member("type") == Some("array".into()) && schema.member("items").is_none() {
        found.push(place.to_owned());
    }
    let is_data = |key: &str| {
        ["default", "examples", "const", "enum"].contains(&key) && !place.ends_with("/properties")
    };
    for (key, part) in parts(schema).iter().filter(|(key, _)| !is_data(key)) {
        arrays_without_items(part, &format!("{place}/{key:.80}"), found);
    }
}

/// Pointers to what `after` adds, drops or replaces.
fn differences(before: &Json, after: &Json, place: &str, found: &mut Vec<String>) {
    if before == after {
        return;
    }
    let (old, new) = (parts(before), parts(after));
    if old.is_empty() && new.is_empty() {
        return found.push(format!("replaces {place}"));
    }
    let index = |parts: &[(String, Json)]| parts.iter().cloned().collect::<std::collections::HashMap<_, _>>();
    let (in_old, in_new) = (index(&old), index(&new));
    for (key, part) in &old {
        match in_new.get(key) {
            Some(now) => differences(part, now, &format!("{place}/{key:.80}"), found),
            None => found.push(format!("drops {place}/{key:.80}")),
        }
    }
    let added = new.iter().filter(|(key, _)| !in_old.contains_key(key));
    found.extend(added.map(|(key, _)| format!("adds {place}/{key:.80}")));
}

fn parts(value: &Json) -> Vec<(String, Json)> {
    let members =
        |object: Object| object.iter().map(|(key, part)| (key.into_owned(), part.clone())).collect();
    let items =
        || value.as_array().into_iter().flatten().enumerate().map(|(at, it)| (at.to_string(), it)).collect();
    value.as_object().map_or_else(items, members)
}

fn listed(places: &[String]) -> String {
    match places.split_at_checked(MOST_PLACES) {
        Some((first, rest)) if !rest.is_empty() => format!("{}, and {} more", first.join(", "), rest.len()),
        _ => places.join(", "),
    }
}
