//! SQLite: one connection that writes and a few that read beside it.

use std::io;
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use parking_lot::Mutex;
use rusqlite::types::{Assign, ValueRef};
use rusqlite::{CachedStatement, Connection, ErrorCode, OpenFlags, ToSql, TransactionBehavior, ffi};

use super::{Access, Dialect, Row, Sql, Value, Visitor};
use crate::error::{Error, ErrorKind, Result};
use crate::files;

const LOCK_WAIT: Duration = Duration::from_secs(15);
const IDLE_READERS: usize = 4;
const ROWS_PER_INSERT: usize = 32;

pub(crate) struct Pool {
    /// `None` in memory, where the one connection also does the reading.
    path: Option<PathBuf>,
    readers: Mutex<Vec<Connection>>,
    writer: Mutex<Connection>,
}

impl Pool {
    pub(crate) fn in_memory() -> Result<Pool> {
        let writer = configured(Connection::open_in_memory()?)?;
        Ok(Pool { path: None, readers: Mutex::default(), writer: Mutex::new(writer) })
    }

    pub(crate) fn open(path: &Path) -> Result<Pool> {
        if let Some(folder) = path.parent() {
            files::create_folder(folder).map_err(|cause| Error::file(folder, cause))?;
        }
        // SQLite gives its side files the mode of this one.
        match files::create_new(path) {
            Err(cause) if cause.kind() != io::ErrorKind::AlreadyExists => {
                return Err(Error::file(path, cause));
            }
            _ => {}
        }
        let writer = connect(path)
            .and_then(with_write_ahead_log)
            .map_err(|error| Error::new(error.kind(), format!("cannot open {}: {error}", path.display())))?;
        Ok(Pool { path: Some(path.to_owned()), readers: Mutex::default(), writer: Mutex::new(writer) })
    }

    pub(crate) fn is_shared(&self) -> bool {
        self.path.is_some()
    }

    pub(super) fn transaction<T>(
        &self,
        access: Access,
        work: impl FnOnce(&mut dyn Sql) -> Result<T>,
    ) -> Result<T> {
        let (Access::Read, Some(path)) = (access, &self.path) else {
            return run(&mut self.writer.lock(), TransactionBehavior::Immediate, work);
        };
        let idle = self.readers.lock().pop();
        let mut reader = idle.map_or_else(|| connect(path), Ok)?;
        let outcome = run(&mut reader, TransactionBehavior::Deferred, work);
        let mut readers = self.readers.lock();
        if readers.len() < IDLE_READERS {
            readers.push(reader);
        }
        outcome
    }
}

pub(crate) fn connect(path: &Path) -> Result<Connection> {
    let flags = OpenFlags::SQLITE_OPEN_READ_WRITE | OpenFlags::SQLITE_OPEN_NO_MUTEX;
    configured(Connection::open_with_flags(path, flags)?)
}

fn configured(connection: Connection) -> Result<Connection> {
    connection.busy_timeout(LOCK_WAIT)?;
    connection.set_prepared_statement_cache_capacity(64);
    // A commit must be on disk when it returns, because the journal deletes its copy next.
    connection.execute_batch("PRAGMA synchronous = FULL; PRAGMA foreign_keys = ON")?;
    Ok(connection)
}

fn with_write_ahead_log(connection: Connection) -> Result<Connection> {
    // Changing the journal mode does not wait for another process that is doing the same.
    let deadline = Instant::now() + LOCK_WAIT;
    let setup = "PRAGMA page_size = 16384; PRAGMA journal_mode = WAL; PRAGMA journal_size_limit = 67108864";
    loop {
        match connection.execute_batch(setup) {
            Err(error)
                if error.sqlite_error_code() == Some(ErrorCode::DatabaseBusy)
                    && Instant::now() < deadline =>
            {
                std::thread::sleep(Duration::from_millis(10));
            }
            outcome => return Ok(outcome.map(|()| connection)?),
        }
    }
}

fn run<T>(
    connection: &mut Connection,
    behavior: TransactionBehavior,
    work: impl FnOnce(&mut dyn Sql) -> Result<T>,
) -> Result<T> {
    let transaction = connection.transaction_with_behavior(behavior)?;
    let outcome = work(&mut Open(&transaction))?;
    transaction.commit()?;
    Ok(outcome)
}

