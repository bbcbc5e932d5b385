//! Servers, with their credentials.

use serde_json::Value;
use toolyard_config::Author;

use super::Translation;
use super::decrypt::{Decrypter, Opened};
use super::source::{Row, SERVERS, unreadable};
use crate::object::SERVER;
use crate::{Error, Fields, Object, Result, StoredServer};

/// Columns that say nothing of how a server is reached or who may use it. Any other goes to the reader of
/// servers, which refuses what it takes for a restriction that it does not know.
const BOOKKEEPING: &[&str] = &[
    "approval_status",
    "submitted_by",
    "submitted_at",
    "reviewed_at",
    "review_notes",
    "events",
    "forward_client_meta",
];
const JSON_COLUMNS: &[&str] = &[
    "credentials",
    "static_headers",
    "env",
    "env_vars",
    "mcp_info",
    "pinned_tools",
    "tool_name_to_display_name",
    "tool_name_to_description",
    "additional_auth",
];
const ENCRYPTED_CREDENTIALS: &[&str] = &[
    "auth_value",
    "client_id",
    "client_secret",
    "client_private_key",
    "id_jag_resource_client_secret",
    "aws_access_key_id",
    "aws_secret_access_key",
    "aws_session_token",
];
const WRONG_KEY: &str =
    "its secrets do not decrypt; set LITELLM_SALT_KEY to the one that they were saved under";

/// Decrypts, and keeps count of how that went.
struct Opener<'a> {
    decrypter: &'a Decrypter,
    opened: usize,
    failed: usize,
}

impl Translation<'_> {
    pub(super) fn add_servers(&mut self) -> Result<()> {
        for server in self.config.tenants.iter().take(1).flat_map(|tenant| &tenant.servers) {
            let words = [server.rules.id.as_str(), &server.rules.name, server.rules.handle()];
            self.names.extend(words.map(|word| (SERVER, word.to_lowercase())));
        }
        let mut opener = Opener { decrypter: &self.source.decrypter, opened: 0, failed: 0 };
        for (id, row) in self.source.rows(SERVERS) {
            let name = row.text("alias").or(row.text("server_name")).unwrap_or(id);
            match self.add_server(row, &mut opener) {
                Ok(()) if has_unsupported_auth(row) => self.report.note(
                    SERVER,
                    name,
                    "imported, but its calls are refused: toolyard lacks its `auth_type` or profile; give it another",
                ),
                Ok(()) => {}
                Err(why) => self.report.leave_out(SERVER, name, &why),
            }
        }
        if opener.failed > 0 && opener.opened == 0 {
            return Err(Error::invalid(
                "none of LiteLLM's stored secrets decrypts; set LITELLM_SALT_KEY as LiteLLM has it, or \
                 LITELLM_MASTER_KEY if it has none",
            ));
        }
        Ok(())
    }

    fn add_server(&mut self, row: &Row, opener: &mut Opener<'_>) -> Result<(), String> {
        if !matches!(row.text("approval_status"), None | Some("active" | "approved")) {
            return Err("it was submitted, and is not approved".into());
        }
        // A name in a list of blocked tools could silently stop matching.
        if row.has("spec_path") {
            return Err(
                "LiteLLM lowers the case of an OpenAPI server's tools, and toolyard does not; register it \
                        again, and check the grants that name them"
                    .into(),
            );
        }
        if row.has("additional_auth") {
            return Err("it chooses among several credentials by grant; register one server for each".into());
        }
        let settings = &self.config.settings;
        let server = StoredServer::new(&body(row, opener)?, Author::Operator, &row.notes(&[]), settings);
        let server = server.map_err(|error| error.to_string())?;
        let words: Vec<_> = server.words().map(|word| (SERVER, word.to_lowercase())).collect();
        if let Some((_, word)) = words.iter().find(|word| self.names.contains(word)) {
            return Err(format!("another server is called `{word}`; rename one of them"));
        }
        self.names.extend(words);
        self.policy.put_server(server.config(settings).map_err(|fault| fault.to_string())?.rules);
        self.objects.push((Object::Server(server.into()), None));
        Ok(())
    }
}

fn has_unsupported_auth(row: &Row) -> bool {
    matches!(row.text("auth_type"), Some("oauth2_id_jag" | "aws_sigv4"))
        || row.text("token_exchange_profile").is_some_and(|profile| profile != "rfc8693")
}

/// The row as `POST /v1/mcp/server` takes it.
fn body(row: &Row, opener: &mut Opener<'_>) -> Result<Fields, String> {
    let mut body = row.0.clone();
    body.extend(JSON_COLUMNS.iter().map(|&column| (column.to_owned(), row.json(column))));
    body.retain(|column, value| !value.is_null() && !BOOKKEEPING.contains(&column.as_str()));
    // LiteLLM lets no stored server ask its callers anything.
    for permission in ["allow_sampling", "allow_elicitation"] {
        body.entry(permission).or_insert(false.into());
    }

    let credentials = body.get_mut("credentials").and_then(Value::as_object_mut).into_iter().flatten();
    for (_, value) in credentials.filter(|(name, _)| ENCRYPTED_CREDENTIALS.contains(&name.as_str())) {
        opener.open(value)?;
    }
    let variables = body.get_mut("env_vars").and_then(Value::as_array_mut).into_iter().flatten();
    for value in variables.filter(|variable| variable["scope"] != "user").filter_map(|it| it.get_mut("value"))
    {
        opener.open(value)?;
    }
    // Newer versions encrypt each of these maps as one string, and older ones not at all.
    for column in ["static_headers", "env"] {
        if let Some(map) = body.get_mut(column).filter(|map| map.is_string()) {
            opener.open(map)?;
            *map = serde_json::from_str(map.as_str().unwrap_or_default()).map_err(|_| unreadable(column))?;
        }
    }
    Ok(body)
}

impl Opener<'_> {
    fn open(&mut self, value: &mut Value) -> Result<(), &'static str> {
        match value.as_str().map_or(Opened::Plain, |text| self.decrypter.open(text)) {
            Opened::Plain => {}
            Opened::Decrypted(plain) => {
                self.opened += 1;
                *value = plain.into();
            }
            Opened::WrongKey => {
                self.failed += 1;
                return Err(WRONG_KEY);
            }
        }
        Ok(())
    }
}
