//! What this process has counted itself. Without Redis, it decides by that.

use std::collections::HashMap;
use std::time::{Duration, Instant};

use toolyard_policy::PrincipalId;
use toolyard_store::Period;

use super::demand::{Demand, Purse};
use super::{Exceeded, Limit};

const MINUTE: Duration = Duration::from_secs(60);
/// Within this time a replica has stored its own spend and read the others'.
const SPEND_LAG: Duration = Duration::from_secs(3);

/// Each map has at most one entry for each principal and server that exists.
#[derive(Default)]
pub(super) struct Counters {
    minutes: HashMap<Limit, Minute>,
    places: HashMap<Limit, u64>,
    balances: HashMap<(PrincipalId, u64), Balance>,
}

/// It begins with its first call.
#[derive(Clone, Copy)]
struct Minute {
    began: Instant,
    calls: u64,
    /// Those of them that Redis has not heard of.
    untold: u64,
}

#[derive(Clone, Copy, Default)]
pub(super) struct Balance {
    period: Option<Period>,
    /// The database's total when it was last read.
    pub(super) stored: f64,
    /// That, and what this process has spent since.
    spent: f64,
    /// The prices of this process's calls in flight.
    held: f64,
}

impl Balance {
    pub(super) fn total(self) -> f64 {
        self.spent + self.held
    }
}

impl Counters {
    /// Whether each demand fits into this process's share of its limit, as one of `replicas`.
    pub(super) fn check(&self, demands: &[Demand], replicas: u64, now: Instant) -> Result<(), Exceeded> {
        self.check_budgets(demands)?;
        let split = (replicas > 1).then_some(replicas);
        // Rounded up, or a limit below the number of replicas would admit nothing.
        let is_used_up = |used: u64, most: u64| used >= most.div_ceil(replicas.max(1));
        for demand in demands {
            let refusal = match demand {
                Demand::Rate(limit, most) => {
                    let Minute { began, calls, .. } = self.minute(limit, now);
                    is_used_up(calls, *most).then(|| demand.refusal(MINUTE - (now - began)))
                }
                Demand::Place(limit, most) => {
                    let taken = self.places.get(limit).copied().unwrap_or(0);
                    is_used_up(taken, *most).then(|| demand.refusal(Duration::ZERO))
                }
                // What is split is the rest of the budget, anew at each reading of the database.
                Demand::Money(payment) => {
                    let balance = self.balance(&payment.purse);
                    let if_all_did = balance.stored + (balance.total() - balance.stored) * replicas as f64;
                    let is_over = payment.ceiling().is_some_and(|most| if_all_did >= most);
                    payment.budget.filter(|_| is_over && split.is_some() && payment.price > 0.0).map(
                        |budget| {
                            Exceeded::new(
                                Limit::BudgetShare(payment.purse.payer.clone()),
                                budget,
                                Some(SPEND_LAG),
                            )
                        },
                    )
                }
            };
            if let Some(refusal) = refusal {
                return Err(Exceeded { split, ..refusal });
            }
        }
        Ok(())
    }

    /// Refuses what is over a budget whatever the other replicas have done.
    pub(super) fn check_budgets(&self, demands: &[Demand]) -> Result<(), Exceeded> {
        let is_spent = |demand: &&Demand| match demand {
            Demand::Money(payment) => {
                payment.ceiling().is_some_and(|most| self.balance(&payment.purse).total() >= most)
            }
            _ => false,
        };
        demands.iter().find(is_spent).map_or(Ok(()), |demand| Err(demand.refusal(Duration::ZERO)))
    }

    pub(super) fn take(&mut self, demands: &[Demand], is_in_redis: bool, now: Instant) {
        for demand in demands {
            match demand {
                Demand::Rate(limit, _) => {
                    let mut minute = self.minute(limit, now);
                    minute.calls += 1;
                    minute.untold += u64::from(!is_in_redis);
                    self.minutes.insert(limit.clone(), minute);
                }
                Demand::Place(limit, _) => *self.places.entry(limit.clone()).or_default() += 1,
                Demand::Money(payment) => self.balance_mut(&payment.purse).held += payment.price,
            }
        }
    }

    pub(super) fn free_place(&mut self, limit: &Limit) {
        match self.places.get_mut(limit) {
            Some(taken) if *taken > 1 => *taken -= 1,
            _ => drop(self.places.remove(limit)),
        }
    }

    /// Ends the hold on `price`, which is either spent or given back.
    pub(super) fn release(&mut self, purse: &Purse, price: f64, is_spent: bool) {
        if let Some(balance) = self.balances.get_mut(&purse.series()).filter(|it| it.period == purse.period) {
            balance.held = (balance.held - price).max(0.0);
            balance.spent += if is_spent { price } else { 0.0 };
        }
    }

