//! Storing and removing the credentials that callers hold for servers. Everybody manages their own.

mod login;
mod view;

use std::collections::BTreeMap;
use std::sync::Arc;

use toolyard_auth::oauth::{Provider, Tokens};
use toolyard_gateway::{ACCOUNT, Access, Account, AccountKind, Owner, Server};
use toolyard_policy::{PrincipalId, Subject};

pub use self::login::{Authorization, CLIENT_DOCUMENT_PATH, Login};
pub use self::view::{AccountView, VariableView};
use crate::object::{Address, Object, SERVER};
use crate::plan::Plan;
use crate::{Admin, Error, Result, View};

impl Admin {
    pub async fn store_api_key(&self, access: &Access, server: &str, key: &str) -> Result<AccountView> {
        self.store_account(access, server, |_, server, owner| {
            if !server.personal().api_key {
                return Err(Error::invalid(
                    "This server takes no API key per user; an admin can set `is_byok`",
                ));
            }
            Ok(Account::of_api_key(server, owner, sendable("The API key", key)?))
        })
        .await
    }

    /// An empty value keeps the stored one.
    pub async fn store_variables(
        &self,
        access: &Access,
        server: &str,
        values: &BTreeMap<String, String>,
    ) -> Result<AccountView> {
        self.store_account(access, server, |view, server, owner| {
            let is_wanted =
                |name: &String| server.personal().variables.iter().any(|(wanted, _)| wanted == name);
            let earlier = view.state.account(server, &owner, AccountKind::Variables);
            let mut variables = earlier.map(|earlier| earlier.variables().clone()).unwrap_or_default();
            variables.retain(|name, _| is_wanted(name));
            for (name, value) in values.iter().filter(|(_, value)| !value.trim().is_empty()) {
                if !is_wanted(name) {
                    return Err(Error::invalid(format!(
                        "This server has no variable `{name:.100}` per user"
                    )));
                }
                let what = format!("The value of {name}");
                let value = match server.transport {
                    "stdio" if !value.contains('\0') && value.len() <= 64 << 10 => value,
                    _ => sendable(&what, value)?,
                };
                variables.insert(name.clone(), value.to_owned());
            }
            if variables.is_empty() {
                return Err(Error::invalid("Give a value for at least one of the server's variables"));
            }
            Ok(Account::of_variables(server, owner, variables))
        })
        .await
    }

    /// For tokens that were got elsewhere. Only a server with a `client_id` can refresh them.
    pub async fn store_tokens(
        &self,
        access: &Access,
        server: &str,
        tokens: &Tokens,
        scopes: &[String],
    ) -> Result<AccountView> {
        self.store_account(access, server, |_, server, owner| {
            require_sign_in(server)?;
            sendable("The access token", tokens.access.expose())?;
            tokens
                .refresh
                .iter()
                .try_for_each(|token| sendable("The refresh token", token.expose()).map(drop))?;
            let mut account = Account::of_tokens(server, owner, tokens, None);
            account.scopes = toolyard_auth::oauth::Challenge::union(scopes.iter().map(String::as_str));
            Ok(account)
        })
        .await
    }

    async fn store_account(
        &self,
        access: &Access,
        word: &str,
        make: impl Fn(&View<'_>, &toolyard_config::Server, Owner) -> Result<Account>,
    ) -> Result<AccountView> {
        let store = |plan: &mut Plan<'_>| {
            let account = make(plan.view, plan.view.usable_server(word)?.config(), plan.view.owner()?)?;
            plan.put(Object::Account(account.into()));
            Ok(())
        };
        self.change(access, "account.connect", store).await?;
        self.view(access).await?.account(word)
    }

