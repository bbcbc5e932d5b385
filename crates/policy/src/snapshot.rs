//! One tenant's servers and principals at one moment.

use std::sync::Arc;

use imbl::{OrdMap, OrdSet};
use serde::{Deserialize, Serialize};

use crate::index::{Link, LinkIndex, NameIndex};
use crate::server::Target;
use crate::{AccessGroup, Admission, KeyHash, Principal, PrincipalId, ServerId, ServerRules, Toolset};

/// Everything that a decision reads. A clone is O(1) and an edit O(log n), so a writer clones, edits and
/// publishes while readers go on with the old one.
///
/// Each `put_` replaces the object with the same id, and each `remove_` leaves references to it in place:
/// they then grant nothing.
#[derive(Clone, Debug, Default)]
pub struct Snapshot {
    rules: Rules,
    admission: Option<Arc<Admission>>,
    servers: OrdMap<ServerId, Arc<ServerRules>>,
    /// By id, name and alias.
    server_words: NameIndex<ServerId>,
    labels: NameIndex<ServerId>,
    header_words: NameIndex<ServerId>,
    open_servers: OrdSet<ServerId>,
    principals: OrdMap<PrincipalId, Arc<Principal>>,
    links: LinkIndex,
    previous_keys: OrdMap<KeyHash, Arc<Principal>>,
    toolsets: OrdMap<Arc<str>, Arc<Toolset>>,
    toolset_names: NameIndex<Arc<str>>,
    access_groups: OrdMap<Arc<str>, Arc<AccessGroup>>,
}

/// A tenant's switches, named as in LiteLLM's `general_settings`.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct Rules {
    /// A key that names no servers does not inherit its team's.
    pub require_key_mcp_access_defined: bool,
    /// A request for an end user who has no servers of their own reaches only the open ones.
    pub require_end_user_mcp_access_defined: bool,
    /// A key that names servers does not also get the open ones.
    pub mcp_allow_all_keys_respects_mcp_scope: bool,
    /// `user_mcp_management_mode: view_all`.
    pub view_all: bool,
}

impl Snapshot {
    pub fn new() -> Snapshot {
        Snapshot::default()
    }

    pub(crate) fn rules(&self) -> &Rules {
        &self.rules
    }

    pub fn set_rules(&mut self, rules: Rules) {
        self.rules = rules;
    }

    /// With `None`, no [`Person`](crate::Person) is let in.
    pub fn set_admission(&mut self, admission: Option<Admission>) {
        self.admission = admission.map(Arc::new);
    }

    pub(crate) fn admission(&self) -> Option<&Admission> {
        self.admission.as_deref()
    }
}

/// Servers.
impl Snapshot {
    pub fn put_server(&mut self, server: impl Into<Arc<ServerRules>>) {
        let server = server.into();
        self.remove_server(&server.id);
        server.words().for_each(|word| self.server_words.insert(word, &server.id));
        server.labels.iter().for_each(|label| self.labels.insert(label, &server.id));
        server.header_words().for_each(|word| self.header_words.insert(&word, &server.id));
        if server.allow_all_keys {
            self.open_servers.insert(server.id.clone());
        }
        self.servers.insert(server.id.clone(), server);
    }

    pub fn remove_server(&mut self, id: &ServerId) -> Option<Arc<ServerRules>> {
        let server = self.servers.remove(id)?;
        server.words().for_each(|word| self.server_words.remove(word, id));
        server.labels.iter().for_each(|label| self.labels.remove(label, id));
        server.header_words().for_each(|word| self.header_words.remove(&word, id));
        self.open_servers.remove(id);
        Some(server)
    }

    pub fn server(&self, id: &ServerId) -> Option<&Arc<ServerRules>> {
        self.servers.get(id)
    }

    /// By id, else alias, else name, else any of them in another case.
    pub fn find_server(&self, word: &str) -> Option<&Arc<ServerRules>> {
        self.servers.get(word).or_else(|| {
            let ids = self.server_words.get(word)?;
            // Iterating allocates, and a name nearly always has one bearer.
            if ids.len() == 1 {
                return self.servers.get(ids.get_min()?);
            }
            let candidates = ids.iter().filter_map(|id| self.servers.get(id));
            candidates.min_by_key(|server| (server.alias.as_deref() != Some(word), server.name != word))
        })
    }

