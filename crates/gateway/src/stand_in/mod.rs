//! Answers a server's question where the caller's client cannot: sampling with the tenant's model, and in a run,
//! elicitation by asking the run's owner.

mod messages;
mod sampling;

use std::sync::Arc;

use toolyard_wire::{ClientCapabilities as Capabilities, Object, RpcError};

pub(crate) use sampling::SamplingMeter;

use crate::{Access, Run, Server};

const SAMPLING: Capabilities = Capabilities::SAMPLING.with(Capabilities::SAMPLING_TOOLS);

#[derive(Clone)]
pub(crate) struct StandIn {
    access: Arc<Access>,
    server: Arc<Server>,
    pub(crate) capabilities: Capabilities,
}

impl StandIn {
    /// What is answered for this caller. Outside runs and `sampling` blocks, finding that out costs nothing.
    pub(crate) fn covers(access: &Access, server: &Server) -> Capabilities {
        let (config, in_run) = (server.config(), access.run.is_some());
        let mut covered = Capabilities::NONE;
        if config.sampling
            && (in_run || config.own_sampling.is_some())
            && access.tenant.state().models().has_default()
        {
            covered = SAMPLING;
        }
        if config.elicitation && in_run {
            covered = covered.with(Capabilities::ELICITATION_FORM);
        }
        covered
    }

    pub(crate) fn of(access: &Arc<Access>, server: &Arc<Server>) -> Option<StandIn> {
        let capabilities = StandIn::covers(access, server);
        (capabilities != Capabilities::NONE).then(|| StandIn {
            access: access.clone(),
            server: server.clone(),
            capabilities,
        })
    }

    /// Whether this question is its to answer, and not the client's.
    pub(crate) fn takes(&self, method: &str, params: &Object) -> bool {
        let Some(needed) = Capabilities::needed_for(method, params) else { return false };
        let is_link = needed == Capabilities::ELICITATION_URL;
        !self.access.client.capabilities.contains(needed)
            && self.capabilities.contains(if is_link { Capabilities::ELICITATION_FORM } else { needed })
    }

    pub(crate) async fn answer(self, method: String, mut params: Object) -> Result<Object, RpcError> {
        if let Some(run) = &self.access.run {
            // A form's message is stored with the events. All else must keep its meaning.
            params.edit_values(
                |key, value| if key == "message" { run.scrub(value) } else { run.conceal(value) },
            );
        }
        match &self.access.run {
            Some(run) if method == "elicitation/create" => Ok(self.elicit(run, params).await),
            _ => sampling::answer(&self.access, &self.server, &params).await,
        }
    }

    async fn elicit(&self, run: &Run, params: Object) -> Object {
        // A link carries a token that is meant for the user's browser, and events are stored.
        if params.str("mode").as_deref() == Some("url") {
            return Object::new().with("action", "decline");
        }
        let usual = self.access.tenant.common.settings().limits.question_timeout;
        let limit = self.server.config().elicitation_timeout.unwrap_or(usual);
        let limit = limit.min(self.access.tenant.state().approvals().timeout);
        let asking = run.overseer().clone().elicit(self.server.handle(), params);
        tokio::time::timeout(limit, asking).await.unwrap_or_else(|_| Object::new().with("action", "cancel"))
    }
}
