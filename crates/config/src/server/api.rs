//! A server that was sent to the management API.

use std::sync::Arc;

use super::{Context, Server};
use crate::read::{Field, Notes, Reader, Section};
use crate::source::Source;
use crate::syntax::Node;
use crate::{Diagnostic, Settings};

/// The API adds these to a server, and scripts send back what they were given.
const READ_ONLY: &[&str] = &[
    "approval_status",
    "connected_app_reachable",
    "created_at",
    "created_by",
    "has_user_credential",
    "health_check_error",
    "is_config",
    "last_health_check",
    "review_notes",
    "reviewed_at",
    "status",
    "submitted_at",
    "submitted_by",
    "teams",
    "updated_at",
    "updated_by",
];

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Author {
    /// A config file, or the master key.
    Operator,
    TenantAdmin,
}

/// Reads LiteLLM's server body, or any key that a file's entry may have. Values are literal.
///
/// Without a `server_id` the server gets a random one, and without an `alias` its name, so store both with
/// the body. The error's `field` is the key at fault, or empty where something is missing.
pub fn server_from_document(
    document: &serde_json::Value,
    author: Author,
    settings: &Settings,
) -> Result<Server, Diagnostic> {
    let source = Source::api_body(Node::from_json(document)?);
    let notes = Notes::default();
    let body = Reader { source: &source, variables: None, notes: &notes }.root();
    notes.watch(|| {
        let mut entry = body.section();
        entry.skip(READ_ONLY);
        if author != Author::Operator {
            refuse_operators_keys(&mut entry);
        }
        let (name, alias) = (entry.read("server_name", name), entry.read("alias", name));
        let aliases = &name.iter().map(|name| (name.clone(), name.clone())).collect();
        let context = Context {
            settings,
            defaults: settings.servers,
            author,
            tenant: None,
            confined: false,
            call_timeout: None,
            aliases,
        };
        let name = name.or(alias).or_else(|| entry.read("server_id", Field::word));
        let is_nameless = name.is_none();
        let mut server = Server::read(name.as_deref().unwrap_or("server"), entry, &context, 0);
        if is_nameless {
            server.rules.name = server.rules.id.to_string();
            Arc::make_mut(&mut server.credentials).prefixes.pop();
            server.document["server_name"] = serde_json::Value::Null;
        }
        server
    })
}

fn refuse_operators_keys(entry: &mut Section<'_>) {
    for field in entry.all(&["sandbox", "retry"]) {
        field.error("only the operator may set this", "leave it out");
    }
}

/// LiteLLM's clients split a tool's name at its first `-`.
fn name(field: &Field<'_>) -> Option<String> {
    let name = field.word()?;
    if name.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"_.".contains(&byte)) {
        return Some(name);
    }
    field.fail("is not a valid name: it cannot contain `-`, spaces or symbols", "use letters, digits and `_`")
}
