//! A server as its admin wrote it, secrets included, and how a partial update changes that.

use serde_json::Value;
use toolyard_config::MASK;

use crate::notes::Fields;
use crate::{Error, Result};

/// Other programs' names for a field, squashed, and ours. The reader takes them all, so an update must too.
const SPELLINGS: &[(&str, &str)] = &[
    ("serverurl", "url"),
    ("httpurl", "url"),
    ("type", "transport"),
    ("transporttype", "transport"),
    ("headers", "static_headers"),
    ("httpheaders", "static_headers"),
    ("accessgroups", "mcp_access_groups"),
    ("authenticationtoken", "auth_value"),
];

/// The fields that this module reads.
const NAMES: &[&str] = &[
    "server_id",
    "server_name",
    "alias",
    "auth_type",
    "credentials",
    "static_headers",
    "mcp_access_groups",
    "bearer_token",
    "identity_header",
    "auth",
    "authorization_url",
    "curate",
    "pin",
    "pinned_tools",
];

/// With these goes the choice of what the gateway runs, and of where it connects.
const OPERATORS: &[&str] = &[
    "url",
    "spec_path",
    "transport",
    "command",
    "args",
    "env",
    "env_file",
    "env_vars",
    "cwd",
    "sandbox",
    "retry",
    "redirects",
    "sse_post_path",
];

const OF_PROCESSES: &[&str] = &["command", "args", "env", "env_file", "cwd"];
const TOKEN_URLS: &[&str] = &["token_url", "token_exchange_endpoint", "issuer", "registration_url"];

/// They may stand beside `credentials`, as in a file, and are kept inside it.
const CREDENTIALS: &[&str] = &["auth_value", "client_id", "client_secret", "client_private_key", "oauth"];
const CREDENTIALS_OF_AWS: &[&str] = &["aws_access_key_id", "aws_secret_access_key", "aws_session_token"];

/// The API adds these to a server, and scripts send back what they were given.
const ADDED: &[&str] =
    &["effective", "is_config", "status", "last_health_check", "health_check_error", "teams"];

/// Matching up the masks in two lists takes quadratic time.
const MOST_MATCHED: usize = 1000;

#[derive(Clone, Default, PartialEq)]
pub(super) struct Definition(pub(super) Fields);

impl Definition {
    /// A request's body, with one spelling for each field.
    pub(super) fn from_request(body: &Fields) -> Result<Definition> {
        let mut fields = Fields::new();
        for (name, value) in body {
            let name = our_name(name);
            if ADDED.contains(&name) || name.starts_with("created_") || name.starts_with("updated_") {
                continue;
            }
            match (fields.get_mut(name), value) {
                (Some(Value::Object(first)), Value::Object(more)) => first.extend(more.clone()),
                (None | Some(Value::Null), _) => drop(fields.insert(name.to_owned(), value.clone())),
                (Some(first), _) if first == value || value.is_null() => {}
                _ => return Err(Error::malformed(format!("`{name}` is given twice, differently; keep one"))),
            }
        }
        let mut credentials = match fields.shift_remove("credentials") {
            Some(Value::Object(given)) => {
                given.into_iter().map(|(name, it)| (our_name(&name).to_owned(), it)).collect()
            }
            None | Some(Value::Null) => Fields::new(),
            Some(_) => return Err(Error::malformed("`credentials` must be an object")),
        };
        for &name in CREDENTIALS.iter().chain(CREDENTIALS_OF_AWS) {
            fields.shift_remove(name).map(|value| credentials.entry(name).or_insert(value));
        }
        // No reply shows credentials, so a script that sends a server back must not wipe them.
        if !credentials.is_empty() {
            fields.insert("credentials".into(), credentials.into());
        }
        Ok(Definition(fields))
    }

    pub(super) fn text(&self, name: &str) -> Option<&str> {
        self.0.get(name)?.as_str().filter(|text| !text.trim().is_empty())
    }

