//! The credential under which one caller reaches one server. Choosing it does no I/O.

use std::sync::Arc;

use http::header::AUTHORIZATION;
use toolyard_auth::oauth::Provider;
use toolyard_config::{CallerInput, Held, Missing, OAuthFlow};
use toolyard_upstream::{Bearer, ServerConfig, Transport};
use toolyard_wire::Secret;

use super::keeper::Refresher;
use super::{Account, AccountKind, Keeper, Need, Owner};
use crate::{Access, Server, State, Tenant, Trouble};

impl State {
    /// The owner's own, as of its last refresh.
    pub fn account(
        &self,
        server: &toolyard_config::Server,
        owner: &Owner,
        kind: AccountKind,
    ) -> Option<Arc<Account>> {
        self.own_keeper(server, owner, kind).map(|keeper| keeper.account())
    }

    /// In no particular order, and whether or not their servers still take them.
    pub fn accounts(&self) -> impl Iterator<Item = Arc<Account>> {
        self.accounts.values().map(|keeper| keeper.account())
    }

    /// Takes up a refresh that some process stored, which needs no edit. False for anything more than that.
    pub fn adopt_refresh(&self, account: &Arc<Account>) -> bool {
        self.accounts.get(&account.id()).is_some_and(|keeper| keeper.adopt(account))
    }

    fn own_keeper(
        &self,
        server: &toolyard_config::Server,
        owner: &Owner,
        kind: AccountKind,
    ) -> Option<&Arc<Keeper>> {
        let keeper = self.accounts.get(&Account::id_for(&server.rules.id, owner, kind));
        keeper.filter(|keeper| keeper.account().fits(server))
    }

    /// The owner's own, or else the tenant's where the server lets that be shared.
    fn keeper(
        &self,
        server: &toolyard_config::Server,
        owner: &Owner,
        kind: AccountKind,
    ) -> Option<&Arc<Keeper>> {
        let is_shared = kind == AccountKind::OAuth && server.oauth().is_some_and(|oauth| oauth.shared);
        self.own_keeper(server, owner, kind)
            .or_else(|| self.own_keeper(server, &Owner::Tenant, kind).filter(|_| is_shared))
    }
}

impl Tenant {
    /// What is held for a server without any account: a token by client credentials, or in exchange for the
    /// token of `access`.
    pub(crate) fn minted(&self, server: &toolyard_config::Server, access: Option<&Access>) -> Held<'static> {
        let bearer = Provider::of(server).and_then(|provider| {
            let header = provider.settings().header.clone();
            let subject = match provider.settings().flow {
                OAuthFlow::Code => return None,
                OAuthFlow::ClientCredentials => None,
                OAuthFlow::Exchange => Some(subject_token(access?)?),
            };
            let mut bearer = self.mints.bearer(self, provider, subject);
            bearer.header = header;
            Some(bearer)
        });
        Held { bearer, ..Held::default() }
    }
}

/// The front door has removed every header that holds a toolyard key. A JWT that stood for one will do.
fn subject_token(access: &Access) -> Option<Secret> {
    let sent = access.headers.get(AUTHORIZATION).and_then(|value| value.to_str().ok()?.split_once(' '));
    let sent =
        sent.filter(|(scheme, token)| scheme.eq_ignore_ascii_case("bearer") && !token.trim().is_empty());
    sent.map(|(_, token)| token.trim().into()).or_else(|| access.token().cloned())
}

