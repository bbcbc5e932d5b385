//! Toolsets and access groups: named bundles of servers and tools that grants refer to.

use std::collections::BTreeMap;
use std::sync::Arc;

use toolyard_gateway::Access;
use toolyard_policy::{AccessGroup, Grant, Names, Principal, PrincipalId, Toolset};

use crate::notes::new_id;
use crate::object::{ACCESS_GROUP, Address, TOOLSET};
use crate::plan::Plan;
use crate::principals::check_id;
use crate::{Admin, Error, Result, View};

/// Who is to have an access group. `None` leaves that kind as it is.
#[derive(Default)]
pub struct Assignment {
    pub teams: Option<Vec<PrincipalId>>,
    pub keys: Option<Vec<PrincipalId>>,
}

impl Admin {
    /// Edits the toolset with this id, or else a new one.
    pub async fn save_toolset(
        &self,
        access: &Access,
        id: Option<&str>,
        edit: &(dyn Fn(&mut Toolset) -> Result<()> + Sync),
    ) -> Result<Arc<Toolset>> {
        let save = |plan: &mut Plan<'_>| {
            plan.view.require_admin("change toolsets")?;
            let mut toolset = match id {
                Some(id) => Toolset::clone(&*plan.view.toolset(id)?),
                None => Toolset::new(new_id(), ""),
            };
            edit(&mut toolset)?;
            check_id(&toolset.name)?;
            let tools =
                std::mem::take(&mut toolset.tools).into_iter().map(|(server, tools)| (server, Some(tools)));
            let pinned = plan.pinned(Names::default(), tools.collect()).mcp_tool_permissions;
            toolset.tools =
                pinned.into_iter().map(|(server, tools)| (server, tools.unwrap_or_default())).collect();
            Ok(plan.put_toolset(toolset))
        };
        self.change(access, if id.is_some() { "toolset.update" } else { "toolset.create" }, save).await
    }

    pub async fn delete_toolset(&self, access: &Access, id: &str) -> Result<()> {
        let delete = |plan: &mut Plan<'_>| {
            plan.view.require_admin("delete toolsets")?;
            let is_held = plan.policy.with_toolset(id).next().is_some();
            match plan.policy.toolset(id).map(|toolset| Toolset::clone(toolset)) {
                Some(mut toolset) if is_held => {
                    toolset.deleted = true;
                    plan.put_toolset(toolset);
                    Ok(())
                }
                _ => plan.delete_bundle(Address::new(TOOLSET, id)),
            }
        };
        self.change(access, "toolset.delete", delete).await
    }

    /// Edits the access group with this id, or else a new one.
    pub async fn save_access_group(
        &self,
        access: &Access,
        id: Option<&str>,
        edit: &(dyn Fn(&mut AccessGroup) -> Result<()> + Sync),
        assignment: &Assignment,
    ) -> Result<Arc<AccessGroup>> {
        let save = |plan: &mut Plan<'_>| {
            plan.view.require_admin("change access groups")?;
            let mut group = match id {
                Some(id) => AccessGroup::clone(&*plan.view.access_group(id)?),
                None => AccessGroup::new(new_id(), ""),
            };
            edit(&mut group)?;
            check_id(&group.name)?;
            let pinned = plan.pinned(group.servers, group.tools);
            (group.servers, group.tools) = (pinned.mcp_servers, pinned.mcp_tool_permissions);
            let group = plan.put_access_group(group);
            for (kind, holders) in [("team", &assignment.teams), ("key", &assignment.keys)] {
                holders.iter().try_for_each(|holders| plan.assign(&group.id, kind, holders))?;
            }
            Ok(group)
        };
        self.change(access, if id.is_some() { "access_group.update" } else { "access_group.create" }, save)
            .await
    }

    pub async fn delete_access_group(&self, access: &Access, id: &str) -> Result<()> {
        let delete = |plan: &mut Plan<'_>| {
            plan.view.require_admin("delete access groups")?;
            let is_held = plan.policy.with_access_group(id).next().is_some();
            match plan.policy.access_group(id).map(|group| AccessGroup::clone(group)) {
                Some(mut group) if is_held => {
                    group.deleted = true;
                    plan.put_access_group(group);
                    Ok(())
                }
                _ => plan.delete_bundle(Address::new(ACCESS_GROUP, id)),
            }
        };
        self.change(access, "access_group.delete", delete).await
    }
}

impl Plan<'_> {
    fn pinned(&self, servers: Names, tools: BTreeMap<String, Option<Names>>) -> Grant {
        let mut grant = Grant::default();
        (grant.mcp_servers, grant.mcp_tool_permissions) = (servers, tools);
        self.policy.pinned(&grant)
    }

    /// For one that nobody holds, or that cannot be read.
    fn delete_bundle(&mut self, address: Address) -> Result<()> {
        let is_marked = |object: &crate::Object| object.body().contains_key("deleted");
        if !self.view.shelf.has(&address) || self.view.shelf.get(&address).is_some_and(is_marked) {
            return Err(Error::not_found(&address.kind.replace('_', " "), &address.id));
        }
        self.delete(address);
        Ok(())
    }

    /// Makes `holders` the only principals of their kind that have the group.
    fn assign(&mut self, group: &str, kind: &str, holders: &[PrincipalId]) -> Result<()> {
        let earlier = self.policy.with_access_group(group).filter(|it| it.id.kind() == kind && !it.from_file);
        let earlier: Vec<_> = earlier.map(|principal| principal.id.clone()).collect();
        let wanted: std::collections::HashSet<_> = holders.iter().collect();
        for id in earlier.iter().chain(holders) {
            let principal = self.policy.principal(id).filter(|_| id.kind() == kind);
            let principal = principal
                .ok_or_else(|| Error::invalid(format!("There is no {kind} `{id}`; check the id")))?;
            if principal.access_groups.contains(group) == wanted.contains(id) {
                continue;
            }
            if principal.from_file {
                return Err(Error::read_only("key", principal.alias.as_deref().unwrap_or_default()));
            }
            let mut principal = Principal::clone(principal);
            let others = principal.access_groups.iter().map(String::as_str).filter(|other| *other != group);
            principal.access_groups = others.chain(wanted.contains(id).then_some(group)).collect();
            self.put_principal(principal);
        }
        Ok(())
    }
}

impl View<'_> {
    pub fn toolsets(&self) -> Result<Vec<&Arc<Toolset>>> {
        let standing = self.standing()?;
        let mut toolsets: Vec<_> =
            self.policy().toolsets().filter(|it| standing.sees_toolset(&it.id)).collect();
        toolsets.sort_by_key(|toolset| &toolset.name);
        Ok(toolsets)
    }

    pub fn toolset(&self, id: &str) -> Result<Arc<Toolset>> {
        let toolset = self.policy().toolset(id).ok_or_else(|| Error::not_found("toolset", id))?;
        if !self.standing()?.sees_toolset(id) {
            return Err(Error::only("an admin, or a key that is granted this toolset, may read it"));
        }
        Ok(toolset.clone())
    }

    pub fn access_groups(&self) -> Result<Vec<&Arc<AccessGroup>>> {
        self.require_reader("read access groups")?;
        let mut groups: Vec<_> = self.policy().access_groups().collect();
        groups.sort_by_key(|group| &group.name);
        Ok(groups)
    }

    pub fn access_group(&self, id: &str) -> Result<Arc<AccessGroup>> {
        self.require_reader("read access groups")?;
        self.policy().access_group(id).cloned().ok_or_else(|| Error::not_found("access group", id))
    }
}
