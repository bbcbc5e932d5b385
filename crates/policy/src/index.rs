//! The snapshot's secondary indexes. Each is structurally shared, and an edit costs O(log n).

use std::cmp::Ordering;
use std::sync::Arc;

use imbl::{OrdMap, OrdSet};

use crate::{Principal, PrincipalId};

/// From a name, ignoring ASCII case, to the ids that bear it.
#[derive(Clone, Debug)]
pub(crate) struct NameIndex<Id: Ord>(OrdMap<Arc<str>, OrdSet<Id>>);

impl<Id: Ord> Default for NameIndex<Id> {
    fn default() -> Self {
        NameIndex(OrdMap::new())
    }
}

impl<Id: Ord + Clone> NameIndex<Id> {
    pub(crate) fn insert(&mut self, name: &str, id: &Id) {
        self.0.entry(name.to_ascii_lowercase().into()).or_default().insert(id.clone());
    }

    pub(crate) fn remove(&mut self, name: &str, id: &Id) {
        let name = name.to_ascii_lowercase();
        if let Some(ids) = self.0.get_mut(name.as_str()) {
            ids.remove(id);
            if ids.is_empty() {
                self.0.remove(name.as_str());
            }
        }
    }

    /// Allocates only for a name longer than any that MCP allows.
    pub(crate) fn get(&self, name: &str) -> Option<&OrdSet<Id>> {
        let mut buffer = [0; 128];
        let Some(folded) = buffer.get_mut(..name.len()) else {
            return self.0.get(name.to_ascii_lowercase().as_str());
        };
        folded.copy_from_slice(name.as_bytes());
        folded.make_ascii_lowercase();
        self.0.get(str::from_utf8(folded).ok()?)
    }

    pub(crate) fn ids<'a>(&'a self, name: &str) -> impl Iterator<Item = &'a Id> + use<'a, Id> {
        self.get(name).into_iter().flatten()
    }
}

/// The field by which a principal refers to a name.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Link {
    Alias,
    Team,
    User,
    Organization,
    Member,
    AccessGroup,
    Toolset,
    /// Under the empty name, whoever has any.
    Constraints,
}

/// From a name to the principals that refer to it. One flat set, since a set per name would cost more than the
/// principals themselves where most names have one.
#[derive(Clone, Debug, Default)]
pub(crate) struct LinkIndex(OrdSet<Entry>);

#[derive(Clone, Debug)]
struct Entry {
    link: Link,
    name: Arc<str>,
    /// `None` only to start a search: it sorts first.
    principal: Option<Arc<Principal>>,
}

impl LinkIndex {
    pub(crate) fn insert(&mut self, principal: &Arc<Principal>) {
        for entry in entries(principal) {
            self.0.insert(entry);
        }
    }

    pub(crate) fn remove(&mut self, principal: &Arc<Principal>) {
        for entry in entries(principal) {
            self.0.remove(&entry);
        }
    }

    /// In the order of their ids.
    pub(crate) fn get<'a>(
        &'a self,
        link: Link,
        name: &str,
    ) -> impl Iterator<Item = &'a Arc<Principal>> + use<'a> {
        let name: Arc<str> = name.into();
        self.0
            .range(Entry { link, name: name.clone(), principal: None }..)
            .take_while(move |entry| entry.link == link && entry.name == name)
            .filter_map(|entry| entry.principal.as_ref())
    }
}

fn entries(principal: &Arc<Principal>) -> impl Iterator<Item = Entry> {
    let is_constrained = principal.grant.iter().any(|grant| !grant.mcp_tool_constraints.is_empty());
    let single = [
        (Link::Alias, principal.alias.as_deref().map(Arc::from)),
        (Link::Team, principal.team.clone()),
        (Link::User, principal.user.clone()),
        (Link::Organization, principal.organization.clone()),
        (Link::Constraints, is_constrained.then(Arc::default)),
    ];
    let toolsets = principal.grant.iter().flat_map(|grant| &grant.mcp_toolsets);
    (single.into_iter().filter_map(|(link, name)| Some((link, name?))))
        .chain(principal.members.keys().map(|user| (Link::Member, user.clone())))
        .chain(principal.access_groups.iter().map(|id| (Link::AccessGroup, id.as_str().into())))
        .chain(toolsets.map(|id| (Link::Toolset, id.as_str().into())))
        .map(|(link, name)| Entry { link, name, principal: Some(principal.clone()) })
}

impl Entry {
    fn key(&self) -> (Link, &str, Option<&PrincipalId>) {
        (self.link, &self.name, self.principal.as_ref().map(|principal| &principal.id))
    }
}

impl Ord for Entry {
    fn cmp(&self, other: &Entry) -> Ordering {
        self.key().cmp(&other.key())
    }
}

impl PartialOrd for Entry {
    fn partial_cmp(&self, other: &Entry) -> Option<Ordering> {
        Some(self.cmp(other))
    }
}

impl PartialEq for Entry {
    fn eq(&self, other: &Entry) -> bool {
        self.key() == other.key()
    }
}

impl Eq for Entry {}
