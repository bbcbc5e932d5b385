//! Pins: the definitions of a server's tools that were accepted. A tool that has another is withheld.

mod first;
mod readable;
mod review;

use std::collections::BTreeMap;
use std::sync::Arc;

use serde::{Deserialize, Serialize};
use toolyard_config::Server as Config;
use toolyard_policy::Denial;
use toolyard_store::Document;
use toolyard_wire::{Json, Secret, adapt};

pub use self::first::PinRequest;
pub(crate) use self::first::{FirstPin, FirstPins};
pub use self::readable::readable;
pub use self::review::{Review, Sighting, ToolReview, ToolState};
use crate::{Tenant, canonical};

/// Past the depth of any message that brought a definition.
const DEEPEST: usize = 1024;

/// One server's pins. They are stored as JSON, so the fields' names must not change.
#[derive(Clone, Default, Serialize, Deserialize)]
pub struct Pins {
    id: String,
    /// An admin made them, though the server's settings asked for none.
    by_admin: bool,
    /// The digest of the `pinned_tools` that they began from. Others replace them.
    basis: String,
    /// For the audit log: the last change, as `tool@digest`.
    accepted: Vec<String>,
    /// A tool has several where its definition depends on the caller.
    #[serde(skip)]
    tools: BTreeMap<String, Vec<Definition>>,
}

/// A tool as its server lists it, before curation.
#[derive(Clone)]
pub(crate) struct Definition {
    name: String,
    json: Json,
    digest: String,
}

/// How one server stands to pins.
pub(crate) enum Pinning {
    Off,
    /// Its settings ask for pins, and none are stored. It offers no tool until they are.
    Awaited(Arc<FirstPin>),
    Held(Arc<Pins>),
}

impl Pins {
    pub fn id(&self) -> &str {
        &self.id
    }

    /// The id of a file's server changes with its URL, which must not bring a fresh first pin.
    pub fn id_for(server: &Config) -> String {
        match server.from_file {
            true => format!("file:{}", server.rules.name),
            false => Pins::id_for_stored(server.rules.id.as_str()),
        }
    }

    /// As comparing with [`Pins::id_for`], without allocating for each of a tenant's servers.
    pub(crate) fn are_for(id: &str, server: &Config) -> bool {
        (id.ends_with(&server.rules.name) || id.ends_with(server.rules.id.as_str()))
            && id == Pins::id_for(server)
    }

    pub fn id_for_stored(server_id: &str) -> String {
        format!("stored:{server_id}")
    }

    /// Withholds every tool, in place of pins that cannot be read.
    pub fn of_nothing(id: &str) -> Pins {
        Pins { id: id.to_owned(), by_admin: true, ..Pins::default() }
    }

    /// The definitions, byte for byte. They are encrypted, since one may tell of the account that listed it.
    pub fn sealed(&self) -> Secret {
        Json::array_of(self.tools.values().flatten().map(|tool| &tool.json)).text().into()
    }

    pub fn read(document: &Document) -> Result<Pins, serde_json::Error> {
        let mut pins: Pins = document.decode()?;
        let sealed = document.secrets.as_ref().map_or("", Secret::expose).to_owned();
        let tools = Json::parse_within(sealed.into(), DEEPEST).ok().and_then(|tools| tools.as_array());
        let tools = tools.ok_or_else(|| <serde_json::Error as serde::de::Error>::custom("no definitions"))?;
        for tool in tools.iter().filter_map(Definition::of) {
            pins.tools.entry(tool.name.clone()).or_default().push(tool);
        }
        Ok(pins)
    }

    fn empty(server: &Config) -> Pins {
        Pins {
            id: Pins::id_for(server),
            by_admin: !server.pinning.on,
            basis: basis(server),
            ..Pins::default()
        }
    }

    fn hold_for(&self, server: &Config) -> bool {
        match server.pinning.declared.is_empty() {
            true => server.pinning.on || self.by_admin,
            false => self.basis.is_empty() || self.basis == basis(server),
        }
    }
}

