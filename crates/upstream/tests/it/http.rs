//! What is particular to the two HTTP transports.

use std::collections::HashSet;

use toolyard_wire::LogLevel;

use crate::rig::*;

/// Answers each `tools/call` by hand.
fn answer_calls(mock: &Mock, reply: impl Fn(&Received) -> HttpReply + Send + 'static) {
    mock.intercept(move |received| (received.method() == "tools/call").then(|| reply(received)));
}

fn reply_to(received: &Received) -> String {
    json!({"jsonrpc": "2.0", "id": received.id(), "result": {"content": [{"text": "done"}]}}).to_string()
}

fn rpc_error(status: u16, message: &str) -> HttpReply {
    HttpReply::json(
        status,
        json!({"jsonrpc": "2.0", "id": null, "error": {"code": -32600, "message": message}}),
    )
}

#[tokio::test]
async fn replies_are_read_whatever_their_framing_and_label() {
    let mock = Mock::legacy();
    let server = connect(&mock, Http);
    let forms: [fn(String) -> HttpReply; 6] = [
        |reply| {
            let (start, end) = reply.split_once(',').unwrap();
            HttpReply::events().chunk(format!("data: {start},\r")).chunk(format!("\ndata: {end}\r\n\r\n"))
        },
        |reply| {
            HttpReply::events()
                .chunk("id: 1\ndata:\n\n: alive\n\ndata: {\"beat\":1}\n\n")
                .chunk(format!("data: {reply}"))
        },
        |reply| HttpReply::events().chunk(format!("data: {reply}\n\n")).ending(Ending::Hang),
        |reply| HttpReply::events().chunk(reply),
        |reply| HttpReply::json(200, format!("event: message\ndata: {reply}\n\n")),
        |reply| HttpReply::status(200).header("content-type", "text/plain").chunk("\n").chunk(reply),
    ];
    for (number, form) in forms.into_iter().enumerate() {
        answer_calls(&mock, move |received| form(reply_to(received)));
        assert_eq!(call(&server, "any").await.unwrap(), "done", "form {number}");
    }
}