    /// The calls of this minute that were admitted without Redis. The caller is about to tell it of them.
    pub(super) fn take_untold(&mut self, limit: &Limit, now: Instant) -> u64 {
        let minute = self.minutes.get_mut(limit).filter(|minute| now - minute.began < MINUTE);
        minute.map_or(0, |minute| std::mem::take(&mut minute.untold))
    }

    /// It could not be told after all.
    pub(super) fn put_back_untold(&mut self, limit: &Limit, calls: u64) {
        if let Some(minute) = self.minutes.get_mut(limit) {
            minute.untold += calls;
        }
    }

    pub(super) fn learn(&mut self, purse: &Purse, stored: f64) {
        let balance = self.balance_mut(purse);
        balance.stored = balance.stored.max(stored);
        balance.spent = balance.spent.max(stored);
    }

    pub(super) fn forget(&mut self, purse: &Purse) {
        self.balances.remove(&purse.series());
        self.balances.remove(&(purse.payer.clone(), 0));
    }

    pub(super) fn sweep(&mut self, exists: impl Fn(&PrincipalId) -> bool) {
        self.minutes.retain(|_, minute| minute.began.elapsed() < MINUTE);
        self.balances.retain(|(payer, _), _| exists(payer));
    }

    pub(super) fn balance(&self, purse: &Purse) -> Balance {
        let counted = self.balances.get(&purse.series()).filter(|balance| balance.period >= purse.period);
        counted.copied().unwrap_or_default()
    }

    fn balance_mut(&mut self, purse: &Purse) -> &mut Balance {
        let balance = self.balances.entry(purse.series()).or_default();
        if balance.period < purse.period {
            *balance = Balance { period: purse.period, ..Balance::default() };
        }
        balance
    }

    fn minute(&self, limit: &Limit, now: Instant) -> Minute {
        let current = self.minutes.get(limit).copied().filter(|minute| now - minute.began < MINUTE);
        current.unwrap_or(Minute { began: now, calls: 0, untold: 0 })
    }
}

#[cfg(test)]
mod tests {
    use super::super::demand::Payment;
    use super::*;

    /// Takes `demand` until it is refused.
    fn fill(counters: &mut Counters, demand: Demand, replicas: u64, now: Instant) -> (u64, Exceeded) {
        let (demands, mut admitted) = ([demand], 0);
        loop {
            match counters.check(&demands, replicas, now) {
                Ok(()) => counters.take(&demands, false, now),
                Err(refusal) => return (admitted, refusal),
            }
            admitted += 1;
        }
    }

    #[test]
    fn a_share_is_the_limit_over_the_replicas_rounded_up() {
        for (most, replicas, share) in [(600, 1, 600), (600, 3, 200), (10, 3, 4), (1, 3, 1), (0, 3, 0)] {
            for demand in [Demand::Rate, Demand::Place].map(|kind| kind(Limit::TenantRate, most)) {
                let (admitted, refusal) = fill(&mut Counters::default(), demand, replicas, Instant::now());
                assert_eq!((admitted, refusal.to_string().contains("share")), (share, replicas > 1));
            }
        }
    }

    #[test]
    fn a_minute_starts_afresh_and_its_calls_are_told_once() {
        let (mut counters, start) = (Counters::default(), Instant::now());
        for now in [start, start + MINUTE] {
            assert_eq!(fill(&mut counters, Demand::Rate(Limit::TenantRate, 5), 1, now).0, 5);
        }
        assert_eq!([(); 2].map(|()| counters.take_untold(&Limit::TenantRate, start + MINUTE)), [5, 0]);
    }

    #[test]
    fn the_rest_of_a_budget_is_split_anew_at_each_reading() {
        let purse = Purse { payer: PrincipalId::Team("t".into()), period: None };
        let mut counters = Counters::default();
        for (stored, share) in [(0.0, 10), (18.0, 4), (29.0, 1), (30.0, 0)] {
            counters.learn(&purse, stored);
            let payment =
                Payment { purse: purse.clone(), price: 1.0, budget: Some(30.0), details: Default::default() };
            let (admitted, refusal) = fill(&mut counters, Demand::Money(payment), 3, Instant::now());
            assert_eq!((admitted, matches!(refusal.limit, Limit::Budget(_))), (share, stored >= 29.0));
            (0..admitted).for_each(|_| counters.release(&purse, 1.0, true));
        }
    }
}
