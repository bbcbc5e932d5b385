//! The tools that the visitor is offered, as pages show them.

use std::sync::Arc;
use std::time::Duration;

use toolyard_gateway::{Entry, list};
use toolyard_policy::{Scope, ServerId};
use toolyard_upstream::ListKind;
use toolyard_wire::{Era, Json, Object};

use crate::reply::Problem;
use crate::show::{Prose, link};
use crate::visit::Visit;

const QUICK: Duration = Duration::from_secs(2);
const LONGEST_SUMMARY: usize = 240;

pub(super) struct Catalogue {
    pub(super) tools: Vec<Tool>,
    /// The servers that could not say what they offer.
    pub(super) missing: Vec<Missing>,
}

pub(super) struct Missing {
    pub(super) name: String,
    pub(super) link: String,
    pub(super) why: Prose,
}

pub(super) struct Tool {
    pub(super) server_id: ServerId,
    pub(super) server: String,
    /// What grants and records call it.
    pub(super) own_name: String,
    /// What clients call it.
    pub(super) name: String,
    pub(super) description: String,
    pub(super) definition: Object,
    /// Each with its tone.
    pub(super) tags: Vec<(&'static str, &'static str)>,
}

impl Catalogue {
    /// One server's tools, or none if it takes long: a page is most needed when its server hangs.
    pub(super) async fn if_quick(visit: &Visit, server: &ServerId) -> Vec<Tool> {
        let listed = tokio::time::timeout(QUICK, Catalogue::of(visit, Some(server))).await;
        listed.ok().and_then(Result::ok).map(|catalogue| catalogue.tools).unwrap_or_default()
    }

    pub(super) async fn of(visit: &Visit, only: Option<&ServerId>) -> Result<Catalogue, Problem> {
        let mut access = visit.access.clone();
        if let Some(server) = only {
            access.narrow(Scope::Server(server.clone()));
        }
        let listed = list(&Arc::new(access), ListKind::Tools).await?;
        let missing = listed.outcomes().filter_map(|(server, outcome)| {
            let (name, link) = (server.name().to_owned(), link("server", &[("id", server.id().as_str())]));
            Some(Missing { name, link, why: Prose::of(outcome.err()?) })
        });
        Ok(Catalogue { missing: missing.collect(), tools: listed.entries().map(Tool::of).collect() })
    }
}

impl Tool {
    fn of(entry: Entry<'_>) -> Tool {
        let (server, definition) = (entry.server(), entry.json(Era::Legacy).as_object().unwrap_or_default());
        let own_name = entry.own_name().to_owned();
        let hints = definition.object("annotations").unwrap_or_default();
        let hint = |name| hints.get(name).and_then(Json::as_bool) == Some(true);
        let config = server.config();
        let needs_approval =
            config.rules.requires_approval(&own_name) || (config.untrusted && !hint("readOnlyHint"));
        let tags = [
            (hint("readOnlyHint"), ("read-only", "quiet")),
            (hint("destructiveHint") && !hint("readOnlyHint"), ("destructive", "bad")),
            (needs_approval, ("needs approval", "warn")),
        ];
        Tool {
            server_id: server.id().clone(),
            server: server.name().to_owned(),
            own_name,
            name: entry.name().to_owned(),
            description: definition.str("description").unwrap_or_default().into_owned(),
            tags: tags.into_iter().filter_map(|(applies, tag)| applies.then_some(tag)).collect(),
            definition,
        }
    }

    pub(super) fn link(&self) -> String {
        link("tool", &[("server", self.server_id.as_str()), ("name", &self.own_name)])
    }

    /// More of its description than fits on a line.
    pub(super) fn summary(&self) -> &str {
        &self.description[..self.description.floor_char_boundary(LONGEST_SUMMARY)]
    }
}
