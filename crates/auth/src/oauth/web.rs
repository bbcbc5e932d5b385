//! Requests to URLs that a server or an issuer named, behind the address guard.

use std::time::Duration;

use bytes::Bytes;
use http::header::{ACCEPT, USER_AGENT};
use http::request::Builder;
use http::{HeaderMap, StatusCode};
use http_body_util::{BodyExt, Limited};
use serde_json::Value;
use toolyard_upstream::{Addresses, HttpClient, HttpConfig};
use url::{Host, Url};

use super::{Error, Provider};

/// For one request with its body.
pub(super) const TIMEOUT: Duration = Duration::from_secs(15);
const MOST_BYTES: usize = 256 << 10;

pub(super) struct Answer {
    pub(super) status: StatusCode,
    /// Null unless it is JSON.
    pub(super) body: Value,
}

pub fn is_loopback(url: &Url) -> bool {
    match url.host() {
        Some(Host::Domain(name)) => name == "localhost",
        Some(Host::Ipv4(address)) => address.is_loopback(),
        Some(Host::Ipv6(address)) => address.is_loopback(),
        None => false,
    }
}

impl Provider {
    /// The server's URL, without what may be a secret.
    pub(super) fn server_url(&self) -> Result<Url, Error> {
        let mut url =
            Url::parse(self.http()?.url.expose()).map_err(|_| Error::new("the `url` is invalid"))?;
        url.set_query(None);
        url.set_fragment(None);
        let _ = (url.set_username(""), url.set_password(None));
        Ok(url)
    }

    /// The URLs in the server's own settings that are on this host.
    fn written_on_host_of(&self, url: &Url) -> Vec<Url> {
        let written = self.settings.urls().filter_map(|written| Url::parse(written).ok());
        written.chain(self.server_url()).filter(|written| written.host() == url.host()).collect()
    }

    /// Plain HTTP passes only on a host for which the settings use it.
    pub(super) fn checked(&self, what: &str, text: &str) -> Result<Url, Error> {
        let allows_plain = |url: &Url| {
            self.written_on_host_of(url).iter().any(|written| written.scheme() == "http")
                || (is_loopback(url) && self.server_url().is_ok_and(|server| is_loopback(&server)))
        };
        match Url::parse(text) {
            Ok(url) if url.scheme() == "https" || (url.scheme() == "http" && allows_plain(&url)) => Ok(url),
            _ => Err(Error::new(format!("the {what} is not an https URL; its owner must correct that"))),
        }
    }

    /// No configured header goes there, and the server's TLS settings only to its own host.
    fn reach(&self, url: &Url) -> Result<HttpConfig, Error> {
        let (server, mut http) = (self.http()?, HttpConfig::new(url.as_str()));
        http.addresses = match self.written_on_host_of(url).is_empty() {
            true => Addresses::PublicOr(server.allow_networks.clone()),
            false => server.addresses.clone(),
        };
        if self.server_url()?.host() == url.host() {
            (http.verify, http.client_certificate) =
                (server.verify.clone(), server.client_certificate.clone());
        }
        Ok(http)
    }

    pub(super) async fn ask(
        &self,
        what: &str,
        url: &str,
        request: Builder,
        body: String,
    ) -> Result<Answer, Error> {
        let failed =
            |cause: &dyn std::fmt::Display| Error::new(format!("the {what} cannot be reached: {cause}"));
        let client =
            HttpClient::new(&self.reach(&self.checked(what, url)?)?).map_err(|error| failed(&error))?;
        let mut request = request.uri(client.url()).header(ACCEPT, "application/json");
        if let Some(agent) = &self.settings.user_agent {
            request = request.header(USER_AGENT, agent.expose());
        }
        let request = request.body(Bytes::from(body)).map_err(|error| failed(&error))?;
        let exchange = async {
            let (head, body) = client.send(request).await.map_err(|error| failed(&error))?.into_parts();
            let body = Limited::new(body, MOST_BYTES).collect().await;
            let body = body.map_err(|_| failed(&"its answer broke off, or is too large"))?.to_bytes();
            Ok(Answer { status: head.status, body: serde_json::from_slice(&body).unwrap_or_default() })
        };
        tokio::time::timeout(TIMEOUT, exchange).await.map_err(|_| failed(&"it did not answer in time"))?
    }

    /// The headers of the server's answer to a request without a token.
    pub(super) async fn knock(&self, request: Builder, body: &'static str) -> Result<HeaderMap, Error> {
        let failed =
            |cause: &dyn std::fmt::Display| Error::new(format!("the server cannot be reached: {cause}"));
        let client = HttpClient::new(self.http()?).map_err(|error| failed(&error))?;
        let request = request.uri(client.url()).body(Bytes::from(body)).map_err(|error| failed(&error))?;
        let response = tokio::time::timeout(TIMEOUT, client.send(request)).await;
        let response = response.map_err(|_| failed(&"it did not answer in time"))?;
        Ok(response.map_err(|error| failed(&error))?.into_parts().0.headers)
    }
}

impl Answer {
    pub(super) fn text(&self, name: &str) -> Option<String> {
        self.body[name].as_str().filter(|text| !text.is_empty()).map(str::to_owned)
    }

    pub(super) fn list(&self, name: &str) -> Vec<&str> {
        self.body[name].as_array().into_iter().flatten().filter_map(Value::as_str).collect()
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;
    use toolyard_config::{Author, Settings, server_from_document};

    use super::*;

    #[test]
    fn only_hosts_that_the_operator_wrote_escape_the_guard() {
        let entry = json!({"url": "https://mcp.test/mcp", "auth": "oauth", "issuer": "http://sso.test"});
        let provider =
            |author| Provider::of(&server_from_document(&entry, author, &Settings::default()).unwrap());
        let is_open = |author, url: &str| {
            provider(author).unwrap().reach(&Url::parse(url).unwrap()).unwrap().addresses == Addresses::Any
        };
        assert!(is_open(Author::Operator, "https://mcp.test:8443/token"));
        assert!(is_open(Author::Operator, "http://sso.test/token"));
        assert!(!is_open(Author::Operator, "https://other.test/token"));
        assert!(!is_open(Author::TenantAdmin, "http://sso.test/token"));

        let provider = provider(Author::Operator).unwrap();
        assert!(provider.checked("URL", "http://sso.test/authorize").is_ok());
        for url in ["http://mcp.test/token", "http://localhost/token", "javascript:alert(1)", "/token"] {
            assert!(provider.checked("URL", url).is_err(), "{url}");
        }
    }
}
