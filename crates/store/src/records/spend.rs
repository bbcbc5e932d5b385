//! What each principal has spent. It is written with the records, and outlives them.

use std::collections::BTreeMap;
use std::str::FromStr;
use std::time::Duration;

use jiff::Timestamp;

use super::record::stored_enum;
use super::{Ending, codec};
use crate::db::{Row, Sql, Value, params, placeholders};
use crate::error::{Error, Result};
use crate::store::{Lane, Store};
use crate::time;

/// How late a write may show up after its own timestamp: a slow commit, or another machine's clock.
const OVERLAP: Duration = Duration::from_secs(60);
const ROWS_PER_UPSERT: usize = 128;

stored_enum! {
    /// The kinds of principal that a call's spend counts against.
    Payer, "a payer" {
        Key = "key",
        User = "user",
        Team = "team",
        Organization = "organization",
        EndUser = "end_user",
    }
}

/// One stretch of a budget that starts afresh. Periods are counted from 1970, so days begin at midnight
/// UTC. A call counts towards the period in which it ends.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct Period {
    seconds: u32,
    number: i64,
}

impl Period {
    const LIFETIME: Period = Period { seconds: 0, number: 0 };

    pub fn containing(time: Timestamp, seconds: u64) -> Period {
        let seconds = u32::try_from(seconds).unwrap_or(u32::MAX).max(1);
        Period { seconds, number: time.as_second().div_euclid(seconds.into()) }
    }

    pub fn seconds(self) -> u64 {
        self.seconds.into()
    }

    /// When the budget starts afresh.
    pub fn end(self) -> Timestamp {
        time::timestamp((self.number + 1).saturating_mul(self.seconds.into()).saturating_mul(1_000_000))
    }
}

/// A total so far, from every process on the database, without what is still in their journals.
#[derive(Clone, Debug, PartialEq)]
pub struct Spend {
    pub tenant: String,
    pub payer: Payer,
    /// A key's hash, or the id of anything else.
    pub id: String,
    /// `None` for the payer's whole life. Otherwise the latest period in which it spent, which may be over.
    pub period: Option<Period>,
    pub amount: f64,
}

impl Spend {
    pub(super) fn replace(&self, sql: &mut dyn Sql) -> Result<()> {
        let Period { seconds, number } = self.period.unwrap_or(Period::LIFETIME);
        let upsert = "INSERT INTO spend VALUES ($1, $2, $3, $4, $5, $6, $7) \
                      ON CONFLICT (tenant, payer, id, period_seconds) DO UPDATE \
                      SET period_number = $5, amount = $6, updated = $7";
        let (payer, seconds, amount) = (self.payer.name(), i64::from(seconds), Value::Float(self.amount));
        sql.execute(upsert, params![&self.tenant, payer, &self.id, seconds, number, amount, time::now()])
            .map(drop)
    }
}

/// How far [`Store::all_spend`] has read. The default is the very beginning.
#[derive(Clone, Copy, Debug, Default)]
pub struct SpendMark(i64);

const SELECT: &str = "SELECT tenant, payer, id, period_seconds, period_number, amount FROM spend";

impl Store {
    /// The totals of all tenants that changed after `since`, perhaps with some that did not, and the mark
    /// for the next call.
    pub async fn all_spend(&self, since: SpendMark) -> Result<(Vec<Spend>, SpendMark)> {
        self.run(Lane::Read, move |store| {
            let mark = SpendMark(time::ago(OVERLAP));
            let query = format!("{SELECT} WHERE updated >= $1");
            Ok((store.database.read(|sql| select(sql, &query, params![since.0]))?, mark))
        })
        .await
    }

    /// One payer's totals: its lifetime one first, then one for each length of period. None if it spent nothing.
    pub async fn spend(&self, tenant: &str, payer: Payer, id: &str) -> Result<Vec<Spend>> {
        let (tenant, id) = (codec::as_stored(tenant), codec::as_stored(id));
        self.run(Lane::Read, move |store| {
            let query =
                format!("{SELECT} WHERE tenant = $1 AND payer = $2 AND id = $3 ORDER BY period_seconds");
            store.database.read(|sql| select(sql, &query, params![&tenant, payer.name(), &id]))
        })
        .await
    }
}

fn select(sql: &mut dyn Sql, query: &str, params: &[Value<'_>]) -> Result<Vec<Spend>> {
    let read = |mut row: Row<'_>| {
        let (tenant, payer, id) = (row.string(), row.text().parse().ok()?, row.string());
        let period = Period { seconds: row.int().try_into().ok()?, number: row.int() };
        Some(Spend { tenant, payer, id, period: (period.seconds > 0).then_some(period), amount: row.float() })
    };
    Ok(sql.all(query, params, read)?.into_iter().flatten().collect())
}

/// The spend of one batch of records: by payer, length of period, id and tenant, the latest period's
/// number and its amount.
#[derive(Default)]
pub(super) struct Charges<'a>(BTreeMap<Account<'a>, (i64, f64)>);

type Account<'a> = (Payer, u32, &'a str, &'a str);

impl<'a> Charges<'a> {
    /// `ids` are the payers' ids, in the order of [`Payer::ALL`].
    pub(super) fn add(
        &mut self,
        tenant: &'a str,
        ids: impl Iterator<Item = Option<&'a str>>,
        ending: &Ending<'_>,
    ) {
        if ending.spend == 0.0 {
            return;
        }
        for ((&payer, id), seconds) in Payer::ALL.iter().zip(ids).zip(ending.periods) {
            let Some(id) = id else { continue };
            let current =
                (seconds > 0).then(|| Period::containing(time::timestamp(ending.ended), seconds.into()));
            for period in std::iter::once(Period::LIFETIME).chain(current) {
                let (number, amount) = self.0.entry((payer, period.seconds, id, tenant)).or_default();
                if *number < period.number {
                    (*number, *amount) = (period.number, 0.0);
                }
                if *number == period.number {
                    *amount += ending.spend;
                }
            }
        }
    }

    pub(super) fn save(self, sql: &mut dyn Sql) -> Result<()> {
        const WIDTH: usize = 7;
        let (mut values, now) = (Vec::new(), time::now());
        for ((payer, seconds, id, tenant), (number, amount)) in self.0 {
            let (seconds, amount) = (i64::from(seconds), Value::Float(amount));
            values.extend_from_slice(params![tenant, payer.name(), id, seconds, number, amount, now]);
        }
        for values in values.chunks(ROWS_PER_UPSERT * WIDTH) {
            let upsert = format!(
                "INSERT INTO spend VALUES {} ON CONFLICT (tenant, payer, id, period_seconds) DO UPDATE SET \
                     amount = excluded.amount \
                         + CASE WHEN spend.period_number = excluded.period_number THEN spend.amount ELSE 0 END, \
                     period_number = excluded.period_number, updated = excluded.updated \
                 WHERE spend.period_number <= excluded.period_number",
                placeholders(values.len() / WIDTH, WIDTH)
            );
            sql.execute(&upsert, values)?;
        }
        Ok(())
    }
}
