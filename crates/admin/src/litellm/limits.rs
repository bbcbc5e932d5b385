//! Rate limits, budgets and what has been spent against them.

use jiff::Timestamp;
use toolyard_config::parse_duration;
use toolyard_policy::Limits;

use super::source::{BUDGETS, Row, Source, unreadable};

#[derive(Clone, Copy, Default)]
pub(super) struct Spent {
    /// Against the budget as it now stands.
    pub(super) current: f64,
    pub(super) lifetime: f64,
}

#[derive(Default)]
pub(super) struct Allowance {
    pub(super) limits: Limits,
    /// The budget's period as it was written.
    pub(super) duration: Option<String>,
    pub(super) spent: Spent,
    /// It also has budgets over several windows, which toolyard lacks.
    pub(super) has_windows: bool,
}

impl Allowance {
    /// From a row's own columns, and where those are unset, from the budget that it refers to.
    pub(super) fn of(row: &Row, source: &Source) -> Result<Allowance, String> {
        let shared =
            row.text("budget_id").map(|id| source.row(BUDGETS, &[id]).ok_or("its budget is missing"));
        let shared = shared.transpose()?;
        let holder = |column| shared.filter(|_| !row.has(column)).unwrap_or(row);
        let mut limits = Limits {
            rpm: holder("rpm_limit").read("rpm_limit")?,
            parallel: holder("max_parallel_requests").read("max_parallel_requests")?,
            server_rpm: Row::new(row.json("metadata")).read("mcp_rpm_limit")?,
            budget: holder("max_budget").read::<Option<f64>>("max_budget")?.map(|budget| budget.max(0.0)),
            ..Limits::default()
        };

        let timing = holder("budget_duration");
        let duration = timing.text("budget_duration").map(toolyard_config::period_as_duration);
        let period = duration.map(parse_duration).transpose().map_err(|_| unreadable("budget_duration"))?;
        limits.budget_period_seconds = period.map(|period| period.as_secs().max(1));
        let spend: f64 = row.read("spend")?;
        let is_over = timing.time("budget_reset_at")?.is_some_and(|reset| reset <= Timestamp::now());
        let spent = match period {
            None => Spent { current: spend, lifetime: spend },
            Some(_) => Spent {
                current: if is_over { 0.0 } else { spend },
                lifetime: spend.max(row.read("total_spend")?),
            },
        };
        let has_windows = holder("budget_limits").has("budget_limits");
        Ok(Allowance { limits, duration: duration.map(str::to_owned), spent, has_windows })
    }

    /// Takes the lower of each rate, and the budget that has less left. Says whether `other` limits anything.
    pub(super) fn tighten(&mut self, other: Allowance) -> bool {
        let lower = |own: Option<u64>, other: Option<u64>| own.into_iter().chain(other).min();
        let left =
            |of: &Allowance| of.limits.budget.map_or(f64::INFINITY, |budget| budget - of.spent.current);
        self.limits.rpm = lower(self.limits.rpm, other.limits.rpm);
        self.limits.parallel = lower(self.limits.parallel, other.limits.parallel);
        self.has_windows |= other.has_windows;
        if left(&other) < left(self) {
            self.limits.budget = other.limits.budget;
            self.limits.budget_period_seconds = other.limits.budget_period_seconds;
            (self.duration, self.spent) = (other.duration, other.spent);
        }
        other.limits != Limits::default()
    }
}
