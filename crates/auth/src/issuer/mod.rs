//! A tenant's identity provider: from its tokens to people.

mod claims;
mod crypto;
mod keys;
mod login;
mod token;
mod web;

use std::sync::Arc;

use futures_util::future::BoxFuture;
use ipnet::IpNet;
use jiff::Timestamp;
use toolyard_config::Jwt;
use toolyard_policy::{Admission, KeyHash, Person, PersonRecord, TenantId};

pub use login::{Login, LoginError};
pub use token::Token;

use self::claims::Claims;
use self::keys::KeySource;
use self::web::Web;

/// Verified tokens that one tenant remembers.
const MOST_REMEMBERED: usize = 4096;

pub struct Issuer {
    tenant: TenantId,
    settings: Jwt,
    terms: KeyHash,
    keys: Arc<KeySource>,
}

/// Why a token is not accepted. None repeats anything of the token.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum BadToken {
    #[error("The token's issuer and audience are not accepted here. Check its `iss` and `aud`, and the path")]
    Stranger,
    #[error("The token's audiences fit several tenants. Send it under `/p/TENANT`")]
    Ambiguous,
    #[error("The token is not signed with RS256, PS256, ES256, EdDSA or a longer variant. Sign in again")]
    Algorithm,
    #[error("The token is not signed by a current key of its issuer. Sign in again")]
    Signature,
    #[error("The token has expired. Refresh it, or sign in again")]
    Expired,
    #[error("The token is not valid yet. Check the clocks of the issuer and the gateway")]
    Early,
    #[error("The token is not a bearer access token. Send the access token")]
    Kind,
    #[error("The token has no usable `{0}` claim. Ask the operator to check the provider and `jwt`")]
    Claim(String),
    #[error("The token's email address is not verified. Verify it at the provider, and sign in again")]
    Unverified,
    /// With all the scopes to ask for, between spaces.
    #[error("The token lacks a scope that is required here. Sign in again, asking for `{0}`")]
    Scope(String),
    #[error(
        "The keys of the token's issuer cannot be fetched. Try again shortly; the gateway's log says why"
    )]
    NoKeys,
}

impl Issuer {
    /// It takes over the keys of an `earlier` one that fetched them from the same place, so that a reload needs
    /// no answer from the provider.
    pub fn new(
        tenant: TenantId,
        settings: Jwt,
        allow_networks: &[IpNet],
        earlier: Option<&Issuer>,
    ) -> Issuer {
        let Jwt { issuer, audiences, user_claim, teams_claim, teams, required_scopes, limits, .. } =
            &settings;
        let admins =
            settings.console.as_ref().map(|it| (&it.client_id, &it.user_claim, &it.admin_claim, &it.admins));
        let terms =
            (&tenant, issuer, audiences, user_claim, teams_claim, teams, required_scopes, limits, admins);
        let terms = KeyHash::of(&serde_json::json!(terms).to_string());
        let web = Web::new(&settings, allow_networks);
        let keys = KeySource::new(web, settings.jwks_refresh, earlier.map(|earlier| &*earlier.keys));
        Issuer { tenant, settings, terms, keys }
    }

    pub fn settings(&self) -> &Jwt {
        &self.settings
    }

    /// Whether [`Issuer::new`] would give the same again.
    pub fn is_for(&self, settings: &Jwt, allow_networks: &[IpNet]) -> bool {
        self.settings == *settings && *self.keys.web() == Web::new(settings, allow_networks)
    }

    pub fn admission(&self) -> Admission {
        Admission::new(self.terms, self.settings.grant.clone())
    }

    /// Why the keys could not be fetched, if the last try failed.
    pub fn fault(&self) -> Option<String> {
        self.keys.fault()
    }

    /// Starts to fetch the keys if that is due. Returns the fetch if [`Issuer::verify`] should wait for it.
    pub fn fetch_keys_for(&self, token: &Token<'_>) -> Option<BoxFuture<'static, ()>> {
        self.keys.fetch_for(&token.header().ok()?)
    }

    /// The person behind an access token, going by the keys that are at hand.
    pub fn verify(&self, token: &Token<'_>) -> Result<Arc<Person>, BadToken> {
        let header = token.header()?;
        let (keys, hash) = (self.keys.current().ok_or(BadToken::NoKeys)?, KeyHash::of(token.text()));
        let now = Timestamp::now();
        if let Some(person) = keys.verified.lock().get(&hash).filter(|person| now < person.expires()) {
            return Ok(person.clone());
        }
        let claims = Claims(keys.decode(token, &header, &self.settings.issuer, &self.settings.audiences)?);
        claims.require_access_token(&header)?;
        let expires = claims.expiry().filter(|expires| now < *expires).ok_or(BadToken::Expired)?;
        let record = claims.person(&self.settings, &self.settings.user_claim, self.terms, expires)?;
        claims.require_scopes(&self.settings)?;
        let person = self.person(record);

        let mut verified = keys.verified.lock();
        if verified.len() >= MOST_REMEMBERED {
            // Half go at once, so that a full cache is not searched for every new token.
            let mut room = MOST_REMEMBERED / 2;
            verified.retain(|_, person| {
                let stays = room > 0 && now < person.expires();
                room -= usize::from(stays);
                stays
            });
        }
        verified.insert(hash, person.clone());
        Ok(person)
    }

    /// The person of a record that the gateway made and kept. Whether it still holds is the policy's to say.
    pub fn person(&self, record: PersonRecord) -> Arc<Person> {
        // No key can hold a line break, so none has this hash.
        let id = KeyHash::of(&format!("{}\n{}\n{}", self.tenant, self.settings.issuer, record.user));
        Arc::new(Person::new(id, record, self.settings.limits.clone()))
    }
}
