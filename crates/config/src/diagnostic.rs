//! What is wrong with a configuration, where, and what to do about it.

use std::fmt;
use std::path::{Path, PathBuf};

use serde::Serialize;

/// Never holds a credential.
#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
pub struct Diagnostic {
    pub(crate) severity: Severity,
    #[serde(serialize_with = "lossy_path")]
    pub file: Option<PathBuf>,
    pub line: Option<u32>,
    /// The setting's path, such as `mcp_servers.crm.url`. Empty where the file as a whole is at fault.
    pub field: String,
    pub message: String,
    pub remedy: String,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum Severity {
    /// Something was ignored or assumed, and everything still runs.
    Warning,
    /// A server, a key, a tenant or the whole configuration is out of use.
    Error,
}

impl Diagnostic {
    pub fn error(message: impl Into<String>, remedy: impl Into<String>) -> Diagnostic {
        Diagnostic {
            severity: Severity::Error,
            file: None,
            line: None,
            field: String::new(),
            message: message.into(),
            remedy: remedy.into(),
        }
    }

    pub fn warning(message: impl Into<String>, remedy: impl Into<String>) -> Diagnostic {
        Diagnostic { severity: Severity::Warning, ..Diagnostic::error(message, remedy) }
    }

    pub(crate) fn in_file(self, file: &Path) -> Diagnostic {
        Diagnostic { file: Some(file.to_owned()), ..self }
    }

    pub(crate) fn on_line(self, line: u32) -> Diagnostic {
        Diagnostic { line: Some(line), ..self }
    }

    pub fn about(self, field: impl Into<String>) -> Diagnostic {
        Diagnostic { field: field.into(), ..self }
    }

    /// `file:line`, as far as they are known.
    pub(crate) fn place(&self) -> String {
        let file = self.file.as_deref().map(Path::to_string_lossy).unwrap_or_default();
        self.line.map_or_else(|| file.to_string(), |line| format!("{file}:{line}"))
    }

    pub fn is_error(&self) -> bool {
        self.severity == Severity::Error
    }
}

/// `file:line: field: message; remedy`, without the severity.
impl fmt::Display for Diagnostic {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        if self.file.is_some() {
            write!(f, "{}: ", self.place())?;
        }
        if !self.field.is_empty() {
            write!(f, "{}: ", self.field)?;
        }
        write!(f, "{}; {}", self.message, self.remedy)
    }
}

impl std::error::Error for Diagnostic {}

impl fmt::Display for Severity {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Severity::Warning => "warning",
            Severity::Error => "error",
        })
    }
}

fn lossy_path<S: serde::Serializer>(path: &Option<PathBuf>, serializer: S) -> Result<S::Ok, S::Error> {
    path.as_deref().map(Path::to_string_lossy).serialize(serializer)
}
