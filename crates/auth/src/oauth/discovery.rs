//! From a server's URL to its issuer's endpoints: RFC 9728, then RFC 8414 or OpenID discovery.

use http::Request;
use http::header::{ACCEPT, CONTENT_TYPE};
use toolyard_config::OAuthFlow;
use toolyard_upstream::{Bearer, HttpStyle};
use url::Url;

use super::web::Answer;
use super::{Challenge, Error, Provider};

/// Some servers let `initialize` through, and it would open a session.
const KNOCK: &str = r#"{"jsonrpc":"2.0","id":0,"method":"tools/list","params":{}}"#;

/// Who gives tokens for a server, and what to ask of them.
#[derive(Clone, Default)]
pub struct Issuer {
    /// Unknown where the settings give the endpoints and no `issuer`.
    pub(super) id: Option<String>,
    pub(super) authorization_url: Option<String>,
    pub(super) token_url: String,
    pub(super) registration_url: Option<String>,
    pub(super) revocation_url: Option<String>,
    pub(super) client_auth: Vec<String>,
    pub(super) promises_iss: bool,
    pub(super) takes_documents: bool,
    pub(super) offers_offline_access: bool,
    pub(super) resource: Option<String>,
    pub(super) scopes: Vec<String>,
}

impl Issuer {
    /// Its identifier, or else its token endpoint's origin.
    pub fn name(&self) -> String {
        let origin = || Url::parse(&self.token_url).map(|url| url.origin().ascii_serialization());
        self.id.clone().unwrap_or_else(|| origin().unwrap_or_default())
    }
}

impl Provider {
    /// What the settings say goes first. With every endpoint there, nobody is asked.
    pub async fn discover(&self) -> Result<Issuer, Error> {
        let settings = self.settings();
        let is_code = settings.flow == OAuthFlow::Code;
        let mut issuer = match self.has_every_endpoint() {
            true => {
                let resource = Some(canonical(&self.server_url()?)).filter(|_| is_code);
                Issuer { id: settings.issuer.clone(), resource, ..Issuer::default() }
            }
            false => self.find_issuer().await?,
        };
        issuer.token_url = settings.token_url.clone().unwrap_or(issuer.token_url);
        issuer.authorization_url = settings.authorization_url.clone().or(issuer.authorization_url);
        issuer.registration_url = settings.registration_url.clone().or(issuer.registration_url);
        issuer.resource = settings.resource.clone().or(issuer.resource).filter(|resource| resource != "none");
        if !settings.scopes.is_empty() {
            issuer.scopes = settings.scopes.clone();
        }
        Ok(issuer)
    }

    /// The configured client and its server's origin, if it is the server that names the issuer.
    pub fn unpinned_client(&self) -> Option<String> {
        let is_pinned = self.settings.issuer.is_some() || self.has_every_endpoint();
        let id = self.settings.client_id.as_ref().filter(|_| !is_pinned)?;
        Some(format!("{} {id}", self.server_url().ok()?.origin().ascii_serialization()))
    }

    fn has_every_endpoint(&self) -> bool {
        let settings = self.settings();
        settings.token_url.is_some()
            && (settings.authorization_url.is_some() || settings.flow != OAuthFlow::Code)
    }

    async fn find_issuer(&self) -> Result<Issuer, Error> {
        let (server, challenge) = (self.server_url()?, self.challenge().await?);
        let origin = server.origin().ascii_serialization();
        let root = format!("{origin}/.well-known/oauth-protected-resource");
        let places = match challenge.resource_metadata.and_then(|named| server.join(&named).ok()) {
            Some(named) => vec![named.into()],
            None => vec![format!("{root}{}", server.path().trim_end_matches('/')), root],
        };
        let described = self.first_document("resource metadata", places).await?;
        let resource = described.as_ref().and_then(|it| it.text("resource"));
        let is_its_own = |resource: &String| {
            covers(resource, &server) || self.settings.resource.as_ref() == Some(resource)
        };
        if described.is_some() && !resource.as_ref().is_some_and(is_its_own) {
            return Err(Error::new(format!(
                "the server's metadata is for another resource, `{:.200}`; check its `url`",
                resource.unwrap_or_default()
            )));
        }
        let listed =
            described.as_ref().and_then(|it| Some(it.list("authorization_servers").first()?.to_string()));
        let named = self.settings.issuer.clone().or(listed);
        let published = self.describe_issuer(named.as_ref().unwrap_or(&origin)).await?;
        let mut issuer = match (published, named) {
            (Some(issuer), _) => issuer,
            (None, Some(named)) => {
                return Err(Error::new(format!(
                    "the issuer `{named:.200}` publishes no metadata; set `authorization_url` and `token_url`"
                )));
            }
            // As revision 2025-03-26 has it.
            (None, None) => Issuer {
                authorization_url: Some(format!("{origin}/authorize")),
                token_url: format!("{origin}/token"),
                registration_url: Some(format!("{origin}/register")),
                id: Some(origin),
                ..Issuer::default()
            },
        };
        issuer.resource = resource.or_else(|| Some(canonical(&server)));
        issuer.scopes = match described {
            Some(described) if challenge.scopes.is_empty() => {
                Challenge::union(described.list("scopes_supported"))
            }
            _ => challenge.scopes,
        };
        Ok(issuer)
    }

