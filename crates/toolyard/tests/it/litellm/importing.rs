//! `toolyard import litellm`. LiteLLM 1.114 encrypted the values here, under [`super::SALT`].

use toolyard_policy::KeyHash;
use toolyard_testkit::{Launch, Mock, Value, Yard, eventually, json};

use super::{MASTER, has_our_schema, litellms, litellms_database, sql};
use crate::client_commands::{as_json, ok, refused};
use crate::postgres::Database;
use crate::support::{assert_contains, assert_lacks};

/// `git-token-8f3a1c`, in a secret box.
const GIT_TOKEN: &str = "5ODv4BoK9uLGpakcYO_3IxKXldaT9U2pNFO2cGirQAT4XMUzkSwTnU-6J9IQlnHXUV4L0jXNx9U=";
/// `wiki-token-52be90`, under AES-GCM.
const WIKI_TOKEN: &str = "v2:gcm:cDQPdprUKygWzQsOWpQ1u7szFcVtlVIm3lbL5yTvdNH9ki5o_y8oT3ZDs026";
/// `{"X-Region":"eu-secret-77"}`
const HEADERS: &str =
    "XZHSC9qHrbdC49gFWMe3_i5fR33Zc0H-7MF0zPCqBu-IByWf84dvhDa8EtJpVSWkQQY2S2oP5CgQnyXYyhTZqPzmTg==";
const UNDER_ANOTHER_SALT: &str = "mWUAxd5KV_wZPZbbsZu1ErpAK0IVtfpo0QMGwXsIyUdkYOEb1xNe2FPQmzw1mwIU80U=";

/// LiteLLM's database with two servers, `git` and `wiki`, which each have the tools `read` and `write`.
struct Site {
    database: Database,
    mock: Mock,
}

fn secret(name: &str) -> String {
    format!("sk-{name}-0123456789abcdef")
}

fn hash(name: &str) -> String {
    KeyHash::of(&secret(name)).to_string()
}

impl Site {
    async fn new() -> Site {
        let site = Site { database: litellms_database().await, mock: Mock::legacy() };
        site.mock.echo("read").echo("write");
        let price = json!({"mcp_server_cost_info": {"default_cost_per_query": 1.0}});
        let git =
            json!({"auth_type": "bearer_token", "credentials": {"auth_value": GIT_TOKEN}, "mcp_info": price});
        site.server("git", merged(git, json!({"static_headers": HEADERS, "mcp_access_groups": ["dev"]})))
            .await;
        // JSON in a string, as some versions store it.
        let credentials = json!({"auth_value": WIKI_TOKEN}).to_string();
        site.server(
            "wiki",
            json!({"auth_type": "api_key", "credentials": credentials, "static_headers": {"X-Plain": "yes"}}),
        )
        .await;
        site
    }

    /// Columns that are not given keep their defaults.
    async fn insert(&self, table: &str, row: Value) {
        let columns = row.as_object().unwrap().keys().cloned().collect::<Vec<_>>().join(", ");
        let table = format!("\"LiteLLM_{table}\"");
        let from = format!("jsonb_populate_record(NULL::{table}, $row${row}$row$)");
        sql(&self.database, &format!("INSERT INTO {table} ({columns}) SELECT {columns} FROM {from}")).await;
    }

    async fn server(&self, name: &str, more: Value) {
        let row = json!({"server_id": format!("id-{name}"), "server_name": name, "alias": name, "transport": "http", "url": self.mock.url()});
        self.insert("MCPServerTable", merged(row, more)).await;
    }

    /// Gives the column that refers to it.
    async fn grant(&self, id: &str, grant: Value) -> Value {
        let link = json!({"object_permission_id": id});
        self.insert("ObjectPermissionTable", merged(link.clone(), grant)).await;
        link
    }

    async fn key(&self, name: &str, more: Value) {
        self.insert("VerificationToken", merged(json!({"token": hash(name), "key_alias": name}), more)).await;
    }

    fn launch(&self) -> Launch {
        litellms().env("TOOLYARD_DATABASE_URL", &self.database.url).env("TOOLYARD_KEY", MASTER)
    }

