//! Asking a server whether it works, on a connection that no caller uses.

use std::sync::Arc;
use std::time::Duration;

use toolyard_config::{CallerInput, Missing};
use toolyard_upstream::{Connection, ListKind, Options, ServerConfig, Transport};
use toolyard_wire::Json;

use super::build::raise_wall;
use super::{Server, Trouble};
use crate::{Access, Tenant};

const HEALTH_WAIT: Duration = Duration::from_secs(10);

#[derive(Clone, Debug)]
pub enum Health {
    /// A handshake succeeded.
    Healthy,
    Unhealthy(Trouble),
    /// It needs a credential that only its callers have, and it answers without one, if only to refuse.
    Reachable,
    /// It is disabled, or needs a credential that only its callers have.
    Unknown,
}

impl Server {
    /// With `even_without_credential`, a server whose callers bring the credential is tried without one.
    pub async fn health(&self, even_without_credential: bool) -> Health {
        let pool = match &self.pool {
            Ok(pool) => pool,
            Err(Trouble::Disabled) => return Health::Unknown,
            Err(trouble) => return Health::Unhealthy(trouble.clone()),
        };
        let has_credential = pool.spec.base.is_some();
        if !has_credential && !even_without_credential {
            return Health::Unknown;
        }
        let config = pool.spec.base.as_ref().unwrap_or(&pool.spec.registered);
        // A second process could fight the first over its files.
        let running = pool.base().filter(|_| matches!(config.transport, Transport::Stdio(_)));
        let connection = running.map_or_else(
            || {
                let mut options = Options::new(pool.spec.name.clone());
                options.host = pool.host.clone();
                Connection::new(config.clone(), options)
            },
            |lane| lane.connection.clone(),
        );
        match tokio::time::timeout(HEALTH_WAIT, connection.ready()).await {
            Ok(Ok(_)) if has_credential => Health::Healthy,
            Ok(Ok(_)) => Health::Reachable,
            Ok(Err(error)) if !has_credential && error.http_status().is_some() => Health::Reachable,
            Ok(Err(error)) => Health::Unhealthy(error.into()),
            Err(_) => Health::Unhealthy(Trouble::Slow),
        }
    }
}

impl Tenant {
    /// Connects to a server that is not registered, under this tenant's wall and caps, and lists its tools.
    pub async fn try_out(
        &self,
        access: &Access,
        mut server: toolyard_config::Server,
    ) -> Result<Vec<Json>, Trouble> {
        raise_wall(self, &mut server);
        let state = self.full_state();
        let user = state.user_of(&access.caller);
        let caller = CallerInput {
            headers: &access.headers,
            sole_server: true,
            tenant: self.id(),
            user,
            neighbours: Some(state.policy()),
        };
        let config: Arc<ServerConfig> = server
            .connection_with(&caller, self.minted(&server, Some(access)))
            .map_err(|missing| match missing.kind {
            Missing::Connection => Trouble::Misconfigured(missing.to_string()),
            _ => Trouble::Credential(missing),
        })?;
        let mut options = Options::new("connection-test");
        options.host = self.host.clone();
        let connection = Connection::new(config, options);
        let listed = async {
            connection.ready().await?;
            connection.list(ListKind::Tools).await
        };
        let listed = listed.await;
        connection.close().await;
        Ok(listed?.items.clone())
    }
}
