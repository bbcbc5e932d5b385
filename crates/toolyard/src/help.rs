//! The examples in `--help`. Each command shows those that begin with it.

use clap::Command;
use clap::builder::styling::{AnsiColor, Styles};

const STYLES: Styles = Styles::styled().literal(AnsiColor::Cyan.on_default());

const OVERVIEW: &str = "\
Getting started:
  toolyard init                   Write a toolyard.yaml from the servers that your clients have
  toolyard serve                  Start the gateway
  toolyard connect claude-code    Print what a client needs to use it
  toolyard status                 See what works, and what to do about the rest

Exit codes: 0 done; 1 failed, or the answer is no; 2 wrong usage; 3 the gateway cannot be reached; 4 the key may not";

const EXAMPLES: &[&str] = &[
    "init",
    "init --from ~/work/mcp.json --output -",
    "serve",
    "serve --config ~/.cursor/mcp.json --listen 127.0.0.1:8000",
    "stdio --config toolyard.yaml",
    "stdio --url http://127.0.0.1:4000",
    "check --config toolyard.yaml --connect",
    "connect claude-code",
    "connect codex --url https://mcp.example.com --key $KEY",
    "status",
    "status --tenant acme --json",
    "reload --force",
    "tools --key $KEY",
    "tools --server git",
    r#"call git-log '{"max_count":5}'"#,
    "call --server git log @arguments.json",
    "explain git-push --for ci",
    r#"explain git-push '{"force":true}' --for ci --json"#,
    r#"run Summarize --meta '{"user":"ann"}'"#,
    "audit --by ci --status denied --since 2h --follow",
    "audit --since 2030-01-01 --until 2030-02-01 --format csv",
    "approval list",
    "approval approve $ID --session",
    "approval deny $ID",
    "approval allowed",
    "approval revoke $ID",
    "server list",
    "server show crm",
    "server add crm https://crm.example/mcp --auth-value -",
    "server add time -- uvx mcp-server-time",
    "server update crm --header X-Region:eu --set timeout=30",
    "server test crm",
    "server import ~/.cursor/mcp.json",
    "server reconnect crm",
    "server diff crm",
    "server pin crm",
    "server unpin crm",
    "server login crm",
    "server logout crm",
    "server accounts",
    "server remove crm",
    "key list --team platform",
    "key create ci --server crm --tool git/log --expires 30d --rpm 60",
    "key show ci",
    "key update ci --budget 20 --budget-period 30d",
    "key block ci",
    "key unblock ci",
    "key delete ci",
    "tenant list",
    "tenant create acme --quota processes=8",
    "tenant show acme",
    "tenant update acme --quota calls_per_minute=600",
    "tenant suspend acme",
    "tenant resume acme",
    "tenant delete acme --yes",
    "import litellm --config config.yaml --dry-run",
    "rotate-secret --config toolyard.yaml",
    "backup /srv/backups/today",
    "schema",
    "completions zsh",
];

pub(crate) fn add_examples(root: Command) -> Command {
    root.styles(STYLES).after_help(OVERVIEW).mut_subcommands(|command| with_examples(command, ""))
}

fn with_examples(command: Command, above: &str) -> Command {
    let path = format!("{above}{} ", command.get_name());
    let own = EXAMPLES.iter().filter(|example| format!("{example} ").starts_with(&path));
    let lines = own.fold(String::new(), |lines, example| lines + "\n  toolyard " + example);
    let command = command.mut_subcommands(|below| with_examples(below, &path));
    if lines.is_empty() { command } else { command.after_help(format!("Examples:{lines}")) }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_command_has_an_example_and_every_example_parses() {
        fn check(above: &Command) {
            for command in above.get_subcommands() {
                assert!(
                    command.get_after_help().is_some(),
                    "{} {} has no example",
                    above.get_name(),
                    command.get_name()
                );
                check(command);
            }
        }
        check(&crate::command());
        for example in EXAMPLES {
            let words = ["toolyard"].into_iter().chain(example.split(' '));
            crate::command().try_get_matches_from(words).unwrap_or_else(|error| panic!("{example}: {error}"));
        }
    }
}
