//! Limits across replicas: counted together in Redis, or split into shares without it.

mod reaching;

use futures_util::future::join_all;
use toolyard_testkit::process::Signal;
use toolyard_testkit::{Http, Mock, Transport, Value, Yard, eventually, json};

use crate::postgres::Database;
use crate::redis::Redis;
use crate::rest;
use crate::support::{ANN, BOB, assert_contains, launch, one_server};

/// The server `up`, whose tool `dear` costs 1, with `limits` on [`ANN`] and none on [`BOB`].
fn config(mock: &Mock, limits: Value) -> Value {
    let prices = json!({"mcp_server_cost_info": {"tool_name_to_cost_per_query": {"dear": 1}}});
    // With a session of its own at the server, all of a key's calls would be passed on to one replica.
    let mut config =
        one_server(mock.entry_with(Transport::Http, json!({"isolation": "shared", "mcp_info": prices})));
    config["keys"]["ann"].as_object_mut().unwrap().extend(limits.as_object().unwrap().clone());
    // A busy machine must not pass for a slow Redis.
    config["limits"] = json!({"redis_wait": "10m"});
    config
}

async fn replicas(config: &Value, redis: Option<&Redis>) -> (Vec<Yard>, Database) {
    let (database, url) = (Database::create().await, redis.map(Redis::url).unwrap_or_default());
    let start = |()| launch().config(config).database_url(&database.url).arg("--redis-url").arg(&url).serve();
    let yards = join_all([(); 3].map(start)).await;
    until_counted(&yards, if redis.is_some() { "redis" } else { "shares" }).await;
    (yards, database)
}

async fn until_counted(yards: &[Yard], how: &str) {
    let wanted = json!({"counted": how, "replicas": yards.len()});
    for yard in yards {
        eventually(how, async || (yard.get("/v1/status").await.json()["limits"] == wanted).then_some(()))
            .await;
    }
}

fn call(yard: &Yard, tool: &str) -> Http {
    rest::call(yard, "up", tool, json!({}))
}

/// How many of these calls are admitted, with eight at a time. The others must be refused with `refusal`.
async fn admitted(calls: impl IntoIterator<Item = Http>, refusal: &[u16]) -> usize {
    let (calls, mut count) = (Vec::from_iter(calls), 0);
    for some in calls.chunks(8) {
        for response in join_all(some.iter().map(|call| call.clone().send())).await {
            assert!(response.status == 200 || refusal.contains(&response.status), "{response:?}");
            count += usize::from(response.status == 200);
        }
    }
    count
}

fn round_robin(yards: &[Yard], tool: &str, calls: usize) -> Vec<Http> {
    yards.iter().cycle().take(calls).map(|yard| call(yard, tool)).collect()
}

async fn until_admitted(call: Http) {
    eventually("an admitted call", async || (call.clone().send().await.status == 200).then_some(())).await;
}

#[tokio::test]
#[ignore = "needs PostgreSQL and Redis: cargo xtask test-full"]
async fn a_limit_of_600_calls_a_minute_admits_600_across_three_replicas() {
    let (mock, redis) = (Mock::legacy(), Redis::start().await);
    let (yards, _database) =
        replicas(&config(mock.echo("echo"), json!({"rpm_limit": 600})), Some(&redis)).await;
    // More than its share on one of them.
    assert_eq!(admitted(round_robin(&yards[..1], "echo", 250), &[]).await, 250);
    assert_eq!(admitted(round_robin(&yards, "echo", 450), &[429]).await, 350);
    assert_eq!(mock.requests("tools/call").len(), 600);
    let refusal = call(&yards[2], "echo").send().await.expect(429);
    assert_contains(&refusal.body, "600 calls a minute (`rpm_limit`). Retry in");
    assert!((1..=60).contains(&refusal.header("retry-after").unwrap().parse::<u64>().unwrap()));
}

#[tokio::test]
#[ignore = "needs PostgreSQL: cargo xtask test-full"]
async fn without_redis_each_of_three_replicas_admits_its_third() {
    let mock = Mock::legacy();
    let (yards, _database) = replicas(&config(mock.echo("echo"), json!({"rpm_limit": 600})), None).await;
    assert_eq!(admitted(round_robin(&yards, "echo", 660), &[429]).await, 600);
    assert_contains(call(&yards[0], "echo").send().await.expect(429).body, "each of 3 replicas");
    assert_contains(yards[0].run(&["status"]).await.stdout, "each of 3 replicas enforces its share");
}

