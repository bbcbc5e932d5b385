//! The next state of a tenant, while it is being edited.

use std::collections::HashSet;
use std::sync::Arc;

use serde::Serialize;
use toolyard_auth::Issuer;
use toolyard_config::{Jwt, Quotas};
use toolyard_policy::{AccessGroup, KeyHash, Principal, PrincipalId, ServerId, Toolset};

use super::{State, Tenant};
use crate::account::{Account, Keeper};
use crate::{Allowance, Pins, Server};

pub struct Draft<'a> {
    tenant: &'a Tenant,
    pub(super) state: State,
    /// For the keyring: hashes that the tenant may have gained or lost.
    pub(super) keys: Vec<KeyHash>,
    /// Servers with connections that have not been started.
    pub(super) added: Vec<Arc<Server>>,
    pub(super) forced: bool,
}

/// What reading a tenant's file again did to its servers, by name.
#[derive(Clone, Debug, Default, Serialize)]
pub struct Changes {
    pub(crate) added: Vec<String>,
    pub removed: Vec<String>,
    pub(crate) restarted: Vec<String>,
    /// Their settings changed, and their connections stayed.
    pub(crate) updated: Vec<String>,
    pub(crate) unchanged: Vec<String>,
    /// Their entries have a fault, and they keep their earlier connections. `problems` says why.
    pub(crate) kept: Vec<String>,
    /// Their entries have a fault, and they do not run.
    pub(crate) failed: Vec<String>,
    pub(crate) problems: Vec<String>,
    /// The tenant's file is broken, so nothing was changed.
    pub(crate) fault: Option<String>,
}

