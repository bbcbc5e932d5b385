//! The order of a search's results: by words, blended with meaning where the tenant has an embedding model.

use std::sync::Arc;

use super::meaning::{self, Nearness, passage};
use super::words::{self, Words};
use crate::Tenant;

/// The rest of a blended score is for meaning. Each is first scaled to 0..1 among the caller's own texts.
const SHARE_OF_WORDS: f32 = 0.3;

/// What can be searched of a list of things.
pub(crate) struct Index {
    words: Words,
    /// What is embedded of each.
    passages: Vec<Arc<str>>,
}

pub(crate) struct Text<'a> {
    /// Its server.
    pub(crate) owner: &'a str,
    pub(crate) name: &'a str,
    pub(crate) about: String,
}

/// An index, and which of its things the caller may find. The others count for nothing, so the order tells
/// nothing about them.
pub(super) struct Shelf<'a> {
    pub(super) index: &'a Index,
    pub(super) open: Vec<bool>,
}

pub(super) struct Hit {
    pub(super) shelf: usize,
    pub(super) at: usize,
    pub(super) score: f32,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Basis {
    Words,
    Blend,
    /// There is an embedding model, but it did not serve.
    Fallback,
}

impl Index {
    pub(crate) fn new<'a>(texts: impl Iterator<Item = Text<'a>>) -> Index {
        let mut index = Index { words: Words::default(), passages: Vec::new() };
        for Text { owner, name, about } in texts {
            // A name says more than a sentence about it does, so it counts twice.
            index.words.add(&[owner, name, name, &about].join(" "));
            let heading = words::spaced(&[owner, name].join(" "));
            index.passages.push(passage(&format!("{heading}: {}", passage(&about))).into());
        }
        index
    }
}

/// The `most` best, in order.
pub(super) async fn rank(
    tenant: &Arc<Tenant>,
    query: &str,
    shelves: &[Shelf<'_>],
    most: usize,
) -> (Vec<Hit>, Basis) {
    let state = tenant.full_state();
    let settings = state.search();
    let by_words = |mut hits: Vec<Hit>| {
        hits.retain(|hit| hit.score > 0.0);
        best(hits, most)
    };
    let mut hits = scored(query, shelves);
    let is_worth_asking = most > 0 && !hits.is_empty() && !passage(query).is_empty();
    let Some(model) = settings.embedding.as_ref().filter(|_| is_worth_asking) else {
        return (by_words(hits), Basis::Words);
    };
    let passages: Vec<_> = hits.iter().map(|hit| shelves[hit.shelf].index.passages[hit.at].clone()).collect();
    let Some(nearness) = meaning::nearness(tenant, model, settings.embedding_wait, query, &passages).await
    else {
        return (by_words(hits), Basis::Fallback);
    };
    blend(&mut hits, &nearness);
    let least = settings.similarity_threshold.unwrap_or(f64::NEG_INFINITY);
    let near = hits.into_iter().zip(nearness).filter(|(_, near)| f64::from(near.cosine) >= least);
    (best(near.map(|(hit, _)| hit).collect(), most), Basis::Blend)
}

/// Everything that is open, with its score by words.
fn scored(query: &str, shelves: &[Shelf<'_>]) -> Vec<Hit> {
    let open: Vec<_> = shelves.iter().map(|shelf| (&shelf.index.words, &shelf.open[..])).collect();
    let mut hits = Vec::with_capacity(shelves.iter().map(|shelf| shelf.open.len()).sum());
    for (shelf, scores) in words::scores(query, &open).into_iter().enumerate() {
        let all = scores.into_iter().enumerate().map(|(at, score)| Hit { shelf, at, score });
        hits.extend(all.filter(|hit| shelves[shelf].open[hit.at]));
    }
    hits
}

fn blend(hits: &mut [Hit], nearness: &[Nearness]) {
    let best_words = hits.iter().map(|hit| hit.score).fold(f32::MIN_POSITIVE, f32::max);
    let (low, high) = nearness
        .iter()
        .fold((f32::MAX, f32::MIN), |(low, high), it| (low.min(it.centred), high.max(it.centred)));
    for (hit, near) in hits.iter_mut().zip(nearness) {
        let meaning = if high > low { (near.centred - low) / (high - low) } else { near.cosine.max(0.0) };
        hit.score = SHARE_OF_WORDS * hit.score / best_words + (1.0 - SHARE_OF_WORDS) * meaning;
    }
}

fn best(mut hits: Vec<Hit>, most: usize) -> Vec<Hit> {
    let best_first =
        |a: &Hit, b: &Hit| b.score.total_cmp(&a.score).then((a.shelf, a.at).cmp(&(b.shelf, b.at)));
    if hits.len() > most {
        hits.select_nth_unstable_by(most, best_first);
        hits.truncate(most);
    }
    hits.sort_unstable_by(best_first);
    hits
}

#[test]
fn a_rare_word_counts_most_and_closed_texts_count_for_nothing() {
    let texts = ["read file", "write file", "read mail", "mail", "mail", "mail", "clock"];
    let index = Index::new(texts.into_iter().map(|about| Text { owner: "", name: "", about: about.into() }));
    let ranked = |open: [u8; 7], most| {
        let shelves = [Shelf { index: &index, open: open.map(|open| open == 1).into() }];
        best(scored("mailing files", &shelves), most).into_iter().map(|hit| hit.at).collect::<Vec<_>>()
    };
    assert_eq!(ranked([1; 7], 3), [0, 1, 3]);
    assert_eq!(ranked([1, 1, 1, 0, 0, 0, 1], 3), [2, 0, 1]);
    assert!(ranked([0; 7], 9).is_empty() && ranked([1; 7], 0).is_empty());
}
