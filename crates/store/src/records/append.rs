//! Putting records into the database exactly once, with their spend.
//!
//! A writer holds the lock on a tenant's ledger until it commits. So a tenant's `seq` values become visible
//! in order, and nothing can slip in beside the tenant's deletion.

use std::collections::{BTreeMap, BTreeSet, HashMap, HashSet};

use super::codec::{self, Beginning, Entry};
use super::spend::Charges;
use super::{COLUMNS, Ending, LEDGER_SIZE, RecordId, Spend, Status};
use crate::db::{Database, Sql, Value, params, placeholders};
use crate::error::{ErrorKind, Result};
use crate::time;

const IDS_PER_QUERY: usize = 256;
const ROWS_PER_INSERT: usize = 2048;

/// What a journal knows of one record.
pub(crate) struct Line<'a> {
    pub(crate) id: RecordId,
    /// `None` if that part was shipped earlier, while the call was still running.
    pub(crate) beginning: Option<Beginning<'a>>,
    pub(crate) ending: Option<Ending<'a>>,
}

/// The records of entries in which each beginning is directly followed by its ending.
pub(crate) fn finished(entries: &[u8]) -> Vec<Line<'_>> {
    let mut lines: Vec<Line<'_>> = Vec::new();
    for entry in codec::entries(entries) {
        match (entry, lines.last_mut()) {
            (Entry::Begin(id, beginning), _) => {
                lines.push(Line { id, beginning: Some(beginning), ending: None })
            }
            (Entry::Finish(_, ending), Some(line)) => line.ending = Some(ending),
            (Entry::Finish(..), None) => {}
        }
    }
    lines
}

/// Whether to look for records that the database has already.
#[derive(Clone, Copy, PartialEq)]
enum Care {
    AssumeNew,
    Check,
}

/// Stores what is new in `lines`, and ignores the rest.
pub(crate) fn append(database: &Database, lines: &[Line<'_>]) -> Result<()> {
    if lines.is_empty() {
        return Ok(());
    }
    // Repeats come only after a crash or a lost commit, so the index on ids is left to notice them.
    match database.write(|sql| write(sql, &Amendments::default(), lines, Care::AssumeNew)) {
        Err(error) if error.kind() == ErrorKind::Exists => {
            database.write(|sql| write(sql, &Amendments::default(), lines, Care::Check))
        }
        outcome => outcome,
    }
}

/// What a batch of documents does to ledgers, besides adding its records.
#[derive(Default)]
pub(crate) struct Amendments<'a> {
    /// Deleted tenants.
    pub(crate) erased: &'a [&'a str],
    pub(crate) totals: &'a [Spend],
}

pub(crate) fn amend(sql: &mut dyn Sql, amendments: &Amendments<'_>, lines: &[Line<'_>]) -> Result<()> {
    write(sql, amendments, lines, Care::Check)
}

struct Ledger {
    base: i64,
    issued: i64,
    erased_at: i64,
}

/// Who pays for a stored record, and whether it has its outcome.
struct Stored {
    has_ended: bool,
    tenant: String,
    payers: [Option<String>; 5],
}

fn write(sql: &mut dyn Sql, amendments: &Amendments<'_>, lines: &[Line<'_>], care: Care) -> Result<()> {
    let Amendments { erased, totals } = *amendments;
    let late = lookup(sql, lines.iter().filter(|line| line.beginning.is_none()))?;
    // One order for all writers, so that none deadlock.
    let mut tenants: BTreeSet<&str> = erased.iter().copied().collect();
    tenants.extend(lines.iter().filter_map(|line| Some(line.beginning?.tenant())));
    tenants.extend(late.values().map(|stored| stored.tenant.as_str()));
    tenants.extend(totals.iter().map(|total| total.tenant.as_str()));
    let mut ledgers = BTreeMap::new();
    for tenant in tenants {
        ledgers.insert(tenant, lock(sql, tenant, erased.contains(&tenant))?);
    }
    totals.iter().try_for_each(|total| total.replace(sql))?;

    let repeated = if care == Care::Check { lookup(sql, lines.iter())? } else { HashMap::new() };
    let mut seen = HashSet::new();
    let mut charges = Charges::default();
    let mut values = Vec::with_capacity(lines.len().min(ROWS_PER_INSERT) * COLUMNS.len());
    for line in lines {
        if care == Care::Check && line.beginning.is_some() && !seen.insert(line.id) {
            continue;
        }
        let stored = if line.beginning.is_some() { &repeated } else { &late }.get(&line.id);
        match (stored, &line.beginning, &line.ending) {
            // A journal that is shipped again must not cost a statement for each record.
            (Some(stored), _, Some(ending)) if !stored.has_ended => {
                let Some(ledger) = ledgers.get(stored.tenant.as_str()) else { continue };
                if finish(sql, line.id, ending, ledger)? {
                    charges.add(&stored.tenant, stored.payers.iter().map(Option::as_deref), ending);
                }
            }
            (None, Some(beginning), ending) => {
                let ledger = ledgers.get_mut(beginning.tenant());
                let Some(ledger) = ledger.filter(|ledger| beginning.started >= ledger.erased_at) else {
                    continue;
                };
                ledger.issued += 1;
                push_row(&mut values, ledger.base + ledger.issued, &line.id, beginning, ending.as_ref());
                if let Some(ending) = ending {
                    charges.add(beginning.tenant(), beginning.texts().skip(1), ending);
                }
            }
            _ => {}
        }
        if values.len() == ROWS_PER_INSERT * COLUMNS.len() {
            sql.insert("records", &COLUMNS, &values)?;
            values.clear();
        }
    }
    sql.insert("records", &COLUMNS, &values)?;
    for (tenant, ledger) in ledgers {
        sql.execute("UPDATE ledgers SET issued = $2 WHERE tenant = $1", params![tenant, ledger.issued])?;
    }
    charges.save(sql)
}

