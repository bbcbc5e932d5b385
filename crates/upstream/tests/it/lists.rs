//! Fetching and keeping lists, in memory and between runs.

use std::path::Path;
use std::sync::Arc;

use ListKind::Tools;
use futures_util::future::join_all;
use toolyard_upstream::{FolderCache, SchemaCache};

use crate::rig::*;

#[tokio::test]
async fn all_pages_are_fetched_once_however_many_ask() {
    for (mock, transport, _) in ways() {
        mock.set(|options| options.page_size = 2)
            .prompt("p", "")
            .resource("note://1", "")
            .template("note://{n}", "");
        mock.echo("a").echo("b").echo("c").echo("d").echo("e");
        let (server, ears) = observed(config(&mock, transport), |_| ());
        server.start();
        for listed in join_all((0..8).map(|_| names(&server, Tools))).await {
            assert_eq!(listed, ["a", "b", "c", "d", "e"]);
        }
        assert!(Arc::ptr_eq(&server.list(Tools).await.unwrap(), &server.listed(Tools).unwrap()));
        assert_eq!(mock.requests("tools/list").len(), 3);
        assert_eq!(names(&server, ListKind::Prompts).await, ["p"]);
        assert_eq!(names(&server, ListKind::Resources).await, ["note://1"]);
        assert_eq!(names(&server, ListKind::ResourceTemplates).await, ["note://{n}"]);
        assert_eq!(ears.heard(), [""; 0], "those who asked have their answer");
    }
}

#[tokio::test]
async fn a_fetch_outlives_its_caller_and_is_then_announced() {
    let (mock, gate) = (Mock::legacy(), Gate::new());
    let held = gate.clone();
    mock.echo("a").on("tools/list", move |_| {
        let gate = held.clone();
        async move {
            gate.wait().await;
            Reply::Usual
        }
    });
    let (server, ears) = observed(config(&mock, Stdio), |_| ());
    tokio::select! {
        _ = server.list(Tools) => panic!("the gate is shut"),
        _ = mock.wait_for(1, "tools/list") => gate.open(),
    }
    ears.hear("tools changed").await;
    assert_eq!((names(&server, Tools).await.len(), mock.requests("tools/list").len()), (1, 1));
}

#[tokio::test]
async fn cursors_are_followed_until_they_repeat_or_pass_the_cap() {
    type Page = fn(&Value) -> Value;
    let cases: [(Page, usize, usize); 5] = [
        (|_| json!({"tools": [{"name": "a"}, {"name": "b"}], "nextCursor": "p"}), 2, 2),
        (|_| json!({"tools": [{"name": "a"}, {"name": "b"}, {"nameless": 1}, 7], "nextCursor": ""}), 2, 2),
        (
            |cursor| json!({"tools": [{"name": cursor.to_string()}], "nextCursor": cursor.is_null().then_some("")}),
            2,
            2,
        ),
        (
            |cursor| json!({"tools": [{"name": cursor.to_string()}], "nextCursor": format!("{}x", cursor.as_str().unwrap_or(""))}),
            50,
            50,
        ),
        (|_| json!({"tools": null, "nextCursor": 0}), 0, 1),
    ];
    for (page, tools, requests) in cases {
        let mock = Mock::legacy();
        mock.on("tools/list", move |call| std::future::ready(page(&call.params()["cursor"])));
        let listed = names(&connect(&mock, Stdio), Tools).await;
        assert_eq!((listed.len(), mock.requests("tools/list").len()), (tools, requests));
    }
}

#[tokio::test]
async fn an_unsupported_list_is_empty_and_a_failing_one_is_an_error() {
    let mock = Mock::legacy();
    mock.set(|options| options.capabilities = json!({"prompts": {}, "resources": {}}));
    mock.on("resources/list", |_| async { Reply::error(-32601, "Method not found") });
    mock.on("resources/templates/list", |_| async { Reply::error(-32600, "no") });
    mock.on("prompts/list", |_| async { Reply::error(-32603, "the disk is full") });
    let server = connect(&mock, Http);
    for kind in [Tools, ListKind::Resources, ListKind::ResourceTemplates] {
        assert!(names(&server, kind).await.is_empty());
    }
    assert_says(&server.list(ListKind::Prompts).await.unwrap_err(), "disk");
    mock.prompt("p", "").on("prompts/list", |_| async { Reply::Usual });
    assert_eq!(names(&server, ListKind::Prompts).await, ["p"]);
    assert_eq!((mock.requests("tools/list").len(), mock.peers().len()), (0, 1));
}

#[tokio::test]
async fn an_announced_change_is_fetched_and_then_told() {
    for (mock, transport, _) in ways() {
        let gate = mock.echo("old").gated("slow");
        let (server, ears) = observed(config(&mock, transport), |_| ());
        names(&server, Tools).await;
        let slow = spawn(&server, tool("slow"));
        mock.remove(List::Tools, "old").echo("new").announce(List::Tools).await;
        ears.hear("tools announced").await;
        assert_eq!(server.listed(Tools).unwrap().items[1].member("name"), Some("new".into()));
        mock.announce(List::Tools).await;
        ears.hear("tools announced").await;
        gate.open();
        slow.await.unwrap().unwrap();
    }
}

#[tokio::test]
async fn a_storm_of_announcements_costs_few_fetches() {
    let mock = Mock::legacy();
    let server = connect(&mock, Stdio);
    names(&server, Tools).await;
    mock.echo("new").peers()[0].write("{\"method\":\"notifications/tools/list_changed\"}\n".repeat(5000));
    call(&server, "new").await.unwrap();
    assert_eq!(names(&server, Tools).await, ["new"]);
    assert!(mock.requests("tools/list").len() < 100);
}

