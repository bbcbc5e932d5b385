//! The rules of `docs/grants.md`, worked out step by step on whole sets over plain JSON. It shares no code with
//! the crate, which asks about one server at a time.

use std::collections::{BTreeMap, BTreeSet};

use serde_json::Value;

pub(crate) type Set = BTreeSet<String>;

/// Objects by kind, then by id.
#[derive(Debug, Default)]
pub(crate) struct World {
    pub(crate) objects: BTreeMap<(&'static str, String), Value>,
    pub(crate) rules: Value,
}

#[derive(Debug)]
pub(crate) struct Request {
    pub(crate) key: String,
    pub(crate) end_user: Option<String>,
    pub(crate) internal: bool,
    pub(crate) scope: Option<Vec<String>>,
}

#[derive(Debug, PartialEq)]
pub(crate) struct Access {
    pub(crate) tools: Set,
    pub(crate) resources: bool,
}

pub(crate) fn strings(value: &Value) -> Set {
    value.as_array().into_iter().flatten().map(|item| item.as_str().unwrap().to_owned()).collect()
}

fn keys(value: &Value) -> Set {
    value.as_object().into_iter().flat_map(|object| object.keys().cloned()).collect()
}

fn words(server: &Value) -> Vec<&str> {
    ["id", "name", "alias"].iter().filter_map(|field| server[field].as_str()).collect()
}

impl World {
    fn get(&self, kind: &'static str, id: &str) -> Option<&Value> {
        self.objects.get(&(kind, id.to_owned()))
    }

    fn all(&self, kind: &str) -> impl Iterator<Item = &Value> {
        self.objects.iter().filter(move |((found, _), _)| *found == kind).map(|(_, object)| object)
    }

    fn servers_where(&self, test: impl Fn(&Value) -> bool) -> Set {
        self.all("server").filter(|server| test(server)).map(|server| words(server)[0].to_owned()).collect()
    }

    fn resolve(&self, names: &Set) -> Set {
        self.servers_where(|server| words(server).iter().any(|word| names.contains(*word)))
    }

    fn bundled(&self, kind: &'static str, ids: &Value) -> Set {
        let ids = strings(ids);
        let live = ids.iter().filter_map(|id| self.get(kind, id)).filter(|bundle| bundle["deleted"] != true);
        live.flat_map(|bundle| self.resolve(&(&keys(&bundle["tools"]) | &strings(&bundle["servers"]))))
            .collect()
    }

    /// `None` when the principal names nothing.
    fn set(&self, principal: &Value, with_groups: bool) -> Option<Set> {
        let grant = &principal["grant"];
        let names = &strings(&grant["mcp_servers"]) | &keys(&grant["mcp_tool_permissions"]);
        let labels = strings(&grant["mcp_access_groups"]);
        let groups = if with_groups { &principal["access_groups"] } else { &Value::Null };
        let written =
            names.len() + labels.len() + strings(&grant["mcp_toolsets"]).len() + strings(groups).len();
        let mut set = self.resolve(&names);
        set.extend(self.servers_where(|server| !strings(&server["labels"]).is_disjoint(&labels)));
        set.extend(self.bundled("toolset", &grant["mcp_toolsets"]));
        set.extend(self.bundled("group", groups));
        (written > 0).then_some(set)
    }

    fn granted(
        &self,
        [key, team, user, end_user]: [&Value; 4],
        organizations: &[&Value],
        named: bool,
    ) -> Set {
        let on = |rule: &str| self.rules[rule] == true;
        let says = |principal: &Value, word| strings(&principal["grant"]["mcp_servers"]).contains(word);
        let everything = self.servers_where(|_| true);
        if says(key, "no-mcp-servers") {
            return Set::new();
        }
        if user["role"] == "proxy_admin" && key["grant"].is_null() && self.set(user, true).is_none() {
            return everything;
        }
        let team_set =
            if says(team, "all-proxy-mcpservers") { Some(everything) } else { self.set(team, true) };
        let mut key_set = self.set(key, false);
        if says(key, "all-team-mcpservers") {
            key_set.get_or_insert_default().extend(team_set.clone().unwrap_or_default());
        }
        let own_scope = key_set.is_some() || !strings(&key["access_groups"]).is_empty();
        let mut had_set = own_scope || team_set.is_some();
        let mut result = match (key_set, team_set) {
            (key_set, None) => key_set.unwrap_or_default(),
            (None, Some(_)) if on("require_key_mcp_access_defined") => Set::new(),
            (None, Some(team_set)) => team_set,
            (Some(key_set), Some(team_set)) => &key_set & &team_set,
        };
        result.extend(self.bundled("group", &key["access_groups"]));
        let required = (named && on("require_end_user_mcp_access_defined")).then(Set::new);
        for cap in [self.set(end_user, true).or(required), self.set(user, true)].into_iter().flatten() {
            (result, had_set) = (&result & &cap, true);
        }
        for set in organizations.iter().filter_map(|organization| self.set(organization, true)) {
            (result, had_set) = (if had_set { &result & &set } else { set }, true);
        }
        if !(own_scope && on("mcp_allow_all_keys_respects_mcp_scope")) {
            result.extend(self.servers_where(|server| server["open"] == true));
        }
        result
    }

