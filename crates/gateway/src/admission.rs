//! Which tenant a key lets its caller into. Tokens of an identity provider are in `sign_in.rs`.

use toolyard_auth::{BadToken, Holder, Token};
use toolyard_policy::{KeyHash, Subject, TenantId};

use crate::{Access, Door, Gateway, RUN_TOKEN_PREFIX};

/// Why a request is not let into a tenant. Whether its key is blocked or expired is for [`Access::standing`].
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum Turned {
    #[error("The key is not known here. Check the key and the path, or ask an admin for a new key")]
    UnknownKey,
    /// Only the master key is told this.
    #[error("There is no such tenant")]
    UnknownTenant,
    #[error("This tenant is suspended. Ask the operator to resume it")]
    Suspended,
    #[error(transparent)]
    Token(#[from] BadToken),
}

impl Gateway {
    /// Who holds this key already, if anybody does.
    pub fn holder(&self, key: &KeyHash) -> Option<Holder> {
        self.common.keyring.holder(key)
    }

    /// Lets a key or a JWT into its tenant. `under` is the tenant that the request's path names, if it names one.
    pub fn admit(&self, key: &str, under: Option<&str>, door: Door) -> Result<Access, Turned> {
        let hash = KeyHash::of(key);
        if Token::resembles(key) && self.holder(&hash).is_none() {
            return self.admit_token(key, under, door);
        }
        self.admit_hashed(hash, key.starts_with(RUN_TOKEN_PREFIX), under, door)
    }

    /// As [`Gateway::admit`], for a caller who has proved earlier to hold the key.
    pub fn admit_hash(&self, hash: KeyHash, under: Option<&str>, door: Door) -> Result<Access, Turned> {
        self.admit_hashed(hash, true, under, door)
    }

    fn admit_hashed(
        &self,
        hash: KeyHash,
        may_be_token: bool,
        under: Option<&str>,
        door: Door,
    ) -> Result<Access, Turned> {
        match self.holder(&hash).ok_or(Turned::UnknownKey)? {
            Holder::Master => {
                let id = under.map_or_else(|| Ok(TenantId::default()), TenantId::new).ok();
                let tenant = id.and_then(|id| self.tenant(&id)).ok_or(Turned::UnknownTenant)?;
                Ok(Access::new(tenant, Subject::Master, door))
            }
            Holder::Tenant(id) => {
                let tenant = self.tenant(&id).filter(|_| under.is_none_or(|under| under == id.as_str()));
                let tenant = tenant.ok_or(Turned::UnknownKey)?;
                if tenant.state().is_suspended() {
                    return Err(Turned::Suspended);
                }
                match may_be_token.then(|| tenant.run_of_token(&hash)).flatten() {
                    Some(run) => Ok(Access::of_run(tenant, run, door)),
                    None => Ok(Access::new(tenant, Subject::Key(hash), door)),
                }
            }
        }
    }

    /// Lets a caller without a key use the tools of the default tenant.
    pub fn admit_anyone(&self, door: Door) -> Access {
        Access::new(self.open_tenant(&TenantId::default()), Subject::Open, door)
    }
}
