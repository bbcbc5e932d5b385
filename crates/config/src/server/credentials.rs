//! Which credential a server needs, and what callers may add to its requests.

use std::sync::Arc;

use base64::Engine;
use http::HeaderName;
use http::header::AUTHORIZATION;
use toolyard_upstream::{HttpConfig, Transport};
use toolyard_wire::Secret;

use super::http::{header_name, header_value, is_few};
use super::oauth::{Given, OAuth, OAuthFlow};
use super::{Context, Document, Personal};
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
    pub(super) extra_headers: Vec<HeaderName>,
    /// Where it is not known until there is a caller.
    pub(super) identity: Option<(HeaderName, Identity)>,
    pub(super) env_from_headers: Vec<(String, HeaderName)>,
    pub(super) personal: Personal,
    pub(super) oauth: Option<Arc<OAuth>>,
    /// The auth type or profile for which every call is refused.
    pub(super) unsupported: Option<String>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Auth {
    None,
    Static(Scheme),
    /// A token that toolyard gets by OAuth.
    Issued(OAuthFlow),
    /// The caller's own `Authorization`, unchanged.
    Delegate,
    Unsupported,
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
    ("oauth2", Auth::Issued(OAuthFlow::Code)),
    ("oauth2_token_exchange", Auth::Issued(OAuthFlow::Exchange)),
    ("oauth2_id_jag", Auth::Unsupported),
    ("oauth_delegate", Auth::Delegate),
    ("true_passthrough", Auth::Delegate),
    ("aws_sigv4", Auth::Unsupported),
];

impl Credentials {
    pub(super) fn new(settings: &Settings) -> Credentials {
        Credentials {
            auth: Auth::None,
            auth_header: settings.caller_auth_header.clone(),
            fixed_headers: 0,
            prefixes: Vec::new(),
            extra_headers: Vec::new(),
            identity: None,
            env_from_headers: Vec::new(),
            personal: Personal::default(),
            oauth: None,
            unsupported: None,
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
        let mut given = Given::default();
        let hermes = entry.get("auth").filter(|field| !field.is_off()).filter(|field| {
            field.is_map()
                || field.choice(&[("oauth", true), ("header", false), ("none", false)]) == Some(true)
        });
        // Clients' files say no more than this block.
        let is_unsaid = typed.is_none() && entry.get("auth").is_none();
        let is_wanted = |block: &Field<'_>| {
            block.is_map() && block.get("enabled").and_then(|enabled| enabled.flag()) != Some(false)
        };
        let implied = entry.get("oauth").filter(|block| is_unsaid && is_wanted(block));
        if hermes.is_some() || implied.is_some() {
            self.auth = Auth::Issued(OAuthFlow::Code);
        }
        // Cursor writes the client here.
        hermes.iter().filter(|field| field.is_map()).for_each(|block| given.take_block(block));
        given.take_entry(entry, document);
        let mut value = entry.any(&["auth_value", "authentication_token"]);
        if let Some(credentials) = entry.get("credentials") {
            credentials.within(Unknown::Suspect, |section| {
                value = section.get("auth_value").or(value.take());
                given.take_credentials(section);
            });
        }
        self.personal.read_key(entry, document);
        if self.personal.api_key && !matches!(self.auth, Auth::Static(_)) {
            self.auth = Auth::Static(Scheme::Bearer);
        }
        if self.auth == Auth::Issued(OAuthFlow::Code) && given.is_on("delegate_auth_to_upstream") {
            self.auth = Auth::Delegate;
        }

        let hermes = hermes.or(implied);
        let shared = hermes.is_some();
        let asked_by =
            hermes.or(typed).or_else(|| entry.get("is_byok")).unwrap_or_else(|| entry.field.clone());
        match (self.auth, transport) {
            (Auth::None, _) | (_, None) | (Auth::Delegate, Some(Transport::Http(_))) => {}
            (Auth::Issued(flow), Some(Transport::Http(_))) => match given.read(flow, shared) {
                Ok(oauth) => self.oauth = Some(Arc::new(oauth)),
                Err(feature) => self.refuse(&asked_by, feature),
            },
            (Auth::Unsupported, Some(Transport::Http(_))) => {
                self.refuse(&asked_by, format!("the auth type `{}`", written.as_deref().unwrap_or_default()));
            }
            (Auth::Static(scheme), Some(Transport::Http(http))) => {
                if let Some(field) = value.take().filter(|_| !self.personal.api_key)
                    && let Some(token) = field.word()
                    && let Some(stored) = header_value(&field, &scheme.format(&token))
                    && !has_header(&http.headers, scheme.header())
                {
                    field.reader.notes.secrets.borrow_mut().extend([token.into(), stored.clone()]);
                    http.headers.push((scheme.header().to_owned(), stored));
                }
            }
            (_, Some(_)) => {
                (self.auth, self.personal.api_key) = (Auth::None, false);
                asked_by.warn(
                    "has no effect on a server whose transport is stdio",
                    "pass secrets in `env`, or each user's in `env_vars`",
                );
            }
        }
        if self.auth == Auth::None {
            value.inspect(|field| {
                field.warn("is not sent without an `auth_type`", "set one, such as `bearer_token`")
            });
        }
        if matches!(self.auth, Auth::None | Auth::Static(_)) {
            given.warn_unused();
        }
        written
    }

    fn refuse(&mut self, asked_by: &Field<'_>, feature: String) {
        asked_by.warn(
            format!("toolyard does not support {feature}, so calls to this server are refused"),
            "use another `auth_type`, or give it a token in `headers`",
        );
        self.unsupported = Some(feature);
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
