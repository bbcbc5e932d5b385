//! Rotating the key that signs assertions.

use toolyard_gateway::Access;
use toolyard_policy::TenantId;

use crate::audit::Act;
use crate::{Admin, Error, Result};

impl Admin {
    /// Returns the id of the key that signs from now on.
    pub async fn rotate_signing_key(&self, access: &Access) -> Result<String> {
        let view = self.view(access).await?;
        if !view.is_master() {
            return Err(Error::only("the master key may rotate the signing key, which all tenants share"));
        }
        let (batch, id) = self.gateway().key_rotation()?;
        let ledger = TenantId::default();
        let act =
            Act { ledger: ledger.as_str(), operation: "signing_key.rotate", subject: &id, changes: None };
        let batch = act.recorded(access, view.policy(), |record| batch.record(record));
        self.gateway().store().write(batch).await?;
        self.catch_up().await?;
        Ok(id)
    }
}
