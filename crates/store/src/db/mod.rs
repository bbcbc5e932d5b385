//! Transactions on either database, behind one blocking interface.
//!
//! The rest of the crate writes each query once, with `$1` placeholders, against [`Sql`]. A transaction
//! is a closure on a thread that may block, so a caller that goes away never leaves one half done.

pub(crate) mod postgres;
mod postgres_tls;
mod postgres_url;
pub(crate) mod sqlite;

use crate::error::Result;

pub(crate) enum Database {
    Sqlite(sqlite::Pool),
    Postgres(postgres::Pool),
}

#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Access {
    /// Every statement sees the same snapshot.
    Read,
    Write,
}

#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Dialect {
    Sqlite,
    Postgres,
}

impl Database {
    pub(crate) fn read<T>(&self, work: impl FnOnce(&mut dyn Sql) -> Result<T>) -> Result<T> {
        self.transaction(Access::Read, work)
    }

    pub(crate) fn write<T>(&self, work: impl FnOnce(&mut dyn Sql) -> Result<T>) -> Result<T> {
        self.transaction(Access::Write, work)
    }

    fn transaction<T>(&self, access: Access, work: impl FnOnce(&mut dyn Sql) -> Result<T>) -> Result<T> {
        match self {
            Database::Sqlite(pool) => pool.transaction(access, work),
            Database::Postgres(pool) => pool.transaction(access, work),
        }
    }
}

/// An open transaction. A broken unique constraint is reported as `ErrorKind::Exists`.
pub(crate) trait Sql {
    fn dialect(&self) -> Dialect;

    /// Runs statements that take no parameters.
    fn script(&mut self, sql: &str) -> Result<()>;

    /// Returns how many rows were changed.
    fn execute(&mut self, sql: &str, params: &[Value<'_>]) -> Result<u64>;

    fn each(&mut self, sql: &str, params: &[Value<'_>], visit: &mut Visitor<'_>) -> Result<()>;

    /// Inserts whole rows, given one after another, in the quickest way that the database has.
    fn insert(&mut self, table: &str, columns: &[&str], values: &[Value<'_>]) -> Result<()>;
}

pub(crate) type Visitor<'v> = dyn FnMut(Row<'_>) -> Result<()> + 'v;

impl dyn Sql + '_ {
    pub(crate) fn all<T>(
        &mut self,
        sql: &str,
        params: &[Value<'_>],
        mut convert: impl FnMut(Row<'_>) -> T,
    ) -> Result<Vec<T>> {
        let mut rows = Vec::new();
        self.each(sql, params, &mut |row| {
            rows.push(convert(row));
            Ok(())
        })?;
        Ok(rows)
    }

    pub(crate) fn one<T>(
        &mut self,
        sql: &str,
        params: &[Value<'_>],
        convert: impl FnMut(Row<'_>) -> T,
    ) -> Result<Option<T>> {
        Ok(self.all(sql, params, convert)?.pop())
    }

    /// The only column of the only row; zero if there is none.
    pub(crate) fn number(&mut self, sql: &str, params: &[Value<'_>]) -> Result<i64> {
        Ok(self.one(sql, params, |mut row| row.int())?.unwrap_or(0))
    }
}

/// A parameter or a column. Even a null has a type, because PostgreSQL wants to know it.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Value<'a> {
    Text(Option<&'a str>),
    Int(Option<i64>),
    Float(f64),
    Blob(Option<&'a [u8]>),
}

impl<'a> From<&'a str> for Value<'a> {
    fn from(text: &'a str) -> Self {
        Value::Text(Some(text))
    }
}

impl<'a> From<&'a String> for Value<'a> {
    fn from(text: &'a String) -> Self {
        Value::Text(Some(text))
    }
}

impl From<i64> for Value<'_> {
    fn from(number: i64) -> Self {
        Value::Int(Some(number))
    }
}

impl<'a> From<&'a [u8]> for Value<'a> {
    fn from(bytes: &'a [u8]) -> Self {
        Value::Blob(Some(bytes))
    }
}

macro_rules! params {
    ($($value:expr),* $(,)?) => { &[$($crate::db::Value::from($value)),*] };
}
pub(crate) use params;

/// `($1,$2),($3,$4)` for two rows of two.
pub(crate) fn placeholders(rows: usize, width: usize) -> String {
    let row = |row: usize| (1..=width).map(|column| format!("${}", row * width + column)).collect::<Vec<_>>();
    (0..rows).map(|index| format!("({})", row(index).join(","))).collect::<Vec<_>>().join(",")
}

/// A row's columns, taken from left to right.
pub(crate) struct Row<'a>(std::slice::Iter<'a, Value<'a>>);

impl<'a> Row<'a> {
    pub(crate) fn maybe_text(&mut self) -> Option<&'a str> {
        if let Some(Value::Text(text)) = self.0.next() { *text } else { None }
    }

    pub(crate) fn maybe_string(&mut self) -> Option<String> {
        self.maybe_text().map(str::to_owned)
    }

    pub(crate) fn text(&mut self) -> &'a str {
        self.maybe_text().unwrap_or_default()
    }

    pub(crate) fn string(&mut self) -> String {
        self.text().to_owned()
    }

    pub(crate) fn maybe_int(&mut self) -> Option<i64> {
        if let Some(Value::Int(number)) = self.0.next() { *number } else { None }
    }

    pub(crate) fn int(&mut self) -> i64 {
        self.maybe_int().unwrap_or_default()
    }

    pub(crate) fn float(&mut self) -> f64 {
        if let Some(Value::Float(number)) = self.0.next() { *number } else { 0.0 }
    }

    pub(crate) fn maybe_blob(&mut self) -> Option<&'a [u8]> {
        if let Some(Value::Blob(bytes)) = self.0.next() { *bytes } else { None }
    }

    pub(crate) fn blob(&mut self) -> &'a [u8] {
        self.maybe_blob().unwrap_or_default()
    }
}

/// The longest id or name, in bytes. Three must fit into one entry of a PostgreSQL index.
pub(crate) const MAX_ID: usize = 512;

/// Whether both databases can keep this text in an index. Text that fails names nothing stored.
pub(crate) fn is_id(text: &str) -> bool {
    (1..=MAX_ID).contains(&text.len()) && !text.contains('\0')
}
