//! Comparing what a server lists with its pins, and accepting the difference.

use std::collections::{BTreeMap, BTreeSet, HashSet};

use serde::Serialize;
use serde_json::{Value, json};
use toolyard_policy::Denial;
use toolyard_wire::Json;

use super::{Definition, Pins, pinned_part};
use crate::catalog::suspicion;
use crate::{Server, Trouble, canonical};

/// Accepted definitions of one tool. The oldest makes room.
const MOST_VARIANTS: usize = 16;

/// What a server lists, as far as this process can tell.
pub struct Sighting {
    /// Fetched just now, on the admin's connection.
    pub(crate) own: Result<Vec<Definition>, Trouble>,
    /// As last seen on every connection.
    pub(crate) others: Vec<Definition>,
    /// Callers bring credentials, so some may be listed what no connection shows now.
    pub(crate) depends_on_caller: bool,
}

#[derive(Serialize)]
pub struct Review {
    pub server_id: String,
    pub server: String,
    pub pinned: bool,
    /// Why the server could not be asked just now.
    pub error: Option<String>,
    /// By name. A tool comes twice if callers are listed different definitions of it.
    pub tools: Vec<ToolReview>,
}

#[derive(Serialize)]
pub struct ToolReview {
    /// The server's own.
    pub name: String,
    pub state: ToolState,
    /// Of `current`, to accept it by.
    pub digest: Option<String>,
    /// The members in which `current` differs from `pinned`.
    pub changed: Vec<String>,
    pub pinned: Option<Json>,
    pub current: Option<Json>,
    pub warning: Option<String>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum ToolState {
    Pinned,
    New,
    Changed,
    /// It is pinned, and not listed.
    Missing,
    /// Its server has no pins.
    Unpinned,
}

impl Sighting {
    pub fn trouble(&self) -> Option<&Trouble> {
        self.own.as_ref().err()
    }

    fn all(&self) -> impl Iterator<Item = &Definition> {
        let mut seen = HashSet::new();
        self.own.iter().flatten().chain(&self.others).filter(move |tool| seen.insert(&tool.digest))
    }
}

impl Server {
    pub fn review(&self, sighting: &Sighting) -> Review {
        let mut tools: Vec<_> = sighting.all().map(|tool| self.review_tool(tool)).collect();
        let listed: HashSet<_> = sighting.all().map(|tool| &tool.name).collect();
        let pinned = self.pinning.held().into_iter().flat_map(|pins| pins.tools.keys());
        let pinned: BTreeSet<_> = pinned.chain(self.config().pinning.declared.keys()).collect();
        let missing = pinned.into_iter().filter(|name| sighting.own.is_ok() && !listed.contains(name));
        tools.extend(missing.map(|name| ToolReview {
            name: name.clone(),
            state: ToolState::Missing,
            digest: None,
            changed: Vec::new(),
            pinned: self.pinned_definition(name),
            current: None,
            warning: None,
        }));
        tools.sort_by(|a, b| a.name.cmp(&b.name));
        Review {
            server_id: self.id().to_string(),
            server: self.handle().to_owned(),
            pinned: self.is_pinned(),
            error: sighting.trouble().map(Trouble::to_string),
            tools,
        }
    }

    fn review_tool(&self, tool: &Definition) -> ToolReview {
        let (state, pinned) = match self.pinning.admits(self.config(), &tool.name, &tool.json) {
            Ok(()) if self.pinning.held().is_none() => (ToolState::Unpinned, None),
            Ok(()) => (ToolState::Pinned, Some(tool.json.clone())),
            Err(Denial::Withheld { is_new: true }) => (ToolState::New, None),
            Err(_) => (ToolState::Changed, self.pinned_definition(&tool.name)),
        };
        ToolReview {
            name: tool.name.clone(),
            state,
            digest: Some(tool.digest.clone()),
            changed: pinned.as_ref().map(|pinned| differing_members(pinned, &tool.json)).unwrap_or_default(),
            pinned,
            current: Some(tool.json.clone()),
            warning: suspicion::scan(&tool.json)
                .map(|found| format!("its {} is suspect {found}", found.member)),
        }
    }

    /// The one that was accepted last, or else as much as `pinned_tools` declares.
    fn pinned_definition(&self, name: &str) -> Option<Json> {
        let accepted = self.pinning.held().and_then(|pins| pins.tools.get(name)?.last());
        accepted.map(|tool| tool.json.clone()).or_else(|| {
            let declared = Json::of(self.config().pinning.declared.get(name)?).as_object()?;
            Some(declared.with("name", name).into())
        })
    }

    /// The pins in LiteLLM's form, or null.
    pub fn pinned_tools(&self) -> Value {
        let shown = |tool: &Definition| {
            let member =
                |name| tool.json.member(name).and_then(|value| value.decode::<Option<Value>>().ok()?);
            let (description, schema) = (member("description"), member("inputSchema"));
            json!({"description": description.unwrap_or("".into()), "input_schema": schema.unwrap_or(json!({}))})
        };
        let all = |pins: &Pins| {
            pins.tools.iter().filter_map(|(name, all)| Some((name, shown(all.last()?)))).collect()
        };
        self.pinning.held().map_or(Value::Null, all)
    }

    /// The pins after accepting the tools with these names and digests, or else all that the admin was listed.
    /// The error is the name of a tool that has no such definition any more.
    pub fn accepting(
        &self,
        sighting: &Sighting,
        chosen: Option<&BTreeMap<String, String>>,
    ) -> Result<Pins, String> {
        let find = |(name, digest): (&String, &String)| {
            sighting
                .all()
                .find(|tool| tool.name == *name && tool.digest == *digest)
                .ok_or_else(|| name.clone())
        };
        let accepted: Vec<&Definition> = match chosen {
            Some(chosen) => chosen.iter().map(find).collect::<Result<_, _>>()?,
            None => sighting.own.iter().flatten().collect(),
        };
        let listed: HashSet<_> = sighting.all().map(|tool| &tool.digest).collect();
        let stays = |old: &Definition| sighting.depends_on_caller || listed.contains(&old.digest);
        let tools = self.pinning.held().map(|pins| pins.tools.clone()).unwrap_or_default();
        let mut pins = Pins { tools, ..Pins::empty(self.config()) };
        accepted.into_iter().for_each(|tool| pins.accept(tool.clone(), stays));
        if chosen.is_none() {
            pins.tools.retain(|_, variants| variants.iter().any(stays));
        }
        Ok(pins)
    }
}

impl Pins {
    /// Earlier definitions of the tool go, unless they `stay`.
    pub(super) fn accept(&mut self, tool: Definition, stays: impl Fn(&Definition) -> bool) {
        let variants = self.tools.entry(tool.name.clone()).or_default();
        if variants.iter().all(|old| old.digest != tool.digest) {
            self.accepted.push(format!("{:.128}@{}", crate::reveal(&tool.name), tool.digest));
        }
        variants.retain(|old| old.digest != tool.digest && stays(old));
        variants.drain(..variants.len().saturating_sub(MOST_VARIANTS - 1));
        variants.push(tool);
    }
}

fn differing_members(before: &Json, after: &Json) -> Vec<String> {
    let [before, after] = [before, after].map(|tool| pinned_part(tool).as_object().unwrap_or_default());
    let names: BTreeSet<_> = before.iter().chain(after.iter()).map(|(name, _)| name.into_owned()).collect();
    let digest = |value: Option<&Json>| value.map(|value| canonical::digest(Some(value)));
    names.into_iter().filter(|name| digest(before.get(name)) != digest(after.get(name))).collect()
}
