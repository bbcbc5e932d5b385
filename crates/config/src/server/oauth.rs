//! How toolyard gets a token for a server, under Hermes's, LiteLLM's and the MCP clients' names.

use std::time::Duration;

use http::HeaderName;
use http::header::AUTHORIZATION;
use toolyard_wire::Secret;

use super::Document;
use super::credentials::is_reserved;
use super::http::{header_name, header_value};
use crate::mask;
use crate::read::{Field, Section, Unknown};

/// The ports on which `toolyard server login` awaits the browser, where they are free.
pub const LOGIN_PORTS: std::ops::RangeInclusive<u16> = 27890..=27894;

const LONGEST_LOGIN: Duration = Duration::from_secs(3600);

/// Shown over the API as a server's `url` is, with what looks like a secret masked.
const URLS: &[&str] =
    &["issuer", "authorization_url", "token_url", "registration_url", "token_exchange_endpoint"];

/// Shown over the API as they were given.
const SHOWN: &[&str] = &[
    "oauth2_flow",
    "audience",
    "subject_token_type",
    "token_exchange_profile",
    "delegate_auth_to_upstream",
    "oauth_passthrough",
    "dcr_bridge",
    "per_server_oauth_discovery",
];

/// Never shown. They stand in the entry, under `credentials` or under `oauth`.
const CLIENT: &[&str] = &[
    "client_id",
    "client_secret",
    "scopes",
    "token_endpoint_auth_method",
    "oauth_resource",
    "upstream_resource",
    "upstream_token_header",
    "client_private_key",
];

/// Under `oauth` alone.
const BLOCK: &[&str] = &[
    "enabled",
    "scope",
    "shared",
    "client_name",
    "redirect_uri",
    "redirect_host",
    "redirect_port",
    "callback_port",
    "timeout",
    "flow",
    "cimd",
    "client_metadata_url",
    "user_agent",
];

