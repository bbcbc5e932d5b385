//! The one task that talks to Redis. It sends all that is waiting in one round trip, and the next only after the
//! answer. So its books and Redis's never cross, and it can simply state what this replica holds.

use std::collections::{HashMap, HashSet};
use std::pin::pin;
use std::sync::Arc;
use std::time::{Duration, Instant};

use arc_swap::ArcSwapOption;
use redis::{Pipeline, Script};
use tokio::sync::{mpsc, oneshot};

use super::server::{Connection, Server};
use super::{Claim, Holds, Kind, Verdict};

const SCRIPT: &str = include_str!("limits.lua");
/// How long Redis believes what a replica said that it holds.
const LEASE: Duration = Duration::from_secs(10);
const RENEW_EVERY: Duration = Duration::from_secs(2);
const RETRY_AFTER: Duration = Duration::from_secs(1);
/// In one round trip, so that Redis answers in time.
const BATCH: usize = 256;

pub(super) enum Order {
    Ask(Ask),
    Hold { key: Arc<str>, amount: f64 },
    Release { key: Arc<str>, amount: f64, is_spent: bool },
}

/// Dropping it answers [`Verdict::Unknown`].
pub(super) struct Ask {
    pub(super) claims: Vec<Claim>,
    pub(super) orders: mpsc::UnboundedSender<Order>,
    pub(super) verdict: oneshot::Sender<Verdict>,
}

pub(super) struct Clerk {
    inbox: mpsc::UnboundedReceiver<Order>,
    trouble: Arc<ArcSwapOption<String>>,
    script: Script,
    /// This process's name in Redis.
    holder: String,
    /// A write to it shows that Redis is there, and neither full nor read-only.
    probe: String,
    /// By key, how many calls hold how much.
    held: HashMap<Arc<str>, (u64, f64)>,
    /// The keys that Redis must be told of.
    changed: HashSet<Arc<str>>,
    /// By key, what has been spent since Redis was last told.
    spent: HashMap<Arc<str>, f64>,
}

impl Clerk {
    /// Returns after a first attempt to connect. The task ends when nobody can give orders any more.
    pub(super) async fn start(
        server: Server,
        prefix: &str,
        inbox: mpsc::UnboundedReceiver<Order>,
        trouble: Arc<ArcSwapOption<String>>,
    ) {
        let (held, changed, spent) = Default::default();
        let holder = format!("{:016x}", toolyard_auth::random_id() as u64);
        let (script, probe) = (Script::new(SCRIPT), format!("{prefix}:probe"));
        let clerk = Clerk { inbox, trouble, script, holder, probe, held, changed, spent };
        let first = server.connect(clerk.greeting()).await;
        clerk.report(first.as_ref().err());
        tokio::spawn(clerk.run(server, first));
    }

    async fn run(mut self, server: Server, mut connection: Result<Connection, String>) -> Option<()> {
        let mut lost = Instant::now();
        loop {
            self.report(connection.as_ref().err());
            connection = match connection {
                Ok(connection) => {
                    let why = self.serve(connection).await?;
                    lost = Instant::now();
                    Err(why)
                }
                Err(_) => {
                    let greeting = self.greeting();
                    let retry = async {
                        tokio::time::sleep(RETRY_AFTER).await;
                        server.connect(greeting).await
                    };
                    let connection = self.keep_books_during(retry).await?;
                    // The database has this spend, and whatever Redis was told before has lapsed.
                    self.spent.clear();
                    if lost.elapsed() > LEASE {
                        self.changed.clear();
                    }
                    connection
                }
            };
        }
    }

    /// Gives the reason why the connection failed.
    async fn serve(&mut self, mut connection: Connection) -> Option<String> {
        let mut renewal = tokio::time::interval(RENEW_EVERY);
        renewal.set_missed_tick_behavior(tokio::time::MissedTickBehavior::Delay);
        let mut orders = Vec::new();
        loop {
            let mut pipeline = redis::pipe();
            tokio::select! {
                biased;
                _ = renewal.tick() => {
                    self.changed.extend(self.held.keys().cloned());
                    self.add_probe(&mut pipeline);
                }
                () = std::future::ready(()), if !self.changed.is_empty() && self.inbox.is_empty() => {}
                count = self.inbox.recv_many(&mut orders, BATCH) => {
                    if count == 0 {
                        return None;
                    }
                }
            }
            let asks = orders.drain(..).filter_map(|order| self.enter(order)).collect();
            if let Err(why) = self.exchange(&mut connection, pipeline, asks).await {
                return Some(why);
            }
        }
    }

