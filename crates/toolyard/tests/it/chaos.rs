//! Twenty servers are killed, hung and restarted at random while fifty clients call them.

use std::cell::{Cell, RefCell};
use std::collections::HashMap;
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use fastrand::Rng;
use futures_util::StreamExt;
use futures_util::future::join_all;
use futures_util::stream::FuturesUnordered;
use tokio::sync::watch;
use tokio::time::sleep;
use toolyard_testkit::process::{self, Signal};
use toolyard_testkit::{Client, Door, Era, Mock, Reply, Transport, Value, Yard, json, until};

use crate::support::*;

const SEED: u64 = 20;
const STORM: Duration = Duration::from_secs(20);
/// How long after its last fault a server counts as healthy.
const GRACE: Duration = Duration::from_secs(2);
const TIMEOUT: Duration = Duration::from_secs(5);

struct Victim {
    name: String,
    mock: Mock,
    transport: Transport,
    hung: watch::Sender<bool>,
    /// How often each call ran, by its arguments.
    runs: Arc<Mutex<HashMap<String, u32>>>,
    /// `None` during a fault.
    healthy_from: Cell<Option<Instant>>,
}

#[derive(Debug, Default)]
struct Tally {
    faults: u32,
    healthy_calls: u32,
    other_successes: u32,
    failures: u32,
}

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
#[ignore = "slow: cargo xtask test-full"]
async fn callers_get_their_own_replies_and_nothing_leaks() {
    let victims: Vec<Victim> = (0..20).map(Victim::new).collect();
    let retry = json!({
        "backoff": "20ms", "max_backoff": "200ms", "park": "300ms", "max_park": "300ms", "probe_gap": "50ms",
        "breaker_open": "200ms",
    });
    let entry =
        |victim: &Victim| victim.mock.entry_with(victim.transport, json!({"timeout": TIMEOUT.as_secs()}));
    let servers: Value = victims.iter().map(|victim| (&victim.name, entry(victim))).collect();
    let yard = serve(json!({"mcp_servers": servers, "retry": retry})).await;
    let counts = || (process::descendants(yard.pid()).len(), process::descriptor_count(yard.pid()));
    call_each(&yard, &victims, "before").await;
    let at_start = settled(counts).await;

    let (end, tally) = (Instant::now() + STORM, RefCell::<Tally>::default());
    let clients = join_all((0..50).map(|n| yard.client(Door::NETWORK[n % 3]))).await;
    let mut seeds = Rng::with_seed(SEED);
    let faults = join_all(victims.iter().map(|victim| victim.suffer(&yard, seeds.fork(), end, &tally)));
    let load = join_all(
        clients
            .iter()
            .enumerate()
            .map(|(n, client)| keep_calling(n, client, &victims, seeds.fork(), end, &tally)),
    );
    tokio::join!(faults, load);
    join_all(clients.into_iter().map(Client::close)).await;

    sleep(GRACE).await;
    call_each(&yard, &victims, "after").await;
    for victim in &victims {
        let runs = victim.runs.lock().unwrap();
        assert_eq!(runs.iter().find(|(_, runs)| **runs > 1), None, "on {}", victim.name);
    }
    let (at_end, tally) = (settled(counts).await, tally.into_inner());
    println!("{tally:?}; processes and descriptors went from {at_start:?} to {at_end:?}");
    until("the starting counts", || matches!(counts(), (processes, descriptors) if processes == at_start.0 && descriptors <= at_start.1)).await;
    assert!(tally.faults > 40 && tally.failures > 20 && tally.healthy_calls > 200, "too mild: {tally:?}");
}

/// Also leaves open the connections that the gateway keeps for each era.
async fn call_each(yard: &Yard, victims: &[Victim], phase: &str) {
    for door in [Door::LEGACY, Door::MODERN] {
        let client = yard.client(door).await;
        for victim in victims {
            client
                .call(&format!("{}-work", victim.name), json!({"phase": phase, "door": format!("{door:?}")}))
                .await
                .text();
        }
        client.close().await;
    }
}

/// The counts, once they have stood still for long enough that idle sockets are closed.
async fn settled(counts: impl Fn() -> (usize, usize)) -> (usize, usize) {
    let (mut last, mut since) = (counts(), Instant::now());
    until("the counts to settle", || {
        let now = counts();
        if now != last {
            (last, since) = (now, Instant::now());
        }
        since.elapsed() > Duration::from_secs(6)
    })
    .await;
    last
}

