//! Keys, teams, users, organizations, end users, toolsets and access groups, as an admin manages them.

use super::*;
use crate::support::assert_contains;

#[tokio::test]
async fn a_key_goes_from_generation_to_deletion() {
    let site = Site::sqlite().await;
    let admin = site.master();
    let fields = json!({"key_alias": "ci", "user_id": "ann", "metadata": {"a": 1}, "tags": ["t"], "max_budget": 2.5,
        "budget_duration": "30d", "rpm_limit": 9, "mcp_rpm_limit": {"git": 3}, "models": ["m"], "key_type": "default"});
    let made =
        admin.ok("/key/generate", with(fields.clone(), json!({"duration": "1h", "novel": true}))).await;
    let key = admin.with(&text(&made["key"]));
    assert_has(
        &made,
        with(fields.clone(), json!({"token": key.hash(), "token_id": key.hash(), "spend": 0.0})),
    );
    assert!(key.key.starts_with("sk-") && key.key.len() == 25 && made["expires"].is_string(), "{made}");
    let info = key.read("/key/info").await;
    assert_has(&info["info"], with(fields, json!({"status": "active", "object_permission": null})));
    assert!(info["key"] == key.hash() && info["info"].get("token").is_none(), "{info}");

    let update = async |fields| admin.ok("/key/update", with(json!({"key_alias": "ci"}), fields)).await;
    update(
        json!({"object_permission": {"mcp_servers": ["later"], "vector_stores": ["v"]}, "rpm_limit": null}),
    )
    .await;
    let row = update(json!({"object_permission": {"blocked_tools": ["push"]}})).await;
    assert_has(&row, json!({"rpm_limit": null, "max_budget": 2.5, "created_at": made["created_at"]}));
    assert_has(
        &row["object_permission"],
        json!({"mcp_servers": ["later"], "blocked_tools": ["push"], "vector_stores": ["v"]}),
    );

    let status = async || admin.read(&format!("/key/info?key={}", key.key)).await["info"]["status"].clone();
    assert_eq!(admin.ok("/key/block", json!({"key": key.hash()})).await["blocked"], true);
    typed(key.get("/key/info").await, 401);
    assert_eq!(status().await, "revoked");
    admin.ok("/key/unblock", json!({"key": key.key})).await;
    update(json!({"duration": "0s"})).await;
    assert_eq!(key.get("/key/info").await.expect(401).json()["error"]["type"], "expired_key");
    assert_eq!(status().await, "expired");
    update(json!({"duration": null})).await;
    key.read("/key/info").await;
    assert_eq!(
        admin.ok("/key/delete", json!({"key_aliases": ["ci"]})).await,
        json!({"deleted_keys": ["ci"]})
    );
    typed(key.get("/key/info").await, 401);
    assert_eq!(status().await, "deleted");
    assert_eq!(admin.read("/key/list?status=deleted").await["keys"], json!([key.hash()]));
}

#[tokio::test]
async fn bad_requests_about_keys_are_refused_with_litellms_statuses() {
    let site = Site::sqlite().await;
    let admin = site.master();
    let key = admin.key(json!({"key": "sk-chosen-0123456789", "key_alias": "ci"})).await;
    assert_eq!(key.key, "sk-chosen-0123456789");
    for invalid in [
        json!({"key_alias": "ci"}),
        json!({"key": key.key}),
        json!({"key": MASTER_KEY}),
        json!({"key": "sk-short"}),
        json!({"key": "no-prefix-0123456789"}),
        json!({"duration": "soon"}),
        json!({"max_budget": -1}),
        json!({"team_id": "nobody"}),
        json!({"user_id": "nul\0"}),
        json!({"guardrails": ["pii"]}),
    ] {
        typed(admin.post("/key/generate", invalid).await, 400);
    }
    for invalid in [
        json!({"rpm_limit": -1}),
        json!({"key_type": "other"}),
        json!({"object_permission": {"mcp_servers": "git"}}),
        json!({"object_permission": {"mcp_server": ["git"]}}),
        json!([]),
    ] {
        malformed(admin.post("/key/generate", invalid).await);
    }
    let unknown = "sk-never-existed-0123456789";
    for (path, body) in [
        ("/key/update", json!({"key": unknown})),
        ("/key/block", json!({"key": unknown})),
        ("/key/regenerate", json!({"key": unknown})),
        ("/key/delete", json!({"keys": [key.key, unknown]})),
    ] {
        crate::support::assert_lacks(typed(admin.post(path, body).await, 404), unknown);
    }
    typed(admin.get(&format!("/key/info?key={unknown}")).await, 404);
    typed(admin.post("/key/block", json!({"key": "odd"})).await, 400);
    malformed(admin.post("/key/delete", json!({})).await);
    malformed(admin.get("/key/list?size=101").await);
    assert_eq!(admin.read("/key/list").await["keys"], json!([key.hash()]));
}