struct Open<'c>(&'c Connection);

impl Open<'_> {
    fn bound(&self, sql: &str, params: &[Value<'_>]) -> Result<CachedStatement<'_>> {
        let mut statement = self.0.prepare_cached(&sql.replace('$', "?"))?;
        for (index, value) in params.iter().enumerate() {
            statement.raw_bind_parameter(index + 1, value)?;
        }
        Ok(statement)
    }
}

impl Sql for Open<'_> {
    fn dialect(&self) -> Dialect {
        Dialect::Sqlite
    }

    fn script(&mut self, sql: &str) -> Result<()> {
        Ok(self.0.execute_batch(sql)?)
    }

    fn execute(&mut self, sql: &str, params: &[Value<'_>]) -> Result<u64> {
        Ok(self.bound(sql, params)?.raw_execute()? as u64)
    }

    fn each(&mut self, sql: &str, params: &[Value<'_>], visit: &mut Visitor<'_>) -> Result<()> {
        let mut statement = self.bound(sql, params)?;
        let width = statement.column_count();
        let mut rows = statement.raw_query();
        while let Some(row) = rows.next()? {
            let mut values = Vec::with_capacity(width);
            for index in 0..width {
                values.push(match row.get_ref(index)? {
                    ValueRef::Null => Value::Text(None),
                    ValueRef::Integer(number) => Value::Int(Some(number)),
                    ValueRef::Real(number) => Value::Float(number),
                    ValueRef::Text(text) => Value::Text(str::from_utf8(text).ok()),
                    ValueRef::Blob(bytes) => Value::Blob(Some(bytes)),
                });
            }
            visit(Row(values.iter()))?;
        }
        Ok(())
    }

    fn insert(&mut self, table: &str, columns: &[&str], mut values: &[Value<'_>]) -> Result<()> {
        let row = format!("({})", vec!["?"; columns.len()].join(","));
        for rows in [ROWS_PER_INSERT, 1] {
            let mut chunks = values.chunks_exact(rows * columns.len());
            if chunks.len() > 0 {
                // `OR FAIL` spares SQLite the undo log for each statement; an error ends the transaction.
                let (columns, rows) = (columns.join(","), vec![row.as_str(); rows].join(","));
                let sql = format!("INSERT OR FAIL INTO {table} ({columns}) VALUES {rows}");
                let mut statement = self.0.prepare_cached(&sql)?;
                // Binding copies the text, and much of a row is the same as in the rows before it.
                let mut bound: &[Value<'_>] = &[];
                for chunk in &mut chunks {
                    for (index, value) in chunk.iter().enumerate() {
                        if bound.get(index) != Some(value) {
                            statement.raw_bind_parameter(index + 1, value)?;
                        }
                    }
                    statement.raw_execute()?;
                    bound = chunk;
                }
            }
            values = chunks.remainder();
        }
        Ok(())
    }
}

impl ToSql for Value<'_> {
    fn to_sql(&self, parameter: Assign) -> rusqlite::Result<()> {
        match *self {
            Value::Text(Some(text)) => parameter.assign_transient_text(text),
            Value::Int(Some(number)) => parameter.assign_int(number),
            Value::Float(number) => parameter.assign_real(number),
            Value::Blob(Some(bytes)) => parameter.assign_transient_blob(bytes),
            Value::Text(None) | Value::Int(None) | Value::Blob(None) => parameter.assign_null(),
        }
    }
}

impl From<rusqlite::Error> for Error {
    fn from(error: rusqlite::Error) -> Error {
        use ErrorCode::{CannotOpen, DatabaseBusy, DatabaseLocked, DiskFull, SystemIoFailure};
        match error.sqlite_error().map(|failure| (failure.code, failure.extended_code.get())) {
            Some((_, ffi::SQLITE_CONSTRAINT_UNIQUE | ffi::SQLITE_CONSTRAINT_PRIMARYKEY)) => {
                Error::new(ErrorKind::Exists, error.to_string())
            }
            Some((DatabaseBusy | DatabaseLocked | DiskFull | SystemIoFailure | CannotOpen, _)) => {
                Error::unavailable(error)
            }
            _ => Error::internal(format!("SQLite failed: {error}")),
        }
    }
}
