//! One tenant's stored objects in memory, and putting them to work.

use std::collections::{HashMap, HashSet};
use std::sync::Arc;

use toolyard_config::Settings;
use toolyard_gateway::{ACCOUNT, Draft};
use toolyard_policy::{KeyHash, Principal, ServerId, TenantId};
use toolyard_store::Document;

use crate::jwt::StoredJwt;
use crate::object::{ACCESS_GROUP, ALLOWANCE, Address, Object, PINS, SERVER, TENANT, TOOLSET};
use crate::{StoredServer, StoredTenant};

/// All that is stored, in use or not, so that a reload needs no database. A clone is O(1).
#[derive(Clone, Default)]
pub(crate) struct Shelf {
    objects: imbl::OrdMap<Address, Object>,
    unreadable: imbl::OrdMap<Address, String>,
    /// Readable, but at odds with the files as they are now.
    refused: imbl::OrdMap<Address, String>,
}

/// What stored things must give way to.
pub(super) struct Precedence<'a> {
    pub(super) tenant: &'a TenantId,
    pub(super) settings: &'a Settings,
    /// The ids and names of the servers in the tenant's file, in lowercase. `None` if it is in no file.
    pub(super) file_servers: Option<&'a HashSet<String>>,
    /// Of all tenants.
    pub(super) file_keys: &'a HashMap<KeyHash, TenantId>,
}

impl Shelf {
    pub(crate) fn get(&self, address: &Address) -> Option<&Object> {
        self.objects.get(address)
    }

    pub(crate) fn has(&self, address: &Address) -> bool {
        self.objects.contains_key(address) || self.unreadable.contains_key(address)
    }

    pub(crate) fn is_empty(&self) -> bool {
        self.objects.is_empty() && self.unreadable.is_empty()
    }

    pub(crate) fn len(&self) -> usize {
        self.objects.len()
    }

    pub(crate) fn server(&self, id: &str) -> Option<&Arc<StoredServer>> {
        match self.get(&Address::new(SERVER, id))? {
            Object::Server(server) => Some(server),
            _ => None,
        }
    }

    pub(crate) fn tenant(&self, id: &TenantId) -> Option<&Arc<StoredTenant>> {
        match self.get(&Address::new(TENANT, id.as_str()))? {
            Object::Tenant(tenant) => Some(tenant),
            _ => None,
        }
    }

    /// A sentence for each stored thing that is out of use.
    pub(crate) fn problems(&self) -> impl Iterator<Item = String> {
        let all = self.unreadable.iter().chain(&self.refused);
        all.map(|(Address { kind, id }, cause)| format!("the stored {kind} `{id}` is out of use: {cause}"))
    }

    pub(super) fn key_hashes(&self) -> impl Iterator<Item = KeyHash> {
        let principals = self.objects.values().filter_map(|object| match object {
            Object::Principal(principal) => Some(principal),
            _ => None,
        });
        principals.flat_map(|principal| principal.key_hashes())
    }

    pub(super) fn addresses(&self) -> Vec<Address> {
        self.objects.keys().chain(self.unreadable.keys()).cloned().collect()
    }

    pub(super) fn put(&mut self, tenant: &TenantId, address: &Address, document: &Document) {
        let object = match Object::read(address, document) {
            Ok(object) => {
                self.unreadable.remove(address);
                Some(object)
            }
            Err(cause) => {
                let Address { kind, id } = address;
                tracing::error!("the stored {kind} {id} of tenant {tenant} is out of use: {cause}");
                self.unreadable.insert(address.clone(), format!("{cause}; delete it and create it again"));
                Object::stand_in(tenant, address)
            }
        };
        match object {
            Some(object) => self.objects.insert(address.clone(), object),
            None => self.objects.remove(address),
        };
    }

    pub(super) fn remove(&mut self, address: &Address) {
        self.objects.remove(address);
        self.unreadable.remove(address);
        self.refused.remove(address);
    }

