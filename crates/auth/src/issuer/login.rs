//! Signing a browser in with OpenID Connect: the code flow, with PKCE, `state` and `nonce`.

use std::borrow::Cow;
use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use futures_util::future::BoxFuture;
use http::Request;
use http::header::AUTHORIZATION;
use jiff::Timestamp;
use oauth2::basic::{
    BasicErrorResponse, BasicRevocationErrorResponse, BasicTokenIntrospectionResponse, BasicTokenType,
};
use oauth2::{
    AsyncHttpClient, AuthType, AuthUrl, AuthorizationCode, ClientId, ClientSecret, CsrfToken,
    ExtraTokenFields, HttpRequest, HttpResponse, PkceCodeChallenge, PkceCodeVerifier, RedirectUrl,
    RequestTokenError, Scope, StandardRevocableToken, StandardTokenResponse, TokenResponse, TokenUrl,
};
use serde::{Deserialize, Serialize};
use serde_json::Value;
use toolyard_config::ConsoleClient;
use toolyard_policy::{KeyHash, PersonRecord};

use super::claims::Claims;
use super::keys::KeySource;
use super::web::Metadata;
use super::{BadToken, Issuer, Token};

type Tokens = StandardTokenResponse<IdToken, BasicTokenType>;
type Client = oauth2::Client<
    BasicErrorResponse,
    Tokens,
    BasicTokenIntrospectionResponse,
    StandardRevocableToken,
    BasicRevocationErrorResponse,
>;

#[derive(Debug, Serialize, Deserialize)]
struct IdToken {
    id_token: Option<String>,
}

impl ExtraTokenFields for IdToken {}

/// Carries the requests of `oauth2` through our own client, with its address guard.
struct Through(Arc<KeySource>);

impl<'c> AsyncHttpClient<'c> for Through {
    type Error = LoginError;
    type Future = BoxFuture<'static, Result<HttpResponse, LoginError>>;

    fn call(&'c self, request: HttpRequest) -> Self::Future {
        let (source, url, request) = (self.0.clone(), request.uri().to_string(), request.map(Bytes::from));
        Box::pin(async move {
            let (status, body) = source.web().send(&url, request).await.map_err(LoginError::Provider)?;
            let mut response = HttpResponse::new(body.to_string().into_bytes());
            *response.status_mut() = status;
            Ok(response)
        })
    }
}

/// A sign-in that has begun. The browser that began it keeps this, sealed, and nobody else can finish it.
#[derive(Serialize, Deserialize)]
pub struct Login {
    terms: KeyHash,
    state: String,
    nonce: String,
    verifier: String,
    redirect: String,
    expires: Timestamp,
}

#[derive(Clone, Debug, thiserror::Error)]
pub enum LoginError {
    #[error("No identity provider is set up for this console. Sign in with a key")]
    NotSetUp,
    #[error("This sign-in was not begun in this browser, or took too long. Start again")]
    Stale,
    #[error("The identity provider refused the sign-in ({0}). Start again, or ask the operator")]
    Refused(String),
    /// The cause is for the operator's log.
    #[error("The identity provider cannot be used just now. Try again shortly; the gateway's log says why")]
    Provider(String),
    #[error(transparent)]
    Token(#[from] BadToken),
}

impl Login {
    pub const LIFETIME: Duration = Duration::from_mins(10);
}

impl Issuer {
    /// Returns where to send the browser, which the provider will send on to `redirect`.
    pub async fn begin_login(&self, redirect: &str) -> Result<(String, Login), LoginError> {
        let console = self.settings.console.as_ref().ok_or(LoginError::NotSetUp)?;
        let metadata = self.keys.metadata().await.map_err(LoginError::Provider)?;
        let endpoint = self.keys.web().endpoint(required(&metadata.authorization_endpoint)?);
        let client = client(console, redirect)?
            .set_auth_uri(AuthUrl::from_url(endpoint.map_err(LoginError::Provider)?));
        let (challenge, verifier) = PkceCodeChallenge::new_random_sha256();
        let nonce = CsrfToken::new_random().into_secret();
        let (url, state) = (client.authorize_url(CsrfToken::new_random))
            .add_scopes(console.scopes.iter().cloned().map(Scope::new))
            .set_pkce_challenge(challenge)
            .add_extra_param("nonce", nonce.clone())
            .url();
        let (state, verifier, expires) =
            (state.into_secret(), verifier.into_secret(), after(Login::LIFETIME));
        Ok((
            url.into(),
            Login { terms: self.terms, state, nonce, verifier, redirect: redirect.into(), expires },
        ))
    }

    /// Takes the query with which the provider sent the browser back.
    pub async fn finish_login(&self, login: Login, query: &str) -> Result<PersonRecord, LoginError> {
        let console = self.settings.console.as_ref().ok_or(LoginError::NotSetUp)?;
        let sent = |name: &str| {
            let mut pairs = url::form_urlencoded::parse(query.as_bytes());
            pairs.find(|(own, _)| own == name).map(|(_, value)| Cow::into_owned(value))
        };
        if sent("state").as_ref() != Some(&login.state)
            || login.terms != self.terms
            || login.expires < Timestamp::now()
        {
            return Err(LoginError::Stale);
        }
        let metadata = self.keys.metadata().await.map_err(LoginError::Provider)?;
        // RFC 9207: another tenant's provider could have sent the browser here.
        let is_promised = metadata.authorization_response_iss_parameter_supported;
        if sent("iss").map_or(is_promised, |issuer| issuer != self.settings.issuer) {
            return Err(LoginError::Provider("the browser came back from another issuer".to_owned()));
        }
        let code = sent("code").ok_or_else(|| refusal(&sent("error").unwrap_or_default()))?;
        let tokens = self.redeem(console, &metadata, &login, code).await?;
        let mut claims = self.read_id_token(console, &login, &tokens).await?;

        let user_claim = console.user_claim.as_ref().unwrap_or(&self.settings.user_claim);
        let wanted = [Some(user_claim), self.settings.teams_claim.as_ref(), console.admin_claim.as_ref()];
        let lacks_one = wanted.into_iter().flatten().any(|name| claims.get(name).is_none());
        if lacks_one && let Some(endpoint) = &metadata.userinfo_endpoint {
            self.add_user_info(&mut claims, endpoint, &tokens).await?;
        }
        let mut record = claims.person(&self.settings, user_claim, self.terms, after(console.session))?;
        record.admin = is_admin(console, &claims);
        Ok(record)
    }

