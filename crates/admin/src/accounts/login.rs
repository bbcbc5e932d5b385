//! Connecting an account by OAuth. What lies between its two steps is in the store, so any replica can finish.
//!
//! Both steps need the same caller. Whoever gets somebody else to open their authorization URL gains nothing:
//! the code arrives in that other person's browser, which cannot finish.

use std::time::{Duration, Instant};

use jiff::Timestamp;
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use serde_json::Value;
use toolyard_auth::oauth::{Client, Issuer, Pending, Provider, client_metadata, is_loopback};
use toolyard_auth::random_id;
use toolyard_config::LOGIN_PORTS;
use toolyard_gateway::{Access, Account, AccountKind, CALLBACK_PATH, Owner};
use toolyard_policy::{KeyHash, ServerId, TenantId};
use toolyard_store::{Batch, Document};
use url::Url;

use super::{AccountView, require_sign_in};
use crate::object::Object;
use crate::plan::Plan;
use crate::{Admin, Error, ErrorKind, Result, View};

/// Where the gateway describes itself to issuers that take a URL as a client's id.
pub const CLIENT_DOCUMENT_PATH: &str = "/oauth/client.json";

/// One for each owner and server, so that their number has a bound.
const SIGN_IN: &str = "oauth_sign_in";
/// Two for each server: the console's and the command line's.
const REGISTRATION: &str = "oauth_client";
const REGISTRATION_LIFE: Duration = Duration::from_secs(30 * 86_400);

#[derive(Default)]
pub struct Login {
    /// An admin connects the tenant's account rather than their own.
    pub for_tenant: bool,
    /// A listener on the person's own machine. Without one, the browser returns to the console.
    pub redirect_uri: Option<String>,
}

#[derive(Serialize)]
pub struct Authorization {
    /// Where to send the browser.
    pub url: String,
    /// Where it will come back to, which the server's settings may have decided.
    pub(crate) redirect_uri: String,
    pub(crate) expires_at: Timestamp,
}

#[derive(Serialize, Deserialize)]
struct SignIn {
    state: KeyHash,
    server: ServerId,
    place: String,
    begun_by: Owner,
    owner: Owner,
    registration: String,
    pending: Pending,
}

/// The client of the last sign-in that worked, and its issuer.
#[derive(Serialize, Deserialize)]
struct Registration {
    issuer: String,
    redirect_uri: String,
    client: Client,
}

impl Admin {
    pub async fn begin_connection(
        &self,
        access: &Access,
        server: &str,
        login: Login,
    ) -> Result<Authorization> {
        let view = self.view(access).await?;
        let (begun_by, config) = (view.owner()?, view.usable_server(server)?.config());
        let provider = require_sign_in(config)?;
        if login.for_tenant {
            view.require_admin("connect the tenant's account")?;
        }
        let owner = if login.for_tenant { Owner::Tenant } else { begun_by.clone() };
        let door = if login.redirect_uri.is_some() { "terminal" } else { "console" };
        let redirect_uri = self.redirect_uri(&provider, login.redirect_uri)?;
        let issuer = provider.discover().await.map_err(failed)?;
        access.tenant().client_bindings().admit(&provider, &issuer.name()).await.map_err(failed)?;

        let (server, place) = (config.rules.id.clone(), Account::place_of(config));
        let id = Account::id_for(&server, &owner, AccountKind::OAuth);
        let registration = KeyHash::of(&format!("{door} {place} {server}")).to_string();
        let earlier = view.state.account(config, &owner, AccountKind::OAuth);
        // An issuer that has forgotten a client may only tell the browser, so a second try registers anew.
        let is_second_try = earlier.as_ref().is_some_and(|earlier| earlier.refused)
            || view.secret::<SignIn>(SIGN_IN, &id).await?.is_some();
        let known = view.secret::<Registration>(REGISTRATION, &registration).await?.map(|(known, _)| known);
        let known = known.filter(|_| !is_second_try);
        let account = (access.tenant().id().clone(), id.clone());
        let client = self.client(&provider, &issuer, &redirect_uri, known, &account).await?;

        // Whoever has borrowed the tenant's account needs what that one was found to lack.
        let lent = view.state.account(config, &Owner::Tenant, AccountKind::OAuth);
        let earlier = earlier.or(lent.filter(|_| provider.settings().shared));
        let earlier = earlier.filter(|earlier| earlier.issuer.as_ref().is_none_or(|it| *it == issuer.name()));
        let scopes = earlier.map(|it| [&it.scopes[..], &it.wanted_scopes[..]].concat()).unwrap_or_default();
        let state = format!("{id}.{:032x}", random_id());
        let (url, pending) =
            provider.authorize(&issuer, client, &redirect_uri, &scopes, &state).map_err(failed)?;
        let sign_in =
            SignIn { state: KeyHash::of(&state), server, place, begun_by, owner, registration, pending };
        let document = view.sealed(SIGN_IN, &id, &sign_in, provider.settings().timeout)?;
        let expires_at = document.expires.unwrap_or_default();
        self.gateway.store().write(Batch::new().put(document)).await?;
        Ok(Authorization { url, redirect_uri, expires_at })
    }

