//! Nobody raises their own rights.

use toolyard_testkit::process::Signal;

use super::*;

/// Servers `a`, `b` and `c`; the team `crew` on the first two, led by `lea`, with the member `max`.
async fn crew(site: &Site, mock: &Mock) -> Api {
    let admin = site.master();
    for name in ["a", "b", "c"] {
        admin.register(name, mock, json!({"mcp_access_groups": ["every"]})).await;
    }
    let members = json!([{"user_id": "lea", "role": "admin"}, {"user_id": "max", "role": "user"}]);
    let fields = json!({"team_id": "crew", "members_with_roles": members, "max_budget": 10});
    admin.ok("/team/new", with(granting(&["a", "b"]), fields)).await;
    admin
}

#[tokio::test]
async fn a_user_can_neither_make_nor_turn_a_key_into_more_than_their_own() {
    let (site, mock) = (Site::sqlite().await, math());
    let admin = crew(&site, &mock).await;
    admin.ok("/user/new", json!({"user_id": "root", "user_role": "proxy_admin"})).await;
    let own = json!({"user_id": "ann", "rpm_limit": 100, "max_budget": 5, "duration": "2h",
        "object_permission": {"mcp_tool_permissions": {"a": ["add"]}}});
    let ann = admin.key(own.clone()).await;
    let within = with(own, json!({"duration": "1h"}));
    for more in [
        json!({"object_permission": {"mcp_servers": ["b"], "mcp_tool_permissions": {"a": ["add"]}}}),
        json!({"object_permission": {"mcp_servers": ["a"], "mcp_tool_permissions": null}}),
        json!({"object_permission": {"mcp_access_groups": ["every"]}}),
        json!({"object_permission": {"mcp_servers": ["not_yet"]}}),
        json!({"access_group_ids": ["any"]}),
        json!({"rpm_limit": null}),
        json!({"max_budget": 6}),
        json!({"budget_duration": "1s"}),
        json!({"duration": "3h"}),
        json!({"role": "proxy_admin"}),
        json!({"user_id": "root"}),
        json!({"team_id": "crew"}),
    ] {
        println!("trying {more}");
        typed(ann.post("/key/generate", with(within.clone(), more.clone())).await, 403);
        for path in ["/key/update", "/key/regenerate"] {
            typed(ann.post(path, with(more.clone(), json!({"key": ann.key}))).await, 403);
        }
    }
    let child = ann.key(within).await;
    assert_eq!(child.tools().await, ["a-add"]);
    ann.ok("/key/update", json!({"key": child.key, "rpm_limit": 1})).await;
    ann.ok("/key/block", json!({"key": child.key})).await;
    typed(ann.post("/key/unblock", json!({"key": child.key})).await, 403);
    admin.ok("/key/update", json!({"key": ann.key, "budget_duration": "1d"})).await;
    typed(ann.post("/key/update", json!({"key": ann.key, "budget_duration": "2d"})).await, 403);
    admin.ok("/user/new", json!({"user_id": "ann", "auto_create_key": false})).await;
    ann.ok("/user/update", json!({"user_id": "ann", "user_alias": "Ann"})).await;
    for more in [json!({"user_role": "proxy_admin"}), json!({"user_email": "boss@example.com"})] {
        typed(ann.post("/user/update", with(more, json!({"user_id": "ann"}))).await, 403);
    }
    let wider = admin.key(with(granting(&["c"]), json!({"user_id": "ann"}))).await;
    typed(ann.post("/key/regenerate", json!({"key": wider.hash()})).await, 403);
    assert_eq!(ann.read("/key/list").await["total_count"], 3);
    ann.ok("/key/delete", json!({"keys": [child.key]})).await;
}

#[tokio::test]
async fn members_and_leaders_stay_within_their_team() {
    let (site, mock) = (Site::sqlite().await, math());
    let admin = crew(&site, &mock).await;
    let lea = admin.key(json!({"user_id": "lea", "team_id": "crew"})).await;
    let max = admin.key(json!({"user_id": "max", "team_id": "crew"})).await;
    let outsider = admin.key(json!({"user_id": "oz"})).await;
    for (who, path, body) in [
        (&max, "/team/member_add", json!({"team_id": "crew", "member": {"user_id": "oz"}})),
        (&max, "/team/member_update", json!({"team_id": "crew", "user_id": "max", "role": "admin"})),
        (&max, "/key/delete", json!({"keys": [lea.hash()]})),
        (&max, "/key/generate", json!({"user_id": "lea"})),
        (&max, "/key/update", json!({"key": max.key, "team_id": null})),
        (&max, "/user/update", json!({"user_id": "max", "user_role": "proxy_admin"})),
        (&max, "/user/delete", json!({"user_ids": ["max"]})),
        (&lea, "/team/update", with(granting(&["a", "b", "c"]), json!({"team_id": "crew"}))),
        (&lea, "/team/update", json!({"team_id": "crew", "object_permission": null})),
        (&lea, "/team/update", json!({"team_id": "crew", "max_budget": null})),
        (&lea, "/team/new", json!({})),
        (&lea, "/key/generate", granting(&["c"])),
        (&lea, "/key/block", json!({"key": outsider.hash()})),
        (&outsider, "/team/member_add", json!({"team_id": "crew", "member": {"user_id": "oz"}})),
    ] {
        println!("trying {path} with {body}");
        typed(who.post(path, body).await, 403);
    }
    typed(outsider.get("/team/info?team_id=crew").await, 403);
    typed(outsider.get("/key/list?team_id=crew").await, 403);
    typed(max.get(&format!("/key/info?key={}", lea.hash())).await, 403);
    assert_eq!(column(&max.read("/team/info?team_id=crew").await["keys"], "token"), [max.hash()]);
    assert_eq!(lea.read("/key/list").await["total_count"], 2);

    assert_eq!(max.key(json!({})).await.tools().await, math_tools(&["a", "b"]));
    lea.ok("/team/update", json!({"team_id": "crew", "max_budget": 5})).await;
    lea.ok("/team/member_delete", json!({"team_id": "crew", "user_id": "max"})).await;
    typed(max.get("/key/info").await, 401);
}

