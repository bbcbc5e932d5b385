//! Tenants from a file, a folder of profiles and a Hermes home.

use toolyard_config::{Config, NamingStyle};
use toolyard_policy::{KeyHash, Role};

use crate::support::*;

const GITHUB: &str = "mcp_servers:\n  github: {command: gh, args: ['${TOKEN}']}\n";

fn token<'a>(config: &'a Config, tenant: &str) -> Result<&'a str, &'a str> {
    let server = &config.tenant(tenant).servers[0];
    if server.connection.is_ok() { Ok(server.args()[0]) } else { Err(server.error()) }
}

fn ids(config: &Config) -> Vec<&str> {
    config.tenants.iter().map(|tenant| tenant.id.as_str()).collect()
}

fn home(settings: &str) -> Site {
    Site::new()
        .env("TOKEN", "process")
        .file("h/config.yaml", format!("{GITHUB}{settings}"))
        .file("h/.env", "TOKEN=home\nAPI_SERVER_KEY=key-of-the-default-profile")
        .file("h/profiles/a/config.yaml", GITHUB)
        .file("h/profiles/a/.env", "TOKEN=a\nAPI_SERVER_KEY=key-of-the-profile-a")
        .file("h/profiles/b/config.yaml", GITHUB)
}

#[test]
fn a_tenants_variables_come_from_its_env_file_alone() {
    let site = Site::new()
        .env("TOKEN", "process")
        .env("FILE", "a.env")
        .file("a.env", "TOKEN=a")
        .file("b.env", "")
        .file(
            "a.yaml",
            "mcp_servers: &servers {github: {command: gh, args: ['${TOKEN}']}}
environment_variables: {TOKEN: operator}
tenants:
  a: {env_file: '${FILE}', mcp_servers: *servers}
  b: {env_file: b.env, mcp_servers: *servers, keys: {k: '${CI_KEY}'}}
  c: {mcp_servers: {github: {command: gh, env_vars: [TOKEN], args: [os.environ/TOKEN]}}}
  d: {mcp_servers: {github: {command: gh, env_vars: [TOKEN]}}}",
        );
    let config = site.load("a.yaml");
    assert_eq!((token(&config, "default"), token(&config, "a")), (Ok("operator"), Ok("a")));
    mentions(token(&config, "b").unwrap_err(), "b.env");
    mentions(token(&config, "c").unwrap_err(), "`env_file`");
    assert!(config.tenant("b").keys.is_empty() && config.tenant("d").servers[0].stdio().env.is_empty());
    assert_eq!(config.private_paths, ["a.env", "a.yaml", "b.env"].map(|name| site.path(name)));
}

#[test]
fn env_files_are_read_as_hermes_reads_them() {
    let site = Site::new()
        .file("a.env", "\u{feff}# A=no\r\nexport A = one=1 \r\nB=\"two # 2\"\r\nC='three' # note\r\nnonsense\r\nD=\"four\r\nexportE=5#5")
        .file("a.yaml", "env_file: a.env\nmcp_servers: {s: {command: a, args: ['${A}', '${B}', '${C}', '${D}', '${exportE}']}}");
    assert_eq!(site.load("a.yaml").server("s").args(), ["one=1", "two # 2", "three", "\"four", "5#5"]);
}

#[test]
fn a_tenant_starts_from_the_top_of_the_file() {
    let config = yaml(
        "quotas: {processes: 9, sessions: 8}
retry: {start_retries: 7}
tenants:
  a: {quotas: {processes: 1}, naming: hermes, mcp_servers: {s: {command: a}}}
  b:",
    )
    .clean();
    let (a, b) = (config.tenant("a"), config.tenant("b"));
    assert_eq!((a.quotas.processes, a.quotas.sessions, b.quotas.processes), (1, 8, 9));
    assert_eq!((&a.naming.style, &b.naming.style), (&NamingStyle::Hermes, &NamingStyle::Dash("-".into())));
    assert_eq!(a.servers[0].config().retry.start_retries, 7);
}