    async fn redeem(
        &self,
        console: &ConsoleClient,
        metadata: &Metadata,
        login: &Login,
        code: String,
    ) -> Result<Tokens, LoginError> {
        let (web, endpoint) = (self.keys.web(), required(&metadata.token_endpoint)?);
        let methods = metadata.token_endpoint_auth_methods_supported.as_ref();
        let takes_basic = methods.is_none_or(|methods| methods.iter().any(|it| it == "client_secret_basic"));
        let client = client(console, &login.redirect)?
            .set_token_uri(TokenUrl::from_url(web.endpoint(endpoint).map_err(LoginError::Provider)?))
            .set_auth_type(if takes_basic { AuthType::BasicAuth } else { AuthType::RequestBody });
        let through = Through(self.keys.clone());
        let exchange = client.exchange_code(AuthorizationCode::new(code));
        let exchange = exchange.set_pkce_verifier(PkceCodeVerifier::new(login.verifier.clone()));
        let answer: BoxFuture<'_, _> = Box::pin(exchange.request_async(&through));
        answer.await.map_err(|error| match error {
            RequestTokenError::ServerResponse(refused) => refusal(refused.error().as_ref()),
            RequestTokenError::Request(error) => error,
            _ => LoginError::Provider("the answer of its token endpoint cannot be read".to_owned()),
        })
    }

    async fn read_id_token(
        &self,
        console: &ConsoleClient,
        login: &Login,
        tokens: &Tokens,
    ) -> Result<Claims, LoginError> {
        let token = tokens.extra_fields().id_token.as_deref().and_then(Token::read);
        let token = token.ok_or_else(|| LoginError::Provider("it gave no ID token".to_owned()))?;
        if let Some(fetch) = self.fetch_keys_for(&token) {
            fetch.await;
        }
        let (keys, audience) =
            (self.keys.current().ok_or(BadToken::NoKeys)?, std::slice::from_ref(&console.client_id));
        let claims = Claims(keys.decode(&token, &token.header()?, &self.settings.issuer, audience)?);
        if claims.text("nonce") != Some(&login.nonce) {
            return Err(LoginError::Stale);
        }
        if claims.text("azp").is_some_and(|party| party != console.client_id) {
            return Err(BadToken::Stranger.into());
        }
        Ok(claims)
    }

    /// Okta and others keep groups out of the ID token. What that token says still comes first.
    async fn add_user_info(
        &self,
        claims: &mut Claims,
        endpoint: &str,
        tokens: &Tokens,
    ) -> Result<(), LoginError> {
        let request =
            Request::builder().header(AUTHORIZATION, format!("Bearer {}", tokens.access_token().secret()));
        let Ok(request) = request.body(Bytes::new()) else { return Ok(()) };
        match self.keys.web().send(endpoint, request).await.map_err(LoginError::Provider)? {
            (status, _) if status.is_server_error() => {
                return Err(LoginError::Provider(format!("its UserInfo endpoint answered {status}")));
            }
            (status, Value::Object(mut info))
                if status.is_success() && info.get("sub") == claims.get("sub") =>
            {
                info.append(&mut claims.0);
                claims.0 = info;
            }
            // An access token that is meant for an API does not open this endpoint.
            _ => {}
        }
        Ok(())
    }
}

fn is_admin(console: &ConsoleClient, claims: &Claims) -> bool {
    let names_admin = |value: &str| console.admins.iter().any(|admin| admin == value);
    console.admin_claim.as_ref().is_some_and(|claim| match claims.get(claim) {
        Some(Value::Bool(flag)) => names_admin(&flag.to_string()),
        // Here an address confers so much that it must be known to be verified.
        _ if claim == "email" && claims.email_is_verified() != Some(true) => false,
        _ => claims.values(claim).any(names_admin),
    })
}

fn client(console: &ConsoleClient, redirect: &str) -> Result<Client, LoginError> {
    let redirect =
        RedirectUrl::new(redirect.to_owned()).map_err(|cause| LoginError::Provider(cause.to_string()))?;
    let client = Client::new(ClientId::new(console.client_id.clone())).set_redirect_uri(redirect);
    Ok(match &console.client_secret {
        Some(secret) => client.set_client_secret(ClientSecret::new(secret.expose().to_owned())),
        None => client,
    })
}

fn required(endpoint: &Option<String>) -> Result<&str, LoginError> {
    endpoint.as_deref().ok_or_else(|| LoginError::Provider("its metadata names no code flow".to_owned()))
}

/// The code is somebody else's text, and is shown on our page.
fn refusal(code: &str) -> LoginError {
    let is_code =
        (1..=64).contains(&code.len()) && code.bytes().all(|byte| byte.is_ascii_lowercase() || byte == b'_');
    LoginError::Refused(if is_code { code } else { "no reason given" }.to_owned())
}

fn after(period: Duration) -> Timestamp {
    Timestamp::now().checked_add(period).unwrap_or(Timestamp::MAX)
}
