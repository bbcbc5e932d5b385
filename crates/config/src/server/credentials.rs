//! Which credential a server needs, and what callers may add to its requests.

use base64::Engine;
use http::HeaderName;
use http::header::AUTHORIZATION;
use toolyard_upstream::{HttpConfig, Transport};
use toolyard_wire::Secret;

use super::http::{header_name, header_value, is_few};
use super::{Context, Document};
use crate::mask;
use crate::read::{Field, Section, Unknown};
use crate::settings::Settings;

#[derive(Clone, Debug, PartialEq, Eq)]
pub(super) struct Credentials {
    pub(super) auth: Auth,
    /// `x-mcp-auth`, unless the operator renamed it.
    pub(super) auth_header: HeaderName,
    /// How many of the connection's headers, from the first, no caller can replace.
    pub(super) fixed_headers: usize,
    /// `x-mcp-{alias}-` for each label and name of the server. A later one wins over an earlier.
    pub(super) prefixes: Vec<String>,
    /// Longer prefixes of other servers: `x-mcp-git-hub-authorization` is not for `git` if `git-hub` exists.
    pub(super) foreign_prefixes: Vec<String>,
    pub(super) extra_headers: Vec<HeaderName>,
    /// Where it is not known until there is a caller.
    pub(super) identity: Option<(HeaderName, Identity)>,
    pub(super) env_from_headers: Vec<(String, HeaderName)>,
    pub(super) per_user_variables: Vec<String>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Auth {
    None,
    Static(Scheme),
    TokenExchange,
    /// A token that the caller would have to bring, or sign in for.
    UserToken,
    Unsupported(&'static str),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Scheme {
    ApiKey,
    Bearer,
    Basic,
    Verbatim,
    Token,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Identity {
    Tenant,
    User,
}

const AUTH_TYPES: &[(&str, Auth)] = &[
    ("none", Auth::None),
    ("api_key", Auth::Static(Scheme::ApiKey)),
    ("bearer_token", Auth::Static(Scheme::Bearer)),
    ("basic", Auth::Static(Scheme::Basic)),
    ("authorization", Auth::Static(Scheme::Verbatim)),
    ("token", Auth::Static(Scheme::Token)),
    ("oauth2", Auth::UserToken),
    ("oauth2_token_exchange", Auth::TokenExchange),
    ("oauth2_id_jag", Auth::UserToken),
    ("oauth_delegate", Auth::UserToken),
    ("true_passthrough", Auth::UserToken),
    ("aws_sigv4", Auth::Unsupported("AWS request signing")),
];

/// Shown over the API as a server's `url` is, with what looks like a secret masked.
const OAUTH_URLS: &[&str] =
    &["issuer", "authorization_url", "token_url", "registration_url", "token_exchange_endpoint"];

/// Shown over the API as they were given.
const OAUTH_SETTINGS: &[&str] = &[
    "oauth2_flow",
    "audience",
    "subject_token_type",
    "token_exchange_profile",
    "delegate_auth_to_upstream",
    "oauth_passthrough",
    "dcr_bridge",
    "per_server_oauth_discovery",
    "byok_description",
    "byok_api_key_help_url",
];

/// Never shown.
const OAUTH_CREDENTIALS: &[&str] = &[
    "oauth",
    "oauth_resource",
    "client_id",
    "client_secret",
    "scopes",
    "token_endpoint_auth_method",
    "upstream_resource",
    "upstream_token_header",
    "client_private_key",
    "client_private_key_id",
    "client_assertion_signing_alg",
    "id_jag_resource",
    "id_jag_resource_token_endpoint",
    "aws_access_key_id",
    "aws_secret_access_key",
    "aws_session_token",
    "aws_region_name",
    "aws_service_name",
    "aws_role_name",
    "aws_session_name",
];

impl Credentials {
    pub(super) fn new(settings: &Settings) -> Credentials {
        Credentials {
            auth: Auth::None,
            auth_header: settings.caller_auth_header.clone(),
            fixed_headers: 0,
            prefixes: Vec::new(),
            foreign_prefixes: Vec::new(),
            extra_headers: Vec::new(),
            identity: None,
            env_from_headers: Vec::new(),
            per_user_variables: Vec::new(),
        }
    }

    /// Adds the stored credential to the transport's headers, and returns the `auth_type` as written.
    pub(super) fn read_auth(
        &mut self,
        entry: &mut Section<'_>,
        transport: Option<&mut Transport>,
        document: &mut Document,
    ) -> Option<String> {
        let typed = entry.get("auth_type").filter(|field| field.node.scalar() != Some(""));
        let written = typed.as_ref().and_then(Field::word).map(|word| word.to_lowercase());
        self.auth = typed.as_ref().and_then(|field| field.choice(AUTH_TYPES)).unwrap_or(Auth::None);
        document.put("auth_type", written.clone());
        let hermes = entry.get("auth").filter(|field| !field.is_off());
        if hermes.as_ref().is_some_and(|field| {
            field.is_map()
                || field.choice(&[("oauth", true), ("header", false), ("none", false)]) == Some(true)
        }) {
            self.auth = Auth::UserToken;
        }
        let byok = entry.get("is_byok").filter(|field| field.flag() == Some(true));
        if byok.is_some() {
            self.auth = Auth::Unsupported("credentials stored per user");
            document.put("is_byok", true);
        }
        let mut value = entry.any(&["auth_value", "authentication_token"]);
        let mut oauth = entry.all(OAUTH_CREDENTIALS);
        if let Some(credentials) = entry.get("credentials") {
            credentials.within(Unknown::Suspect, |section| {
                value = section.get("auth_value").or(value.take());
                oauth.extend(section.all(OAUTH_CREDENTIALS));
            });
        }
        for &key in OAUTH_URLS {
            let Some(field) = entry.get(key) else { continue };
            document.put(key, field.json(&|field| Some(mask::url(&field.shown()))));
            oauth.push(field);
        }
        for &key in OAUTH_SETTINGS {
            let Some(field) = entry.get(key) else { continue };
            document.put(key, field.json(&|field| Some(field.shown())));
            if key == "oauth2_flow" && self.auth == Auth::UserToken && field.shown() == "client_credentials" {
                self.auth = Auth::Unsupported("OAuth client credentials");
            }
            oauth.push(field);
        }

        let asked_by = byok.or(typed).or(hermes).unwrap_or_else(|| entry.field.clone());
        match (self.auth, transport) {
            (Auth::None, _) | (_, None) => {}
            (_, Some(Transport::Http(_))) if !matches!(self.auth, Auth::Static(_)) => asked_by.warn(
                format!(
                    "toolyard does not support {}, so calls to this server are refused",
                    self.auth.feature()
                ),
                "give it a token in `headers` instead",
            ),
            (Auth::Static(scheme), Some(Transport::Http(http))) => {
                if let Some(field) = value.take()
                    && let Some(token) = field.word()
                    && let Some(stored) = header_value(&field, &scheme.format(&token))
                    && !has_header(&http.headers, scheme.header())
                {
                    field.reader.notes.secrets.borrow_mut().extend([token.into(), stored.clone()]);
                    http.headers.push((scheme.header().to_owned(), stored));
                }
            }
            (_, Some(_)) => {
                self.auth = Auth::None;
                asked_by.warn("has no effect on a server whose transport is stdio", "pass secrets in `env`");
            }
        }
        if self.auth == Auth::None {
            value.inspect(|field| {
                field.warn("is not sent without an `auth_type`", "set one, such as `bearer_token`")
            });
        }
        if matches!(self.auth, Auth::None | Auth::Static(_)) {
            oauth.iter().for_each(|field| field.unsupported("OAuth towards servers"));
        }
        written
    }

    pub(super) fn read_caller_headers(
        &mut self,
        entry: &mut Section<'_>,
        http: &mut HttpConfig,
        context: &Context<'_>,
        document: &mut Document,
    ) {
        if let Some(field) = entry.get("extra_headers").filter(is_few) {
            let names = field.names();
            for name in names.iter().filter_map(|name| header_name(&field, name)) {
                match is_reserved(&name) {
                    true => {
                        field.warn(format!("callers may not set {name}, so it is not passed on"), "remove it")
                    }
                    false => self.extra_headers.push(name),
                }
            }
            document.put("extra_headers", names);
        }
        if let Some(field) = entry.get("identity_header") {
            field.within(Unknown::Fatal, |section| self.read_identity(section, http, context));
        }
        self.fixed_headers = http.headers.len();
    }

    /// A fault here is an error: without the header, the server might take the caller for somebody else.
    fn read_identity(
        &mut self,
        section: &mut Section<'_>,
        http: &mut HttpConfig,
        context: &Context<'_>,
    ) -> Option<()> {
        let (name, from, value) = (section.get("name"), section.get("value_from"), section.get("value"));
        let name = name.or_else(|| section.field.fail("has no `name`", "name the header"))?;
        let text = name.text()?;
        let header = header_name(&name, text.trim())?;
        if is_reserved(&header) {
            return name
                .fail("is a header that HTTP or MCP needs for itself", "choose another, such as `X-User`");
        }
        let (tenant, user) = (Some(Identity::Tenant), Some(Identity::User));
        let sources = [("static", None), ("tenant", tenant), ("profile", tenant), ("user", user)];
        let value = match (from.map_or(Some(None), |from| from.choice(&sources))?, context.tenant) {
            _ if has_header(&http.headers, header.as_str()) => return Some(()),
            (None, _) => {
                let value =
                    value.or_else(|| section.field.fail("has no `value`", "give one, or `value_from`"))?;
                header_value(&value, &value.text()?)?
            }
            (Some(Identity::Tenant), Some(tenant)) => tenant.as_str().into(),
            (Some(identity), _) => {
                self.identity = Some((header, identity));
                return Some(());
            }
        };
        http.headers.push((text.trim().to_owned(), value));
        Some(())
    }

    pub(super) fn pass_to_environment(&mut self, field: &Field<'_>, variable: &str, header: HeaderName) {
        match is_reserved(&header) {
            true => field.error(format!("{header} is never passed to a server"), "use another header"),
            false => self.env_from_headers.push((variable.to_owned(), header)),
        }
    }

    /// Whether a header's value refers to one of these variables, which each user would have to supply.
    pub(super) fn needs_from_user(&mut self, written: &str, per_user: &[String]) -> bool {
        let used: Vec<_> = per_user.iter().filter(|name| written.contains(&format!("${{{name}}}"))).collect();
        for &name in &used {
            if !self.per_user_variables.contains(name) {
                self.per_user_variables.push(name.clone());
            }
        }
        !used.is_empty()
    }
}

impl Auth {
    pub(super) fn feature(self) -> &'static str {
        match self {
            Auth::Unsupported(feature) => feature,
            Auth::TokenExchange => "OAuth token exchange",
            _ => "OAuth towards servers",
        }
    }
}

impl Scheme {
    pub(super) fn header(self) -> &'static str {
        if self == Scheme::ApiKey { "X-API-Key" } else { "Authorization" }
    }

    pub(super) fn format(self, value: &str) -> String {
        let without = |scheme: &str| match value.split_once(' ') {
            Some((first, rest)) if first.eq_ignore_ascii_case(scheme) => rest.trim_start(),
            _ if value.eq_ignore_ascii_case(scheme) => "",
            _ => value,
        };
        match self {
            Scheme::ApiKey | Scheme::Verbatim => value.to_owned(),
            Scheme::Bearer => format!("Bearer {}", without("bearer")),
            Scheme::Token => format!("token {}", without("token")),
            Scheme::Basic => format!("Basic {}", base64::engine::general_purpose::STANDARD.encode(value)),
        }
    }

    /// A scheme's name with nothing after it is no credential.
    pub(super) fn is_met_by(self, headers: &[(String, Secret)]) -> bool {
        headers.iter().any(|(name, value)| {
            let value = value.expose().trim();
            (name.eq_ignore_ascii_case(self.header()) || name.eq_ignore_ascii_case(AUTHORIZATION.as_str()))
                && !["", "bearer", "basic", "token"].iter().any(|empty| value.eq_ignore_ascii_case(empty))
        })
    }
}

pub(super) fn has_header(headers: &[(String, Secret)], name: &str) -> bool {
    headers.iter().any(|(present, _)| present.eq_ignore_ascii_case(name))
}

/// Hop-by-hop headers, and those that say where a message ends.
pub(super) fn frames_the_message(name: &HeaderName) -> bool {
    matches!(
        name.as_str(),
        "connection"
            | "keep-alive"
            | "te"
            | "trailer"
            | "transfer-encoding"
            | "upgrade"
            | "content-length"
            | "expect"
    )
}

/// Headers that no caller may set upstream, or have passed on.
pub(super) fn is_reserved(name: &HeaderName) -> bool {
    frames_the_message(name)
        || ["mcp-", "proxy-", "content-"].iter().any(|start| name.as_str().starts_with(start))
        || matches!(
            name.as_str(),
            "host" | "accept" | "accept-encoding" | "last-event-id" | "x-litellm-api-key"
        )
}

/// What a caller's header starts with to be meant for the server with this name or label.
pub(super) fn header_prefix(name: &str) -> String {
    let name =
        name.to_ascii_lowercase().replace(|c: char| !c.is_ascii_alphanumeric() && !"-.".contains(c), "_");
    format!("x-mcp-{name}-")
}
