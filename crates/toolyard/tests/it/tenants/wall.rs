//! What a tenant's child process can reach of the test's own files and gateway.

use super::*;

/// Tries each line of `ATTEMPTS`, and then becomes the mock's process, with those that worked in `WORKED`.
const PROBE: &str = r#"
WORKED=$(echo "$ATTEMPTS" | while IFS= read -r attempt; do
    if (eval "$attempt") >/dev/null 2>&1 </dev/null; then echo "$attempt"; fi
done)
export WORKED
exec "$1" "$2"
"#;

/// An entry that runs `script`, with `$R` as the test's folder.
fn probe(launch: &Launch, mock: &Mock, script: &str, attempts: &[&str]) -> Value {
    let attempts = attempts.join("\n");
    json!({
        "command": "sh",
        "args": [script, mock.command(), mock.args()[0]],
        "env": {"ATTEMPTS": attempts, "R": launch.path("")},
    })
}

/// Puts the probe at `place`, and gives its whole path.
fn install(launch: &Launch, place: &str) -> String {
    launch.write(place, PROBE);
    launch.path(place).display().to_string()
}

async fn worked(yard: &Yard, tenant: &str, mock: &Mock) -> Vec<String> {
    let child = admin(yard, tenant).who().await.peer(mock);
    child.process().env["WORKED"].lines().map(String::from).collect()
}

#[tokio::test]
async fn a_child_reads_nothing_of_the_gateway_or_another_tenant_unless_the_wall_is_lifted() {
    for source in SOURCES {
        let (mock, mut plan) = (github(), Plan::new(source));
        let launch = launch().without_env("TOOLYARD_MASTER_KEY").file("data/tenants/b/home/diary", "");
        let read = |file: &str| format!("cat $R/{file}");
        let secrets = [
            read("data/master.key"),
            read("data/toolyard.db"),
            read("data/tenants/b/home/diary"),
            read(plan.main_file()),
            read(&format!("{}/.env", plan.folder("b"))),
            read(&format!("{}/.env", plan.folder("a"))),
            "ls $R/data/tenants".to_owned(),
            "cat /proc/$PPID/environ".to_owned(),
            "cat /proc/$PPID/cwd/data/master.key".to_owned(),
        ];
        let secrets: Vec<_> = secrets.iter().map(String::as_str).collect();
        // The script lies beside all of them, and naming a private path does not open it.
        let mut walled = probe(&launch, &mock, &install(&launch, "server.sh"), &secrets);
        let named = ["", "data", "data/master.key", &plan.folder("b")].map(|path| json!(launch.path(path)));
        walled["args"].as_array_mut().unwrap().extend(named);
        let mut lifted = walled.clone();
        lifted["sandbox"] = false.into();
        plan = plan.with("a", walled).with("b", lifted);
        let yard = plan.serve_in(launch).await;

        assert_eq!(worked(&yard, "a", &mock).await, [""; 0]);
        assert_eq!(worked(&yard, "b", &mock).await, secrets);
    }
}

#[tokio::test]
async fn each_tenant_has_a_home_and_a_temporary_folder_of_its_own() {
    let (mock, launch) = (github(), launch());
    let writes = ["echo >$HOME/note", "mktemp", "echo >here", "echo >$R/note"];
    let server = probe(&launch, &mock, &install(&launch, "srv/server.sh"), &writes);
    let yard = Plan::pair(Source::Declared, server.clone(), server).serve_in(launch).await;
    for tenant in ["a", "b"] {
        assert_eq!(worked(&yard, tenant, &mock).await, writes[..3]);
        let home = yard.data_dir().join("tenants").join(tenant).join("home");
        assert!(home.join("note").exists() && home.join("here").exists());
        assert_eq!(home.join("tmp").read_dir().unwrap().count(), 1);
    }
}

