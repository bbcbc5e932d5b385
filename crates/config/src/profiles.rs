//! Hermes profiles: folders with a `config.yaml` and a `.env`, each of which is a tenant.

use std::path::{Path, PathBuf};

use toolyard_policy::TenantId;

use crate::keys::Key;
use crate::read::{Field, Notes, Reader, Unknown};
use crate::source::{Dialect, Source};
use crate::tenant::Draft;
use crate::variables::{Variables, read_env_file};
use crate::{Diagnostic, Settings};

const ADMIN_KEY: &str = "API_SERVER_KEY";
/// What not even a profile's own servers may read.
pub(crate) const SECRET_FILES: &[&str] = &["config.yaml", ".env", "auth.json", "mcp-tokens"];
/// A home also holds programs that other profiles run, so it cannot be hidden whole.
const CONVERSATIONS: &[&str] =
    &["logs", "memories", "response_store.db", "runs_idempotency.db", "sessions", "state.db", "state.db-wal"];

fn gateway_setting<'a>(root: &Field<'a>, key: &str) -> Option<Field<'a>> {
    root.get("gateway").and_then(|gateway| gateway.get(key)).or_else(|| root.get(key))
}

pub(crate) fn multiplexes(root: &Field<'_>) -> bool {
    gateway_setting(root, "multiplex_profiles").and_then(|field| field.flag()) == Some(true)
}

/// The profiles that a Hermes home serves besides its own.
pub(crate) fn of_home(root: &Field<'_>) -> Vec<(TenantId, PathBuf)> {
    for name in SECRET_FILES.iter().chain(CONVERSATIONS) {
        root.reader.notes.keep_private(&root.reader.source.folder.join(name));
    }
    let folder = root.reader.source.folder.join("profiles");
    if !folder.is_dir() {
        return Vec::new();
    }
    // Even those that are not served hold secrets.
    root.reader.notes.keep_private(&folder);
    if !multiplexes(root) {
        return Vec::new();
    }
    let allowed = gateway_setting(root, "multiplex_profile_allowlist").map(|list| {
        if list.is_list() && list.node.items().iter().all(|item| item.scalar().is_some()) {
            return list.names();
        }
        list.warn(
            "is not a list of names, so only the default profile is served",
            "write it like `[work, home]`",
        );
        Vec::new()
    });
    let mut profiles = list(&folder, root);
    profiles.retain(|(id, _)| {
        allowed.as_ref().is_none_or(|names| names.iter().any(|name| name.eq_ignore_ascii_case(id.as_str())))
    });
    profiles
}

/// In the order of their names. Faults are noted at `named_at`.
pub(crate) fn list(folder: &Path, named_at: &Field<'_>) -> Vec<(TenantId, PathBuf)> {
    let notes = named_at.reader.notes;
    notes.keep_private(folder);
    let paths = folder.read_dir().and_then(|entries| entries.map(|entry| Ok(entry?.path())).collect());
    let mut paths: Vec<PathBuf> = paths.unwrap_or_else(|cause| {
        named_at.error(
            format!("{} cannot be read: {cause}", folder.display()),
            "check the path and its permissions",
        );
        Vec::new()
    });
    paths.sort();
    let profile = |path: PathBuf| {
        let name = path.file_name()?.to_string_lossy();
        if name.starts_with('.') || !path.is_dir() {
            return None;
        }
        let remedy = match TenantId::new(&name) {
            Ok(id) if !id.is_default() => return Some((id, path)),
            Ok(_) => "`default` is the operator's own tenant, so rename it".to_owned(),
            Err(rule) => rule.to_string(),
        };
        notes.add(Diagnostic::warning("this folder is not served as a tenant", remedy).in_file(&path));
        None
    };
    paths.into_iter().filter_map(profile).collect()
}

/// A fault that is returned has not been noted.
pub(crate) fn read(
    folder: &Path,
    draft: &mut Draft,
    settings: &Settings,
    user_home: Option<PathBuf>,
    notes: &Notes,
) -> Result<(), Diagnostic> {
    let files = SECRET_FILES.iter().map(|name| folder.join(name));
    files
        .chain([folder.to_owned()])
        .filter(|path| path.is_symlink())
        .for_each(|link| notes.keep_private(&link));
    let (config, env_file) = (folder.join("config.yaml"), folder.join(".env"));
    let variables = Variables {
        values: variables(folder)?.into_iter().collect(),
        whence: format!("in {}", env_file.display()),
    };
    let outcome = read_config(&config, &variables, draft, settings, user_home, notes);
    // Even a broken profile's key must not become another's.
    add_admin_key(draft, folder, &variables, notes);
    outcome
}

fn read_config(
    config: &Path,
    variables: &Variables,
    draft: &mut Draft,
    settings: &Settings,
    user_home: Option<PathBuf>,
    notes: &Notes,
) -> Result<(), Diagnostic> {
    if !exists(config)? {
        return Ok(());
    }
    let source = Source { dialect: Dialect::Hermes, ..Source::open(config, user_home)? };
    let root = Reader { source: &source, variables: Some(variables), notes }.root();
    let mark = notes.mark();
    let entries = root.within(Unknown::Foreign, |part| {
        for field in part.all(Settings::KEYS).into_iter().chain(part.all(&["quotas", "env_file", "jwt"])) {
            field.warn("is ignored in a profile", "set it in the file that `--config` names");
        }
        draft.read_overrides(part);
        draft.read_settings(part)
    });
    draft.read_or_stop(&entries, settings, true, notes, mark);
    Ok(())
}

pub(crate) fn add_admin_key(draft: &mut Draft, folder: &Path, variables: &Variables, notes: &Notes) {
    if let Some(secret) = variables.values.get(ADMIN_KEY).map(str::trim).filter(|secret| !secret.is_empty()) {
        let place = Diagnostic::error("", "").in_file(&folder.join(".env"));
        draft.keys.push(Key::admin(ADMIN_KEY, secret, place, notes));
    }
}

/// The folder's `.env`. A missing one is empty.
pub(crate) fn variables(folder: &Path) -> Result<Vec<(String, String)>, Diagnostic> {
    let path = folder.join(".env");
    if exists(&path)? { read_env_file(&path) } else { Ok(Vec::new()) }
}

/// Refuses anything but a plain file: reading one tenant's pipe could hold up all the others.
fn exists(path: &Path) -> Result<bool, Diagnostic> {
    let fault = |message: String| Err(Diagnostic::error(message, "put a readable file there").in_file(path));
    match path.metadata() {
        Ok(found) if found.is_file() => Ok(true),
        Ok(_) => fault("is not a plain file".to_owned()),
        Err(cause) if cause.kind() == std::io::ErrorKind::NotFound => Ok(false),
        Err(cause) => fault(format!("cannot be read: {cause}")),
    }
}

/// Whether `file` is a plain file beneath `folder`, once links are followed.
pub(crate) fn is_within(file: &Path, folder: &Path) -> bool {
    match (file.canonicalize(), folder.canonicalize()) {
        (Ok(file), Ok(folder)) => file.starts_with(folder) && file.is_file(),
        _ => false,
    }
}
