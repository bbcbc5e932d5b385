//! What a file may not take: a stored tenant's name, or a key that another tenant holds.

use std::collections::HashMap;

use toolyard_config::{Diagnostic, Tenant};
use toolyard_policy::{KeyHash, Principal, TenantId};

use super::{Mirror, Updates};

type Files = HashMap<TenantId, Tenant>;

impl Mirror {
    pub(super) fn refuse_stored_names(&self, files: &mut Files) -> Vec<Diagnostic> {
        files.extract_if(|id, _| self.stored.has_tenant(id)).map(|(id, _)| name_is_taken(&id)).collect()
    }

    /// Another process, whose files lack a tenant, may store one of that name.
    pub(super) fn give_way_to_stored(&mut self, updates: &mut Updates) {
        for (id, update) in updates {
            if self.stored.has_tenant(id) && self.file_servers.remove(id).is_some() {
                tracing::error!("{}", name_is_taken(id));
                self.file_keys.retain(|_, holder| holder != id);
                update.file = Some(None);
            }
        }
    }

    /// `file_keys` must by now hold only the keys of tenants whose files are broken or were not read.
    pub(super) fn refuse_held_keys(&self, files: &mut Files) -> Vec<Diagnostic> {
        let mut claims: HashMap<KeyHash, Vec<&TenantId>> = HashMap::new();
        for hash in files.values().flat_map(|file| &file.keys).flat_map(Principal::key_hashes) {
            claims.entry(hash).or_default().extend(self.file_keys.get(&hash));
        }
        for (id, shelf) in &self.stored.shelves {
            for hash in shelf.key_hashes() {
                claims.entry(hash).and_modify(|holders| holders.push(id));
            }
        }
        let mut refusals = Vec::new();
        for (id, file) in files {
            file.keys.retain(|key| {
                let mut holders = key.key_hashes().filter_map(|hash| claims.get(&hash)).flatten();
                let Some(holder) = holders.find(|holder| **holder != id) else { return true };
                let refusal = Diagnostic::error(
                    format!("has the same value as a key of the tenant `{holder}`, so it is refused here"),
                    "give each key, in each tenant, a value of its own",
                );
                refusals.push(
                    refusal.about(format!("tenants.{id}.keys.{}", key.alias.as_deref().unwrap_or("?"))),
                );
                false
            });
        }
        refusals
    }
}

fn name_is_taken(id: &TenantId) -> Diagnostic {
    let refusal = Diagnostic::error(
        "a tenant of this name was made over the API, so the one in the files is not served",
        "rename it, or delete the stored one and reload",
    );
    refusal.about(format!("tenants.{id}"))
}
