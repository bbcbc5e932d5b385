//! What one principal has by itself, before it is combined with others.

use crate::server::Target;
use crate::{AccessGroup, Denial, Grant, Names, Principal, PrincipalId, ServerId, Snapshot, Toolset};

/// A principal, read against a snapshot.
#[derive(Clone, Copy)]
pub(crate) struct Holder<'a> {
    pub(crate) snapshot: &'a Snapshot,
    pub(crate) principal: &'a Principal,
}

impl<'a> Holder<'a> {
    fn grant(self) -> Option<&'a Grant> {
        self.principal.grant.as_ref()
    }

    /// A key's access groups are not part of its set of servers: they are added after its team's cap.
    fn groups_count(self) -> bool {
        !matches!(self.principal.id, PrincipalId::Key(_))
    }

    /// Whether the principal has a set of servers at all, even one that resolves to nothing.
    pub(crate) fn has_set(self) -> bool {
        self.grant().is_some_and(Grant::names_servers)
            || (self.groups_count() && !self.principal.access_groups.is_empty())
    }

    pub(crate) fn has_word(self, word: &str) -> bool {
        self.grant().is_some_and(|grant| grant.mcp_servers.contains(word))
    }

    /// Whether a key leaves the choice of servers to its team or organization.
    pub(crate) fn defers(self) -> bool {
        !self.has_set() || self.has_word(Grant::TEAM_SERVERS)
    }

    pub(crate) fn has_every_server(self) -> bool {
        let may_have_all = matches!(self.principal.id, PrincipalId::Team(_)) || self.principal.from_file;
        may_have_all && self.has_word(Grant::ALL_SERVERS)
    }

    pub(crate) fn set_contains(self, server: Target<'_>) -> bool {
        let granted = |grant: &Grant| {
            server.is_in(&grant.mcp_servers)
                || server.has_entry(&grant.mcp_tool_permissions)
                || server.rules.labels.iter().any(|label| grant.mcp_access_groups.contains(label))
        };
        self.grant().is_some_and(granted)
            || self.toolsets().any(|toolset| server.has_entry(&toolset.tools))
            || (self.groups_count() && self.groups_contain(server))
            || self.has_every_server()
    }

    pub(crate) fn groups_contain(self, server: Target<'_>) -> bool {
        self.groups().any(|group| server.is_in(&group.servers) || server.has_entry(&group.tools))
    }

    /// Every server that the principal's grant or groups name, and perhaps a few whose names differ in case.
    pub(crate) fn mentioned(self) -> impl Iterator<Item = &'a ServerId> {
        let words = (self.grant().into_iter())
            .flat_map(|grant| grant.mcp_servers.iter().chain(grant.mcp_tool_permissions.keys()))
            .chain(self.toolsets().flat_map(|toolset| toolset.tools.keys()))
            .chain(self.groups().flat_map(|group| group.servers.iter().chain(group.tools.keys())));
        let labels = self.grant().into_iter().flat_map(|grant| &grant.mcp_access_groups);
        (words.flat_map(move |word| self.snapshot.server_words().ids(word)))
            .chain(labels.flat_map(move |label| self.snapshot.labelled().ids(label)))
    }

    /// The principal's lists of the server's tools, which add up. With none, it does not narrow them.
    pub(crate) fn tool_lists(self, server: Target<'a>) -> impl Iterator<Item = ToolList<'a>> {
        let direct =
            self.grant().into_iter().flat_map(move |grant| server.entries(&grant.mcp_tool_permissions));
        let of_toolsets = self.toolset_ids().flat_map(move |id| {
            let toolset = self.snapshot.toolset_or_deleted(id);
            ToolList::of_bundle(toolset.map(|toolset| (server.entries(&toolset.tools), toolset.deleted)))
        });
        let of_groups = self.principal.access_groups.iter().flat_map(move |id| {
            let group = self.snapshot.access_group_or_deleted(id);
            ToolList::of_bundle(group.map(|group| (server.entries(&group.tools).flatten(), group.deleted)))
        });
        direct.flatten().map(ToolList::Tools).chain(of_toolsets).chain(of_groups)
    }

    pub(crate) fn not_blocked(self, server: Target<'a>, tool: &str) -> Result<(), Denial> {
        if self.grant().is_some_and(|grant| server.rules.restricts_tool(&grant.blocked_tools, tool)) {
            return Err(Denial::ToolBlocked(self.principal.id.clone()));
        }
        Ok(())
    }

    pub(crate) fn tool(self, server: Target<'a>, tool: &str) -> Result<(), Denial> {
        self.not_blocked(server, tool)?;
        let mut denial: Option<fn(PrincipalId) -> Denial> = None;
        for list in self.tool_lists(server) {
            match list {
                ToolList::Tools(tools) if allows(tools, tool) => return Ok(()),
                ToolList::Unknown => denial = Some(Denial::BrokenGrant),
                _ => denial = denial.or(Some(Denial::ToolNotGranted)),
            }
        }
        denial.map_or(Ok(()), |denial| Err(denial(self.principal.id.clone())))
    }

    /// Whether a tool that no list names is allowed.
    pub(crate) fn allows_unlisted(self, server: Target<'a>) -> bool {
        let mut lists = self.tool_lists(server).peekable();
        lists.peek().is_none()
            || lists.any(|list| list.tools().is_some_and(|tools| tools.contains(Grant::ALL_TOOLS)))
    }

    pub(crate) fn blocked_tools(self) -> &'a [String] {
        self.grant().map_or(&[], |grant| &grant.blocked_tools)
    }

    pub(crate) fn prompts_and_resources(self, server: Target<'a>) -> Result<(), Denial> {
        if self.grant().is_some_and(|grant| grant.mcp_resources) || self.tool_lists(server).next().is_none() {
            return Ok(());
        }
        Err(Denial::ToolsOnly(self.principal.id.clone()))
    }

    pub(crate) fn toolset_ids(self) -> impl Iterator<Item = &'a String> {
        self.grant().into_iter().flat_map(|grant| &grant.mcp_toolsets)
    }

    fn toolsets(self) -> impl Iterator<Item = &'a Toolset> {
        self.toolset_ids().filter_map(move |id| self.snapshot.toolset(id)).map(AsRef::as_ref)
    }

    fn groups(self) -> impl Iterator<Item = &'a AccessGroup> {
        self.principal
            .access_groups
            .iter()
            .filter_map(move |id| self.snapshot.access_group(id))
            .map(AsRef::as_ref)
    }
}

/// One source of a principal's tools on one server.
#[derive(Clone, Copy)]
pub(crate) enum ToolList<'a> {
    Tools(&'a Names),
    /// A deleted toolset or access group listed this server's tools.
    Deleted,
    /// A toolset or access group that is not there might have.
    Unknown,
}

impl<'a> ToolList<'a> {
    /// Takes a toolset's or an access group's lists and whether it is deleted, if it is there.
    fn of_bundle(
        bundle: Option<(impl Iterator<Item = &'a Names>, bool)>,
    ) -> impl Iterator<Item = ToolList<'a>> {
        let unknown = bundle.is_none().then_some(ToolList::Unknown);
        let known = bundle.into_iter().flat_map(|(lists, deleted)| {
            lists.map(move |tools| if deleted { ToolList::Deleted } else { ToolList::Tools(tools) })
        });
        known.chain(unknown)
    }

    pub(crate) fn tools(self) -> Option<&'a Names> {
        match self {
            ToolList::Tools(tools) => Some(tools),
            ToolList::Deleted | ToolList::Unknown => None,
        }
    }
}

pub(crate) fn allows(tools: &Names, tool: &str) -> bool {
    tools.contains(tool) || tools.contains(Grant::ALL_TOOLS)
}
