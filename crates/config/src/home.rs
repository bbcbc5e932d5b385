//! A script opens its folder to the sandbox. A Hermes home is the default tenant's, so it must not open that way.

use std::path::{Path, PathBuf};

use toolyard_upstream::{Sandbox, StdioConfig, Transport};

use crate::{SandboxSetting, Tenant};

const DATA_EXTENSIONS: &[&str] = &["csv", "db", "json", "md", "pem", "sqlite", "toml", "txt", "yaml", "yml"];

/// Narrows each wall that a script would open to `home`, down to the files and folders that its entry names.
pub(crate) fn close(home: &Path, tenants: &mut [Tenant], private: &[PathBuf]) {
    let Ok(home) = home.canonicalize() else { return };
    let is_project = toolyard_upstream::is_project(&home);
    let is_beneath = |path: &Path| path.starts_with(&home) && !path.starts_with(home.join("profiles"));
    let opens_home = |path: &Path| {
        let is_data = path.extension().is_some_and(|it| DATA_EXTENSIONS.iter().any(|data| it == *data));
        let Ok(real) = path.canonicalize() else { return false };
        let is_in_project = is_project && (is_beneath(path) || is_beneath(&real));
        real.is_file() && !is_data && (is_in_project || real.parent() == Some(&home))
    };
    let others = tenants.iter_mut().filter(|tenant| !tenant.id.is_default());
    for server in others.flat_map(|tenant| &mut tenant.servers) {
        let Ok(connection) = &server.connection else { continue };
        let Transport::Stdio(stdio) = &connection.transport else { continue };
        let mut wall = match &server.sandbox {
            SandboxSetting::Unset => Sandbox::default(),
            SandboxSetting::On(wall) if wall.opens_folders => wall.clone(),
            _ => continue,
        };
        let named = named_by(stdio);
        if named.iter().any(|path| opens_home(path)) {
            wall.read = named.into_iter().filter(|path| may_be_listed(path, &wall, private)).collect();
            wall.opens_folders = false;
            server.sandbox = SandboxSetting::On(wall);
        }
    }
}

fn named_by(stdio: &StdioConfig) -> Vec<PathBuf> {
    let base = stdio.cwd.clone().unwrap_or_default();
    let arguments =
        stdio.args.iter().map(|word| word.expose()).map(|word| {
            word.split_once('=').filter(|_| word.starts_with('-')).map_or(word, |(_, value)| value)
        });
    let words = arguments.chain([stdio.command.as_str()]).filter(|word| !word.is_empty());
    words.map(|word| base.join(word)).filter(|path| path.is_absolute()).collect()
}

/// A folder that the child cannot swap for a link, and that the wall would not refuse.
fn may_be_listed(path: &Path, wall: &Sandbox, private: &[PathBuf]) -> bool {
    let on_the_way: Vec<_> = path.ancestors().filter_map(|above| above.canonicalize().ok()).collect();
    let is_beneath = |folder: &PathBuf| {
        folder.canonicalize().is_ok_and(|folder| on_the_way.iter().any(|above| above.starts_with(&folder)))
    };
    path.is_dir()
        && path.parent().is_some()
        && !path.starts_with("/dev")
        && !wall.write.iter().chain(&wall.hidden).any(is_beneath)
        && (wall.own_folder.iter().any(is_beneath) || !private.iter().any(is_beneath))
}
