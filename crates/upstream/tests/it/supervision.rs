//! The supervisor's decisions, carried out on real processes and sockets.

use ListKind::Tools;
use toolyard_testkit::process::is_running;
use toolyard_upstream::Breaker;

use crate::rig::*;

#[tokio::test]
async fn a_server_that_goes_away_is_parked_and_comes_back() {
    for (mock, transport, _) in ways().filter(|(_, transport, _)| *transport != Stdio) {
        mock.fixed("quick", "done");
        let mut config = config(&mock, transport);
        config.retry.probe_gap = ms(50);
        let (server, ears) = observed(config, |_| ());
        names(&server, Tools).await;
        mock.stop().await;
        reaches(&server, State::Parked).await;
        ears.hear("tools changed").await;
        assert_eq!(server.list(Tools).await.unwrap_err().kind(), ErrorKind::Unavailable);
        assert!(!call(&server, "quick").await.unwrap_err().may_have_run());
        assert!(server.status().error.is_some() && server.listed(Tools).is_some());

        mock.resume();
        eventually("a probe", async || call(&server, "quick").await.ok()).await;
        ears.hear("tools changed").await;
        assert!(server.status().error.is_none());
    }
}

#[tokio::test]
async fn a_server_that_starts_late_is_found_by_the_timer_and_announced() {
    let mock = Mock::legacy();
    mock.echo("late").stop().await;
    let mut config = config(&mock, Http);
    (config.retry.park, config.retry.max_park) = (ms(100), ms(100));
    let (server, ears) = observed(config, |_| ());
    server.list(Tools).await.unwrap_err();
    reaches(&server, State::Failed).await;
    mock.resume();
    ears.hear("tools changed").await;
    assert_eq!(server.listed(Tools).unwrap().items.len(), 1);
}

#[tokio::test]
async fn tools_stay_listed_while_a_server_restarts() {
    let mock = Mock::legacy();
    mock.echo("kept");
    let server = connect(&mock, Stdio);
    names(&server, Tools).await;
    mock.on("initialize", |_| std::future::pending::<Reply>()).peers()[0].crash(9);
    reaches(&server, State::Reconnecting).await;
    assert_says(&server.status().error.unwrap(), "status 9");
    assert_eq!(names(&server, Tools).await, ["kept"]);
}

#[tokio::test]
async fn a_server_that_crashes_when_listed_is_parked_rather_than_restarted_for_ever() {
    let mock = Mock::legacy();
    let server = connect(&mock, Stdio);
    names(&server, Tools).await;
    mock.on("tools/list", |call| async move { call.crash(1) }).peers()[0].crash(1);
    reaches(&server, State::Parked).await;
    assert_eq!(mock.peers().len(), 6);
}

#[tokio::test]
async fn the_breaker_opens_on_transport_failures_alone() {
    let mock = Mock::legacy();
    mock.fixed("quick", "done")
        .fixed("sorry", Reply::failure("no"))
        .fixed("error", Reply::error(-32603, "no"));
    mock.intercept(|received| match received.params()["name"].as_str()? {
        "down" => Some(HttpReply::status(200).ending(Ending::Break)),
        "provoking" => Some(HttpReply::status(500)),
        "large" => Some(HttpReply::status(413)),
        _ => None,
    });
    let server = connect(&mock, Http);
    for name in ["sorry", "error", "large", "provoking"].into_iter().flat_map(|name| [name; 4]) {
        let _ = call(&server, name).await;
    }
    call(&server, "quick").await.unwrap();
    for _ in 0..3 {
        assert_eq!(call(&server, "down").await.unwrap_err().kind(), ErrorKind::Lost);
    }
    let error = call(&server, "quick").await.unwrap_err();
    assert_says(&error, "3 failures");
    assert_eq!((server.status().breaker, calls_of(&mock, "quick")), (Breaker::Open, 1));
    assert_eq!(names(&server, Tools).await.len(), 3);
    server.reconnect();
    call(&server, "quick").await.unwrap();
}

#[tokio::test]
async fn a_server_without_ping_is_probed_by_listing() {
    let mock = Mock::legacy();
    mock.on("ping", |_| async { Reply::error(-32601, "Method not found") });
    mock.tool("drop", |call| async move { call.crash(0) }).fixed("quick", "done");
    let server = connect(&mock, Http);
    eventually("a second probe", async || {
        call(&server, "quick").await.unwrap();
        call(&server, "drop").await.unwrap_err();
        (mock.requests("tools/list").len() >= 2).then_some(())
    })
    .await;
    assert_eq!((mock.requests("ping").len(), mock.peers().len()), (1, 1));
}

#[tokio::test]
async fn a_keepalive_notices_that_a_quiet_server_has_gone() {
    let mock = Mock::legacy();
    mock.set(|options| options.get_stream = false);
    let mut config = config(&mock, Http);
    config.keepalive_interval = Some(ms(1));
    let server = open(config);
    server.ready().await.unwrap();
    mock.stop().await;
    reaches(&server, State::Parked).await;
}

#[tokio::test]
async fn a_hung_process_is_replaced_after_a_timeout() {
    let mock = Mock::legacy();
    for method in ["tools/call", "ping", "tools/list"] {
        mock.on(method, |call| async move { if call.peer == 1 { Reply::Silence } else { Reply::Usual } });
    }
    let mut config = config(mock.fixed("quick", "done"), Stdio);
    config.timeout = ms(1000);
    let server = open(config);
    server.ready().await.unwrap();
    assert_eq!(call(&server, "quick").await.unwrap_err().kind(), ErrorKind::Timeout);
    mock.wait_for(2, "initialize").await;
    eventually("a call", async || call(&server, "quick").await.ok()).await;
    assert!(!is_running(mock.peers()[0].process().pid));
}

#[tokio::test]
async fn a_hung_process_is_replaced_though_its_callers_give_up_early() {
    let mock = Mock::legacy();
    for method in ["tools/call", "ping", "tools/list"] {
        mock.on(method, |call| async move { if call.peer == 1 { Reply::Silence } else { Reply::Usual } });
    }
    let mut config = config(mock.fixed("quick", "done"), Stdio);
    config.timeout = ms(2000);
    let server = open(config);
    server.ready().await.unwrap();
    let caller = spawn(&server, tool("quick"));
    mock.wait_for(1, "tools/call").await;
    caller.abort();
    mock.wait_for(2, "initialize").await;
}

#[tokio::test]
async fn an_idle_process_is_stopped_and_stays_listed() {
    let mock = Mock::legacy();
    let mut config = config(mock.fixed("quick", "done"), Stdio);
    config.idle_timeout = Some(ms(300));
    let server = open(config);
    names(&server, Tools).await;
    reaches(&server, State::Idle).await;
    until("the process to end", || !is_running(mock.peers()[0].process().pid)).await;
    assert_eq!((names(&server, Tools).await.len(), server.status().state), (1, State::Idle));
    call(&server, "quick").await.unwrap();
    assert!(mock.requests("tools/call")[0].peer > 1);
}
