//! The operator's files: those given to `--config`, what they include, and the variables of each.

use std::collections::HashSet;
use std::path::{Path, PathBuf};

use crate::read::{Notes, Reader};
use crate::source::{Dialect, Source};
use crate::variables::{Variables, read_env_file};
use crate::{Diagnostic, Environment, profiles};

const MAX_INCLUDES: usize = 1000;

/// What a Hermes home still takes from the process once it serves several profiles.
const SHARED_WITH_HERMES: &[&str] = &[
    "PATH",
    "HOME",
    "USER",
    "LANG",
    "LC_ALL",
    "TZ",
    "PWD",
    "SHELL",
    "TMPDIR",
    "VIRTUAL_ENV",
    "PYTHONPATH",
    "SSL_CERT_FILE",
];

pub(crate) struct File {
    pub(crate) source: Source,
    /// For settings of the process.
    pub(crate) variables: Variables,
    /// For the default tenant's servers and keys.
    pub(crate) tenant_variables: Variables,
}

/// The files in the order in which they apply, and the environment with their `environment_variables`.
pub(crate) fn open(
    paths: &[PathBuf],
    env: &Environment,
    notes: &Notes,
) -> Result<(Vec<File>, Environment), Diagnostic> {
    let mut sources = Vec::new();
    let mut seen = HashSet::new();
    for path in paths {
        sources.extend(open_with_includes(path, env, &mut seen, notes)?);
    }
    let mut env = env.clone();
    for source in &sources {
        let variables = of_process(&env);
        let root = Reader { source, variables: Some(&variables), notes }.root();
        let Some(added) = notes.watch(|| root.get("environment_variables"))? else { continue };
        let read = |(name, value): (&str, crate::read::Field<'_>)| {
            Some((name.to_owned(), value.node.scalar().and(value.leniently(|value| value.text()))?))
        };
        env = env.overlaid(notes.watch(|| added.members().filter_map(read).collect::<Vec<_>>())?);
    }
    let files = sources.into_iter().map(|source| with_variables(source, &env, notes));
    Ok((files.collect::<Result<_, _>>()?, env))
}

fn of_process(env: &Environment) -> Variables {
    Variables { values: env.clone(), whence: "in toolyard's environment".to_owned() }
}

/// An included file applies after the one that names it. No file is read twice, so a cycle ends by itself.
fn open_with_includes(
    path: &Path,
    env: &Environment,
    seen: &mut HashSet<PathBuf>,
    notes: &Notes,
) -> Result<Vec<Source>, Diagnostic> {
    let variables = of_process(env);
    let is_home = path.is_dir();
    let mut pending =
        vec![(if is_home { path.join("config.yaml") } else { path.to_owned() }, None::<Diagnostic>)];
    let mut sources: Vec<Source> = Vec::new();
    while let Some((path, named_at)) = pending.pop() {
        if !seen.insert(path.canonicalize().unwrap_or_else(|_| path.clone())) {
            continue;
        }
        if sources.len() > MAX_INCLUDES {
            let message = format!("more than {MAX_INCLUDES} files are included");
            return Err(Diagnostic::error(message, "merge some").in_file(&path));
        }
        let source = Source::open(&path, env.home()).map_err(|fault| match named_at {
            Some(place) if fault.line.is_none() => Diagnostic {
                message: format!("{}: {}", fault.place(), fault.message),
                remedy: fault.remedy,
                ..place
            },
            _ => fault,
        })?;
        notes.keep_private(&path);
        if source.root.entries().is_empty() {
            notes.add(
                Diagnostic::warning("holds no settings", "add servers under `mcp_servers`").in_file(&path),
            );
        }
        let root = Reader { source: &source, variables: Some(&variables), notes }.root();
        let included = notes.watch(|| {
            root.get("include").map(|list| {
                list.each(|item| Some((item.file_path()?, Some(item.locate(Diagnostic::error("", ""))))))
            })
        })?;
        pending.extend(included.into_iter().flatten().rev());
        sources.push(source);
    }
    if is_home && let Some(first) = sources.first_mut().filter(|first| first.dialect == Dialect::Toolyard) {
        first.dialect = Dialect::Hermes;
    }
    if sources.iter().any(|source| source.dialect == Dialect::LiteLlm) {
        for source in sources.iter_mut().filter(|source| source.dialect != Dialect::Client) {
            source.dialect = Dialect::LiteLlm;
        }
    }
    Ok(sources)
}

fn with_variables(source: Source, env: &Environment, notes: &Notes) -> Result<File, Diagnostic> {
    let process = of_process(env);
    let root = Reader { source: &source, variables: Some(&process), notes }.root();
    let is_hermes = source.dialect == Dialect::Hermes;
    let (named, multiplexes) = notes.watch(|| {
        (root.get("env_file").and_then(|file| file.file_path()), is_hermes && profiles::multiplexes(&root))
    })?;
    let own = match &named {
        Some(path) => read_env_file(path)?,
        None if is_hermes => profiles::variables(&source.folder)?,
        None => return Ok(File { source, variables: process.clone(), tenant_variables: process }),
    };
    let path = named.unwrap_or_else(|| source.folder.join(".env"));
    notes.keep_private(&path);
    let variables = Variables {
        values: env.clone().overlaid(own.clone()),
        whence: format!("in {} or {}", path.display(), process.whence),
    };
    let tenant_variables = match multiplexes {
        false => variables.clone(),
        true => {
            let shared = SHARED_WITH_HERMES.iter().filter_map(|&name| Some((name, env.get(name)?)));
            Variables {
                values: shared.collect::<Environment>().overlaid(own),
                whence: format!("in {}", path.display()),
            }
        }
    };
    Ok(File { source, variables, tenant_variables })
}