#[test]
fn a_broken_tenant_stops_only_itself() {
    let rest = "mcp_servers: {s: {command: a}}";
    let site = Site::new()
        .file("p/syntax/config.yaml", "mcp_servers: [")
        .file("p/syntax/.env", "API_SERVER_KEY=key-of-a-broken-profile")
        .file(
            "p/guarded/config.yaml",
            format!("{rest}\nguardrails: [{{litellm_params: {{mode: pre_mcp_call}}}}]"),
        )
        .file("p/odd/config.yaml/inside", "")
        .file("p/good/config.yaml", rest)
        .file("p/Bad Name/config.yaml", rest)
        .file("p/default/config.yaml", rest)
        .file("p/.hidden/config.yaml", rest)
        .file("p/notes.txt", "")
        .file(
            "a.yaml",
            format!(
                "profiles_dir: p
tenants:
  no-env: {{env_file: gone.env, {rest}}}
  quota: {{quotas: {{procesess: 1}}, {rest}}}
  greedy: {{allow_networks: [10.0.0.0/8], {rest}}}
  ../up: {{{rest}}}
  fine: {{{rest}}}"
            ),
        );
    let config = site.load("a.yaml");
    assert_eq!(
        ids(&config),
        ["default", "no-env", "quota", "greedy", "fine", "good", "guarded", "odd", "syntax"]
    );
    for tenant in &config.tenants[1..] {
        let works = ["fine", "good"].contains(&tenant.id.as_str());
        assert_eq!(
            (tenant.fault.is_none(), tenant.servers.len()),
            (works, usize::from(works)),
            "{}",
            tenant.id
        );
        assert!(tenant.keys.is_empty());
    }
    assert!(config.tenants[0].servers.is_empty());
    assert_eq!(config.diagnostics.iter().filter(|note| note.is_error()).count(), 7);
}

#[test]
fn a_profile_sets_nothing_beyond_itself() {
    let site = Site::new()
        .file("a.yaml", "profiles_dir: p\ntenants: {a: {quotas: {processes: 2}}}")
        .file("p/b/.env", "TOKEN=b")
        .file(
            "p/a/config.yaml",
            "master_key: mine
share_connections: true
general_settings: {master_key: mine}
quotas: {processes: 999}
tenants: {b: {keys: {mine: sk-aaaaaaaaaaaaaaaa}}}
mcp_servers: {s: {command: a, env_file: ../b/.env}}",
        );
    let config = site.load("a.yaml");
    assert_eq!(config.settings, Site::new().try_load(&[]).unwrap().settings);
    assert_eq!(config.tenant("a").quotas.processes, 2);
    assert!(config.tenant("b").keys.is_empty());
    mentions(config.tenant("a").servers[0].error(), "not a file in this profile's folder");
    assert_eq!(config.diagnostics.iter().filter(|note| note.message == "is ignored in a profile").count(), 5);
}

#[test]
fn a_hermes_home_alone_is_one_tenant() {
    for given in ["h", "h/config.yaml"] {
        let site = home("");
        let config = site.load(given).clean();
        assert_eq!((ids(&config), token(&config, "default")), (vec!["default"], Ok("home")));
        let key = &config.tenants[0].keys[0];
        assert_eq!(
            (key.id.key(), key.role),
            (Some(KeyHash::of("key-of-the-default-profile")), Some(Role::ProxyAdmin))
        );
        assert_eq!(
            config.private_paths,
            ["h/.env", "h/config.yaml", "h/profiles"].map(|name| site.path(name))
        );
    }
    assert_eq!(token(&home("").file("h/.env", "").load("h"), "default"), Ok("process"));
}

#[test]
fn a_multiplexing_home_keeps_each_profile_to_its_own_variables() {
    let site = home("gateway: {multiplex_profiles: true}");
    let config = site.load("h/config.yaml");
    assert_eq!(ids(&config), ["default", "a", "b"]);
    assert_eq!((token(&config, "default"), token(&config, "a")), (Ok("home"), Ok("a")));
    mentions(token(&config, "b").unwrap_err(), "TOKEN is not set");
    assert_eq!(config.tenant("a").keys[0].id.key(), Some(KeyHash::of("key-of-the-profile-a")));
    assert!(config.tenant("b").keys.is_empty());
    assert!(token(&site.file("h/.env", "").load("h"), "default").is_err());
}

#[test]
fn the_allow_list_limits_the_profiles() {
    for (list, served) in [("[a, gone]", &["default", "a"][..]), ("[]", &["default"]), ("a", &["default"])] {
        let site =
            home(&format!("gateway: {{multiplex_profiles: true, multiplex_profile_allowlist: {list}}}"));
        assert_eq!(ids(&site.load("h")), served);
    }
}

#[test]
fn a_thousand_tenants_load() {
    let server =
        |n| format!("      s{n}: {{command: npx, args: [-y, pkg{n}], env: {{MODE: fast}}, lazy: true}}\n");
    let servers: String = (0..5).map(server).collect();
    let tenants: String = (0..1000).map(|n| format!("  t{n}:\n    mcp_servers:\n{servers}")).collect();
    let config = yaml(&format!("tenants:\n{tenants}")).clean();
    assert_eq!(
        config
            .tenants
            .iter()
            .flat_map(|tenant| &tenant.servers)
            .filter(|server| server.config().lazy)
            .count(),
        5000
    );
}
