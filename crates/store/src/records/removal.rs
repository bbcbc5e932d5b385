//! Removing records, a few at a time, so that shipping and edits never wait long.

use std::time::Duration;

use super::{LEDGER_SIZE, RecordId};
use crate::db::{Database, Value, params};
use crate::error::Result;

const ROWS_PER_DELETE: u64 = 2000;
/// SQLite does not queue writers, so one in another process gets its turn only in such a gap.
const PAUSE: Duration = Duration::from_millis(10);

/// Removes the records that started before `cutoff`. Spend is kept.
pub(crate) fn prune(database: &Database, cutoff: i64, carry_on: &dyn Fn() -> bool) -> Result<()> {
    delete(database, "id < $1 ORDER BY id", params![&RecordId::floor(cutoff).0[..]], carry_on)
}

/// Removes the records of deleted tenants.
pub(crate) fn purge_erased(database: &Database, carry_on: &dyn Fn() -> bool) -> Result<()> {
    let query = "SELECT number * $1, number * $1 + erased FROM ledgers WHERE erased > 0 \
                 AND (SELECT min(seq) FROM records WHERE seq > number * $1) <= number * $1 + erased";
    let ranges =
        database.read(|sql| sql.all(query, params![LEDGER_SIZE], |mut row| (row.int(), row.int())))?;
    for (base, last) in ranges {
        delete(database, "seq > $1 AND seq <= $2 ORDER BY seq", params![base, last], carry_on)?;
    }
    Ok(())
}

fn delete(database: &Database, which: &str, params: &[Value<'_>], carry_on: &dyn Fn() -> bool) -> Result<()> {
    let delete = format!(
        "DELETE FROM records WHERE seq IN (SELECT seq FROM records WHERE {which} LIMIT {ROWS_PER_DELETE})"
    );
    while database.write(|sql| sql.execute(&delete, params))? == ROWS_PER_DELETE && carry_on() {
        std::thread::sleep(PAUSE);
    }
    Ok(())
}
