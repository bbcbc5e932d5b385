//! One tenant, put together from the parts of files that speak of it.

use std::collections::{BTreeMap, HashMap, HashSet};
use std::time::Duration;

use toolyard_policy::{Grant, Principal, Rules, TenantId};

use crate::keys::Key;
use crate::read::{Field, Notes, Section, Unknown};
use crate::server::{Context, Roster};
use crate::settings::{ServerDefaults, litellm};
use crate::source::Dialect;
use crate::{
    Approvals, Author, Diagnostic, Jwt, Model, Models, Naming, Quotas, RunSettings, Server, Settings,
    Severity,
};

#[derive(Clone, Debug, PartialEq)]
pub struct Tenant {
    pub id: TenantId,
    /// In the order of the files, those that cannot run included.
    pub servers: Vec<Server>,
    pub keys: Vec<Principal>,
    pub rules: Rules,
    pub naming: Naming,
    pub quotas: Quotas,
    pub agents: Vec<Agent>,
    pub search: ToolSearch,
    pub approvals: Approvals,
    pub runs: RunSettings,
    pub models: Models,
    pub jwt: Option<Jwt>,
    /// Its settings are broken, and it has no servers, keys or agents.
    pub fault: Option<String>,
}

/// An entry for `agent_search`.
#[derive(Clone, Debug, Default, PartialEq, Eq, serde::Serialize)]
pub struct Agent {
    pub name: String,
    pub description: Option<String>,
    pub instructions: Option<String>,
    pub model: Option<String>,
}

/// For `mcp_tool_search`.
#[derive(Clone, Debug, PartialEq)]
pub struct ToolSearch {
    /// The most results, whatever a caller asks for.
    pub top_k: usize,
    /// Come first in every result.
    pub core_tools: Vec<String>,
    /// With one, meaning counts as well as words.
    pub embedding: Option<Model>,
    /// How long a search waits for vectors before it goes by words.
    pub embedding_wait: Duration,
    /// The least cosine with the query that a result may have.
    pub similarity_threshold: Option<f64>,
}

impl Default for ToolSearch {
    fn default() -> ToolSearch {
        ToolSearch {
            top_k: 5,
            core_tools: Vec::new(),
            embedding: None,
            embedding_wait: Duration::from_secs(2),
            similarity_threshold: None,
        }
    }
}

impl Tenant {
    /// An empty tenant.
    pub fn new(id: TenantId, settings: &Settings) -> Tenant {
        Tenant {
            id,
            servers: Vec::new(),
            keys: Vec::new(),
            rules: settings.rules.clone(),
            naming: settings.naming.clone(),
            quotas: settings.quotas.clone(),
            agents: Vec::new(),
            search: ToolSearch::default(),
            approvals: settings.approvals.clone(),
            runs: RunSettings::default(),
            models: Models::default(),
            jwt: None,
            fault: None,
        }
    }
}

/// A tenant that is being read. A fault in its settings stops it, so those are read before its entries.
pub(crate) struct Draft {
    pub(crate) tenant: Tenant,
    pub(crate) keys: Vec<Key>,
    key_places: HashMap<String, usize>,
    /// Points at where `jwt` is set.
    pub(crate) jwt_place: Option<Diagnostic>,
    roster: Roster,
    defaults: ServerDefaults,
    aliases: BTreeMap<String, String>,
}

/// The servers and keys of one part, not yet read.
pub(crate) struct Entries<'a> {
    servers: Vec<Field<'a>>,
    keys: Option<Field<'a>>,
    call_timeout: Option<Duration>,
}

impl Draft {
    pub(crate) fn new(id: TenantId, settings: &Settings) -> Draft {
        Draft {
            tenant: Tenant::new(id, settings),
            keys: Vec::new(),
            key_places: HashMap::new(),
            jwt_place: None,
            roster: Roster::default(),
            defaults: settings.servers,
            aliases: BTreeMap::new(),
        }
    }

