//! The authorization code flow: becoming a client, sending the person off, and taking the code back.

use http::Request;
use http::header::CONTENT_TYPE;
use oauth2::basic::BasicClient;
use oauth2::{AuthUrl, ClientId, CsrfToken, PkceCodeChallenge, Scope};
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};
use url::Url;

use super::{Challenge, Client, Error, Issuer, Provider, Terms, Tokens, is_loopback};

/// A sign-in that has begun. It holds secrets.
#[derive(Serialize, Deserialize)]
pub struct Pending {
    pub terms: Terms,
    pub scopes: Vec<String>,
    pub redirect_uri: String,
    verifier: String,
    /// What `iss` must be, and whether it must be there.
    iss: Option<(String, bool)>,
}

/// What toolyard says of itself, in a registration and in a client ID metadata document.
pub fn client_metadata(name: &str, redirect_uris: &[String]) -> Value {
    let is_native = redirect_uris.iter().any(|uri| Url::parse(uri).is_ok_and(|uri| is_loopback(&uri)));
    json!({
        "client_name": name,
        "redirect_uris": redirect_uris,
        "grant_types": ["authorization_code", "refresh_token"],
        "response_types": ["code"],
        "token_endpoint_auth_method": "none",
        "application_type": if is_native { "native" } else { "web" },
    })
}

impl Provider {
    /// The client that needs no registration: the configured one, or a metadata document's. The gateway's
    /// `own_document` may be out of the issuer's reach, so it is used only on request or as a last resort.
    pub fn known_client(&self, issuer: &Issuer, own_document: Option<String>) -> Option<Client> {
        let settings = self.settings();
        self.configured_client(issuer).or_else(|| {
            let own =
                own_document.filter(|_| settings.cimd == Some(true) || issuer.registration_url.is_none());
            let id = settings.client_metadata_url.clone().or(own)?;
            (issuer.takes_documents && settings.cimd != Some(false)).then(|| Client::new(id, None, "none"))
        })
    }

    /// RFC 7591.
    pub async fn register(&self, issuer: &Issuer, redirect_uri: &str) -> Result<Client, Error> {
        let remedy =
            format!("register a client with the redirect URI {redirect_uri}, and set `oauth.client_id`");
        let Some(url) = &issuer.registration_url else {
            return Err(Error::new(format!("the issuer does not register clients by itself; {remedy}")));
        };
        let is_offered = |method: &&str| issuer.client_auth.iter().any(|offered| offered == method);
        let offered = ["none", "client_secret_post", "client_secret_basic"].into_iter().find(is_offered);
        let method = self.settings.client_auth.or(offered).unwrap_or("none");
        let mut metadata = client_metadata(&self.settings.client_name, &[redirect_uri.to_owned()]);
        metadata["token_endpoint_auth_method"] = method.into();
        let request = Request::builder().method("POST").header(CONTENT_TYPE, "application/json");
        let answer = self.ask("registration endpoint", url, request, metadata.to_string()).await?;
        let Some(id) = answer.text("client_id").filter(|_| answer.status.is_success()) else {
            return Err(Error::new(format!(
                "the issuer registered no client ({}); {remedy}",
                answer.fault(&[])
            )));
        };
        let secret = answer.text("client_secret");
        let unsaid = if secret.is_some() && method == "none" { "client_secret_post" } else { method };
        Ok(Client::new(id, secret, answer.text("token_endpoint_auth_method").as_deref().unwrap_or(unsaid)))
    }

    /// The URL to send the person to. `more` are scopes that an earlier sign-in had, or was found to lack.
    pub fn authorize(
        &self,
        issuer: &Issuer,
        client: Client,
        redirect_uri: &str,
        more: &[String],
        state: &str,
    ) -> Result<(String, Pending), Error> {
        let url =
            self.checked("authorization endpoint", issuer.authorization_url.as_deref().unwrap_or_default())?;
        self.checked("token endpoint", &issuer.token_url)?;
        let mut scopes = Challenge::union(issuer.scopes.iter().chain(more).map(String::as_str));
        scopes.retain(|scope| scope != "offline_access" || self.settings.scopes.contains(scope));
        // Asked for alone, it would displace the issuer's default scopes.
        if issuer.offers_offline_access && !scopes.is_empty() {
            scopes = Challenge::union(scopes.iter().map(String::as_str).chain(["offline_access"]));
        }
        let (challenge, verifier) = PkceCodeChallenge::new_random_sha256();
        let oauth = BasicClient::new(ClientId::new(client.id.clone())).set_auth_uri(AuthUrl::from_url(url));
        let mut request = oauth
            .authorize_url(|| CsrfToken::new(state.to_owned()))
            .set_pkce_challenge(challenge)
            .add_scopes(scopes.iter().cloned().map(Scope::new))
            .add_extra_param("redirect_uri", redirect_uri);
        // OpenID providers give no refresh token without it.
        let prompt = scopes.iter().any(|scope| scope == "offline_access").then_some("consent");
        let audience = self.settings.audience.as_deref();
        for (name, value) in
            [("resource", issuer.resource.as_deref()), ("audience", audience), ("prompt", prompt)]
        {
            if let Some(value) = value {
                request = request.add_extra_param(name, value);
            }
        }
        let url = request.url().0.into();
        let pending = Pending {
            terms: Terms::new(issuer, client),
            scopes,
            redirect_uri: redirect_uri.to_owned(),
            verifier: verifier.into_secret(),
            iss: issuer.id.clone().map(|id| (id, issuer.promises_iss)),
        };
        Ok((url, pending))
    }

    /// Takes the query that the browser came back with. Its `state` is the caller's to check.
    pub async fn redeem(&self, pending: &Pending, query: &str) -> Result<Tokens, Error> {
        let given = |name: &str| {
            let mut pairs = url::form_urlencoded::parse(query.as_bytes());
            pairs.find(|(own, _)| own == name).map(|(_, value)| value.into_owned())
        };
        // RFC 9207: before the code is used, and before an error is believed.
        if let Some((expected, promised)) = &pending.iss
            && given("iss").map_or(*promised, |iss| iss != *expected)
        {
            return Err(Error::new(format!(
                "the answer does not come from the issuer `{expected:.200}`, or does not say so; sign in again"
            )));
        }
        let Some(code) = given("code") else {
            let said = [given("error"), given("error_description")].into_iter().flatten().collect::<Vec<_>>();
            return Err(Error::new(format!(
                "the issuer gave no code: `{:.300}`; sign in again",
                said.join(": ")
            )));
        };
        let form = [
            ("grant_type", "authorization_code"),
            ("code", &*code),
            ("redirect_uri", &*pending.redirect_uri),
            ("code_verifier", &*pending.verifier),
        ];
        self.request_tokens(&pending.terms, &form).await
    }
}
