//! Which replicas live, and what each of them holds. Only the database's clock is read.

use std::net::IpAddr;
use std::time::Duration;

use crate::db::{Database, Dialect, Row, Sql, params};
use crate::error::Result;
use crate::store::{Lane, Store};
use crate::time;

/// The replicas that may own something.
pub(crate) const OWNERS: &str = "SELECT id FROM replicas WHERE leaving = 0";

#[derive(Clone, Debug)]
pub struct Lease {
    pub replica: String,
    pub url: String,
    pub is_leaving: bool,
    pub has_lapsed: bool,
}

/// An expression for the present, in microseconds.
fn now(sql: &dyn Sql) -> String {
    match sql.dialect() {
        Dialect::Sqlite => time::now().to_string(),
        Dialect::Postgres => "(extract(epoch FROM clock_timestamp()) * 1000000)::bigint".to_owned(),
    }
}

impl Store {
    /// This machine's address on the way to PostgreSQL: loopback over a socket file. `None` for any other database.
    /// It may block, to resolve a name.
    pub fn local_address(&self) -> Option<IpAddr> {
        let Database::Postgres(pool) = &self.0.database else { return None };
        Some(pool.local_address().unwrap_or(std::net::Ipv4Addr::LOCALHOST.into()))
    }

    pub async fn begin_lease(&self, replica: String, url: String, length: Duration) -> Result<()> {
        self.lease(move |sql| {
            let insert = format!("INSERT INTO replicas VALUES ($1, $2, 0, {} + $3)", now(sql));
            sql.execute(&insert, params![&replica, &url, time::length(length)]).map(drop)
        })
        .await
    }

    /// Returns false if the lease has been ended. A replica that is leaving stays so.
    pub async fn renew_lease(&self, replica: String, is_leaving: bool, length: Duration) -> Result<bool> {
        self.lease(move |sql| {
            let renew = format!(
                "UPDATE replicas SET leaving = leaving | $2, expires = {} + $3 WHERE id = $1",
                now(sql)
            );
            Ok(sql.execute(&renew, params![&replica, i64::from(is_leaving), time::length(length)])? == 1)
        })
        .await
    }

    /// Frees all that the replica held. Another's lease is only ended `if_lapsed`.
    pub async fn end_lease(&self, replica: String, if_lapsed: bool) -> Result<bool> {
        self.lease(move |sql| {
            let condition = if if_lapsed { format!(" AND expires < {}", now(sql)) } else { String::new() };
            let delete = format!("DELETE FROM replicas WHERE id = $1{condition}");
            let is_ended = sql.execute(&delete, params![&replica])? == 1;
            if is_ended {
                sql.execute("DELETE FROM holdings WHERE holder NOT IN (SELECT id FROM replicas)", &[])?;
            }
            Ok(is_ended)
        })
        .await
    }

    pub async fn leases(&self) -> Result<Vec<Lease>> {
        let read = |mut row: Row<'_>| Lease {
            replica: row.string(),
            url: row.string(),
            is_leaving: row.int() != 0,
            has_lapsed: row.int() < 0,
        };
        self.run(Lane::Read, move |store| {
            store.database.read(|sql| {
                let query = format!("SELECT id, url, leaving, expires - {} FROM replicas", now(sql));
                sql.all(&query, &[], read)
            })
        })
        .await
    }

    /// Gives `name` to `nominee`, unless a replica that is not leaving holds it. Returns the holder.
    pub async fn hold(&self, name: String, nominee: String) -> Result<String> {
        let claim = format!(
            "INSERT INTO holdings VALUES ($1, $2) ON CONFLICT (name) DO UPDATE SET holder = \
             CASE WHEN holdings.holder IN ({OWNERS}) THEN holdings.holder ELSE excluded.holder END \
             RETURNING holder"
        );
        self.run(Lane::Write, move |store| {
            let holder =
                store.database.write(|sql| sql.one(&claim, params![&name, &nominee], |mut row| row.string()));
            Ok(holder?.unwrap_or(nominee))
        })
        .await
    }

    pub async fn release(&self, names: Vec<String>, holder: String) -> Result<()> {
        let delete = "DELETE FROM holdings WHERE name = $1 AND holder = $2";
        self.run(Lane::Write, move |store| {
            store.database.write(|sql| {
                names.iter().try_for_each(|name| sql.execute(delete, params![name, &holder]).map(drop))
            })
        })
        .await
    }

    /// On the lane of revocations, since a lease must not lapse behind a queue of edits.
    async fn lease<T: Send + 'static>(
        &self,
        work: impl FnOnce(&mut dyn Sql) -> Result<T> + Send + 'static,
    ) -> Result<T> {
        self.run(Lane::Read, move |store| store.database.write(work)).await
    }
}
