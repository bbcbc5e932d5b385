//! Each person's own credentials for a server, and the tokens that toolyard gets by OAuth.
//!
//! An [`Account`] is a stored document, mirrored into its tenant's state, so a call finds it without a query.

mod ask;
mod binding;
mod choice;
mod keeper;
mod minted;
mod owner;

use std::collections::BTreeMap;

pub(crate) use ask::CONNECT_TOOL;
pub use ask::{Ask, CALLBACK_PATH, Need};
pub use binding::Bindings;
use jiff::Timestamp;
pub(crate) use keeper::Keeper;
pub(crate) use minted::Mints;
pub use owner::Owner;
use serde::{Deserialize, Serialize};
use sha2::{Digest, Sha256};
use toolyard_auth::oauth::{Provider, Terms, Tokens};
use toolyard_auth::random_id;
use toolyard_config::Server;
use toolyard_policy::{ServerId, TenantId};
use toolyard_store::{Document, Position};
use toolyard_upstream::Transport;
use toolyard_wire::{Json, Secret};
use url::Url;

/// The kind of its documents.
pub const ACCOUNT: &str = "account";

/// What one owner has stored of one kind for one server. Serialized, it shows no secret.
#[derive(Clone, Serialize, Deserialize)]
pub struct Account {
    pub server_id: ServerId,
    pub owner: Owner,
    pub kind: AccountKind,
    pub connected_at: Timestamp,
    pub issuer: Option<String>,
    /// Those that were asked for.
    pub scopes: Vec<String>,
    /// Those that the server has demanded since.
    pub wanted_scopes: Vec<String>,
    pub expires_at: Option<Timestamp>,
    /// The issuer refused to refresh it.
    pub refused: bool,
    /// New at each sign-in and each change of a value, and kept by a refresh. Connections belong to it.
    edition: String,
    /// Where the server was. Anywhere else, the account does not count.
    place: String,
    refreshes: u64,
    refresh_at: Option<Timestamp>,
    /// Until then some replica is refreshing it.
    claimed_until: Option<Timestamp>,
    #[serde(skip)]
    secrets: Secrets,
    #[serde(skip)]
    version: Position,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum AccountKind {
    #[serde(rename = "oauth2")]
    OAuth,
    ApiKey,
    Variables,
}

#[derive(Clone, Default, Serialize, Deserialize)]
struct Secrets {
    /// The access token, or the API key.
    token: String,
    refresh_token: Option<String>,
    /// Absent for tokens that were handed in.
    terms: Option<Terms>,
    variables: BTreeMap<String, String>,
}

impl AccountKind {
    pub const ALL: [AccountKind; 3] = [AccountKind::OAuth, AccountKind::ApiKey, AccountKind::Variables];
}

impl Account {
    fn new(server: &Server, owner: Owner, kind: AccountKind, secrets: Secrets) -> Account {
        Account {
            server_id: server.rules.id.clone(),
            owner,
            kind,
            connected_at: Timestamp::now(),
            issuer: secrets.terms.as_ref().map(|terms| terms.issuer.clone()),
            scopes: Vec::new(),
            wanted_scopes: Vec::new(),
            expires_at: None,
            refused: false,
            edition: format!("{:032x}", random_id()),
            place: Account::place_of(server),
            refreshes: 0,
            refresh_at: None,
            claimed_until: None,
            secrets,
            version: Position::default(),
        }
    }

    pub fn of_tokens(server: &Server, owner: Owner, tokens: &Tokens, terms: Option<Terms>) -> Account {
        let mut account =
            Account::new(server, owner, AccountKind::OAuth, Secrets { terms, ..Secrets::default() });
        account.take(tokens);
        account
    }

    pub fn of_api_key(server: &Server, owner: Owner, key: &str) -> Account {
        Account::new(
            server,
            owner,
            AccountKind::ApiKey,
            Secrets { token: key.to_owned(), ..Secrets::default() },
        )
    }