    async fn import(&self) -> Value {
        as_json(&litellms(), &["import", "litellm", "--database-url", &self.database.url]).await
    }

    /// Every row of every table in a schema.
    async fn dump(&self, schema: &str) -> Vec<String> {
        let each = "query_to_xml(format('SELECT t::text FROM %I.%I t ORDER BY 1', schemaname, tablename), true, false, '')";
        sql(
            &self.database,
            &format!("SELECT {each} FROM pg_tables WHERE schemaname = '{schema}' ORDER BY tablename"),
        )
        .await
    }
}

fn merged(mut row: Value, more: Value) -> Value {
    row.as_object_mut().unwrap().extend(more.as_object().unwrap().clone());
    row
}

/// The names of the key's tools with spaces between, or `refused`.
async fn reach(yard: &Yard, key: &str) -> String {
    let output = yard.run(&["tools", "--json", "--key", &secret(key)]).await;
    let Ok(listed) = serde_json::from_str::<Value>(&output.stdout) else { return "refused".into() };
    let names = listed["tools"].as_array().unwrap().iter().map(|tool| tool["name"].as_str().unwrap());
    names.collect::<Vec<_>>().join(" ")
}

#[track_caller]
fn assert_found(report: &Value, name: &str, part: &str) {
    let says =
        |finding: &Value| finding["name"] == name && finding["message"].as_str().unwrap().contains(part);
    assert!(
        report["findings"].as_array().unwrap().iter().any(says),
        "nothing on {name} says {part:?}: {report:#}"
    );
}

async fn assert_calls_with_credentials(site: &Site, yard: &Yard) {
    ok(yard, &["call", "git-read", "--key", &secret("ci")]).await;
    ok(yard, &["call", "wiki-read", "--key", &secret("ci")]).await;
    let [git, wiki] = &site.mock.requests("tools/call")[..] else { panic!("two calls arrive") };
    assert_eq!(
        [git.header("authorization"), git.header("x-region")],
        [Some("Bearer git-token-8f3a1c"), Some("eu-secret-77")]
    );
    assert_eq!([wiki.header("x-api-key"), wiki.header("x-plain")], [Some("wiki-token-52be90"), Some("yes")]);
}

#[tokio::test]
#[ignore = "needs PostgreSQL: cargo xtask test-full"]
async fn an_imported_key_calls_an_imported_server_with_its_credential() {
    let site = Site::new().await;
    let grant = site.grant("both", json!({"mcp_servers": ["id-git", "wiki"]})).await;
    let metadata = json!({"logging": [{"callback_vars": {"secret": "callback-secret-1"}}], "owner": "ops"});
    site.key("ci", merged(grant, json!({"spend": 0.1, "metadata": metadata}))).await;
    let theirs = site.dump("public").await;

    let rehearsal = ok(&site.launch(), &["import", "litellm", "--dry-run"]).await;
    assert_contains(rehearsal, "nothing was written");
    assert!(!has_our_schema(&site.database).await);
    let report = site.import().await;
    assert_eq!([&report["counts"]["server"]["added"], &report["counts"]["key"]["added"]], [2, 1], "{report}");
    assert_eq!(report["findings"], json!([]));
    let ours = site.dump("toolyard").await;
    assert_eq!(site.import().await["counts"]["server"]["unchanged"], 2);
    assert_eq!(site.dump("toolyard").await, ours);
    for secret in ["git-token", "wiki-token", "eu-secret", "callback-secret"] {
        assert_lacks(ours.concat(), secret);
    }

    let yard = site.launch().serve().await;
    assert_calls_with_credentials(&site, &yard).await;
    assert_eq!(as_json(&yard, &["key", "show", "ci"]).await["info"]["metadata"], json!({"owner": "ops"}));
    assert_contains(ok(&yard, &["audit", "--kind", "management"]).await, "import litellm");
    assert_eq!(site.dump("public").await, theirs);
}

