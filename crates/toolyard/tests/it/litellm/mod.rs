//! Taking LiteLLM's place: its database, its command line and its variables.

mod importing;
mod starting;

use tokio_postgres::{NoTls, SimpleQueryMessage};
use toolyard_testkit::Launch;

use crate::postgres::Database;
use crate::support::launch;

const MASTER: &str = "sk-litellm-master-0123456789";
const SALT: &str = "sk-salt-0123456789abcdef";

/// An environment as LiteLLM has it.
fn litellms() -> Launch {
    launch()
        .without_env("TOOLYARD_MASTER_KEY")
        .env("LITELLM_MASTER_KEY", MASTER)
        .env("LITELLM_SALT_KEY", SALT)
}

async fn litellms_database() -> Database {
    let database = Database::create().await;
    sql(&database, include_str!("tables.sql")).await;
    database
}

/// Runs statements, and gives the first column of their rows.
async fn sql(database: &Database, statements: &str) -> Vec<String> {
    let (client, connection) = tokio_postgres::connect(&database.url, NoTls).await.unwrap();
    tokio::spawn(connection);
    let first = |message| match message {
        SimpleQueryMessage::Row(row) => row.get(0).map(str::to_owned),
        _ => None,
    };
    client.simple_query(statements).await.unwrap().into_iter().filter_map(first).collect()
}

async fn has_our_schema(database: &Database) -> bool {
    !sql(database, "SELECT nspname FROM pg_namespace WHERE nspname = 'toolyard'").await.is_empty()
}
