//! Measures what recording a call costs, and loading and editing with many documents stored.
//!
//! `cargo run --release -p toolyard-store --example measure [URL of an empty PostgreSQL database]`

use std::error::Error;
use std::time::{Duration, Instant};

use rustix::time::{ClockId, clock_gettime};
use serde_json::json;
use toolyard_store::{
    Batch, Changes, Document, Journal, JournalOptions, Kind, Location, Record, Status, Store,
};
use toolyard_wire::Json;

type Outcome = Result<(), Box<dyn Error>>;

const CALLS: u32 = 320_000;
const DOCUMENTS: usize = 100_000;
const EDITS: usize = 200;

#[tokio::main(worker_threads = 2)]
async fn main() -> Outcome {
    let folder = tempfile::tempdir()?;
    let file = Location::Sqlite(folder.path().join("toolyard.db"));
    let location = std::env::args().nth(1).map_or(file, |url| Location::Postgres(url.into()));
    let store = Store::open(location.clone(), &"secret".into()).await?;

    let journal =
        Journal::open(&folder.path().join("journal"), store.clone(), JournalOptions::default()).await?;
    for callers in [1, 64] {
        calls(&journal, callers).await?;
    }
    journal.close().await?;

    let other = Store::open(location, &"secret".into()).await?;
    edits(&store, &other, 1).await?;
    for thousand in (0..DOCUMENTS).step_by(1000) {
        store.write((thousand..thousand + 1000).map(key).fold(Batch::new(), Batch::put)).await?;
    }
    edits(&store, &other, DOCUMENTS).await?;
    let started = Instant::now();
    let loaded = other.load_all(None).await?.0.len();
    println!("loading {loaded} documents: {:.0?}", started.elapsed());
    Ok(())
}

async fn calls(journal: &Journal, callers: u32) -> Outcome {
    let before = processor_time();
    let mut tasks = tokio::task::JoinSet::new();
    for _ in 0..callers {
        let journal = journal.clone();
        tasks.spawn(async move {
            let (hash, arguments) = ("ab".repeat(32), Json::of(&json!({"a": 3, "b": 5})));
            for _ in 0..CALLS / callers {
                let mut record = Record::new("default", Kind::ToolCall);
                (record.key_hash, record.arguments) = (Some(hash.as_str()), Some(&arguments));
                (record.server_id, record.server_name) = (Some(&hash[..36]), Some("math"));
                (record.tool, record.name, record.door) = (Some("add"), Some("math-add"), Some("mcp"));
                (record.address, record.origin) = (Some("127.0.0.1"), Some("http://127.0.0.1:9000"));
                let open = journal.begin(&record).await.expect("room in the journal");
                if callers > 1 {
                    tokio::task::yield_now().await;
                }
                open.finish(Status::Success, None, 0.0);
            }
        });
    }
    tasks.join_all().await;
    journal.shipped().await?;
    println!("{callers} callers: {:.2?} of processor time a call", (processor_time() - before) / CALLS);
    Ok(())
}

async fn edits(store: &Store, other: &Store, stored: usize) -> Outcome {
    let (mut watch, mut position) = (other.watch(), other.load_all(None).await?.1);
    let (mut writing, mut hearing) = (Vec::new(), Vec::new());
    for _ in 0..EDITS {
        tokio::time::sleep(Duration::from_millis(fastrand::u64(..40))).await;
        let started = Instant::now();
        let written = store.write(Batch::new().put(key(0))).await?;
        writing.push(started.elapsed());
        let started = Instant::now();
        while position < written {
            watch.changed().await;
            let Changes::Since { position: latest, .. } = other.changes(position).await? else {
                return Err("fell behind the change log".into());
            };
            position = latest;
        }
        hearing.push(started.elapsed());
    }
    writing.sort();
    hearing.sort();
    let (median, p99) = (writing[EDITS / 2], hearing[EDITS * 99 / 100 - 1]);
    println!(
        "{stored} stored: an edit takes {median:.1?} (median); another store has it {p99:.1?} later (p99)"
    );
    Ok(())
}

fn key(number: usize) -> Document {
    let hash = format!("{number:064x}");
    let body = json!({"id": {"key": hash}, "alias": format!("key-{number}"), "grant": {"mcp_servers": [&hash[..36]]}});
    let mut document = Document::new("default", "key", &hash, &body).expect("plain JSON");
    document.names.push(format!("key-{number}"));
    document.claims.push(hash);
    document
}

fn processor_time() -> Duration {
    clock_gettime(ClockId::ProcessCPUTime).try_into().unwrap_or_default()
}
