//! The one lookup that is made without a tenant: which tenant a key belongs to.

use arc_swap::ArcSwap;
use toolyard_policy::{KeyHash, TenantId};

/// The master key and every tenant's keys, by hash. Reading takes no lock.
pub struct Keyring {
    master: Option<KeyHash>,
    keys: ArcSwap<imbl::HashMap<KeyHash, TenantId>>,
}

/// Whose key that is.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Holder {
    Master,
    Tenant(TenantId),
}

impl Keyring {
    pub fn new(master: Option<KeyHash>) -> Keyring {
        Keyring { master, keys: ArcSwap::default() }
    }

    pub fn holder(&self, key: &KeyHash) -> Option<Holder> {
        if self.master.as_ref() == Some(key) {
            return Some(Holder::Master);
        }
        self.keys.load().get(key).cloned().map(Holder::Tenant)
    }

    /// Gives `tenant` the keys marked true, and takes the others from it.
    ///
    /// A key that two tenants claim stays with the first, so that nobody can take over another's callers.
    pub fn update(&self, tenant: &TenantId, changes: &[(KeyHash, bool)]) {
        if changes.is_empty() {
            return;
        }
        self.keys.rcu(|keys| {
            let mut keys = imbl::HashMap::clone(keys);
            for (key, held) in changes {
                if *held {
                    keys.entry(*key).or_insert_with(|| tenant.clone());
                } else if keys.get(key) == Some(tenant) {
                    keys.remove(key);
                }
            }
            keys
        });
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_tenant_can_neither_take_nor_drop_the_key_of_another() {
        let (a, b) = (TenantId::new("a").unwrap(), TenantId::new("b").unwrap());
        let (keyring, key) = (Keyring::new(None), KeyHash::of("sk-one"));
        keyring.update(&a, &[(key, true)]);
        keyring.update(&b, &[(key, true), (key, false)]);
        assert_eq!(keyring.holder(&key), Some(Holder::Tenant(a.clone())));
        keyring.update(&a, &[(key, false)]);
        assert_eq!(keyring.holder(&key), None);
    }
}
