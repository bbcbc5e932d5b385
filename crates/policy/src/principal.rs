//! Keys, teams, users, organizations and end users: five kinds of one thing.
//!
//! These types are stored as JSON, so their fields' names must not change.

use std::collections::BTreeMap;
use std::fmt;
use std::sync::Arc;

use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use crate::grant::is_default;
use crate::{Details, Grant, KeyHash, KeyType, Names, ServerRules};

/// Anything that can hold a grant and limits. Fields that do not apply to its kind are ignored.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Principal {
    pub id: PrincipalId,
    #[serde(default, skip_serializing_if = "is_default")]
    pub alias: Option<String>,
    /// `None` differs from an empty grant only on an admin's key, which then reaches every server.
    #[serde(default, skip_serializing_if = "is_default")]
    pub grant: Option<Grant>,
    /// Ids of [`AccessGroup`](crate::AccessGroup)s.
    #[serde(default, skip_serializing_if = "is_default")]
    pub access_groups: Names,
    /// A user's role. A key with none takes its user's.
    #[serde(default, skip_serializing_if = "is_default")]
    pub role: Option<Role>,
    /// Whether a key may answer its tenant's approvals, as an admin may.
    #[serde(default, skip_serializing_if = "is_default")]
    pub can_approve: bool,
    /// Whether a key is offered the search tools in place of its catalogue, as its grant may also say.
    #[serde(default, skip_serializing_if = "is_default")]
    pub tool_search: bool,
    /// A key's team.
    #[serde(default, skip_serializing_if = "is_default")]
    pub team: Option<Arc<str>>,
    /// A key's user, who need not exist as a principal.
    #[serde(default, skip_serializing_if = "is_default")]
    pub user: Option<Arc<str>>,
    /// A key's or a team's organization.
    #[serde(default, skip_serializing_if = "is_default")]
    pub organization: Option<Arc<str>>,
    /// A team's or an organization's members, by user id.
    #[serde(default, skip_serializing_if = "is_default")]
    pub members: BTreeMap<Arc<str>, MemberRole>,
    /// The paths, patterns and route groups that a key may use. Empty: all.
    #[serde(default, skip_serializing_if = "is_default")]
    pub allowed_routes: Names,
    /// Limits a key's routes, on top of `allowed_routes`.
    #[serde(default, skip_serializing_if = "is_default")]
    pub key_type: KeyType,
    /// The models that its runs may use, as names or patterns. Empty: all.
    #[serde(default, skip_serializing_if = "is_default")]
    pub models: Names,
    #[serde(default, skip_serializing_if = "is_default")]
    pub limits: Limits,
    #[serde(default, skip_serializing_if = "is_default")]
    pub blocked: bool,
    #[serde(default, skip_serializing_if = "is_default")]
    pub expires: Option<Timestamp>,
    /// The secret that a key had before it was regenerated, while that is still accepted.
    #[serde(default, skip_serializing_if = "is_default")]
    pub previous_key: Option<Box<PreviousKey>>,
    #[serde(default, skip_serializing_if = "is_default")]
    pub tags: Names,
    #[serde(default, skip_serializing_if = "is_default")]
    pub details: Details,
    /// Defined in a config file, so read-only over the API and never stored.
    #[serde(skip)]
    pub from_file: bool,
}

impl Principal {
    pub fn new(id: PrincipalId) -> Principal {
        Principal {
            id,
            alias: None,
            grant: None,
            access_groups: Names::default(),
            role: None,
            can_approve: false,
            tool_search: false,
            team: None,
            user: None,
            organization: None,
            members: BTreeMap::new(),
            allowed_routes: Names::default(),
            key_type: KeyType::default(),
            models: Names::default(),
            limits: Limits::default(),
            blocked: false,
            expires: None,
            previous_key: None,
            tags: Names::default(),
            details: Details::default(),
            from_file: false,
        }
    }

    /// The hashes that may authenticate as this key: its own, and the one from before it was regenerated.
    pub fn key_hashes(&self) -> impl Iterator<Item = KeyHash> {
        let previous = self.id.key().and(self.previous_key.as_ref()).map(|previous| previous.hash);
        self.id.key().into_iter().chain(previous)
    }

