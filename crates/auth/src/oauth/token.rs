//! The token endpoint, for every grant.

use std::time::Duration;

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use http::Request;
use http::header::{AUTHORIZATION, CONTENT_TYPE};
use serde::{Deserialize, Serialize};
use toolyard_config::OAuthFlow;
use toolyard_upstream::Redactor;
use toolyard_wire::Secret;
use url::form_urlencoded::{Serializer, byte_serialize};

use super::web::Answer;
use super::{Error, Issuer, Provider};

const LONGEST_LIFE: f64 = 10.0 * 365.0 * 86_400.0;
const ACCESS_TOKEN: &str = "urn:ietf:params:oauth:token-type:access_token";

/// toolyard as one issuer knows it.
#[derive(Clone, Serialize, Deserialize)]
pub struct Client {
    pub(super) id: String,
    /// A configured client's stays in the settings, where it can be replaced.
    secret: Option<String>,
    auth: String,
}

/// Where tokens came from, and so the only place to which they go back.
#[derive(Clone, Serialize, Deserialize)]
pub struct Terms {
    pub issuer: String,
    pub client: Client,
    token_url: String,
    revocation_url: Option<String>,
    resource: Option<String>,
}

#[derive(Clone)]
pub struct Tokens {
    pub access: Secret,
    pub refresh: Option<Secret>,
    pub lifetime: Option<Duration>,
}

impl Client {
    pub(super) fn new(id: String, secret: Option<String>, auth: &str) -> Client {
        Client { id, secret, auth: auth.to_owned() }
    }
}

impl Terms {
    pub(super) fn new(issuer: &Issuer, client: Client) -> Terms {
        let Issuer { token_url, revocation_url, resource, .. } = issuer.clone();
        Terms { issuer: issuer.name(), client, token_url, revocation_url, resource }
    }
}

impl Tokens {
    /// A token is renewed this long before it ends.
    pub fn margin(&self) -> Duration {
        (self.lifetime.unwrap_or_default() / 4).min(Duration::from_secs(60))
    }

    pub fn fits_a_header(token: &str) -> bool {
        (1..=64 << 10).contains(&token.len()) && token.bytes().all(|byte| matches!(byte, b' '..=b'~'))
    }
}

impl Provider {
    pub(super) fn configured_client(&self, issuer: &Issuer) -> Option<Client> {
        let is_offered = |method| issuer.client_auth.iter().any(|offered| offered == method);
        let is_basic = is_offered("client_secret_basic") && !is_offered("client_secret_post");
        let usual = if is_basic { "client_secret_basic" } else { "client_secret_post" };
        Some(Client::new(self.settings.client_id.clone()?, None, usual))
    }

    pub fn is_configured(&self, client: &Client) -> bool {
        self.settings.client_id.as_ref() == Some(&client.id)
    }

    /// The terms of the configured client, and the scopes to ask for.
    pub async fn own_terms(&self) -> Result<(Terms, Vec<String>), Error> {
        // A caller's token may be its key here, so the server must not choose who gets it.
        if self.settings.flow == OAuthFlow::Exchange
            && self.settings.issuer.is_none()
            && self.settings.token_url.is_none()
        {
            return Err(Error::new(
                "no place to exchange tokens is configured; set `token_exchange_endpoint` or `issuer`",
            ));
        }
        let issuer = self.discover().await?;
        let client = self.configured_client(&issuer);
        let client = client
            .ok_or_else(|| Error::new("no client is configured; set `client_id` and `client_secret`"))?;
        Ok((Terms::new(&issuer, client), issuer.scopes))
    }

    pub async fn refresh(&self, terms: &Terms, token: &Secret) -> Result<Tokens, Error> {
        self.request_tokens(terms, &[("grant_type", "refresh_token"), ("refresh_token", token.expose())])
            .await
    }

    /// By client credentials, or with a `subject` by token exchange (RFC 8693).
    pub async fn mint(
        &self,
        terms: &Terms,
        scopes: &[String],
        subject: Option<&Secret>,
    ) -> Result<Tokens, Error> {
        let (settings, scope) = (self.settings(), scopes.join(" "));
        let mut form = match subject {
            None => vec![("grant_type", "client_credentials")],
            Some(subject) => vec![
                ("grant_type", "urn:ietf:params:oauth:grant-type:token-exchange"),
                ("subject_token", subject.expose()),
                ("subject_token_type", settings.subject_token_type.as_deref().unwrap_or(ACCESS_TOKEN)),
            ],
        };
        form.extend(settings.audience.as_deref().map(|audience| ("audience", audience)));
        form.extend((!scope.is_empty()).then_some(("scope", scope.as_str())));
        self.request_tokens(terms, &form).await
    }