    pub(crate) fn stop(&mut self, fault: &Diagnostic) {
        self.tenant.fault.get_or_insert_with(|| fault.to_string());
    }

    /// What a tenant may set differently from the top of the operator's file.
    pub(crate) fn read_overrides(&mut self, part: &mut Section<'_>) {
        self.tenant.naming.read(part);
        self.defaults.read(part);
    }

    /// Only from the operator's files: a profile could otherwise claim another tenant's audience.
    pub(crate) fn read_jwt(&mut self, part: &mut Section<'_>) {
        let Some(field) = part.get("jwt") else { return };
        self.tenant.jwt = Jwt::read(&field);
        self.jwt_place = Some(field.locate(Diagnostic::error("", "")));
    }

    pub(crate) fn read_settings<'a>(&mut self, part: &mut Section<'a>) -> Entries<'a> {
        let dialect = part.field.reader.source.dialect;
        let mut servers = part.all(&["mcp_servers", "servers"]);
        servers.extend(part.get("mcp").and_then(|settings| settings.get("servers")));
        let keys = part.get("keys");
        servers.iter().chain(&keys).for_each(Field::require_map);

        // First, since a search may name one.
        self.tenant.models.read(part);
        part.get("guardrails").inspect(litellm::refuse_guardrails);
        if let Some(settings) = part.get("litellm_settings") {
            settings.within(Unknown::Foreign, |section| self.read_litellm_settings(section));
        }
        part.get("tool_search").inspect(|search| self.read_search(search));
        // Codex and LiteLLM have sections of this name with other meanings.
        match (dialect, part.get("agents")) {
            (Dialect::Client, _) | (_, None) => {}
            (Dialect::LiteLlm, Some(agents)) if agents.is_list() => {}
            (_, Some(agents)) => self.read_agents(&agents),
        }
        if dialect != Dialect::Client {
            self.tenant.runs.read(part);
        }
        self.tenant.approvals.read(part);
        let call_timeout =
            part.read("timeouts", |all| all.get("mcp")?.get("tool_call")?.leniently(Field::period));
        Entries { servers, keys, call_timeout }
    }

    fn read_litellm_settings(&mut self, section: &mut Section<'_>) {
        section.get("guardrails").inspect(litellm::refuse_guardrails);
        section.get("public_mcp_servers").inspect(|field| field.unsupported("a public registry"));
        section.get("mcp_tool_search").inspect(|search| self.read_search(search));
        let Some(aliases) = section.get("mcp_aliases") else { return };
        for (alias, server) in aliases.members() {
            let Some(name) = server.word() else { continue };
            if self.aliases.entry(name).or_insert_with(|| alias.to_owned()) != alias {
                server.warn("is ignored, since that server already has an alias", "remove it");
            }
        }
    }

    fn read_search(&mut self, field: &Field<'_>) {
        let Tenant { search, models, .. } = &mut self.tenant;
        field.within(Unknown::Suspect, |section| {
            section.set("top_k", &mut search.top_k, Field::positive);
            section.set("core_tools", &mut search.core_tools, |tools| Some(tools.names()));
            if let Some(model) = section.any(&["embedding", "embedding_model"]) {
                search.embedding = models.read_embedding(&model);
            }
            section.set("embedding_wait", &mut search.embedding_wait, Field::period);
            section.set("similarity_threshold", &mut search.similarity_threshold, |field| {
                match field.amount()? {
                    ..=1.0 => field.amount().map(Some),
                    _ => field.fail("is more than 1", "give a cosine, such as `0.3`"),
                }
            });
        });
    }

    fn read_agents(&mut self, agents: &Field<'_>) {
        let entries: Vec<_> = match agents.is_list() {
            true => agents.items().into_iter().map(|entry| (None, entry)).collect(),
            false => agents.members().map(|(name, entry)| (Some(name.to_owned()), entry)).collect(),
        };
        let mut all: BTreeMap<_, _> =
            self.tenant.agents.drain(..).map(|agent| (agent.name.clone(), agent)).collect();
        for (key, entry) in entries {
            entry.within(Unknown::Suspect, |section| {
                let name = section.read("name", Field::word).or(key);
                let agent = Agent {
                    name: name.or_else(|| entry.fail("has no `name`", "give one")).unwrap_or_default(),
                    description: section.read("description", Field::prose),
                    instructions: section.read("instructions", Field::prose),
                    model: section.read("model", Field::word),
                };
                all.insert(agent.name.clone(), agent);
            });
        }
        self.tenant.agents = all.into_values().collect();
    }

    /// Stops the tenant if an error was noted since `mark`. Its entries are read even so, in silence: its files
    /// must stay private, and its keys must not become another tenant's.
    pub(crate) fn read_or_stop(
        &mut self,
        entries: &Entries<'_>,
        settings: &Settings,
        confined: bool,
        notes: &Notes,
        mark: usize,
    ) {
        let (fault, before_entries) = (notes.error_since(mark), notes.mark());
        self.read_entries(entries, settings, confined);
        if let Some(fault) = fault {
            notes.forget_since(before_entries);
            self.stop(&fault);
        }
    }

    pub(crate) fn read_entries(&mut self, entries: &Entries<'_>, settings: &Settings, confined: bool) {
        let context = Context {
            settings,
            defaults: self.defaults,
            author: Author::Operator,
            tenant: Some(&self.tenant.id),
            confined,
            call_timeout: entries.call_timeout,
            aliases: &self.aliases,
        };
        for (mark, name, entry) in entries.servers.iter().flat_map(Field::marked_members) {
            // JSON has no comments, so people write them as members.
            if !entry.is_map() && name.starts_with(['_', '/', '#', '$']) {
                continue;
            }
            self.roster.add(Server::read(name, entry.section(), &context, mark), &entry);
        }
        for (mark, name, entry) in entries.keys.iter().flat_map(Field::marked_members) {
            // The earlier key goes even if the later is faulty, which may have been meant to narrow it.
            if let Some(index) = self.key_places.remove(name) {
                let earlier = self.keys.swap_remove(index);
                self.key_places.extend(self.keys.get(index).map(|moved| (moved.name.clone(), index)));
                entry.warn(
                    format!("replaces the key at {}", earlier.place.place()),
                    "rename one to keep both",
                );
            }
            if let Some(key) = Key::read(name, &entry, mark) {
                self.key_places.insert(name.to_owned(), self.keys.len());
                self.keys.push(key);
            }
        }
    }

    pub(crate) fn finish(self, notes: &Notes) -> Tenant {
        let mut tenant = self.tenant;
        if tenant.fault.is_some() {
            return Tenant { agents: Vec::new(), jwt: None, ..tenant };
        }
        tenant.servers = self.roster.finish(notes);
        warn_of_unknown_servers(&self.keys, &tenant.servers, notes);
        tenant.keys = self.keys.into_iter().map(|key| key.principal).collect();
        tenant
    }
}

/// Only a warning, since the server may be a stored one.
fn warn_of_unknown_servers(keys: &[Key], servers: &[Server], notes: &Notes) {
    let known: HashSet<&str> = servers
        .iter()
        .flat_map(|Server { rules, .. }| [rules.id.as_str(), &rules.name, rules.handle()])
        .chain([Grant::NO_SERVERS, Grant::ALL_SERVERS, Grant::TEAM_SERVERS])
        .collect();
    for key in keys {
        let Some(grant) = &key.principal.grant else { continue };
        let named = grant.mcp_servers.iter().chain(grant.mcp_tool_permissions.keys());
        let named = named.chain(grant.mcp_tool_constraints.servers());
        for name in named.filter(|name| !known.contains(name.as_str())) {
            notes.add(Diagnostic {
                severity: Severity::Warning,
                message: format!("names the server `{name}`, which no file defines"),
                remedy: "check the spelling, unless it was registered over the API".to_owned(),
                ..key.place.clone()
            });
        }
    }
}
