//! PostgreSQL: a pool of blocking connections.
//!
//! Nothing outlives a transaction on the server, neither a prepared statement nor a setting, so a pooler
//! in transaction mode may stand in between.

use std::future::poll_fn;
use std::net::{IpAddr, SocketAddr, ToSocketAddrs, UdpSocket};
use std::pin::pin;
use std::sync::Arc;
use std::time::{Duration, Instant};

use futures_util::TryStreamExt;
use parking_lot::Mutex;
use tokio::runtime::Runtime;
use tokio::sync::Notify;
use tokio_postgres::binary_copy::BinaryCopyInWriter;
use tokio_postgres::config::Host;
use tokio_postgres::error::SqlState;
use tokio_postgres::types::{ToSql, Type};
use tokio_postgres::{AsyncMessage, Client};
use toolyard_wire::Secret;

use super::postgres_url::Target;
use super::{Access, Dialect, Row, Sql, Value, Visitor};
use crate::error::{Error, ErrorKind, Result};

/// How long a server that is up may take to answer `BEGIN`.
const GREETING_WAIT: Duration = Duration::from_secs(3);
/// A little longer than the server's own `statement_timeout`, for when the server has gone silent.
const STATEMENT_WAIT: Duration = Duration::from_secs(65);
/// For this long after a failed attempt to connect, callers get its error without another attempt.
const RETRY_AFTER: Duration = Duration::from_millis(250);
const IDLE_CONNECTIONS: usize = 4;

// The last setting keeps a frozen process from holding locks that the others wait for.
const SETTINGS: &str = "SET LOCAL search_path = toolyard; SET LOCAL statement_timeout = '60s'; \
                        SET LOCAL idle_in_transaction_session_timeout = '15s'";

pub(crate) struct Pool {
    target: Box<Target>,
    idle: Mutex<Vec<Connection>>,
    failure: Mutex<Option<(Instant, Error)>>,
}

impl Pool {
    pub(crate) fn new(url: &Secret) -> Result<Pool> {
        let target = Box::new(Target::parse(url.expose())?);
        Ok(Pool { target, idle: Mutex::default(), failure: Mutex::default() })
    }

    /// The URL's `schema` parameter: where Prisma keeps LiteLLM's tables.
    pub(crate) fn named_schema(&self) -> Option<&str> {
        self.target.schema.as_deref()
    }

    /// Connecting a UDP socket only looks up the route, and sends nothing.
    pub(crate) fn local_address(&self) -> Option<IpAddr> {
        let Host::Tcp(host) = self.target.config.get_hosts().first()? else { return None };
        let server = (host.as_str(), 5432).to_socket_addrs().ok()?.min_by_key(SocketAddr::is_ipv6)?;
        let socket = UdpSocket::bind(if server.is_ipv4() { "0.0.0.0:0" } else { "[::]:0" }).ok()?;
        socket.connect(server).and_then(|()| socket.local_addr()).ok().map(|local| local.ip())
    }

    pub(crate) fn transaction<T>(
        &self,
        access: Access,
        work: impl FnOnce(&mut dyn Sql) -> Result<T>,
    ) -> Result<T> {
        let mut connection = self.begin(access)?;
        let outcome = work(&mut connection);
        let end = if outcome.is_ok() { "COMMIT" } else { "ROLLBACK" };
        let ended = connection.script(end);
        let mut idle = self.idle.lock();
        if ended.is_ok() && idle.len() < IDLE_CONNECTIONS {
            idle.push(connection);
        }
        outcome.and_then(|value| ended.map(|()| value))
    }

    fn begin(&self, access: Access) -> Result<Connection> {
        let mode = match access {
            Access::Read => "REPEATABLE READ READ ONLY",
            Access::Write => "READ COMMITTED",
        };
        let begin = format!("BEGIN ISOLATION LEVEL {mode}; {SETTINGS}");
        let idle = self.idle.lock().pop();
        if let Some(mut connection) = idle {
            if connection.greet(&begin).is_ok() {
                return Ok(connection);
            }
            // Whatever broke this one has most likely broken the others.
            self.idle.lock().clear();
        }
        let mut connection = self.connect()?;
        connection.greet(&begin)?;
        Ok(connection)
    }

    pub(crate) fn connect(&self) -> Result<Connection> {
        if let Some((at, error)) = &*self.failure.lock()
            && at.elapsed() < RETRY_AFTER
        {
            return Err(error.clone());
        }
        Connection::open(&self.target).inspect_err(|error| {
            *self.failure.lock() = Some((Instant::now(), error.clone()));
        })
    }
}

pub(crate) struct Connection {
    client: Client,
    notified: Arc<Notify>,
    driver: Driver,
}

/// Runs one connection's I/O on whichever thread is waiting for it.
struct Driver {
    /// Gone once the server has failed to answer in time.
    runtime: Option<Runtime>,
}

impl Driver {
    fn wait<T>(&mut self, limit: Duration, work: impl Future<Output = Result<T>>) -> Result<T> {
        let runtime = self.runtime.as_ref().ok_or_else(|| Error::unavailable("the connection was lost"))?;
        runtime.block_on(async { tokio::time::timeout(limit, work).await }).unwrap_or_else(|_| {
            self.stop();
            Err(Error::unavailable(format_args!("PostgreSQL did not answer within {limit:?}")))
        })
    }

    fn stop(&mut self) {
        // Unlike a plain drop, this is allowed inside another runtime.
        if let Some(runtime) = self.runtime.take() {
            runtime.shutdown_background();
        }
    }
}