#[tokio::test]
async fn limits_that_are_not_enforced_are_refused_unless_empty() {
    let site = Site::sqlite().await;
    let admin = site.master();
    admin
        .ok(
            "/team/new",
            json!({"team_id": "crew", "budget_id": "", "budget_limits": [], "team_member_budget": null}),
        )
        .await;
    let member = json!({"team_id": "crew", "member": {"user_id": "ann"}, "user_id": "ann", "role": "user"});
    for (path, name, value) in [
        ("/key/generate", "budget_id", json!("b")),
        ("/customer/new", "budget_id", json!("b")),
        ("/key/generate", "budget_limits", json!([{"max_budget": 1}])),
        ("/team/update", "team_member_budget", json!(0)),
        ("/team/update", "team_member_rpm_limit", json!(1)),
        ("/team/update", "team_member_key_duration", json!("1d")),
        ("/team/member_add", "max_budget_in_team", json!(1)),
        ("/team/member_update", "max_budget_in_team", json!(1)),
    ] {
        assert_contains(typed(admin.post(path, with(member.clone(), json!({name: value}))).await, 400), name);
    }
    typed(
        admin.post("/user/new", json!({"teams": [{"team_id": "crew", "max_budget_in_team": 1}]})).await,
        400,
    );
    let row = admin.ok("/organization/new", json!({"organization_id": "corp"})).await;
    admin.ok("/organization/update", json!({"organization_id": "corp", "budget_id": row["budget_id"]})).await;
}

#[tokio::test]
async fn a_budget_period_may_be_a_word() {
    let site = Site::sqlite().await;
    for word in ["hourly", "daily", "weekly", "monthly"] {
        let row = site.master().ok("/key/generate", json!({"max_budget": 1, "budget_duration": word})).await;
        assert!(row["budget_duration"] == word && row["budget_reset_at"].is_string(), "{row}");
    }
}

#[tokio::test]
async fn keys_are_listed_in_pages_with_filters() {
    let site = Site::sqlite().await;
    let admin = site.master();
    for number in 0..12 {
        admin.key(json!({"key_alias": format!("k{number:02}"), "user_id": format!("u{}", number % 2), "blocked": number == 3})).await;
    }
    let aliases = async |query: &str| {
        let page = admin.read(&format!("/key/list?return_full_object=true&{query}")).await;
        page["keys"].as_array().unwrap().iter().map(|key| text(&key["key_alias"])).collect::<Vec<_>>()
    };
    assert_has(
        &admin.read("/key/list?page=2").await,
        json!({"total_count": 12, "current_page": 2, "total_pages": 2}),
    );
    assert_eq!(aliases("page=2").await, ["k01", "k00"]);
    assert_eq!(aliases("user_id=u1&size=2&sort_by=key_alias&sort_order=asc").await, ["k01", "k03"]);
    assert_eq!(aliases("status=revoked").await, ["k03"]);
    assert_eq!(aliases("page=3").await, [""; 0]);
}

#[tokio::test]
async fn a_regenerated_key_keeps_its_settings_and_honours_the_grace_period() {
    let (site, mock) = (Site::sqlite().await, math());
    let admin = site.master();
    let id = admin.register("math", &mock, json!({})).await;
    let first = admin.key(with(granting(&[&id]), json!({"key_alias": "ci", "user_id": "ann"}))).await;
    let row = admin
        .ok(&format!("/key/{}/regenerate", first.hash()), json!({"grace_period": "1h", "rpm_limit": 50}))
        .await;
    assert_has(&row, json!({"key_alias": "ci", "rpm_limit": 50}));
    let second = admin.with(&text(&row["key"]));
    for key in [&first, &second] {
        assert_eq!(key.tools().await, math_tools(&["math"]));
    }
    typed(first.post("/key/regenerate", json!({"key": second.hash()})).await, 403);

    let third = admin.with("sk-the-third-0123456789");
    admin.ok("/key/regenerate", json!({"key": second.key, "new_key": third.key})).await;
    typed(first.get("/key/info").await, 401);
    typed(second.get("/key/info").await, 401);
    assert_eq!(third.tools().await, math_tools(&["math"]));
    assert_eq!(admin.read("/key/list").await["total_count"], 1);
}

