//! A tenant's counters: calls a minute, calls in flight and money spent.
//!
//! A call is counted against all of its limits or against none. Where no limit applies, no lock is taken.

use std::collections::HashMap;
use std::fmt;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::time::{Duration, Instant};

use jiff::Timestamp;
use parking_lot::Mutex;
use toolyard_policy::{Principal, PrincipalId, ServerId, ServerRules, Snapshot, Standing};
use toolyard_store::{Payer, Period, Spend};

use crate::{Access, State, Tenant};

const MINUTE: Duration = Duration::from_secs(60);

#[derive(Default)]
pub(crate) struct Meters {
    in_flight: AtomicUsize,
    counters: Mutex<Counters>,
}

/// Each map has at most one entry for each principal and server that exists.
#[derive(Default)]
struct Counters {
    /// When the current minute began, with its first call, and the calls since.
    rates: HashMap<Limit, (Instant, u64)>,
    in_flight: HashMap<PrincipalId, u64>,
    /// By the length of the period in seconds, which is zero for a lifetime.
    spent: HashMap<(PrincipalId, u64), (Option<Period>, f64)>,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Limit {
    TenantRate,
    TenantParallel,
    ServerRate(ServerId),
    Rate(PrincipalId),
    RateOnServer(PrincipalId, ServerId),
    Parallel(PrincipalId),
    Budget(PrincipalId),
    /// The `max_calls` of the caller's run, or of one above it.
    RunCalls,
}

#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Exceeded {
    pub limit: Limit,
    pub allowed: f64,
    /// `None` for a budget that never starts afresh.
    pub retry_after: Option<Duration>,
}

/// A place among the calls in flight.
pub(super) struct Slot {
    tenant: Arc<Tenant>,
    counted: Vec<PrincipalId>,
}

/// A price, held against budgets while the call runs so that parallel calls cannot overspend. Dropping it gives
/// the money back.
#[derive(Default)]
pub(super) struct Charge(Option<Box<Held>>);

struct Held {
    tenant: Arc<Tenant>,
    price: f64,
    purses: Vec<((PrincipalId, u64), Option<Period>)>,
}

impl Meters {
    pub(crate) fn in_flight(&self) -> usize {
        self.in_flight.load(Relaxed)
    }

    /// `price` is `None` for a later round of a call, which only takes a place again.
    pub(super) fn admit(
        access: &Access,
        standing: &Standing<'_>,
        server: &ServerRules,
        price: Option<f64>,
    ) -> Result<(Slot, Charge), Exceeded> {
        let (tenant, state) = (&access.tenant, access.tenant.state());
        let others = tenant.meters.in_flight.fetch_add(1, Relaxed);
        let mut slot = Slot { tenant: tenant.clone(), counted: Vec::new() };
        if let Some(most) = state.quotas().calls_in_flight.filter(|most| others >= *most) {
            return Err(Exceeded::parallel(Limit::TenantParallel, most as u64));
        }
        let rates = if price.is_some() { rates(&state, standing, server) } else { Vec::new() };
        let is_capped =
            |principal: &Principal| principal.limits.parallel.is_some() || principal.limits.budget.is_some();
        let costs = price.filter(|price| *price > 0.0);
        if rates.is_empty() && costs.is_none() && !standing.principals().any(is_capped) {
            return Ok((slot, Charge::default()));
        }

        let (now, time) = (Instant::now(), Timestamp::now());
        let mut counters = tenant.meters.counters.lock();
        counters.check(standing, &rates, price.is_some(), now, time)?;
        rates.into_iter().for_each(|(limit, _)| counters.count(limit, now));
        for principal in standing.principals().filter(|principal| principal.limits.parallel.is_some()) {
            *counters.in_flight.entry(principal.id.clone()).or_default() += 1;
            slot.counted.push(principal.id.clone());
        }
        let held = costs.map(|price| {
            let purses: Vec<_> = standing.principals().map(|principal| purse(principal, time)).collect();
            purses.iter().for_each(|(purse, period)| *counters.balance(purse.clone(), *period) += price);
            Box::new(Held { tenant: tenant.clone(), price, purses })
        });
        Ok((slot, Charge(held)))
    }

