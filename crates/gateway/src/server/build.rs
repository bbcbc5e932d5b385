//! From a server's settings to its pool: the wall around its processes, and who it shares connections with.

use std::sync::Arc;

use http::HeaderMap;
use parking_lot::Mutex;
use toolyard_config::{CallerInput, Naming, SandboxSetting};
use toolyard_upstream::{Sandbox, Transport};
use toolyard_wire::{ClientCapabilities as Capabilities, Json};

use super::pool::{Pool, PoolSpec};
use super::{Server, Trouble};
use crate::catalog::Namer;
use crate::pin::Pinning;
use crate::{Pins, Tenant};

impl Server {
    /// Keeps the connections of `previous`, and even `previous` itself, as far as the change allows.
    pub(crate) fn new(
        tenant: &Tenant,
        mut config: toolyard_config::Server,
        pins: Option<&Arc<Pins>>,
        naming: &Naming,
        suspended: bool,
        previous: Option<&Arc<Server>>,
    ) -> Arc<Server> {
        raise_wall(tenant, &mut config);
        let namer = Namer::new(&config, naming);
        let handle: Arc<str> = config.rules.handle().into();
        let spec = if suspended { Err(Trouble::Disabled) } else { pool_spec(tenant, &config, &handle) };
        let pool = spec.map(|spec| {
            let kept = previous.and_then(|previous| previous.pool.as_ref().ok());
            kept.filter(|pool| pool.spec == spec).cloned().unwrap_or_else(|| Pool::new(spec, tenant))
        });
        let cost_info = config.document.pointer("/mcp_info/mcp_server_cost_info").map(Json::of);
        let server = Server {
            origin: origin(&config),
            cost_info,
            pinning: Pinning::new(tenant, &config, pins),
            config,
            handle,
            namer,
            pool,
            offers: Mutex::default(),
            sampling: Default::default(),
            tally: previous.map(|previous| previous.tally.clone()).unwrap_or_default(),
        };
        match previous {
            Some(previous) if previous.is_same_as(&server) => previous.clone(),
            _ => Arc::new(server),
        }
    }

    fn is_same_as(&self, other: &Server) -> bool {
        self.config == other.config
            && self.namer == other.namer
            && self.pinning.is_same_as(&other.pinning)
            && ((self.pool.is_err() && other.pool.is_err()) || self.shares_pool_with(other))
    }
}

fn origin(config: &toolyard_config::Server) -> Option<String> {
    let Transport::Http(http) = &config.connection.as_ref().ok()?.transport else { return None };
    Some(url::Url::parse(http.url.expose()).ok()?.origin().ascii_serialization())
}

fn pool_spec(
    tenant: &Tenant,
    config: &toolyard_config::Server,
    name: &Arc<str>,
) -> Result<PoolSpec, Trouble> {
    if !config.enabled {
        return Err(Trouble::Disabled);
    }
    let registered = config.connection.clone().map_err(Trouble::Misconfigured)?;
    let nobody = CallerInput {
        headers: &HeaderMap::new(),
        sole_server: false,
        tenant: tenant.id(),
        user: None,
        neighbours: None,
    };
    let mut withheld = Capabilities::NONE;
    if !config.sampling {
        withheld =
            Capabilities::SAMPLING.with(Capabilities::SAMPLING_TOOLS).with(Capabilities::SAMPLING_CONTEXT);
    }
    if !config.elicitation {
        withheld = withheld.with(Capabilities::ELICITATION_FORM).with(Capabilities::ELICITATION_URL);
    }
    let base = config.connection_with(&nobody, tenant.minted(config, None)).ok();
    let shareable = may_be_shared(tenant, config);
    Ok(PoolSpec { name: name.clone(), registered, base, isolation: config.isolation, withheld, shareable })
}

/// A process can be another tenant's too only if neither has it walled in, and a token by OAuth never is.
fn may_be_shared(tenant: &Tenant, config: &toolyard_config::Server) -> bool {
    let unwalled = config.transport != "stdio" || matches!(config.sandbox, SandboxSetting::Off);
    tenant.common.settings().share_connections && unwalled && config.oauth().is_none()
}

/// Outside the default tenant a process is walled in unless the operator says otherwise.
pub(super) fn raise_wall(tenant: &Tenant, config: &mut toolyard_config::Server) {
    let mut wall = match &config.sandbox {
        SandboxSetting::On(wall) => wall.clone(),
        SandboxSetting::Unset if !tenant.id().is_default() => Sandbox::default(),
        _ => return,
    };
    let Ok(connection) = &mut config.connection else { return };
    if config.transport != "stdio" {
        return;
    }
    wall.home = tenant.folder.as_ref().map(|folder| folder.join("home"));
    if let Transport::Stdio(stdio) = &mut Arc::make_mut(connection).transport {
        stdio.sandbox = Some(wall);
    }
}
