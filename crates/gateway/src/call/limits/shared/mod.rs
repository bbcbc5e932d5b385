//! Limits that replicas count together, in Redis or Valkey.
//!
//! A rate is a counter that expires. Places and money are held under the replica's name, on a lease that it
//! renews, so that a replica that dies gives them back. Nothing in Redis needs to last: the replicas know what
//! they hold, and the database what has been spent.

mod clerk;
mod server;

use std::sync::Arc;
use std::time::{Duration, Instant};

use arc_swap::ArcSwapOption;
use serde::Deserialize;
use sha2::{Digest, Sha256};
use tokio::sync::{mpsc, oneshot};
use toolyard_policy::{PrincipalId, TenantId};
use toolyard_store::Store;
use toolyard_wire::Secret;

use self::clerk::{Ask, Clerk, Order};
use self::server::Server;
use super::counters::Counters;
use super::demand::Payment;
use super::{Demand, Limit};
use crate::Gateway;

/// This process's line to Redis.
pub struct SharedLimits {
    /// Stands for the database, so that two installations can use one Redis.
    prefix: String,
    /// A call in flight has at most one order here for each of its limits.
    orders: mpsc::UnboundedSender<Order>,
    /// Why Redis cannot be used just now.
    trouble: Arc<ArcSwapOption<String>>,
}

/// How limits are counted at the moment.
#[derive(Clone, Debug)]
pub struct Sharing {
    pub replicas: usize,
    /// `None` without a Redis URL. Unless it is `Ok`, each replica enforces its share.
    pub redis: Option<Result<(), String>>,
}

/// A demand as the script takes it.
#[derive(Clone)]
pub(super) struct Claim {
    /// Which of the call's demands it is.
    demand: usize,
    key: Arc<str>,
    kind: Kind,
    most: f64,
    amount: f64,
    /// What Redis may not know: a rate's calls that were admitted without it, or the database's total of spend.
    known: f64,
}

#[derive(Clone, Copy, PartialEq)]
enum Kind {
    Rate,
    Place,
    Money,
}

pub(super) enum Verdict {
    /// The places, and the money.
    Granted(Holds, Holds),
    Refused {
        demand: usize,
        rest_of_minute: Duration,
    },
    /// Redis is down or slow.
    Unknown,
}

/// What one call holds in Redis. Dropping it gives that back.
#[derive(Default)]
pub(super) struct Holds(Vec<Hold>);

struct Hold {
    orders: mpsc::UnboundedSender<Order>,
    key: Arc<str>,
    amount: f64,
    is_spent: bool,
}

impl SharedLimits {
    /// Fails only for a URL that cannot be used. A server that does not answer within `wait` counts as down, and
    /// is tried again each second.
    pub async fn open(url: &Secret, wait: Duration, store: &Store) -> Result<SharedLimits, String> {
        let server =
            Server::at(url, wait).map_err(|fault| format!("the Redis URL cannot be used: {fault}"))?;
        let installation = Sha256::new().chain_update("redis").chain_update(store.sealing_key()).finalize();
        let prefix = format!("toolyard:{}", hex::encode(&installation[..6]));
        let ((orders, inbox), trouble) = (mpsc::unbounded_channel(), Arc::new(ArcSwapOption::empty()));
        Clerk::start(server, &prefix, inbox, Arc::clone(&trouble)).await;
        Ok(SharedLimits { prefix, orders, trouble })
    }

    pub(super) fn is_up(&self) -> bool {
        self.trouble.load().is_none()
    }

    /// Those of `demands` that have a limit.
    pub(super) fn claims(
        &self,
        tenant: &TenantId,
        demands: &[Demand],
        counters: &mut Counters,
    ) -> Vec<Claim> {
        let is_up = self.is_up();
        let claim = |(index, demand): (usize, &Demand)| {
            let (name, kind, most, amount, known) = match demand {
                Demand::Rate(limit, most) => {
                    let untold = if is_up { counters.take_untold(limit, Instant::now()) } else { 0 };
                    (name_of(limit), Kind::Rate, *most as f64, 0.0, untold as f64)
                }
                Demand::Place(limit, most) => (name_of(limit), Kind::Place, *most as f64, 1.0, 0.0),
                Demand::Money(payment) => {
                    let (most, stored) = (payment.ceiling()?, counters.balance(&payment.purse).stored);
                    (name_of_purse(payment), Kind::Money, most, payment.price, stored)
                }
            };
            // The braces keep a tenant's keys together, behind a proxy that shards.
            let key = format!("{}:{{{tenant}}}:{name}", self.prefix).into();
            Some(Claim { demand: index, key, kind, most, amount, known })
        };
        demands.iter().enumerate().filter_map(claim).collect()
    }

