//! The thread that notices other processes' writes. It ends soon after the store is dropped.

use std::sync::{Arc, Weak};
use std::thread;
use std::time::Duration;

use super::feed::{CHANNEL, position};
use crate::db::Database;
use crate::db::postgres::Connection;
use crate::error::Result;
use crate::store::Shared;

const SQLITE_POLL: Duration = Duration::from_millis(40);
const RECONNECT: Duration = Duration::from_millis(500);
/// A connection that has been silent for this long is checked.
const SILENCE: Duration = Duration::from_secs(5);

pub(super) fn start(store: &Arc<Shared>) {
    let listen = match &store.database {
        Database::Sqlite(pool) if !pool.is_shared() => return,
        Database::Sqlite(_) => poll_sqlite,
        Database::Postgres(_) => listen_to_postgres,
    };
    let store = Arc::downgrade(store);
    if let Err(cause) = thread::Builder::new().name("store-listener".into()).spawn(move || listen(&store)) {
        tracing::warn!("other processes' changes will take up to a second to arrive: {cause}");
    }
}

fn poll_sqlite(store: &Weak<Shared>) {
    let mut seen = None;
    while let Some(store) = store.upgrade() {
        let latest = store.database.read(position).ok();
        if latest != seen {
            seen = latest;
            store.changed.send_replace(());
        }
        drop(store);
        thread::sleep(SQLITE_POLL);
    }
}

fn listen_to_postgres(store: &Weak<Shared>) {
    while let Some(shared) = store.upgrade() {
        let Database::Postgres(pool) = &shared.database else { return };
        let connection = pool.connect();
        drop(shared);
        if let Err(error) = connection.and_then(|connection| relay(connection, store)) {
            tracing::debug!("not listening for changes: {error}");
            thread::sleep(RECONNECT);
        }
    }
}

fn relay(mut connection: Connection, store: &Weak<Shared>) -> Result<()> {
    connection.greet(&format!("LISTEN {CHANNEL}"))?;
    // Something may have been written while nobody listened.
    let mut heard = true;
    while let Some(store) = store.upgrade() {
        if heard {
            store.changed.send_replace(());
        }
        drop(store);
        heard = connection.notification(SILENCE)?;
        if !heard {
            connection.greet("")?;
        }
    }
    Ok(())
}
