//! Accounts as people see them. No secret is ever shown again.

use std::collections::BTreeMap;

use jiff::Timestamp;
use serde::Serialize;
use toolyard_gateway::{Account, AccountKind, Owner, Server};

use crate::{Error, Result, View};

/// What one owner has for one server, and what that server takes.
#[derive(Clone, Debug, Serialize)]
pub struct AccountView {
    pub server_id: String,
    pub server_name: String,
    pub owner: Owner,
    /// `not_connected`, `connected`, `needs_sign_in` or `needs_more_access`; `unused` if the server is gone, has
    /// moved, or takes no such credential any more.
    pub state: &'static str,
    pub oauth: bool,
    pub api_key: bool,
    pub variables: Vec<VariableView>,
    pub stored: Vec<AccountKind>,
    /// It is the tenant's, and serves everybody who has none.
    pub shared: bool,
    /// The owner has none, and uses the tenant's.
    pub borrows: bool,
    /// An admin may connect an account for the whole tenant.
    pub shareable: bool,
    pub issuer: Option<String>,
    pub scopes: Vec<String>,
    pub connected_at: Option<Timestamp>,
    pub expires_at: Option<Timestamp>,
    pub help: Vec<String>,
    pub help_url: Option<String>,
}

#[derive(Clone, Debug, Serialize)]
pub struct VariableView {
    pub name: String,
    pub description: Option<String>,
    pub is_set: bool,
}

impl View<'_> {
    /// The caller's own: one for each server that it may use and that takes one, and any that are left over.
    pub fn accounts(&self) -> Result<Vec<AccountView>> {
        let owner = self.owner()?;
        let servers = self.state.servers_in_order().into_iter().filter(|server| {
            server.config().takes_accounts() && self.usable_server(server.id().as_str()).is_ok()
        });
        let mut shown: Vec<_> = servers.map(|server| self.show_account(server, owner.clone())).collect();
        let mut left_over = self.stored_accounts(|account| account.owner == owner);
        left_over.retain(|other| shown.iter().all(|account| account.server_id != other.server_id));
        shown.extend(left_over);
        Ok(shown)
    }

    /// The caller's own, for a server by id, alias or name.
    pub fn account(&self, server: &str) -> Result<AccountView> {
        Ok(self.show_account(self.usable_server(server)?, self.owner()?))
    }

    /// Everybody's that are stored.
    pub fn all_accounts(&self) -> Result<Vec<AccountView>> {
        self.require_reader("see everybody's accounts")?;
        Ok(self.stored_accounts(|_| true))
    }

    /// The account that a link asks for, if the caller is the person whom it was made for.
    pub fn follow_link(&self, link: &str) -> Result<AccountView> {
        let unusable = || {
            Error::invalid(
                "This link has expired, or is for another tenant; call the tool again for a new one",
            )
        };
        let (server, owner) = self.access.read_link(link).ok_or_else(unusable)?;
        if owner != self.owner()? {
            return Err(Error::only(
                "the person for whom this link was made may use it. If somebody sent it to you, ignore it",
            ));
        }
        self.account(server.as_str())
    }

    fn stored_accounts(&self, is_wanted: impl Fn(&Account) -> bool) -> Vec<AccountView> {
        let mut shown = BTreeMap::new();
        for account in self.state.accounts().filter(|account| is_wanted(account)) {
            let server = self.state.server_by_id(&account.server_id);
            let name = server.map_or(account.server_id.as_str(), |server| server.handle());
            let view =
                shown.entry((name.to_owned(), account.owner.to_string())).or_insert_with(|| match server {
                    Some(server) => self.show_account(server, account.owner.clone()),
                    None => AccountView::empty(name, name, account.owner.clone()),
                });
            if view.stored.is_empty() {
                (view.state, view.connected_at) = ("unused", Some(account.connected_at));
            }
            if !view.stored.contains(&account.kind) {
                view.stored.push(account.kind);
            }
        }
        shown.into_values().collect()
    }

    pub(super) fn show_account(&self, server: &Server, owner: Owner) -> AccountView {
        let (config, personal) = (server.config(), server.config().personal());
        let own = AccountKind::ALL.map(|kind| self.state.account(config, &owner, kind));
        let [tokens, key, values] = &own;
        let is_shared = config.signs_users_in() && config.oauth().is_some_and(|oauth| oauth.shared);
        let lent = self
            .state
            .account(config, &Owner::Tenant, AccountKind::OAuth)
            .filter(|_| is_shared && tokens.is_none());
        let describe = |(name, description): &(String, Option<String>)| VariableView {
            name: name.clone(),
            description: description.clone(),
            is_set: values.as_ref().is_some_and(|values| values.variables().contains_key(name)),
        };
        let variables: Vec<_> = personal.variables.iter().map(describe).collect();
        let lacks_values =
            (personal.api_key && key.is_none()) || variables.iter().any(|variable| !variable.is_set);
        let state = match tokens.as_ref().or(lent.as_ref()) {
            Some(tokens) if tokens.needs_sign_in() => "needs_sign_in",
            None if config.signs_users_in() => "not_connected",
            _ if lacks_values || !config.takes_accounts() => "not_connected",
            Some(tokens) if !tokens.wanted_scopes.is_empty() => "needs_more_access",
            _ => "connected",
        };
        AccountView {
            state,
            oauth: config.signs_users_in(),
            api_key: personal.api_key,
            variables,
            stored: own.iter().flatten().map(|account| account.kind).collect(),
            shared: is_shared && owner == Owner::Tenant,
            borrows: lent.is_some(),
            shareable: is_shared,
            issuer: tokens.as_ref().and_then(|tokens| tokens.issuer.clone()),
            scopes: tokens.as_ref().map(|tokens| tokens.scopes.clone()).unwrap_or_default(),
            connected_at: own.iter().flatten().map(|account| account.connected_at).max(),
            expires_at: tokens.as_ref().and_then(|tokens| tokens.expires_at),
            help: personal.help.clone(),
            help_url: personal.help_url.clone(),
            ..AccountView::empty(server.id().as_str(), server.handle(), owner)
        }
    }
}

impl AccountView {
    fn empty(server_id: &str, server_name: &str, owner: Owner) -> AccountView {
        AccountView {
            server_id: server_id.to_owned(),
            server_name: server_name.to_owned(),
            owner,
            state: "unused",
            oauth: false,
            api_key: false,
            variables: Vec::new(),
            stored: Vec::new(),
            shared: false,
            borrows: false,
            shareable: false,
            issuer: None,
            scopes: Vec::new(),
            connected_at: None,
            expires_at: None,
            help: Vec::new(),
            help_url: None,
        }
    }
}