async fn keep_calling(
    number: usize,
    client: &Client,
    victims: &[Victim],
    mut rng: Rng,
    end: Instant,
    tally: &RefCell<Tally>,
) {
    let mut running = FuturesUnordered::new();
    for count in 0.. {
        if Instant::now() > end {
            break;
        }
        if running.len() < 8 {
            let arguments = json!({"client": number, "count": count, "ms": rng.u64(..60)});
            running.push(victims[rng.usize(..victims.len())].call(client, arguments, tally));
        }
        let mut pause = std::pin::pin!(sleep(Duration::from_millis(rng.u64(100..300))));
        loop {
            tokio::select! {
                () = &mut pause => break,
                Some(()) = running.next() => {}
            }
        }
    }
    running.count().await;
}

impl Victim {
    fn new(number: usize) -> Victim {
        use {Era::*, Transport::*};
        let kinds = [(Stdio, Legacy), (Http, Legacy), (Stdio, Modern), (Http, Modern), (Sse, Legacy)];
        let (transport, era) = kinds[number % kinds.len()];
        let (name, mock, hung) = (format!("s{number}"), Mock::of(era), watch::Sender::new(false));
        let runs = Arc::new(Mutex::new(HashMap::new()));
        let (signature, counter) = (name.clone(), runs.clone());
        mock.tool("work", move |call| {
            *counter.lock().unwrap().entry(call.raw_arguments().to_owned()).or_default() += 1;
            let reply = format!("{signature} {}", call.raw_arguments());
            async move {
                sleep(Duration::from_millis(call.arguments()["ms"].as_u64().unwrap_or(0))).await;
                reply
            }
        });
        for method in ["initialize", "server/discover", "ping", "tools/list", "tools/call"] {
            let hung = hung.subscribe();
            mock.on(method, move |_| {
                let mut hung = hung.clone();
                async move { hung.wait_for(|hung| !hung).await.map_or(Reply::Silence, |_| Reply::Usual) }
            });
        }
        Victim { name, mock, transport, hung, runs, healthy_from: Cell::new(Some(Instant::now())) }
    }

    async fn call(&self, client: &Client, arguments: Value, tally: &RefCell<Tally>) {
        let (started, expected) = (Instant::now(), format!("{} {arguments}", self.name));
        let reply = client.call(&format!("{}-work", self.name), arguments).await;
        let was_healthy = self.healthy_from.get().is_some_and(|from| from <= started);
        let tally = &mut *tally.borrow_mut();
        if reply.result()["isError"] == true {
            assert!(
                !was_healthy,
                "{expected} failed on a healthy server, through {:?}: {reply:?}",
                client.door()
            );
            tally.failures += 1;
        } else {
            assert_eq!(reply.text(), expected);
            *if was_healthy { &mut tally.healthy_calls } else { &mut tally.other_successes } += 1;
        }
    }

    async fn suffer(&self, yard: &Yard, mut rng: Rng, end: Instant, tally: &RefCell<Tally>) {
        loop {
            let calm = Duration::from_millis(rng.u64(100..8000));
            // One fault in eight outlasts the timeout.
            let span = if rng.u8(..8) == 0 {
                TIMEOUT + TIMEOUT / 10
            } else {
                Duration::from_millis(rng.u64(..1200))
            };
            if Instant::now() + calm + span > end {
                return;
            }
            sleep(calm).await;
            self.healthy_from.set(None);
            self.fail(yard, rng.u8(..4), span).await;
            self.healthy_from.set(Some(Instant::now() + GRACE));
            tally.borrow_mut().faults += 1;
        }
    }

    async fn fail(&self, yard: &Yard, kind: u8, span: Duration) {
        let signal = |signal| {
            self.mock.open_peers().iter().for_each(|peer| process::signal(peer.process().pid, signal))
        };
        match (kind, self.transport) {
            (0, _) => drop(
                yard.post(&format!("/v1/mcp/server/{}/reconnect", self.name), json!({})).await.expect(200),
            ),
            (1, Transport::Stdio) => signal(Signal::KILL),
            (1, _) => {
                self.mock.stop().await;
                sleep(span).await;
                self.mock.resume();
            }
            (2, Transport::Stdio) => {
                signal(Signal::STOP);
                sleep(span).await;
                signal(Signal::CONT);
            }
            (2, _) => self.mock.forget_sessions(),
            _ => {
                self.hung.send_replace(true);
                sleep(span).await;
                self.hung.send_replace(false);
            }
        }
    }
}
