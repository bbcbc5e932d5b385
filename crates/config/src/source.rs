//! One parsed file, and which program it was written for.

use std::path::{Path, PathBuf};

use crate::Diagnostic;
use crate::syntax::{self, Format, Node};

/// Every key is understood in every dialect. The dialect decides defaults, and whether a section that we do
/// not know is a mistake or another program's business.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Dialect {
    Toolyard,
    Hermes,
    LiteLlm,
    /// Claude, Cursor, VS Code, Codex and their like.
    Client,
    /// A body sent to the management API.
    Api,
}

pub(crate) const LITELLM_SECTIONS: &[&str] =
    &["model_list", "general_settings", "litellm_settings", "router_settings", "guardrails"];

pub(crate) const HERMES_SECTIONS: &[&str] = &[
    "_config_version",
    "agent",
    "auxiliary",
    "command_allowlist",
    "compression",
    "custom_providers",
    "delegation",
    "display",
    "gateway",
    "memory",
    "platform_toolsets",
    "platforms",
    "providers",
    "security",
    "skills",
    "terminal",
    "timeouts",
    "toolsets",
];

pub(crate) struct Source {
    /// As the user gave it. Absent for an API body.
    pub(crate) path: Option<PathBuf>,
    /// Absolute. Relative paths in the file start here.
    pub(crate) folder: PathBuf,
    pub(crate) dialect: Dialect,
    pub(crate) root: Node,
    /// What `~` stands for.
    pub(crate) user_home: Option<PathBuf>,
}

/// The project that an editor's settings folder belongs to.
pub(crate) fn project_of(folder: &Path) -> Option<&Path> {
    folder.parent().filter(|_| folder.ends_with(".vscode") || folder.ends_with(".cursor"))
}

impl Source {
    pub(crate) fn open(path: &Path, user_home: Option<PathBuf>) -> Result<Source, Diagnostic> {
        let (root, format) = syntax::parse_file(path)?;
        let folder = absolute(path).parent().map(Path::to_owned).unwrap_or_default();
        let has = |sections: &[&str]| sections.iter().any(|section| root.get(section).is_some());
        let hermes_model = root
            .get("model")
            .is_some_and(|model| model.scalar().is_some() || model.get("provider").is_some());
        let hermes_approvals = root.get("approvals").is_some_and(|section| section.get("mode").is_some());
        let in_hermes_home = path.ends_with("config.yaml")
            && (folder.join(".env").is_file() || folder.join("profiles").is_dir());
        let dialect = if has(LITELLM_SECTIONS) {
            Dialect::LiteLlm
        } else if format == Format::Toml
            || has(&["mcpServers", "servers"])
            || root.get("mcp").is_some_and(|settings| settings.get("servers").is_some())
        {
            Dialect::Client
        } else if has(HERMES_SECTIONS) || hermes_model || hermes_approvals || in_hermes_home {
            Dialect::Hermes
        } else {
            Dialect::Toolyard
        };
        Ok(Source { path: Some(path.to_owned()), folder, dialect, root, user_home })
    }

    pub(crate) fn api_body(root: Node) -> Source {
        Source { path: None, folder: PathBuf::new(), dialect: Dialect::Api, root, user_home: None }
    }

    pub(crate) fn project(&self) -> Option<&Path> {
        project_of(&self.folder)
    }

    /// The variables that editors and Hermes define themselves.
    pub(crate) fn context_variable(&self, name: &str) -> Option<String> {
        let workspace = || self.project().map(Path::to_owned).or_else(|| std::env::current_dir().ok());
        let path = match name {
            "userHome" => self.user_home.clone(),
            "workspaceFolder" | "workspaceRoot" => workspace(),
            "workspaceFolderBasename" => workspace()?.file_name().map(PathBuf::from),
            "pathSeparator" | "/" => Some(std::path::MAIN_SEPARATOR_STR.into()),
            _ => None,
        };
        Some(path?.to_string_lossy().into_owned())
    }

    pub(crate) fn resolve(&self, written: &str) -> PathBuf {
        match (Path::new(written).strip_prefix("~"), &self.user_home) {
            (Ok(rest), Some(home)) => home.join(rest),
            _ => self.project().unwrap_or(&self.folder).join(written),
        }
        .components()
        .collect()
    }
}

pub(crate) fn absolute(path: &Path) -> PathBuf {
    std::path::absolute(path).unwrap_or_else(|_| path.to_owned())
}