    /// This definition with `update` applied. `shown` is the server as the API shows it now.
    pub(super) fn updated(&self, update: &Definition, shown: &Value) -> Result<Definition> {
        let mut next = self.clone();
        if update
            .0
            .get("auth_type")
            .is_some_and(|new| auth_kind(Some(new)) != auth_kind(self.0.get("auth_type")))
        {
            next.0.shift_remove("credentials");
        }
        for (name, sent) in &update.0 {
            if shown.get(name) == Some(sent) {
                continue;
            }
            let value = match (name.as_str(), sent) {
                ("credentials", Value::Object(sent)) => {
                    let mut merged = next.0.get(name).and_then(Value::as_object).cloned().unwrap_or_default();
                    merged.extend(sent.clone().into_iter().filter(|(_, value)| value != MASK));
                    merged.retain(|_, value| !value.is_null());
                    merged.into()
                }
                _ => unmask(sent, &shown[name], self.0.get(name).unwrap_or(&Value::Null)),
            };
            next.0.retain(|other, _| other == name || squash(other) != squash(name));
            next.0.insert(name.clone(), value);
        }
        next.0.retain(|_, value| !value.is_null());
        next.refuse_masks()?;
        if self.sends_secrets_elsewhere_than(&next) {
            next.refuse_carried_secrets(update, shown)?;
        }
        next.fold_bearer_token();
        Ok(next)
    }

    /// It is shown as one of the headers, so replacing those must replace it.
    fn fold_bearer_token(&mut self) {
        let Some(value) = self.text("bearer_token").map(|token| format!("Bearer {}", token.trim())) else {
            return;
        };
        if let Value::Object(headers) = self.0.entry("static_headers").or_insert_with(|| Fields::new().into())
        {
            headers.retain(|name, _| !name.eq_ignore_ascii_case("authorization"));
            headers.insert("Authorization".into(), value.into());
            self.0.shift_remove("bearer_token");
        }
    }

    fn refuse_masks(&self) -> Result<()> {
        let secret_bearing =
            ["url", "command", "args", "env", "env_vars", "static_headers", "credentials", "curate"];
        let mut names = secret_bearing.into_iter().chain(further_urls());
        match names.find(|name| self.0.get(*name).is_some_and(has_mask)) {
            Some(name) => Err(Error::invalid(format!(
                "`{name}` holds the mask {MASK} where no stored value is behind it; send the whole value"
            ))),
            None => Ok(()),
        }
    }

    fn sends_secrets_elsewhere_than(&self, next: &Definition) -> bool {
        let origin = |of: &Definition, name| {
            // Without a `url`, a REST API is where its document is.
            let url = of.text(name).filter(|url| !url.trim().is_empty());
            let url = url.or_else(|| of.text("spec_path").filter(|_| name == "url"))?;
            url::Url::parse(url.trim()).ok().map(|url| url.origin())
        };
        let moved = |name| origin(next, name).is_some_and(|new| origin(self, name) != Some(new));
        let is_rehosted = self.host_headers() != next.host_headers();
        !self.0.is_empty() && (moved("url") || is_rehosted || TOKEN_URLS.iter().copied().any(moved))
    }

    /// `Host` chooses among the sites at the URL's address, so it is as much a part of where the server is.
    fn host_headers(&self) -> Vec<&Value> {
        let headers = self.0.get("static_headers").and_then(Value::as_object).into_iter().flatten();
        headers.filter(|(name, _)| name.trim().eq_ignore_ascii_case("host")).map(|(_, value)| value).collect()
    }

    /// Whoever may edit a server, but not read its secrets, could otherwise have them sent to their own host.
    fn refuse_carried_secrets(&self, update: &Definition, shown: &Value) -> Result<()> {
        let mut carried = Vec::new();
        let credentials = self.0.get("credentials").and_then(Value::as_object);
        for (name, value) in credentials.into_iter().flatten() {
            let is_secret = ["auth", "secret", "key", "token"].iter().any(|word| name.contains(word));
            if is_secret && update.0.get("credentials").and_then(|sent| sent.get(name)) != Some(value) {
                carried.push(format!("`credentials.{name}`"));
            }
        }
        for name in ["static_headers", "env_vars", "identity_header", "auth"] {
            let Some(value) = self.0.get(name) else { continue };
            let is_hidden = shown.get(name).map_or(value.is_object(), has_mask);
            if is_hidden && update.0.get(name) != Some(value) {
                carried.push(format!("`{name}`"));
            }
        }
        let curated =
            self.0.get("curate").filter(|curated| squash(&curated.to_string()).contains("fixedarguments"));
        if curated.is_some() && update.0.get("curate").is_none() {
            carried.push("`curate`".to_owned());
        }
        if carried.is_empty() {
            return Ok(());
        }
        Err(Error::invalid(format!(
            "A URL now has another origin or `Host`, so its secrets must be sent again; send {} in full, or as null",
            carried.join(" and ")
        )))
    }

