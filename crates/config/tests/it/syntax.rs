//! Files as editors save them, and files that are broken.

use std::time::Duration;

use toolyard_config::parse_duration;

use crate::support::*;

const SAMPLES: [&str; 5] = ["toolyard.yaml", "hermes.yaml", "litellm.yaml", "claude.json", "codex.toml"];

#[test]
fn encoding_line_ends_and_file_name_change_nothing() {
    for name in SAMPLES {
        let text = sample(name);
        let utf16 = |text: &str, bytes: fn(u16) -> [u8; 2]| text.encode_utf16().flat_map(bytes).collect();
        let marked = format!("\u{feff}{text}");
        let expected = Site::new().file(name, &text).load(name).tenants;
        let forms: [Vec<u8>; 9] = [
            format!("```text\n{text}```\n").into(),
            text.replace("\n  ", "\n\u{a0}\u{a0}")
                .replace("command: ", "command:\u{a0}")
                .replace("url = ", "url\u{a0}=\u{a0}")
                .into(),
            marked.clone().into(),
            text.replace('\n', "\r\n").into(),
            text.replace('\n', "\r").into(),
            utf16(&marked, u16::to_le_bytes),
            utf16(&marked, u16::to_be_bytes),
            utf16(&text, u16::to_le_bytes),
            utf16(&text, u16::to_be_bytes),
        ];
        for (index, form) in forms.into_iter().enumerate() {
            assert_eq!(Site::new().file(name, form).load(name).tenants, expected, "{name}, form {index}");
        }
        assert_eq!(Site::new().file("settings", &text).load("settings").tenants, expected, "{name}, unnamed");
    }
}

#[test]
fn a_no_break_space_in_a_value_is_kept() {
    let config = yaml("mcp_servers:\n  s:\n    command: a\n    args:\n    - b\u{a0}c\n    - 'd:\u{a0}e'");
    assert_eq!(config.server("s").args(), ["b\u{a0}c", "d:\u{a0}e"]);
}

#[test]
fn a_legacy_encoding_matters_only_in_a_value() {
    let text = b"# caf\xe9\nmcp_servers:\n  good: {command: a}\n  bad: {command: a, args: [caf\xe9]}";
    let config = Site::new().file("a.yaml", text).load("a.yaml");
    assert_eq!(config.server("good").stdio().command, "a");
    mentions(
        config.server("bad").error(),
        "a.yaml:4: mcp_servers.bad.args[0]: holds bytes that are not UTF-8",
    );
}

#[test]
fn a_syntax_error_gives_its_line_and_none_of_the_text() {
    for (name, text, line) in [
        ("a.yaml", "mcp_servers:\n  s:\n    url: hunter2: x\n", 3),
        ("a.yaml", "mcp_servers:\n  s: *nowhere\n", 2),
        ("a.yaml", "mcp_servers: {}\n---\nkeys: {}\n", 3),
        ("a.yaml", "a: &a\n  b: *a\n", 2),
        ("a.yaml", "- hunter2\n", 1),
        ("a.json", "{\"mcpServers\": {\n\"s\": {\"args\": [\"hunter2\" \"b\"]}}}", 2),
        ("a.json", "{\"mcpServers\": {\n\n\"s\": {\"command\": \"C:\\Users\\hunter2\"}}}", 3),
        ("a.toml", "[mcp_servers.s]\ncommand = hunter2\n", 2),
        ("a.toml", "[mcp_servers.s]\nurl = 'a'\nurl = 'hunter2'\n", 3),
    ] {
        let fault = refused(name, text);
        assert_eq!(fault.line, Some(line), "{fault}");
        assert!(fault.file.as_ref().unwrap().ends_with(name));
        assert!(!fault.to_string().contains("hunter2"), "{fault}");
    }
    mentions(Site::new().try_load(&["absent.yaml"]).unwrap_err(), "absent.yaml: cannot be read");
}

#[test]
fn a_fault_in_an_entry_gives_its_line_in_every_format() {
    for (name, text) in [
        ("a.yaml", "mcp_servers:\r\n  s:\r\n    command: a\r\n    timeout: soon\r\n"),
        ("a.json", "{\"mcpServers\": {\n\"s\": {\n\"command\": \"é\",\n\"timeout\": \"soon\"}}}"),
        ("a.toml", "# é\n[mcp_servers.s]\ncommand = 'a'\ntimeout = 'soon'\n"),
    ] {
        let config = Site::new().file(name, text).load(name);
        assert_eq!(config.note().line, Some(4), "{name}");
        assert!(config.note().field.ends_with(".s.timeout"));
        mentions(&config.note().remedy, "200ms");
    }
}

