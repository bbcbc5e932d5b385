//! Reading a tenant's records back.

use std::fmt;
use std::str::FromStr;

use jiff::Timestamp;
use jiff::civil::Date;
use jiff::tz::Offset;
use serde_json::value::RawValue;

use super::codec::as_stored;
use super::{COLUMNS, Kind, LEDGER_SIZE, RecordId, Status};
use crate::db::{Dialect, Row, Sql, Value, params};
use crate::error::{Error, Result};
use crate::store::{Lane, Store};
use crate::time;

const MOST_PER_PAGE: usize = 1000;
const QUICK_TO_READ: i64 = 2000;
const DAY: i64 = 86_400_000_000;

/// Which records. Each field that is set must match.
#[derive(Clone, Debug, Default)]
pub struct Filter {
    /// A key's hash or its alias.
    pub key: Option<String>,
    /// A key's hash only. Use this to confine a caller to its own records: anyone may choose an alias.
    pub key_hash: Option<String>,
    pub user: Option<String>,
    pub team: Option<String>,
    pub organization: Option<String>,
    pub end_user: Option<String>,
    /// A server's id or its name.
    pub server: Option<String>,
    /// The upstream's own name for it.
    pub tool: Option<String>,
    pub session: Option<String>,
    pub run: Option<String>,
    /// Any of these. Empty: all.
    pub statuses: Vec<Status>,
    /// Any of these. Empty: all.
    pub kinds: Vec<Kind>,
    pub id: Option<RecordId>,
    /// Started at or after this time.
    pub since: Option<Timestamp>,
    /// Started before this time.
    pub until: Option<Timestamp>,
    /// A page that goes back looks through this many records at most, and may be short though there are more.
    pub reach: Option<u32>,
}

impl Filter {
    /// Fills each field that a person can search by from `word`, which is given the field's name.
    pub fn from_words(mut word: impl FnMut(&'static str) -> Option<String>) -> Filter {
        Filter {
            key: word("key"),
            server: word("server"),
            tool: word("tool"),
            run: word("run"),
            session: word("session"),
            user: word("user"),
            team: word("team"),
            organization: word("organization"),
            end_user: word("end_user"),
            ..Filter::default()
        }
    }

    /// With no kind given, selects all but listings: clients list far more often than they call.
    pub fn select_kinds(&mut self, kinds: impl IntoIterator<Item = Kind>) {
        self.kinds = kinds.into_iter().collect();
        if self.kinds.is_empty() {
            self.kinds.extend(Kind::ALL.iter().filter(|kind| **kind != Kind::Listing));
        }
    }
}

/// A place between two of a tenant's records, which are in the order in which they reached the database.
/// It says nothing of other tenants. The default is before the first record.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct Cursor(i64);

impl fmt::Display for Cursor {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.fmt(f)
    }
}

impl FromStr for Cursor {
    type Err = Error;

    fn from_str(text: &str) -> Result<Cursor> {
        let place = text.parse().ok().filter(|place| (0..LEDGER_SIZE).contains(place));
        place.map(Cursor).ok_or_else(|| Error::invalid("the cursor is not one that an earlier page gave"))
    }
}

#[derive(Clone, Copy, Debug)]
pub enum Paging {
    /// Newest first, leaving out the `skip` newest.
    Newest { skip: u64 },
    /// Newest first, going back from the cursor.
    Before(Cursor),
    /// Oldest first, going on from the cursor. Following [`Page::newer`] misses no record and repeats none.
    After(Cursor),
}

#[derive(Clone, Debug, Default)]
pub struct Page {
    pub records: Vec<StoredRecord>,
    /// Whether further records match, in the direction of this page.
    pub more: bool,
    /// For [`Paging::Before`]: just before the oldest record here.
    pub older: Cursor,
    /// For [`Paging::After`]: past the newest record here.
    pub newer: Cursor,
}

/// A [`Record`](super::Record) with its outcome.
#[derive(Clone, Debug)]
pub struct StoredRecord {
    pub id: RecordId,
    pub kind: Kind,
    pub status: Status,
    pub started: Timestamp,
    /// `None` while the status is `Unknown` for want of an outcome.
    pub ended: Option<Timestamp>,
    pub spend: f64,
    pub error: Option<String>,
    pub tenant: String,
    pub key_hash: Option<String>,
    pub user: Option<String>,
    pub team: Option<String>,
    pub organization: Option<String>,
    pub end_user: Option<String>,
    pub key_alias: Option<String>,
    pub server_id: Option<String>,
    pub server_name: Option<String>,
    pub tool: Option<String>,
    pub name: Option<String>,
    pub door: Option<String>,
    pub address: Option<String>,
    pub session: Option<String>,
    pub run: Option<String>,
    pub origin: Option<String>,
    pub tags: Option<Box<RawValue>>,
    pub metadata: Option<Box<RawValue>>,
    pub cost_info: Option<Box<RawValue>>,
    pub arguments: Option<Box<RawValue>>,
}

