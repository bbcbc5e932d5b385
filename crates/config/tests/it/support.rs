use std::path::{Path, PathBuf};
use std::time::Duration;

use tempfile::TempDir;
use toolyard_config::{Config, Diagnostic, Server, Tenant};
use toolyard_upstream::{HttpConfig, ServerConfig, StdioConfig, Transport};
use toolyard_wire::Secret;

pub(crate) const KEY: &str = "sk-0123456789abcdef";
pub(crate) const TOKEN: &str = "planted-token";

/// A folder of files, and the gateway's environment.
pub(crate) struct Site {
    folder: TempDir,
    env: Vec<(String, String)>,
}

impl Site {
    pub(crate) fn new() -> Site {
        let site = Site { folder: TempDir::new().unwrap(), env: Vec::new() };
        let home = site.path("home");
        site.env("HOME", home.to_str().unwrap()).env("CRM_TOKEN", TOKEN).env("CI_KEY", KEY)
    }

    pub(crate) fn env(mut self, name: &str, value: &str) -> Site {
        self.env.push((name.to_owned(), value.to_owned()));
        self
    }

    pub(crate) fn file(self, name: &str, content: impl AsRef<[u8]>) -> Site {
        let path = self.path(name);
        std::fs::create_dir_all(path.parent().unwrap()).unwrap();
        std::fs::write(path, content).unwrap();
        self
    }

    pub(crate) fn path(&self, name: &str) -> PathBuf {
        self.folder.path().join(name)
    }

    pub(crate) fn try_load(&self, names: &[&str]) -> Result<Config, Diagnostic> {
        let files: Vec<_> = names.iter().map(|name| self.path(name)).collect();
        toolyard_config::load(&files, &self.env.iter().cloned().collect())
    }

    #[track_caller]
    pub(crate) fn load(&self, name: &str) -> Config {
        self.try_load(&[name]).unwrap()
    }
}

pub(crate) fn sample(name: &str) -> String {
    std::fs::read_to_string(Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/samples").join(name)).unwrap()
}

#[track_caller]
pub(crate) fn yaml(text: &str) -> Config {
    Site::new().file("toolyard.yaml", text).load("toolyard.yaml")
}

#[track_caller]
pub(crate) fn refused(name: &str, text: impl AsRef<[u8]>) -> Diagnostic {
    Site::new().file(name, text).try_load(&[name]).unwrap_err()
}

/// A file with one server, `s`, whose keys are given in flow style.
#[track_caller]
pub(crate) fn entry(keys: &str) -> Config {
    yaml(&format!("mcp_servers:\n  s: {{{keys}}}"))
}

#[track_caller]
pub(crate) fn one(keys: &str) -> Server {
    entry(keys).server("s").clone()
}

pub(crate) fn seconds(seconds: u64) -> Duration {
    Duration::from_secs(seconds)
}

pub(crate) fn pairs(list: &[(String, Secret)]) -> Vec<(&str, &str)> {
    list.iter().map(|(name, value)| (name.as_str(), value.expose())).collect()
}

pub(crate) trait ConfigExt {
    fn tenant(&self, id: &str) -> &Tenant;
    fn server(&self, name: &str) -> &Server;
    /// Asserts that there is nothing to report.
    fn clean(self) -> Self;
    /// The only diagnostic.
    fn note(&self) -> &Diagnostic;
}

impl ConfigExt for Config {
    #[track_caller]
    fn tenant(&self, id: &str) -> &Tenant {
        self.tenants.iter().find(|tenant| tenant.id.as_str() == id).expect("no such tenant")
    }

    #[track_caller]
    fn server(&self, name: &str) -> &Server {
        self.tenants[0].servers.iter().find(|server| server.rules.name == name).expect("no such server")
    }

    #[track_caller]
    fn clean(self) -> Config {
        assert_eq!(self.diagnostics, []);
        self
    }

    #[track_caller]
    fn note(&self) -> &Diagnostic {
        assert_eq!(self.diagnostics.len(), 1, "{:#?}", self.diagnostics);
        &self.diagnostics[0]
    }
}

pub(crate) trait ServerExt {
    fn config(&self) -> &ServerConfig;
    fn error(&self) -> &str;

    #[track_caller]
    fn http(&self) -> &HttpConfig {
        let Transport::Http(http) = &self.config().transport else { panic!("not an HTTP server") };
        http
    }

    #[track_caller]
    fn stdio(&self) -> &StdioConfig {
        let Transport::Stdio(stdio) = &self.config().transport else { panic!("not a stdio server") };
        stdio
    }

    #[track_caller]
    fn args(&self) -> Vec<&str> {
        self.stdio().args.iter().map(Secret::expose).collect()
    }
}

impl ServerExt for Server {
    #[track_caller]
    fn config(&self) -> &ServerConfig {
        self.connection.as_ref().unwrap()
    }

    #[track_caller]
    fn error(&self) -> &str {
        self.connection.as_ref().unwrap_err()
    }
}

#[track_caller]
pub(crate) fn mentions(text: impl ToString, wanted: &str) {
    let text = text.to_string();
    assert!(text.contains(wanted), "{wanted:?} is not in {text:?}");
}
