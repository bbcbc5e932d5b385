//! Requests to the identity provider.

use std::time::Duration;

use bytes::Bytes;
use http::header::{ACCEPT, HeaderValue};
use http::{Request, StatusCode};
use http_body_util::{BodyExt, Limited};
use ipnet::IpNet;
use serde::Deserialize;
use serde_json::Value;
use toolyard_config::Jwt;
use toolyard_upstream::{Addresses, HttpClient, HttpConfig};
use url::Url;

const TIMEOUT: Duration = Duration::from_secs(10);
const MOST_BYTES: usize = 1 << 20;

#[derive(PartialEq)]
pub(super) struct Web {
    issuer: String,
    jwks_url: Option<String>,
    allow_networks: Vec<IpNet>,
}

/// What the provider says of itself (RFC 8414, OpenID Connect Discovery).
#[derive(Deserialize)]
pub(super) struct Metadata {
    issuer: String,
    jwks_uri: Option<String>,
    pub(super) authorization_endpoint: Option<String>,
    pub(super) token_endpoint: Option<String>,
    pub(super) userinfo_endpoint: Option<String>,
    pub(super) token_endpoint_auth_methods_supported: Option<Vec<String>>,
    #[serde(default)]
    pub(super) authorization_response_iss_parameter_supported: bool,
}

impl Web {
    pub(super) fn new(settings: &Jwt, allow_networks: &[IpNet]) -> Web {
        let (issuer, jwks_url) = (settings.issuer.clone(), settings.jwks_url.clone());
        Web { issuer, jwks_url, allow_networks: allow_networks.to_vec() }
    }

    pub(super) fn issuer(&self) -> &str {
        &self.issuer
    }

    pub(super) async fn key_set(&self) -> Result<Value, String> {
        let url = match &self.jwks_url {
            Some(url) => url.clone(),
            None => {
                self.metadata().await?.jwks_uri.ok_or("its metadata has no `jwks_uri`; set `jwks_url`")?
            }
        };
        self.get(&url).await?.ok_or_else(|| "its key set is not there; check `jwks_url`".to_owned())
    }

    pub(super) async fn metadata(&self) -> Result<Metadata, String> {
        let url = Url::parse(&self.issuer).map_err(|cause| cause.to_string())?;
        let (origin, path) = (url.origin().ascii_serialization(), url.path().trim_end_matches('/'));
        for place in [
            format!("{origin}{path}/.well-known/openid-configuration"),
            format!("{origin}/.well-known/oauth-authorization-server{path}"),
        ] {
            let Some(document) = self.get(&place).await? else { continue };
            let metadata = Metadata::deserialize(document).map_err(|_| "its metadata cannot be read")?;
            if metadata.issuer != self.issuer {
                let named = metadata.issuer;
                return Err(format!("it calls itself {named:.200?}; `issuer` must match that to the letter"));
            }
            return Ok(metadata);
        }
        Err("it publishes no metadata; check `issuer`, or set `jwks_url`".to_owned())
    }

    /// `None` where the provider has no such document.
    async fn get(&self, url: &str) -> Result<Option<Value>, String> {
        match self.send(url, Request::new(Bytes::new())).await? {
            (status, Value::Null) if status.is_success() => Ok(None),
            (status, document) if status.is_success() => Ok(Some(document)),
            (status, _) if status.is_client_error() && status != StatusCode::TOO_MANY_REQUESTS => Ok(None),
            (status, _) => Err(format!("it answered {status}")),
        }
    }

    /// The body is null unless it is JSON.
    pub(super) async fn send(
        &self,
        url: &str,
        mut request: Request<Bytes>,
    ) -> Result<(StatusCode, Value), String> {
        let mut config = HttpConfig::new(url);
        config.addresses = self.addresses(&self.endpoint(url)?);
        let client = HttpClient::new(&config).map_err(|error| error.cause().to_owned())?;
        *request.uri_mut() = client.url().clone();
        request.headers_mut().insert(ACCEPT, HeaderValue::from_static("application/json"));
        let exchange = async {
            let (head, body) =
                client.send(request).await.map_err(|error| error.cause().to_owned())?.into_parts();
            let body = Limited::new(body, MOST_BYTES).collect().await;
            let body = body.map_err(|_| "its answer broke off, or is over 1 MiB".to_owned())?.to_bytes();
            Ok((head.status, serde_json::from_slice(&body).unwrap_or_default()))
        };
        tokio::time::timeout(TIMEOUT, exchange).await.map_err(|_| "it did not answer in time".to_owned())?
    }

    /// Checks a URL that may have come from the provider's metadata.
    pub(super) fn endpoint(&self, url: &str) -> Result<Url, String> {
        let may_be_plain = self.issuer.starts_with("http:") || self.jwks_url.as_deref() == Some(url);
        let is_allowed = |url: &Url| url.scheme() == "https" || (url.scheme() == "http" && may_be_plain);
        Url::parse(url)
            .ok()
            .filter(is_allowed)
            .ok_or_else(|| "it names an endpoint that is no https URL".into())
    }

    /// The operator vouches for the hosts that they wrote, and not for others that the metadata names.
    fn addresses(&self, url: &Url) -> Addresses {
        let mut written = self.jwks_url.iter().chain([&self.issuer]).filter_map(|own| Url::parse(own).ok());
        match written.any(|own| own.host() == url.host()) {
            true => Addresses::Any,
            false => Addresses::PublicOr(self.allow_networks.clone()),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn metadata_leads_neither_to_private_hosts_nor_off_https() {
        let web = Web { issuer: "https://id.example/a".into(), jwks_url: None, allow_networks: Vec::new() };
        let addresses = |url| web.endpoint(url).map(|url| web.addresses(&url));
        assert_eq!(addresses("https://id.example:8443/keys"), Ok(Addresses::Any));
        assert_eq!(addresses("https://other.example/keys"), Ok(Addresses::PublicOr(Vec::new())));
        for refused in ["http://id.example/keys", "javascript:alert(1)", "/keys"] {
            assert!(addresses(refused).is_err(), "{refused}");
        }
    }
}
