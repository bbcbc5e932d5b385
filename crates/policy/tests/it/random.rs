//! Seeded edits and requests over few enough names that they often meet.

use fastrand::Rng;
use serde_json::{Map, Value, json};

use crate::fixture::TOOLS;
use crate::reference::Request;

pub(crate) const SERVERS: &[&str] = &["s0", "s1", "s2", "s3"];
pub(crate) const KEYS: &[&str] = &["k0", "k1", "k2"];
pub(crate) const KINDS: &[(&str, &[&str])] = &[
    ("server", SERVERS),
    ("key", KEYS),
    ("team", &["t0", "t1"]),
    ("user", &["u0", "u1"]),
    ("organization", &["o0", "o1"]),
    ("end_user", &["e0"]),
    ("toolset", &["set0", "set1"]),
    ("group", &["g0", "g1"]),
];
const WORDS: &[&str] = &["s0", "s1", "s2", "s3", "s0name0", "s1name1", "s2alias", "s3alias", "gone"];
const LABELS: &[&str] = &["dev", "ops", "s2alias"];

pub(crate) struct Random(pub(crate) Rng);

impl Random {
    pub(crate) fn chance(&mut self, percent: u32) -> bool {
        self.0.u32(..100) < percent
    }

    pub(crate) fn one<T: Copy>(&mut self, from: &[T]) -> T {
        from[self.0.usize(..from.len())]
    }

    fn maybe(&mut self, percent: u32, from: &[&'static str]) -> Option<&'static str> {
        self.chance(percent).then(|| self.one(from))
    }

    /// Up to `most` items in `percent` of cases, else none.
    fn some(&mut self, percent: u32, most: usize, from: &[&'static str]) -> Vec<&'static str> {
        let count = if self.chance(percent) { self.0.usize(1..=most) } else { 0 };
        (0..count).map(|_| self.one(from)).collect()
    }

    fn tool_lists(&mut self, percent: u32) -> Map<String, Value> {
        let servers = self.some(percent, 2, WORDS);
        servers
            .into_iter()
            .map(|word| (word.into(), json!(self.some(85, 3, &["add", "multiply", "fail", "*"]))))
            .collect()
    }

    fn grant(&mut self) -> Value {
        let mut servers = self.some(60, 5, WORDS);
        servers.extend(self.maybe(20, &["no-mcp-servers", "all-proxy-mcpservers", "all-team-mcpservers"]));
        let mut lists = self.tool_lists(30);
        lists.extend(self.maybe(5, WORDS).map(|word| (word.into(), Value::Null)));
        json!({
            "mcp_servers": servers,
            "mcp_access_groups": self.some(20, 2, LABELS),
            "mcp_toolsets": self.some(15, 2, &["set0", "set1"]),
            "mcp_tool_permissions": lists,
            "blocked_tools": self.some(15, 2, &["fail", "s0-add", "s2alias-multiply"]),
            "mcp_resources": self.chance(30),
        })
    }

    pub(crate) fn object(&mut self, kind: &str, id: &str) -> Value {
        match kind {
            "server" => json!({
                "id": id,
                "name": format!("{id}name{}", self.0.u8(..2)),
                "alias": self.chance(60).then(|| format!("{id}alias")),
                "labels": self.some(50, 2, LABELS),
                "open": self.chance(15),
                "private": self.chance(15),
                "allowed": self.some(15, 3, &TOOLS),
                "disallowed": self.some(15, 1, &TOOLS),
            }),
            "toolset" | "group" => json!({
                "id": id,
                "name": format!("{id}name"),
                "servers": self.some(if kind == "group" { 70 } else { 0 }, 2, WORDS),
                "tools": self.tool_lists(70),
                "deleted": self.chance(15),
            }),
            _ => {
                let only = |kinds: &[&str], percent| if kinds.contains(&kind) { percent } else { 0 };
                json!({
                    "grant": self.chance(60).then(|| self.grant()),
                    "access_groups": self.some(only(&["key", "team"], 20), 2, &["g0", "g1"]),
                    "role": self.maybe(only(&["user"], 30), &["proxy_admin", "internal_user"]),
                    "team": self.maybe(only(&["key"], 50), &["t0", "t1"]),
                    "user": self.maybe(only(&["key"], 40), &["u0", "u1"]),
                    "organization": self.maybe(only(&["key", "team"], 30), &["o0", "o1"]),
                    "blocked": self.chance(3),
                })
            }
        }
    }

    pub(crate) fn rules(&mut self) -> Value {
        json!({
            "require_key_mcp_access_defined": self.chance(25),
            "require_end_user_mcp_access_defined": self.chance(25),
            "mcp_allow_all_keys_respects_mcp_scope": self.chance(25),
        })
    }

    pub(crate) fn request(&mut self, key: &str) -> Request {
        let scope =
            self.some(30, 3, &["s0", "S1NAME1", "s2alias", "Dev", "ops", "set0name", "SET1name", "gone"]);
        Request {
            key: key.into(),
            end_user: self.maybe(30, &["e0", "e0", "unregistered"]).map(String::from),
            internal: self.chance(60),
            scope: (!scope.is_empty()).then(|| scope.into_iter().map(String::from).collect()),
        }
    }
}
