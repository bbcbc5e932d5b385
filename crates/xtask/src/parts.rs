//! Installs other people's programs, at pinned versions, into one folder that later runs reuse.

use std::ffi::{OsStr, OsString};
use std::fs::{self, File};
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Context, Result};

use crate::cargo::workspace;
use crate::process::{run, search_path};

const NODE: &str = "nodejs=24.16.0";
/// The first release that runs TypeScript without a flag. The conformance suite needs 22 as well.
const OLDEST_NODE: (u32, u32) = (22, 18);
const POSTGRES: &str = "postgresql=17";
const HELM: &str = "kubernetes-helm=4.2.0";
const COMPOSE: &str = "docker-compose=5.5.1";
const VALKEY: &str = "valkey-server";
/// The release of the Python SDK whose source archive holds the conformance suite's reference server.
const REFERENCE: &str = "2.4.1";

pub(crate) fn interop(path: &str) -> PathBuf {
    workspace().join("interop").join(path)
}

pub(crate) struct Parts {
    folder: PathBuf,
}

/// Node.js, and the folder with the packages and scripts of `interop/typescript`.
pub(crate) struct Node {
    pub(crate) project: PathBuf,
    /// A `PATH` on which this Node comes first.
    pub(crate) path: OsString,
}

impl Node {
    pub(crate) fn command(&self, program: impl AsRef<OsStr>) -> Command {
        let mut command = Command::new(program);
        command.env("PATH", &self.path).current_dir(&self.project);
        command
    }

    pub(crate) fn program(&self, name: &str) -> PathBuf {
        self.project.join("node_modules/.bin").join(name)
    }
}

impl Parts {
    pub(crate) fn open() -> Result<Parts> {
        let folder = std::env::var_os("TOOLYARD_PARTS_DIR")
            .map_or_else(|| workspace().join("target/parts"), PathBuf::from);
        fs::create_dir_all(&folder).with_context(|| format!("cannot create {}", folder.display()))?;
        Ok(Parts { folder: folder.canonicalize()? })
    }

    /// The `bin` folder of a virtual environment with the packages of `interop/python/NAME.txt`.
    pub(crate) fn python(&self, name: &str) -> Result<PathBuf> {
        let requirements = interop(&format!("python/{name}.txt"));
        let folder =
            self.install(&format!("python-{name}"), &fs::read_to_string(&requirements)?, |folder| {
                run(Command::new("python3").args(["-m", "venv"]).arg(folder))
                    .context("the tests need Python 3.11 or later, with venv, as `python3`")?;
                run(Command::new(folder.join("bin/pip"))
                    .args(["install", "--no-deps", "-r"])
                    .arg(&requirements))
            })?;
        Ok(folder.join("bin"))
    }

    /// The folder from which Python imports the reference server, `mcp_everything_server`.
    pub(crate) fn reference_server(&self) -> Result<PathBuf> {
        let pip = self.python("sdk2")?.join("pip");
        let folder = self.install("reference", REFERENCE, |folder| {
            let download = ["download", "--no-deps", "--no-binary", "mcp", &format!("mcp=={REFERENCE}")];
            run(Command::new(&pip).args(download).current_dir(folder))?;
            run(Command::new("tar").args(["xzf", &format!("mcp-{REFERENCE}.tar.gz")]).current_dir(folder))
        })?;
        Ok(folder.join(format!("mcp-{REFERENCE}/examples/servers/everything-server")))
    }

    pub(crate) fn node(&self) -> Result<Node> {
        let mut folders = search_path();
        if node_version().is_none_or(|version| version < OLDEST_NODE) {
            folders.insert(0, self.conda("node", NODE, "Node.js 22.18 or later")?);
        }
        let path = std::env::join_paths(folders)?;
        let sources = interop("typescript");
        let project =
            self.install("typescript", &fs::read_to_string(sources.join("package-lock.json"))?, |folder| {
                copy_files(&sources, folder)?;
                run(Command::new("npm")
                    .args(["ci", "--ignore-scripts", "--no-audit"])
                    .env("PATH", &path)
                    .current_dir(folder))
            })?;
        // Node looks for packages beside a script, so the scripts go to the packages.
        copy_files(&sources, &project)?;
        Ok(Node { project, path })
    }

