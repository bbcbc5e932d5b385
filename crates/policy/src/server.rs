//! What a server's own settings say about access to it.

use std::collections::BTreeMap;

use crate::{Denial, Names, ServerId, glob};

/// A tool's name may be qualified, as `git-push` or `git/push`.
const SEPARATORS: [&str; 2] = ["-", "/"];

/// The part of a server's settings that decisions read. It binds every caller, the master key included.
#[derive(Clone, Debug, PartialEq)]
pub struct ServerRules {
    pub id: ServerId,
    pub name: String,
    pub alias: Option<String>,
    /// LiteLLM's `mcp_access_groups`.
    pub labels: Names,
    pub allow_all_keys: bool,
    pub available_on_public_internet: bool,
    /// Hermes's `tools.include`: globs. An empty list offers no tool.
    pub include: Option<Names>,
    /// Hermes's `tools.exclude`: globs, ignored when `include` is set.
    pub exclude: Names,
    /// An empty list offers every tool, unless `tool_allowlist_enforced`.
    pub allowed_tools: Names,
    pub tool_allowlist_enforced: bool,
    pub disallowed_tools: Names,
    /// Names or globs of the tools whose calls wait for an approval, whatever their hints.
    pub require_approval: Names,
    /// By tool, the top-level arguments that it may be given.
    pub allowed_params: BTreeMap<String, Names>,
    /// By a tool's own name, the one under which it is offered. What restricts a tool may use either; what
    /// allows one must use its own, so that a new name never widens a grant.
    pub renamed: BTreeMap<String, String>,
    pub prompts: bool,
    pub resources: bool,
    pub rpm: Option<u64>,
    pub default_price: f64,
    /// By the upstream's own name for the tool.
    pub tool_prices: BTreeMap<String, f64>,
}

impl ServerRules {
    pub fn new(id: impl Into<ServerId>, name: impl Into<String>) -> ServerRules {
        ServerRules {
            id: id.into(),
            name: name.into(),
            alias: None,
            labels: Names::default(),
            allow_all_keys: false,
            available_on_public_internet: true,
            include: None,
            exclude: Names::default(),
            allowed_tools: Names::default(),
            tool_allowlist_enforced: false,
            disallowed_tools: Names::default(),
            require_approval: Names::default(),
            allowed_params: BTreeMap::new(),
            renamed: BTreeMap::new(),
            prompts: true,
            resources: true,
            rpm: None,
            default_price: 0.0,
            tool_prices: BTreeMap::new(),
        }
    }

    /// What clients call the server: its alias, else its name.
    pub fn handle(&self) -> &str {
        self.alias.as_deref().unwrap_or(&self.name)
    }

    /// What one successful call of `tool` costs.
    pub fn price(&self, tool: &str) -> f64 {
        self.tool_prices.get(tool).copied().unwrap_or(self.default_price)
    }

    pub fn requires_approval(&self, tool: &str) -> bool {
        let matched = |name| self.require_approval.iter().any(|pattern| glob::matches(pattern, name));
        self.restricts_tool(&self.require_approval, tool) || self.names_of(tool).any(matched)
    }

    /// The name under which `tool` is offered, without a prefix.
    pub fn bare_name<'a>(&'a self, tool: &'a str) -> &'a str {
        self.renamed.get(tool).map_or(tool, String::as_str)
    }

    /// Undoes [`ServerRules::bare_name`].
    pub fn own_name<'a>(&'a self, bare: &'a str) -> &'a str {
        self.renamed.iter().find(|(_, name)| *name == bare).map_or(bare, |(own, _)| own.as_str())
    }

    fn names_of<'a>(&'a self, tool: &'a str) -> impl Iterator<Item = &'a str> {
        std::iter::once(tool).chain(self.renamed.get(tool).map(String::as_str))
    }