/// They belong to auth types that are refused.
const FOREIGN: &[&str] = &[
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

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct OAuth {
    pub flow: OAuthFlow,
    /// Callers who have no account of their own use the tenant's.
    pub shared: bool,
    pub client_id: Option<String>,
    pub client_secret: Option<Secret>,
    /// `none`, `client_secret_basic` or `client_secret_post`.
    pub client_auth: Option<&'static str>,
    pub client_name: String,
    pub client_metadata_url: Option<String>,
    /// Whether to be known by a client ID metadata document, where the issuer takes one.
    pub cimd: Option<bool>,
    pub scopes: Vec<String>,
    pub resource: Option<String>,
    pub audience: Option<String>,
    pub subject_token_type: Option<String>,
    pub issuer: Option<String>,
    pub authorization_url: Option<String>,
    pub token_url: Option<String>,
    pub registration_url: Option<String>,
    /// Where the browser returns to after `toolyard server login`.
    pub redirect_uri: Option<String>,
    /// How long a person may take to sign in.
    pub timeout: Duration,
    pub user_agent: Option<Secret>,
    /// The header that carries the token.
    pub header: HeaderName,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum OAuthFlow {
    /// A person signs in, and the tokens are stored.
    Code,
    ClientCredentials,
    /// The caller's own token is traded for one that the server takes.
    Exchange,
}

impl OAuth {
    /// The URLs that the server's author wrote.
    pub fn urls(&self) -> impl Iterator<Item = &str> {
        let urls = [&self.issuer, &self.token_url, &self.registration_url, &self.authorization_url];
        urls.into_iter().filter_map(Option::as_deref)
    }
}

/// An entry's OAuth settings, before it is known whether they are needed.
#[derive(Default)]
pub(super) struct Given<'a>(Vec<(&'static str, Field<'a>)>);

impl<'a> Given<'a> {
    pub(super) fn take_entry(&mut self, entry: &mut Section<'a>, document: &mut Document) {
        self.take_credentials(entry);
        for &key in URLS.iter().chain(SHOWN) {
            let Some(field) = entry.get(key) else { continue };
            let show = |text: String| if URLS.contains(&key) { mask::url(&text) } else { text };
            document.put(key, field.json(&|field| Some(show(field.shown()))));
            self.0.push((key, field));
        }
    }

    pub(super) fn take_credentials(&mut self, section: &mut Section<'a>) {
        self.take(section, CLIENT);
        self.take(section, FOREIGN);
        if let Some(block) = section.get("oauth").filter(|block| !block.is_off()) {
            self.take_block(&block);
        }
    }

    pub(super) fn take_block(&mut self, block: &Field<'a>) {
        block.within(Unknown::Suspect, |section| {
            self.take(section, CLIENT);
            self.take(section, BLOCK);
        });
    }

    fn take(&mut self, section: &mut Section<'a>, keys: &[&'static str]) {
        self.0.extend(keys.iter().filter_map(|&key| Some((key, section.get(key)?))));
    }

    /// The first of these keys that has a value.
    fn get(&self, keys: &[&str]) -> Option<&Field<'a>> {
        let mut given = keys.iter().flat_map(|key| self.0.iter().filter(move |(own, _)| own == key));
        given.find(|(_, field)| field.node.scalar() != Some("")).map(|(_, field)| field)
    }

    fn word(&self, keys: &[&str]) -> Option<String> {
        self.get(keys)?.word()
    }

    fn url(&self, keys: &[&str]) -> Option<String> {
        let field = self.get(keys)?;
        field.word().filter(|text| field.http_url(text).is_some())
    }

    pub(super) fn is_on(&self, key: &str) -> bool {
        self.get(&[key]).and_then(Field::flag) == Some(true)
    }

    pub(super) fn warn_unused(&self) {
        for (_, field) in self.0.iter().filter(|(_, field)| !field.is_off()) {
            field.warn(
                "has no effect on a server that gets no token by OAuth",
                "remove it, or set `auth: oauth`",
            );
        }
    }

    /// `flow` and `shared` are what the auth type implies. The error names what toolyard lacks.
    pub(super) fn read(&self, mut flow: OAuthFlow, shared: bool) -> Result<OAuth, String> {
        if let Some(field) = self.get(&["oauth2_flow"]).filter(|_| flow == OAuthFlow::Code) {
            let flows = [("authorization_code", flow), ("client_credentials", OAuthFlow::ClientCredentials)];
            flow = field.choice(&flows).unwrap_or(flow);
        }
        let profile = self.word(&["token_exchange_profile"]).filter(|_| flow == OAuthFlow::Exchange);
        if let Some(profile) = profile.filter(|profile| !profile.eq_ignore_ascii_case("rfc8693")) {
            return Err(format!("the token exchange profile `{profile:.40}`"));
        }
        let client_auth = self.word(&["token_endpoint_auth_method"]).map(|method| {
            let known = ["none", "client_secret_basic", "client_secret_post"];
            let known = known.into_iter().find(|known| method.eq_ignore_ascii_case(known));
            known.ok_or_else(|| format!("the client authentication `{method:.40}`"))
        });
        if self.get(&["client_private_key"]).is_some() {
            return Err("the client authentication `private_key_jwt`".to_owned());
        }
        self.warn_unsupported();
        let client_secret = self.get(&["client_secret"]).and_then(|field| {
            let secret = Secret::from(field.word()?);
            field.reader.notes.secrets.borrow_mut().push(secret.clone());
            Some(secret)
        });
        let scopes = self.get(&["scopes", "scope"]).map(|field| field.each(Field::text)).unwrap_or_default();
        let token_urls: &[&str] = if flow == OAuthFlow::Exchange {
            &["token_exchange_endpoint", "token_url"]
        } else {
            &["token_url"]
        };
        let timeout = self.get(&["timeout"]).and_then(Field::period).unwrap_or(Duration::from_secs(600));
        Ok(OAuth {
            flow,
            shared: self.get(&["shared"]).and_then(Field::flag).unwrap_or(shared),
            client_id: self.word(&["client_id"]),
            client_secret,
            client_auth: client_auth.transpose()?,
            client_name: self.word(&["client_name"]).unwrap_or_else(|| "toolyard".to_owned()),
            client_metadata_url: self.url(&["client_metadata_url"]),
            cimd: self.get(&["cimd"]).and_then(Field::flag),
            scopes: scopes.iter().flat_map(|list| list.split_whitespace()).map(str::to_owned).collect(),
            resource: self.word(&["oauth_resource", "upstream_resource"]).filter(|word| word != "auto"),
            audience: self.word(&["audience"]),
            subject_token_type: self.word(&["subject_token_type"]),
            issuer: self.url(&["issuer"]),
            authorization_url: self.url(&["authorization_url"]),
            token_url: self.url(token_urls),
            registration_url: self.url(&["registration_url"]),
            redirect_uri: self.url(&["redirect_uri"]).or_else(|| self.loopback_redirect()),
            timeout: timeout.min(LONGEST_LOGIN),
            user_agent: self.get(&["user_agent"]).and_then(|field| header_value(field, &field.word()?)),
            header: self.header().unwrap_or(AUTHORIZATION),
        })
    }

    fn warn_unsupported(&self) {
        for key in ["oauth_passthrough", "dcr_bridge", "per_server_oauth_discovery"] {
            self.get(&[key]).inspect(|field| field.unsupported("standing in for a server's issuer"));
        }
        let is_device =
            |field: &&Field<'_>| field.choice(&[("browser", false), ("device", true)]) == Some(true);
        if let Some(field) = self.get(&["flow"]).filter(is_device) {
            field.warn(
                "toolyard does not support the device flow",
                "use `toolyard server login --no-browser`",
            );
        }
    }

    fn loopback_redirect(&self) -> Option<String> {
        let port = self.get(&["redirect_port", "callback_port"]).and_then(Field::count::<u16>);
        let (host, port) = (self.word(&["redirect_host"]), port.filter(|port| *port != 0));
        (host.is_some() || port.is_some()).then(|| {
            let usual = if self.get(&["callback_port"]).is_some() { "localhost" } else { "127.0.0.1" };
            let (host, port) = (host.as_deref().unwrap_or(usual), port.unwrap_or(*LOGIN_PORTS.start()));
            format!("http://{host}:{port}/callback")
        })
    }

    fn header(&self) -> Option<HeaderName> {
        let field = self.get(&["upstream_token_header"])?;
        match header_name(field, &field.word()?)? {
            name if is_reserved(&name) => field.fail("is a header that HTTP or MCP needs", "choose another"),
            name => Some(name),
        }
    }
}
