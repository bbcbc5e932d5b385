//! The part of its grants that a request selects, by its path or `x-mcp-servers`. A scope never adds.

use std::sync::Arc;

use crate::holder::allows;
use crate::server::Target;
use crate::{ServerId, ServerRules, Snapshot, Toolset};

#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub enum Scope {
    #[default]
    All,
    /// Servers, labels or toolsets, as [`Snapshot::named`] reads them. Unknown names select nothing.
    Names(Arc<[String]>),
    Server(ServerId),
    /// By id or name.
    Toolset(String),
}

/// What a name in a path or in `x-mcp-servers` stands for.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Named<'a> {
    Server(&'a Arc<ServerRules>),
    Label,
    Toolset(&'a Arc<Toolset>),
}

impl Snapshot {
    /// Ignores case. A server's id, name or alias wins over a label, and a label over a toolset.
    pub fn named(&self, name: &str) -> Option<Named<'_>> {
        (self.find_server(name).map(Named::Server))
            .or_else(|| self.labelled().get(name).map(|_| Named::Label))
            .or_else(|| self.find_toolset(name).map(Named::Toolset))
    }
}

/// How much of one server a scope selects.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Selection {
    Whole,
    /// Only the tools that the scope's toolsets list.
    Tools,
}

impl Scope {
    /// Reads a list such as `git, docs`.
    pub fn of_list(list: &str) -> Scope {
        Scope::Names(
            list.split(',').map(str::trim).filter(|name| !name.is_empty()).map(String::from).collect(),
        )
    }

    pub(crate) fn selection(&self, snapshot: &Snapshot, server: Target<'_>) -> Option<Selection> {
        let whole = match self {
            Scope::All => true,
            Scope::Server(id) => *id == server.rules.id,
            Scope::Toolset(_) => false,
            Scope::Names(names) => names.iter().any(|name| selects(snapshot, name, server.rules)),
        };
        if whole {
            return Some(Selection::Whole);
        }
        self.toolsets(snapshot).any(|toolset| server.has_entry(&toolset.tools)).then_some(Selection::Tools)
    }

    /// Whether one of the scope's toolsets has `tool`.
    pub(crate) fn lists_tool(&self, snapshot: &Snapshot, server: Target<'_>, tool: &str) -> bool {
        self.toolsets(snapshot).any(|toolset| server.entries(&toolset.tools).any(|tools| allows(tools, tool)))
    }

    fn toolsets<'a>(&self, snapshot: &'a Snapshot) -> impl Iterator<Item = &'a Arc<Toolset>> {
        let (single, names) = match self {
            Scope::Toolset(name) => (snapshot.find_toolset(name), &[][..]),
            Scope::Names(names) => (None, &names[..]),
            Scope::All | Scope::Server(_) => (None, &[][..]),
        };
        single.into_iter().chain(names.iter().filter_map(|name| match snapshot.named(name)? {
            Named::Toolset(toolset) => Some(toolset),
            Named::Server(_) | Named::Label => None,
        }))
    }
}

fn selects(snapshot: &Snapshot, name: &str, server: &ServerRules) -> bool {
    if server.words().any(|word| word.eq_ignore_ascii_case(name)) {
        return snapshot.find_server(name).is_some_and(|found| found.id == server.id);
    }
    server.labels.iter().any(|label| label.eq_ignore_ascii_case(name)) && snapshot.find_server(name).is_none()
}
