//! What a principal may reach, and the named bundles that it can refer to.
//!
//! These types are stored as JSON, so their fields' names must not change.

use std::collections::BTreeMap;
use std::sync::Arc;

use serde::{Deserialize, Deserializer, Serialize};

use crate::{Constraints, Details, Names};

/// LiteLLM's `object_permission`. A server is named by its id, name or alias.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Grant {
    pub mcp_servers: Names,
    /// Labels: every server that bears one.
    pub mcp_access_groups: Names,
    /// Ids of toolsets.
    pub mcp_toolsets: Names,
    /// By server, the only tools allowed there. Naming a server also grants it. `None` sets no list.
    #[serde(deserialize_with = "null_as_default")]
    pub mcp_tool_permissions: BTreeMap<String, Option<Names>>,
    /// Refused whatever else allows them: `push` on every server, `git-push` or `git/push` on one.
    pub blocked_tools: Names,
    #[serde(skip_serializing_if = "Constraints::is_empty")]
    pub mcp_tool_constraints: Constraints,
    /// Keeps a server's prompts and resources where this principal lists its tools.
    #[serde(deserialize_with = "null_as_default")]
    pub mcp_resources: bool,
    #[serde(deserialize_with = "null_as_default")]
    pub mcp_tool_search_enabled: bool,
}

impl Grant {
    /// In a key's `mcp_servers`: nothing at all, not even the servers that are open to all keys.
    pub const NO_SERVERS: &str = "no-mcp-servers";
    /// In the `mcp_servers` of a team, or of a key in a config file: every server.
    pub const ALL_SERVERS: &str = "all-proxy-mcpservers";
    /// In a key's `mcp_servers`: whatever its team has.
    pub const TEAM_SERVERS: &str = "all-team-mcpservers";
    /// In a list of tools: every tool.
    pub(crate) const ALL_TOOLS: &str = "*";

    /// Goes by what is written and not by what it resolves to, so that a deletion never lifts a cap.
    pub fn names_servers(&self) -> bool {
        !(self.mcp_servers.is_empty()
            && self.mcp_access_groups.is_empty()
            && self.mcp_toolsets.is_empty()
            && self.mcp_tool_permissions.is_empty())
    }
}

/// A named selection of tools from any number of servers.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Toolset {
    pub id: Arc<str>,
    pub name: String,
    /// By server.
    pub tools: BTreeMap<String, Names>,
    /// Set this to delete a toolset that grants may still name. It then grants nothing and has no name, but
    /// the servers whose tools it narrowed stay narrowed.
    #[serde(skip_serializing_if = "is_default")]
    pub deleted: bool,
    #[serde(skip_serializing_if = "is_default")]
    pub details: Details,
}

impl Toolset {
    pub fn new(id: impl Into<Arc<str>>, name: impl Into<String>) -> Toolset {
        Toolset { id: id.into(), name: name.into(), ..Toolset::default() }
    }
}

/// A record of servers and tools, attached to keys and teams by [`Principal::access_groups`](crate::Principal).
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct AccessGroup {
    pub id: Arc<str>,
    pub name: String,
    pub servers: Names,
    /// As a grant's `mcp_tool_permissions`.
    pub tools: BTreeMap<String, Option<Names>>,
    /// As [`Toolset::deleted`].
    #[serde(skip_serializing_if = "is_default")]
    pub deleted: bool,
    #[serde(skip_serializing_if = "is_default")]
    pub details: Details,
}

impl AccessGroup {
    pub fn new(id: impl Into<Arc<str>>, name: impl Into<String>) -> AccessGroup {
        AccessGroup { id: id.into(), name: name.into(), ..AccessGroup::default() }
    }
}

pub(crate) fn is_default<T: Default + PartialEq>(value: &T) -> bool {
    *value == T::default()
}

fn null_as_default<'de, D: Deserializer<'de>, T: Deserialize<'de> + Default>(from: D) -> Result<T, D::Error> {
    Ok(Option::deserialize(from)?.unwrap_or_default())
}
