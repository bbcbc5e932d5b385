//! A tenant's limits: calls a minute, calls in flight and money spent.
//!
//! A call is counted against all of its limits or against none. Redis decides, if there is one and it answers.
//! Otherwise this process does, by its share of each limit. Where no limit applies, no lock is taken.

mod counters;
mod demand;
mod exceeded;
mod shared;

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::time::Instant;

use jiff::Timestamp;
use parking_lot::Mutex;
use toolyard_policy::{Principal, PrincipalId, ServerRules, Snapshot, Standing};
use toolyard_store::{Payer, Spend};

pub(super) use demand::Demand;
pub use exceeded::{Exceeded, Limit};
pub use shared::{SharedLimits, Sharing};

use self::counters::Counters;
use self::demand::Purse;
use self::shared::{Claim, Holds, Verdict};
use crate::{Access, Tenant};

#[derive(Default)]
pub(crate) struct Meters {
    in_flight: AtomicUsize,
    counters: Mutex<Counters>,
}

/// A place among the calls in flight.
pub(super) struct Slot {
    tenant: Arc<Tenant>,
    places: Vec<Limit>,
    _shared: Holds,
}

/// A price, held against budgets while the call runs so that parallel calls cannot overspend. Dropping it gives
/// the money back.
#[derive(Default)]
pub(super) struct Charge(Option<Box<Held>>);

struct Held {
    tenant: Arc<Tenant>,
    price: f64,
    purses: Vec<Purse>,
    is_spent: bool,
    shared: Holds,
}

impl Meters {
    pub(crate) fn in_flight(&self) -> usize {
        self.in_flight.load(Relaxed)
    }

    /// What counting a new call would say, and whether that is certain: it does not ask Redis about the others.
    pub(super) fn peek(
        access: &Access,
        standing: &Standing<'_>,
        server: &ServerRules,
    ) -> Result<bool, Exceeded> {
        let (tenant, common) = (&access.tenant, &access.tenant.common);
        let demands = Demand::of_call(tenant.state().quotas(), standing, server, Some(0.0));
        let is_shared = common.shared_limits.as_ref().is_some_and(SharedLimits::is_up);
        let replicas = common.replicas.count() as u64;
        tenant.meters.counters.lock().check(
            &demands,
            if is_shared { 1 } else { replicas },
            Instant::now(),
        )?;
        Ok(demands.is_empty() || replicas == 1)
    }

    /// Takes in what the database knows, which includes other processes' calls but not yet our latest.
    pub(crate) fn learn(&self, policy: &Snapshot, spend: &Spend) {
        let name = || Arc::from(spend.id.as_str());
        let id = match spend.payer {
            Payer::Key => spend.id.parse().ok().map(PrincipalId::Key),
            Payer::User => Some(PrincipalId::User(name())),
            Payer::Team => Some(PrincipalId::Team(name())),
            Payer::Organization => Some(PrincipalId::Organization(name())),
            _ => Some(PrincipalId::EndUser(name())),
        };
        let is_current = spend.period.is_none_or(|period| period.end() > Timestamp::now());
        if let Some(payer) = id.filter(|id| is_current && policy.principal(id).is_some()) {
            self.counters.lock().learn(&Purse { payer, period: spend.period }, spend.amount);
        }
    }

    pub(crate) fn forget(&self, principal: &Principal) {
        self.counters.lock().forget(&Purse::current(principal));
    }

    pub(crate) fn spent(&self, principal: &Principal) -> f64 {
        self.counters.lock().balance(&Purse::current(principal)).total()
    }

    pub(crate) fn sweep(&self, policy: &Snapshot) {
        self.counters.lock().sweep(|id| policy.principal(id).is_some());
    }
}

impl Tenant {
    /// Counts a connection test against `quotas.calls_per_minute`.
    pub async fn admit_test(&self) -> Result<(), Exceeded> {
        let Some(most) = self.state().quotas().calls_per_minute else { return Ok(()) };
        self.count(&[Demand::Rate(Limit::TenantRate, most)]).await.map(drop)
    }

    /// Counts all of `demands`, or none. Gives the places and the money that are held in Redis for them.
    async fn count(&self, demands: &[Demand]) -> Result<(Holds, Holds), Exceeded> {
        let (counters, shared) = (&self.meters.counters, self.common.shared_limits.as_ref());
        let mut claims: Vec<Claim> = Vec::new();
        if let Some(shared) = shared {
            let mut counters = counters.lock();
            counters.check_budgets(demands)?;
            claims = shared.claims(self.id(), demands, &mut counters);
        }
        let shared = shared.filter(|_| !claims.is_empty());
        if let Some(shared) = shared {
            match shared.ask(&claims).await {
                Verdict::Granted(places, money) => {
                    counters.lock().take(demands, true, Instant::now());
                    return Ok((places, money));
                }
                Verdict::Refused { demand, rest_of_minute } => {
                    return Err(demands[demand].refusal(rest_of_minute));
                }
                Verdict::Unknown => {}
            }
        }
        let (mut counters, now) = (counters.lock(), Instant::now());
        claims.iter().for_each(|claim| claim.withdraw(demands, &mut counters));
        counters.check(demands, self.common.replicas.count() as u64, now)?;
        counters.take(demands, false, now);
        Ok(shared.map(|shared| shared.hold(&claims)).unwrap_or_default())
    }
}

impl Slot {
    /// One that counts against no limit yet.
    pub(super) fn new(tenant: &Arc<Tenant>) -> Slot {
        tenant.meters.in_flight.fetch_add(1, Relaxed);
        Slot { tenant: tenant.clone(), places: Vec::new(), _shared: Holds::default() }
    }

    pub(super) async fn meet(&mut self, demands: Vec<Demand>) -> Result<Charge, Exceeded> {
        let (places, shared) = self.tenant.count(&demands).await?;
        self._shared = places;
        let (mut price, mut purses) = (0.0, Vec::new());
        for demand in demands {
            match demand {
                Demand::Rate(..) => {}
                Demand::Place(limit, _) => self.places.push(limit),
                Demand::Money(payment) => {
                    price = payment.price;
                    purses.push(payment.purse);
                }
            }
        }
        let held = || Box::new(Held { tenant: self.tenant.clone(), price, purses, is_spent: false, shared });
        Ok(Charge((price > 0.0).then(held)))
    }
}

impl Drop for Slot {
    fn drop(&mut self) {
        let meters = &self.tenant.meters;
        meters.in_flight.fetch_sub(1, Relaxed);
        self.places.iter().for_each(|limit| meters.counters.lock().free_place(limit));
    }
}

impl Charge {
    /// Keeps the money, and returns how much it is.
    pub(super) fn settle(self) -> f64 {
        let Some(mut held) = self.0 else { return 0.0 };
        held.is_spent = true;
        held.shared.spend();
        held.price
    }
}

impl Drop for Held {
    fn drop(&mut self) {
        let mut counters = self.tenant.meters.counters.lock();
        self.purses.iter().for_each(|purse| counters.release(purse, self.price, self.is_spent));
    }
}
