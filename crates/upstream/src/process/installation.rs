//! Finds the files that a program needs to run, outside the system's folders.

use std::collections::BTreeSet;
use std::ffi::OsStr;
use std::fs::File;
use std::io::Read;
use std::path::{Path, PathBuf};

use super::command::{Invocation, search};

/// What belongs to the programs in a `bin` folder. The folder above it may be somebody's home.
const BESIDE_BIN: &[&str] = &["bin", "include", "lib", "lib64", "libexec", "pyvenv.cfg"];
/// These belong to it only where the folder above is an interpreter's own.
const BESIDE_INTERPRETER: &[&str] = &["conf", "share", "ssl"];
const INTERPRETER_SIGNS: &[&str] = &["conda-meta", "pyvenv.cfg", "lib/modules"];
/// How many interpreters deep to look.
const MAX_DEPTH: usize = 4;

/// The program, its interpreters, and the tools on its `PATH`, each with its libraries.
pub(super) fn of(invocation: &Invocation) -> BTreeSet<PathBuf> {
    let path: Vec<_> =
        invocation.env.get(OsStr::new("PATH")).into_iter().flat_map(std::env::split_paths).collect();
    let mut found = BTreeSet::new();
    path.iter().filter(|folder| folder.is_absolute()).for_each(|folder| add_tools(folder, &mut found));
    let programs =
        std::iter::successors(Some(invocation.program.clone()), |script| interpreter(script, &path));
    for program in programs.take(MAX_DEPTH) {
        for file in program.canonicalize().into_iter().chain([program]) {
            file.parent().into_iter().for_each(|folder| add_tools(folder, &mut found));
            let packages = file.ancestors().filter(|above| above.ends_with("node_modules")).last();
            found.insert(packages.unwrap_or(&file).to_owned());
        }
    }
    found
}

fn add_tools(folder: &Path, found: &mut BTreeSet<PathBuf>) {
    let Some(prefix) = folder.parent() else { return };
    if folder.ends_with("shims") {
        // A version manager such as pyenv or asdf, which keeps everything beside its shims.
        found.insert(prefix.to_owned());
    } else if folder.ends_with("bin") && found.insert(folder.to_owned()) {
        found.extend(BESIDE_BIN.iter().map(|name| prefix.join(name)));
        if prefix.parent().is_some() && INTERPRETER_SIGNS.iter().any(|sign| prefix.join(sign).exists()) {
            found.extend(BESIDE_INTERPRETER.iter().map(|name| prefix.join(name)));
        }
        // A virtual environment borrows the standard library of the Python that made it.
        let settings = head(&prefix.join("pyvenv.cfg")).unwrap_or_default();
        if let Some(base) = settings.lines().find_map(|line| line.strip_prefix("home = ")) {
            add_tools(Path::new(base.trim()), found);
        }
    }
}

/// The program that a script's `#!` line names, directly or through `env`.
fn interpreter(script: &Path, path: &[PathBuf]) -> Option<PathBuf> {
    let head = head(script)?;
    let mut words = head.strip_prefix("#!")?.lines().next()?.split_whitespace();
    let program = Path::new(words.next()?);
    if !program.ends_with("env") {
        return Some(program.to_owned());
    }
    search(words.find(|word| !word.starts_with('-') && !word.contains('='))?, path.iter().cloned())
}

pub(super) fn has_shebang(file: &Path) -> bool {
    head(file).is_some_and(|head| head.starts_with("#!"))
}

fn head(file: &Path) -> Option<String> {
    let mut bytes = Vec::new();
    file.is_file().then(|| File::open(file))?.ok()?.take(1024).read_to_end(&mut bytes).ok()?;
    Some(String::from_utf8_lossy(&bytes).into_owned())
}