    /// Waits for at most the round trip that is under way, and its own.
    pub(super) async fn ask(&self, claims: &[Claim]) -> Verdict {
        if !self.is_up() {
            return Verdict::Unknown;
        }
        let (verdict, answer) = oneshot::channel();
        let ask = Ask { claims: claims.to_vec(), orders: self.orders.clone(), verdict };
        let _ = self.orders.send(Order::Ask(ask));
        answer.await.unwrap_or(Verdict::Unknown)
    }

    /// For a call that was admitted without Redis, which learns of its places and money once it is back.
    pub(super) fn hold(&self, claims: &[Claim]) -> (Holds, Holds) {
        Holds::of(claims, &self.orders, |claim| {
            let _ = self.orders.send(Order::Hold { key: claim.key.clone(), amount: claim.amount });
        })
    }
}

impl Gateway {
    pub fn sharing(&self) -> Sharing {
        let state =
            |shared: &SharedLimits| shared.trouble.load_full().map_or(Ok(()), |why| Err(why.to_string()));
        Sharing {
            replicas: self.common.replicas.count(),
            redis: self.common.shared_limits.as_ref().map(state),
        }
    }
}

impl Claim {
    /// For one that Redis did not answer.
    pub(super) fn withdraw(&self, demands: &[Demand], counters: &mut Counters) {
        if let Demand::Rate(limit, _) = &demands[self.demand] {
            counters.put_back_untold(limit, self.known as u64);
        }
    }
}

impl Holds {
    /// The places and the money in `claims`. `enter` must put each into the clerk's books.
    fn of(
        claims: &[Claim],
        orders: &mpsc::UnboundedSender<Order>,
        mut enter: impl FnMut(&Claim),
    ) -> (Holds, Holds) {
        let (mut places, mut money) = (Holds::default(), Holds::default());
        for claim in claims.iter().filter(|claim| claim.amount > 0.0) {
            enter(claim);
            let holds = if claim.kind == Kind::Money { &mut money } else { &mut places };
            holds.0.push(Hold {
                orders: orders.clone(),
                key: claim.key.clone(),
                amount: claim.amount,
                is_spent: false,
            });
        }
        (places, money)
    }

    pub(super) fn spend(&mut self) {
        self.0.iter_mut().for_each(|hold| hold.is_spent = true);
    }
}

impl Drop for Hold {
    fn drop(&mut self) {
        let Hold { key, amount, is_spent, .. } = &*self;
        let _ = self.orders.send(Order::Release { key: key.clone(), amount: *amount, is_spent: *is_spent });
    }
}

/// Ids may hold colons, so where there are two, the first has its length before it.
fn name_of(limit: &Limit) -> String {
    let who = |id: &PrincipalId| format!("{}:{id}", id.kind());
    match limit {
        Limit::TenantRate => "rate".into(),
        Limit::TenantParallel => "places".into(),
        Limit::ServerRate(server) => format!("rate:server:{server}"),
        Limit::Rate(id) => format!("rate:{}", who(id)),
        Limit::RateOnServer(id, server) => format!("rate:{}:{server}:{}", server.as_str().len(), who(id)),
        Limit::Parallel(id) => format!("places:{}", who(id)),
        Limit::Budget(_) | Limit::BudgetShare(_) | Limit::RunCalls => unreachable!("no rate or place has it"),
    }
}

/// A team that is deleted and made again starts from nothing, so the name says when the payer was made.
fn name_of_purse(Payment { purse, details, .. }: &Payment) -> String {
    #[derive(Deserialize)]
    struct Birth {
        created_at: String,
    }
    let born = details.decode::<Birth>().map(|birth| birth.created_at).unwrap_or_default();
    let (length, end) = purse.period.map_or((0, 0), |period| (period.seconds(), period.end().as_second()));
    format!("budget:{length}:{end}:{born}:{}:{}", purse.payer.kind(), purse.payer)
}
