//! The connection for one caller. This runs on every call, and allocates only if the caller changes it.

use std::sync::Arc;

use http::header::AUTHORIZATION;
use http::{HeaderMap, HeaderName};
use percent_encoding::{AsciiSet, CONTROLS, utf8_percent_encode};
use toolyard_policy::{Snapshot, TenantId};
use toolyard_upstream::{Bearer, HttpConfig, ServerConfig, Transport};
use toolyard_wire::Secret;

use super::credentials::{Auth, Credentials, Identity, Scheme, has_header, is_reserved};
use super::{OAuth, OAuthFlow, Personal, Server};

/// With everything outside ASCII. A header would lose spaces at its ends, and two users would look alike.
const ESCAPED_IN_IDS: &AsciiSet = &CONTROLS.add(b' ').add(b'%');

pub(super) const ADDRESSED: &str = "x-mcp-";

const BRING_A_TOKEN: &str = "send yours in `Authorization`, and the gateway's key in `x-litellm-api-key`";

/// What a request brings to the choice of its connection.
#[derive(Clone, Copy)]
pub struct CallerInput<'a> {
    /// With toolyard's own key already removed.
    pub headers: &'a HeaderMap,
    /// The request addresses no other server.
    pub sole_server: bool,
    pub tenant: &'a TenantId,
    pub user: Option<&'a str>,
    /// The tenant's servers, to some of which `headers` may be addressed.
    pub neighbours: Option<&'a Snapshot>,
}

/// Why nothing may be sent to a server on this caller's behalf.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{message}")]
pub struct MissingCredential {
    pub kind: Missing,
    message: String,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Missing {
    /// The `auth_type` needs a value, and neither the server nor the caller has one.
    Static,
    /// The caller brought no token to pass on or to exchange. It calls for a 401 with a challenge.
    SubjectToken,
    /// A token that OAuth would give, and none is held.
    Token,
    /// An API key, which each user stores.
    UserKey,
    /// These variables, which each user stores.
    UserVariables(Vec<String>),
    /// A credential that toolyard cannot obtain, whatever the caller does.
    Unsupported,
    /// The server cannot run at all: its `connection` is an error.
    Connection,
}

/// What the gateway holds for one caller and one server.
#[derive(Default)]
pub struct Held<'a> {
    pub bearer: Option<Bearer>,
    pub api_key: Option<&'a Secret>,
    pub variables: &'a [(String, Secret)],
    /// Tells this person's connections from everybody else's.
    pub account: Option<Arc<str>>,
}

impl Server {
    pub fn oauth(&self) -> Option<&Arc<OAuth>> {
        self.credentials.oauth.as_ref()
    }

    pub fn personal(&self) -> &Personal {
        &self.credentials.personal
    }

    /// Whether each caller has a credential of their own stored for it.
    pub fn takes_accounts(&self) -> bool {
        let Personal { api_key, variables, .. } = self.personal();
        *api_key || !variables.is_empty() || self.signs_users_in()
    }

    pub fn signs_users_in(&self) -> bool {
        self.oauth().is_some_and(|oauth| oauth.flow == OAuthFlow::Code)
    }

    /// Applies the `auth_type`, the caller's headers, the `identity_header` and `${X-Name}` in `env`. Where
    /// the caller changes nothing, this is the same `Arc` as in `connection`.
    pub fn connection_for(&self, caller: &CallerInput<'_>) -> Result<Arc<ServerConfig>, MissingCredential> {
        self.connection_with(caller, Held::default())
    }

    /// As [`Server::connection_for`]. A credential in the settings or in the request goes before one that is held.
    pub fn connection_with(
        &self,
        caller: &CallerInput<'_>,
        mut held: Held<'_>,
    ) -> Result<Arc<ServerConfig>, MissingCredential> {
        let base = self.connection.as_ref().map_err(|why| self.missing(Missing::Connection, why))?;
        let credentials = &self.credentials;
        if let Some(feature) = &credentials.unsupported {
            let remedy =
                format!("toolyard does not support {feature}, so give the server another `auth_type`");
            return Err(self.missing(Missing::Unsupported, &remedy));
        }
        let mut config = match &base.transport {
            Transport::Http(http) => credentials.with_headers(base, http, caller),
            _ => credentials.with_environment(base, caller),
        };
        if held.account.is_some() {
            Arc::make_mut(&mut config).account = held.account.take();
        }
        if !credentials.personal.variables.is_empty() {
            self.add_variables(Arc::make_mut(&mut config), held.variables)?;
        }
        self.add_credential(config, held)
    }