/// The records of one day (UTC), key, user and name as sent.
#[derive(Clone, Debug, PartialEq)]
pub struct DailySpend {
    pub date: Date,
    pub key_hash: Option<String>,
    pub user: Option<String>,
    pub name: Option<String>,
    pub calls: u64,
    pub spend: f64,
}

impl Store {
    /// One page of at most `limit` records, and never more than 1,000.
    pub async fn records(&self, tenant: &str, filter: &Filter, paging: Paging, limit: usize) -> Result<Page> {
        let limit = limit.clamp(1, MOST_PER_PAGE);
        self.search(tenant, filter, move |sql, mut search| {
            let (order, skip) = match paging {
                Paging::Newest { skip } => ("DESC", skip.min(LEDGER_SIZE as u64)),
                Paging::Before(cursor) => {
                    search.upto = search.upto.min(cursor.0);
                    ("DESC", 0)
                }
                Paging::After(cursor) => {
                    search.after = search.after.max(cursor.0);
                    ("ASC", 0)
                }
            };
            let is_cut = order == "DESC" && search.cut(sql)?;
            let tail = format!("ORDER BY seq {order} LIMIT {} OFFSET {skip}", limit + 1);
            let mut rows = search.run(sql, &COLUMNS.join(","), &tail, |mut row| (row.int(), read(row)))?;
            let more = rows.len() > limit;
            rows.truncate(limit);

            let places = rows.iter().map(|(seq, _)| seq - search.base);
            let oldest = places.clone().min().filter(|_| more || !is_cut);
            let older = oldest.map_or(search.after, |oldest| oldest - 1);
            // Where the search ran to the end, the next one need not read the same records again.
            let to_the_end = if order == "ASC" { !more } else { skip == 0 };
            let newer = places.max().filter(|_| !to_the_end).unwrap_or(search.upto);
            let records = rows.into_iter().filter_map(|(_, record)| record).collect();
            Ok(Page { records, more: more || is_cut, older: Cursor(older), newer: Cursor(newer) })
        })
        .await
    }

    /// How many records match. This reads all of them, or all in the filter's span of time.
    pub async fn count_records(&self, tenant: &str, filter: &Filter) -> Result<u64> {
        self.search(tenant, filter, |sql, search| {
            Ok(search.run(sql, "count(*)", "", |mut row| row.int() as u64)?.pop().unwrap_or(0))
        })
        .await
    }

    /// Totals of the records that match, oldest day first.
    pub async fn daily_spend(&self, tenant: &str, filter: &Filter) -> Result<Vec<DailySpend>> {
        self.search(tenant, filter, |sql, search| {
            let columns = format!("started / {DAY}, key_hash, user_id, name, count(*), sum(spend)");
            search.run(sql, &columns, "GROUP BY 1, 2, 3, 4 ORDER BY 1", |mut row| DailySpend {
                date: Offset::UTC.to_datetime(time::timestamp(row.int() * DAY)).date(),
                key_hash: row.maybe_string(),
                user: row.maybe_string(),
                name: row.maybe_string(),
                calls: row.int() as u64,
                spend: row.float(),
            })
        })
        .await
    }

    async fn search<T: Send + 'static>(
        &self,
        tenant: &str,
        filter: &Filter,
        work: impl FnOnce(&mut dyn Sql, Search) -> Result<T> + Send + 'static,
    ) -> Result<T> {
        let (tenant, filter) = (as_stored(tenant), filter.clone());
        self.run(Lane::Search, move |store| {
            store.database.read(|sql| {
                let query = "SELECT number, erased, issued FROM ledgers WHERE tenant = $1";
                let ledger = sql.one(query, params![&tenant], |mut row| [row.int(), row.int(), row.int()])?;
                let [number, after, upto] = ledger.unwrap_or_default();
                work(sql, Search { filter, base: number * LEDGER_SIZE, after, upto })
            })
        })
        .await
    }
}

/// A filter over a stretch of one tenant's ledger.
struct Search {
    filter: Filter,
    base: i64,
    after: i64,
    upto: i64,
}

impl Search {
    /// Narrows the stretch to the filter's reach, and says whether that leaves records out.
    fn cut(&mut self, sql: &mut dyn Sql) -> Result<bool> {
        let after = self.filter.reach.map_or(0, |reach| self.upto - i64::from(reach));
        if after <= self.after {
            return Ok(false);
        }
        let query = "SELECT seq FROM records WHERE seq > $1 AND seq <= $2 ORDER BY seq LIMIT 1";
        let is_cut = sql.number(query, params![self.base + self.after, self.base + after])? > 0;
        self.after = after;
        Ok(is_cut)
    }

