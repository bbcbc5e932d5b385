//! The searches themselves. Each gives a tool result whose one text is JSON.

use std::sync::Arc;

use toolyard_config::Agent;
use toolyard_upstream::ListKind;
use toolyard_wire::{Json, Object, adapt};

use super::rank::{Basis, Hit, Index, Shelf, Text, rank};
use crate::call::Failure;
use crate::catalog::{Entry, Listed, Target, list, tool_id};
use crate::{Access, View};

pub(super) async fn tools(access: &Arc<Access>, query: &str, most: usize) -> Result<Object, Failure> {
    let listed = list(access, ListKind::Tools).await.map_err(Failure::Caller)?;
    let state = access.tenant.full_state();
    let core = &state.search().core_tools;
    let is_ranked = |entry: &Entry<'_>| !entry.offer.app_only && core.iter().all(|name| name != entry.name());
    let candidates = Candidates::of(&listed, is_ranked);
    let (ranked, basis) = candidates.best(access, query, most).await;
    let named = |name| listed.entries().find(|entry| entry.name() == name && !entry.offer.app_only);
    let first = core.iter().enumerate().filter(|(at, name)| !core[..*at].contains(name));
    let first = first.filter_map(|(_, name)| named(name.as_str()));
    let found = first.map(|entry| (entry, None)).chain(ranked).map(|(entry, score)| {
        let tool = entry.own_json(access.client.era());
        let described = if access.view == View::Proxy {
            summary(
                Object::new().with("tool_id", tool_id(entry.server(), entry.offer)),
                entry.name(),
                tool,
                &[],
            )
        } else {
            summary(Object::new(), entry.name(), tool, &["inputSchema"])
        };
        scored(described, score)
    });
    Ok(result(&found.collect::<Vec<_>>(), Some(&listed), basis))
}

pub(super) fn schema(target: &Target, access: &Access) -> Object {
    let described = target.offer().map(|tool| {
        let id = Object::new().with("tool_id", tool_id(&target.server, tool));
        summary(id, &tool.name, tool.own(access.client.era()), &["inputSchema", "outputSchema"])
    });
    adapt::text_result(described.unwrap_or(Json::NULL).text())
}

pub(super) async fn prompts(access: &Arc<Access>, query: &str, most: usize) -> Result<Object, Failure> {
    let listed = list(access, ListKind::Prompts).await.map_err(Failure::Caller)?;
    let (found, basis) = Candidates::of(&listed, |_| true).best(access, query, most).await;
    let found = found.into_iter().map(|(entry, score)| {
        scored(
            summary(Object::new(), entry.name(), entry.own_json(access.client.era()), &["arguments"]),
            score,
        )
    });
    Ok(result(&found.collect::<Vec<_>>(), Some(&listed), basis))
}

pub(super) async fn agents(access: &Access, query: &str, most: usize) -> Object {
    fn text(Agent { name, description, instructions, model, .. }: &Agent) -> Text<'_> {
        let about: Vec<_> =
            [description, model, instructions].into_iter().flatten().map(String::as_str).collect();
        Text { owner: "", name, about: about.join(" ") }
    }
    let state = access.tenant.full_state();
    let agents = state.agents();
    let index = Index::new(agents.iter().map(text));
    let shelves = [Shelf { index: &index, open: vec![true; agents.len()] }];
    let (hits, basis) = rank(&access.tenant, query, &shelves, most).await;
    let found = hits.iter().map(|hit| scored(Json::of(&agents[hit.at]), shown_score(hit, basis)));
    result(&found.collect::<Vec<_>>(), None, basis)
}

/// The part of a listing that is ranked, by server.
struct Candidates<'a> {
    shelves: Vec<Shelf<'a>>,
    entries: Vec<Vec<Option<Entry<'a>>>>,
}

impl<'a> Candidates<'a> {
    fn of(listed: &'a Listed, is_ranked: impl Fn(&Entry<'_>) -> bool) -> Candidates<'a> {
        let (mut shelves, mut entries) = (Vec::new(), Vec::new());
        for (server, offers, shown) in listed.by_server() {
            let mut ranked = vec![None; offers.iter().len()];
            shown.filter(|(_, entry)| is_ranked(entry)).for_each(|(at, entry)| ranked[at] = Some(entry));
            shelves.push(Shelf {
                index: offers.index(server),
                open: ranked.iter().map(Option::is_some).collect(),
            });
            entries.push(ranked);
        }
        Candidates { shelves, entries }
    }

    async fn best(self, access: &Access, query: &str, most: usize) -> (Vec<(Entry<'a>, Option<f64>)>, Basis) {
        let (hits, basis) = rank(&access.tenant, query, &self.shelves, most).await;
        let found =
            hits.iter().filter_map(|hit| Some((self.entries[hit.shelf][hit.at]?, shown_score(hit, basis))));
        (found.collect(), basis)
    }
}

/// A score by words has no scale that would mean anything to a caller.
fn shown_score(hit: &Hit, basis: Basis) -> Option<f64> {
    (basis == Basis::Blend).then(|| (f64::from(hit.score) * 1000.0).round() / 1000.0)
}

fn scored(summary: Json, score: Option<f64>) -> Json {
    let Some(score) = score else { return summary };
    summary.as_object().unwrap_or_default().with("score", Json::of(&score)).into()
}

fn summary(start: Object, name: &str, definition: &Json, also: &[&'static str]) -> Json {
    let definition = definition.as_object().unwrap_or_default();
    let description = definition.get("description").cloned().unwrap_or_else(|| "".into());
    let mut summary = start.with("name", name).with("description", description);
    for member in also {
        definition.get(member).into_iter().for_each(|value| summary.set(member, value.clone()));
    }
    summary.into()
}

/// A search that missed a server says so, as a listing does. So does one that had to do without embeddings.
fn result(found: &[Json], listed: Option<&Listed>, basis: Basis) -> Object {
    let mut meta = Object::new();
    if let Some(listed) = listed.filter(|listed| listed.outcomes().any(|(_, outcome)| outcome.is_err())) {
        meta.set(Listed::OUTCOMES_KEY, listed.outcomes_json());
    }
    if basis == Basis::Fallback {
        meta.set("dev.toolyard/ranking", "words");
    }
    let result = adapt::text_result(Json::array_of(found).text());
    if meta.is_empty() { result } else { result.with("_meta", meta) }
}
