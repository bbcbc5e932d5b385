//! Which HTTP routes a key may use.

use serde::{Deserialize, Serialize};

use crate::{Denial, Principal, glob};

/// LiteLLM's shorthand for one route group.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum KeyType {
    #[default]
    Default,
    LlmApi,
    Management,
    ReadOnly,
}

impl KeyType {
    /// The entry of `allowed_routes` that means the same.
    pub fn route_group(self) -> Option<&'static str> {
        match self {
            KeyType::Default => None,
            KeyType::LlmApi => Some("llm_api_routes"),
            KeyType::Management => Some("management_routes"),
            KeyType::ReadOnly => Some("info_routes"),
        }
    }
}

pub(crate) struct Route<'a> {
    method: &'a str,
    sent: &'a str,
    /// Without a final slash.
    path: &'a str,
    area: Area,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Area {
    Tools,
    Runs,
    /// The caller's own credentials for servers, which whoever may call tools needs.
    Accounts,
    /// Managing servers and toolsets.
    Servers,
    /// Managing everything else.
    Management,
    /// In no group, so a new route is closed to limited keys until it is listed here.
    Other,
}

impl<'a> Route<'a> {
    pub(crate) fn new(method: &'a str, sent: &'a str) -> Route<'a> {
        let path = sent.strip_suffix('/').unwrap_or(sent);
        Route { method, sent, path, area: area(path) }
    }

    pub(crate) fn is_for_tools(&self) -> bool {
        self.area == Area::Tools
    }

    pub(crate) fn is_for_runs(&self) -> bool {
        self.area == Area::Runs
    }

    pub(crate) fn is_for_accounts(&self) -> bool {
        self.area == Area::Accounts
    }

    pub(crate) fn is_read(&self) -> bool {
        matches!(self.method, "GET" | "HEAD")
    }

    pub(crate) fn check_key(&self, key: &Principal) -> Result<(), Denial> {
        if !key.allowed_routes.is_empty() && !key.allowed_routes.iter().any(|entry| self.matches(entry)) {
            return Err(Denial::Route { setting: "allowed_routes" });
        }
        if key.key_type.route_group().is_some_and(|group| !self.matches(group)) {
            return Err(Denial::Route { setting: "key_type" });
        }
        Ok(())
    }

    fn matches(&self, entry: &str) -> bool {
        let manages = matches!(self.area, Area::Servers | Area::Management);
        match entry {
            "mcp_inference_routes" | "mcp_routes" | "llm_api_routes" if self.is_for_accounts() => true,
            "mcp_inference_routes" => self.area == Area::Tools,
            "mcp_management_routes" => self.area == Area::Servers,
            "mcp_routes" => matches!(self.area, Area::Tools | Area::Servers),
            "llm_api_routes" => matches!(self.area, Area::Tools | Area::Runs) || self.is_discovery(),
            "management_routes" => manages,
            "info_routes" => manages && self.is_read(),
            "" => false,
            _ if entry.contains('*') => glob::matches(entry, self.path) || glob::matches(entry, self.sent),
            _ => (self.path.strip_prefix(entry.strip_suffix('/').unwrap_or(entry)))
                .is_some_and(|rest| rest.is_empty() || rest.starts_with('/')),
        }
    }

    /// Listing servers, or reading one.
    fn is_discovery(&self) -> bool {
        self.is_read() && matches!(segments(self.path), [Some("v1"), Some("mcp"), Some("server"), _, None])
    }
}

fn area(path: &str) -> Area {
    match segments(path) {
        [Some("mcp" | "sse"), ..]
        | [Some(_), Some("mcp" | "sse"), None, ..]
        | [Some(_), Some("mcp"), Some("sse"), None, _]
        | [Some("toolset" | "servers"), Some(_), Some("mcp" | "sse"), None | Some("sse"), None]
        | [Some("mcp-rest"), Some("tools"), ..]
        | [Some("v1"), Some("mcp"), Some("tools"), None, _] => Area::Tools,
        [Some("v1"), Some("runs" | "capabilities"), ..] => Area::Runs,
        [Some("v1"), Some("accounts"), ..]
        | [Some("v1"), Some("mcp"), Some("user-credentials" | "user-env-vars"), ..]
        | [
            Some("v1"),
            Some("mcp"),
            Some("server"),
            _,
            Some("user-credential" | "oauth-user-credential" | "user-env-vars"),
        ] => Area::Accounts,
        [Some("v1"), Some("mcp"), ..] | [Some("mcp-rest"), Some("test"), ..] => Area::Servers,
        [
            Some("key" | "team" | "user" | "organization" | "customer" | "end_user" | "spend" | "metrics"),
            ..,
        ]
        | [Some("v1"), Some("access_group" | "tenants" | "approvals"), ..]
        | [Some("v1"), Some("reload" | "status" | "explain" | "audit"), ..] => Area::Management,
        _ => Area::Other,
    }
}

fn segments(path: &str) -> [Option<&str>; 5] {
    let mut segments = path.split('/').skip(1);
    std::array::from_fn(|_| segments.next())
}
