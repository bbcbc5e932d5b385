//! The connection for one caller. This runs on every call, and allocates only if the caller changes it.

use std::sync::Arc;

use http::header::AUTHORIZATION;
use http::{HeaderMap, HeaderName};
use percent_encoding::{AsciiSet, CONTROLS, utf8_percent_encode};
use toolyard_policy::TenantId;
use toolyard_upstream::{HttpConfig, ServerConfig, Transport};
use toolyard_wire::Secret;

use super::Server;
use super::credentials::{Auth, Credentials, Identity, has_header, is_reserved};

/// With everything outside ASCII. A header would lose spaces at its ends, and two users would look alike.
const ESCAPED_IN_IDS: &AsciiSet = &CONTROLS.add(b' ').add(b'%');

/// What a request brings to the choice of its connection.
#[derive(Clone, Copy)]
pub struct CallerInput<'a> {
    /// With toolyard's own key already removed.
    pub headers: &'a HeaderMap,
    /// The request addresses no other server.
    pub sole_server: bool,
    pub tenant: &'a TenantId,
    pub user: Option<&'a str>,
}

/// Why nothing may be sent to a server on this caller's behalf.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{message}")]
pub struct MissingCredential {
    pub kind: Missing,
    message: String,
}

#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Missing {
    /// The `auth_type` needs a value, and neither the server nor the caller has one.
    Static,
    /// Token exchange, and the caller brought no token to exchange. It calls for a 401 with a challenge.
    SubjectToken,
    /// A token for this user, which only an OAuth flow could get.
    UserToken,
    /// These variables, which each user would have to supply.
    UserVariables(Vec<String>),
    /// A credential that toolyard cannot obtain, whatever the caller does.
    Unsupported,
    /// The server cannot run at all: its `connection` is an error.
    Connection,
}

impl Server {
    /// Applies the `auth_type`, the caller's headers, the `identity_header` and `${X-Name}` in `env`. Where
    /// the caller changes nothing, this is the same `Arc` as in `connection`.
    pub fn connection_for(&self, caller: &CallerInput<'_>) -> Result<Arc<ServerConfig>, MissingCredential> {
        let base = self.connection.as_ref().map_err(|why| self.missing(Missing::Connection, why))?;
        let credentials = &self.credentials;
        let config = match &base.transport {
            Transport::Http(http) => {
                self.check_obtainable(caller)?;
                credentials.with_headers(base, http, caller)
            }
            _ => credentials.with_environment(base, caller),
        };
        if let (Auth::Static(scheme), Transport::Http(http)) = (credentials.auth, &config.transport)
            && !scheme.is_met_by(&http.headers)
        {
            let prefix = credentials.prefixes.last().map_or("", String::as_str);
            let header = scheme.header().to_ascii_lowercase();
            return Err(self.missing(Missing::Static, &format!("store one, or send it in {prefix}{header}")));
        }
        Ok(config)
    }

    fn check_obtainable(&self, caller: &CallerInput<'_>) -> Result<(), MissingCredential> {
        let Credentials { auth, per_user_variables, .. } = &*self.credentials;
        let (kind, feature) = match auth {
            Auth::TokenExchange if !caller.headers.contains_key(AUTHORIZATION) => {
                (Missing::SubjectToken, auth.feature())
            }
            Auth::TokenExchange | Auth::Unsupported(_) => (Missing::Unsupported, auth.feature()),
            Auth::UserToken => (Missing::UserToken, auth.feature()),
            Auth::None | Auth::Static(_) if per_user_variables.is_empty() => return Ok(()),
            Auth::None | Auth::Static(_) => {
                (Missing::UserVariables(per_user_variables.clone()), "variables stored per user")
            }
        };
        Err(self
            .missing(kind, &format!("toolyard does not support {feature}, so give the server a fixed token")))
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
        let addressed = caller.headers.keys().filter(|name| name.as_str().starts_with("x-mcp-"));
        let mut addressed: Vec<_> =
            addressed.filter_map(|name| Some((self.addressee(name)?, name))).collect();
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
        if let Auth::Static(scheme) = self.auth
            && caller.sole_server
            && addressed.is_empty()
        {
            offer(scheme.header(), text(caller.headers, &self.auth_header).map(|value| scheme.format(value)));
        }
        brought
    }

    /// For `x-mcp-{alias}-{header}` that is meant for this server: the alias's rank, and the header.
    fn addressee(&self, name: &HeaderName) -> Option<(usize, HeaderName)> {
        let text = name.as_str();
        let (rank, prefix) = self
            .prefixes
            .iter()
            .enumerate()
            .filter(|(_, prefix)| text.starts_with(*prefix))
            .max_by_key(|(_, prefix)| prefix.len())?;
        let is_anothers =
            self.foreign_prefixes.iter().any(|other| other.len() > prefix.len() && text.starts_with(other));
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
