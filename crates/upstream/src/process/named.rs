//! Finds the files that a server's entry names, so that it runs inside a wall as it was written.

use std::collections::BTreeSet;
use std::ffi::OsStr;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};

use super::command::{Invocation, absolute, has_script_extension, is_project, real};
use super::installation;
use crate::config::Sandbox;

/// Variables that tell a runtime where its code and its trusted certificates are.
const PATH_VARIABLES: &[&str] = &[
    "CLASSPATH",
    "NODE_EXTRA_CA_CERTS",
    "NODE_PATH",
    "PYTHONPATH",
    "REQUESTS_CA_BUNDLE",
    "SSL_CERT_DIR",
    "SSL_CERT_FILE",
    "VIRTUAL_ENV",
];
/// How far below its manifest a script may lie, as in `dist/src/index.js`.
const PROJECT_DEPTH: usize = 4;

pub(super) fn of(invocation: &Invocation, sandbox: &Sandbox) -> BTreeSet<PathBuf> {
    // A child could put a link where it may write, and so choose what it reads at its next start.
    let writable: Vec<_> = sandbox.write.iter().chain(&sandbox.home).map(|path| real(path)).collect();
    let is_fixed = |path: &Path| {
        let mut on_the_way = path.ancestors().filter_map(|above| above.canonicalize().ok());
        !on_the_way.any(|above| writable.iter().any(|writable| above.starts_with(writable)))
    };
    let arguments = invocation.args.iter().filter_map(|word| word.to_str()).map(|word| {
        PathBuf::from(word.split_once('=').filter(|_| word.starts_with('-')).map_or(word, |(_, value)| value))
    });
    let variables = PATH_VARIABLES.iter().filter_map(|name| invocation.env.get(OsStr::new(name)));
    let base = invocation.cwd.clone().unwrap_or_default();
    let mut named: Vec<_> = arguments
        .chain(variables.flat_map(std::env::split_paths))
        .filter(|path| !path.as_os_str().is_empty())
        .map(|path| absolute(&base.join(path)))
        .filter(|path| path.is_file() || path.is_dir())
        .collect();
    // One in a `bin` folder is installed, and its neighbours are not its own.
    named.extend(Some(invocation.program.clone()).filter(|program| !is_installed(program)));

    let own = sandbox.own_folder.as_deref().map(real);
    let mut found = BTreeSet::new();
    for path in named.iter().filter(|path| is_fixed(path)).filter_map(|path| path.canonicalize().ok()) {
        let is_script = path.is_file() && (has_script_extension(&path) || installation::has_shebang(&path));
        if is_script {
            found.extend(path.ancestors().skip(1).map(|above| above.join("node_modules")));
        }
        if is_script && sandbox.opens_folders {
            let own = own.as_deref().filter(|own| path.starts_with(own));
            let project = project_of(&path).filter(|project| own.is_none_or(|own| project.starts_with(own)));
            let folder = project.or(path.parent().filter(|folder| !is_common_ground(folder)));
            found.extend(folder.map(Path::to_owned));
        }
        if path.is_file() || sandbox.opens_folders {
            found.insert(path);
        }
    }
    // A virtual environment inside a project usually points back at that project's source.
    let environment = invocation.program.ancestors().nth(2).filter(|up| up.join("pyvenv.cfg").exists());
    let project = environment.and_then(Path::parent).filter(|up| is_project(up) && !is_common_ground(up));
    found.extend(project.filter(|_| sandbox.opens_folders).map(Path::to_owned));
    // A lone `/` is more often the path of a URL than a wish to open everything.
    found.retain(|path| is_fixed(path) && path.parent().is_some() && !path.starts_with("/dev"));
    found
}

fn is_installed(program: &Path) -> bool {
    program.parent().is_some_and(|folder| folder.ends_with("bin") || folder.ends_with("shims"))
}

fn project_of(script: &Path) -> Option<&Path> {
    let folders = script.ancestors().skip(1).take(PROJECT_DEPTH);
    folders.take_while(|folder| !is_common_ground(folder)).find(|folder| is_project(folder))
}

/// The root, the user's home and folders like `/tmp` hold much that has nothing to do with a script in them.
fn is_common_ground(folder: &Path) -> bool {
    const STICKY: u32 = 0o1000;
    folder.parent().is_none()
        || std::env::home_dir().is_some_and(|home| real(&home).starts_with(folder))
        || folder.metadata().is_ok_and(|found| found.permissions().mode() & STICKY != 0)
}