    /// The names of the fields that differ.
    pub(super) fn differences<'a>(&'a self, other: &'a Definition) -> impl Iterator<Item = &'a str> {
        let is_unset = |value: &&Value| {
            !matches!(value, Value::Array(it) if it.is_empty()) && *value != &Value::from(Fields::new())
        };
        let differs =
            move |name: &&str| self.0.get(*name).filter(is_unset) != other.0.get(*name).filter(is_unset);
        self.0.keys().chain(other.0.keys()).map(String::as_str).filter(differs)
    }

    /// Whether it runs something else than `earlier`, or connects elsewhere or in a way that needs trust.
    pub(super) fn redirects(&self, earlier: &Definition) -> bool {
        self.differences(earlier).any(|name| {
            OPERATORS.contains(&name) || TOKEN_URLS.contains(&name) || name == "authorization_url"
        }) || self.host_headers() != earlier.host_headers()
    }

    /// Whether it has a further URL that `update` does not give.
    pub(super) fn has_urls_beyond(&self, update: &Definition) -> bool {
        further_urls().any(|name| self.text(name).is_some() && update.text(name).is_none())
    }

    /// So that nothing which was ignored when it was written can be run later, on another's authority.
    pub(super) fn forget_process(&mut self) {
        self.0.retain(|name, _| !OF_PROCESSES.contains(&name.as_str()));
    }
}

fn our_name(written: &str) -> &str {
    let word = squash(written);
    let respelled = SPELLINGS.iter().find(|(theirs, _)| *theirs == word).map(|(_, ours)| *ours);
    let mut known = [NAMES, OPERATORS, TOKEN_URLS, CREDENTIALS, CREDENTIALS_OF_AWS].into_iter().flatten();
    respelled.or_else(|| known.find(|name| squash(name) == word).copied()).unwrap_or(written)
}

/// The names of a server's URLs other than `url`.
fn further_urls() -> impl Iterator<Item = &'static str> {
    TOKEN_URLS.iter().copied().chain(["authorization_url", "spec_path"])
}

/// To the reader, `env_file`, `envFile` and `env-file` are one word.
fn squash(name: &str) -> String {
    name.to_ascii_lowercase().replace(['_', '-'], "")
}

fn auth_kind(auth_type: Option<&Value>) -> String {
    auth_type.and_then(Value::as_str).filter(|kind| !kind.is_empty()).unwrap_or("none").to_ascii_lowercase()
}

fn has_mask(value: &Value) -> bool {
    match value {
        Value::String(text) => text.contains(MASK),
        Value::Array(items) => items.iter().any(has_mask),
        Value::Object(members) => members.values().any(has_mask),
        _ => false,
    }
}

/// `sent`, with each part that is masked as it was `shown` replaced by the `stored` one.
fn unmask(sent: &Value, shown: &Value, stored: &Value) -> Value {
    match (sent, shown, stored) {
        _ if !has_mask(sent) => sent.clone(),
        (_, _, stored) if sent == shown && !stored.is_null() => stored.clone(),
        (Value::Object(members), ..) => {
            members.iter().map(|(name, it)| (name.clone(), unmask(it, &shown[name], &stored[name]))).collect()
        }
        (Value::Array(items), Value::Array(shown), Value::Array(stored))
            if shown.len() == stored.len() && items.len().max(shown.len()) <= MOST_MATCHED =>
        {
            // Masks look alike, so they are matched up in order, and only if none was added or removed.
            let places =
                |list: &[Value], item: &Value| (0..list.len()).filter(|at| list[*at] == *item).collect();
            let restore = |(at, item): (usize, &Value)| {
                let (now, before): (Vec<_>, Vec<_>) = (places(items, item), places(shown, item));
                let pairs = now.iter().zip(&before).filter(|_| now.len() == before.len() && has_mask(item));
                pairs.into_iter().find(|(now, _)| **now == at).map_or(item, |(_, at)| &stored[*at]).clone()
            };
            items.iter().enumerate().map(restore).collect()
        }
        _ => sent.clone(),
    }
}