    /// RFC 7009, where the issuer has it.
    pub async fn revoke(&self, terms: &Terms, token: &Secret) -> Result<(), Error> {
        let Some(url) = &terms.revocation_url else { return Ok(()) };
        self.post("revocation endpoint", url, &terms.client, vec![("token", token.expose())]).await.map(drop)
    }

    pub(super) async fn request_tokens(&self, terms: &Terms, form: &[(&str, &str)]) -> Result<Tokens, Error> {
        let mut form = form.to_vec();
        form.extend(terms.resource.as_deref().map(|resource| ("resource", resource)));
        let answer = self.post("token endpoint", &terms.token_url, &terms.client, form).await?;
        if let Some(kind) = answer.text("token_type").filter(|kind| kind.eq_ignore_ascii_case("dpop")) {
            return Err(Error::new(format!(
                "the issuer gave a token of the type {kind}; toolyard needs a bearer token"
            )));
        }
        let access = answer.text("access_token").filter(|token| Tokens::fits_a_header(token));
        let access =
            access.ok_or_else(|| Error::new("the token endpoint gave no usable token; check its URL"))?;
        let expires_in = &answer.body["expires_in"];
        let seconds = expires_in.as_f64().or_else(|| expires_in.as_str()?.parse().ok());
        Ok(Tokens {
            access: access.into(),
            refresh: answer.text("refresh_token").map(Secret::from),
            lifetime: seconds
                .filter(|it| *it > 0.0)
                .map(|it| Duration::from_secs_f64(it.clamp(1.0, LONGEST_LIFE))),
        })
    }

    async fn post<'a>(
        &'a self,
        what: &str,
        url: &str,
        client: &'a Client,
        mut form: Vec<(&'a str, &'a str)>,
    ) -> Result<Answer, Error> {
        let (secret, auth) = match self.is_configured(client) {
            true => (self.settings.client_secret.as_ref().map(Secret::expose), self.settings.client_auth),
            false => (client.secret.as_deref(), None),
        };
        let is_secret = |name: &str| matches!(name, "code" | "code_verifier") || name.ends_with("token");
        let sent = form.iter().filter(|(name, _)| is_secret(name)).map(|(_, value)| *value);
        let mut secrets: Vec<Secret> = sent.chain(secret).map(Secret::from).collect();
        let mut request =
            Request::builder().method("POST").header(CONTENT_TYPE, "application/x-www-form-urlencoded");
        match (auth.unwrap_or(&client.auth), secret) {
            ("client_secret_basic", Some(secret)) => {
                let [id, secret] =
                    [&*client.id, secret].map(|part| byte_serialize(part.as_bytes()).collect::<String>());
                let pair = STANDARD.encode(format!("{id}:{secret}"));
                request = request.header(AUTHORIZATION, format!("Basic {pair}"));
                secrets.push(pair.into());
            }
            ("none", _) | (_, None) => form.push(("client_id", &*client.id)),
            (_, Some(secret)) => form.extend([("client_id", &*client.id), ("client_secret", secret)]),
        }
        let body = Serializer::new(String::new()).extend_pairs(form).finish();
        let answer = self.ask(what, url, request, body).await?;
        // Some issuers refuse with 200.
        let code = answer.text("error");
        if answer.status.is_success() && code.is_none() {
            return Ok(answer);
        }
        let is_final = |code: &String| {
            matches!(answer.status.as_u16(), 200 | 400 | 401 | 403)
                && !["temporarily_unavailable", "server_error", "slow_down"].contains(&code.as_str())
        };
        let message = format!("the {what} refused: {}", answer.fault(&secrets));
        Err(Error { message, refusal: code.filter(is_final) })
    }
}

impl Answer {
    /// What went wrong, in the issuer's words but without `secrets`.
    pub(super) fn fault(&self, secrets: &[Secret]) -> String {
        let said = [
            Some(format!("HTTP {}", self.status.as_u16())),
            self.text("error"),
            self.text("error_description"),
        ];
        let said = said.into_iter().flatten().collect::<Vec<_>>().join(", ");
        let clean = Redactor::default().with(secrets).clean(&said).replace(char::is_control, " ");
        format!("{clean:.300}")
    }
}