    /// Removes what `owner` has stored for a server, of one kind or of all. Only an admin names another owner
    /// than itself. The server may be gone, and is then named by its id.
    pub async fn disconnect(
        &self,
        access: &Access,
        server: &str,
        owner: Option<&Owner>,
        kind: Option<AccountKind>,
    ) -> Result<()> {
        let remove = |plan: &mut Plan<'_>| {
            let (view, own) = (plan.view, plan.view.owner()?);
            let owner = owner.unwrap_or(&own);
            if *owner != own {
                view.require_admin("disconnect somebody else's account")?;
            }
            let live = view.state.server(server);
            let id = live.map_or_else(|| server.into(), |live| live.id().clone());
            let kinds = AccountKind::ALL.into_iter().filter(|each| kind.is_none_or(|kind| kind == *each));
            let addresses = kinds.map(|kind| Address::new(ACCOUNT, &Account::id_for(&id, owner, kind)));
            let stored: Vec<_> = addresses.filter(|address| view.shelf.has(address)).collect();
            if stored.is_empty() {
                view.usable_server(server)?;
            }
            stored.into_iter().for_each(|address| plan.delete(address));
            let signed_in = live.filter(|_| kind.is_none_or(|kind| kind == AccountKind::OAuth));
            Ok(signed_in.and_then(|live| {
                view.state.account(live.config(), owner, AccountKind::OAuth).zip(Provider::of(live.config()))
            }))
        };
        if let Some((account, provider)) = self.change(access, "account.disconnect", remove).await? {
            account.revoke(&provider).await;
        }
        Ok(())
    }
}

impl View<'_> {
    fn owner(&self) -> Result<Owner> {
        if self.access.run().is_some() || self.access.caller().subject == Subject::Open {
            return Err(Error::only("a key or a person may manage accounts"));
        }
        Ok(self.access.owner()?)
    }

    /// A server that the caller may not use is not told from one that does not exist.
    fn usable_server(&self, word: &str) -> Result<&Arc<Server>> {
        let standing = self.standing()?;
        let is_granted = |server: &&Arc<Server>| standing.is_admin() || standing.server(server.id()).is_ok();
        self.state.server(word).filter(is_granted).ok_or_else(|| Error::not_found("server", word))
    }
}

impl Plan<'_> {
    /// The accounts that go with `steps`: those of a deleted user, key or server, lest a namesake inherit them,
    /// and those of a server that has moved.
    pub(crate) fn orphaned_accounts<'s>(
        view: &View<'_>,
        steps: impl Iterator<Item = (&'s Address, Option<&'s Object>)>,
    ) -> Vec<Address> {
        let (mut owners, mut servers) = (Vec::new(), BTreeMap::new());
        for (address, object) in steps {
            match (address.principal(), object) {
                (Some(PrincipalId::User(user)), None) => owners.push(Owner::User(user)),
                (Some(PrincipalId::Key(hash)), None) => owners.push(Owner::Key(hash)),
                (_, None) if address.kind == SERVER => drop(servers.insert(&*address.id, None)),
                (_, Some(Object::Server(server))) => {
                    drop(servers.insert(&*address.id, server.config(&view.settings).ok()))
                }
                _ => {}
            }
        }
        if owners.is_empty() && servers.is_empty() {
            return Vec::new();
        }
        let is_orphan = |account: &Arc<Account>| {
            let edited = servers.get(account.server_id.as_str());
            owners.contains(&account.owner)
                || edited.is_some_and(|now| !now.as_ref().is_some_and(|now| account.fits(now)))
        };
        view.state.accounts().filter(is_orphan).map(|account| Address::new(ACCOUNT, &account.id())).collect()
    }
}

fn require_sign_in(server: &toolyard_config::Server) -> Result<Provider> {
    let name = server.rules.handle();
    let provider = Provider::of(server).filter(|_| server.signs_users_in());
    provider.ok_or_else(|| match &server.connection {
        Err(fault) => Error::invalid(format!("The server `{name}` cannot be used: {fault}")),
        Ok(_) => Error::invalid(format!(
            "Nobody signs in to the server `{name}`; an admin can set `auth: oauth` on it"
        )),
    })
}

fn sendable<'a>(what: &str, value: &'a str) -> Result<&'a str> {
    let fault = || Error::invalid(format!("{what} must be one line of printable ASCII, of at most 64 KiB"));
    Some(value.trim()).filter(|value| Tokens::fits_a_header(value)).ok_or_else(fault)
}
