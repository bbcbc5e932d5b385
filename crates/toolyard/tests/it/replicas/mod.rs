//! Three replicas on one PostgreSQL, behind a balancer that sends each request to the next of them.

mod forwarding;
mod hop;
mod operating;
mod takeover;

use std::net::SocketAddr;
use std::sync::{Arc, Mutex};

use futures_util::future::join_all;
use tokio::net::{TcpListener, TcpSocket, TcpStream};
use toolyard_testkit::process::Signal;
use toolyard_testkit::{
    Client, Dial, Door, Http, Launch, MASTER_KEY, Mock, Model, Transport, Value, Yard, eventually, json,
};

use crate::postgres::Database;
use crate::support::{ANN, add_asking_tool, assert_contains, launch, one_server, patient};

/// Where the balancer's connections come from, unlike those between replicas.
const BALANCER: &str = "127.0.0.2";

struct Cluster {
    yards: Vec<Yard>,
    database: Database,
    /// The first replica's own way to the database.
    first_link: Database,
    model: Model,
    mock: Mock,
    url: String,
    /// The balancer takes the first, and puts it last.
    rotation: Arc<Mutex<Vec<SocketAddr>>>,
}

impl Cluster {
    /// `mock` becomes the server `up`, with the tools `echo`, `ask` and `count`, which counts in its session.
    async fn start(mock: Mock, transport: Transport, settings: Value) -> Cluster {
        Cluster::start_with(mock, transport, settings, |_, launch| launch).await
    }

    async fn start_with(
        mock: Mock,
        transport: Transport,
        settings: Value,
        adjust: impl Fn(usize, Launch) -> Launch,
    ) -> Cluster {
        add_asking_tool(&mock).echo("echo").tool("count", |call| async move {
            let count = call.session().recall("count").as_u64().unwrap_or(0) + 1;
            call.session().remember("count", count.into());
            count.to_string()
        });
        let (database, model) = (Database::create().await, Model::start());
        let mut config = patient(one_server(mock.entry_with(transport, settings)));
        config["model"] = model.entry();
        let first_link = database.link().await;
        let link = |index| if index == 0 { &first_link.url } else { &database.url };
        let start = |index| adjust(index, launch().config(&config).database_url(link(index))).serve();
        let yards = join_all((0..3).map(start)).await;
        let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
        let url = format!("http://{}", listener.local_addr().unwrap());
        let cluster = Cluster { yards, database, first_link, model, mock, url, rotation: Arc::default() };
        tokio::spawn(balance(listener, cluster.rotation.clone()));
        cluster.route_to(&[0, 1, 2]);
        // A listing makes a replica look for the others.
        join_all(cluster.yards.iter().map(|yard| yard.get("/v1/approvals"))).await;
        cluster
    }

    /// From now on the balancer takes these in turn.
    fn route_to(&self, replicas: &[usize]) {
        *self.rotation.lock().unwrap() = replicas.iter().map(|index| address(&self.yards[*index])).collect();
    }

    fn dial(&self, door: Door, key: &str) -> Dial {
        let path = if let Door::Sse(_) = door { "/mcp/sse" } else { "/mcp" };
        Client::to(format!("{}{path}", self.url), door).key(key).capabilities(json!({"elicitation": {}}))
    }

    fn http(&self, verb: &str, path: &str, key: &str) -> Http {
        Http::new(verb, format!("{}{path}", self.url)).key(key)
    }

    /// The path of the new run, and its token if it has one.
    async fn run(&self, body: Value) -> (String, String) {
        let reply = self.http("POST", "/v1/runs", ANN).json(body).send().await.json();
        let token = reply["token"].as_str().unwrap_or_default();
        (format!("/v1/runs/{}", reply["run_id"].as_str().unwrap()), token.to_owned())
    }

    async fn reaches(&self, run: &str, status: &str) -> Value {
        let read = async || self.http("GET", run, ANN).send().await.json();
        eventually(status, async || Some(read().await).filter(|run| run["status"] == status)).await
    }

    fn calls(&self) -> usize {
        self.mock.requests("tools/call").len()
    }

    async fn rows(&self, table: &str) -> i64 {
        let client = self.database.client().await;
        client.query_one(&format!("SELECT count(*) FROM toolyard.{table}"), &[]).await.unwrap().get(0)
    }
}

fn address(yard: &Yard) -> SocketAddr {
    yard.url("").trim_start_matches("http://").parse().unwrap()
}

/// The test's clients open a connection for each request.
async fn balance(listener: TcpListener, rotation: Arc<Mutex<Vec<SocketAddr>>>) {
    while let Ok((mut client, _)) = listener.accept().await {
        let replica = rotation.lock().unwrap()[0];
        rotation.lock().unwrap().rotate_left(1);
        tokio::spawn(async move {
            let socket = TcpSocket::new_v4()?;
            socket.bind(SocketAddr::new(BALANCER.parse().unwrap(), 0))?;
            tokio::io::copy_bidirectional(&mut client, &mut socket.connect(replica).await?).await
        });
    }
}

async fn count(client: &Client) -> String {
    client.call("up-count", json!({})).await.text()
}

async fn counts(client: &Client, times: usize) -> Vec<String> {
    let mut counts = Vec::new();
    for _ in 0..times {
        counts.push(count(client).await);
    }
    counts
}