#[tokio::test]
async fn a_leader_neither_acts_as_a_member_nor_invents_users() {
    let (site, mock) = (Site::sqlite().await, math());
    let admin = crew(&site, &mock).await;
    admin.ok("/user/new", json!({"user_id": "oz"})).await;
    let lea = admin.key(json!({"user_id": "lea", "team_id": "crew"})).await;
    let adding = |user| json!({"team_id": "crew", "member": {"user_id": user}});
    lea.ok("/team/member_add", adding("oz")).await;
    typed(lea.post("/key/generate", json!({"user_id": "oz"})).await, 403);
    for owner in [json!({"team_id": "crew", "user_id": "oz"}), json!({"team_id": "crew"})] {
        let key = admin.key(owner).await;
        typed(lea.post("/key/regenerate", json!({"key": key.hash()})).await, 403);
        lea.ok("/key/block", json!({"key": key.hash()})).await;
    }
    typed(lea.post("/team/member_add", adding("ghost")).await, 403);
    admin.ok("/user/new", json!({"user_id": "ghost"})).await;
    assert_eq!(lea.ok("/key/generate", json!({})).await["user_id"], "lea");
}

#[tokio::test]
async fn a_key_with_a_role_of_its_own_does_not_rise_with_its_user() {
    let site = Site::sqlite().await;
    let admin = site.master();
    admin.ok("/user/new", json!({"user_id": "ann", "auto_create_key": false})).await;
    let pinned = admin.key(json!({"user_id": "ann", "role": "internal_user"})).await;
    for path in ["/key/update", "/key/regenerate"] {
        typed(pinned.post(path, json!({"key": pinned.key, "role": null})).await, 403);
    }
    let child = pinned.key(json!({"role": null})).await;
    admin.ok("/user/update", json!({"user_id": "ann", "user_role": "proxy_admin"})).await;
    for key in [pinned, child] {
        typed(key.post("/team/new", json!({})).await, 403);
    }
}

#[tokio::test]
async fn a_weak_key_does_not_control_its_user_or_their_stronger_keys() {
    let site = Site::sqlite().await;
    let admin = site.master();
    admin.ok("/user/new", json!({"user_id": "root", "user_role": "proxy_admin"})).await;
    let strong = admin.key(json!({"user_id": "root"})).await;
    let weak = admin.key(json!({"user_id": "root", "role": "internal_user"})).await;
    typed(weak.post("/key/delete", json!({"keys": [strong.hash()]})).await, 403);
    typed(weak.post("/key/block", json!({"key": strong.hash()})).await, 403);
    typed(weak.post("/user/update", json!({"user_id": "root", "blocked": true})).await, 403);
    strong.ok("/team/new", json!({})).await;
    let peer = weak.key(json!({})).await;
    weak.ok("/key/delete", json!({"keys": [peer.hash()]})).await;
}

#[tokio::test]
async fn only_an_admin_regenerates_a_key_with_limits_of_its_own() {
    let site = Site::sqlite().await;
    let admin = site.master();
    for limit in [
        json!({"max_budget": 1}),
        json!({"rpm_limit": 1}),
        json!({"mcp_rpm_limit": {"a": 1}}),
        json!({"max_parallel_requests": 1}),
    ] {
        let key = admin.key(with(limit, json!({"user_id": "ann"}))).await;
        typed(key.post("/key/regenerate", json!({"key": key.key})).await, 403);
        admin.ok("/key/regenerate", json!({"key": key.key})).await;
    }
    let free = admin.key(json!({"user_id": "ann"})).await;
    free.ok("/key/regenerate", json!({"key": free.key})).await;
}

