//! Sign-ins to the console. A browser holds its own, sealed, so the store remembers only those that were ended.

use jiff::Timestamp;
use toolyard_gateway::Access;
use toolyard_policy::TenantId;
use toolyard_store::{Batch, Document};

use crate::{Admin, Error, ErrorKind, Result};

/// Kept with the default tenant, which cannot be deleted: the master key's sign-in outlives any other.
const SIGNED_OUT: &str = "signed_out";

impl Admin {
    pub fn note_sign_in(&self, access: &Access) {
        self.note(access, "console.sign_in", access.tenant().id().as_str());
    }

    /// Ends a sign-in in every process. It is remembered until it `expires` anyway.
    pub async fn sign_out(&self, access: &Access, id: &str, expires: Timestamp) -> Result<()> {
        let mut document = Document::new(TenantId::default().as_str(), SIGNED_OUT, id, &true)?;
        document.expires = Some(expires);
        self.gateway.store().write(Batch::new().put(document)).await.map_err(away)?;
        self.note(access, "console.sign_out", access.tenant().id().as_str());
        Ok(())
    }

    pub async fn is_signed_out(&self, id: &str) -> Result<bool> {
        let found = self.gateway.store().get(TenantId::default().as_str(), SIGNED_OUT, id).await;
        Ok(found.map_err(away)?.is_some())
    }
}

fn away(cause: toolyard_store::Error) -> Error {
    tracing::debug!("the console's sign-ins cannot be read or ended: {cause}");
    let why = "The database does not answer, and the console needs it. `toolyard status` works without it";
    Error::new(ErrorKind::Unavailable, why)
}