impl Drop for Driver {
    fn drop(&mut self) {
        self.stop();
    }
}

impl Connection {
    fn open(target: &Target) -> Result<Connection> {
        let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build();
        let mut driver = Driver { runtime: Some(runtime.map_err(Error::unavailable)?) };
        let notified = Arc::new(Notify::new());
        let notify = notified.clone();
        let client = driver.wait(target.connect_wait(), async {
            let (client, mut io) = target.config.connect(target.tls.clone()).await.map_err(|error| {
                let cause = describe(&error);
                Error::unavailable(format_args!("{cause}; check the database URL and that PostgreSQL is up"))
            })?;
            tokio::spawn(async move {
                while let Some(Ok(message)) = poll_fn(|context| io.poll_message(context)).await {
                    if matches!(message, AsyncMessage::Notification(_)) {
                        notify.notify_one();
                    }
                }
                notify.notify_one();
            });
            Ok(client)
        })?;
        Ok(Connection { client, notified, driver })
    }

    /// Runs something that a live server answers at once.
    pub(crate) fn greet(&mut self, sql: &str) -> Result<()> {
        self.driver.wait(GREETING_WAIT, async { Ok(self.client.batch_execute(sql).await?) })
    }

    /// Waits for a `NOTIFY`, and says whether one came.
    pub(crate) fn notification(&mut self, limit: Duration) -> Result<bool> {
        let heard = self.driver.wait(STATEMENT_WAIT, async {
            Ok(tokio::time::timeout(limit, self.notified.notified()).await.is_ok())
        })?;
        if self.client.is_closed() { Err(Error::unavailable("the connection was lost")) } else { Ok(heard) }
    }
}

impl Sql for Connection {
    fn dialect(&self) -> Dialect {
        Dialect::Postgres
    }

    fn script(&mut self, sql: &str) -> Result<()> {
        self.driver.wait(STATEMENT_WAIT, async { Ok(self.client.batch_execute(sql).await?) })
    }

    fn execute(&mut self, sql: &str, params: &[Value<'_>]) -> Result<u64> {
        let params: Vec<_> = params.iter().map(typed).collect();
        self.driver.wait(STATEMENT_WAIT, async { Ok(self.client.execute_typed(sql, &params).await?) })
    }

    fn each(&mut self, sql: &str, params: &[Value<'_>], visit: &mut Visitor<'_>) -> Result<()> {
        let params: Vec<_> = params.iter().map(typed).collect();
        self.driver.wait(STATEMENT_WAIT, async {
            let mut rows = pin!(self.client.query_typed_raw(sql, params).await?);
            while let Some(row) = rows.try_next().await? {
                let mut values = Vec::with_capacity(row.len());
                for (index, column) in row.columns().iter().enumerate() {
                    values.push(match *column.type_() {
                        Type::INT8 => Value::Int(row.try_get(index)?),
                        Type::FLOAT8 => Value::Float(row.try_get::<_, Option<f64>>(index)?.unwrap_or(0.0)),
                        Type::BYTEA => Value::Blob(row.try_get(index)?),
                        _ => Value::Text(row.try_get(index)?),
                    });
                }
                visit(Row(values.iter()))?;
            }
            Ok(())
        })
    }

    fn insert(&mut self, table: &str, columns: &[&str], values: &[Value<'_>]) -> Result<()> {
        let Some(first) = values.get(..columns.len()) else { return Ok(()) };
        let types: Vec<Type> = first.iter().map(|value| typed(value).1).collect();
        let sql = format!("COPY {table} ({}) FROM STDIN BINARY", columns.join(","));
        self.driver.wait(STATEMENT_WAIT, async {
            let mut writer = pin!(BinaryCopyInWriter::new(self.client.copy_in(&sql).await?, &types));
            for row in values.chunks_exact(columns.len()) {
                writer.as_mut().write_raw(row.iter().map(|value| typed(value).0)).await?;
            }
            writer.finish().await?;
            Ok(())
        })
    }
}

fn typed<'v>(value: &'v Value<'_>) -> (&'v (dyn ToSql + Sync), Type) {
    match value {
        Value::Text(text) => (text, Type::TEXT),
        Value::Int(number) => (number, Type::INT8),
        Value::Float(number) => (number, Type::FLOAT8),
        Value::Blob(bytes) => (bytes, Type::BYTEA),
    }
}

/// The server's message without its detail line, which may quote a row.
fn describe(error: &tokio_postgres::Error) -> String {
    match (error.as_db_error(), std::error::Error::source(error)) {
        (Some(refusal), _) => refusal.message().to_owned(),
        (None, Some(cause)) => format!("{error}: {cause}"),
        (None, None) => error.to_string(),
    }
}

impl From<tokio_postgres::Error> for Error {
    fn from(error: tokio_postgres::Error) -> Error {
        // Classes that pass: connection, transaction state (a standby, a timeout), rollback, resources,
        // locks, shutdown and I/O.
        const PASSING: [&str; 7] = ["08", "25", "40", "53", "55", "57", "58"];
        let cause = describe(&error);
        match error.code() {
            Some(&SqlState::UNIQUE_VIOLATION) => Error::new(ErrorKind::Exists, cause),
            Some(state) if !PASSING.iter().any(|class| state.code().starts_with(class)) => {
                Error::internal(format!("PostgreSQL failed: {cause}"))
            }
            _ => Error::unavailable(cause),
        }
    }
}
