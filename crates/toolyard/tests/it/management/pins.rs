//! Pins of stored servers: LiteLLM's routes, and that they hold in every process.

use toolyard_testkit::Transport;

use super::*;
use crate::pinning::send;

on_both_databases!(pins_hold_everywhere_and_go_with_their_server, processes_agree_on_one_first_pin);

async fn pins_hold_everywhere_and_go_with_their_server(site: Site) {
    let (admin, mock) = (site.master(), Mock::legacy());
    send(&mock, json!({})).echo("read");
    let id = admin.register("up", &mock, json!({"server_id": "same"})).await;
    let path = format!("/v1/mcp/server/{id}/pin");
    let pins = admin.request("POST", &path).send().await.expect(200).json();
    assert_eq!(pins["send"], json!({"description": "Sends mail", "input_schema": {"type": "object"}}));
    let row = admin.read("/v1/mcp/server").await[0].clone();
    assert_eq!(row["pinned_tools"], pins);
    admin.edit(&id, row).await.expect(202);
    assert_eq!(admin.read("/v1/mcp/server").await[0]["effective"]["pin"], Value::Null);
    let key = admin.key_for(&["up"]).await;
    assert_eq!(key.read("/v1/mcp/server").await[0]["pinned_tools"], Value::Null);

    let everywhere = async |tools: &[&str]| {
        for (admin, key) in site.everywhere(&admin).iter().zip(site.everywhere(&key)) {
            admin.read(&path).await;
            admin.ok("/v1/mcp/server/up/reconnect", json!({})).await;
            key.wait_for_tools(&tools.iter().map(|tool| format!("up-{tool}")).collect::<Vec<_>>()).await;
        }
    };
    send(&mock, json!({"description": "Changed"}));
    everywhere(&["read"]).await;
    admin.ok(&path, json!({})).await;
    mock.echo("extra");
    everywhere(&["read", "send"]).await;
    admin.delete(&path).await.expect(200);
    everywhere(&["extra", "read", "send"]).await;

    admin.ok(&path, json!({})).await;
    admin.delete(&format!("/v1/mcp/server/{id}")).await.expect(202);
    admin.register("up", &mock, json!({"server_id": "same"})).await;
    assert_eq!(admin.read(&path).await["pinned"], false);
}

async fn processes_agree_on_one_first_pin(site: Site) {
    let (admin, mock) = (site.master(), Mock::legacy());
    send(&mock, json!({}));
    let body =
        with(mock.entry(Transport::Http), json!({"server_name": "up", "transport": "http", "pin": true}));
    admin.post("/v1/mcp/server", body).await.expect(201);
    for admin in site.everywhere(&admin) {
        admin.wait_for_tools(&["up-send".to_owned()]).await;
    }
    let records = crate::audit::records(&site.yards[0], "").await.to_string();
    assert_eq!(records.matches("\"send@").count(), 1, "{records}");

    admin.delete("/v1/mcp/server/up/pin").await.expect(200);
    assert_eq!(admin.read("/v1/mcp/server/up/pin").await["pinned"], false);
}