    fn add_variables(
        &self,
        config: &mut ServerConfig,
        values: &[(String, Secret)],
    ) -> Result<(), MissingCredential> {
        let wanted = self.personal().variables.iter().map(|(name, _)| name);
        let unset: Vec<_> =
            wanted.filter(|name| values.iter().all(|(set, _)| set != *name)).cloned().collect();
        if !unset.is_empty() {
            let remedy = format!("each user stores {}", unset.join(", "));
            return Err(self.missing(Missing::UserVariables(unset), &remedy));
        }
        config.secrets.extend(values.iter().map(|(_, value)| value.clone()));
        let filled = self.personal().filled(values);
        match &mut config.transport {
            Transport::Http(http) => {
                http.headers.retain(|(name, _)| !self.personal().fills(name));
                http.headers.extend(filled);
            }
            Transport::Stdio(stdio) => stdio.env.extend(filled),
            _ => {}
        }
        Ok(())
    }

    fn add_credential(
        &self,
        mut config: Arc<ServerConfig>,
        held: Held<'_>,
    ) -> Result<Arc<ServerConfig>, MissingCredential> {
        let Transport::Http(http) = &config.transport else { return Ok(config) };
        let prefix = self.credentials.prefixes.last().map_or("", String::as_str);
        let (mut header, mut bearer) = (None, None);
        match (self.credentials.auth, self.oauth()) {
            (Auth::Static(scheme), _)
                if self.personal().api_key && !has_header(&http.headers, scheme.header()) =>
            {
                let key =
                    held.api_key.ok_or_else(|| self.missing(Missing::UserKey, "each user stores one"))?;
                header = Some((scheme.header().to_owned(), Secret::from(scheme.format(key.expose()))));
            }
            (Auth::Static(scheme), _) if !scheme.is_met_by(&http.headers) => {
                let header = scheme.header().to_ascii_lowercase();
                return Err(
                    self.missing(Missing::Static, &format!("store one, or send it in {prefix}{header}"))
                );
            }
            (Auth::Delegate, _) if !Scheme::Bearer.is_met_by(&http.headers) => {
                return Err(self.missing(Missing::SubjectToken, BRING_A_TOKEN));
            }
            (_, Some(oauth)) if !has_header(&http.headers, oauth.header.as_str()) => {
                bearer =
                    Some(held.bearer.ok_or_else(|| match oauth.flow {
                        OAuthFlow::Exchange => self.missing(Missing::SubjectToken, BRING_A_TOKEN),
                        _ => self.missing(
                            Missing::Token,
                            "save the server, and sign in with `toolyard server login`",
                        ),
                    })?);
            }
            _ => return Ok(config),
        }
        let own = Arc::make_mut(&mut config);
        own.secrets.extend(held.api_key.cloned());
        if let Transport::Http(http) = &mut own.transport {
            http.headers.extend(header);
            http.bearer = bearer;
        }
        Ok(config)
    }

    fn missing(&self, kind: Missing, remedy: &str) -> MissingCredential {
        let name = self.rules.handle();
        let message = match kind {
            Missing::Connection => format!("server {name} cannot be used: {remedy}"),
            Missing::SubjectToken => format!("Missing or invalid subject token for server {name}; {remedy}"),
            _ => format!("server {name} requires a usable upstream credential; {remedy}"),
        };
        MissingCredential { kind, message }
    }
}