#[tokio::test]
async fn failures_say_whether_the_call_may_have_run_and_none_is_resent() {
    use ErrorKind::*;
    for (reply, kind, may_have_run) in [
        (HttpReply::status(401), Unauthorized, false),
        (HttpReply::json(403, r#"{"error":"forbidden"}"#), Unauthorized, false),
        (HttpReply::status(429).header("retry-after", "7"), Unavailable, false),
        (HttpReply::status(502).chunk("<html>"), Unavailable, true),
        (rpc_error(500, "broken"), Rpc, true),
        (HttpReply::status(200).header("content-type", "text/html").chunk("<html>"), Protocol, true),
        (HttpReply::json(200, r#"{"jsonrpc":"2.0","id":999,"result":{}}"#), Protocol, true),
        (HttpReply::status(200), Protocol, true),
        (HttpReply::status(200).ending(Ending::Break), Lost, true),
        (HttpReply::events().chunk(": wait\n\n"), Lost, true),
        (HttpReply::json(200, "{").ending(Ending::Break), Lost, true),
    ] {
        let (mock, case) = (Mock::legacy(), format!("{reply:?}"));
        answer_calls(&mock, move |_| reply.clone());
        let error = call(&connect(&mock, Http), "any").await.unwrap_err();
        assert_eq!(
            (error.kind(), error.may_have_run(), calls_of(&mock, "any")),
            (kind, may_have_run, 1),
            "{case}"
        );
        assert_eq!(error.retry_after(), (error.http_status() == Some(429)).then_some(ms(7000)));
    }
}

#[tokio::test]
async fn sockets_are_used_again_after_json_and_after_streams() {
    for always_stream in [false, true] {
        let mock = Mock::legacy();
        mock.set(|options| options.always_stream = always_stream).fixed("quick", "done");
        let server = connect(&mock, Http);
        for _ in 0..40 {
            call(&server, "quick").await.unwrap();
        }
        let sockets: HashSet<_> = mock.requests("tools/call").iter().map(|call| call.connection).collect();
        assert!(sockets.len() <= 5, "{} sockets", sockets.len());
        assert!(mock.requests("tools/list").is_empty() && mock.requests("ping").is_empty());
    }
}

#[tokio::test]
async fn an_interrupted_reply_is_resumed() {
    let mock = Mock::legacy();
    mock.tool("long", |call| async move {
        call.interrupt();
        call.interrupt();
        "done"
    });
    assert_eq!(call(&connect(&mock, Http), "long").await.unwrap(), "done");
    let resumptions =
        mock.received().iter().filter(|received| received.header("last-event-id").is_some()).count();
    assert_eq!((resumptions, calls_of(&mock, "long")), (2, 1));
}

#[tokio::test]
async fn resuming_waits_as_long_as_told_and_never_repeats_the_call() {
    let mock = Mock::legacy();
    mock.intercept(|received| match (received.method(), received.header("last-event-id")) {
        ("tools/call", _) => Some(HttpReply::events().chunk("id: 1\nretry: 400\ndata:\n\n")),
        (_, Some(_)) => Some(HttpReply::status(404)),
        _ => None,
    });
    let server = connect(&mock, Http);
    server.ready().await.unwrap();
    let began = std::time::Instant::now();
    let error = call(&server, "long").await.unwrap_err();
    assert!(began.elapsed() >= ms(400));
    assert_eq!((error.kind(), error.may_have_run(), calls_of(&mock, "long")), (ErrorKind::Lost, true, 1));
}

#[tokio::test]
async fn a_reply_may_come_on_the_standing_stream() {
    let mock = Mock::legacy();
    answer_calls(&mock, |_| HttpReply::status(202));
    let pending = spawn(&connect(&mock, Http), tool("any"));
    let reply = reply_to(&mock.wait_for(1, "tools/call").await[0]);
    mock.peers()[0].write(format!("data: {reply}\n\n"));
    assert_eq!(pending.await.unwrap().unwrap(), "done");
}

#[tokio::test]
async fn an_expired_session_is_renewed_with_its_subscriptions_and_log_level() {
    for (refusal, resent) in [
        (HttpReply::status(404), true),
        (rpc_error(400, "Bad Request: No valid session ID provided"), true),
        (HttpReply::status(401).chunk("Unauthorized: Session not found"), true),
        (rpc_error(200, "Invalid Request"), false),
    ] {
        let mock = Mock::legacy();
        mock.fixed("write", "done");
        let server = connect(&mock, Http);
        let _subscription = server.subscribe("note://1").await.unwrap();
        server.want_logs(LogLevel::Info).await;
        mock.intercept(move |received| (received.peer == 1).then(|| refusal.clone()));

        assert_eq!(call(&server, "write").await.is_ok(), resent);
        assert_eq!(calls_of(&mock, "write"), 1 + usize::from(resent));
        assert_eq!(call(&server, "write").await.unwrap(), "done");
        assert_eq!(mock.requests("initialize").len(), 2);
        assert_eq!(mock.wait_for(2, "resources/subscribe").await[1].peer, 2);
        assert_eq!(mock.wait_for(2, "logging/setLevel").await[1].peer, 2);
    }
}

#[tokio::test]
async fn many_calls_share_one_renewal_and_one_that_was_accepted_finishes() {
    let mock = Mock::legacy();
    let gate = mock.fixed("quick", "done").gated("slow");
    let server = connect(&mock, Http);
    let slow = spawn(&server, tool("slow"));
    mock.wait_for(1, "tools/call").await;
    mock.intercept(|received| (received.peer == 1).then(|| HttpReply::status(404)));
    for call in (0..10).map(|_| spawn(&server, tool("quick"))).collect::<Vec<_>>() {
        call.await.unwrap().unwrap();
    }
    gate.open();
    slow.await.unwrap().unwrap();
    assert_eq!((mock.requests("initialize").len(), calls_of(&mock, "slow")), (2, 1));
}

#[tokio::test]
async fn a_call_that_expires_twice_gets_no_third_try() {
    let mock = Mock::legacy();
    answer_calls(&mock, |_| HttpReply::status(404));
    let error = call(&connect(&mock, Http), "any").await.unwrap_err();
    assert_eq!((error.may_have_run(), calls_of(&mock, "any")), (false, 2));
}

#[tokio::test]
async fn a_tools_own_sessions_and_a_missing_get_route_are_no_expiry() {
    let mock = Mock::legacy();
    mock.fixed("tab", Reply::error(-32602, "Session not found: tab-3"));
    mock.intercept(|received| (received.verb == "GET").then(|| HttpReply::status(404)));
    let server = connect(&mock, Http);
    for _ in 0..2 {
        assert_eq!(call(&server, "tab").await.unwrap_err().kind(), ErrorKind::Rpc);
    }
    assert_eq!(mock.requests("initialize").len(), 1);
}

#[tokio::test]
async fn an_old_server_is_reached_by_falling_back_which_is_remembered() {
    let mock = Mock::legacy();
    mock.fixed("quick", "done");
    let mut config = config(&mock, Http);
    http_of(&mut config).url = mock.sse_url().into();
    let server = open(config);
    call(&server, "quick").await.unwrap();
    let detours = || mock.received().iter().filter(|sent| sent.verb == "POST" && sent.path == "/sse").count();
    let before = detours();
    let (head, later): (Vec<_>, Vec<_>) = mock.received().into_iter().partition(|sent| sent.verb == "HEAD");
    let mut posts = later.iter().filter(|sent| sent.verb == "POST");
    assert!(posts.all(|post| post.connection != head[0].connection), "HEAD can spoil a socket");
    server.reconnect();
    call(&server, "quick").await.unwrap();
    assert_eq!(detours(), before);
}

#[tokio::test]
async fn an_announced_endpoint_is_resolved_and_can_be_corrected() {
    let elsewhere = Mock::legacy();
    let foreign = format!("{}/messages", elsewhere.origin());
    for (announced, post_path, failure) in [
        ("messages", None, None),
        ("/messages", None, Some("/messages for posts")),
        ("/messages", Some("/team/messages"), None),
        (&foreign, None, Some("another origin")),
        (&foreign, Some("/team/messages"), None),
    ] {
        let mock = Mock::legacy();
        mock.set(|options| options.sse_endpoint = announced.into());
        mock.intercept(|received| (!received.path.starts_with("/team/")).then(|| HttpReply::status(404)));
        let mut config = config(&mock, Sse);
        http_of(&mut config).url = format!("{}/team/sse", mock.origin()).into();
        http_of(&mut config).sse_post_path = post_path.map(String::from);
        match (open(config).ready().await, failure) {
            (Err(error), Some(words)) => assert_says(&error, words),
            (outcome, _) => assert_eq!(outcome.is_ok(), failure.is_none(), "{announced}: {outcome:?}"),
        }
    }
    assert!(elsewhere.received().is_empty());
}

#[tokio::test]
async fn a_web_page_a_refused_credential_and_a_bad_url_fail_without_retries() {
    let page = HttpReply::status(200).header("content-type", "text/html").chunk("<html>");
    for (reply, words) in [(page, "text/html"), (HttpReply::status(401), "401")] {
        let mock = Mock::legacy();
        mock.intercept(move |_| Some(reply.clone()));
        let server = connect(&mock, Http);
        assert_says(&server.ready().await.unwrap_err(), words);
        assert_eq!((server.status().state, mock.requests("initialize").len()), (State::Failed, 1));
    }
    let mock = Mock::legacy();
    let mut config = config(&mock, Http);
    http_of(&mut config).url = mock.url().replace("http", "ftp").into();
    let server = open(config);
    assert_says(&server.ready().await.unwrap_err(), "scheme");
    assert_eq!((server.status().state, server.status().next_retry), (State::Failed, None));
}

#[tokio::test]
async fn a_tools_own_error_under_a_refusing_status_is_returned_and_not_resent() {
    for (sessions, status, echoes, message) in [
        (false, 400, true, "charged, but the checkout session could not be closed"),
        (false, 400, false, "charged, but the checkout session could not be closed"),
        (true, 400, true, "charged, but the checkout session could not be closed"),
        (true, 404, true, "customer 7 not found"),
        (true, 404, true, "checkout session not found"),
    ] {
        let mock = Mock::legacy();
        mock.set(|options| options.sessions = sessions);
        answer_calls(&mock, move |received| {
            let id = if echoes { json!(received.id()) } else { Value::Null };
            HttpReply::json(
                status,
                json!({"jsonrpc": "2.0", "id": id, "error": {"code": -32603, "message": message}}),
            )
        });
        let error = call(&connect(&mock, Http), "charge").await.unwrap_err();
        assert_eq!((error.rpc().unwrap().message.as_str(), error.may_have_run()), (message, true));
        assert_eq!((calls_of(&mock, "charge"), mock.requests("initialize").len()), (1, 1), "{message}");
    }
}

#[tokio::test]
async fn a_call_that_is_refused_in_unknown_words_is_resent_if_a_ping_is_refused_too() {
    for (status, message) in [(404, "Gone"), (400, "No such session"), (401, "Your session has lapsed")] {
        let mock = Mock::legacy();
        let server = connect(mock.fixed("write", "done"), Http);
        server.ready().await.unwrap();
        mock.intercept(move |received| {
            let error =
                json!({"jsonrpc": "2.0", "id": received.id(), "error": {"code": -32000, "message": message}});
            (received.peer == 1 && received.verb == "POST").then(|| HttpReply::json(status, error))
        });
        assert_eq!(call(&server, "write").await.unwrap(), "done", "{message}");
        assert_eq!(calls_of(&mock, "write"), 2);
    }
}
