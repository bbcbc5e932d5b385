//! Works out what to run, where, and with which environment.

use std::collections::BTreeMap;
use std::env;
use std::ffi::{OsStr, OsString};
use std::fs::DirBuilder;
use std::os::unix::fs::DirBuilderExt;
use std::path::{Path, PathBuf};

use rustix::fs::Access;

use super::{SpawnError, program_name};
use crate::config::StdioConfig;

const INHERITED: &[&str] = &["PATH", "HOME", "USER", "LOGNAME", "LANG", "LC_ALL", "TERM", "SHELL", "TMPDIR"];
/// Files of trusted certificates. They hold no secret, and without them `npx` and `uvx` hang on many a company's network.
const CERTIFICATES: &[&str] = &["SSL_CERT_FILE", "SSL_CERT_DIR", "NODE_EXTRA_CA_CERTS", "REQUESTS_CA_BUNDLE"];
const MANIFESTS: &[&str] = &["package.json", "pyproject.toml", "setup.py", "deno.json", "Gemfile"];
const DEFAULT_PATH: &str = "/usr/local/bin:/usr/bin:/bin";

/// What a private home holds.
const HOME_FOLDERS: &[(&str, &str)] = &[
    ("TMPDIR", "tmp"),
    ("XDG_CACHE_HOME", ".cache"),
    ("XDG_CONFIG_HOME", ".config"),
    ("XDG_DATA_HOME", ".local/share"),
    ("XDG_STATE_HOME", ".local/state"),
];

/// Where launchers are usually installed. Desktop programs start us with a `PATH` that lacks these.
const LAUNCHER_FOLDERS: &[&str] = &["~/.local/bin", "/usr/local/bin", "/opt/homebrew/bin"];

const SCRIPT_EXTENSIONS: &[&str] =
    &["cjs", "dll", "jar", "js", "lua", "mjs", "mts", "php", "pl", "py", "pyz", "rb", "sh", "ts"];

type Environment = BTreeMap<OsString, OsString>;

pub(super) struct Invocation {
    /// Absolute, with links left as they are: a virtual environment's `python` depends on that.
    pub(crate) program: PathBuf,
    pub(crate) args: Vec<OsString>,
    pub(crate) env: Environment,
    pub(crate) cwd: Option<PathBuf>,
}

impl Invocation {
    pub(super) fn prepare(stdio: &StdioConfig) -> Result<Invocation, SpawnError> {
        let mut env: Environment = env::vars_os().filter(|(name, _)| is_inherited(name)).collect();
        let home = stdio.sandbox.as_ref().and_then(|sandbox| sandbox.home.as_deref()).map(absolute);
        if let Some(home) = &home {
            move_in(home, &mut env)?;
        }
        for (name, value) in &stdio.env {
            if name.is_empty() || name.contains(['=', '\0']) || value.expose().contains('\0') {
                let name = name.split('=').next().unwrap_or_default();
                return Err(SpawnError::permanent(format!(
                    "the variable {name:?} cannot be set; in `env`, give it a name without `=` and no NUL bytes"
                )));
            }
            env.insert(name.into(), value.expose().into());
        }

        let cwd = stdio.cwd.as_deref().map(absolute);
        if let Some(cwd) = cwd.as_ref().filter(|cwd| !cwd.is_dir()) {
            return Err(SpawnError::permanent(format!(
                "the working directory {} is not a folder; create it or correct `cwd`",
                cwd.display()
            )));
        }
        let path = env.entry("PATH".into()).or_insert_with(|| DEFAULT_PATH.into());
        // The private home is the working directory, but a relative path was not written with that in mind.
        let own_folder = stdio.sandbox.as_ref().and_then(|sandbox| sandbox.own_folder.as_deref());
        let as_written = |word: &str| {
            let folders = own_folder.into_iter().chain([Path::new(".")]);
            let mut places = folders.map(|folder| absolute(&folder.join(word)));
            places.find(|path| cwd.is_none() && home.is_some() && path.exists())
        };
        let command = stdio.command.trim();
        let program = match command.contains('/').then(|| as_written(command)).flatten() {
            Some(program) if is_executable(&program) => program,
            _ => locate(command, path, cwd.as_deref()).map_err(SpawnError::permanent)?,
        };
        let args = stdio.args.iter().map(|word| word.expose()).map(|word| {
            let is_path = ["./", "../"].iter().any(|start| word.starts_with(start))
                || has_script_extension(Path::new(word));
            is_path.then(|| as_written(word)).flatten().map_or_else(|| word.into(), OsString::from)
        });
        let args = args.collect();
        // A launcher expects to find its siblings: `npx` runs `node`.
        if let Some(folder) = program.parent().filter(|folder| env::split_paths(path).all(|on| on != *folder))
            && let Ok(longer) = env::join_paths([folder.to_owned()].into_iter().chain(env::split_paths(path)))
        {
            *path = longer;
        }
        Ok(Invocation { program, args, env, cwd: cwd.or(home) })
    }
}

