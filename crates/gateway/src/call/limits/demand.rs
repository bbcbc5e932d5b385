//! What one call asks of the limits that it is under.

use std::time::Duration;

use jiff::Timestamp;
use toolyard_config::Quotas;
use toolyard_policy::{Details, Principal, PrincipalId, ServerRules, Standing};
use toolyard_store::Period;

use super::{Exceeded, Limit};

pub(crate) enum Demand {
    /// One of so many calls a minute.
    Rate(Limit, u64),
    /// One of so many places among the calls in flight.
    Place(Limit, u64),
    Money(Payment),
}

pub(crate) struct Payment {
    pub(super) purse: Purse,
    pub(super) price: f64,
    pub(super) budget: Option<f64>,
    /// The payer's, which tell it from an earlier one of its name.
    pub(super) details: Details,
}

/// A payer's money in one period, or with none in its whole life.
#[derive(Clone)]
pub(super) struct Purse {
    pub(super) payer: PrincipalId,
    pub(super) period: Option<Period>,
}

impl Demand {
    /// `price` is `None` for a later round of a call, which only takes a place again. Where no limit or price
    /// applies, nothing is allocated.
    pub(crate) fn of_call(
        quotas: &Quotas,
        standing: &Standing<'_>,
        server: &ServerRules,
        price: Option<f64>,
    ) -> Vec<Demand> {
        let mut demands = Vec::new();
        demands.extend(quotas.calls_in_flight.map(|most| Demand::Place(Limit::TenantParallel, most as u64)));
        for principal @ Principal { id, limits, .. } in standing.principals() {
            if let Some(price) = price.filter(|price| *price > 0.0 || limits.budget.is_some()) {
                let (purse, details) = (Purse::current(principal), principal.details.clone());
                demands.push(Demand::Money(Payment { purse, price, budget: limits.budget, details }));
            }
            demands.extend(limits.parallel.map(|most| Demand::Place(Limit::Parallel(id.clone()), most)));
        }
        if price.is_some() {
            demands.extend(quotas.calls_per_minute.map(|most| Demand::Rate(Limit::TenantRate, most)));
            demands.extend(server.rpm.map(|most| Demand::Rate(Limit::ServerRate(server.id.clone()), most)));
            for Principal { id, limits, .. } in standing.principals() {
                let on_server = |most| Demand::Rate(Limit::RateOnServer(id.clone(), server.id.clone()), most);
                demands.extend(limits.rpm.map(|most| Demand::Rate(Limit::Rate(id.clone()), most)));
                demands.extend(limits.rpm_for(server).map(on_server));
            }
        }
        demands
    }

    /// `rest_of_minute` only matters to a rate.
    pub(super) fn refusal(&self, rest_of_minute: Duration) -> Exceeded {
        match self {
            Demand::Rate(limit, most) => Exceeded::new(limit.clone(), *most as f64, Some(rest_of_minute)),
            Demand::Place(limit, most) => {
                Exceeded::new(limit.clone(), *most as f64, Some(Duration::from_secs(1)))
            }
            Demand::Money(Payment { purse, budget, .. }) => {
                let wait =
                    purse.period.map(|period| Timestamp::now().duration_until(period.end()).unsigned_abs());
                Exceeded::new(Limit::Budget(purse.payer.clone()), budget.unwrap_or_default(), wait)
            }
        }
    }
}

impl Payment {
    /// The total from which calls are refused. Prices are decimal and sums binary, so ten times 0.1 falls a hair
    /// short of 1.
    pub(super) fn ceiling(&self) -> Option<f64> {
        self.budget.map(|budget| budget - budget * 1e-9)
    }
}

impl Purse {
    pub(super) fn current(principal: &Principal) -> Purse {
        let length = principal.limits.budget_period_seconds;
        Purse {
            payer: principal.id.clone(),
            period: length.map(|seconds| Period::containing(Timestamp::now(), seconds)),
        }
    }

    /// What it has in common with the payer's purses of other periods of that length.
    pub(super) fn series(&self) -> (PrincipalId, u64) {
        (self.payer.clone(), self.period.map_or(0, Period::seconds))
    }
}
