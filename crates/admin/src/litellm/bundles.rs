//! Toolsets and access groups. One that is left out stays named in grants, whose holders can then call no tool
//! that it might have withheld.

use std::collections::BTreeMap;

use serde::Deserialize;
use toolyard_policy::{AccessGroup, Grant, Names, Toolset};

use super::Translation;
use super::source::{ACCESS_GROUPS, Row, TOOLSETS};
use crate::object::{ACCESS_GROUP, TOOLSET};
use crate::{Object, annotate};

#[derive(Deserialize)]
struct Tool {
    server_id: String,
    tool_name: String,
}

impl Translation<'_> {
    pub(super) fn add_toolsets(&mut self) {
        for (id, row) in self.source.rows(TOOLSETS) {
            let name = row.text("toolset_name").unwrap_or(id);
            let tools = match row.read::<Vec<Tool>>("tools") {
                Ok(tools) => tools,
                Err(why) => {
                    self.report.leave_out(TOOLSET, name, &why);
                    continue;
                }
            };
            let mut by_server = BTreeMap::<_, Vec<_>>::new();
            for Tool { server_id, tool_name } in tools {
                let server = self.policy.find_server(&server_id).map(|server| server.id.to_string());
                by_server.entry(server.unwrap_or(server_id)).or_default().push(tool_name);
            }
            let mut toolset = Toolset::new(id, self.unique_name(TOOLSET, name, id));
            toolset.tools =
                by_server.into_iter().map(|(server, tools)| (server, Names::from(tools))).collect();
            annotate(&mut toolset.details, |notes| *notes = row.notes(&["description"]));
            self.objects.push((Object::Toolset(toolset.into()), None));
        }
    }

    pub(super) fn add_access_groups(&mut self) {
        for (id, row) in self.source.rows(ACCESS_GROUPS) {
            let name = row.text("access_group_name").unwrap_or(id);
            match group_grant(row).map(|grant| self.policy.pinned(&grant)) {
                Err(why) => self.report.leave_out(ACCESS_GROUP, name, &why),
                // Any group gives a team a set of servers here. In LiteLLM an empty one gives none.
                Ok(grant) if grant == Grant::default() => {
                    self.foreign_groups.insert(id);
                    self.report.leave_out(ACCESS_GROUP, name, "it names no MCP server");
                }
                Ok(grant) => {
                    let mut group = AccessGroup::new(id, self.unique_name(ACCESS_GROUP, name, id));
                    (group.servers, group.tools) = (grant.mcp_servers, grant.mcp_tool_permissions);
                    annotate(&mut group.details, |notes| *notes = row.notes(&["description"]));
                    self.objects.push((Object::AccessGroup(group.into()), None));
                }
            }
        }
    }
}

fn group_grant(row: &Row) -> Result<Grant, String> {
    Ok(Grant {
        mcp_servers: row.read("access_mcp_server_ids")?,
        mcp_tool_permissions: row.read("mcp_tool_permissions")?,
        ..Grant::default()
    })
}