#[tokio::test]
#[ignore = "needs PostgreSQL: cargo xtask test-full"]
async fn the_target_may_be_sqlite_or_another_database() {
    let other = Database::create().await;
    for (target, launch) in [("sqlite", litellms()), (&other.url, litellms().database_url(&other.url))] {
        let site = Site::new().await;
        site.key("ci", site.grant("both", json!({"mcp_servers": ["id-git", "id-wiki"]})).await).await;
        ok(&launch, &["import", "litellm", "--database-url", &site.database.url, "--into", target]).await;
        assert!(!has_our_schema(&site.database).await);
        assert_calls_with_credentials(&site, &launch.serve().await).await;
    }
}

#[tokio::test]
#[ignore = "needs PostgreSQL: cargo xtask test-full"]
async fn grants_combine_as_they_did() {
    let site = Site::new().await;
    let git = site.grant("git", json!({"mcp_access_groups": ["dev"]})).await;
    let both = site.grant("both", json!({"mcp_servers": ["id-git", "id-wiki"]})).await;
    let reading = json!({"mcp_tool_permissions": json!({"git": ["read"]}).to_string()});
    site.key("reader", site.grant("reading", reading).await).await;
    let tools = json!([{"server_id": "id-wiki", "tool_name": "write"}]).to_string();
    site.insert("MCPToolsetTable", json!({"toolset_id": "ts", "toolset_name": "editing", "tools": tools}))
        .await;
    site.key("editor", site.grant("editing", json!({"mcp_toolsets": ["ts"]})).await).await;
    for (id, servers) in [("wiki", json!(["id-wiki"])), ("models", json!([]))] {
        let group = json!({"access_group_id": id, "access_group_name": id, "access_mcp_server_ids": servers});
        site.insert("AccessGroupTable", group).await;
        site.insert("TeamTable", json!({"team_id": id, "access_group_ids": [id]})).await;
        site.key(&format!("team_{id}"), merged(both.clone(), json!({"team_id": id}))).await;
    }
    site.insert("BudgetTable", json!({"budget_id": "none"})).await;
    let organization = json!({"organization_id": "org", "organization_alias": "Org", "budget_id": "none"});
    site.insert("OrganizationTable", merged(organization, git.clone())).await;
    site.insert(
        "OrganizationMembership",
        json!({"user_id": "uma", "organization_id": "org", "user_role": "org_admin"}),
    )
    .await;
    let members = json!([{"user_id": "uma", "role": "admin"}]);
    site.insert(
        "TeamTable",
        json!({"team_id": "inner", "organization_id": "org", "members_with_roles": members}),
    )
    .await;
    site.key("in_org", merged(both.clone(), json!({"team_id": "inner"}))).await;
    site.insert("UserTable", merged(json!({"user_id": "uma", "user_email": "u@example.com"}), git)).await;
    site.insert(
        "UserTable",
        json!({"user_id": "vic", "user_email": "U@example.com", "user_role": "proxy_admin"}),
    )
    .await;
    site.key("umas", merged(both.clone(), json!({"user_id": "uma"}))).await;
    site.key("admins", json!({"user_id": "vic", "key_alias": "READER"})).await;
    site.insert("EndUserTable", json!({"user_id": "eve", "blocked": true})).await;
    for (old, revoke_at) in [("in_grace", "2999-01-01"), ("past_grace", "2020-01-01")] {
        let active = hash(if old == "in_grace" { "reader" } else { "editor" });
        let row = json!({"token": hash(old), "active_token_id": active, "revoke_at": revoke_at});
        site.insert("DeprecatedVerificationToken", row).await;
    }

    let report = site.import().await;
    assert_found(&report, "models", "names no MCP server");
    assert_found(&report, "vic", "email");
    let yard = site.launch().serve().await;
    let (all, git) = ("git-read git-write wiki-read wiki-write", "git-read git-write");
    for (key, tools) in [
        ("reader", "git-read"),
        ("editor", "wiki-write"),
        ("team_wiki", "wiki-read wiki-write"),
        ("team_models", all),
        ("in_org", git),
        ("umas", git),
        ("admins", all),
        ("in_grace", "git-read"),
        ("past_grace", "refused"),
    ] {
        assert_eq!(reach(&yard, key).await, tools, "{key}");
    }
    let for_eve =
        yard.http("GET", "/v1/status").key(&secret("reader")).header("x-litellm-end-user-id", "eve");
    assert_ne!(for_eve.send().await.status, 200);
    let team = yard.http("GET", "/team/info?team_id=inner").key(MASTER).send().await.json();
    assert_eq!(team["team_info"]["members_with_roles"], members);
}

