//! One server's entry, from a file of any dialect or from the management API.

mod access;
mod api;
mod assertion;
mod caller;
mod credentials;
mod curation;
mod fallback;
mod http;
mod oauth;
mod openapi;
mod personal;
mod pinning;
mod questions;
mod roster;
mod stdio;
mod transport;
mod view;

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

pub use api::{Author, server_from_document};
pub use assertion::Assertion;
pub use caller::{CallerInput, Held, Missing, MissingCredential};
use credentials::Credentials;
pub use curation::{CuratedTool, Curation, FixedValue};
pub use oauth::{LOGIN_PORTS, OAuth, OAuthFlow};
pub use personal::Personal;
pub use pinning::{DeclaredTool, Pinning};
pub use questions::{Sampling, SamplingLog};
pub(crate) use roster::Roster;
use serde_json::Value as Json;
use sha2::{Digest, Sha256};
use toolyard_policy::{Grant, ServerRules, TenantId};
use toolyard_upstream::{Sandbox, ServerConfig, StdioConfig, Transport};

use crate::Settings;
use crate::read::{Field, Section, Unknown};
use crate::settings::ServerDefaults;
use crate::source::Dialect;

const MAX_NAME_BYTES: usize = 128;

/// They say how a client shows or confirms a server, which stays that client's business.
const CLIENT_KEYS: &[&str] = &[
    "always_allow",
    "auto_approve",
    "dev",
    "gallery",
    "icon",
    "name",
    "required",
    "source",
    "title",
    "version",
];

#[derive(Clone, Debug, PartialEq)]
pub struct Server {
    pub rules: ServerRules,
    /// Or why it cannot run. Connect through [`Server::connection_for`], which checks the credential.
    pub connection: Result<Arc<ServerConfig>, String>,
    /// `stdio`, `http`, `sse` or `openapi`.
    pub transport: &'static str,
    pub enabled: bool,
    /// Stands in for the alias in tools' names. Empty, they are offered bare.
    pub prefix: Option<String>,
    pub isolation: Option<Isolation>,
    pub untrusted: bool,
    /// Set if each request is to carry a signed statement of who makes it.
    pub assertion: Option<Assertion>,
    pub sandbox: SandboxSetting,
    /// Whether it may ask a caller's model.
    pub sampling: bool,
    /// Its `sampling` block. With one, the tenant's model answers it outside runs too.
    pub own_sampling: Option<Sampling>,
    /// Whether it may ask a caller's user.
    pub elicitation: bool,
    /// How long a run's owner may take over its form.
    pub elicitation_timeout: Option<Duration>,
    /// Whether its tool calls carry a run's `mcp_meta`.
    pub forward_run_meta: bool,
    /// Whether our own agent may overlap its calls.
    pub parallel_tool_calls: bool,
    pub instructions: Option<String>,
    pub description: Option<String>,
    pub curation: Curation,
    pub pinning: Pinning,
    pub portable_schemas: bool,
    pub utility_tools: bool,
    pub from_file: bool,
    /// Those of LiteLLM's server fields that are set, under the API's names. It holds no credentials, and
    /// [`MASK`](crate::MASK) for each variable and whatever looks like a secret.
    pub document: Json,
    credentials: Arc<Credentials>,
    /// The connection as far as it could be read, where no fault bears on access.
    flawed: Option<Arc<ServerConfig>>,
}

/// Who shares a connection.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Isolation {
    Shared,
    PerKey,
    PerClient,
}

const ISOLATIONS: &[(&str, Isolation)] =
    &[("shared", Isolation::Shared), ("per_key", Isolation::PerKey), ("per_client", Isolation::PerClient)];

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum SandboxSetting {
    /// The tenant decides: a wall, except in `default`.
    Unset,
    Off,
    On(Sandbox),
}

/// What an entry is read against.
pub(crate) struct Context<'a> {
    pub(crate) settings: &'a Settings,
    pub(crate) defaults: ServerDefaults,
    pub(crate) author: Author,
    /// Not known for an API body.
    pub(crate) tenant: Option<&'a TenantId>,
    /// The entry is a profile's, and may take variables only from that profile's folder.
    pub(crate) confined: bool,
    /// Hermes's `timeouts.mcp.tool_call`.
    pub(crate) call_timeout: Option<Duration>,
    /// LiteLLM's `mcp_aliases`, by server name.
    pub(crate) aliases: &'a BTreeMap<String, String>,
}

#[derive(Default)]
struct Document(serde_json::Map<String, Json>);

impl Document {
    fn put(&mut self, key: &str, value: impl Into<Json>) {
        match value.into() {
            Json::Null => {}
            value => drop(self.0.insert(key.to_owned(), value)),
        }
    }
}