    pub fn of_variables(server: &Server, owner: Owner, variables: BTreeMap<String, String>) -> Account {
        Account::new(server, owner, AccountKind::Variables, Secrets { variables, ..Secrets::default() })
    }

    /// As of another program's row, so that importing that row again gives the same account.
    pub fn imported(self, row: &str, changed: Timestamp) -> Account {
        let edition = hex::encode(&Sha256::digest(format!("{row} {changed}"))[..16]);
        Account { edition, connected_at: changed, ..self }
    }

    pub fn id_for(server: &ServerId, owner: &Owner, kind: AccountKind) -> String {
        hex::encode(&Sha256::digest(Json::of(&(server, owner, kind)).as_bytes())[..16])
    }

    pub fn id(&self) -> String {
        Account::id_for(&self.server_id, &self.owner, self.kind)
    }

    /// Everywhere that a credential for this server is sent.
    pub fn place_of(server: &Server) -> String {
        let Ok(Transport::Http(http)) = server.connection.as_ref().map(|config| &config.transport) else {
            return server.transport.to_owned();
        };
        let oauth = server.oauth().into_iter().flat_map(|oauth| [&oauth.issuer, &oauth.token_url]);
        let urls = oauth.filter_map(Option::as_deref).chain([http.url.expose()]);
        let origins = urls.filter_map(|url| Some(Url::parse(url).ok()?.origin().ascii_serialization()));
        let hosts = http.headers.iter().filter(|(name, _)| name.eq_ignore_ascii_case("host"));
        origins.chain(hosts.map(|(_, host)| host.expose().to_owned())).collect::<Vec<_>>().join(" ")
    }

    /// Whether the server still takes this kind, at the place that it was stored for.
    pub fn fits(&self, server: &Server) -> bool {
        let is_taken = match self.kind {
            AccountKind::OAuth => server.signs_users_in(),
            AccountKind::ApiKey => server.personal().api_key,
            AccountKind::Variables => !server.personal().variables.is_empty(),
        };
        is_taken && self.place == Account::place_of(server)
    }

    pub fn variables(&self) -> &BTreeMap<String, String> {
        &self.secrets.variables
    }

    pub(crate) fn has_expired(&self) -> bool {
        self.expires_at.is_some_and(|end| end <= Timestamp::now())
    }

    pub fn needs_sign_in(&self) -> bool {
        self.refused || (self.has_expired() && self.secrets.refresh_token.is_none())
    }

    /// Tells the issuer that the tokens are no longer needed.
    pub async fn revoke(&self, provider: &Provider) {
        let Secrets { token, refresh_token, terms: Some(terms), .. } = &self.secrets else { return };
        if let Err(cause) = provider.revoke(terms, &refresh_token.as_deref().unwrap_or(token).into()).await {
            tracing::info!("a disconnected account's token was not revoked: {cause}");
        }
    }

    /// The part that is stored encrypted.
    pub fn sealed(&self) -> Secret {
        Json::of(&self.secrets).text().into()
    }

    pub fn read(document: &Document) -> Result<Account, serde_json::Error> {
        let secrets = serde_json::from_str(document.secrets.as_ref().map_or("", Secret::expose))?;
        Ok(Account { secrets, version: document.version, ..document.decode()? })
    }

    fn document(&self, tenant: &TenantId) -> Result<Document, toolyard_store::Error> {
        let mut document = Document::new(tenant.as_str(), ACCOUNT, &self.id(), self)?;
        (document.secrets, document.version) = (Some(self.sealed()), self.version);
        Ok(document)
    }

    fn token(&self) -> Secret {
        self.secrets.token.as_str().into()
    }

    fn take(&mut self, tokens: &Tokens) {
        self.secrets.token = tokens.access.expose().to_owned();
        if let Some(rotated) = &tokens.refresh {
            self.secrets.refresh_token = Some(rotated.expose().to_owned());
        }
        self.expires_at = tokens.lifetime.and_then(|lifetime| Timestamp::now().checked_add(lifetime).ok());
        self.refresh_at = self.expires_at.and_then(|end| end.checked_sub(tokens.margin()).ok());
    }
}