#[tokio::test]
#[ignore = "needs PostgreSQL: cargo xtask test-full"]
async fn what_cannot_be_carried_is_reported_and_grants_nothing() {
    let site = Site::new().await;
    let open = |more| merged(json!({"allow_all_keys": true}), more);
    let unfit = [
        ("pending", json!({"approval_status": "pending_review"}), "not approved"),
        ("pinned", json!({"pinned_tools": {"read": "digest"}}), "pinned_tools"),
        ("openapi", json!({"spec_path": "/srv/api.json"}), "OpenAPI"),
        ("profiles", json!({"additional_auth": [{"id": "second"}]}), "several credentials"),
        ("local", json!({"transport": "stdio", "command": "npx"}), "stdio_commands"),
        (
            "lost",
            json!({"auth_type": "token", "credentials": {"auth_value": UNDER_ANOTHER_SALT}}),
            "do not decrypt",
        ),
        ("GIT", json!({}), "another server"),
        ("signed", json!({"auth_type": "aws_sigv4"}), "calls are refused"),
    ];
    for (name, row, _) in &unfit {
        site.server(name, open(row.clone())).await;
    }
    let git = site.grant("git", json!({"mcp_servers": ["id-git"]})).await;
    site.insert(
        "TeamTable",
        merged(json!({"team_id": "capped"}), site.grant("gone", json!({"mcp_servers": ["id-pinned"]})).await),
    )
    .await;
    site.insert("TeamTable", json!({"team_id": "broken", "object_permission_id": "absent"})).await;
    site.insert("UserTable", json!({"user_id": "left", "metadata": {"scim_active": false}})).await;
    site.grant("garbled", json!({"mcp_servers": ["id-git"], "mcp_tool_permissions": {"id-git": 7}})).await;
    site.grant("profiled", json!({"mcp_servers": ["id-git"], "mcp_auth_profiles": {"id-git": "second"}}))
        .await;
    let keys = [
        ("plain", json!({}), "git-read git-write"),
        ("capped", json!({"team_id": "capped"}), ""),
        ("lost_group", json!({"access_group_ids": ["absent"]}), ""),
        ("blocked", json!({"blocked": true}), "refused"),
        ("expired", json!({"expires": "2020-01-01"}), "refused"),
        ("routed", json!({"allowed_routes": ["/chat/completions"]}), "refused"),
        ("managing", json!({"key_type": "management"}), "refused"),
        ("of_new_type", json!({"key_type": "unheard_of"}), "refused"),
        ("of_agent", json!({"agent_id": "a1"}), "refused"),
        ("of_project", json!({"project_id": "p1"}), "refused"),
        ("of_broken_team", json!({"team_id": "broken"}), "refused"),
        ("of_no_team", json!({"team_id": "absent"}), "refused"),
        ("of_leaver", json!({"user_id": "left"}), "refused"),
        ("session", json!({"team_id": "litellm-dashboard"}), "refused"),
        ("garbled", json!({"object_permission_id": "garbled"}), "refused"),
        ("profiled", json!({"object_permission_id": "profiled"}), "refused"),
    ];
    for (name, row, _) in &keys {
        site.key(name, merged(git.clone(), row.clone())).await;
    }

    assert_contains(
        ok(&site.launch(), &["import", "litellm", "--dry-run"]).await,
        "key of_agent: imported blocked",
    );
    let report = site.import().await;
    unfit.iter().for_each(|(name, _, why)| assert_found(&report, name, why));
    assert_found(&report, "broken", "its grant is missing");
    assert_found(&report, "lost_group", "does not exist");
    let yard = site.launch().serve().await;
    for (name, _, tools) in keys {
        assert_eq!(reach(&yard, name).await, tools, "{name}");
    }
    ok(&yard, &["key", "unblock", "garbled"]).await;
    assert_eq!(reach(&yard, "garbled").await, "");
}