/// The warning that these tools are withheld, if there are any.
pub(crate) fn withholding(tools: &[String]) -> Option<String> {
    const MOST_NAMED: usize = 10;
    let named: Vec<_> = tools.iter().take(MOST_NAMED).map(|name| format!("`{name:.100}`")).collect();
    let others = tools.len() - named.len();
    let others = if others > 0 { format!(" and {others} more") } else { String::new() };
    let named = crate::reveal(&named.join(", "));
    (!tools.is_empty()).then(|| {
        format!("new or changed tools are withheld: {named}{others}; review them under Pins, or with `toolyard server diff`")
    })
}

fn basis(server: &Config) -> String {
    hex::encode(canonical::digest(Some(&Json::of(&server.pinning.declared))))
}

impl Definition {
    pub(crate) fn of(tool: &Json) -> Option<Definition> {
        let name = tool.member("name")?.as_str()?.into_owned();
        Some(Definition { name, json: tool.detached(), digest: digest(tool) })
    }
}

/// Every member counts, known or not, since a client may show any to its model. `execution.taskSupport` alone
/// does not: it is one of three words, and one server has it in one revision and not in the next.
fn pinned_part(tool: &Json) -> Json {
    let mut tool = tool.as_object().unwrap_or_default();
    adapt::edit_member(&mut tool, "execution", |how| how.retain(|member, _| member != "taskSupport"));
    let is_empty = |value: &Json| value.as_object().is_none_or(|members| members.is_empty());
    tool.retain(|member, value| !(value.is_null() || (member == "execution" && is_empty(value))));
    tool.into()
}

fn digest(tool: &Json) -> String {
    hex::encode(canonical::digest(Some(&pinned_part(tool))))
}

impl Pinning {
    pub(crate) fn new(tenant: &Tenant, server: &Config, pins: Option<&Arc<Pins>>) -> Pinning {
        match pins.filter(|pins| pins.hold_for(server)) {
            Some(pins) => Pinning::Held(pins.clone()),
            None if server.pinning.on => Pinning::Awaited(Arc::new(FirstPin::new(tenant, server))),
            None => Pinning::Off,
        }
    }

    pub(crate) fn is_same_as(&self, other: &Pinning) -> bool {
        match (self, other) {
            (Pinning::Held(own), Pinning::Held(other)) => Arc::ptr_eq(own, other),
            _ => std::mem::discriminant(self) == std::mem::discriminant(other),
        }
    }

    pub(crate) fn awaited(&self) -> Option<&Arc<FirstPin>> {
        match self {
            Pinning::Awaited(first) => Some(first),
            _ => None,
        }
    }

    fn held(&self) -> Option<&Pins> {
        match self {
            Pinning::Held(pins) => Some(pins),
            _ => None,
        }
    }

    /// While the first pin is awaited, this says what that will take.
    pub(crate) fn admits(&self, server: &Config, name: &str, tool: &Json) -> Result<(), Denial> {
        let accepted = self.held().and_then(|pins| pins.tools.get(name));
        let is_admitted = match (self, accepted, server.pinning.declared.get(name)) {
            (Pinning::Off, ..) => true,
            (_, Some(accepted), _) => {
                let digest = digest(tool);
                accepted.iter().any(|pinned| pinned.digest == digest)
            }
            // A declaration covers only part of a tool, so it would let the rest change unseen.
            (Pinning::Held(_), None, Some(_)) => false,
            (_, None, Some(declared)) => {
                let description = tool.member("description");
                let description = description.as_ref().and_then(Json::as_str).unwrap_or_default();
                let replacement = server.curation.tools.get(name).and_then(|tool| tool.description.as_ref());
                let of = |schema: Option<Json>| canonical::digest(schema.as_ref());
                declared.description.as_ref().is_none_or(|it| *it == description || Some(it) == replacement)
                    && (declared.input_schema.as_ref())
                        .is_none_or(|it| of(Some(Json::of(it))) == of(tool.member("inputSchema")))
            }
            (Pinning::Awaited(_), None, None) if server.pinning.declared.is_empty() => true,
            (_, None, None) => return Err(Denial::Withheld { is_new: true }),
        };
        if is_admitted { Ok(()) } else { Err(Denial::Withheld { is_new: false }) }
    }
}
