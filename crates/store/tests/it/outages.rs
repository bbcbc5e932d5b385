//! PostgreSQL going away and coming back, by way of a relay that the test can cut.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};
use std::time::Duration;

use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::{TcpListener, TcpStream};
use tokio::sync::watch;
use toolyard_store::{Batch, ErrorKind, Location, Status, Store};

use crate::journal::call;
use crate::site::{SECRET, Site, eventually, lifetime_spend, records, server};

struct Relay {
    location: Location,
    up: watch::Sender<bool>,
    /// Cuts the connection that carries the next copy of records, just as the server confirms its commit.
    lose_commit: Arc<AtomicBool>,
}

impl Relay {
    async fn to(site: &Site) -> Relay {
        let mut url = site.url();
        let target = (url.host_str().unwrap().to_owned(), url.port().unwrap_or(5432));
        let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
        url.set_host(Some("127.0.0.1")).unwrap();
        url.set_port(Some(listener.local_addr().unwrap().port())).unwrap();
        url.set_query(Some("sslmode=disable"));
        let (up, state) = watch::channel(true);
        let lose_commit = Arc::new(AtomicBool::new(false));
        let lose = lose_commit.clone();
        tokio::spawn(async move {
            while let Ok((client, _)) = listener.accept().await {
                let (target, mut state, lose) = (target.clone(), state.clone(), lose.clone());
                tokio::spawn(async move {
                    tokio::select! {
                        biased;
                        _ = state.wait_for(|up| !up) => {}
                        _ = carry(client, target, &lose) => {}
                    }
                });
            }
        });
        Relay { location: Location::Postgres(url.as_str().into()), up, lose_commit }
    }
}

async fn carry(mut client: TcpStream, target: (String, u16), lose: &AtomicBool) -> std::io::Result<()> {
    let mut server = TcpStream::connect(target).await?;
    let ((mut from_client, mut to_client), (mut from_server, mut to_server)) =
        (client.split(), server.split());
    let replies = async {
        let (mut buffer, mut copied) = (vec![0; 1 << 16], false);
        while let length @ 1.. = from_server.read(&mut buffer).await? {
            let says = |word: &[u8]| memchr::memmem::find(&buffer[..length], word).is_some();
            copied |= says(b"COPY ");
            if copied && says(b"COMMIT\0") && lose.swap(false, SeqCst) {
                break;
            }
            to_client.write_all(&buffer[..length]).await?;
        }
        Ok(())
    };
    tokio::select! {
        outcome = replies => outcome,
        outcome = tokio::io::copy(&mut from_client, &mut to_server) => outcome.map(drop),
    }
}

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
#[ignore = "needs PostgreSQL: cargo xtask test-full"]
async fn calls_wait_in_the_journal_while_management_is_refused() {
    let site = Site::postgres().await;
    let relay = Relay::to(&site).await;
    let store = Store::open(relay.location.clone(), &SECRET.into()).await.unwrap();
    let (journal, mut watch) = (site.journal(&store).await, store.watch());
    let across = journal.begin(&call("acme")).await.unwrap();

    relay.up.send_replace(false);
    across.finish(Status::Success, None, 1.0);
    for _ in 0..99 {
        journal.begin(&call("acme")).await.unwrap().finish(Status::Success, None, 1.0);
    }
    let write = store.write(Batch::new().put(server("acme", "s", "git"))).await.map(drop);
    for outcome in [write, store.healthy().await, journal.shipped().await] {
        assert_eq!(outcome.unwrap_err().kind(), ErrorKind::Unavailable);
    }

    relay.up.send_replace(true);
    eventually("the journal drains", async || journal.status().backlog_bytes == 0).await;
    assert_eq!(
        (records(&store, "acme").await.len(), lifetime_spend(&store, "acme", "k").await),
        (100, 100.0)
    );

    // Notices come again: the wait is shorter than the poll's.
    let other = site.store().await;
    let mut notices = 0;
    eventually("notices arrive", async || {
        other.write(Batch::new().put(server("acme", "s", "git"))).await.unwrap();
        notices +=
            usize::from(tokio::time::timeout(Duration::from_millis(200), watch.changed()).await.is_ok());
        notices > 3
    })
    .await;
}

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
#[ignore = "needs PostgreSQL: cargo xtask test-full"]
async fn a_commit_whose_answer_is_lost_counts_once() {
    let site = Site::postgres().await;
    let relay = Relay::to(&site).await;
    let store = Store::open(relay.location.clone(), &SECRET.into()).await.unwrap();
    let journal = site.journal(&store).await;
    relay.lose_commit.store(true, SeqCst);
    journal.begin(&call("acme")).await.unwrap().finish(Status::Success, None, 1.0);
    eventually("the journal drains", async || journal.status().backlog_bytes == 0).await;
    assert!(!relay.lose_commit.load(SeqCst));
    assert_eq!((records(&store, "acme").await.len(), lifetime_spend(&store, "acme", "k").await), (1, 1.0));
}

#[tokio::test]
#[ignore = "needs PostgreSQL: cargo xtask test-full"]
async fn a_connection_that_the_server_closed_is_replaced_unnoticed() {
    let site = Site::postgres().await;
    let store = site.store().await;
    let ours = "FROM pg_stat_activity WHERE datname = current_database() AND application_name = 'toolyard'";
    assert_eq!(site.sql(&format!("SELECT pg_terminate_backend(pid, 30000) {ours}")).await, ["t"]);
    store.write(Batch::new().put(server("acme", "s", "git"))).await.unwrap();
}

#[tokio::test]
async fn a_server_that_never_answers_is_given_up_on() {
    let silent = TcpListener::bind("127.0.0.1:0").await.unwrap();
    let url = format!("postgresql://u:hunter2@{}/db?connect_timeout=1", silent.local_addr().unwrap());
    let error = Store::open(Location::Postgres(url.into()), &SECRET.into()).await.err().unwrap();
    assert_eq!(error.kind(), ErrorKind::Unavailable);
    assert!(!error.to_string().contains("hunter2"));
}
