//! The searches themselves. Each gives a tool result whose one text is JSON.

use std::sync::Arc;

use toolyard_config::Agent;
use toolyard_upstream::ListKind;
use toolyard_wire::{Json, Object, adapt};

use super::words::{Index, Shelf, rank};
use crate::call::Failure;
use crate::catalog::{Entry, Listed, Target, list, tool_id};
use crate::{Access, View};

pub(super) async fn tools(access: &Arc<Access>, query: &str, most: usize) -> Result<Object, Failure> {
    let listed = list(access, ListKind::Tools).await.map_err(Failure::Caller)?;
    let state = access.tenant.state();
    let core = &state.search().core_tools;
    let named = |name| listed.entries().find(|entry| entry.name() == name && !entry.offer.app_only);
    let first = core.iter().enumerate().filter(|(at, name)| !core[..*at].contains(name));
    let first = first.filter_map(|(_, name)| named(name.as_str()));
    let is_ranked = |entry: &Entry<'_>| !entry.offer.app_only && core.iter().all(|name| name != entry.name());
    let found = first.chain(best(&listed, query, most, is_ranked)).map(|entry| {
        let tool = entry.own_json(access.client.era());
        if access.view == View::Proxy {
            summary(
                Object::new().with("tool_id", tool_id(entry.server(), entry.offer)),
                entry.name(),
                tool,
                &[],
            )
        } else {
            summary(Object::new(), entry.name(), tool, &["inputSchema"])
        }
    });
    Ok(with_outcomes(&found.collect::<Vec<_>>(), &listed))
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
    let found = best(&listed, query, most, |_| true).into_iter().map(|entry| {
        summary(Object::new(), entry.name(), entry.own_json(access.client.era()), &["arguments"])
    });
    Ok(with_outcomes(&found.collect::<Vec<_>>(), &listed))
}

pub(super) fn agents(access: &Access, query: &str, most: usize) -> Object {
    let state = access.tenant.state();
    let agents = state.agents();
    let text = |Agent { name, description, instructions, model, .. }: &Agent| {
        let others = [description, model, instructions].into_iter().flatten();
        others.fold(name.clone(), |text, more| text + " " + more)
    };
    let shelf = Shelf { index: &Index::new(agents.iter().map(text)), open: vec![true; agents.len()] };
    let found: Vec<_> = rank(query, &[shelf], most).into_iter().map(|(_, at)| &agents[at]).collect();
    adapt::text_result(Json::of(&found).text())
}

fn best<'a>(
    listed: &'a Listed,
    query: &str,
    most: usize,
    is_ranked: impl Fn(&Entry<'_>) -> bool,
) -> Vec<Entry<'a>> {
    let (mut shelves, mut entries) = (Vec::new(), Vec::new());
    for (server, offers, shown) in listed.by_server() {
        let mut ranked = vec![None; offers.iter().len()];
        shown.filter(|(_, entry)| is_ranked(entry)).for_each(|(at, entry)| ranked[at] = Some(entry));
        shelves
            .push(Shelf { index: offers.index(server), open: ranked.iter().map(Option::is_some).collect() });
        entries.push(ranked);
    }
    rank(query, &shelves, most).into_iter().filter_map(|(shelf, at)| entries[shelf][at]).collect()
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

/// A search that missed a server says so, as a listing does.
fn with_outcomes(found: &[Json], listed: &Listed) -> Object {
    let result = adapt::text_result(Json::array_of(found).text());
    if listed.outcomes().all(|(_, outcome)| outcome.is_ok()) {
        return result;
    }
    result.with("_meta", Object::new().with(Listed::OUTCOMES_KEY, listed.outcomes_json()))
}