#[test]
fn size_nesting_and_aliases_are_bounded() {
    mentions(refused("a.yaml", "#".repeat((8 << 20) + 1)), "larger than 8 MiB");
    for depth in [200, 100_000] {
        let nested = format!("{}{}", "[".repeat(depth), "]".repeat(depth));
        for (name, text) in [
            ("a.yaml", format!("a: {nested}")),
            ("a.json", format!("{{\"a\": {nested}}}")),
            ("a.toml", format!("a = {nested}")),
        ] {
            assert_eq!(refused(name, text).line, Some(1));
        }
    }
    let tower = |levels, item: &dyn Fn(usize) -> String| {
        (1..levels)
            .fold("a0: &a0 [x]\n".to_owned(), |text, n| format!("{text}a{n}: &a{n} [{}]\n", item(n - 1)))
    };
    mentions(refused("a.yaml", tower(30, &|n| format!("*a{n}, ").repeat(9))), "aliases expand to more than");
    mentions(refused("a.yaml", tower(200, &|n| format!("*a{n}"))), "more than 128 levels");
}

#[test]
fn merge_keys_yield_to_own_keys_and_to_earlier_maps() {
    let config = yaml(
        "x-first: &first {timeout: 1, lazy: true}
x-second: &second {timeout: 2, connect_timeout: 3, command: merged}
mcp_servers:
  a: &a {command: own, <<: [*first, *second]}
  b: *a",
    )
    .clean();
    for server in [config.server("a"), config.server("b")] {
        assert_eq!(server.stdio().command, "own");
        let config = server.config();
        assert_eq!((config.timeout, config.connect_timeout, config.lazy), (seconds(1), seconds(3), true));
    }
}

#[test]
fn a_key_with_two_values_stops_what_holds_it() {
    let config = yaml(
        "mcp_servers:
  twice: {command: a, disallowed_tools: [x], disallowed_tools: [y]}
  again: {command: a}
  again: {command: b}
  same: {command: a, command: a}
  spelled: {command: a, env_file: x, envFile: y}",
    );
    mentions(config.server("twice").error(), "also set on line 2");
    mentions(config.server("again").error(), "also set on line 3");
    mentions(config.server("spelled").error(), "says something else");
    assert!(config.server("same").connection.is_ok());
    mentions(refused("a.json", "{\"mcpServers\": {},\n\"mcpServers\": {\"s\": {}}}"), "also set on line 1");
}

#[test]
fn a_foreign_tag_is_never_taken_for_its_text() {
    mentions(one("url: 'http://h', headers: {A: !secret name}").error(), "YAML tag");
    assert_eq!(one("command: a, args: [!!str null]").args(), ["null"]);
}

#[test]
fn empty_files_and_sections_give_an_empty_default_tenant() {
    for (name, text) in
        [("a.yaml", ""), ("a.yaml", "---\nmcp_servers:\n...\n"), ("a.json", "// none"), ("a.toml", "")]
    {
        let config = Site::new().file(name, text).load(name);
        assert_eq!(config.diagnostics.len(), usize::from(!text.contains("mcp_servers")));
        assert!(config.tenants[0].id.is_default() && config.tenants[0].servers.is_empty());
    }
    assert_eq!(Site::new().try_load(&[]).unwrap().tenants.len(), 1);
}

#[test]
fn damaged_files_never_panic_or_leak() {
    let mut random = fastrand::Rng::with_seed(7);
    let splinters =
        ["${", "}", "[", "]", "\"", ": ", "\n", "é", "- ", "~", "1e999", "-1", "<<: ", "\0", ",", "{}"];
    let mut site = Site::new();
    for name in SAMPLES {
        let original = sample(name).into_bytes();
        for _ in 0..300 {
            let mut text = original.clone();
            for _ in 0..random.usize(1..3) {
                let start = random.usize(..text.len());
                let end = text.len().min(start + random.usize(..12));
                text.splice(start..end, random.choice(splinters).unwrap().bytes());
            }
            site = site.file(name, &text);
            let shown = match site.try_load(&[name]) {
                Ok(config) => {
                    let views: Vec<_> =
                        config.tenants[0].servers.iter().map(|server| server.view()).collect();
                    format!("{config:?} {views:?}")
                }
                Err(fault) => fault.to_string(),
            };
            assert!(!shown.contains(TOKEN) && !shown.contains(KEY), "{}", String::from_utf8_lossy(&text));
        }
    }
}

#[test]
fn durations_take_seconds_or_units() {
    let day = 86_400_000;
    for (text, millis) in [
        ("30", 30_000),
        ("0.25", 250),
        ("200ms", 200),
        ("30s", 30_000),
        ("30m", 1_800_000),
        (" 2 H ", 7_200_000),
        ("1h30m", 5_400_000),
        ("30d", 30 * day),
        ("1w", 7 * day),
        ("1mo", 30 * day),
    ] {
        assert_eq!(parse_duration(text), Ok(Duration::from_millis(millis)), "{text}");
    }
    for text in ["", "s", "-1", "-1s", "1,5", "5 parsecs", "1h30", "inf", "nan", "1e30", "99999999d"] {
        assert!(parse_duration(text).is_err(), "{text}");
    }
}