#[tokio::test]
async fn what_an_entry_names_is_readable_until_read_narrows_it() {
    let mock = github();
    let files =
        ["srv/x/package.json", "srv/x/lib/code", "docs/page", "etc/settings.json", "etc/other", "srv/y/code"];
    let launch = files.iter().fold(launch(), |launch, file| launch.file(file, ""));
    let attempts = [
        "cat $R/etc/settings.json",
        "cat $R/srv/x/lib/code",
        "ls $R/docs && cat $R/docs/page",
        "cat $R/etc/other",
        "cat $R/srv/y/code",
        "echo >$R/srv/x/lib/code",
        "echo >$R/docs/new",
    ];
    let mut server = probe(&launch, &mock, &install(&launch, "srv/x/dist/server.sh"), &attempts);
    let settings = format!("--settings={}", launch.path("etc/settings.json").display());
    server["args"].as_array_mut().unwrap().extend([json!(launch.path("docs")), json!(settings), json!("/")]);
    let with = |sandbox: Value| {
        let mut server = server.clone();
        server["sandbox"] = sandbox;
        server
    };
    let plan = Plan::pair(Source::Declared, server.clone(), with(json!({"read": ["srv/y"]})));
    let yard = plan.with("c", with(json!({"write": ["docs"]}))).serve_in(launch).await;

    assert_eq!(worked(&yard, "a", &mock).await, attempts[..3]);
    assert_eq!(worked(&yard, "b", &mock).await, [attempts[0], attempts[4]]);
    assert_eq!(worked(&yard, "c", &mock).await, [&attempts[..3], &attempts[6..]].concat());
}

#[tokio::test]
async fn a_profile_runs_the_scripts_in_its_own_folder_and_no_others() {
    for source in [Source::ProfilesDir, Source::HermesHome] {
        let (mock, plan) = (github(), Plan::new(source));
        let (own, other) = (plan.folder("a"), plan.folder("b"));
        let launch =
            launch().file(&format!("{own}/module"), "").file(&format!("{own}/mcp-tokens/x.json"), "");
        let attempts = [
            format!("ls $R/{own} && cat $R/{own}/module"),
            format!("cat $R/{own}/.env"),
            format!("cat $R/{own}/config.yaml"),
            format!("cat $R/{own}/mcp-tokens/x.json"),
            format!("cat $R/{other}/config.yaml"),
            format!("ls $R/{own}/.."),
        ];
        let attempts: Vec<_> = attempts.iter().map(String::as_str).collect();
        let script = install(&launch, &format!("{own}/server.sh"));
        let (whole, relative) =
            (probe(&launch, &mock, &script, &attempts), probe(&launch, &mock, "server.sh", &attempts));
        let mut plan = plan.with("a", whole.clone()).with("b", whole);
        let yard = plan.serve_in(launch).await;
        assert_eq!(worked(&yard, "a", &mock).await, attempts[..1]);
        let b = admin(&yard, "b");
        eventually("the refusal", async || {
            b.status().await["stderr"].to_string().contains("denied").then_some(())
        })
        .await;

        plan.settings("a")["mcp_servers"]["github"] = relative;
        plan.write(&yard);
        assert_eq!(admin(&yard, "a").reload(false).await["restarted"], json!(["github"]));
        assert_eq!(worked(&yard, "a", &mock).await, attempts[..1]);
    }
}

#[tokio::test]
async fn a_link_that_a_child_leaves_widens_nothing_at_its_next_start() {
    let (mock, launch) = (github(), launch().file("elsewhere/diary", ""));
    let attempts = ["cat $R/elsewhere/diary", "ln -sfn $R/elsewhere word"];
    let mut server = probe(&launch, &mock, &install(&launch, "srv/server.sh"), &attempts);
    server["args"].as_array_mut().unwrap().push("word".into());
    let yard = Plan::new(Source::Declared).with("a", server).serve_in(launch).await;
    for _ in 0..2 {
        assert_eq!(worked(&yard, "a", &mock).await, attempts[1..]);
        admin(&yard, "a").reload(true).await;
    }
}

