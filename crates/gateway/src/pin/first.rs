//! How a server's first listing gets to whoever stores pins.

use std::sync::Arc;

use parking_lot::Mutex;
use tokio::sync::{mpsc, oneshot};
use toolyard_policy::{ServerId, Subject, TenantId};
use toolyard_upstream::Listing;

use super::{Definition, Pins};
use crate::{Access, Door, Gateway, Server, Tenant, Trouble};

const MOST_WAITING: usize = 64;

/// The queue of all tenants' requests.
pub(crate) struct FirstPins {
    sender: mpsc::Sender<PinRequest>,
    receiver: Mutex<Option<mpsc::Receiver<PinRequest>>>,
}

/// One server's way into the queue.
pub(crate) struct FirstPin {
    tenant: TenantId,
    server: ServerId,
    requests: mpsc::Sender<PinRequest>,
    /// Whether the pins are stored. Callers take turns on it, so that they make one request between them.
    stored: tokio::sync::Mutex<bool>,
    failure: Mutex<Option<String>>,
}

/// Asks for a listing to be stored as a server's first pins.
pub struct PinRequest {
    tenant: TenantId,
    server: ServerId,
    listing: Arc<Listing>,
    outcome: oneshot::Sender<Result<(), String>>,
}

impl FirstPins {
    pub(crate) fn new() -> FirstPins {
        let (sender, receiver) = mpsc::channel(MOST_WAITING);
        FirstPins { sender, receiver: Mutex::new(Some(receiver)) }
    }
}

impl Gateway {
    /// Only the first caller gets them. A pinned server offers no tool until its request is answered.
    pub fn pin_requests(&self) -> Option<mpsc::Receiver<PinRequest>> {
        self.common.first_pins.receiver.lock().take()
    }
}

impl FirstPin {
    pub(super) fn new(tenant: &Tenant, server: &toolyard_config::Server) -> FirstPin {
        FirstPin {
            tenant: tenant.id().clone(),
            server: server.rules.id.clone(),
            requests: tenant.common.first_pins.sender.clone(),
            stored: Default::default(),
            failure: Mutex::default(),
        }
    }

    /// On return the tenant's state has the server with pins: these, or those that another process stored first.
    pub(crate) async fn store(&self, listing: Arc<Listing>) -> Result<(), Trouble> {
        let mut stored = self.stored.lock().await;
        if *stored {
            return Ok(());
        }
        let (outcome, answer) = oneshot::channel();
        let request =
            PinRequest { tenant: self.tenant.clone(), server: self.server.clone(), listing, outcome };
        let _ = self.requests.send(request).await;
        let outcome = answer.await.unwrap_or_else(|_| Err("the gateway is stopping".to_owned()));
        *stored = outcome.is_ok();
        *self.failure.lock() = outcome.clone().err();
        outcome.map_err(Trouble::Unpinned)
    }

    /// Why the last try failed.
    pub(crate) fn trouble(&self) -> Option<Trouble> {
        self.failure.lock().clone().map(Trouble::Unpinned)
    }
}

impl PinRequest {
    /// The operator's, whose settings asked for the pins. `None` if the tenant is gone.
    pub fn access(&self, gateway: &Gateway) -> Option<Access> {
        Some(Access::new(gateway.tenant(&self.tenant)?, Subject::Master, Door::Rest))
    }

    pub fn server(&self) -> &ServerId {
        &self.server
    }

    /// What to store for the server as it is now, if it still needs anything.
    pub fn pins_for(&self, server: &Server) -> Option<Pins> {
        server.pinning.awaited()?;
        let listed = self.listing.items.iter().filter_map(Definition::of);
        let taken =
            listed.filter(|tool| server.pinning.admits(server.config(), &tool.name, &tool.json).is_ok());
        let mut pins = Pins::empty(server.config());
        taken.for_each(|tool| pins.accept(tool, |_| false));
        Some(pins)
    }

    pub fn answer(self, outcome: Result<(), String>) {
        let _ = self.outcome.send(outcome);
    }
}
