//! A server that is a child process.

use std::path::Path;

use http::HeaderName;
use toolyard_upstream::{Sandbox, StdioConfig, suspicious};
use toolyard_wire::Secret;

use super::credentials::Credentials;
use super::personal::OwnVariables;
use super::{Author, Context, Document, SandboxSetting};
use crate::read::{Field, Section, Unknown};
use crate::source::Dialect;
use crate::variables::read_env_file;
use crate::{MASK, Settings, mask};

pub(super) const KEYS: &[&str] = &["args", "env", "env_file", "cwd", "sandbox", "sandbox_enabled"];

pub(super) fn read(
    entry: &mut Section<'_>,
    command: Option<Field<'_>>,
    sandbox: &SandboxSetting,
    context: &Context<'_>,
    credentials: &mut Credentials,
    document: &mut Document,
) -> Option<StdioConfig> {
    let source = entry.field.reader.source;
    // Some clients put the arguments into `command`, as a list.
    let mut words = command.as_ref().map(Field::items).unwrap_or_default();
    if let Some(args) = entry.get("args").filter(|args| args.node.scalar() != Some("")) {
        if args
            .node
            .scalar()
            .is_some_and(|text| text.trim().contains(char::is_whitespace) || text.starts_with('['))
        {
            args.error(
                "is one string, and no shell is there to split it",
                "write a list: `[-y, some-package]`",
            );
        }
        words.extend(args.items());
    }
    let mut texts: Vec<_> = words.iter().map(|word| no_nul(word, word.text()).unwrap_or_default()).collect();
    let mut shown: Vec<_> = words.iter().map(Field::shown).collect();
    if let Some(line) =
        command.as_ref().and_then(|command| command.node.scalar()).filter(|line| is_command_line(line))
    {
        for list in [&mut texts, &mut shown] {
            list.splice(..1, line.split_whitespace().map(str::to_owned));
        }
    }
    let mut shown = shown.into_iter();
    document.put("command", shown.next().map(|command| mask::named("", &command)));
    document.put("args", mask::arguments(shown));

    let mut texts = texts.into_iter();
    let program = texts.next().unwrap_or_default().trim().to_owned();
    let mut stdio = StdioConfig::new(program, texts);
    read_environment(entry, &mut stdio, context, credentials, document);
    let cwd = entry.get("cwd").filter(|cwd| !cwd.is_off()).and_then(|cwd| cwd.file_path());
    stdio.cwd = cwd.or_else(|| source.project().map(Path::to_owned));
    if let SandboxSetting::On(sandbox) = sandbox {
        stdio.sandbox = Some(sandbox.clone());
    }

    let command = command?;
    if command.is_list() && command.is_off() {
        return command.fail("is empty", "name the program to run");
    }
    if source.dialect == Dialect::Api {
        check_registration(&command, &stdio.command, context);
    }
    if stdio.command.starts_with("~/") || (stdio.command.contains('/') && source.project().is_some()) {
        stdio.command = source.resolve(&stdio.command).to_string_lossy().into_owned();
    }
    if let Some(reason) = suspicious(&stdio) {
        let (cause, remedy) = reason.split_once("; ").unwrap_or((&reason, "remove it"));
        return command.fail(cause, remedy);
    }
    Some(stdio)
}

/// Cursor takes `npx -y package` as a command. A path with spaces in it, and shell syntax, are left alone.
fn is_command_line(command: &str) -> bool {
    command.trim().split_once(' ').is_some_and(|(program, _)| !program.contains('/'))
        && !command.contains(|c: char| c.is_control() || "\"'`\\$|&;<>\u{fffd}".contains(c))
}

fn no_nul(field: &Field<'_>, text: Option<String>) -> Option<String> {
    match text? {
        text if text.contains('\0') => field.fail("holds a NUL character", "remove it"),
        text => Some(text),
    }
}

fn check_registration(field: &Field<'_>, command: &str, context: &Context<'_>) {
    let Settings { stdio_commands, stdio_in_any_folder, .. } = context.settings;
    let name = Path::new(command).file_name().filter(|_| *stdio_in_any_folder);
    if context.author != Author::Operator {
        field.error("only the master key may register a stdio command", "give a `url`, or ask the operator");
    } else if !stdio_commands
        .iter()
        .any(|listed| listed == command || name.is_some_and(|name| name == &**listed))
    {
        field.error(
            "this stdio command is not allowed over the API",
            "list it under `stdio_commands` in the config file, or define the server there",
        );
    }
}