    pub fn is_expired(&self, now: Timestamp) -> bool {
        self.expires.is_some_and(|expires| expires <= now)
    }

    /// Whether `allowed_routes` or `key_type` limits this key.
    pub fn is_route_limited(&self) -> bool {
        !self.allowed_routes.is_empty() || self.key_type != KeyType::Default
    }
}

#[derive(Clone, Debug, PartialEq, Eq, Hash, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum PrincipalId {
    Key(KeyHash),
    Team(Arc<str>),
    User(Arc<str>),
    Organization(Arc<str>),
    EndUser(Arc<str>),
}

impl PrincipalId {
    /// `key`, `team`, `user`, `organization` or `end_user`.
    pub fn kind(&self) -> &'static str {
        match self {
            PrincipalId::Key(_) => "key",
            PrincipalId::Team(_) => "team",
            PrincipalId::User(_) => "user",
            PrincipalId::Organization(_) => "organization",
            PrincipalId::EndUser(_) => "end_user",
        }
    }

    pub fn key(&self) -> Option<KeyHash> {
        match self {
            PrincipalId::Key(hash) => Some(*hash),
            _ => None,
        }
    }

    /// The principal as a sentence names it.
    pub fn described(&self) -> impl fmt::Display {
        fmt::from_fn(move |f| match self {
            PrincipalId::Key(_) => f.write_str("the key"),
            PrincipalId::EndUser(id) => write!(f, "end user `{id}`"),
            _ => write!(f, "{} `{self}`", self.kind()),
        })
    }
}

/// The id without its kind: a key's hash, or the id of anything else.
impl fmt::Display for PrincipalId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            PrincipalId::Key(hash) => hash.fmt(f),
            PrincipalId::Team(id)
            | PrincipalId::User(id)
            | PrincipalId::Organization(id)
            | PrincipalId::EndUser(id) => id.fmt(f),
        }
    }
}

/// What a caller may manage, within its tenant.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Role {
    ProxyAdmin,
    ProxyAdminViewer,
    OrgAdmin,
    #[default]
    InternalUser,
    InternalUserViewer,
}

impl Role {
    pub fn name(self) -> &'static str {
        match self {
            Role::ProxyAdmin => "proxy_admin",
            Role::ProxyAdminViewer => "proxy_admin_viewer",
            Role::OrgAdmin => "org_admin",
            Role::InternalUser => "internal_user",
            Role::InternalUserViewer => "internal_user_viewer",
        }
    }

    pub fn is_read_only(self) -> bool {
        matches!(self, Role::ProxyAdminViewer | Role::InternalUserViewer)
    }

    /// Whether the role may read every object of its tenant.
    pub fn reads_everything(self) -> bool {
        matches!(self, Role::ProxyAdmin | Role::ProxyAdminViewer)
    }

    pub(crate) fn includes(self, other: Role) -> bool {
        self == other
            || matches!(
                (self, other),
                (Role::ProxyAdmin, _) | (_, Role::InternalUserViewer) | (Role::OrgAdmin, Role::InternalUser)
            )
    }
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum MemberRole {
    Admin,
    #[default]
    User,
}

/// The grace period of a regenerated key. The old secret acts as the new key, with its grants and limits.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct PreviousKey {
    pub hash: KeyHash,
    pub expires: Timestamp,
}

/// How much a principal may use. The gateway does the counting.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Limits {
    /// Calls a minute.
    #[serde(skip_serializing_if = "is_default")]
    pub rpm: Option<u64>,
    /// Calls a minute to one server, by its id, name or alias.
    #[serde(skip_serializing_if = "is_default")]
    pub server_rpm: BTreeMap<String, u64>,
    /// Calls in flight.
    #[serde(skip_serializing_if = "is_default")]
    pub parallel: Option<u64>,
    #[serde(skip_serializing_if = "is_default")]
    pub budget: Option<f64>,
    /// How often the budget starts afresh. `None`: never.
    #[serde(skip_serializing_if = "is_default")]
    pub budget_period_seconds: Option<u64>,
}

impl Limits {
    /// The tightest `server_rpm` entry that names `server`.
    pub fn rpm_for(&self, server: &ServerRules) -> Option<u64> {
        server.words().filter_map(|word| self.server_rpm.get(word)).min().copied()
    }
}