#[tokio::test]
async fn teams_users_and_organizations_cap_their_keys_and_take_them_along() {
    let (site, mock) = (Site::sqlite().await, math());
    let admin = site.master();
    for name in ["a", "b", "c"] {
        admin.register(name, &mock, json!({})).await;
    }
    let corp = admin.ok("/organization/new", json!({"organization_alias": "Corp"})).await;
    assert!(corp["budget_id"].is_string(), "{corp}");
    let corp = text(&corp["organization_id"]);
    let crew = with(
        granting(&["a", "b"]),
        json!({"team_id": "crew", "team_alias": "Crew", "organization_id": corp}),
    );
    assert_has(
        &admin.ok("/team/new", crew.clone()).await,
        json!({"team_alias": "Crew", "members_with_roles": []}),
    );
    typed(admin.post("/team/new", crew).await, 400);
    typed(admin.post("/key/generate", with(granting(&["c"]), json!({"team_id": "crew"}))).await, 403);

    let ann = admin
        .ok("/user/new", json!({"user_id": "ann", "user_email": "ann@example.com", "team_id": "crew"}))
        .await;
    assert_eq!(ann["teams"], json!(["crew"]));
    let ann = admin.with(&text(&ann["key"]));
    typed(admin.post("/user/new", json!({"user_email": "ANN@example.com"})).await, 400);
    assert_eq!(ann.tools().await, math_tools(&["a", "b"]));
    admin.ok("/user/update", with(granting(&["b", "c"]), json!({"user_email": "ann@example.com"}))).await;
    assert_eq!(ann.tools().await, math_tools(&["b"]));
    admin
        .send("PATCH", "/organization/update", with(granting(&["a"]), json!({"organization_id": corp})))
        .await
        .expect(200);
    assert_eq!(ann.tools().await, [""; 0]);
    let info = ann.read("/user/info").await;
    assert_eq!(
        (column(&info["keys"], "token"), column(&info["teams"], "team_id")),
        (vec![ann.hash()], vec!["crew".into()])
    );
    assert_eq!(admin.read("/user/list?user_email=ann@example.com").await["total"], 1);
    assert_eq!(
        column(&admin.read(&format!("/organization/info?organization_id={corp}")).await["teams"], "team_id"),
        ["crew"]
    );
    assert_eq!(
        admin.ok("/team/update", json!({"team_id": "crew", "blocked": true})).await["data"]["blocked"],
        true
    );
    typed(ann.get("/key/info").await, 401);
    admin.ok("/team/unblock", json!({"team_id": "crew"})).await;

    let bob = json!({"team_id": "crew", "member": {"user_id": "bob", "role": "admin"}});
    assert_eq!(column(&admin.ok("/team/member_add", bob.clone()).await["updated_users"], "user_id"), ["bob"]);
    typed(admin.post("/team/member_add", bob).await, 400);
    let in_crew = admin.key(json!({"user_id": "bob", "team_id": "crew"})).await;
    let (own, teams) =
        (admin.key(json!({"user_id": "bob"})).await, admin.key(json!({"team_id": "crew"})).await);
    let alive = async || {
        let keys = [&ann, &in_crew, &own, &teams].map(|key| key.get("/key/info"));
        futures_util::future::join_all(keys).await.iter().map(|info| info.status == 200).collect::<Vec<_>>()
    };
    admin.ok("/team/member_delete", json!({"team_id": "crew", "user_id": "bob"})).await;
    assert_eq!(alive().await, [true, false, true, true]);
    assert_eq!(admin.ok("/user/delete", json!({"user_ids": ["ann"]})).await, 1);
    assert_eq!(alive().await, [false, false, true, true]);
    assert_eq!(admin.read("/team/info?team_id=crew").await["team_memberships"], json!([]));
    let deleted = admin.send("DELETE", "/organization/delete", json!({"organization_ids": [corp]})).await;
    assert_eq!(column(&deleted.expect(200).json(), "organization_alias"), ["Corp"]);
    assert_eq!(alive().await, [false, false, true, false]);
    for path in ["/team/info?team_id=crew", "/user/info?user_id=ann"] {
        typed(admin.get(path).await, 404);
    }
    typed(admin.post("/team/delete", json!({"team_ids": ["crew"]})).await, 404);
}

