//! `toolyard init`: a `toolyard.yaml` with the servers that the user's clients already have.
//!
//! The entries are copied, not included, since each client's file is about to point at the gateway instead.

use std::io::Write;
use std::path::{Path, PathBuf};
use std::process::ExitCode;

use anyhow::{Context, ensure};
use serde_json::{Map, Value, json};
use tempfile::NamedTempFile;
use toolyard_admin::Sources;

use crate::output;

/// Where clients keep their servers. `~` is the user's home and `%` the platform's folder for settings.
const PLACES: &[&str] = &[
    ".mcp.json",
    ".cursor/mcp.json",
    ".vscode/mcp.json",
    ".codex/config.toml",
    "~/.claude.json",
    "%/Claude/claude_desktop_config.json",
    "~/.cursor/mcp.json",
    "%/Code/User/mcp.json",
    "~/.codex/config.toml",
    "~/.gemini/settings.json",
    "~/.codeium/windsurf/mcp_config.json",
    "~/.hermes/config.yaml",
];

const HEAD: &str = "# toolyard's configuration. `toolyard check` shows how it is understood.\n";
const STARTER: &str = r#"mcp_servers:
  # time:
  #   command: uvx
  #   args: [mcp-server-time]
  # crm:
  #   url: https://crm.example/mcp
  #   headers: {Authorization: "Bearer ${CRM_TOKEN}"}
"#;

#[derive(clap::Args)]
#[group(skip)]
pub(crate) struct Options {
    /// Take the servers of this file, and look nowhere else; may be repeated
    #[arg(long, value_name = "FILE")]
    from: Vec<PathBuf>,
    /// The file to write, or - for standard output
    #[arg(long, short, value_name = "FILE", default_value = "toolyard.yaml")]
    output: PathBuf,
    /// Replace the file if it exists
    #[arg(long)]
    force: bool,
    /// Print JSON
    #[arg(long)]
    json: bool,
}

struct Found {
    name: String,
    file: PathBuf,
    entry: Map<String, Value>,
}

pub(crate) fn run(options: Options) -> anyhow::Result<ExitCode> {
    let (path, is_printed) = (&options.output, options.output == Path::new("-"));
    ensure!(
        is_printed || options.force || !path.exists(),
        "{} exists; replace it with --force, or name another with --output",
        path.display()
    );
    let found = find(&options.from)?;
    let text = to_yaml(&found);
    if is_printed {
        if options.json { output::json(&json!({"text": text})) } else { output::piece(&text) }?;
        return Ok(ExitCode::SUCCESS);
    }
    write_privately(path, &text).with_context(|| format!("cannot write {}", path.display()))?;
    let diagnostics =
        Sources::new(vec![path.clone()]).load().map_or_else(|fault| vec![fault], |it| it.diagnostics);

    if options.json {
        let servers: Value =
            found.iter().map(|it| json!({"name": it.name, "from": it.file.to_string_lossy()})).collect();
        output::json(
            &json!({"file": path.to_string_lossy(), "servers": servers, "diagnostics": diagnostics}),
        )?;
        return Ok(ExitCode::SUCCESS);
    }
    if found.is_empty() {
        output::text(&format!(
            "No client here has a server, so {} holds two examples to start from.",
            path.display()
        ))?;
    } else {
        output::table(
            ["SERVER", "FROM"],
            found.iter().map(|it| [it.name.clone(), it.file.display().to_string()]),
        )?;
        output::text(&format!("\nWrote {}. It holds whatever secrets those entries held.", path.display()))?;
    }
    diagnostics.iter().for_each(|diagnostic| output::note(&format!("warning: {diagnostic}")));
    output::text("Next: `toolyard serve`, and then `toolyard connect CLIENT` for each client.")?;
    Ok(ExitCode::SUCCESS)
}