pub(super) fn has_script_extension(file: &Path) -> bool {
    file.extension().is_some_and(|found| SCRIPT_EXTENSIONS.iter().any(|known| found == *known))
}

fn is_inherited(name: &OsStr) -> bool {
    name.to_str().is_some_and(|name| {
        INHERITED.contains(&name) || CERTIFICATES.contains(&name) || name.starts_with("XDG_")
    })
}

/// Creates a private home and points the environment at it.
fn move_in(home: &Path, env: &mut Environment) -> Result<(), SpawnError> {
    let create = |folder: &Path| DirBuilder::new().recursive(true).mode(0o700).create(folder);
    create(home).map_err(|error| {
        SpawnError::permanent(format!(
            "cannot create the server's home {}: {error}; check the permissions of the folder above it",
            home.display()
        ))
    })?;
    // The child owns what lies inside and may have put links there, so no deeper path is created for it.
    let _ = create(&home.join("tmp"));
    env.retain(|name, _| !name.as_encoded_bytes().starts_with(b"XDG_"));
    env.insert("HOME".into(), home.into());
    env.extend(HOME_FOLDERS.iter().map(|(name, folder)| (name.into(), home.join(folder).into())));
    Ok(())
}

fn locate(command: &str, path: &OsStr, cwd: Option<&Path>) -> Result<PathBuf, String> {
    if command.is_empty() {
        return Err("`command` is empty; name the program to run".into());
    }
    let installer = match program_name(command).as_str() {
        "npx" | "npm" | "node" => Some("Node.js"),
        "uvx" | "uv" => Some("uv"),
        "pipx" => Some("pipx"),
        _ => None,
    };
    let remedy = if command.contains(char::is_whitespace) {
        "give only the program as `command`, and its arguments as `args`".to_owned()
    } else {
        format!("install {}, or give its full path as `command`", installer.unwrap_or("it"))
    };
    // What follows the first word may be an argument, and so a secret.
    let shown = match command.split_once(char::is_whitespace) {
        Some((first, _)) => format!("{first} …"),
        None => command.to_owned(),
    };
    if !command.contains('/') {
        let usual = LAUNCHER_FOLDERS.iter().filter(|_| installer.is_some()).map(PathBuf::from);
        return search(command, env::split_paths(path).chain(usual))
            .ok_or_else(|| format!("the command `{shown}` was not found on PATH; {remedy}"));
    }
    let program = absolute(&cwd.unwrap_or(Path::new("")).join(expand_home(Path::new(command))));
    if is_executable(&program) {
        Ok(program)
    } else if program.is_dir() {
        Err(format!("the command `{command}` is a folder; name the program in it"))
    } else if program.exists() {
        Err(format!(
            "the command `{command}` is not executable; run `chmod +x` on it, or name its interpreter"
        ))
    } else {
        Err(format!("the command `{shown}` was not found; {remedy}"))
    }
}

pub(super) fn search(name: &str, folders: impl Iterator<Item = PathBuf>) -> Option<PathBuf> {
    folders.map(|folder| absolute(&folder.join(name))).find(|file| is_executable(file))
}

fn is_executable(file: &Path) -> bool {
    file.is_file() && rustix::fs::access(file, Access::EXEC_OK).is_ok()
}

pub(super) fn absolute(path: &Path) -> PathBuf {
    let path = expand_home(path);
    std::path::absolute(&path).unwrap_or(path)
}

/// The path without links, as far as it exists yet.
pub(super) fn real(path: &Path) -> PathBuf {
    let path = absolute(path);
    let resolve = |above: &Path| Some(above.canonicalize().ok()?.join(path.strip_prefix(above).ok()?));
    let resolved = path.ancestors().find_map(resolve);
    resolved.unwrap_or(path).components().collect()
}

pub(crate) fn expand_home(path: &Path) -> PathBuf {
    path.strip_prefix("~")
        .ok()
        .and_then(|rest| Some(env::home_dir()?.join(rest)))
        .unwrap_or_else(|| path.to_owned())
}

/// Whether a wall opens the whole of `folder` to a script beneath it.
pub fn is_project(folder: &Path) -> bool {
    MANIFESTS.iter().any(|manifest| folder.join(manifest).is_file())
}
