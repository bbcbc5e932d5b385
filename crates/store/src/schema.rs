//! Numbered migrations, and the table of small settings.

use crate::db::{Dialect, Sql, params};
use crate::error::{Error, ErrorKind, Result};

struct Migration {
    only: Option<Dialect>,
    sql: &'static str,
}

/// A migration's number is its place here. Never edit or remove one that has been released.
const MIGRATIONS: &[Migration] = &[
    Migration { only: None, sql: include_str!("../migrations/0001_tables.sql") },
    Migration { only: Some(Dialect::Postgres), sql: include_str!("../migrations/0002_litellm_views.sql") },
    Migration { only: None, sql: include_str!("../migrations/0003_runs.sql") },
    Migration { only: None, sql: include_str!("../migrations/0004_replicas.sql") },
    Migration { only: None, sql: include_str!("../migrations/0005_tallies.sql") },
];

/// Brings the schema up to date. Until the transaction ends, no other process gets past this call.
pub(crate) fn migrate(sql: &mut dyn Sql) -> Result<()> {
    let dialect = sql.dialect();
    if dialect == Dialect::Postgres {
        prepare_postgres(sql)?;
    }
    sql.script("CREATE TABLE IF NOT EXISTS migrations (number BIGINT PRIMARY KEY)")?;
    let applied = sql.number("SELECT max(number) FROM migrations", &[])?;
    if applied > MIGRATIONS.len() as i64 {
        let message = format!(
            "the database has schema version {applied}, and this toolyard knows only up to {}; \
             upgrade toolyard, or restore a backup made before the upgrade",
            MIGRATIONS.len()
        );
        return Err(Error::new(ErrorKind::NewerSchema, message));
    }
    let (row_key, serial) = match dialect {
        Dialect::Sqlite => ("INTEGER PRIMARY KEY", "INTEGER PRIMARY KEY"),
        Dialect::Postgres => ("BIGINT PRIMARY KEY", "BIGINT GENERATED ALWAYS AS IDENTITY PRIMARY KEY"),
    };
    for (number, migration) in (1..).zip(MIGRATIONS).filter(|(number, _)| *number > applied) {
        if migration.only.is_none_or(|only| only == dialect) {
            sql.script(&migration.sql.replace("{row key}", row_key).replace("{serial}", serial))?;
        }
        sql.execute("INSERT INTO migrations VALUES ($1)", params![number])?;
    }
    Ok(())
}

fn prepare_postgres(sql: &mut dyn Sql) -> Result<()> {
    let encoding = sql.one("SELECT current_setting('server_encoding')", &[], |mut row| row.string())?;
    if let Some(encoding) = encoding.filter(|name| name != "UTF8" && name != "SQL_ASCII") {
        return Err(Error::invalid(format!(
            "the database's encoding is {encoding}, which cannot hold all text; create it with ENCODING 'UTF8'"
        )));
    }
    lock_postgres(sql)?;
    // `IF NOT EXISTS` would want the right to create schemas even where an administrator has made ours.
    if sql.number("SELECT count(*) FROM pg_namespace WHERE nspname = 'toolyard'", &[])? == 0 {
        sql.script("CREATE SCHEMA toolyard").map_err(|error| {
            let remedy = "have an administrator run: CREATE SCHEMA toolyard AUTHORIZATION <this user>";
            Error::new(error.kind(), format!("{error}; {remedy}"))
        })?;
    }
    Ok(())
}

/// Lets one process at a time change the schema.
pub(crate) fn lock_postgres(sql: &mut dyn Sql) -> Result<()> {
    sql.script(&format!("SELECT pg_advisory_xact_lock({})", i64::from_be_bytes(*b"toolyard")))
}

pub(crate) fn setting(sql: &mut dyn Sql, name: &str) -> Result<Option<Vec<u8>>> {
    sql.one("SELECT value FROM settings WHERE name = $1", params![name], |mut row| row.blob().to_vec())
}

pub(crate) fn set_setting(sql: &mut dyn Sql, name: &str, value: &[u8]) -> Result<()> {
    let upsert =
        "INSERT INTO settings VALUES ($1, $2) ON CONFLICT (name) DO UPDATE SET value = excluded.value";
    sql.execute(upsert, params![name, value]).map(drop)
}