    /// [`ServerRules::lists_tool`] under either of the tool's names.
    pub(crate) fn restricts_tool(&self, list: &Names, tool: &str) -> bool {
        self.names_of(tool).any(|name| self.lists_tool(list, name))
    }

    /// Whether the key of a restriction could mean `tool`.
    pub fn could_mean(&self, entry: &str, tool: &str) -> bool {
        self.readings(entry).any(|reading| self.names_of(tool).any(|name| name == reading))
    }

    /// Whether the server's own filters let anybody have `tool`.
    pub fn offers(&self, tool: &str) -> Result<(), Denial> {
        let matched = |patterns: &Names, name| patterns.iter().any(|pattern| glob::matches(pattern, name));
        let setting = match &self.include {
            Some(include) if !matched(include, tool) => "tools.include",
            None if self.names_of(tool).any(|name| matched(&self.exclude, name)) => "tools.exclude",
            _ if self.has_allowlist() && !self.lists_tool(&self.allowed_tools, tool) => "allowed_tools",
            _ if self.restricts_tool(&self.disallowed_tools, tool) => "disallowed_tools",
            _ => return Ok(()),
        };
        Err(Denial::ToolFiltered { setting })
    }

    pub(crate) fn filters_tools(&self) -> bool {
        self.include.is_some()
            || !self.exclude.is_empty()
            || self.has_allowlist()
            || !self.disallowed_tools.is_empty()
    }

    fn has_allowlist(&self) -> bool {
        self.tool_allowlist_enforced || !self.allowed_tools.is_empty()
    }

    /// The server's id, name and alias.
    pub(crate) fn words(&self) -> impl Iterator<Item = &str> {
        [self.id.as_str(), &self.name].into_iter().chain(self.alias.as_deref())
    }

    /// Its labels, name and alias, as `x-mcp-{word}-{header}` spells them. A later one wins over an earlier.
    pub fn header_words(&self) -> impl Iterator<Item = String> {
        let is_odd = |c: char| !c.is_ascii_alphanumeric() && !"-.".contains(c);
        let words = self.labels.iter().chain([&self.name]).chain(&self.alias);
        words.map(move |word| word.to_ascii_lowercase().replace(is_odd, "_"))
    }

    /// Whether `list` has `tool`, bare or qualified by this server.
    pub(crate) fn lists_tool(&self, list: &Names, tool: &str) -> bool {
        let qualified =
            |word| SEPARATORS.iter().any(|separator| list.contains_joined([word, separator, tool]));
        !list.is_empty() && (list.contains(tool) || self.words().any(qualified))
    }

    /// The tools of this server that an entry of a list could mean.
    pub(crate) fn readings<'e>(&self, entry: &'e str) -> impl Iterator<Item = &'e str> {
        let unqualified = self.words().filter_map(move |word| {
            let rest = entry.strip_prefix(word)?;
            SEPARATORS.iter().find_map(|separator| rest.strip_prefix(separator))
        });
        unqualified.chain([entry])
    }

    pub(crate) fn argument_lists(&self, tool: &str) -> impl Iterator<Item = &Names> {
        self.allowed_params
            .iter()
            .filter(move |(entry, _)| self.could_mean(entry, tool))
            .map(|(_, list)| list)
    }
}

/// A server, with the words by which a grant can name it. Ids come first: a name or alias that is another
/// server's id does not count.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Target<'a> {
    pub(crate) rules: &'a ServerRules,
    pub(crate) words: [Option<&'a str>; 3],
}

impl Target<'_> {
    pub(crate) fn is_in(&self, list: &Names) -> bool {
        self.words.iter().flatten().any(|word| list.contains(word))
    }

    pub(crate) fn entries<V>(self, map: &BTreeMap<String, V>) -> impl Iterator<Item = &V> {
        self.words.into_iter().flatten().filter_map(|word| map.get(word))
    }

    pub(crate) fn has_entry<V>(self, map: &BTreeMap<String, V>) -> bool {
        self.entries(map).next().is_some()
    }
}
