//! Holds a configured client to the first issuer that it was used at, so that a server cannot later have its
//! secret sent to another.

use toolyard_auth::oauth::{Provider, Terms};
use toolyard_policy::{KeyHash, TenantId};
use toolyard_store::{Batch, Document, Store};

use crate::Tenant;

/// One for each configured client and server's origin.
const BINDING: &str = "oauth_binding";

/// One tenant's.
#[derive(Clone)]
pub struct Bindings {
    tenant: TenantId,
    store: Store,
}

impl Tenant {
    pub fn client_bindings(&self) -> Bindings {
        Bindings { tenant: self.id().clone(), store: self.common.store.clone() }
    }
}

impl Bindings {
    /// Fails if the provider's configured client belongs to another issuer. The first one is remembered.
    pub async fn admit(&self, provider: &Provider, issuer: &str) -> Result<(), String> {
        let Some(client) = provider.unpinned_client() else { return Ok(()) };
        let first = self.first_issuer(&KeyHash::of(&client).to_string(), issuer).await;
        match first.map_err(|cause| format!("the issuer of the server's client cannot be checked: {cause}"))? {
            Some(first) if first == issuer => Ok(()),
            first => Err(format!(
                "the server's client belongs to the issuer `{:.200}`, and it now names `{issuer:.200}`; if you trust \
                 that one, have an admin set `issuer` to it",
                first.unwrap_or_default()
            )
            .replace(char::is_control, " ")),
        }
    }

    /// As [`Provider::own_terms`], at an issuer that is admitted.
    pub(super) async fn own_terms(&self, provider: &Provider) -> Result<(Terms, Vec<String>), String> {
        let (terms, scopes) = provider.own_terms().await.map_err(|error| error.to_string())?;
        self.admit(provider, &terms.issuer).await?;
        Ok((terms, scopes))
    }

    /// `None` if what is stored cannot be read.
    async fn first_issuer(&self, id: &str, issuer: &str) -> Result<Option<String>, toolyard_store::Error> {
        if let Some(stored) = self.store.get(self.tenant.as_str(), BINDING, id).await? {
            return Ok(stored.decode().ok());
        }
        let document = Document::new(self.tenant.as_str(), BINDING, id, &issuer)?;
        self.store.write(Batch::new().put(document)).await?;
        Ok(Some(issuer.to_owned()))
    }
}
