//! A small tenant that tests fill from JSON.

use jiff::Timestamp;
use serde_json::{Value, json};
use toolyard_policy::*;

pub(crate) const NOW: Timestamp = Timestamp::constant(1_800_000_000, 0);
pub(crate) const TOOLS: [&str; 3] = ["add", "multiply", "fail"];

/// Servers `a` (alias `alpha`, label `dev`), `b` (label `dev`), `c` and `open`, with the ids `id-a` and so on;
/// the toolset `adders`; and the access groups `has-c` and `c-add`.
pub(crate) struct Yard(pub(crate) Snapshot);

impl Yard {
    pub(crate) fn new() -> Yard {
        let mut snapshot = Snapshot::new();
        for name in ["a", "b", "c", "open"] {
            let mut server = ServerRules::new(format!("id-{name}"), name);
            server.alias = (name == "a").then(|| "alpha".into());
            server.labels = (name < "c").then_some("dev").into_iter().collect();
            server.allow_all_keys = name == "open";
            snapshot.put_server(server);
        }
        let toolset = json!({"id": "adders", "name": "Sums", "tools": {"id-a": ["add"], "id-b": ["add"]}});
        snapshot.put_toolset(parse::<Toolset>(toolset));
        snapshot.put_access_group(parse::<AccessGroup>(json!({"id": "has-c", "servers": ["id-c"]})));
        snapshot.put_access_group(parse::<AccessGroup>(json!({"id": "c-add", "tools": {"id-c": ["add"]}})));
        Yard(snapshot)
    }

    /// Each member is a principal by its kind, or `rules`. The key belongs to the team, user and organization
    /// that are there, and each has its kind for an id.
    pub(crate) fn of(members: Value) -> Yard {
        let mut yard = Yard::new();
        let mut own = members.get("key").cloned().unwrap_or(json!({}));
        for (kind, fields) in members.as_object().unwrap() {
            match kind.as_str() {
                "key" => {}
                "rules" => yard.0.set_rules(parse(fields.clone())),
                _ => yard.0.put_principal(principal(json!({kind: kind}), fields.clone())),
            }
            if ["team", "user", "organization"].contains(&kind.as_str()) {
                own[kind] = json!(kind);
            }
        }
        yard.0.put_principal(key("sk-own", own));
        yard
    }

    pub(crate) fn edit_server(&mut self, name: &str, edit: impl FnOnce(&mut ServerRules)) {
        let mut server = ServerRules::clone(self.0.find_server(name).unwrap());
        edit(&mut server);
        self.0.put_server(server);
    }

    pub(crate) fn standing<'a>(&'a self, caller: &'a Caller) -> Standing<'a> {
        self.0.standing(caller, NOW).unwrap()
    }

    pub(crate) fn permit<'a>(&'a self, caller: &'a Caller, name: &str) -> Result<Permit<'a>, Denial> {
        self.0.standing(caller, NOW)?.server(&format!("id-{name}").into())
    }

    pub(crate) fn servers(&self, caller: &Caller) -> String {
        let permits = self.standing(caller).servers();
        permits.iter().map(|permit| permit.rules().name.as_str()).collect::<Vec<_>>().join(" ")
    }

    pub(crate) fn tools(&self, caller: &Caller, server: &str) -> String {
        let permit = self.permit(caller, server).unwrap();
        TOOLS.into_iter().filter(|tool| permit.tool(tool).is_ok()).collect::<Vec<_>>().join(" ")
    }
}

#[track_caller]
pub(crate) fn parse<T: serde::de::DeserializeOwned>(value: Value) -> T {
    serde_json::from_value(value).unwrap()
}

pub(crate) fn principal(id: Value, mut fields: Value) -> Principal {
    fields["id"] = id;
    parse(fields)
}

pub(crate) fn key(secret: &str, fields: Value) -> Principal {
    principal(json!({"key": KeyHash::of(secret)}), fields)
}

pub(crate) fn caller_with(secret: &str) -> Caller {
    Caller::new(TenantId::default(), Subject::Key(KeyHash::of(secret)))
}

pub(crate) fn own() -> Caller {
    caller_with("sk-own")
}

pub(crate) fn own_id() -> PrincipalId {
    PrincipalId::Key(KeyHash::of("sk-own"))
}

pub(crate) fn for_end_user() -> Caller {
    let mut caller = own();
    caller.end_user = Some("end_user".into());
    caller
}

pub(crate) fn master() -> Caller {
    Caller::new(TenantId::default(), Subject::Master)
}

pub(crate) fn scoped(mut caller: Caller, scope: Scope) -> Caller {
    caller.scope = scope;
    caller
}

/// A principal with these `mcp_servers`, given with spaces between.
pub(crate) fn has(servers: &str) -> Value {
    json!({"grant": {"mcp_servers": servers.split_whitespace().collect::<Vec<_>>()}})
}

/// A principal with these tools of server `a`.
pub(crate) fn lists(tools: &str) -> Value {
    json!({"grant": {"mcp_tool_permissions": {"a": tools.split_whitespace().collect::<Vec<_>>()}}})
}