    /// Makes `draft` agree with the shelf about one address.
    pub(super) fn install(&mut self, address: &Address, draft: &mut Draft<'_>, files: &Precedence<'_>) {
        let refusal = match self.objects.get(address) {
            Some(Object::Server(server)) => install_server(server, draft, files),
            Some(Object::Principal(principal)) => install_principal(principal, draft, files),
            Some(Object::Toolset(toolset)) => {
                draft.put_toolset((**toolset).clone());
                None
            }
            Some(Object::AccessGroup(group)) => {
                draft.put_access_group((**group).clone());
                None
            }
            Some(Object::Allowance(allowance)) => {
                draft.put_allowance(allowance.clone());
                None
            }
            Some(Object::Pins(pins)) => {
                draft.set_pins(pins.id(), Some(pins.clone()));
                None
            }
            Some(Object::Account(account)) => {
                draft.put_account(account.clone());
                None
            }
            Some(Object::Tenant(tenant)) if files.file_servers.is_none() => {
                draft.set_quotas(Some(tenant.quotas_over(&files.settings.quotas)));
                draft.set_suspended(tenant.suspended);
                let jwt = tenant.jwt.as_ref().map(StoredJwt::settings).transpose();
                draft.set_jwt(jwt.clone().ok().flatten());
                jwt.err().map(|fault| format!("its tokens are refused: {fault}"))
            }
            Some(Object::Tenant(_)) | None => {
                withdraw(address, draft);
                None
            }
        };
        match refusal {
            Some(refusal) => {
                let Address { kind, id } = address;
                tracing::warn!("the stored {kind} {id} of tenant {} is out of use: {refusal}", files.tenant);
                self.refused.insert(address.clone(), refusal)
            }
            None => self.refused.remove(address),
        };
    }
}

fn install_server(server: &StoredServer, draft: &mut Draft<'_>, files: &Precedence<'_>) -> Option<String> {
    let is_claimed =
        |word: &&str| files.file_servers.is_some_and(|words| words.contains(&word.to_lowercase()));
    if let Some(word) = server.words().find(is_claimed) {
        withdraw(&Address::new(SERVER, server.id()), draft);
        return Some(format!("a config file defines a server `{word}` too; rename or delete one of them"));
    }
    let (config, refusal) = match server.config(files.settings) {
        Ok(config) => (Some(config), None),
        Err(fault) => (server.failing(&fault, files.settings), Some(fault.to_string())),
    };
    match config {
        Some(config) => drop(draft.put_server(config)),
        None => withdraw(&Address::new(SERVER, server.id()), draft),
    }
    refusal
}

fn install_principal(
    principal: &Arc<Principal>,
    draft: &mut Draft<'_>,
    files: &Precedence<'_>,
) -> Option<String> {
    if principal.key_hashes().any(|hash| files.file_keys.contains_key(&hash)) {
        withdraw(&Address::of(&principal.id), draft);
        return Some("a config file defines a key with the same secret; delete one of them".to_owned());
    }
    if !draft.state().policy().principal(&principal.id).is_some_and(|now| Arc::ptr_eq(now, principal)) {
        draft.put_principal(principal.clone());
    }
    None
}

/// Takes out what is at `address`, unless a file put it there.
pub(super) fn withdraw(address: &Address, draft: &mut Draft<'_>) {
    match address.kind {
        TENANT => {
            draft.set_quotas(None);
            draft.set_suspended(false);
        }
        SERVER => {
            let id = ServerId::from(&*address.id);
            if draft.state().server_by_id(&id).is_some_and(|server| !server.config().from_file) {
                draft.remove_server(&id);
            }
        }
        TOOLSET => draft.remove_toolset(&address.id),
        ACCESS_GROUP => draft.remove_access_group(&address.id),
        PINS => draft.set_pins(&address.id, None),
        ACCOUNT => draft.remove_account(&address.id),
        ALLOWANCE => draft.remove_allowance(&address.id),
        _ => {
            let is_stored = |id: &_| draft.state().policy().principal(id).is_some_and(|now| !now.from_file);
            if let Some(id) = address.principal().filter(is_stored) {
                draft.remove_principal(&id);
            }
        }
    }
}