fn lock(sql: &mut dyn Sql, tenant: &str, erase: bool) -> Result<Ledger> {
    let update = "UPDATE ledgers SET issued = issued WHERE tenant = $1 RETURNING number, issued, erased_at";
    let mut ledger = loop {
        let ledger = sql.one(update, params![tenant], |mut row| Ledger {
            base: row.int() * LEDGER_SIZE,
            issued: row.int(),
            erased_at: row.int(),
        })?;
        if let Some(ledger) = ledger {
            break ledger;
        }
        // Not an upsert, which would use up a ledger number each time.
        sql.execute("INSERT INTO ledgers (tenant) VALUES ($1) ON CONFLICT DO NOTHING", params![tenant])?;
    };
    if erase {
        ledger.erased_at = time::now();
        let update = "UPDATE ledgers SET erased = issued, erased_at = $2 WHERE tenant = $1";
        sql.execute(update, params![tenant, ledger.erased_at])?;
        sql.execute("DELETE FROM spend WHERE tenant = $1", params![tenant])?;
    }
    Ok(ledger)
}

fn lookup<'l>(
    sql: &mut dyn Sql,
    lines: impl Iterator<Item = &'l Line<'l>>,
) -> Result<HashMap<RecordId, Stored>> {
    let ids: Vec<Value<'_>> = lines.map(|line| Value::from(&line.id.0[..])).collect();
    let mut found = HashMap::new();
    for ids in ids.chunks(IDS_PER_QUERY) {
        let query = format!(
            "SELECT id, tenant, ended, key_hash, user_id, team_id, organization_id, end_user \
             FROM records WHERE id IN {}",
            placeholders(1, ids.len())
        );
        found.extend(sql.all(&query, ids, |mut row| {
            let (id, tenant) = (RecordId::from_column(row.blob()), row.string());
            let has_ended = row.maybe_int().is_some();
            (id, Stored { has_ended, tenant, payers: std::array::from_fn(|_| row.maybe_string()) })
        })?);
    }
    Ok(found)
}

/// Gives a stored record its outcome, and says whether it had none.
fn finish(sql: &mut dyn Sql, id: RecordId, ending: &Ending<'_>, ledger: &Ledger) -> Result<bool> {
    let update = "UPDATE records SET status = $3, ended = $4, spend = $5, error = $6 \
                  WHERE id = $1 AND ended IS NULL AND started >= $2";
    let (spend, error) = (Value::Float(ending.spend), Value::Text(ending.error));
    let params = params![&id.0[..], ledger.erased_at, ending.status.name(), ending.ended, spend, error];
    Ok(sql.execute(update, params)? == 1)
}

fn push_row<'a>(
    values: &mut Vec<Value<'a>>,
    seq: i64,
    id: &'a RecordId,
    beginning: &Beginning<'a>,
    ending: Option<&Ending<'a>>,
) {
    values.extend_from_slice(params![
        seq,
        &id.0[..],
        beginning.kind.name(),
        ending.map_or(Status::Unknown, |ending| ending.status).name(),
        beginning.started,
        Value::Int(ending.map(|ending| ending.ended)),
        Value::Float(ending.map_or(0.0, |ending| ending.spend)),
        Value::Text(ending.and_then(|ending| ending.error)),
    ]);
    values.extend(beginning.texts().map(Value::Text));
}