#[tokio::test]
#[ignore = "needs PostgreSQL: cargo xtask test-full"]
async fn budgets_go_on_from_what_was_spent() {
    let site = Site::new().await;
    let git = site.grant("git", json!({"mcp_servers": ["id-git"]})).await;
    site.insert("BudgetTable", json!({"budget_id": "five", "max_budget": 5.0, "rpm_limit": 90})).await;
    site.insert("TeamTable", json!({"team_id": "spent", "max_budget": 5.0, "spend": 5.0})).await;
    site.insert("TeamTable", json!({"team_id": "free"})).await;
    site.insert(
        "TeamMembership",
        json!({"user_id": "uma", "team_id": "free", "spend": 6.0, "budget_id": "five"}),
    )
    .await;
    let monthly = |reset| json!({"max_budget": 5.0, "spend": 5.0, "budget_duration": "monthly", "budget_reset_at": reset});
    let keys = [
        (
            "within",
            json!({"max_budget": 5.0, "spend": 3.5, "metadata": {"mcp_rpm_limit": {"git": 70}}}),
            true,
        ),
        ("spent", json!({"max_budget": 5.0, "spend": 5.0}), false),
        ("by_budget_row", json!({"budget_id": "five", "spend": 5.0}), false),
        ("by_team", json!({"team_id": "spent"}), false),
        ("by_membership", json!({"team_id": "free", "user_id": "uma"}), false),
        ("this_period", monthly("2999-01-01"), false),
        ("last_period", monthly("2020-01-01"), true),
    ];
    for (name, row, _) in &keys {
        site.key(name, merged(git.clone(), row.clone())).await;
    }
    site.import().await;
    let yard = site.launch().serve().await;
    for (name, _, may_call) in keys {
        let output = yard.run(&["call", "git-read", "--key", &secret(name)]).await;
        assert_eq!(
            (output.code == Some(0), output.stderr.contains("budget")),
            (may_call, !may_call),
            "{name}: {output:?}"
        );
    }
    ok(&yard, &["audit"]).await;
    site.import().await;
    assert_eq!(
        sql(
            &site.database,
            r#"SELECT spend FROM toolyard."LiteLLM_VerificationToken" WHERE key_alias = 'within'"#
        )
        .await,
        ["4.5"]
    );
    assert_eq!(as_json(&yard, &["key", "show", "within"]).await["info"]["mcp_rpm_limit"], json!({"git": 70}));
    assert_eq!(as_json(&yard, &["key", "show", "by_budget_row"]).await["info"]["rpm_limit"], 90);
}