impl Credentials {
    fn with_headers(
        &self,
        base: &Arc<ServerConfig>,
        http: &HttpConfig,
        caller: &CallerInput<'_>,
    ) -> Arc<ServerConfig> {
        let mut brought = self.brought_by(caller);
        if let Some((header, identity)) = &self.identity {
            brought.retain(|(name, _)| name != header.as_str());
            let value = match identity {
                Identity::Tenant => Some(caller.tenant.to_string()),
                Identity::User => {
                    caller.user.map(|user| utf8_percent_encode(user, ESCAPED_IN_IDS).to_string())
                }
            };
            brought.extend(value.map(|value| (header.as_str().to_owned(), value.into())));
        }
        brought.retain(|(name, _)| {
            !has_header(&http.headers[..self.fixed_headers.min(http.headers.len())], name)
        });
        if brought.is_empty() {
            return Arc::clone(base);
        }
        // The order in which a client sent them must not make two connections of one.
        brought.sort_by(|a, b| a.0.cmp(&b.0));
        let mut config = ServerConfig::clone(base);
        for (name, value) in &brought {
            if self.identity.as_ref().is_none_or(|(header, _)| name != header.as_str()) {
                config.secrets.push(value.clone());
                config.secrets.extend(value.expose().split_once(' ').map(|(_, token)| token.into()));
            }
        }
        if let Transport::Http(http) = &mut config.transport {
            http.headers.retain(|(name, _)| !has_header(&brought, name));
            http.headers.extend(brought);
        }
        Arc::new(config)
    }

    /// The caller's headers for this server, in lower case, each from the source that ranks highest.
    fn brought_by(&self, caller: &CallerInput<'_>) -> Vec<(String, Secret)> {
        let mut brought: Vec<(String, Secret)> = Vec::new();
        let addressed = caller.headers.keys().filter(|name| name.as_str().starts_with(ADDRESSED));
        let mut addressed: Vec<_> =
            addressed.filter_map(|name| Some((self.addressee(name, caller.neighbours)?, name))).collect();
        addressed.sort_by_key(|((rank, _), _)| std::cmp::Reverse(*rank));
        let mut offer = |name: &str, value: Option<String>| {
            if let Some(value) = value.filter(|_| !has_header(&brought, name)) {
                brought.push((name.to_ascii_lowercase(), value.into()));
            }
        };
        let sent = |name: &HeaderName| text(caller.headers, name).map(str::to_owned);
        for ((_, header), name) in &addressed {
            offer(header.as_str(), sent(name));
        }
        for name in &self.extra_headers {
            offer(name.as_str(), sent(name));
        }
        if self.auth == Auth::Delegate {
            offer(AUTHORIZATION.as_str(), sent(&AUTHORIZATION));
        }
        if let Auth::Static(scheme) = self.auth
            && caller.sole_server
            && addressed.is_empty()
        {
            offer(scheme.header(), text(caller.headers, &self.auth_header).map(|value| scheme.format(value)));
        }
        brought
    }

    /// For `x-mcp-{alias}-{header}` that is meant for this server: the alias's rank, and the header.
    fn addressee(&self, name: &HeaderName, neighbours: Option<&Snapshot>) -> Option<(usize, HeaderName)> {
        let text = name.as_str();
        let (rank, prefix) = self
            .prefixes
            .iter()
            .enumerate()
            .filter(|(_, prefix)| text.starts_with(*prefix))
            .max_by_key(|(_, prefix)| prefix.len())?;
        // `x-mcp-git-hub-authorization` is not for `git` if `git-hub` exists.
        let mut ends = text.match_indices('-').map(|(at, _)| at).filter(|at| *at >= prefix.len());
        let is_anothers =
            neighbours.is_some_and(|all| ends.any(|at| all.has_header_word(&text[ADDRESSED.len()..at])));
        if is_anothers || *name == self.auth_header || text == "x-mcp-access-groups" {
            return None;
        }
        Some((rank, text[prefix.len()..].parse().ok().filter(|header| !is_reserved(header))?))
    }

    fn with_environment(&self, base: &Arc<ServerConfig>, caller: &CallerInput<'_>) -> Arc<ServerConfig> {
        let mut config = Arc::clone(base);
        for (variable, header) in &self.env_from_headers {
            let Some(value) = text(caller.headers, header).map(Secret::from) else { continue };
            let config = Arc::make_mut(&mut config);
            config.secrets.push(value.clone());
            if let Transport::Stdio(stdio) = &mut config.transport {
                stdio.env.push((variable.clone(), value));
            }
        }
        config
    }
}

fn text<'a>(headers: &'a HeaderMap, name: &HeaderName) -> Option<&'a str> {
    std::str::from_utf8(headers.get(name)?.as_bytes()).ok().map(str::trim).filter(|value| !value.is_empty())
}
