//! A server in the store: its whole definition encrypted, and in clear only what SQL views show.

use serde_json::{Value, json};
use toolyard_config::{Author, Diagnostic, MASK, Server, Settings, server_from_document};
use toolyard_store::Document;
use toolyard_wire::Secret;

use super::definition::Definition;
use crate::notes::Fields;
use crate::{Error, ErrorKind, Result};

const STAMPS: [&str; 4] = ["created_at", "created_by", "updated_at", "updated_by"];

#[derive(Clone)]
pub(crate) struct StoredServer {
    pub(super) definition: Definition,
    /// Who chose its URL or command. The address guard depends on it.
    pub(super) author: Author,
    body: Fields,
}

impl StoredServer {
    /// Checks a body as `POST /v1/mcp/server` takes it. `stamps` may give `created_at` and the like.
    pub(crate) fn new(
        body: &Fields,
        author: Author,
        stamps: &Fields,
        settings: &Settings,
    ) -> Result<StoredServer> {
        let definition = Definition::default().updated(&Definition::from_request(body)?, &Value::Null)?;
        StoredServer::checked(definition, author, stamps, settings)
    }

    pub(super) fn checked(
        mut definition: Definition,
        author: Author,
        stamps: &Fields,
        settings: &Settings,
    ) -> Result<StoredServer> {
        let config = server_from_document(&definition.0.clone().into(), author, settings).map_err(refusal)?;
        let Value::Object(mut body) = config.document else {
            return Err(Error::new(ErrorKind::Internal, "The server was read to no document"));
        };
        body.retain(|_, value| !value.is_null());
        // The reader makes these up where they are missing, and must not do so again.
        for name in ["server_id", "server_name", "alias", "transport"] {
            definition.0.extend(body.get(name).map(|value| (name.to_owned(), value.clone())));
        }
        if config.transport != "stdio" {
            definition.forget_process();
        }
        for name in ["static_headers", "env"] {
            let values = body.get_mut(name).and_then(Value::as_object_mut).into_iter().flatten();
            values.for_each(|(_, value)| *value = MASK.into());
        }
        body.get_mut("args")
            .and_then(Value::as_array_mut)
            .into_iter()
            .for_each(|args| args.fill(MASK.into()));
        body.insert("author".into(), author_name(author).into());
        body.extend(STAMPS.iter().filter_map(|&name| Some((name.to_owned(), stamps.get(name)?.clone()))));
        Ok(StoredServer { definition, author, body })
    }

    pub(crate) fn read(document: &Document) -> Result<StoredServer, serde_json::Error> {
        let sealed = document.secrets.as_ref().map_or("", Secret::expose);
        let (author, fields): (String, Fields) = serde_json::from_str(sealed)?;
        let author =
            if author == author_name(Author::Operator) { Author::Operator } else { Author::TenantAdmin };
        Ok(StoredServer { definition: Definition(fields), author, body: document.decode()? })
    }

    pub(crate) fn sealed(&self) -> Secret {
        json!([author_name(self.author), self.definition.0]).to_string().into()
    }

    pub(crate) fn body(&self) -> &Fields {
        &self.body
    }

    pub(crate) fn id(&self) -> &str {
        self.definition.text("server_id").unwrap_or_default()
    }

    /// Its id, name and alias.
    pub(crate) fn words(&self) -> impl Iterator<Item = &str> {
        ["server_id", "server_name", "alias"].into_iter().filter_map(|name| self.definition.text(name))
    }

    pub(super) fn stamps(&self) -> Fields {
        STAMPS.iter().filter_map(|&name| Some((name.to_owned(), self.body.get(name)?.clone()))).collect()
    }

    pub(crate) fn changed_since<'a>(&'a self, old: &'a StoredServer) -> impl Iterator<Item = &'a str> {
        self.definition.differences(&old.definition)
    }

    /// Fails if the operator's settings no longer allow it.
    pub(crate) fn config(&self, settings: &Settings) -> Result<Server, Diagnostic> {
        server_from_document(&self.definition.0.clone().into(), self.author, settings)
    }

    /// As the API shows it, with secrets masked.
    pub(super) fn shown(&self, settings: &Settings) -> Value {
        self.config(settings).map_or_else(|_| self.body.clone().into(), |config| config.document)
    }

    /// A server of the same names that never connects, so that status and callers say why.
    pub(crate) fn failing(&self, fault: &Diagnostic, settings: &Settings) -> Option<Server> {
        let [id, name, alias] = ["server_id", "server_name", "alias"].map(|name| self.definition.text(name));
        let names =
            json!({"server_id": id, "server_name": name, "alias": alias, "url": "http://unused.invalid"});
        let mut server = server_from_document(&names, Author::TenantAdmin, settings).ok()?;
        let transport =
            ["stdio", "http"].into_iter().find(|it| Some(*it) == self.definition.text("transport"));
        server.transport = transport.unwrap_or(server.transport);
        server.connection = Err(fault.to_string());
        server.document = self.body.clone().into();
        Some(server)
    }
}

fn author_name(author: Author) -> &'static str {
    if author == Author::Operator { "operator" } else { "tenant_admin" }
}

fn refusal(fault: Diagnostic) -> Error {
    let kind = match fault.field.as_str() {
        "server_id" | "server_name" | "alias" => ErrorKind::Invalid,
        _ if fault.message.starts_with("only the ") => ErrorKind::Forbidden,
        _ => ErrorKind::Malformed,
    };
    Error::new(kind, fault.to_string())
}
