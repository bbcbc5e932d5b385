//! A server's tools beside their pins. A form carries the digests of what it shows, and accepts nothing else.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::{Duration, Instant};

use askama::Template;
use similar::{Algorithm, DiffTag, capture_diff_slices_deadline};
use toolyard_gateway::{ToolReview, ToolState, readable};
use toolyard_wire::Json;

use crate::reply::{Outcome, Problem};
use crate::routes::Routes;
use crate::show::{Badge, Prose, counted, link};
use crate::visit::Visit;

/// Of withheld tools. Others take their places as they are accepted.
const MOST_SHOWN: usize = 100;
/// For the whole page. Past it, differences are shown more coarsely.
const DIFF_TIME: Duration = Duration::from_millis(250);

#[derive(Template)]
#[template(path = "pins.html")]
struct Page<'a> {
    csrf: &'a str,
    is_admin: bool,
    id: String,
    server: String,
    server_link: String,
    is_pinned: bool,
    /// A config file asks for the pins, so they cannot be removed here.
    by_file: bool,
    error: Prose,
    withheld: Vec<Tool>,
    unshown: usize,
    others: Vec<Tool>,
}

struct Tool {
    name: String,
    state: Badge,
    /// Its digest and its name in JSON, which a browser sends back unchanged. Empty if it is not listed.
    choice: String,
    changed: String,
    warning: String,
    /// Pinned and listed, line by line. Only a withheld tool has them.
    rows: Vec<[Cell; 2]>,
    definition: String,
}

#[derive(Default)]
struct Cell {
    tone: &'static str,
    /// Each with whether it differs from the other side.
    pieces: Vec<(bool, String)>,
}

pub(super) fn register(routes: &mut Routes) {
    routes.get("pins", review);
    routes.change("pins-accept", accept);
    routes.change("pins-remove", remove);
}

async fn review(visit: Arc<Visit>) -> Outcome {
    let review = visit.admin().review_pins(&visit.access, visit.query.text("id")).await?;
    let (withheld, others): (Vec<_>, Vec<_>) =
        review.tools.iter().partition(|tool| matches!(tool.state, ToolState::New | ToolState::Changed));
    let server = visit.access.tenant().state().server(&review.server_id).cloned();
    let deadline = Instant::now() + DIFF_TIME;
    let page = Page {
        csrf: &visit.csrf,
        is_admin: visit.is_admin(),
        server_link: link("server", &[("id", &review.server_id)]),
        id: review.server_id.clone(),
        server: review.server.clone(),
        is_pinned: review.pinned,
        by_file: server.is_some_and(|it| it.config().from_file && it.config().pinning.on),
        error: Prose(review.error.clone().unwrap_or_default()),
        unshown: withheld.len().saturating_sub(MOST_SHOWN),
        withheld: withheld.iter().take(MOST_SHOWN).map(|tool| Tool::of(tool, deadline)).collect(),
        others: others.iter().map(|tool| Tool::of(tool, deadline)).collect(),
    };
    visit.page("servers", &format!("Pins of {}", review.server), &page)
}

async fn accept(visit: Arc<Visit>) -> Outcome {
    let read = |choice: &str| {
        let (digest, name) = choice.split_once(' ')?;
        Some((serde_json::from_str::<String>(name).ok()?, digest.to_owned()))
    };
    let chosen: Option<BTreeMap<_, _>> = visit.form.all("tool").map(read).collect();
    let chosen = chosen.ok_or_else(|| Problem::invalid("The form is damaged; load the page again"))?;
    let server = visit.admin().pin(&visit.access, visit.form.text("id"), Some(&chosen)).await?;
    let note = format!("Pinned {}.", counted(chosen.len(), "tool"));
    Ok(visit.done(&link("pins", &[("id", server.id().as_str())]), &note))
}

async fn remove(visit: Arc<Visit>) -> Outcome {
    let id = visit.admin().unpin(&visit.access, visit.form.text("id")).await?;
    Ok(visit.done(&link("pins", &[("id", id.as_str())]), "The server now offers whatever it lists."))
}

impl Tool {
    /// Nothing is cut short, since an admin accepts all of it.
    fn of(tool: &ToolReview, deadline: Instant) -> Tool {
        let (tone, word) = match tool.state {
            ToolState::Pinned => ("ok", "pinned"),
            ToolState::New => ("warn", "new"),
            ToolState::Changed => ("warn", "changed"),
            ToolState::Missing => ("quiet", "no longer listed"),
            ToolState::Unpinned => ("quiet", "not pinned"),
        };
        let [pinned, current] =
            [&tool.pinned, &tool.current].map(|it| it.as_ref().map(readable).unwrap_or_default());
        let is_withheld = matches!(tool.state, ToolState::New | ToolState::Changed);
        let name = Json::of(&tool.name);
        Tool {
            name: readable(&name).trim().trim_matches('"').to_owned(),
            state: Badge { tone, word: word.to_owned() },
            choice: tool.digest.as_ref().map(|digest| format!("{digest} {name}")).unwrap_or_default(),
            changed: tool.changed.join(", "),
            warning: tool.warning.clone().unwrap_or_default(),
            rows: if is_withheld { side_by_side(&pinned, &current, deadline) } else { Vec::new() },
            definition: if current.is_empty() { pinned } else { current },
        }
    }
}

fn side_by_side(before: &str, after: &str, deadline: Instant) -> Vec<[Cell; 2]> {
    let [old, new] = [before, after].map(|text| text.lines().collect::<Vec<_>>());
    let mut rows = Vec::new();
    for step in capture_diff_slices_deadline(Algorithm::Myers, &old, &new, Some(deadline)) {
        let (tag, gone, come) = step.as_tag_tuple();
        let (gone, come) = (&old[gone], &new[come]);
        let whole = |tone, line: Option<&&str>| {
            line.map(|line| Cell { tone, pieces: vec![(false, line.to_string())] }).unwrap_or_default()
        };
        rows.extend((0..gone.len().max(come.len())).map(|at| match (gone.get(at), come.get(at)) {
            (left, right) if tag == DiffTag::Equal => [whole("same", left), whole("same", right)],
            (Some(left), Some(right)) => word_by_word(left, right, deadline),
            (left, right) => [whole("was", left), whole("now", right)],
        }));
    }
    rows
}

fn word_by_word(before: &str, after: &str, deadline: Instant) -> [Cell; 2] {
    let [old, new] = [before, after].map(|line| line.split_inclusive(' ').collect::<Vec<_>>());
    let mut cells = ["was", "now"].map(|tone| Cell { tone, pieces: Vec::new() });
    for step in capture_diff_slices_deadline(Algorithm::Myers, &old, &new, Some(deadline)) {
        let (tag, gone, come) = step.as_tag_tuple();
        for (cell, words) in cells.iter_mut().zip([&old[gone], &new[come]]) {
            cell.pieces.extend((!words.is_empty()).then(|| (tag != DiffTag::Equal, words.concat())));
        }
    }
    cells
}
