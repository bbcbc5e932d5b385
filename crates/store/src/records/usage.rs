//! How many calls a tenant made, how they went and who made them, read from the tallies alone.

use std::collections::BTreeMap;
use std::ops::AddAssign;
use std::time::Duration;

use jiff::Timestamp;

use super::codec::as_stored;
use super::tally::{self, KEY, LATENCY, Mark, TOOL};
use crate::db::{Row, Sql, params};
use crate::error::Result;
use crate::store::{Lane, Store};
use crate::time;

const MOST_RANKED: usize = 8;
const BANDS_PER_DOUBLING: f64 = 4.0;
const SUMS: &str = "CAST(sum(calls) AS BIGINT), CAST(sum(failed) AS BIGINT), CAST(sum(denied) AS BIGINT), \
                    CAST(sum(micros) AS BIGINT)";

/// The time up to now, in slots of one length. The last slot is not over yet.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Window {
    Hour,
    Day,
    Week,
    Month,
}

impl Window {
    pub(crate) const ALL: [Window; 4] = [Window::Hour, Window::Day, Window::Week, Window::Month];

    pub(crate) fn slot_length(self) -> Duration {
        Duration::from_secs(self.span() as u64)
    }

    pub fn length(self) -> Duration {
        self.slot_length() * self.shape().1 as u32
    }

    /// The seconds in a slot, and the number of slots.
    fn shape(self) -> (i64, i64) {
        match self {
            Window::Hour => (60, 60),
            Window::Day => (1800, 48),
            Window::Week => (4 * 3600, 42),
            Window::Month => (86_400, 30),
        }
    }

    pub(super) fn span(self) -> i64 {
        self.shape().0
    }

    pub(super) fn first_slot(self, now: i64) -> i64 {
        now / 1_000_000 / self.span() + 1 - self.shape().1
    }
}

/// Of the calls that have ended. Listings and changes are no calls.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Counts {
    pub calls: u64,
    pub failed: u64,
    pub denied: u64,
    /// What those that were not denied took in all.
    pub(crate) micros: u64,
}

impl AddAssign for Counts {
    fn add_assign(&mut self, more: Counts) {
        self.calls += more.calls;
        self.failed += more.failed;
        self.denied += more.denied;
        self.micros += more.micros;
    }
}

impl Counts {
    pub fn mean(&self) -> Option<Duration> {
        self.micros.checked_div(self.calls - self.denied).map(Duration::from_micros)
    }

    fn read(row: &mut Row<'_>) -> Counts {
        let [calls, failed, denied, micros] = [(); 4].map(|()| row.int() as u64);
        Counts { calls, failed, denied, micros }
    }
}

/// How many calls took how long, in bands that are each 19% wide.
#[derive(Clone, Debug, Default)]
pub struct Latencies(BTreeMap<u32, u64>);

impl Latencies {
    pub(super) fn band(micros: u64) -> u32 {
        ((micros.max(1) as f64).log2() * BANDS_PER_DOUBLING) as u32
    }

    /// The time within which this share of the calls ended. It lies in the right band.
    pub fn quantile(&self, share: f64) -> Option<Duration> {
        let mut rank = share * self.0.values().sum::<u64>() as f64;
        for (&band, &calls) in self.0.iter().filter(|(_, calls)| **calls > 0) {
            if rank <= calls as f64 {
                let micros = ((f64::from(band) + rank / calls as f64) / BANDS_PER_DOUBLING).exp2();
                return Some(Duration::from_micros(micros as u64));
            }
            rank -= calls as f64;
        }
        None
    }
}

#[derive(Clone, Debug, Default)]
pub struct Slot {
    pub start: Timestamp,
    pub counts: Counts,
    pub latencies: Latencies,
}

impl Slot {
    fn add(&mut self, band: u32, counts: Counts) {
        self.counts += counts;
        *self.latencies.0.entry(band).or_default() += counts.calls - counts.denied;
    }
}

/// A tool or a key, with its counts over a whole window.
#[derive(Clone, Debug)]
pub struct Ranked {
    /// The id of the tool's server, or the key's hash.
    pub id: String,
    /// The server's own name for the tool. Empty for a key.
    pub tool: String,
    /// The server's name, or the key's alias, at the time of a call. It may be empty.
    pub label: String,
    pub counts: Counts,
}

#[derive(Clone, Debug, Default)]
pub struct Usage {
    /// The oldest first, empty ones too.
    pub slots: Vec<Slot>,
    pub whole: Slot,
    /// The busiest first.
    pub tools: Vec<Ranked>,
    pub keys: Vec<Ranked>,
    /// The tools of which at least five calls, and half of all, failed.
    pub failing: Vec<Ranked>,
    /// How many of the newest records are not in these figures yet.
    pub uncounted: u64,
}

impl Store {
    /// What it costs depends on how many tools and keys were used, and not on how many records there are.
    pub async fn usage(&self, tenant: &str, window: Window) -> Result<Usage> {
        let tenant = as_stored(tenant);
        self.run(Lane::Search, move |store| {
            tally::step(&store.database, &tenant)?;
            store.database.read(|sql| read(sql, &tenant, window))
        })
        .await
    }
}

fn read(sql: &mut dyn Sql, tenant: &str, window: Window) -> Result<Usage> {
    let ((span, count), first) = (window.shape(), window.first_slot(time::now()));
    let slot = |number: i64| Slot { start: time::timestamp(number * span * 1_000_000), ..Slot::default() };
    let slots = (first..first + count).map(slot).collect();
    let mut usage = Usage { slots, whole: slot(first), ..Usage::default() };
    let Some(mark) = Mark::read(sql, tenant)?.filter(|mark| mark.is_current) else { return Ok(usage) };
    usage.uncounted = mark.uncounted();

    let shown = "FROM tallies WHERE ledger = $1 AND span = $2 AND facet = $3 AND slot >= $4";
    let query = format!("SELECT slot, subject, calls, failed, denied, micros {shown}");
    sql.each(&query, params![mark.ledger, span, LATENCY, first], &mut |mut row| {
        let (slot, band) = (row.int() - first, row.text().parse().unwrap_or_default());
        // Another machine's clock may be ahead.
        let (slot, counts) = (slot.min(count - 1) as usize, Counts::read(&mut row));
        usage.slots[slot].add(band, counts);
        usage.whole.add(band, counts);
        Ok(())
    })?;
    let mut ranked = |facet: &str, order: &str| {
        let query = format!(
            "SELECT subject, detail, max(label), {SUMS} {shown} GROUP BY subject, detail {order}, 1, 2 \
             LIMIT {MOST_RANKED}"
        );
        sql.all(&query, params![mark.ledger, span, facet, first], |mut row| Ranked {
            id: row.string(),
            tool: row.string(),
            label: row.string(),
            counts: Counts::read(&mut row),
        })
    };
    usage.tools = ranked(TOOL, "ORDER BY 4 DESC")?;
    usage.keys = ranked(KEY, "ORDER BY 4 DESC")?;
    usage.failing =
        ranked(TOOL, "HAVING sum(failed) >= 5 AND 2 * sum(failed) >= sum(calls) ORDER BY 5 DESC")?;
    Ok(usage)
}
