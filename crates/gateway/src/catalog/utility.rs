//! `utility_tools: true`: a server's resources and prompts as tools, for clients that only know tools.

use serde_json::json;
use toolyard_policy::{Denial, Permit};
use toolyard_wire::Json;

use crate::server::Lane;
use crate::{Access, Door, Server};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Utility {
    ListResources,
    ReadResource,
    ListPrompts,
    GetPrompt,
}

impl Utility {
    const ALL: [Utility; 4] = [Self::ListResources, Self::ReadResource, Self::ListPrompts, Self::GetPrompt];

    /// Our own agent always gets them.
    pub(crate) fn are_for(access: &Access, server: &Server) -> bool {
        server.config().utility_tools || access.door == Door::Agent
    }

    /// Those for which the server declared the capability on this connection.
    pub(crate) fn offered(server: &Server, lane: &Lane) -> Vec<Utility> {
        let Some(info) = lane.connection.info() else { return Vec::new() };
        let rules = &server.config().rules;
        let is_offered = |utility: &Utility| {
            let (on, capability) = if utility.is_for_prompts() {
                (rules.prompts, "prompts")
            } else {
                (rules.resources, "resources")
            };
            on && info.capabilities.present(capability).is_some()
        };
        Utility::ALL.into_iter().filter(is_offered).collect()
    }

    /// What `own_name` means on this server, unless it has a tool of that name.
    pub(super) fn named(access: &Access, server: &Server, own_name: &str) -> Option<Utility> {
        Utility::ALL
            .into_iter()
            .find(|utility| Utility::are_for(access, server) && utility.name() == own_name)
    }

    pub(crate) fn name(self) -> &'static str {
        ["list_resources", "read_resource", "list_prompts", "get_prompt"][self as usize]
    }

    /// The argument that names what to fetch.
    pub(crate) fn subject(self) -> Option<&'static str> {
        [None, Some("uri"), None, Some("name")][self as usize]
    }

    fn is_for_prompts(self) -> bool {
        matches!(self, Utility::ListPrompts | Utility::GetPrompt)
    }

    /// It comes with the grant to what it reads, so a list of tools cannot give it. One can still forbid it.
    pub(super) fn decide(self, permit: &Permit<'_>) -> Result<(), Denial> {
        if self.is_for_prompts() { permit.prompts() } else { permit.resources() }?;
        permit.not_forbidden(self.name())
    }

    pub(super) fn definition(self, server: &str) -> Json {
        let (description, properties) = match self {
            Utility::ListResources => (format!("List the resources of the server {server}."), json!({})),
            Utility::ReadResource => (
                format!("Read a resource of the server {server}."),
                json!({"uri": {"type": "string", "description": "The resource's URI"}}),
            ),
            Utility::ListPrompts => (format!("List the prompts of the server {server}."), json!({})),
            Utility::GetPrompt => (
                format!("Get a prompt of the server {server}."),
                json!({
                    "name": {"type": "string", "description": "The prompt's name"},
                    "arguments": {"type": "object", "description": "The prompt's arguments, as strings"},
                }),
            ),
        };
        let mut schema = json!({"type": "object", "properties": properties});
        if let Some(subject) = self.subject() {
            schema["required"] = json!([subject]);
        }
        let annotations = json!({"readOnlyHint": true});
        json!({"name": self.name(), "description": description, "inputSchema": schema, "annotations": annotations})
            .into()
    }
}
