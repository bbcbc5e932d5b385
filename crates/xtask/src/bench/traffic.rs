//! Load that runs in the background, and goes on after a failure.

use std::net::SocketAddr;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering::Relaxed};
use std::time::{Duration, Instant};

use anyhow::{Context, Result};
use tokio::runtime::Runtime;
use tokio::task::JoinSet;

use super::load::{Client, LEGACY, Load, MODERN, Work};
use super::site::PATIENCE;
use crate::process::poll;

/// Half of them are legacy sessions, and half are modern.
pub(super) const CONNECTIONS: usize = 16;

/// So that no two calls of one process have the same text.
static CLIENTS: AtomicUsize = AtomicUsize::new(0);

pub(super) struct Traffic {
    clients: JoinSet<Result<Tally>>,
    shared: Arc<Shared>,
    runtime: Runtime,
}

#[derive(Default)]
struct Shared {
    is_over: AtomicBool,
    /// By connection.
    answered: [AtomicUsize; CONNECTIONS],
}

#[derive(Default)]
pub(super) struct Tally {
    pub(super) answered: usize,
    pub(super) longest: Duration,
    /// When each was sent, and what came of it.
    pub(super) failed: Vec<(Instant, anyhow::Error)>,
}

impl Traffic {
    pub(super) fn start(address: SocketAddr) -> Result<Traffic> {
        let runtime = tokio::runtime::Builder::new_multi_thread().worker_threads(1).enable_all().build()?;
        let (mut clients, shared) = (JoinSet::new(), Arc::<Shared>::default());
        for index in 0..CONNECTIONS {
            let load = Load { work: Work::SmallCall, revision: [LEGACY, MODERN][index % 2], connections: 1 };
            let connecting = Client::connect(load, address, "up-", CLIENTS.fetch_add(1, Relaxed));
            let client = runtime.block_on(async { tokio::time::timeout(PATIENCE, connecting).await });
            let client = client.context("a first request got no reply")??;
            clients.spawn_on(keep_calling(client, address, index, shared.clone()), runtime.handle());
        }
        Ok(Traffic { clients, shared, runtime })
    }

    /// Waits until every connection has had several more answers, enough for one from each replica.
    pub(super) fn until_flowing(&self) -> Result<()> {
        let counts = || self.shared.answered.each_ref().map(|count| count.load(Relaxed));
        let before = counts();
        poll(PATIENCE, || counts().iter().zip(before).all(|(now, before)| *now >= before + 10).then_some(()))
            .context("some connections get no more answers")
    }

    pub(super) fn stop(self) -> Result<Tally> {
        self.shared.is_over.store(true, Relaxed);
        let mut all = Tally::default();
        for tally in self.runtime.block_on(self.clients.join_all()) {
            let Tally { answered, longest, failed } = tally?;
            (all.answered, all.longest) = (all.answered + answered, all.longest.max(longest));
            all.failed.extend(failed);
        }
        Ok(all)
    }
}

async fn keep_calling(
    mut client: Client,
    address: SocketAddr,
    index: usize,
    shared: Arc<Shared>,
) -> Result<Tally> {
    let mut tally = Tally::default();
    while !shared.is_over.load(Relaxed) {
        let sent = Instant::now();
        match tokio::time::timeout(PATIENCE, client.request()).await.context("a call got no reply")? {
            Ok(latency) => {
                (tally.answered, tally.longest) = (tally.answered + 1, tally.longest.max(latency));
                shared.answered[index].fetch_add(1, Relaxed);
            }
            Err(error) => {
                tally.failed.push((sent, error));
                client.reconnect(address).await?;
            }
        }
    }
    Ok(tally)
}