    /// Takes the query that the browser came back with.
    pub async fn finish_connection(&self, access: &Access, query: &str) -> Result<AccountView> {
        let view = self.view(access).await?;
        let sign_in = view.take_sign_in(query).await?;
        if sign_in.begun_by != view.owner()? {
            return Err(Error::only(
                "the person who began a sign-in may finish it. If somebody sent you its link, nothing was connected",
            ));
        }
        let SignIn { server, owner, pending, .. } = &sign_in;
        let current = |view: &View<'_>| {
            let server = view.usable_server(server.as_str())?.clone();
            if *owner != sign_in.begun_by {
                view.require_admin("connect the tenant's account")?;
            }
            let has_stayed = Account::place_of(server.config()) == sign_in.place;
            has_stayed
                .then_some(server)
                .ok_or_else(|| Error::invalid("The server has moved meanwhile; sign in again"))
        };
        let provider = require_sign_in(current(&view)?.config())?;
        let tenant = access.tenant().id().as_str();
        let tokens = match provider.redeem(pending, query).await {
            Err(error)
                if error.refusal() == Some("invalid_client")
                    && !provider.is_configured(&pending.terms.client) =>
            {
                let forget = Batch::new().delete(tenant, REGISTRATION, &sign_in.registration, None);
                let _ = self.gateway.store().write(forget).await;
                return Err(failed(error));
            }
            redeemed => redeemed.map_err(failed)?,
        };
        let registration = Registration {
            issuer: pending.terms.issuer.clone(),
            redirect_uri: pending.redirect_uri.clone(),
            client: pending.terms.client.clone(),
        };
        let document = view.sealed(REGISTRATION, &sign_in.registration, &registration, REGISTRATION_LIFE)?;
        let store = |plan: &mut Plan<'_>| {
            let server = current(plan.view)?;
            let mut account =
                Account::of_tokens(server.config(), owner.clone(), &tokens, Some(pending.terms.clone()));
            account.scopes = pending.scopes.clone();
            plan.put(Object::Account(account.into()));
            plan.also(|batch| batch.put(document.clone()));
            Ok(server)
        };
        let server = self.change(access, "account.connect", store).await?;
        Ok(self.view(access).await?.show_account(&server, owner.clone()))
    }

    /// The gateway's client ID metadata document. It has one only at an HTTPS `public_url`.
    pub fn client_document(&self) -> Option<Value> {
        let base = self.gateway.own_url().filter(|base| base.starts_with("https://"))?;
        let terminals = LOGIN_PORTS.map(|port| format!("http://127.0.0.1:{port}/callback"));
        let redirect_uris: Vec<_> = [format!("{base}{CALLBACK_PATH}")].into_iter().chain(terminals).collect();
        let mut document = client_metadata("toolyard", &redirect_uris);
        document["client_id"] = format!("{base}{CLIENT_DOCUMENT_PATH}").into();
        Some(document)
    }

    /// A caller may only name its own machine, so that no code can be sent to anybody else.
    fn redirect_uri(&self, provider: &Provider, asked_for: Option<String>) -> Result<String> {
        let Some(uri) = asked_for else {
            let base = self
                .gateway
                .own_url()
                .ok_or_else(|| Error::invalid("Set `public_url`, or give `redirect_uri`"))?;
            return Ok(format!("{base}{CALLBACK_PATH}"));
        };
        // Parsers disagree on the host of `http://127.0.0.1\@elsewhere/`.
        let is_plain =
            uri.len() <= 200 && uri.bytes().all(|byte| byte.is_ascii_graphic() && !b"\\@#".contains(&byte));
        if !is_plain || !Url::parse(&uri).is_ok_and(|uri| uri.scheme() == "http" && is_loopback(&uri)) {
            return Err(Error::invalid(
                "`redirect_uri` must be on loopback, like http://127.0.0.1:27890/callback",
            ));
        }
        Ok(provider.settings().redirect_uri.clone().unwrap_or(uri))
    }

    async fn client(
        &self,
        provider: &Provider,
        issuer: &Issuer,
        redirect_uri: &str,
        known: Option<Registration>,
        account: &(TenantId, String),
    ) -> Result<Client> {
        let own_document = self.client_document().and_then(|it| it["client_id"].as_str().map(str::to_owned));
        match (provider.known_client(issuer, own_document), known) {
            (Some(client), _) => Ok(client),
            (None, Some(known)) if known.issuer == issuer.name() && known.redirect_uri == redirect_uri => {
                Ok(known.client)
            }
            (None, _) => {
                // An issuer keeps each client, and may ban an address that registers too many.
                self.registrations.take(account, Instant::now()).map_err(|wait| {
                    let minutes = wait.as_secs() / 60 + 1;
                    let why = format!(
                        "Too many sign-ins were begun; finish the last, or try again in {minutes} min"
                    );
                    Error::new(ErrorKind::RateLimited, why)
                })?;
                provider.register(issuer, redirect_uri).await.map_err(failed)
            }
        }
    }
}