    /// What [`Meters::admit`] would say to a new call, which is not counted.
    pub(super) fn peek(
        access: &Access,
        standing: &Standing<'_>,
        server: &ServerRules,
    ) -> Result<(), Exceeded> {
        let (meters, state) = (&access.tenant.meters, access.tenant.state());
        if let Some(most) = state.quotas().calls_in_flight.filter(|most| meters.in_flight() >= *most) {
            return Err(Exceeded::parallel(Limit::TenantParallel, most as u64));
        }
        let rates = rates(&state, standing, server);
        meters.counters.lock().check(standing, &rates, true, Instant::now(), Timestamp::now())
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
        if let Some(id) = id.filter(|id| is_current && policy.principal(id).is_some()) {
            let mut counters = self.counters.lock();
            let balance = counters.balance((id, spend.period.map_or(0, Period::seconds)), spend.period);
            *balance = balance.max(spend.amount);
        }
    }

    pub(crate) fn forget(&self, principal: &Principal) {
        let spent = &mut self.counters.lock().spent;
        spent.remove(&purse(principal, Timestamp::now()).0);
        spent.remove(&(principal.id.clone(), 0));
    }

    pub(crate) fn spent(&self, principal: &Principal) -> f64 {
        let (purse, period) = purse(principal, Timestamp::now());
        let counted = self.counters.lock().spent.get(&purse).copied();
        counted.filter(|(counted_in, _)| *counted_in >= period).map_or(0.0, |(_, balance)| balance)
    }

    pub(crate) fn sweep(&self, policy: &Snapshot) {
        let mut counters = self.counters.lock();
        counters.rates.retain(|_, (began, _)| began.elapsed() < MINUTE);
        counters.spent.retain(|(id, _), _| policy.principal(id).is_some());
    }
}

impl Tenant {
    /// Counts a connection test against `quotas.calls_per_minute`.
    pub fn admit_test(&self) -> Result<(), Exceeded> {
        let Some(most) = self.state().quotas().calls_per_minute else { return Ok(()) };
        let mut counters = self.meters.counters.lock();
        let now = Instant::now();
        counters.check_rates(&[(Limit::TenantRate, most)], now)?;
        counters.count(Limit::TenantRate, now);
        Ok(())
    }
}

/// The calls a minute that bind a new call.
fn rates(state: &State, standing: &Standing<'_>, server: &ServerRules) -> Vec<(Limit, u64)> {
    let mut rates = Vec::new();
    rates.extend(state.quotas().calls_per_minute.map(|most| (Limit::TenantRate, most)));
    rates.extend(server.rpm.map(|most| (Limit::ServerRate(server.id.clone()), most)));
    for Principal { id, limits, .. } in standing.principals() {
        rates.extend(limits.rpm.map(|most| (Limit::Rate(id.clone()), most)));
        rates.extend(
            limits.rpm_for(server).map(|most| (Limit::RateOnServer(id.clone(), server.id.clone()), most)),
        );
    }
    rates
}

fn purse(principal: &Principal, time: Timestamp) -> ((PrincipalId, u64), Option<Period>) {
    let period = principal.limits.budget_period_seconds.map(|seconds| Period::containing(time, seconds));
    ((principal.id.clone(), period.map_or(0, Period::seconds)), period)
}

impl Counters {
    fn check(
        &mut self,
        standing: &Standing<'_>,
        rates: &[(Limit, u64)],
        is_new: bool,
        now: Instant,
        time: Timestamp,
    ) -> Result<(), Exceeded> {
        for principal in standing.principals() {
            let id = &principal.id;
            if let Some(allowed) = principal.limits.budget.filter(|_| is_new) {
                let (purse, period) = purse(principal, time);
                // Prices are decimal and sums binary, so ten times 0.1 falls a hair short of 1.
                if *self.balance(purse, period) >= allowed - allowed * 1e-9 {
                    let retry_after = period.map(|period| time.duration_until(period.end()).unsigned_abs());
                    return Err(Exceeded { limit: Limit::Budget(id.clone()), allowed, retry_after });
                }
            }
            if let Some(most) =
                principal.limits.parallel.filter(|most| self.in_flight.get(id).unwrap_or(&0) >= most)
            {
                return Err(Exceeded::parallel(Limit::Parallel(id.clone()), most));
            }
        }
        self.check_rates(rates, now)
    }