    /// The union of the lists in `by_server` that are for `server`. `None` when there is none.
    fn listed(by_server: &Value, server: &Value) -> Option<Set> {
        let lists = words(server).into_iter().map(|word| &by_server[word]).filter(|list| list.is_array());
        lists.map(strings).reduce(|all, more| &all | &more)
    }

    fn tool_list(&self, principal: &Value, server: &Value) -> Option<Set> {
        let mut lists = vec![Self::listed(&principal["grant"]["mcp_tool_permissions"], server)];
        for (kind, ids) in
            [("toolset", &principal["grant"]["mcp_toolsets"]), ("group", &principal["access_groups"])]
        {
            lists.extend(strings(ids).iter().map(|id| match self.get(kind, id) {
                None => Some(Set::new()),
                Some(bundle) if bundle["deleted"] == true => {
                    Self::listed(&bundle["tools"], server).map(|_| Set::new())
                }
                Some(bundle) => Self::listed(&bundle["tools"], server),
            }));
        }
        lists.into_iter().flatten().reduce(|all, more| &all | &more)
    }

    /// `None` leaves the server out, and `Some(None)` selects all of it.
    fn selected(&self, scope: &[String], server: &Value) -> Option<Option<Set>> {
        let mut tools: Option<Set> = None;
        for name in scope.iter().map(|name| name.to_lowercase()) {
            let mut servers = self.resolve(&Set::from([name.clone()]));
            if servers.is_empty() {
                servers = self.servers_where(|server| strings(&server["labels"]).contains(&name));
            }
            if servers.contains(words(server)[0]) {
                return Some(None);
            }
            let toolset =
                self.all("toolset").find(|found| found["name"] == *name && found["deleted"] != true);
            if let Some(list) = toolset.and_then(|toolset| Self::listed(&toolset["tools"], server)) {
                tools.get_or_insert_default().extend(list);
            }
        }
        tools.map(Some)
    }

    /// By server id, what the request has of `tools`. `None` when the key is refused.
    pub(crate) fn access(&self, request: &Request, tools: &[&str]) -> Option<BTreeMap<String, Access>> {
        let nobody = &Value::Null;
        let required = |kind, id: &Value| id.as_str().map_or(Some(nobody), |id| self.get(kind, id));
        let key = self.get("key", &request.key)?;
        let team = required("team", &key["team"])?;
        let organizations = [
            required("organization", &key["organization"])?,
            required("organization", &team["organization"])?,
        ];
        let user = required("user", &key["user"]).unwrap_or(nobody);
        let end_user = request.end_user.as_ref().and_then(|id| self.get("end_user", id)).unwrap_or(nobody);
        let everyone = [key, team, user, end_user, organizations[0], organizations[1]];
        if everyone.iter().any(|principal| principal["blocked"] == true) {
            return None;
        }

        let mut reached = BTreeMap::new();
        for id in self.granted([key, team, user, end_user], &organizations, request.end_user.is_some()) {
            let server = self.get("server", &id)?;
            let selected = request.scope.as_ref().map_or(Some(None), |scope| self.selected(scope, server));
            let Some(selected) = selected.filter(|_| request.internal || server["private"] != true) else {
                continue;
            };
            let mut resources = selected.is_none();
            let mut lists = vec![selected, Some(strings(&server["allowed"])).filter(|list| !list.is_empty())];
            let mut refused = strings(&server["disallowed"]);
            for principal in everyone {
                let list = self.tool_list(principal, server);
                resources &= list.is_none() || principal["grant"]["mcp_resources"] == true;
                lists.push(list);
                refused.extend(strings(&principal["grant"]["blocked_tools"]));
            }
            let mut tools: Set = tools.iter().map(|tool| tool.to_string()).collect();
            for list in lists.iter().flatten().filter(|list| !list.contains("*")) {
                tools = &tools & list;
            }
            tools.retain(|tool| !refused.contains(tool));
            tools
                .retain(|tool| words(server).iter().all(|word| !refused.contains(&format!("{word}-{tool}"))));
            reached.insert(id, Access { tools, resources });
        }
        Some(reached)
    }
}