#[tokio::test]
async fn a_child_is_replaced_when_a_file_that_it_could_read_becomes_private() {
    let (mock, launch) = (github(), launch().file("srv/c.env", ""));
    let attempts = ["cat $R/srv/c.env"];
    let near = probe(&launch, &mock, &install(&launch, "srv/server.sh"), &attempts);
    let far = probe(&launch, &mock, &install(&launch, "opt/server.sh"), &attempts);
    let mut plan = Plan::pair(Source::Declared, near, far);
    let yard = plan.serve_in(launch).await;
    assert_eq!(worked(&yard, "a", &mock).await, attempts);
    let (a, b) = (admin(&yard, "a").who().await, admin(&yard, "b").who().await);

    plan.top["tenants"]["c"]["env_file"] = "srv/c.env".into();
    plan.write(&yard);
    yard.post("/v1/reload", json!({})).await.expect(200);
    wait_for_end(&a.peer(&mock)).await;
    mock.wait_for(3, "initialize").await;
    assert_eq!(worked(&yard, "a", &mock).await, [""; 0]);
    assert_eq!(admin(&yard, "b").who().await, b);
}

#[tokio::test]
async fn sandbox_walls_in_a_server_of_the_default_tenant() {
    let (mock, launch) = (github(), launch());
    let attempts = ["cat $R/toolyard.yaml", r#"test "$(ulimit -d)" = 262144"#];
    let open = probe(&launch, &mock, &install(&launch, "srv/server.sh"), &attempts);
    let (mut capped, mut offline) = (open.clone(), open.clone());
    capped["sandbox"] = json!({"memory": "256MiB"});
    offline["sandbox"] = json!({"network": false});
    let servers = json!({"open": open, "capped": capped, "offline": offline});
    let yard = launch.config(json!({"mcp_servers": servers})).serve().await;

    let client = yard.client(Door::LEGACY).await;
    for (tool, expected) in ["open-who", "capped-who"].into_iter().zip(attempts) {
        let child = Who::of(&client.call(tool, json!({})).await.text()).peer(&mock);
        assert_eq!(child.process().env["WORKED"], expected);
    }
    // The mock's process needs a socket to reach the mock.
    let refused =
        async || yard.status_of("offline").await["stderr"].to_string().contains("denied").then_some(());
    eventually("the refusal", refused).await;
    assert_eq!(mock.peers().len(), 2);
}

#[tokio::test]
async fn the_env_files_of_a_broken_or_removed_tenant_stay_private() {
    let (mock, launch) = (github(), launch().file("srv/b.env", "").file("srv/open", ""));
    let attempts = ["cat $R/srv/open", "cat $R/srv/b.env"];
    let server = probe(&launch, &mock, &install(&launch, "srv/server.sh"), &attempts);
    let mut plan = Plan::new(Source::Declared).with("a", server);
    let unused = json!({"command": "true", "env_file": "srv/b.env"});
    plan.top["tenants"]["b"] = json!({"quotas": {"processes": "lots"}, "mcp_servers": {"unused": unused}});
    let yard = plan.serve_in(launch).await;
    assert_eq!(worked(&yard, "a", &mock).await, attempts[..1]);

    plan.top = json!({});
    plan.write(&yard);
    yard.post("/v1/reload", json!({"force": true})).await.expect(200);
    assert_eq!(worked(&yard, "a", &mock).await, attempts[..1]);
}

#[tokio::test]
async fn a_script_in_a_hermes_home_opens_only_what_its_entry_names() {
    for (script, other) in
        [("hermes/server.sh", "hermes/notes"), ("hermes/tools/server.sh", "hermes/package.json")]
    {
        let files = ["named/page", "cache/page", "cron/jobs", "workspace/draft", "SOUL.md", ".env.bak"];
        let launch = files.iter().fold(launch(), |launch, file| launch.file(&format!("hermes/{file}"), ""));
        let (mock, launch) = (github(), launch.file(other, ""));
        let attempts = files.map(|file| format!("cat $R/hermes/{file}"));
        let attempts: Vec<_> = attempts.iter().map(String::as_str).collect();
        let mut server = probe(&launch, &mock, &install(&launch, script), &attempts);
        server["args"].as_array_mut().unwrap().push(json!(launch.path("hermes/named")));
        let yard = Plan::new(Source::HermesHome).with("a", server).serve_in(launch).await;
        assert_eq!(worked(&yard, "a", &mock).await, attempts[..1]);
    }
}
