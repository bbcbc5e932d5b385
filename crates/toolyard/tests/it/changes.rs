//! List changes and resource subscriptions.

use toolyard_testkit::{Door, Era, List, Mock, Peer, Transport, json, meta, until};

use crate::support::*;

const UPDATED: &str = "notifications/resources/updated";

#[tokio::test]
async fn a_changed_list_is_announced_once_the_new_one_can_be_read() {
    for route in Route::all() {
        let mock = route.mock();
        let rig = route.start(mock.echo("old")).await;
        let client = rig.dial().connect().await;
        for list in List::ALL {
            client.list(list).await;
        }
        let listen = client.watch(&[]).await;
        until("every session's stream", || mock.open_peers().iter().all(Peer::is_listening)).await;

        mock.remove(List::Tools, "old").echo("new").prompt("new", "?").resource("note://new", "!");
        for (list, name) in
            [(List::Tools, "up-new"), (List::Prompts, "up-new"), (List::Resources, "note://new")]
        {
            mock.announce(list).await;
            let notice = client.wait_for(1, &list.changed()).await.remove(0);
            assert_eq!(notice.params()["_meta"].get(meta::SUBSCRIPTION), listen.as_ref().map(|it| it.id()));
            assert_eq!(client.names(list).await, [name]);
        }
        assert_eq!(client.call("up-new", json!({})).await.text(), "{}");
        assert_eq!(client.call("up-old", json!({})).await.code(), -32602);
    }
}

#[tokio::test]
async fn a_change_announced_inside_a_call_is_heard_too() {
    let mock = Mock::legacy();
    let server = mock.set(|options| options.get_stream = false).clone();
    mock.tool("unlock", move |call| {
        server.echo("secret");
        call.notify(&List::Tools.changed(), json!({}));
        async { "unlocked" }
    });
    let yard = serve_one(mock.entry(Transport::Http)).await;
    let client = yard.client(Door::LEGACY).await;
    assert_eq!(client.tool_names().await, ["up-unlock"]);
    client.watch(&[]).await;
    client.call("up-unlock", json!({})).await.text();
    client.wait_for(1, &List::Tools.changed()).await;
    assert_eq!(client.tool_names().await, ["up-secret", "up-unlock"]);
}

#[tokio::test]
async fn a_listen_gets_only_the_kinds_it_asked_for() {
    for era in ERAS {
        let mock = Mock::of(era);
        let yard = serve_one(mock.echo("one").entry(Transport::Http)).await;
        let (narrow, wide) = (yard.client(Door::MODERN).await, yard.client(Door::MODERN).await);
        narrow.listen(json!({"promptsListChanged": true, "toolsListChanged": false})).await;
        let honoured = &narrow.heard("notifications/subscriptions/acknowledged")[0];
        assert_eq!(honoured.params()["notifications"]["promptsListChanged"], true);
        assert_ne!(honoured.params()["notifications"]["toolsListChanged"], true);
        wide.watch(&[]).await;

        mock.echo("two").announce(List::Tools).await;
        wide.wait_for(1, &List::Tools.changed()).await;
        mock.prompt("new", "?").announce(List::Prompts).await;
        narrow.wait_for(1, &List::Prompts.changed()).await;
        assert!(narrow.heard(&List::Tools.changed()).is_empty());
    }
}

#[tokio::test]
async fn a_change_to_a_hidden_server_is_not_announced() {
    let (shown, hidden) = (Mock::legacy(), Mock::legacy());
    let servers = json!({"shown": shown.entry(Transport::Stdio), "hidden": hidden.entry(Transport::Stdio)});
    let yard = serve(json!({"mcp_servers": servers, "keys": two_keys(&["shown"])})).await;
    for (round, door) in Door::NETWORK.into_iter().enumerate() {
        let (admin, ann) = (yard.client(door).await, yard.dial(door).key(ANN).connect().await);
        for client in [&admin, &ann] {
            client.tool_names().await;
            client.list(List::Prompts).await;
            client.watch(&[]).await;
        }
        hidden.echo(&format!("tool{round}")).announce(List::Tools).await;
        admin.wait_for(1, &List::Tools.changed()).await;
        shown.prompt(&format!("prompt{round}"), "?").announce(List::Prompts).await;
        ann.wait_for(1, &List::Prompts.changed()).await;
        assert!(ann.heard(&List::Tools.changed()).is_empty());
    }
}

#[tokio::test]
async fn updates_flow_from_subscribing_until_unsubscribing() {
    for route in Route::all() {
        let mock = route.mock();
        let rig = route.start(mock.resource("note://a", "text")).await;
        let client = rig.dial().connect().await;
        let listen = client.watch(&["note://a"]).await;
        assert!(
            mock.subscribers("note://a") > 0,
            "the server is subscribed to before the client is answered"
        );

        mock.announce_update("note://a").await;
        let update = client.wait_for(1, UPDATED).await.remove(0);
        assert_eq!(update.params()["uri"], "note://a");
        assert_eq!(update.params()["_meta"].get(meta::SUBSCRIPTION), listen.as_ref().map(|it| it.id()));

        match listen {
            Some(listen) => listen.cancel().await,
            None => drop(client.request("resources/unsubscribe", json!({"uri": "note://a"})).await.result()),
        }
        until("the release", || mock.subscribers("note://a") == 0).await;
    }
}

#[tokio::test]
async fn subscribers_share_one_subscription_and_get_only_their_own_updates() {
    for era in ERAS {
        let mock = Mock::of(era);
        mock.resource("note://both", "").resource("note://own", "");
        let yard = serve_one(mock.entry(Transport::Stdio)).await;
        let (leaver, stayer) = (yard.client(Door::LEGACY).await, yard.client(Door::MODERN).await);
        leaver.watch(&["note://both", "note://own"]).await;
        let listen = stayer.watch(&["note://both"]).await.unwrap();
        until("one subscription", || mock.subscribers("note://both") == 1).await;

        mock.announce_update("note://own").await;
        mock.announce_update("note://both").await;
        leaver.wait_for(2, UPDATED).await;
        assert_eq!(stayer.wait_for(1, UPDATED).await[0].params()["uri"], "note://both");

        leaver.close().await;
        until("the release", || mock.subscribers("note://own") == 0).await;
        mock.announce_update("note://both").await;
        stayer.wait_for(2, UPDATED).await;
        listen.cancel().await;
        until("the last release", || mock.subscribers("note://both") == 0).await;
        if era == Era::Legacy {
            assert_eq!(mock.requests("resources/subscribe").len(), 2);
        }
    }
}

#[tokio::test]
async fn an_update_may_name_a_part_of_the_subscribed_resource() {
    let mock = Mock::legacy();
    let yard = serve_one(mock.resource("file:///notes", "").entry(Transport::Stdio)).await;
    for door in Door::NETWORK {
        let client = yard.client(door).await;
        client.watch(&["file:///notes"]).await;
        for uri in ["file:///notes-of-others", "file:///notes/today"] {
            mock.peers()[0].notify(UPDATED, json!({"uri": uri}));
        }
        assert_eq!(client.wait_for(1, UPDATED).await[0].params()["uri"], "file:///notes/today");
    }
}
