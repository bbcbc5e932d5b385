//! A PostgreSQL database for one test, behind a relay that the test can cut.

use tokio::net::{TcpListener, TcpStream};
use tokio::sync::watch;
use url::Url;

/// It is left behind: the cluster is a throwaway one.
pub(crate) struct Database {
    /// By way of the relay.
    pub(crate) url: String,
    reachable: watch::Sender<bool>,
}

impl Database {
    pub(crate) async fn create() -> Database {
        Database::like("template0").await
    }

    /// Nobody may be connected to the original.
    pub(crate) async fn copy(&self) -> Database {
        Database::like(self.url.parse::<Url>().unwrap().path().trim_start_matches('/')).await
    }

    async fn like(template: &str) -> Database {
        let url = std::env::var("TOOLYARD_TEST_POSTGRES_URL");
        let mut url: Url =
            url.expect("set TOOLYARD_TEST_POSTGRES_URL to a URL that may create databases").parse().unwrap();
        let name = format!("gateway_{:016x}", fastrand::u64(..));
        let create = format!("CREATE DATABASE {name} TEMPLATE {template} ENCODING 'UTF8'");
        connect(url.as_str()).await.batch_execute(&create).await.unwrap();

        url.set_path(&name);
        Database::behind_a_relay(url).await
    }

    pub(crate) async fn client(&self) -> tokio_postgres::Client {
        connect(&self.url).await
    }

    /// The same database, by way of a further relay that can be cut alone.
    pub(crate) async fn link(&self) -> Database {
        Database::behind_a_relay(self.url.parse().unwrap()).await
    }

    async fn behind_a_relay(mut url: Url) -> Database {
        let cluster = (url.host_str().unwrap().to_owned(), url.port().unwrap_or(5432));
        let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
        url.set_host(Some("127.0.0.1")).unwrap();
        url.set_port(Some(listener.local_addr().unwrap().port())).unwrap();
        let (reachable, state) = watch::channel(true);
        tokio::spawn(async move {
            while let Ok((client, _)) = listener.accept().await {
                let (cluster, mut state) = (cluster.clone(), state.clone());
                tokio::spawn(async move {
                    tokio::select! {
                        biased;
                        _ = state.wait_for(|reachable| !reachable) => {}
                        _ = carry(client, cluster) => {}
                    }
                });
            }
        });
        Database { url: url.into(), reachable }
    }

    /// While it is not, open connections break and new ones are closed at once.
    pub(crate) fn set_reachable(&self, reachable: bool) {
        self.reachable.send_replace(reachable);
    }
}

async fn connect(url: &str) -> tokio_postgres::Client {
    let (client, connection) = tokio_postgres::connect(url, tokio_postgres::NoTls).await.unwrap();
    tokio::spawn(connection);
    client
}

async fn carry(mut client: TcpStream, cluster: (String, u16)) -> std::io::Result<()> {
    let mut server = TcpStream::connect(cluster).await?;
    client.set_nodelay(true).and(server.set_nodelay(true))?;
    tokio::io::copy_bidirectional(&mut client, &mut server).await.map(drop)
}