    /// The folder of PostgreSQL's server programs: the machine's own if it has them.
    pub(crate) fn postgres(&self) -> Result<PathBuf> {
        let debian = fs::read_dir("/usr/lib/postgresql").into_iter().flatten().flatten();
        let mut folders = search_path().into_iter().chain(debian.map(|version| version.path().join("bin")));
        match folders.find(|folder| {
            ["initdb", "postgres", "pg_isready"].iter().all(|name| folder.join(name).is_file())
        }) {
            Some(folder) => Ok(folder),
            None => self.conda("postgres", POSTGRES, "a PostgreSQL server"),
        }
    }

    /// The server program of Valkey or Redis: the machine's own if it has one.
    pub(crate) fn redis(&self) -> Result<PathBuf> {
        let programs = |folder: PathBuf| ["valkey-server", "redis-server"].map(|name| folder.join(name));
        match search_path().into_iter().flat_map(programs).find(|program| program.is_file()) {
            Some(program) => Ok(program),
            None => Ok(self.conda("valkey", VALKEY, "a Redis or Valkey server")?.join("valkey-server")),
        }
    }

    pub(crate) fn helm(&self) -> Result<PathBuf> {
        self.program("helm", HELM)
    }

    pub(crate) fn compose(&self) -> Result<PathBuf> {
        self.program("docker-compose", COMPOSE)
    }

    /// The machine's own if it has one.
    fn program(&self, name: &str, package: &str) -> Result<PathBuf> {
        match search_path().into_iter().map(|folder| folder.join(name)).find(|program| program.is_file()) {
            Some(program) => Ok(program),
            None => Ok(self.conda(name, package, name)?.join(name)),
        }
    }

    /// The folder of `prometheus` and `promtool`.
    pub(crate) fn prometheus(&self) -> Result<PathBuf> {
        let has_both =
            |folder: &PathBuf| ["prometheus", "promtool"].iter().all(|name| folder.join(name).is_file());
        search_path().into_iter().find(has_both).context("the tests need `prometheus` and `promtool` on PATH")
    }

    fn conda(&self, name: &str, package: &str, need: &str) -> Result<PathBuf> {
        let folder = self.install(name, package, |folder| {
            let create =
                ["create", "--yes", "--override-channels", "--channel", "conda-forge", package, "--prefix"];
            run(Command::new("micromamba").args(create).arg(folder.join("env"))).with_context(|| {
                format!("the tests need {need}: put that on PATH, or micromamba to fetch it")
            })
        })?;
        Ok(folder.join("env/bin"))
    }

    /// Fills a part's folder, unless an earlier run finished doing so from the same recipe.
    fn install(
        &self,
        name: &str,
        recipe: &str,
        fill: impl FnOnce(&Path) -> Result<String>,
    ) -> Result<PathBuf> {
        let lock = File::create(self.folder.join(format!("{name}.lock")))?;
        lock.lock()?;
        let folder = self.folder.join(name);
        let stamp = folder.join(".recipe");
        if fs::read_to_string(&stamp).ok().as_deref() != Some(recipe) {
            eprintln!("installing {name} in {}", folder.display());
            if folder.exists() {
                fs::remove_dir_all(&folder)?;
            }
            fs::create_dir(&folder)?;
            fill(&folder).with_context(|| format!("cannot install {name}"))?;
            fs::write(stamp, recipe)?;
        }
        Ok(folder)
    }
}

/// The machine's own. Playwright's builds would come from a server that is no package registry.
pub(crate) fn chromium() -> Result<PathBuf> {
    let names = ["chromium", "chromium-browser", "google-chrome"];
    let mut paths = search_path().into_iter().flat_map(|folder| names.map(|name| folder.join(name)));
    let found = std::env::var_os("CHROMIUM").map(PathBuf::from).or_else(|| paths.find(|path| path.is_file()));
    found.context("the tests need Chromium: put it on PATH, or name it in CHROMIUM")
}

fn node_version() -> Option<(u32, u32)> {
    let version = run(Command::new("node").arg("--version")).ok()?;
    let mut numbers = version.strip_prefix('v')?.split('.').map(|number| number.parse().ok());
    Some((numbers.next()??, numbers.next()??))
}

fn copy_files(from: &Path, to: &Path) -> Result<()> {
    for entry in fs::read_dir(from)? {
        let entry = entry?;
        if entry.file_type()?.is_file() {
            fs::copy(entry.path(), to.join(entry.file_name()))?;
        }
    }
    Ok(())
}