#[tokio::test]
#[ignore = "needs PostgreSQL and Redis: cargo xtask test-full"]
async fn while_redis_is_down_shares_hold_and_afterwards_those_calls_count() {
    let (mock, mut redis) = (Mock::legacy(), Redis::start().await);
    let (yards, _database) =
        replicas(&config(mock.echo("echo"), json!({"rpm_limit": 30})), Some(&redis)).await;
    redis.stop();
    assert_eq!(admitted(round_robin(&yards[..1], "echo", 20), &[429]).await, 10);
    until_counted(&yards, "shares").await;
    assert_contains(&yards[1].get("/v1/status").await.json()["problems"], "its own share");
    assert_eq!(yards[1].get("/health/readiness").await.expect(200).json()["redis"], "disconnected");

    redis.resume().await;
    until_counted(&yards, "redis").await;
    call(&yards[0], "echo").send().await.expect(200);
    assert_eq!(admitted(round_robin(&yards[1..], "echo", 30), &[429]).await, 19);
    assert_eq!(yards[1].get("/v1/status").await.json()["problems"], json!([]));
}

#[tokio::test]
#[ignore = "needs PostgreSQL and Redis: cargo xtask test-full"]
async fn places_come_back_from_a_killed_replica_and_stay_with_a_live_one() {
    let (mock, redis) = (Mock::legacy(), Redis::start().await);
    let gate = mock.echo("echo").gated("wait");
    let (mut yards, _database) =
        replicas(&config(&mock, json!({"max_parallel_requests": 3})), Some(&redis)).await;
    // The oldest call is the live replica's, so its place would be the first to lapse.
    let kept = tokio::spawn(call(&yards[1], "wait").send());
    mock.wait_for(1, "tools/call").await;
    let _lost = [(); 2].map(|()| {
        let call = call(&yards[0], "wait");
        tokio::spawn(async move { drop(call.try_open().await) })
    });
    mock.wait_for(3, "tools/call").await;
    assert_contains(call(&yards[2], "echo").send().await.expect(429).body, "max_parallel_requests");

    yards[0].stop(Signal::KILL).await;
    until_admitted(call(&yards[2], "echo")).await;
    let more = [(); 2].map(|()| tokio::spawn(call(&yards[2], "wait").send()));
    mock.wait_for(6, "tools/call").await;
    call(&yards[2], "echo").send().await.expect(429);
    gate.open();
    for response in join_all(more.into_iter().chain([kept])).await {
        response.unwrap().expect(200);
    }
    until_admitted(call(&yards[1], "echo")).await;
}

#[tokio::test]
#[ignore = "needs PostgreSQL and Redis: cargo xtask test-full"]
async fn a_redis_that_comes_back_empty_learns_of_the_calls_in_flight() {
    let (mock, mut redis) = (Mock::legacy(), Redis::start().await);
    let gate = mock.echo("echo").gated("wait");
    let (yards, _database) =
        replicas(&config(&mock, json!({"max_parallel_requests": 2})), Some(&redis)).await;
    let before = tokio::spawn(call(&yards[0], "wait").send());
    mock.wait_for(1, "tools/call").await;
    redis.stop();
    let during = tokio::spawn(call(&yards[1], "wait").send());
    mock.wait_for(2, "tools/call").await;
    until_counted(&yards, "shares").await;
    redis.resume().await;
    until_counted(&yards, "redis").await;
    eventually("a refusal", async || (call(&yards[2], "echo").send().await.status == 429).then_some(()))
        .await;
    gate.open();
    join_all([before, during]).await.into_iter().for_each(|response| drop(response.unwrap().expect(200)));
    until_admitted(call(&yards[2], "echo")).await;
}

#[tokio::test]
#[ignore = "needs PostgreSQL and Redis: cargo xtask test-full"]
async fn a_budget_is_not_overspent_and_outlasts_redis() {
    let (mock, redis) = (Mock::legacy(), Redis::start().await);
    let (yards, database) =
        replicas(&config(mock.echo("dear"), json!({"max_budget": 20})), Some(&redis)).await;
    // Only Redis can tell each what the others have spent.
    database.set_reachable(false);
    assert_eq!(admitted(round_robin(&yards, "dear", 40), &[422]).await, 20);

    database.set_reachable(true);
    let info = Http::get(yards[0].url("/key/info")).key(ANN);
    let is_known = async || (info.clone().send().await.json()["info"]["spend"] == 20.0).then_some(());
    eventually("the others' spend", is_known).await;
    redis.command("FLUSHALL").await;
    call(&yards[0], "dear").send().await.expect(422);
    assert_eq!(mock.requests("tools/call").len(), 20);
}

#[tokio::test]
#[ignore = "needs PostgreSQL: cargo xtask test-full"]
async fn without_redis_and_the_database_a_budget_is_split() {
    let mock = Mock::legacy();
    let (yards, database) = replicas(&config(mock.echo("dear"), json!({"max_budget": 12})), None).await;
    database.set_reachable(false);
    assert_eq!(admitted(round_robin(&yards, "dear", 30), &[429]).await, 12);
    database.set_reachable(true);
    eventually("the budget's end", async || {
        (call(&yards[0], "dear").send().await.status == 422).then_some(())
    })
    .await;
    assert_eq!(mock.requests("tools/call").len(), 12);
}