    async fn exchange(
        &mut self,
        connection: &mut Connection,
        mut pipeline: Pipeline,
        asks: Vec<Ask>,
    ) -> Result<(), String> {
        // What was given back goes first, so that the calls in this batch can have it.
        let told: Vec<_> = self.changed.extract_if(|_| true).take(BATCH).collect();
        for key in &told {
            let held = self.held.get(key).map_or(0.0, |(_, amount)| *amount);
            let spent = self.spent.remove(key).unwrap_or(0.0);
            self.invoke(&mut pipeline, "tell", [&**key].into_iter()).arg(held).arg(spent).ignore();
        }
        for Ask { claims, .. } in &asks {
            self.invoke(&mut pipeline, "ask", claims.iter().map(|claim| &*claim.key));
            for claim in claims {
                let kind = if claim.kind == Kind::Rate { "rate" } else { "hold" };
                pipeline.arg(kind).arg(claim.most).arg(claim.amount).arg(claim.known);
            }
        }
        let answers = connection.send(&pipeline).await.inspect_err(|_| {
            // Redis may have done any of it.
            let claims = asks.iter().flat_map(|ask| &ask.claims).filter(|claim| claim.kind != Kind::Rate);
            self.changed.extend(claims.map(|claim| claim.key.clone()).chain(told));
        })?;
        for (Ask { claims, orders, verdict }, answer) in asks.into_iter().zip(answers) {
            // If the caller has gone, this drops what it was granted.
            let _ = verdict.send(match answer[..] {
                [] => {
                    let (places, money) =
                        Holds::of(&claims, &orders, |claim| self.add(&claim.key, claim.amount));
                    Verdict::Granted(places, money)
                }
                [index, millis] if let Some(claim) = claims.get(index as usize) => {
                    Verdict::Refused { demand: claim.demand, rest_of_minute: Duration::from_millis(millis) }
                }
                _ => Verdict::Unknown,
            });
        }
        Ok(())
    }

    /// Nobody waits for Redis meanwhile.
    async fn keep_books_during<T>(&mut self, work: impl Future<Output = T>) -> Option<T> {
        let mut work = pin!(work);
        loop {
            tokio::select! {
                outcome = &mut work => return Some(outcome),
                order = self.inbox.recv() => drop(self.enter(order?)),
            }
        }
    }

    /// Hands back an order that only Redis can answer.
    fn enter(&mut self, order: Order) -> Option<Ask> {
        let key = match order {
            Order::Ask(ask) => return Some(ask),
            Order::Hold { key, amount } => {
                self.add(&key, amount);
                key
            }
            Order::Release { key, amount, is_spent } => {
                match self.held.get_mut(&key) {
                    Some((calls, held)) if *calls > 1 => (*calls, *held) = (*calls - 1, *held - amount),
                    _ => drop(self.held.remove(&key)),
                }
                if is_spent {
                    *self.spent.entry(key.clone()).or_default() += amount;
                }
                key
            }
        };
        self.changed.insert(key);
        None
    }

    fn add(&mut self, key: &Arc<str>, amount: f64) {
        let (calls, held) = self.held.entry(key.clone()).or_default();
        (*calls, *held) = (*calls + 1, *held + amount);
    }

    fn invoke<'p, 'k>(
        &self,
        pipeline: &'p mut Pipeline,
        verb: &str,
        keys: impl ExactSizeIterator<Item = &'k str>,
    ) -> &'p mut Pipeline {
        pipeline.cmd("EVALSHA").arg(self.script.get_hash()).arg(keys.len());
        keys.for_each(|key| _ = pipeline.arg(key));
        pipeline.arg(verb).arg(&self.holder).arg(LEASE.as_millis() as u64)
    }

    /// It runs the script, so that a user who may not is found out before any call waits for it.
    fn add_probe(&self, pipeline: &mut Pipeline) {
        self.invoke(pipeline, "tell", [&*self.probe].into_iter()).arg(0).arg(0).ignore();
    }

    fn greeting(&self) -> Pipeline {
        let mut pipeline = redis::pipe();
        pipeline.cmd("SCRIPT").arg("LOAD").arg(SCRIPT).ignore();
        self.add_probe(&mut pipeline);
        pipeline
    }

    fn report(&self, trouble: Option<&String>) {
        match (self.trouble.swap(trouble.cloned().map(Arc::new)), trouble) {
            (None, Some(why)) => tracing::warn!("each replica enforces its own share of limits: {why}"),
            (Some(_), None) => tracing::info!("Redis is back, and limits are shared again"),
            _ => {}
        }
    }
}
