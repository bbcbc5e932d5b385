//! Nobody raises their own rights.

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
async fn a_leader_gains_nothing_from_a_key_made_for_a_member() {
    let (site, mock) = (Site::sqlite().await, math());
    let admin = crew(&site, &mock).await;
    admin
        .ok(
            "/team/new",
            json!({"team_id": "other", "members_with_roles": [{"user_id": "oz", "role": "admin"}]}),
        )
        .await;
    admin.ok("/user/new", json!({"user_id": "root", "user_role": "proxy_admin"})).await;
    let oz = admin.key(json!({"user_id": "oz"})).await;
    let lea = admin.key(json!({"user_id": "lea", "team_id": "crew"})).await;
    lea.ok(
        "/team/member_add",
        json!({"team_id": "crew", "member": [{"user_id": "oz"}, {"user_id": "root"}]}),
    )
    .await;
    typed(lea.post("/key/generate", json!({"user_id": "root"})).await, 403);

    let as_oz = lea.key(json!({"user_id": "oz"})).await;
    let its_child = as_oz.key(json!({})).await;
    admin.ok("/user/update", json!({"user_id": "oz", "user_role": "proxy_admin"})).await;
    oz.ok("/team/new", json!({})).await;
    for key in [as_oz, its_child] {
        typed(
            key.post("/team/member_add", json!({"team_id": "other", "member": {"user_id": "lea"}})).await,
            403,
        );
        typed(key.post("/key/delete", json!({"keys": [oz.hash()]})).await, 403);
        typed(key.post("/team/new", json!({})).await, 403);
    }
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