    async fn challenge(&self) -> Result<Challenge, Error> {
        if self.http()?.openapi.is_some() {
            return Ok(Challenge::default());
        }
        let request = Request::builder().header(ACCEPT, "application/json, text/event-stream");
        let headers = match self.http()?.style {
            HttpStyle::Sse => self.knock(request, "").await?,
            _ => self.knock(request.method("POST").header(CONTENT_TYPE, "application/json"), KNOCK).await?,
        };
        Ok(Challenge::parse(&Bearer::challenge(&headers)))
    }

    async fn describe_issuer(&self, id: &str) -> Result<Option<Issuer>, Error> {
        let url = self.checked("issuer", id)?;
        let (origin, path) = (url.origin().ascii_serialization(), url.path().trim_end_matches('/'));
        let places = vec![
            format!("{origin}/.well-known/oauth-authorization-server{path}"),
            format!("{origin}/.well-known/openid-configuration{path}"),
            format!("{origin}{path}/.well-known/openid-configuration"),
        ];
        let Some(metadata) = self.first_document("issuer's metadata", places).await? else { return Ok(None) };
        let own = metadata.text("issuer").unwrap_or_default();
        // Both spellings lead to the same document. From here on the issuer's own counts, exactly.
        if own.strip_suffix('/').unwrap_or(&own) != id.strip_suffix('/').unwrap_or(id) {
            return Err(Error::new(format!(
                "the metadata of the issuer `{id:.200}` names another issuer, `{own:.200}`; if you trust that one, \
                 set `issuer` to it"
            )));
        }
        let has_pkce = metadata.list("code_challenge_methods_supported").contains(&"S256");
        if self.settings.flow == OAuthFlow::Code && !has_pkce {
            return Err(Error::new(
                "the issuer does not offer PKCE with S256; if it has it, set `authorization_url` and `token_url`",
            ));
        }
        let mut client_auth = metadata.list("token_endpoint_auth_methods_supported");
        if client_auth.is_empty() {
            client_auth = vec!["none", "client_secret_basic"];
        }
        Ok(Some(Issuer {
            id: Some(own),
            authorization_url: metadata.text("authorization_endpoint"),
            token_url: metadata.text("token_endpoint").unwrap_or_default(),
            registration_url: metadata.text("registration_endpoint"),
            revocation_url: metadata.text("revocation_endpoint"),
            client_auth: Challenge::union(client_auth),
            promises_iss: metadata.body["authorization_response_iss_parameter_supported"] == true,
            takes_documents: metadata.body["client_id_metadata_document_supported"] == true,
            offers_offline_access: metadata.list("scopes_supported").contains(&"offline_access"),
            ..Issuer::default()
        }))
    }

    /// A host that is failing proves no document absent, so it ends the search.
    async fn first_document(&self, what: &str, mut places: Vec<String>) -> Result<Option<Answer>, Error> {
        places.dedup();
        for place in places {
            let answer = self.ask(what, &place, Request::builder(), String::new()).await?;
            if answer.status.is_server_error() {
                return Err(Error::new(format!("the {what} answered HTTP {}; try again", answer.status)));
            }
            if answer.status.is_success() && answer.body.is_object() {
                return Ok(Some(answer));
            }
        }
        Ok(None)
    }
}

fn canonical(server: &Url) -> String {
    if server.path() == "/" { server.origin().ascii_serialization() } else { server.to_string() }
}

/// Whether `resource` is the server's URL or a folder above it.
fn covers(resource: &str, server: &Url) -> bool {
    Url::parse(resource).is_ok_and(|resource| {
        let below = server.path().strip_prefix(resource.path().trim_end_matches('/'));
        resource.origin() == server.origin()
            && below.is_some_and(|rest| rest.is_empty() || rest.starts_with('/'))
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_resource_covers_whole_segments_of_its_own_origin() {
        let server = Url::parse("https://h.test/a/mcp").unwrap();
        for resource in ["https://h.test", "https://H.test:443/a/", "https://h.test/a/mcp/"] {
            assert!(covers(resource, &server), "{resource}");
        }
        for resource in
            ["http://h.test", "https://h.test:1", "https://h.test/a/m", "https://h.test/a/mcp/x", ""]
        {
            assert!(!covers(resource, &server), "{resource}");
        }
    }
}
