//! The management operations, and who may do each. Every front door calls the same ones.

// Proving that a gateway is `Send` goes through its persistent maps, which nest deeply.
#![recursion_limit = "256"]

mod error;
mod reload;
mod status;

use std::sync::Arc;

use toolyard_config::Config;
use toolyard_gateway::Gateway;

pub use error::{Error, ErrorKind};
pub use reload::{Reloaded, Sources};
pub use status::Status;

pub struct Admin {
    gateway: Arc<Gateway>,
    sources: Sources,
    /// One reload at a time, so that an older reading of the files never replaces a newer one.
    reloading: tokio::sync::Mutex<()>,
}

impl Admin {
    /// Fills the gateway from `config`, which `sources` gave, and starts its servers.
    pub async fn start(gateway: Arc<Gateway>, sources: Sources, config: Config) -> Result<Arc<Admin>, Error> {
        gateway.apply(config, None, false);
        Ok(Arc::new(Admin { gateway, sources, reloading: Default::default() }))
    }

    pub fn gateway(&self) -> &Arc<Gateway> {
        &self.gateway
    }
}