    /// In the order of their ids.
    pub fn servers(&self) -> impl ExactSizeIterator<Item = &Arc<ServerRules>> {
        self.servers.values()
    }

    pub(crate) fn target<'a>(&self, rules: &'a ServerRules) -> Target<'a> {
        let unclaimed = |word: &&str| !self.servers.contains_key(*word);
        let alias = rules.alias.as_deref().filter(|alias| *alias != rules.name);
        let words =
            [Some(rules.id.as_str()), Some(rules.name.as_str()).filter(unclaimed), alias.filter(unclaimed)];
        Target { rules, words }
    }

    /// Whether it is among some server's [`ServerRules::header_words`].
    pub fn has_header_word(&self, word: &str) -> bool {
        self.header_words.get(word).is_some()
    }

    pub(crate) fn server_words(&self) -> &NameIndex<ServerId> {
        &self.server_words
    }

    pub(crate) fn labelled(&self) -> &NameIndex<ServerId> {
        &self.labels
    }

    pub(crate) fn open_servers(&self) -> impl Iterator<Item = &ServerId> {
        self.open_servers.iter()
    }
}

/// Principals. Every listing is in the order of their ids, so keys come first.
impl Snapshot {
    pub fn put_principal(&mut self, principal: impl Into<Arc<Principal>>) {
        let principal = principal.into();
        self.remove_principal(&principal.id);
        self.links.insert(&principal);
        if let (PrincipalId::Key(_), Some(previous)) = (&principal.id, &principal.previous_key) {
            self.previous_keys.insert(previous.hash, principal.clone());
        }
        self.principals.insert(principal.id.clone(), principal);
    }

    pub fn remove_principal(&mut self, id: &PrincipalId) -> Option<Arc<Principal>> {
        let principal = self.principals.remove(id)?;
        self.links.remove(&principal);
        if let Some(previous) = &principal.previous_key
            && self.previous_keys.get(&previous.hash).is_some_and(|holder| holder.id == *id)
        {
            self.previous_keys.remove(&previous.hash);
        }
        Some(principal)
    }

    pub fn principal(&self, id: &PrincipalId) -> Option<&Arc<Principal>> {
        self.principals.get(id)
    }

    pub fn principals(&self) -> impl ExactSizeIterator<Item = &Arc<Principal>> {
        self.principals.values()
    }

    /// The principals from `first` on. Starting at an empty team id, say, skips the keys and gives the teams first.
    pub fn principals_from(&self, first: PrincipalId) -> impl Iterator<Item = &Arc<Principal>> {
        self.principals.range(first..).map(|(_, principal)| principal)
    }

