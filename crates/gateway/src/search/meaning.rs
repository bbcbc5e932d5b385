//! How near in meaning a query is to some texts, by an embedding model. One tenant's vectors are kept here.

use std::collections::{HashMap, HashSet};
use std::sync::Arc;
use std::time::{Duration, Instant};

use parking_lot::Mutex;
use toolyard_config::Model;
use toolyard_model::Client;

use crate::Tenant;

/// About 256 tokens, which is all that small models read.
const LONGEST_PASSAGE: usize = 1024;
/// The most that Hugging Face's server takes by default.
const BATCH: usize = 32;
const MOST_BYTES: usize = 256 << 20;
/// What is left after the least recently used have made room, and so the most that one search may need.
const KEPT_BYTES: usize = MOST_BYTES / 4 * 3;
/// How long an endpoint that failed is left alone.
const REST: Duration = Duration::from_secs(10);
/// The mean of a few vectors says little, so it is taken as if there were this many more, all zero.
const CAUTION: f32 = 10.0;

/// Of length 1, or empty for a text that the endpoint refuses.
type Vector = Arc<[f32]>;

pub(super) struct Nearness {
    pub(super) cosine: f32,
    /// The same, once what all the passages have in common is taken from this one. A text that is vaguely like
    /// everything would otherwise come near every query.
    pub(super) centred: f32,
}

#[derive(Default)]
pub(crate) struct Meanings(Mutex<Option<Arc<Embedder>>>);

/// One model, and the vectors that came from it.
struct Embedder {
    model: Model,
    client: Client,
    cache: Mutex<Cache>,
    /// Held by the one task that fetches vectors, which outlives the search that began it.
    filling: Arc<tokio::sync::Mutex<()>>,
    health: Mutex<Health>,
}

#[derive(Default)]
struct Cache {
    /// By the text itself, so a changed definition gets a new vector. Each with the search that last used it.
    vectors: HashMap<Arc<str>, (Vector, u64)>,
    bytes: usize,
    searches: u64,
    dimensions: usize,
}

#[derive(Default)]
struct Health {
    rests_until: Option<Instant>,
    warned: Option<Instant>,
}

pub(super) fn passage(text: &str) -> &str {
    text[..text.floor_char_boundary(LONGEST_PASSAGE)].trim()
}

/// How near `query` is to each passage, or `None` if that cannot be had within `wait`.
pub(super) async fn nearness(
    tenant: &Arc<Tenant>,
    model: &Model,
    wait: Duration,
    query: &str,
    passages: &[Arc<str>],
) -> Option<Vec<Nearness>> {
    let embedder = tenant.meanings.of(tenant, model)?;
    if embedder.health.lock().rests_until.is_some_and(|until| Instant::now() < until) {
        return None;
    }
    let began = Instant::now();
    let query = match tokio::time::timeout(wait, embedder.client.embed(&[passage(query)])).await {
        Ok(Ok(mut one)) => unit(one.pop()?.inspect_err(|refused| embedder.warn(tenant, refused)).ok()?),
        Ok(Err(error)) => return embedder.fail(tenant, error),
        Err(_) => return embedder.fail(tenant, format!("no answer within the `embedding_wait` of {wait:?}")),
    };
    if !embedder.cache.lock().prepare(query.len(), passages) {
        embedder.warn(tenant, "the vectors of this caller's tools would not fit in the cache");
        return None;
    }
    let left = wait.saturating_sub(began.elapsed());
    let vectors = tokio::time::timeout(left, embedder.vectors(tenant, passages)).await.ok()??;
    Some(compare(&query, &vectors))
}

fn compare(query: &[f32], vectors: &[Vector]) -> Vec<Nearness> {
    let (mut mean, share) = (vec![0.0; query.len()], 1.0 / (vectors.len() as f32 + CAUTION));
    for vector in vectors {
        mean.iter_mut().zip(vector.iter()).for_each(|(mean, part)| *mean += share * part);
    }
    let (query_mean, mean_mean) = (dot(query, &mean), dot(&mean, &mean));
    let nearness = |vector: &Vector| {
        let (cosine, length) =
            (dot(vector, query), (1.0 - 2.0 * dot(vector, &mean) + mean_mean).max(1e-12).sqrt());
        Nearness { cosine, centred: (cosine - query_mean) / length }
    };
    vectors.iter().map(nearness).collect()
}

impl Meanings {
    fn of(&self, tenant: &Tenant, model: &Model) -> Option<Arc<Embedder>> {
        let mut current = self.0.lock();
        if current.as_ref().is_none_or(|embedder| embedder.model != *model) {
            let client = tenant.models.get(model.clone());
            let client = client.inspect_err(|error| tracing::warn!(tenant = %tenant.id(), "{error}")).ok()?;
            let (cache, filling, health) = Default::default();
            *current = Some(Arc::new(Embedder { model: model.clone(), client, cache, filling, health }));
        }
        current.clone()
    }
}

impl Embedder {
    async fn vectors(self: &Arc<Self>, tenant: &Arc<Tenant>, passages: &[Arc<str>]) -> Option<Vec<Vector>> {
        if let Some(vectors) = self.known(passages) {
            return Some(vectors);
        }
        let turn = self.filling.clone().lock_owned().await;
        let missing = self.cache.lock().missing(passages);
        let (embedder, tenant) = (self.clone(), tenant.clone());
        let filling = tokio::spawn(async move {
            let _turn = turn;
            tenant.draining.run_until_cancelled(embedder.fill(&tenant, &missing)).await;
        });
        filling.await.ok()?;
        self.known(passages)
    }