fn read_environment(
    entry: &mut Section<'_>,
    stdio: &mut StdioConfig,
    context: &Context<'_>,
    credentials: &mut Credentials,
    document: &mut Document,
) {
    let mut env: Vec<(String, Secret)> = Vec::new();
    let mut shown = serde_json::Map::new();
    let mut set = |name: &str, value: Option<String>, show: String| {
        if shown.insert(name.to_owned(), show.into()).is_some() {
            env.retain(|(earlier, _)| earlier != name);
        }
        env.extend(value.map(|value| (name.to_owned(), value.into())));
    };
    for (name, value) in entry.read("env_file", |field| env_file(field, context)).unwrap_or_default() {
        entry.field.reader.notes.secrets.borrow_mut().push(value.as_str().into());
        set(&name, Some(value), MASK.to_owned());
    }
    // Codex names the variables that a child may inherit.
    for item in entry.get("env_vars").iter().flat_map(Field::items) {
        if item.get("value").is_none()
            && item.get("scope").is_none()
            && let Some(name) = item.get("name").unwrap_or_else(|| item.clone()).word()
            && let Some(value) = item.variable(&name)
        {
            set(&name, Some(value), MASK.to_owned());
        }
    }
    let own = OwnVariables::read(entry, document);
    if let Some(variables) = entry.get("env") {
        for (name, field) in variables.members().filter(|(_, field)| !field.is_null()) {
            if name.is_empty() || name.contains(['=', '\0']) {
                field.error("is not a variable's name", "write `NAME: value`");
            } else if let Some(header) = field.node.scalar().and_then(header_reference) {
                credentials.pass_to_environment(&field, name, header);
                set(name, None, field.node.scalar().unwrap_or_default().to_owned());
            } else {
                let value = no_nul(&field, own.expand(&field, name, &mut credentials.personal));
                if value.as_deref().is_some_and(|value| value != value.trim()) {
                    field.warn(
                        "starts or ends with white space, which is kept",
                        "remove it unless it is meant",
                    );
                }
                set(name, value, mask::named(name, &field.shown()));
            }
        }
    }
    own.pass_unused(&mut credentials.personal);
    stdio.env = env;
    document.put("env", shown);
}

fn env_file(field: &Field<'_>, context: &Context<'_>) -> Option<Vec<(String, String)>> {
    let path = field.file_path()?;
    if context.confined && !crate::profiles::is_within(&path, &field.reader.source.folder) {
        return field.fail("is not a file in this profile's folder", "move it there");
    }
    field.reader.notes.keep_private(&path);
    read_env_file(&path).map_err(|fault| field.relay(&fault)).ok()
}

/// `${X-Name}` as a whole value stands for the caller's header of that name.
fn header_reference(written: &str) -> Option<HeaderName> {
    let name: HeaderName = written.strip_prefix("${")?.strip_suffix('}')?.parse().ok()?;
    name.as_str().starts_with("x-").then_some(name)
}

pub(super) fn read_sandbox(entry: &mut Section<'_>, context: &Context<'_>) -> SandboxSetting {
    entry.get("sandbox_enabled").inspect(|field| field.unenforced("VS Code's sandbox (it has `sandbox`)"));
    let mut sandbox = Sandbox::default();
    if context.confined {
        let folder = &entry.field.reader.source.folder;
        sandbox.own_folder = Some(folder.clone());
        sandbox.hidden = crate::profiles::SECRET_FILES.iter().map(|name| folder.join(name)).collect();
    }
    let Some(field) = entry.get("sandbox") else {
        return if context.confined { SandboxSetting::On(sandbox) } else { SandboxSetting::Unset };
    };
    if field.is_map() {
        field.within(Unknown::Fatal, |section| {
            if let Some(paths) = section.get("read") {
                (sandbox.read, sandbox.opens_folders) = (paths.each(Field::file_path), false);
            }
            section.set("write", &mut sandbox.write, |paths| Some(paths.each(Field::file_path)));
            section.set("network", &mut sandbox.network, Field::flag);
            sandbox.memory_limit =
                section.any(&["memory", "memory_limit"]).and_then(|field| match field.size::<u64>()? {
                    ..0x10_0000 => field.fail("is less than any program needs", "add a unit, as in `512MiB`"),
                    bytes => Some(bytes),
                });
        });
    } else if field.flag() == Some(false) {
        return SandboxSetting::Off;
    }
    SandboxSetting::On(sandbox)
}