    fn count(&mut self, limit: Limit, now: Instant) {
        let (began, calls) = self.rates.entry(limit).or_insert((now, 0));
        if now - *began >= MINUTE {
            (*began, *calls) = (now, 0);
        }
        *calls += 1;
    }

    fn check_rates(&self, rates: &[(Limit, u64)], now: Instant) -> Result<(), Exceeded> {
        for (limit, most) in rates {
            let (began, calls) =
                self.rates.get(limit).copied().filter(|(began, _)| now - *began < MINUTE).unwrap_or((now, 0));
            if calls >= *most {
                return Err(Exceeded {
                    limit: limit.clone(),
                    allowed: *most as f64,
                    retry_after: Some(MINUTE - (now - began)),
                });
            }
        }
        Ok(())
    }

    fn balance(&mut self, purse: (PrincipalId, u64), period: Option<Period>) -> &mut f64 {
        let (counted_in, balance) = self.spent.entry(purse).or_insert((period, 0.0));
        if *counted_in < period {
            (*counted_in, *balance) = (period, 0.0);
        }
        balance
    }
}

impl Drop for Slot {
    fn drop(&mut self) {
        self.tenant.meters.in_flight.fetch_sub(1, Relaxed);
        for id in &self.counted {
            let in_flight = &mut self.tenant.meters.counters.lock().in_flight;
            match in_flight.get_mut(id) {
                Some(count) if *count > 1 => *count -= 1,
                _ => drop(in_flight.remove(id)),
            }
        }
    }
}

impl Charge {
    /// Keeps the money, and returns how much it is.
    pub(super) fn settle(mut self) -> f64 {
        self.0.take().map_or(0.0, |held| held.price)
    }
}

impl Drop for Charge {
    fn drop(&mut self) {
        let Some(held) = self.0.take() else { return };
        let mut counters = held.tenant.meters.counters.lock();
        for (purse, period) in &held.purses {
            if let Some((_, balance)) =
                counters.spent.get_mut(purse).filter(|(counted_in, _)| counted_in == period)
            {
                *balance = (*balance - held.price).max(0.0);
            }
        }
    }
}

impl Exceeded {
    fn parallel(limit: Limit, most: u64) -> Exceeded {
        Exceeded { limit, allowed: most as f64, retry_after: Some(Duration::from_secs(1)) }
    }

    pub fn retry_after_seconds(&self) -> Option<u64> {
        self.retry_after.map(|wait| wait.as_secs_f64().ceil().max(1.0) as u64)
    }
}

/// LiteLLM's clients look for the words `mcp_per_key`, `mcp_per_team`, `mcp_server` and `budget`.
impl fmt::Display for Exceeded {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let allowed = self.allowed;
        match &self.limit {
            Limit::TenantRate => write!(
                f,
                "Rate limit exceeded: the tenant may make {allowed} calls a minute (`quotas.calls_per_minute`)"
            ),
            Limit::TenantParallel => write!(
                f,
                "Too many calls at once: the tenant may have {allowed} in flight (`quotas.calls_in_flight`)"
            ),
            Limit::ServerRate(_) => {
                write!(f, "Rate limit exceeded for mcp_server: it takes {allowed} calls a minute (`rpm`)")
            }
            Limit::Rate(id) => write!(
                f,
                "Rate limit exceeded: {} may make {allowed} calls a minute (`rpm_limit`)",
                id.described()
            ),
            Limit::RateOnServer(id, _) => write!(
                f,
                "Rate limit exceeded for mcp_per_{}: {} may make {allowed} calls a minute to this server (`mcp_rpm_limit`)",
                id.kind(),
                id.described()
            ),
            Limit::Parallel(id) => write!(
                f,
                "Too many calls at once: {} may have {allowed} in flight (`max_parallel_requests`)",
                id.described()
            ),
            Limit::Budget(id) => write!(
                f,
                "Budget exceeded: {} has spent its budget of {allowed} (`max_budget`)",
                id.described()
            ),
            Limit::RunCalls => {
                return write!(
                    f,
                    "The run has used its budget of {allowed} calls (`max_calls`). Start a new run"
                );
            }
        }?;
        match self.retry_after_seconds() {
            Some(seconds) => write!(f, ". Retry in {seconds} s"),
            None => f.write_str(". Ask an admin to raise it"),
        }
    }
}
