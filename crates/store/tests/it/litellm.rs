//! The views under LiteLLM's names, and LiteLLM's real tables.

use serde_json::{Value, json};
use toolyard_policy::Principal;
use toolyard_store::{Batch, Document, ErrorKind, Kind, LiteLlmDatabase, Payer, Record, Status};

use crate::site::{self, Site, server};

async fn rows(site: &Site, view: &str, tail: &str) -> Vec<Value> {
    let rows = site.sql(&format!(r#"SELECT row_to_json(t) FROM "LiteLLM_{view}" t {tail}"#)).await;
    rows.iter().map(|row| serde_json::from_str(row).unwrap()).collect()
}

#[track_caller]
fn assert_has(rows: &[Value], expected: &Value) {
    assert_eq!(rows.len(), 1, "{rows:?}");
    for (column, value) in expected.as_object().unwrap() {
        assert_eq!(rows[0].get(column), Some(value), "{column}");
    }
}

/// Goes through the policy crate's type, so that the views cannot drift from what it writes.
fn principal(tenant: &str, fields: &Value) -> Document {
    let principal: Principal = serde_json::from_str(&fields.to_string()).unwrap();
    Document::new(tenant, principal.id.kind(), &principal.id.to_string(), &principal).unwrap()
}

#[tokio::test]
#[ignore = "needs PostgreSQL: cargo xtask test-full"]
async fn views_show_the_default_tenants_objects() {
    let site = Site::postgres().await;
    let store = site.store().await;
    let hash = "ab".repeat(32);
    let key = json!({
        "id": {"key": hash}, "alias": "ci", "team": "t", "user": "u", "blocked": true, "key_type": "llm_api",
        "expires": "2030-01-02T03:04:05Z", "allowed_routes": ["/mcp"],
        "grant": {"mcp_servers": ["s"], "mcp_tool_permissions": {"s": ["add"]}},
        "limits": {"rpm": u64::MAX, "budget": 9.5, "budget_period_seconds": 4_000_000_000u64},
        "details": {"metadata": {"a": "\0"}, "created_at": "no time", "key_name": "sk-...abcd"},
    });
    let body = json!({"server_name": "git", "args": ["-y"], "timeout": 1.5, "created_at": "2026-01-01T01:00:00+01:00"});
    let batch = Batch::new()
        .put(Document::new("default", "server", "s", &body).unwrap())
        .put(server("acme", "hidden", "hidden"))
        .put(principal("acme", &key))
        .put(principal("default", &key))
        .put(principal("default", &json!({"id": {"team": "t"}, "alias": "core", "members": {"u": "admin"}})))
        .put(principal("default", &json!({"id": {"user": "u"}, "role": "proxy_admin"})))
        .put(principal("default", &json!({"id": {"organization": "o"}})))
        .put(principal("default", &json!({"id": {"end_user": "e"}})));
    store.write(batch).await.unwrap();
    let journal = site.journal(&store).await;
    let mut record = Record::new("default", Kind::ToolCall);
    (record.key_hash, record.team) = (Some(hash.as_str()), Some("t"));
    record.set_budget_period(Payer::Key, 4_000_000_000);
    journal.begin(&record).await.unwrap().finish(Status::Success, None, 0.5);
    journal.close().await.unwrap();

    let expected = json!({
        "MCPServerTable": {
            "server_id": "s", "server_name": "git", "args": ["-y"], "timeout": 1.5, "allowed_tools": [],
            "available_on_public_internet": true, "created_at": "2026-01-01T00:00:00",
        },
        "VerificationToken": {
            "token": hash, "key_alias": "ci", "key_name": "sk-...abcd", "team_id": "t", "user_id": "u",
            "blocked": true, "key_type": "llm_api", "expires": "2030-01-02T03:04:05", "allowed_routes": ["/mcp"],
            "spend": 0.5, "max_budget": 9.5, "budget_reset_at": "2096-10-02T07:06:40", "created_at": null,
            "metadata": {"a": "\u{fffd}"}, "object_permission_id": format!("key:{hash}"),
        },
        "ObjectPermissionTable": {"mcp_servers": ["s"], "mcp_tool_permissions": {"s": ["add"]}},
        "TeamTable": {
            "team_id": "t", "team_alias": "core", "spend": 0.5, "budget_duration": null,
            "members_with_roles": [{"user_id": "u", "role": "admin"}],
        },
        "UserTable": {"user_id": "u", "user_role": "proxy_admin", "spend": 0},
        "OrganizationTable": {"organization_id": "o"},
        "EndUserTable": {"user_id": "e"},
    });
    for (view, columns) in expected.as_object().unwrap() {
        assert_has(&rows(&site, view, "").await, columns);
    }
    store.write(Batch::new().delete("default", "key", &hash, None)).await.unwrap();
    assert!(rows(&site, "VerificationToken", "").await.is_empty());
}

#[tokio::test]
#[ignore = "needs PostgreSQL: cargo xtask test-full"]
async fn the_spend_log_has_real_json_whatever_callers_sent() {
    let site = Site::postgres().await;
    let store = site.store().await;
    let journal = site.journal(&store).await;
    let [tags, metadata] = [r#"["a"]"#, r#"{"ticket":"T-1"}"#].map(site::json);
    let cases = [
        (r#"{"a":1}"#, json!({"a": 1})),
        (
            r#"["\u0000", "\\u0000", "\ud800", "\uDC00x", "\ud83d\ude00"]"#,
            json!(["\u{fffd}", "\\u0000", "\u{fffd}", "\u{fffd}x", "😀"]),
        ),
        ("[1e999999]", json!("[1e999999]")),
    ];
    for (arguments, _) in &cases {
        let arguments = site::json(arguments);
        let mut record = Record::new("default", Kind::ToolCall);
        (record.key_hash, record.server_name, record.tool) = (Some("k"), Some("math"), Some("add"));
        (record.name, record.tags, record.metadata) = (Some("math-add"), Some(&tags), Some(&metadata));
        record.arguments = Some(&arguments);
        journal.begin(&record).await.unwrap().finish(Status::Success, None, 0.01);
    }
    journal.note(&Record::new("acme", Kind::ToolCall), Status::Success, None);
    journal.note(&Record::new("default", Kind::Management), Status::Success, None);
    let listing = Record::new("default", Kind::Listing);
    journal.note(&listing, Status::Denied, Some("no"));
    journal.close().await.unwrap();

    let rows = rows(&site, "SpendLogs", r#"ORDER BY "startTime""#).await;
    assert_eq!(rows.len(), 4);
    let expected = json!({
        "call_type": "call_mcp_tool", "api_key": "k", "status": "success", "spend": 0.01, "user": "",
        "model": "MCP: math-add", "mcp_namespaced_tool_name": "math/add", "request_tags": ["a"],
    });
    for (row, (_, arguments)) in rows.iter().zip(&cases) {
        assert_has(std::slice::from_ref(row), &expected);
        assert_eq!(row["metadata"]["spend_logs_metadata"], json!({"ticket": "T-1"}));
        assert_eq!(row["metadata"]["mcp_tool_call_metadata"]["mcp_server_name"], "math");
        assert_eq!(&row["metadata"]["mcp_tool_call_metadata"]["arguments"], arguments);
    }
    let refused =
        json!({"request_id": listing.id().to_string(), "call_type": "list_mcp_tools", "status": "failure"});
    assert_has(&rows[3..], &refused);
    assert_eq!(rows[3]["metadata"]["error_information"]["error_message"], "no");
}

#[tokio::test]
#[ignore = "needs PostgreSQL: cargo xtask test-full"]
async fn real_tables_are_reported_read_and_left_alone() {
    const KEYS: &str = "LiteLLM_VerificationToken";
    let site = Site::postgres().await;
    site.sql(&format!(
        r#"CREATE TABLE "{KEYS}" (token text PRIMARY KEY, models text[], metadata jsonb, expires timestamp(3));
           INSERT INTO "{KEYS}" VALUES ('h', '{{m}}', '{{"a":1}}', '2026-01-31 12:00:00.123')"#
    ))
    .await;
    let store = site.store().await;
    assert_eq!(store.unimported_litellm_tables().await.unwrap(), [KEYS]);

    let source = LiteLlmDatabase::connect(&site.url().as_str().into()).await.unwrap();
    let row =
        json!({"token": "h", "models": ["m"], "metadata": {"a": 1}, "expires": "2026-01-31T12:00:00.123"});
    assert_eq!(source.rows(KEYS).await.unwrap(), [row]);
    assert_eq!(source.rows("LiteLLM_TeamTable").await.unwrap_err().kind(), ErrorKind::NotFound);

    store.mark_litellm_imported().await.unwrap();
    assert!(site.store().await.unimported_litellm_tables().await.unwrap().is_empty());
    assert_eq!(site.sql(&format!(r#"SELECT token FROM "{KEYS}""#)).await, ["h"]);
    assert!(site.sql(&format!(r#"SELECT token FROM toolyard."{KEYS}""#)).await.is_empty());
}