#[tokio::test]
async fn an_end_user_narrows_the_requests_that_name_them() {
    let (site, mock) = (Site::sqlite().await, math());
    let admin = site.master();
    let (a, b) = (admin.register("a", &mock, json!({})).await, admin.register("b", &mock, json!({})).await);
    let key = admin.key_for(&[&a, &b]).await;
    let listed =
        async || key.request("GET", "/v1/mcp/tools").header("x-litellm-end-user-id", "eve").send().await;
    admin.ok("/customer/new", with(granting(&["a"]), json!({"user_id": "eve", "alias": "Eve"}))).await;
    assert_eq!(column(&listed().await.json()["tools"], "name"), math_tools(&["a"]));
    admin.ok("/customer/update", json!({"user_id": "eve", "blocked": true})).await;
    listed().await.expect(401);
    assert_has(&admin.read("/end_user/info?end_user_id=eve").await, json!({"alias": "Eve", "blocked": true}));
    assert_eq!(column(&admin.read("/customer/list").await, "user_id"), ["eve"]);
    assert_eq!(admin.ok("/customer/delete", json!({"user_ids": ["eve"]})).await["deleted_customers"], 1);
    assert_eq!(column(&listed().await.json()["tools"], "name"), math_tools(&["a", "b"]));
}

#[tokio::test]
async fn toolsets_and_access_groups_grant_until_they_are_deleted() {
    let (site, mock) = (Site::sqlite().await, math());
    let admin = site.master();
    let stored = async || admin.read("/v1/tenants/default").await["stored_objects"].as_u64().unwrap();
    let id = admin.register("math", &mock, json!({})).await;
    let sums =
        json!({"toolset_name": "sums", "description": "d", "tools": [{"server_id": id, "tool_name": "add"}]});
    let toolset = admin.post("/v1/mcp/toolset", sums.clone()).await.expect(201).json();
    assert_has(&toolset, sums.clone());
    sentence(admin.post("/v1/mcp/toolset", sums.clone()).await, 409);
    let path = format!("/v1/mcp/toolset/{}", text(&toolset["toolset_id"]));
    let key = admin.key(json!({"object_permission": {"mcp_servers": [id], "mcp_toolsets": ["sums"]}})).await;
    assert_eq!((key.tools().await, key.read(&path).await), (vec!["math-add".into()], toolset.clone()));
    let other = admin.key(json!({})).await;
    assert_eq!(other.read("/v1/mcp/toolset").await, json!([]));
    sentence(other.get(&path).await, 403);
    let edit =
        json!({"toolset_id": toolset["toolset_id"], "tools": [{"server_id": "math", "tool_name": "fail"}]});
    assert_eq!(
        admin.send("PUT", "/v1/mcp/toolset", edit).await.expect(200).json()["tools"][0]["server_id"],
        id
    );
    assert_eq!(key.tools().await, ["math-fail"]);

    admin.delete(&path).await.expect(202);
    assert_eq!(key.tools().await, [""; 0]);
    sentence(admin.delete(&path).await, 404);
    admin.post("/v1/mcp/toolset", sums).await.expect(201);
    let before = stored().await;
    admin.ok("/key/delete", json!({"keys": [key.key]})).await;
    assert_eq!(stored().await, before - 2, "the deleted toolset goes with the last key that names it");

    let body = json!({"access_group_name": "all", "access_mcp_server_ids": [id], "assigned_key_ids": [other.hash()]});
    let group = admin.post("/v1/access_group", body.clone()).await.expect(201).json();
    assert_has(&group, body);
    let path = format!("/v1/access_group/{}", text(&group["access_group_id"]));
    assert_eq!(other.tools().await, math_tools(&["math"]));
    admin.ok("/team/new", json!({"team_id": "crew"})).await;
    let member = admin.key(json!({"team_id": "crew"})).await;
    let edit = json!({"assigned_key_ids": [], "assigned_team_ids": ["crew"], "mcp_tool_permissions": {"math": ["add"]}});
    admin.send("PUT", &path, edit).await.expect(200);
    assert_eq!((other.tools().await, member.tools().await), (vec![], vec!["math-add".into()]));
    assert_contains(
        sentence(admin.send("PUT", &path, json!({"assigned_team_ids": ["nobody"]})).await, 400),
        "nobody",
    );
    admin.delete(&path).await.expect(204);
    assert_eq!(member.tools().await, [""; 0]);
    assert_eq!(admin.read("/v1/access_group").await, json!([]));
}

#[tokio::test]
async fn a_huge_key_is_not_remembered_once_deleted() {
    let site = Site::sqlite().await;
    let admin = site.master();
    for (alias, size) in [("small", 100), ("huge", 100_000)] {
        admin.key(json!({"key_alias": alias, "metadata": {"note": "x".repeat(size)}})).await;
        admin.ok("/key/delete", json!({"key_aliases": [alias]})).await;
    }
    let listed = admin.read("/key/list?status=deleted&return_full_object=true").await;
    assert_eq!(column(&listed["keys"], "key_alias"), ["small"]);
}
