//! Adds records up into `tallies`, each exactly once.
//!
//! It follows the ledgers with a mark of its own, so shipping pays nothing for it and never waits for it. It runs
//! when the store is tidied, and before the tallies are read.

use std::collections::HashMap;
use std::time::Duration;

use super::LEDGER_SIZE;
use super::usage::{Counts, Latencies, Window};
use crate::db::{Database, Row, Sql, Value, params, placeholders};
use crate::error::Result;
use crate::time;

pub(super) const LATENCY: &str = "latency";
pub(super) const TOOL: &str = "tool";
pub(super) const KEY: &str = "key";

const RECORDS_PER_STEP: i64 = 20_000;
const ROWS_PER_UPSERT: usize = 64;
const MINUTE: i64 = 60_000_000;
/// A call that has not ended by then died with its process, and is never counted.
const LONGEST_CALL: Duration = Duration::from_hours(24);

const CALLS: &str = "SELECT seq, started, ended, kind, status, server_id, tool, server_name, key_hash, key_alias \
                     FROM records WHERE kind NOT IN ('listing', 'management')";

/// How far a tenant's records have been counted.
pub(super) struct Mark {
    pub(super) ledger: i64,
    /// False if the ledger's tallies are those of a tenant that was deleted.
    pub(super) is_current: bool,
    counted: i64,
    issued: i64,
    erased_at: i64,
    revision: i64,
}

impl Mark {
    pub(super) fn read(sql: &mut dyn Sql, tenant: &str) -> Result<Option<Mark>> {
        let query = "SELECT number, issued, erased, ledgers.erased_at, tally_marks.erased_at, counted, revision \
                     FROM ledgers LEFT JOIN tally_marks ON ledger = number WHERE tenant = $1";
        sql.one(query, params![tenant], |mut row| {
            let [ledger, issued, erased, erased_at, seen, counted, revision] = [(); 7].map(|()| row.int());
            let (is_current, counted) = (seen == erased_at, counted.max(erased));
            Mark { ledger, is_current, counted, issued, erased_at, revision }
        })
    }

    pub(super) fn uncounted(&self) -> u64 {
        (self.issued - self.counted).max(0) as u64
    }
}

/// Counts some more of a tenant's records, and says whether others are left.
pub(super) fn step(database: &Database, tenant: &str) -> Result<bool> {
    let found =
        database.read(|sql| Mark::read(sql, tenant)?.map(|mark| Step::read(sql, mark)).transpose())?;
    let Some(step) = found else { return Ok(false) };
    if step.upto > step.mark.counted || !step.ended.is_empty() || !step.mark.is_current {
        database.write(|sql| step.write(sql))?;
    }
    Ok(step.upto < step.mark.issued)
}

/// Counts every tenant's records, and forgets the slots that no window shows any more. Tallies name keys and tools,
/// so those that may count a record from before `cutoff` go with it.
pub(crate) fn tidy(database: &Database, cutoff: Option<i64>, carry_on: &dyn Fn() -> bool) -> Result<()> {
    let query = "SELECT tenant FROM ledgers LEFT JOIN tally_marks ON ledger = number \
                 WHERE ledger IS NULL AND issued > 0 OR counted < issued \
                     OR tally_marks.erased_at <> ledgers.erased_at \
                     OR EXISTS (SELECT 1 FROM untallied WHERE seq > number * $1 AND seq < (number + 1) * $1)";
    let mut behind = database.read(|sql| sql.all(query, params![LEDGER_SIZE], |mut row| row.string()))?;
    // In turns, so that a tenant with a long backlog keeps no other waiting.
    while !behind.is_empty() {
        for tenant in std::mem::take(&mut behind) {
            if carry_on() && step(database, &tenant)? {
                behind.push(tenant);
            }
        }
    }
    database.write(|sql| {
        for window in Window::ALL {
            let delete = "DELETE FROM tallies WHERE span = $1 AND slot < $2";
            let retained = cutoff.map_or(0, |cutoff| cutoff / 1_000_000 / window.span() + 1);
            sql.execute(delete, params![window.span(), window.first_slot(time::now()).max(retained)])?;
        }
        sql.execute("DELETE FROM untallied WHERE started < $1", params![time::ago(LONGEST_CALL)]).map(drop)
    })
}

struct Step {
    mark: Mark,
    upto: i64,
    sums: Sums,
    /// The `seq` and start of each call that is still running.
    running: Vec<[i64; 2]>,
    /// The `seq` of each call in `untallied` that has ended since.
    ended: Vec<i64>,
}

impl Step {
    fn read(sql: &mut dyn Sql, mark: Mark) -> Result<Step> {
        let base = mark.ledger * LEDGER_SIZE;
        let (after, last) = (base + mark.counted, base + mark.issued);
        // Records that were pruned before they were counted leave a gap, which takes no steps.
        let next = "SELECT seq FROM records WHERE seq > $1 AND seq <= $2 ORDER BY seq LIMIT 1";
        let next = sql.one(next, params![after, last], |mut row| row.int())?;
        let upto = next.map_or(last, |next| last.min(next + RECORDS_PER_STEP - 1));
        let (mut sums, mut running, mut ended) = (Sums::default(), Vec::new(), Vec::new());
        sql.each(&format!("{CALLS} AND seq > $1 AND seq <= $2"), params![after, upto], &mut |mut row| {
            match (row.int(), row.int(), row.maybe_int()) {
                (_, started, Some(end)) => sums.add(started, end, row),
                (seq, started, None) => running.push([seq, started]),
            }
            Ok(())
        })?;
        if mark.is_current {
            let waiting = "SELECT seq FROM untallied WHERE seq > $1 AND seq <= $2";
            let late = format!("{CALLS} AND ended IS NOT NULL AND seq IN ({waiting})");
            sql.each(&late, params![base, after], &mut |mut row| {
                ended.push(row.int());
                let (started, end) = (row.int(), row.int());
                sums.add(started, end, row);
                Ok(())
            })?;
        }
        Ok(Step { mark, upto: upto - base, sums, running, ended })
    }