fn find(named: &[PathBuf]) -> anyhow::Result<Vec<Found>> {
    let here = std::env::current_dir().context("the working folder is gone")?;
    let usual = PLACES.iter().filter(|_| named.is_empty()).filter_map(|place| locate(place));
    let mut found: Vec<Found> = Vec::new();
    for file in named.iter().cloned().chain(usual.filter(|file| file.is_file())) {
        let entries = match toolyard_config::entries_in(&file, &here) {
            Ok(entries) => entries,
            Err(fault) if named.is_empty() => {
                output::note(&format!("warning: skipped {fault}"));
                continue;
            }
            Err(fault) => return Err(fault.into()),
        };
        for (name, entry) in entries {
            let Value::Object(entry) = entry else { continue };
            if is_gateway(&name, &entry) || found.iter().any(|earlier| is_same(&earlier.entry, &entry)) {
                continue;
            }
            let mut names =
                [name.clone()].into_iter().chain((2..=u16::MAX).map(|number| format!("{name}_{number}")));
            let is_free =
                |name: &String| found.iter().all(|earlier| !earlier.name.eq_ignore_ascii_case(name));
            let name = names.find(is_free).unwrap_or_default();
            found.push(Found { name, file: file.clone(), entry });
        }
    }
    Ok(found)
}

fn locate(place: &str) -> Option<PathBuf> {
    let settings = || match std::env::var_os("XDG_CONFIG_HOME").filter(|folder| !folder.is_empty()) {
        _ if cfg!(target_os = "macos") => Some(std::env::home_dir()?.join("Library/Application Support")),
        Some(folder) => Some(folder.into()),
        None => Some(std::env::home_dir()?.join(".config")),
    };
    match place.split_once('/') {
        Some(("~", rest)) => Some(std::env::home_dir()?.join(rest)),
        Some(("%", rest)) => Some(settings()?.join(rest)),
        _ => Some(place.into()),
    }
}

/// A gateway that had itself as a server would call itself for ever.
fn is_gateway(name: &str, entry: &Map<String, Value>) -> bool {
    let command = entry.get("command").and_then(Value::as_str).map(Path::new);
    name == "toolyard" || command.is_some_and(|command| command.ends_with("toolyard"))
}

/// Clients differ in whether they write a `type`, and empty settings.
fn is_same(one: &Map<String, Value>, other: &Map<String, Value>) -> bool {
    let telling = |entry: &Map<String, Value>| {
        let mut entry = entry.clone();
        entry.retain(|key, value| key != "type" && *value != json!({}) && *value != json!([]));
        entry
    };
    telling(one) == telling(other)
}

fn to_yaml(found: &[Found]) -> String {
    let mut text = format!("{HEAD}\n");
    if found.is_empty() {
        return text + STARTER;
    }
    // Hermes's entries take their variables from there.
    let variables =
        found.iter().filter(|it| it.file.ends_with("config.yaml")).map(|it| it.file.with_file_name(".env"));
    if let Some(file) = variables.filter_map(|file| file.canonicalize().ok()).next() {
        text += &format!("env_file: {}\n\n", json!(file.to_string_lossy()));
    }
    text += "mcp_servers:\n";
    for Found { name, file, entry } in found {
        text += &format!("  # From {}\n  {}:\n", output::one_line(&file.to_string_lossy()), scalar(name));
        write_members(&mut text, entry, "    ");
    }
    text
}

fn write_members(text: &mut String, members: &Map<String, Value>, indent: &str) {
    for (key, value) in members {
        *text += &format!("{indent}{}:", scalar(key));
        match value {
            Value::Object(members) if !members.is_empty() => {
                text.push('\n');
                write_members(text, members, &format!("{indent}  "));
            }
            Value::String(word) => *text += &format!(" {}\n", scalar(word)),
            Value::Array(items) => {
                *text +=
                    &format!(" [{}]\n", items.iter().map(Value::to_string).collect::<Vec<_>>().join(", "));
            }
            // JSON is YAML too.
            other => *text += &format!(" {other}\n"),
        }
    }
}

/// In quotes, unless YAML would surely take it for that text without them.
fn scalar(text: &str) -> String {
    const SPECIAL: [&str; 9] = ["true", "false", "null", "yes", "no", "on", "off", "y", "n"];
    let is_plain = text.starts_with(|c: char| c.is_ascii_alphabetic())
        && text.chars().all(|c| c.is_ascii_alphanumeric() || "_-./".contains(c))
        && !SPECIAL.contains(&&*text.to_lowercase());
    if is_plain { text.to_owned() } else { json!(text).to_string() }
}

/// A temporary file is its owner's alone.
fn write_privately(path: &Path, text: &str) -> anyhow::Result<()> {
    let path = std::path::absolute(path)?;
    let mut file = NamedTempFile::new_in(path.parent().unwrap_or(&path))?;
    file.write_all(text.as_bytes())?;
    file.persist(path)?;
    Ok(())
}