    fn known(&self, passages: &[Arc<str>]) -> Option<Vec<Vector>> {
        self.cache.lock().get(passages)
    }

    async fn fill(&self, tenant: &Tenant, missing: &[Arc<str>]) -> Option<()> {
        for batch in missing.chunks(BATCH) {
            let texts: Vec<&str> = batch.iter().map(|passage| &**passage).collect();
            let embeddings = match self.client.embed(&texts).await {
                Ok(embeddings) => embeddings,
                Err(error) => return self.fail(tenant, error),
            };
            let mut cache = self.cache.lock();
            for (passage, embedding) in batch.iter().zip(embeddings) {
                cache.put(passage.clone(), unit(embedding.unwrap_or_default()), MOST_BYTES);
            }
        }
        Some(())
    }

    fn fail<T>(&self, tenant: &Tenant, why: impl std::fmt::Display) -> Option<T> {
        self.health.lock().rests_until = Some(Instant::now() + REST);
        self.warn(tenant, why);
        None
    }

    fn warn(&self, tenant: &Tenant, why: impl std::fmt::Display) {
        let mut health = self.health.lock();
        if health.warned.is_none_or(|when| when.elapsed() > 6 * REST) {
            health.warned = Some(Instant::now());
            tracing::warn!(tenant = %tenant.id(), "search goes by words alone, for want of embeddings: {why}");
        }
    }
}

impl Cache {
    /// Forgets the vectors of another model that had this one's name, and says whether `passages` can all be kept.
    fn prepare(&mut self, dimensions: usize, passages: &[Arc<str>]) -> bool {
        if self.dimensions != dimensions {
            *self = Cache { dimensions, ..Cache::default() };
        }
        passages.iter().map(|passage| size(passage, dimensions)).sum::<usize>() <= KEPT_BYTES
    }

    /// All or none. Those that are there count as used either way.
    fn get(&mut self, passages: &[Arc<str>]) -> Option<Vec<Vector>> {
        self.searches += 1;
        let mut found = Vec::with_capacity(passages.len());
        for passage in passages {
            if let Some((vector, used)) = self.vectors.get_mut(passage) {
                *used = self.searches;
                found.push(vector.clone());
            }
        }
        (found.len() == passages.len()).then_some(found)
    }

    fn missing(&self, passages: &[Arc<str>]) -> Vec<Arc<str>> {
        let mut seen = HashSet::new();
        passages.iter().filter(|it| !self.vectors.contains_key(*it) && seen.insert(*it)).cloned().collect()
    }

    fn put(&mut self, passage: Arc<str>, vector: Vector, most_bytes: usize) {
        if !vector.is_empty() && vector.len() != self.dimensions {
            return;
        }
        let added = size(&passage, self.dimensions);
        if self.vectors.insert(passage, (vector, self.searches)).is_none() {
            self.bytes += added;
        }
        if self.bytes > most_bytes {
            let mut by_use: Vec<_> =
                self.vectors.iter().map(|(text, (_, used))| (*used, text.clone())).collect();
            by_use.sort_unstable_by_key(|(used, _)| std::cmp::Reverse(*used));
            while self.bytes > most_bytes / 4 * 3
                && let Some((_, oldest)) = by_use.pop()
            {
                self.vectors.remove(&oldest);
                self.bytes -= size(&oldest, self.dimensions);
            }
        }
    }
}

fn size(passage: &str, dimensions: usize) -> usize {
    const BOOKKEEPING: usize = 100;
    passage.len() + dimensions * size_of::<f32>() + BOOKKEEPING
}

fn unit(vector: Vec<f32>) -> Vector {
    let length =
        vector.iter().map(|part| f64::from(*part).powi(2)).sum::<f64>().sqrt().max(f64::MIN_POSITIVE);
    vector.into_iter().map(|part| (f64::from(part) / length) as f32).collect()
}

/// In eight running sums, which the compiler can keep in one register.
fn dot(a: &[f32], b: &[f32]) -> f32 {
    let ((a, a_rest), (b, b_rest)) = (a.as_chunks::<8>(), b.as_chunks::<8>());
    let mut sums = [0.0; 8];
    for (a, b) in a.iter().zip(b) {
        sums.iter_mut().zip(a.iter().zip(b)).for_each(|(sum, (a, b))| *sum += a * b);
    }
    sums.iter().sum::<f32>() + a_rest.iter().zip(b_rest).map(|(a, b)| a * b).sum::<f32>()
}

#[test]
fn a_full_cache_drops_what_was_used_longest_ago() {
    let texts: Vec<Arc<str>> = ["a", "b", "c", "d", "e"].map(Arc::from).into();
    let mut cache = Cache::default();
    assert!(cache.prepare(1, &texts));
    for text in &texts {
        cache.get(&texts[..1]);
        cache.put(text.clone(), unit(vec![2.0]), 4 * size("a", 1));
    }
    assert_eq!(cache.missing(&texts), texts[1..3]);
    assert!(cache.prepare(2, &texts) && cache.missing(&texts) == texts);
    assert!(!cache.prepare(KEPT_BYTES, &texts));
}