impl<'a> Draft<'a> {
    pub(super) fn new(tenant: &'a Tenant) -> Draft<'a> {
        Draft {
            tenant,
            state: State::clone(&tenant.state()),
            keys: Vec::new(),
            added: Vec::new(),
            forced: false,
        }
    }

    pub fn state(&self) -> &State {
        &self.state
    }

    /// Adds a server, or replaces the one with its id. Connections that the change does not touch stay.
    pub fn put_server(&mut self, config: toolyard_config::Server) -> Arc<Server> {
        self.replace_server(config, false)
    }

    fn replace_server(&mut self, config: toolyard_config::Server, afresh: bool) -> Arc<Server> {
        let previous = self.remove_server(&config.rules.id).filter(|_| !afresh);
        let pins = self.state.pins.get(&Pins::id_for(&config));
        let server = Server::new(
            self.tenant,
            config,
            pins,
            self.state.naming(),
            self.state.suspended,
            previous.as_ref(),
        );
        if !previous.is_some_and(|previous| previous.shares_pool_with(&server)) {
            self.added.push(server.clone());
        }
        self.state.policy.put_server(server.config().rules.clone());
        self.state.servers.insert(server.id().clone(), server.clone());
        for stem in server.namer.stems().filter(|_| server.config().enabled) {
            self.state.by_stem.entry(stem.into()).or_default().push(server.clone());
        }
        server
    }

    pub fn remove_server(&mut self, id: &ServerId) -> Option<Arc<Server>> {
        let server = self.state.servers.remove(id)?;
        self.state.policy.remove_server(id);
        for stem in server.namer.stems() {
            let Some(alike) = self.state.by_stem.get_mut(stem) else { continue };
            alike.retain(|other| other.id() != id);
            if alike.is_empty() {
                self.state.by_stem.remove(stem);
            }
        }
        Some(server)
    }

    pub fn put_principal(&mut self, principal: impl Into<Arc<Principal>>) {
        let principal = principal.into();
        if let Some(previous) = self.state.policy.principal(&principal.id) {
            self.keys.extend(previous.key_hashes());
        }
        self.keys.extend(principal.key_hashes());
        self.state.policy.put_principal(principal);
    }

    pub fn remove_principal(&mut self, id: &PrincipalId) -> Option<Arc<Principal>> {
        let principal = self.state.policy.remove_principal(id)?;
        // A key that comes back is the same key. Anything else is a namesake.
        if id.key().is_none() {
            self.tenant.meters.forget(&principal);
        }
        self.keys.extend(principal.key_hashes());
        Some(principal)
    }

    pub fn put_toolset(&mut self, toolset: Toolset) {
        self.state.policy.put_toolset(toolset);
    }

    pub fn remove_toolset(&mut self, id: &str) {
        self.state.policy.remove_toolset(id);
    }

    pub fn put_access_group(&mut self, group: AccessGroup) {
        self.state.policy.put_access_group(group);
    }

    pub fn remove_access_group(&mut self, id: &str) {
        self.state.policy.remove_access_group(id);
    }

    pub fn put_allowance(&mut self, allowance: Arc<Allowance>) {
        self.state.allowances.insert(allowance.id.clone(), allowance);
    }

    pub fn remove_allowance(&mut self, id: &str) {
        self.state.allowances.remove(id);
    }

    /// Replaces or removes the pins that have this id.
    pub fn set_pins(&mut self, id: &str, pins: Option<Arc<Pins>>) {
        if self.state.pins.get(id).map(Arc::as_ptr) == pins.as_ref().map(Arc::as_ptr) {
            return;
        }
        match pins {
            Some(pins) => self.state.pins.insert(id.to_owned(), pins),
            None => self.state.pins.remove(id),
        };
        self.rebuild_servers(|server| Pins::are_for(id, server.config()));
    }

    pub fn put_account(&mut self, account: Arc<Account>) {
        if !self.state.adopt_refresh(&account) {
            self.remove_account(&account.id());
            self.state.accounts.insert(account.id(), Keeper::new(self.tenant, account));
        }
    }

    /// Its processes and sessions end, once their calls in flight have.
    pub fn remove_account(&mut self, id: &str) {
        let Some(keeper) = self.state.accounts.remove(id) else { return };
        if let Some(server) = self.state.servers.get(&keeper.account().server_id) {
            server.release(&keeper.edition());
        }
    }

    /// Quotas that stand in for the file's.
    pub fn set_quotas(&mut self, quotas: Option<Quotas>) {
        self.state.stored_quotas = quotas;
    }

    /// The same settings again keep the issuer's keys, and the tokens that were verified with them.
    pub fn set_jwt(&mut self, jwt: Option<Jwt>) {
        let (networks, earlier) = (&self.tenant.common.settings().allow_networks, self.tenant.state());
        self.state.issuer = jwt.map(|jwt| match earlier.issuer() {
            Some(same) if same.is_for(&jwt, networks) => same.clone(),
            other => Arc::new(Issuer::new(self.tenant.id().clone(), jwt, networks, other.map(Arc::as_ref))),
        });
        self.state.policy.set_admission(self.state.issuer.as_deref().map(Issuer::admission));
    }

    /// A suspended tenant keeps its data. Its keys are refused, and its sessions and connections end.
    pub fn set_suspended(&mut self, suspended: bool) {
        if std::mem::replace(&mut self.state.suspended, suspended) != suspended {
            self.rebuild_servers(|_| true);
        }
    }

    fn rebuild_servers(&mut self, wanted: impl Fn(&Server) -> bool) {
        let configs: Vec<_> = self
            .state
            .servers()
            .filter(|server| wanted(server))
            .map(|server| server.config().clone())
            .collect();
        configs.into_iter().for_each(|config| drop(self.put_server(config)));
    }

    /// Replaces what came from the file, and restarts only what that changes, or all of it if `force`.
    pub fn apply_file(&mut self, mut file: toolyard_config::Tenant, force: bool) -> Changes {
        let mut changes = Changes { fault: file.fault.clone(), ..Changes::default() };
        let was_in_file = std::mem::replace(&mut self.state.in_file, true);
        if file.fault.is_some() {
            let profile = Arc::make_mut(&mut self.state.profile);
            // The fault may be in a quota, which then reads as the default, so none is raised.
            profile.quotas = if was_in_file { file.quotas.capped_by(&profile.quotas) } else { file.quotas };
            profile.fault = file.fault;
            return changes;
        }
        let (servers, keys) = (std::mem::take(&mut file.servers), std::mem::take(&mut file.keys));
        self.forced = force;
        let renamed = file.naming != *self.state.naming();
        self.state.policy.set_rules(file.rules.clone());
        self.set_jwt(file.jwt.take());
        self.state.profile = Arc::new(file);

        let ids: Arc<[PrincipalId]> = keys.iter().map(|key| key.id.clone()).collect();
        for id in std::mem::replace(&mut self.state.file_keys, ids).iter() {
            if self.state.policy.principal(id).is_some_and(|key| key.from_file) {
                self.remove_principal(id);
            }
        }
        keys.into_iter().for_each(|key| self.put_principal(key));

        let ids: Arc<[ServerId]> = servers.iter().map(|server| server.rules.id.clone()).collect();
        let kept: HashSet<&ServerId> = ids.iter().collect();
        let earlier = std::mem::replace(&mut self.state.file_servers, ids.clone());
        let gone = earlier.iter().filter(|id| !kept.contains(id)).filter_map(|id| self.remove_server(id));
        changes.removed = gone.map(|server| server.name().to_owned()).collect();
        for config in servers {
            let previous = self.state.servers.get(&config.rules.id).cloned();
            let fault = config.connection.as_ref().err().filter(|_| config.enabled).cloned();
            let running = previous.as_ref().filter(|previous| fault.is_some() && previous.config().enabled);
            let fallback = running.and_then(|running| config.falling_back_on(running.config()));
            let is_kept = fallback.is_some();
            let server = self.replace_server(fallback.unwrap_or(config), force);
            if let Some(fault) = fault.as_ref().filter(|_| is_kept) {
                changes
                    .problems
                    .push(format!("server `{}` keeps its earlier connection: {fault}", server.name()));
            }
            // What it lacked may lie outside the file: a program, a certificate, an account.
            server.revive();
            // A server's id is made from its URL, so under a new URL the same name comes back with another id.
            let came_back = changes.removed.extract_if(.., |name| name == server.name()).count() > 0;
            let list = match previous {
                _ if is_kept => &mut changes.kept,
                _ if fault.is_some() => &mut changes.failed,
                None if came_back => &mut changes.restarted,
                None => &mut changes.added,
                Some(previous) if Arc::ptr_eq(&previous, &server) => &mut changes.unchanged,
                Some(previous) if previous.shares_pool_with(&server) => &mut changes.updated,
                Some(_) => &mut changes.restarted,
            };
            list.push(server.name().to_owned());
        }
        self.state.outlasted = changes.problems.as_slice().into();
        if renamed {
            self.rebuild_servers(|server| !server.config().from_file);
        }
        changes
    }

    /// For a tenant that no file defines: drops what a file gave it, and takes the process's current defaults.
    pub fn apply_defaults(&mut self) -> Changes {
        let defaults = toolyard_config::Tenant::new(self.tenant.id().clone(), &self.tenant.common.settings());
        let changes = self.apply_file(defaults, false);
        self.state.in_file = false;
        changes
    }

    /// Removes everything, so that no caller who was let in earlier can do anything more.
    pub(super) fn clear(&mut self) {
        let principals = self.state.policy.principals();
        self.keys.extend(principals.flat_map(|principal| principal.key_hashes()));
        self.state = State::new(toolyard_config::Tenant::clone(&self.state.profile));
    }
}
