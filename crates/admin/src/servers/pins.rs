//! Reviewing, accepting and removing the pins of a server's tools.

use std::collections::BTreeMap;
use std::sync::{Arc, Weak};

use futures_util::stream::{self, StreamExt};
use serde_json::Value;
use tokio::sync::mpsc;
use toolyard_gateway::{Access, PinRequest, Pins, Review, Server};
use toolyard_policy::ServerId;

use super::definition::Definition;
use crate::object::{Address, Object, PINS};
use crate::plan::Plan;
use crate::{Admin, Error, ErrorKind, Result, View};

const FIRST_PINS_AT_ONCE: usize = 8;

impl Admin {
    /// Asks the server for its tools, and holds them against its pins.
    pub async fn review_pins(&self, access: &Access, word: &str) -> Result<Review> {
        let view = self.view(access).await?;
        view.require_reader("review pins")?;
        let sighting = view.any_server(word)?.sight(access).await;
        Ok(self.view(access).await?.any_server(word)?.review(&sighting))
    }

    /// Accepts the definitions in `chosen`, by tool and digest: all of them or none. Without it, accepts whatever
    /// the server lists now. Either turns pinning on.
    pub async fn pin(
        &self,
        access: &Access,
        word: &str,
        chosen: Option<&BTreeMap<String, String>>,
    ) -> Result<Arc<Server>> {
        let view = self.view(access).await?;
        view.require_admin("pin tools")?;
        if chosen.is_some_and(BTreeMap::is_empty) {
            return Err(Error::invalid("No tool is chosen; name each with its digest"));
        }
        let server = view.any_server(word)?;
        let (id, sighting) = (server.id().as_str(), server.sight(access).await);
        let unreached = sighting.trouble().map(|trouble| {
            Error::new(
                ErrorKind::Unavailable,
                format!("Nothing was pinned. Server `{}`: {trouble}", server.handle()),
            )
        });
        if let Some(error) = unreached.clone().filter(|_| chosen.is_none()) {
            return Err(error);
        }
        let accept = |plan: &mut Plan<'_>| {
            plan.view.require_admin("pin tools")?;
            let pins = plan.view.any_server(id)?.accepting(&sighting, chosen).map_err(|tool| {
                let why = format!(
                    "Nothing was pinned: the server lists no `{tool:.128}` with that digest; review it again"
                );
                unreached.clone().unwrap_or(Error::new(ErrorKind::Outdated, why))
            })?;
            plan.put(Object::Pins(pins.into()));
            Ok(())
        };
        self.change(access, "server.pin", accept).await?;
        access.tenant().state().server(id).cloned().ok_or_else(|| Error::not_found("server", word))
    }

    /// Forgets the pins, and takes `pin` and `pinned_tools` out of a stored server.
    pub async fn unpin(&self, access: &Access, word: &str) -> Result<ServerId> {
        let unpin = |plan: &mut Plan<'_>| {
            let view = plan.view;
            view.require_admin("unpin tools")?;
            let server = view.any_server(word)?;
            plan.delete_pins(&Pins::id_for(server.config()));
            if server.config().pinning.on {
                let stored = view.shelf.server(server.id().as_str()).filter(|_| !server.config().from_file);
                let stored =
                    stored.ok_or_else(|| Error::read_only("pinning of the server", server.name()))?;
                let off = Definition(
                    ["pin", "pinned_tools"].map(|name| (name.to_owned(), Value::Null)).into_iter().collect(),
                );
                let mut stamps = stored.stamps();
                plan.stamp.put_on(&mut stamps);
                plan.save_server(view.edited(stored, &off, &stamps)?)?;
            }
            Ok(server.id().clone())
        };
        self.change(access, "server.unpin", unpin).await
    }

    async fn pin_first(&self, request: &PinRequest) -> Result<()> {
        let access = request.access(&self.gateway).ok_or_else(|| Error::invalid("The tenant is gone"))?;
        let pin = |plan: &mut Plan<'_>| {
            let pins =
                plan.view.state.server_by_id(request.server()).and_then(|server| request.pins_for(server));
            pins.into_iter().for_each(|pins| plan.put(Object::Pins(pins.into())));
            Ok(())
        };
        self.change(&access, "server.first_pin", pin).await
    }
}

pub(crate) async fn store_first_pins(admin: Weak<Admin>, requests: Option<mpsc::Receiver<PinRequest>>) {
    let Some(mut requests) = requests else { return };
    let answer = |request: PinRequest| {
        let admin = admin.upgrade();
        async move {
            let Some(admin) = admin else { return };
            let outcome = admin.pin_first(&request).await.map_err(|cause| cause.to_string());
            request.answer(outcome);
        }
    };
    stream::poll_fn(|context| requests.poll_recv(context))
        .for_each_concurrent(FIRST_PINS_AT_ONCE, answer)
        .await;
}

impl Plan<'_> {
    pub(super) fn delete_pins(&mut self, id: &str) {
        let address = Address::new(PINS, id);
        if self.view.shelf.has(&address) {
            self.delete(address);
        }
    }
}

impl View<'_> {
    fn any_server(&self, word: &str) -> Result<Arc<Server>> {
        self.state.server(word).cloned().ok_or_else(|| Error::not_found("server", word))
    }
}
