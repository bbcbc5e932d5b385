//! `pin`, and LiteLLM's `pinned_tools`.

use std::collections::BTreeMap;

use serde::Serialize;
use serde_json::Value;

use crate::read::{Field, Section, Unknown};

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Pinning {
    /// The settings ask for pins. An admin can also pin a server whose settings do not.
    pub on: bool,
    /// If there are any, the first listing is pinned only as far as it agrees with them.
    pub declared: BTreeMap<String, DeclaredTool>,
}

/// What is not given may be anything.
#[derive(Clone, Debug, PartialEq, Serialize)]
pub struct DeclaredTool {
    #[serde(skip_serializing_if = "Option::is_none")]
    pub description: Option<String>,
    #[serde(rename = "inputSchema", skip_serializing_if = "Option::is_none")]
    pub input_schema: Option<Value>,
}

impl Pinning {
    pub(super) fn read(entry: &mut Section<'_>) -> Pinning {
        let mut declared = BTreeMap::new();
        if let Some(tools) = entry.get("pinned_tools") {
            let read = |(name, tool): (&str, Field<'_>)| {
                (name.to_owned(), tool.within(Unknown::Fatal, declared_tool))
            };
            declared = tools.members().map(read).collect();
        }
        let on = entry.read("pin", |field| match field.flag()? {
            false if !declared.is_empty() => {
                field.fail("is off beside `pinned_tools`", "remove one of the two")
            }
            on => Some(on),
        });
        Pinning { on: on.unwrap_or(!declared.is_empty()), declared }
    }
}

fn declared_tool(section: &mut Section<'_>) -> DeclaredTool {
    // LiteLLM writes `{}` for a schema that was not given.
    let schema = section.get("input_schema").filter(|schema| !schema.is_off());
    schema.iter().for_each(Field::require_map);
    DeclaredTool {
        description: section.read("description", Field::written).map(str::to_owned),
        input_schema: schema.map(|schema| schema.json(&|text| text.written().map(str::to_owned))),
    }
}