    /// The principals of any kind that have exactly this alias.
    pub(crate) fn with_alias<'a>(
        &'a self,
        alias: &str,
    ) -> impl Iterator<Item = &'a Arc<Principal>> + use<'a> {
        self.links.get(Link::Alias, alias)
    }

    pub fn key_by_alias(&self, alias: &str) -> Option<&Arc<Principal>> {
        self.with_alias(alias).next().filter(|principal| principal.id.key().is_some())
    }

    /// The keys of a team or a user; the keys and teams of an organization.
    pub fn owned_by<'a>(&'a self, owner: &PrincipalId) -> impl Iterator<Item = &'a Arc<Principal>> + use<'a> {
        let owned = match owner {
            PrincipalId::Team(id) => Some(self.links.get(Link::Team, id)),
            PrincipalId::User(id) => Some(self.links.get(Link::User, id)),
            PrincipalId::Organization(id) => Some(self.links.get(Link::Organization, id)),
            PrincipalId::Key(_) | PrincipalId::EndUser(_) => None,
        };
        owned.into_iter().flatten()
    }

    /// The teams and organizations that have `user` among their members.
    pub fn memberships<'a>(&'a self, user: &str) -> impl Iterator<Item = &'a Arc<Principal>> + use<'a> {
        self.links.get(Link::Member, user)
    }

    /// Each constrained tool, as its holder and the words for server and tool, that every such server `lacks`.
    pub fn idle_constraints(
        &self,
        lacks: impl Fn(&ServerRules, &str) -> bool,
    ) -> impl Iterator<Item = (&Principal, [&str; 2])> {
        let named = self.links.get(Link::Constraints, "").flat_map(|holder| {
            let tools = holder.grant.iter().flat_map(|grant| grant.mcp_tool_constraints.tools());
            tools.map(move |words| (&**holder, words))
        });
        let mut verdicts = std::collections::HashMap::new();
        named.filter(move |&(_, [server, tool])| {
            *verdicts.entry([server, tool]).or_insert_with(|| match server {
                crate::Constraint::ANY => {
                    !self.servers.is_empty() && self.servers().all(|rules| lacks(rules, tool))
                }
                _ => self.find_server(server).is_some_and(|rules| lacks(rules, tool)),
            })
        })
    }

    pub fn with_toolset<'a>(&'a self, id: &str) -> impl Iterator<Item = &'a Arc<Principal>> + use<'a> {
        self.links.get(Link::Toolset, id)
    }

    pub fn with_access_group<'a>(&'a self, id: &str) -> impl Iterator<Item = &'a Arc<Principal>> + use<'a> {
        self.links.get(Link::AccessGroup, id)
    }

    /// The key that `hash` was regenerated into.
    pub(crate) fn successor(&self, hash: &KeyHash) -> Option<&Arc<Principal>> {
        self.previous_keys.get(hash)
    }

    pub fn knows_key(&self, hash: &KeyHash) -> bool {
        self.key_of(hash).is_some()
    }

    /// The key that has this secret now, or had it before it was regenerated.
    pub fn key_of(&self, hash: &KeyHash) -> Option<&Arc<Principal>> {
        self.principal(&PrincipalId::Key(*hash)).or_else(|| self.successor(hash))
    }
}

/// Toolsets and access groups. The public lookups leave out those marked `deleted`.
impl Snapshot {
    pub fn put_toolset(&mut self, toolset: impl Into<Arc<Toolset>>) {
        let toolset = toolset.into();
        self.remove_toolset(&toolset.id);
        if !toolset.deleted {
            self.toolset_names.insert(&toolset.name, &toolset.id);
        }
        self.toolsets.insert(toolset.id.clone(), toolset);
    }

    /// Nothing then says which servers the toolset narrowed, so a principal that still has it keeps only the
    /// tools that it lists elsewhere. While there is such a principal, prefer [`Toolset::deleted`].
    pub fn remove_toolset(&mut self, id: &str) -> Option<Arc<Toolset>> {
        let toolset = self.toolsets.remove(id)?;
        self.toolset_names.remove(&toolset.name, &toolset.id);
        Some(toolset)
    }

    pub fn toolset(&self, id: &str) -> Option<&Arc<Toolset>> {
        self.toolset_or_deleted(id).filter(|toolset| !toolset.deleted)
    }

    /// By id, else by name in any case.
    pub fn find_toolset(&self, word: &str) -> Option<&Arc<Toolset>> {
        self.toolset(word).or_else(|| self.toolset(self.toolset_names.get(word)?.get_min()?))
    }

    pub fn toolsets(&self) -> impl Iterator<Item = &Arc<Toolset>> {
        self.toolsets.values().filter(|toolset| !toolset.deleted)
    }

    pub fn put_access_group(&mut self, group: impl Into<Arc<AccessGroup>>) {
        let group = group.into();
        self.access_groups.insert(group.id.clone(), group);
    }

    /// See [`Snapshot::remove_toolset`], and prefer [`AccessGroup::deleted`] likewise.
    pub fn remove_access_group(&mut self, id: &str) -> Option<Arc<AccessGroup>> {
        self.access_groups.remove(id)
    }

    pub fn access_group(&self, id: &str) -> Option<&Arc<AccessGroup>> {
        self.access_group_or_deleted(id).filter(|group| !group.deleted)
    }

    pub fn access_groups(&self) -> impl Iterator<Item = &Arc<AccessGroup>> {
        self.access_groups.values().filter(|group| !group.deleted)
    }

    pub(crate) fn toolset_or_deleted(&self, id: &str) -> Option<&Arc<Toolset>> {
        self.toolsets.get(id)
    }

    pub(crate) fn access_group_or_deleted(&self, id: &str) -> Option<&Arc<AccessGroup>> {
        self.access_groups.get(id)
    }
}
