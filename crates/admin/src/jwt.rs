//! The `jwt` settings of a tenant that was made over the API.

use serde::{Deserialize, Serialize};
use serde_json::Value;
use toolyard_config::{Diagnostic, Jwt, MASK};
use toolyard_gateway::Gateway;
use toolyard_policy::TenantId;
use toolyard_wire::Secret;

use crate::{Error, Result};

#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(transparent)]
pub(crate) struct StoredJwt {
    /// As they were sent, with a mask in place of the console's secret.
    pub(crate) shown: Value,
    /// Kept among the document's secrets.
    #[serde(skip)]
    pub(crate) client_secret: Option<Secret>,
}

impl StoredJwt {
    /// Checks what was sent. A mask keeps the `earlier` secret, as long as that goes to the same provider.
    pub(crate) fn new(
        sent: &Value,
        earlier: Option<&StoredJwt>,
        gateway: &Gateway,
        tenant: &TenantId,
    ) -> Result<StoredJwt> {
        let jwt = Jwt::from_document(sent).map_err(|fault| Error::invalid(fault.to_string()))?;
        if let Some(rival) = gateway.rival_for(tenant, &jwt) {
            return Err(Error::taken(format!(
                "The tenant `{rival}` has this issuer and audience; give each tenant an audience of its own"
            )));
        }
        let Some(mut secret) = jwt.console.and_then(|console| console.client_secret) else {
            return Ok(StoredJwt { shown: sent.clone(), client_secret: None });
        };
        let mut shown = sent.clone();
        let place = shown.pointer_mut("/console/client_secret");
        *place.ok_or_else(|| Error::invalid("Write the secret's place as `jwt.console.client_secret`"))? =
            MASK.into();
        if secret.expose() == MASK {
            let same = earlier.filter(|earlier| earlier.settings().is_ok_and(|it| it.issuer == jwt.issuer));
            let kept = same.and_then(|same| same.client_secret.clone());
            secret =
                kept.ok_or_else(|| Error::invalid("The issuer is new, so send `client_secret` again"))?;
        }
        Ok(StoredJwt { shown, client_secret: Some(secret) })
    }

    pub(crate) fn settings(&self) -> Result<Jwt, Diagnostic> {
        let mut jwt = Jwt::from_document(&self.shown)?;
        jwt.console.iter_mut().for_each(|console| console.client_secret = self.client_secret.clone());
        Ok(jwt)
    }
}