    fn run<T>(
        &self,
        sql: &mut dyn Sql,
        columns: &str,
        tail: &str,
        read: impl FnMut(Row<'_>) -> T,
    ) -> Result<Vec<T>> {
        let filter = &self.filter;
        let words = [
            ("(key_hash = # OR key_alias = #)", &filter.key),
            ("key_hash = #", &filter.key_hash),
            ("user_id = #", &filter.user),
            ("team_id = #", &filter.team),
            ("organization_id = #", &filter.organization),
            ("end_user = #", &filter.end_user),
            ("(server_id = # OR server_name = #)", &filter.server),
            ("tool = #", &filter.tool),
            ("session = #", &filter.session),
            ("run = #", &filter.run),
        ]
        .map(|(test, word)| (test, word.as_deref().map(as_stored)));
        let floor = |time: Option<Timestamp>| time.map(|time| RecordId::floor(time.as_microsecond()));
        let (since, until) = (floor(filter.since), floor(filter.until));
        let ids = [("id = #", filter.id), ("id >= #", since), ("id < #", until)];

        let (after, upto) = self.stretch(sql, since, until)?;
        let mut tests = vec![("seq > #", Value::from(after)), ("seq <= #", Value::from(upto))];
        tests.extend(words.iter().filter_map(|(test, word)| Some((*test, Value::from(word.as_ref()?)))));
        tests.extend(ids.iter().filter_map(|(test, id)| Some((*test, Value::from(&id.as_ref()?.0[..])))));
        let (tests, params): (Vec<_>, Vec<_>) = tests.into_iter().unzip();
        let mut tests: Vec<String> =
            (1..).zip(tests).map(|(place, test): (u32, _)| test.replace('#', &format!("${place}"))).collect();
        tests.extend(any_of("status", filter.statuses.iter().map(|status| status.name())));
        tests.extend(any_of("kind", filter.kinds.iter().map(|kind| kind.name())));
        sql.all(&format!("SELECT {columns} FROM records WHERE {} {tail}", tests.join(" AND ")), &params, read)
    }

    /// The `seq` values to read. SQLite has no statistics to tell it that a span of time is the shorter way
    /// in, so for it the span is looked up first.
    fn stretch(
        &self,
        sql: &mut dyn Sql,
        since: Option<RecordId>,
        until: Option<RecordId>,
    ) -> Result<(i64, i64)> {
        let (after, upto) = (self.base + self.after, self.base + self.upto);
        if sql.dialect() != Dialect::Sqlite || since.or(until).is_none() || upto - after < QUICK_TO_READ {
            return Ok((after, upto));
        }
        let (since, until) = (since.map_or([0; 16], |id| id.0), until.map_or([0xff; 16], |id| id.0));
        let query = "SELECT min(seq) - 1, max(seq) FROM records INDEXED BY records_by_id \
                     WHERE id >= $1 AND id < $2 AND seq > $3 AND seq <= $4";
        let found =
            sql.one(query, params![&since[..], &until[..], after, upto], |mut row| (row.int(), row.int()))?;
        Ok(found.unwrap_or_default())
    }
}

fn any_of(column: &str, names: impl Iterator<Item = &'static str>) -> Option<String> {
    let names: Vec<_> = names.collect();
    (!names.is_empty()).then(|| format!("{column} IN ('{}')", names.join("','")))
}

/// `None` for a kind or a status that only a later version knows.
fn read(mut row: Row<'_>) -> Option<StoredRecord> {
    let json = |text: Option<String>| RawValue::from_string(text?).ok();
    Some(StoredRecord {
        id: RecordId::from_column(row.blob()),
        kind: row.text().parse().ok()?,
        status: row.text().parse().ok()?,
        started: time::timestamp(row.int()),
        ended: row.maybe_int().map(time::timestamp),
        spend: row.float(),
        error: row.maybe_string(),
        tenant: row.string(),
        key_hash: row.maybe_string(),
        user: row.maybe_string(),
        team: row.maybe_string(),
        organization: row.maybe_string(),
        end_user: row.maybe_string(),
        key_alias: row.maybe_string(),
        server_id: row.maybe_string(),
        server_name: row.maybe_string(),
        tool: row.maybe_string(),
        name: row.maybe_string(),
        door: row.maybe_string(),
        address: row.maybe_string(),
        session: row.maybe_string(),
        run: row.maybe_string(),
        origin: row.maybe_string(),
        tags: json(row.maybe_string()),
        metadata: json(row.maybe_string()),
        cost_info: json(row.maybe_string()),
        arguments: json(row.maybe_string()),
    })
}