#[tokio::test]
#[ignore = "needs PostgreSQL: cargo xtask test-full"]
async fn importing_again_keeps_what_either_side_has_revoked() {
    let site = Site::new().await;
    let grant = site.grant("reading", json!({"mcp_tool_permissions": {"id-git": ["read"]}})).await;
    let revoked = ["deleted_here", "blocked_here", "deleted_there", "blocked_there"];
    for name in revoked.into_iter().chain(["kept"]) {
        site.key(name, grant.clone()).await;
    }
    site.import().await;
    let yard = site.launch().serve().await;
    ok(&yard, &["key", "delete", "deleted_here"]).await;
    ok(&yard, &["key", "block", "blocked_here"]).await;
    let change = async |verb: &str, rest: &str| {
        sql(&site.database, &format!(r#"{verb} "LiteLLM_VerificationToken" {rest}"#)).await
    };
    change("DELETE FROM", "WHERE key_alias = 'deleted_there'").await;
    change("UPDATE", "SET blocked = true WHERE key_alias = 'blocked_there'").await;
    site.key("new", grant).await;

    let counts = json!({"added": 1, "updated": 1, "removed": 1, "unchanged": 3, "left_out": 0});
    assert_eq!(site.import().await["counts"]["key"], counts);
    eventually("the new key", async || (reach(&yard, "new").await == "git-read").then_some(())).await;
    assert_eq!(reach(&yard, "kept").await, "git-read");
    change("UPDATE", "SET rpm_limit = 50 WHERE key_alias IN ('blocked_here', 'deleted_here')").await;
    assert_contains(
        refused(&yard, &["import", "litellm"]).await,
        "key blocked_here: toolyard has its own version",
    );
    for name in revoked {
        assert_eq!(reach(&yard, name).await, "refused", "{name}");
    }
    ok(&yard, &["import", "litellm", "--force"]).await;
    eventually("LiteLLM's version", async || {
        (reach(&yard, "blocked_here").await == "git-read").then_some(())
    })
    .await;
    assert_eq!(reach(&yard, "deleted_here").await, "refused");
}

#[tokio::test]
#[ignore = "needs PostgreSQL: cargo xtask test-full"]
async fn a_wrong_salt_or_a_restriction_on_everybody_imports_nothing() {
    let site = Site::new().await;
    let wrong = site.launch().env("LITELLM_SALT_KEY", "sk-not-the-salt");
    assert_contains(refused(&wrong, &["import", "litellm"]).await, "LITELLM_SALT_KEY");
    let empty = Database::create().await;
    assert_contains(refused(&wrong, &["import", "litellm", "--database-url", &empty.url]).await, "no table");

    let settings = json!({"require_key_mcp_access_defined": true});
    site.insert("Config", json!({"param_name": "general_settings", "param_value": settings})).await;
    let guardrail =
        json!({"guardrail_id": "g", "guardrail_name": "pii", "litellm_params": {"mode": ["pre_mcp_call"]}});
    site.insert("GuardrailsTable", guardrail).await;
    let launch = site.launch().file("config.yaml", json!({"general_settings": settings}));
    assert_contains(refused(&launch, &["import", "litellm"]).await, "setting require_key_mcp_access_defined");
    let with_file = refused(&launch, &["import", "litellm", "--config", "config.yaml"]).await;
    assert_contains(&with_file, "guardrail pii");
    assert_lacks(&with_file, "require_key");
    assert!(!has_our_schema(&site.database).await);
    assert_eq!(as_json(&launch, &["import", "litellm", "--force"]).await["written"], true);
}

#[tokio::test]
#[ignore = "needs PostgreSQL"]
async fn users_keep_their_api_keys_and_variables_and_sign_in_again() {
    let site = Site::new().await;
    let variables = json!([{"name": "X-Region", "scope": "user"}]);
    let own = json!({"is_byok": true, "allow_all_keys": true, "env_vars": variables, "static_headers": {"X-Own": "${X-Region}"}});
    site.server("own", own).await;
    site.insert("UserTable", json!({"user_id": "ann"})).await;
    site.key("ann", json!({"user_id": "ann"})).await;
    let row = |id, user, column: &str, value| json!({"id": id, "user_id": user, "server_id": "id-own", column: value});
    site.insert("MCPUserCredentials", row("1", "ann", "credential_b64", GIT_TOKEN)).await;
    // `{"type":"oauth2"}`, as early versions stored it.
    site.insert("MCPUserCredentials", row("2", "bob", "credential_b64", "eyJ0eXBlIjoib2F1dGgyIn0=")).await;
    site.insert("MCPUserEnvVars", row("3", "ann", "values_b64", HEADERS)).await;
    assert_found(&site.import().await, "bob on id-own", "signs in again");
    assert_eq!(site.import().await["counts"]["account"]["unchanged"], 2);

    let yard = site.launch().serve().await;
    ok(&yard, &["call", "own-read", "--key", &secret("ann")]).await;
    let sent = site.mock.requests("tools/call").pop().unwrap();
    assert_eq!(
        [sent.header("authorization"), sent.header("x-own")],
        [Some("Bearer git-token-8f3a1c"), Some("eu-secret-77")]
    );
}