impl Server {
    pub(crate) fn settings_for(&self, access: &Access) -> Result<Arc<ServerConfig>, Trouble> {
        let (state, config) = (access.tenant.state(), self.config());
        let input = CallerInput {
            headers: &access.headers,
            sole_server: access.addresses_one_server(),
            tenant: &access.caller.tenant,
            user: state.user_of(&access.caller),
            neighbours: Some(state.policy()),
        };
        let held = access.tenant.minted(config, Some(access));
        let Some(owner) = config.takes_accounts().then(|| access.owner().ok()).flatten() else {
            return config.connection_with(&input, held).map_err(Trouble::Credential);
        };

        let [tokens, key, variables] = AccountKind::ALL.map(|kind| state.keeper(config, &owner, kind));
        let usable = tokens.filter(|keeper| !keeper.account().needs_sign_in()).zip(Provider::of(config));
        let bearer = usable.map(|(keeper, provider)| {
            let (id, header) = (format!("{:x}", provider.fingerprint()), provider.settings().header.clone());
            let id = format!("{id}/{}", keeper.edition());
            let mut bearer = Bearer::new(id, Arc::new(Refresher { keeper: keeper.clone(), provider }));
            bearer.header = header;
            bearer
        });
        let api_key = key.map(|keeper| keeper.account().token());
        let values = variables.map(|keeper| keeper.account().variables().clone()).unwrap_or_default();
        let values: Vec<_> = values.into_iter().map(|(name, value)| (name, value.into())).collect();
        let held = Held {
            bearer: bearer.or(held.bearer),
            api_key: api_key.as_ref(),
            variables: &values,
            account: Some(editions([tokens, key, variables]).into()),
        };
        config.connection_with(&input, held).map_err(|missing| match missing.kind {
            Missing::Token if tokens.is_some() => self.ask(access, Need::SignInAgain),
            Missing::Token => self.ask(access, Need::SignIn),
            Missing::UserKey => self.ask(access, Need::ApiKey),
            Missing::UserVariables(names) => self.ask(access, Need::Variables(names)),
            _ => Trouble::Credential(missing),
        })
    }

    /// Changes whenever the caller connects, replaces or disconnects an account for this server.
    pub(crate) fn account_editions(&self, access: &Access) -> String {
        let (state, Ok(owner)) = (access.tenant.state(), access.owner()) else { return String::new() };
        editions(AccountKind::ALL.map(|kind| state.keeper(self.config(), &owner, kind)))
    }

    /// Gets a token before anything is sent or recorded, so that a failure of the issuer is not the server's.
    pub(crate) async fn await_token(&self, access: &Access, config: &ServerConfig) -> Result<(), Trouble> {
        let Some(bearer) = bearer_of(config) else { return Ok(()) };
        let Err(cause) = bearer.source.clone().token().await else { return Ok(()) };
        Err(self.settings_for(access).err().unwrap_or(Trouble::Token(cause)))
    }

    /// `trouble`, or in its place a request to sign in, where the server refused this caller's stored token.
    pub(crate) fn or_ask(&self, access: &Access, trouble: Trouble) -> Trouble {
        if !matches!(trouble, Trouble::Upstream(_)) || !self.config().signs_users_in() {
            return trouble;
        }
        match self.settings_for(access) {
            Err(ask) => return ask,
            Ok(config) if bearer_of(&config).is_none() => return trouble,
            Ok(_) => {}
        }
        let state = access.tenant.state();
        let keeper =
            access.owner().ok().and_then(|owner| state.keeper(self.config(), &owner, AccountKind::OAuth));
        match (trouble.http_status(), keeper) {
            (Some(401), Some(keeper)) => {
                keeper.failure().map_or_else(|| self.ask(access, Need::SignInAgain), Trouble::Token)
            }
            (Some(403), Some(keeper)) if !keeper.account().wanted_scopes.is_empty() => {
                self.ask(access, Need::MoreAccess)
            }
            _ => trouble,
        }
    }
}

fn bearer_of(config: &ServerConfig) -> Option<&Bearer> {
    match &config.transport {
        Transport::Http(http) => http.bearer.as_ref(),
        _ => None,
    }
}

fn editions(keepers: [Option<&Arc<Keeper>>; 3]) -> String {
    keepers.into_iter().flatten().map(|keeper| keeper.edition()).collect::<Vec<_>>().join(" ")
}