#[tokio::test]
async fn a_list_is_fetched_again_past_its_lifetime_on_request_and_after_a_reconnect() {
    let mock = Mock::modern();
    mock.set(|options| (options.ttl_ms, options.cache_scope) = (0, "public"));
    let server = connect(&mock, Http);
    assert!(server.list(Tools).await.unwrap().public);
    mock.set(|options| options.ttl_ms = 600_000).echo("a");
    assert_eq!(names(&server, Tools).await, ["a"]);
    mock.echo("b");
    assert_eq!(names(&server, Tools).await, ["a"]);
    assert_eq!(server.refresh(Tools).await.unwrap().items.len(), 2);
    mock.echo("c");
    server.reconnect();
    assert_eq!(names(&server, Tools).await, ["a", "b", "c"]);
}

#[tokio::test]
async fn a_quiet_stateless_server_is_watched_only_on_request() {
    let mock = Mock::legacy();
    mock.set(|options| (options.sessions, options.capabilities) = (false, json!({"tools": {}})));
    let (server, ears) = observed(config(&mock, Http), |_| ());
    names(&server, Tools).await;
    let streams = || mock.received().iter().filter(|received| received.verb == "GET").count();
    let preflights = streams();
    assert!(
        mock.received()
            .iter()
            .all(|sent| sent.verb != "GET" || sent.header("mcp-protocol-version").is_none())
    );
    server.watch_lists().await;
    server.watch_lists().await;
    mock.announce(List::Tools).await;
    ears.hear("tools announced").await;
    assert_eq!(streams(), preflights + 1);
}

#[tokio::test]
async fn a_broken_stream_is_reopened_and_the_gap_made_good() {
    let mock = Mock::legacy();
    let (server, ears) = observed(config(&mock, Http), |_| ());
    names(&server, Tools).await;
    until("the stream", || mock.peers()[0].is_listening()).await;
    mock.echo("new").peers()[0].crash(0);
    ears.hear("tools changed").await;
    assert_eq!((names(&server, Tools).await, mock.peers().len()), (vec!["new".into()], 1));
}

#[tokio::test]
async fn a_lazy_server_is_listed_from_the_cache_and_started_by_a_call() {
    let (mock, folder) = (Mock::legacy(), tempfile::tempdir().unwrap());
    let lazy = |folder: &Path, token: &str| {
        let mut config = config(&mock, Http);
        config.lazy = true;
        http_of(&mut config).headers.push(("authorization".into(), token.into()));
        let cache = Arc::new(FolderCache::new(folder.into()));
        let (server, ears) = observed(config, |options| options.schema_cache = Some(cache));
        server.start();
        (server, ears)
    };
    mock.echo("kept").echo("gone").prompt("p", "");
    let (first, _) = lazy(folder.path(), "Bearer one");
    let file = eventually("the cache", async || {
        let file = std::fs::read_dir(folder.path()).ok()?.next()?.ok()?.path();
        let text = std::fs::read_to_string(&file).ok().filter(|_| file.extension().unwrap() == "json")?;
        (text.matches("\"items\"").count() == 4).then_some(file)
    })
    .await;
    first.close().await;

    let before = mock.remove(List::Tools, "gone").received().len();
    let (second, ears) = lazy(folder.path(), "Bearer one");
    assert_eq!(names(&second, Tools).await, ["kept", "gone"]);
    assert_eq!(names(&second, ListKind::Prompts).await, ["p"]);
    second.watch_lists().await;
    assert_eq!((second.status().state, mock.received().len()), (State::Lazy, before));
    assert!(second.info().unwrap().stateful);
    call(&second, "kept").await.unwrap();
    ears.hear("tools changed").await;
    assert_eq!(names(&second, Tools).await, ["kept"]);
    until("the new entry", || !std::fs::read_to_string(&file).unwrap().contains("gone")).await;

    let saved = std::fs::read_to_string(&file).unwrap();
    for (entry, token, state) in [
        (&*saved, "Bearer one", State::Lazy),
        (&saved, "Bearer two", State::Connecting),
        (&saved.replace("\"expiresMs\":null", "\"expiresMs\":1"), "Bearer one", State::Connecting),
        (&saved[..saved.len() / 2], "Bearer one", State::Connecting),
    ] {
        let copy = tempfile::tempdir().unwrap();
        std::fs::write(copy.path().join(file.file_name().unwrap()), entry).unwrap();
        assert_eq!(lazy(copy.path(), token).0.status().state, state);
    }
}

#[test]
fn the_folder_cache_is_private_and_bounded() {
    use std::os::unix::fs::PermissionsExt;
    let folder = tempfile::tempdir().unwrap();
    let path = |number: u32| folder.path().join(format!("{number:064x}.json"));
    for number in 1..1100 {
        std::fs::File::create(path(number)).unwrap().set_modified(std::time::UNIX_EPOCH).unwrap();
    }
    std::fs::write(folder.path().join("notes.json"), "not ours").unwrap();
    let cache = FolderCache::new(folder.path().into());
    cache.save(&"0".repeat(64), b"entry");
    assert_eq!((cache.load(&"0".repeat(64)), cache.load("notes")), (Some(b"entry".into()), None));
    assert_eq!(path(0).metadata().unwrap().permissions().mode() & 0o777, 0o600);
    assert_eq!(std::fs::read_dir(folder.path()).unwrap().count(), 1024 + 1);
}
