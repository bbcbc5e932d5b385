//! Settings of the whole process.

use std::time::Duration;

use toolyard_config::{AuditArguments, NamingStyle, Settings, WhenFull};

use crate::support::*;

#[test]
fn every_setting_is_read() {
    let config = yaml(
        "master_key: ${CI_KEY}
database_url: postgres://db
public_url: https://mcp.example.com/
allowed_hosts: [mcp.example.com]
allowed_origins: https://app.example.com/
trusted_proxies: [192.0.2.7]
internal_networks: [10.0.0.0/8]
share_connections: yes
osv: {endpoint: 'http://127.0.0.1:1/q'}
naming: hermes
max_name_length: 48
limits: {request_bytes: 1MB, message_bytes: 2 MiB, depth: 3, pages: 4, sessions_per_key: 5, session_idle: 6,
  private_idle: 7, listing_wait: 8ms, question_timeout: 9, parked_calls: 10, page_size: 11, drain: 0}
quotas: {processes: 1, calls_in_flight: 2, calls_per_minute: 3, sessions: 4, stored_objects: 5}
audit: {arguments: none, max_argument_bytes: 1k, retention: 90d, max_backlog_bytes: 2GiB, when_full: continue}
agents:
  triage: {description: Sorts tickets, model: m}
mcp_servers: {s: {command: a}}",
    )
    .clean();
    let Settings { limits, quotas, audit, .. } = &config.settings;
    let settings = &config.settings;
    assert_eq!(
        (&settings.master_key, &settings.database_url),
        (&Some(KEY.into()), &Some("postgres://db".into()))
    );
    assert_eq!(settings.public_url.as_deref(), Some("https://mcp.example.com"));
    assert_eq!(
        [&settings.allowed_hosts[0], &settings.allowed_origins[0]],
        ["mcp.example.com", "https://app.example.com"]
    );
    assert_eq!(
        format!("{:?} {:?}", settings.trusted_proxies, settings.internal_networks),
        "[192.0.2.7/32] [10.0.0.0/8]"
    );
    assert!(settings.share_connections);
    assert_eq!(settings.osv.as_deref(), Some("http://127.0.0.1:1/q"));
    assert_eq!((limits.request_bytes, config.server("s").config().max_message_bytes), (1_000_000, 2 << 20));
    assert_eq!(
        [limits.depth, limits.pages, limits.sessions_per_key, limits.parked_calls, limits.page_size],
        [3, 4, 5, 10, 11]
    );
    assert_eq!(
        [limits.session_idle, limits.private_idle, limits.question_timeout, limits.drain],
        [6, 7, 9, 0].map(seconds)
    );
    assert_eq!(limits.listing_wait, Duration::from_millis(8));
    assert_eq!((quotas.processes, quotas.calls_in_flight, quotas.calls_per_minute), (1, Some(2), Some(3)));
    assert_eq!((quotas.sessions, quotas.stored_objects), (4, 5));
    assert_eq!((audit.arguments, audit.when_full), (AuditArguments::None, WhenFull::Continue));
    assert_eq!((audit.max_argument_bytes, audit.max_backlog_bytes), (1024, 2 << 30));
    assert_eq!(audit.retention, Some(seconds(90 * 86_400)));
    let tenant = &config.tenants[0];
    assert_eq!((&tenant.naming.style, tenant.naming.max_length), (&NamingStyle::Hermes, 48));
    assert_eq!(
        (&*tenant.agents[0].name, tenant.agents[0].description.as_deref()),
        ("triage", Some("Sorts tickets"))
    );
}

#[test]
fn a_wrong_setting_stops_the_load() {
    for (text, field) in [
        ("master_key: ${MISSING}", "master_key"),
        ("public_url: example.com", "public_url"),
        ("allowed_hosts: {a: b}", "allowed_hosts"),
        ("allowed_host: [a]", "allowed_host"),
        ("allow_networks: [10.0.0.0/33]", "allow_networks[0]"),
        ("limits: {depth: 0}", "limits.depth"),
        ("limits: {request_size: 1}", "limits.request_size"),
        ("quotas: {calls_per_minute: many}", "quotas.calls_per_minute"),
        ("audit: {argument: none}", "audit.argument"),
        ("audit: {retention: 90}", "audit.retention"),
        ("naming: camel", "naming"),
        ("max_name_length: 8", "max_name_length"),
        ("retry: {backoff: 0}", "retry.backoff"),
        ("mcp_servers: [a]", "mcp_servers"),
        ("profiles_dir: nowhere", "profiles_dir"),
        ("general_settings: {user_mcp_management_mode: open}", "general_settings.user_mcp_management_mode"),
    ] {
        let fault = refused("a.yaml", text);
        assert_eq!((&*fault.field, fault.line), (field, Some(1)), "{fault}");
    }
}

#[test]
fn what_has_no_effect_gets_a_warning() {
    for (text, says) in [
        ("mcp_server: {}", "nearest known key is `mcp_servers`"),
        ("model_list: []\nmcp_server: {}", "nearest known key is `mcp_servers`"),
        ("model: {default: m}", "has no `base_url`"),
        ("jwt: {issuer: 'http://id.example', audience: a}", "not encrypted"),
        ("redis: {host: h}", "redis_url"),
        ("listen: 0.0.0.0:80", "--listen"),
    ] {
        mentions(yaml(text).note(), says);
    }
}

#[test]
fn our_variables_beat_the_file_and_other_programs_do_not() {
    let site = Site::new().env("LITELLM_MASTER_KEY", "theirs").file("a.yaml", "master_key: file\nosv: false");
    assert_eq!(site.try_load(&[]).unwrap().settings.master_key, Some("theirs".into()));
    let settings = site.load("a.yaml").settings;
    assert_eq!((settings.master_key, settings.osv), (Some("file".into()), None));
    let site = site
        .env("TOOLYARD_MASTER_KEY", "ours")
        .env("TOOLYARD_OSV_ENABLED", "1")
        .env("TOOLYARD_OSV_ENDPOINT", "http://o");
    let settings = site.load("a.yaml").settings;
    assert_eq!((settings.master_key, settings.osv.as_deref()), (Some("ours".into()), Some("http://o")));
    let site = site.env("TOOLYARD_OSV_ENABLED", "false");
    assert_eq!(site.try_load(&[]).unwrap().settings.osv, None);
    assert_eq!(
        site.env("TOOLYARD_OSV_ENABLED", "maybe").try_load(&[]).unwrap_err().field,
        "TOOLYARD_OSV_ENABLED"
    );
}

#[test]
fn the_manuals_example_loads() {
    let manual =
        std::fs::read_to_string(concat!(env!("CARGO_MANIFEST_DIR"), "/../../docs/configuration.md")).unwrap();
    let example = manual.split("```yaml\n").nth(1).unwrap().split("```").next().unwrap();
    let config =
        Site::new().file("acme.env", "GITHUB_TOKEN=t").file("a.yaml", example).load("a.yaml").clean();
    assert_eq!(config.tenant("acme").servers.len(), 1);
}
