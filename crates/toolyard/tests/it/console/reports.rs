//! What the overview and a run's page say of what has happened.

use toolyard_testkit::Model;

use super::*;
use crate::rest;
use crate::support::one_server;

#[tokio::test]
async fn the_overviews_counts_end_with_their_records() {
    let mock = Mock::legacy();
    let mut config = one_server(mock.echo("remembered").entry(Transport::Http));
    config["audit"] = json!({"retention": "60d"});
    let mut yard = serve(config.clone()).await;
    let browser = Browser::sign_in(&yard, MASTER_KEY).await;
    rest::call(&yard, "up", "remembered", json!({})).send().await.expect(200);
    yard.restart().await;
    let page = browser.at(&yard).read("overview?window=30d").await;
    ["tool=remembered", "window=30d", "line dots"].iter().for_each(|part| assert_contains(&page, part));

    config["audit"] = json!({"retention": "1s"});
    yard.rewrite_config(config.clone());
    // Old records are looked for at each start, and then once a minute.
    eventually("the record's removal", async || {
        yard.restart().await;
        (!browser.at(&yard).read("activity").await.contains("remembered")).then_some(())
    })
    .await;
    let page = browser.at(&yard).read("overview").await;
    assert_contains(&page, "audit.retention");
    assert_lacks(page, "window=24h");

    config.as_object_mut().unwrap().remove("audit");
    yard.rewrite_config(config);
    yard.restart().await;
    for window in ["1h", "24h", "7d", "30d"] {
        assert_lacks(browser.at(&yard).read(&format!("overview?window={window}")).await, "tool=remembered");
    }
}

#[tokio::test]
async fn a_run_marks_the_subagent_that_failed_and_gives_its_answer_once() {
    let (mock, model) = (Mock::legacy(), Model::start());
    let mut config = one_server(mock.echo("echo").entry(Transport::Http));
    (config["model"], config["runs"]) = (model.entry(), json!({"delegation": {"max_iterations": 1}}));
    let yard = serve(config).await;
    let tasks = [json!([]), json!([[["up-echo", {}]]])].map(|turns| json!({"goal": Model::script(turns)}));
    let input = Model::script(json!([[["delegate_task", {"tasks": tasks}]]]));
    let run = made(&yard, MASTER_KEY, "/v1/runs", json!({"input": input})).await;
    let (browser, link) =
        (Browser::sign_in(&yard, MASTER_KEY).await, format!("run?id={}", run["run_id"].as_str().unwrap()));
    let page = eventually("the run's end", async || {
        Some(browser.read(&link).await).filter(|page| page.contains("run.completed"))
    })
    .await;
    let rows = |name: &str| page.split("<tr>").filter(|row| row.contains(name)).collect::<Vec<_>>();
    let ends = rows("subagent.complete");
    assert_eq!(ends.len(), 2, "{page}");
    for row in ends {
        assert_eq!(row.contains("toned bad"), row.contains("used up its turns"), "{row}");
    }
    assert_contains(&page, "used up its turns");
    assert_contains(rows("run.completed")[0], r#"<td class="text muted"></td>"#);
}