impl Server {
    /// Any error noted since `mark` leaves the server without a connection.
    pub(crate) fn read(name: &str, mut entry: Section<'_>, context: &Context<'_>, mark: usize) -> Server {
        let reader = entry.field.reader;
        let dialect = reader.source.dialect;
        reader.notes.secrets.take();
        let mut document = Document::default();
        let mut credentials = Credentials::new(context.settings);
        let mut reached = transport::read(&mut entry, context, &mut credentials, &mut document);
        let auth_type = credentials.read_auth(&mut entry, reached.transport.as_mut(), &mut document);

        let [url, transport] = &reached.id_parts;
        let id_parts = [url, transport, auth_type.as_deref().unwrap_or_default()];
        let mut rules = identify(name, id_parts, &mut entry, context);
        document.put("server_id", rules.id.as_str());
        document.put("server_name", name);
        document.put("alias", rules.alias.clone());
        let untrusted = access::read(&mut entry, &mut rules, &mut document);
        credentials.prefixes =
            rules.header_words().map(|word| format!("{}{word}-", caller::ADDRESSED)).collect();

        let mut defaults = context.defaults;
        defaults.read(&mut entry);
        // After an error there is no transport, but the rest is still checked.
        let placeholder = || Transport::Stdio(StdioConfig::new("", [""; 0]));
        let is_complete = reached.transport.is_some();
        let mut config = ServerConfig::new(reached.transport.unwrap_or_else(placeholder));
        config.retry = defaults.retry;
        transport::read_tuning(&mut entry, &mut config, context, &mut document);
        let curation = Curation::read(&mut entry, &mut rules, &mut document);
        config.secrets = reader.notes.secrets.take();
        config.secrets.sort_by(|a, b| a.expose().cmp(b.expose()));
        config.secrets.dedup();

        let may_ask = dialect != Dialect::LiteLlm;
        let (may_sample, own_sampling) = questions::read_sampling(&mut entry);
        let (may_elicit, elicitation_timeout) = questions::read_elicitation(&mut entry);
        let mut server = Server {
            rules,
            connection: Ok(Arc::new(config)),
            transport: reached.name,
            enabled: entry.read("enabled", Field::flag).unwrap_or(true)
                & !entry.read("disabled", Field::flag).unwrap_or(false),
            prefix: entry.read("prefix", Field::text),
            isolation: entry.read("isolation", |field| field.choice(ISOLATIONS)),
            untrusted,
            assertion: entry.read("assertion", Assertion::read),
            sandbox: reached.sandbox,
            sampling: may_sample.unwrap_or(may_ask),
            own_sampling,
            elicitation: may_elicit.unwrap_or(may_ask),
            elicitation_timeout,
            forward_run_meta: entry.read("forward_run_meta", Field::flag).unwrap_or(!untrusted),
            parallel_tool_calls: entry.read("supports_parallel_tool_calls", Field::as_switch) == Some(true),
            instructions: prose(&mut entry, "instructions", &mut document),
            description: prose(&mut entry, "description", &mut document),
            curation,
            pinning: Pinning::read(&mut entry),
            portable_schemas: defaults.portable_schemas,
            utility_tools: defaults.utility_tools,
            from_file: dialect != Dialect::Api,
            document: Json::Null,
            credentials: Arc::new(credentials),
            flawed: None,
        };
        prose(&mut entry, "source_url", &mut document);
        server.document = document.0.into();
        entry.skip(CLIENT_KEYS);
        let field = entry.field.clone();
        entry.finish(Unknown::Suspect);

        if !is_complete && reader.notes.error_since(mark).is_none() {
            field.error("has neither `command` nor `url`", "give one of them");
        }
        if let Some(error) = reader.notes.error_since(mark) {
            let read = std::mem::replace(&mut server.connection, Err(error.to_string()));
            server.flawed = read.ok().filter(|_| fallback::are_harmless(&field, mark));
        }
        // An entry is often switched off because its variables are not set.
        if !server.enabled && server.from_file {
            reader.notes.forget_since(mark);
        }
        server
    }
}

/// Grants in LiteLLM's database refer to a file's servers by this hash, so it must come out the same.
fn identify(
    name: &str,
    [url, transport, auth]: [&str; 3],
    entry: &mut Section<'_>,
    context: &Context<'_>,
) -> ServerRules {
    let is_api = entry.field.reader.source.dialect == Dialect::Api;
    if !is_usable_name(name) {
        entry.field.error("the name is empty, too long or holds a control character", "rename the server");
    }
    let mut word = |key| {
        let field = entry.get(key)?;
        match field.word()? {
            word if !is_usable_name(&word) => {
                field.fail("is too long or holds a control character", "change it")
            }
            word if [Grant::NO_SERVERS, Grant::ALL_SERVERS, Grant::TEAM_SERVERS].contains(&&*word) => {
                field.fail(format!("`{word}` is reserved"), "choose another")
            }
            word => Some(word),
        }
    };
    let alias = word("alias").or_else(|| context.aliases.get(name).cloned());
    let id = word("server_id").unwrap_or_else(|| match is_api {
        true => uuid::Uuid::new_v4().to_string(),
        false => hashed_id(&[name, url, transport, auth, alias.as_deref().unwrap_or_default()].join("|")),
    });
    let mut rules = ServerRules::new(id, name);
    rules.alias = alias;
    rules
}

fn hashed_id(text: &str) -> String {
    hex::encode(&Sha256::digest(text)[..16])
}

fn is_usable_name(name: &str) -> bool {
    !name.trim().is_empty() && name.len() <= MAX_NAME_BYTES && !name.contains(char::is_control)
}

fn prose(entry: &mut Section<'_>, key: &'static str, document: &mut Document) -> Option<String> {
    let text = entry.read(key, |field| field.leniently(Field::prose));
    document.put(key, text.clone());
    text
}