impl View<'_> {
    /// A `state` works once, whoever brings it.
    async fn take_sign_in(&self, query: &str) -> Result<SignIn> {
        let unknown = || Error::invalid("This sign-in is unknown, has expired or is over; begin again");
        let mut pairs = url::form_urlencoded::parse(query.as_bytes());
        let state = pairs.find(|(name, _)| name == "state").ok_or_else(unknown)?.1;
        let found = self.secret::<SignIn>(SIGN_IN, state.split('.').next().unwrap_or_default()).await?;
        let (sign_in, stored) =
            found.filter(|(it, _)| it.state == KeyHash::of(&state)).ok_or_else(unknown)?;
        let spend = Batch::new().delete(&stored.tenant, SIGN_IN, &stored.id, Some(stored.version));
        match self.admin.gateway.store().write(spend).await {
            Err(error) if error.kind() == toolyard_store::ErrorKind::Unavailable => Err(error.into()),
            spent => spent.map(|_| sign_in).map_err(|_| unknown()),
        }
    }

    async fn secret<T: DeserializeOwned>(&self, kind: &str, id: &str) -> Result<Option<(T, Document)>> {
        let document = self.admin.gateway.store().get(self.access.tenant().id().as_str(), kind, id).await?;
        Ok(document.and_then(|it| Some((serde_json::from_str(it.secrets.as_ref()?.expose()).ok()?, it))))
    }

    fn sealed(&self, kind: &str, id: &str, secret: &impl Serialize, lifetime: Duration) -> Result<Document> {
        let mut document =
            Document::new(self.access.tenant().id().as_str(), kind, id, &crate::Fields::new())?;
        document.secrets = Some(toolyard_wire::Json::of(secret).text().into());
        document.expires = Timestamp::now().checked_add(lifetime).ok();
        Ok(document)
    }
}

fn failed(error: impl std::fmt::Display) -> Error {
    Error::invalid(format!("The sign-in failed: {error}"))
}