#[tokio::test]
async fn a_key_reads_its_users_spend_logs_as_far_as_it_acts_for_them() {
    let (site, mock) = (Site::sqlite().await, math());
    let admin = crew(&site, &mock).await;
    admin.ok("/user/new", json!({"user_id": "root", "user_role": "proxy_admin"})).await;
    let mut keys = Vec::new();
    for (owner, rows) in [
        (json!({"user_id": "max"}), 3),
        (json!({"user_id": "max", "team_id": "crew"}), 2),
        (json!({"user_id": "max", "team_id": "crew"}), 2),
        (json!({"user_id": "lea"}), 1),
        (json!({"user_id": "root", "role": "internal_user"}), 1),
        (json!({"user_id": "root"}), 6),
    ] {
        let key = admin.key(with(granting(&["a"]), owner)).await;
        key.rest_call("a", "add", three_and_five()).await.expect(200);
        keys.push((key, rows));
    }
    for (key, rows) in &keys {
        assert_eq!(key.read("/spend/logs/v2").await["total"], *rows);
    }
    assert_eq!(keys[0].0.read("/spend/logs?user_id=lea").await, json!([]));
    assert_eq!(keys[0].0.read("/v1/audit").await["total"], 1);
}

#[tokio::test]
async fn renaming_a_server_does_not_lift_a_limit_on_it() {
    let (site, mock) = (Site::sqlite().await, math());
    let admin = site.master();
    let id = admin.register("a", &mock, json!({})).await;
    let limit = json!({"mcp_rpm_limit": {"a": 1}});
    let key = admin.key(with(granting(&["a"]), limit.clone())).await;
    admin.edit("a", json!({"alias": "renamed", "server_name": "renamed"})).await.expect(202);
    assert_has(&admin.ok("/key/update", with(limit.clone(), json!({"key": key.key}))).await, limit);
    key.rest_call(&id, "add", three_and_five()).await.expect(200);
    key.rest_call(&id, "add", three_and_five()).await.expect(429);
    let lifted = json!({"mcp_rpm_limit": null});
    assert_has(&admin.ok("/key/update", with(lifted.clone(), json!({"key": key.key}))).await, lifted);
    key.rest_call(&id, "add", three_and_five()).await.expect(200);
}

#[tokio::test]
async fn a_user_whose_document_is_damaged_is_blocked_rather_than_uncapped() {
    let mut site = Site::sqlite().await;
    let user = site.master().ok("/user/new", json!({"user_id": "ann", "max_budget": 1})).await;
    let yard = &mut site.yards[0];
    yard.stop(Signal::TERM).await;
    let database = rusqlite::Connection::open(yard.data_dir().join("toolyard.db")).unwrap();
    assert_eq!(database.execute("UPDATE documents SET body = '{' WHERE kind = 'user'", []), Ok(1));
    drop(database);
    yard.start().await;
    let admin = site.master();
    typed(admin.with(&text(&user["key"])).get("/key/info").await, 401);
    crate::support::assert_contains(admin.read("/v1/status").await["problems"].to_string(), "`ann`");
    admin.ok("/user/delete", json!({"user_ids": ["ann"]})).await;
}

#[tokio::test]
async fn an_organizations_admin_manages_its_teams_and_no_others() {
    let (site, mock) = (Site::sqlite().await, math());
    let admin = crew(&site, &mock).await;
    admin.ok("/organization/new", with(granting(&["a"]), json!({"organization_id": "corp"}))).await;
    admin
        .ok(
            "/organization/member_add",
            json!({"organization_id": "corp", "member": {"user_id": "ola", "role": "org_admin"}}),
        )
        .await;
    admin.ok("/team/new", json!({"team_id": "unit", "organization_id": "corp"})).await;
    let (ola, worker) =
        (admin.key(json!({"user_id": "ola"})).await, admin.key(json!({"team_id": "unit"})).await);
    assert_eq!(column(&ola.read("/team/list").await, "team_id"), ["unit"]);
    ola.ok("/key/block", json!({"key": worker.hash()})).await;
    typed(ola.post("/team/block", json!({"team_id": "crew"})).await, 403);
    typed(ola.post("/team/update", json!({"team_id": "unit", "organization_id": null})).await, 403);
    typed(
        ola.post("/organization/update", with(granting(&["a", "c"]), json!({"organization_id": "corp"})))
            .await,
        403,
    );
    typed(ola.send("DELETE", "/organization/delete", json!({"organization_ids": ["corp"]})).await, 403);
}

#[tokio::test]
async fn deleting_the_last_server_of_a_cap_does_not_lift_it() {
    let (site, mock) = (Site::sqlite().await, math());
    let admin = crew(&site, &mock).await;
    admin.ok("/user/new", with(granting(&["a"]), json!({"user_id": "ann", "auto_create_key": false}))).await;
    let key = admin.key(with(granting(&["a", "c"]), json!({"user_id": "ann"}))).await;
    admin.edit("a", json!({"alias": "renamed", "server_name": "renamed"})).await.expect(202);
    assert_eq!(key.tools().await, math_tools(&["renamed"]));
    admin.delete("/v1/mcp/server/renamed").await.expect(202);
    admin
        .ok("/user/update", json!({"user_id": "ann", "object_permission": {"blocked_tools": ["fail"]}}))
        .await;
    admin.register("a", &mock, json!({})).await;
    assert_eq!(key.tools().await, [""; 0]);
}
