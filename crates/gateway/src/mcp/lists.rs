//! The four list methods, a page at a time.

use std::borrow::Cow;
use std::sync::Arc;
use std::time::Duration;

use toolyard_policy::{Denial, Scope};
use toolyard_upstream::ListKind;
use toolyard_wire::{Era, Json, Object, RpcError, meta};

use super::exchange::Outcome;
use super::{code, complete, connect, no_longer_valid, with_cache_hints};
use crate::call::note_listing;
use crate::catalog::{self, reachable};
use crate::{Access, Listed, View, search_tools};

pub(super) async fn list(access: Arc<Access>, kind: ListKind, params: Object) -> Outcome {
    let skipped = match params.present("cursor").filter(|cursor| cursor.text() != "\"\"") {
        Some(cursor) => read_cursor(&access, kind, cursor)?,
        None => 0,
    };
    if access.caller.scope != Scope::All && reachable(&access).map_err(no_longer_valid)?.is_empty() {
        return Err(RpcError::invalid_request(format!(
            "{}. {}",
            Denial::OutOfScope,
            Denial::OutOfScope.remedy()
        )));
    }
    let started = jiff::Timestamp::now();
    if kind == ListKind::Tools
        && let Some(tools) = search_tools(&access)
    {
        note_seen(&access, kind);
        note_listing(&access, started);
        return Ok(finish(
            &access,
            Object::new().with(kind.member(), Json::array_of(&tools)),
            Duration::ZERO,
        ));
    }
    let listed = catalog::list(&access, kind).await.map_err(no_longer_valid)?;
    note_seen(&access, kind);
    let connectors = if kind == ListKind::Tools { connect::tools(&access, &listed) } else { Vec::new() };
    // Whoever takes the gateway for the server itself must learn that it is down, and not take it for empty.
    if let Some((server, Err(trouble))) =
        listed.outcomes().next().filter(|_| access.view == View::Itself && connectors.is_empty())
    {
        return Err(RpcError::new(code::UNAVAILABLE, format!("Server `{}`: {trouble}", server.handle())));
    }

    let (era, page_size) = (access.client.era(), access.tenant.common.settings().limits.page_size.max(1));
    let wanted = skipped..skipped.saturating_add(page_size);
    let is_last = wanted.end >= listed.len();
    let mut page = Vec::with_capacity(listed.len().min(page_size));
    let entries = listed.entries().enumerate().filter(|(at, _)| wanted.contains(at));
    entries.for_each(|(_, entry)| page.push(entry.json(era)));
    if is_last {
        page.extend(connectors.into_iter().map(Cow::Owned));
    }
    let mut result = Object::new().with(kind.member(), access.tenant.pages.array_of(&page));
    if !is_last {
        let next = (skipped + page.len()) as u64;
        result.set("nextCursor", access.seal(kind.method().as_bytes(), &next.to_le_bytes()));
    }
    if kind == ListKind::Tools && skipped == 0 {
        note_listing(&access, started);
        if access.view != View::Itself {
            meta::edit(&mut result, |meta| meta.set(Listed::OUTCOMES_KEY, listed.outcomes_json()));
        }
    }
    Ok(finish(&access, result, listed.lifetime()))
}

fn note_seen(access: &Arc<Access>, kind: ListKind) {
    if let Some(session) = access.client.session().filter(|_| access.client.era() == Era::Legacy) {
        session.watcher().note_seen(access, ListKind::ALL.map(|other| other == kind));
    }
}

fn finish(access: &Access, result: Object, lifetime: Duration) -> Object {
    let is_modern = access.client.era() == Era::Modern;
    complete(access, if is_modern { with_cache_hints(result, lifetime) } else { result })
}

fn read_cursor(access: &Access, kind: ListKind, cursor: &Json) -> Result<usize, RpcError> {
    let opened = cursor.as_str().and_then(|cursor| access.unseal(kind.method().as_bytes(), &cursor));
    let position = opened.and_then(|bytes| usize::try_from(u64::from_le_bytes(bytes.try_into().ok()?)).ok());
    position.ok_or_else(|| RpcError::invalid_params("Invalid cursor: list again from the start, without one"))
}