    fn write(&self, sql: &mut dyn Sql) -> Result<()> {
        const WIDTH: usize = 11;
        let Mark { ledger, erased_at, revision, .. } = self.mark;
        let claim = "INSERT INTO tally_marks VALUES ($1, $2, $3, $4 + 1) ON CONFLICT (ledger) DO UPDATE \
                     SET counted = $2, erased_at = $3, revision = $4 + 1 WHERE tally_marks.revision = $4";
        if sql.execute(claim, params![ledger, self.upto, erased_at, revision])? == 0 {
            return Ok(());
        }
        if !self.mark.is_current {
            sql.execute("DELETE FROM tallies WHERE ledger = $1", params![ledger])?;
            let range = params![ledger * LEDGER_SIZE, (ledger + 1) * LEDGER_SIZE];
            sql.execute("DELETE FROM untallied WHERE seq > $1 AND seq < $2", range)?;
        }
        for ended in self.ended.chunks(ROWS_PER_UPSERT) {
            let values: Vec<_> = ended.iter().copied().map(Value::from).collect();
            let delete = format!("DELETE FROM untallied WHERE seq IN {}", placeholders(1, values.len()));
            sql.execute(&delete, &values)?;
        }
        let running: Vec<_> = self.running.as_flattened().iter().copied().map(Value::from).collect();
        sql.insert("untallied", &["seq", "started"], &running)?;

        let mut values = Vec::new();
        for ((span, slot, subject), counts) in self.sums.by_slot() {
            let mut words = self.sums.subjects[subject].split('\0');
            let [facet, subject, detail] = [(); 3].map(|()| words.next().unwrap_or_default());
            let label = self.sums.labels.get(&format!("{facet}\0{subject}")).map_or("", String::as_str);
            values.extend_from_slice(params![ledger, span, facet, slot, subject, detail, label]);
            let Counts { calls, failed, denied, micros } = counts;
            values.extend([calls, failed, denied, micros].map(|number| Value::from(number as i64)));
        }
        for values in values.chunks(ROWS_PER_UPSERT * WIDTH) {
            let upsert = format!(
                "INSERT INTO tallies VALUES {} ON CONFLICT (ledger, span, facet, slot, subject, detail) DO UPDATE \
                 SET label = excluded.label, calls = tallies.calls + excluded.calls, \
                     failed = tallies.failed + excluded.failed, denied = tallies.denied + excluded.denied, \
                     micros = tallies.micros + excluded.micros",
                placeholders(values.len() / WIDTH, WIDTH)
            );
            sql.execute(&upsert, values)?;
        }
        Ok(())
    }
}

/// The counts of one step. Stored text holds no NUL, so that joins the parts of a name.
#[derive(Default)]
struct Sums {
    /// Each is a facet, a subject and a detail.
    subjects: Vec<String>,
    places: HashMap<String, usize>,
    /// By facet and subject.
    labels: HashMap<String, String>,
    /// By minute and place in `subjects`.
    counts: HashMap<(i64, usize), Counts>,
    name: String,
}

impl Sums {
    /// `row` is at its `kind`.
    fn add(&mut self, started: i64, ended: i64, mut row: Row<'_>) {
        let (kind, status) = (row.text(), row.text());
        let [server, tool, server_name, key, alias] = [(); 5].map(|()| row.text());
        let (failed, denied) = (u64::from(status == "failure"), u64::from(status == "denied"));
        // A refusal takes no time, and would only make the servers look quick.
        let micros =
            if denied == 1 { 0 } else { (ended - started).clamp(0, time::length(LONGEST_CALL)) as u64 };
        let (minute, counts) = (started / MINUTE, Counts { calls: 1, failed, denied, micros });
        self.count(minute, [LATENCY, itoa::Buffer::new().format(Latencies::band(micros)), ""], "", counts);
        if kind == "tool_call" && !server.is_empty() {
            self.count(minute, [TOOL, server, tool], server_name, counts);
        }
        self.count(minute, [KEY, key, ""], alias, counts);
    }

    fn count(&mut self, minute: i64, [facet, subject, detail]: [&str; 3], label: &str, counts: Counts) {
        self.name.clear();
        self.name.extend([facet, "\0", subject, "\0", detail]);
        let place = self.places.get(&self.name).copied().unwrap_or_else(|| {
            self.places.insert(self.name.clone(), self.subjects.len());
            self.subjects.push(self.name.clone());
            self.labels.insert(format!("{facet}\0{subject}"), label.to_owned());
            self.subjects.len() - 1
        });
        *self.counts.entry((minute, place)).or_default() += counts;
    }

    /// By span, slot and place in `subjects`, as far as a window still shows the slot.
    fn by_slot(&self) -> HashMap<(i64, i64, usize), Counts> {
        let (now, mut slots) = (time::now(), HashMap::<_, Counts>::new());
        for (&(minute, place), &counts) in &self.counts {
            for window in Window::ALL {
                let slot = minute * 60 / window.span();
                if slot >= window.first_slot(now) {
                    *slots.entry((window.span(), slot, place)).or_default() += counts;
                }
            }
        }
        slots
    }
}
