//! The hop keeps the caller's key and address, and takes no pass but its own.

use tokio::io::{AsyncReadExt, AsyncWriteExt};

use super::*;
use crate::support::{BOB, assert_lacks};

const PASS: &str = "x-toolyard-hop";

/// Carries connections to `target`, and keeps what is sent there.
async fn tap(listener: TcpListener, target: SocketAddr, seen: Arc<Mutex<Vec<u8>>>) {
    while let Ok((client, _)) = listener.accept().await {
        let ((mut from_client, mut to_client), seen) = (client.into_split(), seen.clone());
        let (mut from_target, mut to_target) = TcpStream::connect(target).await.unwrap().into_split();
        tokio::spawn(async move { tokio::io::copy(&mut from_target, &mut to_client).await });
        tokio::spawn(async move {
            let mut buffer = [0; 4096];
            while let Ok(length @ 1..) = from_client.read(&mut buffer).await {
                seen.lock().unwrap().extend_from_slice(&buffer[..length]);
                let _ = to_target.write_all(&buffer[..length]).await;
            }
        });
    }
}

#[tokio::test]
#[ignore = "needs PostgreSQL: cargo xtask test-full"]
async fn a_pass_is_good_for_one_replica_route_and_caller() {
    let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
    let advertised = format!("http://{}", listener.local_addr().unwrap());
    let adjust = |index, launch: Launch| {
        if index == 0 { launch.arg("--advertise-url").arg(&advertised) } else { launch }
    };
    let starting = Cluster::start_with(Mock::legacy(), Transport::Http, json!({}), adjust);
    // Until the replica's own address is known, the others' connections are turned away.
    let cluster = tokio::select! {
        cluster = starting => cluster,
        () = async { while listener.accept().await.is_ok() {} } => unreachable!(),
    };
    let seen = Arc::new(Mutex::new(Vec::new()));
    tokio::spawn(tap(listener, address(&cluster.yards[0]), seen.clone()));
    cluster.route_to(&[0]);
    let client = cluster.dial(Door::LEGACY, ANN).connect().await;
    cluster.route_to(&[1]);
    assert_eq!(count(&client).await, "1");

    let records = cluster.yards[0].get("/v1/audit?tool=count").await.body;
    assert_contains(&records, &format!(r#""address":"{BALANCER}""#));
    assert_contains(&records, r#""key_alias":"ann""#);
    assert_lacks(format!("{:?}", cluster.mock.received()), PASS);

    let seen = String::from_utf8(seen.lock().unwrap().clone()).unwrap();
    let pass = seen.lines().rev().find_map(|line| line.strip_prefix("x-toolyard-hop: ")).unwrap();
    let send = |replica: usize, path: &str, pass: &str| {
        let call = client.envelope("tools/call", json!({"name": "up-count"}));
        let request = Http::post(cluster.yards[replica].url(path), call).key(ANN).header(PASS, pass);
        request.header("mcp-session-id", client.session_id().unwrap())
    };
    for refused in [
        send(0, "/mcp", "made-up"),
        send(0, "/mcp", &pass[..pass.len() - 4]),
        send(0, "/mcp", &client.session_id().unwrap()),
        send(0, "/mcp", pass).key(BOB),
        send(0, "/mcp", pass).key(MASTER_KEY),
        send(0, "/mcp", pass).header("x-forwarded-for", "192.0.2.1"),
        send(0, "/up/mcp", pass),
        send(0, "/.toolyard/errand", pass),
        send(1, "/mcp", pass),
    ] {
        assert_eq!(refused.send().await.expect(403).header(PASS), Some("declined"));
    }
    cluster.yards[0].post("/.toolyard/errand", json!("Ping")).await.expect(404);
    assert_eq!(cluster.calls(), 1);
    assert_eq!(send(0, "/mcp", pass).send().await.reply().text(), "2");
}

#[tokio::test]
#[ignore = "needs PostgreSQL: cargo xtask test-full"]
async fn replicas_that_advertise_the_balancer_do_not_loop_and_status_tells() {
    let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
    let advertised = format!("http://{}", listener.local_addr().unwrap());
    let adjust = |_, launch: Launch| launch.env("TOOLYARD_ADVERTISE_URL", &advertised);
    let cluster = tokio::select! {
        cluster = Cluster::start_with(Mock::legacy(), Transport::Http, json!({}), adjust) => cluster,
        () = async { while listener.accept().await.is_ok() {} } => unreachable!(),
    };
    // Whoever is called for, the second replica answers.
    tokio::spawn(tap(listener, address(&cluster.yards[1]), Arc::default()));
    cluster.route_to(&[0]);
    let client = cluster.dial(Door::LEGACY, ANN).connect().await;
    cluster.route_to(&[1]);
    let call = client.envelope("tools/call", json!({"name": "up-count"}));
    assert_contains(client.post(call).send().await.expect(503).body, "was not carried out");
    assert_contains(&cluster.yards[1].get("/v1/status").await.json()["problems"], "--advertise-url");
    assert_eq!(cluster.calls(), 0);
}

/// As a service mesh's does, it answers for a `target` that is gone.
async fn sidecar(listener: TcpListener, target: SocketAddr) {
    while let Ok((mut client, _)) = listener.accept().await {
        tokio::spawn(async move {
            if let Ok(mut target) = TcpStream::connect(target).await {
                return tokio::io::copy_bidirectional(&mut client, &mut target).await.map(drop);
            }
            client.readable().await?;
            client
                .write_all(b"HTTP/1.1 502 Bad Gateway\r\nconnection: close\r\ncontent-length: 0\r\n\r\n")
                .await?;
            tokio::io::copy(&mut client, &mut tokio::io::sink()).await.map(drop)
        });
    }
}

#[tokio::test]
#[ignore = "needs PostgreSQL: cargo xtask test-full"]
async fn a_proxys_answer_for_a_dead_replica_is_not_taken_for_its_own() {
    let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
    let advertised = format!("http://{}", listener.local_addr().unwrap());
    let adjust = |index, launch: Launch| {
        if index == 0 { launch.arg("--advertise-url").arg(&advertised) } else { launch }
    };
    let mut cluster = tokio::select! {
        cluster = Cluster::start_with(Mock::legacy(), Transport::Http, json!({}), adjust) => cluster,
        () = async { while listener.accept().await.is_ok() {} } => unreachable!(),
    };
    tokio::spawn(sidecar(listener, address(&cluster.yards[0])));
    cluster.route_to(&[0]);
    let client = cluster.dial(Door::LEGACY, ANN).connect().await;
    cluster.route_to(&[1]);
    let echo = || client.post(client.envelope("tools/call", json!({"name": "up-echo"}))).send();
    assert_eq!(echo().await.expect(200).header(PASS), None);
    assert_eq!(counts(&client, 2).await, ["1", "2"]);

    // The first request may be reported as lost. Later ones wait for the takeover.
    cluster.yards[0].stop(Signal::KILL).await;
    echo().await.expect(200);
    assert_eq!(count(&client).await, "1");
}

#[tokio::test]
async fn an_advertised_url_that_names_no_process_is_refused() {
    let output =
        launch().run(&["serve", "--listen", "127.0.0.1:0", "--advertise-url", "http://0.0.0.0:4000"]).await;
    assert_eq!(output.code, Some(2));
    assert_contains(output.stderr, "must name this one process");
}
